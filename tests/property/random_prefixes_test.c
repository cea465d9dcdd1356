/* Random programs in which only a prefix of some dims counts, on the JIT against the interpreter. They are
 * masked and marked as padding would leave them. All memory that is not needed starts out as nans, so a loop
 * that stops too early, or a sum that goes on too long, shows in the results. */
#include "runtime/random.h"
#include "support/prefixes.h"
#include "support/random/trial.h"
#include "trace/build.h"
#include "trace/loop_builder.h"
#include "trace/prefixes.h"

#include <math.h>

enum { AXIS_COUNT = 5, COUNTED_AXES = 3, MOST_DIMS = 3 };

/* A tensor's dims are some of the program's axes, each at most once. */
typedef struct drawn {
    value *x;
    shape axes;
} drawn;

typedef struct drawer {
    uint64_t seed, draws;
    int64_t room;
    fg_dtype dtype;
    int64_t bounds[AXIS_COUNT];
    value *counts[AXIS_COUNT]; /* NULL for an axis that is always full */
} drawer;

static int64_t below(drawer *d, int64_t end) {
    return (int64_t)(random_bits(random_bits(7, d->seed), d->draws++) % (uint64_t)end);
}

static int place_of(shape axes, int64_t axis) {
    for (int dim = 0; dim < axes.rank; dim++)
        if (axes.at[dim] == axis)
            return dim;
    return -1;
}

static shape sizes_of(const drawer *d, shape axes) {
    for (int dim = 0; dim < axes.rank; dim++)
        axes.at[dim] = d->bounds[axes.at[dim]];
    return axes;
}

static shape shuffled(drawer *d, shape list) {
    shape order = {0};
    for (int i = 0; i < list.rank; i++)
        order = shape_inserted(order, (int)below(d, i + 1), list.at[i]);
    return order;
}

/* `axes` and perhaps one more, if there is room. */
static shape with_new_axis(drawer *d, shape axes) {
    int64_t axis = below(d, AXIS_COUNT);
    bool fits = place_of(axes, axis) < 0 && axes.rank < MOST_DIMS &&
                shape_count(sizes_of(d, axes)) * d->bounds[axis] <= d->room;
    return fits ? shape_joined(axes, SHAPE(axis)) : axes;
}

static value *prefixed(const drawer *d, drawn a, int dim, arg fill) {
    value *count = d->counts[a.axes.at[dim]];
    return count ? ir_prefix(a.x, dim, count, fill) : a.x;
}

static drawn marked(const drawer *d, drawn a) {
    for (int dim = 0; dim < a.axes.rank; dim++)
        a.x = prefixed(d, a, dim, arg_none());
    return a;
}

/* A new parameter, marked so that the interpreter has nans in what is not needed of it. */
static drawn input(drawer *d, shape axes) {
    return marked(d, (drawn){trace_parameter(NULL, d->dtype, sizes_of(d, axes))->value, axes});
}

/* With the dims of `axes`, which include its own. */
static value *spread(const drawer *d, drawn a, shape axes) {
    shape order = {0}, sizes = sizes_of(d, axes);
    for (int dim = 0; dim < axes.rank; dim++)
        if (place_of(a.axes, axes.at[dim]) >= 0)
            shape_push(&order, place_of(a.axes, axes.at[dim]));
        else
            sizes.at[dim] = 1;
    return ir_broadcast(ir_reshape(ir_permute(a.x, order), sizes), sizes_of(d, axes));
}

/* Statements. Each is given a tensor with at least one dim, and one of its dims. */

static drawn draw_map(drawer *d, drawn a, int dim) {
    shape axes = shuffled(d, with_new_axis(d, a.axes));
    value *other = spread(d, input(d, shuffled(d, below(d, 2) ? axes : shape_without(a.axes, dim))), axes);
    return (drawn){ir_unary(PRIM_TANH, ir_add(spread(d, a, axes), other)), axes};
}

