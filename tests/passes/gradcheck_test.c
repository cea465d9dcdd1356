/* The checker itself: each check catches a wrong rule, says where, and leaves the caller's things alone. */
#include "frontend/function.h"
#include "support/calls.h"
#include "support/cases.h"
#include "support/shell.h"
#include "trace/arguments.h"
#include "trace/build.h"

#include <math.h>
#include <string.h>

typedef fg_tensor_proxy proxy;
typedef const fg_runtime_tensor_proxy *inputs;

/* Squaring, with a choice of rules. Its Jacobian is diagonal, so each rule serves both modes. */

static void square(fg_trace *trace, const proxy *args, void *context) {
    fg_return(trace, fg_square(args[0]));
}

static void right(const proxy *x, const proxy *y, const proxy *given, proxy *derived, void *context) {
    derived[0] = fg_mul(fg_mul(given[0], 2), x[0]);
}

static void wrong_at_the_end(const proxy *x, const proxy *y, const proxy *given, proxy *derived,
                             void *context) {
    right(x, y, given, derived, context);
    fg_mul_(fg_select(fg_view(derived[0], -1), 0, -1), 1.5);
}

static void ignores_its_seed(const proxy *x, const proxy *y, const proxy *given, proxy *derived,
                             void *context) {
    derived[0] = fg_mul(x[0], 2);
}

static void right_only_once(const proxy *x, const proxy *y, const proxy *given, proxy *derived,
                            void *context) {
    right((proxy[]){fg_detach(x[0])}, y, given, derived, context);
}

static void apply_square(fg_trace *trace, inputs args, void *custom) {
    fg_return(trace, fg_at(fg_custom(custom, args[1]), 0));
    fg_return(trace, fg_mul(args[0], 3));
}

static fg_status check_square(fg_rule *backward, fg_rule *jvp, int order, fg_shape sizes,
                              fg_gradcheck_options options) {
    fg_custom_function custom = {sizeof custom, "square", square, backward, jvp};
    fg_tensor *x = sample_tensor(sizes, true);
    ((double *)fg_tensor_data(x))[fg_tensor_count(x) - 1] = 1;
    options.size = sizeof options;
    return (order == 1 ? fg_gradcheck : fg_gradgradcheck)(
        interpreted(apply_square, &custom), INPUTS(sample_tensor(FG_SHAPE(2), true), x), &options);
}

#define LAST "element [1, 2] of "

static const struct {
    fg_derivative_check catcher;
    int order;
    fg_rule *backward, *jvp;
    const char *fragments;
} faults[] = {
    {FG_CHECK_BACKWARD, 1, wrong_at_the_end, right,
     LAST "result 0 by " LAST "`input1` is 3 by backward, but 2 by"},
    {FG_CHECK_FORWARD, 1, right, wrong_at_the_end,
     LAST "result 0 by " LAST "`input1` is 3 by forward mode, but 2 by"},
    {FG_CHECK_ABSENT_COTANGENT, 1, ignores_its_seed, right,
     "gives 0 for element [0, 0] of `input1`|result 0 is absent"},
    {FG_CHECK_ABSENT_TANGENT, 1, right, ignores_its_seed,
     "gives 0 for element [0, 0] of result 0|`input1` is absent"},
    {FG_CHECK_BACKWARD, 2, right_only_once, right,
     "of the gradient of `input1` by|of `input1` is 0 by backward"},
    {FG_CHECK_FORWARD, 2, right_only_once, right,
     "of the gradient of `input1` by|of `input1` is 0 by forward mode"},
};

TEST_LOOP(each_check_alone_catches_a_wrong_rule_in_full_and_fast, 2 * LENGTH(faults)) {
    int row = _i / 2;
    fg_gradcheck_options alone = {.skip = FG_CHECK_ALL & ~(unsigned)faults[row].catcher, .fast = _i % 2};
    expect_success(check_square(right, right, faults[row].order, FG_SHAPE(2, 3), alone));
    expect_failure(
        check_square(faults[row].backward, faults[row].jvp, faults[row].order, FG_SHAPE(2, 3), alone),
        FG_ERROR_CHECK, faults[row].fragments);
}

TEST(a_check_that_is_skipped_catches_nothing) {
    fg_shape sizes = FG_SHAPE(3);
    expect_success(
        check_square(wrong_at_the_end, right, 1, sizes, (fg_gradcheck_options){.skip = FG_CHECK_BACKWARD}));
    expect_success(
        check_square(right, NULL, 1, sizes, (fg_gradcheck_options){.skip = FG_CHECK_FORWARD_MODE}));
    expect_success(check_square(right_only_once, right, 1, sizes, (fg_gradcheck_options){0}));
    expect_success(check_square(wrong_at_the_end, right, 1, sizes, (fg_gradcheck_options){.rtol = 0.6}));
}

