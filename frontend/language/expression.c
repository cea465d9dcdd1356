/* A recursive descent, no deeper than MAX_NESTING. */
#include "frontend/language/expression.h"

#include "frontend/language/advice.h"
#include "frontend/language/functions.h"
#include "trace/spelling.h"

#include <string.h>

typedef VECTOR(object) objects;

void enter_nesting(parser *p) {
    blame(p->in, p->in->next->span);
    REQUIRE(++p->nesting <= MAX_NESTING, FG_ERROR_LIMIT,
            "expressions and blocks may nest at most %d deep; give the inner parts names", MAX_NESTING);
}

void leave_nesting(parser *p) {
    p->nesting--;
}

const object *find_name(const parser *p, const char *name) {
    const object *found = NULL;
    for (; p && !found; p = p->outer)
        found = dictionary_get(&p->names, name);
    return found;
}

/* What no op could take is refused here, so that the message points at the argument. */
static object parse_argument(parser *p, bool is_for_op) {
    const token *first = p->in->next;
    object item = parse_expression(p);
    blame(p->in, span_since(p->in, first));
    if (is_for_op && !item.function)
        object_arg(item);
    return item;
}

static bool ends_list(const token *t) {
    return t->kind == TOKEN_END || (t->kind == TOKEN_SYMBOL && strchr(")];=", *t->span.start));
}

/* The rest of a list, after `items`. A comma may trail. */
static object finish_list(parser *p, const token *first, objects items) {
    while ((!items.count || accept_token(p->in, ",")) && !ends_list(p->in->next)) {
        object item = parse_expression(p);
        PUSH(items, item);
    }
    blame(p->in, span_since(p->in, first));
    return object_list(items.at, items.count);
}

object parse_expressions(parser *p) {
    const token *first = p->in->next;
    object only = parse_expression(p);
    if (!token_is(p->in->next, ","))
        return only;
    objects items = {0};
    PUSH(items, only);
    return finish_list(p, first, items);
}

static object parse_call(parser *p) {
    lexer *in = p->in;
    const token *name = in->next;
    if (token_is(name, "no_grad") || token_is(name, "enable_grad") || token_is(name, "autocast"))
        REFUSE(in, name->span, "%s opens a block; write `with %s:`", span_text(name->span),
               span_summary(span_joined(name->span, closing_bracket(name + 1)->span)));
    in->next += 2;

    const object *callee = find_name(p, span_text(name->span));
    objects given = {0};
    while (!token_is(in->next, ")")) {
        const token *first = in->next;
        bool has_keyword = first->kind == TOKEN_NAME && token_is(first + 1, "=");
        in->next += has_keyword ? 2 : 0;
        object argument = parse_argument(p, !callee || !callee->function);
        if (!has_keyword && given.count && given.at[given.count - 1].arg.keyword)
            REFUSE(in, span_since(in, first),
                   "this argument follows one with a keyword, so it needs one too");
        argument.arg.keyword = has_keyword ? span_text(first->span) : NULL;
        PUSH(given, argument);
        if (!accept_token(in, ","))
            break;
    }
    expect_closing(in, ")");
    blame(in, span_since(in, name));
    return call_by_name(p, span_text(name->span), given.at, given.count);
}

static object parse_name(parser *p) {
    const token *t = p->in->next;
    const char *name = span_text(t->span);
    const object *bound = find_name(p, name);
    const int64_t *size = known_size(p->sizes, name);
    arg constant = arg_int(size ? *size : 0);
    if (bound || size || named_constant(name, &constant)) {
        p->in->next++;
        return bound ? *bound : object_of(constant);
    }
    refuse_unknown_name(p->in, &p->names);
}

/* Strings that follow one another are one string. */
static object parse_strings(parser *p) {
    text joined = {0};
    while (p->in->next->kind == TOKEN_STRING)
        append(&joined, "%s", token_string(p->in, p->in->next++));
    return object_of(arg_string(joined.at));
}

static object parse_brackets(parser *p) {
    const token *open = p->in->next++;
    bool square = token_is(open, "[");
    object inside =
        square || token_is(p->in->next, ")") ? finish_list(p, open, (objects){0}) : parse_expressions(p);
    expect_closing(p->in, square ? "]" : ")");
    return inside;
}

static object parse_atom(parser *p) {
    lexer *in = p->in;
    const token *t = in->next;
    if (t->kind == TOKEN_NAME)
        return token_is(t + 1, "(") && !is_keyword(span_text(t->span)) ? parse_call(p) : parse_name(p);
    if (t->kind == TOKEN_STRING)
        return parse_strings(p);
    if (t->kind == TOKEN_NUMBER) {
        blame(in, in->next++->span);
        return object_number(span_text(t->span));
    }
    if (token_is(t, "(") || token_is(t, "["))
        return parse_brackets(p);
    refuse_token(in, "an expression");
}

static object parse_unary(parser *p);

/* `**` binds tighter than a minus on its left, looser than one on its right, and groups to the right. */
static object parse_power(parser *p) {
    lexer *in = p->in;
    const token *first = in->next;
    object base = parse_atom(p);
    if (token_is(in->next, ".") || token_is(in->next, "["))
        refuse_suffix(in, span_since(in, first), base);
    if (!accept_token(in, "**"))
        return base;
    object exponent = parse_unary(p);
    blame(in, span_since(in, first));
    return object_operate("**", base, exponent);
}

static object parse_unary(parser *p) {
    const token *first = p->in->next;
    enter_nesting(p);
    bool negated = accept_token(p->in, "-");
    object operand = negated ? parse_unary(p) : parse_power(p);
    leave_nesting(p);
    if (!negated)
        return operand;
    blame(p->in, span_since(p->in, first));
    return object_negate(operand);
}

/* `//` and `%` are for sizes. After a tensor they are refused, with the op to use. */
static bool is_operator(const token *t, const char *operators, object left) {
    if (token_is(t, "//") || token_is(t, "%"))
        return strchr(operators, '/') && left.arg.kind == ARG_INT;
    return t->span.end == t->span.start + 1 && strchr(operators, *t->span.start);
}

/* Operands joined by operators that group to the left. */
static object parse_chain(parser *p, const char *operators, object (*parse_operand)(parser *)) {
    lexer *in = p->in;
    const token *first = in->next;
    object total = parse_operand(p);
    while (is_operator(in->next, operators, total)) {
        const char *symbol = span_text(in->next++->span);
        object operand = parse_operand(p);
        blame(in, span_since(in, first));
        total = object_operate(symbol, total, operand);
    }
    return total;
}

static object parse_product(parser *p) {
    return parse_chain(p, "*/@", parse_unary);
}

object parse_expression(parser *p) {
    return parse_chain(p, "+-", parse_product);
}
