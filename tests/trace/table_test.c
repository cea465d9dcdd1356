/* The op table: its rows, how rules read their arguments, and the files that are generated from it. */
#include <glob.h>
#include <regex.h>
#include <string.h>

#include "frontend/language/source.h"
#include "support/op_files.h"
#include "support/program.h"
#include "trace/arguments.h"
#include "trace/build.h"

TEST(every_row_says_in_one_way_how_to_compute_it) {
    ck_assert_msg(op_table_load() == FG_OK, "%s", fg_last_error());
    for (int i = 0; i < op_count(); i++) {
        const op *row = op_at(i);
        int ways = !!row->decompose + !!row->decompose_tuple + !!row->in_place_of + !!row->infer;
        ck_assert_msg(ways == 1, "%s has %d definitions", row->name, ways);
    }
}

TEST(every_primitive_has_a_row) {
    for (primitive p = PRIM_NONE + 1; p < PRIM_COUNT; p++)
        ck_assert_msg(primitive_op(p) && primitive_op(p)->infer, "primitive %d has no row", p);
}

/* Reading arguments by name. */

static const node *layer_norm_without_weight(void) {
    trace_begin("f", KEEP_ALL);
    value *x = ir_full(SHAPE(2, 3), FG_F32, 1), *bias = ir_full(SHAPE(3), FG_F32, 0);
    return CALL("layer_norm", x, 3, KEYWORD(bias, bias))->node;
}

static void read_arguments(void *context) {
    const node *n = layer_norm_without_weight();
    ck_assert_ptr_eq(get_tensor(n, "bias"), n->operands.at[1]);
    ck_assert(!is_given(n, "weight") && !get_tensor(n, "weight"));
    ck_assert(shape_equal(get_ints(node_args(n), "normalized_shape"), SHAPE(3)));
    ck_assert_int_eq(operand_position(n, "weight"), -1);
    ck_assert_int_eq(operand_position(n, "bias"), 1);
    ck_assert_double_eq(get_float(args_with(node_args(n), "eps", ARG(0.5)), "eps"), 0.5);
    ck_assert_double_eq(get_float(n, "eps"), 1e-5);
}

TEST(arguments_are_read_by_name) {
    with_test_arena(read_arguments, NULL);
}

static void read_as_int(void *name) {
    (void)get_int(layer_norm_without_weight(), name);
}

TEST(a_wrong_name_or_type_is_an_internal_error) {
    arena memory = {0};
    ck_assert_int_eq(protect_trace(&memory, read_as_int, "epsilon"), FG_ERROR_INTERNAL);
    expect_fragments(fg_last_error(), "'epsilon', which is no parameter of layer_norm");
    ck_assert_int_eq(protect_trace(&memory, read_as_int, "eps"), FG_ERROR_INTERNAL);
    expect_fragments(fg_last_error(), "'eps' as another type");
    arena_free(&memory);
}

static bool some_op_has_parameter(const char *name) {
    for (int i = 0; i < op_count(); i++)
        if (schema_find(op_schema(op_at(i)), name) >= 0)
            return true;
    return false;
}

/* Finds a misspelling even on a line that no test reaches. */
static void check_names_in_sources(void *context) {
    regex_t reader;
    const char *pattern =
        "\\b(get_(arg|tensors?|ints?|float|bool|dtype|string|body|choice)|is_given|has_parameter|"
        "operand_position|args_with)\\([^,\"]+,\\s*\"([^\"]*)\"";
    ck_assert_int_eq(regcomp(&reader, pattern, REG_EXTENDED), 0);
    glob_t files;
    ck_assert_int_eq(
        glob(FULGURITE_SOURCE_DIR "/{trace,passes,codegen}/{,*/,*/*/}*.[ch]", GLOB_BRACE, NULL, &files), 0);
    int found = 0;
    for (size_t i = 0; i < files.gl_pathc; i++) {
        const char *at = source_read(files.gl_pathv[i]).text;
        for (regmatch_t match[4]; regexec(&reader, at, LENGTH(match), match, 0) == 0; at += match[0].rm_eo) {
            const char *name = format("%.*s", (int)(match[3].rm_eo - match[3].rm_so), at + match[3].rm_so);
            ck_assert_msg(some_op_has_parameter(name), "%s reads '%s', which is no parameter",
                          files.gl_pathv[i], name);
            found++;
        }
    }
    ck_assert_int_gt(found, 0);
    globfree(&files);
    regfree(&reader);
}

TEST(every_name_that_the_sources_read_is_a_parameter) {
    with_test_arena(check_names_in_sources, NULL);
}

/* The generated files. */

