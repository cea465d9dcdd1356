#include "passes/analysis/cutoffs.h"

#include "passes/analysis/dim_order.h"
#include "trace/build.h"

#include <stdlib.h>
#include <string.h>

/* Simplest terms. */

/* Constants and factors up to this are taken out of a count, so that their products cannot overflow. */
enum { LARGEST_FACTOR = 1 << 24 };

static int64_t floor_div(int64_t a, int64_t b) {
    return a / b - (a % b < 0);
}

/* The greatest that the left side of the formula gets. */
static int64_t reach_of(const cutoff *c, shape sizes) {
    int64_t reach = c->offset;
    for (int dim = 0; dim < sizes.rank; dim++)
        reach += c->steps.at[dim] * (sizes.at[dim] - 1);
    return reach;
}

static void multiply_left_side(cutoff *c, int64_t factor) {
    c->offset *= factor;
    for (int dim = 0; dim < c->steps.rank; dim++)
        c->steps.at[dim] *= factor;
}

/* If the count is made from another value and a constant, this tries to count by that value instead. */
static bool unwrap_count(cutoff *c, shape sizes) {
    const node *n = c->count->node;
    primitive p = node_primitive(n);
    if (!primitive_is_pointwise(p) || n->operands.count != 2)
        return false;
    element constant;
    bool is_second = constant_of(n->operands.at[1], &constant);
    if (!is_second && (p == PRIM_SUB || p == PRIM_QUOTIENT || !constant_of(n->operands.at[0], &constant)))
        return false;
    int64_t number = constant.integer, reach = reach_of(c, sizes);
    if (number < -LARGEST_FACTOR || number > LARGEST_FACTOR || c->scale > LARGEST_FACTOR)
        return false;

    if (p == PRIM_ADD || p == PRIM_SUB) {
        c->offset += c->scale * (p == PRIM_ADD ? -number : number);
    } else if (p == PRIM_MUL && number > 0) {
        c->scale *= number;
    } else if (p == PRIM_QUOTIENT && number > 0 && c->scale == 1 && c->offset >= 0 && reach <= INT32_MAX) {
        multiply_left_side(c,
                           number); // i < n / d means that the last of the d elements from d i on is below n
        c->offset += number - 1;
    } else if (!(p == PRIM_MAXIMUM && c->scale * number <= c->offset) &&
               !(p == PRIM_MINIMUM && c->scale * number > reach)) {
        return false; // only a clamp that no element notices can go
    }
    c->count = n->operands.at[!is_second];
    return true;
}

/* Divides both sides by a factor of the scale. Steps that are no multiples of it go, which changes nothing if
 * they never add up to another multiple: 8 i + j < 8 n is i < n, for j < 8. */
static bool divide_sides(cutoff *c, int64_t factor, shape sizes) {
    cutoff divided = {c->count, c->scale / factor, floor_div(c->offset, factor), c->steps};
    int64_t remainder = c->offset - divided.offset * factor;
    for (int dim = 0; dim < sizes.rank; dim++) {
        remainder += c->steps.at[dim] % factor * (sizes.at[dim] - 1);
        divided.steps.at[dim] /= factor;
    }
    *c = remainder < factor ? divided : *c;
    return remainder < factor;
}

static void simplify_cutoff(cutoff *c, shape sizes) {
    for (int dim = 0; dim < sizes.rank; dim++)
        c->steps.at[dim] = sizes.at[dim] > 1 ? c->steps.at[dim] : 0;
    while (unwrap_count(c, sizes)) {
    }
    if (divide_sides(c, c->scale, sizes))
        return;
    for (int dim = 0; dim < sizes.rank; dim++)
        if (c->steps.at[dim] > 1 && c->scale % c->steps.at[dim] == 0)
            divide_sides(c, c->steps.at[dim], sizes);
}

/* Lists. */

/* It has some step, and none that is negative. */
static bool is_proper(const cutoff *c) {
    bool has_step = false;
    for (int dim = 0; dim < c->steps.rank; dim++) {
        if (c->steps.at[dim] < 0)
            return false;
        has_step |= c->steps.at[dim] > 0;
    }
    return has_step;
}

