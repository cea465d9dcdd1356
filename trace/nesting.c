#include "trace/nesting.h"

#include "runtime/table.h"
#include "trace/arguments.h"

static values infer_placeholder(op_args args) {
    return one(value_new(get_dtype(args, "dtype"), get_ints(args, "sizes")));
}

/* It is not in the op table, because no finished trace has one. */
static const op placeholder_row = {"placeholder", "sizes: Sizes, dtype: Dtype", OP_COMPLEX,
                                   .infer = infer_placeholder};

value *placeholder(fg_dtype dtype, shape sizes) {
    return apply(&placeholder_row, (arg[]){ARG(sizes), arg_dtype(dtype)}).at[0];
}

value *placeholder_like(const value *model) {
    return placeholder(model->dtype, model->shape);
}

values placeholders_like(values models) {
    values made = no_values(models.count);
    for (int i = 0; i < made.count; i++)
        made.at[i] = placeholder_like(models.at[i]);
    return made;
}

bool value_is_in_trace(const value *x, const trace *t) {
    return !x->node || (x->node->index < t->nodes.count && t->nodes.at[x->node->index] == x->node);
}

/* The operands of a decomposition that is only rehearsed belong to another trace. */
static void note_outer_values(table *outer, values used, int first) {
    EACH (x, used)
        if (!(*x)->node || (*x)->node->index < first || !value_is_in_trace(*x, current_trace))
            table_set(outer, *x, *x);
}

static values values_in(const table *set) {
    values listed = no_values(set->count);
    for (int i = 0; i < listed.count; i++)
        listed.at[i] = set->at[i].item;
    return listed;
}

values values_captured(int first, values results) {
    table outer = {0};
    for (int index = first; index < current_trace->nodes.count; index++)
        note_outer_values(&outer, current_trace->nodes.at[index]->operands, first);
    note_outer_values(&outer, results, first);
    return values_in(&outer);
}

excerpt excerpt_cut(int first, values results) {
    excerpt cut = {.results = tuple(results.at, results.count), .captured = values_captured(first, results)};
    for (int index = first; index < current_trace->nodes.count; index++)
        if (current_trace->nodes.at[index]->op != &placeholder_row)
            PUSH(cut.nodes, current_trace->nodes.at[index]);
    current_trace->nodes.count = first;
    return cut;
}

arg *args_with_operands(const node *n, value *const *operands) {
    int count = op_schema(n->op).count;
    arg *args = COPY(arg, n->args, count);
    for (arg *given = args; given < args + count; given++) {
        if (given->tensor)
            given->tensor = *operands++;
        if (given->kind != ARG_TENSORS)
            continue;
        given->tensors = COPY(value *, given->tensors, given->count);
        for (int i = 0; i < given->count; i++)
            if (given->tensors[i])
                given->tensors[i] = *operands++;
    }
    return args;
}

static values inner_values(const table *inner, values outer) {
    values found = no_values(outer.count);
    for (int i = 0; i < found.count; i++)
        REQUIRE((found.at[i] = table_get(inner, outer.at[i])), FG_ERROR_ARGUMENT,
                "a nested function uses a %s that is none of its parameters", value_type_text(outer.at[i]));
    return found;
}

trace *excerpt_function(excerpt cut, const char *name, values parameters) {
    origin where = current_origin;
    trace *outer = current_trace, *function = trace_begin(name, outer->keeps);
    table inner = {0};
    EACH (x, parameters) {
        value *added = trace_parameter((*x)->name, (*x)->dtype, (*x)->shape)->value;
        if (!table_get(&inner, *x))
            table_set(&inner, *x, added);
    }
    EACH (each, cut.nodes) {
        const node *n = *each;
        rewrite_enter(n);
        values made = apply(n->op, args_with_operands(n, inner_values(&inner, n->operands).at));
        for (int i = 0; i < made.count; i++) {
            made.at[i]->name = n->results.at[i]->name;
            table_set(&inner, n->results.at[i], made.at[i]);
        }
    }
    values results = inner_values(&inner, cut.results);
    EACH (y, results)
        trace_return(*y);
    current_trace = outer;
    current_origin = where;
    return function;
}

values values_united(values a, values b) {
    table seen = {0};
    values both = values_joined(a, b);
    EACH (x, both)
        table_set(&seen, *x, *x);
    return values_in(&seen);
}

values values_part(values all, int first, int count) {
    return count ? tuple(all.at + first, count) : no_values(0);
}

values values_after(values all, int count) {
    return values_part(all, count, all.count - count);
}

values values_marked(values all, const bool *marked) {
    values found = {.at = NEW(value *, all.count)};
    for (int i = 0; i < all.count; i++)
        if (marked[i])
            found.at[found.count++] = all.at[i];
    return found;
}

values parameters_of(const trace *function) {
    values listed = no_values(function->parameters.count);
    for (int i = 0; i < listed.count; i++)
        listed.at[i] = function->parameters.at[i].value;
    return listed;
}

values results_of(const trace *function) {
    values listed = no_values(function->results.count);
    for (int i = 0; i < listed.count; i++)
        listed.at[i] = function->results.at[i].value;
    return listed;
}
