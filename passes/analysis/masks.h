/* Finds the sums whose terms are masked. A mask that fills with a reduction's identity is a way to say that
 * the reduction ends at its count, and this finds that out even if views and partial results lie between the
 * two.
 */
#pragma once

#include "passes/analysis/cutoffs.h"

/* Both are by id. */
typedef struct masking {
    /* For the result of a reduction, a contraction, a fold or a put that combines: the cutoffs beyond which
     * its terms add nothing, and may be left out. They are by the dims of terms_of_sum, and those of a
     * reduction or a contraction each cross a dim that it sums over. */
    const cutoffs *masked_terms;

    const bool *is_filled; /* some of the value is known to be a mask's fill, which a later sum may rely on */
} masking;

masking follow_masks(const trace *source);

/* The last operand of a put, and the first of the others. */
static inline const value *terms_of_sum(const node *n) {
    return n->operands.at[primitive_is_put(node_primitive(n)) ? n->operands.count - 1 : 0];
}

/* The dims of the operand of a reduction that its result has, in order. */
shape kept_dims(const node *reduction);
