/* A stable argsort, whole or in part. Keys become unsigned integers in the wanted order, so one merge sort
 * serves them all. */
#include "routines.h"

#include <math.h>
#include <string.h>

typedef struct item {
    uint64_t key;
    int64_t position;
} item;

enum { RUN_LENGTH = 8 }; /* runs this short are sorted by insertion */

static const uint64_t SIGN_BIT = UINT64_C(1) << 63;

static uint64_t key_of_real(double real) {
    if (isnan(real))
        return UINT64_MAX;
    if (real == 0)
        return SIGN_BIT; /* -0.0 ties with 0.0 */
    uint64_t bits;
    memcpy(&bits, &real, sizeof bits);
    return bits & SIGN_BIT ? ~bits : bits | SIGN_BIT;
}

static void insert_in_runs(item *items, int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        item moved = items[i];
        int64_t hole = i;
        for (; hole % RUN_LENGTH != 0 && items[hole - 1].key > moved.key; hole--)
            items[hole] = items[hole - 1];
        items[hole] = moved;
    }
}

/* Merges each pair of sorted runs of `width` items. */
static void merge_runs(item *to, const item *from, int64_t count, int64_t width) {
    for (int64_t start = 0; start < count; start += 2 * width) {
        int64_t middle = start + width < count ? start + width : count;
        int64_t end = middle + width < count ? middle + width : count;
        for (int64_t i = start, left = start, right = middle; i < end; i++) {
            int takes_right = left == middle || (right < end && from[right].key < from[left].key);
            to[i] = from[takes_right ? right++ : left++];
        }
    }
}

static const item *sort_items(item *items, item *spare, int64_t count) {
    insert_in_runs(items, count);
    for (int64_t width = RUN_LENGTH; width < count; width *= 2) {
        item *merged = spare;
        merge_runs(merged, items, count, width);
        spare = items;
        items = merged;
    }
    return items;
}

/* The items that are left of a row, where equal keys are in the order of their positions, and the first rank
 * wanted among them. */
typedef struct candidates {
    item *at;
    int64_t count, first;
} candidates;

/* Whether item `i` comes before item `pivot`, whose key is `key`. A tie goes to the earlier. */
static int64_t precedes(const item *items, int64_t i, int64_t pivot, uint64_t key) {
    return (items[i].key < key) | ((items[i].key == key) & (i < pivot));
}

/* The median of three items. They are chosen by a fixed generator, so that no usual pattern of keys is slow.
 */
static int64_t choose_pivot(const candidates *left, uint64_t *seed) {
    int64_t picks[3];
    for (int i = 0; i < 3; i++) {
        *seed = *seed * UINT64_C(6364136223846793005) + 1;
        picks[i] = (int64_t)((*seed >> 16) % (uint64_t)left->count);
    }
    uint64_t a = left->at[picks[0]].key, b = left->at[picks[1]].key, c = left->at[picks[2]].key;
    return (a < b) != (a < c) ? picks[0] : (b < a) != (b < c) ? picks[1] : picks[2];
}

/* Keeps the side of the pivot that holds all the `wanted` ranks, if one does. */
static void narrow(candidates *left, int64_t wanted, int64_t pivot) {
    uint64_t key = left->at[pivot].key;
    int64_t before = 0, kept = 0;
    for (int64_t i = 0; i < left->count; i++)
        before += precedes(left->at, i, pivot, key);
    int64_t keeps_earlier = left->first + wanted <= before;
    if (!keeps_earlier && left->first < before)
        return;
    for (int64_t i = 0; i < left->count; i++) { /* with no branch, which could not be predicted */
        int64_t stays = precedes(left->at, i, pivot, key) == keeps_earlier;
        left->at[kept] = left->at[i];
        kept += stays;
    }
    left->count = kept;
    left->first -= keeps_earlier ? 0 : before;
}

/* Quickselect, until few enough are left to sort. If its pivots are bad for too long, it sorts them all the
 * same, so no input takes more than n log n. */
static const item *select_items(candidates left, item *spare, int64_t wanted) {
    enum { MOST_PASSES = 12 }; /* over the whole row */
    uint64_t seed = 1;
    for (int64_t budget = MOST_PASSES * left.count; left.count > 2 * wanted + RUN_LENGTH && budget > 0;) {
        budget -= left.count;
        narrow(&left, wanted, choose_pivot(&left, &seed));
    }
    return sort_items(left.at, spare, left.count) + left.first;
}

int64_t sorted_order_scratch(const routine_sizes *sizes) {
    return 2 * sizes->columns * (int64_t)(sizeof(item) / 8);
}

static uint64_t key_at(const routine_sizes *sizes, const void *keys, int64_t at) {
    uint64_t key =
        sizes->is_f64 ? key_of_real(((const double *)keys)[at]) : ((const uint64_t *)keys)[at] ^ SIGN_BIT;
    return sizes->option ? ~key : key;
}

/* Reads those items of a row that may be among its `needed` first, and returns their number. If few are
 * needed, it drops the worse half whenever it holds twice as many. From then on, most keys lose to the worst
 * that was kept, and cost one comparison. */
static int64_t read_candidates(item *items, void *const *data, int64_t row, int64_t needed) {
    enum { FEW = 16 }; /* as a share of the row */
    const routine_sizes sizes = *(const routine_sizes *)data[0];
    const void *keys = data[1];
    int64_t length = sizes.columns, count = 0;
    int64_t room = needed > 0 && needed < length / FEW ? 2 * needed : -1;
    uint64_t worst = UINT64_MAX;
    for (int64_t i = 0; i < length; i++) {
        uint64_t key = key_at(&sizes, keys, row * length + i);
        if (key > worst)
            continue;
        items[count++] = (item){key, i};
        if (count == room) {
            memmove(items, sort_items(items, items + length, count), (size_t)needed * sizeof *items);
            count = needed;
            worst = items[needed - 1].key;
        }
    }
    return count;
}

static void order_rows(void *const *data, int64_t first, int64_t wanted) {
    const routine_sizes *sizes = data[0];
    int64_t *order = data[2];
    item *items = data[3];
    for (int64_t row = 0; row < sizes->count; row++) {
        candidates left = {items, read_candidates(items, data, row, first + wanted), first};
        const item *sorted = select_items(left, items + sizes->columns, wanted);
        for (int64_t i = 0; i < wanted; i++)
            order[row * wanted + i] = sorted[i].position;
    }
}

void routine_sorted_order(void *const *data) {
    const routine_sizes *sizes = data[0];
    order_rows(data, 0, sizes->columns);
}

void routine_selected_order(void *const *data) {
    const selection_sizes *sizes = data[0];
    order_rows(data, sizes->first, sizes->count);
}
