/* ONNX's Fourier transforms and their windows. A signal's last dim has a real part, and perhaps an imaginary
 * one. */
#include "frontend/onnx/call.h"

static value *signal_of(const onnx_call *c) {
    value *x = widened(input_at(c, 0));
    require_rank(x, "the signal", 2, MAX_RANK);
    int last = x->shape.rank - 1;
    return x->shape.at[last] == 1 ? ir_squeeze(x, last) : CALL("view_as_complex", CALL("contiguous", x));
}

static value *as_parts(const onnx_call *c, value *y) {
    y = dtype_is_complex(y->dtype) ? CALL("view_as_real", y) : ir_unsqueeze(y, y->shape.rank);
    return ir_convert(y, input_at(c, 0)->dtype);
}

/* Opset 20 made the axis an input, and changed its default. */
static value *fourier_transform(const onnx_call *c) {
    static const char *const names[2][2] = {{"fft_fft", "fft_ifft"}, {"fft_rfft", "fft_irfft"}};
    value *x = signal_of(c);
    int64_t axis = has_input(c, 2) ? known_int(c, 2) : attribute_int(c, "axis", opset_of(c) < 20 ? 1 : -2);
    return as_parts(c, CALL(names[attribute_int(c, "onesided", 0) != 0][attribute_int(c, "inverse", 0) != 0],
                            x, has_input(c, 1) ? ARG(known_int(c, 1)) : arg_none(),
                            checked_axis(axis, x->shape.rank + 1)));
}

static value *short_time_transform(const onnx_call *c) {
    value *x = signal_of(c), *window = widened(input_if_given(c, 2));
    require_rank(input_at(c, 0), "the signal", 3, 3);
    int64_t length = has_input(c, 3) ? known_int(c, 3) : window ? shape_count(window->shape) : x->shape.at[1];
    value *spectra =
        CALL("stft", x, length, known_int(c, 1), KEYWORD(window, window), KEYWORD(center, false),
             KEYWORD(onesided, attribute_int(c, "onesided", 1) != 0), KEYWORD(return_complex, true));
    return as_parts(c, ir_transpose(spectra, 1, 2));
}

/* A periodic window is a symmetric one without its last element. Ours differs from that if it has only one.
 */

static int64_t symmetric_size(const onnx_call *c) {
    return per_dim(ARG(SHAPE(known_int(c, 0))), "size", 1, 0).at[0] + (attribute_int(c, "periodic", 1) != 0);
}

static value *cut_to_size(const onnx_call *c, value *symmetric) {
    return ir_convert(ir_narrow(symmetric, 0, 0, known_int(c, 0)),
                      attribute_dtype(c, "output_datatype", FG_F32));
}

static value *hann_window(const onnx_call *c) {
    return cut_to_size(c, CALL("hann_window", symmetric_size(c), false, KEYWORD(dtype, FG_F64)));
}

static value *hamming_window(const onnx_call *c) {
    bool is_old = opset_of(c) < 29;
    return cut_to_size(c,
                       CALL("hamming_window", symmetric_size(c), false,
                            attribute_float(c, "alpha", is_old ? 25.0 / 46 : 0.54),
                            attribute_float(c, "beta", is_old ? 21.0 / 46 : 0.46), KEYWORD(dtype, FG_F64)));
}

static value *blackman_window(const onnx_call *c) {
    return cut_to_size(c, CALL("blackman_window", symmetric_size(c), false, KEYWORD(dtype, FG_F64)));
}

static const onnx_op rows[] = {
    {"DFT", "axis inverse onesided", .one = fourier_transform},
    {"STFT", "onesided", .one = short_time_transform, .statistics = PLACE(2)},
    {"HannWindow", "periodic output_datatype", .one = hann_window},
    {"HammingWindow", "periodic output_datatype alpha beta", .one = hamming_window},
    {"BlackmanWindow", "periodic output_datatype", .one = blackman_window},
};

const onnx_op_group onnx_signals = {rows, LENGTH(rows)};
