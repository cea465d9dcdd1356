/* Casts, comparisons and products of complex tensors, as real ops on their parts. */
#include "trace/ops/complex/forms.h"
#include "trace/ops/idioms.h"

/* These forms serve rows that name their operands differently. */
static complex_parts parts_of(op_args args, int position) {
    return ir_parts(args.at[position].tensor);
}

/* As in PyTorch, a cast to a real dtype drops the imaginary part, but for bool. */
value *complex_convert(op_args args) {
    fg_dtype dtype = get_dtype(args, "dtype");
    complex_parts z = parts_of(args, 0);
    value *real = ir_convert(z.real, dtype_of_parts(dtype));
    if (dtype == FG_BOOL)
        return ir_or(real, ir_convert(z.imaginary, dtype));
    return dtype_is_complex(dtype) ? ir_complex(real, ir_convert(z.imaginary, real->dtype)) : real;
}

static complex_parts applied_to_parts(op_args args) {
    complex_parts z = ir_parts(get_tensor(args, "input"));
    value *real = apply(args.op, args_with(args, "input", ARG(z.real)).at).at[0];
    return (complex_parts){real, apply(args.op, args_with(args, "input", ARG(z.imaginary)).at).at[0]};
}

value *of_each_part(op_args args) {
    complex_parts made = applied_to_parts(args);
    return ir_complex(made.real, made.imaginary);
}

value *of_either_part(op_args args) {
    complex_parts truths = applied_to_parts(args);
    return ir_or(truths.real, truths.imaginary);
}

value *of_both_parts(op_args args) {
    complex_parts truths = applied_to_parts(args);
    return ir_and(truths.real, truths.imaginary);
}

value *complex_eq(op_args args) {
    complex_parts a = parts_of(args, 0), b = parts_of(args, 1);
    return ir_and(ir_eq(a.real, b.real), ir_eq(a.imaginary, b.imaginary));
}

value *complex_ne(op_args args) {
    return ir_not(complex_eq(args));
}

value *complex_abs(op_args args) {
    complex_parts z = parts_of(args, 0);
    return CALL("modulus", z.real, z.imaginary);
}

/* (a + bi) (c + di), where `args` are those of a real op that is linear in each of its first two. */
static value *bilinear_product(op_args args) {
    complex_parts left = parts_of(args, 0), right = parts_of(args, 1);
    value *factors[][2] = {{left.real, right.real},
                           {left.imaginary, right.imaginary},
                           {left.real, right.imaginary},
                           {left.imaginary, right.real}};
    value *products[LENGTH(factors)];
    arg *real_args = COPY(arg, args.at, op_schema(args.op).count);
    for (int i = 0; i < LENGTH(factors); i++) {
        real_args[0] = ARG(factors[i][0]), real_args[1] = ARG(factors[i][1]);
        products[i] = apply(args.op, real_args).at[0];
    }
    value *real = ir_sub(products[0], products[1]);
    return ir_complex(real, ir_add(products[2], products[3]));
}

value *complex_mul(op_args args) {
    return bilinear_product(args);
}

value *complex_contract(op_args args) {
    return bilinear_product(args);
}

/* Smith's method: both terms of the fraction are first divided by the divisor's larger part, so that nothing
 * is squared. Where that is the imaginary part, both are first turned by -i. Dividing by 0 divides each part.
 */
value *complex_div(op_args args) {
    complex_parts x = parts_of(args, 0), y = parts_of(args, 1);
    value *stays = ir_ge(ir_abs(y.real), ir_abs(y.imaginary));
    value *a = ir_where(stays, x.real, x.imaginary), *b = ir_where(stays, x.imaginary, ir_neg(x.real));
    value *c = ir_where(stays, y.real, y.imaginary), *d = ir_where(stays, y.imaginary, ir_neg(y.real));
    value *ratio = ir_where(ir_eq(c, 0), 0, ir_div(d, c)), *divisor = ir_add(c, ir_mul(d, ratio));
    value *real = ir_div(ir_add(a, ir_mul(b, ratio)), divisor);
    return ir_complex(real, ir_div(ir_sub(b, ir_mul(a, ratio)), divisor));
}

static value *after_ones(value *z, int dim, int64_t count) {
    shape none = shape_filled(z->shape.rank, 0);
    return ir_pad(z, shape_with(none, dim, count), none, ARG(1));
}

/* Each round multiplies one half of a dim by the other. */
value *complex_reduce_prod(op_args args) {
    value *z = get_tensor(args, "x");
    shape dims = get_ints(args, "dims");
    for (int i = dims.rank - 1; i >= 0; i--) {
        int dim = checked_dim(arg_int(dims.at[i]), z);
        z = after_ones(z, dim, size_fixed(z->shape.at[dim]) == 0);
        while (z->shape.at[dim] > 1) {
            z = after_ones(z, dim, z->shape.at[dim] % 2);
            int64_t half = z->shape.at[dim] / 2;
            value *first = ir_narrow(z, dim, 0, half);
            z = ir_mul(first, ir_narrow(z, dim, half, half));
        }
        z = ir_squeeze(z, dim);
    }
    return z;
}

/* Each round doubles how far back the products reach. */
value *complex_scan_prod(op_args args) {
    value *z = get_tensor(args, "x");
    int dim = checked_dim(get_arg(args, "dim"), z);
    for (int64_t reach = 1, length = size_fixed(z->shape.at[dim]); reach < length; reach *= 2) {
        value *earlier = ir_narrow(z, dim, 0, length - reach);
        value *longer = ir_mul(earlier, ir_narrow(z, dim, reach, length - reach));
        z = ir_concat(TUPLE(ir_narrow(z, dim, 0, reach), longer), dim);
    }
    return z;
}
