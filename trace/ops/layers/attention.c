/* Attention, in blocks. The forward takes a block of queries at a time and the backward a block of keys, from
 * scores that it computes again, so fusion finds nothing larger than one block of one head to keep. What a
 * causal mask hides from a whole block is never written down.
 *
 * Letters: a batch, h head, i query, j key, d feature. The block's own dim is last in its scores: sums then
 * run down the columns, and only the block's operand needs transposing. */
#include "trace/ops/idioms.h"

enum { QUERY, KEY, VALUE, BIAS, KEEP, CAUSAL, SCALE }; /* the args of `attend` */
enum { OUTPUT, LOG_TOTAL };                            /* and its results */
enum { ROWS = 2, COLUMNS = 3 };
enum { SHORTEST_BLOCK = 32, MOST_BLOCKS = 8 };

typedef struct range {
    int64_t start, count;
} range;

typedef VECTOR(value *) block_list;

static int64_t length_of(arg x) {
    return x.tensor->shape.at[ROWS];
}

/* Shorter blocks skip more of a causal mask, but each then has a shape of its own to compile. */
static int64_t block_length(op_args args, int64_t length) {
    int64_t unit = args.at[CAUSAL].integer ? SHORTEST_BLOCK : 2 * SHORTEST_BLOCK;
    return round_up(max_i64(ceil_div(length, MOST_BLOCKS), 1), unit);
}

static value *rows_of(value *x, range rows) {
    return ir_narrow(x, ROWS, rows.start, rows.count);
}

/* Part of an [a, h, i, j] operand, or as [a, h, j, i] if `by_key`. */
static value *part_of(value *x, range queries, range keys, bool by_key) {
    x = ir_narrow(rows_of(x, queries), COLUMNS, keys.start, keys.count);
    return by_key ? ir_transpose(x, ROWS, COLUMNS) : x;
}

static value *scores_of(op_args args, range queries, range keys, bool by_key) {
    value *scores = ir_contract(rows_of(args.at[QUERY].tensor, queries), rows_of(args.at[KEY].tensor, keys),
                                by_key ? "ahid,ahjd->ahji" : "ahid,ahjd->ahij");
    scores = ir_mul(scores, args.at[SCALE].real);
    if (args.at[BIAS].tensor)
        scores = ir_add(scores, part_of(args.at[BIAS].tensor, queries, keys, by_key));
    if (!args.at[CAUSAL].integer)
        return scores;
    fg_dtype dtype = position_dtype(max_i64(length_of(args.at[QUERY]), length_of(args.at[KEY])));
    value *i =
        ir_narrow(ir_iota(SHAPE(length_of(args.at[QUERY])), 0, dtype), 0, queries.start, queries.count);
    value *j = ir_narrow(ir_iota(SHAPE(length_of(args.at[KEY])), 0, dtype), 0, keys.start, keys.count);
    return ir_where(by_key ? ir_le(ir_unsqueeze(j, 1), i) : ir_le(j, ir_unsqueeze(i, 1)), scores, -INFINITY);
}

static value *kept(op_args args, value *x, range queries, range keys, bool by_key) {
    return args.at[KEEP].tensor ? ir_mul(x, part_of(args.at[KEEP].tensor, queries, keys, by_key)) : x;
}

/* A contraction to [a, h, rows, d] that is stored as [a, rows, h, d], which is how the heads are joined next.
 */
static value *mixed(value *weights, value *x, const char *terms) {
    return ir_transpose(ir_contract(weights, x, terms), 1, ROWS);
}

static value *joined(const block_list *blocks, int dim) {
    return ir_concat(tuple(blocks->at, blocks->count), dim);
}

/* attend(query, key, value, bias, keep, causal, scale) -> output, and the log of each softmax's denominator.
 * A query that sees no key gets zeros. */
static values attend(op_args args) {
    int64_t length = length_of(args.at[QUERY]), block = block_length(args, length),
            seen = length_of(args.at[KEY]);
    block_list outputs = {0}, log_totals = {0};
    for (int64_t start = 0; start < max_i64(length, 1); start += block) {
        range queries = {start, min_i64(block, length - start)};
        range keys = {0, args.at[CAUSAL].integer ? min_i64(start + queries.count, seen) : seen};
        value *scores = scores_of(args, queries, keys, true);
        value *most = ir_detach(ir_reduce(PRIM_REDUCE_MAX, scores, SHAPE(ROWS))); // [a, h, i]
        most = ir_where(ir_eq(most, -INFINITY), 0.0, most);
        value *weights = ir_exp(ir_sub(scores, ir_unsqueeze(most, ROWS)));
        value *total = ir_reduce(PRIM_REDUCE_SUM, weights, SHAPE(ROWS));
        total = ir_where(ir_eq(total, 0.0), 1.0, total);
        value *sums = mixed(kept(args, weights, queries, keys, true), rows_of(args.at[VALUE].tensor, keys),
                            "ahji,ahjd->aihd");
        value *output = ir_mul(sums, ir_unsqueeze(ir_div(1.0, total), COLUMNS)),
              *log_total = ir_add(most, ir_log(total));
        PUSH(outputs, output);
        PUSH(log_totals, log_total);
    }
    return TUPLE(joined(&outputs, ROWS), joined(&log_totals, ROWS));
}

