/* The module itself, and how the library's failures become exceptions. */
#include "frontend/python/native/native.h"

#include "frontend/python/native/frames.h"
#include "fulgurite/inspect.h"
#include "trace/schema.h"

PyObject *trace_error;
static PyObject *linalg_error, *check_error;

static PyObject *exception_for(fg_status status) {
    switch (status) {
    case FG_ERROR_FILE: return PyExc_OSError;
    case FG_ERROR_MEMORY: return PyExc_MemoryError;
    case FG_ERROR_INDEX: return PyExc_IndexError;
    case FG_ERROR_LINALG: return linalg_error;
    case FG_ERROR_CHECK: return check_error;
    case FG_ERROR_LIMIT:
    case FG_ERROR_UNSUPPORTED: return trace_error;
    default: return PyExc_RuntimeError;
    }
}

PyObject *raise_status(fg_status status) {
    return PyErr_Format(exception_for(status), "%s", fg_last_error());
}

PyObject *compute(void (*body)(void *context), PyObject *(*convert)(void *context), void *context) {
    arena scratch = {0};
    fg_status status = protect_trace(&scratch, body, context);

    PyObject *answer = status ? raise_status(status) : convert(context);
    arena_free(&scratch);
    return answer;
}

void set_entry(PyObject **list, int index, PyObject *item) {
    if (item)
        PyList_SET_ITEM(*list, index, item);
    else
        Py_CLEAR(*list);
}

PyObject *shape_to_python(const shape *sizes) {
    PyObject *list = PyList_New(sizes->rank);
    for (int i = 0; list && i < sizes->rank; i++)
        set_entry(&list, i, PyLong_FromLongLong(sizes->at[i]));
    return list;
}

static const char *public_op_name(int index) {
    return index >= op_count() ? NULL : op_at(index)->flags & OP_INTERNAL ? "" : op_at(index)->name;
}

/* Adds a list of the names that are not empty, up to the first NULL. */
static bool add_names(PyObject *module, const char *attribute, const char *(*name_at)(int index)) {
    PyObject *names = PyList_New(0);
    for (int i = 0; names && name_at(i); i++) {
        PyObject *name = PyUnicode_FromString(name_at(i));
        if (!name || (*name_at(i) && PyList_Append(names, name) < 0))
            Py_CLEAR(names);
        Py_XDECREF(name);
    }
    bool added = PyModule_AddObjectRef(module, attribute, names) == 0;
    Py_XDECREF(names);
    return added;
}

static bool meet_torch(void) {
    PyObject *torch = PyImport_ImportModule("torch");
    PyObject *tensor_type = torch ? PyObject_GetAttrString(torch, "Tensor") : NULL;
    PyObject *linalg = tensor_type ? PyObject_GetAttrString(torch, "linalg") : NULL;
    linalg_error = linalg ? PyObject_GetAttrString(linalg, "LinAlgError") : NULL;
    bool met = linalg_error && exchange_begin(tensor_type) && program_begin(torch);
    Py_XDECREF(linalg);
    Py_XDECREF(tensor_type);
    Py_XDECREF(torch);
    return met;
}

/* PyTorch's assertions raise a RuntimeError and its distributions a ValueError, and both become checks. */
static bool add_check_error(PyObject *module) {
    PyObject *bases = PyTuple_Pack(2, PyExc_RuntimeError, PyExc_ValueError);
    check_error = bases ? PyErr_NewException("fulgurite._native.CheckError", bases, NULL) : NULL;
    Py_XDECREF(bases);
    return PyModule_AddObjectRef(module, "CheckError", check_error) == 0;
}

static bool fill(PyObject *module) {
    trace_error = PyErr_NewExceptionWithDoc("fulgurite.TraceError", "Valid PyTorch that cannot be compiled.",
                                            PyExc_RuntimeError, NULL);
    return PyModule_AddObjectRef(module, "TraceError", trace_error) == 0 && add_check_error(module) &&
           meet_torch() && guards_begin(module) && !PyModule_AddType(module, &guards_type) &&
           !PyModule_AddType(module, &recorder_type) && !PyModule_AddType(module, &program_type) &&
           !PyModule_AddType(module, &size_memory_type) && !PyModule_AddIntMacro(module, NAME_NOTHING) &&
           !PyModule_AddIntMacro(module, NAME_WHAT_CHANGES) &&
           !PyModule_AddIntMacro(module, NAME_FOR_LIBRARY) && !PyModule_AddIntMacro(module, UNBOUNDED) &&
           !PyModule_AddIntMacro(module, SIZE_MARK) && (op_table_load() == FG_OK || PyErr_NoMemory()) &&
           add_names(module, "OPS", public_op_name) && add_names(module, "STAGES", fg_stage_name) &&
           !PyModule_AddIntMacro(module, ARG_TENSOR) && !PyModule_AddIntMacro(module, ARG_DTYPE) &&
           !PyModule_AddIntMacro(module, ARG_TRACE) &&
           !PyModule_AddStringConstant(module, "VERSION", FULGURITE_VERSION);
}

PyMODINIT_FUNC PyInit__native(void) {
    static PyMethodDef functions[] = {{"record", record_program, METH_VARARGS},
                                      {"find", guards_find, METH_VARARGS},
                                      {"layout_at", layout_at, METH_VARARGS},
                                      {"operands", frame_operands, METH_VARARGS},
                                      {"swap_operand", frame_swap_operand, METH_VARARGS},
                                      {"add_foreign", add_foreign, METH_VARARGS},
                                      {"variable", frame_variable, METH_VARARGS},
                                      {"function", frame_function, METH_VARARGS},
                                      {"is_running", frame_is_running, METH_VARARGS},
                                      {0}};
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "fulgurite._native", NULL, -1, functions};
    PyObject *module = PyModule_Create(&definition);
    if (module && !fill(module))
        Py_CLEAR(module);
    return module;
}
