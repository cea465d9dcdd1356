/* `fulgurite compile MODEL.onnx`. It does what a C program would with fg_onnx_load, fg_optimizer and
 * fg_library, so the library's state is a checkpoint of the model like any other. */
#include "frontend/command/model.h"

#include "frontend/jit/capture.h"
#include "frontend/language/parser.h"
#include "frontend/library/builder.h"
#include "frontend/onnx/model.h"
#include "fulgurite/onnx.h"
#include "trace/build.h"
#include "trace/nesting.h"
#include "trace/schema.h"

#include <fnmatch.h>
#include <stdio.h>
#include <unistd.h>

/* What a parameter of the loss stands for. */
typedef struct loss_argument {
    bool is_output; /* of the model; or else an input of `train` */
    int place;
} loss_argument;

typedef struct compilation {
    command_line *line;
    const library_request *request;
    name_list tangents;

    /* These are freed at the end. */
    fg_library *library;
    fg_optimizer *optimizer;
    fg_function *function;
    VECTOR(fg_tensor *) examples;

    values inputs;             /* of the function that is being added */
    size_names sizes;          /* of those */
    const trace *loss_program; /* NULL if the loss is an op */
    VECTOR(loss_argument) loss_arguments;
} compilation;

static void *made(void *thing) {
    propagate(thing ? FG_OK : last_status());
    return thing;
}

static values apply_model(const compilation *job, trace *begun) {
    for (int i = 0; i < job->inputs.count; i++)
        begun->parameters.at[i].value->name = format("%s", job->inputs.at[i]->name);
    const fg_module *model = job->line->model;
    return onnx_apply_captured(model, values_part(parameters_of(begun), 0, onnx_of(model)->inputs.count));
}

static void add_function(compilation *job, const char *name, trace_builder *build,
                         fg_program_options options) {
    int first = job->examples.count;
    trace *declared = trace_begin(name, KEEP_ALL);
    declared->sizes = current_sizes->count ? current_sizes : NULL;
    EACH (x, job->inputs) {
        trace_parameter((*x)->name, (*x)->dtype, (*x)->shape);
        PUSH(job->examples, NULL);
        fg_tensor *example = job->examples.at[job->examples.count - 1] =
            made(fg_tensor_meta((*x)->dtype, shape_to_public(shape_typical((*x)->shape)), NULL));
        example->requires_grad = options.backward && dtype_is_differentiable(example->dtype);
    }
    fg_function_free(job->function);
    job->function = NULL;
    fg_jit_options jit = {sizeof jit, name,
                          .memory_budget = (size_t)option_bytes(job->line, "--memory-budget")};
    job->function = made(function_with_sizes(build, job, declared, &jit));
    options.size = sizeof options;
    propagate(fg_library_add(job->library, job->function, job->inputs.count ? job->examples.at + first : NULL,
                             job->inputs.count, &options));
}

/* predict */

static void build_predict(trace *begun, void *context) {
    values outputs = apply_model(context, begun);
    EACH (y, outputs)
        trace_return(*y);
}

static int place_named(values inputs, const char *name) {
    for (int i = 0; i < inputs.count; i++)
        if (strcmp(inputs.at[i]->name, name) == 0 || strcmp(plain_name(inputs.at[i]->name), name) == 0)
            return i;
    return -1;
}

static void add_predict(compilation *job) {
    job->sizes = option_size_names(job->line, NULL);
    job->inputs = sized_inputs(job->line, &job->sizes);
    bool *tangents = NEW(bool, job->inputs.count), backward = option_text(job->line, "--backward");
    EACH (name, job->tangents) {
        REQUIRE(place_named(job->inputs, *name) >= 0, FG_ERROR_ARGUMENT,
                "--jvp names \"%s\", which is not an input of the model", *name);
        tangents[place_named(job->inputs, *name)] = true;
    }
    fg_set_grad_enabled(backward);
    add_function(job, "predict", build_predict,
                 (fg_program_options){.backward = backward, .tangents = tangents});
    fg_set_grad_enabled(true);
}

/* train */

