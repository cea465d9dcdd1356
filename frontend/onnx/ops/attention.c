/* ONNX's kinds of attention. Inside, the operands are [batch, heads, length, width]. */
#include "frontend/onnx/call.h"

enum { HEADS = 1, LENGTH_DIM = 2, WIDTH = 3 };

/* An operand may come as [batch, length, heads * width]. */
static value *with_heads(const onnx_call *c, int place, const char *heads) {
    value *x = input_at(c, place);
    require_rank(x, "each operand", 3, 4);
    return x->shape.rank == 4
               ? x
               : CALL("transpose", CALL("unflatten", x, 2, SHAPE(required_int(c, heads), -1)), 1, 2);
}

static value *joined_heads(value *y, const value *like) {
    return like->shape.rank == 4 ? y : CALL("flatten", CALL("transpose", y, 1, 2), 2);
}

/* Each head of `x` serves several. */
static value *shared_among(value *x, int64_t heads) {
    int64_t own = size_fixed(x->shape.at[HEADS]);
    REQUIRE(own > 0 && size_fixed(heads) % own == 0, FG_ERROR_SHAPE,
            "%" PRId64 " heads cannot serve %" PRId64, own, heads);
    return own == heads ? x : CALL("repeat_interleave", x, heads / own, (int)HEADS);
}

static double scale_for(const onnx_call *c, const value *query) {
    return attribute_float(c, "scale", 1 / sqrt((double)max_i64(size_fixed(query->shape.at[WIDTH]), 1)));
}

static value *scores_of(const onnx_call *c, value *query, value *keys) {
    keys = shared_among(widened(keys), query->shape.at[HEADS]);
    return ir_mul(CALL("matmul", widened(query), CALL("transpose", keys, -1, -2)), scale_for(c, query));
}

static value *mixed(value *weights, value *items, const value *query) {
    items = shared_among(widened(items), query->shape.at[HEADS]);
    return ir_convert(CALL("matmul", ir_convert(weights, items->dtype), items), query->dtype);
}

/* Attention. */

enum { QUERY, KEY, VALUE, MASK, PAST_KEY, PAST_VALUE, LENGTHS };
typedef enum stage { SCORES, CAPPED, BIASED, WEIGHTS, STAGE_COUNT } stage;

static value *both(value *a, value *b) {
    return a ? ir_and(a, b) : b;
}

/* Which keys each query may see by their places alone; NULL if all. The queries follow the keys that were
 * cached. */
static value *visible_keys(const onnx_call *c, int64_t queries, int64_t keys, int64_t cached,
                           bool is_causal) {
    value *key_place = ir_iota(SHAPE(keys), 0, FG_I64), *visible = NULL;
    value *lengths = has_input(c, LENGTHS) ? along_dim(input_at(c, LENGTHS), 0, 4) : NULL;
    value *own =
        ir_add(ir_iota(SHAPE(queries, 1), 0, FG_I64), lengths ? ARG(ir_sub(lengths, queries)) : ARG(cached));
    int64_t left = attribute_int(c, "left_window_size", -1),
            right = is_causal ? 0 : attribute_int(c, "right_window_size", -1);
    visible = lengths ? ir_lt(key_place, lengths) : visible;
    visible = left >= 0 ? both(visible, ir_le(ir_sub(own, key_place), left)) : visible;
    return right >= 0 ? both(visible, ir_le(ir_sub(key_place, own), right)) : visible;
}

/* What is added to the scores, or NULL. A mask that is too short hides the last keys. */
static value *bias_of(const onnx_call *c, value *visible, int64_t keys, fg_dtype dtype) {
    value *bias = input_if_given(c, MASK), *zero = ir_full((shape){0}, dtype, 0);
    if (bias) {
        require_rank(bias, "attn_mask", 1, 4);
        int last = bias->shape.rank - 1;
        shape none = shape_filled(bias->shape.rank, 0);
        bias = bias->dtype == FG_BOOL ? ir_where(bias, zero, -INFINITY) : ir_convert(bias, dtype);
        bias =
            ir_pad(bias, none, shape_with(none, last, size_greater(size_sub(keys, bias->shape.at[last]), 0)),
                   ARG(-INFINITY));
    }
    return visible ? ir_where(visible, bias ? bias : zero, -INFINITY) : bias;
}

/* A query that sees no key gets no weights. */
static value *weights_of(value *scores) {
    value *is_blind = ir_eq(CALL("amax", ir_detach(scores), -1, true), -INFINITY);
    return ir_where(is_blind, 0, CALL("softmax", ir_where(is_blind, 0, scores), -1));
}

