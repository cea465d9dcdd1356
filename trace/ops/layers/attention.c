/* Attention, and its algorithm for short sequences, which is a few blocks with no loop. The forward takes a
 * block of queries at a time. The backward takes a block of keys, and computes its scores again. So fusion
 * never has to keep more than one block of one head. Scores that a causal mask hides from a whole block are
 * never computed.
 *
 * The dim that is cut into blocks comes last in the scores. Sums then run down the columns, and only the
 * block's own operand needs transposing. */
#include "trace/ops/layers/attention.h"

enum { SHORTEST_BLOCK = 32, MOST_BLOCKS = 8 };

static attention attention_of(op_args args) {
    return (attention){get_tensor(args, "query"), get_tensor(args, "key"),  get_tensor(args, "value"),
                       get_tensor(args, "bias"),  get_tensor(args, "keep"), get_bool(args, "causal"),
                       get_float(args, "scale")};
}

typedef struct range {
    int64_t start, count;
} range;

typedef VECTOR(range) range_list;
typedef VECTOR(value *) block_list;

static bool has_named_length(const attention *a) {
    return size_is_named(length_of(a->query)) || size_is_named(length_of(a->key));
}

/* A block here is an eighth of a head's scores, which grows with the product of the lengths. Once both can be
 * long, attention is streamed instead. That comes sooner for a named length, which is not cut into blocks.
 * Dropout's factors are as many as the scores in any case. */
static bool is_long(const attention *a) {
    int64_t longest_unstreamed = has_named_length(a) ? 512 : 1024;
    return !a->keep && shape_count(a->query->shape) > 0 &&
           min_i64(size_bound(length_of(a->query)), size_bound(length_of(a->key))) > longest_unstreamed;
}

/* The bounds of named sizes may grow after a function is traced. */
static bool may_be_streamed(const attention *a) {
    return is_long(a) || (has_named_length(a) && !a->keep);
}

/* Only the code that runs is streamed. A sweep that has no rule for an op goes through its decomposition,
 * and reverse mode cannot go through a loop of unknown length. */
static bool is_streamed(const attention *a) {
    return is_long(a) && current_trace->keeps == KEEP_PRIMITIVES;
}

static shape scores_shape(const attention *a) {
    return shape_with(a->query->shape, COLUMNS, length_of(a->key));
}

/* Shorter blocks skip more of a causal mask, but each then has a shape of its own to compile. */
static range_list cut_into_blocks(const attention *a, int64_t length) {
    range_list blocks = {0};
    if (size_is_named(length) || length == 0) {
        PUSH(blocks, (range){0, length});
        return blocks;
    }
    int64_t block = round_up(ceil_div(length, MOST_BLOCKS), a->causal ? SHORTEST_BLOCK : 2 * SHORTEST_BLOCK);
    for (int64_t start = 0; start < length; start += block)
        PUSH(blocks, (range){start, min_i64(block, length - start)});
    return blocks;
}

/* Those that a causal mask does not hide from a whole block. Of a named length, all are taken. */
static range keys_seen_by(const attention *a, range queries) {
    int64_t length = length_of(a->key);
    bool skips = a->causal && !has_named_length(a);
    return (range){0, skips ? min_i64(queries.start + queries.count, length) : length};
}

static range queries_seeing(const attention *a, range keys) {
    int64_t length = length_of(a->query);
    int64_t first = a->causal && !has_named_length(a) ? min_i64(keys.start, length) : 0;
    return (range){first, size_sub(length, first)};
}

static value *rows_of(value *x, range rows) {
    return ir_narrow(x, ROWS, rows.start, rows.count);
}

/* Part of an [a, h, i, j] operand, or as [a, h, j, i] if `by_key`. */
static value *part_of(value *x, range queries, range keys, bool by_key) {
    x = ir_narrow(rows_of(x, queries), COLUMNS, keys.start, keys.count);
    return by_key ? ir_transpose(x, ROWS, COLUMNS) : x;
}

