/* The op table, and the two files that must say what it says: the header of macros and the reference.
 * With FULGURITE_UPDATE_DOCS set, the reference is rewritten instead of compared. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "frontend/language/source.h"
#include "support/program.h"
#include "trace/ops/table.h"
#include "trace/schema.h"

#define HEADER FULGURITE_SOURCE_DIR "/include/fulgurite/ops.h"
#define REFERENCE FULGURITE_SOURCE_DIR "/docs/ops.md"
#define MARKER "<!-- The rest is generated from the op table. -->\n"

static bool is_public(const op *row) {
    return row && !(row->flags & OP_INTERNAL);
}

static bool is_registered(const op *row) {
    const op *found = op_find(row->name);
    while (found && found != row && !row->in_place_of)
        found = op_next_overload(found);
    return found != NULL;
}

TEST(every_row_is_registered_and_says_how_to_compute_it) {
    for (const op_group *const *group = op_groups; *group; group++)
        for (const op *row = (*group)->rows; row < (*group)->rows + (*group)->count; row++) {
            ck_assert_msg(is_registered(row), "%s has a bad schema or in_place_of, or the registry is full",
                          row->name);
            int ways = !!row->decompose + !!row->decompose_tuple + !!row->in_place_of + !!row->infer;
            ck_assert_msg(ways == 1, "%s has %d definitions", row->name, ways);
        }
}

TEST(every_primitive_has_a_row) {
    for (primitive p = PRIM_NONE + 1; p < PRIM_COUNT; p++)
        ck_assert_msg(primitive_op(p) && primitive_op(p)->infer, "primitive %d has no row", p);
}

/* Whether the form of a macro fits what some overload of its op can give. */
static bool form_suits(const char *form, const char *name) {
    bool writes = name[strlen(name) - 1] == '_', may_give_one = false, may_give_others = false;
    for (const op *row = op_find(name); row; row = op_next_overload(row)) {
        may_give_one |= !row->decompose_tuple || schema_find(op_schema(row), "return_indices") >= 0;
        may_give_others |= !row->decompose;
    }
    if (strcmp(form, "FG_OP_VOID") == 0)
        return writes || !may_give_one;
    return !writes && (strcmp(form, "FG_OP") == 0 ? may_give_one : may_give_others);
}

static void compare_header(void *context) {
    const char *header = source_read(HEADER).text;
    for (int i = 0; i < op_count(); i++)
        ck_assert_msg(!is_public(op_at(i)) || strstr(header, format("#define fg_%s(...)", op_at(i)->name)),
                      "ops.h has no macro for %s", op_at(i)->name);

    for (const char *at = header; (at = strstr(at, "#define fg_")); at++) {
        char macro[64], form[16], name[64];
        ck_assert_int_eq(sscanf(at, "#define fg_%63[^(](...)%*[ \\\n]%15[^(](\"%63[^\"]", macro, form, name),
                         3);
        ck_assert_msg(is_public(op_find(name)), "fg_%s applies %s, which is no public op", macro, name);
        ck_assert_msg(!strcmp(macro, name) || !strcmp(macro, format("%s_with_indices", name)),
                      "fg_%s applies %s", macro, name);
        ck_assert_msg(form_suits(form, name), "fg_%s cannot be an %s", macro, form);
    }
}

TEST(the_header_has_a_macro_for_each_public_op_and_no_other) {
    with_test_arena(compare_header, NULL);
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

static void append_group(text *page, const char *group) {
    static const char *const casts[] = {[AUTOCAST_KEEP] = "",
                                        [AUTOCAST_LOWER] = "lower ",
                                        [AUTOCAST_F32] = "f32 ",
                                        [AUTOCAST_WIDEST] = "widest "};
    append(page, "\n### %s\n\n| Op | Parameters | Autocast |\n| --- | --- | --- |\n", group);
    for (int i = 0; i < op_count(); i++) {
        const op *row = op_at(i);
        if (is_public(row) && strcmp(op_group_name(row), group) == 0)
            append(page, "| `%s` | `%s` | %s|\n", row->name, row->schema, casts[row->autocast]);
    }
}

static const char *generated_reference(void) {
    text page = {0};
    append(&page, "%s", MARKER);
    for (const op_group *const *group = op_groups; *group; group++)
        if (strcmp((*group)->name, "primitives") != 0 && !strstr(page.at, format("### %s\n", (*group)->name)))
            append_group(&page, (*group)->name);
    return page.at;
}

static void compare_reference(void *context) {
    const char *page = source_read(REFERENCE).text, *generated = strstr(page, MARKER),
               *current = generated_reference();
    ck_assert_ptr_nonnull(generated);
    if (!getenv("FULGURITE_UPDATE_DOCS")) {
        ck_assert_msg(strcmp(generated, current) == 0,
                      "docs/ops.md is out of date; run FULGURITE_UPDATE_DOCS=1 CK_RUN_SUITE=table "
                      "build/tests/fulgurite_tests");
        return;
    }
    FILE *file = fopen(REFERENCE, "w");
    ck_assert_ptr_nonnull(file);
    ck_assert_int_gt(fprintf(file, "%.*s%s", (int)(generated - page), page, current), 0);
    ck_assert_int_eq(fclose(file), 0);
}

TEST(the_reference_is_current) {
    with_test_arena(compare_reference, NULL);
}
