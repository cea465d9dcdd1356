/* The subject of a gradient check: a function in f64 from one flat vector to another, and the derivatives
 * that fulgurite gives for it. The vectors hold the checked inputs, or the compared results, one after
 * another.
 *
 * Everything here unwinds, and lives in the current arena. */
#pragma once

#include "frontend/transforms/holdings.h"

typedef enum direction { REVERSE, FORWARD, DIRECTION_COUNT } direction;

/* One tensor's stretch of a flat vector. */
typedef struct part {
    const char *name;
    int position; /* among the function's inputs or results */
    shape sizes;
    int64_t start;
} part;

typedef struct space {
    VECTOR(part) parts;
    int64_t count; /* of elements */
} space;

typedef struct subject {
    direction direction;
    space inputs, results;
    const double *point; /* the inputs as they were given */
    struct subject_state *state;
} subject;

typedef struct subject_request {
    fg_function *function;
    request call;
    bool second_order; /* the subject is the function's gradient, with random cotangents as more inputs */
    uint64_t seed;
} subject_request;

/* For forward mode, the function is traced with no input that requires grad. */
subject subject_new(const subject_request *wanted, direction which, holdings *held);

static inline const space *seed_space(const subject *s) {
    return s->direction == REVERSE ? &s->results : &s->inputs;
}
static inline const space *derivative_space(const subject *s) {
    return s->direction == REVERSE ? &s->inputs : &s->results;
}

void subject_evaluate(const subject *s, const double *inputs, double *results);

/* Pulls cotangents back or pushes tangents forward, at the point. `absent` is NULL, or marks the parts of the
 * seed to leave out. */
void subject_derive(const subject *s, const double *seed, const bool *absent, double *derivative);

/* The same for `rows` seeds, which lie one after another, in one call through vmap. */
void subject_derive_batch(const subject *s, const double *seeds, int rows, double *derivatives);

/* Numbers of either sign with magnitudes from 0.5 to 1, so that none hides what it multiplies. */
double *random_vector(int64_t count, uint64_t seed);
