/* Builds the body of a nest from the trace.
 *
 * A value is asked for at a position, which is the row-major number of one of its elements, as an affine
 * function of the loops. Pointwise ops and reshapes hand the position on to their operands unchanged. Other
 * views, and loads, must first take it apart into an index along each dim.
 *
 * Those indices are affine only if no loop runs across the end of a dim. Position i, for i < 12, in a value
 * of 3 by 4 would need i / 4 and i % 4. So the builder splits that loop into one of 3 and one of 4 steps, and
 * the body is built again. Where no split helps, the value is first copied to row-major memory. Either way,
 * no address ever needs a division. */
#pragma once

#include "passes/kernels/lower/lowerer.h"

/* The nest walks a space of some dims. Each loop goes along one of them, and a split dim has several. */
typedef struct body_builder {
    lowerer *lowerer;
    nest *nest;
    struct {
        int dim;
        int64_t step; /* what one step of the loop adds to the index along that dim */
    } along[MAX_LOOPS];
    bool is_stale; /* a loop was split or a value was copied, so what has been built is of no use */
} body_builder;

body_builder body_begin(lowerer *l);

/* Adds the innermost loop so far, over all of `dim`. A dim of size 1 gets none. */
void body_add_loop(body_builder *b, int dim, int64_t extent, bool serial);

/* Adds a loop that is not serial for each dim of `sizes`, in that order. */
void body_add_loops(body_builder *b, shape sizes, shape order);

/* Turns an affine function of the dims into one of the loops. */
affine body_affine(const body_builder *b, int64_t offset, const int64_t *strides);

/* A read of a tensor that lies at `where`, and has the dims that the nest walks. */
access body_access(const body_builder *b, placement where);

/* The instruction that gives `x` at `position`. */
int body_value(body_builder *b, const value *x, const affine *position);

/* The instruction that gives `inside` within a cutoff, which is by the dims that the nest walks, and else 0.
 */
int body_zero_beyond(body_builder *b, const cutoff *by, int inside);

/* Give the finished nest a limit for each cutoff, which is by the dims that it walks. A hint whose count has
 * not been computed yet is left out. */
void body_add_hints(body_builder *b, cutoffs list);
void body_add_exact_limits(body_builder *b, cutoffs list);

/* The same for a scatter along `dim`, given how much of its destination is needed. */
void body_add_hints_on_indices(body_builder *b, cutoffs needed, int dim);

/* Whether the body must be built again; if so, it has been emptied. This ends, since each restart either adds
 * a loop, of which there is a limit, or makes one more value row-major, which any position can address. */
bool body_must_restart(body_builder *b);
