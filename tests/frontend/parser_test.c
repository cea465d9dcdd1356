/* The parser: Python's meaning for what is in the language, and advice for what is not. */
#include "support/program.h"

#include "frontend/language/parser.h"
#include "trace/print.h"

#include <string.h>

#define HEADER "def main(x: \"f32[2, 3]\", y: \"f32[2, 3]\"):\n"

/* The statements that a program is captured as, between semicolons. */
static const char *statements_of(const char *program_text) {
    listing printed = list_trace(parse_text(program_text), NULL);
    text out = {0};
    bool in_body = false;
    EACH (line, printed.lines) {
        if (in_body)
            append(&out, "%s%s%s", out.count ? "; " : "", line->indent > 1 ? ">" : "", line->code);
        in_body |= strstr(line->code, "):") != NULL;
    }
    return out.at;
}

static const struct {
    const char *expression, *number;
} numbers[] = {
    {"1 + 2 * 3", "7"},
    {"(1 + 2) * 3", "9"},
    {"7 - 2 - 1", "4"},
    {"6 / 3", "2.0"},
    {"1 / 2 / 4", "0.125"},
    {"-2 ** 2", "-4"},
    {"2 ** -1", "0.5"},
    {"2 ** 3 ** 2", "512"},
    {"2 ** -1 * 4", "2.0"},
    {"(-2) ** 3", "-8"},
    {"--3", "3"},
    {"-0.0", "-0.0"},
    {"-0", "0"},
    {"True + True", "2"},
    {"-True", "-1"},
    {"1 + 0.5", "1.5"},
    {"2 ** 63 - 1", "9223372036854775807"},
    {"-9223372036854775808", "-9223372036854775808"},
    {"1 / 10 ** 20", "1e-20"},
    {"1_000 + 0x1e + 0o7 + 0b11", "1040"},
    {"0x1e+1", "31"},
    {"1. + .5 + 1E+2 + 1_0.0e-1", "102.5"},
    {"1e999", "inf"},
    {"inf - inf", "nan"},
    {"000", "0"},
};

static void check_number(void *context) {
    int i = *(int *)context;
    ck_assert_str_eq(statements_of(format(HEADER "    return x * (%s)", numbers[i].expression)),
                     format("t0 = mul(x, %s); return t0", numbers[i].number));
}

TEST_LOOP(numbers_compute_as_in_python, LENGTH(numbers)) {
    with_test_arena(check_number, &_i);
}

static const struct {
    const char *body, *captured;
} meanings[] = {
    {"return 2 + x, 2 * x", "t0 = add(x, 2); t1 = mul(x, 2); return t0, t1"},
    {"return 2 - x, 2 ** x", "t0 = sub(2, x); t1 = pow(2, x); return t0, t1"},
    {"return 2 / x", "t0 = reciprocal(x); t1 = mul(t0, 2); return t1"},
    {"return -x ** 2", "t0 = pow(x, 2); t1 = neg(t0); return t1"},
    {"return exp(x) - log(y) / x", "t0 = exp(x); t1 = log(y); t2 = div(t1, x); t3 = sub(t0, t2); return t3"},
    {"return add(other=exp(y), input=log(x))", "t0 = exp(y); t1 = log(x); t2 = add(t1, t0); return t2"},
    {"x, y = y, x\n    return x, y", "return y, x"},
    {"pair = x, y\n    return pair", "return x, y"},
    {"return [x, y]", "return x, y"},
    {"return (x,)", "return x"},
    {"return", "return"},
    {"return None", "return"},
    {"pass", "return"},
    {"(a, [b, n]), (c), = (x, (y, 3)), x\n    return b * n", "t0 = mul(y, 3); return t0"},
    {"a = b = exp(x)\n    return a, b", "a = exp(x); return a, a"},
    {"a = exp(x); a = log(a); return a;", "a = exp(x); a_1 = log(a); return a_1"},
    {"nothing = None\n    return clamp(x, nothing, 1)", "t0 = clamp(x, max=1); return t0"},
    {"sizes = [1] * 2 + [6]\n    return reshape(x, sizes)", "t0 = reshape(x, [1, 1, 6]); return t0"},
    {"a, _ = unbind(x)\n    return a", "a, t0 = unbind(x); return a"},
    {"f32 = exp(x)\n    return f32", "f32 = exp(x); return f32"},
    {"größe = exp(x)\n    return größe", "größe = exp(x); return größe"},
    {"return div(x, y, rounding_mode='fl' \"\\x6f\\157r\")",
     "t0 = div(x, y, rounding_mode=\"floor\"); return t0"},
    {"with no_grad(): a = exp(x)\n    return log(a)", "with no_grad():; >a = exp(x); t0 = log(a); return t0"},
    {"with no_grad():\n        with enable_grad():\n            a = exp(x)\n        return log(a)\n    "
     "nonsense",
     "a = exp(x); with no_grad():; >t0 = log(a); return t0"},
    {"with (enable_grad(), no_grad(),):\n        exp(x)", "with no_grad():; >exp(x); return"},
};