/* An op takes the first output, and a target. */
static void add_target(compilation *job, const char *op_name) {
    const op *row = op_find(op_name);
    if (!row || schema_find(op_schema(row), "target") != 1)
        usage_error(job->line->command,
                    "--loss takes an op such as mse_loss or cross_entropy, or a .fg file, not %s", op_name);
    current_sizes = COPY(size_scope, job->sizes.scope, 1); // what this trace measures is its own
    const trace *traced = onnx_trace(onnx_of(job->line->model), job->inputs, false);
    REQUIRE(traced->results.count, FG_ERROR_ARGUMENT, "the model has no output for a loss to take");
    const value *output = traced->results.at[0].value;
    value target = {output->dtype, .shape = output->shape, .name = "target"};
    if (strcmp(op_name, "cross_entropy") == 0 || strcmp(op_name, "nll_loss") == 0 ||
        strcmp(op_name, "multi_margin_loss") == 0) {
        REQUIRE(output->shape.rank, FG_ERROR_SHAPE, "%s needs an output with a dim of classes", op_name);
        target =
            (value){FG_I64, .shape = shape_without(output->shape, output->shape.rank > 1), .name = "target"};
    }
    REQUIRE(!shape_is_measured(target.shape), FG_ERROR_UNSUPPORTED,
            "the output's shape depends on data, so no target can have it");
    current_sizes = job->sizes.scope;
    PUSH(job->loss_arguments, (loss_argument){true, 0});
    PUSH(job->loss_arguments, (loss_argument){false, job->inputs.count});
    job->inputs = values_joined(job->inputs, one(COPY(value, &target, 1)));
}

static int output_named(const fg_module *model, const char *name) {
    for (int i = 0; fg_onnx_output_name(model, i); i++)
        if (strcmp(fg_onnx_output_name(model, i), name) == 0 || strcmp(format("out%d", i), name) == 0)
            return i;
    return -1;
}

/* A program's parameters go by name. One that is no input or output of the model becomes an input of `train`.
 */
static void add_loss_program(compilation *job, const char *path) {
    job->line->program = source_read(path);
    job->loss_program = parse_program_with(job->line->program, &job->sizes);
    current_sizes = job->sizes.scope;
    EACH (p, job->loss_program->parameters) {
        int output = output_named(job->line->model, p->value->name);
        if (output < 0 && place_named(job->inputs, p->value->name) < 0)
            job->inputs = values_joined(job->inputs, one(p->value));
        PUSH(job->loss_arguments,
             (loss_argument){output >= 0, output >= 0 ? output : place_named(job->inputs, p->value->name)});
    }
}

static values apply_loss(const compilation *job, values arguments) {
    if (!job->loss_program)
        return CALL_TUPLE(option_text(job->line, "--loss"), arguments.at[0], arguments.at[1]);
    for (int i = 0; i < arguments.count; i++) {
        const value *declared = job->loss_program->parameters.at[i].value, *given = arguments.at[i];
        REQUIRE(declared->dtype == given->dtype && shape_equal(declared->shape, given->shape), FG_ERROR_SHAPE,
                "%s declares %s as %s, but the model's is %s", job->line->program.file, declared->name,
                value_type_text(declared), value_type_text(given));
    }
    return trace_inline(job->loss_program, arguments);
}

static void build_train(trace *begun, void *context) {
    const compilation *job = context;
    values outputs = apply_model(job, begun), arguments = no_values(job->loss_arguments.count);
    for (int i = 0; i < arguments.count; i++) {
        loss_argument from = job->loss_arguments.at[i];
        arguments.at[i] = from.is_output ? outputs.at[from.place] : begun->parameters.at[from.place].value;
    }
    values results = apply_loss(job, arguments);
    REQUIRE(results.count, FG_ERROR_ARGUMENT, "the loss gives no result");
    EACH (y, results)
        trace_return(CALL("detach", *y));
    fg_optimizer_step_at((fg_location){0}, job->optimizer, proxy_of(results.at[0]));
}

typedef struct weight_uses {
    name_list names; /* its own, those that Identity nodes give it, and those of the nodes that read it */
    int readers;
} weight_uses;

/* An exporter may call a weight "onnx::MatMul_1652", and leave its layer's name only to the node that uses
 * it. */
static weight_uses uses_of(const fg_module *model, const char *name) {
    weight_uses found = {0};
    dictionary aliases = {0};
    dictionary_set(&aliases, name, &found);
    PUSH(found.names, name);
    EACH_OF (n, onnx_of(model)->message->graph, node)
        EACH_OF (input, *n, input) {
            if (!dictionary_get(&aliases, *input))
                continue;
            bool renames = strcmp(or_empty((*n)->op_type), "Identity") == 0 && (*n)->n_output;
            if (renames)
                dictionary_set(&aliases, (*n)->output[0], &found);
            PUSH(found.names, renames ? (*n)->output[0] : or_empty((*n)->name));
            found.readers += !renames;
        }
    return found;
}

static bool is_chosen(const fg_module *model, const char *name, const char *pattern) {
    weight_uses uses = uses_of(model, name);
    EACH (each, uses.names)
        if (fnmatch(pattern, *each, 0) == 0)
            return true;
    return false;
}

static bool is_uniform(const fg_tensor *weight) {
    size_t size = (size_t)dtype_size(weight->dtype);
    return memcmp(weight->data, (char *)weight->data + size, size * (size_t)(fg_tensor_count(weight) - 1)) ==
           0;
}

