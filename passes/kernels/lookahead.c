/* Marks the memory that a call will probably not find in its core's cache, for the products before it to
 * fetch. That is whatever the job has not yet touched, unless a kernel shortly before did. */
#include "passes/kernels/steps.h"
#include "passes/kernels/tuning.h"
#include "runtime/table.h"

typedef struct forecast {
    const target *machine;
    double clock;     /* the bytes that have passed through one core's cache */
    double *last_use; /* by buffer */
    table ends;       /* the job's regions so far, by either end: the longest of each */
} forecast;

static double bytes_of(const nest *n, const access *a, int first) {
    int64_t extents[MAX_LOOPS];
    nest_extents(n, extents);
    for (int l = 0; l < first; l++)
        extents[l] = 1;
    return footprint_of(n, a, extents).bytes;
}

static bool is_in_memory(const access *a) {
    return a->buffer && a->buffer->kind != BUFFER_SCRATCH;
}

/* Records what `a` covers over the whole of a task, and tells whether an earlier step did. Regions that are
 * parts of one another mostly share their first element or their last. */
static bool was_touched(forecast *f, const nest *n, const access *a) {
    int64_t last = a->at.offset;
    for (int l = TILE_LOOPS; l < n->loop_count; l++)
        last += a->at.stride[l] * (n->loops[l].extent - 1);
    double bytes = bytes_of(n, a, TILE_LOOPS);
    bool touched = false;
    for (int end = 0; end < 2; end++) {
        int64_t place[] = {a->buffer->id, end, end ? last : a->at.offset};
        void **most = table_insert(&f->ends, place, sizeof place);
        touched |= *most && *(double *)*most >= bytes;
        *most = touched && *most ? *most : COPY(double, &bytes, 1);
    }
    return touched;
}

/* False if what `a` covers in the loops from `first` on is not evenly spaced runs that are worth a fetch. */
static bool find_runs(const step *s, const access *a, int first, schedule_region *region) {
    int64_t size = dtype_size(a->buffer->dtype), counts[3] = {1, 1, 1}, strides[3] = {1, 0, 0};
    bool taken[MAX_LOOPS] = {false};
    for (int dims = 0;;) {
        int next = -1;
        for (int l = first; l < s->call->loop_count; l++)
            if (!taken[l] && a->at.stride[l] && s->call->loops[l].extent > 1 &&
                (next < 0 || a->at.stride[l] < a->at.stride[next]))
                next = l;
        if (next < 0)
            break;
        taken[next] = true;
        int64_t stride = a->at.stride[next], extent = s->call->loops[next].extent;
        bool continues =
            dims ? stride == strides[dims] * counts[dims] : stride <= counts[0] + CACHE_LINE / size;
        if (stride < 0 || (!continues && ++dims == 3))
            return false;
        strides[dims] = continues ? strides[dims] : stride;
        counts[dims] += stride / strides[dims] * (extent - 1);
    }
    int64_t straddle = strides[1] * size % CACHE_LINE ? CACHE_LINE : 0;
    *region = (schedule_region){{ceil_div(counts[0] * size + straddle, SCHEDULE_PIECE), counts[1], counts[2]},
                                {strides[1] * size, strides[2] * size},
                                0,
                                0};
    return 2 * counts[0] * size >= SCHEDULE_PIECE;
}

static const schedule_region *cold_region(forecast *f, const step *s, const access *a, bool tiles_stay) {
    schedule_region region;
    if (!is_in_memory(a) || a->limit || was_touched(f, s->call, a) ||
        2 * (f->clock - f->last_use[a->buffer->id]) < (double)f->machine->l2_bytes)
        return NULL;
    // If a call's runs are too short, the first call of the loop around it fetches for them all.
    int first = find_runs(s, a, s->depth, &region) ? s->depth : s->depth - 1;
    if (first < TILE_LOOPS || !find_runs(s, a, first, &region))
        return NULL;
    for (int l = tiles_stay ? 0 : TILE_LOOPS; l < s->depth; l++)
        region.repeats |= (uint32_t)(a->at.stride[l] == 0 || l >= first) << l;
    EACH (other, s->call->accesses) // other cores must give up their copies, which takes as long as a fetch
        region.written |= other->writes && other->buffer == a->buffer;
    return COPY(schedule_region, &region, 1);
}

static void mark_job(forecast *f, job *j) {
    bool multiplies = false, cold = false;
    EACH (s, j->steps)
        multiplies |= s->call && s->call->form == FORM_PRODUCT;
    f->ends = (table){0};
    EACH (s, j->steps) {
        if (!s->call || !multiplies)
            continue;
        s->regions = NEW(const schedule_region *, s->call->accesses.count);
        for (int i = 0; i < s->call->accesses.count; i++) {
            s->regions[i] = cold_region(f, s, &s->call->accesses.at[i],
                                        j->kernel->tile_bytes < (double)f->machine->l2_bytes);
            cold |= s->regions[i] != NULL;
        }
    }
    EACH (s, j->steps)
        if (s->call && s->call->form == FORM_PRODUCT)
            s->call->fetches = cold;
}

static void pass_time(forecast *f, const kernel *k) {
    double start = f->clock;
    EACH (n, k->whole) {
        EACH (a, (*n)->accesses) {
            if (is_in_memory(a) && f->last_use[a->buffer->id] != start) {
                f->clock += bytes_of(*n, a, 0) / f->machine->cores;
                f->last_use[a->buffer->id] = start;
            }
        }
    }
}

void mark_cold_regions(const loop_program *program, job_list *jobs) {
    forecast f = {program->machine, 1, NEW(double, program->buffers.count), {0}};
    for (int call = 0; call < 2; call++) { // what the cache holds as a call starts, the call before has left
        EACH (j, *jobs) {
            if (call)
                mark_job(&f, j);
            if (j + 1 == jobs->at + jobs->count || j[1].kernel != j->kernel)
                pass_time(&f, j->kernel);
        }
    }
}
