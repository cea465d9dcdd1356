/* Quantized tensors: real tensors that store low-precision codes and scales. See docs/quantization.md.
 *
 * Such a tensor has a floating-point dtype, a shape and autograd's state like any other, and whatever reads
 * it reads the decoded values. It cannot be written to, and fg_tensor_data gives NULL for it. */
#ifndef FULGURITE_QUANTIZED_H
#define FULGURITE_QUANTIZED_H

#include "fulgurite/tensor.h"

/* `scheme` is "fp8_e4m3", "fp8_e5m2", "fp8_blockwise", "mxfp8" or "nvfp4". Gradients flow through it, and
 * fg_tensor_to gives an ordinary tensor again. */
FG_API fg_tensor *fg_tensor_quantize(fg_tensor *tensor, const char *scheme);

/* The name of the tensor's scheme, or NULL if it is not quantized. */
FG_API const char *fg_tensor_scheme(const fg_tensor *tensor);

/* The codes and scales, which belong to the tensor, and their size. NULL and 0 if it is not quantized. */
FG_API const void *fg_tensor_packed(const fg_tensor *tensor, size_t *bytes);

/* A tensor that owns a copy of such codes and scales. */
FG_API fg_tensor *fg_tensor_new_quantized(fg_dtype dtype, fg_shape shape, const char *scheme,
                                          const void *packed, size_t bytes);

#endif
