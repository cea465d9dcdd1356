/* Verifies the order between nests. It walks the calls, and compares each access with those before it in the
 * same buffer. If the two have an element in common and one writes it, they must be in different waves or in
 * one task, and in the order of their versions. */
#include "passes/kernels/verify/elements.h"

enum {
    LOOK_BACK = 512
}; /* earlier reads, and earlier writes, of one buffer; it keeps long programs linear */

typedef struct use {
    const call *call;
    const access *access;
    element_range range;
} use;

typedef VECTOR(use) use_list;

typedef struct history {
    use_list reads, writes;
} history;

/* The uses of a buffer belong in this order: a version's write, its reads, the next version's write. */
static int64_t rank_of(const access *a) {
    return 2 * (int64_t)a->version + !a->writes;
}

static const char *verb(use u) {
    return u.access->writes ? "writes" : "reads";
}

static bool may_race(const element_set *a, const element_set *b, use earlier, use later) {
    if (earlier.call->wave != later.call->wave || later.access->buffer->kind == BUFFER_SCRATCH)
        return false;
    if (earlier.call->job != later.call->job)
        return sets_meet(a, b);
    return sets_meet_across(a, b, 0) || sets_meet_across(a, b, 1);
}

static void verify_pair(const verifier *v, use earlier, use later) {
    const buffer *b = later.access->buffer;
    bool ranges_meet = earlier.range.first <= later.range.last && later.range.first <= earlier.range.last;
    if (!ranges_meet || earlier.call == later.call ||
        (b->kind == BUFFER_SCRATCH && earlier.call->job != later.call->job))
        return;
    bool is_out_of_order = rank_of(earlier.access) > rank_of(later.access);
    // Fusion orders two writes only in a buffer that is marked. A collective reads what it writes over.
    bool needs_mark = earlier.access->writes && later.access->writes && !b->written_twice &&
                      earlier.access->version != later.access->version &&
                      !nest_communicates(later.call->nest);
    if (!is_out_of_order && !needs_mark && earlier.call->wave != later.call->wave)
        return;

    element_set first = elements_of_access(earlier.call, earlier.access);
    element_set second = elements_of_access(later.call, later.access);
    VERIFY(v, !may_race(&first, &second, earlier, later), "tasks race in %s: %s %s what %s %s",
           buffer_text(b), call_text(earlier.call), verb(earlier), call_text(later.call), verb(later));
    VERIFY(v, !is_out_of_order || !sets_meet(&first, &second),
           "a dependence is broken in %s: %s %s version %d before %s %s version %d", buffer_text(b),
           call_text(earlier.call), verb(earlier), earlier.access->version, call_text(later.call),
           verb(later), later.access->version);
    VERIFY(v, !needs_mark || !sets_meet(&first, &second), "%s is written twice, and not marked so",
           buffer_text(b));
}

static void verify_against(const verifier *v, const use_list *earlier, use later) {
    for (int i = earlier->count - 1; i >= 0 && i >= earlier->count - LOOK_BACK; i--)
        verify_pair(v, earlier->at[i], later);
}

/* In scratch memory, only a write by the reader's own job counts. */
static bool may_be_written(const history *h, int64_t element, const call *reader) {
    for (int i = h->writes.count - 1; i >= 0; i--) {
        use write = h->writes.at[i];
        if (i < h->writes.count - LOOK_BACK)
            return true;
        if (element < write.range.first || element > write.range.last ||
            (write.access->buffer->kind == BUFFER_SCRATCH && write.call->job != reader->job))
            continue;
        element_set written = elements_of_access(write.call, write.access);
        if (!set_lacks_element(&written, element))
            return true;
    }
    return false;
}

static bool ends_may_be_written(const history *h, element_range range, const call *reader) {
    return range.last < range.first ||
           (may_be_written(h, range.first, reader) && may_be_written(h, range.last, reader));
}

/* A scatter combines with what is there already, or at least leaves some of it. */
static bool needs_old_contents(const nest *n, const access *a) {
    return !a->writes || store_is_scatter(n, a);
}

static void verify_use(const verifier *v, const history *h, use u) {
    const buffer *b = u.access->buffer;
    VERIFY(v, b->kind != BUFFER_SCRATCH || !h->writes.count || h->writes.at[0].call->kernel == u.call->kernel,
           "%s is scratch memory, but several kernels use it", buffer_text(b));
    verify_against(v, &h->writes, u);
    if (u.access->writes)
        verify_against(v, &h->reads, u);
    bool starts_filled = b->kind == BUFFER_PARAMETER || b->kind == BUFFER_LITERAL;
    VERIFY(v,
           starts_filled || !needs_old_contents(u.call->nest, u.access) ||
               ends_may_be_written(h, u.range, u.call),
           "%s needs elements of %s that nothing has written yet", call_text(u.call), buffer_text(b));
}

static use use_of(const call *c, const access *a) {
    element_set touched = elements_of_access(c, a);
    return (use){c, a, range_of_set(&touched)};
}

void verify_dependences(const verifier *v) {
    const loop_program *program = v->plan->program;
    history *histories = NEW(history, program->buffers.count);
    EACH (c, v->calls) {
        EACH (a, c->nest->accesses)
            if (a->buffer)
                verify_use(v, &histories[a->buffer->id], use_of(c, a));
        EACH (a, c->nest->accesses) {
            history *h = a->buffer ? &histories[a->buffer->id] : NULL;
            if (h)
                PUSH(*(a->writes ? &h->writes : &h->reads), use_of(c, a));
        }
    }
    EACH (each, program->buffers) {
        const buffer *b = *each;
        if (b->kind == BUFFER_RESULT || b->precedes_updates)
            VERIFY(v, ends_may_be_written(&histories[b->id], (element_range){0, b->count - 1}, NULL),
                   "%s is not written in full", buffer_text(b));
    }
}
