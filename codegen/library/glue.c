/* The C that is particular to one library: its tables, and a function for each symbol that it exports.
 *
 * Those functions are compiled as export_0, export_1 and so on, and get their names only once all else is
 * local. So no name of the user's can clash with one of the runner's. */
#include "codegen/library/parts.h"

#include "runtime/files/safetensors.h"
#include "runtime/image.h"

#include <inttypes.h>
#include <string.h>

typedef struct glue {
    const library *made;
    file_list *files;
    text code, renamings, tensors;
    int export_count, tensor_count;
} glue;

static void add_text(glue *g, const char *path, const char *contents) {
    PUSH(*g->files, (build_file){path, {contents, strlen(contents)}});
}

static void embed(glue *g, const char *name, const char *section, blob contents) {
    PUSH(*g->files, (build_file){name, contents});
    append(&g->code,
           "__asm__(\".pushsection %s, \\\"a\\\"; .balign %d; %s: .incbin \\\"%s\\\"; .popsection\");\n"
           "extern const char %s[];\n",
           section, IMAGE_ALIGNMENT, name, name, name);
}

/* Whoever ships a library that links OpenBLAS owes its notice. The section is never loaded, and it follows
 * the code into any program that is linked with it. */
static void embed_notice(glue *g) {
    static const unsigned char notice[] = {
#include "openblas-notice.inc"
    };
    PUSH(*g->files, (build_file){"notice", {(const char *)notice, sizeof notice}});
    append(&g->code, "__asm__(\".pushsection " NOTICE_SECTION "; .incbin \\\"notice\\\"; .popsection\");\n");
}

/* Each array ends with a spare zero, because C has no empty ones. */

static void append_tables(glue *g, const entry_point *entry, int number) {
    embed(g, format("image_%d", number), ".rodata", entry->code.image);
    for (int i = 0; i < entry->code.code.count; i++)
        PUSH(*g->files, (build_file){format("kernels_%d_%d.o", number, i), entry->code.code.at[i]});
    for (int i = 0; i < entry->code.function_count; i++)
        append(&g->code, "schedule_function %s;\n", entry->code.symbols[i]);
    append(&g->code, "static schedule_function *const functions_%d[] = {\n", number);
    for (int i = 0; i < entry->code.function_count; i++)
        append(&g->code, "%s,\n", entry->code.symbols[i]);
    append(&g->code, "0};\nstatic const standalone_place places_%d[] = {\n", number);
    EACH (place, entry->places)
        append(&g->code,
               "{.name = \"%s\", .kind = %d, .at = %" PRId64 ", .bytes = %" PRId64 ", .written = %d},\n",
               place->name, place->kind, place->at, place->bytes, place->written);
    append(&g->code, "{0}};\nstatic const standalone_size sizes_%d[] = {\n", number);
    EACH (size, entry->size_places)
        append(&g->code, "{%d, %d, %" PRId64 "},\n", size->argument, size->is_measured, size->bound);
    append(&g->code, "{0}};\n");
    if (entry->padding)
        embed(g, format("padding_%d", number), ".rodata",
              (blob){(const char *)entry->padding, (size_t)entry->padding->table_bytes});
}

static void append_entries(glue *g) {
    for (int i = 0; i < g->made->entries.count; i++)
        append_tables(g, &g->made->entries.at[i], i);
    append(&g->code, "static const standalone_entry entries[] = {\n");
    for (int i = 0; i < g->made->entries.count; i++)
        append(&g->code,
               "{.image = image_%d, .functions = functions_%d, .places = places_%d, .place_count = %d, "
               ".follows = %d, .sizes = sizes_%d, .padding = (const padding *)%s},\n",
               i, i, i, g->made->entries.at[i].places.count, g->made->entries.at[i].follows, i,
               g->made->entries.at[i].padding ? format("padding_%d", i) : "0");
    append(&g->code, "{0}};\n");
}

static const char *array_of(shape list) {
    text out = {0};
    append(&out, "(const int64_t[]){");
    for (int i = 0; i < list.rank; i++)
        append(&out, "%" PRId64 ", ", list.at[i]);
    return format("%s0}", out.at);
}

