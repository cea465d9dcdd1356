/* Models from ONNX files: the C API, the command, and files that must be refused. */
#include "support/calls.h"
#include "support/models.h"
#include "support/shell.h"

#include "runtime/error.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static fg_module *load(const char *graph) {
    enter_scratch_folder();
    write_model("m.onnx", graph, "");
    return keep_module(fg_onnx_load("m.onnx"));
}

#define FLOATS(sizes, ...) keep_tensor(fg_tensor_new(FG_F32, sizes, (float[]){__VA_ARGS__}))

BODY(predict) {
    fg_return(traced, fg_at(fg_onnx_apply(context, args[0]), 0));
}

TEST(a_model_is_applied_at_the_sizes_of_each_call) {
    fg_module *model = load(LINEAR_GRAPH);
    ck_assert_str_eq(fg_onnx_input_name(model, 0), "x");
    ck_assert_str_eq(fg_onnx_output_name(model, 0), "y");
    ck_assert(!fg_onnx_input_name(model, 1) && !fg_onnx_output_name(model, -1));
    fg_function *function = JIT(predict, model);
    fg_tensor *one = result_of(function, INPUTS(FLOATS(FG_SHAPE(1, 2), 1, 1)));
    fg_tensor *two = result_of(function, INPUTS(FLOATS(FG_SHAPE(2, 2), 1, 0, 0, 1)));
    ck_assert_mem_eq(fg_tensor_data(one), ((float[]){14, 26}), 2 * sizeof(float));
    ck_assert_mem_eq(fg_tensor_data(two), ((float[]){11, 22, 13, 24}), 4 * sizeof(float));
    expect_failure(status_of(function, INPUTS(FLOATS(FG_SHAPE(2), 1, 1))), FG_ERROR_SHAPE,
                   "onnx_test.c:|the input 'x' must be f32[rows, 2], but is f32[2]");
}

#define SHAPE_GRAPH                                                                                          \
    PORT("input", "x", NAMED("rows") FIXED(2))                                                               \
    NODE("s", "Shape", "'x'")                                                                                \
    NODE("t", "Add", "'s', 's'")                                                                             \
    NODE("z", "ConstantOfShape", "'t'")                                                                      \
    NODE("n", "Size", "'z'") NODE("r", "CastLike", "'n', 'x'") NODE("y", "Mul", "'x', 'r'") OUTPUT("y")

static int traces;

BODY(count_traces) {
    traces++;
    fg_return(traced, fg_at(fg_onnx_apply(context, args[0]), 0));
}

TEST(a_model_takes_named_sizes) {
    fg_named_size rows = {"rows", 0, 0, 5};
    fg_jit_options options = {sizeof options, .named_sizes = &rows, .named_size_count = 1};
    fg_function *function = keep_function(fg_jit_with(count_traces, load(SHAPE_GRAPH), &options));
    int first_traces = 0;
    for (int count = 3; count <= 5; count++) {
        fg_tensor *y = result_of(function, INPUTS(FLOATS(FG_SHAPE(count, 2), 1, 1, 1, 1, 1, 1, 1, 1, 1, 1)));
        ck_assert_float_eq(((float *)fg_tensor_data(y))[2 * count - 1], (float)(8 * count));
        first_traces = first_traces ? first_traces : traces;
    }
    ck_assert_int_eq(traces, first_traces);
}

BODY(misname) {
    fg_onnx_apply(context, fg_kw(xx, args[0]));
}

TEST(misuse_is_explained) {
    fg_tensor *x = FLOATS(FG_SHAPE(1, 2), 1, 1);
    fg_module *model = load(LINEAR_GRAPH), *other = keep_module(fg_module_new(FG_F32));
    expect_failure(status_of(JIT(misname, model), INPUTS(x)), FG_ERROR_ARGUMENT, "no input named 'xx'|x");
    expect_failure(status_of(JIT(predict, other), INPUTS(x)), FG_ERROR_ARGUMENT, "fg_onnx_load");
    expect_failure(fg_onnx_save("other.onnx", other), FG_ERROR_ARGUMENT, "fg_onnx_load");
    expect_null(fg_onnx_load(NULL), FG_ERROR_ARGUMENT, "path");
    expect_success(fg_module_set(model, "b", NULL));
    expect_failure(status_of(JIT(predict, model), INPUTS(x)), FG_ERROR_ARGUMENT, "'b' has been removed");
    expect_failure(fg_onnx_save("other.onnx", model), FG_ERROR_ARGUMENT, "needs 'b' as f32[2]");
}

