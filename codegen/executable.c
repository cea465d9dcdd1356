#include "codegen/executable.h"

#include "codegen/cache.h"
#include "codegen/digest.h"
#include "codegen/generate.h"
#include "codegen/interpreter.h"
#include "codegen/profile.h"
#include "passes/distributed/passes.h"
#include "passes/optimize/optimize.h"
#include "passes/sizes/passes.h"
#include "runtime/distributed/job.h"
#include "runtime/image.h"
#include "runtime/memory.h"
#include "runtime/routines/openblas.h"
#include "trace/collectives.h"
#include "trace/control.h"
#include "trace/externs.h"
#include "trace/ops/complex/fourier.h"
#include "trace/ops/routines.h"
#include "trace/survivors.h"

#include <stdio.h>
#include <string.h>

enum { NODES_TO_TIDY = 500 }; /* compiling fewer leaves little free memory in the heap */

_Thread_local const atomic_bool *stop_request;

struct executable {
    arena memory;            /* holds this struct too */
    const trace *primitives; /* for the interpreter; else NULL */
    schedule schedule;
    loaded_code *code;
    recording *recording;    /* if it is being profiled */
    const joint_call *joint; /* if it has collectives */
    const padding *padding;  /* if it has named sizes */
    bool calls_lapack;
};

typedef struct preparation {
    const trace *functional;
    executor kind;
    arena memory;
    executable *made;
} preparation;

/* The executors start different collectives, so ranks must also agree on which they use. */
static const joint_call *joint_call_of(const trace *functional, executor kind) {
    enum { SHOWN_INPUTS = 6 };
    text inputs = {0};
    for (int i = 0; i < functional->parameters.count && i <= SHOWN_INPUTS; i++)
        append(&inputs, "%s%s", i ? ", " : "",
               i < SHOWN_INPUTS ? value_type_text(functional->parameters.at[i].value) : "...");
    joint_call *made = NEW(joint_call, 1);
    *made = (joint_call){digest_program(functional).low + 2 * (uint64_t)kind, fg_rank_count()};
    (void)snprintf(made->description, sizeof made->description,
                   "%.200s(%.400s), with %d ops and the hash %08x%s", functional->name,
                   inputs.count ? inputs.at : "", functional->nodes.count,
                   (unsigned)(made->fingerprint >> 32), kind == EXECUTOR_JIT ? "" : ", interpreted");
    return made;
}

static bool node_calls_lapack(const node *n) {
    return n->op->routine && routine_calls_lapack(n->op->routine->run);
}

static void prepare_to_interpret(void *context) {
    preparation *job = context;
    arena_switch(&job->memory);
    executable *made = job->made = NEW(executable, 1);
    made->primitives = defer_checks(trace_copy_to_keep(job->functional, KEEP_PRIMITIVES));
    if (trace_has_collectives(made->primitives))
        made->primitives = share_checks(eliminate_dead_code(made->primitives));
    if (trace_has_collectives(made->primitives))
        made->joint = joint_call_of(job->functional, EXECUTOR_INTERPRETER);
    made->calls_lapack = find_nested_node(made->primitives, node_calls_lapack);
}

static schedule_function *routine_named(const char *symbol) {
    const op_group *groups[] = {&routines_ops, &fourier_ops, &collectives_ops, &externs_ops};
    for (int i = 0; i < LENGTH(groups); i++)
        for (const op *row = groups[i]->rows; row < groups[i]->rows + groups[i]->count; row++)
            if (row->routine && strcmp(row->routine->symbol, symbol) == 0)
                return row->routine->run;
    return NULL;
}

/* Fills `functions`, and returns what holds them. */
static loaded_code *load_functions(const generated *g, schedule_function **functions) {
    VECTOR(const char *) names = {0};
    for (int i = 0; i < g->function_count; i++)
        if (!(functions[i] = routine_named(g->symbols[i])))
            PUSH(names, g->symbols[i]);
    void **addresses = NEW(void *, names.count);
    loaded_code *code = names.count ? code_load(g->code, names.at, names.count, addresses) : NULL;
    for (int i = 0; i < g->function_count; i++)
        if (!functions[i])
            *(void **)&functions[i] = *addresses++;
    return code;
}

/* In the disk cache, a program is its schedule's image, the name of each function, and the objects. */
static blob_list pieces_of(const generated *g) {
    blob_list pieces = {0};
    PUSH(pieces, g->image);
    for (int i = 0; i < g->function_count; i++)
        PUSH(pieces, (blob){g->symbols[i], strlen(g->symbols[i]) + 1});
    EACH (object, g->code)
        PUSH(pieces, *object);
    return pieces;
}

static generated from_pieces(blob_list pieces) {
    int count = image_open(pieces.at[0].bytes, NULL).function_count;
    objects code = {pieces.at + 1 + count, pieces.count - 1 - count};
    generated g = {pieces.at[0], code, count, NEW(const char *, count)};
    for (int i = 0; i < count; i++)
        g.symbols[i] = pieces.at[1 + i].bytes;
    return g;
}

