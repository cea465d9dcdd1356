/* Distances between all pairs of rows. */
#include "trace/ops/linalg/matrices.h"

/* |a - b|^2 = |a|^2 + |b|^2 - 2 a.b, where the last term is one product for all pairs. It is less exact for
 * points that nearly coincide, and rounding may then make it negative. The gradient there is 0. */
static value *distances_by_product(value *a, value *b) {
    value *lengths =
        ir_add(as_column(CALL("sum", CALL("square", a), -1)), as_row(CALL("sum", CALL("square", b), -1)));
    value *squares = ir_sub(lengths, ir_mul(times(a, transposed(b)), 2)), *coincide = ir_le(squares, 0);
    return ir_where(coincide, 0, ir_sqrt(ir_where(coincide, 1, squares)));
}

/* The p-norms along the last dim. Unlike those of linalg_vector_norm, a count has a gradient of zeros, and
 * each of the differences that tie for the largest has the whole derivative. */
static value *lengths_of(value *differences, double p) {
    REQUIRE(p >= 0, FG_ERROR_ARGUMENT, "p cannot be negative, but is %g", p);
    if (size_is(column_count(differences), 0))
        return CALL("sum", differences, -1);
    value *lengths = CALL("linalg_vector_norm", differences, p, -1);
    if (p == 0)
        return CALL("tie", lengths, differences);
    if (!isinf(p))
        return lengths;
    value *sizes = ir_abs(differences);
    value *largest = CALL("sum", ir_where(ir_eq(sizes, as_column(lengths)), sizes, 0), -1);
    return ir_graft(lengths, largest, largest);
}

/* The two ways round differently, so for a named size this is a guard. */
static bool has_many_rows(const value *a, const value *b) {
    enum { FEW_ROWS = 25 }; // PyTorch's bound
    return size_surely_at_most(FEW_ROWS + 1, row_count(b)) || size_below(FEW_ROWS, row_count(a)) ||
           size_below(FEW_ROWS, row_count(b));
}

static value *cdist(op_args args) {
    enum { IF_MANY, ALWAYS, NEVER };
    value *a = get_tensor(args, "x1"), *b = get_tensor(args, "x2");
    double p = get_float(args, "p");
    require_floating(a, "x1");
    require_same_dtype(a, b);
    require_rank(a, "x1", 2, MAX_RANK);
    require_rank(b, "x2", 2, MAX_RANK);
    REQUIRE(column_count(a) == column_count(b), FG_ERROR_SHAPE,
            "x1 of shape %s and x2 of shape %s must have the same last size", shape_text(a->shape),
            shape_text(b->shape));
    const char *modes =
        "use_mm_for_euclid_dist_if_necessary, use_mm_for_euclid_dist, donot_use_mm_for_euclid_dist";
    int by_product = is_given(args, "compute_mode") ? get_choice(args, "compute_mode", modes) : IF_MANY;
    if (p == 2 && (by_product == ALWAYS || (by_product == IF_MANY && has_many_rows(a, b))))
        return distances_by_product(a, b);
    return lengths_of(ir_sub(as_row(a), ir_unsqueeze(b, b->shape.rank - 2)), p);
}

/* The part of all distances that lies above the diagonal, row by row. Row r has n - 1 - r of them, and by its
 * first, (r + 1) (r + 2) / 2 elements on and below the diagonal have been passed over. */
static value *pdist(op_args args) {
    value *x = get_tensor(args, "input");
    require_rank(x, "input", 2, 2);
    value *all = CALL("cdist", x, x, get_float(args, "p"), "donot_use_mm_for_euclid_dist");
    int64_t n = size_fixed(row_count(x)), pairs = n * (n - 1) / 2;
    value *row = ir_iota(SHAPE(n), 0, FG_I64);
    value *passed = CALL("repeat_interleave", ir_scan(PRIM_SCAN_SUM, ir_add(row, 1), 0), ir_sub(n - 1, row),
                         KEYWORD(output_size, pairs));
    return ir_take(ir_flatten(all), 0, ir_add(ir_iota(SHAPE(pairs), 0, FG_I64), passed));
}

static const op rows[] = {
    {"cdist", "x1: Tensor, x2: Tensor, p: Float = 2.0, compute_mode: Str? = None", OP_WIDEN, AUTOCAST_F32,
     .decompose = cdist},
    {"pdist", "input: Tensor, p: Float = 2.0", OP_WIDEN, .decompose = pdist},
};

const op_group distances_ops = {"linalg", rows, LENGTH(rows), .takes_named_sizes = true};
