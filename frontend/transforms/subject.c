/* A subject is the user's captured trace, replayed inside functions of our own on tensors of our own. First
 * derivatives come from fg_backward_with and fg_call_with, like anyone's. */
#include "frontend/transforms/subject.h"

#include "frontend/jit/settings.h"
#include "frontend/transforms/widen.h"
#include "passes/mutation/strides.h"
#include "runtime/random.h"
#include "trace/autograd.h"
#include "trace/build.h"

#include <math.h>
#include <string.h>

/* An input of our functions: one of the user's, a tensor that the user's captured, or a cotangent. */
typedef struct input {
    fg_dtype dtype;
    shape sizes, strides;
    int same_as;
    bool requires_grad; /* as it is passed */
    const element *elements;
} input;

typedef struct subject_state {
    subject described;
    holdings *held;
    const trace *body; /* in f64 */
    VECTOR(input) inputs;
    VECTOR(part) differentiated; /* for the second order, the results of `body` that have a cotangent */
    bool second_order;
    generator random; /* every call draws the same numbers */
    fg_function *plain, *batched;
} subject_state;

double *random_vector(int64_t count, uint64_t seed) {
    double *numbers = NEW(double, count);
    for (int64_t i = 0; i < count; i++) {
        uint64_t bits = random_bits(random_bits(seed, 0), (uint64_t)i);
        numbers[i] = (bits & 1 ? -1 : 1) * (0.5 + ldexp((double)(bits >> 11), -54));
    }
    return numbers;
}

static fg_tensor *made(fg_tensor *tensor) {
    propagate(tensor ? FG_OK : last_status());
    return tensor;
}

/* Our functions. */

static values select_parts(values all, const part *parts, int count) {
    values chosen = no_values(count);
    for (int i = 0; i < count; i++)
        chosen.at[i] = all.at[parts[i].position];
    return chosen;
}

static values select_space(values all, const space *chosen) {
    return select_parts(all, chosen->parts.at, chosen->parts.count);
}

static values parameters_of(const trace *begun, int first, int count) {
    values listed = no_values(count);
    for (int i = 0; i < count; i++)
        listed.at[i] = begun->parameters.at[first + i].value;
    return listed;
}

/* We pass leaves, so an input that had history gets some here. */
static values apply_body(const subject_state *state, values inputs) {
    values passed = tuple(inputs.at, state->body->parameters.count);
    for (int i = 0; i < passed.count; i++) {
        const parameter *p = &state->body->parameters.at[i];
        if (p->same_as >= 0)
            passed.at[i] = passed.at[p->same_as];
        else if (!p->is_leaf)
            passed.at[i] = CALL("clone", passed.at[i]);
    }
    return trace_inline(state->body, passed);
}

static values take_gradients(values outputs, values inputs, values cotangents) {
    return CALL_TUPLE("grad", outputs, inputs, cotangents, KEYWORD(create_graph, true),
                      KEYWORD(materialize_grads, true));
}

/* Gives the compared results. Forward mode passes no flags, so the second order restores those it needs. */
static values apply_subject(const subject_state *state, values inputs) {
    const subject *s = &state->described;
    if (!state->second_order)
        return select_space(apply_body(state, inputs), &s->results);
    values varied = select_space(inputs, &s->results);
    EACH (x, varied)
        CALL_TUPLE("requires_grad_", *x);
    values outputs =
        select_parts(apply_body(state, inputs), state->differentiated.at, state->differentiated.count);
    return take_gradients(outputs, varied, tuple(inputs.at + state->body->parameters.count, outputs.count));
}

static void return_all(values results) {
    EACH (y, results)
        trace_return(*y);
}

static void build_plain(trace *begun, void *context) {
    return_all(apply_subject(context, parameters_of(begun, 0, begun->parameters.count)));
}

/* Its last inputs are batches of seeds. */
static void build_batched(trace *begun, void *context) {
    const subject_state *state = context;
    int count = state->inputs.count;
    values inputs = parameters_of(begun, 0, count), varied = select_space(inputs, &state->described.inputs);
    values results = apply_subject(state, inputs);
    values batches = parameters_of(begun, count, begun->parameters.count - count);
    values rows = tuple(batches.at, batches.count);
    EACH (row, rows)
        *row = stand_in_for_row(*row);
    const char *sweep = state->described.direction == REVERSE ? "vjp" : "jvp";
    return_all(CALL_TUPLE("vmap", CALL_TUPLE(sweep, results, varied, rows), rows, batches));
}

