/* fg_library. Programs share state by name, but functions by tensor; so the work here is to give each tensor
 * of the state a name that nothing else has. */
#include "fulgurite/library.h"

#include "codegen/library/library.h"
#include "frontend/jit/cache.h"
#include "frontend/options.h"
#include "fulgurite/safetensors.h"
#include "runtime/dictionary.h"
#include "runtime/memory.h"
#include "runtime/table.h"

#include <string.h>

typedef struct addition {
    library_program program; /* but for the names of its inputs */
    binding bound;
    bool *is_state; /* by parameter */
} addition;

typedef struct label {
    fg_tensor *tensor;
    const char *name;
} label;

struct fg_library {
    arena memory;
    VECTOR(addition) additions;
    VECTOR(label) labels;
};

static const signature *signature_of(const addition *added) {
    return &added->bound.specialization->signature;
}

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
    EACH (given, library->labels)
        fg_tensor_release(given->tensor);
    arena_free(&library->memory);
    memory_free(library);
}

/* Names go into C and JSON as they are. */
static const char *plain_name(const char *name) {
    static const char allowed[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.";
    char *plain = format("%s", *name ? name : "_");
    while (plain[strspn(plain, allowed)])
        plain[strspn(plain, allowed)] = '_';
    return plain;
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
        made.is_state[i] = !is_input || p->effects[i].written || (options->state && options->state[i]);
        if (!is_input || !options->tangents || !options->tangents[i])
            continue;
        made.program.tangents = made.program.tangents ? made.program.tangents : NEW(bool, p->slot_count);
        made.program.tangents[first_slot(p, i)] = true;
    }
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
    request given = {inputs, input_count, job.options.statics, job.options.static_count, fg_grad_enabled()};
    if (status || (status = request_check(__func__, &given)) ||
        (status = function_bind(function, &given, &job.bound)))
        return status;
    if ((status = protect(&library->memory, add, &job)))
        binding_end(&job.bound);
    return status;
}

typedef struct labelling {
    fg_library *library;
    label given;
} labelling;

static void add_label(void *context) {
    const labelling *job = context;
    const char *name = plain_name(job->given.name);
    REQUIRE(strcmp(name, job->given.name) == 0, FG_ERROR_ARGUMENT,
            "fg_library_name: '%s' is not made of letters, digits, `_` and `.`", job->given.name);
    PUSH(job->library->labels, (label){job->given.tensor, name});
    fg_tensor_retain(job->given.tensor);
}

fg_status fg_library_name(fg_library *library, fg_tensor *tensor, const char *name) {
    if (!library || !tensor || !name)
        return report_null(__func__, !library ? "library" : !tensor ? "tensor" : "name");
    return protect(&library->memory, add_label, &(labelling){library, {tensor, name}});
}

/* Naming. */

typedef struct state_names {
    table given, chosen; /* by tensor */
    dictionary taken;
    VECTOR(label) members;
} state_names;

static const char *new_name(const state_names *state, dictionary *scope, const addition *added, int index) {
    const char *given = table_find(&state->given, &added->bound.slots[index], sizeof(fg_tensor *));
    const char *stem =
        given ? given : plain_name(signature_of(added)->trace->parameters.at[index].value->name);
    const char *name = stem;
    for (int number = 1; dictionary_get(&state->taken, name) || dictionary_get(scope, name); number++)
        name = format("%s_%d", stem, number);
    dictionary_set(scope, name, scope);
    return name;
}

static state_names name_state(const fg_library *library) {
    state_names state = {0};
    EACH (given, library->labels)
        *table_insert(&state.given, &given->tensor, sizeof(fg_tensor *)) = (void *)given->name;
    EACH (added, library->additions)
        for (int i = 0; i < signature_of(added)->bound.count; i++) {
            fg_tensor *tensor = added->bound.slots[i];
            if (!added->is_state[i] || table_find(&state.chosen, &tensor, sizeof(fg_tensor *)))
                continue;
            label member = {tensor, new_name(&state, &state.taken, added, i)};
            *table_insert(&state.chosen, &tensor, sizeof(fg_tensor *)) = (void *)member.name;
            PUSH(state.members, member);
        }
    return state;
}

static library_program with_names(const state_names *state, const addition *added) {
    const char **names = NEW(const char *, signature_of(added)->bound.count);
    dictionary scope = {0};
    for (int i = 0; i < signature_of(added)->bound.count; i++) {
        const char *member = table_find(&state->chosen, &added->bound.slots[i], sizeof(fg_tensor *));
        names[i] = member ? member : new_name(state, &scope, added, i);
    }
    library_program named = added->program;
    named.input_names = names;
    return named;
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
    state_names state = name_state(job->library);
    EACH (member, state.members)
        PUSH(wanted.state, member->name);
    EACH (added, job->library->additions)
        PUSH(wanted.programs, with_names(&state, added));
    write_library(&wanted);
}

static void save_state(void *context) {
    const writing *job = context;
    state_names state = name_state(job->library);
    EACH (member, state.members)
        propagate(fg_safetensors_set(job->file, member->name, member->tensor));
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
