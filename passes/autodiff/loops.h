/* What each sweep makes of a `loop`: another loop, whose body is that sweep over the first one's body. So
 * they compose as the sweeps do. NULL stands for zero, and for an operand that is the same in every row. */
#pragma once

#include "passes/autodiff/graph.h"
#include "trace/control.h"

/* A cotangent for each operand that is `wanted`. */
values pull_back_loop(const node *n, values cotangents, const bool *wanted, edge_test *follows);

/* A tangent for each result. */
values push_forward_loop(const node *n, values tangents);

/* A batch of `size` rows for each result. */
values map_over_loop(const node *n, values batches, int64_t size);

/* Spreads marks, which are by parameter of the body, along the edges that `follows` accepts: a carry is
 * marked once any number of steps can make it depend on something marked. Gives the results that then do. */
const bool *spread_through_steps(const loop_call *call, bool *marked, edge_test *follows);

/* The other way: by operand, whether some number of steps lead from it to a result whose entry is not NULL.
 */
const bool *find_useful_operands(const loop_call *call, values cotangents, edge_test *follows);

/* To subgraph_between, each result of a loop depends on all its operands. This looks into the bodies, for a
 * caller who must tell a derivative of zero from none at all. */
subgraph subgraph_through_loops(values inputs, values outputs, edge_test *follows);

/* A `grad` in a body, by tensors from outside the loop. */
typedef struct outward_grad {
    origin origin;
    values outputs, inputs;
} outward_grad;

/* In Python such a gradient would go on through the carries into earlier steps, and through the slices into
 * the xs. Here the body's parameters are ends, so this refuses the gradient if anything lies that way.
 * `parameters` and `results` are the body's, which is still in line. Gives the same grad as the code around
 * the loop sees it.
 */
outward_grad check_outward_grad(outward_grad taken, const loop_call *call, values parameters, values results,
                                int first_node);
