/* The named sizes of the program that is being traced or compiled, and questions about them. runtime/size.h
 * has their arithmetic, and docs/adding-an-op.md says what a row must do to take them.
 *
 * A question that the formulas and the sizes' ranges do not settle is answered as it is for the typical
 * sizes, and that answer becomes a guard. The program is used only for sizes at which all its guards hold.
 * So an answer from here is never a guess. For plain numbers, each function is C's own comparison. */
#pragma once

#include "runtime/shape.h"

enum { MAX_NAMED_SIZES = 96, MAX_SIZE_GUARDS = 192, MAX_SUSPECTS = 48 };

#define UNBOUNDED (INT64_C(1) << 40)

typedef struct named_size {
    int64_t size;        /* its variable */
    int64_t least, most; /* what proofs may assume; `most` may be UNBOUNDED */
    int64_t bound;       /* what memory is planned for */

    /* Of a size that the program measures from its data: a formula of earlier sizes that it cannot exceed. */
    int64_t measured_limit;
    bool is_measured;
} named_size;

typedef struct size_guard {
    int64_t size; /* it is not negative; or else it is not zero */
    bool is_nonzero;
    bool is_measured;     /* it can be checked only as the program runs */
    fg_location location; /* that asked */
} size_guard;

/* It has no pointers into an arena but its guards' file names, so scratch traces may add to it. */
typedef struct size_scope {
    int count, guard_count;
    named_size at[MAX_NAMED_SIZES];
    int64_t typical[MAX_NAMED_SIZES]; /* the first call's sizes, or else the bounds */
    size_guard guards[MAX_SIZE_GUARDS];

    /* Sizes that fail a guard can be traced again, as in the JIT. So a guard is then no loss. */
    bool retraces;

    /* The sizes of the op that is being applied. If it fails, they are the likely reason. */
    int suspect_count;
    int64_t suspects[MAX_SUSPECTS];
    bool wants_fixed; /* it failed in size_fixed, and that size is the one suspect */
} size_scope;

/* NULL if there are none. Whoever traces or compiles a program sets it, and protect_trace puts it back. */
extern _Thread_local size_scope *current_sizes;

/* Adds a size to the current scope, and returns it. */
int64_t size_declare(const char *name, int64_t least, int64_t most, int64_t typical);
int64_t size_declare_measured(const char *name, int64_t limit);
int64_t size_called(const char *name); /* one of the current scope, or -1 */

/* Questions, which may add a guard. */
bool size_at_most(int64_t a, int64_t b);
bool size_is(int64_t a, int64_t b); /* where `==` asks whether they are the same formula */
static inline bool size_below(int64_t a, int64_t b) {
    return !size_at_most(b, a);
}

/* These add a guard only if that costs nothing. Otherwise they give a formula with a minimum in it. */
int64_t size_lesser(int64_t a, int64_t b);
int64_t size_greater(int64_t a, int64_t b);

/* A user's arithmetic: '+', '-', '*', or '/' and '%' for Python's `//` and `%`. A divisor is guarded against
 * 0. */
int64_t size_operate(int64_t a, char operation, int64_t b);

/* Whether a <= b is certain. It adds no guard, so it suits a shortcut that may be missed. */
bool size_surely_at_most(int64_t a, int64_t b);

/* For choosing between ways that are all right at any size. They must not decide a result's shape. */
int64_t size_typical(int64_t size);
int64_t size_bound(int64_t size);
int64_t size_most(int64_t size); /* the most that it could ever be */
shape shape_typical(shape sizes);

/* A plain number that the size cannot exceed, for code that pads a tensor to it. Guards keep that true, so a
 * function with no bounds is traced again when it has outgrown this. */
int64_t size_room(int64_t size);

/* Adds a size, of either kind, to the suspects, and returns it. */
int64_t size_suspect(int64_t size);

/* For code that needs a plain number. A named size is refused; the JIT then traces again with it fixed. */
int64_t size_fixed(int64_t size);
shape shape_fixed(shape sizes);

bool size_is_measured(int64_t size); /* it mentions such a size */
bool shape_is_measured(shape sizes);

/* The first guard that fails at these numbers, or NULL. It leaves out measured sizes, and never unwinds. */
const size_guard *failed_guard(const size_scope *scope, const int64_t *numbers);
const char *guard_text(const size_guard *guard);    /* "length <= 512" */
const char *guard_message(const size_guard *guard); /* for a call that fails it */
