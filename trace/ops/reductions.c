/* Sums, products, moments and norms, over some dims or along one. Half precision is reduced in f32 and
 * rounded once. */
#include "trace/ops/idioms.h"

/* The operand of a sum or product: in `dtype` if that is given, and else with integers and bools as i64. */
static value *summand(value *x, arg dtype) {
    if (dtype.kind != ARG_NONE)
        return ir_convert(x, (fg_dtype)dtype.integer);
    return dtype_is_float(x->dtype) ? x : ir_convert(x, FG_I64);
}

/* (input, dim, keepdim, dtype) */
static value *reduce(primitive p, op_args args) {
    value *x = summand(args.at[0].tensor, args.at[3]);
    shape dims = wrap_dims(args.at[1], x->shape.rank);
    return keeping_dims(ir_reduce(p, x, dims), dims, args.at[2]);
}

static value *sum(op_args args) {
    return reduce(PRIM_REDUCE_SUM, args);
}

static value *prod(op_args args) {
    REQUIRE(args.at[1].count <= 1, FG_ERROR_ARGUMENT, "dim must be one dim, or None for all of them");
    return reduce(PRIM_REDUCE_PROD, args);
}

static value *mean(op_args args) {
    value *x = args.at[0].tensor;
    fg_dtype dtype = args.at[3].kind == ARG_NONE ? x->dtype : (fg_dtype)args.at[3].integer;
    REQUIRE(dtype_is_float(dtype), FG_ERROR_DTYPE, "a mean cannot be %s; pass a floating-point dtype",
            dtype_name(dtype));
    shape dims = wrap_dims(args.at[1], x->shape.rank);
    value *total = ir_reduce(PRIM_REDUCE_SUM, ir_convert(x, promote_dtypes(dtype, FG_F32)), dims);
    return keeping_dims(ir_convert(ir_div(total, (double)reduced_count(x, dims)), dtype), dims, args.at[2]);
}

/* (input, dim, dtype). A running total cannot be summed in parts, so one of f32 is kept in f64, as PyTorch's
 * is. */
static value *scan(primitive p, op_args args) {
    value *x = summand(args.at[0].tensor, args.at[2]);
    value *wide = x->dtype == FG_F32 ? ir_convert(x, FG_F64) : x;
    return ir_convert(ir_scan(p, wide, wrap_dim(args.at[1].integer, x->shape.rank)), x->dtype);
}

static value *cumsum(op_args args) {
    return scan(PRIM_SCAN_SUM, args);
}

static value *cumprod(op_args args) {
    return scan(PRIM_SCAN_PROD, args);
}

/* (input, dim, keepdim). Here alone an empty list means no dims, and u8 stays u8. */
static value *reduce_truth(primitive p, op_args args) {
    value *x = args.at[0].tensor;
    bool no_dims = args.at[1].kind != ARG_NONE && args.at[1].count == 0;
    shape dims = no_dims ? (shape){0} : wrap_dims(args.at[1], x->shape.rank);
    value *truth = keeping_dims(ir_reduce(p, ir_convert(x, FG_BOOL), dims), dims, args.at[2]);
    return x->dtype == FG_U8 ? ir_convert(truth, FG_U8) : truth;
}

static value *any(op_args args) {
    return reduce_truth(PRIM_REDUCE_MAX, args);
}

static value *all(op_args args) {
    return reduce_truth(PRIM_REDUCE_MIN, args);
}

/* x to a power, with a derivative of 0 where x is `pole`, at which the true one may be infinite. */
static value *power_flat_at(value *x, double exponent, double pole) {
    value *at_pole = ir_eq(x, pole), *safe = ir_where(at_pole, 1, x);
    return ir_where(at_pole, pow(pole, exponent),
                    exponent == 0.5 ? ir_sqrt(safe) : CALL("pow", safe, exponent));
}

/* In two passes, so that a large mean cancels before anything is squared. */
static value *var(op_args args) {
    value *x = args.at[0].tensor;
    require_floating(x, "input");
    shape dims = wrap_dims(args.at[1], x->shape.rank);
    double correction = args.at[2].kind == ARG_NONE ? 1 : args.at[2].real;
    value *squares = ir_reduce(PRIM_REDUCE_SUM, CALL("square", ir_sub(x, mean_keeping(x, dims))), dims);
    double count = (double)reduced_count(x, dims);
    /* The variance of nothing is nan, and its tangent is 0. */
    value *variance = count > 0 ? ir_div(squares, fmax(0, count - correction)) : ir_add(squares, NAN);
    return keeping_dims(variance, dims, args.at[3]);
}

