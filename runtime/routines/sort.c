/* A stable argsort of integers, whole or in part, in linear time.
 *
 * Everything here works on a list of positions in one row of keys. Selecting thins the list and keeps it
 * ascending, and the sort is stable, so equal keys end in the order of their positions. */
#include "routines.h"

#include <string.h>

enum {
    DIGIT_BITS = 8,
    DIGITS = 1 << DIGIT_BITS,
    WIDE_DIGIT_BITS = 11, /* for a list that is long enough to pay for the larger table of counts */
    LONG_LIST = 1 << 13,
    PREFIX_DIGITS = 3, /* by which one round sorts; they tell most keys apart */
    SHORT_LIST = 32,   /* up to here, comparing all pairs is quicker than counting digits */
    GROUP = 16,        /* neighbours in a row that are passed over together */
};

typedef struct list {
    const int64_t *keys;
    uint64_t *positions, *spare; /* both have room for `count` */
    int64_t count;
} list;

/* Where a list's keys lie. Their distances from the least are below 2 to the power of `bits`. */
typedef struct spread {
    uint64_t least;
    int bits;
} spread;

static int bits_of(uint64_t number) {
    return number ? 64 - __builtin_clzll(number) : 0;
}

static spread spread_of(list l) {
    int64_t least = INT64_MAX, most = INT64_MIN;
    for (int64_t i = 0; i < l.count; i++) {
        int64_t key = l.keys[l.positions[i]];
        least = key < least ? key : least;
        most = key > most ? key : most;
    }
    return (spread){(uint64_t)least, bits_of((uint64_t)most - (uint64_t)least)};
}

/* The leading `bits` of a key's distance from the least, or all of it if it has no more. */
static uint64_t prefix_of(int64_t key, spread s, int bits) {
    return ((uint64_t)key - s.least) >> (s.bits > bits ? s.bits - bits : 0);
}

/* Sorting. */

/* A key's place is the number of those that come before it. Counting takes no branch on the keys, which could
 * not be predicted. */
static void sort_short_list(list l) {
    int64_t keys[SHORT_LIST], places[SHORT_LIST];
    for (int64_t i = 0; i < l.count; i++)
        keys[i] = l.keys[l.positions[i]];
    for (int64_t i = 0; i < l.count; i++) {
        int64_t place = 0;
        for (int64_t earlier = 0; earlier < i; earlier++)
            place += keys[earlier] <= keys[i];
        for (int64_t later = i + 1; later < l.count; later++)
            place += keys[later] < keys[i];
        places[i] = place;
        l.spare[i] = l.positions[i];
    }
    for (int64_t i = 0; i < l.count; i++)
        l.positions[places[i]] = l.spare[i];
}

/* A stable sort by the digit of `width` bits that starts at bit `shift`. */
static void sort_by_digit(uint64_t *to, const uint64_t *from, int64_t count, int shift, int width) {
    enum { BATCH = 4 };
    uint64_t mask = (UINT64_C(1) << width) - 1;
    int64_t next[(1 << WIDE_DIGIT_BITS) + 1], i = 0;
    memset(next, 0, (mask + 2) * sizeof *next);
    for (int64_t counted = 0; counted < count; counted++)
        next[(from[counted] >> shift & mask) + 1]++;
    for (uint64_t digit = 1; digit <= mask; digit++)
        next[digit] += next[digit - 1];

    // A load may have to wait for the addresses of earlier stores, so several places are found before any is
    // used.
    for (; i + BATCH <= count; i += BATCH) {
        uint64_t words[BATCH] = {from[i], from[i + 1], from[i + 2], from[i + 3]};
        int64_t places[BATCH];
#pragma GCC unroll 4
        for (int k = 0; k < BATCH; k++)
            places[k] = next[words[k] >> shift & mask]++;
#pragma GCC unroll 4
        for (int k = 0; k < BATCH; k++)
            to[places[k]] = words[k];
    }
    for (; i < count; i++)
        to[next[from[i] >> shift & mask]++] = from[i];
}

/* A radix sort of words that hold a key's prefix above its position. Keys that share a prefix are then sorted
 * in the same way. Their spread is smaller by the prefix's bits, so this recurses only a few times. */
