/* Chooses which of the forward's values a backward computes again.
 *
 * A value that is read outside its stretch of the forward is always kept, so that the backward of one stretch
 * never runs an earlier one again. The stretches are the user's checkpoints, in which all else is dropped;
 * and under a budget, the segments of segments.c. In those, the values that cost the least for their bytes go
 * first, which takes maps before products, and of equals the earliest, which would be kept the longest. */
#include "passes/autodiff/graph.h"
#include "passes/loops/passes.h"
#include "passes/memory/passes.h"
#include "trace/build.h"

#include <stdlib.h>
#include <string.h>

/* Work is in the multiply-adds of a product. Other ops wait for memory, and take about this for an element.
 */
enum { WORK_TO_READ = 8, STEPS_OF_A_WHILE = 100 };

/* What a node is. */

static bool is_alias(const node *n) {
    return n && (primitive_is_view(node_primitive(n)) || node_is_identity(n));
}

static const value *source_of(const value *x) {
    while (is_alias(x->node))
        x = x->node->operands.at[0];
    return x;
}

static bool is_map(const node *n) {
    return primitive_is_pointwise(node_primitive(n)) || n->op->flags & OP_POINTWISE;
}

static double bytes_of(const value *x) {
    return (double)(shape_count(shape_typical(x->shape)) * dtype_size(x->dtype));
}

/* That is how a maximum is found again. A product that is computed twice may be rounded in two ways. */
static bool matches_floats(const node *n) {
    element ignored;
    value *const *x = n->operands.at;
    return (node_primitive(n) == PRIM_EQ || node_primitive(n) == PRIM_NE) && dtype_is_float(x[0]->dtype) &&
           x[0] != x[1] && !constant_of(x[0], &ignored) && !constant_of(x[1], &ignored);
}

typedef struct estimate {
    double work;
    bool must_run_once; /* it communicates, or makes a choice that the backward must find the same */
} estimate;

static estimate estimate_node(const node *n);

static estimate estimate_trace(const trace *t) {
    estimate total = {0};
    EACH (n, t->nodes) {
        estimate own = estimate_node(*n);
        total = (estimate){total.work + own.work, total.must_run_once || own.must_run_once};
    }
    return total;
}

static estimate estimate_composite(const node *n) {
    trace *outer = current_trace;
    arena mark = arena_mark();
    const trace *primitives = trace_begin("scratch", KEEP_PRIMITIVES);
    apply(n->op, n->args);
    estimate total = estimate_trace(primitives);
    arena_rewind(mark);
    current_trace = outer;
    return total;
}

static double work_of_product(const node *n) {
    equation letters = equation_of(n);
    double work = (double)shape_count(shape_typical(n->results.at[0]->shape));
    for (int dim = 0; letters.term[0][dim]; dim++)
        if (!strchr(letters.term[2], letters.term[0][dim]))
            work *= (double)size_typical(n->operands.at[0]->shape.at[dim]);
    return work;
}

/* Recurses as deep as loops nest. */
static estimate estimate_node(const node *n) {
    if (node_is_loop(n)) {
        loop_call call = loop_call_of(n);
        int64_t steps = call.kind == LOOP_FOR ? size_typical(call.length) : STEPS_OF_A_WHILE;
        return (estimate){(double)steps * estimate_trace(call.body).work, call.kind != LOOP_FOR};
    }
    if (!n->op->infer)
        return estimate_composite(n);
    estimate own = {.must_run_once = n->op->routine || matches_floats(n) || node_magnifies_rounding(n)};
    if (node_primitive(n) == PRIM_CONTRACT)
        own.work = work_of_product(n);
    else if (!node_is_free(n))
        EACH (x, n->operands)
            own.work += WORK_TO_READ * (double)shape_count(shape_typical((*x)->shape));
    return own;
}

/* How the values are used. */

typedef struct survey {
    const trace *t;
    const bool *is_backward;      /* by index */
    VECTOR(const node *) forward; /* the nodes that the backward depends on, without the views */
    int *place_of;                /* by index: among those, plus one */

    /* By id. A view counts as what it views. */
    bool *is_activation; /* the backward reads it */
    bool *is_pinned;     /* it is kept whatever else is so */
    bool *leaves_checkpoint;
    int *last_reader; /* its place, plus one */
} survey;

static void note_reader(survey *s, const node *n, const value *x) {
    if (!x->node)
        return;
    s->is_activation[x->id] |= s->is_backward[n->index];
    if (!s->is_backward[n->index])
        s->leaves_checkpoint[x->id] |= n->origin.checkpoint != x->node->origin.checkpoint;
    if (s->place_of[n->index])
        s->last_reader[x->id] = s->place_of[n->index];
    for (; matches_floats(n) && x->node; x = source_of(x->node->operands.at[0])) {
        s->is_pinned[x->id] = true;
        if (node_primitive(x->node) != PRIM_CONVERT)
            break;
    }
}

