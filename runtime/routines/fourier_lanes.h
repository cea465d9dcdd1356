/* Fourier transforms with a line in each lane, in the precision of fourier_vectors.h. fourier.h has the idea.
 *
 * A sweep loads up to LANES lines into a work array, takes that through rounds of butterflies in place, by
 * decimation in frequency, and stores each frequency from the place where those have left it. */
#pragma once

#include "fourier_vectors.h"

#include <math.h>
#include <stdbool.h>

/* Butterflies: whole transforms of a few numbers. */

INLINE void butterfly_2(numbers *x) {
    numbers sum = plus(x[0], x[1]);
    x[1] = minus(x[0], x[1]), x[0] = sum;
}

INLINE void butterfly_4(numbers *x) {
    numbers evens = plus(x[0], x[2]), even_gap = minus(x[0], x[2]);
    numbers odds = plus(x[1], x[3]), odd_gap = over_i(minus(x[1], x[3]));
    x[0] = plus(evens, odds), x[1] = plus(even_gap, odd_gap);
    x[2] = minus(evens, odds), x[3] = minus(even_gap, odd_gap);
}

INLINE void butterfly_8(numbers *x) {
    numbers evens[] = {x[0], x[2], x[4], x[6]}, odds[] = {x[1], x[3], x[5], x[7]};
    butterfly_4(evens);
    butterfly_4(odds);
    odds[1] = times_real(plus(over_i(odds[1]), odds[1]), (real)M_SQRT1_2);
    odds[2] = over_i(odds[2]);
    odds[3] = times_real(minus(over_i(odds[3]), odds[3]), (real)M_SQRT1_2);
    UNROLLED for (int k = 0; k < 4; k++) x[k] = plus(evens[k], odds[k]), x[k + 4] = minus(evens[k], odds[k]);
}

/* Terms j and -j meet conjugate roots, so their sum needs only a cosine and their difference a sine. The
 * frequencies k and -k then share those products. The roots of this order are `pitch` reals apart. */
INLINE void butterfly_odd(numbers *x, int radix, const real *roots, int64_t pitch) {
    numbers sums[FOURIER_LARGEST_RADIX / 2 + 1], gaps[FOURIER_LARGEST_RADIX / 2 + 1], first = x[0];
    UNROLLED for (int j = 1; j <= radix / 2; j++) {
        sums[j] = plus(x[j], x[radix - j]), gaps[j] = over_i(minus(x[radix - j], x[j]));
        x[0] = plus(x[0], sums[j]);
    }
    _Pragma("GCC unroll 2") for (int k = 1; k <= radix / 2; k++) {
        numbers even = plus(first, times_real(sums[1], roots[k * pitch]));
        numbers odd = times_real(gaps[1], roots[k * pitch + 1]);
        for (int j = 2, power = k; j <= radix / 2; j++) {
            power += power + k < radix ? k : k - radix;
            even = plus(even, times_real(sums[j], roots[power * pitch]));
            odd = plus(odd, times_real(gaps[j], roots[power * pitch + 1]));
        }
        x[k] = plus(even, odd), x[radix - k] = minus(even, odd);
    }
}

/* Sweeps. */

/* Lines in memory. They are rows, `pitch` reals apart; or columns, whose own numbers are that far apart. */
typedef struct lines {
    real *first;
    int64_t pitch;
    bool are_columns;
} lines;

typedef struct sweep {
    numbers *work;
    int64_t length;
    const real *roots;
    const uint32_t *places;
    const real *lane_turns, *column_turns; /* or NULL */
    real scale;
} sweep;

/* A printed program can be edited to pass any tables, and must still stay within its memory. */
INLINE numbers *frequency(const sweep *s, int64_t k) {
    return s->work + (s->places[k] < s->length ? s->places[k] : 0);
}

