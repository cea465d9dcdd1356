#include "passes/kernels/verify/verify.h"

#include "passes/kernels/verify/calls.h"

void verify_plan(const plan *p, const char *pass) {
    arena mark = arena_mark();
    verifier v = {p, pass};
    list_calls(&v);
    EACH (c, v.calls)
        verify_call(&v, c);
    verify_dependences(&v);
    verify_effects(&v);
    if (p->memory_is_planned)
        verify_placement(&v);
    arena_rewind(mark);
}
