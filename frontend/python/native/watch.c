/* Tells Python of each piece of code that starts to run for the first time. A profile function in Python
 * would do, but it is called for every call and return, which makes tracing four times as slow. */
#include "frontend/python/native/native.h"

typedef struct watcher {
    PyObject *seen, *meet;  /* borrowed */
    PyFrameObject *skipped; /* no code counts until this frame returns */
} watcher;

static int on_call(watcher *self, PyFrameObject *frame) {
    PyCodeObject *code = PyFrame_GetCode(frame);
    PyObject *id = PyLong_FromVoidPtr(code);
    int known = id ? PyDict_Contains(self->seen, id) : -1;
    Py_XDECREF(id);
    Py_DECREF(code);
    if (known)
        return known < 0 ? -1 : 0;
    PyObject *skips = PyObject_CallOneArg(self->meet, (PyObject *)frame);
    self->skipped = skips == Py_True ? frame : NULL;
    Py_XDECREF(skips);
    return skips ? 0 : -1;
}

static int on_event(PyObject *capsule, PyFrameObject *frame, int event, PyObject *unused) {
    if (event != PyTrace_CALL && event != PyTrace_RETURN)
        return 0;
    watcher *self = PyCapsule_GetPointer(capsule, NULL);
    if (event == PyTrace_CALL)
        return self->skipped ? 0 : on_call(self, frame);
    if (frame != self->skipped)
        return 0;
    self->skipped = NULL;
    PyObject *answer = PyObject_CallOneArg(self->meet, Py_None);
    Py_XDECREF(answer);
    return answer ? 0 : -1;
}

PyObject *watch_call(PyObject *module, PyObject *args) {
    watcher self = {0};
    PyObject *function = NULL;
    if (!PyArg_ParseTuple(args, "OO!O", &function, &PyDict_Type, &self.seen, &self.meet))
        return NULL;
    PyObject *capsule = PyCapsule_New(&self, NULL, NULL);
    if (!capsule)
        return NULL;
    Py_tracefunc outer = PyThreadState_Get()->c_profilefunc;
    PyObject *outer_state = Py_XNewRef(PyThreadState_Get()->c_profileobj);
    PyEval_SetProfile(on_event, capsule);
    PyObject *returned = PyObject_CallNoArgs(function), *kind = NULL, *error = NULL, *stack = NULL;
    PyErr_Fetch(&kind, &error, &stack);
    PyEval_SetProfile(outer, outer_state);
    PyErr_Restore(kind, error, stack);
    Py_XDECREF(outer_state);
    Py_DECREF(capsule);
    return returned;
}
