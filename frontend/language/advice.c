#include "frontend/language/advice.h"

#include "runtime/suggestion.h"
#include "trace/spelling.h"

#include <string.h>

/* Each table maps the words of a row, which spaces separate, to one answer. */
typedef struct answer {
    const char *words, *text;
} answer;

static const answer operator_ops[] = {
    {"==", "eq"},
    {"!=", "ne"},
    {"<", "lt"},
    {"<=", "le"},
    {">", "gt"},
    {">=", "ge"},
    {"%", "remainder"},
    {"//", "floor_divide"},
    {"& and", "logical_and"},
    {"^", "pow"},
    {"| or", "logical_or"},
    {0},
};

static const answer in_place_ops[] = {
    {"+=", "add_"}, {"-=", "sub_"}, {"*=", "mul_"}, {"/=", "div_"}, {"**=", "pow_"}, {0},
};

static const answer missing_features[] = {
    {"for while break continue",
     "there are no loops of this kind; write the body out as a `def`, and pass it to scan or while_loop"},
    {"if elif else",
     "there are no branches of this kind; write where(condition, a, b), or pass two functions to cond"},
    {"import from",
     "there are no imports; remove this line, and write each op by its bare name, as in relu(x)"},
    {"assert raise", "write check(condition, \"message\") to fail a call"},
    {"not ~", "there is no such operator; write logical_not(x)"},
    {"lambda class",
     "a program is one `def` of plain statements; write the ops in line, or in a `def` inside it"},
    {"{", "there are no dicts or sets; write a list, as in [a, b]"},
    {0},
};

static const answer torch_dtypes[] = {
    {"bool", "bool"},          {"uint8 byte", "u8"},
    {"int8 char", "i8"},       {"int32 int", "i32"},
    {"int64 long", "i64"},     {"float16 half", "f16"},
    {"bfloat16", "bf16"},      {"float32 float", "f32"},
    {"float64 double", "f64"}, {0},
};

static const answer misspelled_constants[] = {
    {"true", "True"}, {"false", "False"}, {"none null NULL", "None"}, {"pi", "3.141592653589793"}, {0},
};

static const char *look_up(const answer *table, const token *t) {
    const char *word = format(" %s ", span_text(t->span));
    for (; table->words; table++)
        if (strstr(format(" %s ", table->words), word))
            return table->text;
    return NULL;
}

void refuse_token(lexer *in, const char *expected) {
    const token *t = in->next;
    const char *found = span_summary(t->span), *instead = look_up(missing_features, t);
    if (instead)
        REFUSE(in, t->span, "%s", instead);
    if ((instead = look_up(operator_ops, t)))
        REFUSE(in, t->span, "there is no operator %s; write %s(a, b)", found, instead);
    if ((instead = look_up(in_place_ops, t)) && t > in->tokens.at)
        REFUSE(in, t->span,
               "there is no %s; write %s(%s, ...) to change the tensor in place, or %s = %s %.*s ...", found,
               instead, span_summary(t[-1].span), span_summary(t[-1].span), span_summary(t[-1].span),
               (int)strlen(found) - 1, found);
    if (t->kind == TOKEN_END)
        REFUSE(in, t->span, "expected %s, but the %s ends", expected, lexer_finished(in) ? "file" : "line");
    REFUSE(in, t->span, "expected %s, but found `%s`", expected, found);
}

void expect(lexer *in, const char *spelling) {
    if (!accept_token(in, spelling))
        refuse_token(in, format("`%s`", spelling));
}

void expect_closing(lexer *in, const char *bracket) {
    if (!accept_token(in, bracket))
        refuse_token(in, format("`,` or `%s`", bracket));
}

/* What stands between the bracket `open` and its partner. */
static const char *bracketed(const token *open) {
    const token *close = closing_bracket(open);
    return close == open + 1 ? "" : span_summary(span_joined(open[1].span, close[-1].span));
}

static bool is_attribute(const token *dot) {
    return token_is(dot, ".") && dot[1].kind == TOKEN_NAME;
}

static _Noreturn void refuse_prefix(lexer *in) {
    const token *first = in->next, *last = first;
    while (is_attribute(last + 1))
        last += 2;
    span dotted = span_joined(first->span, last->span);
    const char *name = span_text(last->span), *instead = look_up(torch_dtypes, last);
    if (token_is(last + 1, "("))
        instead =
            format("%s%s(%s)", token_is(last - 2, "linalg") ? "linalg_" : "", name, bracketed(last + 1));
    if (!instead)
        instead = look_up(misspelled_constants, last);
    REFUSE(in, dotted, "names have no prefix; instead of %s, write %s", span_summary(dotted),
           instead ? instead : name);
}

