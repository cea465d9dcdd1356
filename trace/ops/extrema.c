/* The largest and smallest elements, where they are, and all elements in order.
 *
 * `amax` shares its derivative among ties. An op that names a winner gives it all to that one: such ops are
 * built on `extremum`, which finds the winner with a second reduction and needs no gather or scatter. */
#include "trace/ops/idioms.h"
#include "trace/ops/routines.h"

/* extremum(x, dims, places, largest, last_nan) gives the extremum over `dims`, and the least of the `places`
 * (which broadcast to x) that hold it. A nan beats any number; of several, `last_nan` picks the last. */
static values extremum(op_args args) {
    value *x = args.at[0].tensor, *places = ir_broadcast(args.at[2].tensor, x->shape);
    shape dims = arg_shape(args.at[1]);
    value *best = ir_reduce(args.at[3].integer ? PRIM_REDUCE_MAX : PRIM_REDUCE_MIN, x, dims);
    value *nowhere = ir_constant(reduction_identity(PRIM_REDUCE_MIN, places->dtype), places->dtype);
    value *winners = ir_where(ir_eq(x, ir_unreduce(best, dims, x->shape)), places, nowhere);
    if (dtype_is_float(x->dtype))
        winners = ir_where(ir_isnan(x), args.at[4].integer ? ir_neg(places) : places, winners);
    value *first = ir_reduce(PRIM_REDUCE_MIN, winners, dims);
    return TUPLE(best, args.at[4].integer ? ir_abs(first) : first);
}

static value *is_winner(const node *n) {
    value *winner = ir_unreduce(n->results.at[1], arg_shape(n->args[1]), n->args[0].tensor->shape);
    return ir_eq(n->args[2].tensor, winner);
}

static values extremum_vjp(const node *n, value *const *cotangents, const bool *wanted) {
    value *spread = ir_unreduce(cotangents[0], arg_shape(n->args[1]), operand_of(n, 0)->shape);
    return TUPLE(ir_where(is_winner(n), spread, 0), NULL);
}

static values extremum_jvp(const node *n, value *const *tangents, const bool *wanted) {
    value *of_winners = ir_where(is_winner(n), tangents[0], 0);
    return TUPLE(ir_reduce(PRIM_REDUCE_SUM, of_winners, arg_shape(n->args[1])), NULL);
}

static shape nonempty_dims(const value *x, arg dim) {
    shape dims = wrap_dims(dim, x->shape.rank);
    REQUIRE(reduced_count(x, dims) > 0, FG_ERROR_SHAPE,
            "there is no extremum of no elements, and dims %s of shape %s hold none", shape_text(dims),
            shape_text(x->shape));
    return dims;
}

static value *reduce_to_extremum(primitive p, value *x, arg dim, arg keepdim) {
    shape dims = nonempty_dims(x, dim);
    return keeping_dims(ir_reduce(p, x, dims), dims, keepdim.integer);
}

static value *amax(op_args args) {
    return reduce_to_extremum(PRIM_REDUCE_MAX, args.at[0].tensor, args.at[1], args.at[2]);
}

static value *amin(op_args args) {
    return reduce_to_extremum(PRIM_REDUCE_MIN, args.at[0].tensor, args.at[1], args.at[2]);
}

/* If the extremum is nan, the nans share its gradient, where for `amax` it would be nan everywhere. Its
 * tangent is that of `amax`. */
static values whole_extremum_vjp(const node *n, value *const *cotangents, const bool *wanted) {
    value *x = n->args[0].tensor;
    value *wins = ir_convert(ir_or(ir_eq(x, n->results.at[0]), ir_isnan(x)), x->dtype);
    return one(
        ir_mul(ir_div(wins, ir_reduce(PRIM_REDUCE_SUM, wins, shape_range(x->shape.rank))), cotangents[0]));
}

static value *max_of_all(op_args args) {
    return CALL("amax", args.at[0]);
}

static value *min_of_all(op_args args) {
    return CALL("amin", args.at[0]);
}

static value *max_of_two(op_args args) {
    return CALL("maximum", args.at[0], args.at[1]);
}

static value *min_of_two(op_args args) {
    return CALL("minimum", args.at[0], args.at[1]);
}