TEST(the_fast_mode_finds_one_wrong_element_among_many) {
    fg_gradcheck_options fast = {.fast = true};
    expect_success(check_square(right, right, 1, FG_SHAPE(100, 100), fast));
    expect_failure(check_square(wrong_at_the_end, right, 1, FG_SHAPE(100, 100), fast), FG_ERROR_CHECK,
                   "by element [99, 99] of `input1` is 3 by backward");
}

/* A custom function's rules are batched for it, so a wrong batching rule takes a row of the op table. */

static const op reversal;

static value *reverse(op_args args) {
    return ir_flip(get_tensor(args, "input"), 0);
}

static value *reversal_slope(const node *n, int operand, value *d) {
    return apply(&reversal, (arg[]){ARG(d)}).at[0];
}

static values reverse_the_wrong_dim(const node *n, op_args args) {
    return one(reverse(args));
}

static const op reversal = {"reversal", "input: Tensor", .decompose = reverse, .slope = reversal_slope,
                            .batch = reverse_the_wrong_dim};

static void build_reversal(trace *begun, void *context) {
    trace_return(apply(&reversal, (arg[]){ARG(begun->parameters.at[0].value)}).at[0]);
}

TEST(the_batched_checks_catch_a_wrong_batching_rule) {
    fg_function *function = keep_function(function_new(build_reversal, NULL, NULL));
    fg_tensor *x = sample_tensor(FG_SHAPE(2), true);
    fg_gradcheck_options options = {sizeof options, .skip = FG_CHECK_BATCHED_FORWARD};
    expect_failure(fg_gradcheck(function, &x, 1, &options), FG_ERROR_CHECK,
                   "backward gives|element [0] of `input0` under vmap|in a loop");
    options.skip = FG_CHECK_BATCHED_BACKWARD;
    expect_failure(fg_gradcheck(function, &x, 1, &options), FG_ERROR_CHECK, "forward mode gives|under vmap");
    options.skip = FG_CHECK_BATCHED_BACKWARD | FG_CHECK_BATCHED_FORWARD;
    expect_success(fg_gradcheck(function, &x, 1, &options));
}

/* Its second input goes through a function that has no rules, so a derivative by it would be an error. */
static void note_flags(fg_trace *trace, inputs args, void *seen) {
    static const fg_custom_function opaque = {sizeof opaque, "opaque", square};
    ((int *)seen)[args[0].requires_grad + 2 * args[1].requires_grad]++;
    fg_return(trace, fg_mul(fg_sin(args[0]), fg_at(fg_custom(&opaque, args[1]), 0)));
}

TEST(forward_mode_sees_no_flags_and_gives_tangents_only_to_flagged_inputs) {
    fg_tensor *given[] = {sample_tensor(FG_SHAPE(2), true), sample_tensor(FG_SHAPE(2), false)};
    int first[4] = {0}, second[4] = {0};
    expect_success(fg_gradcheck(interpreted(note_flags, first), given, 2, NULL));
    ck_assert_mem_eq(first, ((int[]){1, 1, 0, 0}), sizeof first);
    expect_success(fg_gradgradcheck(interpreted(note_flags, second), given, 2, NULL));
    ck_assert_mem_eq(second, ((int[]){0, 1, 0, 0}), sizeof second);
}

/* The mistake that the forward-mode checks are for: taking "no flag" to mean "no derivative is needed". */
static void cut_a_corner(fg_trace *trace, inputs args, void *context) {
    fg_return(trace, fg_exp(args[0].requires_grad ? args[0].proxy : fg_detach(args[0])));
}

static void drop_the_flag(fg_trace *trace, inputs args, void *context) {
    fg_return(trace, fg_exp(fg_detach(args[0])));
}

TEST(a_derivative_that_goes_missing_is_caught) {
    fg_tensor *x = sample_tensor(FG_SHAPE(), true);
    expect_failure(fg_gradcheck(interpreted(cut_a_corner, NULL), &x, 1, NULL), FG_ERROR_CHECK,
                   "is 0 by forward mode");
    expect_failure(fg_gradcheck(interpreted(drop_the_flag, NULL), &x, 1, NULL), FG_ERROR_CHECK,
                   "is 0 by backward");
}

static void change_everything(fg_trace *trace, inputs args, void *slot) {
    fg_tensor **captured = slot;
    fg_add_(args[1], 1);
    fg_mul_(captured, 2);
    fg_return(trace, fg_mul(fg_dropout(fg_mul(fg_sin(args[0]), args[1]), 0.5), captured));
    fg_set_grad(args[0], (proxy){0});
}

static void draw(fg_trace *trace, inputs args, void *context) {
    fg_return(trace, fg_rand(fg_ints()));
}

