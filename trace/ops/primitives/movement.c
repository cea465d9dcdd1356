/* The primitives that copy elements to new places. Each is linear, and its vjp copies them back; but for the
 * puts that multiply or keep an extreme, whose rules are those of the reductions, place by place. */
#include "trace/ops/rules.h"

static bool equal_but_for(shape a, shape b, int dim) {
    return a.rank == b.rank && shape_equal(shape_with(a, dim, 0), shape_with(b, dim, 0));
}

static values infer_concat(op_args args) {
    values parts = get_tensors(args, "tensors");
    REQUIRE(parts.count > 0, FG_ERROR_ARGUMENT, "needs at least one tensor");
    const value *first = parts.at[0];
    int dim = checked_dim(get_arg(args, "dim"), first);
    shape sizes = shape_with(first->shape, dim, 0);
    for (int i = 0; i < parts.count; i++) {
        const value *part = parts.at[i];
        require_same_dtype(first, part);
        REQUIRE(equal_but_for(first->shape, part->shape, dim), FG_ERROR_SHAPE,
                "the shapes %s and %s must match in all but dim %d", shape_text(first->shape),
                shape_text(part->shape), dim);
        sizes.at[dim] = size_add(sizes.at[dim], part->shape.at[dim]);
    }
    return one(value_new(first->dtype, sizes));
}

static values concat_vjp(const node *n, value *const *cotangents, const bool *wanted) {
    int dim = (int)get_int(n, "dim");
    values parts = no_values(n->operands.count);
    int64_t start = 0;
    for (int i = 0; i < parts.count; i++) {
        int64_t length = operand_of(n, i)->shape.at[dim];
        parts.at[i] = wanted[i] ? ir_narrow(cotangents[0], dim, start, length) : NULL;
        start = size_add(start, length);
    }
    return parts;
}

static values infer_place(op_args args) {
    require_same_dtype(get_tensor(args, "base"), get_tensor(args, "x"));
    require_slice_within(get_tensor(args, "base")->shape, get_ints(args, "starts"),
                         get_tensor(args, "x")->shape, get_ints(args, "steps"));
    return infer_like_first(args);
}

static values place_vjp(const node *n, value *const *cotangents, const bool *wanted) {
    value *x = operand_of(n, 1);
    shape starts = get_ints(n, "starts"), steps = get_ints(n, "steps");
    value *d_base = wanted[0] ? ir_place(cotangents[0], ir_like(x, 0), starts, steps) : NULL;
    value *d_x = wanted[1] ? ir_slice(cotangents[0], starts, x->shape, steps) : NULL;
    return TUPLE(d_base, d_x);
}

static values place_batch(const node *n, op_args args) {
    return one(ir_place(get_tensor(args, "base"), get_tensor(args, "x"),
                        after_batch(0, get_arg(args, "starts")), after_batch(1, get_arg(args, "steps"))));
}

static shape window_sizes(op_args args) {
    shape sizes = get_tensor(args, "x")->shape;
    return shape_part(sizes, get_arg(args, "shape").count, sizes.rank);
}

static values infer_fold(op_args args) {
    const value *x = get_tensor(args, "x");
    value *folded = value_new(x->dtype, get_ints(args, "shape"));
    shape expected = windows_shape(folded->shape, get_ints(args, "dims"), window_sizes(args),
                                   get_ints(args, "steps"), get_ints(args, "dilations"));
    REQUIRE(shape_equal(x->shape, expected), FG_ERROR_SHAPE, "the windows of %s have the shape %s, not %s",
            shape_text(folded->shape), shape_text(expected), shape_text(x->shape));
    return one(folded);
}

static values fold_vjp(const node *n, value *const *cotangents, const bool *wanted) {
    op_args args = node_args(n);
    return one(ir_windows(cotangents[0], get_ints(args, "dims"), window_sizes(args), get_ints(args, "steps"),
                          get_ints(args, "dilations")));
}