/* PyTorch's exporters merge weights that are equal, as the ones and zeros of an untrained model's norms are.
 * The file cannot be told from one whose weights were tied on purpose, so this is no error. */
static void warn_of_merged_weights(const fg_module *model) {
    text names = empty_text();
    EACH (item, model->members)
        if ((*item)->tensor->requires_grad && is_uniform((*item)->tensor) &&
            uses_of(model, (*item)->name).readers > 1)
            append(&names, " %s", (*item)->name);
    if (names.count)
        (void)fprintf(
            stderr,
            "warning: these weights are each one number throughout, and are shared by several nodes. If "
            "the exporter merged them, layers that should differ will learn as one:%s\n",
            names.at);
}

static const char *parameter_names(const fg_module *model) {
    text names = empty_text();
    EACH (item, model->members)
        if ((*item)->is_parameter)
            append(&names, " %s", (*item)->name);
    return names.at;
}

/* Those that are not chosen are frozen. */
static void choose_weights(const command_line *line) {
    const char *patterns = option_text(line, "--train");
    if (!patterns)
        return;
    propagate(fg_module_freeze(line->model, true));
    for (char *rest = format("%s", patterns); rest;) {
        const char *pattern = strsep(&rest, ",");
        bool any = false;
        EACH (item, line->model->members)
            if ((*item)->is_parameter && is_chosen(line->model, (*item)->name, pattern))
                any = (*item)->tensor->requires_grad = true;
        REQUIRE(any, FG_ERROR_ARGUMENT, "--train: no parameter of the model matches '%s'; it has%s", pattern,
                parameter_names(line->model));
    }
}

static fg_optimizer *new_optimizer(const command_line *line) {
    static const char *const algorithms[] = {[FG_SGD] = "sgd", [FG_ADAM] = "adam", [FG_ADAMW] = "adamw"};
    fg_algorithm algorithm = option_choice(line, "--optimizer", algorithms, LENGTH(algorithms), FG_ADAM);
    return made(fg_optimizer_new(line->model, algorithm, option_positive(line, "--rate", 1e-3)));
}

static void add_train(compilation *job, const char *loss) {
    warn_of_merged_weights(job->line->model);
    job->optimizer = new_optimizer(job->line);
    job->sizes = option_size_names(job->line, NULL);
    override_sizes(&job->sizes.choices, job->line, "--train-sizes");
    job->inputs = sized_inputs(job->line, &job->sizes);
    if (strchr(loss, '.'))
        add_loss_program(job, loss);
    else
        add_target(job, loss);
    add_function(job, "train", build_train, (fg_program_options){0});
}

/* The user did not name the state's file, and a published model often has another of that name beside it. */
static void protect_foreign_state(const char *library_path) {
    const char *path = state_path_of(library_path);
    REQUIRE(access(path, F_OK) != 0 || access(library_path, F_OK) == 0, FG_ERROR_FILE,
            "%s: the library's state would replace this file, which no %s came with", path, library_path);
}

static void compile(void *context) {
    compilation *job = context;
    const library_request *request = job->request;
    const char *loss = option_text(job->line, "--loss");
    protect_foreign_state(request->path);
    load_model(job->line);
    choose_weights(job->line);
    job->library = made(fg_library_new());
    add_predict(job);
    if (loss)
        add_train(job, loss);
    fg_library_options options = {sizeof options, request->target, request->cpu, request->compiler,
                                  request->threads};
    propagate(fg_library_write(job->library, request->path, &options));
    if (fg_module_count(job->line->model))
        propagate(fg_library_save_state(job->library, state_path_of(request->path)));
}

void compile_model(command_line *line, const library_request *request, name_list tangents) {
    static const char *const for_training[] = {"--optimizer", "--rate", "--train-sizes"};
    for (int i = 0; i < LENGTH(for_training); i++)
        if (option_text(line, for_training[i]) && !option_text(line, "--loss"))
            usage_error(line->command, "%s needs --loss", for_training[i]);
    if (option_text(line, "--train") && !option_text(line, "--loss") && !option_text(line, "--backward"))
        usage_error(line->command, "--train needs --loss or --backward");
    if (line->operands.count > 1 || option_text(line, "--state"))
        usage_error(line->command, "a model is compiled by itself, and all its weights are the state");

    compilation job = {line, request, tangents};
    fg_status status = protect_trace(arena_current(), compile, &job);
    fg_library_free(job.library);
    fg_function_free(job.function);
    fg_optimizer_free(job.optimizer);
    EACH (example, job.examples)
        fg_tensor_release(*example);
    propagate(status);
}
