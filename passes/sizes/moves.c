/* Padding the primitives that give elements new places. Where an element's new place does not depend on any
 * size, the same primitive serves at the bounds. Where it does, the element is gathered from a computed
 * index.
 *
 * The bound of a formula is not always the formula of the bounds: `n - 1` and `min(n, 5)` may have the same.
 * So each rule fits its operand to what it needs, and its result to the bound that the result's readers
 * expect. */
#include "passes/sizes/padder.h"
#include "trace/ops/idioms.h"

static shape shape_of_operand(const node *n, int position) {
    return n->operands.at[position]->shape;
}

/* Cuts off the end of each dim, or adds zeros there. */
static value *fitted(value *x, shape sizes) {
    shape none = shape_filled(sizes.rank, 0), added = none;
    for (int dim = 0; dim < sizes.rank; dim++)
        added.at[dim] = sizes.at[dim] - x->shape.at[dim];
    return ir_pad(x, none, added, ARG(0));
}

static value *fitted_along(value *x, int dim, int64_t length) {
    return fitted(x, shape_with(x->shape, dim, length));
}

static value *indices(int64_t count) {
    return ir_iota(SHAPE(count), 0, FG_I64);
}

/* Slices of `x` by a 1-dim index. From a single slice that needs no gather. */
static value *gathered(value *x, int dim, value *index) {
    shape sizes = shape_with(x->shape, dim, index->shape.at[0]);
    if (x->shape.at[dim] <= 1)
        return ir_broadcast(fitted_along(x, dim, 1), sizes);
    return take_slices(x, dim, index);
}

/* The first operand, marked as it is before the op changes what its dims mean. */
static value *marked_operand(padder *p, const node *n, int position) {
    return marked(p, padded_operand(p, n, position), shape_of_operand(n, position));
}

/* Reshapes. */

/* Dims of the operand and dims of the result that hold the same elements. */
typedef struct dim_group {
    shape from, to;
} dim_group;

typedef VECTOR(dim_group) dim_groups;

static shape without_ones(shape sizes) {
    for (int dim = sizes.rank - 1; dim >= 0; dim--)
        sizes = sizes.at[dim] == 1 ? shape_without(sizes, dim) : sizes;
    return sizes;
}

/* The smallest groups, in order. If only a guard makes the two counts equal, what is left over is one group.
 */
static dim_groups group_dims(shape from, shape to) {
    dim_groups groups = {0}, last = {0};
    while (from.rank && to.rank && from.at[from.rank - 1] == to.at[to.rank - 1]) {
        shape same = SHAPE(from.at[--from.rank]);
        to.rank--;
        PUSH(last, (dim_group){same, same});
    }
    while (from.rank || to.rank) {
        int taken = from.rank, given = to.rank;
        for (int i = from.rank; i > 0; i--)
            for (int j = to.rank; j > 0; j--)
                if (shape_count(shape_part(from, 0, i)) == shape_count(shape_part(to, 0, j)))
                    taken = i, given = j;
        PUSH(groups, (dim_group){shape_part(from, 0, taken), shape_part(to, 0, given)});
        from = shape_part(from, taken, from.rank);
        to = shape_part(to, given, to.rank);
    }
    while (last.count) {
        dim_group next = last.at[--last.count];
        PUSH(groups, next);
    }
    return groups;
}

/* If only the first dim is named, the real elements are a prefix of all of them, in row-major order. */
static bool is_one_run(shape sizes) {
    return !shape_has_names(shape_part(sizes, sizes.rank > 0, sizes.rank));
}

