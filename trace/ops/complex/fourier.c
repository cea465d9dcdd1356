/* One transform: its derivatives, and how it comes down to calls of the routines of
 * runtime/routines/fourier.h. Those take complex lines, and real ones of an even length, if the length has
 * only small factors. Every other transform is written here in terms of such ones. */
#include "trace/ops/complex/fourier.h"

#include "runtime/routines/fourier.h"
#include "trace/ops/idioms.h"
#include "trace/ops/routines.h"

enum {
    LONGEST = 1 << 30,
    LONGEST_UNSPLIT = 1024, /* the work array of a longer line would leave the first-level cache far behind */
    LONGEST_COLUMN = 8192,  /* and this one, the second-level cache */
    SHORTEST_SPLIT = 64,
    FEWEST_COLUMNS = 4,
    LEAST_PIECE = 4096, /* numbers in one call, which then far outweigh what it takes to start */
};

static bool has_small_factors(int64_t length) {
    for (int64_t factor = 2; factor <= FOURIER_LARGEST_RADIX; factor++)
        while (length % factor == 0)
            length /= factor;
    return length == 1;
}

/* The routines' rows. A routine trusts its sizes, and a printed trace can be edited, so they are checked. */

#define PLAN "is_f64: Bool, height: Int, width: Int, is_real: Bool, is_inverse: Bool"

static fourier_plan plan_of(op_args args) {
    fourier_plan plan = {get_bool(args, "is_f64"), get_int(args, "height"), get_int(args, "width"),
                         get_bool(args, "is_real"), get_bool(args, "is_inverse")};
    REQUIRE(plan.height > 0 && plan.width > 0 && plan.height <= LONGEST / plan.width &&
                has_small_factors(plan.height * plan.width),
            FG_ERROR_ARGUMENT, "the routine cannot take this length");
    return plan;
}

static values infer_tables(op_args args) {
    fourier_plan plan = plan_of(args);
    require_literal_sizes(args, &plan, sizeof plan);
    value *tables = value_new(FG_I64, SHAPE(fourier_tables_size(&plan)));
    return TUPLE(tables, value_new(FG_I64, SHAPE(fourier_tables_scratch(&plan))));
}

/* The numbers of a line that it takes, or that it gives. */
static int64_t line_length(const fourier_plan *plan, bool of_result) {
    return plan->height * plan->width + (plan->is_real && plan->is_inverse != of_result);
}

/* The operand is [pieces, count, numbers, columns, 2]. */
static values infer_lines(op_args args) {
    const value *x = get_tensor(args, "x"), *tables = get_tensor(args, "tables");
    require_rank(x, "x", 5, 5);
    fourier_sizes sizes = {plan_of(args), x->shape.at[1], x->shape.at[3], get_float(args, "scale")};
    const fourier_plan *plan = &sizes.plan;
    require_literal_sizes(args, &sizes, sizeof sizes);
    REQUIRE(x->dtype == (plan->is_f64 ? FG_F64 : FG_F32) && x->shape.at[2] == line_length(plan, false) &&
                x->shape.at[4] == 2 && shape_count(x->shape) > 0 &&
                (sizes.columns == 1 || (plan->width == 1 && !plan->is_real)) && tables->dtype == FG_I64 &&
                shape_equal(tables->shape, SHAPE(fourier_tables_size(plan))),
            FG_ERROR_ARGUMENT, "the operands do not fit the plan");
    value *made = value_new(x->dtype, shape_with(x->shape, 2, line_length(plan, true)));
    return TUPLE(made, value_new(FG_I64, SHAPE(x->shape.at[0], fourier_scratch(plan))));
}

/* Calling them. */

enum { TABLES, LINES, FOURIER };

/* The vectors that a matrix of this shape takes, with its empty lanes. */
static int64_t count_vectors(int64_t height, int64_t width, int64_t lanes) {
    return height * ceil_div(width, lanes) + width * ceil_div(height, lanes);
}

/* A line becomes a matrix if it is long, or if there are too few lines to fill the lanes. Of the shapes that
 * waste the fewest lanes, the squarest has the smallest work array. */
