#include "frontend/inspect/stages.h"

#include "codegen/llvm/object.h"
#include "frontend/inspect/results.h"
#include "fulgurite/inspect.h"
#include "passes/memory/passes.h"
#include "runtime/dictionary.h"

#include <string.h>

const char *fg_stage_name(int index) {
    static const char *const lowered[] = {"decomposed", "simplified", "fused"};
    if (index < 0 || index >= SHOWN_STAGE_COUNT)
        return NULL;
    return index < STAGE_COUNT ? stage_name(index) : lowered[index - STAGE_COUNT];
}

static const trace *whole_backward(const program *p) {
    const bool *present = all_cotangents(p);
    REQUIRE(present, FG_ERROR_AUTOGRAD, "`%s` leaves nothing for a later backward: %s", p->forward->name,
            p->has_backward ? "its own `grad` frees the graph" : "none of its results requires grad");
    return program_backward(p, (derivative_request){present}).trace;
}

inspection inspection_begin(const trace *captured, bool backward) {
    const program *p = program_within_budget(program_new(captured), host_target());
    return (inspection){p, backward, backward ? STAGE_DIFFERENTIATED : STAGE_CAPTURED,
                        backward ? whole_backward(p) : p->stages[STAGE_DIFFERENTIATED]};
}

const plan *inspection_plan(inspection *subject) {
    if (!subject->functional) {
        const trace *runs = subject->backward ? subject->differentiated : subject->program->forward;
        subject->functional =
            trace_has_names(runs) ? runs : with_sources_of_results(runs, subject->differentiated);
        subject->lowered = lower(subject->functional, host_target());
    }
    return subject->lowered.plan;
}

const char *bytes_text(int64_t bytes) {
    static const char *const units[] = {"bytes", "KiB", "MiB", "GiB", "TiB"};
    int unit = 0;
    while (bytes >> (10 * unit) >= 1024 && unit + 1 < LENGTH(units))
        unit++;
    int64_t whole = bytes >> (10 * unit), tenths = ((bytes - (whole << (10 * unit))) * 10) >> (10 * unit);
    return format("%lld%s %s", (long long)whole, tenths ? format(".%d", (int)tenths) : "", units[unit]);
}

const char *const *fused_ops(const stage_view *fused) {
    text *lists = NEW(text, fused->plan->kernels.count);
    dictionary seen = {0};
    EACH (each, fused->trace->nodes) {
        const node *n = *each;
        int number = fused->kernel_of_node[n->index];
        if (number < 0 || primitive_is_view(node_primitive(n)) || node_primitive(n) == PRIM_CONSTANT)
            continue;
        const char *op =
            format("%s%s", n->backward ? "backward of " : "", n->origin.op ? n->origin.op : n->op->name);
        const char *place = format("%d %s", number, op);
        if (!dictionary_get(&seen, place))
            append(&lists[number], "%s%s", lists[number].count ? ", " : "", op);
        dictionary_set(&seen, place, lists);
    }
    const char **ops = NEW(const char *, fused->plan->kernels.count);
    for (int i = 0; i < fused->plan->kernels.count; i++)
        ops[i] = lists[i].at ? lists[i].at : "a copy";
    return ops;
}

/* Comments. */

typedef struct commentary {
    const stage_view *view;
    const bool *requires_grad;   /* by id */
    const bool *saved;           /* by id, once lowered: it is kept for a later backward */
    const char *const *ops;      /* by kernel */
    int next_kernel;             /* the first that has no heading yet */
    const lowering *in_sections; /* for the fused stage of a program with loops */
} commentary;

static const char *describe_value(void *context, const value *x) {
    const commentary *c = context;
    const buffer *home = c->view->plan && x->node ? c->view->buffer_of_value[x->id] : NULL;
    text words = {0};
    if (c->requires_grad[x->id])
        append(&words, " requires_grad");
    if (c->saved && c->saved[x->id])
        append(&words, " saved");
    if (home)
        append(&words, " (%s)", describe_buffer(home));
    return words.at ? words.at + 1 : NULL;
}

static const char *describe_memory(const plan *p) {
    return format("memory: %s shared, and %s of scratch a thread\n", bytes_text(p->schedule.shared_bytes),
                  bytes_text(p->schedule.scratch_bytes));
}

/* A kernel that only moves data may have no node of its own, so its heading comes with the next one's. */
static const char *introduce_kernels(void *context, const node *n) {
    commentary *c = context;
    const plan *p = c->view->plan;
    int number = n ? c->view->kernel_of_node[n->index] : -1;
    text lines = {0};
    for (; c->next_kernel < (number < 0 ? p->kernels.count : number + 1); c->next_kernel++)
        append(&lines, "%s\n  fuses %s\n", describe_kernel(p, c->next_kernel), c->ops[c->next_kernel]);
    if (n && number < 0 && c->next_kernel++ == p->kernels.count)
        append(&lines, "no code is generated for these:\n");
    if (!n)
        append(&lines, "%s", describe_memory(p));
    return lines.at;
}

