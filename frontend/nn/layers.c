/* The layers. Each kind is two short functions: one adds its tensors, as torch.nn names and initializes them,
 * and one applies ops to them. A layer keeps only what decides its tensors' shapes; all else is a keyword of
 * its op, given where it is applied. */
#include "frontend/jit/capture.h"
#include "frontend/nn/module.h"
#include "trace/build.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

/* The arguments of a constructor. Those that it does not take are zero. */
typedef struct layer_sizes {
    int64_t inputs, outputs, groups;
    shape dims; /* a kernel, a normalized shape, or a recurrent network's layers and directions */
} layer_sizes;

typedef struct layer_call {
    const fg_module *layer;
    const arg *inputs;
    const arg *keywords;
    int keyword_count;
} layer_call;

typedef struct layer_kind {
    const char *family; /* the macro fg_FAMILY_layer applies it */
    int input_count;
    const char *inputs; /* their names, for messages */
    void (*add_tensors)(fg_module *layer, layer_sizes sizes);
    values (*apply)(layer_call call);
} layer_kind;

/* Helpers for adding tensors. */

static fg_tensor *add_zeros(fg_module *layer, const char *name, shape sizes) {
    return module_add_tensor(layer, name, layer->model->dtype, sizes, true);
}

static void fill_with_ones(fg_tensor *tensor) {
    for (int64_t i = 0, count = fg_tensor_count(tensor); i < count; i++)
        element_store(tensor->dtype, tensor->data, i, (element){.real = 1});
}

static void add_uniform(fg_module *layer, const char *name, shape sizes, double bound) {
    module_add_drawn(layer, name, sizes, (draw){DRAW_UNIFORM, -bound, 2 * bound});
}

static double inverse_root(double count) {
    return count > 0 ? 1 / sqrt(count) : 0;
}

static void add_weight_and_bias(fg_module *layer, shape sizes, int64_t outputs) {
    double inputs = 1; // in a double, since the sizes have not been checked yet
    for (int d = 1; d < sizes.rank; d++)
        inputs *= (double)sizes.at[d];
    double bound = inverse_root(inputs);
    add_uniform(layer, "weight", sizes, bound);
    add_uniform(layer, "bias", SHAPE(outputs), bound);
}

static int64_t per_group(int64_t channels, int64_t groups, const char *what) {
    REQUIRE(groups > 0 && channels % groups == 0, FG_ERROR_SHAPE,
            "%" PRId64 " channels cannot be divided among %" PRId64 " %s", channels, groups, what);
    return channels / groups;
}

static void require_width(int64_t width) {
    REQUIRE(width > 0 && width <= INT32_MAX, FG_ERROR_SHAPE, "the width cannot be %" PRId64, width);
}

/* Helpers for applying. */

static value *tensor_of(layer_call call, const char *name) {
    return module_value(call.layer, name);
}

static value *weight_of(layer_call call) {
    value *weight = tensor_of(call, "weight");
    REQUIRE(weight, FG_ERROR_ARGUMENT, "'%sweight' has been removed", call.layer->prefix);
    return weight;
}

/* Applies an op to the layer's own args, and to the keywords that the user gave. */
static values apply_with_keywords(layer_call call, const char *name, const arg *own, int count) {
    arg *args = NEW(arg, count + call.keyword_count);
    for (int i = 0; i < count + call.keyword_count; i++)
        args[i] = i < count ? own[i] : call.keywords[i - count];
    return apply_named(name, args, count + call.keyword_count);
}

#define APPLY(call, name, ...)                                                                               \
    apply_with_keywords(call, name, (arg[]){ARGS(__VA_ARGS__)}, LENGTH(((arg[]){ARGS(__VA_ARGS__)})))

/* The op `name` on the input, the weight and the bias, which are captured in that order. */
static values apply_affine(layer_call call, const char *name, arg setting) {
    value *weight = tensor_of(call, "weight"), *bias = tensor_of(call, "bias");
    return APPLY(call, name, call.inputs[0], KEYWORD(weight, weight), KEYWORD(bias, bias), setting);
}

