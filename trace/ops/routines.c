#include "trace/ops/routines.h"

#include "trace/ops/idioms.h"

/* Complex matrices come as pairs of reals, so they have one more dim. */
static shape matrices_in(const value *x, int64_t option) {
    bool is_complex = option & MATRICES_COMPLEX;
    require_rank(x, "each operand", 2 + is_complex, MAX_RANK);
    REQUIRE(!is_complex || x->shape.at[x->shape.rank - 1] == 2, FG_ERROR_SHAPE,
            "complex matrices must come as pairs");
    return shape_fixed(shape_part(x->shape, 0, x->shape.rank - is_complex));
}

static routine_sizes sizes_of(const value *a, const value *b, int64_t option) {
    const value *last = b ? b : a;
    shape sizes = matrices_in(last, option);
    int rank = sizes.rank;
    return (routine_sizes){shape_count(shape_part(sizes, 0, rank - 2)), sizes.at[rank - 2],
                           sizes.at[rank - 1], last->dtype == FG_F64, option};
}

value *routine_literal(const void *sizes, size_t bytes) {
    return ir_literal(arena_copy(sizes, 1, bytes), (int)(bytes / sizeof(int64_t)), FG_I64);
}

bool is_routine_literal(const value *x, const void *sizes, size_t bytes) {
    const arg *numbers = node_primitive(x->node) == PRIM_LITERAL ? &get_arg(x->node, "numbers") : NULL;
    return numbers && x->dtype == FG_I64 && numbers->kind == ARG_INTS &&
           (size_t)numbers->count * sizeof(int64_t) == bytes && memcmp(numbers->ints, sizes, bytes) == 0;
}

static values call_on_reals(const char *name, value *a, value *b, int64_t option) {
    routine_sizes sizes = sizes_of(a, b, option);
    return CALL_TUPLE(name, routine_literal(&sizes, sizeof sizes), a, b, option);
}

static value *as_pairs(value *x) {
    return x && dtype_is_complex(x->dtype) ? CALL("view_as_real", x) : x;
}

/* Of the results for complex matrices, only real vectors have fewer dims than those matrices. */
values call_routine(const char *name, value *a, value *b, int64_t option) {
    const value *last = b ? b : a;
    if (!dtype_is_complex(last->dtype))
        return call_on_reals(name, a, b, option);
    values made = call_on_reals(name, as_pairs(a), as_pairs(b), option | MATRICES_COMPLEX);
    made = tuple(made.at, made.count);
    EACH (y, made)
        if (dtype_is_float((*y)->dtype) && (*y)->shape.rank >= last->shape.rank)
            *y = CALL("view_as_complex", *y);
    return made;
}

/* A routine trusts its sizes, and a printed trace can be edited. */
void require_literal_sizes(op_args args, const void *sizes, size_t bytes) {
    REQUIRE(is_routine_literal(get_tensor(args, "sizes"), sizes, bytes), FG_ERROR_ARGUMENT,
            "sizes must be a literal that describes the operands");
}

static routine_sizes checked_sizes(op_args args, bool takes_two) {
    REQUIRE((get_tensor(args, "b") != NULL) == takes_two, FG_ERROR_ARGUMENT, "it takes %d matrices",
            1 + takes_two);
    routine_sizes sizes = sizes_of(get_tensor(args, "a"), get_tensor(args, "b"), get_int(args, "option"));
    require_literal_sizes(args, &sizes, sizeof sizes);
    return sizes;
}

static const value *last_operand(op_args args) {
    return get_tensor(args, "b") ? get_tensor(args, "b") : get_tensor(args, "a");
}

static routine_sizes lapack_sizes(op_args args, bool takes_two, bool square) {
    routine_sizes sizes = checked_sizes(args, takes_two);
    const value *a = last_operand(args);
    REQUIRE(a->dtype == FG_F32 || a->dtype == FG_F64, FG_ERROR_DTYPE, "LAPACK cannot take %s",
            value_type_text(a));
    REQUIRE(sizes.rows > 0 && sizes.columns > 0 && (!square || sizes.rows == sizes.columns), FG_ERROR_SHAPE,
            "LAPACK cannot take shape %s", shape_text(a->shape));
    /* LAPACK counts in 32 bits, and its workspaces are up to four times a matrix. */
    REQUIRE(sizes.rows + sizes.columns < 1 << 23 && sizes.rows * sizes.columns <= 1 << 28, FG_ERROR_LIMIT,
            "shape %s is too large for LAPACK", shape_text(a->shape));
    return sizes;
}

/* A result with an entry of shape `each` for every matrix of the batch. */
static value *per_matrix(op_args args, fg_dtype dtype, shape each) {
    int64_t option = has_parameter(args, "option") ? get_int(args, "option") : 0;
    shape matrices =
        matrices_in(has_parameter(args, "b") ? last_operand(args) : get_tensor(args, "a"), option);
    return value_new(dtype, shape_joined(shape_part(matrices, 0, matrices.rank - 2), each));
}