static drawn reduced(const drawer *d, primitive p, drawn a, shape dims) {
    shape axes = a.axes;
    for (int i = dims.rank - 1; i >= 0; i--) {
        a.x = prefixed(d, a, (int)dims.at[i], arg_number(reduction_identity(p, d->dtype), d->dtype));
        axes = shape_without(axes, (int)dims.at[i]);
    }
    return (drawn){ir_reduce(p, a.x, dims), axes};
}

static drawn draw_reduction(drawer *d, drawn a, int dim) {
    shape dims = dim > 0 && below(d, 2) ? SHAPE(below(d, dim), dim) : SHAPE(dim);
    drawn total = reduced(d, below(d, 3) ? PRIM_REDUCE_SUM : PRIM_REDUCE_MAX, a, dims);
    double length = (double)shape_count(shape_permuted(a.x->shape, dims));
    return (drawn){ir_unary(PRIM_TANH, ir_div(total.x, sqrt(length))), total.axes};
}

static drawn draw_softmax(drawer *d, drawn a, int dim) {
    drawn weights = {ir_exp(a.x), a.axes};
    value *total = spread(d, reduced(d, PRIM_REDUCE_SUM, weights, SHAPE(dim)), a.axes);
    return (drawn){ir_mul(ir_div(weights.x, total), a.x->shape.at[dim] / 4 + 1), a.axes};
}

static const char *term_of(shape axes) {
    char *term = NEW(char, axes.rank + 1);
    for (int dim = 0; dim < axes.rank; dim++)
        term[dim] = (char)('a' + axes.at[dim]);
    return term;
}

static drawn contracted(const drawer *d, drawn a, drawn b, shape axes) {
    drawn factors[] = {a, b};
    double length = 1;
    for (int i = 0; i < LENGTH(factors); i++)
        for (int dim = 0; dim < factors[i].axes.rank; dim++)
            if (place_of(axes, factors[i].axes.at[dim]) < 0) {
                factors[i].x = prefixed(d, factors[i], dim, ARG(0));
                length *= i ? 1 : (double)a.x->shape.at[dim];
            }
    const char *terms = format("%s,%s->%s", term_of(a.axes), term_of(b.axes), term_of(axes));
    return (drawn){ir_div(ir_contract(factors[0].x, factors[1].x, terms), sqrt(length)), axes};
}

/* Each of its other dims may be summed too, or be a batch. Whole numbers are exact as bf16, so those products
 * can go in pairs and still be compared closely. */
static drawn draw_product(drawer *d, drawn a, int dim) {
    shape shared = SHAPE(a.axes.at[dim]), kept = {0};
    for (int other = 0; other < a.axes.rank; other++) {
        int64_t role = below(d, 4);
        if (other != dim && role < 2)
            shape_push(&shared, a.axes.at[other]);
        if (other != dim && role > 0)
            shape_push(&kept, a.axes.at[other]);
    }
    shape wider = with_new_axis(d, kept);
    if (wider.rank > kept.rank && place_of(a.axes, wider.at[kept.rank]) < 0 &&
        shape_count(sizes_of(d, shared)) * d->bounds[wider.at[kept.rank]] <= 4 * d->room)
        shape_push(&shared, wider.at[kept.rank]), kept = wider;
    drawn b = input(d, shuffled(d, shared));
    if (d->dtype != FG_F32 || below(d, 4))
        return contracted(d, a, b, shuffled(d, kept));
    drawn whole = input(d, a.axes);
    whole.x = ir_convert(ir_convert(ir_unary(PRIM_ROUND, ir_mul(whole.x, 2)), FG_BF16), FG_F32);
    b.x = ir_convert(ir_convert(ir_unary(PRIM_ROUND, ir_mul(b.x, 2)), FG_BF16), FG_F32);
    return contracted(d, whole, b, shuffled(d, kept));
}

static drawn draw_scan(drawer *d, drawn a, int dim) {
    return (drawn){ir_div(ir_scan(PRIM_SCAN_SUM, a.x, dim), sqrt((double)a.x->shape.at[dim])), a.axes};
}