static bool lies_within(const cutoff *inner, const cutoff *outer) {
    bool within =
        inner->count == outer->count && inner->scale == outer->scale && inner->offset >= outer->offset;
    for (int dim = 0; dim < inner->steps.rank; dim++)
        within &= inner->steps.at[dim] >= outer->steps.at[dim];
    return within;
}

bool cutoffs_lie_within(cutoffs inner, cutoffs outer) {
    EACH (wide, outer) {
        bool is_implied = false;
        EACH (narrow, inner)
            is_implied |= lies_within(narrow, wide);
        if (!is_implied)
            return false;
    }
    return true;
}

cutoffs cutoffs_with(cutoffs list, cutoff added, shape sizes) {
    for (int dim = 0; dim < sizes.rank; dim++)
        if (sizes.at[dim] > 1 && added.steps.at[dim] < 0)
            return list;
    simplify_cutoff(&added, sizes);
    if (!is_proper(&added) || list.count == MAX_CUTOFFS || cutoffs_lie_within(list, (cutoffs){&added, 1}))
        return list;
    cutoff *kept = NEW(cutoff, list.count + 1);
    int count = 0;
    EACH (old, list)
        if (!lies_within(&added, old))
            kept[count++] = *old;
    kept[count++] = added;
    return (cutoffs){kept, count};
}

cutoffs cutoffs_along(int dim, const value *count, shape sizes) {
    return cutoffs_with((cutoffs){0}, (cutoff){count, 1, 0, shape_with(shape_filled(sizes.rank, 0), dim, 1)},
                        sizes);
}

cutoffs cutoffs_of_prefix(const node *prefix) {
    return cutoffs_along((int)get_int(prefix, "dim"), get_tensor(prefix, "count"),
                         prefix->results.at[0]->shape);
}

cutoffs cutoffs_of_both(cutoffs a, cutoffs b, shape sizes) {
    EACH (each, b)
        a = cutoffs_with(a, *each, sizes);
    return a;
}

cutoffs cutoffs_of_either(cutoffs a, cutoffs b, shape sizes) {
    if (cutoffs_lie_within(b, a))
        return a;
    cutoffs found = {0};
    EACH (first, a) {
        EACH (second, b) {
            if (first->count != second->count || first->scale != second->scale)
                continue;
            cutoff wider = {first->count, first->scale, min_i64(first->offset, second->offset), first->steps};
            for (int dim = 0; dim < sizes.rank; dim++)
                wider.steps.at[dim] = min_i64(first->steps.at[dim], second->steps.at[dim]);
            found = cutoffs_with(found, wider, sizes);
        }
    }
    return found;
}

cutoffs cutoffs_across(cutoffs list, shape dims, shape sizes) {
    cutoffs found = {0};
    EACH (each, list)
        for (int i = 0; i < dims.rank; i++)
            if (each->steps.at[dims.at[i]])
                found = cutoffs_with(found, *each, sizes);
    return found;
}

/* From one value to another. */

cutoffs cutoffs_moved(cutoffs list, shape sources, shape sizes) {
    cutoffs found = {0};
    EACH (each, list) {
        cutoff moved = {each->count, each->scale, each->offset, sources};
        for (int dim = 0; dim < sources.rank; dim++)
            moved.steps.at[dim] = sources.at[dim] < 0 ? 0 : each->steps.at[sources.at[dim]];
        found = cutoffs_with(found, moved, sizes);
    }
    return found;
}

cutoffs cutoffs_by_letters(cutoffs list, const char *from, const char *to, shape sizes) {
    shape sources = {0};
    for (; *to; to++)
        shape_push(&sources, strchr(from, *to) ? strchr(from, *to) - from : -1);
    return cutoffs_moved(list, sources, sizes);
}

cutoffs cutoffs_shifted(cutoffs list, int dim, int64_t start, shape sizes) {
    cutoffs found = {0};
    EACH (each, list) {
        cutoff shifted = *each;
        shifted.offset += start * each->steps.at[dim];
        found = cutoffs_with(found, shifted, sizes);
    }
    return found;
}

