/* Recurrent cells, and the stacks of layers that run them over a sequence.
 *
 * A cell's weights stack its gates: [gates * width, inputs]. A short sequence is unrolled. A long one,
 * or one whose length is named, is a loop. */
#include "fulgurite/distributed.h"
#include "trace/control.h"
#include "trace/ops/idioms.h"

/* The hidden state, and an LSTM's memory. */
typedef struct state {
    value *hidden, *memory;
} state;

typedef struct cell {
    const char *name;
    int gates;
    bool has_memory;

    /* The next state, given the projections of the input and of the hidden state. */
    state (*advance)(value *from_input, value *from_hidden, state before);
} cell;

enum { LSTM_GATES = 4, GRU_GATES = 3 };

static state advance_lstm(value *from_input, value *from_hidden, state before) {
    values gates = CALL_TUPLE("chunk", ir_add(from_input, from_hidden), (int)LSTM_GATES, -1);
    value *admit = CALL("sigmoid", gates.at[0]), *keep = CALL("sigmoid", gates.at[1]);
    value *candidate = CALL("tanh", gates.at[2]), *show = CALL("sigmoid", gates.at[3]);
    value *kept = ir_mul(keep, before.memory), *memory = ir_add(kept, ir_mul(admit, candidate));
    return (state){ir_mul(show, CALL("tanh", memory)), memory};
}

static state advance_gru(value *from_input, value *from_hidden, state before) {
    values x = CALL_TUPLE("chunk", from_input, (int)GRU_GATES, -1);
    values h = CALL_TUPLE("chunk", from_hidden, (int)GRU_GATES, -1);
    value *reset = CALL("sigmoid", ir_add(x.at[0], h.at[0]));
    value *keep = CALL("sigmoid", ir_add(x.at[1], h.at[1]));
    value *candidate = CALL("tanh", ir_add(x.at[2], ir_mul(reset, h.at[2])));
    return (state){ir_add(candidate, ir_mul(keep, ir_sub(before.hidden, candidate)))};
}

static state advance_tanh(value *from_input, value *from_hidden, state before) {
    return (state){CALL("tanh", ir_add(from_input, from_hidden))};
}

static state advance_relu(value *from_input, value *from_hidden, state before) {
    return (state){CALL("relu", ir_add(from_input, from_hidden))};
}

/* The cell whose name starts the op's. */
static const cell *cell_of(op_args args) {
    static const cell cells[] = {{"lstm", LSTM_GATES, true, advance_lstm},
                                 {"gru", GRU_GATES, false, advance_gru},
                                 {"rnn_tanh", 1, false, advance_tanh},
                                 {"rnn_relu", 1, false, advance_relu}};
    const cell *found = cells;
    while (strncmp(args.op->name, found->name, strlen(found->name)) != 0)
        found++;
    return found;
}

static state initial_state(const cell *kind, op_args args) {
    if (!kind->has_memory)
        return (state){get_tensor(args, "hx")};
    values pair = get_tensors(args, "hx");
    REQUIRE(pair.count == 2, FG_ERROR_ARGUMENT, "hx must be a list of two tensors, [h, c], but has %d",
            pair.count);
    return (state){pair.at[0], pair.at[1]};
}

/* The weights of one direction of one layer. The biases and an LSTM's projection may be NULL. */
typedef struct weights {
    value *input, *hidden, *input_bias, *hidden_bias, *projection;
} weights;

static state step(const cell *kind, const weights *w, value *from_input, state before) {
    require_rank(w->hidden, "w_hh", 2, 2);
    int last = from_input->shape.rank - 1;
    int64_t rows = shape_fixed(w->hidden->shape).at[0];
    REQUIRE(last >= 0 && from_input->shape.at[last] == rows && rows % kind->gates == 0, FG_ERROR_SHAPE,
            "w_ih and w_hh must have the same rows, a multiple of %d, but w_hh has shape %s", kind->gates,
            shape_text(w->hidden->shape));
    shape sizes = shape_with(from_input->shape, last, rows / kind->gates);
    require_shape(before.hidden, "the hidden state",
                  w->projection ? shape_with(sizes, last, w->hidden->shape.at[1]) : sizes);
    if (before.memory)
        require_shape(before.memory, "the cell state", sizes);
    state after = kind->advance(from_input, CALL("linear", before.hidden, w->hidden, w->hidden_bias), before);
    if (w->projection)
        after.hidden = CALL("linear", after.hidden, w->projection);
    return after;
}

