/* ONNX's products of matrices. */
#include "frontend/onnx/call.h"

static value *matrix_at(const onnx_call *c, int place, const char *transposes) {
    value *x = input_at(c, place);
    return attribute_int(c, transposes, 0) && x->shape.rank > 1 ? CALL("transpose", x, -1, -2) : x;
}

static value *scaled(value *x, double factor) {
    return factor == 1 ? x : ir_convert(CALL("mul", x, factor), x->dtype);
}

static value *gemm(const onnx_call *c) {
    value *a = matrix_at(c, 0, "transA"), *b = matrix_at(c, 1, "transB"), *added = input_if_given(c, 2);
    require_rank(b, "B", 2, 2);
    value *product = scaled(CALL("matmul", a, b), attribute_float(c, "alpha", 1));
    double beta = attribute_float(c, "beta", 1);
    return added && beta != 0 ? CALL("add", product, ir_broadcast(scaled(added, beta), product->shape))
                              : product;
}

static value *einsum(const onnx_call *c) {
    return CALL("einsum", string_of(required_attribute(c, "equation")->s), inputs_from(c, 0));
}

/* Each row of the input is multiplied by the matrices of the groups that it names. */
static value *grouped_product(const onnx_call *c) {
    value *groups = input_at(c, 2), *bias = input_if_given(c, 3);
    require_rank(input_at(c, 1), "weights", 3, 3);
    value *product = CALL("einsum", attribute_int(c, "transB", 0) ? "mk,msnk->msn" : "mk,mskn->msn",
                          TUPLE(input_at(c, 0), CALL("index", input_at(c, 1), one(groups))));
    return bias ? CALL("add", product, CALL("index", bias, one(groups))) : product;
}

static const onnx_op rows[] = {
    {"MatMul", .op = "matmul"},
    {"Gemm", "alpha beta transA transB", .one = gemm},
    {"Einsum", "equation", .one = einsum},
    {"GroupedMatMul", "transB", .one = grouped_product},
    {"Det", .op = "linalg_det"},
};

const onnx_op_group onnx_linalg = {rows, LENGTH(rows)};
