#include "frontend/inspect/why.h"

#include "passes/mutation/passes.h"
#include "passes/mutation/regions.h"
#include "runtime/suggestion.h"
#include "trace/print.h"

#include <string.h>

typedef struct explanation {
    const trace *captured; /* with its calls numbered */
    call_list calls;
    table names; /* by function: its values' names as they are printed, by id */
    const views *views;
    const flag_table *flags;
    text out;
} explanation;

static const char *name_of(explanation *e, const trace *function, const value *x) {
    if (!table_get(&e->names, function))
        table_set(&e->names, function, (void *)list_trace(function, NULL).names);
    return ((const char **)table_get(&e->names, function))[x->id];
}

static const listed_call *call_of(const explanation *e, const flag *step) {
    return step->origin.call ? &e->calls.at[step->origin.call - 1] : NULL;
}

/* Flags are derived on a later stage, where one of the user's ops may be several. */
static const char *subject(explanation *e, const flag *step) {
    const listed_call *call = call_of(e, step);
    if (!call)
        return name_of(e, e->captured, e->captured->parameters.at[step->tensor->id].value);
    if (node_enters_region(step->tensor->node) && step->reason != FLAG_SET)
        return step->tensor->name ? step->tensor->name : "a parameter of the body";
    const node *n = call->node;
    const value *x = n->results.count ? n->results.at[0] : n->operands.at[0];
    EACH (made, n->results)
        if ((*made)->name && (*made)->name == step->tensor->name)
            x = *made;
    bool changes_operand = step->reason == FLAG_WRITTEN || (step->reason == FLAG_SET && !x->name);
    return name_of(e, call->function, changes_operand && n->operands.count ? n->operands.at[0] : x);
}

static const char *cause(explanation *e, const flag *step, const flag *next) {
    const char *op = call_of(e, step) ? call_of(e, step)->node->op->name : "",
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
        const listed_call *call = call_of(e, step);
        bool is_loop =
            call && control_op_of(call->node->op) != CONTROL_NONE; // its steps are of other tensors
        fg_location where = step->origin.location;
        append(&e->out, "  %s %s%s\n", subject(e, is_loop ? first : step), cause(e, step, next),
               where.file ? format(" (%s)", location_text(where)) : "");
        step = next;
    }
}

static const char *verdict(const flag *state) {
    return state->requires_grad ? "requires grad" : "does not require grad";
}

/* A write or `requires_grad_` can change a flag later. `tensor` is of the views' trace, and is made by
 * `time`. */
static void explain_tensor(explanation *e, const char *name, const value *tensor, int time) {
    const flag *at_first = flag_at(e->flags, tensor, time);
    const flag *at_last = flag_at(e->flags, tensor, e->views->trace->nodes.count);
    bool changes = at_first->requires_grad != at_last->requires_grad;
    append(&e->out, "%s%s %s%s:\n", e->out.count ? "\n" : "", name, verdict(at_first),
           changes ? " at first" : "");
    explain_chain(e, at_first);
    if (changes) {
        append(&e->out, "In the end it %s:\n", verdict(at_last));
        explain_chain(e, at_last);
    }
}

static void explain_value(explanation *e, const value *x) {
    explain_tensor(e, name_of(e, e->captured, x), e->views->tensor_of[x->id], e->views->done_at[x->id]);
}

static void explain_if_named(explanation *e, const value *x, suggestion *asked) {
    const char *printed = name_of(e, e->captured, x);
    suggestion_offer(asked, printed);
    if (strcmp(printed, asked->typed) == 0 || (x->name && strcmp(x->name, asked->typed) == 0))
        explain_value(e, x);
}

/* The views' trace has the bodies in line. It has a loop's condition twice, and that is explained once. */
static void explain_in_bodies(explanation *e, suggestion *asked) {
    bool *is_explained = NEW(bool, e->calls.count + 1);
    EACH (each, e->views->trace->nodes) {
        const node *n = *each;
        if (n->origin.call <= e->captured->nodes.count && !node_enters_region(n))
            continue;
        EACH (x, n->results) {
            if (!(*x)->name)
                continue;
            suggestion_offer(asked, (*x)->name);
            if (strcmp((*x)->name, asked->typed) != 0 || is_explained[n->origin.call])
                continue;
            is_explained[n->origin.call] = !node_enters_region(n);
            explain_tensor(e, format("%s, in a body,", (*x)->name), *x, n->index + 1);
        }
    }
}

/* All the values of that name, since it may be bound more than once. */
const char *explain_requires_grad(const trace *captured, const char *name) {
    explanation e = {captured, trace_calls(captured), .views = derive_views(captured)};
    e.flags = derive_requires_grad(e.views);
    suggestion asked = {.typed = name};
    EACH (input, captured->parameters)
        explain_if_named(&e, input->value, &asked);
    EACH (n, captured->nodes)
        EACH (x, (*n)->results)
            explain_if_named(&e, *x, &asked);
    explain_in_bodies(&e, &asked);
    for (int i = 0; !e.out.count && i < captured->results.count; i++)
        if (strcmp(name, format("out%d", i)) == 0)
            explain_value(&e, captured->results.at[i].value);
    current_origin = (origin){0};
    REQUIRE(e.out.count, FG_ERROR_ARGUMENT,
            "%s has no value named '%s'%s; its captured stage shows the names", captured->name, name,
            suggestion_text(asked));
    return e.out.at;
}
