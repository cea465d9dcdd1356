/* Which nodes `simplify` takes for equal. A loop or a branch is a node with a function among its args. */
#include "passes/optimize/optimize.h"
#include "support/program.h"
#include "trace/arguments.h"

static values infer_same_type(op_args args) {
    const value *x = get_tensor(args, "x");
    return one(value_new(x->dtype, x->shape));
}

static const op with_body = {"with_body", "x: Tensor, body: Trace", OP_INTERNAL, .primitive = PRIM_ROUTINE,
                             .infer = infer_same_type};

static value *apply_body(value *x, const trace *body) {
    return apply(&with_body, (arg[]){arg_tensor(x), {ARG_TRACE, .body = body}}).at[0];
}

/* The function of `text`, inside `depth` more that only call it. */
static const trace *nested(const char *text, int depth) {
    const trace *inner =
        depth ? nested(text, depth - 1) : parse_text(format("def f(x: 'f32[4]'):\n  %s", text));
    if (!depth)
        return inner;
    trace *outer = trace_begin("outer", KEEP_PRIMITIVES);
    trace_return(apply_body(trace_parameter("x", FG_F32, SHAPE(4))->value, inner));
    return outer;
}

static const struct {
    const char *first, *second;
    int nodes_left;
} bodies[] = {
    {"return sin(x) * 2.0", "y = sin(x)\n  return y * 2.0", 1},
    {"return sin(x)", "return cos(x)", 2},
    {"return x * 2.0", "return x * 3.0", 2},
    {"return x * 0.0", "return x * -0.0", 2},
    {"return x - sin(x)", "return sin(x) - x", 2},
    {"y = sin(x)\n  z = cos(y)\n  return y", "y = sin(x)\n  z = cos(y)\n  return z", 2},
};

static void check_bodies(void *context) {
    int row = *(int *)context / 2, depth = *(int *)context % 2;
    const trace *first = nested(bodies[row].first, depth), *second = nested(bodies[row].second, depth);
    const trace *both = trace_begin("both", KEEP_PRIMITIVES);
    value *x = trace_parameter("x", FG_F32, SHAPE(4))->value;
    trace_return(apply_body(x, first));
    trace_return(apply_body(x, second));
    ck_assert_int_eq(simplify(both)->nodes.count, bodies[row].nodes_left);
}

TEST_LOOP(nodes_over_equal_operands_merge_only_if_their_bodies_are_equal, 2 * LENGTH(bodies)) {
    with_test_arena(check_bodies, &_i);
}