const char *expect_name(lexer *in, const char *expected) {
    if (in->next->kind == TOKEN_NAME && is_attribute(in->next + 1))
        refuse_prefix(in);
    const char *name = span_text(in->next->span);
    if (in->next->kind != TOKEN_NAME || is_keyword(name))
        refuse_token(in, expected);
    in->next++;
    return name;
}

void refuse_unknown_name(lexer *in, const dictionary *names) {
    const token *t = in->next;
    const char *name = span_text(t->span);
    if (is_keyword(name))
        refuse_token(in, "an expression");
    if (is_attribute(t + 1))
        refuse_prefix(in);

    suggestion nearest = {.typed = name};
    EACH (entry, *names)
        suggestion_offer(&nearest, entry->bytes);
    const char *meant = look_up(misspelled_constants, t);
    meant = meant ? meant : look_up(torch_dtypes, t);
    REFUSE(in, t->span, "the name %s is not defined%s", span_summary(t->span),
           meant ? format("; write %s", meant) : suggestion_text(nearest));
}

static _Noreturn void refuse_attribute(lexer *in, const char *operand, const value *tensor) {
    const token *name = in->next + 1;
    span at = span_joined(in->next->span, name->span);
    const char *dtype = look_up(torch_dtypes, name);
    if (tensor && (token_is(name, "shape") || token_is(name, "size") || token_is(name, "dtype")))
        REFUSE(in, at, "types are fixed, so write them out: %s is %s", operand, value_type_text(tensor));
    if (token_is(name, "backward") || token_is(name, "grad"))
        REFUSE(in, at, "there are no methods or attributes; write `dw, = grad(loss, [w])` to get a gradient");

    const char *rest = token_is(name + 1, "(") ? bracketed(name + 1) : "";
    bool takes_list = token_is(name, "view") || token_is(name, "reshape") || token_is(name, "permute") ||
                      token_is(name, "expand") || token_is(name, "repeat");
    if (takes_list && *rest && !strchr("[(", *rest))
        rest = format("[%s]", rest);
    const char *instead = format("%s(%s%s%s)", span_text(name->span), operand, *rest ? ", " : "", rest);
    if (dtype)
        instead = format("to(%s, %s)", operand, dtype);
    if (token_is(name, "T") || token_is(name, "mT"))
        instead = format("transpose(%s, -2, -1)", operand);
    if (token_is(name, "data"))
        instead = format("detach(%s)", operand);
    REFUSE(in, at, "there are no methods or attributes; write %s", instead);
}

/* Rewrites the entry of a subscript that starts at `*next` as an op on `operand`, and steps over it. */
static const char *subscript_as_call(const char *operand, int *dim, const token **next, const token *close) {
    const char *parts[3] = {"None", "None", "1"};
    int colons = 0;
    const token *t = *next, *start = t;
    for (;; t++) {
        bool outermost = t->depth == close->depth + 1, ends = t == close || (outermost && token_is(t, ","));
        if (!ends && !(outermost && token_is(t, ":") && colons < 2))
            continue;
        if (t > start)
            parts[colons] = span_summary(span_joined(start->span, t[-1].span));
        if (ends)
            break;
        colons++;
        start = t + 1;
    }
    bool whole = colons && t == *next + colons;
    *next = t + 1;
    if (!colons && strcmp(parts[0], "None") != 0)
        return format("select(%s, %d, %s)", operand, *dim, parts[0]);
    ++*dim;
    if (!colons)
        return format("unsqueeze(%s, %d)", operand, *dim - 1);
    return whole ? operand
                 : format("slice(%s, %d, %s, %s, %s)", operand, *dim - 1, parts[0], parts[1], parts[2]);
}

void refuse_suffix(lexer *in, span written, object operand) {
    const char *instead = span_summary(written);
    if (is_attribute(in->next))
        refuse_attribute(in, instead, operand.arg.tensor);
    if (!token_is(in->next, "["))
        refuse_token(in, "an operator");

    const token *close = closing_bracket(in->next);
    span at = span_joined(in->next->span, close->span);
    if (object_is_list(operand))
        REFUSE(in, at, "there are no subscripts; unpack the tuple, as in `%s = %s`",
               operand.arg.count == 1   ? "a,"
               : operand.arg.count == 2 ? "a, b"
                                        : "a, b, ...",
               instead);
    int dim = 0;
    for (const token *t = in->next + 1; t < close && t->span.start - at.start < 1000;)
        instead = subscript_as_call(instead, &dim, &t, close);
    REFUSE(
        in, at,
        "there are no subscripts; write %s. To index by a tensor use index_select, and to assign use copy_",
        instead);
}
