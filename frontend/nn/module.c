#include "frontend/nn/module.h"

#include "frontend/jit/capture.h"
#include "runtime/memory.h"
#include "runtime/suggestion.h"

#include <stdio.h>
#include <string.h>

/* A model is one allocation, and its arena. */
typedef struct root {
    fg_module module;
    model_state model;
} root;

static void list_itself(void *context) {
    fg_module *module = context;
    PUSH(module->descendants, module);
}

fg_module *fg_module_new(fg_dtype dtype) {
    if ((unsigned)dtype >= DTYPE_COUNT || !dtype_is_float(dtype)) {
        report(FG_ERROR_DTYPE, "%s: parameters need a floating-point dtype", __func__);
        return NULL;
    }
    root *made = memory_allocate(sizeof *made);
    if (!made)
        return NULL;
    made->model.dtype = dtype;
    made->module = (fg_module){.model = &made->model, .prefix = "", .training = true};
    if (module_build(__func__, &made->module, list_itself, &made->module))
        return &made->module;
    fg_module_free(&made->module);
    return NULL;
}

fg_module *fg_module_new_for_loading(fg_dtype dtype) {
    fg_module *made = fg_module_new(dtype);
    if (made)
        made->model->is_for_loading = true;
    return made;
}

void fg_module_free(fg_module *model) {
    if (!model || model->parent)
        return;
    EACH (item, model->members)
        fg_tensor_release((*item)->tensor);
    if (model->model->onnx)
        model->model->free_onnx(model->model->onnx);
    arena_free(&model->model->memory);
    memory_free(model);
}

fg_status module_check(const char *function, const fg_module *module) {
    if (!module)
        return report_null(function, "module");
    return module->model->status ? report(module->model->status, "%s", module->model->message) : FG_OK;
}

fg_status fg_module_status(const fg_module *module) {
    return module_check(__func__, module);
}

const char *name_within(const fg_module *module, const member *item) {
    return item->name + strlen(module->prefix);
}

/* Building. */

typedef struct building {
    const char *function;
    void (*body)(void *context);
    void *context;
} building;

static void build_as_op(void *context) {
    building *job = context;
    current_origin.op = job->function;
    job->body(job->context);
}

bool module_build(const char *function, fg_module *parent, void (*body)(void *context), void *context) {
    if (module_check(function, parent))
        return false;
    model_state *model = parent->model;
    model->status = protect(&model->memory, build_as_op, &(building){function, body, context});
    if (model->status)
        (void)snprintf(model->message, sizeof model->message, "%s", fg_last_error());
    return !model->status;
}

static const char *unused_name(const fg_module *parent, const char *name) {
    REQUIRE(name && *name, FG_ERROR_ARGUMENT, "`name` is %s", name ? "empty" : "NULL");
    const char *whole = format("%s%s", parent->prefix, name);
    REQUIRE(!dictionary_get(&parent->model->members, whole) &&
                !dictionary_get(&parent->model->modules, whole),
            FG_ERROR_ARGUMENT, "the model already has a '%s'", whole);
    return whole;
}

fg_module *module_add(fg_module *parent, const char *name) {
    const char *whole = unused_name(parent, name);
    fg_module *made = NEW(fg_module, 1);
    *made = (fg_module){parent->model, parent, format("%s.", whole), .training = parent->training};
    dictionary_set(&parent->model->modules, whole, made);
    for (fg_module *above = made; above; above = above->parent)
        PUSH(above->descendants, made);
    return made;
}

fg_tensor *module_add_tensor(fg_module *parent, const char *name, fg_dtype dtype, shape sizes,
                             bool is_parameter) {
    member *made = NEW(member, 1);
    *made = (member){.name = unused_name(parent, name), .is_parameter = is_parameter};
    dictionary_set(&parent->model->members, made->name, made);
    for (fg_module *above = parent; above; above = above->parent)
        PUSH(above->members, made);
    made->tensor = fg_tensor_new(dtype, shape_to_public(sizes), NULL);
    REQUIRE(made->tensor, last_status(), "'%s': %s", made->name, fg_last_error());
    made->tensor->requires_grad = is_parameter;
    return made->tensor;
}

void module_add_drawn(fg_module *layer, const char *name, shape sizes, draw values) {
    fg_tensor *made = module_add_tensor(layer, name, layer->model->dtype, sizes, true);
    values.state = generator_advance();
    if (layer->model->is_for_loading)
        layer->members.at[layer->members.count - 1]->put_off = values;
    else
        draw_into(made, &values);
}

bool member_lacks_values(const member *item) {
    return item->put_off.kind && !fg_tensor_version(item->tensor);
}

void module_require_values(const fg_module *module) {
    EACH (item, module->members)
        REQUIRE(!member_lacks_values(*item), FG_ERROR_ARGUMENT,
                "'%s' has no values yet: its model was made for loading, so load a checkpoint first",
                (*item)->name);
}

typedef struct addition {
    fg_module *parent;
    const char *name;
    fg_shape sizes;
    fg_dtype dtype; /* of a buffer */
    bool is_parameter;
    void *made;
} addition;

static void add_module(void *context) {
    addition *job = context;
    job->made = module_add(job->parent, job->name);
}

static void add_tensor(void *context) {
    addition *job = context;
    job->made =
        module_add_tensor(job->parent, job->name, job->is_parameter ? job->parent->model->dtype : job->dtype,
                          shape_from_public(job->sizes), job->is_parameter);
}

fg_module *fg_add_module(fg_module *parent, const char *name) {
    addition job = {parent, name};
    module_build(__func__, parent, add_module, &job);
    return job.made;
}

