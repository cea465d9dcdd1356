/* A traced program as a Python object. It checks a call's tensors against its signature, runs its code
 * without the GIL, and hands back the buffers. Flags, views and history are left to PyTorch's own tensors and
 * tape: _autograd/ sets them, from the effects that describe.c gives it. */
#include "frontend/jit/settings.h"
#include "frontend/python/native/native.h"

#include "frontend/python/native/addresses.h"
#include "runtime/cores.h"
#include "runtime/recycle.h"

static PyObject *get_num_threads, *randint, *grad_name;
static int most_threads; /* PyTorch's count takes no notice of a container's quota */

bool program_begin(PyObject *torch) {
    most_threads = quota_in_cores("");
    return (get_num_threads = PyObject_GetAttrString(torch, "get_num_threads")) &&
           (randint = PyObject_GetAttrString(torch, "randint")) &&
           (grad_name = PyUnicode_InternFromString("grad"));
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
    count = min_i64(count, most_threads);
    if (count != fg_threads())
        fg_set_threads((int)count);
    return true;
}

bool generator_from_seed(int64_t seed, fg_tensor **state) {
    *state = fg_tensor_new(FG_I64, FG_SHAPE(2), &(generator){.seed = (uint64_t)seed});
    return *state || raise_status(FG_ERROR_MEMORY);
}

/* Each call's seed comes from PyTorch's generator, so torch.manual_seed and saved states work. */
static bool draw_generator(fg_tensor **state) {
    int64_t seed = 0;
    return read_integer(PyObject_CallFunction(randint, "L()", (long long)INT64_MAX), &seed) &&
           generator_from_seed(seed, state);
}

/* NULL is a failure. */
static const variant *compiled_variant(specialization *traced, variant_kind kind, derivative_request wanted,
                                       const int64_t *sizes) {
    const variant *chosen = variant_if_compiled(traced, kind, false, wanted, sizes);
    if (chosen)
        return chosen;
    PyThreadState *paused = PyEval_SaveThread();
    fg_status status = specialization_variant(traced, kind, false, wanted, sizes, &chosen);
    PyEval_RestoreThread(paused);
    if (!status)
        return chosen;
    (void)raise_status(status);
    return NULL;
}

static PyObject *allocate_at(PyObject *allocator, const result *buffer, const int64_t *sizes) {
    return PyObject_CallFunction(allocator, "NN",
                                 shape_to_python((shape[]){shape_at(buffer->value->shape, sizes)}),
                                 shape_to_python((shape[]){strides_at(buffer->strides, sizes)}));
}

/* Has PyTorch make some of the buffers. They go in `objects`, and their memory in `buffers`. */
static bool allocate_in_python(PyObject *allocators, const variant *chosen, const int64_t *sizes,
                               PyObject *objects, fg_tensor **buffers) {
    PyObject *key = NULL, *allocator = NULL;
    for (Py_ssize_t position = 0; PyDict_Next(allocators, &position, &key, &allocator);) {
        Py_ssize_t index = PyLong_AsSsize_t(key);
        const result *buffer = &chosen->derived.trace->results.at[index];
        if (chosen->rooms && shape_has_names(buffer->value->shape)) // its shape may not be known yet
            continue;
        PyObject *made = sizes ? allocate_at(allocator, buffer, sizes) : PyObject_CallNoArgs(allocator);

        if (!made || PyList_SetItem(objects, index, made) < 0 || !(buffers[index] = memory_from_python(made)))
            return false;
    }
    return true;
}