TEST(statistics_are_buffers_and_settings_are_constants) {
    fg_module *model = load(
        PORT("input", "x", FIXED(1) FIXED(1) FIXED(1)) WEIGHT("scale", "1", "2") WEIGHT("shift", "1", "0")
            WEIGHT("mean", "1", "1") WEIGHT("variance", "1", "1") WEIGHT("zoom", "3", "1, 1, 2")
                WEIGHT("half", "", "0.5")
                    NODE("a", "BatchNormalization", "'x', 'scale', 'shift', 'mean', 'variance'")
                        NODE("b", "Resize", "'a', '', 'zoom'") NODE("y", "Mul", "'b', 'half'") OUTPUT("y"));
    ck_assert_int_eq(fg_module_count(model), 4);
    for (int i = 0; i < 4; i++)
        ck_assert_int_eq(fg_tensor_requires_grad(fg_module_get(model, fg_module_name(model, i))), i < 2);
}

typedef struct learner {
    fg_module *model;
    fg_optimizer *optimizer;
} learner;

BODY(train) {
    const learner *l = context;
    fg_optimizer_step(l->optimizer, fg_sum(fg_at(fg_onnx_apply(l->model, fg_kw(x, args[0])), 0)));
}

#define EXTERNAL(location, more)                                                                             \
    PORT("input", "x", FIXED(2))                                                                             \
    "initializer{name: 'w' data_type: 1 dims: 2 data_location: EXTERNAL external_data{key: 'location' "      \
    "value: '" location "'} " more "} " NODE("y", "Mul", "'x', 'w'") OUTPUT("y")

TEST_LOOP(trained_weights_go_back_into_the_file, 2) {
    enter_scratch_folder();
    shell("printf 'skip\\0\\0\\200\\77\\0\\0\\0\\100' >weights"); // 1 and 2
    write_model("m.onnx",
                _i ? EXTERNAL("weights", "external_data{key: 'offset' value: '4'}")
                   : PORT("input", "x", FIXED(2)) WEIGHT("w", "2", "1, 2") NODE("y", "Mul", "'x', 'w'")
                         OUTPUT("y"),
                "");
    learner l = {keep_module(fg_onnx_load("m.onnx"))};
    l.optimizer = keep_optimizer(fg_optimizer_new(l.model, FG_SGD, 0.5));
    fg_tensor *x = FLOATS(FG_SHAPE(2), 4, 8);
    expect_success(fg_call(JIT(train, &l), &x, 1, NULL, 0));
    expect_success(fg_onnx_save("trained.onnx", l.model));
    ck_assert_int_eq(access("trained.onnx.data", F_OK) == 0, _i);
    fg_tensor *y = result_of(JIT(predict, keep_module(fg_onnx_load("trained.onnx"))), &x, 1);
    ck_assert_mem_eq(fg_tensor_data(y), ((float[]){-4, -16}), 2 * sizeof(float));
}

#define X PORT("input", "x", FIXED(2))
#define CALLS_F "node{output: 'y' op_type: 'F' domain: 'mine' input: 'x'} "