/* As a C string, whatever is in it. */
static const char *literal_of(const char *words) {
    if (!words)
        return "0";
    text out = empty_text();
    for (const unsigned char *c = (const unsigned char *)words; *c; c++)
        append(&out, *c < ' ' || *c > '~' || strchr("\"\\?", *c) ? "\\%03o" : "%c", *c);
    return format("\"%s\"", out.at);
}

/* The type of a quantized tensor, as runtime/files/save.c writes it in a file's metadata. */
static const char *scheme_text(const field *member) {
    if (!member->scheme)
        return NULL;
    text sizes = empty_text();
    for (int d = 0; d < member->sizes.rank; d++)
        append(&sizes, "%s%" PRId64, d ? "," : "", member->sizes.at[d]);
    return format("{\"dtype\":\"%s\",\"shape\":[%s],\"scheme\":\"%s\"}",
                  safetensors_dtype_names[member->dtype], sizes.at, member->scheme->name);
}

/* Gives the symbol of these bytes, or "0" if all are zero. */
static const char *embed_initial(glue *g, const char *bytes, int64_t count) {
    if (!count || (!*bytes && memcmp(bytes, bytes + 1, (size_t)count - 1) == 0))
        return "0";
    const char *name = format("initial_%d", g->files->count);
    embed(g, name, ".rodata", (blob){bytes, (size_t)count});
    return name;
}

/* Leaves the row open, for more of its members. */
static void begin_tensor(glue *g, const field *member) {
    field stored = field_stored(member);
    const filing *how = member->filing;
    append(&g->tensors, "{.keys = (const char *const[]){");
    EACH (key, how->keys)
        append(&g->tensors, "%s, ", literal_of(*key));
    EACH (key, how->other_keys)
        append(&g->tensors, "%s, ", literal_of(*key));
    bool casts = how->tensor && (stored.dtype == FG_F32 || stored.dtype == FG_F64);
    append(&g->tensors,
           "0}, .saved_keys = %d, .dtype = \"%s\", .offset = %" PRId64 ", .element_bytes = %" PRId64
           ", .span = %" PRId64 ", .rank = %d, .sizes = %s, .strides = %s, .scheme = %s, .if_absent = %d, "
           ".absent_at = %" PRId64 ", .casts = %d",
           how->keys.count, safetensors_dtype_names[stored.dtype], stored.offset, dtype_size(stored.dtype),
           field_bytes(member), stored.sizes.rank, array_of(stored.sizes), array_of(stored.strides),
           literal_of(scheme_text(member)), how->if_absent, member->absent_at, casts);
    g->tensor_count++;
}

/* Its named elements follow it, so they have the last word in a load. */
static void add_tensor(glue *g, const field *member) {
    const filing *how = member->filing;
    bool has_initial = how->if_absent == ABSENCE_RESETS && !how->starts_at_zero;
    begin_tensor(g, member);
    append(&g->tensors, ", .initial = %s, .is_generator = %d},\n",
           has_initial ? embed_initial(g, how->tensor->data, field_bytes(member)) : "0",
           member->name == g->made->generator);
    EACH (named, how->elements) {
        int64_t at = named->index * dtype_size(FG_F64);
        filing own = {.tensor = how->tensor, .keys = {&named->key, 1}, .if_absent = ABSENCE_KEEPS};
        begin_tensor(g, &(field){.dtype = FG_F64, .offset = member->offset + at, .filing = &own});
        append(&g->tensors, ", .initial = %s, .is_fixed = %d},\n",
               named->is_fixed ? embed_initial(g, how->tensor->data + at, dtype_size(FG_F64)) : "0",
               named->is_fixed);
    }
}

/* The widest come first, so that all are aligned in a file. */
static void append_tensors(glue *g) {
    g->tensors = empty_text();
    for (int64_t width = dtype_size(WIDEST_DTYPE); width; width /= 2)
        EACH (member, g->made->state)
            if (dtype_size(field_stored(member).dtype) == width)
                add_tensor(g, member);
    append(&g->code, "static const standalone_tensor tensors[] = {\n%s{0}};\n", g->tensors.at);
    append(&g->code, "static const standalone_note notes[] = {\n");
    EACH (note, g->made->request->notes)
        append(&g->code, "{%s, %s, %d},\n", literal_of(note->key), literal_of(note->text), note->must_match);
    append(&g->code, "{0}};\n");
}