/* Splits each transform of `span` numbers into `radix` shorter ones. */
INLINE void run_round(const sweep *s, int64_t span, int radix) {
    int64_t part = span / radix, pitch = 2 * (s->length / span);
    const real *roots = s->roots;
    for (numbers *block = s->work, *end = block + s->length; block < end; block += span) {
        for (int64_t j = 0; j < part; j++) {
            numbers x[FOURIER_LARGEST_RADIX], *at = block + j;
            UNROLLED for (int q = 0; q < radix; q++) x[q] = at[q * part];
            if (radix % 2)
                butterfly_odd(x, radix, roots, part * pitch);
            else if (radix == 2)
                butterfly_2(x);
            else if (radix == 4)
                butterfly_4(x);
            else
                butterfly_8(x);
            UNROLLED for (int q = 0; q < radix; q++) at[q * part] =
                q && j ? times_pair(x[q], roots + q * j * pitch) : x[q];
        }
    }
}

/* The common radices get code of their own, with their numbers in registers. */
INLINE void run_rounds(const sweep *s) {
    for (int64_t span = s->length; span > 1;) {
        int radix = fourier_radix(span);
        switch (radix) {
        case 2: run_round(s, span, 2); break;
        case 3: run_round(s, span, 3); break;
        case 4: run_round(s, span, 4); break;
        case 5: run_round(s, span, 5); break;
        case 8: run_round(s, span, 8); break;
        default: run_round(s, span, radix | 1); break;
        }
        span /= radix;
    }
}

/* Rows move as square blocks of reals, which hold this many numbers of each. The last block steps back to end
 * with the row. Lanes past `count` repeat the last row. */
enum { BLOCK = LANES / 2 };

INLINE real *row_of(lines rows, int lane, int count) {
    return rows.first + (lane < count ? lane : count - 1) * rows.pitch;
}

INLINE void load_rows(const sweep *s, lines from, int count) {
    for (int64_t j = 0; s->length < BLOCK && j < s->length; j++)
        for (int lane = 0; lane < LANES; lane++)
            s->work[j].re[lane] = row_of(from, lane, count)[2 * j],
            s->work[j].im[lane] = row_of(from, lane, count)[2 * j + 1];
    for (int64_t next = 0; s->length >= BLOCK && next < s->length; next += BLOCK) {
        int64_t j = next + BLOCK <= s->length ? next : s->length - BLOCK;
        vector block[LANES];
        UNROLLED for (int lane = 0; lane < LANES; lane++) block[lane] =
            load(row_of(from, lane, count) + 2 * j);
        transpose(block);
        UNROLLED for (int i = 0; i < BLOCK; i++) s->work[j + i] = (numbers){block[2 * i], block[2 * i + 1]};
    }
}

INLINE numbers finished(const sweep *s, int64_t k) {
    if (!s->lane_turns)
        return times_real(*frequency(s, k), s->scale);
    return times(*frequency(s, k),
                 times_pair(load_run(s->lane_turns + 2 * LANES * k), s->column_turns + 2 * k));
}

/* Lanes past `count` are stored first, and so overwritten by the last row's own. */
INLINE void store_rows(const sweep *s, lines to, int count) {
    for (int64_t k = 0; s->length < BLOCK && k < s->length; k++) {
        numbers z = finished(s, k);
        for (int lane = 0; lane < count; lane++)
            row_of(to, lane, count)[2 * k] = z.re[lane], row_of(to, lane, count)[2 * k + 1] = z.im[lane];
    }
    for (int64_t next = 0; s->length >= BLOCK && next < s->length; next += BLOCK) {
        int64_t k = next + BLOCK <= s->length ? next : s->length - BLOCK;
        vector block[LANES];
        UNROLLED for (int i = 0; i < BLOCK; i++) {
            numbers z = finished(s, k + i);
            block[2 * i] = z.re, block[2 * i + 1] = z.im;
        }
        transpose(block);
        UNROLLED for (int lane = LANES - 1; lane >= 0; lane--)
            store(row_of(to, lane, count) + 2 * k, block[lane]);
    }
}