static fg_function *hold_function(subject_state *state, trace_builder *build, fg_executor executor) {
    holding *room = hold(state->held);
    fg_jit_options options = {sizeof options, state->body->name, executor};
    fg_function *function = room->function = function_new(build, state, &options);
    propagate(function ? FG_OK : last_status());
    function_silence(function);
    return function;
}

/* Describing the subject. */

static binding bind_function(const subject_request *wanted, bool with_flags, holdings *held) {
    request call = wanted->call;
    if (!with_flags) {
        fg_tensor **detached = hold_tensors(held, call.input_count);
        for (int i = 0; i < call.input_count; i++) {
            int first = 0;
            while (call.inputs[first] != call.inputs[i])
                first++;
            detached[i] =
                first < i ? fg_tensor_retain(detached[first]) : made(fg_tensor_detach(call.inputs[i]));
        }
        call.inputs = detached;
    }
    binding *bound = &hold(held)->binding;
    propagate(function_bind(wanted->function, &call, bound));
    return *bound;
}

static void require_real(fg_dtype dtype, const char *name) {
    REQUIRE(!dtype_is_complex(dtype), FG_ERROR_UNSUPPORTED,
            "%s is complex; check a function of real tensors, by way of view_as_complex and view_as_real",
            name);
}

static void add_part(space *to, const char *name, int position, shape sizes) {
    PUSH(to->parts, (part){name, position, sizes, to->count});
    to->count += shape_count(sizes);
}

static const element *read_elements(const fg_tensor *tensor, const char *name) {
    REQUIRE(!tensor_is_meta(tensor), FG_ERROR_ARGUMENT, "`%s` is a meta tensor, and has no elements", name);
    require_real(tensor->dtype, format("`%s`", name));
    int64_t count = shape_count(tensor->shape);
    char *stored = arena_allocate(count, dtype_size(tensor->dtype));
    tensor_gather(tensor, stored);
    element *elements = NEW(element, count);
    for (int64_t i = 0; i < count; i++)
        elements[i] = element_load(tensor->dtype, stored, i);
    return elements;
}

static void describe_inputs(subject_state *state, const binding *bound, const request *call) {
    for (int i = 0; i < state->body->parameters.count; i++) {
        const parameter *p = &state->body->parameters.at[i];
        const value *x = p->value;
        REQUIRE(!p->storage, FG_ERROR_UNSUPPORTED,
                "`%s` overlaps another input, and one of them is written; pass a copy", x->name);
        bool checked = i < call->input_count && fg_tensor_requires_grad(call->inputs[i]);
        bool requires_grad = checked ? state->described.direction == REVERSE : p->requires_grad;
        bool expanded = strided_may_overlap(&(strided){x->shape, p->strides, 0});
        PUSH(state->inputs, (input){x->dtype, x->shape, expanded ? dense_strides(x->shape) : p->strides,
                                    p->same_as, requires_grad, read_elements(bound->slots[i], x->name)});
        if (checked && p->same_as < 0)
            add_part(&state->described.inputs, format("`%s`", x->name), i, x->shape);
    }
    REQUIRE(state->described.inputs.parts.count, FG_ERROR_ARGUMENT,
            "no input requires grad, so there is nothing to check");
}

/* A result that is detached on purpose is left out. If all are, they had better be constant. */
static space compared_results(const specialization *flagged, bool even_if_detached) {
    const effect *effects = flagged->program->effects + flagged->program->input_count;
    space results = {0};
    for (int i = 0; i < flagged->result_count; i++)
        if (effects[i].requires_grad || (even_if_detached && dtype_is_differentiable(effects[i].dtype))) {
            require_real(effects[i].dtype, format("result %d", i));
            add_part(&results, format("result %d", i), i, effects[i].sizes);
        }
    return results;
}