static void choose_matrix(fourier_plan *plan, int64_t line_count) {
    int64_t length = plan->height, lanes = fourier_lanes(plan), least = INT64_MAX;
    if (length <= LONGEST_UNSPLIT && (2 * line_count > lanes || length < SHORTEST_SPLIT))
        return;
    for (int64_t width = 2; width * width <= length; width++) {
        int64_t height = length / width, cost = count_vectors(height, width, lanes) + 2 * height;
        if (height * width == length && cost <= least)
            least = cost, plan->height = height, plan->width = width;
    }
}

/* `x` is [lines, numbers, columns, 2], and each call takes `count` of its lines. */
static value *call_in_pieces(value *x, int64_t count, const fourier_plan *plan, double scale) {
    fourier_sizes sizes = {*plan, count, x->shape.at[2], scale};
    arg args[] = {ARG(routine_literal(plan, sizeof *plan)),
                  arg_bool(plan->is_f64),
                  ARG(plan->height),
                  ARG(plan->width),
                  arg_bool(plan->is_real),
                  arg_bool(plan->is_inverse),
                  arg_none(),
                  arg_none(),
                  ARG(scale)};
    args[6] = ARG(apply(&fourier_ops.rows[TABLES], args).at[0]);
    args[0] = ARG(routine_literal(&sizes, sizeof sizes));
    args[7] = ARG(ir_reshape(x, shape_inserted(shape_with(x->shape, 0, count), 0, x->shape.at[0] / count)));
    value *made = apply(&fourier_ops.rows[LINES], args).at[0];
    return ir_reshape(made, shape_with(x->shape, 1, made->shape.at[2]));
}

/* The pieces must be equal, so the lines that are left over get a call of their own. */
static value *call_on_lines(value *x, fourier_plan plan, double scale) {
    int64_t line_count = x->shape.at[0], columns = x->shape.at[2],
            least = ceil_div(LEAST_PIECE, plan.height * columns);
    if (columns == 1)
        choose_matrix(&plan, line_count);
    int64_t count = columns == 1 && plan.width == 1 ? round_up(least, fourier_lanes(&plan)) : least;
    count = line_count < 2 * count ? line_count : count;
    int64_t rest = line_count % count;
    value *most = call_in_pieces(ir_narrow(x, 0, 0, line_count - rest), count, &plan, scale);
    if (!rest)
        return most;
    return ir_concat(
        TUPLE(most, call_in_pieces(ir_narrow(x, 0, line_count - rest, rest), rest, &plan, scale)), 0);
}

/* The op. */

static fourier_call transform_of(op_args args) {
    value *x = get_tensor(args, "input");
    return (fourier_call){x,
                          checked_dim(get_arg(args, "dim"), x),
                          get_int(args, "length"),
                          (fourier_form)get_choice(args, "form", "forward, inverse, from_real, to_real"),
                          get_float(args, "scale"),
                          get_float(args, "inner_scale")};
}

bool node_is_fourier(const node *n) {
    return n && n->op == &fourier_ops.rows[FOURIER];
}

fourier_call fourier_of(const node *n) {
    return transform_of(node_args(n));
}

value *apply_fourier(fourier_call t) {
    static const char *const names[] = {"forward", "inverse", "from_real", "to_real"};
    return CALL("fourier", t.x, t.dim, t.length, names[t.form], t.scale, t.inner_scale);
}

value *ir_fourier(value *x, int dim, int64_t length, fourier_form form, double scale) {
    return apply_fourier((fourier_call){x, dim, length, form, scale, .inner_scale = 1});
}

value *is_edge_frequency(value *frequency, int64_t length) {
    return ir_or(ir_eq(frequency, 0), ir_eq(ir_mul(frequency, 2), length));
}

static bool is_real(fourier_call t) {
    return t.form == FOURIER_FROM_REAL || t.form == FOURIER_TO_REAL;
}

static shape result_shape(fourier_call t) {
    return shape_with(t.x->shape, t.dim, t.form == FOURIER_FROM_REAL ? t.length / 2 + 1 : t.length);
}