static void check_meaning(void *context) {
    int i = *(int *)context;
    ck_assert_str_eq(statements_of(format(HEADER "    %s\n", meanings[i].body)), meanings[i].captured);
}

TEST_LOOP(statements_mean_what_they_do_in_python, LENGTH(meanings)) {
    with_test_arena(check_meaning, &_i);
}

static const char *const variants[] = {
    "def main(x: \"f32[2]\"):\n    with no_grad():\n        y = exp(x)\n    return y\n",
    "def main(x: \"f32[2]\"):\r\n    with no_grad():\r\n        y = exp(x)\r\n    return y\r\n",
    "def main(x: \"f32[2]\"):\r    with no_grad():\r        y = exp(x)\r    return y\r",
    "\xef\xbb\xbf"
    "def main(x: 'f32[2]'):\n\twith no_grad():\n\t\ty = exp(x)\n\treturn y",
    "\n\n  \ndef main ( x : \" f32 [ 2, ] \" , ) :  \n\n with no_grad( ) :\t\n\n       y = exp( x , )  \n "
    "\t\n return y,\n  ",
    "#!/usr/bin/env fulgurite\n\"\"\"It's \"a\"\nmodule. # no comment\"\"\"\ndef main(x: \"f32[2]\") -> "
    "\"f32[2]\":\n"
    "    r'''A docstring \\d.\n'''\n    with no_grad():\n        y = exp(x)\n    return y\n",
    "# größe ✓ 日本語 \xe9\ndef main(\n  x: \"f32[2]\",  # é (\n):\n    with no_grad():\n# at the margin\n"
    "        y = \\\n  exp(\n\nx\n)\n              # deeper\n\f\n    return (y)  # no newline",
};

static void check_variant(void *context) {
    ck_assert_str_eq(statements_of(context), "with no_grad():; >y = exp(x); return y");
}

TEST_LOOP(a_file_as_people_save_it_reads_like_a_clean_one, LENGTH(variants)) {
    with_test_arena(check_variant, (void *)variants[_i]);
}

TEST(annotations_declare_parameters) {
    const trace *parsed = parse_text("def f(a: \"bf16[2, 3] strides=[1, 2] non_leaf requires_grad\",\n"
                                     "      b: \"bf16[2, 3] alias=a\", c: \"i64[] non_leaf\"): pass");
    const parameter *a = parsed->parameters.at, *b = a + 1, *c = a + 2;
    ck_assert(a->value->dtype == FG_BF16 && a->requires_grad && !a->is_leaf && a->same_as == -1);
    ck_assert(shape_equal(a->strides, SHAPE(1, 2)) && shape_equal(b->strides, a->strides));
    ck_assert(b->same_as == 0 && b->requires_grad && !b->is_leaf);
    ck_assert(c->is_leaf && c->value->shape.rank == 0);
}

TEST(a_node_has_the_line_on_which_its_expression_starts) {
    const trace *parsed =
        parse_text(HEADER "    '''two\nlines'''\n    return add(\n        x,\n        exp(y))");
    ck_assert_int_eq(parsed->nodes.at[0]->origin.location.line, 6);
    ck_assert_int_eq(parsed->nodes.at[1]->origin.location.line, 4);
    ck_assert_str_eq(parsed->nodes.at[1]->origin.op, "add");
}

typedef struct refusal {
    const char *text;
    fg_status status;
    const char *fragments;
} refusal;