/* For each element of the padded result of a group, in order, its place among the padded operand's. */
static value *places_in_operand(padder *p, dim_group group) {
    shape from = shape_bound(group.from), to = shape_bound(group.to), pitches = dense_strides(from);
    value *number = ir_full(to, FG_I64, 0), *place = number;
    for (int dim = 0; dim < to.rank; dim++)
        number = ir_add(ir_mul(number, actual_size(p, group.to.at[dim])), ir_iota(to, dim, FG_I64));
    for (int dim = from.rank - 1; dim > 0 && !is_one_run(group.from); dim--) {
        value *size = actual_size(p, group.from.at[dim]),
              *outer = ir_binary(PRIM_QUOTIENT, ARG(number), ARG(size));
        place = ir_add(place, ir_mul(ir_sub(number, ir_mul(outer, size)), pitches.at[dim]));
        number = outer;
    }
    return ir_add(place, is_one_run(group.from) ? number : ir_mul(number, pitches.at[0]));
}

/* `x` has the padded dims of group.from, from `first` on. Gives it those of group.to. */
static value *regrouped(padder *p, value *x, int first, dim_group group) {
    shape before = shape_part(x->shape, 0, first),
          after = shape_part(x->shape, first + group.from.rank, x->shape.rank);
    shape to = shape_bound(group.to), wanted = shape_joined(shape_joined(before, to), after);
    if (shape_equal(group.from, group.to))
        return x;
    int64_t count = shape_count(shape_bound(group.from));
    x = ir_reshape(x, shape_joined(shape_joined(before, SHAPE(count)), after));
    if (is_one_run(group.from) && is_one_run(group.to))
        return ir_reshape(fitted_along(x, first, shape_count(to)), wanted);
    return ir_reshape(gathered(x, first, ir_flatten(places_in_operand(p, group))), wanted);
}

value *pad_reshape(padder *p, const node *n) {
    shape from = without_ones(shape_of_operand(n, 0)), result = n->results.at[0]->shape,
          to = without_ones(result);
    value *x = padded_operand(p, n, 0);
    if (!shape_has_names(from) && !shape_has_names(to))
        return ir_reshape(x, result);
    if (shape_count(from) == 0 || shape_count(to) == 0)
        return ir_full(shape_bound(result), x->dtype, 0);
    dim_groups groups = group_dims(from, to);
    bool keeps_named_dims = true;
    EACH (group, groups)
        keeps_named_dims &= shape_equal(group->from, group->to) ||
                            (!shape_has_names(group->from) && !shape_has_names(group->to));
    if (keeps_named_dims)
        return ir_reshape(x, shape_bound(result));

    x = ir_reshape(marked_operand(p, n, 0), shape_bound(from));
    int first = 0;
    EACH (group, groups) {
        x = regrouped(p, x, first, *group);
        first += group->to.rank;
    }
    return ir_reshape(x, shape_bound(result));
}

/* Slices and windows. */

/* One past the last element that a run touches at the bounds. */
static int64_t end_of_run(int64_t start, int64_t size, int64_t step) {
    return size == 0 ? 0 : start + (step > 0 ? (size_bound(size) - 1) * step : 0) + 1;
}

/* Whether its elements are in the same places whatever the sizes are. */
static bool stays_put(int64_t start, int64_t size, int64_t step) {
    return size == 0 || (!size_is_named(start) && (step > 0 || !size_is_named(size)));
}

static bool changes_a_named_dim(shape whole, shape part) {
    for (int dim = 0; dim < whole.rank; dim++)
        if (whole.at[dim] != part.at[dim] && (size_is_named(whole.at[dim]) || size_is_named(part.at[dim])))
            return true;
    return false;
}

