/* Your own C function as an op, inside a compiled function or a library. docs/extern.md is the guide. */
#ifndef FULGURITE_EXTERN_H
#define FULGURITE_EXTERN_H

#include "fulgurite/array.h"
#include "fulgurite/trace.h"

/* Calls `forward` on `inputs` whenever the compiled code runs. It gives a result with the dtype and shape of
 * each of `like`, whose elements do not matter. Both are a tensor or a list of them.
 *
 * `backward` may be NULL. Its inputs are the op's inputs, then its results, then a cotangent for each result.
 * Its results are a gradient for each of the op's inputs.
 *
 * Write the two functions' own names here: a compiled library calls them by those. */
#define fg_extern(forward, backward, inputs, like)                                                           \
    fg_apply_extern(FG_HERE, #forward, forward, #backward, backward, FG_ARG(inputs), FG_ARG(like))

FG_API fg_proxy_list fg_apply_extern(fg_location where, const char *name, fg_extern_function *forward,
                                     const char *backward_name, fg_extern_function *backward, fg_arg inputs,
                                     fg_arg like);

#endif
