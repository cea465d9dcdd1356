/* Gives each buffer its offset. It goes through the starts and ends of their lifetimes in order, and does
 * what malloc and free would. There are three heaps: the literals, the shared memory and one thread's
 * scratch.
 *
 * A shared buffer lives from the first wave that touches it to the last. Within a wave nothing is ordered, so
 * memory that one frees is used again only in the next. A scratch buffer belongs to one task at a time, so it
 * lives only from one nest of its kernel to another.
 *
 * That order reuses what is still in the cache, but leaves gaps. So a program that computes values twice to
 * save memory has its shared buffers placed again, the largest first, if that takes less. */
#include "passes/kernels/passes.h"
#include "passes/kernels/plan/heap.h"

#include <stdlib.h>

/* A buffer's first or last use. */
typedef struct event {
    buffer *buffer;
    int64_t time;
    bool ends;
} event;

/* Whole lines, so that threads that write different buffers never share one. */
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

static bool is_argument(const buffer *b) {
    return b->kind == BUFFER_PARAMETER || b->kind == BUFFER_RESULT;
}

/* The wave after which the checks are read, or -1. */
static int last_wave_before_updates(const plan *p) {
    int wave = -1;
    EACH (k, p->kernels)
        EACH (n, k->untiled)
            wave = nest_precedes_updates(*n) ? k->wave : wave;
    return wave;
}

typedef struct lifetime {
    bool is_used;
    int64_t start, end;
} lifetime;

static void extend(lifetime *life, int64_t time) {
    *life = (lifetime){true, life->is_used ? min_i64(life->start, time) : time, max_i64(life->end, time)};
}

/* By buffer. Times in scratch memory count nests, and go on from one kernel to the next. */
static const lifetime *measure_lifetimes(const plan *p) {
    lifetime *lifetimes = NEW(lifetime, p->program->buffers.count);
    int64_t nests_before = 0;
    EACH (j, p->jobs) {
        if (j > p->jobs.at && j[-1].kernel != j->kernel)
            nests_before += j[-1].kernel->nests.count;
        EACH (s, j->steps) {
            for (int i = 0; s->call && i < s->call->accesses.count; i++) {
                const buffer *b = s->call->accesses.at[i].buffer;
                if (!b || is_argument(b))
                    continue;
                extend(&lifetimes[b->id],
                       b->kind == BUFFER_SCRATCH ? nests_before + s->nest_number : j->kernel->wave);
                if (b->precedes_updates) // a check's outcome must last until it is read
                    extend(&lifetimes[b->id], p->schedule.checked_wave);
            }
        }
    }
    return lifetimes;
}

typedef struct tenant {
    buffer *buffer;
    lifetime life;
    int64_t offset;
} tenant;

static int largest_first(const void *a, const void *b) {
    const buffer *first = ((const tenant *)a)->buffer, *second = ((const tenant *)b)->buffer;
    int64_t difference = padded_bytes(second) - padded_bytes(first);
    return difference ? (difference < 0 ? -1 : 1) : first->id - second->id;
}

/* Gives the last of the `count` the lowest offset that is free for all of its life. The others are in order
 * of their offsets, and it takes its place among them. Gives the byte after it. */
static int64_t place_last(tenant *tenants, int count) {
    tenant *last = &tenants[count - 1], added = *last;
    int64_t bytes = padded_bytes(added.buffer);
    for (const tenant *t = tenants; t < last && t->offset < added.offset + bytes; t++)
        if (t->life.start <= added.life.end && added.life.start <= t->life.end)
            added.offset = max_i64(added.offset, t->offset + padded_bytes(t->buffer));
    for (; last > tenants && last[-1].offset > added.offset; last--)
        last[0] = last[-1];
    *last = added;
    return added.offset + bytes;
}

static bool repeats_work(const plan *p) {
    EACH (k, p->kernels)
        EACH (n, k->untiled)
            if (nest_is_repeated(*n))
                return true;
    return false;
}

static void tighten_shared_memory(plan *p, const lifetime *lifetimes) {
    enum { MOST_TENANTS = 10000 }; // the time is quadratic
    VECTOR(tenant) tenants = {0};
    EACH (b, p->program->buffers)
        if ((*b)->kind == BUFFER_SHARED && lifetimes[(*b)->id].is_used)
            PUSH(tenants, (tenant){*b, lifetimes[(*b)->id]});
    if (!tenants.count || tenants.count > MOST_TENANTS)
        return;
    qsort(tenants.at, (size_t)tenants.count, sizeof(tenant), largest_first);
    int64_t size = 0;
    for (int count = 1; count <= tenants.count && size < p->schedule.shared_bytes; count++)
        size = max_i64(size, place_last(tenants.at, count));
    if (size >= p->schedule.shared_bytes)
        return;
    p->schedule.shared_bytes = size;
    EACH (t, tenants)
        t->buffer->offset = t->offset;
}

void plan_memory(plan *p) {
    p->schedule.checked_wave = last_wave_before_updates(p);
    const lifetime *lifetimes = measure_lifetimes(p);
    event *events = NEW(event, 2 * p->program->buffers.count);
    size_t count = 0;
    EACH (b, p->program->buffers) {
        lifetime life = lifetimes[(*b)->id];
        (*b)->offset = is_argument(*b) ? 0 : -1;
        if (life.is_used)
            events[count++] = (event){*b, life.start, false};
        if (life.is_used && (*b)->kind != BUFFER_LITERAL) // a literal is needed again by the next call
            events[count++] = (event){*b, life.end, true};
    }
    qsort(events, count, sizeof *events, by_time);

    heap heaps[BUFFER_SCRATCH + 1] = {0}; // by kind
    for (const event *e = events; e < events + count; e++) {
        buffer *b = e->buffer;
        if (e->ends)
            heap_give(&heaps[b->kind], (gap){b->offset, b->offset + padded_bytes(b)});
        else
            b->offset = heap_take(&heaps[b->kind], padded_bytes(b));
    }
    p->schedule.literal_bytes = heaps[BUFFER_LITERAL].size;
    p->schedule.shared_bytes = heaps[BUFFER_SHARED].size;
    p->schedule.scratch_bytes = heaps[BUFFER_SCRATCH].size;
    if (repeats_work(p))
        tighten_shared_memory(p, lifetimes);
    p->memory_is_planned = true;
}
