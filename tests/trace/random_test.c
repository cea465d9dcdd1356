/* Random ops. Every test is seeded, and its bound is one that a right generator passes for all but about one
 * seed in a million. */
#include "support/program.h"

#include "runtime/tensor.h"

#include <math.h>
#include <stdlib.h>

#define PROGRAM(body) "def f(x: \"f32[4] requires_grad\"):\n    " body "\n"

static const claimed_text results[] = {
    {PROGRAM("return dropout(x, 0.0, inplace=True), dropout(x, training=False), dropout(x, 1.0)"),
     "out0.is_leaf is true; out1.is_leaf is true; out2 = [0, 0, 0, 0]; x is absent"},
    {PROGRAM("return bernoulli(tensor([0.0, 1.0])), bernoulli(zeros(2, dtype=i8), 1.0), bernoulli(x * 0)"),
     "out0 = [0, 1]; out1: i8[2] = [1, 1]; out2.requires_grad is true"},
    {PROGRAM("return rand(2, 0), randn([], dtype=bf16), rand_like(x), randn_like(x, requires_grad=True)"),
     "out0: f32[2, 0]; out1: bf16[]; out2.requires_grad is false; out3.requires_grad is true"},
    {PROGRAM("return randint(-3, -2, [2]), randint(1, [1], dtype=bool), randperm(0)"),
     "out0: i64[2] = [-3, -3]; out1 = [False]; out2: i64[0]"},
    {PROGRAM("return amax(randint(250, 300, [4096], dtype=bf16)) - 298, amax(uniform_(zeros(4096, "
             "dtype=bf16), 128, 130)) - 129"),
     "out0 = [0]; out1 = [0]"},
    {PROGRAM("return bernoulli_(zeros(2, 2, dtype=i8), tensor([0.0, 1.0])), normal(x * 0 + 2, 0), "
             "random_(ones(1), 1)"),
     "out0: i8[2, 2] = [0, 1, 0, 1]; out1 = [2, 2, 2, 2]; out1.requires_grad is true; out2 = [0]"},
    {PROGRAM(
         "y = geometric_(zeros(20000, dtype=i32), 0.25)\n    return amin(y), round(mean(y, dtype=f32) * 2)"),
     "out0: i32[] = [1]; out1 = [8]"},
    {PROGRAM("y, _ = sort(randperm(100))\n    return all(eq(y, arange(100)))"), "out0 = [True]"},
    {PROGRAM("y, _ = sort(multinomial(tensor([[1.0, 0, 9, 2], [0, 1, 1, 1]]), 3))\n    return y"),
     "out0: i64[2, 3] = [0, 2, 3, 1, 2, 3]"},
    {PROGRAM("return multinomial(tensor([[0.0, 0, 5], [1, 0, 0]]), 2, True), multinomial(ones(1), 1, True)"),
     "out0 = [2, 2, 0, 0]; out1 = [0]"},
};

TEST_LOOP(results_are_as_in_pytorch, LENGTH(results)) {
    expect_outputs(expect_executors_agree(results[_i].program, (test_run){0}), results[_i].expected);
}

static const refused_text refusals[] = {
    {PROGRAM("return rand(2, dtype=i64)"), FG_ERROR_DTYPE, "floating-point"},
    {PROGRAM("return randn(-1)"), FG_ERROR_SHAPE, "negative"},
    {PROGRAM("return randint(3, 3, [1])"), FG_ERROR_ARGUMENT, "less than"},
    {PROGRAM("return randint(257, [1], dtype=u8)"), FG_ERROR_DTYPE, "256"},
    {PROGRAM("return randint(257, 258, [1], dtype=bf16)"), FG_ERROR_DTYPE, "no integer"},
    {PROGRAM("return randperm(3000, dtype=f16)"), FG_ERROR_DTYPE, "2999"},
    {PROGRAM("return dropout(x, 1.5, training=False)"), FG_ERROR_ARGUMENT, "1.5"},
    {PROGRAM("return dropout(arange(3))"), FG_ERROR_DTYPE, "floating point"},
    {PROGRAM("return bernoulli(tensor([nan]))"), FG_ERROR_CHECK, "probability"},
    {PROGRAM("return uniform_(zeros(2), 1, 0)"), FG_ERROR_ARGUMENT, "[1, 0)"},
    {PROGRAM("return normal_(zeros(2), 0, -1)"), FG_ERROR_ARGUMENT, "std"},
    {PROGRAM("return normal(0, -ones(2))"), FG_ERROR_CHECK, "std"},
    {PROGRAM("return exponential_(zeros(2), 0)"), FG_ERROR_ARGUMENT, "lambd"},
    {PROGRAM("return normal_(x)"), FG_ERROR_AUTOGRAD, "leaf"},
    {PROGRAM("return multinomial(ones(2), 3)"), FG_ERROR_ARGUMENT, "3 samples from 2|without replacement"},
    {PROGRAM("return multinomial(tensor([1.0, -1]), 1)"), FG_ERROR_CHECK, "negative"},
    {PROGRAM("return multinomial(zeros(2), 1, True)"), FG_ERROR_CHECK, "all zero"},
};