static void append_library(glue *g) {
    feature_list features = features_of(g->made->machine);
    append(&g->code, "static const standalone_feature features[] = {\n");
    EACH (f, features)
        append(&g->code,
               "{.name = \"%s\", .leaf = %u, .subleaf = %u, .in = %d, .bit = %u, .registers = %u},\n",
               f->name, f->leaf, f->subleaf, f->in, f->bit, f->registers);
    append(&g->code,
           "{0}};\nstatic const standalone_library library = {.entries = entries, .tensors = tensors, "
           ".notes = notes, .features = features, .entry_count = %d, .tensor_count = %d, .note_count = %d, "
           ".feature_count = %d, "
           ".most_threads = %d, .saved_bytes = %" PRId64 ", .prepare_lapack = %s};\n",
           g->made->entries.count, g->tensor_count, g->made->request->notes.count, features.count,
           g->made->request->threads, g->made->saved_bytes, g->made->calls_lapack ? "openblas_prepare" : "0");
}

static void export(glue *g, const char *symbol, const char *type, const char *parameters,
                   const char *returned) {
    append(&g->renamings, "export_%d %s\n", g->export_count, symbol);
    append(&g->code, "FG_API %s export_%d(%s) { return %s; }\n", type, g->export_count++, parameters,
           returned);
}

static const struct {
    const char *name, *type, *parameters, *returned;
    bool needs_state;
} common_exports[] = {
    {"workspace_bytes", "size_t", "int threads", "standalone_workspace_bytes(&library, threads)"},
    {"workspace_init", "void *", "void *memory, size_t bytes, int threads",
     "standalone_workspace_init(&library, memory, bytes, threads)"},
    {"error", "const char *", "const void *workspace", "standalone_error(workspace)"},
    {"signature", "const char *", "void", "signature"},
    {"call", "int", "void *workspace, int entry, void *state, void *const *arguments",
     "standalone_call(&library, workspace, entry, state, arguments)"},
    {"load", "int", "void *workspace, void *state, const char *path",
     "standalone_load(&library, workspace, state, path)", true},
    {"save", "int", "void *workspace, const void *state, const char *path",
     "standalone_save(&library, workspace, state, path)", true},
};

static void export_entry(glue *g, int number) {
    const entry_point *entry = &g->made->entries.at[number];
    text parameters = {0}, call = {0};
    append(&parameters, "void *workspace%s", g->made->state.count ? ", void *state" : "");
    append(&call, "standalone_call(&library, workspace, %d, %s, (void *[]){", number,
           g->made->state.count ? "state" : "0");
    for (int i = 0; i < entry->arguments.count; i++) {
        bool is_by_value = entry->arguments.at[i].role == ROLE_SIZE;
        append(&parameters, ", %sargument_%d", is_by_value ? "int64_t " : "void *", i);
        append(&call, "%sargument_%d, ", is_by_value ? "&" : "", i);
    }
    export(g, entry->symbol, "int", parameters.at, format("%s0})", call.at));
}

void add_glue(file_list *files, const library *made) {
    glue g = {made, files};
    append(&g.code, "#include \"runtime/routines/openblas.h\"\n");
    append(&g.code, "#include \"runtime/standalone/standalone.h\"\n#pragma GCC visibility push(hidden)\n");
    const char *signature = signature_text(made);
    embed(&g, "signature", SIGNATURE_SECTION, (blob){signature, strlen(signature) + 1});
    if (made->calls_lapack)
        embed_notice(&g);
    append_entries(&g);
    append_tensors(&g);
    append_library(&g);
    for (int i = 0; i < LENGTH(common_exports); i++)
        if (made->state.count || !common_exports[i].needs_state)
            export(&g, format("%s_%s", made->name, common_exports[i].name), common_exports[i].type,
                   common_exports[i].parameters, common_exports[i].returned);
    for (int i = 0; i < made->entries.count; i++)
        export_entry(&g, i);
    add_text(&g, "glue.c", g.code.at);
    if (made->externs.count)
        add_text(&g, "externs.c", externs_text(made));
    add_text(&g, "renamings", g.renamings.at);
}
