/* The edge of a call with named sizes. Its code is static: it has room for each tensor at the bounds, and
 * finds the real elements at the start of each dim. The caller's tensors have their actual sizes. So they are
 * copied in and out, as a table says. The JIT and compiled libraries share this, so it needs only libc and
 * the pool. */
#pragma once

#include "runtime/size_operations.h"

/* A `padding` is followed in memory by its lists, in this order, and then by its messages. */

enum { PADDING_NUMBER = -1 };

/* A plain number `a`, the named size number `a`, or an operation on the earlier formulas `a` and `b`. */
typedef struct padding_formula {
    int64_t operation, a, b;
} padding_formula;

typedef struct padding_guard {
    int64_t formula; /* it must not be negative; or else it must not be zero */
    int64_t is_nonzero;
    int64_t message; /* where it starts among the messages */
} padding_guard;

/* An argument that has named sizes. */
typedef struct padding_port {
    int64_t argument;
    int64_t offset; /* of its padded form, in the workspace */
    int64_t element_bytes;
    int64_t first_dim, rank; /* its dims, outermost in memory first */
    int64_t is_read, is_written;
} padding_port;

typedef struct padding_dim {
    int64_t size, stride; /* formulas; the stride is the caller's, in elements */
    int64_t pitch;        /* of the padded form, in bytes */
} padding_dim;

typedef struct padding {
    int64_t table_bytes;
    int64_t formula_count, guard_count, port_count, dim_count;
    int64_t size_count, measures; /* whether the code writes some of the sizes */

    /* The code has one more parameter than the caller passes, after the others: the sizes. */
    int64_t parameter_count, argument_count;

    /* The workspace starts with the formulas' values. Then come the sizes, the code's arguments and the
     * ports. The code's own workspace may follow, and is then aligned as this is. */
    int64_t sizes_at, arguments_at, workspace_bytes;
} padding;

/* Why the program cannot run at these sizes, or NULL if it can. */
const char *padding_refusal(const padding *table, const int64_t *sizes, void *workspace);

/* Once that has passed: sets, for each argument that has named sizes, the bytes that it spans in this call.
 */
void padding_spans(const padding *table, const void *workspace, int64_t *spans);

/* Copies in what the code reads, and returns its arguments. */
void *const *padding_enter(const padding *table, void *const *arguments, const int64_t *sizes,
                           void *workspace, int threads);

/* Copies out what it wrote, and the sizes that it measured. */
void padding_leave(const padding *table, void *const *arguments, int64_t *sizes, void *workspace,
                   int threads);
