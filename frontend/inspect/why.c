#include "frontend/inspect/why.h"

#include "passes/program.h"
#include "runtime/suggestion.h"
#include "trace/control.h"
#include "trace/print.h"

#include <string.h>

typedef struct explanation {
    const trace *captured; /* with its calls numbered */
    const char **names;    /* by id */
    const flag *const *flags;
    text out;
} explanation;

static const node *call_of(const explanation *e, const flag *step) {
    return step->origin.call ? e->captured->nodes.at[step->origin.call - 1] : NULL;
}

/* Flags are derived on a later stage, where one of the user's ops may be several. */
static const char *subject(const explanation *e, const flag *step) {
    const node *call = call_of(e, step);
    if (!call)
        return e->names[e->captured->parameters.at[step->tensor->id].value->id];
    const value *x = call->results.count ? call->results.at[0] : call->operands.at[0];
    EACH (made, call->results)
        if ((*made)->name && (*made)->name == step->tensor->name)
            x = *made;
    bool changes_operand = step->reason == FLAG_WRITTEN || (step->reason == FLAG_SET && !x->name);
    if (!changes_operand || !call->operands.count)
        return e->names[x->id];
    x = call->operands.at[0];
    EACH (operand, call->operands) // a loop may write to any that it captured
        if ((*operand)->name && (*operand)->name == step->tensor->name)
            x = *operand;
    return e->names[x->id];
}

static const char *cause(const explanation *e, const flag *step, const flag *next) {
    const char *op = call_of(e, step) ? call_of(e, step)->op->name : "",
               *operand = next ? subject(e, next) : "";
    switch (step->reason) {
    case FLAG_INPUT:
        if (!step->requires_grad)
            return "is an input that does not require grad";
        return step->is_leaf ? "is an input, and a leaf that requires grad"
                             : "is an input that requires grad, and is no leaf";
    case FLAG_SET:
        return format("is made %s by %s",
                      step->requires_grad ? "a leaf that requires grad" : "not to require grad", op);
    case FLAG_INHERITED: return format("gets it from %s, through %s", operand, op);
    case FLAG_WRITTEN: return format("is written by %s, and so gets it from %s", op, operand);
    case FLAG_NO_GRAD:
        return format("is cut off from %s, because %s %s", operand, op,
                      strcmp(op, "grad") == 0 ? "is not given create_graph=True" : "runs under no_grad");
    case FLAG_DETACHED: return format("is cut off from %s, because %s passes no gradient to it", operand, op);
    case FLAG_NOT_FLOAT:
        return format("is cut off from %s, because %s gives %s, which is not floating-point", operand, op,
                      dtype_name(step->tensor->dtype));
    case FLAG_NO_OPERAND: break;
    }
    return next ? format("comes from %s, none of whose operands requires grad; one is %s", op, operand)
                : format("is made by %s, from nothing that requires grad", op);
}

/* The steps inside one call make one line, which tells of the step that decided the flag. */
static const flag *leave_call(const flag **step) {
    const flag *next = (*step)->from;
    for (; next && next->origin.call == (*step)->origin.call; next = next->from)
        if ((*step)->reason == FLAG_INHERITED || (*step)->reason == FLAG_NO_OPERAND)
            *step = next;
    return next;
}

static void explain_chain(explanation *e, const flag *step) {
    while (step) {
        const flag *first = step, *next = leave_call(&step);
        const node *call = call_of(e, step);
        bool is_loop =
            call && control_op_of(call->op) != CONTROL_NONE; // whose inner steps are of other tensors
        fg_location where = step->origin.location;
        append(&e->out, "  %s %s%s\n", subject(e, is_loop ? first : step), cause(e, step, next),
               where.file ? format(" (%s)", location_text(where)) : "");
        step = next;
    }
}

static const char *verdict(const flag *state) {
    return state->requires_grad ? "requires grad" : "does not require grad";
}

/* A write or `requires_grad_` can change a flag later. `probe` reads the tensor at the end of the trace. */
static void explain_value(explanation *e, const value *x, const value *probe) {
    const flag *at_first = e->flags[x->id], *at_last = e->flags[probe->id]->from;
    bool changes = at_first->requires_grad != at_last->requires_grad;
    append(&e->out, "%s%s %s%s:\n", e->out.count ? "\n" : "", e->names[x->id], verdict(at_first),
           changes ? " at first" : "");
    explain_chain(e, at_first);
    if (changes) {
        append(&e->out, "In the end it %s:\n", verdict(at_last));
        explain_chain(e, at_last);
    }
}

typedef struct search {
    const char *const *names;
    suggestion nearest;
    VECTOR(value *) found;
} search;

static void consider(search *s, value *x) {
    suggestion_offer(&s->nearest, s->names[x->id]);
    if (strcmp(s->names[x->id], s->nearest.typed) == 0 || (x->name && strcmp(x->name, s->nearest.typed) == 0))
        PUSH(s->found, x);
}

/* All the values of that name, since it may be bound more than once. */
static values find_values(const explanation *e, const char *name) {
    search s = {e->names, {.typed = name}};
    EACH (input, e->captured->parameters)
        consider(&s, input->value);
    EACH (n, e->captured->nodes)
        EACH (x, (*n)->results)
            consider(&s, *x);
    for (int i = 0; !s.found.count && i < e->captured->results.count; i++)
        if (strcmp(name, format("out%d", i)) == 0)
            PUSH(s.found, e->captured->results.at[i].value);
    REQUIRE(s.found.count, FG_ERROR_ARGUMENT,
            "%s has no value named '%s'%s; its captured stage shows the names", e->captured->name, name,
            suggestion_text(s.nearest));
    return (values){s.found.at, s.found.count};
}

const char *explain_requires_grad(const trace *captured, const char *name) {
    trace *probed = trace_copy(captured, KEEP_ALL);
    explanation e = {probed, list_trace(probed, NULL).names};
    values asked = find_values(&e, name);
    value **probes = NEW(value *, asked.count);
    for (int i = 0; i < asked.count; i++)
        probes[i] = CALL("clone", asked.at[i]);

    e.flags = derive_flags(probed);
    for (int i = 0; i < asked.count; i++)
        explain_value(&e, asked.at[i], probes[i]);
    return e.out.at;
}
