/* The verifier. It checks that a trace is in SSA form, and applies each op again to check its results. */
#include "trace/op.h"

#define VERIFY(condition, ...) REQUIRE(condition, FG_ERROR_INTERNAL, "invalid trace: " __VA_ARGS__)

typedef struct verifier {
    const trace *checked;
    const value **defined; /* by id */
} verifier;

static void define(verifier *v, const value *x, const node *maker) {
    VERIFY(x && x->id >= 0 && x->id < v->checked->value_count, "a value has no id in this trace");
    VERIFY(!v->defined[x->id], "value %d is defined twice", x->id);
    VERIFY(x->node == maker, "value %d does not point to what made it", x->id);
    v->defined[x->id] = x;
}

static void use(const verifier *v, const value *x, const char *user) {
    VERIFY(x && x->id >= 0 && x->id < v->checked->value_count && v->defined[x->id] == x,
           "%s uses a value that is not defined before it", user);
}

static void verify_same_type(const value *found, const value *expected, const char *what) {
    VERIFY(found->dtype == expected->dtype && shape_equal(found->shape, expected->shape), "%s is %s, not %s",
           what, value_type_text(found), value_type_text(expected));
}

static void verify_node(verifier *v, const node *n) {
    EACH (operand, n->operands)
        use(v, *operand, n->op->name);
    EACH (made, n->results)
        define(v, *made, n);

    arena mark = arena_mark();
    trace_begin("scratch", KEEP_PRIMITIVES);
    values expected = apply(n->op, n->args);
    VERIFY(expected.count == n->results.count, "%s has %d results, not %d", n->op->name, n->results.count,
           expected.count);
    for (int i = 0; i < expected.count; i++)
        verify_same_type(n->results.at[i], expected.at[i], n->op->name);
    arena_rewind(mark);
}

void trace_verify(const trace *checked) {
    trace *outer_trace = current_trace;
    origin outer_origin = current_origin;
    verifier v = {.checked = checked, .defined = NEW(const value *, checked->value_count)};

    EACH (input, checked->parameters)
        define(&v, input->value, NULL);
    for (int i = 0; i < checked->nodes.count; i++) {
        const node *n = checked->nodes.at[i];
        current_origin = n->origin;
        VERIFY(n->index == i, "node %d has the index %d", i, n->index);
        verify_node(&v, n);
    }
    current_trace = outer_trace;
    current_origin = outer_origin;

    EACH (returned, checked->results) {
        use(&v, returned->value, "a result");
        VERIFY(returned->strides.rank == returned->value->shape.rank,
               "a result's strides have the wrong rank");
    }
    EACH (input, checked->parameters) {
        if (!input->final)
            continue;
        use(&v, input->final, "a write to a parameter");
        verify_same_type(input->final, input->value, "a parameter's final value");
    }
}
