/* The header of a library: all that its user has to read. In the templates here, `@` stands for the
 * library's name, and `$` for that in capitals. */
#include "codegen/library/parts.h"

#include "runtime/memory.h"

#include <inttypes.h>
#include <string.h>

enum { COLUMNS = 100 };

static const char opening[] = "#ifndef FULGURITE_$_LIBRARY_H\n"
                              "#define FULGURITE_$_LIBRARY_H\n\n"
                              "#include <stddef.h>\n"
                              "#include <stdint.h>\n\n"
                              "#ifdef __cplusplus\n"
                              "extern \"C\" {\n"
                              "#else\n"
                              "#include <stdalign.h>\n"
                              "#include <stdbool.h>\n"
                              "#endif\n\n";

static const char workspaces[] =
    "/* The memory that calls work in. Calls may run at once if each has its own, and none writes a state\n"
    " * that another uses. `threads` is the most that a call may use; 0 is one for each core. */\n"
    "typedef struct @_workspace @_workspace;\n"
    "size_t @_workspace_bytes(int threads);\n\n"
    "/* Returns `memory`, which is still the caller's to free; or NULL if that is NULL, too small, or not\n"
    " * aligned as a pointer is. */\n"
    "@_workspace *@_workspace_init(void *memory, size_t bytes, int threads);\n\n"
    "/* Why the last call that failed on this workspace did. */\n"
    "const char *@_error(const @_workspace *workspace);\n\n";

static const char files[] =
    "/* The state as a safetensors file, with a tensor for each member. Loading ignores any others. Saving\n"
    " * replaces the file whole, or not at all. */\n"
    "int @_load(@_workspace *workspace, @_state *state, const char *path);\n"
    "int @_save(@_workspace *workspace, const @_state *state, const char *path);\n\n";

static const char closing[] =
    "/* For bindings: this header as JSON, and a call of any of its entries by number. */\n"
    "const char *@_signature(void);\n"
    "int @_call(@_workspace *workspace, int entry, void *state, void *const *arguments);\n\n"
    "#ifdef __cplusplus\n"
    "}\n"
    "#endif\n\n"
    "#endif\n";

static const struct {
    const char *name;
    fg_status status;
    const char *meaning;
} statuses[] = {
    {"OK", FG_OK, "success"},
    {"ERROR_ARGUMENT", FG_ERROR_ARGUMENT, "a NULL, an output that overlaps something, or a bad value"},
    {"ERROR_SHAPE", FG_ERROR_SHAPE, "a size past its bound, or one that the program cannot run at"},
    {"ERROR_AUTOGRAD", FG_ERROR_AUTOGRAD, "a backward that does not follow its call"},
    {"ERROR_FILE", FG_ERROR_FILE, "a file that cannot be read or written, or does not fit"},
    {"ERROR_MEMORY", FG_ERROR_MEMORY, "memory ran out in LAPACK, or while loading"},
    {"ERROR_INDEX", FG_ERROR_INDEX, "an index out of range"},
    {"ERROR_LINALG", FG_ERROR_LINALG, "a singular or not positive definite matrix"},
    {"ERROR_DIVIDE_BY_ZERO", FG_ERROR_DIVIDE_BY_ZERO, "an integer division by zero"},
    {"ERROR_CHECK", FG_ERROR_CHECK, "a `check` that does not hold"},
    {"ERROR_UNSUPPORTED", FG_ERROR_UNSUPPORTED, "this CPU lacks instructions that the library uses"},
};

static const char *const c_types[DTYPE_COUNT] = {
    [FG_BOOL] = "bool",   [FG_U8] = "uint8_t",   [FG_I8] = "int8_t",          [FG_I32] = "int32_t",
    [FG_I64] = "int64_t", [FG_F16] = "uint16_t", [FG_BF16] = "uint16_t",      [FG_F32] = "float",
    [FG_F64] = "double",  [FG_I16] = "int16_t",  [FG_C64] = "float _Complex", [FG_C128] = "double _Complex",
};

/* Names. */

static void check_symbols(const library *made) {
    static const char *const own[] = {"workspace", "workspace_bytes", "workspace_init",
                                      "error",     "state",           "load",
                                      "save",      "signature",       "call"};
    dictionary taken = {0};
    for (int i = 0; i < LENGTH(own); i++)
        dictionary_set(&taken, format("%s_%s", made->name, own[i]), &taken);
    EACH (entry, made->entries) {
        REQUIRE(!dictionary_get(&taken, entry->symbol) && !is_reserved(entry->symbol), FG_ERROR_ARGUMENT,
                "the library would have two things called %s; give `%s` another name", entry->symbol,
                entry->source->name);
        dictionary_set(&taken, entry->symbol, &taken);
    }
}

