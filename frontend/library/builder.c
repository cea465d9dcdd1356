#include "frontend/library/builder.h"

#include "frontend/options.h"
#include "fulgurite/safetensors.h"
#include "runtime/memory.h"

#include <string.h>

fg_library *fg_library_new(void) {
    return memory_allocate(sizeof(fg_library));
}

void fg_library_free(fg_library *library) {
    if (!library)
        return;
    EACH (added, library->additions) {
        for (int i = 0; i < signature_of(added)->bound.count; i++)
            fg_tensor_release(added->bound.slots[i]);
        binding_end(&added->bound);
    }
    EACH (tensor, library->retained)
        fg_tensor_release(*tensor);
    arena_free(&library->memory);
    memory_free(library);
}

fg_tensor *library_retain(fg_library *library, fg_tensor *tensor) {
    PUSH(library->retained, tensor);
    return fg_tensor_retain(tensor);
}

/* Adding. */

typedef struct adding {
    fg_library *library;
    fg_program_options options;
    binding bound;
} adding;

static void add(void *context) {
    const adding *job = context;
    const fg_program_options *options = &job->options;
    const specialization *traced = job->bound.specialization;
    const program *p = traced->program;
    REQUIRE(
        !traced->grad_updates.count, FG_ERROR_UNSUPPORTED,
        "`%s` sets or clears the `grad` of a tensor, which a library does not keep; return the gradient, or "
        "finish the step in the same function",
        traced->name);

    addition made = {
        {plain_name(options->name ? options->name : traced->name), p, .backward = options->backward},
        job->bound,
        NEW(bool, p->slot_count)};
    for (int i = 0; i < traced->signature.bound.count; i++) {
        bool is_input = i < traced->signature.input_count;
        made.is_state[i] = !is_input || (p->effects[i].written && !shape_has_names(p->effects[i].sizes)) ||
                           (options->state && options->state[i]);
        if (!is_input || !options->tangents || !options->tangents[i])
            continue;
        made.program.tangents = made.program.tangents ? made.program.tangents : NEW(bool, p->slot_count);
        made.program.tangents[first_slot(p, i)] = true;
    }
    record_models(job->library, &traced->signature);
    PUSH(job->library->additions, made);
    for (int i = 0; i < traced->signature.bound.count; i++)
        fg_tensor_retain(job->bound.slots[i]);
}

fg_status fg_library_add(fg_library *library, fg_function *function, fg_tensor *const *inputs,
                         int input_count, const fg_program_options *options) {
    if (!library || !function)
        return report_null(__func__, library ? "function" : "library");
    adding job = {library};
    fg_status status = read_options(__func__, options, &job.options, sizeof job.options);
    request given = {inputs,
                     input_count,
                     job.options.statics,
                     job.options.static_count,
                     fg_grad_enabled(),
                     .naming = NAME_FOR_LIBRARY};
    if (status || (status = request_check(__func__, &given)) ||
        (status = function_bind(function, &given, &job.bound)))
        return status;
    if ((status = protect(&library->memory, add, &job)))
        binding_end(&job.bound);
    return status;
}

typedef struct labelling {
    fg_library *library;
    fg_tensor *tensor;
    const char *name;
} labelling;

static void add_label(void *context) {
    const labelling *job = context;
    const char *name = plain_name(job->name);
    REQUIRE(strcmp(name, job->name) == 0, FG_ERROR_ARGUMENT,
            "fg_library_name: '%s' is not made of letters, digits, `_` and `.`", job->name);
    table_set(&job->library->labels, library_retain(job->library, job->tensor), (void *)name);
}

fg_status fg_library_name(fg_library *library, fg_tensor *tensor, const char *name) {
    if (!library || !tensor || !name)
        return report_null(__func__, !library ? "library" : !tensor ? "tensor" : "name");
    return protect(&library->memory, add_label, &(labelling){library, tensor, name});
}

/* Writing. */

typedef struct writing {
    const fg_library *library;
    const char *path;
    fg_library_options options;
    fg_safetensors *file;
} writing;

static void write_programs(void *context) {
    const writing *job = context;
    REQUIRE(job->library->additions.count, FG_ERROR_ARGUMENT,
            "fg_library_write: the library has no function");
    REQUIRE(job->options.threads >= 0, FG_ERROR_ARGUMENT, "fg_library_write: `threads` is negative");
    library_request wanted = {job->path, .target = job->options.target, .cpu = job->options.cpu,
                              .compiler = job->options.compiler, .threads = job->options.threads};
    name_tensors(job->library, &wanted);
    write_library(&wanted);
}

static void put_element(fg_safetensors *file, const fg_tensor *vector, const named_element *named) {
    fg_tensor *element = tensor_view(vector, &(shape){0}, &(shape){0}, named->index);
    fg_status status = element ? fg_safetensors_set(file, named->key, element) : last_status();
    fg_tensor_release(element);
    propagate(status);
}

static void save_state(void *context) {
    const writing *job = context;
    library_request named = {0};
    name_tensors(job->library, &named);
    EACH (member, named.filings) {
        EACH (key, member->keys)
            propagate(fg_safetensors_set(job->file, *key, (fg_tensor *)member->tensor));
        EACH (element, member->elements)
            put_element(job->file, member->tensor, element);
    }
    EACH (note, named.notes)
        propagate(fg_safetensors_set_metadata(job->file, note->key, note->text));
    propagate(fg_safetensors_save(job->file, job->path));
}

static fg_status run_writing(void (*body)(void *context), writing *job) {
    arena scratch = {0};
    fg_status status = protect_trace(&scratch, body, job);
    arena_free(&scratch);
    return status;
}

fg_status fg_library_write(const fg_library *library, const char *path, const fg_library_options *options) {
    if (!library || !path)
        return report_null(__func__, library ? "path" : "library");
    writing job = {library, path};
    fg_status status = read_options(__func__, options, &job.options, sizeof job.options);
    return status ? status : run_writing(write_programs, &job);
}

fg_status fg_library_save_state(const fg_library *library, const char *path) {
    if (!library || !path)
        return report_null(__func__, library ? "path" : "library");
    writing job = {library, path, .file = fg_safetensors_new()};
    fg_status status = job.file ? run_writing(save_state, &job) : FG_ERROR_MEMORY;
    fg_safetensors_free(job.file);
    return status;
}
