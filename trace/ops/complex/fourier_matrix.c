/* Part of a transform as one real product. The matrix has the dims [input part, input, output part, output],
 * where a part is the real or the imaginary one. Input j adds itself times exp(-+2 pi i j k / length) to
 * output k. */
#include "trace/ops/complex/fourier.h"

#include "trace/ops/idioms.h"

#include <math.h>

/* In f64. */
static value *matrix_of(fourier_call t, value *inputs, value *outputs) {
    bool is_inverse = t.form == FOURIER_INVERSE || t.form == FOURIER_TO_REAL;
    value *j = ir_unsqueeze(inputs, 1), *k = ir_unsqueeze(outputs, 0);
    value *turns = ir_binary(PRIM_FMOD, ARG(ir_convert(ir_mul(j, k), FG_F64)), ARG((double)t.length));
    value *angle = ir_mul(turns, (is_inverse ? 2 : -2) * M_PI / (double)t.length);
    value *scale = ir_like(angle, t.scale);
    if (t.form == FOURIER_FROM_REAL)
        scale = ir_where(is_edge_frequency(k, t.length), scale, t.scale * t.inner_scale);
    if (t.form == FOURIER_TO_REAL) // each inner frequency also stands for its conjugate
        scale = ir_where(is_edge_frequency(j, t.length), scale, 2 * t.scale * t.inner_scale);
    value *cosine = ir_mul(ir_unary(PRIM_COS, angle), scale),
          *sine = ir_mul(ir_unary(PRIM_SIN, angle), scale);
    if (t.form == FOURIER_TO_REAL)
        return ir_unsqueeze(ir_stack(TUPLE(cosine, ir_neg(sine)), 0), 2);
    value *of_real = ir_stack(TUPLE(cosine, sine), 1);
    return t.form == FOURIER_FROM_REAL
               ? ir_unsqueeze(of_real, 0)
               : ir_stack(TUPLE(of_real, ir_stack(TUPLE(ir_neg(sine), cosine), 1)), 0);
}

/* As in a whole transform, these are exactly 0, and are not read. */
static value *without_edges(value *imaginary, value *frequencies, fourier_call t) {
    return ir_where(along_dim(is_edge_frequency(frequencies, t.length), t.dim, imaginary->shape.rank), 0,
                    imaginary);
}

/* With a dim for the parts before that of the lines. */
static value *parts_of_input(fourier_call t, value *inputs) {
    if (t.form == FOURIER_FROM_REAL)
        return ir_unsqueeze(t.x, t.dim);
    complex_parts z = ir_parts(t.x);
    return ir_stack(
        TUPLE(z.real, t.form == FOURIER_TO_REAL ? without_edges(z.imaginary, inputs, t) : z.imaginary),
        t.dim);
}

/* The mean of each line, or 0 if that is not finite. It is measured from the line's first number, and so is
 * exact for a constant line. */
static value *level_of(value *x, int dim) {
    value *first = ir_narrow(x, dim, 0, 1);
    value *rise = ir_reduce_keeping(PRIM_REDUCE_SUM, ir_sub(x, first), SHAPE(dim));
    value *level = ir_add(first, ir_div(rise, (double)x->shape.at[dim]));
    return ir_where(ir_lt(ir_unary(PRIM_ABS, level), INFINITY), level, 0);
}

value *fourier_by_matrix(fourier_call t, value *inputs, value *outputs) {
    static const char others[] = "abcdefghijklmno";
    value *x = parts_of_input(t, inputs), *matrix = ir_convert(matrix_of(t, inputs, outputs), x->dtype);
    const char *before = format("%.*s", t.dim, others),
               *after = format("%.*s", t.x->shape.rank - 1 - t.dim, others + t.dim);

    // A whole line's mean belongs to output 0 alone. The product would leave its rounding errors in the
    // others, where a fast transform cancels it exactly, so it goes around the product.
    bool is_whole = t.form != FOURIER_TO_REAL && inputs->shape.at[0] == t.length;
    value *level = is_whole ? level_of(x, t.dim + 1) : NULL;
    value *made = ir_contract(level ? ir_sub(x, level) : x, matrix,
                              format("%sPJ%s,PJQK->%sQK%s", before, after, before, after));
    value *parts[2] = {0};
    for (int i = 0; i < made->shape.at[t.dim]; i++) {
        parts[i] = ir_pick(made, t.dim, i);
        if (level && i < level->shape.at[t.dim])
            parts[i] = ir_where(
                along_dim(ir_eq(outputs, 0), t.dim, t.x->shape.rank),
                ir_add(parts[i], ir_mul(ir_pick(level, t.dim, i), (double)t.length * t.scale)), parts[i]);
    }
    if (t.form == FOURIER_TO_REAL)
        return parts[0];
    return ir_complex(parts[0], t.form == FOURIER_FROM_REAL ? without_edges(parts[1], outputs, t) : parts[1]);
}
