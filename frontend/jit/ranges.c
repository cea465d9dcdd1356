#include "frontend/jit/ranges.h"

#include "frontend/jit/naming.h"

#include <xxhash.h>

bool range_has(size_range range, const int64_t *sizes) {
    const size_scope *scope = range.scope;
    for (int i = 0; scope && i < scope->count; i++)
        if (range.is_exact ? sizes[i] != scope->typical[i]
                           : !scope->at[i].is_measured && sizes[i] > scope->at[i].bound)
            return false;
    return !scope || !scope->retraces || !failed_guard(scope, sizes);
}

/* A guard such as `length <= 512` makes a larger bound a waste. */
static int64_t guarded_bound(const size_scope *scope, const named_size *named) {
    int64_t bound = named->bound;
    for (const size_guard *guard = scope->guards; guard < scope->guards + scope->guard_count; guard++)
        if (!guard->is_nonzero && !size_is_named(size_add(guard->size, named->size)))
            bound = min_i64(bound, size_add(guard->size, named->size));
    return max_i64(bound, 1);
}

/* Whatever the passes still ask is answered for these sizes. The earlier guards hold for them, so those
 * questions get the same answers as before. */
size_range range_around(size_scope *traced, const int64_t *sizes, bool is_exact) {
    for (int i = 0; traced->retraces && i < traced->count; i++)
        if (!traced->at[i].is_measured && sizes[i] > traced->at[i].bound)
            traced->at[i].bound = bound_with_room(sizes[i]);
    size_scope *own = COPY(size_scope, traced, 1);
    for (int i = 0; i < own->count; i++) {
        named_size *named = &own->at[i];
        if (is_exact || own->retraces)
            own->typical[i] =
                is_exact || !named->is_measured ? sizes[i] : size_at(named->measured_limit, own->typical);
        if (own->retraces && !named->is_measured)
            named->bound = is_exact ? max_i64(sizes[i], 1) : guarded_bound(own, named);
    }
    return (size_range){own, is_exact};
}

static uint64_t hash_of(const size_scope *traced, const int64_t *sizes) {
    return XXH3_64bits(sizes, (size_t)traced->count * sizeof *sizes) | 1;
}

bool is_steady(const steadiness *watched, const size_scope *traced, const int64_t *sizes) {
    uint64_t hash = watched->steady_count ? hash_of(traced, sizes) : 0;
    for (int i = 0; hash && i < MOST_STEADY_SIZES; i++)
        if (watched->steady[i] == hash)
            return true;
    return false;
}

/* Three sizes that take turns are all steady, and sizes that are drawn from a dozen are hardly ever. */
void steadiness_note_call(steadiness *watched, const size_scope *traced, const int64_t *sizes) {
    enum { STEADY_CALLS = 10 };
    bool may_be_static = traced->retraces && !watched->is_off && watched->steady_count < MOST_STEADY_SIZES;
    EACH (named, *traced)
        may_be_static &= !named->is_measured;
    if (!may_be_static)
        return;
    uint64_t hash = hash_of(traced, sizes);
    int repeats = 0;
    watched->recent[watched->calls++ % WATCHED_CALLS] = hash;
    for (int i = 0; i < WATCHED_CALLS; i++)
        repeats += watched->recent[i] == hash;
    if (repeats >= STEADY_CALLS && !is_steady(watched, traced, sizes))
        watched->steady[watched->steady_count++ % MOST_STEADY_SIZES] = hash;
}
