/* Writing at indices that are data. The `scatter` ops have an index for each element, and the `index_` ops
 * one for each slice. Both check it, broadcast it, and end in one of the put primitives. */
#include "trace/ops/indexing.h"

/* The operands of a put primitive. */
typedef struct writes {
    value *base;
    int dim;
    value *index, *x;
} writes;

static value *put(primitive p, writes w) {
    return ir_put(p, w.base, w.dim, w.index, w.x);
}

/* The same places, with other contents. */
static writes with_contents(writes w, value *base, value *x) {
    return (writes){base, w.dim, w.index, x};
}

/* The base, with the identity of `p` wherever an element will be put. */
static writes without_self(primitive p, writes w) {
    value *identity = ir_broadcast(ir_constant(reduction_identity(p, w.x->dtype), w.x->dtype), w.x->shape);
    return with_contents(w, put(PRIM_PUT, with_contents(w, w.base, identity)), w.x);
}

static writes writes_of(op_args args) {
    return (writes){get_tensor(args, "base"), (int)get_int(args, "dim"), get_tensor(args, "index"),
                    get_tensor(args, "x")};
}

/* A put by maximum or minimum in which the base counts only at the places that nothing is put to. */
static value *replace_by_extreme(op_args args) {
    primitive p = get_bool(args, "largest") ? PRIM_PUT_MAX : PRIM_PUT_MIN;
    return put(p, without_self(p, writes_of(args)));
}

/* In PyTorch, an element of the base that was replaced by its equal still counts among the ties, though it is
 * not given its share of the gradient. */
static values replace_by_extreme_vjp(const node *n, value *const *cotangents, const bool *wanted) {
    writes w = writes_of(node_args(n));
    value *base_ties = ir_convert(ir_eq(w.base, result_of(n)), w.x->dtype);
    value *x_ties = ir_convert(ir_eq(w.x, ir_take(result_of(n), w.dim, w.index)), w.x->dtype);
    value *share = ir_div(cotangents[0], put(PRIM_PUT_ADD, with_contents(w, base_ties, x_ties)));
    return TUPLE(without_self(PRIM_PUT_ADD, with_contents(w, ir_mul(share, base_ties), w.x)).base, NULL,
                 ir_mul(ir_take(share, w.dim, w.index), x_ties));
}

/* The mean of integers is rounded down. */
static value *put_mean(writes w, bool includes_self) {
    REQUIRE(w.x->dtype != FG_BOOL, FG_ERROR_DTYPE, "there is no mean of bools; cast them with `to`");
    writes ones = with_contents(w, ir_full(w.base->shape, FG_I64, includes_self), ir_like(w.index, 1));
    value *count = ir_maximum(put(PRIM_PUT_ADD, ones), 1);
    value *sum = put(PRIM_PUT_ADD, includes_self ? w : without_self(PRIM_PUT_ADD, w));
    if (dtype_is_float(sum->dtype))
        return ir_div(sum, count);
    return ir_convert(CALL("floor_divide", sum, count), sum->dtype);
}

typedef enum reduction { SUM, PROD, MEAN, AMAX, AMIN } reduction;

static value *put_reduced(op_args args, writes w) {
    static const primitive puts[] = {
        [SUM] = PRIM_PUT_ADD, [PROD] = PRIM_PUT_MUL, [AMAX] = PRIM_PUT_MAX, [AMIN] = PRIM_PUT_MIN};
    reduction how = (reduction)get_choice(args, "reduce", "sum, prod, mean, amax, amin");
    bool includes_self = get_bool(args, "include_self");
    if (how == MEAN)
        return put_mean(w, includes_self);
    if (includes_self)
        return put(puts[how], w);
    if (how == AMAX || how == AMIN)
        return CALL("replace_by_extreme", w.base, w.dim, w.index, w.x, how == AMAX);
    return put(puts[how], without_self(puts[how], w));
}

/* An index for each element. It may be smaller than both tensors, so the base is a part of the input. */
static writes element_writes(op_args args, value *source) {
    value *x = at_least_1d(get_tensor(args, "input")), *index = at_least_1d(get_tensor(args, "index"));
    int dim = wrap_dim(get_int(args, "dim"), x->shape.rank);
    require_same_dtype(x, source);
    if (shape_count(index->shape) == 0) {
        index = ir_full(shape_with(x->shape, dim, 0), FG_I64, 0);
        source = nothing_of(source, index->shape);
    }
    index = checked_index(index, x->shape.at[dim]);
    value *base = reached_part(x, "input", dim, index);
    return (writes){base, dim, index, reached_part(at_least_1d(source), "src", -1, index)};
}

/* An index for each slice of `source`. */
static writes slice_writes(op_args args, value *source) {
    value *x = at_least_1d(get_tensor(args, "input"));
    int dim = wrap_dim(get_int(args, "dim"), x->shape.rank);
    value *index = slice_index(get_tensor(args, "index"), x, dim);
    source = at_least_1d(source);
    require_same_dtype(x, source);
    require_shape(source, "source", shape_with(x->shape, dim, index->shape.at[0]));
    return (writes){x, dim, ir_broadcast(along_dim(index, dim, x->shape.rank), source->shape), source};
}

/* The input, with `written` in place of the base. */
static value *whole_result(op_args args, value *written) {
    value *input = get_tensor(args, "input");
    int rank = written->shape.rank;
    return ir_reshape(ir_place(at_least_1d(input), written, shape_filled(rank, 0), shape_filled(rank, 1)),
                      input->shape);
}

