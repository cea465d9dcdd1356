/* State that is carried from call to call with its history is reported, once. */
#include "support/calls.h"

typedef struct recurrence {
    fg_tensor *weight;
    bool trains, detaches;
} recurrence;

BODY(advance) {
    recurrence *r = context;
    fg_tensor_proxy next = fg_tanh(fg_mul(args[0], &r->weight));
    fg_return(traced, r->detaches ? fg_detach(next) : next);
    fg_set_grad_enabled(false);
    if (r->trains)
        fg_mul_(&r->weight, 0.99);
}

static const struct {
    bool trains, detaches;
    int calls, warnings;
} loops[] = {{false, false, 900, 0}, {false, false, 2500, 1}, {true, false, 20, 1}, {true, true, 2500, 0}};

TEST_LOOP(a_chain_that_only_grows_is_reported, LENGTH(loops)) {
    const char *log = collect_log();
    recurrence r = {LEAF_OF(1, 2), loops[_i].trains, loops[_i].detaches};
    fg_function *function = JIT(advance, &r);
    fg_tensor *state = fg_tensor_retain(REALS(1, 1));
    for (int i = 0; i < loops[_i].calls; i++) {
        fg_tensor *next = NULL;
        expect_success(fg_call(function, &state, 1, &next, 1));
        fg_tensor_release(state);
        state = next;
    }
    fg_tensor_release(state);
    ck_assert_int_eq(count_occurrences(log, "`advance` was given `input0` with the history of"),
                     loops[_i].warnings);
}
