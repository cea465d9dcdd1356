/* The counter-based generator behind every random op: element number `counter` of the stream `key`.
 *
 * It is SplitMix64 (Steele, Lea and Flood, "Fast splittable pseudorandom number generators", 2014) with
 * David Stafford's Mix13 finalizer. A stream is a Weyl sequence that starts at the key, so any element
 * costs three multiplications and needs no state. Keys must themselves be well mixed: make each one as
 * random_bits(seed, number of the draw). */
#pragma once

#include <stdint.h>

#define RANDOM_INCREMENT UINT64_C(0x9e3779b97f4a7c15)
#define RANDOM_MULTIPLIER_1 UINT64_C(0xbf58476d1ce4e5b9)
#define RANDOM_MULTIPLIER_2 UINT64_C(0x94d049bb133111eb)

static inline uint64_t random_bits(uint64_t key, uint64_t counter) {
    uint64_t bits = key + (counter + 1) * RANDOM_INCREMENT;
    bits = (bits ^ bits >> 30) * RANDOM_MULTIPLIER_1;
    bits = (bits ^ bits >> 27) * RANDOM_MULTIPLIER_2;
    return bits ^ bits >> 31;
}

/* That element as a number in [0, 1). */
static inline double random_unit(uint64_t key, uint64_t counter) {
    return (double)(random_bits(key, counter) >> 11) * 0x1p-53;
}
