/* A traced program as a standalone library. Python says which inputs are state, and what they are called. */
#include "frontend/python/native/native.h"
#include "fulgurite/library.h"
#include "runtime/recycle.h"

typedef struct export {
    const char *path, *state_path;
    int result_count; /* the program's later results are gradients, which a library does not keep */
    operands inputs;
    const char **names; /* by input; borrowed */
    fg_program_options program;
    fg_library_options library;
}
export;

static fg_status write_files(const export *job, fg_function *function) {
    fg_library *library = fg_library_new();
    if (!library)
        return last_status();
    fg_status status = fg_library_add(library, function, job->inputs.at, job->inputs.count, &job->program);
    for (int i = 0; !status && i < job->inputs.count; i++)
        status = fg_library_name(library, job->inputs.at[i], job->names[i]);
    status = status ? status : fg_library_write(library, job->path, &job->library);
    status = status ? status : fg_library_save_state(library, job->state_path);
    fg_library_free(library);
    return status;
}

static fg_status export_program(const export *job, const specialization *traced) {
    trace shortened = *traced->signature.trace;
    shortened.results.count = job->result_count;
    fg_function *function =
        function_of_trace(&shortened, &(fg_jit_options){sizeof(fg_jit_options), traced->name});
    fg_status status = function ? write_files(job, function) : last_status();
    fg_function_free(function);
    return status;
}

static bool read_names(export *job, PyObject *names) {
    if (!(job->names = recycle_take((size_t)job->inputs.count * sizeof *job->names)))
        return raise_status(FG_ERROR_MEMORY);
    for (int i = 0; i < job->inputs.count; i++) {
        PyObject *name = PyList_GetItem(names, i);
        if (!name || !(job->names[i] = PyUnicode_AsUTF8(name)))
            return false;
    }
    return true;
}

PyObject *program_export(PyObject *self, PyObject *args) {
    export job = {.program = {sizeof job.program}, .library = {sizeof job.library}};
    PyObject *inputs = NULL, *names = NULL, *state = NULL;
    int backward = 0;
    if (!PyArg_ParseTuple(args, "sssO!O!Sipzzi", &job.program.name, &job.path, &job.state_path, &PyTuple_Type,
                          &inputs, &PyList_Type, &names, &state, &job.result_count, &backward,
                          &job.library.target, &job.library.cpu, &job.library.threads) ||
        !operands_begin(&job.inputs, (int)PyTuple_GET_SIZE(inputs)))
        return NULL;
    job.program.state = (const bool *)PyBytes_AS_STRING(state);
    job.program.backward = backward;

    PyObject *answer = NULL;
    if (gather_inputs(inputs, job.inputs.at) && read_names(&job, names)) {
        PyThreadState *paused = PyEval_SaveThread();
        fg_status status = export_program(&job, ((program_object *)self)->traced);
        PyEval_RestoreThread(paused);
        answer = status ? raise_status(status) : Py_NewRef(Py_None);
    }
    recycle_give((void *)job.names);
    operands_end(&job.inputs);
    return answer;
}
