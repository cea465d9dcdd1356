/* Safetensors files: all that the format allows opens, damage is named, and a save is whole or nothing. */
#include "runtime/dtype.h"
#include "support/calls.h"
#include "support/shell.h"

#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#define PATH "file.safetensors"

/* Apostrophes in `header` stand for quotes. The data is the bytes 1, 2, 3, ... */
static void write_raw(const char *header, int data_bytes) {
    enter_scratch_folder();
    FILE *file = fopen(PATH, "wb");
    uint64_t length = strlen(header);
    ck_assert(file && fwrite(&length, sizeof length, 1, file) == 1);
    for (; *header; header++)
        (void)fputc(*header == '\'' ? '"' : *header, file);
    for (int i = 0; i < data_bytes; i++)
        (void)fputc(i + 1, file);
    ck_assert_int_eq(fclose(file), 0);
}

#define ENTRY(name, dtype, sizes, offsets)                                                                   \
    "'" name "':{'dtype':'" dtype "','shape':[" sizes "],'data_offsets':[" offsets "]}"

static const struct {
    const char *header;
    int data_bytes;
    const char *name, *expected;
} valid[] = {
    {"{" ENTRY("a", "U8", "2", "0,2") "}    ", 2, "a", "u8[2] [1, 2]"},
    {"{\n 'a' : { 'data_offsets' : [0, 1], 'shape' : [], 'more' : 1, 'dtype' : 'I8' } }", 1, "a", "i8[] 1"},
    {"{" ENTRY("a", "I32", "1", "1,5") "," ENTRY("b", "U8", "1", "0,1") "}", 5, "a", "i32[1] [84148994]"},
    {"{" ENTRY("b", "U8", "1", "0,1") "," ENTRY("a", "F32", "0,3", "0,0") "}", 1, "a", "f32[0, 3] []"},
    {"{" ENTRY("a", "BOOL", "2", "0,2") ",'__metadata__':null}", 2, "a", "bool[2] [true, true]"},
    {"{" ENTRY("\\u00e9 \\\\", "U8", "1", "0,1") "}", 1, "\xc3\xa9 \\", "u8[1] [1]"},
    {"{" ENTRY("", "U8", "1", "0,1") "}", 1, "", "u8[1] [1]"},
    {"{" ENTRY("b", "F8_E4M3", "2", "0,2") "," ENTRY("a", "U8", "1", "2,3") "}", 3, "a", "u8[1] [3]"},
};

TEST_LOOP(a_valid_file_opens_and_survives_a_save, LENGTH(valid)) {
    write_raw(valid[_i].header, valid[_i].data_bytes);
    fg_safetensors *first = keep_file(fg_safetensors_load(PATH));
    expect_success(fg_safetensors_save(first, PATH));
    fg_safetensors *second = keep_file(fg_safetensors_load(PATH));
    expect_tensor(fg_safetensors_get(first, valid[_i].name), valid[_i].expected);
    expect_tensor(fg_safetensors_get(second, valid[_i].name), valid[_i].expected);
    ck_assert_int_eq(fg_safetensors_count(second), fg_safetensors_count(first));
}

TEST(a_tensor_that_is_missing_or_foreign_is_named) {
    write_raw("{" ENTRY("wide", "U16", "2", "0,4") "}", 4);
    fg_safetensors *file = keep_file(fg_safetensors_load(PATH));
    expect_null(fg_safetensors_get(file, "wide"), FG_ERROR_UNSUPPORTED, PATH "|'wide' is U16");
    expect_null(fg_safetensors_get(file, "other"), FG_ERROR_FILE, PATH "|no tensor named 'other'");
    write_raw("{}", 0);
    ck_assert_int_eq(fg_safetensors_count(keep_file(fg_safetensors_load(PATH))), 0);
}

TEST(foreign_tensors_are_saved_aligned) {
    write_raw("{" ENTRY("a", "F16", "1", "0,2") "," ENTRY("b", "U32", "1", "2,6") "," ENTRY("c", "C64", "1",
                                                                                            "6,14") "}",
              14);
    expect_success(fg_safetensors_save(keep_file(fg_safetensors_load(PATH)), PATH));
    ck_assert_str_eq(shell("grep -aoP 'offsets\":\\K[^}]*' " PATH " | xargs").output,
                     "[12,14] [8,12] [0,8]\n");
}

static const struct {
    const char *header;
    int data_bytes;
    const char *message;
} damaged[] = {
    {"", 0, "not valid JSON"},
    {"{'a':", 0, "not valid JSON"},
    {"[]", 0, "not a JSON object"},
    {"{'__metadata__':{'k':1}}", 0, "metadata 'k' is not a string"},
    {"{'a':{'dtype':'U8'}}", 0, "tensor 'a' needs"},
    {"{" ENTRY("a", "U8", "1", "0,1") "," ENTRY("a", "U8", "1", "1,2") "}", 2, "duplicate"},
    {"{" ENTRY("a", "U8", "-1", "0,1") "}", 1, "tensor 'a'|not a list of sizes"},
    {"{" ENTRY("a", "U8", "1", "1,0") "}", 1, "tensor 'a'|no range"},
    {"{" ENTRY("a", "F32", "2", "0,4") "}", 4, "tensor 'a' is f32[2]|8 bytes|span 4"},
    {"{" ENTRY("a", "U16", "4", "0,3") "}", 3, "tensor 'a' is U16|3 bytes"},
    {"{" ENTRY("a", "F4", "3", "0,1") "}", 1, "tensor 'a' is F4"},
    {"{" ENTRY("a", "U64", "4611686018427387904,4", "0,0") "}", 0, "tensor 'a' is U64"},
    {"{" ENTRY("a", "U8", "4611686018427387904,4", "0,0") "}", 0, "tensor 'a'|too large"},
    {"{" ENTRY("a", "U8", "1000000000000", "0,1000000000000") "}", 1, "truncated: tensor 'a'"},
    {"{" ENTRY("a", "U8", "2", "0,2") "," ENTRY("b", "U8", "2", "1,3") "}", 3, "'a' and 'b' overlap"},
    {"{" ENTRY("a", "U8", "1", "1,2") "}", 2, "before tensor 'a'"},
    {"{" ENTRY("a", "U8", "1", "0,1") "}", 3, "last 2 bytes"},
};

