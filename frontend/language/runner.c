#include "frontend/language/runner.h"

#include "trace/measure.h"

#include "frontend/function.h"
#include "frontend/jit/settings.h"
#include "runtime/tensor.h"
#include "trace/build.h"

#include <string.h>
#include <time.h>

/* Every tensor here is a reference that the run owns, or NULL. */
typedef struct run {
    run_request request;
    run_report report;
    const trace *sized; /* the parameters and results of the program, at the sizes of the inputs */
    fg_function *function;
    program_use *use; /* in place of the calls */
    void *context;

    int input_count;
    fg_tensor **stored;    /* as read, then as laid out: these receive the gradients */
    fg_tensor **arguments; /* the same, but for aliases and for what is no leaf */
    fg_tensor **tangents;
    uint64_t *versions; /* of the arguments, before the first call */

    int result_count;
    fg_tensor **results, **result_tangents, **cotangents;

    fg_tensor **roots, **root_cotangents; /* borrowed from the above */
} run;

double seconds_now(void) {
    struct timespec now;
    (void)clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

static fg_tensor *made(fg_tensor *tensor) {
    propagate(tensor ? FG_OK : last_status());
    return tensor;
}

static void release_all(fg_tensor **tensors, int count) {
    for (int i = 0; tensors && i < count; i++) {
        fg_tensor_release(tensors[i]);
        tensors[i] = NULL;
    }
}

/* Reading the inputs. */

fg_tensor *required_input(const run_request *request, const char *name, const value *like) {
    fg_tensor *found = fg_safetensors_get(request->inputs, name);
    REQUIRE(found, FG_ERROR_FILE, "%s (the program needs %s as %s)", fg_last_error(), name,
            value_type_text(like));
    REQUIRE(found->dtype == like->dtype && shape_equal(found->shape, like->shape),
            found->dtype == like->dtype ? FG_ERROR_SHAPE : FG_ERROR_DTYPE,
            "%s: %s is %s%s, but the program needs %s", request->inputs_name, name, dtype_name(found->dtype),
            shape_text(found->shape), value_type_text(like));
    return found;
}

static int64_t size_in_inputs(const run_request *request, const trace *captured, const named_size *wanted) {
    const char *name = size_text(wanted->size), *first = NULL;
    int64_t size = -1;
    EACH (p, captured->parameters) {
        const fg_tensor *given = p->same_as < 0 ? fg_safetensors_get(request->inputs, p->value->name) : NULL;
        for (int dim = 0; given && dim < min_i64(given->shape.rank, p->value->shape.rank); dim++) {
            if (p->value->shape.at[dim] != wanted->size)
                continue;
            REQUIRE(!first || given->shape.at[dim] == size, FG_ERROR_SHAPE,
                    "%s: the size `%s` is %lld in %s, but %lld in %s", request->inputs_name, name,
                    (long long)size, first, (long long)given->shape.at[dim], p->value->name);
            size = given->shape.at[dim];
            first = first ? first : p->value->name;
        }
    }
    REQUIRE(first, FG_ERROR_FILE, "%s: no input there gives the size `%s`", request->inputs_name, name);
    return size;
}

static value *value_at_sizes(const value *x, const int64_t *sizes) {
    value *copy = COPY(value, x, 1);
    copy->shape = shape_at(x->shape, sizes);
    return copy;
}

/* Only the parameters and the results are changed, so it cannot be compiled. */
static const trace *at_sizes_of_inputs(const run_request *request, const trace *captured) {
    if (!captured->sizes)
        return captured;
    int64_t *sizes = NEW(int64_t, captured->sizes->count);
    for (int i = 0; i < captured->sizes->count; i++)
        if (!captured->sizes->at[i].is_measured)
            sizes[i] = size_in_inputs(request, captured, &captured->sizes->at[i]);
    trace *sized = COPY(trace, captured, 1);
    sized->parameters.at = COPY(parameter, captured->parameters.at, captured->parameters.count);
    sized->results.at = COPY(result, captured->results.at, captured->results.count);
    EACH (p, sized->parameters) {
        p->value = value_at_sizes(p->value, sizes);
        p->strides = strides_at(p->strides, sizes);
    }
    EACH (returned, sized->results)
        returned->value = value_at_sizes(returned->value, sizes);
    return sized;
}

static fg_tensor *read_input(const run *r, const char *name, const value *like) {
    return fg_tensor_retain(required_input(&r->request, name, like));
}

static bool has_input(const run *r, const char *name) {
    for (int i = 0; i < fg_safetensors_count(r->request.inputs); i++)
        if (strcmp(fg_safetensors_name(r->request.inputs, i), name) == 0)
            return true;
    return false;
}

static void read_tangent(run *r, const char *name) {
    const parameter *first = r->sized->parameters.at, *end = first + r->input_count, *p = first;
    while (p < end && strcmp(p->value->name, name) != 0)
        p++;
    REQUIRE(p < end, FG_ERROR_ARGUMENT, "--jvp names \"%s\", which is not a parameter of %s", name,
            r->request.captured->name);
    REQUIRE(dtype_is_differentiable(p->value->dtype), FG_ERROR_DTYPE,
            "--jvp names %s, which is %s; only a floating-point tensor has a tangent", name,
            value_type_text(p->value));
    int index = p->same_as >= 0 ? p->same_as : (int)(p - first);
    if (!r->tangents[index])
        r->tangents[index] = read_input(r, format("%s.tangent", name), p->value);
}

/* A printed stage of a program that draws random numbers has the generator as a parameter. Unless the file
 * gives one, it starts as the process's does, so that the stage draws what the program would. */
static fg_tensor *read_parameter(const run *r, const value *x) {
    bool is_generator =
        strcmp(x->name, "generator") == 0 && x->dtype == FG_I64 && shape_equal(x->shape, SHAPE(2));
    if (!is_generator || has_input(r, x->name))
        return read_input(r, x->name, x);
    generator state = generator_get();
    return made(fg_tensor_new(FG_I64, FG_SHAPE(2), &state));
}

static void read_inputs(run *r) {
    const trace *captured = r->sized;
    for (int i = 0; i < r->input_count; i++) {
        const parameter *p = &captured->parameters.at[i];
        if (p->same_as < 0)
            r->stored[i] = read_parameter(r, p->value);
    }
    for (char *names = r->request.jvp ? format("%s", r->request.jvp) : NULL; names;)
        read_tangent(r, strsep(&names, ","));
    for (int i = 0; r->request.backward && i < r->result_count; i++) {
        const char *name = format("out%d.cotangent", i);
        value like = *captured->results.at[i].value;
        if (!has_input(r, name))
            continue;
        if (trace_measures(captured)) // then backward checks the shape
            like.shape = fg_safetensors_get(r->request.inputs, name)->shape;
        r->cotangents[i] = read_input(r, name, &like);
    }
    fg_safetensors_free(r->request.inputs); // so that a tensor that is laid out anew is not held twice
    r->request.inputs = NULL;
}

static fg_tensor *new_like(const parameter *p) {
    return made(fg_tensor_new_strided(p->value->dtype, shape_to_public(p->value->shape), p->strides.at));
}

/* Makes `tensor` quantized as `wanted` says, or not at all. */
static void requantize(fg_tensor **tensor, const scheme *wanted) {
    if ((*tensor)->scheme == wanted)
        return;
    fg_tensor *changed = made(wanted ? fg_tensor_quantize(*tensor, wanted->name) : tensor_row_major(*tensor));
    fg_tensor_release(*tensor);
    *tensor = changed;
}

/* Along a dim whose stride is 0, only the first element is stored. */
static void build_laid_out_copy(trace *begun, void *context) {
    const parameter *target = &begun->parameters.at[0];
    value *stored = target->value, *source = begun->parameters.at[1].value;
    for (int dim = 0; dim < source->shape.rank; dim++)
        if (!target->strides.at[dim] && source->shape.at[dim] > 1) {
            stored = ir_narrow(stored, dim, 0, 1);
            source = ir_narrow(source, dim, 0, 1);
        }
    trace_return(ir_broadcast(ir_write(stored, source), target->value->shape));
}

static fg_tensor *differentiable_copy(const run *r, const parameter *p, fg_tensor *source) {
    fg_tensor *memory = new_like(p), *copy = NULL;
    fg_jit_options options = {sizeof options, "copy_", r->request.executor};
    fg_function *function = function_new(build_laid_out_copy, NULL, &options);
    fg_status status =
        function ? fg_call(function, (fg_tensor *[]){memory, source}, 2, &copy, 1) : last_status();
    fg_function_free(function);
    fg_tensor_release(memory);
    propagate(status);
    return copy;
}

static void make_argument(run *r, int index) {
    const parameter *p = &r->sized->parameters.at[index];
    fg_tensor **stored = &r->stored[index], **argument = &r->arguments[index];
    if (p->same_as >= 0) {
        *argument = fg_tensor_retain(r->arguments[p->same_as]);
        r->tangents[index] = fg_tensor_retain(r->tangents[p->same_as]);
        return;
    }
    requantize(stored, p->is_leaf ? p->scheme : NULL);
    if (p->is_leaf && !shape_equal(p->strides, (*stored)->strides)) {
        fg_tensor *laid_out = new_like(p);
        tensor_scatter(laid_out, (*stored)->data);
        fg_tensor_release(*stored);
        *stored = laid_out;
    }
    propagate(fg_tensor_set_requires_grad(*stored, p->requires_grad));
    *argument = p->is_leaf ? fg_tensor_retain(*stored) : differentiable_copy(r, p, *stored);
    requantize(argument, p->scheme);
}

/* Calling. */

static void back_propagate(run *r, bool last_call) {
    int count = 0;
    for (int i = 0; i < r->result_count; i++) {
        if (!fg_tensor_requires_grad(r->results[i]))
            continue;
        REQUIRE(r->cotangents[i] || fg_tensor_count(r->results[i]) == 1, FG_ERROR_FILE,
                "%s has no out%d.cotangent, which --backward needs because out%d is %s and not a scalar",
                r->request.inputs_name, i, i, value_type_text(r->request.captured->results.at[i].value));
        r->roots[count] = r->results[i];
        r->root_cotangents[count++] = r->cotangents[i];
    }
    // An input's history can be part of the next call's too.
    fg_backward_options options = {sizeof options, r->root_cotangents, .retain_graph = !last_call};
    if (count)
        propagate(fg_backward_with(r->roots, count, &options));
}

static void forget_last_call(run *r) {
    release_all(r->results, r->result_count);
    release_all(r->result_tangents, r->result_count);
    for (int i = 0; r->request.backward && i < r->input_count; i++)
        if (fg_tensor_grad(r->stored[i]))
            propagate(fg_tensor_set_grad(r->stored[i], NULL));
}

static void call_once(run *r, const fg_call_options *options, bool last_call) {
    propagate(fg_call_with(r->function, r->arguments, r->input_count, r->results, r->result_count, options));
    if (r->request.backward)
        back_propagate(r, last_call);
}

/* Naming the outputs. */

void run_output(fg_safetensors *outputs, const char *name, fg_tensor *tensor) {
    if (!tensor)
        return;
    int count = fg_safetensors_count(outputs);
    fg_tensor *decoded = tensor->scheme ? made(tensor_row_major(tensor)) : fg_tensor_retain(tensor);
    fg_status status = fg_safetensors_set(outputs, name, decoded);
    fg_tensor_release(decoded);
    propagate(status);
    REQUIRE(fg_safetensors_count(outputs) > count, FG_ERROR_ARGUMENT,
            "%s names both a result and a parameter that the program changes; rename the parameter", name);
}

static void output_flag(run *r, const char *key, bool truth) {
    propagate(fg_safetensors_set_metadata(r->report.outputs, key, truth ? "true" : "false"));
}

static void collect_outputs(run *r) {
    r->report.outputs = fg_safetensors_new();
    propagate(r->report.outputs ? FG_OK : FG_ERROR_MEMORY);
    for (int i = 0; i < r->input_count; i++) {
        const char *name = r->request.captured->parameters.at[i].value->name;
        if (r->stored[i] && fg_tensor_version(r->arguments[i]) != r->versions[i])
            run_output(r->report.outputs, name, r->arguments[i]);
        run_output(r->report.outputs, format("%s.grad", name), fg_tensor_grad(r->stored[i]));
    }
    for (int i = 0; i < r->result_count; i++) {
        run_output(r->report.outputs, format("out%d", i), r->results[i]);
        run_output(r->report.outputs, format("out%d.tangent", i), r->result_tangents[i]);
        output_flag(r, format("out%d.requires_grad", i), fg_tensor_requires_grad(r->results[i]));
        output_flag(r, format("out%d.is_leaf", i), fg_tensor_is_leaf(r->results[i]));
    }
}

static void allocate_lists(run *r) {
    fg_tensor ***by_input[] = {&r->stored, &r->arguments, &r->tangents};
    fg_tensor ***by_result[] = {&r->results, &r->result_tangents, &r->cotangents, &r->roots,
                                &r->root_cotangents};
    for (int i = 0; i < LENGTH(by_input); i++)
        *by_input[i] = NEW(fg_tensor *, r->input_count);
    for (int i = 0; i < LENGTH(by_result); i++)
        *by_result[i] = NEW(fg_tensor *, r->result_count);
    r->versions = NEW(uint64_t, r->input_count);
    r->report.call_seconds = NEW(double, r->request.calls);
}

static void prepare(run *r) {
    allocate_lists(r);
    r->sized = at_sizes_of_inputs(&r->request, r->request.captured);
    read_inputs(r);
    for (int i = 0; i < r->input_count; i++) {
        make_argument(r, i);
        r->versions[i] = fg_tensor_version(r->arguments[i]);
    }

    fg_jit_options jit = {sizeof jit,
                          r->request.captured->name,
                          .executor = r->request.executor,
                          .check_finite = r->request.check_finite,
                          .data_parallel = r->request.data_parallel,
                          .memory_budget = (size_t)r->request.memory_budget};
    r->function = function_of_trace(r->request.captured, &jit);
    propagate(r->function ? FG_OK : last_status());
}

static void lend(void *context) {
    run *r = context;
    prepare(r);
    r->use(r->function, r->arguments, r->input_count, r->context);
}

static void perform(void *context) {
    run *r = context;
    prepare(r);
    fg_call_options call = {.size = sizeof call};
    if (r->request.jvp) {
        call.tangents = r->tangents;
        call.result_tangents = r->result_tangents;
    }
    propagate(fg_compile(r->function, r->arguments, r->input_count, &call, NULL));
    r->report.ready_at = seconds_now();

    for (int i = 0; i < r->request.calls; i++) {
        forget_last_call(r);
        double start = seconds_now();
        call_once(r, &call, i + 1 == r->request.calls);
        r->report.call_seconds[i] = seconds_now() - start;
    }
    collect_outputs(r);
}

static run_report conduct(void (*body)(void *context), run r) {
    r.input_count = r.request.captured->parameters.count;
    r.result_count = r.request.captured->results.count;
    fg_status status = protect(arena_current(), body, &r);

    release_all(r.stored, r.input_count);
    release_all(r.arguments, r.input_count);
    release_all(r.tangents, r.input_count);
    release_all(r.results, r.result_count);
    release_all(r.result_tangents, r.result_count);
    release_all(r.cotangents, r.result_count);
    fg_function_free(r.function);
    fg_safetensors_free(r.request.inputs);
    if (status != FG_OK)
        fg_safetensors_free(r.report.outputs);
    propagate(status);
    return r.report;
}

run_report run_program(run_request request) {
    return conduct(perform, (run){request});
}

void with_program(run_request request, program_use *use, void *context) {
    conduct(lend, (run){request, .use = use, .context = context});
}
