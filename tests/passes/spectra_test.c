/* Transforms that leave out what is zero or unread. The interpreter transforms everything. */
#include "support/program.h"
#include "support/settings.h"

#include "runtime/arena.h"
#include "runtime/random.h"

#include <math.h>
#include <string.h>

/* A layer of a Fourier neural operator, which keeps two corners of the spectrum. */
#define CORNERS(sizes, spectrum, modes)                                                                      \
    "def f(x: 'f64[" sizes "] requires_grad', w: 'f64[3, 3, " modes ", " modes ", 2] requires_grad'):\n"     \
    "  z = slice(fft_rfft2(x), dim=3, end=" modes ")\n"                                                      \
    "  mixed = zeros([" spectrum "], dtype=c128)\n"                                                          \
    "  low = slice(mixed, dim=3, end=" modes ")\n"                                                           \
    "  copy_(slice(low, dim=2, end=" modes "), einsum('bixy,ioxy->boxy', [slice(z, dim=2, end=" modes        \
    "), view_as_complex(w)]))\n"                                                                             \
    "  copy_(slice(low, dim=2, start=-" modes "), slice(z, dim=2, start=-" modes "))\n"                      \
    "  y = fft_irfft2(mixed)\n"                                                                              \
    "  dx, dw = grad(sum(sin(y)), [x, w])\n"                                                                 \
    "  return y, dx, dw"

static const struct {
    const char *program;
    bool calls_routine;
} cases[] = {
    {CORNERS("24, 3, 40, 36", "24, 3, 40, 19", "4"), false},
    {CORNERS("12, 3, 64, 48", "12, 3, 64, 25", "9"), false},
    {CORNERS("1, 3, 24, 30", "1, 3, 24, 16", "4"), true}, // too few lines to pay for a matrix
    {"def f(x: 'f32[300, 61]'):\n  return view_as_real(slice(fft_rfft(x, norm='ortho'), dim=1, start=27))",
     false},
    {"def f(x: 'f32[300, 5, 2]'):\n  return fft_irfft(view_as_complex(x), n=101)", false},
    {"def f(x: 'f32[300, 256]'):\n  return view_as_real(slice(fft_rfft(x), dim=1, end=100))", true},
    {"def f(x: 'f32[300, 64]'):\n  z = fft_rfft(x)\n  return view_as_real(slice(z, dim=1, end=3)), abs(z)",
     true},
};

TEST_LOOP(a_transform_becomes_a_product_if_few_frequencies_are_kept, LENGTH(cases)) {
    imagine_machine(IMAGINED_WIDE);
    ck_assert_int_eq(strstr(stage_text(cases[_i].program, "simplified"), "fourier_lines") != NULL,
                     cases[_i].calls_routine);
    expect_executors_agree(cases[_i].program, (test_run){0});
    imagine_machine(IMAGINED_NONE);
}

TEST(the_edges_of_half_a_spectrum_stay_real) {
    const char *angles =
        "def f(x: 'f32[300, 64]'):\n  # x in -2 .. -1\n  return angle(slice(fft_rfft(x), dim=1, end=3))";
    ck_assert_double_eq_tol(element_of(run_text(angles, (test_run){0}), "out0", 0), M_PI, 1e-6);
    const char *ignored = "def f(x: 'f32[300, 4, 2]'):\n  fill_(select(select(x, 2, 1), 1, 0), nan)\n"
                          "  return sum(fft_irfft(view_as_complex(x), n=64))";
    ck_assert(isfinite(element_of(run_text(ignored, (test_run){0}), "out0", 0)));
}

/* The largest error beside f64. A plain product has about 0.02 on these lines, and PyTorch 0.001. */
TEST(the_mean_of_a_line_does_not_leak_into_other_frequencies) {
    const char *program = "def f(x: 'f32[300, 256]'):\n  # x in 299 .. 301\n"
                          "  exact = narrow(fft_rfft(to(x, f64)), 1, 1, 4)\n"
                          "  both = narrow(fft_fft(complex(x, x)), 1, 1, 4)\n"
                          "  flat = expand(slice(x, dim=1, end=1), [300, 256])\n"
                          "  return amax(abs(narrow(fft_rfft(x), 1, 1, 4) - exact)), "
                          "amax(abs(real(both) - real(exact) + imag(exact))), "
                          "amax(abs(narrow(fft_rfft(flat), 1, 1, 4)))";
    ck_assert_ptr_null(strstr(stage_text(program, "simplified"), "fourier_lines"));
    ck_assert_double_lt(element_of(run_text(program, (test_run){0}), "out0", 0), 1e-4);
    ck_assert_double_lt(element_of(run_text(program, (test_run){0}), "out1", 0), 1e-4);
    ck_assert_double_eq(element_of(run_text(program, (test_run){0}), "out2", 0), 0);
}

/* Random programs, each of whose lines cuts, pads, overwrites or transforms a complex matrix. */

typedef struct drawing {
    uint64_t seed, drawn;
    int64_t sizes[2];
    text program;
} drawing;

static int64_t below(drawing *d, int64_t count) {
    return (int64_t)(random_bits(d->seed, d->drawn++) % (uint64_t)count);
}

static const char *draw_part(drawing *d, int dim, int64_t *length) {
    *length = 1 + below(d, ceil_div(d->sizes[dim], 1 + below(d, 4)));
    int64_t start = below(d, d->sizes[dim] - *length + 1);
    return format("narrow(z, %d, %d, %d)", dim + 1, (int)start, (int)*length);
}

static void draw_line(drawing *d) {
    int dim = (int)below(d, 2);
    int64_t *size = &d->sizes[dim], first, second, before = below(d, 30), after = below(d, 30);
    const char *one = draw_part(d, dim, &first), *other = draw_part(d, dim, &second);
    switch (below(d, 6)) {
    case 0:
        append(&d->program, "  z = cat([%s, %s], %d)\n", one, other, dim + 1), *size = first + second;
        break;
    case 1:
        append(&d->program, "  z = pad(z, [%s%d, %d])\n", dim ? "" : "0, 0, ", (int)before, (int)after);
        *size += before + after;
        break;
    case 2: append(&d->program, "  z = clone(z)\n  zero_(%s)\n", one); break;
    case 3:
        append(&d->program, "  z = fft_rfft(fft_irfft(z, n=%d, dim=%d), dim=%d)\n", (int)(before + 2),
               dim + 1, dim + 1);
        *size = (before + 2) / 2 + 1;
        break;
    default:
        append(&d->program, "  z = fft_%s(z, dim=%d, norm='ortho')\n", before % 2 ? "fft" : "ifft", dim + 1);
    }
}

static void check_random_program(void *context) {
    drawing d = {(uint64_t)*(int *)context, .sizes = {12, 10}};
    append(&d.program, "def f(x: 'f64[%d, 12, 10, 2] requires_grad'):\n  z = view_as_complex(x)\n",
           below(&d, 3) ? 70 : 2);
    for (int line = 0; line < 6; line++)
        draw_line(&d);
    append(&d.program, "  y = view_as_real(%s)\n  dx, = grad(sum(sin(y)), [x])\n  return y, dx\n",
           draw_part(&d, 1, &(int64_t){0}));
    expect_executors_agree(d.program.at, (test_run){0});
}

TEST_LOOP(pruning_changes_no_result, 24) {
    with_test_arena(check_random_program, &_i);
}
