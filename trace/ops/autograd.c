/* Rows for the ops of trace/autograd.h. Most only check their args and give their results' types. */
#include "trace/autograd.h"

#include "trace/ops/rules.h"

values arg_values(const arg *given) {
    if (given->kind == ARG_TENSORS)
        return (values){.at = given->tensors, .count = given->count};
    return tuple(&given->tensor, given->tensor != NULL);
}

int graft_operand(const node *graft, int which) {
    if (!graft->args[which].tensor)
        return -1;
    return which == GRAFT_TANGENT ? graft->operands.count - 1 : which;
}

/* Flags. */

static void require_can_have_grad(const value *x) {
    REQUIRE(dtype_is_differentiable(x->dtype), FG_ERROR_AUTOGRAD,
            "only floating-point tensors can require grad, and this one is %s", value_type_text(x));
}

static values infer_set_flag(op_args args) {
    if (get_bool(args, "requires_grad"))
        require_can_have_grad(get_tensor(args, "input"));
    return (values){0};
}

static value *requires_grad_in_place(op_args args) {
    CALL_TUPLE("set_flag", get_arg(args, "input"), get_arg(args, "requires_grad"));
    return get_tensor(args, "input");
}

static value *new_leaf(op_args args) {
    value *x = get_tensor(args, "input");
    require_can_have_grad(x);
    return ir_graft(x, NULL, x);
}

static value *tie(op_args args) {
    return get_tensor(args, "input");
}

static value *slope_of_first(const node *n, int operand, value *d) {
    return operand == 0 ? d : NULL;
}

/* Sweeps. */

static value *copy_of_first(op_args args) {
    value *x = get_tensor(args, "input");
    return ir_graft(x, x, x);
}

value *stand_in(value *x) {
    return CALL("stand_in", x);
}

value *stand_in_for_row(value *batch) {
    REQUIRE(batch->shape.rank > 0, FG_ERROR_SHAPE, "a batch needs a dim to map over, but this one is %s",
            value_type_text(batch));
    return stand_in(size_surely_at_most(1, batch->shape.at[0]) ? ir_pick(batch, 0, 0)
                                                               : ir_reduce(PRIM_REDUCE_SUM, batch, SHAPE(0)));
}

static values infer_supersede(op_args args) {
    const value *earlier = get_tensor(args, "earlier"), *later = get_tensor(args, "later");
    REQUIRE(earlier->dtype == later->dtype && shape_equal(earlier->shape, later->shape), FG_ERROR_SHAPE,
            "%s cannot take the place of %s", value_type_text(later), value_type_text(earlier));
    return (values){0};
}

static values tensors_of(const arg *given, const char *what) {
    values list = arg_values(given);
    REQUIRE(list.count > 0, FG_ERROR_ARGUMENT, "%s cannot be empty", what);
    EACH (x, list)
        REQUIRE(*x, FG_ERROR_ARGUMENT, "%s cannot hold None", what);
    return list;
}

static values new_values_like(values models) {
    values results = tuple(models.at, models.count);
    EACH (x, results)
        *x = value_new((*x)->dtype, (*x)->shape);
    return results;
}

static void check_seeds(values seeds, values owners, const char *seed, const char *owner) {
    REQUIRE(seeds.count == owners.count, FG_ERROR_ARGUMENT, "needs a %s for each of %d %ss, but got %d", seed,
            owners.count, owner, seeds.count);
    for (int i = 0; i < seeds.count; i++)
        if (seeds.at[i]) {
            REQUIRE(shape_equal(seeds.at[i]->shape, owners.at[i]->shape), FG_ERROR_SHAPE,
                    "%s %d is %s, but its %s has the shape %s", seed, i, value_type_text(seeds.at[i]), owner,
                    shape_text(owners.at[i]->shape));
            REQUIRE(dtype_is_differentiable(owners.at[i]->dtype), FG_ERROR_AUTOGRAD,
                    "%s %d is %s, which cannot require grad or have a %s", owner, i,
                    value_type_text(owners.at[i]), seed);
        }
}

static void require_real_scalar(const value *output, int position) {
    REQUIRE(shape_count(output->shape) == 1, FG_ERROR_SHAPE,
            "output %d is %s, not a scalar; sum it, or give its cotangent in grad_outputs", position,
            value_type_text(output));
    REQUIRE(!dtype_is_complex(output->dtype), FG_ERROR_DTYPE,
            "output %d is %s, not real; take its `real` or `abs`, or give its cotangent in grad_outputs",
            position, value_type_text(output));
}

