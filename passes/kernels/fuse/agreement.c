#include "passes/kernels/fuse/agreement.h"

/* NULL if the group does not touch it. */
static const buffer_use *find_use(const trial *t, const buffer *b) {
    for (int i = t->uses.count - 1; i >= 0; i--)
        if (t->uses.at[i].buffer == b)
            return &t->uses.at[i];
    return t->into && b ? table_get(&t->into->uses, b) : NULL;
}

static buffer_use ends_of(const nest *n, const access *a) {
    buffer_use ends = {a->buffer, .first = a->at.offset,
                       .last = a->at.offset + a->index_stride * a->index_limit};
    for (int l = 0; l < n->loop_count; l++)
        *(a->at.stride[l] < 0 ? &ends.first : &ends.last) += a->at.stride[l] * (n->loops[l].extent - 1);
    return ends;
}

/* One part of a parameter, such as a quantized tensor's scales, brings no other into the cache. */
bool was_touched(const trial *t, const nest *n, const access *a) {
    const buffer_use *known = find_use(t, a->buffer);
    if (!known || a->buffer->kind != BUFFER_PARAMETER)
        return known;
    buffer_use ends = ends_of(n, a);
    return ends.first <= known->last && known->first <= ends.last;
}

void note_uses(trial *t, const member *m) {
    EACH (a, m->nest->accesses) {
        if (!a->buffer)
            continue;
        const buffer_use *known = find_use(t, a->buffer);
        buffer_use updated = ends_of(m->nest, a);
        updated.is_written = a->writes || (known && known->is_written);
        updated.first = known ? min_i64(known->first, updated.first) : updated.first;
        updated.last = known ? max_i64(known->last, updated.last) : updated.last;
        for (int axis = 0; axis < MAX_AXES; axis++) {
            int64_t period = period_of(m->nest, a, m->axes[axis]);
            updated.periods[axis] = !known || known->periods[axis] == period ? period : 0;
        }
        PUSH(t->uses, updated);
    }
}

/* A buffer that is only read may be cut in any way. If the nest or the group writes it, `a` must have a
 * period, and the same one as the group and as the nest's writes. */
static bool access_agrees(const trial *t, const nest *n, const access *a, int number, nest_axis axis) {
    const buffer_use *known = find_use(t, a->buffer);
    bool is_written = known && known->is_written;
    EACH (other, n->accesses)
        is_written |= other->writes && other->buffer == a->buffer;
    if (!is_written)
        return true;
    int64_t period = period_of(n, a, axis);
    bool agrees = period && (!known || known->periods[number] == period);
    EACH (other, n->accesses)
        if (other->writes && other->buffer == a->buffer)
            agrees &= period_of(n, other, axis) == period;
    return agrees;
}

/* Whether `axis` can be the group's axis `number` for this nest. */
static bool nest_agrees(const trial *t, const nest *n, int number, nest_axis axis) {
    EACH (a, n->accesses)
        if (!access_agrees(t, n, a, number, axis))
            return false;
    return true;
}

/* A nest finds the group's axis `number` through a buffer that both touch. */
static nest_axis follow_axis(const trial *t, const nest *n, int number) {
    EACH (a, n->accesses) {
        const buffer_use *known = find_use(t, a->buffer);
        nest_axis axis = known ? axis_with_period(n, a, known->periods[number]) : (nest_axis){0};
        if (axis.span && nest_agrees(t, n, number, axis))
            return axis;
    }
    return (nest_axis){0};
}

static nest_axis start_axis(const trial *t, const nest *n, int number, const axis_list *offered) {
    if (number >= offered->count)
        return (nest_axis){0};
    nest_axis axis = axis_with_period(n, nest_output(n), offered->periods[number]);
    return nest_agrees(t, n, number, axis) ? axis : (nest_axis){0};
}

static bool has_buffer_in_common(const trial *t, const nest *n) {
    EACH (a, n->accesses)
        if (!a->is_count && find_use(t, a->buffer))
            return true;
    return false;
}

/* The first that can follow what has its axes already; or else the last, which is what the others lead
 * into. */
static int next_member(const trial *t, const bool *is_done) {
    int last = NONE;
    for (int i = 0; i < t->members.count; i++) {
        if (is_done[i])
            continue;
        if (has_buffer_in_common(t, t->members.at[i].nest))
            return i;
        last = i;
    }
    return last;
}

void find_member_axes(trial *t, const axis_list *offered) {
    bool *is_done = NEW(bool, t->members.count);
    for (int done = 0; done < t->members.count; done++) {
        int next = next_member(t, is_done);
        member *m = &t->members.at[next];
        bool starts_group = !t->into && done == 0;
        for (int number = 0; number < MAX_AXES; number++)
            m->axes[number] =
                starts_group ? start_axis(t, m->nest, number, offered) : follow_axis(t, m->nest, number);
        note_uses(t, m);
        is_done[next] = true;
    }
    t->uses.count = 0; // costing notes them again, in the order in which the nests run
}
