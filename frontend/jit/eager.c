#include "frontend/jit/eager.h"

#include "frontend/jit/cache.h"
#include "trace/build.h"

enum { CACHE_LIMIT = 256 }; /* a model's parameters have many shapes */

static value *add(value *const *inputs) {
    return ir_add(inputs[0], inputs[1]);
}

static value *add_to(value *const *inputs) {
    (void)CALL("add_", inputs[0], inputs[1]);
    return NULL;
}

static value *clone_row_major(value *const *inputs) {
    return CALL("contiguous", CALL("clone", inputs[0]));
}

static value *copy(value *const *inputs) {
    (void)CALL("copy_", inputs[0], inputs[1]);
    return NULL;
}

static value *cast(value *const *inputs) {
    return CALL("clone", ir_convert(inputs[0], inputs[1]->dtype));
}

static value *quantize(value *const *inputs) {
    return CALL("quantize", inputs[0], current_trace->parameters.at[1].scheme->name);
}

static value *read_view(value *const *inputs) {
    return CALL("clone",
                ir_reshape(ir_take(ir_flatten(inputs[0]), 0, ir_flatten(inputs[1])), inputs[1]->shape));
}

static value *write_view(value *const *inputs) {
    value *written = ir_put(PRIM_PUT, ir_flatten(inputs[0]), 0, ir_flatten(inputs[1]), ir_flatten(inputs[2]));
    return CALL("clone", ir_reshape(written, inputs[0]->shape));
}

static struct job {
    const char *name;
    value *(*record)(value *const *inputs);
    fg_function *_Atomic function;
} jobs[EAGER_JOB_COUNT] = {
    [EAGER_ADD] = {.name = "add", .record = add},
    [EAGER_ADD_TO] = {.name = "add_", .record = add_to},
    [EAGER_CLONE] = {.name = "clone", .record = clone_row_major},
    [EAGER_COPY] = {.name = "copy_", .record = copy},
    [EAGER_CAST] = {.name = "to", .record = cast},
    [EAGER_QUANTIZE] = {.name = "quantize", .record = quantize},
    [EAGER_READ_VIEW] = {.name = "view", .record = read_view},
    [EAGER_WRITE_VIEW] = {.name = "write_through_view", .record = write_view},
};

static void build(trace *begun, void *context) {
    const struct job *job = context;
    value **inputs = NEW(value *, begun->parameters.count);
    for (int i = 0; i < begun->parameters.count; i++)
        inputs[i] = begun->parameters.at[i].value;
    if (job == &jobs[EAGER_COPY]) {
        inputs[0]->name = "target";
        inputs[1]->name = "source";
    }
    current_origin.op = job->name;
    value *made = job->record(inputs);
    if (made)
        trace_return(made);
}

static fg_function *function_for(struct job *job) {
    if (job->function)
        return job->function;
    fg_jit_options options = {.size = sizeof options, .name = job->name, .cache_limit = CACHE_LIMIT};
    fg_function *made = function_new(build, job, &options), *none = NULL;
    if (!made)
        return NULL;
    function_silence(made);
    if (!atomic_compare_exchange_strong(&job->function, &none, made))
        fg_function_free(made);
    return job->function;
}

fg_status eager_run(eager_job job, fg_tensor *const *inputs, int input_count, fg_tensor **made) {
    fg_function *function = function_for(&jobs[job]);
    return function ? fg_call(function, inputs, input_count, made, made ? 1 : 0) : FG_ERROR_MEMORY;
}

fg_tensor *fg_tensor_to(fg_tensor *tensor, fg_dtype dtype) {
    if (!tensor) {
        report_null(__func__, "tensor");
        return NULL;
    }
    fg_tensor *example = tensor_check_layout(dtype, &(shape){0}, &(shape){0})
                             ? NULL
                             : tensor_empty(dtype, &(shape){0}, &(shape){0}, BACKING_RECYCLED);
    fg_tensor *converted = NULL;
    if (example)
        eager_run(EAGER_CAST, (fg_tensor *[]){tensor, example}, 2, &converted);
    fg_tensor_release(example);
    return converted;
}

fg_tensor *fg_tensor_quantize(fg_tensor *tensor, const char *scheme_name) {
    if (!tensor) {
        report_null(__func__, "tensor");
        return NULL;
    }
    const scheme *how = scheme_named(scheme_name);
    fg_tensor *example = how ? tensor_empty_packed(FG_F32, &SHAPE(0), how, BACKING_RECYCLED) : NULL;
    fg_tensor *quantized = NULL;
    if (example)
        eager_run(EAGER_QUANTIZE, (fg_tensor *[]){tensor, example}, 2, &quantized);
    fg_tensor_release(example);
    return quantized;
}

/* Copying in a batch should not wait for a compiler. */
static bool is_plain_copy(const fg_tensor *target, const fg_tensor *source) {
    bool recorded = fg_grad_enabled() && (fg_tensor_requires_grad(tensor_root(target)) ||
                                          fg_tensor_requires_grad(target) || fg_tensor_requires_grad(source));
    return !recorded && !tensor_is_meta(target) && !tensor_is_meta(source) && tensor_is_row_major(target) &&
           tensor_has_type(source, target->dtype, &target->shape) && !tensors_overlap(target, source);
}

fg_status fg_tensor_copy(fg_tensor *target, fg_tensor *source) {
    if (!target || !source)
        return report_null(__func__, target ? "source" : "target");
    if (!is_plain_copy(target, source))
        return eager_run(EAGER_COPY, (fg_tensor *[]){target, source}, 2, NULL);
    tensor_assign(target, source);
    return FG_OK;
}
