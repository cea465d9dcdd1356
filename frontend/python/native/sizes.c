/* Named sizes for Python, which holds each as the int that runtime/size.h makes of it. */
#include "frontend/python/native/native.h"

#include <string.h>

/* What a function remembers of its tensors' sizes: frontend/jit/naming.h. */

typedef struct memory_object {
    PyObject ob_base;
    size_memory known;
} memory_object;

size_memory *size_memory_of(PyObject *object) {
    return &((memory_object *)object)->known;
}

typedef struct job {
    size_memory *known;
    const char *tensor, *name;
    int rank, dim, policy;
    long long at_most;
    bool answer;
} job;

static PyObject *answer_to_python(void *context) {
    return PyBool_FromLong(((job *)context)->answer);
}

static void declare(void *context) {
    const job *work = context;
    naming_declare(work->known, work->tensor, work->dim, work->name, work->at_most);
}

static PyObject *memory_declare(PyObject *self, PyObject *args) {
    job work = {size_memory_of(self)};
    return PyArg_ParseTuple(args, "sisL", &work.tensor, &work.dim, &work.name, &work.at_most)
               ? compute(declare, answer_to_python, &work)
               : NULL;
}

static void expect_change(void *context) {
    const job *work = context;
    naming_expect_change(work->known, work->tensor, work->rank, work->dim, work->at_most);
}

static PyObject *memory_expect_change(PyObject *self, PyObject *args) {
    job work = {size_memory_of(self)};
    return PyArg_ParseTuple(args, "siiL", &work.tensor, &work.rank, &work.dim, &work.at_most)
               ? compute(expect_change, answer_to_python, &work)
               : NULL;
}

static void begin_call(void *context) {
    naming_begin_call(((job *)context)->known, (naming_policy)((job *)context)->policy);
}

static PyObject *memory_begin_call(PyObject *self, PyObject *args) {
    job work = {size_memory_of(self)};
    return PyArg_ParseTuple(args, "i", &work.policy) ? compute(begin_call, answer_to_python, &work) : NULL;
}

static void learn(void *context) {
    ((job *)context)->answer = naming_learn(((job *)context)->known);
}

static PyObject *memory_learn(PyObject *self, PyObject *unused) {
    return compute(learn, answer_to_python, &(job){size_memory_of(self)});
}

static PyObject *memory_blames_inputs(PyObject *self, PyObject *unused) {
    return PyBool_FromLong(naming_blames_inputs(size_memory_of(self)));
}

static PyObject *memory_succeed(PyObject *self, PyObject *unused) {
    naming_succeed(size_memory_of(self));
    return Py_NewRef(Py_None);
}

static void memory_object_free(PyObject *self) {
    naming_end(size_memory_of(self));
    Py_TYPE(self)->tp_free(self);
}

PyTypeObject size_memory_type = {
    .ob_base = {PyObject_HEAD_INIT(NULL) 0},
    .tp_name = "fulgurite._native.SizeMemory",
    .tp_basicsize = sizeof(memory_object),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_new = PyType_GenericNew,
    .tp_dealloc = memory_object_free,
    .tp_methods = (PyMethodDef[]){{"declare", memory_declare, METH_VARARGS},
                                  {"expect_change", memory_expect_change, METH_VARARGS},
                                  {"begin_call", memory_begin_call, METH_VARARGS},
                                  {"learn", memory_learn, METH_NOARGS},
                                  {"blames_inputs", memory_blames_inputs, METH_NOARGS},
                                  {"succeed", memory_succeed, METH_NOARGS},
                                  {0}},
};

/* While tracing. */

int64_t size_answer(const char *question, int64_t a, int64_t b) {
    if (strcmp(question, "<=") == 0)
        return size_at_most(a, b);
    if (strcmp(question, "surely <=") == 0)
        return size_surely_at_most(a, b);
    if (strcmp(question, "==") == 0)
        return size_is(a, b);
    if (strcmp(question, "min") == 0)
        return size_lesser(a, b);
    if (strcmp(question, "max") == 0)
        return size_greater(a, b);
    if (strcmp(question, "typical") == 0)
        return size_typical(a);
    if (strcmp(question, "is measured") == 0)
        return size_is_measured(a);
    return strcmp(question, "fixed") == 0 ? size_fixed(a) : size_operate(a, *question, b);
}

/* In a call. */

PyObject *sizes_to_python(const specialization *traced, const int64_t *sizes) {
    return PyBytes_FromStringAndSize((const char *)sizes,
                                     sizes_of(traced)->count * (Py_ssize_t)sizeof *sizes);
}

int64_t *sizes_from_python(PyObject *given, int64_t room[MAX_NAMED_SIZES]) {
    return given == Py_None ? NULL : memcpy(room, PyBytes_AS_STRING(given), (size_t)PyBytes_GET_SIZE(given));
}

PyObject *layout_at(PyObject *module, PyObject *args) {
    PyObject *lists[2] = {0}, *given = NULL;
    long long offset = 0;
    if (!PyArg_ParseTuple(args, "O!O!LS", &PyList_Type, &lists[0], &PyList_Type, &lists[1], &offset, &given))
        return NULL;
    const int64_t *numbers = sizes_from_python(given, (int64_t[MAX_NAMED_SIZES]){0});
    shape named[2] = {0};
    for (int i = 0; i < LENGTH(named); i++)
        for (; named[i].rank < min_i64(PyList_GET_SIZE(lists[i]), MAX_RANK); named[i].rank++)
            named[i].at[named[i].rank] = PyLong_AsLongLong(PyList_GET_ITEM(lists[i], named[i].rank));
    shape sizes = shape_at(named[0], numbers), strides = strides_at(named[1], numbers);
    return Py_BuildValue("NNL", shape_to_python(&sizes), shape_to_python(&strides),
                         shape_count(sizes) ? (long long)size_at(offset, numbers) : 0);
}
