/* Attention over long sequences, in memory that is linear in their lengths (Dao et al., FlashAttention,
 * 2022). Queries and keys are both cut into blocks, and loops go over the pairs of blocks. Only one pair's
 * scores exist at a time, and they fit the cache. A pair that a causal mask hides is skipped.
 *
 * The outermost loop of each direction has no carries, so threads take its steps as tasks. Operands are
 * padded to whole blocks, and a step fetches a block by its number. */
#include "trace/loop_builder.h"
#include "trace/ops/layers/attention.h"

/* The backward has two sets of a pair's scores at once. In f32 they fill half of a small second-level cache.
 */
enum { MOST_QUERIES = 128, MOST_KEYS = 256 };

static value *scalar(int64_t number) {
    return ir_size(number, FG_I64);
}

static value *quotient(value *x, int64_t divisor) {
    return ir_binary(PRIM_QUOTIENT, ARG(x), ARG(divisor));
}

static value *modulo(value *x, int64_t divisor) {
    return ir_binary(PRIM_FMOD, ARG(x), ARG(divisor));
}

static loop_builder begin_counting(values carries, int64_t count) {
    return loop_begin((loop_call){LOOP_FOR, carries, one(ir_iota(SHAPE(count), 0, FG_I64)), count});
}

/* Blocks. */

/* Of the sizes that are whole pairs of vectors, and over half of the `most`, the one that pads least. */
static int64_t block_size(int64_t length, int64_t most) {
    enum { UNIT = 16 };
    int64_t best = most;
    for (int64_t size = most - UNIT; size > most / 2 && !size_is_named(length); size -= UNIT)
        best = round_up(length, size) < round_up(length, best) ? size : best;
    return best;
}

/* `dim` as two dims: the blocks, and the places in one. */
static value *split_into_blocks(value *x, int dim, int64_t block) {
    int64_t count = size_ceil_div(x->shape.at[dim], block);
    x = pad_dim(x, dim, 0, size_sub(size_mul(count, block), x->shape.at[dim]));
    return ir_reshape(x, shape_inserted(shape_with(x->shape, dim, block), dim, count));
}

/* Entries that a step fetches by their indices. */
typedef struct shelf {
    value *entries; /* in one run, which is the first dim */
    shape counts;   /* of each index */
} shelf;

/* The first `indices` dims of `x` become the indices. */
static shelf shelf_of(value *x, int indices) {
    shape counts = shape_part(x->shape, 0, indices), entry = shape_part(x->shape, indices, x->shape.rank);
    return (shelf){ir_reshape(x, shape_inserted(entry, 0, shape_count(counts))), counts};
}

/* The indices are 0-dim. One whose count is 1 is disregarded, as in broadcasting. */
static value *fetch(shelf from, values indices) {
    value *number = scalar(0);
    for (int i = 0; i < indices.count; i++)
        if (from.counts.at[i] != 1)
            number = ir_add(ir_mul(number, from.counts.at[i]), indices.at[i]);
    return ir_squeeze(take_slices(from.entries, 0, ir_unsqueeze(number, 0)), 0);
}

/* [a, h, rows, ...] by head and by block, where heads count through the batch. */
static shelf in_blocks(value *x, int64_t block) {
    x = ir_reshape(x, shape_with(shape_without(x->shape, 0), 0, size_mul(x->shape.at[0], x->shape.at[1])));
    return shelf_of(split_into_blocks(x, 1, block), 2);
}

/* The reverse, from any shape whose elements are in that order. Each head has `count` blocks. */
static value *from_blocks(value *blocks, int64_t count, int64_t block, shape sizes) {
    value *padded = ir_reshape(blocks, shape_with(sizes, ROWS, size_mul(count, block)));
    return ir_narrow(padded, ROWS, 0, sizes.at[ROWS]);
}

