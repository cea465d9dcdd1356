#include "frontend/language/lexer.h"

#include "trace/spelling.h"

#include <stdlib.h>
#include <string.h>

enum { TAB_COLUMNS = 8, LAST_CODE_POINT = 0x10ffff };

void blame(lexer *in, span at) {
    in->blamed = at;
    current_origin = (origin){.location = {in->program.file, at.line}};
}

static span unread_span(const lexer *in, size_t length) {
    return (span){in->unread, in->unread + length, in->line};
}

static bool is_digit(char c) {
    return c >= '0' && c <= '9';
}

static bool is_quote(char c) {
    return c == '"' || c == '\'';
}

/* Takes all that may belong to a number. Whether it is one is decided when it is evaluated. */
static size_t number_length(const char *start) {
    bool hexadecimal = start[0] == '0' && (start[1] == 'x' || start[1] == 'X');
    const char *c = start;
    while (is_digit(*c) || *c == '.' || ((unsigned char)*c < 0x80 && name_length(c)) ||
           (!hexadecimal && (*c == '+' || *c == '-') && (c[-1] == 'e' || c[-1] == 'E')))
        c++;
    return (size_t)(c - start);
}

static size_t quote_length(const char *quote) {
    return quote[1] == quote[0] && quote[2] == quote[0] ? 3 : 1;
}

static size_t string_length(lexer *in, const char *quote) {
    size_t quotes = quote_length(quote);
    const char *c = quote + quotes;
    for (; strncmp(c, quote, quotes) != 0; c += *c == '\\' ? 2 : 1)
        if (!*c || (*c == '\n' && quotes == 1))
            REFUSE(in, unread_span(in, 1), "this string is never closed");
    return (size_t)(c + quotes - in->unread);
}

static size_t symbol_length(lexer *in) {
    static const char *const long_symbols[] = {"**=", "//=", "**", "//", "->", "==", "!=", "<=", ">=",
                                               "<<",  ">>",  "+=", "-=", "*=", "/=", "@=", "%=", ":="};
    const char *c = in->unread;
    for (int i = 0; i < LENGTH(long_symbols); i++)
        if (*c == *long_symbols[i] && strncmp(c, long_symbols[i], strlen(long_symbols[i])) == 0)
            return strlen(long_symbols[i]);
    if (strchr("()[]{},:;.=+-*/@%<>&|^~", *c))
        return 1;

    uint32_t code = 0;
    size_t length = utf8_decode(c, &code);
    if (!length)
        REFUSE(in, unread_span(in, 1), "the byte 0x%02x is not UTF-8; save the file as UTF-8", *c & 0xff);
    span stray = unread_span(in, length);
    REFUSE(in, stray, "the character '%s' (U+%04X) has no meaning here%s", span_summary(stray), code,
           length > 1 ? "; retype it in plain ASCII" : "");
}

static token scan_token(lexer *in) {
    const char *c = in->unread;
    size_t name = name_length(c);
    if (name <= 2 && strspn(c, "rRuUbBfF") == name && is_quote(c[name]))
        return (token){.kind = TOKEN_STRING, .span = unread_span(in, string_length(in, c + name))};
    if (name)
        return (token){.kind = TOKEN_NAME, .span = unread_span(in, name)};
    if (is_digit(*c) || (*c == '.' && is_digit(c[1])))
        return (token){.kind = TOKEN_NUMBER, .span = unread_span(in, number_length(c))};
    return (token){.kind = TOKEN_SYMBOL, .span = unread_span(in, symbol_length(in))};
}

static void skip_to(lexer *in, const char *end) {
    for (; in->unread < end; in->unread++)
        in->line += *in->unread == '\n';
}

/* Skips to the next token, or to the end of the logical line. */
static void skip_space(lexer *in, bool in_brackets) {
    for (;;) {
        const char *c = in->unread;
        if (*c == '#')
            skip_to(in, strchr(c, '\n'));
        else if (*c == '\\' && c[1 + strspn(c + 1, " \t")] == '\n')
            skip_to(in, strchr(c, '\n') + 1);
        else if (*c == ' ' || *c == '\t' || *c == '\f' || (*c == '\n' && in_brackets))
            skip_to(in, c + 1);
        else
            return;
    }
}

/* Passes blank lines, and measures the first that is not. */
static indentation skip_indentation(lexer *in) {
    for (;; skip_to(in, in->unread + 1)) {
        indentation indent = {0};
        for (const char *c = in->unread; *c == ' ' || *c == '\t'; c++) {
            indent.columns += *c == '\t' ? TAB_COLUMNS - indent.columns % TAB_COLUMNS : 1;
            indent.characters++;
            if (indent.columns > MAX_PROGRAM_BYTES)
                break;
        }
        skip_space(in, false);
        if (*in->unread != '\n')
            return indent;
    }
}

