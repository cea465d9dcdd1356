/* `quantize` and `dequantize`, and the two ops between a tensor and its packed bytes.
 *
 * All work is on a matrix [rows, columns] whose rows are cut into blocks. Each arithmetic step is one of the
 * definition's in docs/quantization.md, in its order, because results must be equal bit for bit. */
#include "trace/ops/quantization/minifloats.h"
#include "trace/ops/rules.h"
#include "trace/quantization.h"

#include <float.h>
#include <math.h>

enum { F32_BYTES = 4, WORD_NIBBLES = 8, F32_EXPONENT_MASK = 0x7f800000, LARGEST_EXPONENT_BYTE = 254 };

static const scheme *scheme_of(op_args args) {
    const scheme *how = scheme_named(get_string(args, "scheme"));
    REQUIRE(how, FG_ERROR_ARGUMENT, "%s", fg_last_error());
    return how;
}

/* Columns `first`, `first + step` and so on. */
static value *every(value *matrix, int64_t step, int64_t first) {
    shape sizes = SHAPE(matrix->shape.at[0], matrix->shape.at[1] / step);
    return ir_slice(matrix, SHAPE(0, first), sizes, SHAPE(1, step));
}

static value *padded_to_multiple(value *matrix, int64_t multiple) {
    int64_t missing = round_up(matrix->shape.at[1], multiple) - matrix->shape.at[1];
    return missing ? ir_pad(matrix, SHAPE(0, 0), SHAPE(0, missing), ARG(0)) : matrix;
}

/* Each column `times` times over, cut off at `columns`.  `times` is a power of two. A ragged row has no
 * strides that would do that, so it is gathered, but only once for each of the longest pieces that divide
 * both it and a block. */
static value *spread(value *matrix, int64_t times, int64_t columns) {
    int64_t rows = matrix->shape.at[0], count = matrix->shape.at[1];
    shape sizes = SHAPE(rows, columns);
    if (count * times == columns)
        return ir_reshape(ir_broadcast(ir_unsqueeze(matrix, 2), SHAPE(rows, count, times)), sizes);
    int64_t piece = min_i64(times, columns & -columns);
    value *index = ir_shift_right(ir_iota(SHAPE(rows, columns / piece), 1, FG_I64),
                                  ilogb((double)times / (double)piece));
    return spread(ir_take(matrix, 1, index), piece, columns);
}

/* Packing. */

static value *bytes_of_f32(value *x) {
    shape sizes = SHAPE(shape_count(x->shape), F32_BYTES);
    value *shifts = ir_mul(ir_iota(sizes, 1, FG_I32), 8);
    return ir_flatten(
        ir_convert(ir_shift_right(ir_unsqueeze(ir_reinterpret(ir_flatten(x)), 1), shifts), FG_U8));
}

static value *bytes_of_codes(const minifloat *format, value *codes) {
    if (format->bits == 4) {
        codes = padded_to_multiple(codes, 2);
        value *low = every(codes, 2, 0);
        codes = ir_add(low, ir_mul(every(codes, 2, 1), 16));
    }
    return ir_flatten(ir_convert(codes, FG_U8));
}

/* The largest magnitude of each block: [rows, blocks]. */
static value *block_amax(value *x, const packing *layout, bool skips_nan) {
    value *magnitudes = padded_to_multiple(ir_abs(x), layout->block);
    if (skips_nan)
        magnitudes = ir_where(ir_isnan(magnitudes), 0, magnitudes);
    shape blocks = SHAPE(layout->rows, layout->blocks_per_row, layout->block);
    return ir_reduce(PRIM_REDUCE_MAX, ir_reshape(magnitudes, blocks), SHAPE(2));
}

/* What takes `amax` to `target`. */
static value *multiplier(double target, value *amax) {
    value *is_zero = ir_eq(amax, 0), *has_none = ir_or(is_zero, ir_eq(amax, INFINITY));
    return ir_where(has_none, 1, ir_minimum(ir_div(target, amax), FLT_MAX));
}

/* 2 to the power of (exponent - 127); the least of them is subnormal. */
static value *power_of_two(value *exponent) {
    return ir_reinterpret(ir_maximum(ir_mul(exponent, 1 << F32_FRACTION_BITS), 1 << (F32_FRACTION_BITS - 1)));
}

typedef struct scales {
    value *multipliers; /* [rows, blocks]: what the elements are multiplied by before they are rounded */
    value *bytes;
} scales;

