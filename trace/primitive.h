/* The primitives: all that an executor must implement. Each is a row of the op table, under the name and
 * with the args given here.
 *
 * In a trace that keeps primitives, the operands of a pointwise primitive are all tensors of one shape and
 * one dtype (`where`'s condition and codes aside). Only `convert`, `where`, the sources and the primitives
 * that move data see f16 and bf16; arithmetic on them is written as a cast to f32 and a cast back. */
#pragma once

#include "trace/trace.h"

typedef enum primitive {
    PRIM_NONE, /* a composite */

    /* Pointwise, on floats. */
    PRIM_EXP,
    PRIM_EXPM1,
    PRIM_LOG,
    PRIM_LOG1P,
    PRIM_SQRT,
    PRIM_SIN,
    PRIM_COS,
    PRIM_TAN,
    PRIM_TANH,
    PRIM_ERF,
    PRIM_ERFC,
    PRIM_LGAMMA,
    PRIM_FLOOR,
    PRIM_ROUND, /* ties to even */
    PRIM_DIV,
    PRIM_ATAN2,
    PRIM_FMA, /* fma(a, b, c) is a * b + c, rounded once or twice, but the same way everywhere in a program */

    /* Pointwise, on floats and on integers, which wrap. On bool, `add` is or and `mul` is and. */
    PRIM_NEG,
    PRIM_ABS,
    PRIM_ADD,
    PRIM_SUB,
    PRIM_MUL,
    PRIM_POW,     /* on integers, a negative exponent truncates toward zero */
    PRIM_FMOD,    /* has the dividend's sign; on integers, 0 for a divisor of 0 */
    PRIM_MAXIMUM, /* nan if either is */
    PRIM_MINIMUM,
    PRIM_EQ,
    PRIM_NE,
    PRIM_LT,
    PRIM_LE,
    PRIM_WHERE,       /* where(condition, a, b) */
    PRIM_CONVERT,     /* convert(x, dtype), as element_convert defines it */
    PRIM_REINTERPRET, /* the i32 or i64 with the bits of an f32 or f64, or the reverse */

    /* decode_e4m3(codes, scale): the value of each u8 code times the f32 scale, in the order of MINIFLOATS.
     * Only a code's low bits count. */
    PRIM_DECODE_E4M3,
    PRIM_DECODE_E5M2,
    PRIM_DECODE_E2M1,

    /* Pointwise, on integers. */
    PRIM_BIT_AND,
    PRIM_BIT_OR,
    PRIM_BIT_XOR,
    PRIM_SHIFT_LEFT,  /* by the count modulo the width */
    PRIM_SHIFT_RIGHT, /* likewise; a signed integer keeps its sign */
    PRIM_QUOTIENT,    /* truncates; 0 for a divisor of 0 */
    PRIM_RANDOM_BITS, /* random_bits(key, counter): 64 mixed bits from two i64; see runtime/random.h */

    /* Sources. */
    PRIM_CONSTANT, /* constant(number, dtype): 0-dim */
    PRIM_SIZE,     /* size_of(size): a named size as an i64[]. No executor sees it: passes/sizes/ */
    PRIM_IOTA,     /* iota(count, dtype): 0, 1, ... in i32 or i64 */
    PRIM_LITERAL,  /* literal(numbers, dtype): 1-dim, from a flat list */

    /* Views: each element of the result is one of the operand's. */
    PRIM_RESHAPE,   /* reshape_to(x, sizes), in row-major order */
    PRIM_PERMUTE,   /* permute_dims(x, order) */
    PRIM_BROADCAST, /* broadcast(x, sizes): the same rank; sizes of 1 grow */
    PRIM_SLICE,     /* strided_slice(x, starts, sizes, steps): an entry a dim; a step may be negative */
    PRIM_DIAGONAL,  /* main_diagonal(x): the last two dims, which are equal, become one */
    PRIM_WINDOWS,   /* windows(x, dims, sizes, steps, dilations): each listed dim becomes the count of windows
                     * that fit along it, and the windows' sizes are added as last dims */

    /* Views that read the same memory in another way, and the two ops between a complex tensor and its parts.
     * No executor sees these five: trace/complex.h says what becomes of them. */
    PRIM_AS_REAL,    /* view_as_real(z): a new last dim holds the two parts */
    PRIM_AS_COMPLEX, /* view_as_complex(x): the reverse */
    PRIM_CONJUGATE,  /* conjugate(z) */
    PRIM_COMPLEX,    /* complex(real, imag) */
    PRIM_PARTS,      /* complex_parts(z): the reverse */

    /* Moving data. An index is i64 and has its operand's rank and, but for `dim`, its sizes. Executors
     * clamp it into range; composites `check` it. */
    PRIM_CONCAT,  /* concat(tensors, dim) */
    PRIM_PLACE,   /* place(base, x, starts, steps): base, with x in place of that strided slice */
    PRIM_FOLD,    /* fold_windows(x, shape, dims, steps, dilations): the transpose of `windows`; it sums */
    PRIM_TAKE,    /* take_along(x, dim, index) */
    PRIM_PUT,     /* put_along(base, dim, index, x): x has the index's shape; the last write wins */
    PRIM_PUT_ADD, /* add_along(base, dim, index, x): each element of x is combined with the one that is there
                   */
    PRIM_PUT_MUL,
    PRIM_PUT_MAX, /* nan if any is */
    PRIM_PUT_MIN,
    PRIM_PREFIX, /* prefix_of(x, dim, count, fill): see trace/prefixes.h */

    /* Reductions keep the dtype, and drop `dims`, which ascend. Over no elements they give their identity. */
    PRIM_REDUCE_SUM, /* reduce_sum(x, dims) */
    PRIM_REDUCE_PROD,
    PRIM_REDUCE_MAX, /* nan if any is */
    PRIM_REDUCE_MIN,
    PRIM_SCAN_SUM, /* scan_sum(x, dim), inclusive */
    PRIM_SCAN_PROD,
    PRIM_SCAN_MAX, /* nan from the first nan on */
    PRIM_SCAN_MIN,

    /* contract(a, b, "mk,nk->mn"): a letter a dim. No term repeats a letter, each letter is in two terms
     * or all three, and the sizes of a letter are equal. */
    PRIM_CONTRACT,

    /* A call of the row's `routine`, with dense row-major operands and results: sorting, LAPACK and
     * collectives. */
    PRIM_ROUTINE,

    /* ensure(condition, message, status) has no result. It fails the call unless the 0-dim bool is true. */
    PRIM_ENSURE,

    /* measure(count, at_most, size) has no result: see trace/measure.h. No executor sees it. */
    PRIM_MEASURE,

    /* Functionalizing removes the first two, and simplifying the last. The interpreter copies a graft. */
    PRIM_WRITE, /* write(target, x): same shape and dtype; the one primitive that changes a tensor */
    PRIM_DRAW,  /* draw(): a 0-dim i64 key for random_bits, new for each node and each call */
    PRIM_GRAFT, /* graft(x, history, tangent): x's value; reverse mode goes on to `history` and forward mode
                 * comes from `tangent`, and None stops either */
    PRIM_COUNT,
} primitive;

