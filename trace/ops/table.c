/* The list of groups, in the order of the reference. Each file of this folder defines one. */
#include "trace/ops/table.h"

// clang-format off
#define GROUPS(X) \
    X(unary) \
    X(binary) \
    X(special) \
    X(gamma) \
    X(normal) \
    X(bessel) \
    X(polynomials) \
    X(comparison) \
    X(bitwise) \
    X(complex_parts) \
    X(activations) \
    X(reductions) \
    X(extrema) \
    X(cumulative) \
    X(sorting) \
    X(statistics) \
    X(views) \
    X(copies) \
    X(shape) \
    X(indexing) \
    X(scatter) \
    X(subscripts) \
    X(selections) \
    X(embedding) \
    X(products) \
    X(grouped_products) \
    X(distances) \
    X(solvers) \
    X(factorizations) \
    X(lu) \
    X(qr) \
    X(matrix_functions) \
    X(fft) \
    X(spectrograms) \
    X(convolution) \
    X(pooling) \
    X(resizing) \
    X(grid_sample) \
    X(shuffles) \
    X(norms) \
    X(attention) \
    X(recurrent) \
    X(losses) \
    X(ctc) \
    X(optimizers) \
    X(factories) \
    X(random) \
    X(inplace) \
    X(autograd) \
    X(quantization) \
    X(checks) \
    X(control) \
    X(refusals) \
    X(streams) \
    X(collectives) \
    X(routines) \
    X(fourier) \
    X(externs) \
    X(pointwise_primitive) \
    X(source_primitive) \
    X(view_primitive) \
    X(movement_primitive) \
    X(prefix_primitive) \
    X(reduction_primitive) \
    X(effect_primitive)
// clang-format on

#define DECLARE(name) extern const op_group name##_ops;
#define ADDRESS(name) &name##_ops,

GROUPS(DECLARE)
const op_group *const op_groups[] = {GROUPS(ADDRESS) NULL};
