/* A library's description of itself, as JSON. Only the keys of files may have characters that need an escape.
 *
 * This is promised for good: docs/libraries.md defines each key. A key may be added; to remove one, or to
 * change what one means, takes a new LIBRARY_FORMAT, and a reader for the old one. */
#include "codegen/library/parts.h"

#include "runtime/memory.h"

#include <inttypes.h>
#include <jansson.h>

static const char *truth(bool holds) {
    return holds ? "true" : "false";
}

static void append_type(text *out, const field *named) {
    const field *tensor = (field[]){field_at_bounds(named)};
    append(out, "{\"name\": \"%s\", \"dtype\": \"%s\", \"shape\": %s, \"strides\": %s", tensor->name,
           dtype_name(tensor->dtype), shape_text(tensor->sizes), shape_text(tensor->strides));
    append(out, ", \"bytes\": %" PRId64, field_bytes(tensor));
    if (shape_has_names(named->sizes))
        append(out, ", \"type\": \"%s\"", field_type_text(named));
    if (tensor->scheme)
        append(out, ", \"quantized\": \"%s\"", tensor->scheme->name);
}

static const char *quoted(const char *name) {
    json_t *string = json_string(name);
    REQUIRE(string, FG_ERROR_ARGUMENT, "a tensor's name must be valid UTF-8");
    char made[4096];
    size_t length = json_dumpb(string, made, sizeof made, JSON_ENCODE_ANY);
    json_decref(string);
    REQUIRE(length && length <= sizeof made, FG_ERROR_LIMIT, "the name '%.40s...' is too long", name);
    return format("%.*s", (int)length, made);
}

static const char *list_of(name_list names) {
    text out = {0};
    append(&out, "[");
    EACH (name, names)
        append(&out, "%s%s", name == names.at ? "" : ", ", quoted(*name));
    return format("%s]", out.at);
}

static void append_filing(text *out, const filing *how) {
    append(out, ", \"keys\": %s, \"optional\": %s", list_of(how->keys),
           truth(how->if_absent != ABSENCE_FAILS));
    EACH (named, how->elements)
        append(out, "%s%s: %d%s", named == how->elements.at ? ", \"elements\": {" : ", ", quoted(named->key),
               named->index, named + 1 == how->elements.at + how->elements.count ? "}" : "");
}

static void append_state(text *out, const library *made) {
    append(out, " \"state_bytes\": %" PRId64 ", \"state_alignment\": %d,\n \"state\": [", made->state_bytes,
           MEMORY_ALIGNMENT);
    EACH (member, made->state) {
        append(out, "%s\n  ", member == made->state.at ? "" : ",");
        append_type(out, member);
        append_filing(out, member->filing);
        append(out, ", \"offset\": %" PRId64 "%s}", member->offset,
               member->name == made->generator ? ", \"generator\": true" : "");
    }
    append(out, "],\n");
}

static void append_argument(text *out, const field *argument) {
    static const char *const roles[] = {
        [ROLE_INPUT] = "input",   [ROLE_INPUT_TANGENT] = "input_tangent",   [ROLE_COTANGENT] = "cotangent",
        [ROLE_RESULT] = "result", [ROLE_RESULT_TANGENT] = "result_tangent", [ROLE_GRADIENT] = "gradient",
        [ROLE_SIZE] = "size",     [ROLE_MEASURED_SIZE] = "measured_size"};
    append_type(out, argument);
    append(out, ",\n     \"output\": %s, \"role\": \"%s\"", truth(is_output(argument)),
           roles[argument->role]);
    if (argument->at_most)
        append(out, ", \"at_most\": %" PRId64, argument->at_most);
    if (argument->is_updated)
        append(out, ", \"updated\": true");
    if (argument->of)
        append(out, ", \"of\": \"%s\"", argument->of);
    if (argument->role == ROLE_RESULT)
        append(out, ", \"requires_grad\": %s, \"is_leaf\": %s", truth(argument->requires_grad),
               truth(argument->is_leaf));
    append(out, "}");
}

static void append_entry(text *out, const entry_point *entry) {
    static const char *const kinds[] = {
        [ENTRY_FORWARD] = "forward", [ENTRY_BACKWARD] = "backward", [ENTRY_JVP] = "jvp"};
    current_sizes = entry->sizes;
    append(out, "{\"symbol\": \"%s\", \"program\": \"%s\", \"kind\": \"%s\",\n", entry->symbol,
           entry->source->name, kinds[entry->kind]);
    append(out, "   \"uses\": %s,\n   \"writes\": %s,\n   \"arguments\": [",
           list_of(entry_members(entry, false)), list_of(entry_members(entry, true)));
    EACH (argument, entry->arguments) {
        append(out, "%s\n    ", argument == entry->arguments.at ? "" : ",");
        append_argument(out, argument);
    }
    append(out, "]}");
}

static name_list feature_names(const target *machine) {
    feature_list features = features_of(machine);
    name_list names = {0};
    EACH (feature, features)
        PUSH(names, feature->name);
    return names;
}

const char *signature_text(const library *made) {
    text out = {0};
    append(&out, "{\"format\": %d, \"name\": \"%s\", \"compiler\": \"fulgurite %s\",\n", LIBRARY_FORMAT,
           made->name, FULGURITE_VERSION);
    append(&out, " \"target\": \"%s\", \"cpu\": \"%s\", \"threads\": %d,\n \"features\": %s,\n",
           made->machine->triple, made->machine->cpu, made->request->threads,
           list_of(feature_names(made->machine)));
    append_state(&out, made);
    append(&out, " \"entries\": [");
    EACH (entry, made->entries) {
        append(&out, "%s\n  ", entry == made->entries.at ? "" : ",");
        append_entry(&out, entry);
    }
    append(&out, "]}\n");
    return out.at;
}
