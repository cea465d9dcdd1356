/* Complex numbers and i16: promotion, views, gradients, and what is refused. tests/python/test_complex.py
 * compares each op with PyTorch. */
#include "support/op_cases.h"

#define PAIRS "x: f32[2, 2] = [3, 4, 0, -2]"
#define Z "view_as_complex(x)"

static const op_case cases[] = {
    {PAIRS, "abs(" Z ")", "out0: f32[2] = [5, 2]; x.grad = [0.6, 0.8, 0, -1]"},
    {PAIRS, "abs(" Z " * 0), angle(" Z " * 0 + 1j)", "out0 = [0, 0]; out1 = [1.5707964, 1.5707964]"},
    {PAIRS, "view_as_real(" Z " * (2 - 1j))", "out0 = [10, 5, -2, -4]; x.grad = [1, 3, 1, 3]"},
    {PAIRS, "view_as_real(conj(" Z ") + 1)", "out0 = [4, -4, 1, 2]; x.grad = [1, -1, 1, -1]"},
    {"x: f32[1, 2] = [1e30, 1e30]", "view_as_real(" Z " / " Z ")", "out0 = [1, 0]"},
    {"x: f32[2, 2] = [-4, 0, -4, -0.0]", "view_as_real(sqrt(" Z "))", "out0 = [0, 2, 0, -2]"},
    {"x: f32[1, 2] = [1000, 1]", "view_as_real(tanh(" Z "))", "out0 = [1, 0]"},
    {PAIRS, "to(" Z ", f64), to(" Z ", bool), eq(" Z ", -2j)",
     "out0: f64[2] = [3, 0]; out1 = [1, 1]; out2 = [0, 1]"},
    {"x: f64[1] = [2]; i: i16[1] = [3]", "imag(x * 1j), imag(i * 1j)",
     "out0: f64[1] = [2]; out1: f32[1] = [3]"},
    {"x: u8[1] = [200]; y: i8[1] = [-128]", "x * y, x * y * 2",
     "out0: i16[1] = [-25600]; out1: i16[1] = [14336]"},
    {"x: f32[2, 2] = [0, -1, 1, 0]", "view_as_real(linalg_eigvals(x))", "out0 = [0, 1, 0, -1]"},
};

TEST_CASES(values_and_gradients_are_pytorchs, cases)

static const program_case programs[] = {
    {"x: 'f32[2, 2]'", "z = view_as_complex(x)\nmul_(imag(z), 10)\nadd_(conj(z), 1j)\nreturn real(z)",
     "out0 = [1, 3]; x = [1, 19, 3, 39]"},
    {"x: 'f32[3] requires_grad'",
     "def turn(z, a):\n    return z * 1j + a\nz, = scan(turn, [zeros([], dtype=c64)], [x])\nreturn "
     "view_as_real(z)",
     "out0 = [2, 2]; x.grad = [-1, 1, 1]"},
};

TEST_LOOP(writes_and_loops_follow_both_parts, LENGTH(programs)) {
    expect_case(programs[_i]);
}

static const op_refusal refusals[] = {
    {PAIRS, "relu(" Z ")", FG_ERROR_UNSUPPORTED, "relu|does not take complex numbers"},
    {PAIRS, "lt(" Z ", 1)", FG_ERROR_UNSUPPORTED, "does not take complex numbers"},
    {PAIRS, "view_as_complex(t(x))", FG_ERROR_SHAPE, "the last stride must be 1"},
    {PAIRS, "mul_(x, 1j)", FG_ERROR_DTYPE, "c64"},
    {PAIRS, "imag(x)", FG_ERROR_DTYPE, "needs a complex tensor"},
    {PAIRS, "fft_rfft(" Z ")", FG_ERROR_DTYPE, "needs a real tensor"},
    {PAIRS, "fft_fft(x, 0)", FG_ERROR_SHAPE, "cannot have the length 0"},
    {"x: f32[1, 1] = [nan]", "linalg_eigvals(x)", FG_ERROR_LINALG, "non-finite"},
};

TEST_REFUSALS(what_has_no_complex_meaning_is_refused, refusals)

static void look_for_vectors(void *context) {
    const char *program = "def f(x: \"f32[7, 7]%s\"):\n    return linalg_eigvals(x)\n";
    ck_assert_int_eq(count_occurrences(stage_text(format(program, ""), "simplified"), "[7, 7, 2]"), 0);
    ck_assert_int_gt(
        count_occurrences(stage_text(format(program, " requires_grad"), "simplified"), "[7, 7, 2]"), 0);
}

TEST(eigenvectors_are_computed_only_for_a_derivative) {
    with_test_arena(look_for_vectors, NULL);
}

static void check_both_orders(fg_function *function, fg_tensor *const *arguments, int count, void *context) {
    ck_assert_msg(fg_gradcheck(function, arguments, count, NULL) == FG_OK, "%s", fg_last_error());
    ck_assert_msg(fg_gradgradcheck(function, arguments, count, NULL) == FG_OK, "%s", fg_last_error());
}

/* Only the sizes of a vector's elements are free of its arbitrary phase. */
static void check_vectors(void *statement) {
    const char *program = format("def f(x: \"f64[3, 3] requires_grad\"):\n    z = complex(x, x * x)\n"
                                 "    %s\n    return abs(s), abs(v)\n",
                                 (const char *)statement);
    with_text_function(program, (test_run){FG_EXECUTOR_INTERPRETER}, check_both_orders, NULL);
}

static const char *const factorizations[] = {"s, v = linalg_eig(x)", "s, v = linalg_eig(z)",
                                             "s, v = linalg_eigh(z + conj(t(z)))", "u, s, v = linalg_svd(z)"};

TEST_LOOP(derivatives_of_complex_vectors_match_finite_differences, LENGTH(factorizations)) {
    with_test_arena(check_vectors, (void *)factorizations[_i]);
}
