/* Writes the table of runtime/padding.h. */
#include "passes/analysis/liveness.h"
#include "passes/sizes/passes.h"
#include "runtime/memory.h"
#include "runtime/table.h"
#include "trace/print.h"

#include <string.h>

typedef struct writer {
    VECTOR(padding_formula) formulas;
    VECTOR(padding_guard) guards;
    VECTOR(padding_port) ports;
    VECTOR(padding_dim) dims;
    text messages;
    table places; /* of each size among the formulas, plus one */
    int64_t port_bytes;
} writer;

static int64_t formula_for(writer *w, int64_t size) {
    intptr_t known = (intptr_t)table_find(&w->places, &size, sizeof size);
    if (known)
        return known - 1;
    padding_formula added = {PADDING_NUMBER, size};
    if (size_is_named(size)) {
        size_formula f = size_formula_of(size);
        added = (padding_formula){f.operation, f.a};
        if (f.operation != SIZE_VARIABLE)
            added.a = formula_for(w, f.a), added.b = formula_for(w, f.b);
    }
    PUSH(w->formulas, added);
    *table_insert(&w->places, &size, sizeof size) = (void *)(intptr_t)w->formulas.count;
    return w->formulas.count - 1;
}

static void add_guard(writer *w, int64_t size, bool is_nonzero, const char *message) {
    padding_guard added = {formula_for(w, size), is_nonzero, (int64_t)w->messages.count};
    PUSH(w->guards, added);
    append(&w->messages, "%s%c", message, 0);
}

/* The trace itself checks what it measures. */
static void add_guards(writer *w, const size_scope *scope) {
    EACH (named, *scope) {
        if (named->is_measured)
            continue;
        const char *message = format("the size `%s` must be from %lld to %lld", size_text(named->size),
                                     (long long)named->least, (long long)named->bound);
        add_guard(w, size_sub(named->size, named->least), false, message);
        add_guard(w, size_sub(named->bound, named->size), false, message);
    }
    for (const size_guard *guard = scope->guards; guard < scope->guards + scope->guard_count; guard++)
        if (!guard->is_measured)
            add_guard(w, guard->size, guard->is_nonzero, guard_message(guard));
}

/* The two sides of an argument. The padded side has one more dim if it holds the parts of complex numbers. */
typedef struct sides {
    const value *actual, *padded;
    shape actual_strides, padded_strides;
} sides;

static void add_port(writer *w, int argument, sides s, bool is_read, bool is_written) {
    shape sizes = s.actual->shape;
    if (!shape_has_names(sizes))
        return;
    int64_t unit = dtype_size(s.padded->dtype);
    PUSH(w->ports, (padding_port){argument, w->port_bytes, dtype_size(s.actual->dtype), w->dims.count,
                                  sizes.rank, is_read, is_written});
    w->port_bytes += round_up(shape_count(s.padded->shape) * unit, MEMORY_ALIGNMENT);
    int first = w->dims.count;
    for (int dim = 0; dim < sizes.rank; dim++) {
        padding_dim added = {formula_for(w, sizes.at[dim]), formula_for(w, s.actual_strides.at[dim]),
                             s.padded_strides.at[dim] * unit};
        int place = w->dims.count;
        PUSH(w->dims, added);
        for (; place > first && w->dims.at[place - 1].pitch < added.pitch; place--)
            w->dims.at[place] = w->dims.at[place - 1];
        w->dims.at[place] = added;
    }
}

static char *put_list(char *next, const void *items, size_t bytes) {
    return bytes ? (char *)memcpy(next, items, bytes) + bytes : next;
}

const padding *plan_padding(const trace *functional, const trace *padded) {
    writer w = {0};
    add_guards(&w, current_sizes);
    int count = functional->parameters.count;
    const bool *is_live = find_live(padded).values;
    for (int i = 0; i < count; i++) {
        const parameter *actual = &functional->parameters.at[i], *inner = &padded->parameters.at[i];
        add_port(&w, i, (sides){actual->value, inner->value, actual->strides, inner->strides},
                 is_live[inner->value->id], inner->final);
    }
    for (int i = 0; i < functional->results.count; i++) {
        const result *actual = &functional->results.at[i], *inner = &padded->results.at[i];
        add_port(&w, count + i, (sides){actual->value, inner->value, actual->strides, inner->strides}, false,
                 true);
    }

    padding head = {.formula_count = w.formulas.count,
                    .guard_count = w.guards.count,
                    .port_count = w.ports.count,
                    .dim_count = w.dims.count,
                    .size_count = current_sizes->count,
                    .measures = padded->parameters.at[count].final != NULL,
                    .parameter_count = count,
                    .argument_count = count + functional->results.count};
    head.sizes_at = round_up(head.formula_count * (int64_t)sizeof(int64_t), MEMORY_ALIGNMENT);
    head.arguments_at =
        head.sizes_at + round_up(head.size_count * (int64_t)sizeof(int64_t), MEMORY_ALIGNMENT);
    int64_t ports_at =
        head.arguments_at + round_up((head.argument_count + 1) * (int64_t)sizeof(void *), MEMORY_ALIGNMENT);
    head.workspace_bytes = ports_at + w.port_bytes;
    EACH (port, w.ports)
        port->offset += ports_at;

#define BYTES(list) ((size_t)(list).count * sizeof *(list).at)
    head.table_bytes = (int64_t)(sizeof head + BYTES(w.formulas) + BYTES(w.guards) + BYTES(w.ports) +
                                 BYTES(w.dims) + BYTES(w.messages));
    padding *written = arena_allocate(1, (size_t)head.table_bytes);
    char *next = put_list((char *)written, &head, sizeof head);
    next = put_list(next, w.formulas.at, BYTES(w.formulas));
    next = put_list(next, w.guards.at, BYTES(w.guards));
    next = put_list(next, w.ports.at, BYTES(w.ports));
    next = put_list(next, w.dims.at, BYTES(w.dims));
    put_list(next, w.messages.at, BYTES(w.messages));
    return written;
}
