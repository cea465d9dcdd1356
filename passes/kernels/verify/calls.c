#include "passes/kernels/verify/calls.h"

static void list_nests(verifier *v) {
    const nest_list *nests = &v->plan->program->nests;
    for (int i = 0; i < nests->count; i++)
        PUSH(v->calls,
             (call){nests->at[i], nest_extents(nests->at[i]), .wave = i, .kernel = i, .job = i, .turn = i});
}

static void list_tiled_nests(verifier *v, nest_list nests, call first) {
    for (int i = 0; i < nests.count; i++) {
        call c = first;
        c.nest = nests.at[i];
        c.extents = nest_extents(c.nest);
        c.turn += i;
        VERIFY(v,
               c.nest->loop_count >= TILE_LOOPS && c.extents.at[0] == nests.at[0]->loops[0].extent &&
                   c.extents.at[1] == nests.at[0]->loops[1].extent,
               "%s has other tiles than its kernel", call_text(&c));
        PUSH(v->calls, c);
    }
}

/* The loops around a call are those that the schedule will run, whatever the call's nest says of them. */
static void list_steps(verifier *v, const job *j, call first) {
    loop_extents around = {{j->tiles[0], j->tiles[1]}};
    const job_step *ends[MAX_LOOPS]; // by depth: the last step in that loop
    int depth = TILE_LOOPS;
    EACH (s, j->steps) {
        while (depth > TILE_LOOPS && s > ends[depth - 1])
            depth--;
        if (!s->call) {
            VERIFY(v, depth < MAX_LOOPS, "the loops of kernel %d are nested too deeply", first.kernel);
            around.at[depth] = s->repeat;
            ends[depth++] = s + s->length;
            continue;
        }
        call c = first;
        c.nest = s->call;
        c.extents = nest_extents(c.nest);
        c.depth = depth;
        c.turn += s->nest_number;
        VERIFY(v, s->depth == depth, "%s is inside %d loops, not %d", call_text(&c), depth, s->depth);
        for (int l = 0; l < depth; l++)
            c.extents.at[l] = around.at[l];
        PUSH(v->calls, c);
    }
}

void list_calls(verifier *v) {
    const plan *p = v->plan;
    list_nests(v); // fusion leaves none
    call first = {.depth = TILE_LOOPS};
    EACH (k, p->kernels) {
        VERIFY(v, k->wave >= first.wave, "kernel %d is out of the order of waves", first.kernel);
        first.wave = k->wave;
        for (; first.job < p->jobs.count && p->jobs.at[first.job].kernel == k; first.job++)
            list_steps(v, &p->jobs.at[first.job], first);
        for (int ragged = 0; ragged < 2 && !p->jobs.count; ragged++, first.job++)
            list_tiled_nests(v, ragged ? k->ragged : k->nests, first);
        first.kernel++;
        first.turn += k->nests.count;
    }
}

const char *call_text(const call *c) {
    const node *made = c->nest->computes.count ? c->nest->computes.at[0]->node : NULL;
    const char *where =
        c->depth ? format("a nest of kernel %d, in wave %d", c->kernel, c->wave) : format("nest %d", c->turn);
    return made ? format("%s (%s, line %d)", where, made->op->name, made->origin.location.line) : where;
}

const char *buffer_text(const buffer *b) {
    return b->holds && b->holds->name ? format("buffer %d (%s)", b->id, b->holds->name)
                                      : format("buffer %d", b->id);
}
