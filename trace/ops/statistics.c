/* Histograms and covariances. */
#include "trace/ops/linalg/matrices.h"
#include "trace/refusals.h"

/* Histograms. A bin has its lower edge and not its upper one, but the last has both. */

typedef struct span {
    value *low, *high;
} span;

/* From the least of the 1-dim `x` to its greatest; or from 0 to 1, if it is empty. */
static span span_of_data(value *x) {
    if (x->shape.at[0] == 0)
        return (span){ir_full((shape){0}, x->dtype, 0), ir_full((shape){0}, x->dtype, 1)};
    return (span){CALL("amin", x), CALL("amax", x)};
}

static span given_span(arg low, arg high, fg_dtype dtype) {
    REQUIRE(arg_is_number(low) && arg_is_number(high) && low.real <= high.real, FG_ERROR_ARGUMENT,
            "a range must be two numbers, of which the first is the lower");
    return (span){ir_operand(low, dtype), ir_operand(high, dtype)};
}

/* A single point is given a `margin` on each side. */
static span checked_span(span s, double margin) {
    ir_ensure(ir_and(CALL("isfinite", s.low), CALL("isfinite", s.high)), FG_ERROR_CHECK,
              "the range is not finite");
    value *added = ir_where(ir_eq(s.low, s.high), margin, ir_like(s.low, 0));
    return (span){ir_sub(s.low, added), ir_add(s.high, added)};
}

static value *is_within(value *x, span s) {
    return ir_and(ir_ge(x, s.low), ir_le(x, s.high));
}

static value *totals_by_bin(value *bin, value *counts, value *weights, int64_t bins) {
    return ir_put(PRIM_PUT_ADD, ir_full(SHAPE(bins), weights->dtype, 0), 0, ir_where(counts, bin, 0),
                  ir_where(counts, weights, 0));
}

static int64_t checked_bins(arg bins) {
    REQUIRE(bins.kind == ARG_INT && bins.integer > 0 && bins.integer < INT32_MAX, FG_ERROR_ARGUMENT,
            "a number of bins must be a positive int");
    return bins.integer;
}

static value *histc(op_args args) {
    value *input = get_tensor(args, "input"), *x = widened(ir_flatten(input));
    require_floating(input, "input");
    int64_t bins = checked_bins(get_arg(args, "bins"));
    arg low = get_arg(args, "min"), high = get_arg(args, "max");
    span s = checked_span(
        low.real == high.real && x->shape.at[0] ? span_of_data(x) : given_span(low, high, x->dtype), 1);
    value *bin = ir_convert(ir_div(ir_mul(ir_sub(x, s.low), bins), ir_sub(s.high, s.low)), FG_I64);
    return ir_convert(totals_by_bin(ir_minimum(bin, bins - 1), is_within(x, s), ir_like(bin, 1), bins),
                      input->dtype);
}

/* The edges for the coordinates `x` along `axis`. `bins` is those edges, or the number of bins. */
static value *edges_of(op_args args, value *x, int axis, arg bins) {
    arg range = get_arg(args, "range");
    if (bins.tensor) {
        require_same_dtype(x, bins.tensor);
        REQUIRE(bins.tensor->shape.rank == 1 && bins.tensor->shape.at[0] > 1 && range.kind == ARG_NONE,
                FG_ERROR_ARGUMENT, "edges must be a vector of at least two, and go with no range");
        return bins.tensor;
    }
    int64_t count = checked_bins(bins);
    span s = span_of_data(ir_convert(x, FG_F64));
    s = checked_span(range.kind == ARG_NONE
                         ? s
                         : given_span(arg_item(range, 2 * axis), arg_item(range, 2 * axis + 1), FG_F64),
                     0.5);
    return ir_convert(CALL("lerp", s.low, s.high, ir_div(ir_iota(SHAPE(count + 1), 0, FG_F64), count)),
                      x->dtype);
}

static value *weights_of(op_args args, const value *points) {
    value *weight = get_tensor(args, "weight");
    shape sizes = shape_without(points->shape, points->shape.rank - 1);
    if (!weight)
        return ir_full(SHAPE(shape_count(sizes)), points->dtype, 1);
    require_same_dtype(points, weight);
    require_shape(ir_flatten(weight), "the flattened weight", SHAPE(shape_count(sizes)));
    return ir_flatten(weight);
}

/* The last dim of `points` has their coordinates. The results are the histogram, and the edges along each
 * axis. */
