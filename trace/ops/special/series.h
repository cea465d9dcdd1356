/* Polynomials with fixed coefficients, which are listed from the highest degree down. */
#pragma once

#include "trace/ops/idioms.h"

typedef struct series {
    const double *at;
    int count;
} series;

#define SERIES(...) {(const double[]){__VA_ARGS__}, LENGTH(((const double[]){__VA_ARGS__}))}

typedef struct rational {
    series above, below;
} rational;

static inline value *polynomial_at(value *x, series terms) {
    value *total = ir_like(x, terms.at[0]);
    for (int i = 1; i < terms.count; i++)
        total = ir_add(ir_mul(total, x), terms.at[i]);
    return total;
}

static inline value *rational_at(value *x, const rational *f) {
    value *above = polynomial_at(x, f->above);
    return ir_div(above, polynomial_at(x, f->below));
}

/* The distance from 1 to the next number of x's dtype. */
static inline double epsilon_of(const value *x) {
    return ldexp(1, 1 - DTYPES[x->dtype].precision);
}
