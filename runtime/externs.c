#include "runtime/externs.h"

#include "runtime/arena.h"
#include "runtime/memory.h"

#include <stdatomic.h>
#include <string.h>

/* Entries are only ever put in front, so a call that is running reads the list with no lock. */
static const extern_entry *_Atomic newest;

const extern_entry *extern_find(const char *name) {
    const extern_entry *each = newest;
    while (each && strcmp(each->name, name) != 0)
        each = each->next;
    return each;
}

static bool is_same(const extern_entry *a, const extern_entry *b) {
    return a->function == b->function && a->closure == b->closure && a->context == b->context &&
           a->backward == b->backward;
}

/* One block, which holds its names too. */
static extern_entry *lasting_copy(extern_entry model) {
    size_t name_bytes = strlen(model.name) + 1, symbol_bytes = model.symbol ? strlen(model.symbol) + 1 : 0;
    extern_entry *made = memory_allocate(sizeof model + name_bytes + symbol_bytes);
    propagate(made ? FG_OK : FG_ERROR_MEMORY);
    char *letters = (char *)(made + 1);
    *made = model;
    made->name = memcpy(letters, model.name, name_bytes);
    made->symbol = model.symbol ? memcpy(letters + name_bytes, model.symbol, symbol_bytes) : NULL;
    return made;
}

const extern_entry *extern_add(extern_entry wanted) {
    const char *stem = wanted.name;
    for (int number = 1;;) {
        wanted.next = newest;
        wanted.name = number == 1 ? stem : format("%s#%d", stem, number);
        const extern_entry *found = extern_find(wanted.name);
        if (found && is_same(found, &wanted))
            return found;
        if (found) {
            number++;
            continue;
        }
        extern_entry *made = lasting_copy(wanted);
        if (atomic_compare_exchange_strong(&newest, &wanted.next, made))
            return made;
        memory_free(made); // another thread has added one, which may have this name
    }
}

int call_extern_named(const char *name, const fg_array *inputs, const fg_array *results) {
    const extern_entry *called = extern_find(name); // the op has checked that there is one
    return called->function ? called->function(inputs, results)
                            : called->closure(called->context, inputs, results);
}
