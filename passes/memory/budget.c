/* Fits a program to its budget. What a thrift saves depends on fusion, on layouts and on how buffers overlap,
 * so nothing here is estimated: each thrift that is tried is planned in full, and measured. */
#include "passes/lowering.h"
#include "passes/memory/passes.h"
#include "passes/ports.h"

#include <inttypes.h>

/* What may be done about loops, from what costs the least time to what saves the most memory. */
static const thrift loop_thrifts[] = {
    {.loop_depth = 1},
    {.loop_depth = 2},
    {.loop_depth = 1, .stacks_least = true},
    {.loop_depth = 2, .stacks_least = true},
    {.loop_depth = 3, .stacks_least = true},
};

static void watch_nothing(void *context, const char *pass, plan *so_far) {}

static int64_t workspace_bytes(const trace *functional, const target *machine) {
    const plan *p = lower_watched(functional, machine, (pass_watcher){watch_nothing}).plan;
    return (int64_t)schedule_workspace_bytes(&p->schedule, machine->cores);
}

/* What a call and its whole backward take at most, beyond the inputs, the results and their gradients. */
static int64_t bytes_needed(const program *p, const target *machine) {
    int64_t saved = 0, workspace = workspace_bytes(p->forward, machine);
    for (int i = p->ports->buffers.count; i < p->forward->results.count; i++) {
        const value *x = p->forward->results.at[i].value;
        saved += size_bound(shape_count(x->shape)) * dtype_size(x->dtype);
    }
    const bool *present = all_cotangents(p);
    if (present)
        workspace = max_i64(
            workspace, workspace_bytes(program_backward(p, (derivative_request){present}).trace, machine));
    return saved + workspace;
}

static const program *program_with(const trace *captured, thrift tried) {
    trace *thrifty = COPY(trace, captured, 1);
    thrifty->thrift = tried;
    return program_new(thrifty);
}

typedef struct search {
    const trace *captured;
    const target *machine;
    int64_t least; /* of all the thrifts that were tried */
} search;

static bool fits(search *s, thrift tried) {
    trace *outer = current_trace;
    origin where = current_origin;
    arena mark = arena_mark();
    int64_t needed = bytes_needed(program_with(s->captured, tried), s->machine);
    arena_rewind(mark);
    current_trace = outer;
    current_origin = where;
    s->least = min_i64(s->least, needed);
    return needed <= s->captured->memory_budget;
}

static thrift dropping(thrift base, int parts) {
    base.dropped_parts = parts;
    return base;
}

/* Given that it fits with all parts dropped, and does not with none. */
static thrift drop_fewest(search *s, thrift base) {
    int too_few = 0, enough = ALL_PARTS;
    while (enough - too_few > 1) {
        int middle = (too_few + enough) / 2;
        *(fits(s, dropping(base, middle)) ? &enough : &too_few) = middle;
    }
    return dropping(base, enough);
}

static bool can_matter(thrift tried, const trace *functional) {
    if (tried.loop_depth > 1)
        return find_nested_node(functional, is_worth_chunking);
    return !tried.stacks_least || trace_has_loops(functional);
}

const program *program_within_budget(const program *p, const target *machine) {
    search s = {p->stages[STAGE_CAPTURED], machine, INT64_MAX};
    if (!s.captured->memory_budget)
        return p;
    for (const thrift *base = loop_thrifts; base < loop_thrifts + LENGTH(loop_thrifts); base++) {
        if (!can_matter(*base, p->stages[STAGE_FUNCTIONAL]))
            continue;
        if (fits(&s, *base))
            return program_with(s.captured, *base);
        if (fits(&s, dropping(*base, ALL_PARTS)))
            return program_with(s.captured, drop_fewest(&s, *base));
    }
    current_origin = (origin){0};
    fail(FG_ERROR_LIMIT,
         "`%s` does not fit its memory budget of %" PRId64 " bytes; the least that it can run in is %" PRId64
         " bytes",
         s.captured->name, s.captured->memory_budget, s.least);
}
