/* What `fulgurite trace` and fg_inspect show. */
#include "support/program.h"

#include "support/shell.h"

#include <string.h>

static const char step[] =
    "def step(x: 'f32[64, 32]', w: 'f32[16, 32] requires_grad', v: 'f32[16] requires_grad'):\n"
    "    hidden = tanh(linear(x, w))\n"
    "    loss = sum(hidden * v)\n"
    "    dw, = grad(loss, [w], retain_graph=True)\n"
    "    with no_grad():\n"
    "        sub_(w, 0.1 * dw)\n"
    "    return loss\n";

static const char *traced(const char *program_text, const char *options) {
    enter_scratch_folder();
    write_file("f.fg", program_text);
    outcome done = fulgurite("trace f.fg %s", options);
    ck_assert_msg(done.status == 0, "%s", done.errors);
    return done.output;
}

static const struct {
    const char *options, *fragments;
} views[] = {
    {"--list-stages", "captured\nviews\nfunctional\ndifferentiated\ndecomposed\nsimplified\nfused\n"},
    {"--stage differentiated",
     "hidden = tanh(|# f32[64, 16] requires_grad; f.fg:2\n|; backward of f.fg:2 linear\n"},
    {"--stage simplified", "hidden = tanh(|f32[64, 16] requires_grad|full([16, 32], 0.1"},
    {"--stage fused",
     "# kernel 0, wave 0: |#   fuses linear, tanh|backward of linear|(result)| saved|# memory: "},
    {"--backward", "def step_backward(|out0_cotangent: \"f32[]\""},
    {"--backward --stage fused", "def step_backward(|# kernel 0|backward of tanh"},
    {"--llvm", "define void @fg_product_"},
    {"--asm", "fg_product_|ret"},
    {"--format color", "\033[35mdef\033[0m|\033[34mtanh\033[0m"},
    {"--format color --stage differentiated", "\033[33mcontract\033[0m"},
    {"--format dot --stage fused", "digraph|subgraph cluster_0|input0 -> node|written to w"},
    {"--format html --backward", "<section id=captured>|<section id=fused>|out0_cotangent"},
};

TEST_LOOP(each_view_shows_its_facts, LENGTH(views)) {
    expect_fragments(traced(step, views[_i].options), views[_i].fragments);
}

TEST(the_views_see_into_a_loop) {
    const char *loop = "def f(h: 'f32[4] requires_grad', xs: 'f32[100, 4]'):\n"
                       "    def cell(h, x):\n"
                       "        return sin(h * x)\n"
                       "    last, = scan(cell, [h], [xs])\n    return grad(sum(last), [h])\n";
    expect_fragments(
        traced(loop, "--stage fused"),
        ": 100 steps, in one machine loop; f.fg:4\n    #   |; f.fg:3|machine loop; f.fg:4'|# memory: ");
    expect_fragments(traced(loop, "--format html"), "<p data-call=5>|<p class=backward data-call=5 ");
}

static const struct {
    const char *options;
    int status;
    const char *fragments;
} refusals[] = {
    {"--format svg", 2, "html|not svg"},
    {"--llvm --asm", 2, "cannot be used together"},
    {"--why loss --stage fused", 2, "cannot be used together"},
    {"--why los", 1, "no value named 'los'|did you mean 'loss'"},
    {"--backward --stage views", 1, "a backward has no stage named 'views'|differentiated, "},
};

TEST_LOOP(a_view_that_cannot_be_had_is_refused, LENGTH(refusals)) {
    traced(step, "");
    outcome done = fulgurite("trace f.fg %s", refusals[_i].options);
    ck_assert_int_eq(done.status, refusals[_i].status);
    expect_fragments(done.errors, refusals[_i].fragments);
}

static const struct {
    const char *environment;
    bool colored;
} terminals[] = {
    {"TERM=xterm NO_COLOR=", true}, {"TERM=xterm NO_COLOR=1", false}, {"TERM=dumb NO_COLOR=", false}};

