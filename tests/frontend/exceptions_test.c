/* A C++ exception from the user's code passes through the library, and leaves it as it was. */
#include "runtime/arena.h"
#include "support/calls.h"
#include "support/exceptions.h"
#include "trace/trace.h"

#include <malloc.h>

typedef enum thrower { BY_BODY, BY_SUBFUNCTION, BY_RULE, BY_NONE } thrower;
typedef enum caller { CALL, INSPECT, GRADCHECK, LIBRARY, CALLER_COUNT } caller;

enum { TRIALS = +BY_NONE * +CALLER_COUNT };

typedef struct trial {
    thrower thrower;
    caller caller;
    fg_function *function;
    fg_tensor *x;
    fg_library *library;
    fg_tensor_proxy proxy;
} trial;

static void throw_if(const trial *t, thrower here) {
    if (t->thrower != here)
        return;
    fg_set_grad_enabled(false);
    fg_set_autocast(FG_BF16);
    throw_exception();
}

static void doubled(fg_trace *traced, const fg_tensor_proxy *args, void *context) {
    fg_return(traced, fg_mul(args[0], 2));
    throw_if(context, BY_SUBFUNCTION);
}

static void doubled_rule(const fg_tensor_proxy *inputs, const fg_tensor_proxy *results,
                         const fg_tensor_proxy *given, fg_tensor_proxy *derived, void *context) {
    derived[0] = fg_mul(given[0], 2);
    throw_if(context, BY_RULE);
}

static void transform(void *context) {
    trial *t = context;
    fg_custom_function custom = {sizeof custom, "doubled", doubled, doubled_rule, doubled_rule, t};
    t->proxy = fg_at(fg_vmap(doubled, t, t->proxy), 0);
    t->proxy = fg_at(fg_custom(&custom, t->proxy), 0);
}

BODY(quadrupled) {
    trial *t = context;
    t->proxy = args[0].proxy;
    transform(t);
    throw_if(t, BY_BODY);
    fg_return(traced, t->proxy);
}

static void have_it_traced(void *context) {
    trial *t = context;
    switch (t->caller) {
    case CALL: status_of(t->function, &t->x, 1); break;
    case INSPECT: fg_text_free(fg_inspect(t->function, &t->x, 1, NULL)); break;
    case GRADCHECK: fg_gradcheck(t->function, &t->x, 1, NULL); break;
    default: fg_library_add(t->library, t->function, &t->x, 1, NULL);
    }
}

static void expect_thread_at_rest(void) {
    ck_assert(fg_grad_enabled() && fg_autocast() == FG_F32);
    ck_assert(!arena_current() && !current_trace);
    fg_neg(1);
    expect_fragments(fg_last_error(), "only inside a function that fg_jit is tracing");
}

TEST_LOOP(an_exception_reaches_the_caller_and_leaks_nothing, TRIALS) {
    enum { ROUNDS = 20 };
    trial t = {_i % BY_NONE, _i / BY_NONE, .x = LEAF_OF(1, 2), .library = fg_library_new()};
    t.function = JIT(quadrupled, &t);
    int caught = 0;
    size_t heap = 0;
    for (int i = 0; i < 2 * ROUNDS; i++) {
        heap = i == ROUNDS ? mallinfo2().uordblks : heap;
        caught += throws(have_it_traced, &t);
    }
    size_t heap_after = mallinfo2().uordblks;
    ck_assert_uint_le(heap_after, heap);
    ck_assert_int_eq(caught, 2 * ROUNDS);
    expect_thread_at_rest();

    t.thrower = BY_NONE;
    ck_assert_double_eq(fg_tensor_item(result_of(t.function, INPUTS(REALS(3)))), 12);
    fg_library_free(t.library);
}

BODY(catches_and_goes_on) {
    trial *t = context;
    t->proxy = args[0].proxy;
    ck_assert(throws(transform, t));
    fg_return(traced, fg_neg(args[0]));
}

TEST_LOOP(a_transform_that_was_left_unfinished_fails_the_call, 2) {
    trial t = {_i ? BY_RULE : BY_SUBFUNCTION};
    expect_failure(status_of(JIT(catches_and_goes_on, &t), INPUTS(REALS(1, 2))), FG_ERROR_ARGUMENT,
                   _i ? "doubled: an exception" : "vmap: an exception");
    expect_thread_at_rest();
}
