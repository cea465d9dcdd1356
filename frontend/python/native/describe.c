/* What Python may ask about a traced program: its effects on a call's tensors, its backward, and its stages.
 */
#include "frontend/inspect/inspect.h"
#include "frontend/python/native/native.h"

static PyObject *truth(bool flag) {
    return flag ? Py_True : Py_False;
}

static PyObject *effect_to_python(const specialization *traced, int slot) {
    const effect *e = &traced->program->effects[slot];
    return Py_BuildValue("iOOOOOiiiONNLi", e->same_as, truth(e->requires_grad), truth(e->new_history),
                         truth(e->released), truth(e->takes_gradient), truth(e->written), e->input, e->buffer,
                         e->base, truth(traced->is_whole_buffer[slot]), shape_to_python(&e->sizes),
                         shape_to_python(&e->strides), (long long)e->offset, (int)e->dtype);
}

static PyObject *saved_to_python(const specialization *traced, int index) {
    saved_tensor kept = traced->program->saved.at[index];
    return Py_BuildValue("ii", kept.slot, kept.buffer);
}

static PyObject *source_to_python(const specialization *traced, int index) {
    saved_tensor kept = traced->program->sources.at[index];
    return Py_BuildValue("ii", kept.slot, kept.buffer);
}

static PyObject *list_of(const specialization *traced, int count,
                         PyObject *(*item_at)(const specialization *traced, int index)) {
    PyObject *list = PyList_New(count);
    for (int i = 0; list && i < count; i++)
        set_entry(&list, i, item_at(traced, i));
    return list;
}

PyObject *program_describe(PyObject *self, PyObject *unused) {
    const specialization *traced = traced_by(self);
    const program *p = traced->program;
    return Py_BuildValue("iONNN", p->input_count, truth(sizes_of(traced)),
                         list_of(traced, p->slot_count, effect_to_python),
                         list_of(traced, p->saved.count, saved_to_python),
                         list_of(traced, p->sources.count, source_to_python));
}

static PyObject *slots_to_python(slot_list slots) {
    PyObject *list = PyList_New(slots.count);
    for (int i = 0; list && i < slots.count; i++)
        set_entry(&list, i, PyLong_FromLong(slots.at[i]));
    return list;
}

typedef struct genealogy {
    const program *program;
    const lineage *lineages;
} genealogy;

static void find_lineages(void *context) {
    genealogy *job = context;
    const size_scope *sizes = job->program->stages[STAGE_CAPTURED]->sizes;
    current_sizes = sizes ? COPY(size_scope, sizes, 1) : NULL;
    job->lineages = program_lineages(job->program);
}

static PyObject *lineages_to_python(void *context) {
    const genealogy *job = context;
    PyObject *list = PyList_New(job->program->slot_count);
    for (int slot = 0; list && slot < job->program->slot_count; slot++) {
        const lineage *each = &job->lineages[slot];
        set_entry(&list, slot,
                  Py_BuildValue("NNi", slots_to_python(each->parents), slots_to_python(each->leaves),
                                each->family));
    }
    return list;
}

PyObject *program_lineages_method(PyObject *self, PyObject *unused) {
    return compute(find_lineages, lineages_to_python, &(genealogy){traced_by(self)->program});
}

PyObject *program_reads(PyObject *self, PyObject *args) {
    specialization *traced = traced_by(self);
    PyObject *wanted = NULL, *given = NULL;
    if (!PyArg_ParseTuple(args, "O!O", &PyTuple_Type, &wanted, &given))
        return NULL;
    const int64_t *sizes = sizes_from_python(given, (int64_t[MAX_NAMED_SIZES]){0});
    sizes = sizes || !sizes_of(traced) ? sizes : sizes_of(traced)->typical;

    const variant *uncompiled = NULL;
    fg_status status = specialization_variant(traced, VARIANT_BACKWARD, true, request_from_python(wanted),
                                              sizes, &uncompiled);
    return status ? raise_status(status)
                  : PyBytes_FromStringAndSize((const char *)uncompiled->reads, traced->program->saved.count);
}

typedef struct inspection {
    const trace *captured;
    const char *stage, *text;
    int backward;
} inspection;

static void inspect_stage(void *context) {
    inspection *job = context;
    job->text =
        inspect_trace(job->captured, (fg_inspect_options){.stage = job->stage, .backward = job->backward});
}

static PyObject *inspection_to_python(void *context) {
    return PyUnicode_FromString(((inspection *)context)->text);
}

PyObject *program_inspect(PyObject *self, PyObject *args) {
    inspection job = {traced_by(self)->signature.trace};
    return PyArg_ParseTuple(args, "sp", &job.stage, &job.backward)
               ? compute(inspect_stage, inspection_to_python, &job)
               : NULL;
}