static values fold_batch(const node *n, op_args args) {
    value *x = get_tensor(args, "x");
    return one(ir_fold(x, after_batch(x->shape.at[0], get_arg(args, "shape")),
                       dims_after_batch(get_arg(args, "dims")), get_ints(args, "steps"),
                       get_ints(args, "dilations")));
}

static void check_index(op_args args, const value *x) {
    const value *index = get_tensor(args, "index");
    int dim = checked_dim(get_arg(args, "dim"), x);
    REQUIRE(index->dtype == FG_I64, FG_ERROR_DTYPE, "the index must be i64, not %s",
            dtype_name(index->dtype));
    REQUIRE(equal_but_for(x->shape, index->shape, dim), FG_ERROR_SHAPE,
            "the index's shape %s must match %s in all but dim %d", shape_text(index->shape),
            shape_text(x->shape), dim);
    REQUIRE(x->shape.at[dim] > 0 || size_is(shape_count(index->shape), 0), FG_ERROR_INDEX,
            "every index is out of range, as dim %d of %s is empty", dim, shape_text(x->shape));
}

static values infer_take(op_args args) {
    check_index(args, get_tensor(args, "x"));
    return one(value_new(get_tensor(args, "x")->dtype, get_tensor(args, "index")->shape));
}

static values take_vjp(const node *n, value *const *cotangents, const bool *wanted) {
    value *zeros = ir_like(operand_of(n, 0), 0);
    return TUPLE(ir_put(PRIM_PUT_ADD, zeros, (int)get_int(n, "dim"), operand_of(n, 1), cotangents[0]), NULL);
}

static values infer_put(op_args args) {
    const value *index = get_tensor(args, "index"), *x = get_tensor(args, "x");
    check_index(args, get_tensor(args, "base"));
    require_same_dtype(get_tensor(args, "base"), x);
    REQUIRE(shape_equal(x->shape, index->shape), FG_ERROR_SHAPE, "the shape %s must be the index's, %s",
            shape_text(x->shape), shape_text(index->shape));
    return infer_like_first(args);
}

/* As in PyTorch, writes to one place all get its cotangent, whichever won. */
static values put_vjp(const node *n, value *const *cotangents, const bool *wanted) {
    int dim = (int)get_int(n, "dim");
    value *index = operand_of(n, 1), *d_base = cotangents[0];
    if (wanted[0] && node_primitive(n) == PRIM_PUT)
        d_base = ir_put(PRIM_PUT, d_base, dim, index, ir_like(operand_of(n, 2), 0));
    value *d_x = wanted[2] ? ir_take(cotangents[0], dim, index) : NULL;
    return TUPLE(d_base, NULL, d_x);
}

/* For the rules of a combining put: what is at each place of the result, for each element of x. */
static value *at_places(const node *put, value *by_place) {
    return ir_take(by_place, (int)get_int(put, "dim"), operand_of(put, 1));
}

static value *put_again(const node *put, primitive p, value *base, value *x) {
    return ir_put(p, base, (int)get_int(put, "dim"), operand_of(put, 1), x);
}

/* The derivatives of a place's result by its element of the base, and by each element of x. */
typedef struct partials {
    value *by_base, *by_x;
} partials;

/* Ties share the derivative evenly. */
static partials extreme_partials(const node *n) {
    value *base = operand_of(n, 0), *x = operand_of(n, 2), *best = result_of(n);
    value *base_wins = ir_convert(ir_eq(base, best), x->dtype);
    value *x_wins = ir_convert(ir_eq(x, at_places(n, best)), x->dtype);
    value *count = put_again(n, PRIM_PUT_ADD, base_wins, x_wins);
    return (partials){ir_div(base_wins, count), ir_div(x_wins, at_places(n, count))};
}

/* The product of the other factors. Zeros are kept out of the division. Where one of the others is a zero,
 * the sum of the zeros stands for it, so that second derivatives hold there too. */
