/* vjp, jvp and vmap, alone and nested, against closed forms. */
#include "support/calls.h"

typedef fg_tensor_proxy proxy;
typedef const fg_runtime_tensor_proxy *inputs;

static void return_pair(fg_trace *trace, proxy got, proxy expected) {
    fg_return(trace, got);
    fg_return(trace, expected);
}

static proxy identity_for(proxy x) {
    return fg_eye(fg_proxy_size(x, 0), fg_kw(dtype, FG_F64));
}

/* Every body is passed x: [3], v: [3] and m: [4, 3]. */

static void product_and_sine(fg_trace *trace, const proxy *args, void *context) {
    fg_return(trace, fg_mul(args[0], args[1]));
    fg_return(trace, fg_sin(args[0]));
}

static void one_vjp(fg_trace *trace, inputs args, void *context) {
    proxy x = args[0].proxy, v = args[1].proxy;
    fg_derived both = fg_vjp(product_and_sine, NULL, fg_tensors(x, v), fg_tensors(v, x));
    return_pair(trace, fg_at(both.results, 1), fg_sin(x));
    return_pair(trace, fg_at(both.derivatives, 0), fg_add(fg_mul(v, v), fg_mul(x, fg_cos(x))));
    return_pair(trace, fg_at(both.derivatives, 1), fg_mul(v, x));

    // An absent cotangent, and one tensor as two inputs.
    fg_derived second = fg_vjp(product_and_sine, NULL, fg_tensors(x, x), fg_tensors(fg_none, v));
    return_pair(trace, fg_at(second.derivatives, 0), fg_mul(v, fg_cos(x)));
    return_pair(trace, fg_at(second.derivatives, 1), fg_zeros_like(x));
}

static void one_jvp(fg_trace *trace, inputs args, void *context) {
    proxy x = args[0].proxy, v = args[1].proxy;
    fg_derived both = fg_jvp(product_and_sine, NULL, fg_tensors(x, v), fg_tensors(fg_none, x));
    return_pair(trace, fg_at(both.derivatives, 0), fg_mul(x, x));
    return_pair(trace, fg_at(both.derivatives, 1), fg_zeros_like(x));
}

static void layer(fg_trace *trace, const proxy *args, void *weights) {
    fg_return(trace, fg_tanh(fg_matmul(*(proxy *)weights, args[0])));
}

typedef struct point {
    proxy x, m;
} point;

static void jacobian_row(fg_trace *trace, const proxy *args, void *context) {
    point *at = context;
    fg_return(trace, fg_at(fg_vjp(layer, &at->m, at->x, args[0]).derivatives, 0));
}

static void jacobian_column(fg_trace *trace, const proxy *args, void *context) {
    point *at = context;
    fg_return(trace, fg_at(fg_jvp(layer, &at->m, at->x, args[0]).derivatives, 0));
}

static void jacobians(fg_trace *trace, inputs args, void *context) {
    point at = {args[0].proxy, args[2].proxy};
    proxy slopes = fg_sub(1, fg_square(fg_tanh(fg_matmul(at.m, at.x))));
    proxy expected = fg_mul(fg_unsqueeze(slopes, 1), at.m);
    return_pair(trace, fg_at(fg_vmap(jacobian_row, &at, identity_for(at.m)), 0), expected);
    return_pair(trace, fg_t(fg_at(fg_vmap(jacobian_column, &at, identity_for(at.x)), 0)), expected);
}

static void quartic(fg_trace *trace, const proxy *args, void *context) {
    fg_return(trace, fg_sum(fg_pow(args[0], 4)));
}

/* The sum of the quartic's derivatives of the order in the context. */
static void summed_derivative(fg_trace *trace, const proxy *args, void *context) {
    int order = *(int *)context;
    fg_subfunction *inner = order > 1 ? summed_derivative : quartic;
    fg_return(trace, fg_sum(fg_at(fg_value_and_grad(inner, &(int){order - 1}, args[0]).derivatives, 0)));
}

static void quartic_gradient(fg_trace *trace, const proxy *args, void *context) {
    fg_return(trace, fg_at(fg_value_and_grad(quartic, NULL, args[0]).derivatives, 0));
}