static const char *expanded(const library *made, const char *template) {
    char *capitals = format("%s", made->name);
    for (char *c = capitals; *c; c++)
        *c = (char)(*c >= 'a' && *c <= 'z' ? *c - 'a' + 'A' : *c);
    text out = {0};
    for (const char *c = template; *c; c++)
        if (*c == '@' || *c == '$')
            append(&out, "%s", *c == '@' ? made->name : capitals);
        else
            append(&out, "%c", *c);
    return out.at;
}

/* Lines of code with their comments in one column. */

typedef struct line {
    const char *code, *comment;
} line;

typedef VECTOR(line) line_list;

static void append_lines(text *out, line_list lines) {
    int64_t width = 0;
    EACH (each, lines)
        width = max_i64(width, each->comment ? (int64_t)strlen(each->code) : 0);
    EACH (each, lines)
        if (each->comment)
            append(out, "    %-*s /* %s */\n", (int)width, each->code, each->comment);
        else
            append(out, "    %s\n", each->code);
}

/* An argument is a pointer, since GCC warns if a sized array is given the first row of a matrix. */
static line declare_argument(dictionary *scope, const field *tensor, const char *after) {
    const char *name = unique_identifier(scope, tensor->name);
    if (tensor->role == ROLE_SIZE)
        return (line){format("int64_t %s%s", name, after), format("from 0 to %" PRId64, tensor->at_most)};
    if (tensor->role == ROLE_MEASURED_SIZE)
        return (line){
            format("int64_t *%s%s", name, after),
            format("out: a size that depends on data; outputs need room for %" PRId64, tensor->at_most)};
    const char *direction = is_output(tensor) ? "out" : tensor->is_updated ? "in and out" : "in ";
    return (line){format("%s%s *%s%s", is_output(tensor) || tensor->is_updated ? "" : "const ",
                         c_types[field_stored(tensor).dtype], name, after),
                  format("%s %s: %s", direction, tensor->name, field_type_text(tensor))};
}

/* A key may hold anything, even the end of a comment. */
static const char *fit_for_comment(const char *key) {
    char *made = format("%s", key);
    for (char *c = made; *c; c++)
        *c = (char)(*c == '*' || *c == '?' || (unsigned char)*c < ' ' ? '_' : *c);
    return made;
}

/* An empty tensor is an array of one. */
static line declare_member(const field *member, const char *before, const char *identifier, const char *key) {
    field stored = field_stored(member);
    int64_t count = max_i64(1, field_bytes(member) / dtype_size(stored.dtype));
    return (line){format("%s%s %s%s;", before, c_types[stored.dtype], identifier,
                         stored.sizes.rank ? format("[%" PRId64 "]", count) : ""),
                  format("%s: %s", fit_for_comment(key), field_type_text(member))};
}

/* C++ has no nameless structs but as an extension. */
static void declare_elements(line_list *lines, dictionary *scope, const field *member) {
    PUSH(*lines, (line){"    __extension__ struct {"});
    for (int i = 0; i < member->sizes.at[0]; i++) {
        const named_element *named = NULL;
        EACH (each, member->filing->elements)
            named = each->index == i ? each : named;
        const char *name =
            unique_identifier(scope, named ? named->key : format("%s_unused_%d", member->name, i));
        PUSH(*lines, (line){format("        double %s;", name),
                            named && named->is_fixed ? "compiled in: changing it has no effect" : NULL});
    }
    PUSH(*lines, (line){"    };"});
}

/* A member has its own name, and one for each key that reads otherwise. If that makes several, it is a union.
 */
static void declare_names(line_list *lines, dictionary *scope, const field *member, const char *identifier) {
    const filing *how = member->filing;
    const char *aligned = format("alignas(%d) ", MEMORY_ALIGNMENT), *own_key = NULL;
    name_list other_keys = {0};
    EACH (key, how->keys)
        if (!own_key && strcmp(identifier_of(*key), identifier_of(member->name)) == 0)
            own_key = *key;
        else
            PUSH(other_keys, *key);
    own_key = own_key ? own_key : how->keys.count ? how->keys.at[0] : member->name;
    if (!other_keys.count && !how->elements.count) {
        PUSH(*lines, declare_member(member, aligned, identifier, own_key));
        return;
    }
    PUSH(*lines, (line){"__extension__ union {"});
    PUSH(*lines, declare_member(member, format("    %s", aligned), identifier, own_key));
    EACH (key, other_keys)
        PUSH(*lines, declare_member(member, "    ", unique_identifier(scope, *key), *key));
    if (how->elements.count)
        declare_elements(lines, scope, member);
    PUSH(*lines, (line){"};"});
}

/* The parts of the header. */

static bool has_quantized_field(const library *made) {
    bool found = false;
    EACH (member, made->state)
        found |= member->scheme != NULL;
    EACH (entry, made->entries)
        EACH (argument, entry->arguments)
            found |= argument->scheme != NULL;
    return found;
}