TEST_LOOP(bad_arguments_are_refused, LENGTH(refusals)) {
    expect_refusal(refusals[_i].program, (test_run){0}, refusals[_i].status, refusals[_i].fragments);
}

#define COUNT 20000
#define N "20000" /* COUNT, for programs */

static const fg_safetensors *draw(const char *program, uint64_t seed, test_run how) {
    fg_seed(seed);
    return run_text(program, how);
}

typedef struct sample {
    double at[COUNT];
} sample;

static sample numbers_of(const fg_safetensors *outputs) {
    const fg_tensor *drawn = fg_safetensors_get(outputs, "out0");
    ck_assert_int_eq(fg_tensor_count(drawn), COUNT);
    sample stored, numbers;
    ck_assert_int_eq(fg_tensor_read(drawn, stored.at, COUNT * (size_t)dtype_size(drawn->dtype)), FG_OK);
    for (int i = 0; i < COUNT; i++)
        numbers.at[i] = element_convert(element_load(drawn->dtype, stored.at, i), drawn->dtype, FG_F64).real;
    return numbers;
}

static double uniform_below(double x) {
    return x;
}

static double normal_below(double x) {
    return erfc(-x * M_SQRT1_2) / 2;
}

static double exponential_below(double x) {
    return -expm1(-x);
}

/* Sums and differences of draws have these distributions only if the draws are independent. */
static const struct {
    const char *program;
    double (*share_below)(double x);
} continuous[] = {
    {PROGRAM("return rand(" N ")"), uniform_below},
    {PROGRAM("return rand_like(zeros(" N ", dtype=f64))"), uniform_below},
    {PROGRAM("return rand(" N ", dtype=f16)"), uniform_below},
    {PROGRAM("return (uniform_(zeros(" N "), -1, 3) + 1) / 4"), uniform_below},
    {PROGRAM("return randint(0, 4611686018427387904, [" N "]) / 4611686018427387904"), uniform_below},
    {PROGRAM("return randint(-9223372036854775807, 9223372036854775807, [" N "]) * 2.0 ** -64 + 0.5"),
     uniform_below},
    {PROGRAM("return randn(" N ")"), normal_below},
    {PROGRAM("return randn_like(zeros(" N "), dtype=f64)"), normal_below},
    {PROGRAM("return (normal_(zeros(" N "), 5, 2) - 5) / 2"), normal_below},
    {PROGRAM("return (normal(5, 2, [" N "]) - 5) / 2"), normal_below},
    {PROGRAM("s = arange(" N ") + 1.0\n    return normal(s, s) / s - 1"), normal_below},
    {PROGRAM("return exponential_(zeros(" N "), 4) * 4"), exponential_below},
    {PROGRAM("return randint_like(zeros(" N "), 1000000) / 1000000"), uniform_below},
    {PROGRAM("return random_(zeros(" N ", dtype=i32), -1000000, 0) / -1000000"), uniform_below},
    {PROGRAM("return (randn(" N ") + randn(" N ")) * 0.5 ** 0.5"), normal_below},
    {PROGRAM("return sum(randn(" N ", 4), 1) / 2"), normal_below},
    {PROGRAM("return sum(randn(4, " N "), 0) / 2"), normal_below},
};

