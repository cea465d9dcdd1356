/* ONNX's If, Loop and Scan, as our cond, while_loop and scan. */
#include "frontend/onnx/call.h"

#include "trace/control.h"

enum { MOST_UNROLLED_STEPS = 4096 };

/* Applies one of our ops, whose args have NULL for its one or two functions. */
static values apply_control(const char *name, const arg *args, int count, scan_body *first, scan_body *second,
                            const void *context) {
    arg *bound = NULL;
    const op *row = op_bind(name, args, count, &bound);
    scan_body *functions[] = {first, second};
    traced_body bodies[LENGTH(functions)];
    for (int i = 0; i < LENGTH(functions) && functions[i]; i++) {
        int start = current_trace->nodes.count;
        values placeholders = body_placeholders((op_args){row, bound});
        bodies[i] =
            (traced_body){"body", placeholders, excerpt_cut(start, functions[i](placeholders, context))};
    }
    return apply_with_bodies((op_args){row, bound}, bodies);
}

static arg list_or_none(values tensors) {
    return tensors.count ? ARG(tensors) : arg_none();
}

values apply_scan(scan_body *body, const void *context, values carries, values xs) {
    arg args[] = {arg_trace(NULL), list_or_none(carries), ARG(xs)};
    return apply_control("scan", args, LENGTH(args), body, NULL, context);
}

static item_list part_of(item_list items, int first, int end) {
    item_list part = {0};
    for (int i = first; i < end && i < items.count; i++)
        PUSH(part, items.at[i]);
    return part;
}

typedef item_list translation(const onnx_call *c);

typedef struct attempt {
    translation *form;
    const onnx_call *call;
    origin where;
    item_list outputs;
} attempt;

static void run_attempt(void *context) {
    attempt *job = context;
    current_origin = job->where;
    job->outputs = job->form(job->call);
}

/* Whether that form suits the node. */
static bool try_form(translation *form, const onnx_call *c, item_list *outputs) {
    attempt job = {form, c, current_origin};
    fg_status status = translate_or_undo(run_attempt, &job);
    propagate(status == FG_ERROR_LIMIT ? status : FG_OK);
    *outputs = job.outputs;
    return status == FG_OK;
}

/* If. A branch that is chosen by a constant is simply applied, and the other may then make no sense. */

static item_list branch(const onnx_call *c, bool truth) {
    return apply_subgraph(c, attribute_graph(c, truth ? "then_branch" : "else_branch"), (item_list){0});
}

static values if_true(values arguments, const void *context) {
    return tensors_of(branch(context, true));
}

static values if_false(values arguments, const void *context) {
    return tensors_of(branch(context, false));
}

static item_list as_cond(const onnx_call *c) {
    arg args[] = {ARG(input_at(c, 0)), arg_trace(NULL), arg_trace(NULL)};
    return items_of(apply_control("cond", args, LENGTH(args), if_true, if_false, c));
}

/* A choice by named sizes becomes a guard. A program that cannot be traced again keeps both branches instead,
 * if their shapes allow. */
static item_list if_node(const onnx_call *c) {
    const constant *known = item_at(c, 0).known;
    if (!known)
        return as_cond(c);
    item_list outputs;
    if (known->named && !current_sizes->retraces && try_form(as_cond, c, &outputs))
        return outputs;
    return branch(c, !size_is(known_one_size(c, 0), 0));
}

/* Scan. Its inputs are the carries and then the xs, and so are the outputs. */

static values scan_step(values arguments, const void *context) {
    return tensors_of(apply_subgraph(context, attribute_graph(context, "body"), items_of(arguments)));
}

static int64_t listed_for(const onnx_call *c, const char *name, int place) {
    const attribute_message *listed = find_attribute(c, name);
    return listed && (size_t)place < listed->n_ints ? listed->ints[place] : 0;
}

static item_list scan_node(const onnx_call *c) {
    REQUIRE(opset_of(c) >= 9, FG_ERROR_UNSUPPORTED, "it is supported from opset 9 on");
    int64_t scanned = required_int(c, "num_scan_inputs");
    REQUIRE(scanned > 0 && scanned <= c->inputs.count, FG_ERROR_ARGUMENT,
            "num_scan_inputs must be from 1 to %d", c->inputs.count);
    int carried = c->inputs.count - (int)scanned;
    values xs = inputs_from(c, carried);
    for (int i = 0; i < xs.count; i++) {
        value *x =
            ir_movedim(xs.at[i], checked_axis(listed_for(c, "scan_input_axes", i), xs.at[i]->shape.rank), 0);
        xs.at[i] = listed_for(c, "scan_input_directions", i) ? ir_flip(x, 0) : x;
    }
    item_list outputs = items_of(apply_scan(scan_step, c, tensors_of(part_of(c->inputs, 0, carried)), xs));
    for (int i = 0; i < outputs.count - carried; i++) {
        value **y = &outputs.at[carried + i].tensor;
        *y = listed_for(c, "scan_output_directions", i) ? ir_flip(*y, 0) : *y;
        *y = ir_movedim(*y, 0, checked_axis(listed_for(c, "scan_output_axes", i), (*y)->shape.rank));
    }
    return outputs;
}

/* Loop. Its inputs are the most steps, a condition and the carries. Its body takes the step's number, the
 * condition and the carries, and gives the condition, the carries and what is stacked. */

enum { MOST_STEPS, CONDITION, FIRST_CARRY };

static int count_carries(const onnx_call *c) {
    return (int)max_i64(c->inputs.count - FIRST_CARRY, 0);
}