value *pad_slice(padder *p, const node *n) {
    shape starts = get_ints(n, "starts"), sizes = get_ints(n, "sizes"), steps = get_ints(n, "steps");
    bool changes = changes_a_named_dim(shape_of_operand(n, 0), sizes) || shape_has_names(starts);
    value *x = changes ? marked_operand(p, n, 0) : padded_operand(p, n, 0);
    shape plain_starts = starts, plain_sizes = shape_bound(sizes), plain_steps = steps, needed = x->shape;
    for (int dim = 0; dim < sizes.rank; dim++)
        if (!stays_put(starts.at[dim], sizes.at[dim], steps.at[dim]))
            plain_starts.at[dim] = 0, plain_sizes.at[dim] = x->shape.at[dim], plain_steps.at[dim] = 1;
        else if (sizes.at[dim] == 0)
            plain_starts.at[dim] = 0;
        else
            needed.at[dim] =
                max_i64(needed.at[dim], end_of_run(starts.at[dim], sizes.at[dim], steps.at[dim]));
    x = ir_slice(fitted(x, needed), plain_starts, plain_sizes, plain_steps);
    for (int dim = 0; dim < sizes.rank; dim++)
        if (!stays_put(starts.at[dim], sizes.at[dim], steps.at[dim]))
            x = gathered(x, dim,
                         ir_add(ir_mul(indices(size_bound(sizes.at[dim])), steps.at[dim]),
                                actual_size(p, starts.at[dim])));
    return x;
}

/* The shape that has just room for `windows`, the padded result of a `windows` or operand of a fold. */
static shape room_for_windows(const node *n, shape windows, shape whole) {
    shape dims = get_ints(n, "dims"), steps = get_ints(n, "steps"), dilations = get_ints(n, "dilations");
    shape room = shape_bound(whole);
    for (int i = 0; i < dims.rank; i++)
        if (size_is_named(whole.at[dims.at[i]]) || size_is_named(windows.at[whole.rank + i]))
            room.at[dims.at[i]] = (size_bound(windows.at[dims.at[i]]) - 1) * steps.at[i] +
                                  (size_bound(windows.at[whole.rank + i]) - 1) * dilations.at[i] + 1;
    return room;
}

value *pad_windows(padder *p, const node *n) {
    shape whole = shape_of_operand(n, 0), windows = n->results.at[0]->shape;
    bool changes = changes_a_named_dim(whole, windows);
    value *x = fitted(changes ? marked_operand(p, n, 0) : padded_operand(p, n, 0),
                      room_for_windows(n, windows, whole));
    return ir_windows(x, get_ints(n, "dims"), shape_bound(get_ints(n, "sizes")), get_ints(n, "steps"),
                      get_ints(n, "dilations"));
}

value *pad_fold(padder *p, const node *n) {
    shape windows = shape_of_operand(n, 0), whole = n->results.at[0]->shape, dims = get_ints(n, "dims");
    value *x = masked(p, padded_operand(p, n, 0), windows,
                      shape_joined(dims, dims_between(whole.rank, windows.rank)), ARG(0));
    return fitted(
        ir_fold(x, room_for_windows(n, windows, whole), dims, get_ints(n, "steps"), get_ints(n, "dilations")),
        shape_bound(whole));
}

/* Joining and placing. */

/* The parts up to the first that has a named length lie where they would at any size. */
value *pad_concat(padder *p, const node *n) {
    int dim = (int)get_int(n, "dim"), count = 0;
    shape sizes = shape_bound(n->results.at[0]->shape);
    bool is_named = size_is_named(n->results.at[0]->shape.at[dim]);
    values parts = no_values(n->operands.count);
    for (int i = 0; i < parts.count; i++)
        parts.at[i] = is_named || size_is_named(shape_of_operand(n, i).at[dim]) ? marked_operand(p, n, i)
                                                                                : padded_operand(p, n, i);
    int64_t start = 0;
    while (count < parts.count && !size_is_named(start))
        start = size_add(start, shape_of_operand(n, count++).at[dim]);
    value *joined = fitted(ir_concat(tuple(parts.at, count), dim), sizes);
    for (; count < parts.count; start = size_add(start, shape_of_operand(n, count++).at[dim])) {
        value *index = ir_sub(indices(sizes.at[dim]), actual_size(p, start));
        joined = ir_where(along_dim(ir_lt(index, 0), dim, sizes.rank), joined,
                          gathered(parts.at[count], dim, index));
    }
    return joined;
}

