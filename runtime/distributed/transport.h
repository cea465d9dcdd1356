/* What fulgurite needs of a library that moves data between ranks. A transport is built apart from the rest,
 * and calls nothing of it. */
#pragma once

#include "fulgurite/distributed.h"

typedef enum collective_kind {
    COLLECTIVE_ALL_REDUCE, /* sums; every rank gets the same bits */
    COLLECTIVE_BROADCAST,
    COLLECTIVE_ALL_GATHER,     /* `data` has a part for each rank, and this rank's is filled in */
    COLLECTIVE_REDUCE_SCATTER, /* likewise with all filled in; the sum of this rank's parts becomes the first
                                */
    COLLECTIVE_KIND_COUNT,
} collective_kind;

/* It works in place. Only i32, i64, f32 and f64 are summed. */
typedef struct collective {
    collective_kind kind;
    fg_dtype dtype;
    void *data;
    int count; /* of elements; of one part, if there are parts */
    int root;
} collective;

/* Any thread may call these, but only one at a time. Each gives NULL, or else a message that says what went
 * wrong, after which the transport touches the data of no collective. */
struct fg_transport {
    const char *version; /* FULGURITE_VERSION */
    const char *(*open)(int *rank, int *rank_count);

    /* All ranks start the same collectives in the same order. */
    const char *(*start)(const collective *started, void **request);

    /* Does what work it can for all requests without waiting. A request that is done is forgotten. */
    const char *(*poll)(void *request, bool *done);

    void (*close)(void);
};
