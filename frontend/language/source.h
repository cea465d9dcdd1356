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

/* The parser quotes the line at fault, but the passes and compiled code know only its number. These take a
 * message that may start "FILE:LINE: OP: ". */
const char *cited_file(const char *message); /* NULL if it cites none */
const char *with_quotation(const char *message, const source *program);

static inline span span_joined(span first, span last) {
    return (span){first.start, last.end, first.line};
}

const char *span_text(span at);

/* `at` on one line, and cut short if it is long: for use inside a sentence. */
const char *span_summary(span at);