static value *scores_of(const attention *a, range queries, range keys, bool by_key) {
    value *scores = ir_contract(rows_of(a->query, queries), rows_of(a->key, keys),
                                by_key ? "ahid,ahjd->ahji" : "ahid,ahjd->ahij");
    scores = ir_mul(scores, a->scale);
    if (a->bias) {
        value *bias = ir_broadcast(additive(a->bias, scores->dtype), scores_shape(a));
        scores = ir_add(scores, part_of(bias, queries, keys, by_key));
    }
    if (!a->causal)
        return scores;
    fg_dtype dtype = position_dtype(size_add(length_of(a->query), length_of(a->key)));
    value *i = ir_narrow(ir_iota(SHAPE(length_of(a->query)), 0, dtype), 0, queries.start, queries.count);
    value *j = ir_narrow(ir_iota(SHAPE(length_of(a->key)), 0, dtype), 0, keys.start, keys.count);
    return ir_where(by_key ? ir_le(ir_unsqueeze(j, 1), i) : ir_le(j, ir_unsqueeze(i, 1)), scores, -INFINITY);
}

static value *after_dropout(const attention *a, value *x, range queries, range keys, bool by_key) {
    return a->keep ? ir_mul(x, part_of(a->keep, queries, keys, by_key)) : x;
}

/* A contraction to [a, h, rows, d]. It is stored as [a, rows, h, d], because the heads are joined next. */
static value *mixed(value *weights, value *x, const char *terms) {
    return ir_transpose(ir_contract(weights, x, terms), 1, ROWS);
}

static value *joined(const block_list *blocks, int dim) {
    return ir_concat(tuple(blocks->at, blocks->count), dim);
}

/* Gives the output, and two numbers for each query from which its weights are exp(score - peak - log_total).
 * The two stay apart, since the peak of a row that a large number masks would round the other away. The peak
 * is only a shift, and counts as a constant. A query that sees no key gets zeros. */
static values attend(op_args args) {
    attention a = attention_of(args);
    if (is_streamed(&a))
        return attend_streamed(&a);
    range_list blocks = cut_into_blocks(&a, length_of(a.query));
    block_list outputs = {0}, peaks = {0}, log_totals = {0};
    EACH (block, blocks) {
        range queries = *block, keys = keys_seen_by(&a, queries);
        value *scores = scores_of(&a, queries, keys, true);
        value *peak = ir_detach(ir_reduce(PRIM_REDUCE_MAX, scores, SHAPE(ROWS))); // [a, h, i]
        peak = ir_where(ir_eq(peak, -INFINITY), 0.0, peak);
        value *weights = ir_exp(ir_sub(scores, ir_unsqueeze(peak, ROWS)));
        value *total = ir_reduce(PRIM_REDUCE_SUM, weights, SHAPE(ROWS));
        total = ir_where(ir_eq(total, 0.0), 1.0, total);
        value *sums =
            mixed(after_dropout(&a, weights, queries, keys, true), rows_of(a.value, keys), "ahji,ahjd->aihd");
        value *output = ir_mul(sums, ir_unsqueeze(ir_div(1.0, total), COLUMNS)), *log_total = ir_log(total);
        PUSH(outputs, output);
        PUSH(peaks, peak);
        PUSH(log_totals, log_total);
    }
    return TUPLE(joined(&outputs, ROWS), joined(&peaks, ROWS), joined(&log_totals, ROWS));
}

/* One block of keys in the backward, with the queries that see it. The tensors are [a, h, i, j]. */
typedef struct key_block {
    range queries, keys;
    value *weights, *d_scores, *d_products; /* the last is for the scores before they were scaled */
} key_block;

static value *column_of(value *note, range queries) {
    return ir_unsqueeze(rows_of(note, queries), COLUMNS);
}

static key_block key_block_of(const attention *a, const query_notes *notes, range keys) {
    range queries = queries_seeing(a, keys);
    value *peak = column_of(notes->peak, queries), *log_total = column_of(notes->log_total, queries);
    value *weights = ir_exp(ir_sub(ir_sub(scores_of(a, queries, keys, false), peak), log_total));
    value *d_weights =
        ir_contract(rows_of(notes->d_output, queries), rows_of(a->value, keys), "ahid,ahjd->ahij");
    d_weights = after_dropout(a, d_weights, queries, keys, false);
    value *d_scores = ir_mul(weights, ir_sub(d_weights, column_of(notes->d_mean, queries)));
    return (key_block){queries, keys, weights, d_scores, ir_mul(d_scores, a->scale)};
}

