/* ONNX's RNN, GRU and LSTM. The forms that PyTorch has too become our ops for them. ONNX also has other
 * activations, clipping, peepholes, sequences of different lengths and another GRU, and those are written as
 * a `scan`. */
#include "frontend/onnx/call.h"

enum { INPUT, INPUT_WEIGHT, HIDDEN_WEIGHT, BIASES, LENGTHS, FIRST_HIDDEN, FIRST_MEMORY, PEEPHOLES };

typedef struct activation {
    const char *name;
    double alpha, beta;
} activation;

typedef struct cell_kind cell_kind;

/* One direction of a node. The weights stack their gates in ONNX's order. */
typedef struct sweep {
    const onnx_call *call;
    const cell_kind *kind;
    bool backwards;
    value *input_weight, *hidden_weight, *input_bias, *hidden_bias, *peepholes;
    activation activations[3];
} sweep;

struct cell_kind {
    const char *op_name;
    shape our_gates; /* where each gate of that op is among ONNX's */
    int states;
    const char *activations[3];
    values (*advance)(const sweep *s, value *from_input, values states);
};

/* Activations. */

static const struct {
    activation usual;
    int parameters;
    const char *op_name; /* if one of ours takes just those */
} known_activations[] = {
    {{"Sigmoid"}, 0, "sigmoid"},
    {{"Tanh"}, 0, "tanh"},
    {{"Relu"}, 0, "relu"},
    {{"Softplus"}, 0, "softplus"},
    {{"LeakyRelu", 0.01}, 1, "leaky_relu"},
    {{"Elu", 1}, 1, "elu"},
    {{"HardSigmoid", 0.2, 0.5}, 2},
};

static int activation_number(const char *name) {
    for (int i = 0; i < LENGTH(known_activations); i++)
        if (strcasecmp(known_activations[i].usual.name, name) == 0)
            return i;
    fail(FG_ERROR_UNSUPPORTED, "the activation %s is not supported", name);
}

static double next_number(const onnx_call *c, const char *list, size_t *used, double absent) {
    const attribute_message *given = find_attribute(c, list);
    return given && *used < given->n_floats ? given->floats[(*used)++] : absent;
}

/* The node lists those of each direction in turn, and numbers only for those that take any. */
static void read_activations(sweep *s, int direction) {
    const attribute_message *listed = find_attribute(s->call, "activations");
    size_t each = 0, alphas = 0, betas = 0;
    while (each < LENGTH(s->activations) && s->kind->activations[each])
        each++;
    REQUIRE(!listed || listed->n_strings >= each * (size_t)(direction + 1), FG_ERROR_ARGUMENT,
            "each direction needs %zu activations", each);
    for (size_t i = 0; i < each * (size_t)(direction + 1); i++) {
        int number =
            activation_number(listed ? string_of(listed->strings[i]) : s->kind->activations[i % each]);
        activation *f = &s->activations[i % each];
        *f = known_activations[number].usual;
        if (known_activations[number].parameters >= 1)
            f->alpha = next_number(s->call, "activation_alpha", &alphas, f->alpha);
        if (known_activations[number].parameters == 2)
            f->beta = next_number(s->call, "activation_beta", &betas, f->beta);
    }
}

static value *activated(const sweep *s, int which, value *x) {
    activation f = s->activations[which];
    int number = activation_number(f.name);
    const char *op_name = known_activations[number].op_name;
    if (!op_name)
        return CALL("hardtanh", ir_add(ir_mul(x, f.alpha), f.beta), 0.0, 1.0);
    return known_activations[number].parameters ? CALL(op_name, x, f.alpha) : CALL(op_name, x);
}

static value *gate(const sweep *s, int which, value *x) {
    double limit = attribute_float(s->call, "clip", INFINITY);
    return activated(s, which, isinf(limit) ? x : CALL("clamp", x, -limit, limit));
}

/* One step. */

static value *from_hidden(const sweep *s, value *hidden) {
    return CALL("linear", hidden, s->hidden_weight, s->hidden_bias);
}

static values advance_plain(const sweep *s, value *from_input, values states) {
    return one(gate(s, 0, ir_add(from_input, from_hidden(s, states.at[0]))));
}

static values advance_gru(const sweep *s, value *from_input, values states) {
    value *hidden = states.at[0];
    values x = CALL_TUPLE("chunk", from_input, 3, -1), weights = CALL_TUPLE("chunk", s->hidden_weight, 3),
           biases = CALL_TUPLE("chunk", s->hidden_bias, 3);
    value *keep = gate(s, 0, ir_add(x.at[0], CALL("linear", hidden, weights.at[0], biases.at[0])));
    value *reset = gate(s, 0, ir_add(x.at[1], CALL("linear", hidden, weights.at[1], biases.at[1])));
    value *recalled = attribute_int(s->call, "linear_before_reset", 0)
                          ? ir_mul(reset, CALL("linear", hidden, weights.at[2], biases.at[2]))
                          : CALL("linear", ir_mul(reset, hidden), weights.at[2], biases.at[2]);
    return one(CALL("lerp", gate(s, 1, ir_add(x.at[2], recalled)), hidden, keep));
}

