/* Compiled loops do not count their steps where a message could find them. But a failed call has changed
 * nothing, so the interpreter, which does count, can run it again as far as the failure. */
#include "codegen/failed_step.h"

#include "codegen/interpreter.h"
#include "passes/distributed/passes.h"
#include "passes/loops/passes.h"

typedef struct second_run {
    const trace *functional;
    void *const *arguments;
} second_run;

/* It rounds differently, and so may not fail at all. Then it must have written nothing. */
static void run_checks_alone(void *context) {
    const second_run *job = context;
    fg_status status = last_status();
    const char *message = format("%s", fg_last_error());
    trace *checks = trace_copy(job->functional, KEEP_PRIMITIVES);
    if (trace_has_collectives(checks)) // the other ranks would not take part
        return;
    checks->results.count = 0;
    EACH (input, checks->parameters)
        input->final = NULL;
    if (interpret(prune_loops(checks), job->arguments) != status)
        report(status, "%s", message);
}

void name_failed_step(const trace *functional, void *const *arguments) {
    arena scratch = {0};
    protect_trace(&scratch, run_checks_alone, &(second_run){functional, arguments});
    arena_free(&scratch);
}