static value *after_past(const onnx_call *c, int past, value *x) {
    return has_input(c, past) ? CALL("cat", TUPLE(input_at(c, past), x), (int)LENGTH_DIM) : x;
}

static values attention(const onnx_call *c) {
    value *query = with_heads(c, QUERY, "q_num_heads"), *fresh = with_heads(c, KEY, "kv_num_heads");
    value *keys = after_past(c, PAST_KEY, fresh),
          *items = after_past(c, PAST_VALUE, with_heads(c, VALUE, "kv_num_heads"));
    int64_t length = keys->shape.at[LENGTH_DIM], cached = size_sub(length, fresh->shape.at[LENGTH_DIM]);
    double cap = attribute_float(c, "softcap", 0);
    bool is_causal = attribute_int(c, "is_causal", 0), needs_scores = cap > 0 || wants_output(c, 3);
    bool leaves_causal_to_op = is_causal && !needs_scores && !cached && !has_input(c, LENGTHS);
    value *visible =
        visible_keys(c, query->shape.at[LENGTH_DIM], length, cached, is_causal && !leaves_causal_to_op);
    value *bias = bias_of(c, visible, length, widened(query)->dtype);
    if (!needs_scores) {
        value *y = CALL("scaled_dot_product_attention", query, keys, ir_convert(items, query->dtype), bias,
                        0.0, leaves_causal_to_op, scale_for(c, query), true);
        return TUPLE(joined_heads(y, input_at(c, QUERY)), keys, items);
    }
    value *stages[STAGE_COUNT] = {scores_of(c, query, keys)};
    stages[CAPPED] = cap > 0 ? ir_mul(CALL("tanh", ir_div(stages[SCORES], cap)), cap) : stages[SCORES];
    stages[BIASED] = ir_accumulate(stages[CAPPED], bias);
    stages[WEIGHTS] = weights_of(stages[BIASED]);
    int shown = checked_axis(attribute_int(c, "qk_matmul_output_mode", SCORES), STAGE_COUNT);
    return TUPLE(joined_heads(mixed(stages[WEIGHTS], items, query), input_at(c, QUERY)), keys, items,
                 ir_convert(stages[shown], query->dtype));
}

/* FlexAttention has graphs that change the scores and the weights. */

static value *modified(const onnx_call *c, const char *graph, value *x) {
    if (!find_attribute(c, graph))
        return x;
    item_list outputs = apply_subgraph(c, attribute_graph(c, graph), items_of(one(x)));
    REQUIRE(outputs.count == 1, FG_ERROR_ARGUMENT, "%s must have one output", graph);
    return tensor_of(outputs.at[0]);
}

static item_list flex_attention(const onnx_call *c) {
    values operands = TUPLE(input_at(c, QUERY), input_at(c, KEY), input_at(c, VALUE));
    EACH (x, operands)
        require_rank(*x, "each operand", 4, 4);
    value *scores = scores_of(c, operands.at[QUERY], operands.at[KEY]);
    scores =
        modified(c, "score_mod", ir_convert(scores, attribute_dtype(c, "softmax_precision", scores->dtype)));
    value *weights = modified(c, "prob_mod", CALL("softmax", scores, -1));
    return items_of(one(mixed(weights, operands.at[VALUE], operands.at[QUERY])));
}

/* LinearAttention keeps a matrix for each head, [key width, value width], to which each step adds. */

enum { PAST_STATE = 3, DECAY, RATE };

typedef struct update_rule {
    bool decays, corrects;
} update_rule;

static value *read_state(value *state, value *probe) {
    return CALL("sum", ir_mul(state, ir_unsqueeze(probe, 3)), 2);
}

static values linear_step(values arguments, const void *context) {
    const update_rule *rule = context;
    value *state = arguments.at[0], *const *slice = arguments.at + 1, *item = slice[VALUE];
    if (rule->decays)
        state = ir_mul(state, ir_unsqueeze(ir_exp(slice[3]), 3));
    if (rule->corrects)
        item = ir_mul(slice[3 + rule->decays], ir_sub(item, read_state(state, slice[KEY])));
    state = ir_add(state, ir_mul(ir_unsqueeze(slice[KEY], 3), ir_unsqueeze(item, 2)));
    return TUPLE(state, read_state(shared_among(state, slice[QUERY]->shape.at[HEADS]), slice[QUERY]), state);
}