TEST_LOOP(damage_is_named, LENGTH(damaged)) {
    write_raw(damaged[_i].header, damaged[_i].data_bytes);
    expect_null(fg_safetensors_load(PATH), FG_ERROR_FILE, damaged[_i].message);
    expect_fragments(fg_last_error(), PATH ": ");
}

TEST(a_file_from_torch_save_is_recognized) {
    enter_scratch_folder();
    write_file(PATH, "PK\3\4 and the rest of an archive");
    expect_null(fg_safetensors_load(PATH), FG_ERROR_FILE, "zip archive|safetensors.torch.save_file");
}

static fg_safetensors *file_with(fg_tensor *tensor) {
    fg_safetensors *file = keep_file(fg_safetensors_new());
    expect_success(fg_safetensors_set(file, "x", tensor));
    return file;
}

TEST(a_file_cut_at_any_byte_is_called_truncated) {
    enter_scratch_folder();
    expect_success(fg_safetensors_save(file_with(REALS(1, 2)), PATH));
    struct stat facts;
    ck_assert_int_eq(stat(PATH, &facts), 0);
    for (off_t size = facts.st_size - 1; size >= 0; size--) {
        ck_assert_int_eq(truncate(PATH, size), 0);
        expect_null(fg_safetensors_load(PATH), FG_ERROR_FILE, PATH ": truncated");
    }
    expect_null(fg_safetensors_load("."), FG_ERROR_FILE, "not a regular file");
    expect_null(fg_safetensors_load("absent"), FG_ERROR_FILE, "absent: cannot open");
}

TEST(every_dtype_and_strided_tensors_and_metadata_round_trip) {
    enter_scratch_folder();
    fg_safetensors *file = keep_file(fg_safetensors_new());
    for (fg_dtype dtype = 0; (int)dtype < DTYPE_COUNT; dtype++) {
        fg_tensor *x = keep_tensor(fg_tensor_new_strided(dtype, FG_SHAPE(3, 3), (int64_t[]){1, 3}));
        for (int i = 0; i < 9; i++)
            element_store(dtype, fg_tensor_data(x), i,
                          element_convert((element){.integer = i / 2}, FG_I64, dtype));
        expect_success(fg_safetensors_set(file, dtype_name(dtype), x));
    }
    expect_success(fg_safetensors_set_metadata(file, "note", "two\n\"lines\""));
    expect_success(fg_safetensors_save(file, PATH));
    fg_safetensors *loaded = keep_file(fg_safetensors_load(PATH));
    expect_close(loaded, file);
    expect_tensor(fg_safetensors_get(loaded, "bf16"), "bf16[3, 3] [[0, 1, 3], [0, 2, 3], [1, 2, 4]]");
    ck_assert_str_eq(fg_safetensors_get_metadata(loaded, "note"), "two\n\"lines\"");
    ck_assert_str_eq(fg_safetensors_name(loaded, 0), "bool");
}

static void die_at_once(int signal) {
    (void)raise(SIGKILL);
}

/* A limit on the size of files stops the save halfway: with an error, or by killing the process. */
TEST_LOOP(a_failed_or_killed_save_leaves_only_the_previous_file, 2) {
    enter_scratch_folder();
    expect_success(fg_safetensors_save(file_with(REALS(1, 2)), PATH));
    fg_safetensors *large = file_with(keep_tensor(fg_tensor_new(FG_F64, FG_SHAPE(1000), NULL)));
    pid_t child = fork();
    if (!child) {
        (void)signal(SIGXFSZ, _i ? die_at_once : SIG_IGN);
        setrlimit(RLIMIT_FSIZE, &(struct rlimit){4000, 4000});
        _exit(fg_safetensors_save(large, PATH));
    }
    int status = 0;
    ck_assert_int_eq(waitpid(child, &status, 0), child);
    ck_assert_int_eq(_i ? WTERMSIG(status) : WEXITSTATUS(status), _i ? SIGKILL : FG_ERROR_FILE);
    expect_tensor(fg_safetensors_get(keep_file(fg_safetensors_load(PATH)), "x"), "f64[2] [1, 2]");
    ck_assert_str_eq(shell("ls -A | grep -v -e '^.output$' -e '^.errors$'").output, PATH "\n");
}

TEST(a_save_follows_a_link_and_keeps_permissions) {
    enter_scratch_folder();
    write_file(PATH, "old");
    ck_assert(chmod(PATH, 0640) == 0 && symlink(PATH, "link") == 0);
    expect_success(fg_safetensors_save(file_with(REALS(3)), "link"));
    expect_tensor(fg_safetensors_get(keep_file(fg_safetensors_load(PATH)), "x"), "f64[1] [3]");
    ck_assert_str_eq(shell("stat -c %%a " PATH).output, "640\n");
    expect_failure(fg_safetensors_save(file_with(REALS(3)), "absent/x"), FG_ERROR_FILE,
                   "absent/x: cannot write");
}
