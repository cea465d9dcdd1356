/* Making complex tensors, and taking them apart. trace/complex.h has the design.
 *
 * `real`, `imag` and `conj` are views, as in PyTorch, so a write through one changes its base. Mathematics
 * uses `complex_parts` instead, whose results are fresh tensors and need no pairs in memory. */
#include "trace/ops/idioms.h"

static void require_complex(const value *z) {
    REQUIRE(dtype_is_complex(z->dtype), FG_ERROR_DTYPE, "needs a complex tensor, not %s", value_type_text(z));
}

static fg_dtype complex_dtype_of(const value *part) {
    REQUIRE(part->dtype == FG_F32 || part->dtype == FG_F64, FG_ERROR_DTYPE, "needs f32 or f64, not %s",
            value_type_text(part));
    return promote_dtypes(part->dtype, FG_C64);
}

/* The primitives. */

static void check_two_parts(op_args args) {
    complex_dtype_of(args.at[0].tensor);
    require_same_dtype(args.at[0].tensor, args.at[1].tensor);
}

static values infer_complex(op_args args) {
    const value *real = get_tensor(args, "real");
    return one(value_new(complex_dtype_of(real), real->shape));
}

static values complex_vjp(const node *n, value *const *cotangents, const bool *wanted) {
    return CALL_TUPLE("complex_parts", cotangents[0]);
}

static values infer_parts(op_args args) {
    const value *z = get_tensor(args, "input");
    require_complex(z);
    value *real = value_new(dtype_of_parts(z->dtype), z->shape);
    return TUPLE(real, value_new(real->dtype, z->shape));
}

static values parts_vjp(const node *n, value *const *cotangents, const bool *wanted) {
    value *zeros = ir_like(result_of(n), 0);
    return one(ir_complex(cotangents[0] ? cotangents[0] : zeros, cotangents[1] ? cotangents[1] : zeros));
}

static values infer_as_real(op_args args) {
    const value *z = get_tensor(args, "input");
    require_complex(z);
    return one(value_new(dtype_of_parts(z->dtype), shape_joined(z->shape, SHAPE(2))));
}

/* A backward may be captured and go through the passes again, where a cotangent need not have the strides
 * that view_as_complex asks for. So this makes no view of it. */
static values as_real_vjp(const node *n, value *const *cotangents, const bool *wanted) {
    return one(ir_complex_of_pairs(cotangents[0]));
}

static values infer_as_complex(op_args args) {
    const value *pairs = get_tensor(args, "input");
    int last = pairs->shape.rank - 1;
    REQUIRE(last >= 0 && pairs->shape.at[last] == 2, FG_ERROR_SHAPE,
            "the last size must be 2, but the shape is %s", shape_text(pairs->shape));
    return one(value_new(complex_dtype_of(pairs), shape_without(pairs->shape, last)));
}

static values as_complex_vjp(const node *n, value *const *cotangents, const bool *wanted) {
    return one(CALL("view_as_real", cotangents[0]));
}

static values infer_conjugate(op_args args) {
    require_complex(get_tensor(args, "input"));
    return infer_like_first(args);
}

static value *conjugate_slope(const node *n, int operand, value *d) {
    return ir_conj(d);
}

/* PyTorch's ops. */

static value *real_part(op_args args) {
    value *z = get_tensor(args, "input");
    return dtype_is_complex(z->dtype) ? CALL("select", CALL("view_as_real", z), -1, 0) : z;
}

static value *imaginary_part(op_args args) {
    return CALL("select", CALL("view_as_real", get_tensor(args, "input")), -1, 1);
}

static value *conjugate(op_args args) {
    return ir_conj(get_tensor(args, "input"));
}

static value *conjugate_copy(op_args args) {
    value *z = get_tensor(args, "input");
    return dtype_is_complex(z->dtype) ? CALL("clone", ir_conj(z)) : z;
}

/* Whether it copies is settled when views are derived. */
static value *resolve_conjugate(op_args args) {
    return get_tensor(args, "input");
}

static value *from_polar(op_args args) {
    value *size = get_tensor(args, "abs"), *angle = get_tensor(args, "angle");
    value *real = ir_mul(size, ir_unary(PRIM_COS, angle));
    return ir_complex(real, ir_mul(size, ir_unary(PRIM_SIN, angle)));
}

/* A real number's is pi if it is negative, whatever the sign of a zero. */
static value *angle(op_args args) {
    value *z = get_tensor(args, "input");
    if (!dtype_is_complex(z->dtype))
        return ir_where(ir_isnan(z), ir_detach(z), ir_where(ir_lt(z, 0), M_PI, ir_like(z, 0)));
    complex_parts parts = ir_parts(z);
    return CALL("atan2", parts.imaginary, parts.real);
}

static value *unit_direction(op_args args) {
    value *z = get_tensor(args, "input");
    if (!dtype_is_complex(z->dtype))
        return CALL("sign", z);
    complex_parts parts = ir_parts(z);
    value *size = ir_abs(z), *is_zero = ir_eq(size, 0), *divisor = ir_where(is_zero, 1, size);
    value *real = ir_div(parts.real, divisor);
    return ir_where(is_zero, 0, ir_complex(real, ir_div(parts.imaginary, divisor)));
}

#define INPUT "input: Tensor"

enum { LINEAR = OP_LINEAR | OP_COMPLEX, VIEW = OP_SEE_THROUGH | OP_COMPLEX };

static const op rows[] = {
    {"complex", "real: Tensor, imag: Tensor", OP_POINTWISE | OP_LINEAR, .check = check_two_parts,
     .primitive = PRIM_COMPLEX, .infer = infer_complex, .vjp = complex_vjp},
    {"polar", "abs: Tensor, angle: Tensor", OP_POINTWISE, .check = check_two_parts, .decompose = from_polar},
    {"real", INPUT, VIEW, .decompose = real_part},
    {"imag", INPUT, VIEW, .decompose = imaginary_part},
    {"view_as_real", INPUT, LINEAR, .primitive = PRIM_AS_REAL, .infer = infer_as_real, .vjp = as_real_vjp,
     .batch = batch_unchanged},
    {"view_as_complex", INPUT, OP_LINEAR, .primitive = PRIM_AS_COMPLEX, .infer = infer_as_complex,
     .vjp = as_complex_vjp, .batch = batch_unchanged},
    {"conj", INPUT, VIEW, .decompose = conjugate},
    {"conj_physical", INPUT, VIEW, .decompose = conjugate_copy},
    {"resolve_conj", INPUT, OP_COMPLEX, .order = ORDER_OF_FIRST, .decompose = resolve_conjugate},
    {"angle", INPUT, REAL_FUNCTION | OP_COMPLEX, .decompose = angle},
    {"sgn", INPUT, ARITHMETIC | OP_COMPLEX, .decompose = unit_direction},
    {"conjugate", INPUT, OP_COMPLEX | OP_INTERNAL, .primitive = PRIM_CONJUGATE, .infer = infer_conjugate,
     .slope = conjugate_slope, .batch = batch_unchanged},
    {"complex_parts", INPUT, LINEAR | OP_INTERNAL, .order = ORDER_OF_FIRST, .primitive = PRIM_PARTS,
     .infer = infer_parts, .vjp = parts_vjp, .batch = batch_unchanged},
};

const op_group complex_parts_ops = {"complex", rows, LENGTH(rows), .takes_named_sizes = true};