static state one_step(op_args args) {
    const cell *kind = cell_of(args);
    weights w = {get_tensor(args, "w_ih"), get_tensor(args, "w_hh"), get_tensor(args, "b_ih"),
                 get_tensor(args, "b_hh")};
    value *from_input = CALL("linear", get_tensor(args, "input"), w.input, w.input_bias);
    return step(kind, &w, from_input, initial_state(kind, args));
}

static value *plain_cell(op_args args) {
    return one_step(args).hidden;
}

static values lstm_cell(op_args args) {
    state after = one_step(args);
    return TUPLE(after.hidden, after.memory);
}

/* Sweeps. Each is one direction of one layer, over x: [time, batch, features]. It gives the hidden
 * state at each time, and leaves `carried` at the last state. */

/* Steps that are unrolled fuse with each other, but each takes time to compile. */
enum { MOST_UNROLLED_STEPS = 32, FEW_FEATURES = 32 };

static value *sweep_unrolled(const cell *kind, const weights *w, value *x, state *carried, bool backwards) {
    values inputs = CALL_TUPLE("unbind", CALL("linear", x, w->input, w->input_bias));
    values outputs = no_values(inputs.count);
    for (int i = 0; i < inputs.count; i++) {
        int time = backwards ? inputs.count - 1 - i : i;
        *carried = step(kind, w, inputs.at[time], *carried);
        outputs.at[time] = carried->hidden;
    }
    return CALL("stack", outputs);
}

/* A parameter of a loop's body that stands for `x`, which is added to `operands`. NULL gives NULL. */
static value *pass_in(value *x, values *operands) {
    if (!x)
        return NULL;
    *operands = values_joined(*operands, one(x));
    return trace_parameter(x->name, x->dtype, x->shape)->value;
}

/* If `w` has no input weight, `x` is projected already. */
static loop_call loop_over_steps(const cell *kind, const weights *w, value *x, state first) {
    trace *outer = current_trace, *body = trace_begin("step", outer->keeps);
    body->autocast = outer->autocast;
    loop_call call = {LOOP_FOR, .xs = one(x), .length = x->shape.at[0], .body = body};
    state before = {pass_in(first.hidden, &call.carries)};
    before.memory = pass_in(first.memory, &call.carries);
    value *from_input = trace_parameter(NULL, x->dtype, shape_without(x->shape, 0))->value;
    if (w->input) {
        value *weight = pass_in(w->input, &call.captured);
        from_input = CALL("linear", from_input, weight, pass_in(w->input_bias, &call.captured));
    }
    weights inner = {.hidden = pass_in(w->hidden, &call.captured)};
    inner.hidden_bias = pass_in(w->hidden_bias, &call.captured);
    inner.projection = pass_in(w->projection, &call.captured);

    state after = step(kind, &inner, from_input, before);
    trace_return(after.hidden);
    if (after.memory)
        trace_return(after.memory);
    trace_return(after.hidden);
    current_trace = outer;
    return call;
}

/* Under autocast a step may give the state another dtype, which a carry must have from the start. That
 * changes no result: a state that is narrowed is read only by a product, which would narrow it too. */
static value *sweep_in_loop(const cell *kind, const weights *w, value *x, state *carried, bool backwards) {
    values after = results_of(loop_over_steps(kind, w, x, *carried).body);
    state first = {ir_convert(carried->hidden, after.at[0]->dtype),
                   kind->has_memory ? ir_convert(carried->memory, after.at[1]->dtype) : NULL};
    loop_call call = loop_over_steps(kind, w, x, first);
    call.reverse = backwards;
    values made = apply_loop(call);
    *carried = (state){made.at[0], kind->has_memory ? made.at[1] : NULL};
    return made.at[made.count - 1];
}

/* One product over all the steps is the fastest way to project them, but its result and its gradient are
 * large. So each step projects its own input if that is next to no work, or if memory is short. */
static value *sweep(const cell *kind, weights w, value *x, state *carried, bool backwards) {
    // Among ranks, `x` may be what they have exchanged, which a loop cannot depend on.
    if (x->shape.at[0] <= MOST_UNROLLED_STEPS || fg_rank_count() > 1)
        return sweep_unrolled(kind, &w, x, carried, backwards);
    if (x->shape.at[2] > FEW_FEATURES && current_trace->thrift.loop_depth <= 1) {
        x = CALL("linear", x, w.input, w.input_bias);
        w.input = NULL;
    }
    return sweep_in_loop(kind, &w, x, carried, backwards);
}