static void compare_files(void *context) {
    op_file files[] = {op_header(), op_reference()};
    for (op_file *file = files; file < files + LENGTH(files); file++)
        ck_assert_msg(strcmp(file->present, file->due) == 0,
                      "%s is out of date; run cmake --build build --target op_files", file->path);
}

TEST(the_header_and_the_reference_are_current) {
    with_test_arena(compare_files, NULL);
}

static void find_released_macros(void *context) {
    const char *header = op_header().due;
    glob_t lists; // each has the macros that one release added
    ck_assert_int_eq(glob(FULGURITE_SOURCE_DIR "/tests/compatibility/macros-*.txt", 0, NULL, &lists), 0);
    for (size_t i = 0; i < lists.gl_pathc; i++) {
        for (const char *line = source_read(lists.gl_pathv[i]).text; *line; line = strchr(line, '\n') + 1) {
            const char *definition = format("%.*s", (int)strcspn(line, "\n"), line);
            ck_assert_msg(strstr(header, definition), "ops.h has lost %s", definition);
        }
    }
    globfree(&lists);
}

TEST(the_macros_of_each_release_are_unchanged) {
    with_test_arena(find_released_macros, NULL);
}

/* The public headers other than ops.h, without their comments. */
static const char *other_declarations(void) {
    glob_t headers;
    ck_assert_int_eq(glob(FULGURITE_SOURCE_DIR "/include/fulgurite/*.h", 0, NULL, &headers), 0);
    text code = {0};
    for (size_t i = 0; i < headers.gl_pathc; i++) {
        if (strstr(headers.gl_pathv[i], "/ops.h"))
            continue;
        const char *at = source_read(headers.gl_pathv[i]).text;
        for (const char *comment = NULL; (comment = strstr(at, "/*")); at = strstr(comment, "*/"))
            append(&code, "%.*s", (int)(comment - at), at);
        append(&code, "%s", at);
    }
    globfree(&headers);
    return code.at;
}

static void look_for_clashes(void *context) {
    const char *code = other_declarations(), *header = op_header().due;
    for (int i = 0; i < op_count(); i++) {
        const char *macro = op_macro_name(op_at(i));
        // The type fg_tensor is opaque, so no bracket ever follows it, and the release's macro is harmless.
        if (!op_is_public(op_at(i)) || strcmp(macro, "fg_tensor") == 0)
            continue;
        ck_assert_msg(count_occurrences(header, format("#define %s(", macro)) == 1, "%s is defined twice",
                      macro);
        for (const char *at = code; (at = strstr(at, macro)); at++)
            ck_assert_msg(strspn(at + strlen(macro), "abcdefghijklmnopqrstuvwxyz0123456789_") > 0,
                          "the API already has %s; give the op's first row a `c_name`", macro);
    }
}

TEST(no_macro_takes_a_name_of_the_api) {
    with_test_arena(look_for_clashes, NULL);
}

static void use_each_form(fg_trace *traced, const fg_runtime_tensor_proxy *args, void *context) {
    fg_tensor_proxy x = fg_view(fg_tensor(fg_list(1, 5, 2, 4, 3.0, 0)), 1, 2, -1);
    fg_add_(x, fg_ones(2, 3, fg_kw(dtype, FG_F64)));
    fg_check(fg_gt(x, 0), "x is positive");
    fg_proxy_list halves = fg_chunk(x, 2, 1);
    fg_tensor_proxy swapped = fg_cat(fg_tensors(fg_at(halves, 1), fg_at(halves, 0)), 1); // 5 4 1, 2 6 3
    fg_return(traced, fg_sum(fg_clamp(swapped, fg_none, 5.0), fg_ints(0, 1, 2), fg_kw(keepdim, true)));
    fg_return(traced, fg_at(fg_max_with_indices(fg_flatten(swapped), 0), 1));
    fg_return(traced, fg_max(fg_at(fg_max_pool1d_with_indices(swapped, 3), 1)));
    fg_return(traced, fg_min(fg_max_pool1d(swapped, 3)));
}

TEST(macros_of_each_form_apply_their_ops) {
    const double expected[] = {20, 4, 1, 5};
    fg_tensor *results[LENGTH(expected)];
    fg_function *function = fg_jit(use_each_form, NULL);
    ck_assert_msg(fg_call(function, NULL, 0, results, LENGTH(results)) == FG_OK, "%s", fg_last_error());
    for (int i = 0; i < LENGTH(results); i++) {
        ck_assert_double_eq(fg_tensor_item(results[i]), expected[i]);
        fg_tensor_release(results[i]);
    }
    fg_function_free(function);
}