static PyObject *run_forward(specialization *traced, PyObject *allocators, operands *list, int64_t *sizes) {
    const program *p = traced->program;
    if (sizes)
        steadiness_note_call(&traced->calls, sizes_of(traced), sizes);

    if (!follow_thread_count() || (p->generator >= 0 && !draw_generator(&list->at[p->generator])))
        return NULL;
    fg_tensor **buffers = list->at + p->input_count;
    const variant *chosen = compiled_variant(traced, VARIANT_FORWARD, (derivative_request){0}, sizes);
    PyObject *objects = chosen ? PyList_New(p->forward->results.count + !!sizes) : NULL;
    if (!objects)
        return NULL;
    PyObject_GC_UnTrack(objects); // other threads must not find a list with empty entries
    bool has_run = allocate_in_python(allocators, chosen, sizes, objects, buffers) &&
                   run_without_gil(chosen, list->at, sizes);

    PyObject_GC_Track(objects);
    if (!has_run)
        Py_CLEAR(objects);
    for (int i = 0; objects && i < p->forward->results.count; i++)
        if (!PyList_GET_ITEM(objects, i))
            set_entry(&objects, i, tensor_to_python(buffers[i]));
    if (objects && sizes)
        set_entry(&objects, p->forward->results.count, sizes_to_python(traced, sizes));

    return objects;
}