INLINE void load_columns(const sweep *s, lines from, int count) {
    for (int64_t j = 0; j < s->length; j++) {
        const real *run = from.first + j * from.pitch;
        s->work[j] = count == LANES ? load_run(run) : (numbers){0};
        for (int lane = 0; count < LANES && lane < count; lane++)
            s->work[j].re[lane] = run[2 * lane], s->work[j].im[lane] = run[2 * lane + 1];
    }
}

INLINE void store_columns(const sweep *s, lines to, int count) {
    for (int64_t k = 0; k < s->length; k++) {
        real *run = to.first + k * to.pitch;
        numbers z = times_real(*frequency(s, k), s->scale);
        if (count == LANES)
            store_run(run, z);
        for (int lane = 0; count < LANES && lane < count; lane++)
            run[2 * lane] = z.re[lane], run[2 * lane + 1] = z.im[lane];
    }
}

INLINE lines next_lines(lines these) {
    these.first += LANES * (these.are_columns ? 2 : these.pitch);
    return these;
}

INLINE void run_sweeps(sweep s, lines from, lines to, int64_t count) {
    for (;; count -= LANES, from = next_lines(from), to = next_lines(to)) {
        int lanes = count < LANES ? (int)count : LANES;
        if (from.are_columns)
            load_columns(&s, from, lanes);
        else
            load_rows(&s, from, lanes);
        run_rounds(&s);
        if (to.are_columns)
            store_columns(&s, to, lanes);
        else
            store_rows(&s, to, lanes);
        if (count <= LANES)
            return;
        s.column_turns = s.lane_turns ? s.column_turns + 2 * s.length : NULL;
    }
}

/* Real lines. */

/* Let Z be the transform of a real line that is read as n complex numbers, and let b = conj(Z[n - k]). The
 * transforms of its even and odd terms are (Z[k] + b) / 2 and (Z[k] - b) / 2i, and one butterfly joins those.
 * So twice the line's own is (Z[k] + b) + turns[k] (Z[k] - b), with turns[k] = -i exp(-pi i k / n). With the
 * conjugate turns, the same formula goes back. This does all but k = 0, and may work in place. */
INLINE void untangle(const real *from, real *to, const real *turns, int64_t n) {
    int64_t k = 1;
    for (; k + LANES - 1 <= n - k; k += LANES) {
        int64_t opposite = n - k - (LANES - 1);
        numbers a = load_run(from + 2 * k), b = mirrored(load_run(from + 2 * opposite));
        numbers even = plus(a, b), odd = times(minus(a, b), load_run(turns + 2 * k));
        store_run(to + 2 * k, plus(even, odd));
        store_run(to + 2 * opposite, mirrored(minus(even, odd)));
    }
    for (; k <= n - k; k++) {
        const real *a = from + 2 * k, *b = from + 2 * (n - k), *turn = turns + 2 * k;
        real even[] = {a[0] + b[0], a[1] - b[1]}, gap[] = {a[0] - b[0], a[1] + b[1]};
        real odd[] = {gap[0] * turn[0] - gap[1] * turn[1], gap[0] * turn[1] + gap[1] * turn[0]};
        to[2 * k] = even[0] + odd[0], to[2 * k + 1] = even[1] + odd[1];
        to[2 * (n - k)] = even[0] - odd[0], to[2 * (n - k) + 1] = odd[1] - even[1];
    }
}

/* The first and last frequencies are real, and both are in Z[0]. */
INLINE void to_half_spectrum(real *line, const real *turns, int64_t n) {
    real evens = 2 * line[0], odds = 2 * line[1];
    untangle(line, line, turns, n);
    line[0] = evens + odds, line[2 * n] = evens - odds;
    line[1] = line[2 * n + 1] = 0;
}

INLINE void from_half_spectrum(const real *spectrum, real *line, const real *turns, int64_t n) {
    untangle(spectrum, line, turns, n);
    line[0] = spectrum[0] + spectrum[2 * n], line[1] = spectrum[0] - spectrum[2 * n];
}

/* A whole call. */

typedef struct transform {
    const fourier_sizes *sizes;
    sweep sweeps[2]; /* of the height, and of the width */
    const real *untangling;
    real *spare_line;
} transform;

