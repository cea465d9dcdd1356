/* Loops and branches. docs/loops.md says what the user's four ops mean. The first pass writes them all as one
 * op, `loop`, which is the only one that derivatives and executors know.
 *
 * Their functions are closed over nothing. Each takes its own arguments, and then the op's `captured`. */
#pragma once

#include "trace/arguments.h"
#include "trace/nesting.h"

typedef enum control_op {
    CONTROL_SCAN,
    CONTROL_WHILE_LOOP,
    CONTROL_COND,
    CONTROL_CHECKPOINT,
    CONTROL_LOOP,
    CONTROL_NONE, /* any other op */
} control_op;

control_op control_op_of(const op *row);

/* Passes go over a body more than once to find a fixed point, so their work grows quickly with depth. */
enum { MAX_CONTROL_DEPTH = 16 };

/* For front ends, which trace the functions of one of the user's ops. In `args`, those may still be NULL. */

values body_placeholders(op_args args); /* what each of its functions is called with */

typedef struct traced_body {
    const char *name;
    values placeholders;
    excerpt ops;
} traced_body;

/* Applies the op, with `bodies` for its functions, in order, and with all that they captured. */
values apply_with_bodies(op_args args, const traced_body *bodies);

/* The `loop` op. */

typedef enum loop_kind {
    /* Takes `length` steps. Each gets a slice of each of `xs`, and what it returns beyond the carries is
     * stacked. */
    LOOP_FOR,

    /* Takes steps while the first carry, a bool, is true. The second is an i64, to which each step adds 1. */
    LOOP_WHILE,

    /* Takes one step if the first carry, a bool, is true. */
    LOOP_IF,
} loop_kind;

/* The operands of the node and the parameters of the body are both in this order: carries, xs, captured. The
 * results of both are the carries, then what is stacked. The node's `steps`, if it has any, is one more
 * operand after those. */
typedef struct loop_call {
    loop_kind kind;
    values carries, xs;
    int64_t length;
    bool reverse;
    values captured;
    const trace *body;

    /* NULL, or for a LOOP_FOR a 0-dim i64, which is clamped between 0 and `length`. The loop then goes over
     * only so many first slices, in either direction, and the rest of each stack is unspecified. It is set
     * after differentiation. */
    value *steps;
} loop_call;

static inline bool node_is_loop(const node *n) {
    return n && control_op_of(n->op) == CONTROL_LOOP;
}

loop_call loop_call_of(const node *n);
values apply_loop(loop_call call);

/* The first of the body's parameters that stands for a captured value. */
static inline int first_captured(const loop_call *call) {
    return call->carries.count + call->xs.count;
}

bool trace_has_loops(const trace *t);

/* The first node that passes the test, in `t` or in any body inside it; or NULL. */
const node *find_nested_node(const trace *t, bool (*test)(const node *n));