/* Indices along `dim` of `a` that are within its count, for a tensor whose dim there is another axis. */
static drawn indices_into(drawer *d, drawn a, int dim) {
    int64_t axis = below(d, AXIS_COUNT);
    shape axes = shape_with(a.axes, dim, axis);
    if (place_of(a.axes, axis) >= 0 || shape_count(sizes_of(d, axes)) > d->room)
        axes = a.axes;
    shape own = below(d, 2) ? axes : SHAPE(axes.at[dim]);
    value *index = trace_parameter(NULL, FG_I64, sizes_of(d, own))->value, *count = d->counts[a.axes.at[dim]];
    index = ir_binary(PRIM_FMOD, ARG(index), count ? ARG(count) : ARG(a.x->shape.at[dim]));
    return (drawn){spread(d, (drawn){index, own}, axes), axes};
}

static drawn draw_gather(drawer *d, drawn a, int dim) {
    drawn index = indices_into(d, a, dim);
    return (drawn){ir_take(prefixed(d, a, dim, arg_none()), dim, index.x), index.axes};
}

static drawn draw_scatter(drawer *d, drawn a, int dim) {
    drawn index = indices_into(d, a, dim);
    value *terms = prefixed(d, input(d, index.axes), dim, ARG(0));
    return (drawn){ir_unary(PRIM_TANH, ir_put(PRIM_PUT_ADD, a.x, dim, index.x, terms)), a.axes};
}

/* Two blocks, each with a count of its own, which are treated differently and joined again. */
static drawn draw_blocks(drawer *d, drawn a, int dim) {
    int64_t size = a.x->shape.at[dim], first = below(d, size + 1);
    value *count = d->counts[a.axes.at[dim]], *rest = ir_narrow(a.x, dim, first, size - first);
    rest = count ? ir_prefix(rest, dim, ir_maximum(ir_sub(count, first), 0), arg_none()) : rest;
    return (drawn){ir_concat(TUPLE(ir_narrow(a.x, dim, 0, first), ir_unary(PRIM_SIN, rest)), dim), a.axes};
}

/* The dim becomes one with the next, for a while. */
static drawn draw_merged(drawer *d, drawn a, int dim) {
    shape sizes = a.x->shape;
    if (dim + 1 == sizes.rank)
        return a;
    value *flat =
        ir_reshape(a.x, shape_without(shape_with(sizes, dim, sizes.at[dim] * sizes.at[dim + 1]), dim + 1));
    value *count = d->counts[a.axes.at[dim]];
    flat = count ? ir_prefix(flat, dim, ir_mul(count, sizes.at[dim + 1]), arg_none()) : flat;
    return (drawn){ir_reshape(ir_exp(ir_neg(ir_abs(flat))), sizes), a.axes};
}

/* A mask that no sum can stand for, since its fill is moved to where it counts. */
static drawn draw_mask(drawer *d, drawn a, int dim) {
    return (drawn){ir_flip(prefixed(d, a, dim, ARG(0.5)), dim), a.axes};
}

/* A recurrence along the dim. It also sums over the steps, and over the first dim of each. */
static drawn draw_loop(drawer *d, drawn a, int dim) {
    shape axes = shape_without(a.axes, dim);
    if (!axes.rank)
        return a;
    drawn start = input(d, axes), gain = input(d, shape_without(axes, 0)), total = input(d, gain.axes);
    loop_builder b =
        loop_begin((loop_call){LOOP_FOR, TUPLE(start.x, total.x), one(ir_movedim(a.x, dim, 0)),
                               a.x->shape.at[dim], below(d, 2), .steps = d->counts[a.axes.at[dim]]});
    value *mixed = ir_add(ir_mul(b.carries.at[0], ir_mul(spread(d, gain, axes), 0.5)), b.slices.at[0]);
    drawn state = {ir_unary(PRIM_TANH, mixed), axes};
    drawn sum = reduced(d, PRIM_REDUCE_SUM, state, SHAPE(0));
    sum.x = ir_add(b.carries.at[1], sum.x);
    values made = loop_end(&b, TUPLE(marked(d, state).x, marked(d, sum).x, marked(d, state).x));
    trace_return(marked(d, (drawn){made.at[0], axes}).x);
    trace_return(marked(d, (drawn){made.at[1], sum.axes}).x);
    return (drawn){ir_movedim(made.at[2], 0, dim), a.axes};
}

