/* The operations that formulas of sizes are made of. Compiled libraries evaluate them too. */
#pragma once

#include <stdint.h>

typedef enum size_operation { SIZE_VARIABLE, SIZE_ADD, SIZE_MUL, SIZE_DIV, SIZE_MIN } size_operation;

/* On plain numbers. It never fails: it wraps, and gives 0 for a division by 0. A quotient is rounded down. */
static inline int64_t size_compute(size_operation operation, int64_t a, int64_t b) {
    switch (operation) {
    case SIZE_ADD: return (int64_t)((uint64_t)a + (uint64_t)b);
    case SIZE_MUL: return (int64_t)((uint64_t)a * (uint64_t)b);
    case SIZE_DIV:
        return b == 0 ? 0 : b == -1 ? (int64_t)-(uint64_t)a : a / b - (a % b != 0 && (a < 0) != (b < 0));
    default: return a < b ? a : b;
    }
}
