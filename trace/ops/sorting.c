/* Ops on the order of elements: sorting, selecting by rank, and searching what is sorted.
 *
 * Every order is stable, whatever `stable` says, and nan is its largest element. An op that needs only a few
 * ranks selects them, and sorts no more. */
#include "trace/ops/idioms.h"
#include "trace/ops/routines.h"

/* The input with at least one dim, and the dim along which it is ordered. */
typedef struct lines {
    value *x;
    int dim;
    int64_t length;
} lines;

static lines lines_of(op_args args) {
    value *x = at_least_1d(get_tensor(args, "input"));
    int dim = wrap_dim(get_int(args, "dim"), x->shape.rank);
    return (lines){x, dim, x->shape.at[dim]};
}

/* An integer for each element, in the same order. The bits of a float's magnitude ascend with it, and those
 * of every nan are above infinity's. Both zeros get one key, and so do all nans. */
static value *keys_of(value *x) {
    if (!dtype_is_float(x->dtype))
        return ir_convert(x, x->dtype == FG_I64 ? FG_I64 : FG_I32);
    bool is_f64 = x->dtype == FG_F64;
    value *bits = ir_unary(PRIM_REINTERPRET, widened(ir_detach(x)));
    int64_t infinity = is_f64 ? INT64_C(0x7FF0000000000000) : 0x7F800000;
    value *magnitude = ir_binary(PRIM_BIT_AND, ARG(bits), ARG(is_f64 ? INT64_MAX : INT32_MAX));
    value *keys = ir_where(ir_lt(bits, 0), ir_neg(magnitude), magnitude);
    return ir_where(ir_gt(magnitude, infinity), infinity + 1, keys);
}

/* The order of rows so short that calling a routine for each would cost more than comparing all pairs, in
 * vectors. A key's rank is the number of those that come before it. */
static value *order_by_counting(value *keys) {
    int last = keys->shape.rank - 1;
    value *own = ir_unsqueeze(keys, last), *other = ir_unsqueeze(keys, last + 1);
    value *place = ir_iota(SHAPE(keys->shape.at[last]), 0, FG_I32);
    value *precedes = ir_where(ir_lt(ir_unsqueeze(place, 1), place), ir_le(other, own), ir_lt(other, own));
    value *rank = ir_convert(ir_reduce(PRIM_REDUCE_SUM, ir_convert(precedes, FG_I32), SHAPE(last)), FG_I64);
    return ir_put(PRIM_PUT, ir_like(rank, 0), last, rank, ir_iota(rank->shape, last, FG_I64));
}

/* The indices of the elements whose ranks are `first` to `first + count - 1`, in order. */
static value *ranked_indices(lines along, bool descending, int64_t first, int64_t count) {
    enum { SHORT_ROW = 32 };
    int last = along.x->shape.rank - 1;
    value *keys = keys_of(ir_movedim(along.x, along.dim, last));
    keys = descending ? ir_sub(-1, keys) : keys;
    if (first == 0 && count == 1)
        return ir_movedim(CALL("argmin", keys, last, true), last, along.dim);

    // The routine takes plain numbers. The order is stable, so padding with the largest key comes last.
    keys = ir_pad_to_room(keys, SHAPE(last), ARG(keys->dtype == FG_I64 ? INT64_MAX : INT32_MAX));
    int64_t room = keys->shape.at[last];
    value *found = NULL;
    if (room <= SHORT_ROW)
        found = ir_narrow(order_by_counting(keys), last, first, count);
    else if (size_is_named(first) || size_is_named(count))
        found = ir_narrow(call_order(ir_convert(keys, FG_I64), 0, room), last, first, count);
    else
        found = call_order(ir_convert(keys, FG_I64), first, count);
    return ir_movedim(found, last, along.dim);
}

static value *argsort(op_args args) {
    lines along = lines_of(args);
    value *order = ranked_indices(along, get_bool(args, "descending"), 0, along.length);
    return ir_reshape(order, get_tensor(args, "input")->shape);
}

/* The elements at `indices`, and those indices. */
static values picked(op_args args, lines along, value *indices) {
    value *input = get_tensor(args, "input");
    if (input->shape.rank == 0)
        return TUPLE(input, ir_full(input->shape, FG_I64, 0));
    return TUPLE(ir_take(along.x, along.dim, indices), indices);
}

static values sort(op_args args) {
    return picked(args, lines_of(args), argsort(args));
}

