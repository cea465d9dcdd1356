/* Rows for the ops of trace/refusals.h. */
#include "trace/refusals.h"

#include "trace/arguments.h"
#include "trace/ops/rules.h"

static values no_results(op_args args) {
    return (values){0};
}

static value *unchanged(op_args args) {
    return get_tensor(args, "input");
}

/* A forward call plans its backward too, so this may be an error only once that backward runs. */
static values fail_backward(const node *n, value *const *cotangents, const bool *wanted) {
    ir_ensure(ir_full((shape){0}, FG_BOOL, 0), FG_ERROR_AUTOGRAD, get_string(n, "message"));
    return no_values(1);
}

static values fail_forward(const node *n, value *const *tangents, const bool *wanted) {
    fail(FG_ERROR_AUTOGRAD, "%s", get_string(n, "message"));
}

enum { REFUSE, REFUSE_DERIVATIVES };

static const op rows[] = {
    [REFUSE] = {"refuse", "message: Str", OP_INTERNAL, .infer = no_results},
    [REFUSE_DERIVATIVES] = {"refuse_derivatives", "input: Tensor, message: Str", OP_INTERNAL | OP_COMPLEX,
                            .decompose = unchanged, .vjp = fail_backward, .jvp = fail_forward,
                            .batch = batch_unchanged},
};

const op_group refusals_ops = {"primitives", rows, LENGTH(rows), .takes_named_sizes = true};

void refuse_later(const char *message) {
    apply(&rows[REFUSE], (arg[]){ARG(message)});
}

bool node_is_refusal(const node *n) {
    return n->op == &rows[REFUSE];
}

value *refuse_derivatives(value *x, const char *message) {
    return apply(&rows[REFUSE_DERIVATIVES], (arg[]){ARG(x), ARG(message)}).at[0];
}

values without_derivatives(values made, value *x, const char *message) {
    EACH (y, made)
        *y = refuse_derivatives(CALL("tie", *y, x), message);
    return made;
}
