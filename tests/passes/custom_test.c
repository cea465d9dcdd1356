/* Custom functions: every derivative comes from the user's rules, wherever it is taken. */
#include "codegen/llvm/object.h"
#include "passes/lowering.h"
#include "passes/program.h"
#include "support/calls.h"
#include "support/cases.h"

typedef fg_tensor_proxy proxy;
typedef const fg_runtime_tensor_proxy *inputs;

/* Rounding with the slope of x * x / 2: no derivative of the forward could be mistaken for it. */

static void round_in_place(fg_trace *trace, const proxy *args, void *context) {
    proxy y = fg_clone(args[0]);
    fg_copy_(y, fg_round(y));
    fg_return(trace, y);
}

static void times_input(const proxy *x, const proxy *y, const proxy *given, proxy *derived, void *context) {
    derived[0] = fg_mul(given[0], x[0]);
}

static const fg_custom_function rounding = {sizeof rounding, "rounding", round_in_place, times_input,
                                            times_input};

static void rounded(fg_trace *trace, const proxy *args, void *context) {
    fg_return(trace, fg_at(fg_custom(&rounding, args[0]), 0));
}

static void rounded_rows(fg_trace *trace, const proxy *args, void *context) {
    fg_return(trace, fg_at(fg_vmap(rounded, NULL, args[0]), 0));
}

static void slope_of_rounded(fg_trace *trace, const proxy *args, void *context) {
    fg_return(trace, fg_at(fg_vjp(rounded, NULL, args[0], fg_ones_like(args[0])).derivatives, 0));
}

static void under_transforms(fg_trace *trace, inputs args, void *context) {
    proxy x = args[0].proxy, v = args[1].proxy, xv = fg_mul(x, v);
    const proxy pairs[][2] = {
        {fg_at(fg_custom(&rounding, x), 0), fg_round(x)},
        {fg_at(fg_vjp(rounded, NULL, x, v).derivatives, 0), xv},
        {fg_at(fg_jvp(rounded, NULL, x, v).derivatives, 0), xv},
        {fg_at(fg_vjp(rounded_rows, NULL, x, v).derivatives, 0), xv},
        {fg_at(fg_jvp(rounded_rows, NULL, x, v).derivatives, 0), xv},
        {fg_at(fg_vmap(slope_of_rounded, NULL, x), 0), x},
        {fg_at(fg_vjp(slope_of_rounded, NULL, x, v).derivatives, 0), v},
    };
    for (int i = 0; i < 2 * LENGTH(pairs); i++)
        fg_return(trace, pairs[i / 2][i % 2]);
}

TEST(the_rules_hold_under_every_transform) {
    expect_equal_pairs(under_transforms, NULL,
                       INPUTS(sample_tensor(FG_SHAPE(3, 2), false), sample_tensor(FG_SHAPE(3, 2), false)));
}

static void apply_custom(fg_trace *trace, inputs args, void *custom) {
    proxy given[3];
    for (int i = 0; i < fg_input_count(trace); i++)
        given[i] = args[i].proxy;
    fg_proxy_list results = fg_custom(custom, fg_tensor_list(given, fg_input_count(trace)));
    for (int i = 0; i < results.count; i++)
        fg_return(trace, fg_at(results, i));
}

/* (a, b, index) -> (exp(a) * b, a[index], argmax(a)) */

static void several(fg_trace *trace, const proxy *args, void *context) {
    fg_return(trace, fg_mul(fg_exp(args[0]), args[1]));
    fg_return(trace, fg_index_select(args[0], 0, args[2]));
    fg_return(trace, fg_argmax(args[0]));
}

static void several_backward(const proxy *x, const proxy *y, const proxy *given, proxy *derived,
                             void *context) {
    derived[0] = fg_index_add(fg_mul(given[0], y[0]), 0, x[2], given[1]);
    derived[1] = fg_dot(given[0], fg_exp(x[0]));
}

static void several_jvp(const proxy *x, const proxy *y, const proxy *given, proxy *derived, void *context) {
    derived[0] = fg_addcmul(fg_mul(given[0], y[0]), fg_exp(x[0]), given[1]);
    derived[1] = fg_index_select(given[0], 0, x[2]);
}

TEST(right_rules_with_several_inputs_and_results_pass_every_check) {
    fg_custom_function custom = {sizeof custom, "several", several, several_backward, several_jvp};
    fg_function *function = keep_function(fg_jit(apply_custom, &custom));
    fg_tensor *given[] = {sample_tensor(FG_SHAPE(3), true), sample_tensor(FG_SHAPE(), true),
                          keep_tensor(fg_tensor_new(FG_I64, FG_SHAPE(2), (int64_t[]){2, 2}))};
    expect_success(fg_gradcheck(function, given, 3, NULL));
    expect_success(fg_gradgradcheck(function, given, 3, NULL));
}

TEST(a_missing_rule_is_an_error_only_once_it_is_needed) {
    fg_custom_function custom = {sizeof custom, "rounding", round_in_place};
    fg_function *function = interpreted(apply_custom, &custom);
    fg_tensor *x = sample_tensor(FG_SHAPE(), true), *result = NULL, *tangent = NULL;
    expect_failure(fg_backward(call_function(function, &x, 1)[0]), FG_ERROR_AUTOGRAD,
                   "rounding has no backward rule");
    fg_call_options options = {sizeof options, .tangents = &x, .result_tangents = &tangent};
    expect_failure(fg_call_with(function, &x, 1, &result, 1, &options), FG_ERROR_AUTOGRAD,
                   "rounding has no jvp rule");
}

