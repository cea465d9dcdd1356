/* Two sets meet if a.offset + sum(a.stride * i) = b.offset + sum(b.stride * j) for some indices within their
 * extents. That is one linear equation in bounded integers. It is hard in general, but the strides of real
 * tensors are nearly the digits of a number: from the largest down, each leaves only a choice or two. */
#include "passes/kernels/verify/elements.h"

#include <stdlib.h>

enum { MOST_GUESSES = 10000 };

element_set elements_of_access(const call *c, const access *a) {
    element_set s = {a->at.offset};
    for (int l = 0; l < MAX_LOOPS; l++) {
        s.strides[l] = a->at.stride[l];
        s.extents[l] = l < c->nest->loop_count ? c->extents.at[l] : 1;
    }
    bool is_routine = c->nest->form == FORM_ROUTINE;
    s.strides[MAX_LOOPS] = is_routine ? 1 : a->index_stride;
    s.extents[MAX_LOOPS] = is_routine ? a->routine_elements : max_i64(a->index_limit, 1);
    return s;
}

element_range range_of_set(const element_set *s) {
    element_range range = {s->offset, s->offset};
    for (int t = 0; t < TERM_COUNT; t++) {
        if (s->extents[t] == 0)
            return (element_range){0, -1};
        int64_t reach = s->strides[t] * (s->extents[t] - 1);
        range.first += min_i64(reach, 0);
        range.last += max_i64(reach, 0);
    }
    return range;
}

/* `stride` times any number from 0 to `most`. */
typedef struct unknown {
    int64_t stride, most;
    int64_t reach, divisor; /* with the unknowns before it: the largest sum, and what divides every sum */
} unknown;

typedef struct search {
    unknown unknowns[2 * TERM_COUNT]; /* by rising stride */
    int count, guesses;
} search;

static int64_t greatest_common_divisor(int64_t a, int64_t b) {
    return b ? greatest_common_divisor(b, a % b) : a;
}

static void add_unknowns(search *s, const element_set *set) {
    for (int t = 0; t < TERM_COUNT; t++) {
        if (set->strides[t] == 0 || set->extents[t] == 1)
            continue;
        unknown added = {llabs(set->strides[t]), set->extents[t] - 1};
        int place = s->count++;
        for (; place > 0 && s->unknowns[place - 1].stride > added.stride; place--)
            s->unknowns[place] = s->unknowns[place - 1];
        s->unknowns[place] = added;
    }
}

/* An unknown whose stride is a multiple of the one before, and within its reach, only lengthens that one. */
static void join_unknowns(search *s) {
    int kept = 0;
    for (int i = 0; i < s->count; i++) {
        unknown next = s->unknowns[i], *last = kept ? &s->unknowns[kept - 1] : NULL;
        if (last && next.stride % last->stride == 0 && next.stride / last->stride <= last->most + 1)
            last->most += next.stride / last->stride * next.most;
        else
            s->unknowns[kept++] = next;
    }
    s->count = kept;
    for (int i = 0; i < kept; i++) {
        unknown *u = &s->unknowns[i];
        u->reach = (i ? u[-1].reach : 0) + u->stride * u->most;
        u->divisor = greatest_common_divisor(u->stride, i ? u[-1].divisor : 0);
    }
}

/* Whether the first `count` unknowns can add up to `sum`. */
static bool can_add_up(search *s, int count, int64_t sum) {
    if (count == 0)
        return sum == 0;
    const unknown *u = &s->unknowns[count - 1];
    if (sum < 0 || sum > u->reach || sum % u->divisor != 0)
        return false;
    int64_t reach_of_others = u->reach - u->stride * u->most;
    for (int64_t i = min_i64(sum / u->stride, u->most); i >= 0 && sum - i * u->stride <= reach_of_others;
         i--) {
        if (s->guesses++ >= MOST_GUESSES)
            return false;
        if (can_add_up(s, count - 1, sum - i * u->stride))
            return true;
    }
    return false;
}

/* Counting a's elements up from its first, and b's down from its last, makes every stride positive. They meet
 * if those two distances can add up to the distance between the two ends. */
static bool search_for_meeting(search *s, const element_set *a, const element_set *b) {
    s->count = s->guesses = 0;
    element_range of_a = range_of_set(a), of_b = range_of_set(b);
    if (max_i64(of_a.first, of_b.first) > min_i64(of_a.last, of_b.last))
        return false;
    add_unknowns(s, a);
    add_unknowns(s, b);
    join_unknowns(s);
    return can_add_up(s, s->count, of_b.last - of_a.first);
}

bool sets_meet(const element_set *a, const element_set *b) {
    search s;
    return search_for_meeting(&s, a, b);
}

bool set_lacks_element(const element_set *set, int64_t element) {
    element_set single = {element};
    for (int t = 0; t < TERM_COUNT; t++)
        single.extents[t] = 1;
    search s;
    return !search_for_meeting(&s, set, &single) && s.guesses <= MOST_GUESSES;
}

static element_set part_of_set(const element_set *s, int l, int64_t first, int64_t count) {
    element_set part = *s;
    part.offset += first * s->strides[l];
    part.extents[l] = count;
    return part;
}

/* Two different steps are either in different halves of the loop, or both in one. */
bool sets_meet_across(const element_set *a, const element_set *b, int l) {
    int64_t extent = a->extents[l], half = extent / 2;
    if (extent < 2 || !sets_meet(a, b))
        return false;
    element_set a_low = part_of_set(a, l, 0, half), a_high = part_of_set(a, l, half, extent - half);
    element_set b_low = part_of_set(b, l, 0, half), b_high = part_of_set(b, l, half, extent - half);
    if (sets_meet(&a_low, &b_high) || sets_meet(&a_high, &b_low) || sets_meet_across(&a_high, &b_high, l))
        return true;
    // If both move alike, the lower half only repeats what the upper has shown.
    return a->strides[l] != b->strides[l] && sets_meet_across(&a_low, &b_low, l);
}