static values histogram_of(op_args args, value *points) {
    require_floating(points, "input");
    require_rank(points, "input", 2, MAX_RANK);
    arg bins = get_arg(args, "bins"), range = get_arg(args, "range");
    int64_t axes = size_fixed(column_count(points));
    REQUIRE(axes > 0 && axes <= MAX_RANK && (!arg_is_list(bins) || bins.count == axes) &&
                (range.kind == ARG_NONE || (arg_is_list(range) && range.count == 2 * axes)),
            FG_ERROR_ARGUMENT, "bins needs one entry for each coordinate, and range two");
    values made = no_values(1 + (int)axes);
    value *weights = weights_of(args, points), *counts = ir_full(weights->shape, FG_BOOL, 1),
          *bin = ir_full(weights->shape, FG_I64, 0);
    value *volumes = ir_full((shape){0}, points->dtype, 1);
    for (int axis = 0; axis < axes; axis++) {
        value *x = ir_flatten(CALL("select", points, -1, axis));
        value *edges = made.at[1 + axis] =
            edges_of(args, x, axis, arg_is_list(bins) ? arg_item(bins, axis) : bins);
        int64_t count = size_fixed(edges->shape.at[0]) - 1;
        counts =
            ir_and(counts, is_within(x, (span){ir_narrow(edges, 0, 0, 1), ir_narrow(edges, 0, count, 1)}));
        bin = ir_add(ir_mul(bin, count),
                     CALL("bucketize", x, ir_narrow(edges, 0, 1, count - 1), KEYWORD(right, true)));
        volumes =
            ir_mul(as_column(volumes), ir_sub(ir_narrow(edges, 0, 1, count), ir_narrow(edges, 0, 0, count)));
    }
    value *totals =
        ir_reshape(totals_by_bin(bin, counts, weights, shape_count(volumes->shape)), volumes->shape);
    made.at[0] = get_bool(args, "density") ? ir_div(ir_div(totals, CALL("sum", totals)), volumes) : totals;
    return without_derivatives(made, points, "a histogram has no derivative");
}

static values histogram(op_args args) {
    return histogram_of(args, as_column(ir_flatten(get_tensor(args, "input"))));
}

static values histogramdd(op_args args) {
    return histogram_of(args, get_tensor(args, "input"));
}

/* Covariances. Each row is a variable, and each column an observation. */

static value *observation_weights(op_args args, const char *name, const value *x, bool are_counts) {
    value *weights = get_tensor(args, name);
    if (!weights)
        return NULL;
    require_shape(weights, name, SHAPE(column_count(x)));
    REQUIRE(DTYPES[weights->dtype].category == (are_counts ? CATEGORY_INTEGER : CATEGORY_FLOAT),
            FG_ERROR_DTYPE, "%s cannot be %s", name, value_type_text(weights));
    ir_ensure(ir_not(ir_lt(weights, 0)), FG_ERROR_CHECK, format("%s cannot be negative", name));
    return weights;
}

static value *covariance(op_args args) {
    value *x = get_tensor(args, "input");
    require_rank(x, "input", 0, 2);
    x = x->shape.rank == 2 ? x : as_row(ir_flatten(x));
    value *counts = observation_weights(args, "fweights", x, true),
          *importance = observation_weights(args, "aweights", x, false);
    value *weights = counts && importance ? ir_mul(counts, importance) : counts ? counts : importance;
    value *total = weights ? CALL("sum", weights) : ir_size(column_count(x), FG_I64);
    if (weights)
        ir_ensure(ir_ne(total, 0), FG_ERROR_CHECK, "the weights add up to 0");
    value *lost = importance ? ir_div(CALL("sum", ir_mul(weights, importance)), total) : ir_like(total, 1);
    value *freedom = ir_sub(total, ir_mul(lost, get_int(args, "correction")));

    x = ir_sub(x, ir_div(CALL("sum", weights ? ir_mul(x, weights) : x, 1, true), total));
    value *products = times(x, adjoint(weights ? ir_mul(x, weights) : x));
    products = size_is(row_count(x), 1) ? real_part(products) : products;
    return CALL("squeeze", ir_div(products, ir_where(ir_le(freedom, 0), 0, freedom)));
}

static value *within_one(value *x) {
    return CALL("clamp", x, -1, 1);
}

/* Rounding could take a correlation past 1. */
static value *correlation(op_args args) {
    value *c = CALL("cov", get_arg(args, "input"));
    if (c->shape.rank == 0)
        return ir_div(c, c);
    value *spreads = ir_sqrt(ir_parts(diagonal_of(c)).real);
    c = ir_div(ir_div(c, as_column(spreads)), as_row(spreads));
    complex_parts z = ir_parts(c);
    return dtype_is_complex(c->dtype) ? ir_complex(within_one(z.real), within_one(z.imaginary))
                                      : within_one(c);
}

#define BINS                                                                                                 \
    "input: Tensor, bins: Any = 100, *, range: Any = None, weight: Data? = None, density: Bool = False"

static const op rows[] = {
    {"histc", "input: Data, bins: Int = 100, min: Float = 0, max: Float = 0", .decompose = histc},
    {"histogram", BINS, .decompose_tuple = histogram},
    {"histogramdd", BINS, .decompose_tuple = histogramdd},
    {"cov", "input: Tensor, *, correction: Int = 1, fweights: Data? = None, aweights: Tensor? = None",
     OP_COMPLEX, .check = refuse_bool, .decompose = covariance},
    {"corrcoef", "input: Tensor", OP_COMPLEX, .decompose = correlation},
};

const op_group statistics_ops = {"statistics", rows, LENGTH(rows), .takes_named_sizes = true};