static values infer_grad(op_args args) {
    values outputs = tensors_of(&args.at[SWEEP_OUTPUTS], "outputs"),
           seeds = arg_values(&args.at[SWEEP_SEEDS]);
    if (args.at[SWEEP_SEEDS].kind != ARG_NONE)
        check_seeds(seeds, outputs, "grad_output", "output");
    for (int i = 0; i < outputs.count; i++)
        if (!seeds.count || !seeds.at[i])
            require_real_scalar(outputs.at[i], i);
    const arg *allow_unused = &args.at[GRAD_ALLOW_UNUSED];
    REQUIRE(!args.at[GRAD_MATERIALIZE_GRADS].integer || allow_unused->kind == ARG_NONE ||
                allow_unused->integer,
            FG_ERROR_ARGUMENT, "materialize_grads=True contradicts allow_unused=False");
    return new_values_like(tensors_of(&args.at[SWEEP_INPUTS], "inputs"));
}

static values infer_jacobian(op_args args) {
    const value *y = args.at[SWEEP_OUTPUTS].tensor, *x = args.at[SWEEP_INPUTS].tensor;
    return one(value_new(x->dtype, shape_joined(y->shape, x->shape)));
}

static values infer_vjp(op_args args) {
    check_seeds(arg_values(&args.at[SWEEP_SEEDS]), tensors_of(&args.at[SWEEP_OUTPUTS], "outputs"),
                "cotangent", "output");
    return new_values_like(tensors_of(&args.at[SWEEP_INPUTS], "inputs"));
}

static values infer_jvp(op_args args) {
    check_seeds(arg_values(&args.at[SWEEP_SEEDS]), tensors_of(&args.at[SWEEP_INPUTS], "inputs"), "tangent",
                "input");
    return new_values_like(tensors_of(&args.at[SWEEP_OUTPUTS], "outputs"));
}

static values infer_vmap(op_args args) {
    values inputs = tensors_of(&args.at[SWEEP_INPUTS], "inputs");
    values batches = tensors_of(&args.at[SWEEP_SEEDS], "batches");
    REQUIRE(batches.count == inputs.count, FG_ERROR_ARGUMENT,
            "needs a batch for each of %d inputs, but got %d", inputs.count, batches.count);
    int64_t size = batches.at[0]->shape.rank ? batches.at[0]->shape.at[0] : 1;
    for (int i = 0; i < inputs.count; i++) {
        const value *batch = batches.at[i], *row = inputs.at[i];
        REQUIRE(batch->dtype == row->dtype && shape_equal(batch->shape, shape_inserted(row->shape, 0, size)),
                FG_ERROR_SHAPE, "batch %d is %s, which is not %s rows of %s", i, value_type_text(batch),
                size_text(size), value_type_text(row));
    }
    values outputs = tensors_of(&args.at[SWEEP_OUTPUTS], "outputs"),
           results = tuple(outputs.at, outputs.count);
    EACH (x, results)
        *x = value_new((*x)->dtype, shape_inserted((*x)->shape, 0, size));
    return results;
}

/* Custom functions. */

static void require_types(const char *rule, const char *role, values got, values expected) {
    REQUIRE(got.count == expected.count, FG_ERROR_ARGUMENT, "the %s has %d %ss, where %d are due", rule,
            got.count, role, expected.count);
    for (int i = 0; i < got.count; i++)
        REQUIRE(shape_equal(got.at[i]->shape, expected.at[i]->shape), FG_ERROR_SHAPE,
                "%s %d of the %s is %s, where the shape %s is due", role, i, rule, value_type_text(got.at[i]),
                shape_text(expected.at[i]->shape));
}

static void check_signature(const char *name, const trace *body, values takes, const values *gives) {
    if (!body)
        return;
    VECTOR(value *) parameters = {0}, results = {0};
    EACH (p, body->parameters)
        PUSH(parameters, p->value);
    EACH (returned, body->results)
        PUSH(results, returned->value);
    require_types(name, "parameter", tuple(parameters.at, parameters.count), takes);
    if (gives)
        require_types(name, "result", tuple(results.at, results.count), *gives);
}

static values custom(op_args args) {
    values inputs = tensors_of(&args.at[CUSTOM_INPUTS], "inputs");
    check_signature("forward", args.at[CUSTOM_FORWARD].body, inputs, NULL);
    values outputs = trace_inline(args.at[CUSTOM_FORWARD].body, inputs),
           both = values_joined(inputs, outputs);
    check_signature("backward rule", args.at[CUSTOM_BACKWARD].body, values_joined(both, outputs), &inputs);
    check_signature("jvp rule", args.at[CUSTOM_JVP].body, values_joined(both, inputs), &outputs);
    return outputs;
}

