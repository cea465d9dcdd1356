/* Python functions as the op `extern`: how compiled code has PyTorch run an op that the table lacks. */
#include "frontend/python/native/native.h"
#include "runtime/externs.h"

typedef struct foreign_function {
    PyObject *callable; /* kept as long as the process, as the entry is */
    int input_count, result_count;
    const char *name, *backward;
} foreign_function;

static PyObject *tensors_on(const fg_array *arrays, int count) {
    PyObject *list = PyList_New(count);
    for (int i = 0; list && i < count; i++) {
        const fg_array *each = &arrays[i];
        fg_shape sizes = shape_to_public(shape_of(each->sizes, each->rank));
        fg_tensor *borrowed = each->count ? fg_tensor_wrap(each->dtype, sizes, NULL, each->data, NULL, NULL)
                                          : fg_tensor_new(each->dtype, sizes, NULL);
        set_entry(&list, i, borrowed ? tensor_to_python(borrowed) : raise_status(last_status()));
        fg_tensor_release(borrowed);
    }
    return list;
}

/* On any thread of the call, none of which holds the GIL. The callable keeps its own errors, but not a
 * KeyboardInterrupt. That comes on the thread that made the call, where it is left for the call to raise. */
static int call_python(void *context, const fg_array *inputs, const fg_array *results) {
    const foreign_function *called = context;
    bool is_caller = PyGILState_GetThisThreadState() != NULL;
    PyGILState_STATE state = PyGILState_Ensure();
    PyObject *given = PyErr_Occurred() ? NULL : tensors_on(inputs, called->input_count);
    PyObject *to_fill = given ? tensors_on(results, called->result_count) : NULL;
    PyObject *answer = to_fill ? PyObject_CallFunctionObjArgs(called->callable, given, to_fill, NULL) : NULL;
    int status = answer != Py_True;
    if (!answer && !is_caller)
        PyErr_WriteUnraisable(called->callable);
    Py_XDECREF(answer);
    Py_XDECREF(to_fill);
    Py_XDECREF(given);
    PyGILState_Release(state);
    return status;
}

static void add_entry(void *context) {
    foreign_function *added = context;
    extern_entry wanted = {added->name, .closure = call_python, .context = added,
                           .backward = added->backward ? extern_find(added->backward) : NULL};
    added->name = extern_add(wanted)->name;
}

static PyObject *name_to_python(void *context) {
    Py_INCREF(((foreign_function *)context)->callable);
    return PyUnicode_FromString(((foreign_function *)context)->name);
}

PyObject *add_foreign(PyObject *module, PyObject *args) {
    foreign_function given = {0};
    if (!PyArg_ParseTuple(args, "sOiiz", &given.name, &given.callable, &given.input_count,
                          &given.result_count, &given.backward))
        return NULL;
    foreign_function *added = PyMem_RawMalloc(sizeof *added);
    if (!added)
        return PyErr_NoMemory();
    *added = given;
    return compute(add_entry, name_to_python, added);
}