static value *reals(op_args args, shape each) {
    return per_matrix(args, last_operand(args)->dtype, each);
}

static value *elements(op_args args, shape each) {
    return reals(args, get_int(args, "option") & MATRICES_COMPLEX ? shape_joined(each, SHAPE(2)) : each);
}

static value *status(op_args args) {
    return per_matrix(args, FG_I32, (shape){0});
}

static value *scratch(int64_t count) {
    return value_new(FG_I64, SHAPE(count));
}

value *call_order(value *keys, int64_t first, int64_t count) {
    int last = keys->shape.rank - 1;
    shape found = shape_with(keys->shape, last, count);
    if (shape_count(found) == 0)
        return ir_full(found, FG_I64, 0);
    order_sizes sizes = {keys->shape.at[last], first, count};
    keys = ir_reshape(keys, SHAPE(shape_count(shape_without(found, last)), sizes.length));
    return ir_reshape(CALL("order_of_keys", routine_literal(&sizes, sizeof sizes), keys, first, count),
                      found);
}

static values infer_order(op_args args) {
    const value *keys = get_tensor(args, "keys");
    REQUIRE(keys->dtype == FG_I64 && keys->shape.rank == 2 && keys->shape.at[0] > 0, FG_ERROR_ARGUMENT,
            "keys must be rows of i64");
    order_sizes sizes = {size_fixed(keys->shape.at[1]), get_int(args, "first"), get_int(args, "count")};
    require_literal_sizes(args, &sizes, sizeof sizes);
    REQUIRE(sizes.first >= 0 && sizes.count > 0 && sizes.count <= sizes.length - sizes.first,
            FG_ERROR_ARGUMENT, "the ranks must be among those of a row");
    value *order = value_new(FG_I64, shape_with(keys->shape, 1, sizes.count));
    return TUPLE(order, value_new(FG_I64, shape_with(keys->shape, 1, 2 * sizes.length)));
}

static values infer_cholesky(op_args args) {
    int64_t n = lapack_sizes(args, false, true).rows;
    value *factor = elements(args, SHAPE(n, n));
    return TUPLE(factor, status(args));
}

static values infer_lu(op_args args) {
    routine_sizes sizes = lapack_sizes(args, false, true);
    value *factors = elements(args, SHAPE(sizes.rows, sizes.rows)),
          *order = per_matrix(args, FG_I64, SHAPE(sizes.rows));
    value *sign = status(args), *info = status(args);
    return TUPLE(factors, order, sign, info, scratch(lu_scratch(&sizes)));
}

static values infer_lu_with_swaps(op_args args) {
    routine_sizes sizes = lapack_sizes(args, false, false);
    value *factors = elements(args, SHAPE(sizes.rows, sizes.columns));
    value *swaps = per_matrix(args, FG_I32, SHAPE(min_i64(sizes.rows, sizes.columns)));
    return TUPLE(factors, swaps, status(args));
}

static values infer_order_of_swaps(op_args args) {
    routine_sizes sizes = checked_sizes(args, false);
    REQUIRE(get_tensor(args, "a")->dtype == FG_I64 && sizes.rows == 1 && !sizes.option, FG_ERROR_ARGUMENT,
            "swaps must be single rows of i64");
    return one(per_matrix(args, FG_I64, SHAPE(sizes.columns)));
}

static values infer_qr(op_args args) {
    routine_sizes sizes = lapack_sizes(args, false, false);
    value *factors = elements(args, SHAPE(sizes.rows, sizes.columns));
    value *tau = elements(args, SHAPE(min_i64(sizes.rows, sizes.columns)));
    return TUPLE(factors, tau, scratch(qr_scratch(&sizes)));
}

static values infer_repeated_square(op_args args) {
    routine_sizes sizes = lapack_sizes(args, true, true);
    const value *times = get_tensor(args, "a");
    REQUIRE(times->dtype == FG_I64 && shape_count(times->shape) == sizes.count, FG_ERROR_ARGUMENT,
            "it needs an i64 for each matrix");
    value *power = elements(args, SHAPE(sizes.rows, sizes.rows));
    return TUPLE(power, scratch(repeated_square_scratch(&sizes)));
}

static values infer_triangular_solve(op_args args) {
    routine_sizes sizes = lapack_sizes(args, true, false);
    value *a = get_tensor(args, "a"), *b = get_tensor(args, "b");
    require_same_dtype(a, b);
    require_shape(a, "a", shape_with(b->shape, matrices_in(b, sizes.option).rank - 1, sizes.rows));
    return one(value_new(b->dtype, b->shape));
}

static int64_t vectors_asked(op_args args) {
    return get_int(args, "option") & VECTORS_MASK;
}

static values infer_eigen(op_args args) {
    routine_sizes sizes = lapack_sizes(args, false, true);
    value *spectrum = reals(args, SHAPE(sizes.rows)), *info = status(args);
    if (vectors_asked(args) == VECTORS_NONE)
        return TUPLE(spectrum, info, scratch(eigen_scratch(&sizes)));
    value *vectors = elements(args, SHAPE(sizes.rows, sizes.rows));
    return TUPLE(spectrum, info, vectors, scratch(eigen_scratch(&sizes)));
}

