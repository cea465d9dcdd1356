/* Plans memory with a linear scan over lifetimes. A shared buffer lives from one wave to another, and a
 * scratch buffer from one nest of its kernel to another. */
#include "passes/kernels/steps.h"
#include "passes/kernels/tuning.h"

#include <stdlib.h>
#include <string.h>

/* A buffer's first or last use. */
typedef struct event {
    buffer *buffer;
    int64_t time;
    bool ends;
} event;

typedef struct gap {
    int64_t start, end;
} gap;

typedef struct heap {
    VECTOR(gap) gaps; /* in order of address */
    int64_t size;
} heap;

static void remove_gap(heap *h, gap *g) {
    memmove(g, g + 1, (size_t)(h->gaps.at + --h->gaps.count - g) * sizeof *g);
}

/* The smallest gap that fits, or else the end of the heap. */
static int64_t heap_take(heap *h, int64_t bytes) {
    gap *best = NULL;
    EACH (g, h->gaps)
        if (g->end - g->start >= bytes && (!best || g->end - g->start < best->end - best->start))
            best = g;
    if (!best && h->gaps.count && h->gaps.at[h->gaps.count - 1].end == h->size)
        best = &h->gaps.at[h->gaps.count - 1];
    int64_t start = best ? best->start : h->size;
    REQUIRE(bytes < INT64_MAX / 2 - start, FG_ERROR_LIMIT,
            "the program needs more memory than can be addressed");
    h->size = max_i64(h->size, start + bytes);
    if (best && (best->start += bytes) >= best->end)
        remove_gap(h, best);
    return start;
}

static void heap_give(heap *h, gap freed) {
    PUSH(h->gaps, freed);
    gap *g = &h->gaps.at[h->gaps.count - 1];
    for (; g > h->gaps.at && g[-1].start > freed.start; g--)
        g[0] = g[-1];
    *g = freed;
    if (g + 1 < h->gaps.at + h->gaps.count && g[1].start == g->end) {
        g->end = g[1].end;
        remove_gap(h, g + 1);
    }
    if (g > h->gaps.at && g[-1].end == g->start) {
        g[-1].end = g->end;
        remove_gap(h, g);
    }
}

static int64_t padded_bytes(const buffer *b) {
    return round_up(max_i64(buffer_bytes(b), 1), CACHE_LINE);
}

/* At one time, buffers start before any ends, and the large ones first. */
static int by_time(const void *a, const void *b) {
    const event *first = a, *second = b;
    int64_t keys[] = {first->time - second->time, first->ends - second->ends,
                      padded_bytes(second->buffer) - padded_bytes(first->buffer),
                      first->buffer->id - second->buffer->id};
    for (int i = 0; i < LENGTH(keys); i++)
        if (keys[i])
            return keys[i] < 0 ? -1 : 1;
    return 0;
}

/* Two events a buffer, by id; those of a buffer that is never used have no `buffer`. */
static event *list_events(const loop_program *program, const job_list *jobs, int checked_wave) {
    event *events = NEW(event, 2 * program->buffers.count);
    int64_t base = 0; // times in scratch memory go on from one kernel to the next
    EACH (j, *jobs) {
        base += j > jobs->at && j[-1].kernel != j->kernel ? j[-1].kernel->nests.count : 0;
        EACH (s, j->steps) {
            for (int i = 0; s->call && i < s->call->accesses.count; i++) {
                buffer *b = s->call->accesses.at[i].buffer;
                if (!b)
                    continue;
                event *start = &events[(ptrdiff_t)2 * b->id], *end = start + 1;
                int64_t time = b->kind == BUFFER_SCRATCH ? base + s->time : j->kernel->wave;
                *start = (event){b, start->buffer ? min_i64(start->time, time) : time, false};
                *end = (event){b, max_i64(end->time, b->pinned ? max_i64(time, checked_wave) : time), true};
            }
        }
    }
    return events;
}

void plan_memory(loop_program *program, const job_list *jobs, schedule *planned) {
    event *events = list_events(program, jobs, planned->checked_wave);
    size_t count = 0;
    EACH (b, program->buffers)
        (*b)->offset = (*b)->kind >= BUFFER_LITERAL ? -1 : 0;
    for (int i = 0; i < 2 * program->buffers.count; i++)
        if (events[i].buffer && events[i].buffer->kind >= BUFFER_LITERAL)
            events[count++] = events[i];
    qsort(events, count, sizeof *events, by_time);

    heap heaps[BUFFER_SCRATCH + 1] = {0};
    for (const event *e = events; e < events + count; e++) {
        buffer *b = e->buffer;
        if (!e->ends)
            b->offset = heap_take(&heaps[b->kind], padded_bytes(b));
        else if (b->kind != BUFFER_LITERAL)
            heap_give(&heaps[b->kind], (gap){b->offset, b->offset + padded_bytes(b)});
    }
    planned->literal_bytes = heaps[BUFFER_LITERAL].size;
    planned->shared_bytes = heaps[BUFFER_SHARED].size;
    planned->scratch_bytes = heaps[BUFFER_SCRATCH].size;
}
