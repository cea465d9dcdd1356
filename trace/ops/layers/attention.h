/* What the two algorithms for attention share. attention.c has the ops, and the algorithm for short
 * sequences; streamed_attention.c has the one for long sequences. */
#pragma once

#include "trace/ops/idioms.h"

enum { QUERY, KEY, VALUE, BIAS }; /* the first operands of `attend` */
enum { OUTPUT, PEAK, LOG_TOTAL }; /* and its results */
enum { ROWS = 2, COLUMNS = 3 };

/* The arguments of `attend`. The letters are a for the batch, h for the head, i for the query, j for the key
 * and d for the feature. */
typedef struct attention {
    value *query, *key, *value; /* [a, h, rows, d] */
    value *bias; /* NULL, or broadcasts to [a, h, i, j]: added to the scores, or true where they count */
    value *keep; /* NULL, or [a, h, i, j]: dropout's factor for each weight */
    bool causal;
    double scale;
} attention;

/* What the backward needs of each query. Its weights are exp(score - peak - log_total). Softmax's derivative
 * is weight * (d_weight - d_mean), where d_mean is the mean of d_weight under those weights. */
typedef struct query_notes {
    value *peak, *log_total, *d_mean; /* [a, h, i] */
    value *d_output;                  /* [a, h, i, d] */
} query_notes;

static inline int64_t length_of(const value *x) {
    return x->shape.at[ROWS];
}

/* A bias as numbers to add. */
static inline value *additive(value *bias, fg_dtype dtype) {
    return bias->dtype == FG_BOOL ? ir_where(bias, ir_full((shape){0}, dtype, 0), -INFINITY) : bias;
}

/* Neither takes dropout. The first gives the results of `attend`, and the second the cotangents of the
 * queries, the keys and the values. */
values attend_streamed(const attention *a);
values attend_streamed_backward(const attention *a, const query_notes *notes);