static void sort_list(list l) {
    if (l.count <= SHORT_LIST) {
        sort_short_list(l);
        return;
    }
    spread s = spread_of(l);
    int width = l.count > LONG_LIST ? WIDE_DIGIT_BITS : DIGIT_BITS, low = bits_of(l.positions[l.count - 1]);
    int bits = low + PREFIX_DIGITS * width <= 64 ? PREFIX_DIGITS * width : 64 - low;
    uint64_t *words = l.positions, *other = l.spare;
    for (int64_t i = 0; i < l.count; i++)
        words[i] |= prefix_of(l.keys[words[i]], s, bits) << low;
    for (int sorted = 0; sorted < bits && sorted < s.bits; sorted += width) {
        sort_by_digit(other, words, l.count, low + sorted, width);
        uint64_t *emptied = words;
        words = other;
        other = emptied;
    }
    for (int64_t start = 0, end = 0; start < l.count; start = end) {
        uint64_t prefix = words[start] >> low;
        for (; end < l.count && words[end] >> low == prefix; end++)
            l.positions[end] = words[end] ^ prefix << low;
        if (s.bits > bits && end - start > 1)
            sort_list((list){l.keys, l.positions + start, l.spare + start, end - start});
    }
}

/* Selecting. */

/* Keeps the keys whose leading digits are those of the ranks `first` to `first + wanted - 1`. Returns how
 * many smaller ones it dropped. */
static int64_t keep_digits_of_ranks(list *l, int64_t first, int64_t wanted) {
    const list all = *l;
    spread s = spread_of(all);
    int64_t counts[DIGITS] = {0}, dropped = 0, kept = 0;
    for (int64_t i = 0; i < all.count; i++)
        counts[prefix_of(all.keys[all.positions[i]], s, DIGIT_BITS)]++;
    uint64_t lowest = 0, digits = 0;
    while (dropped + counts[lowest] <= first)
        dropped += counts[lowest++];
    for (int64_t reached = dropped; reached < first + wanted;)
        reached += counts[lowest + digits++];
    for (int64_t i = 0; i < all.count; i++) {
        uint64_t position = all.positions[kept] = all.positions[i];
        kept += prefix_of(all.keys[position], s, DIGIT_BITS) - lowest < digits;
    }
    l->count = kept;
    return dropped;
}

/* Gives the positions of those ranks, in order. Thinning stalls if many keys are equal, and is given up
 * after a pass for each digit. */
static const uint64_t *select_from_list(list l, int64_t first, int64_t wanted) {
    for (int pass = 0; pass < 64 / DIGIT_BITS && l.count > SHORT_LIST && l.count > 2 * wanted; pass++) {
        int64_t before = l.count;
        first -= keep_digits_of_ranks(&l, first, wanted);
        if (l.count == before)
            break;
    }
    sort_list(l);
    return l.positions + first;
}

static list list_all(list l) {
    for (int64_t i = 0; i < l.count; i++)
        l.positions[i] = (uint64_t)i;
    return l;
}

static int64_t least_of_group(const int64_t *keys) {
    int64_t least = keys[0];
#pragma GCC unroll 16
    for (int i = 1; i < GROUP; i++)
        least = keys[i] < least ? keys[i] : least;
    return least;
}

static void list_up_to(list *l, int64_t bound, int64_t start, int64_t end) {
    int64_t count = l->count;
    for (int64_t position = start; position < end; position++) {
        l->positions[count] = (uint64_t)position;
        count += l->keys[position] <= bound;
    }
    l->count = count;
}

/* Lists little more than the `needed` first keys of a whole row. If that many groups each have a key up to
 * some bound, none above it is needed, and most groups need no second look. */
static list list_few(list row, int64_t needed) {
    int64_t groups = row.count / GROUP, *leasts = (int64_t *)row.spare;
    for (int64_t group = 0; group < groups; group++)
        leasts[group] = least_of_group(row.keys + group * GROUP);
    list of_groups = list_all((list){leasts, row.positions, row.spare + groups, groups});
    int64_t bound = leasts[*select_from_list(of_groups, needed - 1, 1)];

    list few = {row.keys, row.positions, row.spare};
    int64_t limit = bound;
    for (int64_t group = 0; group < groups; group++) {
        if (leasts[group] > limit)
            continue;
        list_up_to(&few, limit, group * GROUP, (group + 1) * GROUP);
        if (few.count >= needed &&
            bound > INT64_MIN) // from here on, a key that equals the bound comes too late
            limit = bound - 1;
    }
    list_up_to(&few, limit, groups * GROUP, row.count);
    return few;
}

void routine_order(void *const *data) {
    const order_sizes *sizes = data[0];
    uint64_t *scratch = data[3];
    list row = {data[1], scratch, scratch + sizes->length, sizes->length};
    int64_t needed = sizes->first + sizes->count;
    list candidates = 2 * needed <= row.count / GROUP ? list_few(row, needed) : list_all(row);
    memcpy(data[2], select_from_list(candidates, sizes->first, sizes->count),
           (size_t)sizes->count * sizeof(int64_t));
}
