/* Finds the memory that a call will probably not have in its core's cache, for the products before it to
 * fetch. Products leave the memory system idle, so that is nearly free. Memory is cold if the job has not
 * touched it yet, and neither has a kernel shortly before. runtime/schedule.c does the fetching. */
#include "passes/kernels/ir/limits.h"
#include "passes/kernels/passes.h"
#include "runtime/table.h"

/* A rough model of one core's cache. Time is counted in the bytes that have passed through it. */
typedef struct cache_model {
    const target *machine;
    double clock;
    double *last_use; /* by buffer */
    table touched;    /* by the first or last element of what the present job has touched: its bytes */
} cache_model;

/* What `a` touches in the loops from `first` on. */
static double bytes_touched(const nest *n, const access *a, int first) {
    loop_extents extents = nest_extents(n);
    for (int l = 0; l < first; l++)
        extents.at[l] = 1;
    return footprint_of(n, a, extents.at).bytes;
}

/* Scratch memory is used again by every task, so it is always in the cache. */
static bool may_be_cold(const access *a) {
    return a->buffer && a->buffer->kind != BUFFER_SCRATCH;
}

/* Records what `a` covers over the whole of a task, and tells whether an earlier step covered it. This looks
 * only for one at least as large with the same first or last element, which is how parts mostly lie in a
 * whole. */
static bool job_has_touched(cache_model *cache, const nest *n, const access *a) {
    int64_t last = a->at.offset;
    for (int l = TILE_LOOPS; l < n->loop_count; l++)
        last += a->at.stride[l] * (n->loops[l].extent - 1);
    double bytes = bytes_touched(n, a, TILE_LOOPS);
    bool touched = false;
    for (int at_end = 0; at_end < 2; at_end++) {
        int64_t place[] = {a->buffer->id, at_end, at_end ? last : a->at.offset};
        void **earlier = table_insert(&cache->touched, place, sizeof place);
        touched |= *earlier && *(double *)*earlier >= bytes;
        if (!touched || !*earlier)
            *earlier = COPY(double, &bytes, 1);
    }
    return touched;
}

static bool was_used_lately(const cache_model *cache, const buffer *b) {
    return 2 * (cache->clock - cache->last_use[b->id]) < (double)cache->machine->l2_bytes;
}

/* Of the loops from `first` on that move `a` and are not `taken`, the one with the least stride; or NONE. */
static int finest_loop(const nest *n, const access *a, int first, loop_set taken) {
    int finest = NONE;
    for (int l = first; l < n->loop_count; l++)
        if (!(taken >> l & 1) && a->at.stride[l] && n->loops[l].extent > 1 &&
            (finest == NONE || a->at.stride[l] < a->at.stride[finest]))
            finest = l;
    return finest;
}

/* Describes what `a` covers in the loops from `first` on as a region, which has three levels: a contiguous
 * run, evenly spaced runs, and evenly spaced slabs of those. False if it is not so regular, or its runs are
 * so short that most of what is fetched would not be used. */
static bool find_region(const nest *n, const access *a, int first, schedule_region *region) {
    enum { LEVELS = 3 };
    int64_t size = dtype_size(a->buffer->dtype), counts[LEVELS] = {1, 1, 1}, strides[LEVELS] = {1, 0, 0};
    loop_set taken = 0;
    for (int level = 0, l; (l = finest_loop(n, a, first, taken)) != NONE; taken |= 1U << l) {
        // A loop lengthens the present level or starts the next. A run may have gaps of up to a line.
        int64_t stride = a->at.stride[l];
        bool lengthens =
            level ? stride == strides[level] * counts[level] : stride <= counts[0] + CACHE_LINE / size;
        if (stride < 0 || (!lengthens && ++level == LEVELS))
            return false;
        strides[level] = lengthens ? strides[level] : stride;
        counts[level] += stride / strides[level] * (n->loops[l].extent - 1);
    }
    int64_t run_bytes = counts[0] * size;
    int64_t straddled = strides[1] * size % CACHE_LINE ? CACHE_LINE : 0; // if runs start in mid-line
    *region =
        (schedule_region){.counts = {ceil_div(run_bytes + straddled, SCHEDULE_PIECE), counts[1], counts[2]},
                          .pitches = {strides[1] * size, strides[2] * size}};
    return 2 * run_bytes >= SCHEDULE_PIECE;
}