/* The cotangent of the queries, as blocks of keys add to it. Under a causal mask each block reaches fewer
 * queries than the last, and those that it leaves behind are finished. */
typedef struct query_sum {
    block_list finished;
    value *pending;
} query_sum;

static void add_to_queries(query_sum *sum, const attention *a, const key_block *b) {
    value *share = mixed(b->d_products, rows_of(a->key, b->keys), "ahij,ahjd->aihd");
    int64_t passed = sum->pending ? size_sub(length_of(sum->pending), length_of(share)) : 0;
    if (passed) {
        PUSH(sum->finished, rows_of(sum->pending, (range){0, passed}));
        sum->pending = rows_of(sum->pending, (range){passed, length_of(share)});
    }
    sum->pending = ir_accumulate(sum->pending, share);
}

/* The part of the cotangent of the keys, the values or the bias that belongs to one block. */
static value *block_cotangent(const attention *a, const key_block *b, int operand, value *d_output) {
    if (operand == KEY)
        return mixed(b->d_products, rows_of(a->query, b->queries), "ahij,ahid->ajhd");
    if (operand == VALUE)
        return mixed(after_dropout(a, b->weights, b->queries, b->keys, false), rows_of(d_output, b->queries),
                     "ahij,ahid->ajhd");
    return pad_dim(b->d_scores, ROWS, b->queries.start, 0);
}

/* The cotangents of the queries, the keys, the values and the bias, or those of them that are `wanted`. */
static values pull_back_blocks(const attention *a, const query_notes *notes, const bool *wanted) {
    // A block is used as soon as it is made: in that order, fusion puts the whole backward in one kernel.
    VECTOR(key_block) blocks = {0};
    query_sum d_query = {0};
    range_list all_keys = cut_into_blocks(a, length_of(a->key));
    EACH (keys, all_keys) {
        key_block b = key_block_of(a, notes, *keys);
        PUSH(blocks, b);
        if (wanted[QUERY])
            add_to_queries(&d_query, a, &b);
    }

    values made = no_values(BIAS + 1);
    if (wanted[QUERY]) {
        PUSH(d_query.finished, d_query.pending);
        made.at[QUERY] = joined(&d_query.finished, ROWS);
    }
    for (int operand = KEY; operand <= BIAS; operand++) {
        if (!wanted[operand])
            continue;
        block_list parts = {0};
        EACH (b, blocks)
            PUSH(parts, block_cotangent(a, b, operand, notes->d_output));
        made.at[operand] =
            operand == BIAS ? ir_sum_to(joined(&parts, COLUMNS), a->bias->shape) : joined(&parts, ROWS);
    }
    return made;
}

/* The cotangents of the queries, the keys and the values. It is an op so that it stays whole until it is
 * known whether it will be differentiated in turn. */
static values attend_backward(op_args args) {
    attention a = attention_of(args);
    query_notes notes = {get_tensor(args, "peak"), get_tensor(args, "log_total"), get_tensor(args, "d_mean"),
                         get_tensor(args, "d_output")};
    if (is_streamed(&a))
        return attend_streamed_backward(&a, &notes);
    return tuple(pull_back_blocks(&a, &notes, (bool[]){true, true, true, false}).at, VALUE + 1);
}

static values attend_vjp(const node *n, value *const *cotangents, const bool *wanted) {
    attention a = attention_of(node_args(n));
    query_notes notes = {n->results.at[PEAK], n->results.at[LOG_TOTAL]};
    notes.d_output = cotangents[OUTPUT] ? cotangents[OUTPUT] : ir_like(n->results.at[OUTPUT], 0);
    // The mean equals the dot product of the output and its cotangent, which needs no scores.
    notes.d_mean = ir_reduce(PRIM_REDUCE_SUM, ir_mul(notes.d_output, n->results.at[OUTPUT]), SHAPE(COLUMNS));
    if (cotangents[LOG_TOTAL])
        notes.d_mean = ir_sub(notes.d_mean, cotangents[LOG_TOTAL]);

    bool wants_bias = a.bias && wanted[BIAS];
    values found;
    if (may_be_streamed(&a) && !wants_bias) {
        arg given[] = {ARGS(a.query, a.key, a.value, a.bias, a.keep, a.causal, a.scale),
                       ARGS(notes.peak, notes.log_total, notes.d_mean, notes.d_output)};
        found = apply_named("attend_backward", given, LENGTH(given));
    } else {
        found = pull_back_blocks(&a, &notes, (bool[]){wanted[QUERY], wanted[KEY], wanted[VALUE], wants_bias});
    }
    values made = no_values(n->operands.count);
    for (int operand = QUERY; operand <= (wants_bias ? BIAS : VALUE); operand++)
        made.at[operand] = found.at[operand];
    return made;
}