static const refusal bad_statements[] = {
    {"return torch.sum(x, 1)", FG_ERROR_SYNTAX, "write sum(x, 1)|^~~~~~~~~"},
    {"return F.relu(x)", FG_ERROR_SYNTAX, "instead of F.relu, write relu(x)"},
    {"return torch.linalg.inv(x)", FG_ERROR_SYNTAX, "write linalg_inv(x)"},
    {"return to(x, torch.float64)", FG_ERROR_SYNTAX, "write f64"},
    {"with torch.no_grad(): pass", FG_ERROR_SYNTAX, "write no_grad()"},
    {"return x.sum(1, keepdim=True)", FG_ERROR_SYNTAX, "write sum(x, 1, keepdim=True)"},
    {"return (x + y).relu()", FG_ERROR_SYNTAX, "write relu((x + y))"},
    {"return x.view(3, 2)", FG_ERROR_SYNTAX, "write view(x, [3, 2])"},
    {"return x.double()", FG_ERROR_SYNTAX, "write to(x, f64)"},
    {"return x.T", FG_ERROR_SYNTAX, "write transpose(x, -2, -1)"},
    {"return zeros(x.shape)", FG_ERROR_SYNTAX, "x is f32[2, 3]"},
    {"x.backward()", FG_ERROR_SYNTAX, "grad(loss, [w])"},
    {"return x[0]", FG_ERROR_SYNTAX, "write select(x, 0, 0)"},
    {"return x[:, 1:3]", FG_ERROR_SYNTAX, "write slice(x, 1, 1, 3, 1)"},
    {"return x[1, ::2, None]", FG_ERROR_SYNTAX, "unsqueeze(slice(select(x, 0, 1), 0, None, None, 2), 1)"},
    {"x[0] = y", FG_ERROR_SYNTAX, "select(x, 0, 0)|copy_"},
    {"return unbind(x)[0]", FG_ERROR_SYNTAX, "a, b = unbind(x)"},
    {"for i in range(3):\n        x = x + 1", FG_ERROR_SYNTAX, "no loops|write the body out"},
    {"while True: pass", FG_ERROR_SYNTAX, "no loops"},
    {"return [x for i in y]", FG_ERROR_SYNTAX, "no loops"},
    {"if x: pass", FG_ERROR_SYNTAX, "where(condition, a, b)"},
    {"return x > 0", FG_ERROR_SYNTAX, "gt(a, b)"},
    {"return exp(x % 2)", FG_ERROR_SYNTAX, "remainder(a, b)"},
    {"return x // 2", FG_ERROR_SYNTAX, "floor_divide(a, b)"},
    {"x -= y", FG_ERROR_SYNTAX, "sub_(x, ...)|x = x - ..."},
    {"assert x", FG_ERROR_SYNTAX, "check(condition"},
    {"weight = x; return wieght", FG_ERROR_SYNTAX, "wieght is not defined|did you mean 'weight'"},
    {"return sum(x, 0, true)", FG_ERROR_SYNTAX, "write True"},
    {"return sigmod(x)", FG_ERROR_ARGUMENT, "did you mean 'sigmoid'"},
    {"return x @ y", FG_ERROR_SHAPE, "matmul|[2, 3]|^~~~~"},
    {"return add(other=y, x)", FG_ERROR_SYNTAX, "follows one with a keyword"},
    {"return add(x y)", FG_ERROR_SYNTAX, "expected `,` or `)`, but found `y`"},
    {"return x +", FG_ERROR_SYNTAX, "expected an expression, but the line ends"},
    {"return exp(x", FG_ERROR_SYNTAX, "'(' is never closed"},
    {"return exp(x]", FG_ERROR_SYNTAX, "does not match"},
    {"return x)", FG_ERROR_SYNTAX, "closes nothing"},
    {"check(x, \"oops)", FG_ERROR_SYNTAX, "string is never closed"},
    {"check(x, f\"{x}\")", FG_ERROR_SYNTAX, "plain strings"},
    {"check(x, \"\\x0\")", FG_ERROR_SYNTAX, "escape \\x0"},
    {"return x − y", FG_ERROR_SYNTAX, "U+2212|ASCII"},
    {"return x \xff y", FG_ERROR_SYNTAX, "0xff is not UTF-8"},
    {"return x * 1.0f", FG_ERROR_SYNTAX, "1.0f is not a number"},
    {"return x * 1__0", FG_ERROR_SYNTAX, "not a number"},
    {"return x * 010", FG_ERROR_SYNTAX, "write 10"},
    {"return x * (1 / 0)", FG_ERROR_ARGUMENT, "division by zero"},
    {"return x * (-8) ** 0.5", FG_ERROR_ARGUMENT, "not real"},
    {"return x * 2 ** 64", FG_ERROR_LIMIT, "64 bits"},
    {"return x * 9 ** 9 ** 9", FG_ERROR_LIMIT, "128 bits"},
    {"return x * None", FG_ERROR_ARGUMENT, "a tensor f32[2, 3] and None"},
    {"return 0.5 * unbind(x)", FG_ERROR_ARGUMENT, "a tuple of 2|unpack"},
    {"a, b, c = unbind(x)", FG_ERROR_ARGUMENT, "a tuple of 2 into 3 names"},
    {"a, = x", FG_ERROR_ARGUMENT, "a tensor f32[2, 3] into 1 name"},
    {"3 = x", FG_ERROR_SYNTAX, "a name to assign to"},
    {"None = x", FG_ERROR_SYNTAX, "None"},
    {"return x, 3", FG_ERROR_ARGUMENT, "returns tensors|an int"},
    {"return x, (x, y)", FG_ERROR_ARGUMENT, "a tuple of 2"},
    {"no_grad()", FG_ERROR_SYNTAX, "with no_grad():"},
    {"with nograd(): pass", FG_ERROR_SYNTAX, "no block nograd"},
    {"with autocast(f32): pass", FG_ERROR_ARGUMENT, "bf16 or f16"},
    {"with no_grad():", FG_ERROR_SYNTAX, "is empty"},
    {"a = [0] * 10 ** 12", FG_ERROR_LIMIT, "at most 4194304 items"},
};

