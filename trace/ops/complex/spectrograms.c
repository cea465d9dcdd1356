/* The short-time Fourier transform, its inverse, and the windows that they use. A frame is a view of the
 * signal, so its product with the window is the only copy that is made on the way to the transform. */
#include "trace/ops/complex/fourier.h"
#include "trace/ops/factories.h"

typedef struct framing {
    int64_t length, hop;
    value *window; /* padded to the length */
} framing;

static framing framing_of(op_args args) {
    const value *x = get_tensor(args, "input");
    value *window = get_tensor(args, "window");
    int64_t length = get_int(args, "n_fft");
    int64_t hop = is_given(args, "hop_length") ? get_int(args, "hop_length") : length / 4;
    int64_t width = is_given(args, "win_length") ? get_int(args, "win_length") : length;
    REQUIRE(hop > 0 && width > 0 && width <= length, FG_ERROR_ARGUMENT,
            "hop_length = %" PRId64 " and win_length = %" PRId64
            " must be positive, and the second at most n_fft = %" PRId64,
            hop, width, length);
    window = window ? window : ir_full(SHAPE(width), dtype_of_parts(x->dtype), 1);
    require_shape(window, "window", SHAPE(width));
    int64_t before = (length - width) / 2;
    return (framing){length, hop, pad_dim(window, 0, before, length - width - before)};
}

/* As in PyTorch, the result is a transposed view, in which the frequencies of a frame lie side by side. */
static value *stft(op_args args) {
    value *x = get_tensor(args, "input");
    require_inexact(x, "input");
    require_rank(x, "input", 1, 2);
    framing f = framing_of(args);
    int last = x->shape.rank - 1;
    bool is_complex = dtype_is_complex(x->dtype) || dtype_is_complex(f.window->dtype);
    bool is_half = is_given(args, "onesided") ? get_bool(args, "onesided") : !is_complex;
    REQUIRE(is_complex || is_given(args, "return_complex"), FG_ERROR_ARGUMENT,
            "a real input needs return_complex");
    REQUIRE(!is_complex || !is_half, FG_ERROR_ARGUMENT, "a complex input or window cannot be onesided");
    REQUIRE(!is_given(args, "align_to_window") || !get_bool(args, "center"), FG_ERROR_ARGUMENT,
            "align_to_window needs center=False");
    REQUIRE(!get_bool(args, "align_to_window"), FG_ERROR_UNSUPPORTED,
            "align_to_window=True is not supported");
    if (get_bool(args, "center"))
        x = ir_squeeze(
            CALL("pad", ir_unsqueeze(x, 0), SHAPE(f.length / 2, f.length / 2), get_arg(args, "pad_mode")), 0);
    REQUIRE(f.length <= x->shape.at[last], FG_ERROR_SHAPE,
            "n_fft = %" PRId64 " is longer than a signal of shape %s", f.length, shape_text(x->shape));

    value *frames = ir_mul(ir_windows(x, SHAPE(last), SHAPE(f.length), SHAPE(f.hop), SHAPE(1)), f.window);
    value *spectra = CALL(is_half ? "fft_rfft" : "fft_fft", frames,
                          KEYWORD(norm, get_bool(args, "normalized") ? "ortho" : "backward"));
    spectra = ir_transpose(spectra, last, last + 1);
    return get_bool(args, "return_complex") || !is_given(args, "return_complex")
               ? spectra
               : CALL("view_as_real", spectra);
}

/* Adds up frames [..., count, length] where they overlap. */
static value *overlap_and_add(value *frames, framing f) {
    int last = frames->shape.rank - 2;
    shape sizes = shape_with(shape_without(frames->shape, last + 1), last,
                             f.length + f.hop * (frames->shape.at[last] - 1));
    return ir_fold(frames, sizes, SHAPE(last), SHAPE(f.hop), SHAPE(1));
}

/* The least-squares inverse: the frames, each times the window, are added up and divided by the sum of the
 * squares of the windows that cover each sample. */
