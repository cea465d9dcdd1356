/* Fourier transforms against their defining sums, at sizes that take each path through the routines. */
#include "support/program.h"

#include <complex.h>
#include <math.h>

/* The signal is [lines, length, columns], and is transformed along its length. */
static const struct signal {
    int lines, length, columns;
} signals[] = {
    {1, 1, 1},    {3, 2, 1},   {9, 7, 1},    {2, 24, 1}, {11, 60, 1}, {5, 122, 1}, /* each radix */
    {1, 64, 1},   {1, 360, 1}, {2, 2100, 1},                                       /* a line as a matrix */
    {2, 16, 2},   {2, 12, 11},                                                     /* columns */
    {1, 67, 1},   {3, 134, 5},                                                     /* a large prime factor */
    {301, 32, 1},                                                                  /* pieces, and a rest */
};

/* `x` holds pairs, and only their first parts count if `is_real`. */
static double complex frequency_of(const double *x, struct signal s, int k, bool is_real) {
    double complex sum = 0;
    for (int j = 0; j < s.length; j++, x += (ptrdiff_t)2 * s.columns)
        sum += (x[0] + (is_real ? 0 : x[1]) * I) * cexp(-2 * M_PI * I * (j * k % s.length) / s.length);
    return sum;
}

static void expect_spectrum(const double *got, const double *x, struct signal s, bool is_real, double error) {
    int64_t count = is_real ? s.length / 2 + 1 : s.length;
    for (int64_t line = 0; line < s.lines; line++)
        for (int k = 0; k < count; k += 1 + (int)count / 50)
            for (int column = 0; column < s.columns; column++) {
                const double *pair = got + 2 * ((line * count + k) * s.columns + column);
                double complex due =
                    frequency_of(x + 2 * (line * s.length * s.columns + column), s, k, is_real);
                if (!(cabs(pair[0] + pair[1] * I - due) <= error * sqrt(s.length)))
                    ck_abort_msg("frequency %d of %d in line %d is off", k, s.length, (int)line);
            }
}

static void check_signal(void *context) {
    int number = *(int *)context;
    struct signal s = signals[number / 2];
    double error = number % 2 ? 1e-13 : 5e-6;
    const char *program =
        format("def f(x: \"%s[%d, %d, %d, 2]\"):\n"
               "    z = view_as_complex(x)\n"
               "    whole, half = fft_fft(z, dim=1), fft_rfft(real(z), dim=1)\n"
               "    error = abs(fft_ifft(whole, dim=1) - z) + abs(fft_irfft(half, %d, 1) - real(z))\n"
               "    return view_as_real(whole), view_as_real(half), amax(error)\n",
               number % 2 ? "f64" : "f32", s.lines, s.length, s.columns, s.length);
    const fg_safetensors *made = expect_executors_agree(program, (test_run){0});
    const double *x = elements_of(sample_inputs(program, (test_run){0}), "x");
    expect_spectrum(elements_of(made, "out0"), x, s, false, error);
    expect_spectrum(elements_of(made, "out1"), x, s, true, error);
    ck_assert_double_le(element_of(made, "out2", 0), error);
}

TEST_LOOP(transforms_are_their_sums_and_invert, 2 * LENGTH(signals)) {
    with_test_arena(check_signal, &_i);
}
