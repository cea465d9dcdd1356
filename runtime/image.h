/* A schedule as one run of bytes, with no address in it: the struct with its pointers cleared, then each
 * table. The JIT, the disk cache and compiled libraries all keep schedules so. Every target has the same
 * layout of structs, so an image made here is read there. */
#pragma once

#include "runtime/schedule.h"

enum { IMAGE_ALIGNMENT = 64 }; /* of each table, counted from the image's start */

static inline size_t image_padded(size_t bytes) {
    return (bytes + IMAGE_ALIGNMENT - 1) / IMAGE_ALIGNMENT * IMAGE_ALIGNMENT;
}

/* The schedule points into `image`. */
static inline schedule image_open(const void *image, schedule_function *const *functions) {
    schedule opened = *(const schedule *)image;
    const char *next = (const char *)image + image_padded(sizeof opened);
#define POINT(type, table, count)                                                                            \
    opened.table = (const void *)next;                                                                       \
    next += image_padded((size_t)opened.count * sizeof *opened.table);
    SCHEDULE_TABLES(POINT)
#undef POINT
    opened.functions = functions;
    return opened;
}