/* One block of keys in the backward. Both tensors are [a, h, i, j]. */
typedef struct key_block {
    range queries, keys;
    value *weights, *d_scores;
} key_block;

static key_block key_block_of(const node *n, range keys, value *d_output, value *d_mean) {
    op_args args = node_args(n);
    int64_t length = length_of(args.at[QUERY]),
            first = args.at[CAUSAL].integer ? min_i64(keys.start, length) : 0;
    key_block b = {{first, length - first}, keys, NULL, NULL};
    value *log_total = ir_unsqueeze(rows_of(n->results.at[LOG_TOTAL], b.queries), COLUMNS);
    b.weights = ir_exp(ir_sub(scores_of(args, b.queries, keys, false), log_total));
    value *d_weights =
        ir_contract(rows_of(d_output, b.queries), rows_of(args.at[VALUE].tensor, keys), "ahid,ahjd->ahij");
    b.d_scores =
        ir_mul(b.weights, ir_sub(kept(args, d_weights, b.queries, keys, false), rows_of(d_mean, b.queries)));
    return b;
}

/* Adds a block's share to the gradient of the queries that it reaches. Those before them are done. */
static value *add_to_queries(value *pending, value *share, block_list *done) {
    if (!pending)
        return share;
    int64_t reached = share->shape.at[ROWS], passed = pending->shape.at[ROWS] - reached;
    value *finished = rows_of(pending, (range){0, passed});
    if (passed)
        PUSH(*done, finished);
    return ir_add(rows_of(pending, (range){passed, reached}), share);
}

static value *attend_cotangent(const node *n, value *const *cotangents, int operand) {
    op_args args = node_args(n);
    value *d_output = cotangents[OUTPUT] ? cotangents[OUTPUT] : ir_like(n->results.at[OUTPUT], 0);
    value *d_mean = ir_reduce(PRIM_REDUCE_SUM, ir_mul(d_output, n->results.at[OUTPUT]), SHAPE(COLUMNS));
    d_mean = ir_unsqueeze(cotangents[LOG_TOTAL] ? ir_sub(d_mean, cotangents[LOG_TOTAL]) : d_mean, COLUMNS);

    int64_t length = length_of(args.at[KEY]), block = block_length(args, length);
    block_list parts = {0};
    value *pending = NULL;
    for (int64_t start = 0; start < max_i64(length, 1); start += block) {
        key_block b = key_block_of(n, (range){start, min_i64(block, length - start)}, d_output, d_mean);
        value *scaled = ir_mul(b.d_scores, args.at[SCALE].real), *part = NULL;
        if (operand == QUERY)
            pending = add_to_queries(
                pending, mixed(scaled, rows_of(args.at[KEY].tensor, b.keys), "ahij,ahjd->aihd"), &parts);
        else if (operand == KEY)
            part = mixed(scaled, rows_of(args.at[QUERY].tensor, b.queries), "ahij,ahid->ajhd");
        else if (operand == VALUE)
            part = mixed(kept(args, b.weights, b.queries, b.keys, false), rows_of(d_output, b.queries),
                         "ahij,ahid->ajhd");
        else
            part = pad_dim(b.d_scores, ROWS, b.queries.start, 0);
        if (part)
            PUSH(parts, part);
    }
    if (pending)
        PUSH(parts, pending);
    return joined(&parts, operand == BIAS ? COLUMNS : ROWS);
}

static values attend_vjp(const node *n, value *const *cotangents, const bool *wanted) {
    values made = no_values(n->operands.count);
    for (int i = 0; i < made.count; i++)
        made.at[i] = wanted[i] ? attend_cotangent(n, cotangents, i) : NULL;
    return made;
}

