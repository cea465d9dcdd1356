/* Sizes. A size is an int64_t that is either a plain number, or stands for a formula of named sizes, such as
 * `batch * length` or `(samples + 1) // 2`. So shapes and arguments hold both kinds, and code that only
 * copies and compares sizes serves both.
 *
 * Each formula is brought to one form, a sum of products, and is kept once for the whole process. So two
 * sizes are the same formula if, and only if, they are `==`.
 *
 * The int64_t of a formula is above 2^60, far beyond any tensor. So in C's comparisons with plain numbers it
 * acts as a large size does: it is not 0 or 1. C's arithmetic makes nonsense of it; use the functions here.
 * They give plain numbers for plain numbers, and unwind if one overflows. trace/sizes.h compares sizes. */
#pragma once

#include "runtime/arena.h"
#include "runtime/size_operations.h"

/* A formula's number is in bits 32 to 51. The other bits are fixed, which tells it from what an addition has
 * made of it, and from all but one in 2^44 of the integers that a program may hold for other purposes. */
#define SIZE_MARK INT64_C(0x100000005A17E5A1)
#define SIZE_NUMBER_BITS INT64_C(0x000FFFFF00000000)

static inline bool size_is_named(int64_t size) {
    return (size & ~SIZE_NUMBER_BITS) == SIZE_MARK;
}

/* The named size that has the place `index` among those of its program. */
int64_t size_variable(int index, const char *name);

int64_t size_add(int64_t a, int64_t b);
int64_t size_sub(int64_t a, int64_t b);
int64_t size_mul(int64_t a, int64_t b);

/* As Python's `//` and `%`, which round down. */
int64_t size_div(int64_t a, int64_t divisor);
int64_t size_mod(int64_t a, int64_t divisor);
int64_t size_ceil_div(int64_t a, int64_t divisor); /* for a positive divisor */

/* The greater of two is their sum less this. trace/sizes.h has both, and avoids such formulas if it can. */
int64_t size_min(int64_t a, int64_t b);

/* Whether the formulas alone show that `divisor` divides `a`. */
bool size_divides(int64_t divisor, int64_t a);

/* The plain number that a formula adds to its other terms; for a plain number, itself. */
int64_t size_constant_term(int64_t size);

/* The sum of the terms that have positive coefficients. */
int64_t size_positive_part(int64_t size);

/* Whether a size is negative, zero or positive once all named sizes are large: -1, 0 or 1. The terms of the
 * highest degree decide.  */
int size_eventual_sign(int64_t size);

/* Walking a formula: each is a variable, or one operation on two smaller sizes. */

typedef struct size_formula {
    size_operation operation;
    int64_t a, b;     /* a variable has its index in `a` */
    const char *name; /* of a variable */
} size_formula;

size_formula size_formula_of(int64_t named);

/* Any operation but SIZE_VARIABLE. */
int64_t size_combine(size_operation operation, int64_t a, int64_t b);

/* What a size comes to, given a plain number for each variable. It never fails. */
int64_t size_at(int64_t size, const int64_t *numbers);

/* The same, given a size of either kind for each variable. */
int64_t size_substituted(int64_t size, const int64_t *replacements);

/* Sets the entry of each variable that the size mentions. */
void size_mark_variables(int64_t size, bool *mentioned);

/* As the trace language writes it. */
const char *size_text(int64_t size);