/* Linear, convolutions and embedding. */

static void add_linear(fg_module *layer, layer_sizes s) {
    add_weight_and_bias(layer, SHAPE(s.outputs, s.inputs), s.outputs);
}

static values linear(layer_call call) {
    value *weight = weight_of(call);
    return APPLY(call, "linear", call.inputs[0], weight, tensor_of(call, "bias"));
}

static void add_filters(fg_module *layer, layer_sizes s, int64_t whole, int64_t grouped) {
    REQUIRE(s.dims.rank >= 1 && s.dims.rank <= 3, FG_ERROR_SHAPE,
            "the kernel must have 1, 2 or 3 dims, not %d", s.dims.rank);
    per_group(whole, s.groups, "groups");
    shape channels = SHAPE(whole, per_group(grouped, s.groups, "groups"));
    add_weight_and_bias(layer, shape_joined(channels, s.dims), s.outputs);
}

static void add_conv(fg_module *layer, layer_sizes s) {
    add_filters(layer, s, s.outputs, s.inputs);
}

/* The op of that family for as many spatial dims as the weight has. */
static values apply_filters(layer_call call, const char *family) {
    const char *name = format("%s%dd", family, weight_of(call)->shape.rank - 2);
    return apply_affine(call, name, KEYWORD(groups, call.layer->groups));
}

static values conv(layer_call call) {
    return apply_filters(call, "conv");
}

static void add_conv_transpose(fg_module *layer, layer_sizes s) {
    add_filters(layer, s, s.inputs, s.outputs);
}

static values conv_transpose(layer_call call) {
    return apply_filters(call, "conv_transpose");
}

static void add_embedding(fg_module *layer, layer_sizes s) {
    module_add_drawn(layer, "weight", SHAPE(s.inputs, s.outputs), (draw){DRAW_NORMAL, 0, 1});
}

static values embedding(layer_call call) {
    return APPLY(call, "embedding", call.inputs[0], weight_of(call));
}

/* Norms. */

static void add_rms_norm(fg_module *layer, layer_sizes s) {
    fill_with_ones(add_zeros(layer, "weight", s.dims));
}

static values rms_norm(layer_call call) {
    return APPLY(call, "rms_norm", call.inputs[0], call.layer->dims, tensor_of(call, "weight"));
}

static void add_layer_norm(fg_module *layer, layer_sizes s) {
    add_rms_norm(layer, s);
    add_zeros(layer, "bias", s.dims);
}

static values layer_norm(layer_call call) {
    return apply_affine(call, "layer_norm", KEYWORD(normalized_shape, call.layer->dims));
}

static void add_group_norm(fg_module *layer, layer_sizes s) {
    per_group(s.dims.at[0], s.groups, "groups");
    add_layer_norm(layer, s);
}

static values group_norm(layer_call call) {
    return apply_affine(call, "group_norm", KEYWORD(num_groups, call.layer->groups));
}

static void add_batch_norm(fg_module *layer, layer_sizes s) {
    add_layer_norm(layer, s);
    module_add_tensor(layer, "running_mean", layer->model->dtype, s.dims, false);
    fill_with_ones(module_add_tensor(layer, "running_var", layer->model->dtype, s.dims, false));
    module_add_tensor(layer, "num_batches_tracked", FG_I64, (shape){0}, false);
}

static values batch_norm(layer_call call) {
    value *weight = tensor_of(call, "weight"), *bias = tensor_of(call, "bias");
    value *mean = tensor_of(call, "running_mean"), *variance = tensor_of(call, "running_var");
    bool training = fg_module_is_training(call.layer) || !mean;
    value *batches = training && mean ? tensor_of(call, "num_batches_tracked") : NULL;
    if (batches)
        CALL_TUPLE("add_", batches, 1);
    return APPLY(call, "batch_norm", call.inputs[0], mean, variance, weight, bias, training);
}

/* Attention. */