static void quartic_slope(fg_trace *trace, const proxy *args, void *along) {
    fg_return(trace, fg_at(fg_jvp(quartic, NULL, args[0], *(proxy *)along).derivatives, 0));
}

static void higher_orders(fg_trace *trace, inputs args, void *context) {
    proxy x = args[0].proxy, v = args[1].proxy, hessian_times_v = fg_mul(fg_mul(12, fg_square(x)), v);
    return_pair(trace, fg_at(fg_jvp(quartic_gradient, NULL, x, v).derivatives, 0), hessian_times_v);
    return_pair(trace, fg_at(fg_vjp(quartic_gradient, NULL, x, v).derivatives, 0), hessian_times_v);
    return_pair(trace, fg_at(fg_value_and_grad(quartic_slope, &v, x).derivatives, 0), hessian_times_v);
    return_pair(trace, fg_at(fg_jvp(quartic_slope, &v, x, v).derivatives, 0), fg_dot(hessian_times_v, v));
    return_pair(trace, fg_at(fg_value_and_grad(summed_derivative, &(int){2}, x).derivatives, 0),
                fg_mul(24, x));
}

static void times_outer(fg_trace *trace, const proxy *args, void *outer) {
    fg_return(trace, fg_mul(args[0], *(proxy *)outer));
}

static void x_times_inner_slope(fg_trace *trace, const proxy *args, void *context) {
    proxy x = args[0];
    fg_return(trace, fg_mul(x, fg_at(fg_jvp(times_outer, &x, x, fg_ones_like(x)).derivatives, 0)));
}

/* The inner derivative, of y * x by y at y = x, must not take x for y. */
static void nested_perturbations(fg_trace *trace, inputs args, void *context) {
    return_pair(trace,
                fg_at(fg_jvp(x_times_inner_slope, NULL, args[0], fg_ones_like(args[0])).derivatives, 0),
                fg_mul(2, args[0]));
}

static void sample_loss(fg_trace *trace, const proxy *weights, void *sample) {
    fg_return(trace, fg_square(fg_dot(weights[0], *(proxy *)sample)));
}

static void sample_gradient(fg_trace *trace, const proxy *args, void *weights) {
    proxy sample = args[0];
    fg_return(trace, fg_at(fg_value_and_grad(sample_loss, &sample, *(proxy *)weights).derivatives, 0));
}

static void sample_gradient_by_flags(fg_trace *trace, const proxy *args, void *weights) {
    fg_return(trace, fg_at(fg_grad(fg_square(fg_dot(*(proxy *)weights, args[0])), *(proxy *)weights), 0));
}

static void per_sample_gradients(fg_trace *trace, inputs args, void *context) {
    proxy w = args[0].proxy, m = args[2].proxy, leaf = fg_detach(w);
    proxy expected = fg_mul(fg_unsqueeze(fg_mul(2, fg_matmul(m, w)), 1), m);
    return_pair(trace, fg_at(fg_vmap(sample_gradient, &w, m), 0), expected);
    fg_requires_grad_(leaf);
    return_pair(trace, fg_at(fg_vmap(sample_gradient_by_flags, &leaf, m), 0), fg_detach(expected));
}

static void row_of_products(fg_trace *trace, const proxy *args, void *others) {
    proxy element = args[0];
    fg_return(trace, fg_at(fg_vmap(times_outer, &element, *(proxy *)others), 0));
}

static void fill_scratch(fg_trace *trace, const proxy *args, void *constant) {
    proxy scratch = fg_zeros(fg_ints(2), fg_kw(dtype, FG_F64));
    fg_add_(fg_select(scratch, 0, 1), fg_sum(args[0]));
    fg_return(trace, scratch);
    fg_return(trace, *(proxy *)constant);
    fg_return(trace, args[0]);
}