static inline bool primitive_is_pointwise(primitive p) {
    return p >= PRIM_EXP && p <= PRIM_RANDOM_BITS;
}
static inline bool primitive_is_view(primitive p) {
    return p >= PRIM_RESHAPE && p <= PRIM_CONJUGATE;
}
static inline bool primitive_is_complex_view(primitive p) {
    return p >= PRIM_AS_REAL && p <= PRIM_CONJUGATE;
}
static inline bool primitive_is_reduction(primitive p) {
    return p >= PRIM_REDUCE_SUM && p <= PRIM_REDUCE_MIN;
}
static inline bool primitive_is_scan(primitive p) {
    return p >= PRIM_SCAN_SUM && p <= PRIM_SCAN_MIN;
}
static inline bool primitive_is_put(primitive p) {
    return p >= PRIM_PUT && p <= PRIM_PUT_MIN;
}

/* The pointwise primitive with which a reduction, a scan or a put joins two elements. PRIM_NONE for
 * put_along, which overwrites, and for any other primitive. */
primitive combining_step(primitive p);

/* NULL for a primitive that decodes none. */
static inline const minifloat *decoded_format(primitive p) {
    return p >= PRIM_DECODE_E4M3 && p <= PRIM_DECODE_E2M1 ? &MINIFLOATS[p - PRIM_DECODE_E4M3] : NULL;
}

const op *primitive_op(primitive p); /* any but PRIM_NONE and PRIM_ROUTINE */

/* What a view other than a reshape reads: along its dim i, the operand's index is
 * start[i] + the sum over the result's dims j of step[j][i] * index[j]. */
typedef struct index_map {
    int64_t start[MAX_RANK];
    int64_t step[MAX_RANK][MAX_RANK];
} index_map;

/* For a view; and for `place` and `fold_windows`, where each element of x goes in the result. */
index_map index_map_of(const node *view);

/* The three terms of a contraction's equation: a, b and the result. */
typedef struct equation {
    char term[3][MAX_RANK + 1];
} equation;

equation equation_of(const node *contraction);

/* The element that a reduction or scan starts from, and that a combining put leaves no trace of. */
element reduction_identity(primitive p, fg_dtype dtype);

/* Whether every element of `x` is one known number: a constant, seen through views. */
bool constant_of(const value *x, element *number);
