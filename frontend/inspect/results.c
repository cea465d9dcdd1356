#include "frontend/inspect/results.h"

#include "passes/autodiff/graph.h"

/* The values by which two stages correspond: the parameters, their final values or NULL, and the results. */
static values ends_of(const trace *t) {
    VECTOR(value *) ends = {0};
    EACH (input, t->parameters) {
        PUSH(ends, input->value);
        PUSH(ends, input->final);
    }
    EACH (output, t->results)
        PUSH(ends, output->value);
    return (values){ends.at, ends.count};
}

/* By id in `from`: the value of `to` that stands for it, if it is an end. */
static value **match_ends(const trace *from, const trace *to) {
    value **match = NEW(value *, from->value_count);
    values old = ends_of(from), now = ends_of(to);
    for (int i = 0; i < old.count; i++)
        if (old.at[i] && !match[old.at[i]->id])
            match[old.at[i]->id] = now.at[i];
    return match;
}

/* A value as views of an end. */
typedef struct path {
    value *end;                 /* NULL if it is none such */
    VECTOR(const node *) views; /* the last first */
} path;

static path path_to(const value *x, value *const *match) {
    path found = {0};
    for (; !match[x->id] && x->node; x = x->node->operands.at[0]) {
        if (primitive_is_view(node_primitive(x->node)))
            PUSH(found.views, x->node);
        else if (!node_is_identity(x->node))
            break;
    }
    found.end = match[x->id];
    return found;
}

const trace *with_sources_of_results(const trace *runs, const trace *wanted) {
    value *const *match = match_ends(runs, runs);
    trace *extended = trace_extend(runs);
    EACH (output, runs->results)
        PUSH(extended->results, *output);
    EACH (output, wanted->results)
        if (!path_to(output->value, match).end)
            trace_return(output->value);
    return extended;
}

static value *follow(path way) {
    value *x = way.end;
    for (int i = way.views.count - 1; i >= 0; i--) {
        rewrite_enter(way.views.at[i]);
        x = apply(way.views.at[i]->op, args_with_operands(way.views.at[i], &x)).at[0];
    }
    return x;
}

static void restore_flags(trace *t, const effect *effects) {
    const flag *const *flags = derive_flags(t);
    for (int i = 0; i < t->results.count; i++) {
        value **x = &t->results.at[i].value;
        const flag *now = flags[(*x)->id];
        if (now->requires_grad == effects[i].requires_grad && now->is_leaf == effects[i].is_leaf)
            continue;
        if (!effects[i].requires_grad)
            *x = CALL("detach", *x);
        else if (effects[i].is_leaf || !now->requires_grad)
            *x = CALL("new_leaf", *x);
        if (!effects[i].is_leaf)
            *x = CALL("clone", *x);
    }
}

const trace *with_results_of(const trace *lowered, const trace *functional, const trace *wanted,
                             const effect *effects) {
    value *const *match = match_ends(functional, lowered);
    trace *extended = trace_extend(lowered);
    EACH (output, wanted->results)
        trace_return(follow(path_to(output->value, match)));
    rewrite_enter(&(node){0});
    extended->keeps = KEEP_ALL;
    if (effects)
        restore_flags(extended, effects);
    return extended;
}
