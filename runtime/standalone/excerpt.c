#include "runtime/standalone/excerpt.h"

#include <stdlib.h>
#include <string.h>

static bool is_among(char c, const char *set) {
    return c && strchr(set, c);
}

excerpt excerpt_take(excerpt *rest) {
    static const char separators[] = " \t\r\n,:";
    while (rest->at < rest->end && is_among(*rest->at, separators))
        rest->at++;
    const char *start = rest->at;
    bool quoted = false, escaped = false;
    for (int64_t depth = 0; rest->at < rest->end; rest->at++) {
        char c = *rest->at;
        if (!quoted && !depth && is_among(c, separators))
            break;
        depth += quoted ? 0 : is_among(c, "[{") - is_among(c, "]}");
        quoted ^= c == '"' && !escaped;
        escaped = c == '\\' && !escaped;
    }
    return (excerpt){start, rest->at};
}

excerpt excerpt_inside(excerpt whole, const char *brackets) {
    bool is_enclosed = whole.end - whole.at >= 2 && *whole.at == brackets[0] && whole.end[-1] == brackets[1];
    return is_enclosed ? (excerpt){whole.at + 1, whole.end - 1} : (excerpt){whole.end, whole.end};
}

int64_t excerpt_take_size(excerpt *rest) {
    excerpt digits = excerpt_take(rest);
    int64_t size = digits.at < digits.end ? 0 : -1;
    for (; size >= 0 && digits.at < digits.end; digits.at++)
        size =
            is_among(*digits.at, "0123456789") && size < INT64_MAX / 10 ? size * 10 + (*digits.at - '0') : -1;
    return size;
}

/* The number in the next \uXXXX, or 0. */
static unsigned take_code_unit(excerpt *rest) {
    enum { ESCAPE_BYTES = 6 };
    if (rest->end - rest->at < ESCAPE_BYTES || memcmp(rest->at, "\\u", 2) != 0)
        return 0;
    char digits[] = {rest->at[2], rest->at[3], rest->at[4], rest->at[5], 0};
    rest->at += ESCAPE_BYTES;
    return (unsigned)strtoul(digits, NULL, 16);
}

/* Takes an escape, and gives the count of its bytes in UTF-8; 0 if it is malformed. */
static int take_escape(excerpt *rest, char *bytes) {
    static const char letters[] = "\"\\/bfnrt", meanings[] = "\"\\/\b\f\n\r\t";
    if (rest->end - rest->at >= 2 && is_among(rest->at[1], letters)) {
        *bytes = meanings[strchr(letters, rest->at[1]) - letters];
        rest->at += 2;
        return 1;
    }
    unsigned code = take_code_unit(rest);
    if (code >= 0xd800 && code < 0xdc00) // the first half of a surrogate pair; each half has ten bits
        code = 0x10000 + ((code & 0x3ff) << 10) + (take_code_unit(rest) & 0x3ff);
    int count = (code > 0) + (code > 0x7f) + (code > 0x7ff) + (code > 0xffff);
    for (int i = count - 1; i > 0; i--, code >>= 6)
        bytes[i] = (char)(0x80 | (code & 0x3f));
    *bytes = (char)(count > 1 ? 0xff00U >> count | code : code); // as many leading ones as there are bytes
    return count;
}

/* Takes `wanted` from the start of a string's contents. */
static bool take_text(excerpt *rest, const char *wanted) {
    while (*wanted && rest->at < rest->end) {
        if (*rest->at != '\\') {
            if (*rest->at++ != *wanted++)
                return false;
            continue;
        }
        char bytes[4];
        int count = take_escape(rest, bytes);
        if (!count || strncmp(wanted, bytes, (size_t)count) != 0)
            return false;
        wanted += count;
    }
    return !*wanted;
}

bool excerpt_says(excerpt found, const char *start, const char *rest) {
    excerpt contents = excerpt_inside(found, "\"\"");
    return take_text(&contents, start) && take_text(&contents, rest) && excerpt_is_empty(contents);
}

excerpt excerpt_member(excerpt object, const char *start, const char *rest) {
    excerpt members = excerpt_inside(object, "{}");
    while (members.at < members.end) {
        bool is_wanted = excerpt_says(excerpt_take(&members), start, rest);
        excerpt found = excerpt_take(&members);
        if (is_wanted)
            return found;
    }
    return members;
}
