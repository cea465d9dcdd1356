/* Functions, blocks and statements. Like expressions, they take effect as they are read.
 * A recursive descent, no deeper than MAX_NESTING. */
#include "frontend/language/parser.h"

#include "frontend/language/advice.h"
#include "frontend/language/annotation.h"
#include "frontend/language/functions.h"
#include "trace/spelling.h"

#include <string.h>

static void parse_block(parser *p);

void bind_name(parser *p, const char *name, object meaning) {
    dictionary_set(&p->names, name, COPY(object, &meaning, 1));
    if (meaning.arg.tensor && !meaning.arg.tensor->name && strcmp(name, "_") != 0)
        meaning.arg.tensor->name = name;
}

/* Assignment. */

static void assign_targets(parser *p, const token *end, bool unpacks, object meaning);

static void assign_target(parser *p, object meaning) {
    lexer *in = p->in;
    const token *first = in->next;
    if (token_is(first, "(") || token_is(first, "[")) {
        in->next++;
        assign_targets(p, closing_bracket(first), token_is(first, "["), meaning);
        expect_closing(in, token_is(first, "(") ? ")" : "]");
        return;
    }
    if (first->kind == TOKEN_NAME && (token_is(first + 1, ".") || token_is(first + 1, "[")))
        parse_expression(p); // which refuses it, with advice
    bind_name(p, expect_name(in, "a name to assign to"), meaning);
}

/* The targets from the next token up to `end`. With a comma among them, they unpack a tuple. */
static void assign_targets(parser *p, const token *end, bool unpacks, object meaning) {
    lexer *in = p->in;
    const token *first = in->next;
    int count = first < end;
    for (const token *t = first; t < end; t++)
        if (t->depth == first->depth && token_is(t, ",")) {
            unpacks = true;
            count += t + 1 < end;
        }
    if (!unpacks) {
        assign_target(p, meaning);
        return;
    }

    blame(in, span_joined(first->span, end[first < end ? -1 : 0].span));
    REQUIRE(object_is_list(meaning) && meaning.arg.count == count, FG_ERROR_ARGUMENT,
            "cannot unpack %s into %d name%s%s", object_description(meaning), count, count == 1 ? "" : "s",
            meaning.arg.tensor ? "; assign it to one name, or split it with unbind" : "");
    for (int i = 0; i < count; i++) {
        assign_target(p, meaning.items[i]);
        if (in->next < end)
            expect(in, ",");
    }
}

static bool ends_statement(const token *t) {
    return t->kind == TOKEN_END || token_is(t, ";");
}

static const token *next_equals_sign(const token *t) {
    for (; !ends_statement(t); t++)
        if (t->depth == 0 && token_is(t, "="))
            return t;
    return NULL;
}

/* `targets = targets = expressions`, with any number of targets. The right side comes first. */
static void parse_assignment(parser *p) {
    lexer *in = p->in;
    const token *targets = in->next;
    for (const token *sign = next_equals_sign(targets); sign; sign = next_equals_sign(sign + 1))
        in->next = sign + 1;
    const token *right = in->next;
    object meaning = parse_expressions(p);
    const token *end = in->next;
    if (!ends_statement(end))
        return;

    for (in->next = targets; in->next < right; expect(in, "="))
        assign_targets(p, next_equals_sign(in->next), false, meaning);
    in->next = end;
}

/* Simple statements. */

/* A function that is called in place may return anything. */
static void parse_return(parser *p) {
    const token *first = p->in->next;
    p->returned = true;
    if (ends_statement(first))
        return;
    p->result = parse_expressions(p);
    blame(p->in, span_since(p->in, first));
    values tensors = p->outer ? (values){0} : object_tensors(p->result);
    EACH (x, tensors)
        trace_return(*x);
}

static void parse_simple_statements(parser *p) {
    lexer *in = p->in;
    do {
        if (accept_token(in, "return"))
            parse_return(p);
        else if (in->next->kind == TOKEN_NAME && is_keyword(span_text(in->next->span)) &&
                 !token_is(in->next, "pass"))
            refuse_token(in, "a statement");
        else if (!accept_token(in, "pass"))
            parse_assignment(p);
        if (!ends_statement(in->next))
            refuse_token(in, "the end of the line");
    } while (accept_token(in, ";") && in->next->kind != TOKEN_END && !p->returned);
    lexer_next_line(in);
}

/* Statements with a block. */

static void enter_autocast(parser *p, const token *name) {
    lexer *in = p->in;
    if (accept_token(in, "dtype"))
        expect(in, "=");
    object dtype = parse_expression(p);
    accept_token(in, ",");
    blame(in, span_joined(name->span, closing_bracket(name + 1)->span));
    REQUIRE(dtype.arg.kind == ARG_DTYPE && dtype_is_half((fg_dtype)dtype.arg.integer), FG_ERROR_ARGUMENT,
            "autocast takes bf16 or f16, as in `with autocast(bf16):`");
    current_trace->autocast = (fg_dtype)dtype.arg.integer;
}

static void enter_mode(parser *p) {
    lexer *in = p->in;
    const token *name = in->next;
    bool sets_grad_mode = token_is(name, "no_grad") || token_is(name, "enable_grad");
    expect_name(in, "no_grad(), enable_grad() or autocast(bf16)");
    if (!sets_grad_mode && !token_is(name, "autocast"))
        REFUSE(in, name->span, "there is no block %s; write no_grad(), enable_grad() or autocast(bf16)",
               span_summary(name->span));
    expect(in, "(");
    if (sets_grad_mode)
        current_trace->no_grad = token_is(name, "no_grad");
    else
        enter_autocast(p, name);
    expect(in, ")");
}

