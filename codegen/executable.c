#include "codegen/executable.h"

#include "codegen/interpreter.h"

struct executable {
    arena memory; /* holds this struct too */
    const trace *primitives;
};

typedef struct preparation {
    const trace *functional;
    executable *code;
} preparation;

static void prepare(void *context) {
    preparation *job = context;
    job->code = NEW(executable, 1);
    job->code->primitives = trace_copy(job->functional, KEEP_PRIMITIVES);
}

executable *executable_new(const trace *functional, executor kind) {
    REQUIRE(kind == EXECUTOR_INTERPRETER, FG_ERROR_UNSUPPORTED, "this build has no JIT; use the interpreter");
    arena memory = {0};
    preparation job = {.functional = functional};
    trace *outer = current_trace;
    fg_status status = protect(&memory, prepare, &job);
    current_trace = outer;
    if (status != FG_OK)
        arena_free(&memory);
    propagate(status);
    job.code->memory = memory;
    return job.code;
}

void executable_free(executable *code) {
    if (!code)
        return;
    arena memory = code->memory;
    arena_free(&memory);
}

size_t executable_workspace_bytes(const executable *code, int threads) {
    return 0;
}

fg_status executable_run(const executable *code, void *const *arguments, void *workspace, int threads) {
    return interpret(code->primitives, arguments);
}
