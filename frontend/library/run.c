/* A signature names each argument as the files of a run do, so there is little to know here: an input is read
 * under its name, and an output is written under its name. */
#include "frontend/library/run.h"

#include "frontend/language/annotation.h"
#include "frontend/library/loaded.h"
#include "runtime/memory.h"
#include "runtime/tensor.h"
#include "trace/spelling.h"

#include <string.h>

typedef struct entry_call {
    int number;
    json_t *described;
    VECTOR(void *) arguments;
} entry_call;

/* A tensor that the calls write, and how the signature describes it. */
typedef struct written {
    fg_tensor *tensor;
    json_t *described;
} written;

typedef struct library_run {
    run_request request;
    const char *path, *program_name;
    run_report report;
    loaded_library library;
    VECTOR(entry_call) calls; /* forward and perhaps backward, or else forward mode */
    fg_tensor *state;         /* as bytes */
    void *workspace;
    VECTOR(written) outputs;
    VECTOR(fg_tensor *) owned;
    size_names sizes;
} library_run;

/* A tensor as the signature describes it. */
typedef struct description {
    value typed;
    shape strides;
    const scheme *scheme;
} description;

static const char *string_at(const library_run *r, json_t *object, const char *key) {
    const char *found = json_string_value(json_object_get(object, key));
    require_signature(&r->library, found);
    return found;
}

static bool says(const library_run *r, json_t *object, const char *key, const char *expected) {
    return strcmp(string_at(r, object, key), expected) == 0;
}

static shape shape_in(json_t *object, const char *key) {
    shape list = {0};
    for (size_t i = 0; i < json_array_size(json_object_get(object, key)); i++)
        shape_push(&list, json_integer_value(json_array_get(json_object_get(object, key), i)));
    return list;
}

/* A type with named sizes is an annotation of the trace language. Its names get their numbers from the
 * inputs. */
static description describe_named(library_run *r, json_t *object) {
    trace *outer = current_trace, *scratch = trace_begin("scratch", KEEP_ALL);
    value *typed = declare_parameter(string_at(r, object, "name"), string_at(r, object, "type"), &r->sizes);
    current_trace = outer;
    REQUIRE(!shape_has_names(typed->shape), FG_ERROR_FILE, "%s: no input there gives the sizes of %s, a %s",
            r->request.inputs_name, typed->name, value_type_text(typed));
    return (description){*typed, scratch->parameters.at[0].strides};
}

static description describe(library_run *r, json_t *object) {
    if (json_object_get(object, "type"))
        return describe_named(r, object);
    arg dtype = {0};
    require_signature(&r->library,
                      named_constant(string_at(r, object, "dtype"), &dtype) && dtype.kind == ARG_DTYPE);
    description made = {
        {(fg_dtype)dtype.integer, .shape = shape_in(object, "shape"), .name = string_at(r, object, "name")},
        shape_in(object, "strides")};
    require_signature(&r->library, made.strides.rank == made.typed.shape.rank);
    made.scheme =
        json_object_get(object, "quantized") ? scheme_named(string_at(r, object, "quantized")) : NULL;
    require_signature(&r->library, !made.scheme == !json_object_get(object, "quantized"));
    return made;
}

/* Choosing the entries. */

static json_t *entries_of(const library_run *r) {
    return json_object_get(r->library.signature, "entries");
}

static void choose_program(library_run *r) {
    text names = {0};
    int count = 0;
    const char *found = NULL;
    for (size_t i = 0; i < json_array_size(entries_of(r)); i++) {
        const char *name = string_at(r, json_array_get(entries_of(r), i), "program");
        if (!says(r, json_array_get(entries_of(r), i), "kind", "forward"))
            continue;
        append(&names, "%s%s", count++ ? ", " : "", name);
        found = !r->program_name || strcmp(r->program_name, name) == 0 ? name : found;
    }
    require_signature(&r->library, count);
    REQUIRE(found && (r->program_name || count == 1), FG_ERROR_ARGUMENT,
            "%s: choose one of its programs with --program: %s", r->path, names.at);
    r->program_name = found;
}

