/* The routine that calls a function of the user's. It finds that function by name: in runtime/externs.c while
 * the compiler is there, and in a table of its own in a compiled library. */
#pragma once

#include "fulgurite/array.h"

/* A routine's first operand. `words` holds each tensor's dtype, the bytes of an element, its rank and its
 * sizes; and then the name's letters. */
typedef struct extern_call {
    int64_t input_count, result_count;
    int64_t words[];
} extern_call;

/* inputs... -> results..., i32 status, scratch for an fg_array for each of those tensors. */
void routine_extern(void *const *data);

int call_extern_named(const char *name, const fg_array *inputs, const fg_array *results);
