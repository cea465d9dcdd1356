/* Recording a trace from Python. Unlike a C body's, an error here does not stick: it is raised at the op, and
 * the program may catch it and go on. Python holds a value by its address, while the recording lasts. */
#include "frontend/jit/settings.h"
#include "frontend/python/native/native.h"
#include "trace/measure.h"
#include "trace/nesting.h"
#include "trace/schema.h"
#include "trace/survivors.h"

typedef struct recorder {
    PyObject ob_base;
    PyObject *body;
    arena *memory;
    signature *signature; /* NULL once the recording is over */
    trace_inquiry *inquiry;
    request call;
    int checkpoint, checkpoint_count; /* the one that new ops are of, or 0; and how many there have been */
    VECTOR(fg_tensor *) inputs;
    VECTOR(const void *) bases; /* by input */
    size_scope
        *blame; /* as it was at the first failure that involved named sizes; the recording must then fail */
    arena lasting; /* for those two; the inputs are released even if the trace's own arena is gone */
} recorder;

/* What a method hands to the part of it that may unwind, and gets back. */
typedef struct job {
    recorder *self;
    const char *name;
    PyObject *first, *second, *present, *numbers; /* borrowed */
    fg_location where;
    int grad_enabled, autocast;
    fg_tensor *tensor;
    values made;
    bool refused; /* the args fit no overload */
    const void *base;
    int first_node;
    tensor_state state;
    effect_counts counts;
    const trace *nested;
    const excerpt *ops;
    int may_name_sizes;
    long long sizes[2];
} job;

static bool is_recording(const recorder *self) {
    if (!self->signature)
        PyErr_SetString(trace_error, "this trace is finished");
    return self->signature;
}

static void resume(const recorder *self) {
    current_trace = self->signature->trace;
    current_sizes = current_trace->sizes;
}

/* Python may catch an error and go on. But one that names have caused would not have come in PyTorch. */
static void note_suspects(recorder *self) {
    size_scope *scope = self->signature->trace->sizes;
    for (int i = 0; i < scope->suspect_count && !self->blame->suspect_count; i++)
        if (size_is_named(scope->suspects[i]))
            *self->blame = *scope;
    scope->suspect_count = 0;
    scope->wants_fixed = false;
}

static fg_status perform(void (*step)(void *context), job *work) {
    resume(work->self);
    fg_status status = protect(work->self->memory, step, work);
    note_suspects(work->self);
    return status;
}

/* For a step whose memory the trace does not keep. */
static PyObject *inquire(void (*step)(void *context), PyObject *(*convert)(void *context), job *work) {
    if (!is_recording(work->self))
        return NULL;
    resume(work->self);
    PyObject *answer = compute(step, convert, work);
    note_suspects(work->self);
    return answer;
}

/* From Python. */

static value *value_at(PyObject *handle) {
    value *x = PyLong_AsVoidPtr(handle);
    REQUIRE(
        value_is_in_trace(x, current_trace), FG_ERROR_UNSUPPORTED,
        "a tensor has escaped from the loop, the branch or the backward that made it; return it from there");
    return x;
}

static values values_of(PyObject *handles) {
    values list = no_values((int)PyList_GET_SIZE(handles));
    for (int i = 0; i < list.count; i++)
        list.at[i] = value_at(PyList_GET_ITEM(handles, i));
    return list;
}

static const char *text_of(PyObject *string) {
    const char *letters = PyUnicode_AsUTF8(string);
    REQUIRE(letters, FG_ERROR_ARGUMENT, "a string is not valid Unicode");
    return format("%s", letters);
}

static arg arg_from(PyObject *given);

static arg *args_from(PyObject *list) {
    arg *items = NEW(arg, PyList_GET_SIZE(list));
    for (Py_ssize_t i = 0; i < PyList_GET_SIZE(list); i++)
        items[i] = arg_from(PyList_GET_ITEM(list, i));
    return items;
}

static arg tagged_arg_from(PyObject *pair) {
    long kind = PyLong_AsLong(PyTuple_GET_ITEM(pair, 0));
    PyObject *payload = PyTuple_GET_ITEM(pair, 1);
    if (kind == ARG_DTYPE)
        return arg_dtype((fg_dtype)PyLong_AsLong(payload));
    return kind == ARG_TRACE ? arg_trace(PyLong_AsVoidPtr(payload)) : arg_tensor(value_at(payload));
}