static int64_t checked_k(op_args args, lines along, int64_t least) {
    int64_t k = get_int(args, "k");
    refuse_bool(args);
    REQUIRE(k >= least && size_at_most(k, along.length), FG_ERROR_SHAPE,
            "k = %" PRId64 " is out of range for dim %d of shape %s", k, along.dim,
            shape_text(get_tensor(args, "input")->shape));
    return k;
}

static values topk(op_args args) {
    lines along = lines_of(args);
    return picked(args, along,
                  ranked_indices(along, get_bool(args, "largest"), 0, checked_k(args, along, 0)));
}

/* As `picked`, for one index in each line. */
static values picked_one(op_args args, lines along, value *index) {
    values found = picked(args, along, index);
    if (get_bool(args, "keepdim") || get_tensor(args, "input")->shape.rank == 0)
        return found;
    return TUPLE(ir_squeeze(found.at[0], along.dim), ir_squeeze(found.at[1], along.dim));
}

static values kthvalue(op_args args) {
    lines along = lines_of(args);
    return picked_one(args, along, ranked_indices(along, false, checked_k(args, along, 1) - 1, 1));
}

/* The lower of two middle elements; but the first nan, if a line has any. */
static values median_along(op_args args) {
    lines along = lines_of(args);
    refuse_bool(args);
    REQUIRE(size_below(0, along.length), FG_ERROR_SHAPE,
            "there is no median of no elements, and dim %d of shape %s is empty", along.dim,
            shape_text(along.x->shape));
    value *middle = ranked_indices(along, false, size_div(size_sub(along.length, 1), 2), 1);
    value *nans = ir_where(ir_isnan(along.x), ir_iota(along.x->shape, along.dim, FG_I64), along.length);
    value *first_nan = ir_reduce_keeping(PRIM_REDUCE_MIN, nans, SHAPE(along.dim));
    return picked_one(args, along, ir_where(ir_lt(first_nan, along.length), first_nan, middle));
}

static lines nonempty_lines(op_args args) {
    lines along = lines_of(args);
    REQUIRE(size_fixed(along.length) > 0, FG_ERROR_SHAPE,
            "there is no element to choose, as dim %d of shape %s is empty", along.dim,
            shape_text(along.x->shape));
    return along;
}

/* The nans come last, so the middle of the others has a rank that depends on the data. */
static values nanmedian_along(op_args args) {
    lines along = nonempty_lines(args);
    refuse_bool(args);
    value *count = CALL("sum", ir_eq(along.x, along.x), along.dim, true);
    value *rank = ir_binary(PRIM_QUOTIENT, ARG(ir_sub(count, 1)), ARG(2));
    return picked_one(args, along, ir_take(ranked_indices(along, false, 0, along.length), along.dim, rank));
}

/* The least of the most frequent elements, at its last place. In order, it ends the first of the longest
 * runs. */
static values mode(op_args args) {
    lines along = nonempty_lines(args);
    value *order = ranked_indices(along, false, 0, along.length),
          *sorted = ir_take(along.x, along.dim, order);
    value *rank = ir_iota(sorted->shape, along.dim, FG_I64);
    value *starts = ir_where(ir_ne(sorted, pad_dim(sorted, along.dim, 1, -1)), rank, 0);
    value *run_so_far = ir_sub(rank, ir_scan(PRIM_SCAN_MAX, starts, along.dim));
    return picked_one(args, along, ir_take(order, along.dim, CALL("argmax", run_so_far, along.dim, true)));
}

/* It names no element, so all that equal it share its derivative: that of their mean. */
static value *median_of_all(op_args args) {
    value *x = ir_flatten(get_tensor(args, "input"));
    refuse_bool(args);
    if (x->shape.at[0] == 0)
        return ir_add(ir_reduce(PRIM_REDUCE_SUM, x, SHAPE(0)), ir_full((shape){0}, x->dtype, NAN));
    value *median = CALL_TUPLE(args.op->name, ir_detach(x), 0).at[0];
    if (!dtype_is_float(x->dtype))
        return median;
    value *ties = ir_or(ir_eq(x, median), ir_and(ir_isnan(x), ir_isnan(median)));
    value *mean = ir_div(CALL("sum", ir_where(ties, x, 0)), CALL("sum", ties));
    return ir_graft(median, mean, mean);
}