bool gather_inputs(PyObject *given, fg_tensor **inputs) {
    PyObject **objects = PySequence_Fast_ITEMS(given);
    address_set met = address_set_for((size_t)PyTuple_GET_SIZE(given));
    bool is_well = met.entries || raise_status(FG_ERROR_MEMORY);
    for (Py_ssize_t i = 0; is_well && i < PyTuple_GET_SIZE(given); i++) {
        Py_ssize_t first = add_if_new(&met, objects[i]) ? i : 0;
        while (objects[first] != objects[i])
            first++;
        bool repeats = first < i && !is_python_number(objects[i]);
        inputs[i] = repeats ? fg_tensor_retain(inputs[first]) : tensor_from_python(objects[i]);
        is_well = inputs[i] != NULL;
    }
    recycle_give((void *)met.entries);
    return is_well;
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

/* None if the inputs fit, which are then in `list`; else a string that says why not. */
static PyObject *bind_inputs(signature *known, PyObject *given, operands *list) {
    if (!PyTuple_Check(given) || PyTuple_GET_SIZE(given) != known->input_count)
        return PyErr_Format(PyExc_TypeError, "the inputs must be a tuple of %d", known->input_count);
    for (int i = 0; i < known->input_count; i++) {
        int negated = is_negated(PyTuple_GET_ITEM(given, i), known->trace->parameters.at[i].value->dtype);
        if (negated)
            return negated < 0 ? NULL
                               : PyUnicode_FromFormat("`%s` now has its sign as a flag",
                                                      known->trace->parameters.at[i].value->name);
    }
    const void **bases = NULL;
    bool gathered = gather_inputs(given, list->at) && gather_bases(known, given, &bases);
    request call = {list->at, known->input_count, .grad_enabled = true, .bases = bases};
    mismatch why;
    bool fits = gathered && signature_match(known, &call, &why);
    recycle_give(bases);
    return fits ? Py_NewRef(Py_None) : gathered ? PyUnicode_FromFormat("%s", why.at) : NULL;
}

static PyObject *program_run(PyObject *self, PyObject *const *args, Py_ssize_t count) {
    specialization *traced = traced_by(self);
    if (count != 3 || !PyDict_Check(args[0]) || !PyTuple_Check(args[2]))
        return PyErr_Format(PyExc_TypeError, "run takes the allocators, the inputs and a tuple of positions");
    operands list;
    if (!operands_begin(&list, traced->program->input_count + traced->program->forward->results.count))
        return NULL;
    PyObject *answer = bind_inputs(&traced->signature, args[1], &list);
    if (answer == Py_None) {
        int64_t room[MAX_NAMED_SIZES], *sizes = NULL; // another thread may match the signature next
        if (sizes_of(traced))
            sizes = memcpy(room, traced->signature.sizes, (size_t)sizes_of(traced)->count * sizeof *room);
        Py_SETREF(answer, clear_grads(args[1], args[2]) ? run_forward(traced, args[0], &list, sizes) : NULL);
    }
    operands_end(&list);
    return answer;
}

static PyObject *program_fits(PyObject *self, PyObject *given) {
    operands list;
    if (!operands_begin(&list, traced_by(self)->program->input_count))
        return NULL;
    PyObject *answer = bind_inputs(&traced_by(self)->signature, given, &list);
    if (answer)
        Py_SETREF(answer, PyBool_FromLong(answer == Py_None));
    operands_end(&list);
    return answer;
}

static bool has_strides(const fg_tensor *tensor, const shape *strides) {
    bool same = true;
    for (int i = 0; same && tensor->span && i < tensor->shape.rank; i++)
        same = tensor->shape.at[i] == 1 || tensor->strides.at[i] == strides->at[i];
    return same;
}

/* None if all is there; or the place of a tensor with other strides, and the layout that it must be given. */
static PyObject *gather_saved(const variant *chosen, PyObject *given, fg_tensor **tensors,
                              const int64_t *numbers) {
    const trace *backward = chosen->derived.trace;
    if (PyList_GET_SIZE(given) != backward->parameters.count)
        return PyErr_Format(PyExc_TypeError, "backward takes %d tensors", backward->parameters.count);
    for (int i = 0; i < backward->parameters.count; i++) {
        const parameter *expected = &backward->parameters.at[i];
        if (!chosen->reads[i])
            continue;
        if (PyList_GET_ITEM(given, i) == Py_None)
            return PyErr_Format(PyExc_TypeError, "backward reads tensor %d", i);
        if (!(tensors[i] = memory_from_python(PyList_GET_ITEM(given, i))))
            return NULL;
        shape sizes = shape_at(expected->value->shape, numbers),
              strides = strides_at(expected->strides, numbers);
        if (!tensor_has_type(tensors[i], expected->value->dtype, &sizes))
            return PyErr_Format(PyExc_RuntimeError,
                                "a tensor that backward needs has changed its shape or dtype; it is now %s",
                                TYPE_OF(tensors[i]));
        if (!has_strides(tensors[i], &strides))
            return Py_BuildValue("iN", i, shape_to_python(&strides));
    }
    return Py_NewRef(Py_None);
}

static PyObject *run_backward(const specialization *traced, const variant *chosen, fg_tensor **tensors,
                              int64_t *sizes) {
    if (!run_without_gil(chosen, tensors, sizes))
        return NULL;
    fg_tensor **next = tensors + chosen->derived.trace->parameters.count;
    PyObject *gradients = PyList_New(traced->program->slot_count);
    for (int slot = 0; gradients && slot < traced->program->slot_count; slot++)
        set_entry(&gradients, slot,
                  chosen->derived.reached[slot] ? tensor_to_python(*next++) : Py_NewRef(Py_None));
    return gradients;
}

static const bool *flags_at(PyObject *tuple, int index) {
    PyObject *flags = PyTuple_GET_ITEM(tuple, index);
    return flags == Py_None ? NULL : (const bool *)PyBytes_AS_STRING(flags);
}

derivative_request request_from_python(PyObject *given) {
    return (derivative_request){flags_at(given, 0), flags_at(given, 1), PyTuple_GET_ITEM(given, 2) == Py_True,
                                flags_at(given, 3), .follows_layouts = true};
}

static PyObject *program_backward_method(PyObject *self, PyObject *args) {
    specialization *traced = traced_by(self);
    PyObject *wanted = NULL, *numbers = NULL, *given = NULL;
    if (!PyArg_ParseTuple(args, "O!OO!", &PyTuple_Type, &wanted, &numbers, &PyList_Type, &given) ||
        !follow_thread_count())
        return NULL;
    int64_t room[MAX_NAMED_SIZES], *sizes = sizes_from_python(numbers, room);
    const variant *chosen = compiled_variant(traced, VARIANT_BACKWARD, request_from_python(wanted), sizes);
    if (!chosen)
        return NULL;

    const trace *backward = chosen->derived.trace;
    operands list;
    if (!operands_begin(&list, backward->parameters.count + backward->results.count))
        return NULL;
    PyObject *gradients = gather_saved(chosen, given, list.at, sizes);
    if (gradients == Py_None)
        Py_SETREF(gradients, run_backward(traced, chosen, list.at, sizes));
    operands_end(&list);
    return gradients;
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
                                  {"fits", program_fits, METH_O},
                                  {"lineages", program_lineages_method, METH_NOARGS},
                                  {"reads", program_reads, METH_VARARGS},
                                  {"inspect", program_inspect, METH_VARARGS},
                                  {0}},
};