TEST_LOOP(only_a_willing_terminal_gets_color, LENGTH(terminals)) {
    ck_assert_ptr_null(strchr(traced(step, ""), '\033'));
    outcome done =
        shell("%s script -qec \"'" FULGURITE_COMMAND "' trace f.fg\" /dev/null", terminals[_i].environment);
    expect_fragments(done.output, "hidden");
    ck_assert((strchr(done.output, '\033') != NULL) == terminals[_i].colored);
}

#define HEADER "def f(x: 'f32[2]', w: 'f32[2] requires_grad'):\n"

static const struct {
    const char *program_text, *explanation;
} reasons[] = {
    {HEADER "  a = x * w\n  y = reshape(a, [1, 2])", "y requires grad:\n  y gets it from a, through reshape "
                                                     "(f.fg:3)\n  a gets it from w, through mul (f.fg:2)\n"
                                                     "  w is an input, and a leaf that requires grad\n"},
    {HEADER "  a = detach(w)\n  y = a + x",
     "y does not require grad:\n|a is cut off from w, because detach passes no gradient to it (f.fg:2)"},
    {HEADER "  with no_grad():\n    a = exp(w)\n  y = sum(x * a)\n  grad(y, [w])",
     "a is cut off from w, because exp runs under no_grad (f.fg:3)"},
    {HEADER "  i = argmax(w)\n  y = to(i, f32)",
     "i is cut off from w, because argmax gives i64, which is not floating-point"},
    {HEADER "  y, = grad(sum(w * w), [w])", "because grad is not given create_graph=True (f.fg:2)"},
    {HEADER "  y = x * 2", "x is an input that does not require grad"},
    {HEADER "  y = x * 2\n  add_(y, w)", "y does not require grad at first:\n|In the end it requires grad:\n "
                                         " y is written by add_, and so gets it from w"},
    {HEADER "  y = zeros([2], requires_grad=True)", "y is made a leaf that requires grad by zeros (f.fg:2)"},
    {HEADER "  y = w + 1\n  y = detach(y)", "y requires grad:\n|y_1 does not require grad:\n"},
    {HEADER "  def g(h):\n    z = detach(h * w)\n    return z\n  y, = scan(g, [w], length=2)",
     "y does not require grad:\n|one is z|z is cut off from t0, because detach|(f.fg:3)"},
    {HEADER "  def g(y):\n    z = y * w\n    return z\n  scan(g, [zeros_like(w)], length=2)",
     "y, in a body, requires grad:\n  y gets it from z, through scan|z gets it from w, through mul (f.fg:3)"},
};

TEST_LOOP(why_follows_a_flag_to_its_cause, LENGTH(reasons)) {
    expect_fragments(traced(reasons[_i].program_text, "--why y"), reasons[_i].explanation);
}

/* From C. */

static void scale(fg_trace *trace, const fg_runtime_tensor_proxy *args, void *context) {
    fg_tensor_proxy scaled = fg_named(context, fg_mul(args[0], fg_static(trace, 0)));
    fg_check(fg_all(fg_gt(scaled, 0)), (const char *)context);
    fg_return(trace, fg_exp(scaled));
}

static char *inspected(fg_body *body, const char *name, fg_inspect_options options) {
    fg_function *function = fg_jit_with(body, (void *)name, &(fg_jit_options){sizeof(fg_jit_options), name});
    fg_tensor *input = fg_tensor_meta(FG_F32, FG_SHAPE(3), NULL);
    ck_assert_int_eq(fg_tensor_set_requires_grad(input, true), FG_OK);
    options.size = sizeof options;
    options.statics = (int64_t[]){7};
    options.static_count = 1;
    char *shown = fg_inspect(function, &input, 1, &options);
    fg_tensor_release(input);
    fg_function_free(function);
    return shown;
}

