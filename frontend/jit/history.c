#include "frontend/jit/history.h"

#include "frontend/jit/settings.h"
#include "runtime/tape.h"

#include <inttypes.h>
#include <stdio.h>

/* Back-propagating through many calls is legitimate, so only these are taken for a mistake: a very long
 * chain, and a short one that is large or that runs through updates of the weights. */
enum { FEW_CALLS = 8, MANY_CALLS = 1000, MANY_BYTES = 1 << 30 };

static bool updates_a_weight(const binding *bound) {
    EACH (slot, bound->specialization->changed)
        if (bound->specialization->program->effects[*slot].written && bound->slots[*slot]->requires_grad &&
            !bound->slots[*slot]->history.node)
            return true;
    return false;
}

static int64_t bytes_saved(const program *p, fg_tensor *const *buffers) {
    int64_t bytes = 0;
    EACH (saved, p->saved)
        bytes += saved->buffer < 0 ? 0 : buffers[saved->buffer]->span;
    return bytes;
}

static void warn(const specialization *called, int slot, const tape_chain *chain) {
    bool is_input = slot < called->signature.bound.count;
    const char *name = is_input ? called->signature.trace->parameters.at[slot].value->name : "a tensor";
    char message[1024];
    (void)snprintf(
        message, sizeof message,
        "`%.128s` was given `%.128s` with the history of %" PRId64
        " earlier calls, which keeps all that they saved for backward. If it is state that is carried "
        "from call to call, detach it, or turn grad mode off",
        called->name, name, chain->calls - 1);
    log_message(message);
}

void watch_history(tape_node *node, const fg_function *function, const binding *bound,
                   fg_tensor *const *buffers) {
    const specialization *called = bound->specialization;
    tape_chain *chain = &node->chain;
    int carrier = -1;
    for (int i = 0; i < node->edge_count; i++) {
        const tape_node *earlier = node->edges[i].history.node;
        if (earlier && earlier->chain.calls > chain->calls) {
            *chain = earlier->chain;
            carrier = called->edges.at[i];
        }
    }
    chain->calls++;
    chain->bytes += bytes_saved(called->program, buffers);
    if (chain->was_reported || chain->calls <= FEW_CALLS || function_is_silent(function))
        return;
    chain->was_reported = chain->calls > MANY_CALLS || chain->bytes > MANY_BYTES || updates_a_weight(bound);
    if (chain->was_reported)
        warn(called, carrier, chain);
}
