/* ONNX's ops along dims: reductions, running totals, softmax and sorting. */
#include "frontend/onnx/call.h"

/* To reduce over no dims is to reduce over a new one of size 1: ReduceL1 still takes absolute values. */
static value *reduce(const onnx_call *c, value *(*over)(value *x, shape dims)) {
    value *x = input_at(c, 0);
    shape dims = checked_axes(known_list(c, 1, "axes", (shape){0}), x->shape.rank);
    if (!dims.rank && !attribute_int(c, "noop_with_empty_axes", 0))
        dims = shape_range(x->shape.rank);
    value *reduced = dims.rank ? over(x, dims) : over(ir_unsqueeze(x, 0), SHAPE(0));
    dims = dims.rank ? wrap_dims(ARG(dims), x->shape.rank) : dims;
    return keeping_dims(ir_convert(reduced, x->dtype), dims, attribute_int(c, "keepdims", 1));
}

static value *as_real(value *x) {
    return dtype_is_float(x->dtype) ? widened(x) : ir_convert(x, FG_F64);
}

/* PyTorch refuses the extremum of nothing, where ONNX gives the identity. */
static value *extremum(const char *op_name, primitive p, value *x, shape dims) {
    return reduced_count(x, dims) ? CALL(op_name, x, dims)
                                  : ir_reduce(p, widened(x), wrap_dims(ARG(dims), x->shape.rank));
}

/* Our `prod` takes one dim at a time. */
static value *product_over_each(value *x, shape dims) {
    dims = wrap_dims(ARG(dims), x->shape.rank);
    for (int i = dims.rank - 1; i >= 0; i--)
        x = CALL("prod", x, dims.at[i]);
    return x;
}

#define REDUCTION(name, formula)                                                                             \
    static value *name##_over(value *x, shape dims) {                                                        \
        return formula;                                                                                      \
    }                                                                                                        \
    static value *name(const onnx_call *c) {                                                                 \
        return reduce(c, name##_over);                                                                       \
    }

REDUCTION(sum, CALL("sum", x, dims))
REDUCTION(product, product_over_each(x, dims))
REDUCTION(mean, CALL("mean", as_real(x), dims))
REDUCTION(largest, extremum("amax", PRIM_REDUCE_MAX, x, dims))
REDUCTION(least, extremum("amin", PRIM_REDUCE_MIN, x, dims))
REDUCTION(l1_norm, CALL("sum", CALL("abs", x), dims))
REDUCTION(l2_norm, CALL("linalg_vector_norm", as_real(x), 2, dims))
REDUCTION(sum_of_squares, CALL("sum", CALL("square", widened(x)), dims))
REDUCTION(log_of_sum, CALL("log", CALL("sum", as_real(x), dims)))
REDUCTION(log_sum_exp, CALL("logsumexp", as_real(x), dims))

static value *place_of_extremum(const onnx_call *c, const char *op_name) {
    value *x = input_at(c, 0);
    int dim = attribute_axis(c, 0, x->shape.rank);
    bool keepdim = attribute_int(c, "keepdims", 1);
    if (!attribute_int(c, "select_last_index", 0))
        return CALL(op_name, x, dim, keepdim);
    return ir_sub(size_sub(x->shape.at[dim], 1), CALL(op_name, ir_flip(x, dim), dim, keepdim));
}

static value *arg_max(const onnx_call *c) {
    return place_of_extremum(c, "argmax");
}

static value *arg_min(const onnx_call *c) {
    return place_of_extremum(c, "argmin");
}

static values top_k(const onnx_call *c) {
    value *x = input_at(c, 0);
    return CALL_TUPLE("topk", x, opset_of(c) < 10 ? required_int(c, "k") : known_int(c, 1),
                      attribute_axis(c, -1, x->shape.rank), attribute_int(c, "largest", 1) != 0);
}

/* An exclusive total leaves out each element itself, so it is that of the elements moved on by one. */
static value *running(const onnx_call *c, const char *op_name, int identity) {
    value *x = input_at(c, 0);
    int dim = checked_axis(known_int(c, 1), x->shape.rank);
    bool reverse = attribute_int(c, "reverse", 0);
    x = reverse ? ir_flip(x, dim) : x;
    shape none = shape_filled(x->shape.rank, 0);
    if (attribute_int(c, "exclusive", 0))
        x = ir_pad(x, shape_with(none, dim, 1), shape_with(none, dim, -1), ARG(identity));
    x = CALL(op_name, x, dim, KEYWORD(dtype, x->dtype));
    return reverse ? ir_flip(x, dim) : x;
}

static value *running_sum(const onnx_call *c) {
    return running(c, "cumsum", 0);
}

static value *running_product(const onnx_call *c) {
    return running(c, "cumprod", 1);
}

static value *running_log_sum_exp(const onnx_call *c) {
    value *x = input_at(c, 0);
    return CALL("logcumsumexp", x, attribute_axis(c, 0, x->shape.rank));
}

static value *mark_of_maximum(value *x, int dim) {
    return ir_convert(ir_eq(ir_iota(x->shape, dim, FG_I64), CALL("argmax", x, dim, true)), x->dtype);
}

/* Before opset 13, all the dims from `axis` on count as one. With no `op_name`, it is Hardmax. */
static value *share_out(const onnx_call *c, const char *op_name) {
    value *x = input_at(c, 0);
    int dim = attribute_axis(c, opset_of(c) < 13 ? 1 : -1, x->shape.rank);
    value *rows = opset_of(c) < 13 && dim < x->shape.rank - 1 ? CALL("flatten", x, dim) : x;
    return ir_reshape(op_name ? CALL(op_name, rows, dim) : mark_of_maximum(rows, dim), x->shape);
}

static value *softmax(const onnx_call *c) {
    return share_out(c, "softmax");
}

static value *log_softmax(const onnx_call *c) {
    return share_out(c, "log_softmax");
}

static value *hardmax(const onnx_call *c) {
    return share_out(c, NULL);
}

#define REDUCES "axes keepdims noop_with_empty_axes"

static const onnx_op rows[] = {
    {"ReduceSum", REDUCES, .one = sum},
    {"ReduceProd", REDUCES, .one = product},
    {"ReduceMean", REDUCES, .one = mean},
    {"ReduceMax", REDUCES, .one = largest},
    {"ReduceMin", REDUCES, .one = least},
    {"ReduceL1", REDUCES, .one = l1_norm},
    {"ReduceL2", REDUCES, .one = l2_norm},
    {"ReduceSumSquare", REDUCES, .one = sum_of_squares},
    {"ReduceLogSum", REDUCES, .one = log_of_sum},
    {"ReduceLogSumExp", REDUCES, .one = log_sum_exp},
    {"ArgMax", "axis keepdims select_last_index", .one = arg_max},
    {"ArgMin", "axis keepdims select_last_index", .one = arg_min},
    {"TopK", "axis k largest sorted", .several = top_k},
    {"CumSum", "exclusive reverse", .one = running_sum},
    {"CumProd", "exclusive reverse", .one = running_product},
    {"LogCumSumExp", "axis", .one = running_log_sum_exp},
    {"Softmax", "axis", .one = softmax},
    {"LogSoftmax", "axis", .one = log_softmax},
    {"Hardmax", "axis", .one = hardmax},
};

const onnx_op_group onnx_reductions = {rows, LENGTH(rows)};
