/* Verifies the buffers' offsets. Dependences are tracked by buffer, so they mean nothing unless two buffers
 * that are live at the same time lie apart. */
#include "passes/kernels/verify/calls.h"

#include <stdlib.h>
#include <string.h>

/* Time counts waves in shared memory and turns in scratch memory. For literals it stands still. */
typedef struct occupant {
    const buffer *buffer;
    int first, last;
} occupant;

typedef VECTOR(occupant) occupant_list;

static int64_t end_of(const buffer *b) {
    return b->offset + buffer_bytes(b);
}

static int by_first_use(const void *a, const void *b) {
    return ((const occupant *)a)->first - ((const occupant *)b)->first;
}

static occupant_list list_occupants(const verifier *v, buffer_kind kind) {
    occupant_list found = {0};
    int *places = NEW(int, v->plan->program->buffers.count); // by buffer: its place in the list, plus one
    EACH (c, v->calls) {
        int time = kind == BUFFER_SHARED ? c->wave : kind == BUFFER_SCRATCH ? c->turn : 0;
        EACH (a, c->nest->accesses) {
            if (!a->buffer || a->buffer->kind != kind || a->buffer->count == 0)
                continue;
            if (!places[a->buffer->id]) {
                PUSH(found, (occupant){a->buffer, time, time});
                places[a->buffer->id] = found.count;
            }
            occupant *o = &found.at[places[a->buffer->id] - 1];
            o->last = (int)max_i64(
                o->last, a->buffer->precedes_updates ? max_i64(time, v->plan->schedule.checked_wave) : time);
        }
    }
    if (found.count)
        qsort(found.at, (size_t)found.count, sizeof *found.at, by_first_use);
    return found;
}

/* `placed` has the latest occupant of each stretch of memory, by address. Those that `next` displaces must be
 * done with it. */
static void move_in(const verifier *v, occupant_list *placed, occupant next) {
    int end = placed->count;
    while (end > 0 && placed->at[end - 1].buffer->offset >= end_of(next.buffer))
        end--;
    int start = end;
    for (; start > 0 && end_of(placed->at[start - 1].buffer) > next.buffer->offset; start--)
        VERIFY(v, placed->at[start - 1].last < next.first, "%s and %s overlap in memory while both are live",
               buffer_text(placed->at[start - 1].buffer), buffer_text(next.buffer));
    int later = placed->count - end;
    PUSH(*placed, next); // for the room
    memmove(&placed->at[start + 1], &placed->at[end], (size_t)later * sizeof *placed->at);
    placed->at[start] = next;
    placed->count = start + 1 + later;
}

static void verify_heap(const verifier *v, buffer_kind kind, int64_t size) {
    occupant_list occupants = list_occupants(v, kind), placed = {0};
    EACH (o, occupants) {
        const buffer *b = o->buffer;
        VERIFY(v, b->offset >= 0 && b->offset % dtype_size(b->dtype) == 0 && end_of(b) <= size,
               "%s is misaligned, or outside its %lld bytes of memory", buffer_text(b), (long long)size);
        move_in(v, &placed, *o);
    }
}

void verify_placement(const verifier *v) {
    verify_heap(v, BUFFER_LITERAL, v->plan->schedule.literal_bytes);
    verify_heap(v, BUFFER_SHARED, v->plan->schedule.shared_bytes);
    verify_heap(v, BUFFER_SCRATCH, v->plan->schedule.scratch_bytes);
}
