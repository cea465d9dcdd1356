#include "trace/measure.h"

#include "trace/arguments.h"
#include "trace/build.h"
#include "trace/print.h"
#include "trace/schema.h"

#include <string.h>

/* Finding an earlier measurement of the same count. */

typedef struct comparison {
    int steps_left;
    int first_node;            /* among those that compute either count */
    bool is_read[DTYPE_COUNT]; /* by them */
} comparison;

/* How many of its first operands a node may write to. */
static int operands_at_risk(const node *n) {
    schema parameters = op_schema(n->op);
    int flag = schema_find(parameters, "inplace");
    if (n->op->name[strlen(n->op->name) - 1] == '_' || node_primitive(n) == PRIM_WRITE ||
        (flag >= 0 && n->args[flag].integer))
        return n->operands.count > 0;
    bool may_write = n->op->flags & OP_SEE_THROUGH && n->operands.count > 1;
    for (int i = 0; i < parameters.count; i++)
        may_write |= n->args[i].kind == ARG_TRACE;
    return may_write ? n->operands.count : 0;
}

/* Whether the two are computed alike from the same values. An op that draws sees through, and so differs. */
static bool are_alike(comparison *c, const value *a, const value *b) {
    c->is_read[dtype_of_parts(a->dtype)] = true;
    if (a == b)
        return true;
    const node *first = a->node, *second = b->node;
    if (!first || !second || first->op != second->op || first->results.count != 1 ||
        (first->op->flags & OP_SEE_THROUGH && !first->is_view) || node_primitive(first) == PRIM_DRAW ||
        c->steps_left-- <= 0)
        return false;
    c->first_node = (int)min_i64(c->first_node, min_i64(first->index, second->index));
    for (int i = 0; i < op_schema(first->op).count; i++) {
        arg x = first->args[i], y = second->args[i];
        if (x.tensor && y.tensor ? !are_alike(c, x.tensor, y.tensor) : !arg_equal(x, y))
            return false;
    }
    return true;
}

/* Tensors of different dtypes share no memory, so the usual `out[mask] = x[mask]` is seen to spare the mask.
 */
static bool is_same_count(const node *earlier, const value *count) {
    enum { LONGEST_FORMULA = 16 };
    comparison c = {LONGEST_FORMULA, earlier->index};
    if (!are_alike(&c, earlier->operands.at[0], count))
        return false;
    for (int i = c.first_node; i < current_trace->nodes.count; i++) {
        const node *n = current_trace->nodes.at[i];
        for (int j = 0; j < operands_at_risk(n); j++)
            if (c.is_read[dtype_of_parts(n->operands.at[j]->dtype)])
                return false;
    }
    return true;
}

int64_t ir_measure(value *count, int64_t limit) {
    REQUIRE((count->dtype == FG_I64 || count->dtype == FG_I32) && shape_count(count->shape) == 1,
            FG_ERROR_DTYPE, "a size must be one i64 or i32, but is %s", value_type_text(count));
    REQUIRE(current_sizes, FG_ERROR_UNSUPPORTED, "a size cannot depend on data here");
    REQUIRE(size_at_most(0, limit) && (size_is_named(limit) || limit < UNBOUNDED), FG_ERROR_ARGUMENT,
            "a size cannot have the bound %s", size_text(limit));
    if (limit == 0) { // as for an empty tensor, which ops must be able to tell
        ir_ensure(ir_eq(count, 0), FG_ERROR_SHAPE, "a size that depends on data must be from 0 to 0");
        return 0;
    }
    EACH (n, current_trace->nodes)
        if (node_is_measurement(*n) && get_int(*n, "at_most") == limit && is_same_count(*n, count))
            return get_int(*n, "size");
    int number = 0;
    while (size_called(format("count%d", number)) >= 0)
        number++;
    int64_t size = size_declare_measured(format("count%d", number), limit);
    apply(primitive_op(PRIM_MEASURE), (arg[]){ARGS(count, limit, size)});
    return size;
}

values measure_by_decomposing(op_args args) {
    return apply_decomposed(args.op, args.at);
}

bool trace_measures(const trace *t) {
    EACH (n, t->nodes)
        if (node_is_measurement(*n))
            return true;
    return false;
}