static void list_forward(survey *s) {
    bool *is_read = NEW(bool, s->t->value_count);
    EACH (n, s->t->nodes)
        for (int i = 0; s->is_backward[(*n)->index] && i < (*n)->operands.count; i++)
            is_read[(*n)->operands.at[i]->id] |= carries_elements(*n, i);
    const bool *is_ancestor = mark_ancestors(s->t, is_read, NULL, carries_elements);
    EACH (n, s->t->nodes)
        if (is_ancestor[(*n)->index] && !s->is_backward[(*n)->index] && !is_alias(*n) && !node_is_free(*n)) {
            PUSH(s->forward, *n);
            s->place_of[(*n)->index] = s->forward.count;
        }
}

static survey survey_uses(const trace *t, const bool *is_backward) {
    int count = t->value_count;
    survey s = {t,
                is_backward,
                .place_of = NEW(int, t->nodes.count),
                .is_activation = NEW(bool, count),
                .is_pinned = NEW(bool, count),
                .leaves_checkpoint = NEW(bool, count),
                .last_reader = NEW(int, count)};
    list_forward(&s);
    EACH (n, t->nodes)
        for (int i = 0; !is_alias(*n) && i < (*n)->operands.count; i++)
            if (carries_elements(*n, i))
                note_reader(&s, *n, source_of((*n)->operands.at[i]));
    EACH (returned, t->results)
        s.is_pinned[source_of(returned->value)->id] = true;
    return s;
}

/* Under a budget. */

static const int *find_segments(const survey *s) {
    place *places = NEW(place, s->forward.count + 1);
    for (int at = 0; at < s->forward.count;
         at++) // `crossing_bytes` is first the change from the place before
        EACH (y, s->forward.at[at]->results) {
            places[at].activation_bytes += s->is_activation[(*y)->id] ? bytes_of(*y) : 0;
            if (s->last_reader[(*y)->id]) {
                places[at + 1].crossing_bytes += bytes_of(*y);
                places[s->last_reader[(*y)->id]].crossing_bytes -= bytes_of(*y);
            }
        }
    for (int at = 1; at < s->forward.count; at++)
        places[at].crossing_bytes += places[at - 1].crossing_bytes;
    return choose_segments(places, s->forward.count);
}

typedef struct candidate {
    const value *x;
    double work_per_byte;
    double saved_bytes; /* none for the middle of a chain of maps, which is never stored */
} candidate;

static int cheapest_first(const void *first, const void *second) {
    const candidate *a = first, *b = second;
    if (a->work_per_byte != b->work_per_byte)
        return a->work_per_byte < b->work_per_byte ? -1 : 1;
    return a->x->id - b->x->id;
}

/* The backward starts with the last segment, so nothing is gained by running that one again. */
static void drop_cheapest(const survey *s, int parts, bool *is_dropped) {
    const int *segment_of = find_segments(s);
    VECTOR(candidate) candidates = {0};
    double total = 0;
    for (int at = 0; segment_of[at] < segment_of[s->forward.count - 1]; at++) {
        const node *n = s->forward.at[at];
        estimate own = estimate_node(n);
        EACH (y, n->results) {
            int last = s->last_reader[(*y)->id];
            if (own.must_run_once || s->is_pinned[(*y)->id] ||
                (last && segment_of[last - 1] != segment_of[at]))
                continue;
            candidate c = {*y, is_map(n) ? 0 : own.work / (bytes_of(*y) + 1),
                           !is_map(n) || s->is_activation[(*y)->id] ? bytes_of(*y) : 0};
            PUSH(candidates, c);
            total += c.saved_bytes;
        }
    }
    if (candidates.count)
        qsort(candidates.at, (size_t)candidates.count, sizeof(candidate), cheapest_first);
    double saved = 0;
    EACH (c, candidates) {
        is_dropped[c->x->id] |= saved * ALL_PARTS <= total * parts;
        saved += c->saved_bytes;
    }
}

const bool *choose_dropped(const trace *t, const bool *is_backward, int dropped_parts) {
    survey s = survey_uses(t, is_backward);
    bool *is_dropped = NEW(bool, t->value_count);
    EACH (n, s.forward)
        if ((*n)->origin.checkpoint > 0 && !estimate_node(*n).must_run_once)
            EACH (y, (*n)->results)
                is_dropped[(*y)->id] = !s.is_pinned[(*y)->id] && !s.leaves_checkpoint[(*y)->id];
    if (dropped_parts && s.forward.count)
        drop_cheapest(&s, dropped_parts, is_dropped);
    return is_dropped;
}
