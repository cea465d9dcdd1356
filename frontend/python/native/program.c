/* A traced program as a Python object. It checks a call's tensors against its signature, runs its code
 * without the GIL, and hands back the buffers. Flags, views and history are left to PyTorch's own tensors and
 * tape: _results.py sets them, from the effects that are described here. */
#include "frontend/inspect/inspect.h"
#include "frontend/jit/settings.h"
#include "frontend/python/native/native.h"
#include "runtime/recycle.h"

static PyObject *get_num_threads, *randint, *grad_name;

bool program_begin(PyObject *torch) {
    return (get_num_threads = PyObject_GetAttrString(torch, "get_num_threads")) &&
           (randint = PyObject_GetAttrString(torch, "randint")) &&
           (grad_name = PyUnicode_InternFromString("grad"));
}

static specialization *traced_by(PyObject *self) {
    return ((program_object *)self)->traced;
}

/* Running. */

bool operands_begin(operands *list, int count) {
    *list = (operands){recycle_take_zeroed((size_t)count * sizeof *list->at), count};
    return list->at || raise_status(FG_ERROR_MEMORY);
}

void operands_end(operands *list) {
    for (int i = 0; i < list->count; i++)
        fg_tensor_release(list->at[i]);
    recycle_give(list->at);
}

/* Takes over `number`, which may be NULL. */
static bool read_integer(PyObject *number, int64_t *read) {
    *read = number ? PyLong_AsLongLong(number) : -1;
    Py_XDECREF(number);
    return *read != -1 || !PyErr_Occurred();
}

static bool follow_thread_count(void) {
    int64_t count = 0;
    if (!read_integer(PyObject_CallNoArgs(get_num_threads), &count))
        return false;
    if (count != fg_threads())
        fg_set_threads((int)count);
    return true;
}

/* Each call's seed comes from PyTorch's generator, so torch.manual_seed and saved states work. */
static bool draw_generator(fg_tensor **state) {
    int64_t seed = 0;
    if (!read_integer(PyObject_CallFunction(randint, "L()", (long long)INT64_MAX), &seed))
        return false;
    *state = fg_tensor_new(FG_I64, FG_SHAPE(2), &(generator){.seed = (uint64_t)seed});
    return *state || raise_status(FG_ERROR_MEMORY);
}

static fg_status allocate_and_run(const variant *chosen, fg_tensor **tensors) {
    fg_status status = variant_allocate(chosen, tensors);
    return status ? status : variant_run(chosen, tensors);
}

static PyObject *tensors_to_python(fg_tensor *const *tensors, int count) {
    PyObject *list = PyList_New(count);
    for (int i = 0; list && i < count; i++)
        set_entry(&list, i, tensor_to_python(tensors[i]));
    return list;
}

static PyObject *run_forward(specialization *traced, operands *list) {
    const program *p = traced->program;
    if (!follow_thread_count() || (p->generator >= 0 && !draw_generator(&list->at[p->generator])))
        return NULL;
    const variant *chosen = NULL;
    PyThreadState *paused = PyEval_SaveThread();
    fg_status status =
        specialization_variant(traced, VARIANT_FORWARD, false, (derivative_request){0}, &chosen);
    status = status ? status : allocate_and_run(chosen, list->at);
    PyEval_RestoreThread(paused);
    return status ? raise_status(status)
                  : tensors_to_python(list->at + p->input_count, p->forward->results.count);
}

bool gather_inputs(PyObject *given, fg_tensor **inputs) {
    PyObject **objects = PySequence_Fast_ITEMS(given);
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(given); i++) {
        Py_ssize_t first = 0;
        while (objects[first] != objects[i])
            first++;
        bool repeats = first < i && !PyLong_Check(objects[i]) && !PyFloat_Check(objects[i]);
        if (!(inputs[i] = repeats ? fg_tensor_retain(inputs[first]) : tensor_from_python(objects[i])))
            return false;
    }
    return true;
}

/* Old gradients go before the new ones are made, so that both can have the same memory. */
static bool clear_grads(PyObject *given, PyObject *positions) {
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(positions); i++) {
        PyObject *owner = PyTuple_GetItem(given, PyLong_AsSsize_t(PyTuple_GET_ITEM(positions, i)));
        if (!owner || PyObject_SetAttr(owner, grad_name, Py_None) < 0)
            return false;
    }
    return true;
}