static arg arg_from(PyObject *given) {
    if (PyBool_Check(given))
        return arg_bool(given == Py_True);
    if (PyLong_Check(given)) {
        int overflow = 0;
        int64_t integer = PyLong_AsLongLongAndOverflow(given, &overflow);
        REQUIRE(!overflow, FG_ERROR_ARGUMENT, "an int does not fit in 64 bits");
        return arg_int(integer);
    }
    if (PyFloat_Check(given))
        return arg_float(PyFloat_AS_DOUBLE(given));
    if (PyComplex_Check(given))
        return arg_complex(PyComplex_RealAsDouble(given), PyComplex_ImagAsDouble(given));
    if (PyUnicode_Check(given))
        return arg_string(text_of(given));
    if (PyList_Check(given))
        return arg_list(args_from(given), (int)PyList_GET_SIZE(given));
    return PyTuple_Check(given) ? tagged_arg_from(given) : arg_none();
}

/* To Python. */

static PyObject *value_to_python(const value *x) {
    return x ? Py_BuildValue("NiN", PyLong_FromVoidPtr((void *)x), (int)x->dtype, shape_to_python(&x->shape))
             : Py_NewRef(Py_None);
}

static PyObject *made_to_python(void *context) {
    values made = ((job *)context)->made;
    if (made.bare)
        return value_to_python(made.at[0]);
    PyObject *list = PyList_New(made.count);
    for (int i = 0; list && i < made.count; i++)
        set_entry(&list, i, value_to_python(made.at[i]));
    return list;
}

static PyObject *make_values(void (*step)(void *context), job *work) {
    fg_status status = perform(step, work);
    if (status && work->refused)
        return PyUnicode_DecodeUTF8(fg_last_error(), (Py_ssize_t)strlen(fg_last_error()), "replace");
    return status ? raise_status(status) : made_to_python(work);
}

/* Inputs and ops. */

static void add_input(void *context) {
    job *work = context;
    recorder *self = work->self;
    arena_switch(&self->lasting);
    PUSH(self->bases, work->base);
    PUSH(self->inputs, work->tensor);
    arena_switch(self->memory);
    fg_tensor_retain(work->tensor);
    work->made = one(
        signature_add_input(self->signature, format("%s", work->name), work->tensor, work->may_name_sizes));
}

static PyObject *recorder_input(PyObject *self, PyObject *args) {
    job work = {(recorder *)self};
    if (!is_recording(work.self) ||
        !PyArg_ParseTuple(args, "Osp", &work.first, &work.name, &work.may_name_sizes) ||
        !(work.base = base_from_python(work.first)) || !(work.tensor = tensor_from_python(work.first)))
        return NULL;
    PyObject *made = make_values(add_input, &work);
    fg_tensor_release(work.tensor);
    return made;
}

static void set_origin(const job *work, const char *name) {
    const char *file = work->where.file ? format("%s", work->where.file) : NULL;
    current_origin = (origin){{file, work->where.line}, name, .checkpoint = work->self->checkpoint};
}

static void apply_op(void *context) {
    job *work = context;
    const char *name = format("%s", work->name);
    set_origin(work, name);

    current_trace->no_grad = !work->grad_enabled;
    current_trace->autocast = (fg_dtype)work->autocast;

    int count = (int)PyList_GET_SIZE(work->first), keywords = (int)PyList_GET_SIZE(work->second);
    arg *args = args_from(work->first), *bound = NULL;
    for (int i = 0; i < keywords; i++)
        args[count - keywords + i].keyword = text_of(PyList_GET_ITEM(work->second, i));
    work->refused = true;
    op_bind(name, args, count, &bound);
    work->refused = false;
    work->made = apply_named(name, args, count);
}

static PyObject *recorder_apply(PyObject *self, PyObject *args) {
    job work = {(recorder *)self};
    if (!is_recording(work.self) ||
        !PyArg_ParseTuple(args, "sO!O!(zi)pi", &work.name, &PyList_Type, &work.first, &PyList_Type,
                          &work.second, &work.where.file, &work.where.line, &work.grad_enabled,
                          &work.autocast))
        return NULL;
    return make_values(apply_op, &work);
}