static value *std(op_args args) {
    return power_flat_at(var(args), 0.5, 0);
}

static value *logsumexp(op_args args) {
    value *x = args.at[0].tensor;
    shape dims = wrap_dims(args.at[1], x->shape.rank);
    value *peak = ir_reduce(PRIM_REDUCE_MAX, ir_detach(x), dims);
    value *shift = ir_where(ir_eq(ir_abs(peak), INFINITY), 0, peak);
    value *total = ir_reduce(PRIM_REDUCE_SUM, ir_exp(ir_sub(x, ir_unreduce(shift, dims, x->shape))), dims);
    return keeping_dims(ir_add(ir_log(total), shift), dims, args.at[2]);
}

/* As in PyTorch, it has a tangent of zeros, but passes x no gradient at all. */
static value *count_nonzero(value *x, shape dims) {
    value *count = ir_reduce(PRIM_REDUCE_SUM, ir_convert(ir_ne(x, 0), x->dtype), dims);
    return CALL("tie", count, ir_graft(x, NULL, x));
}

static value *norm_over(value *x, double order, shape dims) {
    if (order == 0)
        return count_nonzero(x, dims);
    if (order == 1 || reduced_count(x, dims) == 1)
        return ir_reduce(PRIM_REDUCE_SUM, ir_abs(x), dims);
    if (isinf(order))
        return ir_reduce(order > 0 ? PRIM_REDUCE_MAX : PRIM_REDUCE_MIN, ir_abs(x), dims);
    value *powers = order == 2 ? CALL("square", x) : power_flat_at(ir_abs(x), order, 0);
    return power_flat_at(ir_reduce(PRIM_REDUCE_SUM, powers, dims), 1 / order, pow(0, order));
}

static value *vector_norm(op_args args) {
    value *x = args.at[0].tensor;
    double order = args.at[1].real;
    require_floating(x, "x");
    fg_dtype dtype = args.at[4].kind == ARG_NONE ? x->dtype : (fg_dtype)args.at[4].integer;
    REQUIRE(promote_dtypes(x->dtype, dtype) == dtype, FG_ERROR_DTYPE, "dtype %s cannot hold all of %s",
            dtype_name(dtype), value_type_text(x));
    shape dims = wrap_dims(args.at[2], x->shape.rank);
    REQUIRE(reduced_count(x, dims) > 0 || (order >= 0 && isfinite(order)), FG_ERROR_SHAPE,
            "the %g norm of no elements is undefined, and the shape is %s", order, shape_text(x->shape));
    return keeping_dims(ir_convert(norm_over(widened(ir_convert(x, dtype)), order, dims), dtype), dims,
                        args.at[3]);
}

#define OVER_DIMS "input: Tensor, dim: Ints? = None, keepdim: Bool = False, *, dtype: Dtype? = None"
#define ALONG_DIM "input: Tensor, dim: Int, *, dtype: Dtype? = None"
#define TRUTH "input: Data, dim: Ints? = None, keepdim: Bool = False"
#define SPREAD "input: Tensor, dim: Ints? = None, *, correction: Number? = None, keepdim: Bool = False"

static const op rows[] = {
    {"sum", OVER_DIMS, .decompose = sum},
    {"mean", OVER_DIMS, .decompose = mean},
    {"prod", OVER_DIMS, .autocast = AUTOCAST_F32, .decompose = prod},
    {"cumsum", ALONG_DIM, .decompose = cumsum},
    {"cumprod", ALONG_DIM, .decompose = cumprod},
    {"any", TRUTH, .decompose = any},
    {"all", TRUTH, .decompose = all},
    {"var", SPREAD, OP_WIDEN, .decompose = var},
    {"std", SPREAD, OP_WIDEN, .decompose = std},
    {"logsumexp", "input: Tensor, dim: Ints, keepdim: Bool = False", OP_FLOAT | OP_WIDEN,
     .decompose = logsumexp},
    {"linalg_vector_norm",
     "x: Tensor, ord: Number = 2, dim: Ints? = None, keepdim: Bool = False, *, dtype: Dtype? = None",
     .decompose = vector_norm},
};

const op_group reductions_ops = {"reductions", rows, LENGTH(rows)};