static void add_attention(fg_module *layer, layer_sizes s) {
    int64_t width = s.inputs;
    per_group(width, s.groups, "heads");
    require_width(width);
    add_uniform(layer, "in_proj_weight", SHAPE(3 * width, width),
                sqrt(6.0 / (4.0 * (double)width))); // Glorot's
    add_zeros(layer, "in_proj_bias", SHAPE(3 * width));
    add_uniform(layer, "out_proj.weight", SHAPE(width, width), inverse_root((double)width));
    add_zeros(layer, "out_proj.bias", SHAPE(width));
}

/* The query, the key and the value. Self-attention takes them from one product. */
static values project_inputs(layer_call call) {
    value *weight = tensor_of(call, "in_proj_weight"), *bias = tensor_of(call, "in_proj_bias");
    if (arg_equal(call.inputs[0], call.inputs[1]) && arg_equal(call.inputs[0], call.inputs[2]))
        return CALL_TUPLE("chunk", CALL("linear", call.inputs[0], weight, bias), 3, -1);
    values weights = CALL_TUPLE("chunk", weight, 3), projected = TUPLE(NULL, NULL, NULL);
    values biases = bias ? CALL_TUPLE("chunk", bias, 3) : TUPLE(NULL, NULL, NULL);
    for (int i = 0; i < projected.count; i++)
        projected.at[i] = CALL("linear", call.inputs[i], weights.at[i], biases.at[i]);
    return projected;
}

static values attention(layer_call call) {
    values projected = project_inputs(call);
    value *heads[3];
    for (int i = 0; i < LENGTH(heads); i++) // [..., length, width] -> [..., heads, length, width / heads]
        heads[i] =
            CALL("transpose", CALL("unflatten", projected.at[i], -1, SHAPE(call.layer->groups, -1)), -3, -2);

    arg *keywords = COPY(arg, call.keywords, call.keyword_count);
    for (int i = 0; i < call.keyword_count; i++)
        if (strcmp(keywords[i].keyword, "dropout_p") == 0 && !fg_module_is_training(call.layer))
            keywords[i] = KEYWORD(dropout_p, 0.0);
    call.keywords = keywords;

    value *mixed = APPLY(call, "scaled_dot_product_attention", heads[0], heads[1], heads[2]).at[0];
    value *joined = CALL("flatten", CALL("transpose", mixed, -3, -2), -2);
    value *weight = tensor_of(call, "out_proj.weight");
    return CALL_TUPLE("linear", joined, weight, tensor_of(call, "out_proj.bias"));
}

/* Recurrent cells. Their weights stack the gates: [gates * width, inputs]. */

enum { LSTM_GATES = 4, GRU_GATES = 3 };

static const char *const cell_tensors[] = {"weight_ih", "weight_hh", "bias_ih", "bias_hh"};

static void add_cell_tensors(fg_module *layer, layer_sizes s, const char *suffix) {
    require_width(s.outputs);
    int64_t rows = s.groups * s.outputs;
    shape sizes[] = {SHAPE(rows, s.inputs), SHAPE(rows, s.outputs), SHAPE(rows), SHAPE(rows)};
    for (int i = 0; i < LENGTH(sizes); i++)
        add_uniform(layer, format("%s%s", cell_tensors[i], suffix), sizes[i],
                    inverse_root((double)s.outputs));
}

static void add_cell(fg_module *layer, layer_sizes s) {
    add_cell_tensors(layer, s, "");
}

/* Input number `which` of a cell. None stands for zeros: a row of `width` for each row of x. */
static arg state_of(layer_call call, int which, int64_t width) {
    const value *x = call.inputs[0].tensor;
    REQUIRE(x && x->shape.rank > 0, FG_ERROR_ARGUMENT, "the input must be a tensor with at least one dim");
    shape sizes = shape_with(x->shape, x->shape.rank - 1, width);
    if (call.inputs[which].kind == ARG_NONE)
        return ARG(CALL("zeros", sizes, KEYWORD(dtype, x->dtype)));
    value *state = call.inputs[which].tensor;
    REQUIRE(state && shape_equal(state->shape, sizes), FG_ERROR_SHAPE,
            "the state must be None or have the shape %s, but it is %s", shape_text(sizes),
            state ? value_type_text(state) : "no tensor");
    return ARG(state);
}

