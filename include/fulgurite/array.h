/* What a function that is given to fg_extern works on. A program that only links a compiled library includes
 * this to define such a function, and needs nothing else of fulgurite. */
#ifndef FULGURITE_ARRAY_H
#define FULGURITE_ARRAY_H

#include "fulgurite/base.h"

/* A tensor's elements, dense and in row-major order. */
typedef struct fg_array {
    void *data;
    int64_t count; /* of elements */
    const int64_t *sizes;
    int rank;
    fg_dtype dtype;
} fg_array;

/* Fills `results`, which start as zeros, from `inputs`, which it must not write. It returns 0; anything else
 * fails the call, which has then changed nothing.
 *
 * The results must depend on the inputs alone, since a call whose results are unused or already known may be
 * left out. It may run on any thread, on several at once, and in a call that is going to fail. */
typedef int fg_extern_function(const fg_array *inputs, const fg_array *results);

#endif
