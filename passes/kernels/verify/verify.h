/* The verifier of the loop IR. It runs after each pass if FULGURITE_VERIFY is set, as it is in all tests.
 *
 * It knows nothing of how the passes reason: of periods, tilings or lifetimes. It takes the addresses that
 * the nests will touch, and solves for the elements that two accesses have in common. So it judges a plan for
 * any machine without running it, and finds a race that a run would show only now and then. */
#pragma once

#include "passes/kernels/ir/plan.h"

/* Fails with FG_ERROR_INTERNAL, and a message that names `pass`, unless all this holds of the plan so far:
 *
 *   - Bodies are well formed, and no access leaves its buffer.
 *   - Each limit has a count, and no hint can end a sum early.
 *   - Steps that may run in any order, and tasks of one wave, touch no element that another of them writes.
 *   - Each read comes after the writes of its version, and before later ones.
 *   - What is read, what is returned and what is checked has been written.
 *   - No parameter is written before all checks are made, and collectives keep their order.
 *   - Buffers that are live together lie apart, and within the workspace.
 *
 * It takes a computed index to reach every element that it can, and a nest with limits to take every step. To
 * stay quick it may pass a wrong plan, in three ways: it looks for the writer of only the first and last
 * element of a read, compares an access only with the several hundred before it in the same buffer, and gives
 * up on a pair of accesses whose overlap takes too long to decide. */
void verify_plan(const plan *p, const char *pass);
