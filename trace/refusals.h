/* Ops that stand for an error which tracing must not stop at, so that the trace can still be explained. */
#pragma once

#include "trace/op.h"

/* The passes refuse a trace that has this node, with FG_ERROR_AUTOGRAD and the node's line. */
void refuse_later(const char *message);
bool node_is_refusal(const node *n);

/* A copy of `x`. It is an error, with this message, for a gradient or a tangent to pass through it. */
value *refuse_derivatives(value *x, const char *message);

/* The same for each of `made`, which it changes. They require grad if `x` does. */
values without_derivatives(values made, value *x, const char *message);
