#include "frontend/inspect/color.h"

#include "trace/spelling.h"

#include <string.h>

/* The parameters of the terminal's "select graphic rendition". */
enum color { PLAIN = 0, FAINT = 2, GREEN = 32, YELLOW = 33, BLUE = 34, MAGENTA = 35, CYAN = 36 };

static void paint(text *out, enum color shade, const char *start, size_t length) {
    if (shade == PLAIN)
        append(out, "%.*s", (int)length, start);
    else
        append(out, "\033[%dm%.*s\033[0m", shade, (int)length, start);
}

/* The length and colour of the token at `start`. An op's colour tells forward from backward. */
static size_t scan(const char *start, const node *n, enum color *shade) {
    size_t length = name_length(start);
    arg constant;
    if (length) {
        const char *name = format("%.*s", (int)length, start);
        *shade = start[length] == '('              ? (n && n->backward ? YELLOW : BLUE)
                 : named_constant(name, &constant) ? CYAN
                 : is_keyword(name)                ? MAGENTA
                                                   : PLAIN;
    } else if (*start == '"') {
        *shade = GREEN;
        for (length = 1; start[length++] != '"';)
            length += start[length - 1] == '\\';
    } else if (*start == '#') {
        *shade = FAINT;
        length = strlen(start);
    } else {
        bool number = *start >= '0' && *start <= '9';
        *shade = number ? CYAN : PLAIN;
        length = number ? strspn(start, "0123456789.e+-") : 1;
    }
    return length;
}

const char *listing_in_color(const listing *printed) {
    text out = {0};
    EACH (line, printed->lines) {
        for (const char *c = listing_line_text(line); *c;) {
            enum color shade = PLAIN;
            size_t length = scan(c, line->node, &shade);
            paint(&out, *line->code || *c != '#' ? shade : GREEN, c, length); // whole-line comments are headings
            c += length;
        }
        append(&out, "\n");
    }
    return out.at;
}