static scales f32_scales(const scheme *how, value *amax) {
    value *s = multiplier(how->codes->largest, amax);
    if (how->scaling == SCALING_POWER_OF_TWO)
        s = ir_reinterpret(ir_bit_and(ir_reinterpret(s), F32_EXPONENT_MASK));
    return (scales){s, bytes_of_f32(ir_div(1, s))};
}

static scales exponent_scales(const scheme *how, value *amax) {
    value *ratio = ir_mul(amax, 1 / how->codes->largest);
    value *carried = ir_add(ir_reinterpret(ratio), (1 << F32_FRACTION_BITS) - 1); // so that it rounds up
    value *exponent = ir_minimum(ir_shift_right(carried, F32_FRACTION_BITS), LARGEST_EXPONENT_BYTE);
    exponent = ir_where(ir_le(ratio, ldexp(1, -F32_BIAS)), 0, exponent);
    value *inverse = power_of_two(ir_sub(2 * F32_BIAS, exponent));
    return (scales){inverse, ir_flatten(ir_convert(exponent, FG_U8))};
}

static scales two_level_scales(const scheme *how, value *amax) {
    value *whole = ir_reduce(PRIM_REDUCE_MAX, amax, SHAPE(0, 1));
    whole = ir_where(ir_lt(whole, INFINITY), whole, NAN);
    value *g = multiplier(E4M3.largest * how->codes->largest, whole);
    value *codes = minifloat_encode(&E4M3, ir_mul(amax, ir_mul(g, 1 / how->codes->largest)));
    value *b = minifloat_decode(&E4M3, codes, ARG(1));
    value *s = ir_minimum(ir_div(1, ir_mul(b, ir_div(1, g))), FLT_MAX);
    value *block_bytes = ir_flatten(ir_convert(codes, FG_U8));
    return (scales){s, ir_concat(TUPLE(block_bytes, bytes_of_f32(whole)), 0)};
}

static scales choose_scales(const scheme *how, const packing *layout, value *x) {
    switch (how->scaling) {
    case SCALING_EXACT:
    case SCALING_POWER_OF_TWO: break;
    case SCALING_EXPONENT: return exponent_scales(how, block_amax(x, layout, true));
    case SCALING_TWO_LEVELS: return two_level_scales(how, block_amax(x, layout, false));
    }
    return f32_scales(how, block_amax(x, layout, true));
}

static value *pack(op_args args) {
    const scheme *how = scheme_of(args);
    packing layout = packing_of(how, (shape[]){shape_fixed(get_tensor(args, "input")->shape)});
    if (!layout.bytes)
        return ir_full(SHAPE(0), FG_U8, 0);
    value *x = ir_reshape(ir_convert(get_tensor(args, "input"), FG_F32), SHAPE(layout.rows, layout.columns));
    scales chosen = choose_scales(how, &layout, x);
    value *scaled = ir_mul(x, spread(chosen.multipliers, layout.block, layout.columns));
    return ir_concat(TUPLE(bytes_of_codes(how->codes, minifloat_encode(how->codes, scaled)), chosen.bytes),
                     0);
}

/* Unpacking. */

/* A matrix of the bytes from `start` on. */
static value *bytes_at(value *bytes, int64_t start, int64_t rows, int64_t columns) {
    return ir_reshape(ir_narrow(bytes, 0, start, rows * columns), SHAPE(rows, columns));
}

static value *i32_of_bytes(value *bytes) {
    value *bits = NULL;
    for (int i = 0; i < F32_BYTES; i++)
        bits = ir_accumulate(bits, ir_mul(ir_convert(every(bytes, F32_BYTES, i), FG_I32), 1 << 8 * i));
    return bits;
}

static value *read_codes(const scheme *how, const packing *layout, value *bytes) {
    value *codes = bytes_at(bytes, 0, layout->rows, layout->row_bytes);
    if (how->codes->bits == 8)
        return codes;

    if (layout->columns % WORD_NIBBLES != 0) {
        codes = ir_convert(spread(codes, 2, layout->columns), FG_I32);
        return ir_shift_right(codes, ir_mul(ir_bit_and(ir_iota(codes->shape, 1, FG_I32), 1), 4));
    }
    // The nibbles of a word fill a vector's lanes better than those of a byte. Two words side by side fill
    // the widest vectors, and give narrower ones two sums that do not wait for each other.
    int64_t together = layout->columns % (2 * WORD_NIBBLES) == 0 ? 2 : 1;
    value *words = i32_of_bytes(codes), *place = ir_iota(SHAPE(together * WORD_NIBBLES), 0, FG_I32);
    value *first = ir_unsqueeze(every(words, together, 0), 2);
    value *last = ir_unsqueeze(every(words, together, together - 1), 2);
    codes = ir_shift_right(ir_where(ir_lt(place, WORD_NIBBLES), first, last),
                           ir_mul(ir_bit_and(place, WORD_NIBBLES - 1), 4));
    return ir_reshape(codes, SHAPE(layout->rows, layout->columns));
}

