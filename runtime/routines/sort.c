/* A stable argsort. Keys become unsigned integers in the wanted order, so one merge sort serves them all. */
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

int64_t sorted_order_scratch(const routine_sizes *sizes) {
    return 2 * sizes->columns * (int64_t)(sizeof(item) / 8);
}

void routine_sorted_order(void *const *data) {
    const routine_sizes *sizes = data[0];
    const double *reals = data[1];
    const int64_t *integers = data[1];
    int64_t *order = data[2], length = sizes->columns;
    item *items = data[3];
    for (int64_t start = 0; start < sizes->count * length; start += length) {
        for (int64_t i = 0; i < length; i++) {
            uint64_t key =
                sizes->is_f64 ? key_of_real(reals[start + i]) : (uint64_t)integers[start + i] ^ SIGN_BIT;
            items[i] = (item){sizes->option ? ~key : key, i};
        }
        const item *sorted = sort_items(items, items + length, length);
        for (int64_t i = 0; i < length; i++)
            order[start + i] = sorted[i].position;
    }
}
