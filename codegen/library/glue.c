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
    text code, renamings;
    int export_count;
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
    append(&g->code, "{0}};\n");
}

static void append_entries(glue *g) {
    for (int i = 0; i < g->made->entries.count; i++)
        append_tables(g, &g->made->entries.at[i], i);
    append(&g->code, "static const standalone_entry entries[] = {\n");
    for (int i = 0; i < g->made->entries.count; i++)
        append(&g->code,
               "{.image = image_%d, .functions = functions_%d, .places = places_%d, .place_count = %d, "
               ".follows = %d},\n",
               i, i, i, g->made->entries.at[i].places.count, g->made->entries.at[i].follows);
    append(&g->code, "{0}};\n");
}

static const char *array_of(shape list) {
    text out = {0};
    append(&out, "(const int64_t[]){");
    for (int i = 0; i < list.rank; i++)
        append(&out, "%" PRId64 ", ", list.at[i]);
    return format("%s0}", out.at);
}

/* The type of a quantized tensor, as runtime/files/save.c writes it in a file's metadata. */
static const char *note_of(const field *member) {
#define QUOTED(words) "\\\\\\\"" words "\\\\\\\"" /* in a JSON string, in a C string */
    if (!member->scheme)
        return "";
    text sizes = empty_text();
    for (int d = 0; d < member->sizes.rank; d++)
        append(&sizes, "%s%" PRId64, d ? "," : "", member->sizes.at[d]);
    return format(", .note_key = \"" QUANTIZED_KEY "%s\", .note = \"{" QUOTED("dtype") ":" QUOTED(
                      "%s") "," QUOTED("shape") ":[%s]," QUOTED("scheme") ":" QUOTED("%s") "}\"",
                  member->name, safetensors_dtype_names[member->dtype], sizes.at, member->scheme->name);
}

/* The widest come first, so that all are aligned in a file. */
static void append_tensors(glue *g) {
    append(&g->code, "static const standalone_tensor tensors[] = {\n");
    for (int64_t width = sizeof(double); width; width /= 2)
        EACH (member, g->made->state) {
            field stored = field_stored(member);
            if (dtype_size(stored.dtype) == width)
                append(&g->code,
                       "{.name = \"%s\", .dtype = \"%s\", .offset = %" PRId64 ", .element_bytes = %" PRId64
                       ", .rank = %d, .sizes = %s, .strides = %s, .optional = %d%s},\n",
                       stored.name, safetensors_dtype_names[stored.dtype], stored.offset, width,
                       stored.sizes.rank, array_of(stored.sizes), array_of(stored.strides),
                       stored.name == g->made->generator, note_of(member));
        }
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
           ".features = features, .entry_count = %d, .tensor_count = %d, .feature_count = %d, "
           ".most_threads = %d, .saved_bytes = %" PRId64 ", .prepare_lapack = %s};\n",
           g->made->entries.count, g->made->state.count, features.count, g->made->request->threads,
           g->made->saved_bytes, g->made->calls_lapack ? "openblas_prepare" : "0");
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
        append(&parameters, ", void *argument_%d", i);
        append(&call, "argument_%d, ", i);
    }
    export(g, entry->symbol, "int", parameters.at, format("%s0})", call.at));
}

void add_glue(file_list *files, const library *made) {
    glue g = {made, files};
    append(&g.code, "#include \"runtime/routines/openblas.h\"\n");
    append(&g.code, "#include \"runtime/standalone/standalone.h\"\n#pragma GCC visibility push(hidden)\n");
    const char *signature = signature_text(made);
    embed(&g, "signature", SIGNATURE_SECTION, (blob){signature, strlen(signature) + 1});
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
    add_text(&g, "renamings", g.renamings.at);
}
