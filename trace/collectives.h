/* Collectives, as passes see them. Among several ranks, each decomposes to a pair of primitives:
 *
 *     collective_wait(sizes, collective_start(sizes, x, kind, root))
 *
 * Other work may come between the two. Every rank must start them in the same order, which is the trace's. */
#pragma once

#include "runtime/distributed/link.h"
#include "trace/op.h"

extern const op_group collectives_ops;

enum { COLLECTIVE_SIZES, COLLECTIVE_OPERAND }; /* the operands of both */

bool node_is_collective(const node *n); /* at any level */
bool node_starts_collective(const node *n);
bool node_awaits_collective(const node *n);

collective_kind kind_of_start(const node *start);

value *ir_start_collective(collective_kind kind, value *x, int64_t root);
value *ir_await_collective(value *started);