static void parse_with(parser *p) {
    lexer *in = p->in;
    bool outer_no_grad = current_trace->no_grad;
    fg_dtype outer_autocast = current_trace->autocast;
    bool bracketed = accept_token(in, "(");
    do
        enter_mode(p);
    while (accept_token(in, ",") && !token_is(in->next, ")"));
    if (bracketed)
        expect_closing(in, ")");
    parse_block(p);
    current_trace->no_grad = outer_no_grad;
    current_trace->autocast = outer_autocast;
}

static void parse_parameter(parser *p) {
    lexer *in = p->in;
    const token *first = in->next;
    const char *name = expect_name(in, "a parameter's name");
    if (dictionary_get(&p->names, name))
        REFUSE(in, first->span, "there are two parameters named %s", name);
    if (!accept_token(in, ":") || in->next->kind != TOKEN_STRING)
        REFUSE(in, first->span, "a parameter needs its type in quotes; write %s: \"f32[8, 4]\"", name);
    const token *annotation = in->next++;
    const char *type = token_string(in, annotation);
    blame(in, annotation->span);
    bind_name(p, name, object_of(arg_tensor(declare_parameter(name, type, p->sizes))));
}

void parse_function_body(parser *p) {
    lexer *in = p->in;
    if (accept_token(in, "->")) // an annotation of the results, which means nothing
        while (in->next->kind != TOKEN_END && (in->next->depth || !token_is(in->next, ":")))
            in->next++;
    parse_block(p);
}

trace *parse_closed_function(lexer *in, size_names *sizes, int nesting) {
    parser p = {.in = in, .sizes = sizes, .nesting = nesting};
    trace *function = trace_begin(expect_name(in, "the function's name"), KEEP_ALL);
    expect(in, "(");
    while (!token_is(in->next, ")")) {
        parse_parameter(&p);
        if (!accept_token(in, ","))
            break;
    }
    expect_closing(in, ")");
    sizes->choices.inputs = NULL; // the parameters of a nested function are no inputs
    parse_function_body(&p);
    return function;
}

static void parse_statement(parser *p) {
    if (accept_token(p->in, "with"))
        parse_with(p);
    else if (accept_token(p->in, "def"))
        define_function(p);
    else
        parse_simple_statements(p);
}

static int sign(int difference) {
    return (difference > 0) - (difference < 0);
}

/* 1 if the current line is indented further than `other`, and -1 if less. The end of the file is least. */
static int compare_indentation(lexer *in, indentation other) {
    if (lexer_finished(in))
        return -1;
    int order = sign(in->indent.columns - other.columns);
    if (order != sign(in->indent.characters - other.characters))
        REFUSE(in, in->next->span,
               "this line mixes tabs and spaces unlike those above; indent them all one way");
    return order;
}

static void parse_indented_lines(parser *p) {
    lexer *in = p->in;
    indentation header = in->indent;
    span colon = in->next[-1].span;
    lexer_next_line(in);
    if (compare_indentation(in, header) <= 0)
        REFUSE(in, lexer_finished(in) ? colon : in->next->span,
               "the block that line %d opens is empty; indent its statements", colon.line);

    indentation body = in->indent;
    while (compare_indentation(in, header) > 0) {
        if (p->returned)
            lexer_next_line(in);
        else if (compare_indentation(in, body) == 0)
            parse_statement(p);
        else
            REFUSE(in, in->next->span, "this line is indented by %d columns, but its block is by %d",
                   in->indent.columns, body.columns);
    }
}

/* From the colon on. */
static void parse_block(parser *p) {
    expect(p->in, ":");
    enter_nesting(p);
    if (p->in->next->kind == TOKEN_END)
        parse_indented_lines(p);
    else
        parse_simple_statements(p);
    leave_nesting(p);
}

/* The file. */

typedef struct parsing {
    lexer in;
    source program;
    size_names sizes;
    trace *parsed;
} parsing;

static void skip_docstrings(lexer *in) {
    while (in->next->kind == TOKEN_STRING && in->next[1].kind == TOKEN_END)
        lexer_next_line(in);
}

static void parse_file(void *context) {
    parsing *file = context;
    lexer *in = &file->in;
    lexer_begin(in, file->program);
    skip_docstrings(in);
    if (lexer_finished(in))
        REFUSE(in, ((span){.line = 1}), "there is no function; write one like `def main(x: \"f32[3]\"):`");
    expect(in, "def");
    current_sizes = file->sizes.scope ? file->sizes.scope : NEW(size_scope, 1);
    file->parsed = parse_closed_function(in, &file->sizes, 0);
    file->parsed->sizes = current_sizes->count ? current_sizes : NULL;
    skip_docstrings(in);
    if (!lexer_finished(in))
        REFUSE(in, in->next->span, "a program is one `def`, and this is outside it; %s",
               token_is(in->next, "def") ? "define it inside the first" : "indent it, or remove it");
}

trace *parse_program(source program) {
    return parse_program_with(program, &(size_names){0});
}

trace *parse_program_with(source program, size_names *sizes) {
    parsing file = {.program = program, .sizes = *sizes};
    fg_status status = protect_trace(arena_current(), parse_file, &file);
    if (status != FG_OK && status != FG_ERROR_MEMORY && file.in.blamed.start)
        report(status, "%s\n%s", fg_last_error(), source_quote(&program, file.in.blamed));
    propagate(status);
    *sizes = file.sizes;
    current_sizes = file.parsed->sizes;
    return file.parsed;
}
