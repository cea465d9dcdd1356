#include "passes/kernels/ir/limits.h"

#include <math.h>

int nest_count_limits(const nest *n) {
    int count = 0;
    EACH (a, n->accesses)
        count += access_is_limit(a);
    return count;
}

static bool has_count(const access *limit, const access *count) {
    return access_is_limit(limit) && access_equal(count_of_limit(limit), count) &&
           count_of_limit(limit)->version == count->version;
}

void nest_add_limit(nest *n, access limit, access count) {
    count.is_count = true;
    EACH (old, n->accesses) {
        if (has_count(old, &count) && access_equal(old, &limit)) {
            old->is_exact |= limit.is_exact;
            return;
        }
    }
    PUSH(n->accesses, limit);
    PUSH(n->accesses, count);
}

void nest_copy_limits(nest *to, const nest *from) {
    EACH (a, from->accesses)
        if (access_is_limit(a))
            nest_add_limit(to, *a, *count_of_limit(a));
}

void nest_copy_limits_as_hints(nest *to, const nest *from) {
    nest_copy_limits(to, from);
    EACH (a, to->accesses)
        a->is_exact = false;
}

static bool lies_within(const access *inner, const access *outer) {
    bool within = has_count(inner, count_of_limit(outer)) && inner->limit_scale == outer->limit_scale &&
                  inner->at.offset >= outer->at.offset;
    for (int l = 0; l < MAX_LOOPS; l++)
        within &= inner->at.stride[l] >= outer->at.stride[l];
    return within;
}

bool limits_lie_within(const nest *inner, const nest *outer) {
    EACH (wide, outer->accesses) {
        bool is_implied = !access_is_limit(wide);
        EACH (narrow, inner->accesses)
            is_implied = is_implied || lies_within(narrow, wide);
        if (!is_implied)
            return false;
    }
    return true;
}

bool sum_ends_along(const nest *n, int l) {
    EACH (a, n->accesses)
        if (a->is_exact && a->at.stride[l])
            return true;
    return false;
}

bool limit_ends_loop(const nest *n, const access *limit, int l) {
    return access_is_limit(limit) && limit->at.stride[l] &&
           (!limit->is_exact || n->loops[l].serial || !nest_stores_totals(n));
}

bool some_limit_ends_loop(const nest *n, int l) {
    EACH (a, n->accesses)
        if (limit_ends_loop(n, a, l))
            return true;
    return false;
}

loop_set nest_limited_loops(const nest *n) {
    loop_set limited = 0;
    EACH (a, n->accesses) {
        int furthest = NONE;
        for (int l = 0; l < n->loop_count && access_is_limit(a); l++)
            if (n->loops[l].extent > 1 && a->at.stride[l] > (furthest == NONE ? 0 : a->at.stride[furthest]))
                furthest = l;
        limited |= furthest == NONE ? 0 : 1U << furthest;
    }
    return limited;
}

void shorten_to_typical(loop_extents *extents, loop_set loops) {
    for (int l = 0; loops >> l; l++)
        if (loops >> l & 1)
            extents->at[l] = (int64_t)ceil(TYPICAL_FILL * (double)extents->at[l]);
}

loop_extents nest_typical_extents(const nest *n) {
    loop_extents extents = nest_extents(n);
    shorten_to_typical(&extents, nest_limited_loops(n));
    return extents;
}