static void check_attend(op_args args) {
    attention a = attention_of(args);
    values operands = TUPLE(a.query, a.key, a.value, a.bias, a.keep);
    EACH (x, operands)
        if (*x)
            require_rank(*x, "each operand", 4, 4);
}

/* The rest is the public op, which brings its arguments to that form. */

static shape batch_of(const value *x) {
    return shape_part(x->shape, 0, x->shape.rank - 2);
}

static value *with_four_dims(value *x, shape batch, int64_t rows, int64_t columns) {
    int64_t heads = batch.rank ? batch.at[batch.rank - 1] : 1;
    int64_t count = shape_count(shape_part(batch, 0, batch.rank ? batch.rank - 1 : 0));
    return ir_reshape(ir_broadcast(widened(x), shape_joined(batch, SHAPE(rows, columns))),
                      SHAPE(count, heads, rows, columns));
}

static value *with_heads_of(value *x, const value *query) {
    require_rank(query, "with enable_gqa, query", 3, MAX_RANK);
    require_rank(x, "with enable_gqa, key or value", 3, MAX_RANK);
    int64_t heads = size_fixed(query->shape.at[query->shape.rank - 3]);
    int64_t shared = size_fixed(x->shape.at[x->shape.rank - 3]);
    REQUIRE(heads == shared || (shared > 0 && heads % shared == 0), FG_ERROR_SHAPE,
            "the %" PRId64 " heads of key and value must divide the %" PRId64 " of query", shared, heads);
    return heads == shared ? x : CALL("repeat_interleave", x, heads / shared, -3);
}

/* The mask as the bias of `a`. It is broadcast only as far as joining the dims of the batch requires. */
static value *bias_of(value *mask, const attention *a, shape batch, fg_dtype given_dtype) {
    REQUIRE(mask->dtype == FG_BOOL || mask->dtype == FG_F32 || mask->dtype == given_dtype, FG_ERROR_DTYPE,
            "attn_mask must be bool, f32 or %s, not %s", dtype_name(given_dtype), dtype_name(mask->dtype));
    shape all = shape_joined(batch, SHAPE(length_of(a->query), length_of(a->key)));
    ir_broadcast(mask, all); // refuses one that does not fit
    shape own = shape_joined(shape_filled(all.rank - mask->shape.rank, 1), mask->shape);
    int joined_dims = batch.rank ? batch.rank - 1 : 0;
    if (shape_count(shape_part(own, 0, joined_dims)) != 1)
        own = shape_joined(shape_part(all, 0, joined_dims), shape_part(own, joined_dims, own.rank));

    // Streaming copies the bias into blocks, and bools are the smaller. Otherwise each head would convert
    // them.
    if (mask->dtype != FG_BOOL || !may_be_streamed(a))
        mask = ir_convert(additive(mask, a->query->dtype), a->query->dtype);
    return with_four_dims(mask, shape_part(own, 0, batch.rank), own.at[batch.rank], own.at[batch.rank + 1]);
}

/* Whether PyTorch would take its fused kernel, whose result lies in memory as the query does. The kernel also
 * needs adjacent features, which the row of `attention_result` asks about. */