/* The results become the gradients, and a cotangent for each former result becomes an input. */
static void raise_order(subject_state *state, const space *outputs, uint64_t seed) {
    subject *s = &state->described;
    EACH (x, s->inputs.parts)
        add_part(&s->results, format("the gradient of %s", x->name), x->position, x->sizes);
    const double *cotangents = random_vector(outputs->count, ~seed);
    EACH (y, outputs->parts) {
        element *elements = NEW(element, shape_count(y->sizes));
        for (int64_t i = 0; i < shape_count(y->sizes); i++)
            elements[i].real = cotangents[y->start + i];
        add_part(&s->inputs, format("the cotangent of %s", y->name), state->inputs.count, y->sizes);
        PUSH(state->inputs,
             (input){FG_F64, y->sizes, dense_strides(y->sizes), -1, s->direction == REVERSE, elements});
        PUSH(state->differentiated, *y);
    }
}

static void describe_results(subject_state *state, const specialization *flagged, uint64_t seed) {
    space outputs = compared_results(flagged, false);
    if (state->second_order) {
        REQUIRE(outputs.parts.count, FG_ERROR_ARGUMENT, "no result requires grad, so there is no gradient");
        raise_order(state, &outputs, seed);
        return;
    }
    state->described.results = outputs.parts.count ? outputs : compared_results(flagged, true);
    REQUIRE(state->described.results.parts.count, FG_ERROR_ARGUMENT,
            "no result is floating-point, so there is nothing to check");
}

static const double *gather_point(const subject_state *state) {
    double *point = NEW(double, state->described.inputs.count);
    EACH (x, state->described.inputs.parts)
        for (int64_t i = 0; i < shape_count(x->sizes); i++)
            point[x->start + i] = state->inputs.at[x->position].elements[i].real;
    return point;
}

subject subject_new(const subject_request *wanted, direction which, holdings *held) {
    binding flagged = bind_function(wanted, true, held);
    binding bound = which == FORWARD && !wanted->second_order ? bind_function(wanted, false, held) : flagged;
    REQUIRE(bound.specialization->result_count == flagged.specialization->result_count, FG_ERROR_ARGUMENT,
            "the number of results depends on whether the inputs require grad");

    subject_state *state = NEW(subject_state, 1);
    *state = (subject_state){.described = {.direction = which, .state = state},
                             .held = held,
                             .body = widen_to_f64(bound.specialization->signature.trace),
                             .second_order = wanted->second_order,
                             .random = generator_get()};
    describe_inputs(state, &bound, &wanted->call);
    describe_results(state, flagged.specialization, wanted->seed);
    state->described.point = gather_point(state);
    state->plain = hold_function(state, build_plain, bound.specialization->executor);
    state->batched = hold_function(state, build_batched, bound.specialization->executor);
    return state->described;
}

/* Calls. Each has tensors of its own, since the function may write to them. */

typedef struct checkpoint {
    arena memory;
    holdings held;
} checkpoint;

static checkpoint checkpoint_now(const holdings *held) {
    return (checkpoint){arena_mark(), *held};
}

static void return_to(holdings *held, checkpoint earlier) {
    holdings_release(held, earlier.held);
    arena_rewind(earlier.memory);
}

static void make_input(const input *described, fg_tensor **into) {
    *into = made(
        fg_tensor_new_strided(described->dtype, shape_to_public(described->sizes), described->strides.at));
    int64_t count = shape_count(described->sizes);
    char *stored = arena_allocate(count, dtype_size(described->dtype));
    for (int64_t i = 0; i < count; i++)
        element_store(described->dtype, stored, i, described->elements[i]);
    tensor_scatter(*into, stored);
    propagate(fg_tensor_set_requires_grad(*into, described->requires_grad));
}

static fg_tensor **make_inputs(const subject *s, const double *point, int spare) {
    const subject_state *state = s->state;
    fg_tensor **tensors = hold_tensors(state->held, state->inputs.count + spare);
    for (int i = 0; i < state->inputs.count; i++)
        if (state->inputs.at[i].same_as >= 0)
            tensors[i] = fg_tensor_retain(tensors[state->inputs.at[i].same_as]);
        else
            make_input(&state->inputs.at[i], &tensors[i]);
    EACH (x, s->inputs.parts)
        tensor_scatter(tensors[x->position], point + x->start);
    return tensors;
}

static fg_tensor **call(const subject *s, fg_tensor **inputs, const fg_call_options *options) {
    fg_tensor **results = hold_tensors(s->state->held, s->results.parts.count);
    generator_set(s->state->random);
    propagate(fg_call_with(s->state->plain, inputs, s->state->inputs.count, results, s->results.parts.count,
                           options));
    return results;
}

