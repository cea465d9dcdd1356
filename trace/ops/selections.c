/* Ops whose results have a size that depends on data. Each counts, measures the count (trace/measure.h), and
 * then applies ops that are told the size. */
#include "trace/measure.h"
#include "trace/ops/indexing.h"
#include "trace/refusals.h"

static int64_t count_of_nonzero(value *x) {
    return ir_measure(CALL("sum", x->dtype == FG_BOOL ? x : CALL("ne", x, 0)), shape_count(x->shape));
}

static values coordinate_lists(value *rows) {
    values lists = no_values((int)rows->shape.at[1]);
    for (int i = 0; i < lists.count; i++)
        lists.at[i] = CALL("select", rows, 1, i);
    return lists;
}

static values nonzero(op_args args) {
    value *x = get_tensor(args, "input");
    bool as_tuple = get_bool(args, "as_tuple");
    value *rows = CALL("nonzero_static", as_tuple ? at_least_1d(x) : x, KEYWORD(size, count_of_nonzero(x)));
    return as_tuple ? coordinate_lists(rows) : one(rows);
}

/* In the flattened mask. */
static value *places_of_true(value *mask) {
    int64_t count = count_of_nonzero(mask);
    return CALL("flatten", CALL("nonzero_static", CALL("flatten", mask), KEYWORD(size, count)));
}

static value *masked_select(op_args args) {
    value *x = get_tensor(args, "input"), *mask = get_tensor(args, "mask");
    REQUIRE(mask->dtype == FG_BOOL, FG_ERROR_DTYPE, "mask must be bool, but is %s", value_type_text(mask));
    shape sizes = broadcast_shapes(x->shape, mask->shape);
    return CALL("index_select", ir_flatten(ir_broadcast(x, sizes)), 0,
                places_of_true(ir_broadcast(mask, sizes)));
}

/* One element for each run of equal ones in `line`, which holds the input's elements in the `order` given, or
 * else in their own. A nan equals nothing, so each is a run. */
static values distinct_runs(op_args args, value *line, value *order) {
    value *x = get_tensor(args, "input"), *positions = ir_iota(line->shape, 0, FG_I64);
    value *previous = ir_take(line, 0, ir_maximum(ir_sub(positions, 1), 0));
    value *is_start = ir_or(ir_eq(positions, 0), ir_ne(line, previous)), *starts = places_of_true(is_start);
    value *runs = ir_sub(ir_scan(PRIM_SCAN_SUM, ir_convert(is_start, FG_I64), 0), 1);

    values made = one(ir_take(line, 0, starts));
    if (dtype_is_differentiable(x->dtype))
        made = without_derivatives(made, x, format("%s has no derivative", args.op->name));
    if (get_bool(args, "return_inverse")) {
        value *inverse = order ? ir_put(PRIM_PUT, ir_like(runs, 0), 0, order, runs) : runs;
        made = values_joined(made, one(CALL("clone", ir_reshape(inverse, x->shape))));
    }
    if (get_bool(args, "return_counts"))
        made = values_joined(made, one(ir_put(PRIM_PUT_ADD, ir_like(starts, 0), 0, runs, ir_like(runs, 1))));
    made.bare = made.count == 1;
    return made;
}

static values unique(op_args args) {
    values sorted =
        CALL_TUPLE("sort", ir_flatten(ir_detach(get_tensor(args, "input"))), KEYWORD(stable, true));
    return distinct_runs(args, sorted.at[0], sorted.at[1]);
}

static values unique_consecutive(op_args args) {
    return distinct_runs(args, ir_flatten(ir_detach(get_tensor(args, "input"))), NULL);
}

/* A start or a length that is a tensor. */
static value *narrow_by_tensor(op_args args) {
    value *x = get_tensor(args, "input");
    require_rank(x, "input", 1, MAX_RANK);
    int64_t dim = wrap_dim(get_int(args, "dim"), x->shape.rank), size = x->shape.at[dim];
    arg start = get_arg(args, "start"), length = get_arg(args, "length");
    REQUIRE((start.tensor || start.kind == ARG_INT) && (length.tensor || length.kind == ARG_INT),
            FG_ERROR_ARGUMENT, "start and length must be integers");
    if (length.tensor) {
        int64_t skipped = start.tensor                   ? 0
                          : size_below(start.integer, 0) ? size_add(start.integer, size)
                                                         : start.integer;
        length = ARG(ir_measure(length.tensor, size_sub(size, skipped)));
    }
    if (start.tensor) {
        value *first = ir_where(ir_lt(start.tensor, 0), ir_add(start.tensor, size), start.tensor);
        start = ARG(ir_measure(first, size_sub(size, length.integer)));
    }
    return CALL("narrow", x, dim, start, length);
}

#define RUNS "return_inverse: Bool = False, return_counts: Bool = False"

static const op rows[] = {
    {"nonzero", "input: Data, *, as_tuple: Bool = False", OP_COMPLEX, .decompose_tuple = nonzero,
     .measure = measure_by_decomposing},
    {"masked_select", "input: Tensor, mask: Data", OP_COMPLEX, .decompose = masked_select,
     .measure = measure_by_decomposing},
    {"unique", "input: Tensor, sorted: Bool = True, " RUNS, .decompose_tuple = unique,
     .measure = measure_by_decomposing},
    {"unique_consecutive", "input: Tensor, " RUNS, .decompose_tuple = unique_consecutive,
     .measure = measure_by_decomposing},
    {"narrow", "input: Tensor, dim: Int, start: Amount, length: Amount", OP_SEE_THROUGH | OP_COMPLEX,
     .decompose = narrow_by_tensor, .measure = measure_by_decomposing},
};

const op_group selections_ops = {"selections", rows, LENGTH(rows), .takes_named_sizes = true};