static void inline_backward(void *context) {
    job *work = context;
    const specialization *called = ((program_object *)work->first)->traced;
    const int64_t *sizes = sizes_from_python(work->numbers, (int64_t[MAX_NAMED_SIZES]){0});
    current_sizes =
        sizes ? (size_scope *)range_around(COPY(size_scope, sizes_of(called), 1), sizes, true).scope : NULL;
    derivative derived = program_recomputing_backward(called->program, request_from_python(work->present));
    const trace *exact = sizes ? trace_with_sizes(derived.trace, sizes) : derived.trace;
    const trace *copy = trace_copy_to_keep(exact, KEEP_ALL); // this trace may outlive that program
    resume(work->self);

    current_trace->no_grad = false;
    values gradients = trace_inline(copy, values_of(work->second));
    work->made = no_values(called->program->slot_count);
    for (int slot = 0, next = 0; slot < work->made.count; slot++)
        work->made.at[slot] = derived.reached[slot] ? gradients.at[next++] : NULL;
}

static PyObject *recorder_backward_of(PyObject *self, PyObject *args) {
    job work = {(recorder *)self};
    if (!is_recording(work.self) ||
        !PyArg_ParseTuple(args, "O!O!OO!", &program_type, &work.first, &PyTuple_Type, &work.present,
                          &work.numbers, &PyList_Type, &work.second))
        return NULL;
    return make_values(inline_backward, &work);
}

/* Named sizes. */

static void ask_about_sizes(void *context) {
    job *work = context;
    set_origin(work, "a size");
    work->sizes[0] = work->first ? ir_measure(value_at(work->first), work->sizes[0])
                                 : size_answer(work->name, work->sizes[0], work->sizes[1]);
}

static PyObject *answer_about_sizes(job *work) {
    fg_status status = perform(ask_about_sizes, work);
    return status ? raise_status(status) : PyLong_FromLongLong(work->sizes[0]);
}

static PyObject *recorder_size(PyObject *self, PyObject *args) {
    job work = {(recorder *)self};
    if (!is_recording(work.self) || !PyArg_ParseTuple(args, "sLL(zi)", &work.name, &work.sizes[0],
                                                      &work.sizes[1], &work.where.file, &work.where.line))
        return NULL;
    return answer_about_sizes(&work);
}

static PyObject *recorder_measure(PyObject *self, PyObject *args) {
    job work = {(recorder *)self};
    if (!is_recording(work.self) || !PyArg_ParseTuple(args, "O!L(zi)", &PyLong_Type, &work.first,
                                                      &work.sizes[0], &work.where.file, &work.where.line))
        return NULL;
    return answer_about_sizes(&work);
}

static void suspect_sizes(void *context) {
    arg sizes = arg_from(((job *)context)->first);
    for (int i = 0; i < sizes.count; i++)
        size_suspect(arg_item(sizes, i).integer);
    current_sizes->wants_fixed = true;
}

static PyObject *is_blamed(void *context) {
    return PyBool_FromLong(((job *)context)->self->blame->suspect_count);
}

static PyObject *recorder_blame(PyObject *self, PyObject *sizes) {
    return inquire(suspect_sizes, is_blamed, &(job){(recorder *)self, .first = sizes});
}

/* Nested functions, as trace/nesting.h makes them. */

static PyObject *recorder_nest(PyObject *self, PyObject *unused) {
    const recorder *recording = (recorder *)self;
    return is_recording(recording) ? PyLong_FromLong(recording->signature->trace->nodes.count) : NULL;
}

static void add_placeholder(void *context) {
    job *work = context;
    work->made = one(placeholder_like(PyLong_AsVoidPtr(work->first)));
}

static PyObject *recorder_placeholder(PyObject *self, PyObject *handle) {
    job work = {(recorder *)self, .first = handle};
    return is_recording(work.self) ? make_values(add_placeholder, &work) : NULL;
}

static void find_captured(void *context) {
    job *work = context;
    work->made = values_captured(work->first_node, values_of(work->first));
}

static PyObject *recorder_captured(PyObject *self, PyObject *args) {
    job work = {(recorder *)self};
    if (!is_recording(work.self) ||
        !PyArg_ParseTuple(args, "iO!", &work.first_node, &PyList_Type, &work.first))
        return NULL;
    return make_values(find_captured, &work);
}