static int64_t count_columns(fourier_call t) {
    return shape_count(shape_part(t.x->shape, t.dim + 1, t.x->shape.rank));
}

static value *by_routine(fourier_call t) {
    fourier_plan plan = {dtype_of_parts(t.x->dtype) == FG_F64, t.length >> is_real(t), 1, is_real(t),
                         t.form == FOURIER_INVERSE || t.form == FOURIER_TO_REAL};
    int64_t line_count = shape_count(shape_part(t.x->shape, 0, t.dim));
    value *reals = t.form == FOURIER_FROM_REAL ? t.x : CALL("view_as_real", t.x);
    reals = ir_reshape(reals, SHAPE(line_count, line_length(&plan, false), count_columns(t), 2));
    value *made = call_on_lines(reals, plan, t.scale);
    return ir_reshape(t.form == FOURIER_TO_REAL ? made : CALL("view_as_complex", made), result_shape(t));
}

/* The frequencies above the middle are the conjugates of those below. */
static value *by_complex_transform(fourier_call t) {
    int64_t half = t.length / 2 + 1;
    if (t.form == FOURIER_FROM_REAL) {
        value *z = ir_convert(t.x, promote_dtypes(t.x->dtype, FG_C64));
        return ir_narrow(ir_fourier(z, t.dim, t.length, FOURIER_FORWARD, t.scale), t.dim, 0, half);
    }
    complex_parts z = ir_parts(t.x);
    value *is_edge = is_edge_frequency(ir_iota(t.x->shape, t.dim, FG_I32), t.length);
    value *lower = ir_complex(z.real, ir_where(is_edge, 0, z.imaginary));
    value *upper = ir_conj(ir_flip(ir_narrow(lower, t.dim, 1, t.length - half), t.dim));
    return ir_parts(
               ir_fourier(ir_concat(TUPLE(lower, upper), t.dim), t.dim, t.length, FOURIER_INVERSE, t.scale))
        .real;
}

/* The least length from `least` on that is a power of two times 4, 5, 6 or 7. */
static int64_t quick_length(int64_t least) {
    int64_t unit = 1;
    while (8 * unit < least)
        unit *= 2;
    return round_up(least, unit);
}

/* Bluestein's method. As 2 j k = j^2 + k^2 - (k - j)^2, a transform is a convolution with the chirp
 * exp(pi i j^2 / n), between two products with its conjugate. A convolution can be padded to any length. */
static value *by_convolution(fourier_call t) {
    int64_t n = t.length, padded = quick_length(2 * n - 1);
    int rank = t.x->shape.rank;
    value *j = ir_iota(SHAPE(n), 0, FG_I64), *square = ir_binary(PRIM_FMOD, ARG(ir_mul(j, j)), ARG(2 * n));
    value *angle = ir_mul(ir_convert(square, FG_F64), (t.form == FOURIER_FORWARD ? M_PI : -M_PI) / (double)n);
    value *chirp = ir_convert(CALL("polar", ir_like(angle, 1), angle), t.x->dtype);
    value *wrapped = ir_concat(
        TUPLE(pad_dim(chirp, 0, 0, padded - 2 * n + 1), ir_flip(ir_narrow(chirp, 0, 1, n - 1), 0)), 0);
    value *filter = ir_fourier(wrapped, 0, padded, FOURIER_FORWARD, t.scale / (double)padded);

    value *turn = along_dim(ir_conj(chirp), t.dim, rank);
    value *z =
        ir_fourier(pad_dim(ir_mul(t.x, turn), t.dim, 0, padded - n), t.dim, padded, FOURIER_FORWARD, 1);
    z = ir_fourier(ir_mul(z, along_dim(filter, t.dim, rank)), t.dim, padded, FOURIER_INVERSE, 1);
    return ir_mul(ir_narrow(z, t.dim, 0, n), turn);
}