/* `params` lists the weights sweep by sweep: w_ih and w_hh, then any biases, then any projection. */
static weights weights_of(op_args args, int which, int sweeps) {
    values params = get_tensors(args, "params");
    bool has_biases = get_bool(args, "has_biases");
    int each = params.count / sweeps, usual = has_biases ? 4 : 2;
    bool projects = cell_of(args)->has_memory && each == usual + 1;
    REQUIRE(params.count == sweeps * (usual + projects), FG_ERROR_ARGUMENT,
            "params must have %d tensors for each layer and direction, but has %d in all", usual,
            params.count);
    value *const *own = &params.at[(ptrdiff_t)which * each];
    return (weights){own[0], own[1], has_biases ? own[2] : NULL, has_biases ? own[3] : NULL,
                     projects ? own[usual] : NULL};
}

/* Entry `which` of an initial state, which has one for each sweep. */
static value *initial_part(value *all, int which, int sweeps) {
    if (!all)
        return NULL;
    REQUIRE(all->shape.rank == 3 && all->shape.at[0] == sweeps, FG_ERROR_SHAPE,
            "hx must have the shape [%d, batch, width], but has %s", sweeps, shape_text(all->shape));
    return CALL("select", all, 0, which);
}

static values network(op_args args) {
    const cell *kind = cell_of(args);
    bool batch_first = get_bool(args, "batch_first");
    int64_t layers = get_int(args, "num_layers");
    value *x = get_tensor(args, "input");
    require_rank(x, "input", 3, 3);
    x = ir_transpose(x, 0, batch_first);
    REQUIRE(size_below(0, x->shape.at[0]), FG_ERROR_SHAPE, "the sequence must have at least one step");
    REQUIRE(layers > 0 && layers <= get_tensors(args, "params").count, FG_ERROR_ARGUMENT,
            "num_layers is %" PRId64 ", but must be positive and have weights in params", layers);

    int directions = 1 + get_bool(args, "bidirectional"), sweeps = (int)layers * directions;
    state initial = initial_state(kind, args);
    values hiddens = no_values(sweeps), memories = no_values(sweeps);
    for (int first = 0; first < sweeps; first += directions) {
        if (first > 0)
            x = CALL("dropout", x, get_float(args, "dropout"), get_bool(args, "train"));
        values outputs = no_values(directions);
        for (int which = first; which < first + directions; which++) {
            weights w = weights_of(args, which, sweeps);
            state carried = {initial_part(initial.hidden, which, sweeps),
                             initial_part(initial.memory, which, sweeps)};
            outputs.at[which - first] = sweep(kind, w, x, &carried, which > first);
            hiddens.at[which] = carried.hidden;
            memories.at[which] = carried.memory;
        }
        x = directions == 1 ? outputs.at[0] : CALL("cat", outputs, -1);
    }
    values results = TUPLE(ir_transpose(x, 0, batch_first), CALL("stack", hiddens));
    return kind->has_memory ? values_joined(results, one(CALL("stack", memories))) : results;
}

#define CELL(state_type)                                                                                     \
    "input: Tensor, hx: " state_type ", w_ih: Tensor, w_hh: Tensor, b_ih: Tensor? = None, "                  \
    "b_hh: Tensor? = None",                                                                                  \
        .autocast = AUTOCAST_PARTS
#define NETWORK(state_type)                                                                                  \
    "input: Tensor, hx: " state_type ", params: Tensors, has_biases: Bool, num_layers: Int, "                \
    "dropout: Float, train: Bool, bidirectional: Bool, batch_first: Bool",                                   \
        OP_SEE_THROUGH, AUTOCAST_PARTS, .decompose_tuple = network

static const op rows[] = {
    {"lstm_cell", CELL("Tensors"), .decompose_tuple = lstm_cell},
    {"gru_cell", CELL("Tensor"), .decompose = plain_cell},
    {"rnn_tanh_cell", CELL("Tensor"), .decompose = plain_cell},
    {"rnn_relu_cell", CELL("Tensor"), .decompose = plain_cell},
    {"lstm", NETWORK("Tensors")},
    {"gru", NETWORK("Tensor")},
    {"rnn_tanh", NETWORK("Tensor")},
    {"rnn_relu", NETWORK("Tensor")},
};

const op_group recurrent_ops = {"layers", rows, LENGTH(rows), .takes_named_sizes = true};