/* The schedule does not know the counts, so it would fetch what lies beyond them too. */
static bool may_be_beyond_limit(const nest *n, const access *a) {
    EACH (limit, n->accesses)
        for (int l = 0; l < n->loop_count && access_is_limit(limit); l++)
            if (limit->at.stride[l] && a->at.stride[l])
                return true;
    return false;
}

/* NULL if there is nothing worth fetching. */
static const schedule_region *cold_region(cache_model *cache, const job_step *s, const access *a,
                                          bool tile_fits) {
    if (!may_be_cold(a) || a->index_limit || job_has_touched(cache, s->call, a) ||
        was_used_lately(cache, a->buffer) || may_be_beyond_limit(s->call, a))
        return NULL;
    // If a call's runs are too short, the first call of the loop around it fetches for them all.
    schedule_region region;
    int first = find_region(s->call, a, s->depth, &region) ? s->depth : s->depth - 1;
    if (first < TILE_LOOPS || !find_region(s->call, a, first, &region))
        return NULL;
    // Later steps of a loop that does not move it find it in the cache; later tasks do if a whole tile fits.
    for (int l = tile_fits ? 0 : TILE_LOOPS; l < s->depth; l++)
        region.repeats |= (uint32_t)(a->at.stride[l] == 0 || l >= first) << l;
    EACH (other, s->call->accesses) // other cores must give up their copies, which takes as long as a fetch
        region.written |= other->writes && other->buffer == a->buffer;
    return COPY(schedule_region, &region, 1);
}

static bool is_product(const job_step *s) {
    return s->call && s->call->form == FORM_PRODUCT;
}

static void plan_job(cache_model *cache, job *j) {
    bool has_product = false, has_cold_region = false;
    EACH (s, j->steps)
        has_product |= is_product(s);
    if (!has_product)
        return;
    bool tile_fits = j->kernel->tile_bytes < (double)cache->machine->l2_bytes;
    cache->touched = (table){0};
    EACH (s, j->steps) {
        if (!s->call)
            continue;
        s->regions = NEW(const schedule_region *, s->call->accesses.count);
        for (int i = 0; i < s->call->accesses.count; i++) {
            s->regions[i] = cold_region(cache, s, &s->call->accesses.at[i], tile_fits);
            has_cold_region |= s->regions[i] != NULL;
        }
    }
    EACH (s, j->steps)
        if (is_product(s))
            s->call->prefetches = has_cold_region;
}

/* Each core takes its share of every buffer that the kernel touches. */
static void pass_through_cache(cache_model *cache, const kernel *k) {
    double start = cache->clock;
    EACH (n, k->untiled) {
        EACH (a, (*n)->accesses) {
            if (may_be_cold(a) && cache->last_use[a->buffer->id] != start) {
                cache->clock += bytes_touched(*n, a, 0) / cache->machine->cores;
                cache->last_use[a->buffer->id] = start;
            }
        }
    }
}

void plan_prefetching(plan *p) {
    if (p->program->role.place == PLACE_IN_MACHINE_LOOP)
        return;
    cache_model cache = {p->program->machine, .clock = 1, .last_use = NEW(double, p->program->buffers.count)};
    EACH (k, p->kernels) // a call starts with what the call before it has left
        pass_through_cache(&cache, k);
    job *next = p->jobs.at;
    EACH (k, p->kernels) {
        for (; next < p->jobs.at + p->jobs.count && next->kernel == k; next++)
            plan_job(&cache, next);
        pass_through_cache(&cache, k);
    }
}
