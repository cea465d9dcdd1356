/* Sums, products, moments and norms, over some dims or along one. Half precision is reduced in f32 and
 * rounded once. */
#include "trace/ops/idioms.h"

/* The operand of a sum or product: in `dtype` if that is given, and else with integers and bools as i64. */
static value *summand(op_args args) {
    value *x = get_tensor(args, "input");
    return ir_convert(x, chosen_dtype(args, dtype_is_differentiable(x->dtype) ? x->dtype : FG_I64));
}

static value *reduce(primitive p, op_args args) {
    value *x = summand(args);
    shape dims = wrap_dims(get_arg(args, "dim"), x->shape.rank);
    return keeping_dims(ir_reduce(p, x, dims), dims, get_bool(args, "keepdim"));
}

static value *sum(op_args args) {
    return reduce(PRIM_REDUCE_SUM, args);
}

static value *prod(op_args args) {
    REQUIRE(get_arg(args, "dim").count <= 1, FG_ERROR_ARGUMENT,
            "dim must be one dim, or None for all of them");
    return reduce(PRIM_REDUCE_PROD, args);
}

static value *mean(op_args args) {
    value *x = get_tensor(args, "input");
    fg_dtype dtype = chosen_dtype(args, x->dtype);
    REQUIRE(dtype_is_differentiable(dtype), FG_ERROR_DTYPE,
            "a mean cannot be %s; pass a floating-point dtype", dtype_name(dtype));
    shape dims = wrap_dims(get_arg(args, "dim"), x->shape.rank);
    value *total = ir_reduce(PRIM_REDUCE_SUM, ir_convert(x, promote_dtypes(dtype, FG_F32)), dims);
    return keeping_dims(ir_convert(ir_div(total, reduced_count(x, dims)), dtype), dims,
                        get_bool(args, "keepdim"));
}

/* A running total cannot be summed in parts to limit its rounding error. So a total of f32 is kept in f64,
 * as PyTorch keeps it. */
static value *scan(primitive p, op_args args) {
    value *x = summand(args);
    value *wide = dtype_of_parts(x->dtype) == FG_F32 ? ir_convert(x, promote_dtypes(x->dtype, FG_F64)) : x;
    return ir_convert(ir_scan(p, wide, wrap_dim(get_int(args, "dim"), x->shape.rank)), x->dtype);
}

static value *cumsum(op_args args) {
    return scan(PRIM_SCAN_SUM, args);
}

static value *cumprod(op_args args) {
    return scan(PRIM_SCAN_PROD, args);
}