static const struct {
    const char *graph, *rest;
    fg_status status;
    const char *fragments;
} refused[] = {
    {X NODE("a", "ImageDecoder", "'x'") NODE("b", "Relu", "'a'") NODE("c", "ImageDecoder", "'b'")
         CALLS_F OUTPUT("y"),
     "", FG_ERROR_UNSUPPORTED, "these ops are not supported: ImageDecoder, mine.F"},
    {X "node{output: 'y' op_type: 'Relu' input: 'x' attribute{name: 'leak' type: INT}}" OUTPUT("y"), "",
     FG_ERROR_UNSUPPORTED, "Relu with the attribute 'leak'"},
    {X NODE("a", "Add", "'x', 'y'") NODE("y", "Relu", "'a'") OUTPUT("y"), "", FG_ERROR_FILE,
     "m.onnx:1: Add|cycle"},
    {X NODE("y", "Add", "'x', 'z'") OUTPUT("y"), "", FG_ERROR_FILE, "'z', which nothing defines"},
    {X NODE("x", "Relu", "'x'") OUTPUT("x"), "", FG_ERROR_FILE, "already defined"},
    {X OUTPUT("y"), "", FG_ERROR_FILE, "nothing defines the output 'y'"},
    {X CALLS_F OUTPUT("y"), "functions{name: 'F' domain: 'mine' input: 'x' output: 'y' " CALLS_F "}",
     FG_ERROR_FILE, "F calls itself"},
    {X WEIGHT("w", "3", "1, 2") OUTPUT("x"), "", FG_ERROR_FILE,
     "'w' is f32[3], which takes 12 bytes, but it has 8"},
    {X WEIGHT("w", "-1", "") OUTPUT("x"), "", FG_ERROR_FILE, "the tensor 'w'"},
    {X WEIGHT("w", "4611686018427387904, 4", "") OUTPUT("x"), "", FG_ERROR_FILE, "the tensor 'w'"},
    {X "initializer{name: 'w' data_type: 8}" OUTPUT("x"), "", FG_ERROR_UNSUPPORTED, "has the type string"},
    {EXTERNAL("../outside", ""), "", FG_ERROR_FILE, "outside the model's folder"},
    {EXTERNAL("/outside", ""), "", FG_ERROR_FILE, "outside the model's folder"},
    {EXTERNAL("link", ""), "", FG_ERROR_FILE, "outside the model's folder"},
    {EXTERNAL("absent", ""), "", FG_ERROR_FILE, "cannot read absent"},
    {EXTERNAL("inside", "external_data{key: 'offset' value: '1'}"), "", FG_ERROR_FILE, "too short"},
    {EXTERNAL("inside", "external_data{key: 'offset' value: '-1'}"), "", FG_ERROR_FILE,
     "not a number of bytes"},
};

TEST_LOOP(a_faulty_model_is_refused_as_it_loads, LENGTH(refused)) {
    enter_scratch_folder();
    shell("mkdir folder && printf 12345678 | tee outside >folder/inside && ln -s ../outside folder/link");
    write_model("folder/m.onnx", refused[_i].graph, refused[_i].rest);
    expect_null(fg_onnx_load("folder/m.onnx"), refused[_i].status, refused[_i].fragments);
}

TEST(a_file_that_is_cut_short_or_is_no_model_is_refused) {
    enter_scratch_folder();
    write_model("m.onnx", LINEAR_GRAPH, "");
    for (long size = strtol(shell("wc -c <m.onnx").output, NULL, 10) - 1; size >= 0; size--) {
        ck_assert_int_eq(truncate("m.onnx", size), 0);
        expect_null(fg_onnx_load("m.onnx"), FG_ERROR_FILE, "m.onnx: ");
    }
    write_file("m.onnx", "version https://git-lfs.github.com/spec/v1\n");
    expect_null(fg_onnx_load("m.onnx"), FG_ERROR_FILE, "Git LFS pointer");
    expect_null(fg_onnx_load("."), FG_ERROR_FILE, "not a file");
    expect_null(fg_onnx_load("absent.onnx"), FG_ERROR_FILE, "absent.onnx: cannot read");
}

/* A graph in an attribute of a node of a graph, and so on. Each field is its tag, and its length in three
 * bytes. */
TEST(deep_nesting_does_not_overflow_the_stack) {
    enum { LEVELS = 300000, MODEL_GRAPH = 0x3a };
    static const int tags[] = {0x32, 0x0a, 0x2a};
    enter_scratch_folder();
    FILE *file = fopen("m.onnx", "wb");
    for (int level = 0; level < LEVELS; level++) {
        int rest = 4 * (LEVELS - 1 - level);
        (void)fprintf(file, "%c%c%c%c", level ? tags[level % 3] : MODEL_GRAPH, rest | 0x80, rest >> 7 | 0x80,
                      rest >> 14);
    }
    ck_assert_int_eq(fclose(file), 0);
    expect_null(fg_onnx_load("m.onnx"), FG_ERROR_FILE, "nested too deeply");
}

/* The command. */

static void prepare_model(void) {
    prepare_files("inputs.fg",
                  "# x = [1, 1]\n# target = [0, 0]\n"
                  "def f(x: \"f32[1, 2] requires_grad\", target: \"f32[1, 2]\"):\n    return x\n",
                  (test_run){.backward = true, .unit_derivatives = true});
    write_model("m.onnx", LINEAR_GRAPH, "");
}

static void expect_run(const char *words, const char *claims) {
    outcome done = fulgurite("run %s --inputs in.safetensors --outputs out.safetensors", words);
    ck_assert_msg(done.status == 0, "%s", done.errors);
    expect_outputs(keep_file(fg_safetensors_load("out.safetensors")), claims);
}

