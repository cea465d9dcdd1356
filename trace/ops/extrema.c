/* The largest and smallest elements, and where they are.
 *
 * `amax` shares its derivative among ties. An op that names a winner gives it all to that one: such ops are
 * built on `extremum`, which finds the winner with a second reduction and needs no gather or scatter. */
#include "trace/ops/idioms.h"

/* The extremum of x over `dims`, and the least of the `places` (which broadcast to x) that hold it. A nan
 * beats any number; of several, `last_nan` picks the last. */
static values extremum(op_args args) {
    value *x = get_tensor(args, "x"), *places = ir_broadcast(get_tensor(args, "places"), x->shape);
    shape dims = get_ints(args, "dims");
    bool last_nan = get_bool(args, "last_nan");
    value *best = ir_reduce(get_bool(args, "largest") ? PRIM_REDUCE_MAX : PRIM_REDUCE_MIN, x, dims);
    value *nowhere = ir_constant(reduction_identity(PRIM_REDUCE_MIN, places->dtype), places->dtype);
    value *winners = ir_where(ir_eq(x, ir_unreduce(best, dims, x->shape)), places, nowhere);
    if (dtype_is_float(x->dtype))
        winners = ir_where(ir_isnan(x), last_nan ? ir_neg(places) : places, winners);
    value *first = ir_reduce(PRIM_REDUCE_MIN, winners, dims);
    return TUPLE(best, last_nan ? ir_abs(first) : first);
}

static value *is_winner(const node *n) {
    value *winner = ir_unreduce(n->results.at[1], get_ints(n, "dims"), operand_of(n, 0)->shape);
    return ir_eq(get_tensor(n, "places"), winner);
}

static values extremum_vjp(const node *n, value *const *cotangents, const bool *wanted) {
    value *spread = ir_unreduce(cotangents[0], get_ints(n, "dims"), operand_of(n, 0)->shape);
    return TUPLE(ir_where(is_winner(n), spread, 0), NULL);
}

static values extremum_jvp(const node *n, value *const *tangents, const bool *wanted) {
    value *of_winners = ir_where(is_winner(n), tangents[0], 0);
    return TUPLE(ir_reduce(PRIM_REDUCE_SUM, of_winners, get_ints(n, "dims")), NULL);
}

static shape nonempty_dims(op_args args) {
    const value *x = get_tensor(args, "input");
    shape dims = wrap_dims(get_arg(args, "dim"), x->shape.rank);
    REQUIRE(size_below(0, reduced_count(x, dims)), FG_ERROR_SHAPE,
            "there is no extremum of no elements, and dims %s of shape %s hold none", shape_text(dims),
            shape_text(x->shape));
    return dims;
}

static value *reduce_to_extremum(primitive p, op_args args) {
    shape dims = nonempty_dims(args);
    return keeping_dims(ir_reduce(p, get_tensor(args, "input"), dims), dims, get_bool(args, "keepdim"));
}

static value *amax(op_args args) {
    return reduce_to_extremum(PRIM_REDUCE_MAX, args);
}

static value *amin(op_args args) {
    return reduce_to_extremum(PRIM_REDUCE_MIN, args);
}

/* If the extremum is nan, the nans share its gradient, where for `amax` it would be nan everywhere. Its
 * tangent is that of `amax`. */
static values whole_extremum_vjp(const node *n, value *const *cotangents, const bool *wanted) {
    value *x = operand_of(n, 0);
    value *wins = ir_convert(ir_or(ir_eq(x, result_of(n)), ir_isnan(x)), x->dtype);
    value *shares = ir_div(wins, ir_reduce(PRIM_REDUCE_SUM, wins, shape_range(x->shape.rank)));
    return one(ir_mul(shares, cotangents[0]));
}

static value *max_of_all(op_args args) {
    return CALL("amax", get_tensor(args, "input"));
}

static value *min_of_all(op_args args) {
    return CALL("amin", get_tensor(args, "input"));
}

static value *max_of_two(op_args args) {
    return CALL("maximum", get_tensor(args, "input"), get_tensor(args, "other"));
}

static value *min_of_two(op_args args) {
    return CALL("minimum", get_tensor(args, "input"), get_tensor(args, "other"));
}

/* These pass over a nan, unless both operands are one. A tie gives the first all of the derivative. */
static value *max_of_numbers(op_args args) {
    value *a = get_tensor(args, "input"), *b = get_tensor(args, "other");
    return ir_where(ir_or(ir_ge(a, b), ir_isnan(b)), a, b);
}

static value *min_of_numbers(op_args args) {
    value *a = get_tensor(args, "input"), *b = get_tensor(args, "other");
    return ir_where(ir_or(ir_le(a, b), ir_isnan(b)), a, b);
}

/* Values and indices. With no dim, the index counts all elements in order. */
static values locate_extremum(op_args args, bool largest) {
    value *x = get_tensor(args, "input");
    bool keepdim = get_bool(args, "keepdim");
    shape dims = nonempty_dims(args), sizes = shape_filled(x->shape.rank, 1);
    for (int i = 0; i < dims.rank; i++)
        sizes.at[dims.at[i]] = x->shape.at[dims.at[i]];
    int64_t count = shape_count(sizes);
    value *places = shape_has_names(sizes) && dims.rank > 1
                        ? ir_positions(sizes)
                        : ir_reshape(ir_iota(SHAPE(count), 0, position_dtype(count)), sizes);
    values found = CALL_TUPLE("extremum", x, dims, places, largest);
    return TUPLE(keeping_dims(found.at[0], dims, keepdim),
                 keeping_dims(ir_convert(found.at[1], FG_I64), dims, keepdim));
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

#define OVER_DIMS "input: Tensor, dim: Ints? = None, keepdim: Bool = False"
#define ALONG_DIM "input: Tensor, dim: Int, keepdim: Bool = False"
#define LOCATE "input: Data, dim: Int? = None, keepdim: Bool = False"
#define PAIR "input: Tensor, other: Tensor"

static const op rows[] = {
    {"amax", OVER_DIMS, .decompose = amax},
    {"amin", OVER_DIMS, .decompose = amin},
    {"max", "input: Tensor", OP_WIDEN, .decompose = max_of_all, .vjp = whole_extremum_vjp},
    {"max", ALONG_DIM, OP_WIDEN, .decompose_tuple = max_along},
    {"max", PAIR, .order = ORDER_OF_OPERANDS, .decompose = max_of_two},
    {"min", "input: Tensor", OP_WIDEN, .decompose = min_of_all, .vjp = whole_extremum_vjp},
    {"min", ALONG_DIM, OP_WIDEN, .decompose_tuple = min_along},
    {"min", PAIR, .order = ORDER_OF_OPERANDS, .decompose = min_of_two},
    {"fmax", PAIR, ARITHMETIC, .decompose = max_of_numbers},
    {"fmin", PAIR, ARITHMETIC, .decompose = min_of_numbers},
    {"argmax", LOCATE, .decompose = argmax},
    {"argmin", LOCATE, .decompose = argmin},
    {"extremum", "x: Tensor, dims: Ints, places: Data, largest: Bool, last_nan: Bool = False",
     OP_WIDEN | OP_INTERNAL, .decompose_tuple = extremum, .vjp = extremum_vjp, .jvp = extremum_jvp,
     .batch = batch_shifting_dims},
};

const op_group extrema_ops = {"reductions", rows, LENGTH(rows), .takes_named_sizes = true};
