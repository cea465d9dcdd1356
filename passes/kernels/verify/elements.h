/* The set of elements that an access touches, and whether two such sets meet. */
#pragma once

#include "passes/kernels/verify/calls.h"

/* After the loops comes one more term, for a computed index or the length of a routine's operand. */
enum { TERM_COUNT = MAX_LOOPS + 1 };

/* offset + the sum of strides[t] * i, for each term t and any i below extents[t] */
typedef struct element_set {
    int64_t offset, strides[TERM_COUNT], extents[TERM_COUNT];
} element_set;

/* A computed index counts as taking every value below its limit. */
element_set elements_of_access(const call *c, const access *a);

/* Both ends are included, so it is empty if `last` is below `first`. */
typedef struct element_range {
    int64_t first, last;
} element_range;

element_range range_of_set(const element_set *s);

/* These are true only if they are sure. A search that is given up makes them false. */

bool set_lacks_element(const element_set *s, int64_t element);
bool sets_meet(const element_set *a, const element_set *b);

/* Whether they meet at two different steps of loop `l`, which they share. */
bool sets_meet_across(const element_set *a, const element_set *b, int l);