static bool suits_fused_kernel(op_args args) {
    const value *query = get_tensor(args, "query"), *key = get_tensor(args, "key");
    const value *mask = get_tensor(args, "attn_mask");
    // A mask that requires grad rules the kernel out, and only a mask of bools is known not to.
    bool plain_mask = !mask || (mask->dtype == FG_BOOL && (mask->shape.rank == 2 || mask->shape.rank == 4));
    return query->shape.rank == 4 && key->shape.rank == 4 && query->shape.at[0] == key->shape.at[0] &&
           (get_bool(args, "enable_gqa") || query->shape.at[1] == key->shape.at[1]) &&
           shape_equal(key->shape, get_tensor(args, "value")->shape) && plain_mask &&
           get_float(args, "dropout_p") == 0;
}

static value *attention_result(op_args args) {
    return get_tensor(args, "output");
}

static value *scaled_dot_product_attention(op_args args) {
    static const char *const names[] = {"query", "key", "value"};
    value *query = get_tensor(args, "query"), *given[3], *x[3];
    shape batch = {0};
    for (int i = QUERY; i <= VALUE; i++) {
        given[i] = get_tensor(args, names[i]);
        require_floating(given[i], names[i]);
        require_rank(given[i], names[i], 2, MAX_RANK);
        require_same_dtype(query, given[i]);
        x[i] = get_bool(args, "enable_gqa") ? with_heads_of(given[i], query) : given[i];
        batch = broadcast_shapes(batch, batch_of(x[i]));
    }
    for (int i = QUERY; i <= VALUE; i++)
        x[i] = with_four_dims(x[i], batch, x[i]->shape.at[x[i]->shape.rank - 2],
                              x[i]->shape.at[x[i]->shape.rank - 1]);
    int64_t keys = length_of(x[KEY]), width = size_fixed(x[QUERY]->shape.at[COLUMNS]);
    REQUIRE(x[KEY]->shape.at[COLUMNS] == width && length_of(x[VALUE]) == keys, FG_ERROR_SHAPE,
            "query %s, key %s and value %s must have the shapes [..., L, E], [..., S, E] and [..., S, V]",
            shape_text(query->shape), shape_text(given[KEY]->shape), shape_text(given[VALUE]->shape));

    attention a = {x[QUERY], x[KEY], x[VALUE], .causal = get_bool(args, "is_causal")};
    a.scale = is_given(args, "scale") ? get_float(args, "scale") : 1 / sqrt((double)max_i64(width, 1));
    if (get_float(args, "dropout_p") != 0)
        a.keep = CALL("dropout", ir_full(scores_shape(&a), a.query->dtype, 1), get_float(args, "dropout_p"));
    if (is_given(args, "attn_mask"))
        a.bias = bias_of(get_tensor(args, "attn_mask"), &a, batch, query->dtype);
    value *output = CALL("attend", a.query, a.key, a.value, a.bias, a.keep, a.causal, a.scale);
    output = ir_reshape(output, shape_joined(batch, shape_part(output->shape, ROWS, COLUMNS + 1)));
    output = ir_convert(output, query->dtype);
    if (suits_fused_kernel(args))
        return CALL("attention_result", query, given[KEY], given[VALUE], output);
    return CALL("clone", output); // which is no view of anything
}

#define ATTENDED                                                                                             \
    "query: Tensor, key: Tensor, value: Tensor, bias: Tensor?, keep: Data?, causal: Bool, scale: Float"

static const op rows[] = {
    {"scaled_dot_product_attention",
     "query: Tensor, key: Tensor, value: Tensor, attn_mask: Tensor? = None, dropout_p: Float = 0.0, "
     "is_causal: Bool = False, scale: Float? = None, enable_gqa: Bool = False",
     OP_SEE_THROUGH, AUTOCAST_LOWER, .decompose = scaled_dot_product_attention},
    {"attend", ATTENDED, OP_INTERNAL, .check = check_attend, .decompose_tuple = attend, .vjp = attend_vjp},
    {"attend_backward", ATTENDED ", peak: Tensor, log_total: Tensor, d_mean: Tensor, d_output: Tensor",
     OP_INTERNAL | OP_STAYS_WHOLE, .check = check_attend, .decompose_tuple = attend_backward},
    {"attention_result", "query: Data, key: Data, value: Data, output: Tensor", OP_INTERNAL,
     .order = ORDER_OF_FIRST_ROWS, .decompose = attention_result},
};

const op_group attention_ops = {"layers", rows, LENGTH(rows), .takes_named_sizes = true};