static void check_attend(op_args args) {
    for (int i = QUERY; i <= KEEP; i++)
        if (args.at[i].tensor)
            require_rank(args.at[i].tensor, "each operand", 4, 4);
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
    int64_t heads = query->shape.at[query->shape.rank - 3], shared = x->shape.at[x->shape.rank - 3];
    REQUIRE(heads == shared || (shared > 0 && heads % shared == 0), FG_ERROR_SHAPE,
            "the %" PRId64 " heads of key and value must divide the %" PRId64 " of query", shared, heads);
    return heads == shared ? x : CALL("repeat_interleave", x, heads / shared, -3);
}

static value *additive_mask(value *mask, const value *query) {
    REQUIRE(mask->dtype == FG_BOOL || mask->dtype == FG_F32 || mask->dtype == query->dtype, FG_ERROR_DTYPE,
            "attn_mask must be bool, f32 or %s, not %s", dtype_name(query->dtype), dtype_name(mask->dtype));
    fg_dtype dtype = dtype_is_half(query->dtype) ? FG_F32 : query->dtype;
    return mask->dtype == FG_BOOL ? ir_where(mask, ir_full((shape){0}, dtype, 0), -INFINITY)
                                  : ir_convert(mask, dtype);
}

static value *scaled_dot_product_attention(op_args args) {
    enum { MASK = 3, DROPOUT, IS_CAUSAL, GIVEN_SCALE, SHARED_HEADS };
    static const char *const names[] = {"query", "key", "value"};
    value *x[3];
    shape batch = {0};
    for (int i = QUERY; i <= VALUE; i++) {
        require_floating(args.at[i].tensor, names[i]);
        require_rank(args.at[i].tensor, names[i], 2, MAX_RANK);
        require_same_dtype(args.at[QUERY].tensor, args.at[i].tensor);
        x[i] = args.at[SHARED_HEADS].integer ? with_heads_of(args.at[i].tensor, args.at[QUERY].tensor)
                                             : args.at[i].tensor;
        batch = broadcast_shapes(batch, batch_of(x[i]));
    }
    for (int i = QUERY; i <= VALUE; i++)
        x[i] = with_four_dims(x[i], batch, x[i]->shape.at[x[i]->shape.rank - 2],
                              x[i]->shape.at[x[i]->shape.rank - 1]);
    int64_t queries = x[QUERY]->shape.at[ROWS], keys = x[KEY]->shape.at[ROWS],
            width = x[QUERY]->shape.at[COLUMNS];
    REQUIRE(x[KEY]->shape.at[COLUMNS] == width && x[VALUE]->shape.at[ROWS] == keys, FG_ERROR_SHAPE,
            "query %s, key %s and value %s must have the shapes [..., L, E], [..., S, E] and [..., S, V]",
            shape_text(args.at[QUERY].tensor->shape), shape_text(args.at[KEY].tensor->shape),
            shape_text(args.at[VALUE].tensor->shape));

    value *mask = args.at[MASK].tensor, *keep = NULL;
    mask = mask ? with_four_dims(additive_mask(mask, args.at[QUERY].tensor), batch, queries, keys) : NULL;
    if (args.at[DROPOUT].real != 0)
        keep = CALL("dropout",
                    ir_full(shape_with(shape_with(x[QUERY]->shape, ROWS, queries), COLUMNS, keys),
                            x[QUERY]->dtype, 1),
                    args.at[DROPOUT]);
    double scale = args.at[GIVEN_SCALE].kind != ARG_NONE ? args.at[GIVEN_SCALE].real
                                                         : 1 / sqrt((double)max_i64(width, 1));
    value *output = CALL("attend", x[QUERY], x[KEY], x[VALUE], mask, keep, args.at[IS_CAUSAL], scale);
    output = ir_reshape(output, shape_joined(batch, shape_part(output->shape, ROWS, COLUMNS + 1)));
    return CALL("clone", ir_convert(output, args.at[QUERY].tensor->dtype)); // which is no view of anything
}

static const op rows[] = {
    {"scaled_dot_product_attention",
     "query: Tensor, key: Tensor, value: Tensor, attn_mask: Tensor? = None, dropout_p: Float = 0.0, "
     "is_causal: Bool = False, scale: Float? = None, enable_gqa: Bool = False",
     OP_SEE_THROUGH, AUTOCAST_LOWER, .decompose = scaled_dot_product_attention},
    {"attend",
     "query: Tensor, key: Tensor, value: Tensor, bias: Tensor?, keep: Data?, causal: Bool, scale: Float",
     OP_INTERNAL, .check = check_attend, .decompose_tuple = attend, .vjp = attend_vjp},
};

const op_group attention_ops = {"layers", rows, LENGTH(rows)};
