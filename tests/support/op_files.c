#include "support/op_files.h"

#include <string.h>

#include "frontend/language/source.h"
#include "trace/complex.h"
#include "trace/ops/table.h"
#include "trace/schema.h"

const char *op_macro_name(const op *row) {
    const op *first = op_find(row->name);
    return format("fg_%s", first->c_name ? first->c_name : first->name);
}

static void append_macro(text *out, const op *row, const char *suffix, const char *form, const char *more) {
    append(out, "#define %s%s(...) %s(\"%s\", __VA_ARGS__%s)\n", op_macro_name(row), suffix, form, row->name,
           more);
}

/* A macro has one type. So an op that gives a tensor for some arguments and a tuple for others has two. */
static void append_macros(text *out, const op *row) {
    if (row != op_find(row->name))
        return;
    bool gives_one = false, gives_tuple = false;
    for (const op *overload = row; overload; overload = op_next_overload(overload))
        *(overload->decompose_tuple || overload->flags & OP_GIVES_TUPLE ? &gives_tuple : &gives_one) = true;
    bool by_keyword = schema_find(op_schema(row), "return_indices") >= 0;

    if (row->name[strlen(row->name) - 1] == '_' || row->flags & OP_GIVES_NOTHING) {
        append_macro(out, row, "", "FG_OP_VOID", "");
    } else if (gives_tuple && (gives_one || by_keyword)) {
        append_macro(out, row, "", "FG_OP", "");
        append_macro(out, row, "_with_indices", "FG_OP_LIST",
                     by_keyword ? ", fg_kw(return_indices, true)" : "");
    } else {
        append_macro(out, row, "", gives_tuple ? "FG_OP_LIST" : "FG_OP", "");
    }
}

static void append_reference_row(text *out, const op *row) {
    static const char *const casts[] = {[AUTOCAST_KEEP] = "",
                                        [AUTOCAST_LOWER] = "lower ",
                                        [AUTOCAST_F32] = "f32 ",
                                        [AUTOCAST_WIDEST] = "widest ",
                                        [AUTOCAST_PARTS] = "parts "};
    append(out, "| `%s`%s | `%s` | %s| %s|\n", row->name,
           op_find(row->name)->c_name ? format(" (`%s` in C)", op_macro_name(row)) : "", row->schema,
           casts[row->autocast],
           op_takes_complex(row->in_place_of ? op_out_of_place(row) : row) ? "yes " : "");
}

typedef struct file_form {
    const char *path, *marker;
    const char *before_group_name, *after_group_name;
    void (*append_row)(text *out, const op *row);
    const char *ending;
} file_form;

/* Several files of trace/ops may share a group's name. Their rows are listed together. */
static bool is_first_of_its_name(const op_group *const *group) {
    for (const op_group *const *earlier = op_groups; earlier < group; earlier++)
        if (strcmp((*earlier)->name, (*group)->name) == 0)
            return false;
    return true;
}

static op_file generated(file_form form) {
    const char *present = source_read(form.path).text, *marker = strstr(present, form.marker);
    REQUIRE(marker, FG_ERROR_INTERNAL, "%s lacks the line %s", form.path, form.marker);
    text due = {0};
    append(&due, "%.*s%s", (int)(marker - present), present, form.marker);
    for (const op_group *const *group = op_groups; *group; group++) {
        text rows = {0};
        for (int i = 0; i < op_count(); i++)
            if (op_is_public(op_at(i)) && strcmp(op_group_name(op_at(i)), (*group)->name) == 0)
                form.append_row(&rows, op_at(i));
        if (rows.count && is_first_of_its_name(group))
            append(&due, "\n%s%s%s%s", form.before_group_name, (*group)->name, form.after_group_name,
                   rows.at);
    }
    append(&due, "%s", form.ending);
    return (op_file){form.path, present, due.at};
}

op_file op_header(void) {
    return generated((file_form){.path = FULGURITE_SOURCE_DIR "/include/fulgurite/ops.h",
                                 .marker = "/* The rest is generated from the op table. */\n",
                                 .before_group_name = "/* ",
                                 .after_group_name = " */\n",
                                 .append_row = append_macros,
                                 .ending = "\n// clang-format on\n#endif\n"});
}

op_file op_reference(void) {
    return generated((file_form){
        .path = FULGURITE_SOURCE_DIR "/docs/ops.md",
        .marker = "<!-- The rest is generated from the op table. -->\n",
        .before_group_name = "### ",
        .after_group_name = "\n\n| Op | Parameters | Autocast | Complex |\n| --- | --- | --- | --- |\n",
        .append_row = append_reference_row,
        .ending = ""});
}