static void add_call(library_run *r, const char *kind) {
    for (size_t i = 0; i < json_array_size(entries_of(r)); i++) {
        json_t *each = json_array_get(entries_of(r), i);
        if (says(r, each, "program", r->program_name) && says(r, each, "kind", kind)) {
            PUSH(r->calls, (entry_call){(int)i, each});
            return;
        }
    }
    fail(FG_ERROR_ARGUMENT, "%s: `%s` was compiled without --%s", r->path, r->program_name, kind);
}

static bool lists(const char *names, const char *name) {
    return strstr(format(",%s,", names), format(",%s,", name));
}

static void check_tangents(const library_run *r) {
    json_t *compiled = json_object_get(r->calls.at[0].described, "arguments");
    text names = {0};
    bool same = true;
    for (size_t i = 0; i < json_array_size(compiled); i++) {
        if (!says(r, json_array_get(compiled, i), "role", "input_tangent"))
            continue;
        const char *name = string_at(r, json_array_get(compiled, i), "of");
        append(&names, "%s%s", names.count ? "," : "", name);
        same &= lists(r->request.jvp, name);
    }
    require_signature(&r->library, names.at);
    for (char *rest = format("%s", r->request.jvp); rest;)
        same &= lists(names.at, strsep(&rest, ","));
    REQUIRE(same, FG_ERROR_ARGUMENT, "%s: `%s` was compiled with --jvp %s, not %s", r->path, r->program_name,
            names.at, r->request.jvp);
}

/* Making the tensors. */

static fg_tensor *own(library_run *r, fg_tensor *tensor) {
    propagate(tensor ? FG_OK : last_status());
    PUSH(r->owned, tensor);
    return tensor;
}

static fg_tensor *new_tensor(library_run *r, const description *d) {
    if (d->scheme)
        return own(r, tensor_empty_packed(d->typed.dtype, &d->typed.shape, d->scheme, BACKING_OWNED));
    return own(r, fg_tensor_new_strided(d->typed.dtype, shape_to_public(d->typed.shape), d->strides.at));
}

static fg_tensor *read_input(library_run *r, const description *d) {
    fg_tensor *given = required_input(&r->request, d->typed.name, &d->typed);
    if (given->scheme == d->scheme && (d->scheme || shape_equal(given->strides, d->strides)))
        return own(r, fg_tensor_retain(given));
    if (d->scheme)
        return own(r, fg_tensor_quantize(given, d->scheme->name));
    fg_tensor *laid_out = new_tensor(r, d);
    tensor_scatter(laid_out, own(r, tensor_row_major(given))->data);
    return laid_out;
}

static bool has_name(json_t *names, const char *name) {
    for (size_t i = 0; i < json_array_size(names); i++)
        if (json_is_string(json_array_get(names, i)) &&
            strcmp(json_string_value(json_array_get(names, i)), name) == 0)
            return true;
    return false;
}

static void release_state(void *state) {
    fg_tensor_release(state);
}

static bool is_used(const library_run *r, json_t *member, const char *how) {
    return has_name(json_object_get(r->calls.at[0].described, how), string_at(r, member, "name")) &&
           !json_object_get(member, "generator");
}

/* Whether the inputs lack a member's name, but the library itself may know what to do about that. */
static bool is_for_the_library_to_find(const library_run *r, json_t *member) {
    json_t *keys = json_object_get(member, "keys");
    const char *name = string_at(r, member, "name");
    return is_used(r, member, "uses") && keys && !fg_safetensors_get(r->request.inputs, name) &&
           (json_is_true(json_object_get(member, "optional")) || json_array_size(keys) != 1 ||
            !has_name(keys, name));
}

static char *place_of(const library_run *r, json_t *member, int64_t bytes) {
    int64_t offset = json_integer_value(json_object_get(member, "offset"));
    require_signature(&r->library, offset >= 0 && offset <= r->state->span - bytes);
    return r->state->data + offset;
}

static void fill_member(library_run *r, json_t *member) {
    description d = describe(r, member);
    const fg_tensor *given = read_input(r, &d);
    memcpy(place_of(r, member, given->span), given->data, (size_t)given->span);
}

