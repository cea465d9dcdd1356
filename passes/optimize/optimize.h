/* Passes from trace to trace that keep the results and make them cheaper to compute. passes/lowering.c has
 * their order. All but the first two require and leave a functional trace of primitives, with its derivatives
 * taken. */
#pragma once

#include "passes/analysis/liveness.h"
#include "passes/target.h"
#include "trace/build.h"

/* Drops what no result, write or check needs, and picks the cheaper form of an op with unused results. */
trace *eliminate_dead_code(const trace *source);

/* Leaves out the lines and frequencies of Fourier transforms that are zero, or that nothing reads.
 * Requires: transforms that are still whole ops, and no named sizes.
 * Leaves: no dead code, if there was none. */
const trace *prune_spectra(const trace *source, const target *machine);

/* Merges equal expressions, and applies identities that hold for every input, nan and inf included.
 * Requires: that aliasing and grad mode no longer tell two equal values apart, as is so after
 * differentiation.
 * Leaves: no dead code, no grafts, no marker that others imply, and no contraction or reduction of an empty
 * tensor. */
trace *simplify(const trace *source);

/* For `simplify`: something cheaper that equals `n`, whose operands are already simple; or NULL. */
value *find_identity(const node *n);

/* For `simplify`: the trace without the markers that others imply; `source` itself if it has none. */
const trace *drop_implied_markers(const trace *source);

/* Does convolutions with 3 x 3 windows in fewer multiplications, and gradients by images with no fold, where
 * that pays.
 * Requires and leaves: what simplify leaves. */
const trace *shorten_convolutions(const trace *source, const target *machine);

/* Leaves the rows of a gradient that turn out to be zeros out of its products, where there may be many.
 * Requires and leaves: what simplify leaves. */
const trace *skip_zero_rows(const trace *source, const target *machine);

/* Lets gradient descent on a large table touch only the rows that have a gradient.
 * Requires and leaves: what simplify leaves. */
const trace *update_only_rows(const trace *source, const target *machine);

/* Sorts the terms of large scatters by their destinations, where they are gathered anyway.
 * Requires and leaves: what simplify leaves. */
const trace *sort_scatters(const trace *source, const target *machine);

/* Gives contractions the shapes that the kernels like.
 * Requires: simplify, so that a value's count of uses is true and no operand is empty.
 * Leaves: only contractions of floats, with several rows, columns and summed elements; and dead code. */
trace *shape_products(const trace *source);

/* Does long reductions in levels, so that they run in parallel and their rounding errors stay small.
 * Requires: shape_products, which makes reductions of its own.
 * Leaves: views that simplify can remove. */
trace *split_reductions(const trace *source);

/* Keeps large quantized tensors packed until each use.
 * Requires: that simplify will not run again, since it would merge the decodings back into one.
 * Leaves: no dead code. */
const trace *decode_for_each_reader(const trace *source, const target *machine);
