/* fulgurite._native: what must be quick, or needs the compiler's own types. _native.pyi is its contract.
 *
 * Functions follow CPython's rule: NULL or false is a failure, with an exception set. Code that runs under
 * `protect` holds only borrowed references, so unwinding leaks none. */
#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "frontend/jit/specialization.h"

extern PyObject *trace_error;

/* Raises the exception that stands for `status`, with the library's last message. Returns NULL. */
PyObject *raise_status(fg_status status);

/* Runs `body` under `protect`, in an arena that lasts until `convert` has made its answer an object. */
PyObject *compute(void (*body)(void *context), PyObject *(*convert)(void *context), void *context);

/* Fills an entry of a new list with `item`, which it takes over. If that is NULL, so becomes the list. */
void set_entry(PyObject **list, int index, PyObject *item);

PyObject *shape_to_python(const shape *sizes);

/* exchange.c */

bool exchange_begin(PyObject *tensor_type);

bool is_python_number(PyObject *given); /* NumPy's too */

/* Whether a tensor's elements, or their imaginary parts, are the negatives of those in its memory: 1, 0, or
 * -1 on failure. `dtype` is the one that it should have. */
int is_negated(PyObject *given, fg_dtype dtype);

/* A PyTorch tensor's memory, borrowed, with no flags. */
fg_tensor *memory_from_python(PyObject *tensor);

/* A PyTorch tensor with its flags, on memory that is only borrowed; or a number, as an f64 scalar. */
fg_tensor *tensor_from_python(PyObject *given);

/* For `request.bases`: the object that `given` is a view of, or else itself. It lives as long as `given`. */
const void *base_from_python(PyObject *given);

/* A PyTorch tensor on the same memory, which it keeps alive. */
PyObject *tensor_to_python(fg_tensor *tensor);

/* guards.c */

extern PyTypeObject guards_type;
bool guards_begin(PyObject *module);
PyObject *guards_find(PyObject *module, PyObject *args);

/* recorder.c */

extern PyTypeObject recorder_type;
PyObject *record_program(PyObject *module, PyObject *args);

/* sizes.c */

extern PyTypeObject size_memory_type;
size_memory *size_memory_of(PyObject *object);

/* The questions and operations of trace/sizes.h, by the names in _native.pyi. It unwinds. */
int64_t size_answer(const char *question, int64_t a, int64_t b);

/* A call's named sizes cross as bytes, or as None if there are none. */
PyObject *sizes_to_python(const specialization *traced, const int64_t *sizes);
int64_t *sizes_from_python(PyObject *given, int64_t room[MAX_NAMED_SIZES]);
PyObject *layout_at(PyObject *module, PyObject *args);

/* program.c */

typedef struct program_object {
    PyObject ob_base;
    specialization *traced;
} program_object;

static inline specialization *traced_by(PyObject *program) {
    return ((program_object *)program)->traced;
}

extern PyTypeObject program_type;
bool program_begin(PyObject *torch);
PyObject *program_wrap(specialization *traced); /* takes over the reference */

/* From a tuple of its fields, whose arrays are bytes or None. */
derivative_request request_from_python(PyObject *given);

/* The tensors of one run: a variant's parameters, then its results. They start as NULL. */
typedef struct operands {
    fg_tensor **at;
    int count;
} operands;

bool operands_begin(operands *list, int count);
void operands_end(operands *list);

bool generator_from_seed(int64_t seed, fg_tensor **state);

/* Converts a tuple. A tensor that is given twice is one tensor here too; a number is never the same twice. */
bool gather_inputs(PyObject *given, fg_tensor **inputs);

/* interrupt.c */

/* Makes the results among `tensors` that are NULL, and runs the code. Ctrl-C ends it, if it has loops. */
bool run_without_gil(const variant *chosen, fg_tensor **tensors, int64_t *sizes);

/* preview.c */

/* The elements of `wanted` if the trace so far ran on `inputs`, and the count of ops that this took. */
PyObject *preview(const trace *recording, fg_tensor *const *inputs, value *wanted, int64_t seed);

/* foreign.c */

PyObject *add_foreign(PyObject *module, PyObject *args);

/* describe.c */

PyObject *program_describe(PyObject *self, PyObject *unused);
PyObject *program_lineages_method(PyObject *self, PyObject *unused);
PyObject *program_reads(PyObject *self, PyObject *args);
PyObject *program_inspect(PyObject *self, PyObject *args);

/* export.c */

PyObject *program_export(PyObject *self, PyObject *args);
