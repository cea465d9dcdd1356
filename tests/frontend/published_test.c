/* Checkpoints as they are published: in shards, in part, and in narrow dtypes. */
#include "support/calls.h"
#include "support/shell.h"

#include <stdio.h>
#include <string.h>

/* Apostrophes in `header` stand for quotes. */
static void write_raw(const char *path, const char *header, const void *data, size_t bytes) {
    FILE *file = fopen(path, "wb");
    uint64_t length = strlen(header);
    ck_assert(file && fwrite(&length, sizeof length, 1, file) == 1);
    for (; *header; header++)
        (void)fputc(*header == '\'' ? '"' : *header, file);
    ck_assert(fwrite(data, 1, bytes, file) == bytes && fclose(file) == 0);
}

static void save_one(const char *path, const char *key, fg_tensor *tensor) {
    fg_safetensors *file = keep_file(fg_safetensors_new());
    expect_success(fg_safetensors_set(file, key, tensor));
    expect_success(fg_safetensors_save(file, path));
}

static void write_shards(const char *weight_map) {
    char index[256];
    enter_scratch_folder();
    ck_assert_int_eq(shell("mkdir model").status, 0);
    save_one("model/1", "a", REALS(1, 2));
    save_one("model/2", "b", REALS(3));
    write_file("model/pointer", "version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n");
    (void)snprintf(index, sizeof index, "{\"metadata\": {\"total_size\": 24}, \"weight_map\": %s}",
                   weight_map);
    write_file("model/model.safetensors.index.json", index);
}

TEST(shards_load_as_one_file_from_their_index_or_their_folder) {
    write_shards("{\"b\": \"2\", \"a\": \"1\"}");
    expect_outputs(keep_file(fg_safetensors_load("model")), "a = [1, 2]; b = [3]");
    expect_outputs(keep_file(fg_safetensors_load("model/model.safetensors.index.json")),
                   "a = [1, 2]; b = [3]");
    save_one("model.safetensors", "c", REALS(4));
    expect_outputs(keep_file(fg_safetensors_load(".")), "c = [4]");
}

static const struct {
    const char *weight_map, *fragments;
} bad_indexes[] = {
    {"{", "cannot read the index"},
    {"[]", "no weight_map"},
    {"{\"a\": 1}", "'a' must be a file"},
    {"{\"a\": \"../model/1\"}", "'a' must be a file in the folder"},
    {"{\"a\": \"1\", \"b\": \"1\"}", "'b' in 1, which does not have it"},
    {"{\"a\": \"1\", \"b\": \"3\"}", "model/3: cannot open"},
    {"{\"a\": \"pointer\"}", "model/pointer: |Git LFS pointer"},
};

TEST_LOOP(a_bad_index_or_shard_is_named, LENGTH(bad_indexes)) {
    write_shards(bad_indexes[_i].weight_map);
    expect_null(fg_safetensors_load("model"), FG_ERROR_FILE, bad_indexes[_i].fragments);
}

static const struct {
    const char *dtype;
    int count;
    const char *expected;
} narrow[] = {
    {"U16", 4, "[14337, 32894, 65535, 1]"},
    {"U32", 2, "[2155755521, 131071]"},
    {"F8_E4M3", 8, "[0.001953125, 1, 448, 0, nan, nan, 0.001953125, 0]"},
    {"F8_E4M3FNUZ", 8, "[0.0009765625, 0.5, 224, nan, -240, -240, 0.0009765625, 0]"},
    {"F8_E5M2", 8, "[0.0000152587890625, 0.5, nan, 0, nan, nan, 0.0000152587890625, 0]"},
    {"F8_E5M2FNUZ", 8, "[0.00000762939453125, 0.25, 49152, nan, -57344, -57344, 0.00000762939453125, 0]"},
    {"F4", 16, "[0.5, 0, 0, 1.5, -4, 6, 0, 0, -6, -6, -6, -6, 0.5, 0, 0, 0]"},
};

TEST_LOOP(dtypes_that_no_tensor_has_are_read_as_others, LENGTH(narrow)) {
    char header[128], claim[160];
    enter_scratch_folder();
    (void)snprintf(header, sizeof header, "{'a':{'dtype':'%s','shape':[%d],'data_offsets':[0,8]}}",
                   narrow[_i].dtype, narrow[_i].count);
    write_raw("file", header, (uint8_t[]){0x01, 0x38, 0x7e, 0x80, 0xff, 0xff, 0x01, 0x00}, 8);
    fg_safetensors *file = keep_file(fg_safetensors_load("file"));
    bool is_float = *narrow[_i].dtype == 'F';
    expect_null(fg_safetensors_get_as(file, "a", is_float ? FG_I64 : FG_F32), FG_ERROR_DTYPE,
                narrow[_i].dtype);
    expect_success(fg_safetensors_set(
        file, "read", keep_tensor(fg_safetensors_get_as(file, "a", is_float ? FG_F64 : FG_I64))));
    (void)snprintf(claim, sizeof claim, "read = %s", narrow[_i].expected);
    expect_outputs(file, claim);
}