static const struct {
    fg_inspect_options options;
    const char *fragments;
} views_from_c[] = {
    {{0}, "def scaled(|scaled = mul(input0, 7)|requires_grad; inspect_test.c:"},
    {{.stage = "fused", .backward = true}, "def scaled_backward(|fuses backward of exp"},
    {{.why = "out0"}, "gets it from scaled, through exp (inspect_test.c:|input0 is an input"},
    {{.format = FG_FORMAT_LLVM}, "define void"},
};

TEST_LOOP(c_sees_what_the_command_does, LENGTH(views_from_c)) {
    char *shown = inspected(scale, "scaled", views_from_c[_i].options);
    ck_assert_msg(shown, "%s", fg_last_error());
    expect_fragments(shown, views_from_c[_i].fragments);
    fg_text_free(shown);
}

static void lose_gradient(fg_trace *trace, const fg_runtime_tensor_proxy *args, void *context) {
    fg_tensor_proxy loss = fg_named("loss", fg_sum(fg_detach(args[0])));
    fg_return(trace, fg_at(fg_grad(loss, args[0]), 0));
}

TEST(why_works_on_a_function_that_is_refused) {
    ck_assert_ptr_null(inspected(lose_gradient, "f", (fg_inspect_options){0}));
    char *why = inspected(lose_gradient, "f", (fg_inspect_options){.why = "loss"});
    expect_fragments(why, "loss does not require grad|because detach");
    fg_text_free(why);
}

TEST(an_error_quotes_the_line_of_c_if_it_can_be_read) {
    enter_scratch_folder();
    ck_assert_ptr_null(inspected(lose_gradient, "f", (fg_inspect_options){0}));
    char *plain = fg_explain_error();
    ck_assert_str_eq(plain, fg_last_error());
    fg_text_free(plain);

    write_file("model.c", "\n    y = fg_relu(fg_matmul(a, b));\n");
    report(FG_ERROR_SHAPE, "model.c:2: matmul: no");
    char *quoted = fg_explain_error();
    ck_assert_str_eq(quoted, "model.c:2: matmul: no\n    2 |     y = fg_relu(fg_matmul(a, b));\n      |      "
                             "           ^~~~~~~~~");
    fg_text_free(quoted);
}

TEST(bad_arguments_are_errors) {
    ck_assert_ptr_null(fg_inspect(NULL, NULL, 0, NULL));
    fg_function *function = fg_jit(scale, "s");
    ck_assert_ptr_null(fg_inspect(function, NULL, 1, NULL));
    expect_fragments(fg_last_error(), "fg_inspect|inputs");
    fg_function_free(function);
    ck_assert_ptr_null(inspected(scale, "s", (fg_inspect_options){.stage = "melted"}));
    expect_fragments(fg_last_error(), "melted|captured, views");
    ck_assert_ptr_null(inspected(scale, "s", (fg_inspect_options){.format = FG_FORMAT_ASSEMBLY + 1}));
    expect_fragments(fg_last_error(), "fg_format");
}

#define MARKUP "</script><b id=x>\"&amp;\\N\033"

TEST(names_and_strings_stay_text) {
    char *page = inspected(scale, MARKUP, (fg_inspect_options){.format = FG_FORMAT_HTML});
    expect_fragments(page, "<h1>&#60;/script&#62;&#60;b id=x&#62;&#34;&#38;amp;");
    ck_assert(count_occurrences(page, "</script>") == 1 && !strstr(page, "<b id=x>"));
    char *graph = inspected(scale, MARKUP, (fg_inspect_options){.format = FG_FORMAT_DOT});
    expect_fragments(graph, "\\\"</script><b id=x>\\\\\\\"&amp;amp;\\\\\\\\N\\\\x1b\\\"");
    char *plain = inspected(scale, MARKUP, (fg_inspect_options){.stage = "fused"});
    ck_assert(!strchr(plain, '\033') && parse_text(plain));
    fg_text_free(page);
    fg_text_free(graph);
    fg_text_free(plain);
}
