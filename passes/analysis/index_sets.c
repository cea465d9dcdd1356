#include "passes/analysis/index_sets.h"

static int64_t gap_before(const index_set *set, int i) {
    return set->at[i].start - set->at[i - 1].end;
}

static void close_narrowest_gap(index_set *set) {
    int narrowest = 1;
    for (int i = 2; i < set->count; i++)
        narrowest = gap_before(set, i) < gap_before(set, narrowest) ? i : narrowest;
    set->at[narrowest - 1].end = set->at[narrowest].end;
    for (int i = narrowest + 1; i < set->count; i++)
        set->at[i - 1] = set->at[i];
    set->count--;
}

/* It starts no earlier than the last one. */
static void add_run(index_set *set, index_run run) {
    if (run.start >= run.end)
        return;
    if (set->count && run.start <= set->at[set->count - 1].end)
        set->at[set->count - 1].end = max_i64(set->at[set->count - 1].end, run.end);
    else
        set->at[set->count++] = run;
    if (set->count > MOST_RUNS)
        close_narrowest_gap(set);
}

index_set indices_between(int64_t start, int64_t end) {
    return (index_set){start < end, {{start, end}}};
}

index_set indices_of_either(index_set a, index_set b) {
    index_set either = {0};
    for (int i = 0, j = 0; i < a.count || j < b.count;)
        add_run(&either,
                j == b.count || (i < a.count && a.at[i].start < b.at[j].start) ? a.at[i++] : b.at[j++]);
    return either;
}

index_set indices_of_both(index_set a, index_set b) {
    index_set both = {0};
    for (int i = 0; i < a.count; i++)
        for (int j = 0; j < b.count; j++)
            add_run(&both,
                    (index_run){max_i64(a.at[i].start, b.at[j].start), min_i64(a.at[i].end, b.at[j].end)});
    return both;
}

int64_t count_indices_below(index_set set, int64_t index) {
    int64_t count = 0;
    for (int i = 0; i < set.count && set.at[i].start < index; i++)
        count += min_i64(set.at[i].end, index) - set.at[i].start;
    return count;
}

int64_t count_indices(index_set set) {
    return count_indices_below(set, INT64_MAX);
}

box whole_box(shape sizes) {
    box whole = {sizes.rank};
    for (int dim = 0; dim < sizes.rank; dim++)
        whole.at[dim] = indices_between(0, sizes.at[dim]);
    return whole;
}

box empty_box(int rank) {
    return (box){rank};
}

shape box_sizes(box b) {
    shape sizes = {b.rank};
    for (int dim = 0; dim < b.rank; dim++)
        sizes.at[dim] = count_indices(b.at[dim]);
    return sizes;
}

box box_of_either(box a, box b) {
    if (shape_count(box_sizes(a)) == 0 || shape_count(box_sizes(b)) == 0)
        return shape_count(box_sizes(a)) ? a : b;
    for (int dim = 0; dim < a.rank; dim++)
        a.at[dim] = indices_of_either(a.at[dim], b.at[dim]);
    return a;
}

box box_of_both(box a, box b) {
    for (int dim = 0; dim < a.rank; dim++)
        a.at[dim] = indices_of_both(a.at[dim], b.at[dim]);
    return a;
}

static box shifted(box b, shape distances, int direction) {
    for (int dim = 0; dim < b.rank; dim++) {
        for (int i = 0; i < b.at[dim].count; i++) {
            b.at[dim].at[i].start += direction * distances.at[dim];
            b.at[dim].at[i].end += direction * distances.at[dim];
        }
    }
    return b;
}

box box_from_part(box b, shape starts) {
    return shifted(b, starts, 1);
}

box box_in_part(box b, shape starts, shape sizes) {
    return box_of_both(shifted(b, starts, -1), whole_box(sizes));
}