/* (input, dim, keepdim) to values and indices. With no dim, the index counts all elements in order. */
static values locate_extremum(op_args args, bool largest) {
    value *x = args.at[0].tensor;
    shape dims = nonempty_dims(x, args.at[1]);
    shape sizes = shape_filled(x->shape.rank, 1);
    for (int i = 0; i < dims.rank; i++)
        sizes.at[dims.at[i]] = x->shape.at[dims.at[i]];
    int64_t count = shape_count(sizes);
    value *places = ir_reshape(ir_iota(SHAPE(count), 0, position_dtype(count)), sizes);
    values found = CALL_TUPLE("extremum", x, dims, places, largest);
    return TUPLE(keeping_dims(found.at[0], dims, args.at[2].integer),
                 keeping_dims(ir_convert(found.at[1], FG_I64), dims, args.at[2].integer));
}

static values max_along(op_args args) {
    return locate_extremum(args, true);
}

static values min_along(op_args args) {
    return locate_extremum(args, false);
}

static value *argmax(op_args args) {
    refuse_bool(args);
    return max_along(args).at[1];
}

static value *argmin(op_args args) {
    refuse_bool(args);
    return min_along(args).at[1];
}

/* Every sort is stable, whatever `stable` says. */
static value *argsort(op_args args) {
    value *x = at_least_1d(args.at[0].tensor);
    int dim = wrap_dim(args.at[1].integer, x->shape.rank), last = x->shape.rank - 1;
    value *keys = ir_convert(ir_movedim(x, dim, last), dtype_is_float(x->dtype) ? FG_F64 : FG_I64);
    value *order =
        call_routine("sorted_order", ir_unsqueeze(keys, last), NULL, args.at[2].integer != 0).at[0];
    return ir_reshape(ir_movedim(order, last, dim), args.at[0].tensor->shape);
}

static values in_order(value *x, int dim, value *order) {
    return TUPLE(x->shape.rank ? ir_take(x, dim, order) : x, order);
}

static values sort(op_args args) {
    value *x = args.at[0].tensor;
    return in_order(x, wrap_dim(args.at[1].integer, x->shape.rank), argsort(args));
}

static values topk(op_args args) {
    value *x = args.at[0].tensor;
    refuse_bool(args);
    int dim = wrap_dim(args.at[2].integer, x->shape.rank);
    int64_t k = args.at[1].integer;
    REQUIRE(k >= 0 && k <= (x->shape.rank ? x->shape.at[dim] : 1), FG_ERROR_SHAPE,
            "k = %" PRId64 " is out of range for dim %d of shape %s", k, dim, shape_text(x->shape));
    value *order = CALL("argsort", x, dim, args.at[3]);
    return in_order(x, dim, x->shape.rank ? ir_narrow(order, dim, 0, k) : order);
}

#define OVER_DIMS "input: Tensor, dim: Ints? = None, keepdim: Bool = False"
#define ALONG_DIM "input: Tensor, dim: Int, keepdim: Bool = False"
#define LOCATE "input: Data, dim: Int? = None, keepdim: Bool = False"
#define ORDER "dim: Int = -1, descending: Bool = False, *, stable: Bool? = False"

static const op rows[] = {
    {"amax", OVER_DIMS, .decompose = amax},
    {"amin", OVER_DIMS, .decompose = amin},
    {"max", "input: Tensor", OP_WIDEN, .decompose = max_of_all, .vjp = whole_extremum_vjp},
    {"max", ALONG_DIM, OP_WIDEN, .decompose_tuple = max_along},
    {"max", "input: Tensor, other: Tensor", .decompose = max_of_two},
    {"min", "input: Tensor", OP_WIDEN, .decompose = min_of_all, .vjp = whole_extremum_vjp},
    {"min", ALONG_DIM, OP_WIDEN, .decompose_tuple = min_along},
    {"min", "input: Tensor, other: Tensor", .decompose = min_of_two},
    {"argmax", LOCATE, .decompose = argmax},
    {"argmin", LOCATE, .decompose = argmin},
    {"sort", "input: Tensor, " ORDER, .decompose_tuple = sort},
    {"argsort", "input: Data, " ORDER, .decompose = argsort},
    {"topk", "input: Tensor, k: Int, dim: Int = -1, largest: Bool = True, sorted: Bool = True",
     .decompose_tuple = topk},
    {"extremum", "x: Tensor, dims: Ints, places: Data, largest: Bool, last_nan: Bool = False",
     OP_WIDEN | OP_INTERNAL, .decompose_tuple = extremum, .vjp = extremum_vjp, .jvp = extremum_jvp,
     .batch = batch_shifting_dims},
};

const op_group extrema_ops = {"reductions", rows, LENGTH(rows)};
