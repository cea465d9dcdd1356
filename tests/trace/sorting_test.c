/* Selecting by rank, searching, and running extremes. */
#include "support/op_cases.h"

#define BOUNDS "b: f32[5] = [1, 3, 3, 5, 7]; x: f32[6] = [0, 3, 4, 7, 9, nan]"

static const op_case cases[] = {
    {"x: f32[2, 4] = [4, 1, 3, 2, 5, nan, 0, nan]", "median(x, 1)",
     "out0 = [2, nan]; out1 = [3, 1]; x.grad = [0, 0, 0, 1, 0, 1, 0, 0]"},
    {"x: f32[5] = [1, 1, 2, 0, 9]", "median(x)", "out0: f32[] = [1]; x.grad = [0.5, 0.5, 0, 0, 0]"},
    {"x: i32[4] = [7, 1, 5, 3]; e: f32[0]", "median(x), median(e)", "out0: i32[] = [3]; out1 = [nan]"},
    {"x: f32[4] = [nan, 2, -1, 5]", "kthvalue(x, 3, 0, True)",
     "out0: f32[1] = [5]; out1 = [3]; x.grad = [0, 0, 0, 1]"},

    {BOUNDS, "searchsorted(b, x), searchsorted(b, x, side=\"right\"), bucketize(4, b, out_int32=True)",
     "out0: i64[6] = [0, 1, 3, 4, 5, 5]; out1 = [0, 3, 3, 5, 5, 5]; out2: i32[] = [3]"},
    {"b: i64[2, 2] = [2, 1, 10, 20]; s: i64[2, 2] = [1, 0, 0, 1]; x: f32[2, 1] = [1.5, 25]",
     "searchsorted(b, x, sorter=s), bucketize(x, zeros(0))", "out0: i64[2, 1] = [1, 2]; out1 = [0, 0]"},

    {"x: f32[6] = [1, 3, 2, 3, nan, 9]", "cummax(x, 0)",
     "out0 = [1, 3, 3, 3, nan, nan]; out1 = [0, 1, 1, 3, 4, 4]; x.grad = [1, 2, 0, 1, 2, 0]"},
    {"x: i32[3, 2] = [5, 1, 4, 2, 6, 0]", "cummin(x, 0)",
     "out0 = [5, 1, 4, 1, 4, 0]; out1 = [0, 0, 1, 0, 1, 2]"},
    {"x: f32[4] = [-1000, -inf, -inf, -1000]", "logcumsumexp(x, 0) + 1000",
     "out0 = [0, 0, 0, 0.69318]; x.grad = [3.5, 0, 0, 0.5]"},
    {"x: f32[5] = [-inf, -inf, 2, inf, 1]", "logcumsumexp(x, 0)", "out0 = [-inf, -inf, 2, inf, inf]"},
    {"x: f32[3] = [1, nan, 2]; y: f32[3] = [nan, 0, 2]", "fmax(x, y), fmin(x, y - 1)",
     "out0 = [1, 0, 2]; out1 = [1, -1, 1]; x.grad = [2, 0, 1]; y.grad = [0, 2, 1]"},
};

TEST_CASES(ranks_and_places_are_found, cases)

static const op_refusal refusals[] = {
    {"x: f32[3]", "kthvalue(x, 0)", FG_ERROR_SHAPE, "k = 0 is out of range"},
    {"x: f32[2, 0]", "median(x, 1)", FG_ERROR_SHAPE, "no median of no elements"},
    {"b: f32[2, 3]; x: f32[3, 3]", "searchsorted(b, x)", FG_ERROR_SHAPE, "all but the last"},
    {"b: f32[3]", "searchsorted(b, b, right=True, side=\"left\")", FG_ERROR_ARGUMENT, "contradicts"},
};

TEST_REFUSALS(bad_ranks_and_shapes_are_refused, refusals)

/* Each length takes another algorithm: counting in vectors, narrow digits and wide ones. */
static const int lengths[] = {7, 32, 33, 700, 9000};

/* Keys of every width: floats with ties, both zeros, infinities and nans; floats that differ only in their
 * last bits, beside one far off; integers that span all of i64; bytes; a masked row; and halves. */
static const char *const keys[] = {
    "to(where(gt(x, 1.8), -nan, where(lt(x, -1.8), nan, round(x * 2) / round(x * 5 + 3))), f32)",
    "where(gt(x, 1.9), -1e300, 1 + round(x * 100) * 1e-15)",
    "to(x * 1e18, i64) * 4",
    "to(x * 50, i8)",
    "where(gt(x, 1.99), x, -inf)",
    "to(x, f16)",
};

/* Each element must be below the next, or equal to it and earlier. A nan is above all else. */
static void check_order(void *context) {
    int round = *(int *)context;
    const char *program = format("def f(x: 'f64[2, %d]'):\n"
                                 "    y = %s\n"
                                 "    ordered, order = sort(y)\n"
                                 "    a, b = slice(ordered, 1, 0, -1), slice(ordered, 1, 1)\n"
                                 "    rises = logical_or(lt(a, b), gt(isnan(b), isnan(a)))\n"
                                 "    ties = logical_or(eq(a, b), logical_and(isnan(a), isnan(b)))\n"
                                 "    is_earlier = lt(slice(order, 1, 0, -1), slice(order, 1, 1))\n"
                                 "    _, top = topk(y, 2)\n"
                                 "    return (all(logical_or(rises, logical_and(ties, is_earlier))),\n"
                                 "            all(eq(top, narrow(argsort(y, 1, True), 1, 0, 2))))\n",
                                 lengths[round % LENGTH(lengths)], keys[round / LENGTH(lengths)]);
    expect_outputs(run_text(program, (test_run){FG_EXECUTOR_JIT}), "out0 = [1]; out1 = [1]");
}

TEST_LOOP(sorting_is_stable_at_every_length_and_width, LENGTH(lengths) * LENGTH(keys)) {
    with_test_arena(check_order, &_i);
}

/* Rows long enough for many rounds of selection: distinct, with many ties, all equal, and already in order.
 */
static const char *const rows[] = {"x", "round(x)", "x * 0", "cumsum(abs(x), 1)"};

static void compare_with_sort(void *context) {
    const char *program = format("def f(x: \"f32[3, 1001]\"):\n"
                                 "    y = %s\n"
                                 "    ordered, order = sort(y)\n"
                                 "    _, top = topk(y, 17)\n"
                                 "    _, half = topk(y, 400, largest=False)\n"
                                 "    _, kth = kthvalue(y, 700)\n"
                                 "    below = sum(lt(unsqueeze(y, 1), unsqueeze(x, 2)), 2)\n"
                                 "    return (all(eq(top, narrow(argsort(y, 1, True), 1, 0, 17))),\n"
                                 "            all(eq(half, narrow(order, 1, 0, 400))),\n"
                                 "            all(eq(kth, select(order, 1, 699))),\n"
                                 "            all(eq(searchsorted(ordered, x), below)))\n",
                                 (const char *)context);
    expect_outputs(run_text(program, (test_run){FG_EXECUTOR_JIT}),
                   "out0 = [1]; out1 = [1]; out2 = [1]; out3 = [1]");
}

TEST_LOOP(selecting_and_searching_agree_with_sorting_and_counting, LENGTH(rows)) {
    with_test_arena(compare_with_sort, (void *)rows[_i]);
}
