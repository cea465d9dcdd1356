/* A traced program as a standalone library. Python says which inputs are state, and what they are called. */
#include "frontend/library/builder.h"
#include "frontend/python/native/native.h"

typedef struct exporting {
    const char *path, *state_path; /* the first is NULL if only the state is to be written */
    int result_count;          /* the program's later results are gradients, which a library does not keep */
    operands tensors;          /* the inputs, then the rest of the state */
    PyObject *filings, *notes; /* lists of tuples: see _native.pyi */
    fg_library *library;
    fg_program_options program;
    fg_library_options options;
} exporting;

static void require_python(bool succeeded) {
    REQUIRE(succeeded, FG_ERROR_ARGUMENT, "export was given a malformed description of the state");
}

static name_list names_from(PyObject *list) {
    name_list names = {0};
    for (Py_ssize_t i = 0; i < PyList_GET_SIZE(list); i++) {
        const char *name = PyUnicode_AsUTF8(PyList_GET_ITEM(list, i));
        require_python(name);
        PUSH(names, format("%s", name));
    }
    return names;
}

static void read_filing(const exporting *job, int index) {
    filing made = {.tensor = job->tensors.at[index]};
    const char *name = NULL;
    PyObject *keys = NULL, *other_keys = NULL;
    int is_state = 0, is_optional = 0, starts_at_zero = 0, is_derived = 0;
    require_python(PyArg_ParseTuple(PyList_GET_ITEM(job->filings, index), "spO!O!ppp", &name, &is_state,
                                    &PyList_Type, &keys, &PyList_Type, &other_keys, &is_optional,
                                    &starts_at_zero, &is_derived));
    made.name = plain_name(name);
    made.keys = names_from(keys);
    made.other_keys = names_from(other_keys);
    made.if_absent = is_optional ? ABSENCE_RESETS : ABSENCE_FAILS;
    made.starts_at_zero = starts_at_zero;
    made.is_derived = is_derived;
    propagate(fg_library_name(job->library, job->tensors.at[index], made.name));
    ((bool *)job->program.state)[index] = is_state;
    if (made.keys.count)
        PUSH(job->library->filings, made);
}

static void read_description(void *context) {
    exporting *job = context;
    require_python(PyList_GET_SIZE(job->filings) == job->tensors.count);
    job->program.state = NEW(bool, job->tensors.count);
    for (int i = 0; i < job->tensors.count; i++)
        read_filing(job, i);
    for (Py_ssize_t i = 0; i < PyList_GET_SIZE(job->notes); i++) {
        const char *key = NULL, *words = NULL;
        require_python(PyArg_ParseTuple(PyList_GET_ITEM(job->notes, i), "ss", &key, &words));
        PUSH(job->library->notes, (standalone_note){format("%s", key), format("%s", words), true});
    }
}

static fg_status write_files(const exporting *job, const specialization *traced) {
    trace shortened = *traced->signature.trace;
    shortened.results.count = job->result_count;
    fg_function *function =
        function_of_trace(&shortened, &(fg_jit_options){sizeof(fg_jit_options), traced->name,
                                                        .memory_budget = (size_t)shortened.memory_budget});
    if (!function)
        return last_status();
    fg_status status =
        fg_library_add(job->library, function, job->tensors.at, traced->signature.input_count, &job->program);
    fg_function_free(function);
    if (!status && job->path)
        status = fg_library_write(job->library, job->path, &job->options);
    return status ? status : fg_library_save_state(job->library, job->state_path);
}

static PyObject *export_program(exporting *job, const specialization *traced) {
    job->library = fg_library_new();
    fg_status status = job->library ? protect(&job->library->memory, read_description, job) : last_status();
    if (!status) {
        PyThreadState *paused = PyEval_SaveThread();
        status = write_files(job, traced);
        PyEval_RestoreThread(paused);
    }
    fg_library_free(job->library);
    return PyErr_Occurred() ? NULL : status ? raise_status(status) : Py_NewRef(Py_None);
}

PyObject *program_export(PyObject *self, PyObject *args) {
    exporting job = {.program = {sizeof job.program}, .options = {sizeof job.options}};
    PyObject *tensors = NULL;
    int backward = 0;
    if (!PyArg_ParseTuple(args, "szsO!O!O!ipzzi", &job.program.name, &job.path, &job.state_path,
                          &PyTuple_Type, &tensors, &PyList_Type, &job.filings, &PyList_Type, &job.notes,
                          &job.result_count, &backward, &job.options.target, &job.options.cpu,
                          &job.options.threads) ||
        !operands_begin(&job.tensors, (int)PyTuple_GET_SIZE(tensors)))
        return NULL;
    job.program.backward = backward;
    PyObject *answer = gather_inputs(tensors, job.tensors.at)
                           ? export_program(&job, ((program_object *)self)->traced)
                           : NULL;
    operands_end(&job.tensors);
    return answer;
}