static void add_written_member(library_run *r, json_t *member) {
    description d = describe(r, member);
    char *data = place_of(r, member, json_integer_value(json_object_get(member, "bytes")));
    fg_tensor *in_state = fg_tensor_wrap(d.typed.dtype, shape_to_public(d.typed.shape), d.strides.at, data,
                                         release_state, fg_tensor_retain(r->state));
    if (!in_state)
        fg_tensor_release(r->state);
    PUSH(r->outputs, (written){own(r, in_state), member});
    place_of(r, member, in_state->span);
}

static void make_state(library_run *r) {
    json_t *members = json_object_get(r->library.signature, "state");
    int64_t bytes = json_integer_value(json_object_get(r->library.signature, "state_bytes"));
    r->state = own(r, fg_tensor_new(FG_U8, FG_SHAPE(bytes), NULL));
    bool library_loads = false;
    for (size_t i = 0; i < json_array_size(members); i++)
        library_loads |= is_for_the_library_to_find(r, json_array_get(members, i));
    int status =
        library_loads ? r->library.load(r->workspace, r->state->data, r->request.inputs_name) : FG_OK;
    REQUIRE(!status, (fg_status)status, "%s", r->library.error(r->workspace));
    for (size_t i = 0; i < json_array_size(members); i++) {
        json_t *member = json_array_get(members, i);
        if (!library_loads && is_used(r, member, "uses"))
            fill_member(r, member);
        if (is_used(r, member, "writes"))
            add_written_member(r, member);
    }
}

static fg_tensor *make_argument(library_run *r, json_t *argument) {
    description d = describe(r, argument);
    if (says(r, argument, "role", "size") || says(r, argument, "role", "measured_size")) {
        const int64_t *size = known_size(&r->sizes, d.typed.name);
        require_signature(&r->library, size);
        return own(r, fg_tensor_wrap(FG_I64, shape_to_public((shape){0}), NULL, (void *)size, NULL, NULL));
    }
    if (json_is_true(json_object_get(argument, "updated"))) {
        fg_tensor *copy = new_tensor(r, &d);
        tensor_assign(copy, read_input(r, &d));
        PUSH(r->outputs, (written){copy, argument});
        return copy;
    }
    if (json_is_true(json_object_get(argument, "output"))) {
        fg_tensor *made = new_tensor(r, &d);
        PUSH(r->outputs, (written){made, argument});
        return made;
    }
    if (!says(r, argument, "role", "cotangent") || shape_count(d.typed.shape) != 1 ||
        fg_safetensors_get(r->request.inputs, d.typed.name))
        return read_input(r, &d);
    fg_tensor *unit = new_tensor(r, &d);
    element_store(unit->dtype, unit->data, 0, (element){.real = 1});
    return unit;
}

/* Takes the sizes that stand alone in an input's type. Another input may need them first, in a formula. */
static void take_lone_sizes(library_run *r, json_t *input) {
    size_names own = {{.inputs = r->request.inputs}};
    trace *outer = current_trace;
    current_sizes = NEW(size_scope, 1);
    trace_begin("scratch", KEEP_ALL);
    declare_parameter(string_at(r, input, "name"), string_at(r, input, "type"), &own);
    current_trace = outer;
    EACH (entry, own.known) {
        const char *name = format("%.*s", (int)entry->size, (const char *)entry->bytes);
        if (!known_size(&r->sizes, name) && !size_is_named(*(const int64_t *)entry->item))
            dictionary_set(&r->sizes.known, name, entry->item);
    }
}