/* There is a tensor for each part, and NULL is zeros. */
static void flatten(fg_tensor *const *tensors, const space *layout, double *flat) {
    memset(flat, 0, (size_t)layout->count * sizeof *flat);
    for (int i = 0; i < layout->parts.count; i++)
        if (tensors[i])
            tensor_gather(tensors[i], flat + layout->parts.at[i].start);
}

static fg_tensor *tensor_of_part(const part *stretch, const double *flat) {
    return made(fg_tensor_new(FG_F64, shape_to_public(stretch->sizes), flat + stretch->start));
}

void subject_evaluate(const subject *s, const double *inputs, double *results) {
    checkpoint before = checkpoint_now(s->state->held);
    flatten(call(s, make_inputs(s, inputs, 0), NULL), &s->results, results);
    return_to(s->state->held, before);
}

static fg_tensor **push_forward(const subject *s, const double *seed, const bool *absent) {
    fg_tensor **tangents = hold_tensors(s->state->held, s->state->inputs.count);
    for (int i = 0; i < s->inputs.parts.count; i++)
        if (!absent || !absent[i])
            tangents[s->inputs.parts.at[i].position] = tensor_of_part(&s->inputs.parts.at[i], seed);
    fg_call_options options = {sizeof options, .tangents = tangents,
                               .result_tangents = hold_tensors(s->state->held, s->results.parts.count)};
    call(s, make_inputs(s, s->point, 0), &options);
    return options.result_tangents;
}

static fg_tensor **pull_back(const subject *s, const double *seed, const bool *absent) {
    fg_tensor **inputs = make_inputs(s, s->point, 0), **results = call(s, inputs, NULL);
    fg_tensor **roots = NEW(fg_tensor *, s->results.parts.count);
    fg_tensor **cotangents = hold_tensors(s->state->held, s->results.parts.count);
    int count = 0;
    for (int i = 0; i < s->results.parts.count; i++)
        if ((!absent || !absent[i]) && fg_tensor_requires_grad(results[i])) {
            roots[count] = results[i];
            cotangents[count++] = tensor_of_part(&s->results.parts.at[i], seed);
        }
    if (count)
        propagate(
            fg_backward_with(roots, count, &(fg_backward_options){sizeof(fg_backward_options), cotangents}));
    fg_tensor **gradients = NEW(fg_tensor *, s->inputs.parts.count);
    for (int i = 0; i < s->inputs.parts.count; i++)
        gradients[i] = fg_tensor_grad(inputs[s->inputs.parts.at[i].position]);
    return gradients;
}

void subject_derive(const subject *s, const double *seed, const bool *absent, double *derivative) {
    checkpoint before = checkpoint_now(s->state->held);
    flatten((s->direction == REVERSE ? pull_back : push_forward)(s, seed, absent), derivative_space(s),
            derivative);
    return_to(s->state->held, before);
}

/* One part of each of `rows` flat vectors, as a tensor on their memory. */
static fg_tensor *rows_of_part(const space *layout, int index, const double *flat, int rows) {
    const part *stretch = &layout->parts.at[index];
    shape strides = shape_inserted(dense_strides(stretch->sizes), 0, layout->count);
    return made(fg_tensor_wrap(FG_F64, shape_to_public(shape_inserted(stretch->sizes, 0, rows)), strides.at,
                               (double *)flat + stretch->start, NULL, NULL));
}

void subject_derive_batch(const subject *s, const double *seeds, int rows, double *derivatives) {
    const subject_state *state = s->state;
    checkpoint before = checkpoint_now(state->held);
    int seed_count = seed_space(s)->parts.count, count = derivative_space(s)->parts.count;
    fg_tensor **inputs = make_inputs(s, s->point, seed_count);
    fg_tensor **results = hold_tensors(state->held, count), **places = hold_tensors(state->held, count);
    for (int i = 0; i < seed_count; i++)
        inputs[state->inputs.count + i] = rows_of_part(seed_space(s), i, seeds, rows);
    generator_set(state->random);
    propagate(fg_call(state->batched, inputs, state->inputs.count + seed_count, results, count));
    for (int i = 0; i < count; i++) {
        places[i] = rows_of_part(derivative_space(s), i, derivatives, rows);
        tensor_assign(places[i], results[i]);
    }
    return_to(state->held, before);
}