/* The operands, in blocks. */
typedef struct stream {
    const attention *whole;
    bool by_key;                       /* a pair's scores are [j, i], and not [i, j] */
    int64_t block_queries, block_keys; /* in one block */
    int64_t heads, query_blocks, key_blocks;
    shelf queries, keys, values;
    shelf bias;                              /* by a, h and the two blocks */
    shelf peak, log_total, d_mean, d_output; /* for the backward */
} stream;

static shelf bias_in_blocks(const stream *s, value *bias) {
    bias = split_into_blocks(bias, COLUMNS, bias->shape.at[COLUMNS] == 1 ? 1 : s->block_keys);
    bias = split_into_blocks(bias, ROWS, bias->shape.at[ROWS] == 1 ? 1 : s->block_queries);
    return shelf_of(ir_permute(bias, s->by_key ? SHAPE(0, 1, 2, 4, 5, 3) : SHAPE(0, 1, 2, 4, 3, 5)), 4);
}

static stream stream_of(const attention *a, bool by_key) {
    stream s = {a, by_key, block_size(length_of(a->query), MOST_QUERIES),
                block_size(length_of(a->key), MOST_KEYS)};
    s.queries = in_blocks(a->query, s.block_queries);
    s.keys = in_blocks(a->key, s.block_keys);
    s.values = in_blocks(a->value, s.block_keys);
    s.bias = a->bias ? bias_in_blocks(&s, a->bias) : (shelf){0};
    s.heads = s.queries.counts.at[0];
    s.query_blocks = s.queries.counts.at[1];
    s.key_blocks = s.keys.counts.at[1];
    return s;
}

/* Which block of queries meets which block of keys. Each is an i64[], and heads count through the batch. */
typedef struct pair {
    value *head, *query_block, *key_block;
} pair;

static value *for_queries(shelf blocks, pair p) {
    return fetch(blocks, TUPLE(p.head, p.query_block));
}

static value *for_keys(shelf blocks, pair p) {
    return fetch(blocks, TUPLE(p.head, p.key_block));
}

/* Whether both blocks exist, and the last query sees the first key. */
static value *has_scores(const stream *s, pair p) {
    value *exists = ir_and(ir_lt(p.query_block, s->query_blocks), ir_lt(p.key_block, s->key_blocks));
    value *queries_end = ir_mul(ir_add(p.query_block, 1), s->block_queries);
    return s->whole->causal ? ir_and(exists, ir_lt(ir_mul(p.key_block, s->block_keys), queries_end)) : exists;
}

/* Which scores count. Padding neither sees nor is seen. */
static value *visible(const stream *s, pair p) {
    int64_t queries = length_of(s->whole->query), keys = length_of(s->whole->key);
    value *i = ir_add(ir_iota(SHAPE(s->block_queries), 0, FG_I64), ir_mul(p.query_block, s->block_queries));
    value *seen = s->whole->causal ? ir_minimum(ir_add(i, 1), keys) : scalar(keys);
    seen =
        ir_sub(ir_where(ir_lt(i, queries), seen, 0), ir_mul(p.key_block, s->block_keys)); // of this block's
    seen = ir_convert(CALL("clamp", seen, 0, s->block_keys), FG_I32);
    value *j = ir_iota(SHAPE(s->block_keys), 0, FG_I32);
    return s->by_key ? ir_lt(ir_unsqueeze(j, 1), seen) : ir_lt(j, ir_unsqueeze(seen, 1));
}

static value *scores_of(const stream *s, pair p) {
    value *scores =
        ir_contract(for_queries(s->queries, p), for_keys(s->keys, p), s->by_key ? "id,jd->ji" : "id,jd->ij");
    scores = ir_mul(scores, s->whole->scale);
    if (s->bias.entries) {
        int64_t heads = s->whole->query->shape.at[1];
        values place = TUPLE(quotient(p.head, heads), modulo(p.head, heads), p.query_block, p.key_block);
        scores = ir_add(scores, additive(fetch(s->bias, place), scores->dtype));
    }
    return ir_where(visible(s, p), scores, -INFINITY);
}

