/* Guards: a flat list of steps that walks from a call's arguments and a function's surroundings to all that
 * a trace depends on. Each step reads one object from an earlier one, and checks it. The objects that the
 * steps found are the call's result, and among them are its tensors. */
#include "frontend/python/native/native.h"

#include "frontend/python/native/addresses.h"
#include "runtime/recycle.h"

/* _native.pyi says what each of these does. */
typedef enum reading {
    CONSTANT,
    ITEM,
    ATTRIBUTE,
    INHERITED,
    ITEM_COUNT,
    REFERENT,
    CALL_WITH,
    CALL_ALONE
} reading;
typedef enum checking { ANYTHING, EQUAL, IDENTICAL, OF_TYPE, SAME_AS, NUMBER } checking;

enum { GIVEN_OBJECTS = 2 }; /* the arguments, and the keyword arguments */

typedef struct step {
    int read, check;
    int is_distinct;          /* no other step that has this set may find the same object */
    Py_ssize_t source;        /* the object to read from */
    Py_ssize_t same_as;       /* for SAME_AS */
    PyObject *key, *expected; /* borrowed from `rows` */
} step;

typedef struct guards {
    PyVarObject ob_base;
    PyObject *rows;
    size_t distinct_count;
    step steps[];
} guards;

static PyObject *missing; /* what a step finds where there is nothing */

/* Reading. None of this runs a subclass's own methods: the trace has seen what those read in turn. */

static PyObject *item_of(PyObject *container, PyObject *key) {
    if (PyDict_Check(container))
        return Py_XNewRef(PyDict_GetItemWithError(container, key));
    if (PyList_Check(container))
        return PyList_Type.tp_as_mapping->mp_subscript(container, key);
    if (PyTuple_Check(container))
        return PyTuple_Type.tp_as_mapping->mp_subscript(container, key);
    return PyObject_GetItem(container, key);
}

static PyObject *length_of(PyObject *container) {
    Py_ssize_t length = PyDict_Check(container)                               ? PyDict_GET_SIZE(container)
                        : PyList_Check(container) || PyTuple_Check(container) ? Py_SIZE(container)
                                                                              : PyObject_Size(container);
    return length < 0 ? NULL : PyLong_FromSsize_t(length);
}

static PyObject *referent_of(PyObject *weak) {
#if PY_VERSION_HEX >= 0x030D0000
    PyObject *referent = NULL;
    return PyWeakref_GetRef(weak, &referent) == 0 ? Py_NewRef(Py_None) : referent;
#else
    return Py_XNewRef(PyWeakref_GetObject(weak));
#endif
}

static PyObject *try_to_find(reading how, PyObject *source, PyObject *key) {
    switch (how) {
    case CONSTANT: break;
    case ITEM: return item_of(source, key);
    case ATTRIBUTE: return PyObject_GenericGetAttr(source, key);
    case INHERITED:
        return PyType_Check(source) ? Py_XNewRef(_PyType_Lookup((PyTypeObject *)source, key)) : NULL;
    case ITEM_COUNT: return length_of(source);
    case REFERENT: return referent_of(source);
    case CALL_WITH: return PyObject_CallOneArg(key, source);
    case CALL_ALONE: return PyObject_CallNoArgs(key);
    }
    return Py_NewRef(key);
}

/* An object that cannot be read or compared fails its guard. Only an interruption is passed on. */
static bool forget_error(void) {
    if (PyErr_Occurred() && PyErr_ExceptionMatches(PyExc_Exception))
        PyErr_Clear();
    return !PyErr_Occurred();
}

static PyObject *find(reading how, PyObject *source, PyObject *key) {
    PyObject *found = try_to_find(how, source, key);
    return found || !forget_error() ? found : Py_NewRef(missing);
}

PyObject *guards_find(PyObject *module, PyObject *args) {
    int how = 0;
    PyObject *source = NULL, *key = NULL;
    return PyArg_ParseTuple(args, "iOO", &how, &source, &key) ? find((reading)how, source, key) : NULL;
}

/* Checking. */

/* 1 is not 1.0 and 0.0 is not -0.0, while a nan is itself. */
static bool is_equal(PyObject *found, PyObject *expected) {
    if (found == expected || !Py_IS_TYPE(found, Py_TYPE(expected)))
        return found == expected;
    if (!PyFloat_Check(found))
        return PyObject_RichCompareBool(found, expected, Py_EQ) > 0;
    double a = PyFloat_AS_DOUBLE(found), b = PyFloat_AS_DOUBLE(expected);
    return a == b ? !signbit(a) == !signbit(b) : isnan(a) && isnan(b);
}

static bool holds(const step *s, PyObject *found, PyObject *objects) {
    switch ((checking)s->check) {
    case ANYTHING: break;
    case EQUAL: return is_equal(found, s->expected);
    case IDENTICAL: return found == s->expected;
    case OF_TYPE: return Py_IS_TYPE(found, (PyTypeObject *)s->expected);
    case SAME_AS: return found == PyList_GET_ITEM(objects, s->same_as);
    case NUMBER: return is_python_number(found);
    }
    return true;
}

