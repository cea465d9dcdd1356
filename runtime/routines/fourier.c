/* The tables of a Fourier transform. Every entry is a power of one root of unity, worked out in f64. */
#include "fourier.h"

#include <math.h>
#include <stdbool.h>

static int64_t length_of(const fourier_plan *plan) {
    return plan->height * plan->width;
}

static int64_t count_column_vectors(const fourier_plan *plan) {
    return (plan->width + fourier_lanes(plan) - 1) / fourier_lanes(plan);
}

/* A vector that starts before the middle of a line may reach past it. */
static int64_t count_untangling_turns(const fourier_plan *plan) {
    return plan->is_real ? length_of(plan) / 2 + fourier_lanes(plan) : 0;
}

static int64_t take_bytes(fourier_layout *layout, int64_t bytes) {
    int64_t start = layout->end;
    layout->end += (bytes + 7) / 8 * 8;
    return start;
}

fourier_layout fourier_layout_of(const fourier_plan *plan) {
    int64_t pair = plan->is_f64 ? 16 : 8, lengths[] = {plan->height, plan->width};
    int64_t turned = plan->width > 1 ? plan->height : 0;
    fourier_layout layout = {0};
    for (int i = 0; i < 2; i++) {
        layout.roots[i] = take_bytes(&layout, lengths[i] * pair);
        layout.places[i] = take_bytes(&layout, lengths[i] * (int64_t)sizeof(uint32_t));
    }
    layout.lane_turns = take_bytes(&layout, turned * fourier_lanes(plan) * pair);
    layout.column_turns = take_bytes(&layout, turned * count_column_vectors(plan) * pair);
    layout.untangling = take_bytes(&layout, count_untangling_turns(plan) * pair);
    return layout;
}

int64_t fourier_tables_size(const fourier_plan *plan) {
    return fourier_layout_of(plan).end / 8;
}

/* A vector for each part of each number of the longer transform, with room to align them. An inverse real
 * transform also needs a whole line, since a matrix cannot be transposed in place. */
int64_t fourier_scratch(const fourier_plan *plan) {
    int64_t longer = plan->height > plan->width ? plan->height : plan->width;
    bool needs_line = plan->is_real && plan->is_inverse && plan->width > 1;
    return (longer + 1) * 2 * FOURIER_VECTOR_BYTES / 8 + needs_line * length_of(plan) * (1 + plan->is_f64);
}

/* Roots of unity. */

typedef struct root {
    double real, imaginary;
} root;

/* The powers of exp(-2 pi i / order). Each is the product of two, from tables of about sqrt(order). */
typedef struct roots {
    int64_t order;
    int fine_bits;
    root *fine, *coarse;
} roots;

static roots roots_for(const fourier_plan *plan) {
    int64_t order = length_of(plan) << plan->is_real;
    return (roots){order, (64 - __builtin_clzll((uint64_t)order)) / 2};
}

static int64_t count_coarse(const roots *all) {
    return ((all->order - 1) >> all->fine_bits) + 1;
}

int64_t fourier_tables_scratch(const fourier_plan *plan) {
    roots all = roots_for(plan);
    return 2 * ((INT64_C(1) << all.fine_bits) + count_coarse(&all));
}

/* Whole quarter turns are taken out in integers, so the angle that is rounded is small. */
static root computed_root(int64_t power, int64_t order) {
    int64_t quarters = (4 * power + order / 2) / order;
    double angle = M_PI_2 * (double)(4 * power - quarters * order) / (double)order;
    root made = {cos(angle), -sin(angle)};
    for (; quarters > 0; quarters--)
        made = (root){made.imaginary, -made.real};
    return made;
}

static roots computed_roots(const fourier_plan *plan, root *scratch) {
    roots all = roots_for(plan);
    all.fine = scratch, all.coarse = scratch + (INT64_C(1) << all.fine_bits);
    for (int64_t i = 0; i < INT64_C(1) << all.fine_bits; i++)
        all.fine[i] = computed_root(i, all.order);
    for (int64_t i = 0; i < count_coarse(&all); i++)
        all.coarse[i] = computed_root(i << all.fine_bits, all.order);
    return all;
}

/* A run of a table: `count` powers, of which each is `step` above the last. */
typedef struct powers {
    int64_t count, step;
    int64_t spacing;               /* of its entries, in pairs */
    bool is_conjugated, is_turned; /* turned by -i, before it is conjugated */
} powers;

static void store_powers(const fourier_plan *plan, const roots *all, void *table, powers run) {
    int64_t mask = (INT64_C(1) << all->fine_bits) - 1, step = run.step % all->order;
    for (int64_t i = 0, power = 0; i < run.count; i++) {
        root a = all->coarse[power >> all->fine_bits], b = all->fine[power & mask];
        root w = {a.real * b.real - a.imaginary * b.imaginary, a.real * b.imaginary + a.imaginary * b.real};
        w = run.is_turned ? (root){w.imaginary, -w.real} : w;
        w.imaginary = run.is_conjugated ? -w.imaginary : w.imaginary;
        int64_t at = 2 * i * run.spacing;
        if (plan->is_f64)
            ((double *)table)[at] = w.real, ((double *)table)[at + 1] = w.imaginary;
        else
            ((float *)table)[at] = (float)w.real, ((float *)table)[at + 1] = (float)w.imaginary;
        power += power + step < all->order ? step : step - all->order;
    }
}

/* A round of radix r sends the frequencies that are q modulo r to the q-th of r parts. So a place is its
 * frequency with the digits reversed. The inverse transform is the same one, with each frequency negated. */
static void store_places(uint32_t *places, int64_t length, bool is_inverse) {
    places[0] = 0;
    for (int64_t span = length, known = 1; span > 1;) {
        int radix = fourier_radix(span);
        span /= radix;
        for (int64_t k = known; k < known * radix; k++)
            places[k] = places[k - known] + (uint32_t)span;
        known *= radix;
    }
    for (int64_t k = 1; is_inverse && k < length - k; k++) {
        uint32_t place = places[k];
        places[k] = places[length - k];
        places[length - k] = place;
    }
}

void routine_fourier_tables(void *const *data) {
    const fourier_plan *plan = data[0];
    char *tables = data[1];
    roots all = computed_roots(plan, data[2]);
    fourier_layout layout = fourier_layout_of(plan);
    int64_t lengths[] = {plan->height, plan->width}, lanes = fourier_lanes(plan),
            pair = plan->is_f64 ? 16 : 8;
    for (int i = 0; i < 2; i++) {
        store_powers(plan, &all, tables + layout.roots[i], (powers){lengths[i], all.order / lengths[i], 1});
        store_places((uint32_t *)(tables + layout.places[i]), lengths[i], plan->is_inverse);
    }
    int64_t unit = all.order / length_of(plan);
    for (int64_t lane = 0; plan->width > 1 && lane < lanes; lane++)
        store_powers(plan, &all, tables + layout.lane_turns + lane * pair,
                     (powers){plan->height, lane * unit, lanes, plan->is_inverse});
    for (int64_t i = 0; plan->width > 1 && i < count_column_vectors(plan); i++)
        store_powers(plan, &all, tables + layout.column_turns + i * plan->height * pair,
                     (powers){plan->height, i * lanes * unit, 1, plan->is_inverse});
    store_powers(plan, &all, tables + layout.untangling,
                 (powers){count_untangling_turns(plan), 1, 1, plan->is_inverse, .is_turned = true});
}

void routine_fourier(void *const *data) {
    (((const fourier_plan *)data[0])->is_f64 ? fourier_f64 : fourier_f32)(data);
}