/* As [length, batch, heads, width], with each head serving its share of `heads`. */
static value *by_step(const onnx_call *c, int place, int64_t own, int64_t heads) {
    value *x = widened(input_at(c, place));
    require_rank(x, "each operand", 3, 3);
    return ir_movedim(shared_among(CALL("transpose", CALL("unflatten", x, 2, SHAPE(own, -1)), 1, 2), heads),
                      LENGTH_DIM, 0);
}

static values linear_attention(const onnx_call *c) {
    int chosen = attribute_choice(c, "update_rule", "gated_delta, gated, delta, linear");
    update_rule rule = {.decays = chosen < 2, .corrects = chosen % 2 == 0};
    int64_t query_heads = required_int(c, "q_num_heads"), key_heads = required_int(c, "kv_num_heads");
    int64_t heads = max_i64(key_heads, attribute_int(c, "v_num_heads", 0));
    values xs = TUPLE(by_step(c, QUERY, query_heads, max_i64(query_heads, heads)),
                      by_step(c, KEY, key_heads, heads), by_step(c, VALUE, heads, heads));
    if (rule.decays)
        xs = values_joined(xs, one(by_step(c, DECAY, heads, heads)));
    if (rule.corrects)
        xs = values_joined(xs, one(by_step(c, RATE, input_at(c, RATE)->shape.at[2], heads)));

    value *query = input_at(c, QUERY), *past = input_if_given(c, PAST_STATE);
    int64_t width = size_fixed(xs.at[KEY]->shape.at[WIDTH]);
    shape sizes = SHAPE(query->shape.at[0], heads, width, xs.at[VALUE]->shape.at[WIDTH]);
    if (past)
        require_shape(past, "past_state", sizes);
    values made =
        apply_scan(linear_step, &rule, one(past ? widened(past) : ir_full(sizes, xs.at[KEY]->dtype, 0)), xs);
    double scale = attribute_float(c, "scale", 0);
    value *y = ir_mul(CALL("flatten", ir_transpose(made.at[1], 0, 1), 2),
                      scale != 0 ? scale : 1 / sqrt((double)width));
    fg_dtype kept = past ? past->dtype : query->dtype;
    return TUPLE(ir_convert(y, query->dtype), ir_convert(made.at[0], kept),
                 ir_convert(ir_transpose(made.at[2], 0, 1), kept));
}

/* RotaryEmbedding turns pairs of the first features: neighbours, or else one from each half. */

static value *angles_at(const onnx_call *c, int place) {
    value *cache =
        has_input(c, 3) ? CALL("embedding", input_at(c, 3), input_at(c, place)) : input_at(c, place);
    require_rank(cache, "the cache at the positions", 3, 3);
    return ir_unsqueeze(cache, HEADS);
}

static value *rotary_embedding(const onnx_call *c) {
    value *x = with_heads(c, 0, "num_heads"), *cosine = angles_at(c, 1), *sine = angles_at(c, 2);
    int64_t turned = attribute_int(c, "rotary_embedding_dim", 0);
    turned = turned ? turned : x->shape.at[WIDTH];
    bool is_interleaved = attribute_int(c, "interleaved", 0);
    int pair_dim = is_interleaved ? -1 : -2;
    values pair = CALL_TUPLE(
        "unbind",
        CALL("unflatten", CALL("narrow", x, -1, 0, turned), -1, is_interleaved ? SHAPE(-1, 2) : SHAPE(2, -1)),
        pair_dim);
    value *first = ir_sub(ir_mul(cosine, pair.at[0]), ir_mul(sine, pair.at[1]));
    value *second = ir_add(ir_mul(sine, pair.at[0]), ir_mul(cosine, pair.at[1]));
    value *y = CALL("flatten", CALL("stack", TUPLE(first, second), pair_dim), -2);
    y = turned < size_fixed(x->shape.at[WIDTH]) ? CALL("cat", TUPLE(y, CALL("slice", x, -1, turned)), -1) : y;
    return joined_heads(y, input_at(c, 0));
}

static const onnx_op rows[] = {
    {"Attention",
     "is_causal kv_num_heads left_window_size q_num_heads qk_matmul_output_mode right_window_size scale "
     "softcap "
     "softmax_precision",
     .several = attention},
    {"ai.onnx.preview.FlexAttention", "prob_mod scale score_mod softmax_precision", .items = flex_attention},
    {"LinearAttention", "chunk_size kv_num_heads q_num_heads scale update_rule v_num_heads",
     .several = linear_attention},
    {"RotaryEmbedding", "interleaved num_heads rotary_embedding_dim", .one = rotary_embedding,
     .statistics = PLACE(1) | PLACE(2)},
};

const onnx_op_group onnx_attention = {rows, LENGTH(rows)};
