/* The attributes that ONNX's convolutions and pools share. Unlike PyTorch, it may pad the two ends of a dim
 * by different amounts. */
#pragma once

#include "frontend/onnx/call.h"
#include "trace/ops/layers/images.h"

#define WINDOW_ATTRIBUTES "auto_pad dilations kernel_shape pads strides"

/* The sizes of an image's dims after the batch and the channels, of which there must be one to three. */
shape spatial_sizes(const value *image);

/* Windows of that size, with the padding that the node lists. */
sliding listed_windows(const onnx_call *c, shape kernel);

/* The same over an image, with the padding that `auto_pad` may choose instead. */
sliding windows_over(const onnx_call *c, const value *image, shape kernel);

typedef enum auto_padding { PADS_LISTED, PADS_NONE, PADS_MORE_AFTER, PADS_MORE_BEFORE } auto_padding;
auto_padding auto_padding_of(const onnx_call *c);

/* Pads the spatial dims of an image whose channels are first. A negative amount crops. */
value *pad_spatial(value *image, shape before, shape after, arg fill);

/* The op of ours for that many spatial dims, as in "conv2d". */
const char *spatial_op(const char *stem, const value *image);

/* What the node's Conv would make of these. `bias` may be NULL. */
value *apply_convolution(const onnx_call *c, value *image, value *weight, value *bias);
