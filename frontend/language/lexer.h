/* Python's tokens, one logical line at a time. Brackets and backslashes join lines; comments and blank
 * lines vanish. The parser gets a whole line at once, so it can look as far ahead as it likes. */
#pragma once

#include "frontend/language/source.h"

/* Of brackets, operators and blocks together. It bounds the parser's recursion. */
enum { MAX_NESTING = 200 };

/* Functions that each call the one before twice would otherwise take for ever to read. */
enum { MAX_BYTES_READ_AGAIN = 1 << 26 };

typedef enum token_kind { TOKEN_END, TOKEN_NAME, TOKEN_NUMBER, TOKEN_STRING, TOKEN_SYMBOL } token_kind;

typedef struct token {
    token_kind kind;
    int depth; /* the brackets around it; a bracket is outside itself */
    span span;
} token;

/* Measured twice, as Python does, to notice when the width of a tab would decide what a program means. */
typedef struct indentation {
    int columns, characters;
} indentation;

typedef struct lexer {
    source program;
    const char *unread;
    int line;

    /* The logical line: it ends with TOKEN_END, and has nothing else only at the end of the file. */
    VECTOR(token) tokens;
    indentation indent;
    const token *next;

    span blamed;              /* what a failure quotes */
    int64_t bytes_read_again; /* of functions, at their calls */
} lexer;

void lexer_begin(lexer *in, source program); /* reads the first line */
void lexer_next_line(lexer *in);

static inline bool lexer_finished(const lexer *in) {
    return in->tokens.count == 1;
}

bool token_is(const token *t, const char *spelling);
const char *token_string(lexer *in, const token *t); /* with its escapes resolved */

const token *closing_bracket(const token *open);

/* Steps over the next token if it is spelled so. */
bool accept_token(lexer *in, const char *spelling);

/* From `first` to the last token taken. */
span span_since(const lexer *in, const token *first);

/* Makes `at` the current origin: what new nodes record, and what a failure points at. */
void blame(lexer *in, span at);

#define REFUSE(in, at, ...) (blame(in, at), fail(FG_ERROR_SYNTAX, __VA_ARGS__))
