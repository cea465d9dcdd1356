#include "trace/ops/routines.h"

#include "trace/ops/idioms.h"

static routine_sizes sizes_of(const value *a, const value *b, int64_t option) {
    require_rank(a, "a", 2, MAX_RANK);
    shape last = b ? b->shape : a->shape;
    int rank = a->shape.rank;
    return (routine_sizes){shape_count(shape_part(last, 0, rank - 2)), last.at[rank - 2], last.at[rank - 1],
                           a->dtype == FG_F64, option};
}

value *routine_literal(const void *sizes, size_t bytes) {
    return ir_literal(arena_copy(sizes, 1, bytes), (int)(bytes / sizeof(int64_t)), FG_I64);
}

bool is_routine_literal(const value *x, const void *sizes, size_t bytes) {
    const arg *numbers = node_primitive(x->node) == PRIM_LITERAL ? &get_arg(x->node, "numbers") : NULL;
    return numbers && x->dtype == FG_I64 && numbers->kind == ARG_INTS &&
           (size_t)numbers->count * sizeof(int64_t) == bytes && memcmp(numbers->ints, sizes, bytes) == 0;
}

values call_routine(const char *name, value *a, value *b, int64_t option) {
    routine_sizes sizes = sizes_of(a, b, option);
    return CALL_TUPLE(name, routine_literal(&sizes, sizeof sizes), a, b, option);
}