/* Only a program that writes to overlapping inputs needs their bases. The caller gives back the array. */
static bool gather_bases(const signature *known, PyObject *given, const void ***bases) {
    if (!known->has_overlaps)
        return true;
    if (!(*bases = recycle_take((size_t)known->input_count * sizeof **bases)))
        return raise_status(FG_ERROR_MEMORY);
    for (int i = 0; i < known->input_count; i++)
        if (!((*bases)[i] = base_from_python(PyTuple_GET_ITEM(given, i))))
            return false;
    return true;
}

static PyObject *program_run(PyObject *self, PyObject *const *args, Py_ssize_t count) {
    specialization *traced = traced_by(self);
    signature *known = &traced->signature;
    if (count != 2 || !PyTuple_Check(args[0]) || !PyTuple_Check(args[1]) ||
        PyTuple_GET_SIZE(args[0]) != known->input_count)
        return PyErr_Format(PyExc_TypeError, "run takes a tuple of %d inputs, and one of positions",
                            known->input_count);
    operands list;
    if (!operands_begin(&list, traced->program->input_count + traced->program->forward->results.count))
        return NULL;
    const void **bases = NULL;
    bool gathered = gather_inputs(args[0], list.at) && gather_bases(known, args[0], &bases);
    request call = {list.at, known->input_count, .grad_enabled = true, .bases = bases};
    mismatch why;
    PyObject *answer = NULL;
    if (gathered && !signature_match(known, &call, &why))
        answer = PyUnicode_FromFormat("%s", why.at);
    else if (gathered && clear_grads(args[0], args[1]))
        answer = run_forward(traced, &list);
    recycle_give(bases);
    operands_end(&list);
    return answer;
}

static bool is_laid_out_as(const fg_tensor *tensor, const parameter *expected) {
    bool same = tensor_has_type(tensor, expected->value->dtype, &expected->value->shape);
    for (int i = 0; same && tensor->span && i < tensor->shape.rank; i++)
        same = tensor->shape.at[i] == 1 || tensor->strides.at[i] == expected->strides.at[i];
    return same;
}

static bool gather_saved(const trace *backward, PyObject *given, fg_tensor **tensors) {
    if (PyList_GET_SIZE(given) != backward->parameters.count)
        return PyErr_Format(PyExc_TypeError, "backward takes %d tensors", backward->parameters.count);
    for (int i = 0; i < backward->parameters.count; i++) {
        if (!(tensors[i] = tensor_from_python(PyList_GET_ITEM(given, i))))
            return false;
        if (!is_laid_out_as(tensors[i], &backward->parameters.at[i]))
            return PyErr_Format(
                PyExc_RuntimeError,
                "a tensor that backward needs has changed its shape, dtype or strides; it is now %s",
                TYPE_OF(tensors[i]));
    }
    return true;
}

static PyObject *run_backward(const specialization *traced, const variant *chosen, fg_tensor **tensors) {
    PyThreadState *paused = PyEval_SaveThread();
    fg_status status = allocate_and_run(chosen, tensors);
    PyEval_RestoreThread(paused);
    if (status)
        return raise_status(status);
    fg_tensor **next = tensors + chosen->derived.trace->parameters.count;
    PyObject *gradients = PyList_New(traced->program->slot_count);
    for (int slot = 0; gradients && slot < traced->program->slot_count; slot++)
        set_entry(&gradients, slot,
                  chosen->derived.reached[slot] ? tensor_to_python(*next++) : Py_NewRef(Py_None));
    return gradients;
}

derivative_request request_from_python(PyObject *given) {
    PyObject *present = PyTuple_GET_ITEM(given, 0), *stops = PyTuple_GET_ITEM(given, 1);
    return (derivative_request){(const bool *)PyBytes_AS_STRING(present),
                                stops == Py_None ? NULL : (const bool *)PyBytes_AS_STRING(stops),
                                PyTuple_GET_ITEM(given, 2) == Py_True};
}

