/* Recurses through the parser, which goes no deeper than MAX_NESTING. */
#include "frontend/language/functions.h"

#include "frontend/language/advice.h"
#include "frontend/language/annotation.h"
#include "trace/control.h"

#include <string.h>

typedef struct definition {
    const char *name;
    const char *start; /* of its first line */
    int line;
    const parser *scope;
} definition;

void define_function(parser *p) {
    lexer *in = p->in;
    span keyword = in->next[-1].span;
    definition made = {expect_name(in, "the function's name"), keyword.start - in->indent.characters,
                       keyword.line, p};
    int columns = in->indent.columns;
    do
        lexer_next_line(in);
    while (!lexer_finished(in) && in->indent.columns > columns);
    bind_name(p, made.name, (object){{ARG_TRACE}, .function = COPY(definition, &made, 1)});
}

/* Moves the lexer to just after the `def`, and gives what must be put back afterwards. */
static lexer go_to_definition(lexer *in, const definition *function) {
    lexer caller = *in;
    REQUIRE(in->bytes_read_again < MAX_BYTES_READ_AGAIN, FG_ERROR_LIMIT,
            "the program calls its own functions too often; use scan");
    *in = (lexer){in->program, function->start, function->line, .bytes_read_again = in->bytes_read_again};
    lexer_next_line(in);
    expect(in, "def");
    return caller;
}

static void come_back(lexer *in, lexer caller, const definition *function) {
    caller.bytes_read_again = in->bytes_read_again + (in->unread - function->start);
    *in = caller;
    blame(in, in->blamed);
}

static const trace *closed_function(const parser *p, const definition *function) {
    trace *outer = current_trace;
    lexer caller = go_to_definition(p->in, function);
    const trace *parsed = parse_closed_function(p->in, p->sizes, p->nesting);
    come_back(p->in, caller, function);
    current_trace = outer;
    return parsed;
}

/* A body's parameter needs no annotation, but one that it has must be true. */
static void check_annotation(const parser *p, const char *name, object given) {
    lexer *in = p->in;
    if (!accept_token(in, ":"))
        return;
    const token *annotation = in->next;
    if (annotation->kind != TOKEN_STRING)
        refuse_token(in, "a type in quotes");
    const char *type = token_string(in, in->next++);
    blame(in, annotation->span);
    trace *outer = current_trace;
    trace_begin("scratch", KEEP_ALL);
    const value *declared = declare_parameter(name, type, p->sizes), *x = given.arg.tensor;
    current_trace = outer;
    REQUIRE(x && x->dtype == declared->dtype && shape_equal(x->shape, declared->shape), FG_ERROR_ARGUMENT,
            "%s is declared as %s, but it is given %s", name, value_type_text(declared),
            object_description(given));
}

static const object *argument_for(const char *name, int position, const object *arguments, int count) {
    for (int i = 0; i < count; i++)
        if (arguments[i].arg.keyword ? strcmp(arguments[i].arg.keyword, name) == 0 : i == position)
            return &arguments[i];
    return NULL;
}

/* Returns false if the arguments do not fit, with `*parameter_count` set in any case. */
static bool bind_parameters(parser *inner, const object *arguments, int count, int *parameter_count) {
    lexer *in = inner->in;
    bool fits = true;
    expect_name(in, "the function's name");
    expect(in, "(");
    for (; !token_is(in->next, ")"); ++*parameter_count) {
        const token *first = in->next;
        const char *name = expect_name(in, "a parameter's name");
        if (dictionary_get(&inner->names, name))
            REFUSE(in, first->span, "there are two parameters named %s", name);
        const object *found = argument_for(name, *parameter_count, arguments, count);
        object given = found ? *found : object_of(arg_none());
        given.arg.keyword = NULL;
        fits &= found != NULL;
        check_annotation(inner, name, given);
        bind_name(inner, name, given);
        if (!token_is(in->next, ")"))
            expect(in, ",");
    }
    expect_closing(in, ")");
    return fits && *parameter_count == count;
}

/* Applies the function's ops to the current trace, and gives what it returns. */
static object call_in_place(const parser *p, const definition *function, const object *arguments, int count) {
    parser *inner = COPY(
        parser, (&(parser){p->in, .outer = function->scope, .sizes = p->sizes, .nesting = p->nesting}), 1);
    lexer caller = go_to_definition(p->in, function);
    int parameter_count = 0;
    bool fits = bind_parameters(inner, arguments, count, &parameter_count);
    if (fits)
        parse_function_body(inner);
    come_back(p->in, caller, function);
    REQUIRE(fits, FG_ERROR_ARGUMENT,
            "%s has %d parameter%s, which the %d argument%s it is given do%s not fit", function->name,
            parameter_count, parameter_count == 1 ? "" : "s", count, count == 1 ? "" : "s",
            count == 1 ? "es" : "");
    return inner->result;
}

static traced_body trace_body(const parser *p, const definition *function, op_args args) {
    int first = current_trace->nodes.count;
    current_origin.op = args.op->name;
    values given = body_placeholders(args);
    object *arguments = NEW(object, given.count);
    for (int i = 0; i < given.count; i++)
        arguments[i] = object_of(arg_tensor(given.at[i]));
    values results = object_tensors(call_in_place(p, function, arguments, given.count));
    return (traced_body){function->name, given, excerpt_cut(first, results)};
}

/* Only printed traces say what a body has captured. Their bodies are closed, as a custom function's are. */
static bool takes_open_bodies(const char *name, const object *arguments, int count) {
    const op *row = op_find(name);
    return row && control_op_of(row) != CONTROL_NONE && !argument_for("captured", -1, arguments, count);
}

/* In `args` each function is its position among the arguments, until it is traced. */
static object call_with_bodies(const parser *p, const char *name, const object *arguments, const arg *args,
                               int count) {
    arg *bound = NULL;
    current_origin.op = name;
    const op *row = op_bind(name, args, count, &bound);
    VECTOR(traced_body) bodies = {0};
    for (int i = 0; i < op_schema(row).count; i++)
        if (bound[i].kind == ARG_TRACE) {
            traced_body body = trace_body(p, arguments[bound[i].integer].function, (op_args){row, bound});
            PUSH(bodies, body);
        }
    current_origin.op = name;
    return object_of_results(apply_with_bodies((op_args){row, bound}, bodies.at));
}

object call_by_name(parser *p, const char *name, const object *arguments, int count) {
    const object *meaning = find_name(p, name);
    if (meaning && meaning->function)
        return call_in_place(p, meaning->function, arguments, count);

    bool are_open = takes_open_bodies(name, arguments, count);
    arg *args = NEW(arg, count);
    arguments = with_computed_floats_cast(arguments, count);
    for (int i = 0; i < count; i++) {
        const definition *function = arguments[i].function;
        args[i] = !function  ? object_arg(arguments[i])
                  : are_open ? (arg){ARG_TRACE, .integer = i}
                             : arg_trace(closed_function(p, function));
        args[i].keyword = arguments[i].arg.keyword;
    }
    return are_open ? call_with_bodies(p, name, arguments, args, count) : object_call(name, args, count);
}