/* Binary search, for all elements of `sought` at once: how many elements of its line of `sorted` come before
 * each. Every round halves the span that is left. A nan on either side sends the search to the right. */
static value *count_before(value *sorted, value *sought, bool counts_equals) {
    int last = sorted->shape.rank - 1;
    value *start = ir_full(sought->shape, FG_I64, 0), *end = ir_add(start, sorted->shape.at[last]);
    for (int64_t longest = size_room(sorted->shape.at[last]); longest > 0; longest /= 2) {
        value *middle = ir_binary(PRIM_SHIFT_RIGHT, ARG(ir_add(start, end)), ARG(1));
        value *probe = ir_take(sorted, last, middle);
        value *goes_left = counts_equals ? ir_gt(probe, sought) : ir_ge(probe, sought);
        start = ir_where(goes_left, start, ir_minimum(ir_add(middle, 1), end)); // an empty span stays put
        end = ir_where(goes_left, middle, end);
    }
    return start;
}

static value *search(op_args args, value *sorted, bool counts_equals) {
    arg operands[] = {ARG(sorted), get_arg(args, "input")};
    fg_dtype dtype = result_dtype(operands, LENGTH(operands));
    value *sought = ir_operand(operands[1], dtype);
    int last = sorted->shape.rank - 1;
    REQUIRE(last == 0 || (sought->shape.rank == last + 1 && shape_equal(shape_part(sought->shape, 0, last),
                                                                        shape_part(sorted->shape, 0, last))),
            FG_ERROR_SHAPE,
            "the sorted shape %s must have one dim, or match the input's, %s, in all but the last",
            shape_text(sorted->shape), shape_text(sought->shape));
    value *found =
        count_before(ir_convert(sorted, dtype), last == 0 ? ir_flatten(sought) : sought, counts_equals);
    return ir_convert(ir_reshape(found, sought->shape), get_bool(args, "out_int32") ? FG_I32 : FG_I64);
}

static value *searchsorted(op_args args) {
    value *sorted = get_tensor(args, "sorted_sequence"), *sorter = get_tensor(args, "sorter");
    require_rank(sorted, "sorted_sequence", 1, MAX_RANK);
    bool right = is_given(args, "side") ? get_choice(args, "side", "left, right") : get_bool(args, "right");
    REQUIRE(right || !get_bool(args, "right"), FG_ERROR_ARGUMENT, "side=\"left\" contradicts right=True");
    if (sorter) {
        require_shape(sorter, "sorter", sorted->shape);
        sorted = CALL("gather", sorted, -1, sorter);
    }
    return search(args, sorted, right);
}

static value *bucketize(op_args args) {
    value *boundaries = get_tensor(args, "boundaries");
    require_rank(boundaries, "boundaries", 1, 1);
    return search(args, boundaries, get_bool(args, "right"));
}

#define ORDER "dim: Int = -1, descending: Bool = False, *, stable: Bool? = False"
#define SEARCH "*, out_int32: Bool = False, right: Bool = False"

static const op rows[] = {
    {"sort", "input: Tensor, " ORDER, .order = ORDER_OF_FIRST, .decompose_tuple = sort},
    {"argsort", "input: Data, " ORDER, .order = ORDER_OF_FIRST, .decompose = argsort},
    {"topk", "input: Tensor, k: Int, dim: Int = -1, largest: Bool = True, sorted: Bool = True",
     .decompose_tuple = topk},
    {"kthvalue", "input: Tensor, k: Int, dim: Int = -1, keepdim: Bool = False", .decompose_tuple = kthvalue},
    {"median", "input: Tensor", OP_WIDEN, .decompose = median_of_all},
    {"median", "input: Tensor, dim: Int, keepdim: Bool = False", .decompose_tuple = median_along},
    {"nanmedian", "input: Tensor", OP_WIDEN, .decompose = median_of_all},
    {"nanmedian", "input: Tensor, dim: Int, keepdim: Bool = False", .decompose_tuple = nanmedian_along},
    {"mode", "input: Tensor, dim: Int = -1, keepdim: Bool = False", .decompose_tuple = mode},
    {"searchsorted",
     "sorted_sequence: Data, input: Operand, " SEARCH ", side: Str? = None, sorter: Data? = None",
     .decompose = searchsorted},
    {"bucketize", "input: Operand, boundaries: Data, " SEARCH, .decompose = bucketize},
};

const op_group sorting_ops = {"sorting", rows, LENGTH(rows), .takes_named_sizes = true};