static value *with_peephole(const sweep *s, values gates, int which, value *memory) {
    if (!s->peepholes)
        return gates.at[which];
    return ir_add(gates.at[which], ir_mul(CALL_TUPLE("chunk", s->peepholes, 3).at[which], memory));
}

static values advance_lstm(const sweep *s, value *from_input, values states) {
    enum { ADMIT, SHOW, KEEP, CANDIDATE };
    values gates = CALL_TUPLE("chunk", ir_add(from_input, from_hidden(s, states.at[0])), 4, -1);
    value *memory = states.at[1], *admit = gate(s, 0, with_peephole(s, gates, ADMIT, memory));
    value *keep = attribute_int(s->call, "input_forget", 0)
                      ? ir_sub(1, admit)
                      : gate(s, 0, with_peephole(s, gates, KEEP, memory));
    memory = ir_add(ir_mul(keep, memory), ir_mul(admit, gate(s, 1, gates.at[CANDIDATE])));
    return TUPLE(ir_mul(gate(s, 0, with_peephole(s, gates, SHOW, memory)), activated(s, 2, memory)), memory);
}

/* Takes the states, the projected input, and whether each sequence has this step. Gives the states, and the
 * output. */
static values step(values arguments, const void *context) {
    const sweep *s = context;
    int count = s->kind->states;
    value *is_live = arguments.at[count + 1];
    values states = s->kind->advance(s, arguments.at[count], tuple(arguments.at, count));
    value *shown = ir_where(is_live, states.at[0], 0);
    for (int i = 0; i < count; i++)
        states.at[i] = ir_where(is_live, states.at[i], arguments.at[i]);
    return values_joined(states, one(shown));
}

/* Whole sequences. Each function takes x as [time, batch, features], and gives all outputs and then the last
 * states. */

static values by_scan(const sweep *s, value *x, values states) {
    value *is_live = ir_full(SHAPE(x->shape.at[0], 1, 1), FG_BOOL, true);
    if (has_input(s->call, LENGTHS))
        is_live = ir_lt(ir_iota(is_live->shape, 0, FG_I64), along_dim(input_at(s->call, LENGTHS), 1, 3));
    values made = apply_scan(step, s, states,
                             TUPLE(CALL("linear", x, s->input_weight, s->input_bias),
                                   s->backwards ? ir_flip(is_live, 0) : is_live));
    values last = tuple(made.at, states.count);
    // ONNX does not say what state an empty sequence ends in. In ONNX Runtime it is zero, and not the first.
    for (int i = 0; has_input(s->call, LENGTHS) && i < states.count; i++)
        last.at[i] = ir_where(along_dim(ir_gt(input_at(s->call, LENGTHS), 0), 0, 2), last.at[i], 0);
    return values_joined(one(made.at[states.count]), last);
}

static value *in_our_order(const sweep *s, value *stacked) {
    shape order = s->kind->our_gates;
    values gates = CALL_TUPLE("chunk", stacked, order.rank), ours = no_values(order.rank);
    for (int i = 0; i < order.rank; i++)
        ours.at[i] = gates.at[order.at[i]];
    return CALL("cat", ours);
}

static values by_our_op(const sweep *s, value *x, values states) {
    values weights = TUPLE(in_our_order(s, s->input_weight), in_our_order(s, s->hidden_weight),
                           in_our_order(s, s->input_bias), in_our_order(s, s->hidden_bias));
    values first = tuple(states.at, states.count);
    EACH (state, first)
        *state = ir_unsqueeze(*state, 0);
    arg args[] = {ARG(x),          first.count == 1 ? ARG(first.at[0]) : ARG(first),
                  ARG(weights),    arg_bool(true),
                  ARG(1),          ARG(0.0),
                  arg_bool(false), arg_bool(false),
                  arg_bool(false)};
    values made = apply_named(s->kind->op_name, args, LENGTH(args));
    made = tuple(made.at, made.count);
    for (int i = 1; i < made.count; i++)
        made.at[i] = ir_squeeze(made.at[i], 0);
    return made;
}

static bool has_whole_sequences(const onnx_call *c, int64_t steps) {
    const constant *lengths = has_input(c, LENGTHS) ? item_at(c, LENGTHS).known : NULL;
    for (int64_t i = 0; lengths && i < shape_count(lengths->shape); i++)
        if (constant_size(lengths, i) != steps)
            return false;
    return lengths || !has_input(c, LENGTHS);
}

