/* Guards: a flat list of steps that walks from a call's arguments and a function's surroundings to all that
 * a trace depends on. Each step reads one object from an earlier one, and checks it. The objects that the
 * steps found are the call's result, and among them are its tensors. */
#include "frontend/python/native/native.h"

typedef enum reading { CONSTANT, ITEM, ATTRIBUTE, CALL_WITH, CALL_ALONE } reading;
typedef enum checking { ANYTHING, EQUAL, OF_TYPE, OF_LENGTH, SAME_AS, NUMBER } checking;

enum { GIVEN_OBJECTS = 2 }; /* the arguments, and the keyword arguments */

typedef struct step {
    int read, check;
    Py_ssize_t source;        /* the object to read from */
    Py_ssize_t number;        /* a length, or the object to be the same as */
    PyObject *key, *expected; /* borrowed from `rows` */
} step;

typedef struct guards {
    PyVarObject ob_base;
    PyObject *rows;
    step steps[];
} guards;

static PyObject *missing; /* what a step finds where there is nothing */

static PyObject *item_of(PyObject *container, PyObject *key) {
    if (PyDict_Check(container)) // not by __getitem__, which a defaultdict would answer by growing
        return Py_XNewRef(PyDict_GetItemWithError(container, key));
    return PyObject_GetItem(container, key);
}

static PyObject *find(const step *s, PyObject *source) {
    switch ((reading)s->read) {
    case CONSTANT: break;
    case ITEM: return item_of(source, s->key);
    case ATTRIBUTE:
        return PyType_Check(source) ? PyObject_GetAttr(source, s->key)
                                    : PyObject_GenericGetAttr(source, s->key);
    case CALL_WITH: return PyObject_CallOneArg(s->key, source);
    case CALL_ALONE: return PyObject_CallNoArgs(s->key);
    }
    return Py_NewRef(s->key);
}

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
    case OF_TYPE: return Py_IS_TYPE(found, (PyTypeObject *)s->expected);
    case OF_LENGTH:
        return Py_IS_TYPE(found, (PyTypeObject *)s->expected) && PyObject_Size(found) == s->number;
    case SAME_AS: return found == PyList_GET_ITEM(objects, s->number);
    case NUMBER: return PyLong_Check(found) || PyFloat_Check(found);
    }
    return true;
}

/* An object that cannot be read or compared fails its guard. Only an interruption is passed on. */
static bool forget_error(void) {
    if (PyErr_Occurred() && PyErr_ExceptionMatches(PyExc_Exception))
        PyErr_Clear();
    return !PyErr_Occurred();
}

static PyObject *guards_check(PyObject *self, PyObject *const *given, Py_ssize_t given_count) {
    if (given_count != GIVEN_OBJECTS)
        return PyErr_Format(PyExc_TypeError, "check takes the arguments and the keyword arguments");
    PyObject *objects = PyList_New(GIVEN_OBJECTS + Py_SIZE(self));
    for (int i = 0; objects && i < GIVEN_OBJECTS; i++)
        PyList_SET_ITEM(objects, i, Py_NewRef(given[i]));
    for (Py_ssize_t i = GIVEN_OBJECTS; objects && i < PyList_GET_SIZE(objects); i++) {
        const step *s = &((guards *)self)->steps[i - GIVEN_OBJECTS];
        PyObject *found = find(s, PyList_GET_ITEM(objects, s->source));
        if (!found && forget_error())
            found = Py_NewRef(missing);
        PyList_SET_ITEM(objects, i, found);
        if (!found || !holds(s, found, objects)) {
            Py_DECREF(objects);
            return forget_error() ? PyLong_FromSsize_t(i) : NULL;
        }
    }
    return objects;
}

static bool read_step(PyObject *row, Py_ssize_t position, step *s) {
    if (!PyArg_ParseTuple(row, "inOiOn", &s->read, &s->source, &s->key, &s->check, &s->expected, &s->number))
        return false;
    if ((size_t)s->source < (size_t)position && (s->check != SAME_AS || (size_t)s->number < (size_t)position))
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
        if (!read_step(PyTuple_GET_ITEM(rows, i), GIVEN_OBJECTS + i, &made->steps[i]))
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
             PyModule_AddIntMacro(module, CALL_WITH) || PyModule_AddIntMacro(module, CALL_ALONE) ||
             PyModule_AddIntMacro(module, ANYTHING) || PyModule_AddIntMacro(module, EQUAL) ||
             PyModule_AddIntMacro(module, OF_TYPE) || PyModule_AddIntMacro(module, OF_LENGTH) ||
             PyModule_AddIntMacro(module, SAME_AS) || PyModule_AddIntMacro(module, NUMBER));
}
