/* What an expression evaluates to, and Python's operators on it. An operator on numbers computes; on a
 * tensor it applies the op that PyTorch would. Lists and tuples are one kind. */
#pragma once

#include "trace/op.h"

enum { MAX_LIST_DEPTH = 2 * MAX_RANK, MAX_LIST_ITEMS = 1 << 22 };

__extension__ typedef __int128 wide_integer;

/* An op's arg, but wider: a list may mix tensors with anything, and an int has room for 2**63 - 1 or
 * 1 / 10**30, since Python's do not overflow. */
typedef struct object {
    arg arg;              /* a list has the kind ARG_LIST, and a count */
    wide_integer integer; /* of an int or a bool, exactly */
    value *computed;      /* of a float that comes from named sizes: an f64[] that holds it */
    const struct object *items;
    const struct definition *function; /* if the kind is ARG_TRACE: see functions.h */
    int depth, weight;                 /* of a list: how deep it nests, and its items at all depths */
} object;

object object_of(arg given);
object object_number(const char *literal);
object object_list(const object *items, int count); /* keeps `items` */

arg object_arg(object x); /* refuses what does not fit in one */

/* For a call. A float that comes from named sizes becomes a 0-dim tensor, of the dtype that a float would be
 * given beside the first tensor there. */
const object *with_computed_floats_cast(const object *arguments, int count);

values object_tensors(object returned); /* what a function returns: None, a tensor, or a tuple of them */

static inline bool object_is_list(object x) {
    return x.arg.kind == ARG_LIST;
}

const char *object_description(object x); /* "a tensor f32[2]", "a tuple of 3" */
const char *object_advice(object x);      /* to end a message with, where `x` should have been a tensor */

object object_call(const char *name, const arg *args, int count); /* a tensor or a tuple */
object object_of_results(values results);
object object_negate(object x);
object object_operate(const char *symbol, object left, object right); /* + - * / // % @ ** */