static values apply_cell(layer_call call, const char *name) {
    value *w_ih = tensor_of(call, "weight_ih"), *b_ih = tensor_of(call, "bias_ih");
    value *w_hh = tensor_of(call, "weight_hh"), *b_hh = tensor_of(call, "bias_hh");
    REQUIRE(w_hh && w_hh->shape.rank == 2, FG_ERROR_ARGUMENT, "'%sweight_hh' must be a matrix",
            call.layer->prefix);
    arg states[2];
    int count = call.layer->kind->input_count - 1;
    for (int i = 0; i < count; i++)
        states[i] = state_of(call, 1 + i, w_hh->shape.at[1]);
    return APPLY(call, name, call.inputs[0], count == 1 ? states[0] : arg_list(states, count), w_ih, w_hh,
                 b_ih, b_hh);
}

static values lstm(layer_call call) {
    return apply_cell(call, "lstm_cell");
}

static values gru(layer_call call) {
    return apply_cell(call, "gru_cell");
}

/* Recurrent networks, which run a cell over a whole sequence for each of their layers and directions. */

enum { MOST_RECURRENT_LAYERS = 1024 };

static const char *suffix_of_sweep(int64_t sweep, int64_t directions) {
    return format("_l%" PRId64 "%s", sweep / directions, sweep % directions ? "_reverse" : "");
}

static void add_network(fg_module *layer, layer_sizes s) {
    int64_t layers = s.dims.at[0], directions = s.dims.at[1];
    REQUIRE(layers > 0 && layers <= MOST_RECURRENT_LAYERS, FG_ERROR_SHAPE,
            "there cannot be %" PRId64 " layers", layers);
    for (int64_t sweep = 0; sweep < layers * directions; sweep++) {
        s.inputs = sweep < directions ? s.inputs : directions * s.outputs;
        add_cell_tensors(layer, s, suffix_of_sweep(sweep, directions));
    }
}

/* Takes the keyword out of the call, if it is there. */
static arg take_keyword(layer_call *call, const char *name, arg otherwise) {
    arg *others = NEW(arg, call->keyword_count);
    int count = 0;
    for (const arg *given = call->keywords; given < call->keywords + call->keyword_count; given++)
        *(strcmp(given->keyword, name) == 0 ? &otherwise : &others[count++]) = *given;
    call->keywords = others;
    call->keyword_count = count;
    otherwise.keyword = NULL;
    return otherwise;
}

static const char *network_op(layer_call *call) {
    if (call->layer->groups > 1)
        return call->layer->groups == LSTM_GATES ? "lstm" : "gru";
    arg chosen = take_keyword(call, "nonlinearity", ARG("tanh"));
    bool is_tanh = arg_equal(chosen, ARG("tanh"));
    REQUIRE(is_tanh || arg_equal(chosen, ARG("relu")), FG_ERROR_ARGUMENT,
            "the nonlinearity must be \"tanh\" or \"relu\"");
    return is_tanh ? "rnn_tanh" : "rnn_relu";
}

static arg zero_state(layer_call call, const value *w_hh, bool batch_first) {
    const value *x = call.inputs[0].tensor;
    REQUIRE(x && x->shape.rank == 3, FG_ERROR_SHAPE, "the input must be a tensor with 3 dims");
    shape sizes = SHAPE(shape_count(call.layer->dims), x->shape.at[!batch_first], w_hh->shape.at[1]);
    value *zeros = CALL("zeros", sizes, KEYWORD(dtype, x->dtype));
    return call.layer->groups == LSTM_GATES ? ARG(TUPLE(zeros, zeros)) : ARG(zeros);
}