fg_tensor *fg_add_parameter(fg_module *parent, const char *name, fg_shape sizes) {
    addition job = {parent, name, sizes, .is_parameter = true};
    module_build(__func__, parent, add_tensor, &job);
    return job.made;
}

fg_tensor *fg_add_buffer(fg_module *parent, const char *name, fg_dtype dtype, fg_shape sizes) {
    addition job = {parent, name, sizes, dtype};
    module_build(__func__, parent, add_tensor, &job);
    return job.made;
}

/* Tensors by name. */

int fg_module_count(const fg_module *module) {
    int count = 0;
    for (int i = 0; module && i < module->members.count; i++)
        count += module->members.at[i]->tensor != NULL;
    return count;
}

const char *fg_module_name(const fg_module *module, int index) {
    for (int i = 0, seen = 0; module && i < module->members.count; i++)
        if (module->members.at[i]->tensor && seen++ == index)
            return name_within(module, module->members.at[i]);
    report(FG_ERROR_ARGUMENT, "%s: there is no tensor %d among %d", __func__, index, fg_module_count(module));
    return NULL;
}

static member *require_member(const fg_module *module, const char *name) {
    module_require(module);
    REQUIRE(name, FG_ERROR_ARGUMENT, "`name` is NULL");
    member *found = dictionary_get(&module->model->members, format("%s%s", module->prefix, name));
    if (found)
        return found;
    suggestion nearest = {.typed = name};
    EACH (item, module->members)
        suggestion_offer(&nearest, name_within(module, *item));
    fail(FG_ERROR_ARGUMENT, "the module has no tensor named '%s'%s", name, suggestion_text(nearest));
}

typedef struct lookup {
    const char *function;
    const fg_module *module;
    const char *name;
    member *found;
} lookup;

static void look_up(void *context) {
    lookup *job = context;
    current_origin.op = job->function;
    job->found = require_member(job->module, job->name);
}

static member *find_member(const char *function, const fg_module *module, const char *name) {
    arena scratch = {0};
    lookup job = {function, module, name};
    protect(&scratch, look_up, &job);
    arena_free(&scratch);
    return job.found;
}

fg_tensor *fg_module_get(const fg_module *module, const char *name) {
    const member *found = find_member(__func__, module, name);
    if (found && !found->tensor)
        report(FG_ERROR_ARGUMENT, "%s: '%s' has been removed", __func__, name);
    return found ? found->tensor : NULL;
}

fg_status fg_module_set(fg_module *module, const char *name, fg_tensor *tensor) {
    member *found = find_member(__func__, module, name);
    if (!found)
        return last_status();
    fg_tensor *previous = found->tensor;
    if (tensor && found->is_parameter) {
        if (!fg_tensor_is_leaf(tensor) || !dtype_is_differentiable(tensor->dtype))
            return report(fg_tensor_is_leaf(tensor) ? FG_ERROR_DTYPE : FG_ERROR_AUTOGRAD,
                          "%s: '%s' is a parameter, so it must be a floating-point leaf", __func__, name);
        tensor->requires_grad = !previous || previous->requires_grad;
    }
    found->put_off.kind = tensor == previous ? found->put_off.kind : DRAW_NONE;
    found->tensor = fg_tensor_retain(tensor);
    fg_tensor_release(previous);
    return FG_OK;
}

/* Modes. */

fg_status fg_module_freeze(fg_module *module, bool frozen) {
    fg_status status = module_check(__func__, module);
    for (int i = 0; !status && i < module->members.count; i++) {
        const member *item = module->members.at[i];
        if (item->is_parameter && item->tensor)
            status = fg_tensor_set_requires_grad(item->tensor, !frozen);
    }
    return status;
}

fg_status fg_module_train(fg_module *module, bool training) {
    fg_status status = module_check(__func__, module);
    for (int i = 0; !status && i < module->descendants.count; i++)
        module->descendants.at[i]->training = training;
    return status;
}

bool fg_module_is_training(const fg_module *module) {
    if (module && current_capture())
        fg_guard(&module->training, sizeof module->training);
    return module && module->training;
}

/* Inside a trace. */

void module_require(const fg_module *module) {
    REQUIRE(module, FG_ERROR_ARGUMENT, "the module is NULL");
    propagate(fg_module_status(module));
}

int capture_named(fg_tensor *const *slot, const char *name) {
    signature *known = current_capture()->signature;
    int index = signature_fetch_slot(known, slot);
    if (index < 0)
        return -1;
    const parameter *captured = &known->trace->parameters.at[index];
    captured->value->name = format("%s", name);
    return captured->same_as < 0 ? index : captured->same_as;
}

void module_note_use(const fg_module *module) {
    while (module->parent)
        module = module->parent;
    signature *known = current_capture()->signature;
    EACH (noted, known->models)
        if (*noted == module)
            return;
    module_require_values(module);
    PUSH(known->models, module);
}

static int capture_member(const fg_module *module, const char *name) {
    const member *found = require_member(module, name);
    module_note_use(module);
    return capture_named(&found->tensor, found->name);
}

value *module_value(const fg_module *module, const char *name) {
    return captured_value(capture_member(module, name));
}

typedef struct capturing {
    const fg_module *module;
    const char *name;
    fg_runtime_tensor_proxy captured;
} capturing;

static void capture_member_step(void *context) {
    capturing *job = context;
    job->captured = runtime_proxy_of(capture_member(job->module, job->name));
}

fg_runtime_tensor_proxy fg_module_capture_at(fg_location where, const fg_module *module, const char *name) {
    capturing job = {module, name, RUNTIME_POISON};
    capture_step(where, "fg_module_capture", capture_member_step, &job);
    return job.captured;
}
