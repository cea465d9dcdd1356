/* The op that calls a function of the user's: runtime/externs.h. */
#pragma once

#include "runtime/externs.h"
#include "trace/op.h"

extern const op_group externs_ops;

/* The results have the types of `like`. */
values call_extern(const extern_entry *called, values inputs, values like);

/* The function that a node of primitives calls, or NULL. */
const extern_entry *extern_called_by(const node *n);
