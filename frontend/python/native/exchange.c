/* Tensors cross to and from PyTorch with no copy, through the table of C functions that DLPack 1.2 lets a
 * tensor type publish. So the module needs neither PyTorch's headers nor its libraries. */
#include "frontend/python/native/native.h"
#include "runtime/recycle.h"
#include "runtime/tape.h"

#include <dlpack/dlpack.h>

/* Debian's header is older than version 1, which added the code for bool and the two layouts below. */
enum { MAJOR_VERSION = 1, CODE_BOOL = 6 };

typedef struct managed {
    uint32_t major, minor;
    void *owner;
    void (*destroy)(struct managed *self);
    uint64_t flags;
    DLTensor tensor;
} managed;

typedef struct exchange_table {
    uint32_t major, minor;
    void *older_table, *allocate, *export_managed;
    int (*import_managed)(managed *tensor, void **object);
    int (*borrow)(void *object, DLTensor *tensor);
} exchange_table;

static const DLDataType data_types[DTYPE_COUNT] = {
    [FG_BOOL] = {CODE_BOOL, 8, 1},  [FG_U8] = {kDLUInt, 8, 1},      [FG_I8] = {kDLInt, 8, 1},
    [FG_I32] = {kDLInt, 32, 1},     [FG_I64] = {kDLInt, 64, 1},     [FG_F16] = {kDLFloat, 16, 1},
    [FG_BF16] = {kDLBfloat, 16, 1}, [FG_F32] = {kDLFloat, 32, 1},   [FG_F64] = {kDLFloat, 64, 1},
    [FG_I16] = {kDLInt, 16, 1},     [FG_C64] = {kDLComplex, 64, 1}, [FG_C128] = {kDLComplex, 128, 1},
};

static const exchange_table *exchange;
static PyObject *requires_grad_name, *is_leaf_name, *is_neg_name, *is_conj_name;
static PyTypeObject *tensor_class;

/* The history of every tensor that is no leaf. The real one is PyTorch's, so nothing walks or frees it. */
static tape_node foreign_history = {.name = "torch", .references = 1};

bool exchange_begin(PyObject *tensor_type) {
    PyObject *capsule = PyObject_GetAttrString(tensor_type, "__dlpack_c_exchange_api__");
    exchange = capsule ? PyCapsule_GetPointer(capsule, "dlpack_exchange_api") : NULL;
    Py_XDECREF(capsule);
    if (!exchange || exchange->major != MAJOR_VERSION || !exchange->borrow) {
        PyErr_SetString(PyExc_ImportError, "fulgurite needs PyTorch 2.13 or later, for DLPack's C exchange");
        return false;
    }
    tensor_class = (PyTypeObject *)Py_NewRef(tensor_type);
    return (is_neg_name = PyUnicode_InternFromString("is_neg")) &&
           (is_conj_name = PyUnicode_InternFromString("is_conj")) &&
           (requires_grad_name = PyUnicode_InternFromString("requires_grad")) &&
           (is_leaf_name = PyUnicode_InternFromString("is_leaf"));
}

static fg_tensor *checked(fg_tensor *made) {
    if (!made)
        (void)raise_status(last_status());
    return made;
}

static fg_tensor *wrap(const DLTensor *given) {
    int dtype = DTYPE_COUNT - 1;
    while (dtype >= 0 && memcmp(&data_types[dtype], &given->dtype, sizeof given->dtype) != 0)
        dtype--;
    if (dtype < 0 || given->device.device_type != kDLCPU || given->ndim > MAX_RANK) {
        PyErr_Format(trace_error, "a tensor must be on the CPU, with a supported dtype and at most %d dims",
                     MAX_RANK);
        return NULL;
    }
    fg_shape sizes = shape_to_public(shape_of(given->shape, given->ndim));
    char *data = given->data ? (char *)given->data + given->byte_offset : NULL;

    /* Weights that are mapped from a file may start at any byte. PyTorch computes on them where they are, and
     * so can generated code, since no instruction that it uses on a tensor needs alignment. */
    char *aligned = data - (uintptr_t)data % (uintptr_t)dtype_size((fg_dtype)dtype);
    fg_tensor *made = checked(fg_tensor_wrap((fg_dtype)dtype, sizes, given->strides, aligned, NULL, NULL));
    if (made && data)
        made->data = data;
    return made;
}

bool is_python_number(PyObject *given) {
    return PyLong_Check(given) || PyFloat_Check(given) ||
           (!PyObject_TypeCheck(given, tensor_class) && PyNumber_Check(given) && !PySequence_Check(given));
}

static int ask(PyObject *tensor, PyObject *method) {
    PyObject *answer = PyObject_CallMethodNoArgs(tensor, method);
    int truth = answer ? answer == Py_True : -1;
    Py_XDECREF(answer);
    return truth;
}

int is_negated(PyObject *given, fg_dtype dtype) {
    if (is_python_number(given))
        return 0;
    int negated = ask(given, is_neg_name);
    return negated || !dtype_is_complex(dtype) ? negated : ask(given, is_conj_name);
}

fg_tensor *memory_from_python(PyObject *tensor) {
    DLTensor borrowed;
    return exchange->borrow(tensor, &borrowed) == 0 ? wrap(&borrowed) : NULL;
}

/* 1, 0, or -1 on failure. */
static int read_flag(PyObject *tensor, PyObject *name) {
    PyObject *answer = PyObject_GetAttr(tensor, name);
    int truth = answer ? answer == Py_True : -1;
    Py_XDECREF(answer);
    return truth;
}

static fg_tensor *scalar_from(PyObject *number) {
    double real = PyFloat_AsDouble(number);
    fg_tensor *made =
        PyErr_Occurred() ? NULL : checked(tensor_empty(FG_F64, &(shape){0}, &(shape){0}, BACKING_RECYCLED));
    if (made)
        *(double *)made->data = real;
    return made;
}

fg_tensor *tensor_from_python(PyObject *given) {
    if (is_python_number(given))
        return scalar_from(given);
    int requires_grad = read_flag(given, requires_grad_name);
    int is_leaf = requires_grad > 0 ? read_flag(given, is_leaf_name) : 1;
    fg_tensor *made = requires_grad < 0 || is_leaf < 0 ? NULL : memory_from_python(given);
    if (made && !is_leaf)
        tensor_set_history(made, (history){&foreign_history, 0});
    else if (made)
        made->requires_grad = requires_grad;
    return made;
}

const void *base_from_python(PyObject *given) {
    if (is_python_number(given))
        return given;
    PyObject *base = PyObject_GetAttrString(given, "_base");
    Py_XDECREF(base); // a view keeps its base's object alive
    return base == Py_None ? given : base;
}

static void release_lent(managed *lent) {
    fg_tensor_release(lent->owner);
    recycle_give(lent);
}

PyObject *tensor_to_python(fg_tensor *tensor) {
    managed *lent = recycle_take(sizeof *lent);
    if (!lent)
        return raise_status(FG_ERROR_MEMORY);
    *lent = (managed){.major = MAJOR_VERSION,
                      .owner = fg_tensor_retain(tensor),
                      .destroy = release_lent,
                      .tensor = {.data = tensor->data,
                                 .device = {kDLCPU, 0},
                                 .ndim = tensor->shape.rank,
                                 .dtype = data_types[tensor->dtype],
                                 .shape = tensor->shape.at,
                                 .strides = tensor->strides.at}};
    void *made = NULL;
    return exchange->import_managed(lent, &made) == 0 ? made : NULL;
}
