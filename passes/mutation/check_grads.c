/* Refuses to take a gradient of, or by, a tensor that does not require grad; and to clear the flag of a
 * tensor that has history. */
#include "passes/mutation/passes.h"
#include "trace/arguments.h"
#include "trace/autograd.h"
#include "trace/refusals.h"

/* The last link of the chain that says why a flag is off. */
static const char *cause_text(const flag *off) {
    while (off->reason == FLAG_NO_OPERAND && off->from)
        off = off->from;
    const char *op = off->origin.op ? off->origin.op : "an op";
    const char *where =
        off->origin.location.file ? format("%s on line %d", op, off->origin.location.line) : op;
    switch (off->reason) {
    case FLAG_NO_GRAD:
        return off->tensor->node && node_is_sweep(off->tensor->node)
                   ? format("%s did not have create_graph=True", where)
                   : format("%s ran under no_grad", where);
    case FLAG_DETACHED: return format("%s cut it off", where);
    case FLAG_NOT_FLOAT: return format("%s gave no floating-point result", where);
    default: return "mark what it is made from with requires_grad";
    }
}

static void require_flags(const flag_table *flags, const node *n, int which, const char *role) {
    values tensors = arg_values(&n->args[which]);
    for (int i = 0; i < tensors.count; i++) {
        const flag *now = flag_at(flags, tensors.at[i], n->index);
        const char *name = tensors.at[i]->name;
        REQUIRE(now->requires_grad, FG_ERROR_AUTOGRAD, "%s %s does not require grad: %s", role,
                name ? format("`%s`", name) : format("%d", i), cause_text(now));
    }
}

void check_grads(const views *v, const flag_table *flags) {
    EACH (each, v->trace->nodes) {
        const node *n = *each;
        current_origin = n->origin;
        autograd_op which = autograd_op_of(n);
        REQUIRE(!node_is_refusal(n), FG_ERROR_AUTOGRAD, "%s", get_string(n, "message"));
        if (which == AUTOGRAD_GRAD || which == AUTOGRAD_JACOBIAN) {
            require_flags(flags, n, SWEEP_INPUTS, "input");
            require_flags(flags, n, SWEEP_OUTPUTS, "output");
        } else if (which == AUTOGRAD_SET_FLAG) {
            REQUIRE(get_bool(n, "requires_grad") || flag_at(flags, n->operands.at[0], n->index)->is_leaf,
                    FG_ERROR_AUTOGRAD,
                    "only a leaf's flag can be cleared, and this tensor has history; use detach");
        }
    }
}