/* The forward. */

/* A query that has seen no key yet has a peak of -inf, which must not be subtracted. */
static value *as_shift(value *peak) {
    return ir_where(ir_eq(peak, -INFINITY), 0.0, peak);
}

/* Takes one block of queries past the keys. Its sums are relative to each query's largest score so far, and
 * fade when that grows. */
static values attend_with_block(const stream *s, pair p) {
    enum { GOES_ON, BLOCK, PEAK_SO_FAR, TOTAL, SUMS };
    value *none = ir_full(SHAPE(s->block_queries), s->whole->query->dtype, 0);
    value *no_sums = ir_full(SHAPE(s->block_queries, s->whole->value->shape.at[COLUMNS]), none->dtype, 0);
    values before = TUPLE(has_scores(s, p), p.key_block, ir_like(none, -INFINITY), none, no_sums);
    loop_builder loop = loop_begin((loop_call){LOOP_WHILE, before});
    value **now = loop.carries.at;
    p.key_block = now[BLOCK];
    value *scores = scores_of(s, p); // [j, i]
    value *peak = ir_maximum(now[PEAK_SO_FAR], ir_reduce(PRIM_REDUCE_MAX, scores, SHAPE(0)));
    value *weights = ir_exp(ir_sub(scores, as_shift(peak)));
    value *fading = ir_exp(ir_sub(now[PEAK_SO_FAR], as_shift(peak)));
    value *total = ir_add(ir_mul(now[TOTAL], fading), ir_reduce(PRIM_REDUCE_SUM, weights, SHAPE(0)));
    value *sums = ir_contract(weights, for_keys(s->values, p), "ji,jd->id");
    sums = ir_add(ir_mul(now[SUMS], ir_unsqueeze(fading, 1)), sums);
    p.key_block = ir_add(p.key_block, 1);
    values after = loop_end(&loop, TUPLE(has_scores(s, p), p.key_block, peak, total, sums));

    total = ir_where(ir_eq(after.at[TOTAL], 0.0), 1.0, after.at[TOTAL]);
    value *output = ir_mul(after.at[SUMS], ir_unsqueeze(ir_div(1.0, total), 1));
    return TUPLE(output, as_shift(after.at[PEAK_SO_FAR]), ir_log(total));
}

values attend_streamed(const attention *a) {
    stream s = stream_of(a, true);
    loop_builder tasks = begin_counting((values){0}, size_mul(s.heads, s.query_blocks));
    value *task = tasks.slices.at[0];
    pair first = {quotient(task, s.query_blocks), modulo(task, s.query_blocks), scalar(0)};
    values made = loop_end(&tasks, attend_with_block(&s, first));

    shape sizes = shape_with(a->query->shape, COLUMNS, a->value->shape.at[COLUMNS]);
    for (int i = OUTPUT; i <= LOG_TOTAL; i++)
        made.at[i] = from_blocks(made.at[i], s.query_blocks, s.block_queries,
                                 i == OUTPUT ? sizes : shape_without(sizes, COLUMNS));
    return made;
}

/* The backward. It computes the scores again. */

/* Takes one block of keys past the queries. Gives `d_queries`, which is for all the blocks of one head, with
 * this block's share added; and the block's own two cotangents. */
