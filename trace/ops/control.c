/* Rows for the ops of trace/control.h. They only check their args and give their results' types. */
#include "trace/control.h"

#include <string.h>

static const char *const kind_names[] = {[LOOP_FOR] = "for", [LOOP_WHILE] = "while", [LOOP_IF] = "if"};

static values listed(op_args args, const char *name) {
    values tensors = get_tensors(args, name);
    EACH (x, tensors)
        REQUIRE(*x, FG_ERROR_ARGUMENT, "`%s` cannot hold None", name);
    return tensors;
}

static bool have_one_type(const value *a, const value *b) {
    return a->dtype == b->dtype && shape_equal(a->shape, b->shape);
}

static fg_status type_error(const value *a, const value *b) {
    return a->dtype == b->dtype ? FG_ERROR_SHAPE : FG_ERROR_DTYPE;
}

/* The number of steps, which the xs and `length` must agree on. */
static int64_t count_steps(op_args args) {
    values xs = listed(args, "xs");
    bool is_known = is_given(args, "length");
    int64_t steps = get_int(args, "length");
    REQUIRE(is_known || xs.count, FG_ERROR_ARGUMENT, "with no xs, it needs a `length`");
    REQUIRE(size_at_most(0, steps), FG_ERROR_ARGUMENT, "the length cannot be %s", size_text(steps));
    for (int i = 0; i < xs.count; i++, is_known = true) {
        REQUIRE(xs.at[i]->shape.rank > 0, FG_ERROR_SHAPE, "xs[%d] is %s, which has no dim to go along", i,
                value_type_text(xs.at[i]));
        REQUIRE(!is_known || xs.at[i]->shape.at[0] == steps, FG_ERROR_SHAPE,
                "the xs must have one length, but xs[%d] is %s where %s steps are due", i,
                value_type_text(xs.at[i]), size_text(steps));
        steps = xs.at[i]->shape.at[0];
    }
    return steps;
}

/* The types that the op's functions are called with. These are values of no trace. */
static values argument_types(op_args args) {
    if (has_parameter(args, "operands"))
        return listed(args, "operands");
    if (!has_parameter(args, "xs"))
        return listed(args, "carries");
    count_steps(args);
    values slices = tuple(get_tensors(args, "xs").at, get_tensors(args, "xs").count);
    EACH (x, slices)
        *x = COPY(value, (&(value){.dtype = (*x)->dtype, .shape = shape_without((*x)->shape, 0)}), 1);
    return values_joined(listed(args, "carries"), slices);
}

/* Checks what the function `name` takes, and gives its results. */
static values results_for(op_args args, const char *name) {
    values takes = parameters_of(get_body(args, name));
    values given = values_joined(argument_types(args), listed(args, "captured"));
    REQUIRE(takes.count == given.count, FG_ERROR_ARGUMENT, "`%s` takes %d tensors, but is given %d", name,
            takes.count, given.count);
    for (int i = 0; i < takes.count; i++)
        REQUIRE(have_one_type(takes.at[i], given.at[i]), type_error(takes.at[i], given.at[i]),
                "parameter %d of `%s` is %s, but it is given %s", i, name, value_type_text(takes.at[i]),
                value_type_text(given.at[i]));
    return results_of(get_body(args, name));
}

static values new_values_like(values models) {
    values made = tuple(models.at, models.count);
    EACH (x, made)
        *x = value_new((*x)->dtype, (*x)->shape);
    return made;
}

static void require_carries_kept(values carries, values updated, bool may_stack) {
    REQUIRE(may_stack ? updated.count >= carries.count : updated.count == carries.count, FG_ERROR_ARGUMENT,
            "the body must return a new value for each carry, but it returns %d for %d", updated.count,
            carries.count);
    for (int i = 0; i < carries.count; i++)
        REQUIRE(have_one_type(carries.at[i], updated.at[i]), type_error(carries.at[i], updated.at[i]),
                "a carry must keep its dtype and shape, but the body makes carry %d, a %s, into a %s", i,
                value_type_text(carries.at[i]), value_type_text(updated.at[i]));
}

static values infer_scan(op_args args) {
    values results = results_for(args, "body"), carries = get_tensors(args, "carries");
    require_carries_kept(carries, results, true);
    for (int i = 0; i < results.count; i++) {
        const value *y = results.at[i];
        results.at[i] = value_new(
            y->dtype, i < carries.count ? y->shape : shape_inserted(y->shape, 0, count_steps(args)));
    }
    return results;
}

static values infer_while_loop(op_args args) {
    values tests = results_for(args, "condition"), results = results_for(args, "body");
    REQUIRE(tests.count == 1, FG_ERROR_ARGUMENT, "the condition must return one tensor, not %d", tests.count);
    REQUIRE(shape_count(tests.at[0]->shape) == 1, FG_ERROR_SHAPE,
            "the condition gives %s, where one element is due; use any or all", value_type_text(tests.at[0]));
    REQUIRE(get_int(args, "max_steps") >= 0, FG_ERROR_ARGUMENT, "max_steps cannot be negative");
    require_carries_kept(get_tensors(args, "carries"), results, false);
    return new_values_like(results);
}

static values infer_cond(op_args args) {
    const value *predicate = get_tensor(args, "predicate");
    REQUIRE(shape_count(predicate->shape) == 1, FG_ERROR_SHAPE,
            "the predicate is %s, where one element is due; use any or all, or `where` to choose by element",
            value_type_text(predicate));
    values first = results_for(args, "if_true"), second = results_for(args, "if_false");
    REQUIRE(first.count == second.count, FG_ERROR_ARGUMENT, "one branch returns %d tensors, and the other %d",
            first.count, second.count);
    for (int i = 0; i < first.count; i++)
        REQUIRE(have_one_type(first.at[i], second.at[i]), type_error(first.at[i], second.at[i]),
                "result %d is %s in one branch, and %s in the other", i, value_type_text(first.at[i]),
                value_type_text(second.at[i]));
    return new_values_like(first);
}

