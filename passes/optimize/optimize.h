/* Passes from primitives to primitives that keep the results and make them cheaper to compute. */
#pragma once

#include "passes/analysis/liveness.h"
#include "passes/target.h"
#include "trace/build.h"

/* Drops what no result, write or check needs, and picks the cheaper form of an op with unused results. */
trace *eliminate_dead_code(const trace *source);

/* Merges equal expressions and applies identities that hold for every input, nan and inf included. It runs
 * after differentiation, so that aliasing and grad mode no longer tell two equal values apart. */
trace *simplify(const trace *source);

/* For `simplify`: something cheaper that equals `n`, whose operands are already simple; or NULL. */
value *find_identity(const node *n);

/* Gives contractions the shapes that the kernels like: one long product for a sum of short ones, pieces for
 * a long one with a small result, and a plain reduction for one that is no matrix product. */
trace *shape_products(const trace *source);

/* Does long reductions in two levels, so that they run in parallel and their rounding errors stay small. */
trace *split_reductions(const trace *source);

/* Keeps large quantized tensors packed until each use. It comes last, since `simplify` would undo it. */
const trace *decode_for_each_reader(const trace *source, const target *machine);