/* A profile needs the plan, which the cache does not keep. */
static generated find_or_generate(const trace *functional, recording **profiled) {
    cache_entry entry = cache_open();
    if (entry.folder && (profile_arena() || !digest_compilation(functional, host_target(), &entry.key)))
        entry.folder = NULL;
    blob_list cached = cache_read(&entry);
    if (cached.count)
        return from_pieces(cached);
    if (profile_arena()) // the plan cites the trace's lines, and may outlive it
        functional = trace_copy_to_keep(functional, functional->keeps);
    const plan *p = lower(functional, host_target()).plan;
    generated g = generate(p, "fg");
    *profiled = profile_arena() ? recording_new(p) : NULL;
    cache_write(&entry, pieces_of(&g));
    return g;
}

static void prepare_to_run(void *context) {
    preparation *job = context;
    recording *recording = NULL;
    generated g = find_or_generate(job->functional, &recording);

    arena *scratch = arena_switch(&job->memory);
    schedule_function **functions = NEW(schedule_function *, g.function_count);
    schedule opened = image_open(COPY(char, g.image.bytes, g.image.size), functions);
    job->made = COPY(executable, (&(executable){.schedule = opened, .recording = recording}), 1);
    for (int i = 0; i < g.function_count && !job->made->joint; i++)
        if (routine_named(g.symbols[i]) == routine_collective_start)
            job->made->joint = joint_call_of(job->functional, EXECUTOR_JIT);
    arena_switch(scratch);
    job->made->code = load_functions(&g, functions);
    for (int i = 0; i < g.function_count; i++)
        job->made->calls_lapack |= routine_calls_lapack(functions[i]);
}

static void prepare(void *context) {
    preparation *job = context;
    const padding *table = NULL;
    if (trace_has_names(job->functional)) {
        const trace *padded = pad_to_bounds(job->functional);
        table = plan_padding(job->functional, padded);
        job->functional = padded;
    }
    (job->kind == EXECUTOR_JIT ? prepare_to_run : prepare_to_interpret)(job);
    arena_switch(&job->memory);
    job->made->padding = table ? arena_copy(table, 1, (size_t)table->table_bytes) : NULL;
}

executable *executable_new(const trace *functional, executor kind) {
    arena scratch = {0};
    preparation job = {functional, kind};
    fg_status status = protect_trace(profile_arena() ? profile_arena() : &scratch, prepare, &job);
    arena_free(&scratch);
    if (functional->nodes.count >= NODES_TO_TIDY)
        memory_return_freed();
    if (status != FG_OK) {
        code_unload(job.made ? job.made->code : NULL);
        arena_free(&job.memory);
    }
    propagate(status);
    job.made->memory = job.memory;
    return job.made;
}

void executable_free(executable *code) {
    if (!code)
        return;
    code_unload(code->code);
    arena memory = code->memory;
    arena_free(&memory);
}

size_t executable_workspace_bytes(const executable *code, int threads) {
    return schedule_workspace_bytes(&code->schedule, threads) +
           (code->padding ? (size_t)code->padding->workspace_bytes : 0);
}

static fg_status run(const executable *code, void *const *arguments, void *workspace, int threads) {
    if (code->primitives)
        return interpret(code->primitives, arguments);
    schedule_watcher watcher = {code->joint ? link_progress : NULL, .stop = stop_request};
    const schedule_check *failed =
        code->recording ? recording_run(code->recording, &code->schedule, arguments, workspace, threads)
                        : schedule_run(&code->schedule, arguments, workspace, threads, &watcher);
    return failed ? report((fg_status)failed->status, "%s", code->schedule.messages + failed->message)
                  : FG_OK;
}

static fg_status run_with_ranks(const executable *code, void *const *arguments, void *workspace,
                                int threads) {
    if (code->calls_lapack && !openblas_prepare())
        return report(FG_ERROR_MEMORY, OPENBLAS_NO_ROOM);
    if (!code->joint)
        return run(code, arguments, workspace, threads);
    fg_status status = job_begin_call(code->joint);
    if (status)
        return status;
    const atomic_bool *callers = stop_request;
    stop_request = NULL; // the other ranks would be left waiting
    status = run(code, arguments, workspace, threads);
    stop_request = callers;
    return job_end_call(status);
}

fg_status executable_run(const executable *code, void *const *arguments, int64_t *sizes, void *workspace,
                         int threads) {
    const padding *table = code->padding;
    if (!table)
        return run_with_ranks(code, arguments, workspace, threads);
    const char *refusal = padding_refusal(table, sizes, workspace);
    if (refusal)
        return report(FG_ERROR_SHAPE, "%s", refusal);
    if (code->primitives) // the interpreter is there to show faults, and all ones are a nan in any float
        memset(workspace, 0xff, (size_t)table->workspace_bytes);
    void *const *padded = padding_enter(table, arguments, sizes, workspace, threads);
    fg_status status = run_with_ranks(code, padded, (char *)workspace + table->workspace_bytes, threads);
    if (!status)
        padding_leave(table, arguments, sizes, workspace, threads);
    return status;
}
