/* Ops whose results have sizes that depend on data. */
#include "support/op_cases.h"

#define SIGNED "x: f32[2, 3] = [1, 0, -2, 0, 3, -4]"
#define COUNTED "x: f32[4] = [1, 2, 3, 4]; n: i64[] = [2]"

static const op_case cases[] = {
    {SIGNED, "nonzero(x), nonzero(gt(x, 9))", "out0: i64[4, 2] = [0, 0, 0, 2, 1, 1, 1, 2]; out1: i64[0, 2]"},
    {SIGNED, "nonzero(lt(x, 0), as_tuple=True)", "out0: i64[2] = [0, 1]; out1: i64[2] = [2, 2]"},
    {"x: f32[] = [2]", "nonzero(x), masked_select(x, gt(x, 0))", "out0: i64[1, 0]; out1: f32[1] = [2]"},
    {"x: f32[0, 2]", "nonzero(x), unique(x), index(x, [gt(x, 0)])",
     "out0: i64[0, 2]; out1: f32[0]; out2: f32[0]"},
    {SIGNED, "mean(masked_select(x, gt(x, 0)) * index(x, [gt(x, 0)]))",
     "out0 = [5]; x.grad = [1, 0, 0, 0, 3, 0]"},
    {SIGNED, "masked_select(x, tensor([True, False, True]))", "out0: f32[4] = [1, -2, 0, -4]"},
    {SIGNED, "index(x, [None, lt(sum(x, 0), 2)]), mean(index(x, [gt(x, 9)]))",
     "out0: f32[2, 2] = [1, -2, 0, -4]; out1 = [nan]"},
    {SIGNED, "index_put(x, [lt(x, 0)], square(index(x, [lt(x, 0)])))",
     "out0 = [1, 0, 4, 0, 3, 16]; x.grad = [1, 1, -4, 1, 1, -8]"},
    {SIGNED, "index_put(x, [eq(x, 0)], tensor([7.0, 8.0]))", "out0 = [1, 7, -2, 8, 3, -4]"},
    {SIGNED, "index_put(x, [tensor([1]), gt(select(x, 0, 1), -1)], tensor(9.0))",
     "out0 = [1, 0, -2, 9, 9, -4]"},

    {"x: i64[2, 3] = [5, 5, -1, 7, 5, -1]", "unique(x, return_inverse=True, return_counts=True)",
     "out0: i64[3] = [-1, 5, 7]; out1: i64[2, 3] = [1, 1, 0, 2, 1, 0]; out2 = [2, 3, 1]"},
    {"x: f32[5] = [2, 2, nan, nan, 2]", "unique_consecutive(x, return_counts=True)",
     "out0: f32[4] = [2, nan, nan, 2]; out1 = [2, 1, 1, 1]"},

    {COUNTED, "narrow(x, 0, 1, n), narrow(x, 0, -n, 2), narrow(x, 0, n - 1, n + 1)",
     "out0 = [2, 3]; out1 = [3, 4]; out2 = [2, 3, 4]"},
    {COUNTED, "mean(square(narrow(x, 0, 0, n)))", "out0 = [2.5]; x.grad = [1, 2, 0, 0]"},
    {COUNTED, "neg_(narrow(x, 0, n, 1)) + 0", "x = [1, 2, -3, 4]"},
    {COUNTED, "arange(measure(n, 9) * 2 + 1)", "out0: i64[5] = [0, 1, 2, 3, 4]"},
    {COUNTED, "repeat_interleave(x, tensor([0, 2, 0, 1]), at_most=3)", "out0: f32[3] = [2, 2, 4]"},
};

TEST_CASES(sizes_are_measured, cases)

static const op_refusal refusals[] = {
    {COUNTED, "narrow(x, 0, 3, n)", FG_ERROR_SHAPE, "from 0 to 1"},
    {COUNTED, "narrow(x, 0, 0, -n)", FG_ERROR_SHAPE, "from 0 to 4"},
    {COUNTED, "narrow(x, 0, 0, sum(x))", FG_ERROR_DTYPE, "i64 or i32"},
    {COUNTED, "repeat_interleave(x, n)", FG_ERROR_ARGUMENT, "at_most"},
    {COUNTED, "repeat_interleave(x, n, at_most=7)", FG_ERROR_SHAPE, "from 0 to 7"},
    {COUNTED, "amax(masked_select(x, gt(x, 9)))", FG_ERROR_CHECK, "count0 >= 1"},
    {COUNTED, "masked_select(x, gt(x, 1)) + masked_select(x, lt(x, 4))", FG_ERROR_SHAPE,
     "[count0] and [count1]"},
    {COUNTED, "fft_rfft(narrow(x, 0, 0, n))", FG_ERROR_UNSUPPORTED, "`count0` depends on data"},
    {SIGNED, "index(x, [gt(flatten(x), 0)])", FG_ERROR_INDEX, "does not match"},
};

TEST_REFUSALS(what_has_no_bound_or_breaks_it_is_refused, refusals)

TEST(a_mask_that_is_written_is_counted_again) {
    expect_outputs(expect_executors_agree("# x = [1, 2, 3]\n"
                                          "def f(x: 'f32[3]'):\n"
                                          "    m = gt(x, 1)\n"
                                          "    before = masked_select(x, m)\n"
                                          "    fill_(select(m, 0, 0), True)\n"
                                          "    return before, masked_select(x, m)\n",
                                          (test_run){0}),
                   "out0: f32[2] = [2, 3]; out1: f32[3] = [1, 2, 3]");
}

TEST(nothing_is_measured_in_a_loop) {
    expect_refusal("def f(x: 'f32[3]'):\n"
                   "    def step(y):\n"
                   "        return y + sum(masked_select(y, gt(y, 0)))\n"
                   "    return scan(step, [x], length=2)\n",
                   (test_run){0}, FG_ERROR_UNSUPPORTED, "test.fg:4|inside a loop");
}

TEST(a_printed_measurement_reads_back) {
    const char *program = "def f(x: 'f32[9]'):\n    return unique(masked_select(round(x), gt(x, -1)))\n";
    expect_close(run_text(stage_text(program, "captured"), (test_run){0}), run_text(program, (test_run){0}));
}
