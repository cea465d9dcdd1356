/* Inspection from C. All the work is done in an arena of its own, and only the text leaves it. */
#include "frontend/inspect/inspect.h"
#include "frontend/jit/cache.h"
#include "frontend/language/source.h"
#include "frontend/options.h"
#include "runtime/memory.h"

#include <string.h>
#include <sys/stat.h>

typedef struct writing {
    const char *(*write)(const void *context);
    const void *context;
    char *owned;
} writing;

static void write_and_copy(void *context) {
    writing *job = context;
    const char *written = job->write(job->context);
    job->owned = memory_allocate(strlen(written) + 1);
    propagate(job->owned ? FG_OK : FG_ERROR_MEMORY);
    memcpy(job->owned, written, strlen(written) + 1);
}

static char *text_for_caller(const char *(*write)(const void *context), const void *context) {
    ON_EXIT(arena_free) arena scratch = {0};
    writing job = {write, context};
    protect_trace(&scratch, write_and_copy, &job);
    return job.owned;
}

void fg_text_free(char *text) {
    memory_free(text);
}

typedef struct inspecting {
    fg_function *function;
    request call;
    fg_inspect_options options;
} inspecting;

static const char *inspect_function(const void *context) {
    const inspecting *job = context;
    signature captured;
    propagate(function_capture(job->function, &job->call, &captured));
    if (!job->options.why) // which must work on a trace that the passes refuse
        derive_program(&captured);
    return inspect_trace(captured.trace, job->options);
}

char *fg_inspect(fg_function *function, fg_tensor *const *inputs, int input_count,
                 const fg_inspect_options *options) {
    inspecting job = {function};
    if (function ? read_options(__func__, options, &job.options, sizeof job.options)
                 : report_null(__func__, "function"))
        return NULL;
    job.call = (request){inputs,
                         input_count,
                         job.options.statics,
                         job.options.static_count,
                         fg_grad_enabled(),
                         .naming = NAME_AHEAD};
    return request_check(__func__, &job.call) ? NULL : text_for_caller(inspect_function, &job);
}

static void quote_from_file(void *context) {
    const char **message = context, *file = cited_file(*message);
    struct stat facts;
    if (file && stat(file, &facts) == 0 && S_ISREG(facts.st_mode)) {
        source program = source_read(file);
        *message = with_quotation(*message, &program);
    }
}

static const char *explain_error(const void *context) {
    fg_status status = last_status();
    const char *message = format("%s", fg_last_error());
    if (protect(arena_current(), quote_from_file, (void *)&message) != FG_OK)
        report(status, "%s", message);
    return message;
}

char *fg_explain_error(void) {
    return text_for_caller(explain_error, NULL);
}