static value *istft(op_args args) {
    value *spectra = get_tensor(args, "input");
    REQUIRE(dtype_is_complex(spectra->dtype), FG_ERROR_DTYPE,
            "needs a complex tensor, not %s; use view_as_complex", value_type_text(spectra));
    require_rank(spectra, "input", 2, 3);
    framing f = framing_of(args);
    int last = spectra->shape.rank - 2;
    int64_t bins = spectra->shape.at[last], count = spectra->shape.at[last + 1];
    bool is_half = is_given(args, "onesided") ? get_bool(args, "onesided") : bins != f.length;
    bool is_complex = get_bool(args, "return_complex");
    REQUIRE(shape_count(spectra->shape) > 0 && bins == (is_half ? f.length / 2 + 1 : f.length),
            FG_ERROR_SHAPE, "the shape %s does not fit n_fft = %" PRId64, shape_text(spectra->shape),
            f.length);
    REQUIRE(f.hop <= (is_given(args, "win_length") ? get_int(args, "win_length") : f.length),
            FG_ERROR_ARGUMENT, "hop_length cannot exceed win_length");
    REQUIRE(is_complex ? !is_half : !dtype_is_complex(f.window->dtype), FG_ERROR_ARGUMENT,
            "a complex window needs return_complex=True, and that cannot be onesided");

    value *frames = CALL(is_complex ? "fft_ifft" : "fft_irfft", ir_transpose(spectra, last, last + 1),
                         f.length, KEYWORD(norm, get_bool(args, "normalized") ? "ortho" : "backward"));
    value *signal = overlap_and_add(ir_mul(frames, f.window), f);
    value *coverage = overlap_and_add(ir_broadcast(CALL("square", f.window), SHAPE(count, f.length)), f);

    int64_t start = get_bool(args, "center") ? f.length / 2 : 0, left = coverage->shape.at[0] - start;
    int64_t length = is_given(args, "length") ? get_int(args, "length") : left - start,
            kept = min_i64(length, left);
    REQUIRE(length > 0, FG_ERROR_SHAPE, "the signal would have no samples");
    coverage = ir_narrow(coverage, 0, start, kept);
    ir_ensure(ir_not(ir_lt(ir_abs(coverage), 1e-11)), FG_ERROR_CHECK, "the windows leave a sample uncovered");
    return pad_dim(ir_div(ir_narrow(signal, last, start, kept), coverage), last, 0, length - kept);
}

/* Windows. A periodic one is a symmetric one without its last sample. */

/* Where each sample is in the window, from 0 to 1. A lone sample is in the middle. */
static value *window_phase(op_args args) {
    int64_t length = get_int(args, "window_length");
    REQUIRE(length >= 0, FG_ERROR_ARGUMENT, "window_length cannot be negative, but is %" PRId64, length);
    if (length <= 1)
        return ir_full(SHAPE(length), FG_F64, 0.5);
    return ir_div(ir_iota(SHAPE(length), 0, FG_F64), length - !get_bool(args, "periodic"));
}

static value *window_from(op_args args, value *samples) {
    fg_dtype dtype = chosen_dtype(args, FG_F32);
    REQUIRE(dtype_is_float(dtype), FG_ERROR_DTYPE, "needs a floating-point dtype, not %s", dtype_name(dtype));
    return new_tensor(samples->shape.at[0] == 1 ? ir_full(samples->shape, dtype, 1)
                                                : ir_convert(samples, dtype),
                      NULL, args);
}

static value *harmonic(op_args args, int number, double amplitude) {
    return ir_mul(ir_unary(PRIM_COS, ir_mul(window_phase(args), 2 * M_PI * number)), amplitude);
}

static value *hann_window(op_args args) {
    return window_from(args, ir_sub(0.5, harmonic(args, 1, 0.5)));
}

static value *hamming_window(op_args args) {
    return window_from(args, ir_sub(get_float(args, "alpha"), harmonic(args, 1, get_float(args, "beta"))));
}

static value *blackman_window(op_args args) {
    value *first_terms = ir_sub(0.42, harmonic(args, 1, 0.5));
    return window_from(args, ir_add(first_terms, harmonic(args, 2, 0.08)));
}

static value *bartlett_window(op_args args) {
    return window_from(args, ir_sub(1, ir_abs(ir_sub(ir_mul(window_phase(args), 2), 1))));
}

#define FRAMES                                                                                               \
    "input: Tensor, n_fft: Int, hop_length: Int? = None, win_length: Int? = None, window: Tensor? = None, "  \
    "center: Bool = True, "
#define WINDOW "window_length: Int, periodic: Bool = True, "

static const op rows[] = {
    {"stft",
     FRAMES "pad_mode: Str = \"reflect\", normalized: Bool = False, onesided: Bool? = None, return_complex: "
            "Bool? = None, align_to_window: Bool? = None",
     OP_SEE_THROUGH | OP_COMPLEX, AUTOCAST_F32, .decompose = stft},
    {"istft",
     FRAMES
     "normalized: Bool = False, onesided: Bool? = None, length: Int? = None, return_complex: Bool = False",
     OP_COMPLEX, .decompose = istft},
    {"hann_window", WINDOW FACTORY_OPTIONS, OP_SEE_THROUGH, .decompose = hann_window},
    {"hamming_window", WINDOW "alpha: Float = 0.54, beta: Float = 0.46, " FACTORY_OPTIONS, OP_SEE_THROUGH,
     .decompose = hamming_window},
    {"blackman_window", WINDOW FACTORY_OPTIONS, OP_SEE_THROUGH, .decompose = blackman_window},
    {"bartlett_window", WINDOW FACTORY_OPTIONS, OP_SEE_THROUGH, .decompose = bartlett_window},
};

const op_group spectrograms_ops = {"transforms", rows, LENGTH(rows)};
