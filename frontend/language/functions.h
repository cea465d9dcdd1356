/* Functions that are defined inside the program. Their parameters need no types, so one is not read where it
 * is defined, but again each time that it is used. As in Python, it then sees the names around it as they are
 * at that time. */
#pragma once

#include "frontend/language/expression.h"

/* Takes the `def` that the lexer has just passed, and skips the rest of it. */
void define_function(parser *p);

/* A call whose arguments have their keywords. It may be of such a function, or pass some to an op. */
object call_by_name(parser *p, const char *name, const object *arguments, int count);

/* The parser's own, for this file. */
trace *parse_closed_function(lexer *in, size_names *sizes,
                             int nesting); /* what follows `def`; it sees no names but its own */
void parse_function_body(parser *p);       /* what follows the parameters */
void bind_name(parser *p, const char *name, object meaning);