static values network(layer_call call) {
    int64_t layers = call.layer->dims.at[0], directions = call.layer->dims.at[1];
    bool has_biases = tensor_of(call, "bias_ih_l0");
    VECTOR(value *) tensors = {0};
    for (int64_t sweep = 0; sweep < layers * directions; sweep++)
        for (int i = 0; i < (has_biases ? LENGTH(cell_tensors) : 2); i++) {
            const char *name = format("%s%s", cell_tensors[i], suffix_of_sweep(sweep, directions));
            value *found = tensor_of(call, name);
            REQUIRE(found && found->shape.rank == (i < 2 ? 2 : 1), FG_ERROR_ARGUMENT, "'%s%s' must be a %s",
                    call.layer->prefix, name, i < 2 ? "matrix" : "vector");
            PUSH(tensors, found);
        }
    const char *name = network_op(&call);
    arg dropout = take_keyword(&call, "dropout", ARG(0.0)),
        batch_first = take_keyword(&call, "batch_first", arg_bool(false));
    REQUIRE(!call.keyword_count, FG_ERROR_ARGUMENT, "this layer has no keyword `%s`",
            call.keywords[0].keyword);
    arg state = call.inputs[1].kind == ARG_NONE ? zero_state(call, tensors.at[1], batch_first.integer)
                                                : call.inputs[1];
    arg args[] = {
        call.inputs[0], state,   ARG(tuple(tensors.at, tensors.count)),       arg_bool(has_biases),
        ARG(layers),    dropout, arg_bool(fg_module_is_training(call.layer)), arg_bool(directions > 1),
        batch_first};
    return apply_named(name, args, LENGTH(args));
}

/* The constructors. */

typedef struct construction {
    fg_module *parent;
    const char *name;
    const layer_kind *kind;
    int64_t inputs, outputs, groups;
    fg_shape dims;
    fg_module *made;
} construction;

static void construct_layer(void *context) {
    construction *job = context;
    fg_module *layer = job->made = module_add(job->parent, job->name);
    current_origin.op = format("%s(\"%s\")", current_origin.op, job->name);
    layer->kind = job->kind;
    layer->groups = job->groups;
    layer->dims = shape_from_public(job->dims);
    job->kind->add_tensors(layer, (layer_sizes){job->inputs, job->outputs, job->groups, layer->dims});
}

static fg_module *construct(const char *function, construction job) {
    return module_build(function, job.parent, construct_layer, &job) ? job.made : NULL;
}

fg_module *fg_add_linear(fg_module *parent, const char *name, int64_t inputs, int64_t outputs) {
    static const layer_kind kind = {"linear", 1, "x", add_linear, linear};
    return construct(__func__, (construction){parent, name, &kind, inputs, outputs});
}

fg_module *fg_add_conv(fg_module *parent, const char *name, int64_t inputs, int64_t outputs, fg_shape kernel,
                       int64_t groups) {
    static const layer_kind kind = {"conv", 1, "x", add_conv, conv};
    return construct(__func__, (construction){parent, name, &kind, inputs, outputs, groups, kernel});
}

fg_module *fg_add_conv_transpose(fg_module *parent, const char *name, int64_t inputs, int64_t outputs,
                                 fg_shape kernel, int64_t groups) {
    static const layer_kind kind = {"conv", 1, "x", add_conv_transpose, conv_transpose};
    return construct(__func__, (construction){parent, name, &kind, inputs, outputs, groups, kernel});
}

fg_module *fg_add_embedding(fg_module *parent, const char *name, int64_t count, int64_t width) {
    static const layer_kind kind = {"embedding", 1, "indices", add_embedding, embedding};
    return construct(__func__, (construction){parent, name, &kind, count, width});
}

fg_module *fg_add_layer_norm(fg_module *parent, const char *name, fg_shape normalized) {
    static const layer_kind kind = {"norm", 1, "x", add_layer_norm, layer_norm};
    return construct(__func__, (construction){parent, name, &kind, .dims = normalized});
}

fg_module *fg_add_rms_norm(fg_module *parent, const char *name, fg_shape normalized) {
    static const layer_kind kind = {"norm", 1, "x", add_rms_norm, rms_norm};
    return construct(__func__, (construction){parent, name, &kind, .dims = normalized});
}

fg_module *fg_add_group_norm(fg_module *parent, const char *name, int64_t groups, int64_t channels) {
    static const layer_kind kind = {"norm", 1, "x", add_group_norm, group_norm};
    return construct(__func__,
                     (construction){parent, name, &kind, .groups = groups, .dims = FG_SHAPE(channels)});
}

