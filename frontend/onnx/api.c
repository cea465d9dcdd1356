/* The public functions of fulgurite/onnx.h. */
#include "fulgurite/onnx.h"

#include "frontend/jit/capture.h"
#include "frontend/onnx/model.h"
#include "runtime/suggestion.h"

typedef struct loading {
    const char *path;
    fg_module *module;
} loading;

static void load(void *context) {
    const loading *job = context;
    current_origin.op = NULL; // messages start with the file's name
    onnx_model *model = NEW(onnx_model, 1);
    model->path = format("%s", job->path);
    job->module->model->onnx = model;
    job->module->model->free_onnx = onnx_free;
    onnx_read(model);
    onnx_check(model);
    onnx_take_tensors(model, job->module);
}

fg_module *fg_onnx_load(const char *path) {
    if (!path) {
        report_null(__func__, "path");
        return NULL;
    }
    loading job = {path, fg_module_new(FG_F32)};
    if (!job.module || module_build(__func__, job.module, load, &job))
        return job.module;
    fg_module_free(job.module);
    return NULL;
}

static fg_status check_model(const char *function, const fg_module *module) {
    fg_status status = module_check(function, module);
    if (!status && (module->parent || !module->model->onnx))
        return report(FG_ERROR_ARGUMENT, "%s: the module is not one that fg_onnx_load gave", function);
    return status;
}

const onnx_model *onnx_of(const fg_module *module) {
    return module->model->onnx;
}

typedef struct saving {
    const char *path;
    const onnx_model *model;
} saving;

static void save(void *context) {
    const saving *job = context;
    onnx_write(job->model, job->path);
}

fg_status fg_onnx_save(const char *path, const fg_module *model) {
    fg_status status = path ? check_model(__func__, model) : report_null(__func__, "path");
    arena scratch = {0};
    status = status ? status : protect(&scratch, save, &(saving){path, onnx_of(model)});
    arena_free(&scratch);
    return status;
}

const char *fg_onnx_input_name(const fg_module *model, int index) {
    if (check_model(__func__, model))
        return NULL;
    return index >= 0 && index < onnx_of(model)->inputs.count ? onnx_of(model)->inputs.at[index]->name : NULL;
}

const char *fg_onnx_output_name(const fg_module *model, int index) {
    if (check_model(__func__, model))
        return NULL;
    const graph_message *graph = onnx_of(model)->message->graph;
    return index >= 0 && (size_t)index < graph->n_output ? graph->output[index]->name : NULL;
}

values onnx_apply_captured(const fg_module *module, values inputs) {
    const onnx_model *model = onnx_of(module);
    values weights = no_values(model->weights.count);
    for (int i = 0; i < weights.count; i++) {
        const char *name = model->weights.at[i].held->name;
        weights.at[i] = module_value(module, name);
        REQUIRE(weights.at[i], FG_ERROR_ARGUMENT, "'%s' has been removed from the model", name);
    }
    return onnx_apply(model, inputs, weights);
}

static int input_named(const onnx_model *model, const char *name) {
    suggestion nearest = {.typed = name};
    for (int i = 0; i < model->inputs.count; i++) {
        if (strcmp(model->inputs.at[i]->name, name) == 0)
            return i;
        suggestion_offer(&nearest, model->inputs.at[i]->name);
    }
    fail(FG_ERROR_ARGUMENT, "%s has no input named '%s'%s", model->path, name, suggestion_text(nearest));
}

static values bind_inputs(const onnx_model *model, const arg *given, int count) {
    values inputs = no_values(model->inputs.count);
    REQUIRE(count <= inputs.count, FG_ERROR_ARGUMENT, "%s has %d inputs, but was given %d", model->path,
            inputs.count, count);
    for (int i = 0; i < count; i++) {
        int place = given[i].keyword ? input_named(model, given[i].keyword) : i;
        const char *name = model->inputs.at[place]->name;
        REQUIRE(!inputs.at[place], FG_ERROR_ARGUMENT, "the input '%s' is given twice", name);
        inputs.at[place] = given[i].tensor;
    }
    for (int i = 0; i < inputs.count; i++)
        REQUIRE(inputs.at[i], FG_ERROR_ARGUMENT, "%s needs a tensor for its input '%s'", model->path,
                model->inputs.at[i]->name);
    return inputs;
}

typedef struct applying {
    const fg_module *module;
    const fg_arg *inputs;
    int count;
    fg_proxy_list outputs;
} applying;

static void apply_step(void *context) {
    applying *job = context;
    propagate(check_model("fg_onnx_apply", job->module));
    values inputs = bind_inputs(onnx_of(job->module), args_of(job->inputs, job->count), job->count);
    job->outputs = proxies_of(onnx_apply_captured(job->module, inputs));
}

fg_proxy_list fg_onnx_apply_at(fg_location where, const fg_module *model, const fg_arg *inputs, int count) {
    applying job = {model, inputs, count};
    capture_step(where, "fg_onnx_apply", apply_step, &job);
    return job.outputs;
}