#define DEFINITIONS                                                                                          \
    "def forward(a: 'f32[2]'):\n  return round(a)\n"                                                         \
    "def backward(a: 'f32[2]', y: 'f32[2]', d: 'f32[2]'):\n  return d * a\n"                                 \
    "y, = custom([x * 2], 'rounding', forward, backward)\n"

TEST(a_custom_function_can_be_written_in_the_trace_language) {
    expect_case((program_case){"x: 'f32[2] requires_grad'", DEFINITIONS "return y",
                               "out0 = [2, 4]; x.grad = [4, 8]"});
}

static void count_kernels(void *context) {
    const char *step =
        case_text((program_case){"x: 'f32[2] requires_grad'", DEFINITIONS "return grad(y * y, [x], [x])"});
    *(int *)context = lower(program_new(parse_text(step))->forward, host_target()).plan->kernels.count;
}

TEST(the_forward_and_its_rule_fuse_with_what_is_around_them) {
    int kernels = 0;
    with_test_arena(count_kernels, &kernels);
    ck_assert_int_eq(kernels, 1);
}

static void write_input(fg_trace *trace, const proxy *args, void *context) {
    fg_neg_(args[0]);
    fg_return(trace, args[0]);
}

static void draw(fg_trace *trace, const proxy *args, void *context) {
    fg_return(trace, fg_rand_like(args[0]));
}

static void give_a_sum(const proxy *x, const proxy *y, const proxy *given, proxy *derived, void *context) {
    derived[0] = fg_sum(given[0]);
}

static const struct refusal {
    fg_subfunction *forward;
    fg_rule *backward;
    fg_status status;
    const char *fragments;
} refused[] = {
    {write_input, NULL, FG_ERROR_UNSUPPORTED, "custom_test.c:|faulty|cannot write"},
    {draw, NULL, FG_ERROR_UNSUPPORTED, "faulty|random"},
    {round_in_place, give_a_sum, FG_ERROR_SHAPE, "faulty|backward rule is f64[]|[3] is due"},
    {NULL, NULL, FG_ERROR_ARGUMENT, "faulty|NULL"},
};

static void apply_faulty(fg_trace *trace, inputs args, void *context) {
    const struct refusal *row = context;
    fg_custom_function custom = {sizeof custom, "faulty", row->forward, row->backward};
    fg_return(trace, fg_at(fg_custom(&custom, args[0]), 0));
}

TEST_LOOP(a_custom_function_that_could_lose_a_gradient_is_refused, LENGTH(refused)) {
    fg_tensor *result = NULL;
    fg_function *function = interpreted(apply_faulty, (void *)&refused[_i]);
    expect_failure(fg_call(function, INPUTS(sample_tensor(FG_SHAPE(3), true)), &result, 1),
                   refused[_i].status, refused[_i].fragments);
}

/* The functions read `scale` and `gain` from the enclosing one, and the forward leaves a proxy behind. */
typedef struct surroundings {
    proxy scale, left_behind;
    fg_tensor *gain;
    bool uses_what_is_left;
} surroundings;

static void scale_forward(fg_trace *trace, const proxy *args, void *context) {
    surroundings *outer = context;
    ck_assert_int_eq(fg_proxy_count(args), 1);
    outer->left_behind = fg_mul(args[0], outer->scale);
    fg_return(trace, outer->left_behind);
    fg_return(trace, fg_clone(args[0]));
}

static void scale_rule(const proxy *x, const proxy *y, const proxy *given, proxy *derived, void *context) {
    surroundings *outer = context;
    ck_assert_int_eq(fg_proxy_count(x), 1);
    ck_assert_int_eq(fg_proxy_count(y), 2);
    ck_assert_int_eq(fg_proxy_count(given) + fg_proxy_count(derived), 3);
    derived[0] = fg_mul(fg_mul(given[0], outer->scale), &outer->gain);
}

static void apply_scale(fg_trace *trace, inputs args, void *context) {
    surroundings *outer = context;
    outer->scale = fg_add(args[1], 1);
    fg_custom_function custom = {sizeof custom, "scale", scale_forward, scale_rule, scale_rule, outer};
    proxy y = fg_at(fg_custom(&custom, args[0]), 0);
    fg_return(trace, fg_sum(outer->uses_what_is_left ? outer->left_behind : y));
}

TEST(a_custom_function_reads_the_tensors_around_it) {
    surroundings outer = {.gain = REALS(10)};
    fg_tensor *x = LEAF_OF(1, 2), *total = result_of(JIT(apply_scale, &outer), INPUTS(x, REALS(2, 3)));
    ck_assert_double_eq(fg_tensor_item(total), 11);
    expect_success(fg_backward(total));
    double gradient[2];
    expect_success(fg_tensor_read(fg_tensor_grad(x), gradient, sizeof gradient));
    ck_assert(gradient[0] == 30 && gradient[1] == 40);
}

TEST(no_gradient_is_lost_to_a_tensor_that_the_forward_reads_from_outside) {
    surroundings outer = {.gain = REALS(1)};
    fg_tensor *total = result_of(interpreted(apply_scale, &outer), INPUTS(LEAF_OF(1, 2), LEAF_OF(2, 3)));
    expect_failure(fg_backward(total), FG_ERROR_AUTOGRAD, "custom_test.c:|scale|pass it as an input");
}

TEST(a_proxy_does_not_outlive_its_nested_function) {
    surroundings outer = {.gain = REALS(1), .uses_what_is_left = true};
    expect_failure(status_of(interpreted(apply_scale, &outer), INPUTS(REALS(1), REALS(2))), FG_ERROR_ARGUMENT,
                   "sum|nested function that has ended");
}