/* Unlike other reductions, `any` and `all` take an empty list to mean no dims, and give u8 for u8. */
static value *reduce_truth(primitive p, op_args args) {
    value *x = get_tensor(args, "input");
    bool no_dims = is_given(args, "dim") && get_arg(args, "dim").count == 0;
    shape dims = no_dims ? (shape){0} : wrap_dims(get_arg(args, "dim"), x->shape.rank);
    value *truth = keeping_dims(ir_reduce(p, ir_convert(x, FG_BOOL), dims), dims, get_bool(args, "keepdim"));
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

static value *squared_deviations(value *x, value *mean, shape dims) {
    return ir_reduce(PRIM_REDUCE_SUM, CALL("square", ir_sub(x, mean)), dims);
}

/* The sum is in f64, as PyTorch's is, since a square may be out of f32's range where the standard deviation
 * is not. Its derivatives square nothing, so they come from the same sum in f32, which is faster. */
static value *wide_squared_deviations(value *x, shape dims) {
    if (dtype_is_complex(x->dtype)) {
        complex_parts z = ir_parts(x);
        value *of_real = wide_squared_deviations(z.real, dims);
        return ir_add(of_real, wide_squared_deviations(z.imaginary, dims));
    }
    if (x->dtype == FG_F64)
        return squared_deviations(x, center_of(x, dims), dims);
    value *wide = ir_convert(x, FG_F64), *wide_mean = mean_keeping(wide, dims), *mean = mean_keeping(x, dims);
    mean = ir_graft(ir_convert(wide_mean, x->dtype), mean, mean);
    value *narrow = ir_convert(squared_deviations(x, mean, dims), FG_F64);
    return ir_graft(squared_deviations(wide, wide_mean, dims), narrow, narrow);
}

/* The variance of nothing is nan, and its tangent is 0. */
static value *per_degree_of_freedom(value *squares, int64_t count, double correction) {
    if (!size_is_named(count))
        return count > 0 ? ir_div(squares, fmax(0, (double)count - correction)) : ir_add(squares, NAN);
    value *counted = ir_size(count, FG_F64), *is_empty = ir_eq(counted, 0);
    value *degrees = ir_where(is_empty, 1, ir_maximum(ir_sub(counted, correction), 0));
    return ir_add(ir_div(squares, degrees), ir_where(is_empty, NAN, ir_like(counted, 0)));
}

/* In two passes, so that a large mean cancels before anything is squared. The result is f64. */
static value *wide_variance(op_args args) {
    value *x = get_tensor(args, "input");
    require_inexact(x, "input");
    shape dims = wrap_dims(get_arg(args, "dim"), x->shape.rank);
    double correction = is_given(args, "correction") ? get_float(args, "correction") : 1;
    value *squares = wide_squared_deviations(x, dims);
    return keeping_dims(per_degree_of_freedom(squares, reduced_count(x, dims), correction), dims,
                        get_bool(args, "keepdim"));
}

static value *var(op_args args) {
    return ir_convert(wide_variance(args), dtype_of_parts(get_tensor(args, "input")->dtype));
}

static value *std(op_args args) {
    return ir_convert(power_flat_at(wide_variance(args), 0.5, 0),
                      dtype_of_parts(get_tensor(args, "input")->dtype));
}

static values with_mean(op_args args, value *spread) {
    return TUPLE(spread,
                 CALL("mean", get_tensor(args, "input"), get_arg(args, "dim"), get_bool(args, "keepdim")));
}

static values var_mean(op_args args) {
    return with_mean(args, var(args));
}

static values std_mean(op_args args) {
    return with_mean(args, std(args));
}

static value *logsumexp(op_args args) {
    value *x = get_tensor(args, "input");
    shape dims = wrap_dims(get_arg(args, "dim"), x->shape.rank);
    value *peak = ir_reduce(PRIM_REDUCE_MAX, ir_convert(ir_detach(x), dtype_of_parts(x->dtype)), dims);
    value *shift = ir_where(ir_eq(ir_abs(peak), INFINITY), 0, peak);
    value *total = ir_reduce(PRIM_REDUCE_SUM, ir_exp(ir_sub(x, ir_unreduce(shift, dims, x->shape))), dims);
    return keeping_dims(ir_add(ir_log(total), shift), dims, get_bool(args, "keepdim"));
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
    value *x = get_tensor(args, "x");
    double order = get_float(args, "ord");
    require_inexact(x, "x");
    fg_dtype dtype = chosen_dtype(args, x->dtype);
    REQUIRE(promote_dtypes(x->dtype, dtype) == dtype && dtype_is_complex(dtype) == dtype_is_complex(x->dtype),
            FG_ERROR_DTYPE, "dtype %s cannot hold all of %s", dtype_name(dtype), value_type_text(x));
    shape dims = wrap_dims(get_arg(args, "dim"), x->shape.rank);
    REQUIRE((order >= 0 && isfinite(order)) || size_below(0, reduced_count(x, dims)), FG_ERROR_SHAPE,
            "the %g norm of no elements is undefined, and the shape is %s", order, shape_text(x->shape));
    x = widened(ir_convert(x, dtype));
    value *norm = norm_over(dtype_is_complex(dtype) ? ir_abs(x) : x, order, dims);
    return keeping_dims(ir_convert(norm, dtype_of_parts(dtype)), dims, get_bool(args, "keepdim"));
}

#define OVER_DIMS "input: Tensor, dim: Ints? = None, keepdim: Bool = False, *, dtype: Dtype? = None"
#define ALONG_DIM "input: Tensor, dim: Int, *, dtype: Dtype? = None"
#define TRUTH "input: Data, dim: Ints? = None, keepdim: Bool = False"
#define SPREAD "input: Tensor, dim: Ints? = None, *, correction: Number? = None, keepdim: Bool = False"

static const op rows[] = {
    {"sum", OVER_DIMS, OP_COMPLEX, .decompose = sum},
    {"mean", OVER_DIMS, OP_COMPLEX, .decompose = mean},
    {"prod", OVER_DIMS, OP_COMPLEX, .autocast = AUTOCAST_F32, .decompose = prod},
    {"cumsum", ALONG_DIM, OP_COMPLEX, .decompose = cumsum},
    {"cumprod", ALONG_DIM, OP_COMPLEX, .decompose = cumprod},
    {"any", TRUTH, OP_COMPLEX, .decompose = any},
    {"all", TRUTH, OP_COMPLEX, .decompose = all},
    {"var", SPREAD, OP_WIDEN | OP_COMPLEX, .decompose = var},
    {"std", SPREAD, OP_WIDEN | OP_COMPLEX, .decompose = std},
    {"var_mean", SPREAD, OP_WIDEN | OP_COMPLEX, .decompose_tuple = var_mean},
    {"std_mean", SPREAD, OP_WIDEN | OP_COMPLEX, .decompose_tuple = std_mean},
    {"logsumexp", "input: Tensor, dim: Ints, keepdim: Bool = False", OP_FLOAT | OP_WIDEN | OP_COMPLEX,
     .decompose = logsumexp},
    {"linalg_vector_norm",
     "x: Tensor, ord: Number = 2, dim: Ints? = None, keepdim: Bool = False, *, dtype: Dtype? = None",
     OP_COMPLEX, .decompose = vector_norm},
};

const op_group reductions_ops = {"reductions", rows, LENGTH(rows), .takes_named_sizes = true};
