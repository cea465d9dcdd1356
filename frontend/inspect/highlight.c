#include "frontend/inspect/highlight.h"

#include "trace/spelling.h"

#include <string.h>

static shade shade_of_name(const char *start, size_t length, const node *n) {
    if (start[length] == '(')
        return n && n->backward ? SHADE_BACKWARD_OP : SHADE_OP;
    arg constant;
    const char *name = format("%.*s", (int)length, start);
    return named_constant(name, &constant) ? SHADE_CONSTANT : is_keyword(name) ? SHADE_KEYWORD : SHADE_PLAIN;
}

/* The length and shade of the token at `start`. The printer wrote it, so it is well formed. */
static size_t scan(const char *start, const node *n, shade *kind) {
    size_t length = name_length(start);
    if (length) {
        *kind = shade_of_name(start, length, n);
    } else if (*start == '"') {
        *kind = SHADE_STRING;
        for (length = 1; start[length++] != '"';)
            length += start[length - 1] == '\\';
    } else {
        bool number = *start >= '0' && *start <= '9';
        *kind = number ? SHADE_CONSTANT : SHADE_PLAIN;
        length = number ? strspn(start, "0123456789.e+-") : 1;
    }
    return length;
}

void highlight_line(text *out, const listing_line *line, int comment_column, painter *paint) {
    const char *whole = listing_line_text(line, comment_column), *code_end = whole + strspn(whole, " ");
    code_end += strlen(line->code);
    for (const char *c = whole; c < code_end;) {
        shade kind = SHADE_PLAIN;
        size_t length = scan(c, line->node, &kind);
        paint(out, kind, format("%.*s", (int)length, c));
        c += length;
    }
    if (*code_end)
        paint(out, *line->code ? SHADE_COMMENT : SHADE_HEADING, code_end);
}

static void paint_for_terminal(text *out, shade kind, const char *piece) {
    static const char *const renditions[] = {
        [SHADE_KEYWORD] = "35",     [SHADE_CONSTANT] = "36", [SHADE_STRING] = "32", [SHADE_OP] = "34",
        [SHADE_BACKWARD_OP] = "33", [SHADE_COMMENT] = "2",   [SHADE_HEADING] = "1"};
    if (kind == SHADE_PLAIN)
        append(out, "%s", piece);
    else
        append(out, "\033[%sm%s\033[0m", renditions[kind], piece);
}

const char *listing_in_color(const listing *printed) {
    text out = {0};
    EACH (line, printed->lines) {
        highlight_line(&out, line, COMMENT_COLUMN, paint_for_terminal);
        append(&out, "\n");
    }
    return out.at;
}