static void append_preamble(text *out, const library *made) {
    append(out, HEADER_MARK " " FULGURITE_VERSION " for %s on %s. Do not edit.\n *\n", made->machine->cpu,
           made->machine->triple);
    append(out, " * Tensors are row-major, unless they list strides. f16 and bf16 are held as their bits.\n");
    if (has_quantized_field(made))
        append(out, " * A quantized tensor is its codes and scales, as fg_tensor_packed gives them.\n");
    if (made->request->threads == 1)
        append(out, " * A call of a program uses no thread, lock, allocation or system call.\n");
    if (made->kind != LIBRARY_SHARED)
        append(out, " * Link with%s -lm%s.\n", made->calls_lapack ? " -lopenblas" : "",
               made->request->threads == 1 ? "" : " -pthread");
    if (made->calls_lapack)
        append(out, " * It calls OpenBLAS, whose notice `readelf -p " NOTICE_SECTION "` prints.\n");
    append(out, " */\n");
}

static void append_statuses(text *out, const library *made) {
    line_list lines = {0};
    for (int i = 0; i < LENGTH(statuses); i++)
        PUSH(lines, (line){format("%s_%s = %d%s", expanded(made, "$"), statuses[i].name, statuses[i].status,
                                  i + 1 < LENGTH(statuses) ? "," : ""),
                           statuses[i].meaning});
    append(
        out,
        "/* What a call returns. One that fails has changed neither the state nor its outputs. */\nenum {\n");
    append_lines(out, lines);
    append(out, "};\n\n");
}

static void append_state(text *out, const library *made) {
    dictionary scope = {0};
    line_list lines = {0};
    name_list identifiers = {0}; // chosen before any other name, so that no key can take one
    EACH (member, made->state)
        PUSH(identifiers, unique_identifier(&scope, member->name));
    EACH (member, made->state) {
        declare_names(&lines, &scope, member, identifiers.at[member - made->state.at]);
        if (member->name == made->generator)
            lines.at[lines.count - 1].comment =
                format("%s: a seed, and the count of calls that have drawn", member->name);
    }
    if (made->absence_count)
        PUSH(lines, (line){format("alignas(%d) bool %s[%d];", MEMORY_ALIGNMENT,
                                  unique_identifier(&scope, "absent"), made->absence_count),
                           "the unused members that the last file loaded did not have"});
    append(out,
           "/* What lasts from call to call. Make it static, or get it from aligned_alloc or `new`. */\n");
    append(out, "typedef struct %s_state {\n", made->name);
    append_lines(out, lines);
    append(out, "} %s_state;\n\n%s", made->name, expanded(made, files));
}

static void append_purpose(text *out, const library *made, const entry_point *entry) {
    size_t line_start = out->count;
    if (entry->kind == ENTRY_BACKWARD)
        append(out, "/* The gradients of the call of %s just made on this workspace, with the same inputs.",
               made->entries.at[entry->follows].symbol);
    else
        append(out, "/* Runs `%s`%s.", entry->source->name,
               entry->kind == ENTRY_JVP ? ", and pushes tangents forward" : "");
    name_list written = entry_members(entry, true);
    append(out, "%s", written.count ? " It writes the state's" : "");
    EACH (name, written) {
        if (out->count - line_start + strlen(*name) > COLUMNS) {
            line_start = out->count;
            append(out, "\n *");
        }
        append(out, " %s%s", *name, name + 1 < written.at + written.count ? "," : ".");
    }
    for (int i = 0; entry->sizes && i < entry->sizes->guard_count; i++)
        append(out, "\n * It needs %s.", guard_text(&entry->sizes->guards[i]));
    append(out, " */\n");
}

static void append_entry(text *out, const library *made, const entry_point *entry) {
    dictionary scope = {0};
    line_list lines = {0};
    const char *more = entry->arguments.count ? "," : "";
    PUSH(lines, (line){format("%s_workspace *workspace%s", made->name, made->state.count ? "," : more)});
    if (made->state.count)
        PUSH(lines, (line){format("%s%s_state *state%s", entry_members(entry, true).count ? "" : "const ",
                                  made->name, more)});
    EACH (argument, entry->arguments) {
        bool is_last = argument + 1 == entry->arguments.at + entry->arguments.count;
        PUSH(lines, declare_argument(&scope, argument, is_last ? "" : ","));
    }
    append_purpose(out, made, entry);
    append(out, "int %s(\n", entry->symbol);
    append_lines(out, lines);
    append(out, ");\n\n");
}

const char *header_text(const library *made) {
    check_symbols(made);
    text out = {0};
    append_preamble(&out, made);
    append(&out, "%s", expanded(made, opening));
    append_statuses(&out, made);
    append(&out, "%s", expanded(made, workspaces));
    if (made->state.count)
        append_state(&out, made);
    EACH (entry, made->entries)
        append_entry(&out, made, entry);
    append(&out, "%s", expanded(made, closing));
    return out.at;
}