static void check_bad_statement(void *context) {
    const refusal *bad = context;
    const char *message = expect_refusal(format(HEADER "    %s\n", bad->text), (test_run){0}, bad->status,
                                         format("%s|\n    2 ", bad->fragments));
    ck_assert_msg(strncmp(message, "test.fg:2: ", 11) == 0 && strchr(message, '^'), "%s", message);
}

TEST_LOOP(a_bad_statement_is_quoted_and_explained, LENGTH(bad_statements)) {
    with_test_arena(check_bad_statement, (void *)&bad_statements[_i]);
}

static const refusal bad_files[] = {
    {"", FG_ERROR_SYNTAX, "test.fg:1: there is no function"},
    {"\xff\xfe#", FG_ERROR_SYNTAX, "UTF-16"},
    {"import torch\ndef f(): pass", FG_ERROR_SYNTAX, ":1: there are no imports"},
    {"def f(): pass\ndef g(): pass", FG_ERROR_SYNTAX, ":2: a program is one `def`"},
    {"def f()\n  pass", FG_ERROR_SYNTAX, ":1: expected `:`"},
    {"def f():\n  pass\n    pass", FG_ERROR_SYNTAX, ":3: this line is indented by 4"},
    {"def f():\n    pass\n  pass", FG_ERROR_SYNTAX, ":3: this line is indented by 2"},
    {"def f():\n\tpass\n        pass", FG_ERROR_SYNTAX, ":3: this line mixes tabs and spaces"},
    {"def f():\n  '''never\nclosed\\", FG_ERROR_SYNTAX, ":2: this string is never closed"},
    {"def f(x): pass", FG_ERROR_SYNTAX, "write x: \"f32[8, 4]\""},
    {"def f(x: 'f32[]', x: 'f32[]'): pass", FG_ERROR_SYNTAX, "two parameters named x"},
    {"def f(\n  x: 'float32[2]'): pass", FG_ERROR_SYNTAX, ":2:|dtype|float32"},
    {"def f(x: 'f32'): pass", FG_ERROR_SYNTAX, "sizes of x"},
    {"def f(x: 'f32[-1]'): pass", FG_ERROR_SYNTAX, "none negative"},
    {"def f(x: 'f32[2] requires_gard'): pass", FG_ERROR_SYNTAX, "requires_gard|requires_grad"},
    {"def f(x: 'i64[2] requires_grad'): pass", FG_ERROR_DTYPE, "floating-point"},
    {"def f(x: 'f32[2] strides=[1, 1]'): pass", FG_ERROR_SHAPE, "needs 1 strides"},
    {"def f(x: 'f32[3] strides=[9000000000000000000]'): pass", FG_ERROR_LIMIT, "strides"},
    {"def f(x: 'f32[99999999999999999999]'): pass", FG_ERROR_LIMIT, "64 bits"},
    {"def f(x: 'f32[4294967296, 4294967296]'): pass", FG_ERROR_LIMIT, "too large"},
    {"def f(x: 'f32[1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1]'): pass", FG_ERROR_LIMIT, "16 dims"},
    {"def f(x: 'f32[2] alias=x'): pass", FG_ERROR_SYNTAX, "a parameter before it"},
    {"def f(x: 'f32[2]', y: 'f32[3] alias=x'): pass", FG_ERROR_SHAPE, "f32[3]|f32[2]"},
};

