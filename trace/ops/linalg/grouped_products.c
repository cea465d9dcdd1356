/* The products of a mixture of experts: runs of rows, whose lengths are data, each meet a matrix of their
 * own.
 *
 * Every run is padded to whole blocks of rows. The number of blocks then has a bound that needs no data, and
 * one batched product does them all, with at most about twice the arithmetic. */
#include "trace/ops/linalg/matrices.h"

typedef struct blocks {
    value *group;  /* [count] */
    value *row;    /* [count, size]: the row that each place holds */
    value *is_row; /* [count, size, 1]: false for padding */
    value *place;  /* [rows]: where each row is, with the places counted flat. One past the last, if in no
                      group */
} blocks;

static value *with_zero_before(value *ends) {
    return pad_dim(ends, 0, 1, 0);
}

/* `ends` says where each group's run ends. */
static blocks blocks_of(value *ends, int64_t rows) {
    enum { LARGEST_BLOCK = 256 }; // a product reuses its matrix well enough by then
    int64_t groups = size_fixed(ends->shape.at[0]);
    int64_t size = min_i64(max_i64(ceil_div(size_typical(rows), groups), 1), LARGEST_BLOCK);
    int64_t count = size_div(size_add(rows, groups * (size - 1)), size);
    count = size_is_named(rows) ? count : min_i64(rows, count);
    value *starts = with_zero_before(ends), *lengths = ir_sub(ends, ir_narrow(starts, 0, 0, groups));
    ir_ensure(ir_and(ir_ge(lengths, 0), ir_le(ends, rows)), FG_ERROR_INDEX,
              "offs must ascend, and stay within the matrix");
    value *block_ends =
        ir_scan(PRIM_SCAN_SUM, ir_binary(PRIM_QUOTIENT, ARG(ir_add(lengths, size - 1)), ARG(size)), 0);
    value *shifts = ir_sub(ir_mul(with_zero_before(block_ends), size), starts); // from a row to its place

    blocks b = {
        ir_minimum(CALL("searchsorted", block_ends, ir_iota(SHAPE(count), 0, FG_I64), KEYWORD(right, true)),
                   groups - 1)};
    value *places = ir_positions(SHAPE(count, size));
    b.row = ir_sub(places, as_column(ir_take(shifts, 0, b.group)));
    b.is_row = as_column(ir_lt(b.row, as_column(ir_take(ends, 0, b.group))));
    b.row = ir_minimum(b.row, size_sub(rows, 1));
    value *row = ir_iota(SHAPE(rows), 0, FG_I64),
          *group = CALL("searchsorted", ends, row, KEYWORD(right, true));
    b.place = ir_where(ir_lt(group, groups), ir_add(row, ir_take(shifts, 0, group)), size_mul(count, size));
    return b;
}

/* [rows, columns] as [count, size, columns] */
static value *in_blocks(value *x, blocks b) {
    value *taken = take_slices(x, 0, ir_flatten(b.row));
    return ir_where(b.is_row, ir_reshape(taken, shape_joined(b.row->shape, SHAPE(column_count(x)))), 0);
}

/* Rows past the last run give zeros. */
static value *runs_times_matrices(value *x, value *matrices, value *ends) {
    require_shape(ends, "offs", SHAPE(matrices->shape.at[0]));
    blocks b = blocks_of(ends, row_count(x));
    int64_t places = shape_count(b.row->shape);
    value *y = CALL("bmm", in_blocks(x, b), take_slices(matrices, 0, b.group));
    y = take_slices(ir_reshape(y, SHAPE(places, column_count(y))), 0,
                    ir_minimum(b.place, size_sub(places, 1)));
    return ir_where(as_column(ir_lt(b.place, places)), y, 0);
}

/* The runs are of the dim that is summed, and each gives a matrix. */
static value *runs_times_runs(value *left, value *right, value *ends) {
    REQUIRE(column_count(left) == row_count(right), FG_ERROR_SHAPE, "shapes %s and %s cannot be multiplied",
            shape_text(left->shape), shape_text(right->shape));
    blocks b = blocks_of(ends, row_count(right));
    value *parts = CALL("bmm", transposed(in_blocks(transposed(left), b)), in_blocks(right, b));
    return CALL("index_add", ir_full(shape_with(parts->shape, 0, ends->shape.at[0]), parts->dtype, 0), 0,
                b.group, parts);
}

static value *grouped_mm(op_args args) {
    value *a = get_tensor(args, "mat_a"), *b = get_tensor(args, "mat_b"), *ends = get_tensor(args, "offs");
    require_rank(a, "mat_a", 2, 3);
    require_rank(b, "mat_b", 2, 3);
    require_floating(a, "mat_a");
    require_same_dtype(a, b);
    REQUIRE(!ends == (a->shape.rank == 3 && b->shape.rank == 3), FG_ERROR_ARGUMENT,
            "offs must be given exactly if a matrix has 2 dims");
    if (!ends)
        return CALL("bmm", a, b);
    REQUIRE(ends->dtype == FG_I32 && ends->shape.rank == 1 && ends->shape.at[0] > 0, FG_ERROR_ARGUMENT,
            "offs must be an i32 for each group, but is %s", value_type_text(ends));
    ends = ir_convert(ends, FG_I64);
    if (a->shape.rank == 3)
        return transposed(runs_times_matrices(transposed(b), transposed(a), ends));
    return b->shape.rank == 3 ? runs_times_matrices(a, b, ends) : runs_times_runs(a, b, ends);
}

static const op rows[] = {
    {"grouped_mm", "mat_a: Tensor, mat_b: Tensor, *, offs: Data? = None", .decompose = grouped_mm},
};

const op_group grouped_products_ops = {"linalg", rows, LENGTH(rows), .takes_named_sizes = true};
