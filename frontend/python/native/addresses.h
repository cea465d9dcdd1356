/* A set of objects by their addresses, for one call. It is never more than half full. */
#pragma once

#include "runtime/recycle.h"

#include <Python.h>
#include <stdbool.h>

typedef struct address_set {
    const void **entries; /* NULL if there was no memory; give them back to recycle_give */
    size_t mask;
} address_set;

static inline address_set address_set_for(size_t most) {
    size_t capacity = 2;
    while (capacity < 2 * most)
        capacity *= 2;
    return (address_set){recycle_take_zeroed(capacity * sizeof(void *)), capacity - 1};
}

static inline bool add_if_new(address_set *met, const void *address) {
    size_t position = (uintptr_t)address / sizeof(PyObject) & met->mask;
    while (met->entries[position] && met->entries[position] != address)
        position = (position + 1) & met->mask;
    bool is_new = !met->entries[position];
    met->entries[position] = address;
    return is_new;
}