/* The position of the first step that fails, or the length of `objects`. */
static Py_ssize_t run_steps(const guards *self, PyObject *objects, address_set *met) {
    Py_ssize_t position = GIVEN_OBJECTS;
    for (; position < PyList_GET_SIZE(objects); position++) {
        const step *s = &self->steps[position - GIVEN_OBJECTS];
        PyObject *found = find((reading)s->read, PyList_GET_ITEM(objects, s->source), s->key);
        PyList_SET_ITEM(objects, position, found);
        if (!found || !holds(s, found, objects) || (s->is_distinct && !add_if_new(met, found)))
            break;
    }
    return position;
}

static PyObject *guards_check(PyObject *self, PyObject *const *given, Py_ssize_t given_count) {
    if (given_count != GIVEN_OBJECTS)
        return PyErr_Format(PyExc_TypeError, "check takes the arguments and the keyword arguments");
    address_set met = address_set_for(((guards *)self)->distinct_count);
    PyObject *objects = met.entries ? PyList_New(GIVEN_OBJECTS + Py_SIZE(self)) : PyErr_NoMemory();
    for (int i = 0; objects && i < GIVEN_OBJECTS; i++)
        PyList_SET_ITEM(objects, i, Py_NewRef(given[i]));
    Py_ssize_t reached = objects ? run_steps((guards *)self, objects, &met) : 0;
    recycle_give((void *)met.entries);
    if (!objects || reached == PyList_GET_SIZE(objects))
        return objects;
    Py_DECREF(objects);
    return forget_error() ? PyLong_FromSsize_t(reached) : NULL;
}

/* The object. */

static bool read_step(PyObject *row, Py_ssize_t position, step *s) {
    if (!PyArg_ParseTuple(row, "inOiOp", &s->read, &s->source, &s->key, &s->check, &s->expected,
                          &s->is_distinct))
        return false;
    s->same_as = s->check == SAME_AS ? PyLong_AsSsize_t(s->expected) : 0;
    if ((size_t)s->source < (size_t)position && (size_t)s->same_as < (size_t)position)
        return true;
    PyErr_SetString(PyExc_ValueError, "a step can use only the objects before it");
    return false;
}

static PyObject *guards_new(PyTypeObject *type, PyObject *args, PyObject *keywords) {
    PyObject *rows = NULL;
    if (!PyArg_ParseTuple(args, "O!", &PyTuple_Type, &rows))
        return NULL;
    guards *made = (guards *)type->tp_alloc(type, PyTuple_GET_SIZE(rows));
    if (made)
        made->rows = Py_NewRef(rows);
    for (Py_ssize_t i = 0; made && i < PyTuple_GET_SIZE(rows); i++)
        if (read_step(PyTuple_GET_ITEM(rows, i), GIVEN_OBJECTS + i, &made->steps[i]))
            made->distinct_count += (size_t)made->steps[i].is_distinct;
        else
            Py_CLEAR(made);
    return (PyObject *)made;
}

static int guards_traverse(PyObject *self, visitproc visit, void *arg) {
    Py_VISIT(((guards *)self)->rows);
    return 0;
}

static void guards_free(PyObject *self) {
    PyObject_GC_UnTrack(self);
    Py_XDECREF(((guards *)self)->rows);
    Py_TYPE(self)->tp_free(self);
}

PyTypeObject guards_type = {
    .ob_base = {PyObject_HEAD_INIT(NULL) 0},
    .tp_name = "fulgurite._native.Guards",
    .tp_basicsize = sizeof(guards),
    .tp_itemsize = sizeof(step),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC,
    .tp_new = guards_new,
    .tp_traverse = guards_traverse,
    .tp_dealloc = guards_free,
    .tp_methods = (PyMethodDef[]){{"check", (PyCFunction)(void (*)(void))guards_check, METH_FASTCALL}, {0}},
};

bool guards_begin(PyObject *module) {
    missing = PyObject_CallNoArgs((PyObject *)&PyBaseObject_Type);
    return !(PyModule_AddObjectRef(module, "MISSING", missing) || PyModule_AddIntMacro(module, CONSTANT) ||
             PyModule_AddIntMacro(module, ITEM) || PyModule_AddIntMacro(module, ATTRIBUTE) ||
             PyModule_AddIntMacro(module, INHERITED) || PyModule_AddIntMacro(module, ITEM_COUNT) ||
             PyModule_AddIntMacro(module, REFERENT) || PyModule_AddIntMacro(module, CALL_WITH) ||
             PyModule_AddIntMacro(module, CALL_ALONE) || PyModule_AddIntMacro(module, ANYTHING) ||
             PyModule_AddIntMacro(module, EQUAL) || PyModule_AddIntMacro(module, IDENTICAL) ||
             PyModule_AddIntMacro(module, OF_TYPE) || PyModule_AddIntMacro(module, SAME_AS) ||
             PyModule_AddIntMacro(module, NUMBER));
}
