/* The two files that follow from the op table: the header of macros and the reference. Each begins with text
 * that is written by hand, up to a marker. `cmake --build build --target op_files` writes the rest. */
#pragma once

#include "trace/op.h"

typedef struct op_file {
    const char *path;
    const char *present, *due; /* what it holds, and what it should */
} op_file;

op_file op_header(void);
op_file op_reference(void);

static inline bool op_is_public(const op *row) {
    return !(row->flags & OP_INTERNAL);
}

/* "fg_sum" */
const char *op_macro_name(const op *row);