INLINE transform transform_of(void *const *data) {
    const fourier_sizes *sizes = data[0];
    const fourier_plan *plan = &sizes->plan;
    const char *tables = data[1];
    char *scratch = data[4];
    fourier_layout layout = fourier_layout_of(plan);
    numbers *work = (numbers *)(scratch + -(uintptr_t)scratch % sizeof(numbers));
    int64_t lengths[] = {plan->height, plan->width};
    real scale = (real)(plan->is_real && !plan->is_inverse ? sizes->scale / 2 : sizes->scale);

    transform t = {sizes, .untangling = (const real *)(tables + layout.untangling),
                   .spare_line = (real *)(work + lengths[plan->width > plan->height])};
    for (int i = 0; i < 2; i++)
        t.sweeps[i] = (sweep){work, lengths[i], (const real *)(tables + layout.roots[i]),
                              (const uint32_t *)(tables + layout.places[i]), .scale = scale};
    if (plan->width > 1) {
        t.sweeps[0].lane_turns = (const real *)(tables + layout.lane_turns);
        t.sweeps[0].column_turns = (const real *)(tables + layout.column_turns);
    }
    return t;
}

/* `count` rows; or else one block of columns, or one line that is a matrix. */
INLINE void transform_complex(const transform *t, lines from, lines to, int64_t count) {
    int64_t height = t->sizes->plan.height, width = t->sizes->plan.width, columns = t->sizes->columns;
    if (columns > 1) {
        from = (lines){from.first, 2 * columns, true}, to = (lines){to.first, 2 * columns, true};
        count = columns;
    } else if (width > 1) {
        from = (lines){from.first, 2 * width, true}, to = (lines){to.first, 2 * height};
        count = width;
    }
    for (int i = 0; i < 1 + (width > 1); i++) {
        run_sweeps(t->sweeps[i], from, to, count);
        to.are_columns = true, from = to, count = height;
    }
}

INLINE void transform_with_any_cpu(void *const *data) {
    transform t = transform_of(data);
    const fourier_plan *plan = &t.sizes->plan;
    bool gives_half = plan->is_real && !plan->is_inverse, takes_half = plan->is_real && plan->is_inverse;
    int64_t n = plan->height * plan->width, reals = 2 * n * t.sizes->columns;
    int64_t from_pitch = reals + 2 * takes_half, to_pitch = reals + 2 * gives_half;
    int64_t most = plan->width == 1 && t.sizes->columns == 1 ? LANES : 1;

    for (int64_t first = 0; first < t.sizes->count; first += most) {
        int64_t count = t.sizes->count - first < most ? t.sizes->count - first : most;
        lines from = {(real *)data[2] + first * from_pitch, from_pitch};
        lines to = {(real *)data[3] + first * to_pitch, to_pitch},
              tangled = plan->width > 1 ? (lines){t.spare_line} : to;
        for (int64_t i = 0; takes_half && i < count; i++)
            from_half_spectrum(from.first + i * from_pitch, tangled.first + i * tangled.pitch, t.untangling,
                               n);
        transform_complex(&t, takes_half ? tangled : from, to, count);
        for (int64_t i = 0; gives_half && i < count; i++)
            to_half_spectrum(to.first + i * to_pitch, t.untangling, n);
    }
}

/* Fused multiply-adds are left out, so that all forms give the same bits. */
#ifdef __x86_64__
__attribute__((target("avx2"))) static void transform_with_avx2(void *const *data) {
    transform_with_any_cpu(data);
}

/* This has twice the registers, so a butterfly of eight stays in them. */
__attribute__((target("avx512vl"))) static void transform_with_avx512(void *const *data) {
    transform_with_any_cpu(data);
}
#endif

static void transform_all(void *const *data) {
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx2")) {
        (__builtin_cpu_supports("avx512vl") ? transform_with_avx512 : transform_with_avx2)(data);
        return;
    }
#endif
    transform_with_any_cpu(data);
}