static values infer_general_eigen(op_args args) {
    routine_sizes sizes = lapack_sizes(args, false, true);
    value *spectrum = reals(args, SHAPE(sizes.rows, 2)), *info = status(args);
    if (vectors_asked(args) == VECTORS_NONE)
        return TUPLE(spectrum, info, scratch(general_eigen_scratch(&sizes)));
    value *vectors = reals(args, SHAPE(sizes.rows, sizes.rows, 2));
    return TUPLE(spectrum, info, vectors, scratch(general_eigen_scratch(&sizes)));
}

static values infer_svd(op_args args) {
    routine_sizes sizes = lapack_sizes(args, false, false);
    int64_t m = sizes.rows, n = sizes.columns, k = min_i64(m, n);
    value *spectrum = reals(args, SHAPE(k)), *info = status(args);
    if (vectors_asked(args) == VECTORS_NONE)
        return TUPLE(spectrum, info, scratch(svd_scratch(&sizes)));
    bool full = vectors_asked(args) == VECTORS_FULL;
    value *u = elements(args, SHAPE(m, full ? m : k)), *vh = elements(args, SHAPE(full ? n : k, n));
    return TUPLE(spectrum, info, u, vh, scratch(svd_scratch(&sizes)));
}

/* For a routine whose results are values, info, `count` sets of vectors and scratch. */
static values without_vectors(op_args args, const bool *used, int count) {
    if (vectors_asked(args) == VECTORS_NONE)
        return (values){0};
    for (int i = 0; i <= count; i++)
        if (used[2 + i])
            return (values){0};
    values cheaper =
        call_on_reals(args.op->name, get_tensor(args, "a"), NULL, get_int(args, "option") & ~VECTORS_MASK);
    return tuple((value *[5]){cheaper.at[0], cheaper.at[1]}, count + 3);
}

static values prune_eigen(op_args args, const bool *used) {
    return without_vectors(args, used, 1);
}

static values prune_svd(op_args args, const bool *used) {
    return without_vectors(args, used, 2);
}

/* The results keep their scratch memory, which has no batch dim of its own. */
static values as_batched_results(const node *n, op_args args, values results) {
    int64_t size = get_tensor(args, "a")->shape.at[0];
    results = tuple(results.at, results.count);
    for (int i = 0; i < results.count; i++)
        results.at[i] = ir_broadcast(results.at[i], shape_inserted(n->results.at[i]->shape, 0, size));
    return results;
}

static values batch_routine(const node *n, op_args args) {
    value *a = get_tensor(args, "a"), *b = get_tensor(args, "b");
    return as_batched_results(n, args, call_on_reals(n->op->name, a, b, get_int(args, "option")));
}

/* Nothing reads the scratch memory, so zeros can stand for it. */
static values batch_order(const node *n, op_args args) {
    value *order = call_order(get_tensor(args, "keys"), get_int(args, "first"), get_int(args, "count"));
    return TUPLE(order, ir_full(shape_inserted(n->results.at[1]->shape, 0, order->shape.at[0]), FG_I64, 0));
}

#define ROUTINE(name, function)                                                                              \
    name, "sizes: Data, a: Data, b: Data?, option: Int", OP_INTERNAL, .primitive = PRIM_ROUTINE,             \
        .routine = &(const routine){#function, function}, .batch = batch_routine

static const op rows[] = {
    {"order_of_keys", "sizes: Data, keys: Data, first: Int, count: Int", OP_INTERNAL,
     .primitive = PRIM_ROUTINE,
     .routine = &(const routine){"routine_order", routine_order, .whole_operands = 1}, .infer = infer_order,
     .batch = batch_order},
    {ROUTINE("lapack_cholesky", routine_cholesky), .infer = infer_cholesky},
    {ROUTINE("lapack_lu", routine_lu), .infer = infer_lu},
    {ROUTINE("lapack_lu_with_swaps", routine_lu_with_swaps), .infer = infer_lu_with_swaps},
    {ROUTINE("order_of_swaps", routine_order_of_swaps), .infer = infer_order_of_swaps},
    {ROUTINE("lapack_qr", routine_qr), .infer = infer_qr},
    {ROUTINE("lapack_repeated_square", routine_repeated_square), .infer = infer_repeated_square},
    {ROUTINE("lapack_general_eigen", routine_general_eigen), .infer = infer_general_eigen,
     .prune = prune_eigen},
    {ROUTINE("lapack_triangular_solve", routine_triangular_solve), .infer = infer_triangular_solve},
    {ROUTINE("lapack_eigen", routine_eigen), .infer = infer_eigen, .prune = prune_eigen},
    {ROUTINE("lapack_svd", routine_svd), .infer = infer_svd, .prune = prune_svd},
};

const op_group routines_ops = {"primitives", rows, LENGTH(rows), .takes_named_sizes = true};