/* Runs one of the user's rules, with zeros for the seeds that are absent. */
static values apply_rule(const node *n, const trace *rule, values owners, value *const *seeds) {
    values given = tuple(seeds, owners.count);
    for (int i = 0; i < given.count; i++)
        given.at[i] = seeds[i] ? seeds[i] : ir_like(owners.at[i], 0);
    return trace_inline(rule, values_joined(values_joined(n->operands, n->results), given));
}

static values custom_vjp(const node *n, value *const *cotangents, const bool *wanted) {
    if (n->args[CUSTOM_BACKWARD].kind == ARG_TRACE)
        return apply_rule(n, n->args[CUSTOM_BACKWARD].body, n->results, cotangents);

    /* A forward call plans its backward too, so this may be an error only once that backward runs. */
    ir_ensure(ir_full((shape){0}, FG_BOOL, 0), FG_ERROR_AUTOGRAD,
              format("%s has no backward rule", n->args[CUSTOM_NAME].string));
    return no_values(n->operands.count);
}

static values custom_jvp(const node *n, value *const *tangents, const bool *wanted) {
    REQUIRE(n->args[CUSTOM_JVP].kind == ARG_TRACE, FG_ERROR_AUTOGRAD,
            "%s has no jvp rule, which forward mode needs", n->args[CUSTOM_NAME].string);
    return apply_rule(n, n->args[CUSTOM_JVP].body, n->operands, tangents);
}

static const op rows[] = {
    [AUTOGRAD_DETACH] = {"detach", "input: Data", OP_COMPLEX, .infer = infer_like_first},
    [AUTOGRAD_REQUIRES_GRAD] = {"requires_grad_", "input: Data, requires_grad: Bool = True",
                                OP_SEE_THROUGH | OP_COMPLEX, .decompose = requires_grad_in_place},
    [AUTOGRAD_SET_FLAG] = {"set_flag", "input: Data, requires_grad: Bool", OP_INTERNAL | OP_COMPLEX,
                           .infer = infer_set_flag},
    [AUTOGRAD_NEW_LEAF] = {"new_leaf", "input: Tensor", OP_INTERNAL | OP_COMPLEX, .order = ORDER_OF_OPERANDS,
                           .decompose = new_leaf, .slope = slope_of_first, .batch = batch_unchanged},
    [AUTOGRAD_TIE] = {"tie", "input: Tensor, others: Tensors", OP_INTERNAL | OP_COMPLEX,
                      .order = ORDER_OF_OPERANDS, .decompose = tie, .slope = slope_of_first,
                      .batch = batch_unchanged},
    [AUTOGRAD_STAND_IN] = {"stand_in", "input: Tensor", OP_INTERNAL | OP_COMPLEX, .decompose = copy_of_first},
    [AUTOGRAD_SUPERSEDE] = {"supersede", "earlier: Data, later: Data, has_other_memory: Bool",
                            OP_INTERNAL | OP_COMPLEX, .infer = infer_supersede},
    [AUTOGRAD_GRAD] = {"grad",
                       "outputs: Tensors, inputs: Tensors, grad_outputs: Tensors? = None, "
                       "retain_graph: Bool? = None, create_graph: Bool = False, only_inputs: Bool = True, "
                       "allow_unused: Bool? = None, *, materialize_grads: Bool = False",
                       OP_GIVES_TUPLE | OP_COMPLEX, .infer = infer_grad},
    [AUTOGRAD_JACOBIAN] = {"jacobian", "output: Tensor, input: Tensor", .infer = infer_jacobian},
    [AUTOGRAD_VJP] = {"vjp", "outputs: Tensors, inputs: Tensors, cotangents: Tensors?",
                      OP_INTERNAL | OP_COMPLEX, .infer = infer_vjp},
    [AUTOGRAD_JVP] = {"jvp", "outputs: Tensors, inputs: Tensors, tangents: Tensors?",
                      OP_INTERNAL | OP_COMPLEX, .infer = infer_jvp},
    [AUTOGRAD_VMAP] = {"vmap", "outputs: Tensors, inputs: Tensors, batches: Tensors",
                       OP_INTERNAL | OP_COMPLEX, .infer = infer_vmap},
    [AUTOGRAD_CUSTOM] =
        {"custom", "inputs: Tensors, name: Str, forward: Trace, backward: Trace? = None, jvp: Trace? = None",
         OP_INTERNAL | OP_COMPLEX, .decompose_tuple = custom, .vjp = custom_vjp, .jvp = custom_jvp},
};

const op_group autograd_ops = {"autograd", rows, LENGTH(rows), .takes_named_sizes = true};

autograd_op autograd_op_of(const node *n) {
    uintptr_t position = n ? ((uintptr_t)n->op - (uintptr_t)rows) / sizeof *rows : AUTOGRAD_NONE;
    return position < AUTOGRAD_NONE ? (autograd_op)position : AUTOGRAD_NONE;
}