static void maps(fg_trace *trace, inputs args, void *context) {
    proxy v = args[1].proxy, m = args[2].proxy;
    return_pair(trace, fg_at(fg_vmap(row_of_products, &v, args[0]), 0), fg_outer(args[0], v));
    fg_proxy_list filled = fg_vmap(fill_scratch, &v, m);
    return_pair(trace, fg_at(filled, 0), fg_pad(fg_sum(m, 1, true), fg_ints(1, 0)));
    return_pair(trace, fg_at(filled, 1), fg_expand(v, fg_ints(4, 3)));
    return_pair(trace, fg_at(filled, 2), m);
    proxy no_rows = fg_narrow(m, 0, 0, 0);
    return_pair(trace, fg_at(fg_vmap(times_outer, &v, no_rows), 0), no_rows);
}

/* Written for callers that use flags: it marks an intermediate value, and takes a gradient by it. */
static void force(fg_trace *trace, const proxy *args, void *context) {
    proxy position = fg_mul(args[0], 2);
    fg_requires_grad_(position);
    fg_return(trace, fg_at(fg_grad(fg_sum(fg_pow(position, 3)), position, fg_kw(create_graph, true)), 0));
}

static void through_a_new_leaf(fg_trace *trace, inputs args, void *context) {
    proxy expected = fg_mul(fg_mul(24, args[0]), args[1]);
    return_pair(trace, fg_at(fg_vjp(force, NULL, args[0], args[1]).derivatives, 0), expected);
    return_pair(trace, fg_at(fg_jvp(force, NULL, args[0], args[1]).derivatives, 0), expected);
}

static fg_body *const bodies[] = {
    one_vjp, one_jvp,           jacobians, higher_orders, nested_perturbations, per_sample_gradients,
    maps,    through_a_new_leaf};

#define SAMPLES(flag)                                                                                        \
    INPUTS(sample_tensor(FG_SHAPE(3), flag), sample_tensor(FG_SHAPE(3), flag),                               \
           sample_tensor(FG_SHAPE(4, 3), flag))

TEST_LOOP(transforms_give_their_closed_forms_with_no_flags, LENGTH(bodies)) {
    expect_equal_pairs(bodies[_i], NULL, SAMPLES(false));
}

TEST_LOOP(transforms_can_be_differentiated_from_outside, LENGTH(bodies)) {
    expect_success(fg_gradcheck(interpreted(bodies[_i], NULL), SAMPLES(true), NULL));
}

static void value_and_gradient(fg_trace *trace, inputs args, void *context) {
    fg_derived both = fg_value_and_grad(quartic, NULL, args[0]);
    return_pair(trace, fg_at(both.results, 0), fg_sum(fg_pow(args[0], 4)));
    return_pair(trace, fg_at(both.derivatives, 0), fg_mul(4, fg_pow(args[0], 3)));
}

TEST(a_vjp_works_with_grad_mode_off_and_records_nothing) {
    fg_set_grad_enabled(false);
    expect_equal_pairs(value_and_gradient, NULL, SAMPLES(true));
    fg_tensor **results = call_function(interpreted(value_and_gradient, NULL), SAMPLES(true));
    fg_set_grad_enabled(true);
    ck_assert(!fg_tensor_requires_grad(results[0]) && !fg_tensor_requires_grad(results[2]));
}

static void kept_and_detached(fg_trace *trace, const proxy *args, void *context) {
    fg_return(trace, fg_exp(args[0]));
    fg_return(trace, fg_detach(args[0]));
}

static void one_random_number(fg_trace *trace, const proxy *args, void *context) {
    fg_return(trace, fg_rand(fg_ints(), fg_kw(dtype, FG_F64)));
}

static void rows_of_noise(fg_trace *trace, const proxy *args, void *context) {
    fg_return(trace, fg_at(fg_vmap(one_random_number, NULL, args[0]), 0));
}

/* The function of each of these is in the context. */

static void map_it(fg_trace *trace, inputs args, void *function) {
    proxy outer = args[0].proxy;
    fg_proxy_list results = fg_vmap(*(fg_subfunction **)function, &outer, args[2]);
    for (int i = 0; i < results.count; i++)
        fg_return(trace, fg_at(results, i));
}

static void differentiate_it(fg_trace *trace, inputs args, void *function) {
    fg_return(trace, fg_at(fg_value_and_grad(*(fg_subfunction **)function, NULL, args[0]).derivatives, 0));
}