static void check_transform(fourier_call t) {
    fg_dtype parts = dtype_of_parts(t.x->dtype);
    REQUIRE((parts == FG_F32 || parts == FG_F64) &&
                dtype_is_complex(t.x->dtype) == (t.form != FOURIER_FROM_REAL),
            FG_ERROR_DTYPE, "this transform cannot take %s", value_type_text(t.x));
    REQUIRE(t.length > 0 && t.x->shape.at[t.dim] == (t.form == FOURIER_TO_REAL ? t.length / 2 + 1 : t.length),
            FG_ERROR_SHAPE, "a transform of length %" PRId64 " cannot take %s", t.length,
            value_type_text(t.x));
    REQUIRE(t.length <= LONGEST, FG_ERROR_LIMIT,
            "a transform may be at most %d long, or half that if the length has a large prime factor",
            LONGEST);
}

static value *unweighted(fourier_call t) {
    int last = t.x->shape.rank - 1;
    int64_t columns = count_columns(t);
    if (shape_count(t.x->shape) == 0) {
        fg_dtype dtype =
            t.form == FOURIER_TO_REAL ? dtype_of_parts(t.x->dtype) : promote_dtypes(t.x->dtype, FG_C64);
        return ir_full(result_shape(t), dtype, 0);
    }
    if (is_real(t) && (t.length % 2 || !has_small_factors(t.length)))
        return by_complex_transform(t);
    if (!has_small_factors(t.length))
        return by_convolution(t);
    if (columns > 1 && (is_real(t) || columns < FEWEST_COLUMNS || t.length > LONGEST_COLUMN))
        return ir_movedim(ir_fourier(ir_movedim(t.x, t.dim, last), last, t.length, t.form, t.scale), last,
                          t.dim);
    return by_routine(t);
}

static value *weigh_inner_frequencies(value *half, fourier_call t) {
    if (t.inner_scale == 1)
        return half;
    value *frequency = ir_iota(SHAPE(t.length / 2 + 1), 0, FG_I32);
    complex_parts z = ir_parts(half);
    value *weights = ir_where(is_edge_frequency(frequency, t.length), 1,
                              ir_full(frequency->shape, z.real->dtype, t.inner_scale));
    weights = along_dim(weights, t.dim, half->shape.rank);
    value *real = ir_mul(z.real, weights);
    return ir_complex(real, ir_mul(z.imaginary, weights));
}

static value *fourier(op_args args) {
    fourier_call t = transform_of(args);
    check_transform(t);
    t.x = t.form == FOURIER_TO_REAL ? weigh_inner_frequencies(t.x, t) : t.x;
    value *sums = unweighted(t);
    return t.form == FOURIER_FROM_REAL ? weigh_inner_frequencies(sums, t) : sums;
}

/* The conjugate transpose of a transform is the one in the other direction. */
static values fourier_vjp(const node *n, value *const *cotangents, const bool *wanted) {
    static const fourier_form opposites[] = {FOURIER_INVERSE, FOURIER_FORWARD, FOURIER_TO_REAL,
                                             FOURIER_FROM_REAL};
    fourier_call t = fourier_of(n);
    t.x = cotangents[0];
    t.inner_scale *= t.form == FOURIER_FROM_REAL ? 0.5 : t.form == FOURIER_TO_REAL ? 2 : 1;
    t.form = opposites[t.form];
    return one(apply_fourier(t));
}

static const op rows[] = {
    [TABLES] = {"fourier_tables", "sizes: Data, " PLAN, OP_INTERNAL, .primitive = PRIM_ROUTINE,
                .infer = infer_tables,
                .routine = &(const routine){"routine_fourier_tables", routine_fourier_tables}},
    [LINES] = {"fourier_lines", "sizes: Data, " PLAN ", tables: Data, x: Data, scale: Float", OP_INTERNAL,
               .primitive = PRIM_ROUTINE, .infer = infer_lines,
               .routine = &(const routine){"routine_fourier", routine_fourier, .whole_operands = 2}},
    [FOURIER] = {"fourier",
                 "input: Tensor, dim: Int, length: Int, form: Str, scale: Float, inner_scale: Float = 1.0",
                 OP_LINEAR | OP_COMPLEX | OP_INTERNAL, .decompose = fourier, .vjp = fourier_vjp,
                 .batch = batch_shifting_dims},
};

const op_group fourier_ops = {"primitives", rows, LENGTH(rows)};