static values infer_checkpoint(op_args args) {
    return new_values_like(results_for(args, "body"));
}

static loop_kind kind_of(op_args args) {
    for (loop_kind kind = 0; (int)kind < LENGTH(kind_names); kind++)
        if (strcmp(get_string(args, "kind"), kind_names[kind]) == 0)
            return kind;
    fail(FG_ERROR_ARGUMENT, "the kind must be \"for\", \"while\" or \"if\"");
}

static bool starts_with_scalar(values carries, int position, fg_dtype dtype) {
    return position < carries.count && carries.at[position]->dtype == dtype &&
           !carries.at[position]->shape.rank;
}

static values infer_loop(op_args args) {
    values results = infer_scan(args), carries = get_tensors(args, "carries");
    loop_kind kind = kind_of(args);
    REQUIRE(kind == LOOP_FOR || (results.count == carries.count && !get_tensors(args, "xs").count &&
                                 starts_with_scalar(carries, 0, FG_BOOL)),
            FG_ERROR_ARGUMENT, "this kind has only carries, and the first must be bool[]");
    REQUIRE(kind != LOOP_WHILE || starts_with_scalar(carries, 1, FG_I64), FG_ERROR_ARGUMENT,
            "the second carry must be an i64[] that counts the steps");
    value *steps = get_tensor(args, "steps");
    REQUIRE(!steps || (kind == LOOP_FOR && starts_with_scalar(one(steps), 0, FG_I64)), FG_ERROR_ARGUMENT,
            "only a \"for\" has `steps`, and they must be an i64[]");
    return results;
}

#define CAPTURED "*, captured: Tensors? = None"

static const op rows[] = {
    [CONTROL_SCAN] = {"scan",
                      "body: Trace, carries: Tensors?, xs: Tensors? = None, length: Size? = None, "
                      "reverse: Bool = False, " CAPTURED,
                      OP_INTERNAL | OP_COMPLEX, .infer = infer_scan},
    [CONTROL_WHILE_LOOP] =
        {"while_loop", "condition: Trace, body: Trace, carries: Tensors?, max_steps: Int? = None, " CAPTURED,
         OP_INTERNAL | OP_COMPLEX, .infer = infer_while_loop},
    [CONTROL_COND] =
        {"cond", "predicate: Data, if_true: Trace, if_false: Trace, operands: Tensors? = None, " CAPTURED,
         OP_INTERNAL | OP_COMPLEX, .infer = infer_cond},
    [CONTROL_CHECKPOINT] = {"checkpoint", "body: Trace, operands: Tensors?, " CAPTURED,
                            OP_INTERNAL | OP_COMPLEX, .infer = infer_checkpoint},
    [CONTROL_LOOP] = {"loop",
                      "kind: Str, body: Trace, carries: Tensors, xs: Tensors? = None, length: Size = 0, "
                      "reverse: Bool = False, " CAPTURED ", steps: Data? = None",
                      OP_INTERNAL | OP_COMPLEX, .infer = infer_loop},
};

const op_group control_ops = {"primitives", rows, LENGTH(rows), .takes_named_sizes = true};

control_op control_op_of(const op *row) {
    uintptr_t position = ((uintptr_t)row - (uintptr_t)rows) / sizeof *rows;
    return position < CONTROL_NONE ? (control_op)position : CONTROL_NONE;
}

values body_placeholders(op_args args) {
    return placeholders_like(argument_types(args));
}

values apply_with_bodies(op_args args, const traced_body *bodies) {
    schema parameters = op_schema(args.op);
    values captured = {0};
    for (int i = 0, next = 0; i < parameters.count; i++)
        if (parameters.at[i].type == TYPE_TRACE)
            captured = values_united(captured, bodies[next++].ops.captured);
    for (int i = 0; i < parameters.count; i++) {
        if (parameters.at[i].type != TYPE_TRACE)
            continue;
        const trace *function =
            excerpt_function(bodies->ops, bodies->name, values_joined(bodies->placeholders, captured));
        args = args_with(args, parameters.at[i].name, arg_trace(function));
        bodies++;
    }
    return apply(args.op, args_with(args, "captured", ARG(captured)).at);
}

loop_call loop_call_of(const node *n) {
    return (loop_call){kind_of(node_args(n)), get_tensors(n, "carries"), get_tensors(n, "xs"),
                       get_int(n, "length"),  get_bool(n, "reverse"),    get_tensors(n, "captured"),
                       get_body(n, "body"),   get_tensor(n, "steps")};
}

values apply_loop(loop_call call) {
    return apply(&rows[CONTROL_LOOP],
                 (arg[]){ARG(kind_names[call.kind]), arg_trace(call.body), ARG(call.carries),
                         call.xs.count ? ARG(call.xs) : arg_none(), ARG(call.length), arg_bool(call.reverse),
                         ARG(call.captured), ARG(call.steps)});
}

bool trace_has_loops(const trace *t) {
    return find_nested_node(t, node_is_loop);
}

/* Recurses as deep as loops nest. */
const node *find_nested_node(const trace *t, bool (*test)(const node *n)) {
    const node *found = NULL;
    for (int index = 0; index < t->nodes.count && !found; index++) {
        const node *n = t->nodes.at[index];
        found = test(n) ? n : node_is_loop(n) ? find_nested_node(get_body(n, "body"), test) : NULL;
    }
    return found;
}