TEST(each_result_of_a_vmap_has_its_own_flag) {
    fg_tensor **results =
        call_function(interpreted(map_it, &(fg_subfunction *){kept_and_detached}), SAMPLES(true));
    ck_assert(fg_tensor_requires_grad(results[0]) && !fg_tensor_requires_grad(results[1]));
}

TEST(each_row_of_nested_vmaps_draws_its_own_numbers) {
    fg_tensor *noise =
        call_function(interpreted(map_it, &(fg_subfunction *){rows_of_noise}), SAMPLES(false))[0];
    ck_assert_int_eq(fg_tensor_count(noise), 12);
    const double *numbers = fg_tensor_data(noise);
    for (int i = 0; i < 12; i++)
        for (int j = 0; j < i; j++)
            ck_assert_double_ne(numbers[i], numbers[j]);
}

static void write_input(fg_trace *trace, const proxy *args, void *context) {
    fg_zero_(fg_select(args[0], 0, 0));
    fg_return(trace, fg_sum(args[0]));
}

static void write_outer(fg_trace *trace, const proxy *args, void *outer) {
    fg_add_(*(proxy *)outer, args[0]);
    fg_return(trace, args[0]);
}

static void return_nothing(fg_trace *trace, const proxy *args, void *context) {}

static void check_each_row(fg_trace *trace, const proxy *args, void *context) {
    fg_check(fg_lt(args[0], 100), "too large");
    fg_return(trace, args[0]);
}

static void map_unequal_batches(fg_trace *trace, inputs args, void *context) {
    fg_return(trace, fg_at(fg_vmap(product_and_sine, NULL, fg_tensors(args[0], args[2])), 0));
}

static void map_a_scalar(fg_trace *trace, inputs args, void *context) {
    fg_return(trace, fg_at(fg_vmap(quartic, NULL, fg_sum(args[0])), 0));
}

static void push_a_wrong_tangent(fg_trace *trace, inputs args, void *context) {
    fg_return(trace, fg_at(fg_jvp(quartic, NULL, args[0], args[2]).derivatives, 0));
}

static void pass_a_number(fg_trace *trace, inputs args, void *context) {
    fg_return(trace, fg_at(fg_value_and_grad(quartic, NULL, 2.5).derivatives, 0));
}

static const struct {
    fg_body *body;
    fg_subfunction *function;
    fg_status status;
    const char *fragments;
} refused[] = {
    {map_it, write_input, FG_ERROR_UNSUPPORTED, "transforms_test.c:|zero_|write to its inputs"},
    {differentiate_it, write_input, FG_ERROR_UNSUPPORTED, "zero_|write to its inputs"},
    {map_it, write_outer, FG_ERROR_UNSUPPORTED, "add_|every row"},
    {map_it, return_nothing, FG_ERROR_ARGUMENT, "vmap|fg_return"},
    {differentiate_it, NULL, FG_ERROR_ARGUMENT, "NULL"},
    {differentiate_it, kept_and_detached, FG_ERROR_SHAPE, "transforms_test.c:|f64[3], not a scalar"},
    {differentiate_it, product_and_sine, FG_ERROR_ARGUMENT, "mul"},
    {map_it, check_each_row, FG_ERROR_CHECK, "too large"},
    {map_unequal_batches, NULL, FG_ERROR_SHAPE, "batch 1|3 rows"},
    {map_a_scalar, NULL, FG_ERROR_SHAPE, "needs a dim"},
    {push_a_wrong_tangent, NULL, FG_ERROR_SHAPE, "tangent 0 is f64[4, 3]"},
    {pass_a_number, NULL, FG_ERROR_ARGUMENT, "must be a tensor"},
};

TEST_LOOP(a_transform_that_cannot_be_right_is_refused, LENGTH(refused)) {
    fg_tensor *x = sample_tensor(FG_SHAPE(3), false), *m = sample_tensor(FG_SHAPE(4, 3), false),
              *result = NULL;
    ((double *)fg_tensor_data(m))[11] = 1000;
    fg_function *function = interpreted(refused[_i].body, (void *)&refused[_i].function);
    expect_failure(fg_call(function, INPUTS(x, sample_tensor(FG_SHAPE(3), false), m), &result, 1),
                   refused[_i].status, refused[_i].fragments);
}