/* A routine trusts its sizes, and a printed trace can be edited. */
static void require_literal_sizes(op_args args, const void *sizes, size_t bytes) {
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

static routine_sizes lapack_sizes(op_args args, bool takes_two, bool square) {
    routine_sizes sizes = checked_sizes(args, takes_two);
    const value *a = get_tensor(args, "a");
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
    shape matrices = get_tensor(args, "a")->shape;
    return value_new(dtype, shape_joined(shape_part(matrices, 0, matrices.rank - 2), each));
}

static value *floats(op_args args, shape each) {
    return per_matrix(args, get_tensor(args, "a")->dtype, each);
}

static value *status(op_args args) {
    return per_matrix(args, FG_I32, (shape){0});
}

static value *scratch(int64_t count) {
    return value_new(FG_I64, SHAPE(count));
}

/* `count` indices for each row of keys, and scratch. */
static values order_of_keys(op_args args, const routine_sizes *sizes, int64_t count) {
    REQUIRE(dtype_size(get_tensor(args, "a")->dtype) == 8 && sizes->rows == 1, FG_ERROR_ARGUMENT,
            "keys must be single rows of i64 or f64");
    value *order = per_matrix(args, FG_I64, SHAPE(count));
    return TUPLE(order, scratch(sorted_order_scratch(sizes)));
}

static values infer_sorted_order(op_args args) {
    routine_sizes sizes = checked_sizes(args, false);
    return order_of_keys(args, &sizes, sizes.columns);
}

values call_selection(value *keys, bool descending, int64_t first, int64_t count) {
    selection_sizes sizes = {sizes_of(keys, NULL, descending), first, count};
    return CALL_TUPLE("selected_order", routine_literal(&sizes, sizeof sizes), keys, descending, first,
                      count);
}

static values infer_selected_order(op_args args) {
    selection_sizes sizes = {sizes_of(get_tensor(args, "a"), NULL, get_bool(args, "descending")),
                             get_int(args, "first"), get_int(args, "count")};
    require_literal_sizes(args, &sizes, sizeof sizes);
    REQUIRE(sizes.first >= 0 && sizes.count >= 0 && sizes.count <= sizes.keys.columns - sizes.first,
            FG_ERROR_ARGUMENT, "the ranks must be among those of a row");
    return order_of_keys(args, &sizes.keys, sizes.count);
}

static values infer_cholesky(op_args args) {
    int64_t n = lapack_sizes(args, false, true).rows;
    value *factor = floats(args, SHAPE(n, n));
    return TUPLE(factor, status(args));
}

static values infer_lu(op_args args) {
    routine_sizes sizes = lapack_sizes(args, false, true);
    value *factors = floats(args, SHAPE(sizes.rows, sizes.rows)),
          *order = per_matrix(args, FG_I64, SHAPE(sizes.rows));
    value *sign = status(args), *info = status(args);
    return TUPLE(factors, order, sign, info, scratch(lu_scratch(&sizes)));
}

static values infer_triangular_solve(op_args args) {
    routine_sizes sizes = lapack_sizes(args, true, false);
    value *a = get_tensor(args, "a"), *b = get_tensor(args, "b");
    require_same_dtype(a, b);
    require_shape(a, "a", shape_with(b->shape, a->shape.rank - 1, sizes.rows));
    return one(value_new(b->dtype, b->shape));
}

static values infer_eigen(op_args args) {
    routine_sizes sizes = lapack_sizes(args, false, true);
    value *spectrum = floats(args, SHAPE(sizes.rows)), *info = status(args);
    if (sizes.option == VECTORS_NONE)
        return TUPLE(spectrum, info, scratch(eigen_scratch(&sizes)));
    value *vectors = floats(args, SHAPE(sizes.rows, sizes.rows));
    return TUPLE(spectrum, info, vectors, scratch(eigen_scratch(&sizes)));
}

static values infer_svd(op_args args) {
    routine_sizes sizes = lapack_sizes(args, false, false);
    int64_t m = sizes.rows, n = sizes.columns, k = min_i64(m, n);
    value *spectrum = floats(args, SHAPE(k)), *info = status(args);
    if (sizes.option == VECTORS_NONE)
        return TUPLE(spectrum, info, scratch(svd_scratch(&sizes)));
    bool full = sizes.option == VECTORS_FULL;
    value *u = floats(args, SHAPE(m, full ? m : k)), *vh = floats(args, SHAPE(full ? n : k, n));
    return TUPLE(spectrum, info, u, vh, scratch(svd_scratch(&sizes)));
}

/* For a routine whose results are values, info, `count` sets of vectors and scratch. */
static values without_vectors(const char *name, op_args args, const bool *used, int count) {
    if (get_int(args, "option") == VECTORS_NONE)
        return (values){0};
    for (int i = 0; i <= count; i++)
        if (used[2 + i])
            return (values){0};
    values cheaper = call_routine(name, get_tensor(args, "a"), NULL, VECTORS_NONE);
    return tuple((value *[5]){cheaper.at[0], cheaper.at[1]}, count + 3);
}

static values prune_eigen(op_args args, const bool *used) {
    return without_vectors("lapack_eigen", args, used, 1);
}

static values prune_svd(op_args args, const bool *used) {
    return without_vectors("lapack_svd", args, used, 2);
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
    return as_batched_results(n, args, call_routine(n->op->name, a, b, get_int(args, "option")));
}

static values batch_selection(const node *n, op_args args) {
    int64_t first = get_int(args, "first"), count = get_int(args, "count");
    return as_batched_results(
        n, args, call_selection(get_tensor(args, "a"), get_bool(args, "descending"), first, count));
}

#define ROUTINE(name, function)                                                                              \
    name, "sizes: Data, a: Data, b: Data?, option: Int", OP_INTERNAL, .primitive = PRIM_ROUTINE,             \
        .routine = &(const routine){#function, function}, .batch = batch_routine

static const op rows[] = {
    {ROUTINE("sorted_order", routine_sorted_order), .infer = infer_sorted_order},
    {"selected_order", "sizes: Data, a: Data, descending: Bool, first: Int, count: Int", OP_INTERNAL,
     .primitive = PRIM_ROUTINE, .routine = &(const routine){"routine_selected_order", routine_selected_order},
     .infer = infer_selected_order, .batch = batch_selection},
    {ROUTINE("lapack_cholesky", routine_cholesky), .infer = infer_cholesky},
    {ROUTINE("lapack_lu", routine_lu), .infer = infer_lu},
    {ROUTINE("lapack_triangular_solve", routine_triangular_solve), .infer = infer_triangular_solve},
    {ROUTINE("lapack_eigen", routine_eigen), .infer = infer_eigen, .prune = prune_eigen},
    {ROUTINE("lapack_svd", routine_svd), .infer = infer_svd, .prune = prune_svd},
};

const op_group routines_ops = {"primitives", rows, LENGTH(rows)};
