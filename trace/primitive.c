#include "trace/arguments.h"

#include <math.h>
#include <string.h>

static void map_slice(index_map *map, const node *n) {
    shape starts = get_ints(n, "starts"), steps = get_ints(n, "steps");
    for (int i = 0; i < starts.rank; i++) {
        map->start[i] = starts.at[i];
        map->step[i][i] = steps.at[i];
    }
}

static void map_windows(index_map *map, const node *n, int rank) {
    shape dims = get_ints(n, "dims"), steps = get_ints(n, "steps"), dilations = get_ints(n, "dilations");
    for (int i = 0; i < rank; i++)
        map->step[i][i] = 1;
    for (int i = 0; i < dims.rank; i++) {
        int64_t dim = dims.at[i];
        map->step[dim][dim] = steps.at[i];
        map->step[rank + i][dim] = dilations.at[i];
    }
}

index_map index_map_of(const node *view) {
    index_map map = {0};
    shape from = view->operands.at[0]->shape, to = view->results.at[0]->shape;
    switch (node_primitive(view)) {
    case PRIM_PERMUTE: {
        shape order = get_ints(view, "order");
        for (int i = 0; i < from.rank; i++)
            map.step[i][order.at[i]] = 1;
        break;
    }
    case PRIM_BROADCAST:
        for (int i = 0; i < from.rank; i++)
            map.step[i][i] = from.at[i] == to.at[i];
        break;
    case PRIM_DIAGONAL:
        for (int i = 0; i < from.rank; i++)
            map.step[min_i64(i, from.rank - 2)][i] = 1;
        break;
    case PRIM_SLICE:
    case PRIM_PLACE: map_slice(&map, view); break;
    case PRIM_WINDOWS: map_windows(&map, view, from.rank); break;
    case PRIM_FOLD: map_windows(&map, view, to.rank); break;
    default: fail(FG_ERROR_INTERNAL, "%s has no index map", view->op->name);
    }
    return map;
}

equation equation_of(const node *contraction) {
    static const char *const separators[] = {",", "->", ""};
    const char *whole = get_string(contraction, "equation"), *at = whole;
    equation parsed = {0};
    for (int i = 0; i < LENGTH(separators); i++) {
        size_t length = strspn(at, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ");
        size_t gap = strlen(separators[i]);
        REQUIRE(length <= MAX_RANK && strncmp(at + length, separators[i], gap ? gap : 1) == 0,
                FG_ERROR_ARGUMENT, "the equation \"%s\" is not of the form \"mk,nk->mn\"", whole);
        memcpy(parsed.term[i], at, length);
        at += length + gap;
    }
    return parsed;
}

static element extreme(fg_dtype dtype, bool highest) {
    if (dtype_is_differentiable(dtype))
        return (element){.real = highest ? INFINITY : -INFINITY};
    return (element){.integer = highest ? DTYPES[dtype].highest : DTYPES[dtype].lowest};
}

primitive combining_step(primitive p) {
    switch (p) {
    case PRIM_REDUCE_SUM:
    case PRIM_SCAN_SUM:
    case PRIM_PUT_ADD: return PRIM_ADD;
    case PRIM_REDUCE_PROD:
    case PRIM_SCAN_PROD:
    case PRIM_PUT_MUL: return PRIM_MUL;
    case PRIM_REDUCE_MAX:
    case PRIM_SCAN_MAX:
    case PRIM_PUT_MAX: return PRIM_MAXIMUM;
    case PRIM_REDUCE_MIN:
    case PRIM_SCAN_MIN:
    case PRIM_PUT_MIN: return PRIM_MINIMUM;
    default: return PRIM_NONE;
    }
}

element reduction_identity(primitive p, fg_dtype dtype) {
    primitive step = combining_step(p);
    if (step == PRIM_MAXIMUM || step == PRIM_MINIMUM)
        return extreme(dtype, step == PRIM_MINIMUM);
    return arg_element(arg_int(step == PRIM_MUL), dtype);
}

bool constant_of(const value *x, element *number) {
    while (primitive_is_view(node_primitive(x->node)) && !primitive_is_complex_view(node_primitive(x->node)))
        x = x->node->operands.at[0];
    if (node_primitive(x->node) != PRIM_CONSTANT)
        return false;
    *number = arg_element(get_arg(x->node, "number"), x->dtype);
    return true;
}