/* A size that the call measures is its bound until then, so that the outputs have room. */
static void find_sizes(library_run *r) {
    json_t *arguments = json_object_get(r->calls.at[0].described, "arguments");
    for (size_t i = 0; i < json_array_size(arguments); i++) {
        json_t *each = json_array_get(arguments, i);
        if (says(r, each, "role", "input") && json_object_get(each, "type"))
            take_lone_sizes(r, each);
    }
    current_sizes = NEW(size_scope, 1);
    r->sizes.choices.inputs = r->request.inputs;
    for (size_t i = 0; i < json_array_size(arguments); i++) {
        json_t *each = json_array_get(arguments, i);
        int64_t bound = json_integer_value(json_object_get(each, "at_most"));
        if (says(r, each, "role", "input"))
            describe(r, each);
        else if (says(r, each, "role", "measured_size"))
            dictionary_set(&r->sizes.known, string_at(r, each, "name"), COPY(int64_t, &bound, 1));
    }
    r->sizes.choices.inputs = NULL;
}

/* Those of a backward come once its call has run, since their sizes may have been measured. */
static void complete_arguments(library_run *r, int which) {
    json_t *arguments = json_object_get(r->calls.at[which].described, "arguments");
    for (size_t i = (size_t)r->calls.at[which].arguments.count; i < json_array_size(arguments); i++) {
        void *address = make_argument(r, json_array_get(arguments, i))->data;
        PUSH(r->calls.at[which].arguments, address);
    }
}

static void make_workspace(library_run *r) {
    size_t bytes = r->library.workspace_bytes(fg_threads());
    r->workspace = memory_allocate_data(bytes);
    propagate(r->workspace ? FG_OK : FG_ERROR_MEMORY);
    require_signature(&r->library, r->library.workspace_init(r->workspace, bytes, fg_threads()));
}

/* Running. */

static void collect_outputs(library_run *r) {
    static const char *const flags[] = {"requires_grad", "is_leaf"};
    r->report.outputs = fg_safetensors_new();
    propagate(r->report.outputs ? FG_OK : FG_ERROR_MEMORY);
    EACH (each, r->outputs) {
        const char *name = string_at(r, each->described, "name");
        json_t *keys = json_object_get(each->described, "keys");
        if (json_object_get(each->described, "type")) {
            description d = describe(r, each->described);
            each->tensor = own(r, tensor_view(each->tensor, &d.typed.shape, &d.strides, 0));
        }
        if (!json_array_size(keys))
            run_output(r->report.outputs, name, each->tensor);
        for (size_t i = 0; i < json_array_size(keys); i++) {
            require_signature(&r->library, json_is_string(json_array_get(keys, i)));
            run_output(r->report.outputs, json_string_value(json_array_get(keys, i)), each->tensor);
        }
        for (int i = 0; i < LENGTH(flags); i++) {
            json_t *truth = json_object_get(each->described, flags[i]);
            if (truth)
                propagate(fg_safetensors_set_metadata(r->report.outputs, format("%s.%s", name, flags[i]),
                                                      json_is_true(truth) ? "true" : "false"));
        }
    }
}

static void perform(void *context) {
    library_run *r = context;
    library_open(&r->library, r->path);
    choose_program(r);
    add_call(r, r->request.jvp ? "jvp" : "forward");
    if (r->request.jvp)
        check_tangents(r);
    if (r->request.backward)
        add_call(r, "backward");
    make_workspace(r);
    find_sizes(r);
    make_state(r);
    complete_arguments(r, 0);

    r->report.call_seconds = NEW(double, r->request.calls);
    r->report.ready_at = seconds_now();

    for (int i = 0; i < r->request.calls; i++) {
        EACH (call, r->calls) {
            complete_arguments(r, (int)(call - r->calls.at));
            double start = seconds_now();
            int status = r->library.call(r->workspace, call->number, r->state->data, call->arguments.at);
            REQUIRE(!status, (fg_status)status, "%s", r->library.error(r->workspace));
            r->report.call_seconds[i] += seconds_now() - start;
        }
    }
    collect_outputs(r);
}

run_report run_library(run_request request, const char *path, const char *program_name) {
    library_run r = {request, path, program_name};
    fg_status status = protect_trace(arena_current(), perform, &r);
    EACH (tensor, r.owned)
        fg_tensor_release(*tensor);
    memory_free(r.workspace);
    library_close(&r.library);
    fg_safetensors_free(request.inputs);
    if (status)
        fg_safetensors_free(r.report.outputs);
    propagate(status);
    return r.report;
}