static int compare_doubles(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

TEST_LOOP(continuous_draws_pass_the_kolmogorov_smirnov_test, LENGTH(continuous)) {
    sample drawn = numbers_of(draw(continuous[_i].program, 1, (test_run){0}));
    static double shares[COUNT];
    for (int i = 0; i < COUNT; i++)
        shares[i] = continuous[_i].share_below(drawn.at[i]);
    qsort(shares, COUNT, sizeof *shares, compare_doubles);
    double distance = 0;
    for (int i = 0; i < COUNT; i++)
        distance = fmax(distance, fabs(shares[i] - (i + 0.5) / COUNT));
    ck_assert_double_lt(distance * sqrt(COUNT), 2.7);
    ck_assert(shares[0] >= 0 && shares[COUNT - 1] < 1);
}

enum { OUTCOMES = 5 };

/* Each gives COUNT whole numbers below OUTCOMES. */
static const struct {
    const char *program;
    double chances[OUTCOMES];
} discrete[] = {
    {PROGRAM("return randint(-2, 3, [" N "]) + 2"), {0.2, 0.2, 0.2, 0.2, 0.2}},
    {PROGRAM("return randint(2, [" N "], dtype=bool)"), {0.5, 0.5}},
    {PROGRAM("return bernoulli(full([" N "], 0.1))"), {0.9, 0.1}},
    {PROGRAM("return bernoulli(zeros(" N "), 0.7)"), {0.3, 0.7}},
    {PROGRAM("return dropout(ones(" N "), 0.75)"), {0.75, 0, 0, 0, 0.25}},
    {PROGRAM("return dropout(ones(" N ", dtype=bf16), inplace=True)"), {0.5, 0, 0.5}},
    {PROGRAM("return multinomial(tensor([1.0, 0, 2, 3, 4]), " N ", True)"), {0.1, 0, 0.2, 0.3, 0.4}},
    {PROGRAM("return multinomial(expand(tensor([4.0, 0, 1, 5]), " N ", 4), 1)"), {0.4, 0, 0.1, 0.5}},
    {PROGRAM("return select(multinomial(expand(tensor([2.0, 1, 1]), " N ", 3), 2), 1, 1)"),
     {1. / 3, 1. / 3, 1. / 3}},
    {PROGRAM("return argmin(view(randperm(4 * " N "), -1, 4), 1)"), {0.25, 0.25, 0.25, 0.25}},
};

TEST_LOOP(discrete_draws_have_their_frequencies, LENGTH(discrete)) {
    sample drawn = numbers_of(draw(discrete[_i].program, 2, (test_run){0}));
    int seen[OUTCOMES] = {0}, total = 0;
    for (int i = 0; i < COUNT; i++)
        for (int outcome = 0; outcome < OUTCOMES; outcome++)
            seen[outcome] += drawn.at[i] == outcome;
    for (int outcome = 0; outcome < OUTCOMES; outcome++) {
        double chance = discrete[_i].chances[outcome];
        ck_assert_double_le(fabs(seen[outcome] - COUNT * chance), 5.2 * sqrt(COUNT * chance * (1 - chance)));
        total += seen[outcome];
    }
    ck_assert_int_eq(total, COUNT);
}

static int count_equal(const fg_safetensors *a, const fg_safetensors *b) {
    sample first = numbers_of(a), second = numbers_of(b);
    int equal = 0;
    for (int i = 0; i < COUNT; i++)
        equal += first.at[i] == second.at[i];
    return equal;
}

TEST(numbers_depend_on_the_seed_and_the_call_alone) {
    const char *plain = PROGRAM("return rand(" N ", dtype=f64)");
    const char *fused = PROGRAM("return t(amax(t(expand(rand(" N ", dtype=f64), 64, " N ")), 1))");
    const fg_safetensors *first = draw(plain, 3, (test_run){0}), *second = run_text(plain, (test_run){0});
    ck_assert_int_eq(count_equal(first, second), 0);
    ck_assert_int_eq(count_equal(first, draw(plain, 4, (test_run){0})), 0);
    ck_assert_int_eq(count_equal(second, draw(plain, 3, (test_run){.repeat = 2})), COUNT);
    ck_assert_int_eq(count_equal(first, draw(plain, 3, (test_run){FG_EXECUTOR_INTERPRETER})), COUNT);
    for (int threads = 1; threads <= 3; threads++) {
        fg_set_threads(threads);
        ck_assert_int_eq(count_equal(first, draw(fused, 3, (test_run){0})), COUNT);
    }
    fg_set_threads(0);
}

TEST(the_derivatives_of_dropout_see_its_mask) {
    const char *program = "# x in 1 .. 2\n"
                          "def f(x: \"f32[256] requires_grad\"):\n"
                          "    return dropout(x)\n";
    const fg_safetensors *reverse = draw(program, 5, (test_run){.backward = true, .unit_derivatives = true});
    const fg_safetensors *forward = draw(program, 6, (test_run){.jvp = "x", .unit_derivatives = true});
    for (int i = 0; i < 256; i++) {
        ck_assert_double_eq(element_of(reverse, "x.grad", i), element_of(reverse, "out0", i) > 0 ? 2 : 0);
        ck_assert_double_eq(element_of(forward, "out0.tangent", i),
                            element_of(forward, "out0", i) > 0 ? 2 : 0);
    }
}