static bool is_pytorchs(const sweep *s, const value *x) {
    const onnx_call *c = s->call;
    for (int i = 0; i < LENGTH(s->activations) && s->kind->activations[i]; i++)
        if (strcmp(s->activations[i].name, s->kind->activations[i]) != 0)
            return false;
    return x->shape.at[0] > 0 && has_whole_sequences(c, x->shape.at[0]) && !s->peepholes &&
           !find_attribute(c, "clip") && !attribute_int(c, "input_forget", 0) &&
           (s->kind->advance != advance_gru || attribute_int(c, "linear_before_reset", 0));
}

/* One direction's part of an input, or NULL. */
static value *part_of(const onnx_call *c, int place, int dim, int direction, shape sizes) {
    value *part = has_input(c, place) ? CALL("select", input_at(c, place), dim, direction) : NULL;
    if (part)
        require_shape(part, format("each direction of '%s'", c->node->input[place]), sizes);
    return part;
}

static values run_direction(const onnx_call *c, const cell_kind *kind, value *x, int direction,
                            bool backwards) {
    require_rank(input_at(c, HIDDEN_WEIGHT), "R", 3, 3);
    int64_t width = size_fixed(input_at(c, HIDDEN_WEIGHT)->shape.at[2]), rows = kind->our_gates.rank * width;
    REQUIRE(width > 0 && has_input(c, INPUT_WEIGHT), FG_ERROR_SHAPE, "the weights are empty");
    value *biases = part_of(c, BIASES, 0, direction, SHAPE(2 * rows));
    values halves = CALL_TUPLE("chunk", biases ? biases : ir_full(SHAPE(2 * rows), x->dtype, 0), 2);
    sweep s = {c,
               kind,
               backwards,
               part_of(c, INPUT_WEIGHT, 0, direction, SHAPE(rows, x->shape.at[2])),
               part_of(c, HIDDEN_WEIGHT, 0, direction, SHAPE(rows, width)),
               halves.at[0],
               halves.at[1],
               part_of(c, PEEPHOLES, 0, direction, SHAPE(3 * width))};
    read_activations(&s, direction);

    values states = no_values(kind->states);
    for (int i = 0; i < states.count; i++) {
        shape sizes = SHAPE(x->shape.at[1], width);
        value *first = part_of(c, FIRST_HIDDEN + i, attribute_int(c, "layout", 0) != 0, direction, sizes);
        states.at[i] = first ? first : ir_full(sizes, x->dtype, 0);
    }
    values made = (is_pytorchs(&s, x) ? by_our_op : by_scan)(&s, backwards ? ir_flip(x, 0) : x, states);
    made.at[0] = backwards ? ir_flip(made.at[0], 0) : made.at[0];
    return made;
}

static values recurrence(const onnx_call *c, const cell_kind *kind) {
    enum { FORWARD, REVERSE, BOTH };
    int way = attribute_choice(c, "direction", "forward, reverse, bidirectional");
    bool batch_first = attribute_int(c, "layout", 0);
    value *x = input_at(c, INPUT);
    require_rank(x, "X", 3, 3);
    x = ir_transpose(x, 0, batch_first);
    values first = run_direction(c, kind, x, 0, way == REVERSE), made = no_values(first.count);
    values second = way == BOTH ? run_direction(c, kind, x, 1, true) : first;
    for (int i = 0; i < made.count; i++) { // the directions come just before the batch
        int dim = i == 0;
        value *y = way == BOTH ? CALL("stack", TUPLE(first.at[i], second.at[i]), dim)
                               : ir_unsqueeze(first.at[i], dim);
        made.at[i] = batch_first ? ir_movedim(y, dim + 1, 0) : y;
    }
    return made;
}

static values rnn(const onnx_call *c) {
    return recurrence(c, &(cell_kind){"rnn_tanh", SHAPE(0), 1, {"Tanh"}, advance_plain});
}

static values gru(const onnx_call *c) {
    return recurrence(c, &(cell_kind){"gru", SHAPE(1, 0, 2), 1, {"Sigmoid", "Tanh"}, advance_gru});
}

static values lstm(const onnx_call *c) {
    return recurrence(c,
                      &(cell_kind){"lstm", SHAPE(0, 2, 3, 1), 2, {"Sigmoid", "Tanh", "Tanh"}, advance_lstm});
}

#define RECURS "activation_alpha activation_beta activations clip direction hidden_size layout"

static const onnx_op rows[] = {
    {"RNN", RECURS, .several = rnn},
    {"GRU", RECURS " linear_before_reset", .several = gru},
    {"LSTM", RECURS " input_forget", .several = lstm},
};

const onnx_op_group onnx_recurrent = {rows, LENGTH(rows)};
