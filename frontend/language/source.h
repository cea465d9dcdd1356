/* The text of a program, and quotations from it for error messages. */
#pragma once

#include "runtime/arena.h"

enum { MAX_PROGRAM_BYTES = 256 << 20 };

typedef struct source {
    const char *file;
    const char *text; /* without a byte-order mark; every line ends in "\n" alone */
} source;

/* A stretch of a source's text. */
typedef struct span {
    const char *start, *end;
    int line; /* of `start` */
} span;

source source_read(const char *path);
source source_of(const char *file, const char *bytes, size_t count);

/* The first line of `at`, and under it a caret that marks `at`. */
const char *source_quote(const source *program, span at);

/* Line number `line`, narrowed to its one call of `op` if it has just one. `start` is NULL past the end. */
span source_find(const source *program, int line, const char *op);

static inline span span_joined(span first, span last) {
    return (span){first.start, last.end, first.line};
}

const char *span_text(span at);

/* `at` on one line, and cut short if it is long: for use inside a sentence. */
const char *span_summary(span at);