/* A rule is inlined after the passes that understand writes, so it goes through them by itself. */
static void end_nested(void *context) {
    job *work = context;
    values parameters = values_of(work->second);
    trace *nested =
        excerpt_function(excerpt_cut(work->first_node, values_of(work->first)), "nested", parameters);
    EACH (p, nested->parameters) {
        p->requires_grad = dtype_is_differentiable(p->value->dtype);
        p->is_leaf = !p->requires_grad;
    }
    const program *p = program_new(nested);
    for (int slot = 0; slot < p->input_count; slot++) // the generator is an input too, if it draws
        REQUIRE(!p->effects[slot].written, FG_ERROR_UNSUPPORTED, "a nested function writes or draws");
    work->nested = p->stages[STAGE_FUNCTIONAL];
}

static PyObject *recorder_unnest(PyObject *self, PyObject *args) {
    job work = {(recorder *)self};
    if (!is_recording(work.self) || !PyArg_ParseTuple(args, "iO!O!", &work.first_node, &PyList_Type,
                                                      &work.second, &PyList_Type, &work.first))
        return NULL;
    fg_status status = perform(end_nested, &work);
    work.self->signature->trace->nodes.count = work.first_node; // even if it failed before it cut them
    return status ? raise_status(status) : PyLong_FromVoidPtr((void *)work.nested);
}

/* The bodies of loops and branches. These stay as they were written, for the passes to put back in line. */

static void cut_body(void *context) {
    job *work = context;
    excerpt cut = excerpt_cut(work->first_node, values_of(work->first));
    work->ops = COPY(excerpt, &cut, 1);
}

static PyObject *recorder_cut(PyObject *self, PyObject *args) {
    job work = {(recorder *)self};
    if (!is_recording(work.self) ||
        !PyArg_ParseTuple(args, "iO!", &work.first_node, &PyList_Type, &work.first))
        return NULL;
    fg_status status = perform(cut_body, &work);
    return status ? raise_status(status) : PyLong_FromVoidPtr((void *)work.ops);
}

static void close_body(void *context) {
    job *work = context;
    const excerpt *ops = PyLong_AsVoidPtr(work->first);
    work->nested = excerpt_function(*ops, format("%s", work->name), values_of(work->second));
}

static PyObject *recorder_function(PyObject *self, PyObject *args) {
    job work = {(recorder *)self};
    if (!is_recording(work.self) ||
        !PyArg_ParseTuple(args, "O!sO!", &PyLong_Type, &work.first, &work.name, &PyList_Type, &work.second))
        return NULL;
    fg_status status = perform(close_body, &work);
    return status ? raise_status(status) : PyLong_FromVoidPtr((void *)work.nested);
}

static PyObject *recorder_enter_checkpoint(PyObject *self, PyObject *unused) {
    recorder *recording = (recorder *)self;
    int outer = recording->checkpoint;
    recording->checkpoint = ++recording->checkpoint_count;
    return PyLong_FromLong(outer);
}

static PyObject *recorder_leave_checkpoint(PyObject *self, PyObject *args) {
    return PyArg_ParseTuple(args, "i", &((recorder *)self)->checkpoint) ? Py_NewRef(Py_None) : NULL;
}

/* Questions, which the passes answer from the trace so far. */

static void find_state(void *context) {
    job *work = context;
    work->state = inquire_state(work->self->inquiry, current_trace, value_at(work->first));
}

static PyObject *state_to_python(void *context) {
    const tensor_state *state = &((job *)context)->state;
    return Py_BuildValue("NNNiiN", PyBool_FromLong(state->requires_grad), PyBool_FromLong(state->is_leaf),
                         shape_to_python(&state->strides), state->memory, state->writes,
                         PyBool_FromLong(state->is_view));
}

static PyObject *recorder_state(PyObject *self, PyObject *handle) {
    return inquire(find_state, state_to_python, &(job){(recorder *)self, .first = handle});
}

static void count_effects(void *context) {
    job *work = context;
    work->counts = inquire_effects(work->self->inquiry, current_trace);
}

static PyObject *counts_to_python(void *context) {
    return Py_BuildValue("ii", ((job *)context)->counts.draws, ((job *)context)->counts.writes);
}

static PyObject *recorder_effects(PyObject *self, PyObject *unused) {
    return inquire(count_effects, counts_to_python, &(job){(recorder *)self});
}

static void find_reached(void *context) {
    job *work = context;
    work->made = values_of(work->second);
    const bool *reached =
        inquire_reached(work->self->inquiry, current_trace, values_of(work->first), work->made);
    for (int i = 0; i < work->made.count; i++)
        work->made.at[i] = reached[i] ? work->made.at[i] : NULL;
}

