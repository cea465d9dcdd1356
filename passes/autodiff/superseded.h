/* Changes to a tensor that autograd does not notice.
 *
 * PyTorch keeps an op's operands for its backward by reference. It raises if one has been written since, but
 * a change through `.data` escapes that check, and the backward then reads the new elements. Binarized
 * networks are trained that way on purpose. A `supersede` op in the trace says that this has happened. */
#pragma once

#include "passes/autodiff/graph.h"

/* From now on rules read `later` in place of `earlier`. If the tensor was given other memory, and not
 * written, views that were taken before keep the old elements. */
void supersede(value_table *superseded, const value *earlier, value *later, bool has_other_memory);

/* `n`, or a copy of it whose operands are those that its rules must read. `superseded` may be NULL. */
const node *as_rules_see(const node *n, const value_table *superseded);