TEST_LOOP(a_bad_file_is_explained, LENGTH(bad_files)) {
    expect_refusal(bad_files[_i].text, (test_run){0}, bad_files[_i].status, bad_files[_i].fragments);
}

TEST(the_caret_counts_characters_and_not_bytes) {
    const char *message = expect_refusal(HEADER "\té = x; é = é + z\n", (test_run){0}, FG_ERROR_SYNTAX, "");
    ck_assert_str_eq(strchr(message, '\n'), "\n    2 |  é = x; é = é + z\n      |                 ^");
}

static const char *repeated(const char *piece, int count) {
    text out = {0};
    for (int i = 0; i < count; i++)
        append(&out, "%s", piece);
    return out.at;
}

static const struct {
    const char *start, *piece, *end;
} endless[] = {
    {"return ", "(", "x"},        {"return ", "-", "x"},         {"return ", "x ** ", "x"},
    {"a = 0", "; a = [a]", "\n"}, {"a = 0", "; a = a, a", "\n"},
};

static void check_endless(void *context) {
    int i = *(int *)context;
    const char *program_text =
        format(HEADER "    %s%s%s", endless[i].start, repeated(endless[i].piece, 20000), endless[i].end);
    const char *message = expect_refusal(program_text, (test_run){0}, FG_ERROR_LIMIT, "test.fg:2:|at most|^");
    ck_assert_int_lt(strlen(message), 500);
}

TEST_LOOP(endless_nesting_is_refused_briefly, LENGTH(endless)) {
    with_test_arena(check_endless, &_i);
}

static void check_long_programs(void *context) {
    enum { STEPS = 20000 };
    ck_assert_int_eq(parse_text(format(HEADER "    return x%s", repeated(" + y", STEPS)))->nodes.count,
                     STEPS);
    text lines = {0};
    append(&lines, HEADER "    v0 = x\n");
    for (int i = 0; i < STEPS; i++)
        append(&lines, "    v%d = v%d * v%d\n", i + 1, i, i / 2);
    const node *last = parse_text(lines.at)->nodes.at[STEPS - 1];
    ck_assert_str_eq(last->operands.at[1]->name, format("v%d", (STEPS - 1) / 2));
}

TEST(length_is_not_nesting) {
    with_test_arena(check_long_programs, NULL);
}

static void parse_bytes(void *context) {
    const text *bytes = context;
    parse_program(source_of("test.fg", bytes->at, bytes->count));
}

/* Each prefix of a program, and the program without each byte, either parses or is refused with its line. */
static void check_damage(void *context) {
    const char *whole = variants[*(int *)context];
    for (int cut = 0; whole[cut]; cut++)
        for (int keeps_rest = 0; keeps_rest < 2; keeps_rest++) {
            text damaged = {0};
            append(&damaged, "%.*s%s", cut, whole, keeps_rest ? whole + cut + 1 : "");
            if (protect(arena_current(), parse_bytes, &damaged) != FG_OK)
                ck_assert_msg(strncmp(fg_last_error(), "test.fg:", 8) == 0, "%s", fg_last_error());
        }
}

TEST_LOOP(a_damaged_file_never_crashes, LENGTH(variants)) {
    with_test_arena(check_damage, &_i);
}