static values pull_back_to_block(const stream *s, pair p, value *d_queries) {
    enum { GOES_ON, COUNT, D_QUERIES, D_KEYS, D_VALUES };
    value *first =
        s->whole->causal ? quotient(ir_mul(p.key_block, s->block_keys), s->block_queries) : scalar(0);
    p.query_block = first;
    values before = TUPLE(has_scores(s, p), scalar(0), d_queries, ir_like(for_keys(s->keys, p), 0),
                          ir_like(for_keys(s->values, p), 0));
    loop_builder loop = loop_begin((loop_call){LOOP_WHILE, before});
    value **now = loop.carries.at;
    p.query_block = ir_add(first, now[COUNT]);
    value *shifted = ir_sub(scores_of(s, p), ir_unsqueeze(for_queries(s->peak, p), 1)); // [i, j]
    value *weights = ir_exp(ir_sub(shifted, ir_unsqueeze(for_queries(s->log_total, p), 1)));
    value *d_output = for_queries(s->d_output, p);
    value *d_values = ir_add(now[D_VALUES], ir_contract(weights, d_output, "ij,id->jd"));
    value *d_weights = ir_contract(d_output, for_keys(s->values, p), "id,jd->ij");
    value *d_scores = ir_mul(weights, ir_sub(d_weights, ir_unsqueeze(for_queries(s->d_mean, p), 1)));
    value *d_products = ir_mul(d_scores, s->whole->scale);
    value *d_keys = ir_add(now[D_KEYS], ir_contract(d_products, for_queries(s->queries, p), "ij,id->jd"));
    value *share = ir_unsqueeze(ir_contract(d_products, for_keys(s->keys, p), "ij,jd->id"), 0);
    d_queries = ir_put(PRIM_PUT_ADD, now[D_QUERIES], 0, ir_broadcast(p.query_block, share->shape), share);
    p.query_block = ir_add(p.query_block, 1);
    values after = TUPLE(has_scores(s, p), ir_add(now[COUNT], 1), d_queries, d_keys, d_values);
    return values_after(loop_end(&loop, after), D_QUERIES);
}

/* Every block of keys adds to the cotangent of the queries, so two tasks of one head each need their own. A
 * head is therefore dealt out to several only if there are too few heads to keep the threads busy. */
static int64_t tasks_per_head(const stream *s) {
    enum { ENOUGH_TASKS = 16, MOST_PER_HEAD = 8 };
    return min_i64(ceil_div(ENOUGH_TASKS, max_i64(size_typical(s->heads), 1)), MOST_PER_HEAD);
}

values attend_streamed_backward(const attention *a, const query_notes *notes) {
    stream s = stream_of(a, false);
    s.peak = in_blocks(notes->peak, s.block_queries);
    s.log_total = in_blocks(notes->log_total, s.block_queries);
    s.d_mean = in_blocks(notes->d_mean, s.block_queries);
    s.d_output = in_blocks(notes->d_output, s.block_queries);

    // The blocks of keys are dealt out in rounds, so that tasks are about equally long under a causal mask.
    int64_t hands = tasks_per_head(&s), rounds = size_ceil_div(s.key_blocks, hands);
    shape of_head = shape_with(s.queries.entries->shape, 0, s.query_blocks);
    loop_builder tasks = begin_counting((values){0}, size_mul(s.heads, hands));
    value *head = quotient(tasks.slices.at[0], hands), *hand = modulo(tasks.slices.at[0], hands);
    loop_builder dealt = begin_counting(one(ir_full(of_head, a->query->dtype, 0)), rounds);
    pair p = {head, .key_block = ir_add(ir_mul(dealt.slices.at[0], hands), hand)};
    values made = loop_end(&tasks, loop_end(&dealt, pull_back_to_block(&s, p, dealt.carries.at[0])));

    EACH (d, made) // to [heads, hands, ...]
        *d = ir_reshape(*d, shape_joined(SHAPE(s.heads, hands), shape_without((*d)->shape, 0)));
    value *d_queries = ir_reduce(PRIM_REDUCE_SUM, made.at[QUERY], SHAPE(1));
    made.at[QUERY] = from_blocks(d_queries, s.query_blocks, s.block_queries, a->query->shape);
    for (int i = KEY; i <= VALUE; i++)
        made.at[i] = from_blocks(ir_transpose(made.at[i], 1, 2), size_mul(rounds, hands), s.block_keys,
                                 (i == KEY ? a->key : a->value)->shape);
    return made;
}
