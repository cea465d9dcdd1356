/* PyTorch's `fft_` family. Each transform is a `fourier` along each of its dims, of which the last may be the
 * one between a real signal and half of its spectrum. */
#include "trace/ops/complex/fourier.h"
#include "trace/ops/factories.h"

/* The dims of a call, and the signal's length along each. */
typedef struct extent {
    shape dims, lengths;
} extent;

static extent extent_of(op_args args, bool ends_in_half) {
    const value *x = get_tensor(args, "input");
    require_rank(x, "input", is_given(args, "dim"), MAX_RANK);
    bool has_one_dim = has_parameter(args, "n");
    arg lengths = get_arg(args, has_one_dim ? "n" : "s"), dims = get_arg(args, "dim");
    if (has_one_dim) {
        dims = arg_list(&dims, 1);
        lengths = lengths.kind == ARG_NONE ? lengths : arg_list(&lengths, 1);
    }
    bool has_lengths = lengths.kind != ARG_NONE;
    REQUIRE(lengths.count <= x->shape.rank, FG_ERROR_SHAPE, "s lists more sizes than the shape %s has",
            shape_text(x->shape));
    if (dims.kind == ARG_NONE)
        dims = ARG(dims_between(has_lengths ? x->shape.rank - lengths.count : 0, x->shape.rank));
    REQUIRE(!has_lengths || lengths.count == dims.count, FG_ERROR_ARGUMENT,
            "s and dim must have the same length");
    wrap_dims(dims, x->shape.rank); // which refuses a repeated one

    extent e = {0};
    for (int i = 0; i < dims.count; i++) {
        int dim = wrap_dim(dims.ints[i], x->shape.rank);
        int64_t usual = ends_in_half && i == dims.count - 1 ? 2 * (x->shape.at[dim] - 1) : x->shape.at[dim];
        int64_t length = has_lengths && (has_one_dim || lengths.ints[i] != -1) ? lengths.ints[i] : usual;
        REQUIRE(length > 0, FG_ERROR_SHAPE, "a signal cannot have the length %" PRId64 ", as along dim %d",
                length, dim);
        shape_push(&e.dims, dim);
        shape_push(&e.lengths, length);
    }
    return e;
}

/* `norm` names the direction that divides by the length. */
static double scale_of(op_args args, int64_t length, bool is_inverse) {
    enum { BACKWARD, FORWARD, ORTHO };
    int norm = is_given(args, "norm") ? get_choice(args, "norm", "backward, forward, ortho") : BACKWARD;
    return norm == ORTHO                      ? 1 / sqrt((double)length)
           : (norm == BACKWARD) == is_inverse ? 1 / (double)length
                                              : 1;
}

/* Crops `x` to what the form takes, or pads it with zeros. */
static value *transform_dim(value *x, const extent *e, int position, fourier_form form, double scale) {
    int dim = (int)e->dims.at[position];
    int64_t length = e->lengths.at[position], size = form == FOURIER_TO_REAL ? length / 2 + 1 : length;
    if (form != FOURIER_FROM_REAL)
        x = ir_convert(x, promote_dtypes(x->dtype, FG_C64));
    return ir_fourier(pad_dim(x, dim, 0, size - x->shape.at[dim]), dim, length, form, scale);
}

/* `last` is the form along the last of the dims. `is_inverse` says only how to scale. */
static value *transform(op_args args, value *x, fourier_form last, bool is_inverse) {
    REQUIRE(!dtype_is_half(x->dtype), FG_ERROR_DTYPE, "cannot transform %s; cast it to f32",
            value_type_text(x));
    REQUIRE(last != FOURIER_FROM_REAL || !dtype_is_complex(x->dtype), FG_ERROR_DTYPE,
            "needs a real tensor, not %s", value_type_text(x));
    x = ir_convert(x, promote_dtypes(x->dtype, FG_F32));
    extent e = extent_of(args, last == FOURIER_TO_REAL);
    int count = e.dims.rank;
    REQUIRE(count > 0 || last <= FOURIER_INVERSE, FG_ERROR_ARGUMENT, "needs at least one dim");
    fourier_form others =
        last == FOURIER_FORWARD || last == FOURIER_FROM_REAL ? FOURIER_FORWARD : FOURIER_INVERSE;
    for (int step = 0; step < count; step++) {
        int i = last == FOURIER_TO_REAL ? step : count - 1 - step;
        x = transform_dim(x, &e, i, i == count - 1 ? last : others,
                          scale_of(args, e.lengths.at[i], is_inverse));
    }
    return count ? x : ir_convert(x, promote_dtypes(x->dtype, FG_C64));
}