static PyObject *program_backward_method(PyObject *self, PyObject *args) {
    specialization *traced = traced_by(self);
    PyObject *wanted = NULL, *given = NULL;
    if (!PyArg_ParseTuple(args, "O!O!", &PyTuple_Type, &wanted, &PyList_Type, &given) ||
        !follow_thread_count())
        return NULL;
    const variant *chosen = NULL;
    PyThreadState *paused = PyEval_SaveThread();
    fg_status status =
        specialization_variant(traced, VARIANT_BACKWARD, false, request_from_python(wanted), &chosen);
    PyEval_RestoreThread(paused);
    if (status)
        return raise_status(status);

    const trace *backward = chosen->derived.trace;
    operands list;
    if (!operands_begin(&list, backward->parameters.count + backward->results.count))
        return NULL;
    PyObject *gradients =
        gather_saved(backward, given, list.at) ? run_backward(traced, chosen, list.at) : NULL;
    operands_end(&list);
    return gradients;
}

/* Describing. */

static PyObject *truth(bool flag) {
    return flag ? Py_True : Py_False;
}

static PyObject *effect_to_python(const specialization *traced, int slot) {
    const effect *e = &traced->program->effects[slot];
    return Py_BuildValue("iOOOOOiiiONNL", e->same_as, truth(e->requires_grad), truth(e->new_history),
                         truth(e->released), truth(e->takes_gradient), truth(e->written), e->input, e->buffer,
                         e->base, truth(traced->is_whole_buffer[slot]), shape_to_python(&e->sizes),
                         shape_to_python(&e->strides), (long long)e->offset);
}

static PyObject *saved_to_python(const specialization *traced, int index) {
    saved_tensor kept = traced->program->saved.at[index];
    return Py_BuildValue("ii", kept.slot, kept.buffer);
}

static PyObject *source_to_python(const specialization *traced, int index) {
    saved_tensor kept = traced->program->sources.at[index];
    return Py_BuildValue("ii", kept.slot, kept.buffer);
}

static PyObject *list_of(const specialization *traced, int count,
                         PyObject *(*item_at)(const specialization *traced, int index)) {
    PyObject *list = PyList_New(count);
    for (int i = 0; list && i < count; i++)
        set_entry(&list, i, item_at(traced, i));
    return list;
}

static PyObject *program_describe(PyObject *self, PyObject *unused) {
    const specialization *traced = traced_by(self);
    const program *p = traced->program;
    return Py_BuildValue("iNNN", p->input_count, list_of(traced, p->slot_count, effect_to_python),
                         list_of(traced, p->saved.count, saved_to_python),
                         list_of(traced, p->sources.count, source_to_python));
}

typedef struct inspection {
    const trace *captured;
    const char *stage, *text;
    int backward;
} inspection;

static void inspect_stage(void *context) {
    inspection *job = context;
    job->text =
        inspect_trace(job->captured, (fg_inspect_options){.stage = job->stage, .backward = job->backward});
}

static PyObject *inspection_to_python(void *context) {
    return PyUnicode_FromString(((inspection *)context)->text);
}

static PyObject *program_inspect(PyObject *self, PyObject *args) {
    inspection job = {traced_by(self)->signature.trace};
    return PyArg_ParseTuple(args, "sp", &job.stage, &job.backward)
               ? compute(inspect_stage, inspection_to_python, &job)
               : NULL;
}

/* The object. */

PyObject *program_wrap(specialization *traced) {
    program_object *made = PyObject_New(program_object, &program_type);
    if (made)
        made->traced = traced;
    else
        specialization_release(traced);
    return (PyObject *)made;
}

static void program_free(PyObject *self) {
    specialization_release(traced_by(self));
    recycle_trim();
    Py_TYPE(self)->tp_free(self);
}

PyTypeObject program_type = {
    .ob_base = {PyObject_HEAD_INIT(NULL) 0},
    .tp_name = "fulgurite._native.Program",
    .tp_basicsize = sizeof(program_object),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_dealloc = program_free,
    .tp_methods = (PyMethodDef[]){{"run", (PyCFunction)(void (*)(void))program_run, METH_FASTCALL},
                                  {"export", program_export, METH_VARARGS},
                                  {"backward", program_backward_method, METH_VARARGS},
                                  {"describe", program_describe, METH_NOARGS},
                                  {"inspect", program_inspect, METH_VARARGS},
                                  {0}},
};
