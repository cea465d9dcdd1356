/* The user's own C functions inside compiled code. docs/extern.md has one in a library. */
#include "support/calls.h"
#include "support/shell.h"

#include <math.h>

typedef fg_tensor_proxy proxy;

/* (x, scale) -> (scale * x^3, the count of x's elements). It fails for a negative scale. */
static int cube(const fg_array *inputs, const fg_array *results) {
    const double *x = inputs[0].data, scale = *(const double *)inputs[1].data;
    double *y = results[0].data;
    for (int64_t i = 0; i < inputs[0].count; i++)
        y[i] += scale * pow(x[i], 3); // results start as zeros
    *(int64_t *)results[1].data = inputs[0].rank == 2 ? inputs[0].sizes[0] * inputs[0].sizes[1] : -1;
    return scale < 0;
}

static int cube_backward(const fg_array *inputs, const fg_array *gradients) {
    const double *x = inputs[0].data, scale = *(const double *)inputs[1].data, *dy = inputs[4].data;
    double *dx = gradients[0].data, *dscale = gradients[1].data;
    for (int64_t i = 0; i < inputs[0].count; i++) {
        dx[i] = dy[i] * 3 * scale * x[i] * x[i];
        *dscale += dy[i] * pow(x[i], 3);
    }
    return 0;
}

static fg_proxy_list cubed(proxy x, proxy scale) {
    proxy inputs[] = {x, scale}, like[] = {x, fg_argmax(scale)};
    return fg_extern(cube, cube_backward, fg_tensor_list(inputs, 2), fg_tensor_list(like, 2));
}

static void by_extern(fg_trace *traced, const proxy *args, void *scale) {
    fg_return(traced, fg_sin(fg_at(cubed(args[0], *(proxy *)scale), 0)));
}

static void by_ops(fg_trace *traced, const proxy *args, void *scale) {
    fg_return(traced, fg_sin(fg_mul(*(proxy *)scale, fg_pow(args[0], 3))));
}

BODY(both_ways) {
    proxy x = fg_t(args[0].proxy), scale = args[1].proxy, results[2][4];
    for (int way = 0; way < 2; way++) {
        fg_subfunction *f = way ? by_ops : by_extern;
        results[way][0] = fg_at(fg_vjp(f, &scale, x, x).derivatives, 0);
        results[way][1] = fg_at(fg_vmap(f, &scale, x), 0);
        results[way][2] = fg_at(fg_scan(f, &scale, x, fg_none, 5), 0);
        results[way][3] = fg_at(fg_grad(fg_sum(results[way][2]), scale), 0);
    }
    for (int i = 0; i < 8; i++)
        fg_return(traced, results[i % 2][i / 2]);
    fg_return(traced, fg_at(cubed(x, scale), 1));
    fg_return(traced, fg_full_like(fg_argmax(scale), 6));
}

TEST(an_extern_works_under_reverse_mode_vmap_and_loops) {
    expect_equal_pairs(both_ways, NULL,
                       INPUTS(sample_tensor(FG_SHAPE(3, 2), false), sample_tensor((fg_shape){0}, true)));
}

BODY(cube_in_place) {
    fg_copy_(args[0].proxy, fg_at(cubed(args[0].proxy, fg_sum(args[1].proxy)), 0));
}

TEST(a_failure_changes_nothing) {
    fg_function *function = JIT(cube_in_place, NULL);
    fg_tensor *x = REALS(1, 2);
    expect_failure(fg_call(function, INPUTS(x, REALS(-1)), NULL, 0), FG_ERROR_CHECK,
                   "extern_test.c|`cube` has failed");
    expect_success(fg_call(function, INPUTS(x, REALS(2)), NULL, 0));
    expect_tensor(x, "f64[2] [2, 16]");
}

static int fill_with_one(const fg_array *inputs, const fg_array *results) {
    *(double *)results[0].data = 1;
    return 0;
}

static int fill_with_two(const fg_array *inputs, const fg_array *results) {
    *(double *)results[0].data = 2;
    return 0;
}

BODY(two_of_one_name) {
    fg_extern_function *functions[] = {fill_with_one, fill_with_two};
    proxy parts[2];
    for (int i = 0; i < 2; i++) {
        fg_extern_function *fill = functions[i];
        parts[i] = fg_at(fg_extern(fill, NULL, args[0].proxy, args[0].proxy), 0);
    }
    fg_return(traced, fg_cat(fg_tensor_list(parts, 2)));
}

TEST(functions_of_one_name_are_told_apart_or_refused) {
    enter_scratch_folder();
    fg_function *function = JIT(two_of_one_name, NULL);
    expect_tensor(result_of(function, INPUTS(REALS(0))), "f64[2] [1, 2]");
    fg_library *library = fg_library_new();
    expect_success(fg_library_add(library, function, INPUTS(REALS(0)), NULL));
    expect_failure(fg_library_write(library, "libtwo.so", NULL), FG_ERROR_ARGUMENT, "two are called `fill`");
    fg_library_free(library);
}

BODY(slope_without_a_backward) {
    proxy y = fg_at(fg_extern(fill_with_one, NULL, args[0].proxy, args[0].proxy), 0);
    fg_return(traced, fg_at(fg_grad(y, args[0].proxy), 0));
}

TEST(a_missing_backward_is_an_error) {
    expect_failure(status_of(JIT(slope_without_a_backward, NULL), INPUTS(LEAF_OF(1))), FG_ERROR_AUTOGRAD,
                   "`fill_with_one` has no backward");
}

TEST(a_program_cannot_name_a_function_that_was_never_given) {
    enter_scratch_folder();
    write_file("f.fg", "def f(x: 'f64[1]'):\n    return extern([x], 'abort', [f64], [[1]])\n");
    expect_fragments(fulgurite("trace f.fg").errors, "no function `abort`");
}