/* The left side of the formula is like an address, with the steps for strides. */
cutoffs cutoffs_of_part(cutoffs list, const index_map *map, shape sizes) {
    cutoffs found = {0};
    EACH (each, list) {
        cutoff followed = *each;
        follow_index_map(map, sizes.rank, &followed.steps, &followed.offset);
        found = cutoffs_with(found, followed, sizes);
    }
    return found;
}

/* The reverse of divide_sides: gives a step to the dim inside the one whose step is 1, so that the two can
 * become one. False if there is no such dim. */
static bool spread_inward(cutoff *c, shape sizes) {
    int dim = sizes.rank - 1, inner = -1;
    for (; dim >= 0 && c->steps.at[dim] != 1; dim--)
        inner = sizes.at[dim] > 1 ? dim : inner;
    if (dim < 0 || inner < 0 || c->steps.at[inner] || c->scale > INT32_MAX || llabs(c->offset) > INT32_MAX ||
        sizes.at[inner] > LARGEST_FACTOR)
        return false;
    multiply_left_side(c, sizes.at[inner]);
    c->scale *= sizes.at[inner];
    c->steps.at[inner] = 1;
    return true;
}

static cutoffs cutoffs_reshaped(cutoffs list, shape from, shape to) {
    cutoffs found = {0};
    EACH (each, list) {
        cutoff spread = *each;
        shape steps;
        bool follows = reshaped_strides(from, spread.steps, to, &steps);
        while (!follows && spread_inward(&spread, from))
            follows = reshaped_strides(from, spread.steps, to, &steps);
        if (follows)
            found = cutoffs_with(found, (cutoff){spread.count, spread.scale, spread.offset, steps}, to);
    }
    return found;
}

cutoffs cutoffs_after_view(cutoffs list, const node *view) {
    shape sizes = view->results.at[0]->shape;
    if (!list.count || node_primitive(view) == PRIM_RESHAPE)
        return cutoffs_reshaped(list, view->operands.at[0]->shape, sizes);
    index_map map = index_map_of(view);
    return cutoffs_of_part(list, &map, sizes);
}

/* The dim of a view that alone goes along `dim` of its operand, one element at a time; or -1. */
static int sole_follower(const index_map *map, int dim, shape sizes) {
    int found = -1;
    for (int other = 0; other < sizes.rank; other++) {
        if (!map->step[other][dim] || sizes.at[other] == 1)
            continue;
        if (found >= 0 || map->step[other][dim] != 1)
            return -1;
        found = other;
    }
    return found;
}

cutoffs cutoffs_before_view(cutoffs list, const node *view) {
    shape viewed = view->operands.at[0]->shape, sizes = view->results.at[0]->shape;
    if (!list.count || node_primitive(view) == PRIM_RESHAPE)
        return cutoffs_reshaped(list, sizes, viewed);
    index_map map = index_map_of(view);
    cutoffs found = {0};
    EACH (each, list) {
        cutoff before = {each->count, each->scale, each->offset, shape_filled(viewed.rank, 0)};
        shape steps_left = each->steps;
        for (int dim = 0; dim < viewed.rank; dim++) {
            int follower = sole_follower(&map, dim, sizes);
            if (follower < 0)
                continue;
            before.steps.at[dim] = steps_left.at[follower];
            before.offset -= steps_left.at[follower] * map.start[dim];
            steps_left.at[follower] = 0; // a diagonal follows two
        }
        found = cutoffs_with(found, before, viewed);
    }
    return found;
}

/* A marker has one dim, so it takes the one with the longest step. */
value *apply_markers(value *x, cutoffs list, value *const *counts) {
    EACH (each, list) {
        value *count = counts[each->count->id];
        if (!count)
            continue;
        int dim = 0;
        for (int other = 1; other < x->shape.rank; other++)
            dim = each->steps.at[other] > each->steps.at[dim] ? other : dim;
        int64_t step = each->steps.at[dim], added = step - 1 - each->offset; // so that dividing rounds up
        count = each->scale == 1 ? count : ir_mul(count, each->scale);
        count = added == 0 ? count : ir_add(count, added);
        count = step == 1 ? count : ir_binary(PRIM_QUOTIENT, ARG(count), ARG(step));
        x = ir_prefix(x, dim, count, arg_none());
    }
    return x;
}