typedef struct brackets {
    span open[MAX_NESTING];
    int depth;
} brackets;

static void match_bracket(lexer *in, brackets *around, token *t) {
    static const char opening[] = "([{", closing[] = ")]}";
    char c = *t->span.start;
    t->depth = around->depth;
    if (strchr(opening, c)) {
        blame(in, t->span);
        REQUIRE(around->depth < MAX_NESTING, FG_ERROR_LIMIT,
                "brackets may nest at most %d deep; give the inner parts names", MAX_NESTING);
        around->open[around->depth++] = t->span;
    } else if (strchr(closing, c)) {
        if (!around->depth)
            REFUSE(in, t->span, "this '%c' closes nothing", c);
        span open = around->open[t->depth = --around->depth];
        if (*open.start != opening[strchr(closing, c) - closing])
            REFUSE(in, t->span, "this '%c' does not match the '%c' on line %d", c, *open.start, open.line);
    }
}

void lexer_next_line(lexer *in) {
    brackets around;
    around.depth = 0;
    in->tokens.count = 0;
    in->indent = skip_indentation(in);
    while (*in->unread && *in->unread != '\n') {
        token t = scan_token(in);
        match_bracket(in, &around, &t);
        PUSH(in->tokens, t);
        skip_to(in, t.span.end);
        skip_space(in, around.depth > 0);
    }
    if (around.depth) {
        span open = around.open[around.depth - 1];
        REFUSE(in, open, "this '%c' is never closed", *open.start);
    }
    PUSH(in->tokens, (token){.kind = TOKEN_END, .span = unread_span(in, 0)});
    in->next = in->tokens.at;
}

void lexer_begin(lexer *in, source program) {
    *in = (lexer){.program = program, .unread = program.text, .line = 1};
    lexer_next_line(in);
}

bool token_is(const token *t, const char *spelling) {
    size_t length = (size_t)(t->span.end - t->span.start);
    return strlen(spelling) == length && memcmp(t->span.start, spelling, length) == 0;
}

const token *closing_bracket(const token *open) {
    const token *t = open + 1;
    while (t->depth > open->depth)
        t++;
    return t;
}

bool accept_token(lexer *in, const char *spelling) {
    bool found = token_is(in->next, spelling);
    in->next += found;
    return found;
}

span span_since(const lexer *in, const token *first) {
    return span_joined(first->span, in->next[-1].span);
}

/* An escape that gives a character by its number. Returns what follows it. */
static const char *read_code(lexer *in, const token *t, const char *escape, text *out) {
    bool octal = is_digit(*escape);
    const char *start = escape + !octal;
    size_t wanted = octal ? 3 : *escape == 'x' ? 2 : *escape == 'u' ? 4 : 8;
    char digits[9] = {0};
    while (strlen(digits) < wanted && strchr(octal ? "01234567" : "0123456789abcdefABCDEF", *start))
        digits[strlen(digits)] = *start++;
    unsigned long code = strtoul(digits, NULL, octal ? 8 : 16);
    if ((!octal && strlen(digits) < wanted) || code == 0 || code > LAST_CODE_POINT)
        REFUSE(in, t->span, "the escape \\%.*s is not a character that a string can hold",
               (int)(start - escape), escape);
    utf8_append(out, (uint32_t)code);
    return start;
}

static const char *read_escape(lexer *in, const token *t, const char *escape, text *out) {
    static const char letters[] = "\\'\"abfnrtv", meanings[] = "\\'\"\a\b\f\n\r\t\v";
    if (strchr("01234567xuU", *escape))
        return read_code(in, t, escape, out);
    if (strchr(letters, *escape))
        append(out, "%c", meanings[strchr(letters, *escape) - letters]);
    else if (*escape != '\n')
        append(out, "\\%c", *escape);
    return escape + 1;
}

const char *token_string(lexer *in, const token *t) {
    size_t prefix = strcspn(t->span.start, "\"'");
    if (strspn(t->span.start, "rRuU") < prefix)
        REFUSE(in, t->span, "only plain strings are part of the language; drop the prefix");
    bool raw = strcspn(t->span.start, "rR\"'") < prefix;
    size_t quotes = quote_length(t->span.start + prefix);

    text out = empty_text();
    for (const char *c = t->span.start + prefix + quotes; c < t->span.end - quotes;)
        if (*c == '\\' && !raw)
            c = read_escape(in, t, c + 1, &out);
        else
            append(&out, "%c", *c++);
    return out.at;
}
