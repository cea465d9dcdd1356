/* Syntax highlighting of printed traces, for terminals and for pages. */
#pragma once

#include "trace/print.h"

typedef enum shade {
    SHADE_PLAIN,
    SHADE_KEYWORD,
    SHADE_CONSTANT,
    SHADE_STRING,
    SHADE_OP,
    SHADE_BACKWARD_OP,
    SHADE_COMMENT,
    SHADE_HEADING, /* a comment that has a line to itself */
} shade;

typedef void painter(text *out, shade kind, const char *piece);

/* Paints what listing_line_text gives, piece by piece. */
void highlight_line(text *out, const listing_line *line, int comment_column, painter *paint);

/* With escape codes for only the eight basic colours, so that the user's theme decides what is legible. */
const char *listing_in_color(const listing *printed);
