/* Runs part of a trace that is still being recorded, for Python that must know a tensor's elements to go on.
 */
#include "frontend/jit/settings.h"
#include "frontend/python/native/native.h"
#include "passes/prefix.h"
#include "trace/measure.h"

/* Even a small program takes milliseconds to compile, in which the interpreter gets through about this many.
 */
enum { INTERPRETED_ELEMENTS = 100000 };

static bool is_quick_to_interpret(const trace *part) {
    int64_t elements = 0;
    EACH (n, part->nodes) {
        int64_t read = 0, longest = 1;
        EACH (x, (*n)->operands) {
            read += shape_count(shape_typical((*x)->shape));
            for (int dim = 0; dim < (*x)->shape.rank; dim++)
                longest = max_i64(longest, size_typical((*x)->shape.at[dim]));
        }
        // A product does work for each element of its result along the whole of some dim.
        EACH (y, (*n)->results)
            elements += read + shape_count(shape_typical((*y)->shape)) *
                                   (node_primitive(*n) == PRIM_CONTRACT ? longest : 1);
    }
    return elements <= INTERPRETED_ELEMENTS;
}

typedef struct previewing {
    const trace *recording;
    value *wanted;
    variant part;
    int64_t *sizes;
} previewing;

/* The part is only for this call's sizes. What it measures is not yet known, so that stays named. */
static const trace *at_present_sizes(previewing *job, const trace *part) {
    job->sizes = COPY(int64_t, current_sizes->typical, current_sizes->count);
    current_sizes = (size_scope *)range_around(current_sizes, job->sizes, true).scope;
    return trace_measures(part) || !trace_has_names(part) ? part : trace_with_sizes(part, job->sizes);
}

static void compile_part(void *context) {
    previewing *job = context;
    current_sizes = COPY(size_scope, job->recording->sizes, 1);
    const trace *part = at_present_sizes(job, prefix_giving(job->recording, one(job->wanted)));
    bool interprets = default_executor() == FG_EXECUTOR_INTERPRETER ||
                      is_quick_to_interpret(trace_copy(part, KEEP_PRIMITIVES));
    job->part.rooms = rooms_for_results(part);

    job->part.derived.trace = part;
    job->part.code = executable_new(part, interprets ? EXECUTOR_INTERPRETER : EXECUTOR_JIT);
}

static PyObject *run_part(const previewing *job, fg_tensor *const *inputs, int64_t seed) {
    const variant *part = &job->part;
    int input_count = job->recording->parameters.count;

    int count = part->derived.trace->parameters.count;
    operands list;
    if (!operands_begin(&list, count + 1))
        return NULL;
    for (int i = 0; i < input_count; i++)
        list.at[i] = fg_tensor_retain(inputs[i]);
    bool is_ready = count == input_count || generator_from_seed(seed, &list.at[input_count]);
    PyObject *answer =
        is_ready && run_without_gil(part, list.at, job->sizes)
            ? Py_BuildValue("Ni", tensor_to_python(list.at[count]), part->derived.trace->nodes.count)
            : NULL;
    operands_end(&list);
    return answer;
}

PyObject *preview(const trace *recording, fg_tensor *const *inputs, value *wanted, int64_t seed) {
    previewing job = {recording, wanted};
    fg_status status = protect_trace(&job.part.memory, compile_part, &job);
    PyObject *answer = status ? raise_status(status) : run_part(&job, inputs, seed);
    executable_free(job.part.code);
    arena_free(&job.part.memory);
    return answer;
}