static value *read_scales(const scheme *how, const packing *layout, value *bytes) {
    value *stored =
        bytes_at(bytes, layout->scales_at, layout->rows, layout->blocks_per_row * layout->scale_bytes);
    if (layout->scale_bytes == F32_BYTES)
        return ir_reinterpret(i32_of_bytes(stored));
    if (how->scaling == SCALING_EXPONENT) {
        stored = ir_convert(stored, FG_I32);
        value *power = power_of_two(stored);
        return ir_where(ir_le(stored, LARGEST_EXPONENT_BYTE), power, NAN);
    }
    value *whole = ir_reinterpret(i32_of_bytes(bytes_at(bytes, layout->tensor_scale_at, 1, F32_BYTES)));
    return ir_mul(minifloat_decode(&E4M3, stored, ARG(whole)), 1 / (E4M3.largest * how->codes->largest));
}

static value *unpack(op_args args) {
    value *bytes = get_tensor(args, "bytes");
    const scheme *how = scheme_of(args);
    value *made = ir_full(get_ints(args, "size"), get_dtype(args, "dtype"), 0);
    packing layout = packing_of(how, &made->shape);
    REQUIRE(dtype_is_float(made->dtype) && bytes->dtype == FG_U8 &&
                shape_equal(bytes->shape, SHAPE(layout.bytes)),
            FG_ERROR_SHAPE, "%s is not a %s in %s", value_type_text(bytes), value_type_text(made), how->name);
    if (!layout.bytes)
        return made;
    value *codes = read_codes(how, &layout, bytes);
    value *each = spread(read_scales(how, &layout, bytes), layout.block, layout.columns);
    return ir_convert(ir_reshape(minifloat_decode(how->codes, codes, ARG(each)), made->shape), made->dtype);
}

/* The ops that users call. */

/* Packed bytes need plain sizes. Zeros change no scale, so named ones are padded with them. */
static value *quantize(op_args args) {
    value *x = get_tensor(args, "input"), *roomy = ir_pad_to_room(x, shape_range(x->shape.rank), ARG(0));
    value *bytes = CALL("pack", roomy, get_arg(args, "scheme"));
    return ir_graft(ir_corner(ir_unpack(bytes, scheme_of(args), roomy->shape, x->dtype), x->shape), x, x);
}

static value *dequantize(op_args args) {
    value *x = get_tensor(args, "input");
    return ir_graft(x, x, x);
}

enum { QUANTIZE, DEQUANTIZE, PACK, UNPACK };

/* No derivative reaches `pack` or `unpack`. Having a rule keeps them whole until backward is planned. */
static const op rows[] = {
    [QUANTIZE] = {"quantize", "input: Tensor, scheme: Str", .check = require_float, .decompose = quantize},
    [DEQUANTIZE] = {"dequantize", "input: Tensor", .check = require_float, .decompose = dequantize},
    [PACK] = {"pack", "input: Data, scheme: Str", OP_INTERNAL, .check = require_float, .decompose = pack,
              .slope = slope_zero},
    [UNPACK] = {"unpack", "bytes: Data, scheme: Str, size: Ints, dtype: Dtype", OP_INTERNAL,
                .decompose = unpack, .slope = slope_zero},
};

const op_group quantization_ops = {"quantization", rows, LENGTH(rows), .takes_named_sizes = true};

const scheme *node_scheme(const node *n) {
    return n && n->op == &rows[QUANTIZE] ? scheme_of(node_args(n)) : NULL;
}

bool node_unpacks(const node *n) {
    return n && n->op == &rows[UNPACK];
}

value *ir_unpack(value *bytes, const scheme *how, shape sizes, fg_dtype dtype) {
    return apply(&rows[UNPACK], (arg[]){ARGS(bytes, how->name, sizes, dtype)}).at[0];
}