static PyObject *recorder_reached(PyObject *self, PyObject *args) {
    job work = {(recorder *)self};
    return PyArg_ParseTuple(args, "O!O!", &PyList_Type, &work.first, &PyList_Type, &work.second)
               ? inquire(find_reached, made_to_python, &work)
               : NULL;
}

static PyObject *recorder_preview(PyObject *self, PyObject *args) {
    const recorder *recording = (recorder *)self;
    PyObject *handle = NULL;
    long long seed = 0;
    if (!is_recording(recording) || !PyArg_ParseTuple(args, "O!L", &PyLong_Type, &handle, &seed))
        return NULL;
    return preview(recording->signature->trace, recording->inputs.at, PyLong_AsVoidPtr(handle), seed);
}

PyTypeObject recorder_type = {
    .ob_base = {PyObject_HEAD_INIT(NULL) 0},
    .tp_name = "fulgurite._native.Recorder",
    .tp_basicsize = sizeof(recorder),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_methods = (PyMethodDef[]){{"input", recorder_input, METH_VARARGS},
                                  {"apply", recorder_apply, METH_VARARGS},
                                  {"backward_of", recorder_backward_of, METH_VARARGS},
                                  {"size", recorder_size, METH_VARARGS},
                                  {"measure", recorder_measure, METH_VARARGS},
                                  {"blame", recorder_blame, METH_O},
                                  {"nest", recorder_nest, METH_NOARGS},
                                  {"placeholder", recorder_placeholder, METH_O},
                                  {"captured", recorder_captured, METH_VARARGS},
                                  {"unnest", recorder_unnest, METH_VARARGS},
                                  {"cut", recorder_cut, METH_VARARGS},
                                  {"function", recorder_function, METH_VARARGS},
                                  {"enter_checkpoint", recorder_enter_checkpoint, METH_NOARGS},
                                  {"leave_checkpoint", recorder_leave_checkpoint, METH_VARARGS},
                                  {"preview", recorder_preview, METH_VARARGS},
                                  {"state", recorder_state, METH_O},
                                  {"effects", recorder_effects, METH_NOARGS},
                                  {"reached", recorder_reached, METH_VARARGS},
                                  {0}},
};

/* The recording as a whole. Its call starts with no inputs, and gains each as the body meets it. */

static void return_values(void *context) {
    values results = values_of(((job *)context)->first);
    EACH (returned, results)
        trace_return(*returned);
}

static void run_body(trace *begun, void *context) {
    recorder *self = context;
    self->memory = arena_current();
    self->signature = current_capture()->signature;
    self->inquiry = &current_capture()->inquiry;
    self->blame = NEW(size_scope, 1);

    PyObject *results = PyObject_CallOneArg(self->body, (PyObject *)self);
    if (results && !PyList_Check(results))
        PyErr_SetString(PyExc_TypeError, "the body must return a list of handles");
    fg_status status =
        PyErr_Occurred() ? FG_ERROR_ARGUMENT : perform(return_values, &(job){self, .first = results});
    Py_XDECREF(results);
    resume(self);
    if (self->blame->suspect_count) {
        *current_sizes = *self->blame;
        status = status ? status
                        : report(FG_ERROR_UNSUPPORTED,
                                 "the function has caught an error that its named sizes caused");
    }
    self->signature = NULL;
    self->call.inputs = self->inputs.at;
    self->call.bases = self->bases.at;
    self->call.input_count = self->inputs.count;
    propagate(status);
}

PyObject *record_program(PyObject *module, PyObject *args) {
    const char *name = NULL;
    PyObject *body = NULL, *memory = NULL;
    Py_ssize_t budget = 0;
    recorder *self = PyArg_ParseTuple(args, "sOnO!", &name, &body, &budget, &size_memory_type, &memory)
                         ? (recorder *)PyType_GenericAlloc(&recorder_type, 0)
                         : NULL;
    if (!self)
        return NULL;
    self->body = body;
    self->call = (request){.grad_enabled = true};
    specialization *traced = NULL;
    fg_status status =
        specialization_new(&(recipe){name, run_body, self, default_executor(),
                                     .memory_budget = (size_t)budget, .sizes = {size_memory_of(memory)}},
                           &self->call, &traced);
    EACH (input, self->inputs)
        fg_tensor_release(*input);
    arena_free(&self->lasting);
    Py_DECREF(self);
    return !status ? program_wrap(traced) : PyErr_Occurred() ? NULL : raise_status(status);
}