value *pad_place(padder *p, const node *n) {
    shape whole = shape_of_operand(n, 0), part = shape_of_operand(n, 1);
    shape starts = get_ints(n, "starts"), steps = get_ints(n, "steps");
    value *base = padded_operand(p, n, 0), *is_covered = NULL;
    if (shape_count(part) == 0)
        return base;
    bool changes = changes_a_named_dim(whole, part) || shape_has_names(starts);
    value *x = changes ? marked_operand(p, n, 1) : padded_operand(p, n, 1);
    shape room = base->shape;
    for (int dim = 0; dim < whole.rank; dim++) {
        int64_t start = starts.at[dim], step = steps.at[dim], size = part.at[dim];
        if (stays_put(start, size, step))
            room.at[dim] = max_i64(room.at[dim], end_of_run(start, size, step));
        if (stays_put(start, size, step) && (!size_is_named(size) || size == whole.at[dim]))
            continue;

        // Which element of x goes to each place of the base, if any.
        value *distance = ir_sub(indices(base->shape.at[dim]), actual_size(p, start));
        value *index = step == 1 ? distance : ir_binary(PRIM_QUOTIENT, ARG(distance), ARG(step));
        value *is_hit = ir_and(ir_ge(index, 0), ir_lt(index, actual_size(p, size)));
        is_hit = along_dim(step == 1 ? is_hit : ir_and(is_hit, ir_eq(ir_mul(index, step), distance)), dim,
                           whole.rank);
        is_covered = is_covered ? ir_and(is_covered, is_hit) : is_hit;
        if (!stays_put(start, size, step)) {
            x = gathered(x, dim, index);
            starts.at[dim] = 0, steps.at[dim] = 1;
        }
    }
    value *placed = fitted(ir_place(fitted(base, room), x, starts, steps), base->shape);
    return is_covered ? ir_where(is_covered, placed, base) : placed;
}

/* Indices that are data. */

/* Executors clamp an index into the padded dim, and it must end in the real one. */
static value *clamped_index(padder *p, const node *n, value *index) {
    int64_t size = shape_of_operand(n, 0).at[get_int(n, "dim")];
    return size_is_named(size) ? ir_minimum(index, actual_size(p, size_sub(size, 1))) : index;
}

value *pad_take(padder *p, const node *n) {
    int dim = (int)get_int(n, "dim");
    value *x = masked_along(p, padded_operand(p, n, 0), shape_of_operand(n, 0), dim, arg_none());
    if (x->shape.at[dim] == 0)
        return ir_full(padded_operand(p, n, 1)->shape, x->dtype, 0);
    return ir_take(x, dim, clamped_index(p, n, padded_operand(p, n, 1)));
}

/* A put that combines gets its identity for the junk. One that overwrites has none, so its junk repeats the
 * last real write; or, if there is none, writes back what the base has. */
value *pad_put(padder *p, const node *n) {
    primitive put = node_primitive(n);
    int dim = (int)get_int(n, "dim");
    shape sizes = shape_of_operand(n, 1);
    value *base = padded_operand(p, n, 0), *x = padded_operand(p, n, 2),
          *index = clamped_index(p, n, padded_operand(p, n, 1));
    if (base->shape.at[dim] == 0)
        return base;
    if (put != PRIM_PUT) {
        x = masked_along(p, x, sizes, dim, arg_number(reduction_identity(put, x->dtype), x->dtype));
    } else if (size_is_named(sizes.at[dim])) {
        value *count = actual_size(p, sizes.at[dim]),
              *real = ir_minimum(indices(x->shape.at[dim]), ir_sub(count, 1));
        index = gathered(masked_along(p, index, sizes, dim, arg_none()), dim, real);
        x = gathered(masked_along(p, x, sizes, dim, arg_none()), dim, real);
        if (!size_surely_at_most(1, sizes.at[dim]))
            x = ir_where(ir_gt(count, 0), x, ir_take(base, dim, index));
    }
    return ir_put(put, base, dim, index, x);
}
