/* The interpreter's `loop`: it interprets the body once for each step. */
#include "codegen/interpreter.h"

#include "codegen/executable.h"
#include "runtime/schedule.h"
#include "trace/control.h"
#include "trace/print.h"

#include <inttypes.h>
#include <string.h>

static size_t bytes_of(const value *x) {
    return (size_t)(shape_count(x->shape) * dtype_size(x->dtype));
}

/* Of a LOOP_FOR. */
static int64_t count_steps(const loop_call *call, void *const *data) {
    if (!call->steps)
        return call->length;
    return max_i64(min_i64(element_load(FG_I64, data[call->steps->id], 0).integer, call->length), 0);
}

static void spoil_stack(const value *stack, void *elements) {
    for (int64_t i = 0, count = shape_count(stack->shape); i < count; i++)
        element_store(stack->dtype, elements, i, unspecified_element(stack->dtype));
}

static bool takes_step(const loop_call *call, int64_t taken, void *const *carries) {
    if (call->kind == LOOP_FOR)
        return taken < call->length;
    return element_load(FG_BOOL, carries[0], 0).integer && (call->kind == LOOP_WHILE || taken == 0);
}

/* A step of a scan is known by its slices, in the backward too. The backward of a `while` takes its steps in
 * rounds that have nothing to do with the user's. */
static void add_step_to_message(const node *n, fg_status status, int64_t step) {
    loop_kind kind = loop_call_of(n).kind;
    if (kind == LOOP_FOR || (kind == LOOP_WHILE && !n->backward))
        report(status, "%s, at step %" PRId64 " of the loop%s%s", fg_last_error(), step,
               n->origin.location.file ? " at " : "",
               n->origin.location.file ? location_text(n->origin.location) : "");
}

/* The carries live in the results. `interpret` reads all that it is given before it writes anything. */
void interpret_loop(const node *n, void *const *data) {
    loop_call call = loop_call_of(n);
    values parameters = parameters_of(call.body), results = results_of(call.body);
    void **arguments = NEW(void *, parameters.count + results.count),
         **returned = arguments + parameters.count;
    for (int i = 0; i < parameters.count; i++)
        arguments[i] = data[n->operands.at[i]->id];
    for (int i = 0; i < call.carries.count; i++)
        arguments[i] = returned[i] =
            memcpy(data[n->results.at[i]->id], arguments[i], bytes_of(results.at[i]));

    for (int i = call.carries.count; call.steps && i < results.count; i++)
        spoil_stack(n->results.at[i], data[n->results.at[i]->id]);

    call.length = count_steps(&call, data);
    for (int64_t taken = 0; takes_step(&call, taken, arguments); taken++) {
        REQUIRE(!stop_request || !*stop_request, FG_ERROR_CHECK, SCHEDULE_STOPPED);
        size_t row = (size_t)(call.reverse ? call.length - 1 - taken : taken);
        for (int i = call.carries.count; i < first_captured(&call); i++)
            arguments[i] = (char *)data[n->operands.at[i]->id] + row * bytes_of(parameters.at[i]);
        for (int i = call.carries.count; i < results.count; i++)
            returned[i] = (char *)data[n->results.at[i]->id] + row * bytes_of(results.at[i]);
        fg_status status = interpret(call.body, arguments);
        if (status)
            add_step_to_message(n, status, call.kind == LOOP_FOR ? (int64_t)row : taken);
        propagate(status);
    }
}
