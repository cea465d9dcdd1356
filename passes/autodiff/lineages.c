/* Finds how a program's results are related, by one walk up the differentiated trace from each. */
#include "passes/autodiff/graph.h"
#include "passes/autodiff/passes.h"

typedef struct survey {
    const program *p;
    lineage *lineages;

    /* By id. Slots are stored plus one, so that zero is none. */
    const bool *has_history;
    int *output_slot, *leaf_slot;
    int *last_walk; /* the slot whose walk came by most recently */
} survey;

static bool has_lineage(const effect *e) {
    return e->same_as < 0 && e->new_history && !e->released;
}

static const bool *find_histories(const program *p) {
    const trace *t = p->stages[STAGE_DIFFERENTIATED];
    bool *has_history = NEW(bool, t->value_count);
    EACH (leaf, p->ports->leaves)
        if (*leaf)
            has_history[(*leaf)->id] = true;
    EACH (n, t->nodes) {
        bool inherits = false;
        for (int i = 0; i < (*n)->operands.count; i++)
            inherits |= has_history[(*n)->operands.at[i]->id] && carries_gradient(*n, i);
        EACH (y, (*n)->results)
            has_history[(*y)->id] |= inherits;
    }
    return has_history;
}

static void join_families(survey *s, int slot, int other) {
    int kept = s->lineages[slot].family, ended = s->lineages[other].family;
    for (int each = 0; kept != ended && each < s->p->slot_count; each++)
        if (s->lineages[each].family == ended)
            s->lineages[each].family = kept;
}

/* A view keeps nothing for backward, so it is only its base that a child shares ops with. */
static void add_parent(survey *s, int slot, int parent) {
    PUSH(s->lineages[slot].parents, parent);
    int base = s->p->effects[parent].base < 0 ? parent : s->p->effects[parent].base;
    if (has_lineage(&s->p->effects[base]))
        join_families(s, slot, base);
}

static void walk_up(survey *s, int slot) {
    lineage *found = &s->lineages[slot];
    const value *start = s->p->ports->outputs.at[slot];
    VECTOR(const value *) pending = {0};
    PUSH(pending, start);
    while (pending.count) {
        const value *x = pending.at[--pending.count];
        int earlier = s->last_walk[x->id] - 1;
        if (earlier == slot || !s->has_history[x->id])
            continue;
        s->last_walk[x->id] = slot + 1;
        if (s->leaf_slot[x->id]) {
            PUSH(found->leaves, s->leaf_slot[x->id] - 1);
            continue;
        }
        if (x != start && s->output_slot[x->id]) {
            add_parent(s, slot, s->output_slot[x->id] - 1);
            continue;
        }

        /* A view keeps nothing for backward, so any number of backwards may pass through one. */
        if (earlier >= 0 && !primitive_is_view(node_primitive(x->node)) && !node_is_identity(x->node))
            join_families(s, slot, earlier);
        for (int i = 0; i < x->node->operands.count; i++)
            if (carries_gradient(x->node, i))
                PUSH(pending, x->node->operands.at[i]);
    }
}

const lineage *program_lineages(const program *p) {
    int ids = p->stages[STAGE_DIFFERENTIATED]->value_count;
    survey s = {
        p, NEW(lineage, p->slot_count), find_histories(p), NEW(int, ids), NEW(int, ids), NEW(int, ids)};
    for (int slot = 0; slot < p->slot_count; slot++) {
        s.lineages[slot].family = slot;
        if (has_lineage(&p->effects[slot]))
            s.output_slot[p->ports->outputs.at[slot]->id] = slot + 1;
        if (p->ports->leaves.at[slot])
            s.leaf_slot[p->ports->leaves.at[slot]->id] = slot + 1;
    }
    for (int slot = 0; slot < p->slot_count; slot++)
        if (has_lineage(&p->effects[slot]))
            walk_up(&s, slot);
    return s.lineages;
}
