/* Prints a trace of any stage as a program of the trace language, which parses back to the same trace.
 * What a trace does not itself hold, such as flags and kernels, comes through hooks and prints as comments.
 */
#pragma once

#include "trace/trace.h"

/* Any hook may be NULL, or return NULL. None is asked about a nested trace. */
typedef struct print_hooks {
    /* Words to follow the type of `x` in its line's comment. */
    const char *(*describe)(void *context, const value *x);

    /* Lines of comment, without their `#`, to go before `n`; or before the return, if `n` is NULL. */
    const char *(*introduce)(void *context, const node *n);

    void *context;

    /* For a trace with no writes: a constant and the views that spread it out print as one `full`. */
    bool folds_constants;
} print_hooks;

typedef struct listing_line {
    int indent;                 /* in levels */
    const char *code, *comment; /* either may be empty */
    const node *node;           /* the node that the line applies, or NULL */
    const value *parameter;     /* the parameter that it declares, or NULL */
    bool nested;                /* it is a line of a nested function */
    bool folded;                /* it is a `full` that stands for its node and that node's operands */
} listing_line;

typedef struct listing {
    VECTOR(listing_line) lines;
    const char **names; /* by id: the user's, made unique, or else made up */
} listing;

listing list_trace(const trace *source, const print_hooks *hooks); /* `hooks` may be NULL */

enum { COMMENT_COLUMN = 56 };

/* Without a newline. A comment that follows code starts at `comment_column`, or later. */
const char *listing_line_text(const listing_line *line, int comment_column);
const char *listing_text(const listing *printed);

const char *print_trace(const trace *source, const print_hooks *hooks);

const char *location_text(fg_location where); /* "model.c:12", without the folders */