/* The ops of a program with loops are simplified again in pieces, so its kernels are listed apart from them.
 */
static const char *introduce_sections(void *context, const node *n) {
    const lowering *l = ((const commentary *)context)->in_sections;
    return n ? NULL : format("%s%s", describe_sections(l), describe_memory(l->plan));
}

static const bool *derived_flags(const trace *shown) {
    const flag *const *flags = derive_flags(shown);
    bool *requires_grad = NEW(bool, shown->value_count);
    for (int id = 0; id < shown->value_count; id++)
        requires_grad[id] = flags[id] && flags[id]->requires_grad;
    return requires_grad;
}

/* Simplifying drops `detach` and `no_grad`, whose work is done, so flags can no longer be derived. A value
 * that the user named has the flag that it was captured with. */
static const bool *remembered_flags(const trace *shown, const trace *captured) {
    const bool *at_capture = derived_flags(captured);
    bool *requires_grad = NEW(bool, shown->value_count);
    EACH (n, shown->nodes) {
        int call = (*n)->origin.call;
        for (int i = 0; call && call <= captured->nodes.count && i < (*n)->results.count; i++) {
            const value *x = (*n)->results.at[i];
            EACH (old, captured->nodes.at[call - 1]->results)
                if (x->name && (*old)->name && strcmp(x->name, (*old)->name) == 0)
                    requires_grad[x->id] = at_capture[(*old)->id];
        }
    }
    return requires_grad;
}

static const bool *find_saved(const inspection *subject, const trace *lowered, int value_count) {
    bool *saved = NEW(bool, value_count);
    EACH (kept, subject->program->saved)
        if (kept->buffer >= 0 && !subject->backward)
            saved[lowered->results.at[kept->buffer].value->id] = true;
    return saved;
}

/* The tables of `fused`, grown to cover the nodes that the view's trace has after it. */
static void adopt_kernels(stage_view *view, const fused_trace *fused) {
    int *kernel_of_node = NEW(int, view->trace->nodes.count);
    for (int i = 0; i < view->trace->nodes.count; i++)
        kernel_of_node[i] = i < fused->trace->nodes.count ? fused->kernel_of_node[i] : -1;
    const buffer **buffer_of_value = NEW(const buffer *, view->trace->value_count);
    for (int id = 0; id < fused->trace->value_count; id++)
        buffer_of_value[id] = fused->buffer_of_value[id];
    view->kernel_of_node = kernel_of_node;
    view->buffer_of_value = buffer_of_value;
}

static void view_lowered(inspection *subject, int index, stage_view *view, commentary *notes) {
    const plan *p = inspection_plan(subject);
    if (index == STAGE_FUSED && p->schedule.command_count) {
        notes->in_sections = &subject->lowered;
        index = STAGE_SIMPLIFIED;
    }
    fused_trace fused = index == STAGE_FUSED ? arrange_by_kernel(&subject->lowered) : (fused_trace){0};
    const trace *lowered = index == STAGE_DECOMPOSED
                               ? decompose_for_lowering(subject->functional, host_target())
                           : index == STAGE_SIMPLIFIED ? subject->lowered.simplified
                                                       : fused.trace;
    const effect *effects =
        subject->backward ? NULL : subject->program->effects + subject->program->input_count;

    // With named sizes it is padded to their bounds, so the user's results are no views of its own.
    bool is_padded = trace_has_names(subject->functional);
    view->trace =
        is_padded ? lowered : with_results_of(lowered, subject->functional, subject->differentiated, effects);

    notes->saved = find_saved(subject, lowered, view->trace->value_count);
    notes->requires_grad = !is_padded && (index == STAGE_DECOMPOSED || subject->backward)
                               ? derived_flags(view->trace)
                               : remembered_flags(view->trace, subject->program->stages[STAGE_CAPTURED]);
    if (index == STAGE_FUSED) {
        view->plan = p;
        adopt_kernels(view, &fused);
        notes->ops = fused_ops(view);
    }
}

stage_view view_stage(inspection *subject, int index) {
    stage_view view = {fg_stage_name(index)};
    commentary notes = {&view};
    if (index < STAGE_COUNT) {
        view.trace =
            index == STAGE_DIFFERENTIATED ? subject->differentiated : subject->program->stages[index];
        notes.requires_grad = derived_flags(view.trace);
    } else {
        view_lowered(subject, index, &view, &notes);
    }
    print_hooks hooks = {describe_value, view.plan ? introduce_kernels : NULL, &notes,
                         .folds_constants = index >= STAGE_DIFFERENTIATED};
    if (notes.in_sections)
        hooks.introduce = introduce_sections;
    view.printed = list_trace(view.trace, &hooks);
    return view;
}