static item_list take_step(const onnx_call *c, onnx_item number, item_list carries) {
    item_list inputs = one_item(number);
    PUSH(inputs, known_scalar(FG_BOOL, true));
    EACH (carry, carries)
        PUSH(inputs, *carry);
    item_list outputs = apply_subgraph(c, attribute_graph(c, "body"), inputs);
    REQUIRE(outputs.count > carries.count, FG_ERROR_ARGUMENT,
            "the body must give a condition and each carry");
    return outputs;
}

static item_list first_carries(const onnx_call *c) {
    return part_of(c->inputs, FIRST_CARRY, c->inputs.count);
}

static onnx_item first_condition(const onnx_call *c) {
    return has_input(c, CONDITION) ? item_at(c, CONDITION) : known_scalar(FG_BOOL, true);
}

static bool holds(onnx_item condition) {
    REQUIRE(condition.known && shape_count(condition.known->shape) == 1, FG_ERROR_UNSUPPORTED,
            "the number of steps depends on data, so the loop can stack no outputs, and its carries must be "
            "tensors "
            "that keep their shapes");
    return constant_int(condition.known, 0);
}

static value *as_scalar(value *x, fg_dtype dtype) {
    return ir_convert(CALL("reshape", x, (shape){0}), dtype);
}

/* As a while_loop, whose carries start with the step's number and the condition. */

static values goes_on(values arguments, const void *context) {
    value *most = input_if_given(context, MOST_STEPS);
    return one(most ? ir_and(arguments.at[1], ir_lt(arguments.at[0], as_scalar(most, FG_I64)))
                    : arguments.at[1]);
}

static values while_step(values arguments, const void *context) {
    values made =
        tensors_of(take_step(context, (onnx_item){arguments.at[0]}, items_of(values_after(arguments, 2))));
    return values_joined(TUPLE(ir_add(arguments.at[0], 1), as_scalar(made.at[0], FG_BOOL)),
                         values_part(made, 1, count_carries(context)));
}

static item_list as_while_loop(const onnx_call *c) {
    values counters =
        TUPLE(ir_full((shape){0}, FG_I64, 0), as_scalar(tensor_of(first_condition(c)), FG_BOOL));
    arg args[] = {arg_trace(NULL), arg_trace(NULL),
                  ARG(values_joined(counters, tensors_of(first_carries(c))))};
    return items_of(values_after(apply_control("while_loop", args, LENGTH(args), goes_on, while_step, c), 2));
}

/* As a scan over the numbers of the steps. */

static values counted_step(values arguments, const void *context) {
    int carried = count_carries(context);
    item_list made =
        take_step(context, (onnx_item){arguments.at[carried]}, items_of(values_part(arguments, 0, carried)));
    REQUIRE(holds(made.at[0]), FG_ERROR_UNSUPPORTED, "the loop ends after its first step");
    return tensors_of(part_of(made, 1, made.count));
}

static item_list as_scan(const onnx_call *c) {
    int64_t steps = holds(first_condition(c)) ? greater_size(c, known_one_size(c, MOST_STEPS), 0) : 0;
    return items_of(
        apply_scan(counted_step, c, tensors_of(first_carries(c)), one(ir_iota(SHAPE(steps), 0, FG_I64))));
}

/* Step by step, with each step's number as a constant. */
static item_list unrolled(const onnx_call *c) {
    int carried = count_carries(c);
    int64_t most = has_input(c, MOST_STEPS) ? known_int(c, MOST_STEPS) : INT64_MAX;
    item_list carries = first_carries(c), *stacks = NEW(item_list, c->node->n_output);
    int stacked = (int)max_i64((int64_t)c->node->n_output - carried, 0);
    onnx_item condition = first_condition(c);
    for (int64_t number = 0; number < most && holds(condition); number++) {
        REQUIRE(number < MOST_UNROLLED_STEPS, FG_ERROR_LIMIT,
                "its steps differ in their shapes or end by a constant, and such a loop may take at most %d",
                MOST_UNROLLED_STEPS);
        item_list made = take_step(c, known_scalar(FG_I64, number), carries);
        condition = made.at[0];
        carries = part_of(made, 1, 1 + carried);
        for (int i = 0; i < stacked && 1 + carried + i < made.count; i++)
            PUSH(stacks[i], made.at[1 + carried + i]);
    }
    for (int i = 0; i < stacked; i++)
        PUSH(carries, (onnx_item){CALL("stack", tensors_of(stacks[i]))});
    return carries;
}

/* Whether a form fits shows only as the body is translated: its condition may be a constant, and its shapes
 * may depend on the step. So each is tried in turn. If none fits, the error is that of the most general. */
static item_list loop_node(const onnx_call *c) {
    bool is_counted = has_input(c, MOST_STEPS) && item_at(c, MOST_STEPS).known;
    bool stacks = c->node->n_output > (size_t)count_carries(c);
    bool may_unroll = (is_counted || !has_input(c, MOST_STEPS)) && first_condition(c).known;
    item_list outputs;
    if (is_counted && try_form(as_scan, c, &outputs))
        return outputs;
    if (!stacks && !may_unroll)
        return as_while_loop(c);
    return !stacks && try_form(as_while_loop, c, &outputs) ? outputs : unrolled(c);
}

static const onnx_op rows[] = {
    {"If", "then_branch else_branch", .items = if_node},
    {"Loop", "body", .items = loop_node},
    {"Scan",
     "body num_scan_inputs scan_input_axes scan_input_directions scan_output_axes scan_output_directions",
     .items = scan_node},
};

const onnx_op_group onnx_control = {rows, LENGTH(rows)};