typedef drawn statement(drawer *d, drawn a, int dim);

static statement *const statements[] = {
    draw_map,  draw_map,    draw_reduction, draw_softmax, draw_product, draw_product, draw_product,
    draw_scan, draw_gather, draw_scatter,   draw_blocks,  draw_merged,  draw_mask,    draw_loop};

/* Programs. */

static void draw_axes(drawer *d) {
    static const int64_t usual[] = {1, 2, 3, 7, 8, 16, 24, 33, 64, 100, 128, 256, 384, 1031, 4096, 20000};
    int choices = d->room == ROOM_SMALL ? 8 : LENGTH(usual);
    for (int axis = 0; axis < AXIS_COUNT; axis++) {
        d->bounds[axis] = usual[below(d, choices)];
        d->counts[axis] = axis < COUNTED_AXES ? trace_parameter(NULL, FG_I64, (shape){0})->value : NULL;
    }
    d->counts[1] = ir_abs(d->counts[1]); // one that must be computed
}

static const trace *draw_program(drawer *d) {
    trace *made = trace_begin("f", KEEP_PRIMITIVES);
    draw_axes(d);
    VECTOR(drawn) all = {0};
    for (int64_t left = 3 + below(d, 8); left > 0; left--) {
        drawn a = !all.count ? (drawn){0} : all.at[below(d, 3) ? all.count - 1 : below(d, all.count)];
        for (int tries = 0; !a.axes.rank || (!a.x && tries < 2 * MOST_DIMS); tries++)
            a = (drawn){NULL, with_new_axis(d, a.axes)};
        a = a.x ? a : input(d, a.axes);
        drawn next = statements[below(d, LENGTH(statements))](d, a, (int)below(d, a.axes.rank));
        if (left == 1 || !next.axes.rank || below(d, 4) == 0)
            trace_return(marked(d, next).x);
        PUSH(all, next);
    }
    if (below(d, 2)) { // an update in place
        drawn last = all.at[all.count - 1], old = input(d, last.axes);
        value *final = marked(d, (drawn){ir_add(old.x, last.x), last.axes}).x;
        made->parameters.at[made->parameters.count - 1].final = final;
    }
    return made;
}

static void check_program(void *context) {
    drawer *d = context;
    const trace *program = draw_program(d);
    shape counts[5] = {0};
    for (int i = 0; i < LENGTH(counts); i++)
        for (int axis = 0; axis < COUNTED_AXES; axis++) {
            int64_t bound = d->bounds[axis], edge = below(d, 3) ? bound : below(d, 2);
            shape_push(&counts[i], i < 2 ? edge : 1 + below(d, bound));
        }
    expect_prefixes_agree(program, counts, LENGTH(counts));
    imagine_machine((int)(d->seed % IMAGINED_COUNT));
    expect_prefixes_agree(program, counts, LENGTH(counts));
    imagine_machine(IMAGINED_NONE);
}

static void try_round(int round, int64_t room) {
    uint64_t seed = seed_of(round);
    with_test_arena(check_program, &(drawer){seed, .room = room, .dtype = seed % 5 ? FG_F32 : FG_F64});
}

TEST_LOOP(limited_loops_agree_with_the_interpreter_on_small_sizes, 24 * effort()) {
    try_round(_i, ROOM_SMALL);
}

TEST_LOOP(limited_loops_agree_with_the_interpreter_on_large_sizes, 16 * effort()) {
    try_round(_i, _i % 4 ? ROOM_LARGE : ROOM_HUGE);
}