static value *fft(op_args args) {
    return transform(args, get_tensor(args, "input"), FOURIER_FORWARD, false);
}

static value *ifft(op_args args) {
    return transform(args, get_tensor(args, "input"), FOURIER_INVERSE, true);
}

static value *rfft(op_args args) {
    return transform(args, get_tensor(args, "input"), FOURIER_FROM_REAL, false);
}

static value *irfft(op_args args) {
    return transform(args, get_tensor(args, "input"), FOURIER_TO_REAL, true);
}

/* For a signal whose spectrum is real. Conjugating turns one direction into the other. */
static value *hfft(op_args args) {
    return transform(args, ir_conj(get_tensor(args, "input")), FOURIER_TO_REAL, false);
}

static value *ihfft(op_args args) {
    return ir_conj(transform(args, get_tensor(args, "input"), FOURIER_FROM_REAL, true));
}

/* The order of frequencies. */

static value *shifted(op_args args, int direction) {
    value *x = get_tensor(args, "input");
    shape dims = is_given(args, "dim") ? get_ints(args, "dim") : shape_range(x->shape.rank);
    for (int i = 0; i < dims.rank && x->shape.rank; i++)
        x = CALL("roll", x, x->shape.at[wrap_dim(dims.at[i], x->shape.rank)] / 2 * direction, dims.at[i]);
    return x;
}

static value *fftshift(op_args args) {
    return shifted(args, 1);
}

static value *ifftshift(op_args args) {
    return shifted(args, -1);
}

static value *frequencies(op_args args, bool is_half) {
    int64_t n = get_int(args, "n");
    fg_dtype dtype = chosen_dtype(args, FG_F32);
    REQUIRE(n >= 0, FG_ERROR_ARGUMENT, "n cannot be negative, but is %" PRId64, n);
    REQUIRE(dtype_is_float(dtype), FG_ERROR_DTYPE, "needs a floating-point dtype, not %s", dtype_name(dtype));
    value *k = ir_iota(SHAPE(is_half ? n / 2 + 1 : n), 0, FG_I64);
    k = is_half ? k : ir_where(ir_lt(k, n - n / 2), k, ir_sub(k, n));
    return new_tensor(ir_mul(ir_convert(k, dtype), 1 / ((double)n * get_float(args, "d"))), NULL, args);
}

static value *fftfreq(op_args args) {
    return frequencies(args, false);
}

static value *rfftfreq(op_args args) {
    return frequencies(args, true);
}

#define TRANSFORM(name, extent, function)                                                                    \
    {"fft_" name, "input: Tensor, " extent ", norm: Str? = None", OP_COMPLEX, AUTOCAST_F32,                  \
     .decompose = function}
#define IN_1_2_AND_N_DIMS(function)                                                                          \
    TRANSFORM(#function, "n: Int? = None, dim: Int = -1", function),                                         \
        TRANSFORM(#function "2", "s: Ints? = None, dim: Ints? = [-2, -1]", function),                        \
        TRANSFORM(#function "n", "s: Ints? = None, dim: Ints? = None", function)
#define FREQUENCIES "n: Int, d: Float = 1.0, " FACTORY_OPTIONS, OP_SEE_THROUGH

static const op rows[] = {
    IN_1_2_AND_N_DIMS(fft),
    IN_1_2_AND_N_DIMS(ifft),
    IN_1_2_AND_N_DIMS(rfft),
    IN_1_2_AND_N_DIMS(irfft),
    IN_1_2_AND_N_DIMS(hfft),
    IN_1_2_AND_N_DIMS(ihfft),
    {"fft_fftshift", "input: Tensor, dim: Ints? = None", OP_COMPLEX, .decompose = fftshift},
    {"fft_ifftshift", "input: Tensor, dim: Ints? = None", OP_COMPLEX, .decompose = ifftshift},
    {"fft_fftfreq", FREQUENCIES, .decompose = fftfreq},
    {"fft_rfftfreq", FREQUENCIES, .decompose = rfftfreq},
};

const op_group fft_ops = {"transforms", rows, LENGTH(rows)};
