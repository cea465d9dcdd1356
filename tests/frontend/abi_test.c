/* What compiled programs rely on: the layout of every public struct, and that option structs can grow. */
#include "support/calls.h"
#include "support/shell.h"

#include <string.h>

/* Each struct's size, and each field with its offset. A row may only grow. A new field must start at or past
 * the size that was released: in the padding before that, older programs have whatever bytes happen to be
 * there. */
static const struct {
    const char *name;
    int size;
    const char *fields;
} layouts[] = {
    {"fg_location", 16, "file 0 line 8"},
    {"fg_shape", 136, "rank 0 sizes 8"},
    {"fg_tensor_proxy", 8, "trace_serial 0 index 4"},
    {"fg_runtime_tensor_proxy", 24, "proxy 0 requires_grad 8 is_leaf 9 strides 16"},
    {"fg_proxy_list", 12, "trace_serial 0 first 4 count 8"},
    {"fg_arg", 32, "kind 0 keyword 8 as 16 as.list.index 20"},
    {"fg_array", 32, "data 0 count 8 sizes 16 rank 24 dtype 28"},
    {"fg_derived", 24, "results 0 derivatives 12"},
    {"fg_named_size", 24, "name 0 input 8 dim 12 at_most 16"},
    {"fg_jit_options", 56,
     "size 0 name 8 executor 16 cache_limit 20 check_finite 24 data_parallel 25 memory_budget 32 "
     "named_sizes 40 named_size_count 48"},
    {"fg_call_options", 64,
     "size 0 statics 8 static_count 16 buffers 24 tangents 32 result_tangents 40 threads 48 seed 56"},
    {"fg_backward_options", 48,
     "size 0 cotangents 8 retain_graph 16 create_graph 17 inputs 24 gradients 32 input_count 40"},
    {"fg_inspect_options", 48, "size 0 stage 8 format 16 backward 20 why 24 statics 32 static_count 40"},
    {"fg_profile_options", 24, "size 0 call 8 calls 16 timeline 20"},
    {"fg_checkpoint_options", 56, "size 0 optimizer 8 step 16 prefix 24 report 32 context 40 partial 48"},
    {"fg_program_options", 48, "size 0 name 8 statics 16 static_count 24 backward 28 tangents 32 state 40"},
    {"fg_library_options", 40, "size 0 target 8 cpu 16 compiler 24 threads 32"},
    {"fg_custom_function", 48, "size 0 name 8 forward 16 backward 24 jvp 32 context 40"},
    {"fg_gradcheck_options", 64,
     "size 0 skip 8 fast 12 seed 16 step 24 atol 32 rtol 40 statics 48 static_count 56"},
};

/* The initializer has one value for each pinned field, so a field that is not pinned is a missing
 * initializer. */
static void append_assertions(text *out, int row) {
    const char *name = layouts[row].name;
    text values = empty_text();
    append(out, "_Static_assert(sizeof(%s) == %d, \"%s\");\n", name, layouts[row].size, name);
    for (char *rest = format("%s", layouts[row].fields); rest;) {
        const char *field = strsep(&rest, " "), *offset = strsep(&rest, " ");
        append(out, "_Static_assert(offsetof(%s, %s) == %s, \"%s.%s\");\n", name, field, offset, name, field);
        bool is_aggregate = strstr(" proxy as results derivatives ", format(" %s ", field)) ||
                            (strcmp(name, "fg_shape") == 0 && strcmp(field, "sizes") == 0);
        append(&values, "%s", strchr(field, '.') ? "" : is_aggregate ? "{0}, " : "0, ");
    }
    append(out, "%s whole_%d = {%s};\n", name, row, values.at);
}

static void write_assertions(void *unused) {
    text out = {0};
    append(&out, "#include <fulgurite/fulgurite.h>\n");
    for (int row = 0; row < LENGTH(layouts); row++)
        append_assertions(&out, row);
    write_file("layouts.c", out.at);
}

TEST(every_public_struct_keeps_its_layout) {
    enter_scratch_folder();
    with_test_arena(write_assertions, NULL);
    outcome compiled = shell(
        "'" FULGURITE_C_COMPILER
        "' -Wmissing-field-initializers -Wno-missing-braces -Werror -fsyntax-only -I'" FULGURITE_SOURCE_DIR
        "/include' layouts.c");
    ck_assert_msg(compiled.status == 0, "%.2000s", compiled.errors);
    outcome unpinned =
        shell("grep -ohP '^typedef struct \\K\\w+(?= \\{)' '" FULGURITE_SOURCE_DIR "'/include/fulgurite/*.h |"
              " while read -r name; do grep -qF \"sizeof($name)\" layouts.c || echo $name; done");
    ck_assert_str_eq(unpinned.output, "");
}

BODY(draw) {
    *(int *)context = fg_threads();
    fg_return(traced, fg_rand(2));
}

static double drawn_with(fg_function *function, const void *options) {
    fg_tensor *result = NULL;
    expect_success(fg_call_with(function, NULL, 0, &result, 1, options));
    return *(float *)fg_tensor_data(keep_tensor(result));
}

TEST(a_newer_struct_is_accepted_while_its_new_fields_are_zero) {
    struct {
        fg_call_options known;
        int64_t newer[2];
    } options = {{sizeof options}};
    fg_tensor *result = NULL;
    fg_function *function = JIT(draw, &(int){0});
    ck_assert_double_lt(drawn_with(function, &options), 1);
    options.newer[1] = 1;
    expect_failure(fg_call_with(function, NULL, 0, &result, 1, &options.known), FG_ERROR_UNSUPPORTED,
                   "newer version");
    options.known.size = SIZE_MAX;
    expect_failure(fg_call_with(function, NULL, 0, &result, 1, &options.known), FG_ERROR_ARGUMENT, "`size`");
}

TEST(an_older_struct_is_read_no_further_than_its_size) {
    fg_call_options options = {offsetof(fg_call_options, threads), .threads = -1, .seed = (void *)1};
    ck_assert_double_lt(drawn_with(JIT(draw, &(int){0}), &options), 1);
}

TEST(a_call_may_have_threads_and_a_seed_of_its_own) {
    int threads = 0;
    fg_function *function = JIT(draw, &threads);
    fg_call_options options = {sizeof options, .threads = 1, .seed = &(uint64_t){7}};
    fg_set_threads(3);
    fg_seed(7);
    double own = drawn_with(function, &options);
    ck_assert(threads == 1 && fg_threads() == 3);
    ck_assert(drawn_with(function, NULL) == own);
    ck_assert(drawn_with(function, NULL) != own && drawn_with(function, &options) == own);

    options.threads = -1;
    expect_failure(fg_compile(function, NULL, 0, &options, NULL), FG_ERROR_ARGUMENT, "`threads` is negative");
}