TEST(the_command_runs_and_traces_a_model) {
    prepare_model();
    expect_run("m.onnx", "out0 = [14, 26]; out0.requires_grad is false");
    expect_run("m.onnx --backward", "x.grad = [3, 7]; b.grad = [1, 1]");
    expect_fragments(fulgurite("trace m.onnx --sizes rows=5").output, "x: \"f32[5, 2]\"|matmul(x, ");
    expect_run("m.onnx --backward --at-most rows=3", "out0 = [14, 26]; x.grad = [3, 7]; b.grad = [1, 1]");
    expect_fragments(fulgurite("trace m.onnx --at-most rows=5").output, "x: \"f32[rows, 2]\"");
}

static const struct {
    const char *words;
    int status;
    const char *fragments;
} wrong_lines[] = {
    {"trace m.onnx", 1, "--sizes rows=N"},
    {"trace m.onnx --sizes row=1", 1, "no input has a dim named 'row'|rows"},
    {"trace m.onnx --at-most row=1", 1, "no input has a dim named 'row'|rows"},
    {"trace m.onnx --sizes rows=rows", 1, "rows=rows needs a number"},
    {"trace m.onnx --sizes rows", 2, "NAME=N"},
    {"compile inputs.fg -o libi.so --loss mse_loss", 2, "--loss needs an ONNX model"},
    {"compile m.onnx -o libm.so --sizes rows=1 --rate 1", 2, "--rate needs --loss"},
    {"compile m.onnx -o libm.so --sizes rows=1 --train b", 2, "--train needs --loss"},
    {"trace m.onnx --sizes rows=1,rows=2", 2, "--sizes has rows twice"},
    {"trace m.onnx --sizes rows=1 --at-most rows=2", 2, "rows is in both"},
    {"compile m.onnx -o libm.so --sizes rows=1 --loss relu", 2, "--loss takes an op such as"},
    {"compile m.onnx -o libm.so --sizes rows=1 --loss mse_loss --train 'fc*'", 1,
     "matches 'fc*'; it has onnx::w b"},
    {"compile m.onnx -o libin.so --sizes rows=1", 1, "in.safetensors: the library's state would replace"},
    {"compile m.onnx inputs.fg -o libm.so", 2, "by itself"},
    {"export m.onnx --weights in.safetensors -o new.onnx", 1, "in.safetensors"},
};

TEST_LOOP(the_command_explains_what_a_model_needs, LENGTH(wrong_lines)) {
    prepare_model();
    outcome done = fulgurite("%s", wrong_lines[_i].words);
    ck_assert_int_eq(done.status, wrong_lines[_i].status);
    expect_fragments(done.errors, wrong_lines[_i].fragments);
}

static const char device[] =
    "#include \"net.h\"\n#include <stdlib.h>\n"
    "int main(void) {\n"
    "    static net_state state;\n"
    "    net_workspace *w = net_workspace_init(malloc(net_workspace_bytes(1)), net_workspace_bytes(1), 1);\n"
    "    float x[] = {1, 1}, target[] = {0, 0}, loss, y[2];\n"
    "    return net_load(w, &state, \"net.safetensors\") || net_train(w, &state, x, target, &loss) ||\n"
    "           net_predict(w, &state, x, y) || loss != 436 || y[0] != 7 || net_save(w, &state, "
    "\"learned\");\n"
    "}\n";

TEST_LOOP(a_model_becomes_a_library_that_learns_and_a_model_again, 2) {
    prepare_model();
    write_file("device.c", device);
    write_file(
        "loss.fg",
        "def loss(target: \"f32[rows, 2]\", y: \"f32[1, 2]\"):\n    return mean(square(y - target))\n");
    outcome done =
        fulgurite("compile m.onnx -o libnet.a --sizes rows=1 --loss %s --train b --optimizer sgd --rate 0.5",
                  _i ? "loss.fg" : "mse_loss");
    ck_assert_msg(done.status == 0, "%s", done.errors);
    done = shell("'" FULGURITE_C_COMPILER "' device.c libnet.a -lm -pthread && ./a.out");
    ck_assert_msg(done.status == 0, "%s", done.errors);
    ck_assert_int_eq(fulgurite("export m.onnx --weights learned -o learned.onnx").status, 0);
    expect_run("learned.onnx", "out0 = [7, 13]");
}