TEST(the_callers_tensors_and_modes_are_unchanged) {
    fg_tensor *tensors[] = {sample_tensor(FG_SHAPE(4), true), sample_tensor(FG_SHAPE(4), false),
                            sample_tensor(FG_SHAPE(4), false)};
    fg_tensor *grad = sample_tensor(FG_SHAPE(4), false);
    expect_success(fg_tensor_set_grad(tensors[0], grad));
    double before[3][4];
    for (int i = 0; i < 3; i++)
        memcpy(before[i], fg_tensor_data(tensors[i]), sizeof before[i]);
    fg_function *function = interpreted(change_everything, &tensors[2]), *random = interpreted(draw, NULL);
    fg_seed(5);
    double next = fg_tensor_item(call_function(random, NULL, 0)[0]);

    fg_seed(5);
    fg_set_grad_enabled(false);
    expect_success(fg_gradcheck(function, tensors, 2, NULL));
    expect_success(fg_gradgradcheck(function, tensors, 2, NULL));
    ck_assert(!fg_set_grad_enabled(true));
    ck_assert_double_eq(fg_tensor_item(call_function(random, NULL, 0)[0]), next);
    for (int i = 0; i < 3; i++) {
        ck_assert_mem_eq(before[i], fg_tensor_data(tensors[i]), sizeof before[i]);
        ck_assert(fg_tensor_version(tensors[i]) == 0 && fg_tensor_requires_grad(tensors[i]) == (i == 0));
    }
    ck_assert(fg_tensor_grad(tensors[0]) == grad && fg_tensor_version(grad) == 0);
}

TEST(a_check_that_would_check_nothing_is_refused) {
    fg_function *function = interpreted(drop_the_flag, NULL);
    fg_tensor *x = sample_tensor(FG_SHAPE(), true),
              *meta = keep_tensor(fg_tensor_meta(FG_F64, FG_SHAPE(), NULL));
    expect_failure(fg_gradcheck(function, INPUTS(sample_tensor(FG_SHAPE(), false)), NULL), FG_ERROR_ARGUMENT,
                   "no input requires grad");
    expect_failure(fg_gradgradcheck(function, &x, 1, NULL), FG_ERROR_ARGUMENT, "no result requires grad");
    expect_failure(fg_gradcheck(function, &meta, 1, NULL), FG_ERROR_ARGUMENT, "meta");
    expect_failure(fg_gradcheck(NULL, &x, 1, NULL), FG_ERROR_ARGUMENT, "function");
    expect_failure(fg_gradcheck(function, INPUTS(NULL), NULL), FG_ERROR_ARGUMENT, "input 0 is NULL");
    fg_gradcheck_options options = {sizeof options, .skip = FG_CHECK_ALL};
    expect_failure(fg_gradcheck(function, &x, 1, &options), FG_ERROR_ARGUMENT, "nothing to check");
    options = (fg_gradcheck_options){sizeof options, .step = NAN};
    expect_failure(fg_gradcheck(function, &x, 1, &options), FG_ERROR_ARGUMENT, "step");
}

#define X "x: 'f32[2, 2] requires_grad'"

static const struct {
    const char *options;
    int status;
    program_case program; /* its claims are fragments of what is printed */
} commands[] = {
    {"--order 2",
     0,
     {X ", y: 'f32[2, 2] alias=x', w: 'bf16[2, 2] requires_grad non_leaf strides=[1, 2]', i: 'i64[3]'",
      "mul_(w, w * 1)\nreturn index_select(tanh(x @ to(w, f32) @ eye(2)) * y, 0, i), detach(x)",
      "first|second"}},
    {"--fast --executor interpreter",
     1,
     {X, "return x * detach(x)", "f.fg: the derivative of element [|of `x` is"}},
    {"", 1, {X, "return log(x - 1)", "domain"}},
    {"--range 2,3 --seed 7", 0, {X, "return log(x - 1)", "first derivatives are right"}},
    {"--inputs in.safetensors", 1, {X, "return relu(x - 3)", "[1, 0] of `x` is 0 by backward, but 0.5"}},
    {"", 1, {X, "return grad(sum(x ** 3), [x], create_graph=True)", "f.fg:2:|forward mode|skipped"}},
    {"--skip forward-mode", 0, {X, "return grad(sum(x ** 3), [x], create_graph=True)", "right"}},
    {"--skip backwards", 2, {X, "return x", "backwards|backward"}},
    {"--range 3", 2, {X, "return x", "--range"}},
    {"--atol -1", 2, {X, "return x", "--atol"}},
};

TEST_LOOP(the_command_checks_a_program, LENGTH(commands)) {
    prepare_files("f.fg", case_text(commands[_i].program), (test_run){0});
    outcome done = fulgurite("gradcheck f.fg %s", commands[_i].options);
    ck_assert_msg(done.status == commands[_i].status, "%d: %s", done.status, done.errors);
    expect_fragments(done.status ? done.errors : done.output, commands[_i].program.claims);
}