static partials product_partials(const node *n) {
    value *x = operand_of(n, 2), *ones = ir_like(result_of(n), 1), *none = ir_like(ones, 0);
    value *is_zero = ir_eq(x, 0), *counted = ir_convert(is_zero, x->dtype);
    value *factor = ir_where(is_zero, 1, x), *zero = ir_where(is_zero, x, 0);
    value *nonzero = ir_div(at_places(n, put_again(n, PRIM_PUT_MUL, operand_of(n, 0), factor)), factor);
    value *other_zeros = ir_sub(at_places(n, put_again(n, PRIM_PUT_ADD, none, counted)), counted);
    value *other_zero = ir_sub(at_places(n, put_again(n, PRIM_PUT_ADD, none, zero)), zero);
    value *rest = ir_where(ir_eq(other_zeros, 0), 1, ir_where(ir_eq(other_zeros, 1), other_zero, 0));
    return (partials){put_again(n, PRIM_PUT_MUL, ones, x), ir_mul(nonzero, rest)};
}

static partials partials_of(const node *n) {
    return node_primitive(n) == PRIM_PUT_MUL ? product_partials(n) : extreme_partials(n);
}

static values combining_vjp(const node *n, value *const *cotangents, const bool *wanted) {
    partials slopes = partials_of(n);
    value *d_base = ir_mul(cotangents[0], slopes.by_base);
    return TUPLE(d_base, NULL, ir_mul(at_places(n, cotangents[0]), slopes.by_x));
}

static values combining_jvp(const node *n, value *const *tangents, const bool *wanted) {
    partials slopes = partials_of(n);
    value *own = tangents[0] ? ir_mul(tangents[0], slopes.by_base) : ir_like(result_of(n), 0);
    return one(tangents[2] ? put_again(n, PRIM_PUT_ADD, own, ir_mul(tangents[2], slopes.by_x)) : own);
}

#define COMBINING_PUT(name, p)                                                                               \
    name, "base: Tensor, dim: Int, index: Data, x: Tensor", OP_WIDEN | OP_INTERNAL, .primitive = p,          \
        .infer = infer_put, .vjp = combining_vjp, .jvp = combining_jvp, .batch = batch_shifting_dims

enum { MOVES = OP_LINEAR | OP_COMPLEX | OP_INTERNAL, SUMS = MOVES | OP_WIDEN };

static const op rows[] = {
    {"concat", "tensors: Tensors, dim: Int", MOVES, .primitive = PRIM_CONCAT, .infer = infer_concat,
     .vjp = concat_vjp, .batch = batch_shifting_dims},
    {"place", "base: Tensor, x: Tensor, starts: Sizes, steps: Ints", MOVES, .primitive = PRIM_PLACE,
     .infer = infer_place, .vjp = place_vjp, .batch = place_batch},
    {"fold_windows", "x: Tensor, shape: Sizes, dims: Ints, steps: Ints, dilations: Ints", SUMS,
     .primitive = PRIM_FOLD, .infer = infer_fold, .vjp = fold_vjp, .batch = fold_batch},
    {"take_along", "x: Tensor, dim: Int, index: Data", MOVES, .primitive = PRIM_TAKE, .infer = infer_take,
     .vjp = take_vjp, .batch = batch_shifting_dims},
    {"put_along", "base: Tensor, dim: Int, index: Data, x: Tensor", MOVES, .primitive = PRIM_PUT,
     .infer = infer_put, .vjp = put_vjp, .batch = batch_shifting_dims},
    {"add_along", "base: Tensor, dim: Int, index: Data, x: Tensor", SUMS, .primitive = PRIM_PUT_ADD,
     .infer = infer_put, .vjp = put_vjp, .batch = batch_shifting_dims},
    {COMBINING_PUT("multiply_along", PRIM_PUT_MUL)},
    {COMBINING_PUT("maximum_along", PRIM_PUT_MAX)},
    {COMBINING_PUT("minimum_along", PRIM_PUT_MIN)},
};

const op_group movement_primitive_ops = {"primitives", rows, LENGTH(rows), .takes_named_sizes = true};