static value *scatter_elements(op_args args, value *source) {
    primitive p = PRIM_PUT;
    if (is_given(args, "reduce"))
        p = get_choice(args, "reduce", "add, multiply") ? PRIM_PUT_MUL : PRIM_PUT_ADD;
    return whole_result(args, put(p, element_writes(args, source)));
}

static value *scatter(op_args args) {
    return scatter_elements(args, get_tensor(args, "src"));
}

static value *scatter_number(op_args args) {
    value *number = ir_operand(get_arg(args, "value"), get_tensor(args, "input")->dtype);
    return scatter_elements(args, ir_broadcast(number, get_tensor(args, "index")->shape));
}

static value *scatter_add(op_args args) {
    return whole_result(args, put(PRIM_PUT_ADD, element_writes(args, get_tensor(args, "src"))));
}

static value *scatter_reduce(op_args args) {
    return whole_result(args, put_reduced(args, element_writes(args, get_tensor(args, "src"))));
}

/* The index counts through the input as if it were flat. */
static value *put_flat(op_args args) {
    value *input = get_tensor(args, "input"), *x = ir_flatten(input),
          *source = ir_flatten(get_tensor(args, "source"));
    value *index = ir_flatten(wrapped_index(get_tensor(args, "index"), x->shape.at[0]));
    require_same_dtype(x, source);
    require_shape(source, "the flattened source", index->shape);
    return ir_reshape(ir_put(get_bool(args, "accumulate") ? PRIM_PUT_ADD : PRIM_PUT, x, 0, index, source),
                      input->shape);
}

static value *index_copy(op_args args) {
    return whole_result(args, put(PRIM_PUT, slice_writes(args, get_tensor(args, "source"))));
}

static value *index_add(op_args args) {
    value *source = times_number(get_tensor(args, "source"), get_arg(args, "alpha"));
    return whole_result(args, put(PRIM_PUT_ADD, slice_writes(args, source)));
}

static value *index_reduce(op_args args) {
    get_choice(args, "reduce", "prod, mean, amax, amin"); // a sum is index_add's
    return whole_result(args, put_reduced(args, slice_writes(args, get_tensor(args, "source"))));
}

/* The derivatives come from marking the slices, so that one which is listed twice gives the value its
 * gradient only once. */
static value *index_fill(op_args args) {
    value *input = get_tensor(args, "input"), *x = at_least_1d(input), *index = get_tensor(args, "index");
    int dim = wrap_dim(get_int(args, "dim"), x->shape.rank);
    require_rank(index, "index", 0, 1);
    index = wrapped_index(at_least_1d(index), x->shape.at[dim]);
    value *listed = ir_put(PRIM_PUT, ir_full(SHAPE(x->shape.at[dim]), FG_BOOL, false), 0, index,
                           ir_full(index->shape, FG_BOOL, true));
    value *marked = CALL("masked_fill", x, along_dim(listed, dim, x->shape.rank), get_arg(args, "value"));
    shape slices = shape_with(x->shape, dim, index->shape.at[0]);
    value *filled = ir_put(PRIM_PUT, x, dim, ir_broadcast(along_dim(index, dim, slices.rank), slices),
                           ir_broadcast(ir_operand(get_arg(args, "value"), x->dtype), slices));
    return ir_reshape(dtype_is_differentiable(x->dtype) ? ir_graft(filled, marked, marked) : filled,
                      input->shape);
}

#define INDEXED "input: Tensor, dim: Int, index: Data"
#define REDUCE "reduce: Str, *, include_self: Bool = True"

static const op rows[] = {
    {"scatter", INDEXED ", src: Tensor, *, reduce: Str? = None", OP_COMPLEX, .decompose = scatter},
    {"scatter", INDEXED ", value: Number, *, reduce: Str? = None", OP_COMPLEX, .decompose = scatter_number},
    {"scatter_add", INDEXED ", src: Tensor", OP_COMPLEX, .decompose = scatter_add},
    {"scatter_reduce", INDEXED ", src: Tensor, " REDUCE, OP_WIDEN, .decompose = scatter_reduce},
    {"put", "input: Tensor, index: Data, source: Tensor, accumulate: Bool = False", OP_COMPLEX,
     .order = ORDER_OF_FIRST, .decompose = put_flat},
    {"index_add", INDEXED ", source: Tensor, *, alpha: Number = 1", OP_COMPLEX, .decompose = index_add},
    {"index_copy", INDEXED ", source: Tensor", OP_COMPLEX, .autocast = AUTOCAST_WIDEST,
     .decompose = index_copy},
    {"index_reduce", INDEXED ", source: Tensor, " REDUCE, OP_WIDEN, .decompose = index_reduce},
    {"index_fill", INDEXED ", value: Operand", OP_COMPLEX, .order = ORDER_OF_FIRST, .decompose = index_fill},
    {"scatter_reduce_", .in_place_of = "scatter_reduce"},
    {"index_reduce_", .in_place_of = "index_reduce"},
    {"index_fill_", .in_place_of = "index_fill"},
    {"replace_by_extreme", "base: Tensor, dim: Int, index: Data, x: Tensor, largest: Bool", OP_INTERNAL,
     .decompose = replace_by_extreme, .vjp = replace_by_extreme_vjp, .batch = batch_shifting_dims},
};

const op_group scatter_ops = {"indexing", rows, LENGTH(rows), .takes_named_sizes = true};
