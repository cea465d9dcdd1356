/* Expressions. There is no syntax tree: each is evaluated as it is read, and its ops are applied to the
 * current trace, in Python's order. */
#pragma once

#include "frontend/language/lexer.h"
#include "frontend/language/object.h"
#include "frontend/language/sizes.h"
#include "runtime/dictionary.h"

typedef struct parser {
    lexer *in;
    dictionary names;           /* of the function being read: each has an `object` */
    const struct parser *outer; /* the function around it, if it may use that one's names */
    size_names *sizes;          /* which every function of the program sees */
    int nesting;
    bool returned;
    object result;
} parser;

const object *find_name(const parser *p, const char *name); /* NULL if it is not bound */

/* Brackets every recursion of the parser, to refuse what goes past MAX_NESTING. */
void enter_nesting(parser *p);
void leave_nesting(parser *p);

object parse_expression(parser *p);

/* One expression, or several with commas: a tuple. */
object parse_expressions(parser *p);
