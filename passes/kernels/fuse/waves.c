#include "passes/kernels/fuse/waves.h"

/* A repeat further back is harmless, and not looking for it keeps the pass linear. */
static void add_once(group_list *list, group *g) {
    enum { LOOK_BACK = 8 };
    for (int i = list->count - 1; i >= 0 && i >= list->count - LOOK_BACK; i--)
        if (list->at[i] == g)
            return;
    PUSH(*list, g);
}

/* Any other write fills elements that nothing has touched yet, so it need wait for no reader or writer. */
static bool overwrites(const access *a) {
    return a->writes && (a->buffer->written_twice || a->buffer->kind == BUFFER_PARAMETER);
}

static void add_needed_by(wave_order *o, const nest *n) {
    if (nest_communicates(n) && o->last_collective)
        add_once(&o->needed, o->last_collective);
    EACH (a, n->accesses) {
        if (!a->buffer || (a->writes && !overwrites(a)))
            continue;
        const buffer_history *h = &o->histories[a->buffer->id];
        EACH (g, h->writers)
            add_once(&o->needed, *g);
        for (int i = 0; a->writes && i < h->readers.count; i++)
            add_once(&o->needed, h->readers.at[i]);
    }
}

/* It needs no other nest, and makes more than it reads, as the transform of a convolution's weights does.
 * Those of all the layers would otherwise be made in the first wave. */
static bool enlarges_parameter(const nest *n) {
    enum { SMALLEST = 1 << 14 }; /* elements */
    const buffer *made = n->form == FORM_LOOPS ? nest_output(n)->buffer : NULL;
    if (!made || made->kind != BUFFER_SHARED || made->written_twice || made->count < SMALLEST)
        return false;
    bool reads_much = false;
    EACH (a, n->accesses) {
        if (a->writes || !a->buffer)
            continue;
        if (a->buffer->kind != BUFFER_PARAMETER || a->buffer->count >= made->count)
            return false;
        reads_much |= 2 * a->buffer->count > made->count;
    }
    return reads_much;
}

void find_needed_groups(wave_order *o, nest_run nests) {
    o->needed.count = 0;
    o->writes_parameter = o->waits = o->starts_wave = false;
    EACH (n, nests) {
        add_needed_by(o, *n);
        o->writes_parameter |= nest_writes_parameter(*n);
        o->waits |= nest_is_repeated(*n) || enlarges_parameter(*n);
        o->starts_wave |= (*n)->starts_wave;
    }
}

/* The first wave in which the nests can run as part of `g`, or of a new group if that is NULL. Checks are
 * read between waves, so a write to a parameter cannot share one with them, even in the same group. */
static int earliest_wave(const wave_order *o, const group *g) {
    int64_t wave = max_i64(g ? g->wave : 0, o->waits ? o->latest_wave : 0);
    if (o->starts_wave && o->in_latest_wave)
        wave = max_i64(wave, o->in_latest_wave->wave + 1);
    EACH (other, o->needed)
        if (*other != g)
            wave = max_i64(wave, (*other)->wave + 1);
    for (int i = 0; o->writes_parameter && i < o->before_updates.count; i++)
        wave = max_i64(wave, o->before_updates.at[i]->wave + 1);
    return (int)wave;
}

static bool may_join(const wave_order *o, const group *g) {
    return !g->is_closed && !(o->starts_wave && g == o->in_latest_wave) &&
           (!g->wave_is_fixed || earliest_wave(o, g) == g->wave);
}

group_list list_joinable_groups(const wave_order *o, nest_run nests) {
    group_list found = {0};
    for (int i = o->needed.count - 1; i >= 0; i--)
        if (may_join(o, o->needed.at[i]))
            add_once(&found, o->needed.at[i]);
    int wave = earliest_wave(o, NULL);
    EACH (n, nests) {
        EACH (a, (*n)->accesses) {
            bool is_data = a->buffer && a->buffer->count > 1 && !a->is_count;
            group *latest = is_data ? o->histories[a->buffer->id].latest : NULL;
            if (latest && latest->wave == wave && may_join(o, latest))
                add_once(&found, latest);
        }
    }
    return found;
}

static void record_nest(wave_order *o, const nest *n, group *g) {
    EACH (a, n->accesses) {
        if (!a->buffer)
            continue;
        buffer_history *h = &o->histories[a->buffer->id];
        if (overwrites(a)) // it comes after all of these, so whatever waits for it waits for them
            h->writers.count = h->readers.count = 0;
        add_once(a->writes ? &h->writers : &h->readers, g);
        h->has_several_groups |= h->latest && h->latest != g;
        h->latest = g;
    }
    if (nest_communicates(n))
        o->last_collective = g;
    if (nest_precedes_updates(n)) {
        add_once(&o->before_updates, g);
        g->wave_is_fixed = true;
    }
}

void place_in_wave(wave_order *o, nest_run nests, group *g) {
    g->wave = earliest_wave(o, g);
    o->latest_wave = (int)max_i64(o->latest_wave, g->wave);
    if (o->starts_wave && o->in_latest_wave)
        o->in_latest_wave->wave_is_fixed = true;
    if (g->wave == o->latest_wave)
        o->in_latest_wave = g;
    EACH (other, o->needed)
        (*other)->wave_is_fixed |= *other != g;
    EACH (n, nests)
        record_nest(o, *n, g);
}