enum { ROWS = 2, COLUMNS = 200, CODE_OF_ONE = 0x38 };

static const struct {
    const char *key, *sizes;
    int count;
    float corners[4]; /* of the weight; zeros if it is refused */
} scalings[] = {
    {"other", "1", 1, {1, 1, 1, 1}},
    {"w_scale", "", 1, {2, 2, 2, 2}},
    {"w_scale", "2,1", 2, {2, 2, 3, 3}},
    {"w_scale_inv", "1,2", 2, {2, 2, 2, 2}}, // the corners are in columns 0 and 127, which share a block
    {"w_scale", "2,2", 4, {2, 2, 4, 4}},
    {"w_scale", "1,3", 3, {0}},
    {"w_scale", "1,4", 4, {0}}, // the blocks may be of 50, or of 64
};

TEST_LOOP(a_weight_in_8_bits_is_multiplied_by_its_scales, LENGTH(scalings)) {
    struct {
        uint8_t codes[ROWS * COLUMNS];
        float scales[4];
    } data = {.scales = {2, 3, 4, 5}};
    memset(data.codes, CODE_OF_ONE, sizeof data.codes);
    size_t bytes = sizeof data.codes + scalings[_i].count * sizeof(float);
    char header[256];
    (void)snprintf(header, sizeof header,
                   "{'w':{'dtype':'F8_E4M3','shape':[2,200],'data_offsets':[0,400]},"
                   "'%s':{'dtype':'F32','shape':[%s],'data_offsets':[400,%zu]}}",
                   scalings[_i].key, scalings[_i].sizes, bytes);
    enter_scratch_folder();
    write_raw("file", header, &data, bytes);
    fg_module *model = keep_module(fg_module_new(FG_F32));
    const float *w = fg_tensor_data(fg_add_parameter(model, "w", FG_SHAPE(ROWS, COLUMNS)));
    ck_assert_int_eq(fg_checkpoint_load("file", model, NULL, NULL),
                     scalings[_i].corners[0] > 0 ? FG_OK : FG_ERROR_SHAPE);
    ck_assert_mem_eq(((float[]){w[0], w[127], w[COLUMNS], w[COLUMNS + 127]}), scalings[_i].corners,
                     4 * sizeof *w);
    bool has_two_blocks = strstr(scalings[_i].sizes, ",2");
    ck_assert_float_eq(w[128], w[127] + (float)has_two_blocks);
}

static fg_module *classifier(fg_module *root, fg_module **head) {
    fg_seed(3);
    fg_add_embedding(keep_module(root), "words", 2, 1);
    *head = fg_add_linear(root, "head", 1, 2);
    return root;
}

static void note(const char *key, fg_mismatch mismatch, void *notes) {
    size_t used = strlen(notes);
    (void)snprintf((char *)notes + used, 100 - used, "%c%s ", mismatch == FG_MISSING ? '-' : '+', key);
}

BODY(apply_layer) {
    fg_return(traced, fg_linear_layer(context, args[0]));
}

TEST(a_partial_load_reports_the_rest_and_draws_what_was_put_off) {
    enter_scratch_folder();
    fg_safetensors *file = keep_file(fg_safetensors_new());
    expect_success(fg_safetensors_set(file, "base.words.weight", sample_tensor(FG_SHAPE(2, 1), false)));
    expect_success(fg_safetensors_set(file, "pooler", REALS(1)));
    expect_success(fg_safetensors_save(file, "file"));

    fg_module *head = NULL, *drawn = classifier(fg_module_new(FG_F64), &head);
    fg_module *put_off = classifier(fg_module_new_for_loading(FG_F64), &head);
    fg_function *function = JIT(apply_layer, head);
    expect_tensor(fg_module_get(put_off, "head.bias"), "f64[2] requires_grad [0, 0]");
    expect_failure(status_of(function, INPUTS(REALS(1))), FG_ERROR_ARGUMENT,
                   "'words.weight' has no values yet");
    expect_failure(fg_checkpoint_save("empty", put_off, NULL, 0), FG_ERROR_ARGUMENT, "no values yet");

    char notes[100] = "";
    fg_checkpoint_options options = {sizeof options, .report = note, .context = notes, .partial = true};
    expect_failure(fg_checkpoint_load_with("file", put_off, &options), FG_ERROR_FILE,
                   "with the prefix 'base.'");
    options.prefix = "base.";
    expect_success(fg_checkpoint_load_with("file", put_off, &options));
    ck_assert_str_eq(notes, "-base.head.weight -base.head.bias +pooler ");
    expect_success(status_of(function, INPUTS(REALS(1))));

    const char *log = collect_log();
    options.report = NULL;
    expect_success(fg_checkpoint_load_with("file", drawn, &options));
    expect_fragments(log, "2 of the model's tensors are not in it|1 of its tensors are not in the model");
    ck_assert(module_distance(drawn, put_off) == 0);
    options.partial = false;
    expect_failure(fg_checkpoint_load_with("file", drawn, &options), FG_ERROR_FILE, "'base.head.weight'");
}
