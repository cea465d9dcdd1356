/* fg_profile. Timed code must not outlive its profile, so it is compiled for a private copy of the function.
 * The profile is on only while that compiles: a traced body may compile other functions, which do outlive it.
 */
#include "codegen/profile.h"
#include "frontend/jit/cache.h"
#include "frontend/options.h"
#include "fulgurite/inspect.h"
#include "runtime/memory.h"
#include "runtime/recycle.h"

#include <string.h>

enum { USUAL_CALLS = 10 };

typedef struct profiling {
    fg_profile_options options;
    fg_call_options each;
    request given;
    fg_function *copy;
    profile *timed;
    char *text;
} profiling;

static fg_status compile_and_call(profiling *job) {
    const request *given = &job->given;
    binding traced;
    fg_status status = function_bind(job->copy, given, &traced);
    if (status)
        return status;
    int count = traced.specialization->result_count;
    binding_end(&traced);
    profile_resume(job->timed);
    status = fg_compile(job->copy, given->inputs, given->input_count, &job->each, NULL);
    profile_resume(NULL);

    fg_tensor **results = status ? NULL : recycle_take_zeroed((size_t)count * sizeof *results);
    if (!results)
        return last_status();
    status = fg_call_with(job->copy, given->inputs, given->input_count, results, count, &job->each);
    for (int i = 0; i < count; i++)
        fg_tensor_release(results[i]);
    recycle_give(results);
    return status;
}

static void write_text(void *context) {
    profiling *job = context;
    const char *written = job->options.timeline ? profile_timeline(job->timed) : profile_table(job->timed);
    job->text = memory_allocate(strlen(written) + 1);
    propagate(job->text ? FG_OK : FG_ERROR_MEMORY);
    memcpy(job->text, written, strlen(written) + 1);
}

static fg_status read_request(profiling *job, const fg_profile_options *options) {
    const char *name = "fg_profile";
    fg_status status = read_options(name, options, &job->options, sizeof job->options);
    if (status || (status = read_options(name, job->options.call, &job->each, sizeof job->each)))
        return status;
    if (job->options.calls < 0 || job->each.tangents)
        return report(FG_ERROR_ARGUMENT, "%s: %s", name,
                      job->each.tangents ? "it takes no tangents" : "`calls` is negative");
    job->each.size = sizeof job->each;
    job->given.statics = job->each.statics;
    job->given.static_count = job->each.static_count;
    return request_check(name, &job->given);
}

static void end_profiling(const profiling *job) {
    fg_function_free(job->copy);
    profile_free(job->timed);
}

char *fg_profile(fg_function *function, fg_tensor *const *inputs, int input_count,
                 const fg_profile_options *options) {
    ON_EXIT(end_profiling)
    profiling job = {.given = {inputs, input_count, .grad_enabled = fg_grad_enabled()}};
    if ((function ? read_request(&job, options) : report_null(__func__, "function")) ||
        !(job.copy = function_copy(function)) || !(job.timed = profile_start()))
        return NULL;
    profile_resume(NULL);
    for (int i = 0; i < (job.options.calls ? job.options.calls : USUAL_CALLS); i++)
        if (compile_and_call(&job))
            return NULL;
    ON_EXIT(arena_free) arena scratch = {0};
    protect_trace(&scratch, write_text, &job);
    return job.text;
}
