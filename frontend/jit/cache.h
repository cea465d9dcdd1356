/* A function is a recipe and a cache of its specializations, the most recently used first. */
#pragma once

#include "frontend/jit/specialization.h"

/* A specialization that matches a call, and the call's tensors. */
typedef struct binding {
    specialization *specialization;
    fg_tensor **slots; /* by slot of its program: the parameters, borrowed, and NULL for the rest */
    int64_t *sizes;    /* its named sizes in this call, or NULL if it has none */
} binding;

/* Traces the function if it must. On success the caller ends the binding. */
fg_status function_bind(fg_function *function, const request *call, binding *found);
void binding_end(binding *found);

/* Traces the function into the current arena, and neither checks nor caches the trace. */
fg_status function_capture(fg_function *function, const request *call, signature *made);

/* A function with the same recipe, which always uses the JIT. Its cache starts empty, and evicts nothing. The
 * original must outlive it. */
fg_function *function_copy(const fg_function *original);

/* For the library's own small functions: keeps it out of the log, and gives no size of it a name. */
void function_silence(fg_function *function);
bool function_is_silent(const fg_function *function);
