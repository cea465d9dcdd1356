/* The printer: what it writes, and that it parses back. */
#include "support/program.h"

#include "runtime/random.h"
#include "trace/arguments.h"
#include "trace/build.h"
#include "trace/print.h"
#include "trace/spelling.h"

#include <math.h>
#include <string.h>

static const char *code_of(const trace *source) {
    listing printed = list_trace(source, NULL);
    EACH (line, printed.lines)
        line->comment = "";
    return listing_text(&printed);
}

/* Expects the code, and that parsing and printing it changes nothing. */
static void expect_code(const trace *source, const char *expected) {
    ck_assert_str_eq(code_of(source), expected);
    ck_assert_str_eq(code_of(parse_text(print_trace(source, NULL))), expected);
}

static const char *const canonical[] = {
    "def nothing():\n    return\n",

    "def f(\n"
    "    a: \"f32[2, 3] requires_grad non_leaf strides=[1, 2]\",\n"
    "    b: \"f32[2, 3] requires_grad non_leaf strides=[1, 2] alias=a\",\n"
    "    c: \"bool[]\",\n"
    "):\n"
    "    with no_grad():\n"
    "        add_(a, b, alpha=-0.5)\n"
    "        t0 = to(a, f64)\n"
    "    only, = split(t0, 2)\n"
    "    t1 = sum(only, dim=[0], keepdim=True)\n"
    "    check(c, \"a \\\"quote\\\", a \\\\, a \\n, a \\x1b and ü\")\n"
    "    t2 = tensor([[1.0, -inf], [nan, 1e+300]], dtype=f64)\n"
    "    return t1, t2, a\n",
};

static void check_canonical(void *context) {
    expect_code(parse_text(context), context);
}

TEST_LOOP(a_printed_program_prints_as_itself, LENGTH(canonical)) {
    with_test_arena(check_canonical, (void *)canonical[_i]);
}

static value *named(const char *name, value *x) {
    x->name = name;
    return x;
}

static void check_names(void *context) {
    trace *built = trace_begin("my step", KEEP_ALL);
    value *x = trace_parameter("blocks.0.weight", FG_F32, SHAPE(2))->value;
    trace_parameter(NULL, FG_F32, SHAPE(2));
    trace_parameter("f64", FG_F32, SHAPE(2));
    static const char *const names[] = {NULL, "t0", "exp", "lambda", "h", "h", "h_1", "2\n#"};
    for (int i = 0; i < LENGTH(names); i++)
        x = named(names[i], CALL("exp", x));
    trace_return(CALL("to", x, ARG((fg_dtype)FG_F64)));
    expect_code(built, "def my_step(\n"
                       "    blocks_0_weight: \"f32[2]\",\n"
                       "    input: \"f32[2]\",\n"
                       "    f64_1: \"f32[2]\",\n"
                       "):\n"
                       "    t1 = exp(blocks_0_weight)\n"
                       "    t0 = exp(t1)\n"
                       "    exp_1 = exp(t0)\n"
                       "    lambda_1 = exp(exp_1)\n"
                       "    h = exp(lambda_1)\n"
                       "    h_1 = exp(h)\n"
                       "    h_1_1 = exp(h_1)\n"
                       "    _2__ = exp(h_1_1)\n"
                       "    t2 = to(_2__, f64)\n"
                       "    return t2\n");
}

TEST(names_become_valid_and_unique) {
    with_test_arena(check_names, NULL);
}

static void check_finals(void *context) {
    trace *built = trace_begin("swap", KEEP_PRIMITIVES);
    value *a = trace_parameter("a", FG_F32, SHAPE(2))->value,
          *b = trace_parameter("b", FG_F32, SHAPE(2))->value;
    built->parameters.at[0].final = b;
    built->parameters.at[1].final = a;
    trace_return(ir_flip(a, 0));
    const char *text = format("# a = [1, 2]\n# b = [3, 4]\n%s", print_trace(built, NULL));
    expect_outputs(run_text(text, (test_run){FG_EXECUTOR_INTERPRETER}),
                   "a = [3, 4]; b = [1, 2]; out0 = [2, 1]");
}

TEST(closing_writes_do_not_reach_the_old_values) {
    with_test_arena(check_finals, NULL);
}

static const char *describe(void *context, const value *x) {
    return x->node ? "marked" : NULL;
}

static const char *introduce(void *context, const node *n) {
    return n ? format("applies %s\n\n", n->op->name) : "the end";
}

static void check_comments(void *context) {
    trace *built = trace_begin("f", KEEP_ALL);
    value *x = trace_parameter("x", FG_F32, SHAPE(2))->value;
    current_origin.location = (fg_location){"src/two\nlines.c", 12};
    built->backward = true;
    trace_return(CALL("exp", x));
    const char *text = print_trace(built, &(print_hooks){describe, introduce});
    expect_fragments(text, "\n    # applies exp\n    #\n    t0 = exp(x)  |"
                           "  # f32[2] marked; backward of two?lines.c:12\n    # the end\n    return t0\n");
}

TEST(comments_have_types_lines_and_what_the_hooks_add) {
    with_test_arena(check_comments, NULL);
}

static values call_body(op_args args) {
    return trace_inline(get_body(args, "body"), one(get_tensor(args, "x")));
}

static void check_nested(void *context) {
    static const op call = {"call", "body: Trace, x: Tensor", .decompose_tuple = call_body};
    trace *body = trace_begin("inner", KEEP_ALL);
    trace_return(CALL("exp", trace_parameter("x", FG_F32, SHAPE(2))->value));
    trace *outer = trace_begin("f", KEEP_ALL);
    apply(&call, (arg[]){arg_trace(body), ARG(trace_parameter("x", FG_F32, SHAPE(2))->value)});
    const char *definition =
        "def f(\n    x: \"f32[2]\",\n):\n    def inner(\n        x: \"f32[2]\",\n    ):\n"
        "        t0 = exp(x)\n        return t0\n";
    ck_assert_str_eq(code_of(outer), format("%s    call(inner, x)\n    return\n", definition));
    expect_refusal(format("%s    exp(inner)\n", definition), (test_run){0}, FG_ERROR_ARGUMENT,
                   ":9:|not a function");
}

TEST(a_nested_trace_is_a_nested_def) {
    with_test_arena(check_nested, NULL);
}

static void check_floats(void *context) {
    static const struct {
        double real;
        const char *text;
    } known[] = {{0.1, "0.1"},       {100, "100.0"},     {-0.0, "-0.0"},
                 {1e-5, "1e-05"},    {5e-324, "5e-324"}, {0.1 + 0.2, "0.30000000000000004"},
                 {-INFINITY, "-inf"}};
    for (int i = 0; i < LENGTH(known); i++)
        ck_assert_str_eq(real_text(known[i].real), known[i].text);

    for (uint64_t i = 0; i < 2000; i++) {
        element number = {.integer = (int64_t)random_bits(1, i)}, back = {0};
        if (!isfinite(number.real))
            continue;
        ck_assert(read_real(real_text(number.real), &back.real));
        ck_assert_int_eq(back.integer, number.integer);
    }
}

TEST(floats_read_back_exactly) {
    with_test_arena(check_floats, NULL);
}