fg_module *fg_add_batch_norm(fg_module *parent, const char *name, int64_t channels) {
    static const layer_kind kind = {"norm", 1, "x", add_batch_norm, batch_norm};
    return construct(__func__, (construction){parent, name, &kind, .dims = FG_SHAPE(channels)});
}

fg_module *fg_add_attention(fg_module *parent, const char *name, int64_t width, int64_t heads) {
    static const layer_kind kind = {"attention", 3, "query, key, value", add_attention, attention};
    return construct(__func__, (construction){parent, name, &kind, width, width, heads});
}

fg_module *fg_add_lstm_cell(fg_module *parent, const char *name, int64_t inputs, int64_t width) {
    static const layer_kind kind = {"lstm", 3, "x, h, c", add_cell, lstm};
    return construct(__func__, (construction){parent, name, &kind, inputs, width, LSTM_GATES});
}

fg_module *fg_add_gru_cell(fg_module *parent, const char *name, int64_t inputs, int64_t width) {
    static const layer_kind kind = {"gru", 2, "x, h", add_cell, gru};
    return construct(__func__, (construction){parent, name, &kind, inputs, width, GRU_GATES});
}

static const layer_kind network_kind = {"recurrent", 2, "x, state", add_network, network};

fg_module *fg_add_lstm(fg_module *parent, const char *name, int64_t inputs, int64_t width, int64_t layers,
                       bool bidirectional) {
    fg_shape counts = FG_SHAPE(layers, 1 + bidirectional);
    return construct(__func__,
                     (construction){parent, name, &network_kind, inputs, width, LSTM_GATES, counts});
}

fg_module *fg_add_gru(fg_module *parent, const char *name, int64_t inputs, int64_t width, int64_t layers,
                      bool bidirectional) {
    fg_shape counts = FG_SHAPE(layers, 1 + bidirectional);
    return construct(__func__, (construction){parent, name, &network_kind, inputs, width, GRU_GATES, counts});
}

fg_module *fg_add_rnn(fg_module *parent, const char *name, int64_t inputs, int64_t width, int64_t layers,
                      bool bidirectional) {
    fg_shape counts = FG_SHAPE(layers, 1 + bidirectional);
    return construct(__func__, (construction){parent, name, &network_kind, inputs, width, 1, counts});
}

/* Applying one. */

typedef struct application {
    const char *family;
    const fg_module *layer;
    const fg_arg *args;
    int count;
    fg_proxy_list results;
} application;

static void apply_layer(void *context) {
    application *job = context;
    REQUIRE(job->family, FG_ERROR_ARGUMENT, "`family` is NULL");
    current_origin.op = format("fg_%s_layer", job->family);
    module_require(job->layer);
    const layer_kind *kind = job->layer->kind;
    REQUIRE(kind, FG_ERROR_ARGUMENT, "the module is not a layer");
    current_origin.op = format("%.*s", (int)strlen(job->layer->prefix) - 1, job->layer->prefix);
    REQUIRE(strcmp(kind->family, job->family) == 0, FG_ERROR_ARGUMENT,
            "this layer is applied with fg_%s_layer, not fg_%s_layer", kind->family, job->family);

    arg *args = args_of(job->args, job->count);
    bool fits = job->count >= kind->input_count;
    for (int i = 0; i < job->count; i++)
        fits &= !args[i].keyword == (i < kind->input_count);
    REQUIRE(fits, FG_ERROR_ARGUMENT, "this layer takes %d input%s (%s), and then only keywords",
            kind->input_count, kind->input_count == 1 ? "" : "s", kind->inputs);
    job->results = proxies_of(kind->apply(
        (layer_call){job->layer, args, args + kind->input_count, job->count - kind->input_count}));
}

fg_proxy_list fg_apply_layer(fg_location where, const char *family, const fg_module *layer,
                             const fg_arg *args, int count) {
    application job = {family, layer, args, count};
    capture_step(where, __func__, apply_layer, &job);
    return job.results;
}
