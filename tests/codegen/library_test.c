/* Making libraries, with the command and from C; and running them by their signatures. */
#include "support/calls.h"
#include "support/shell.h"

#include <dlfcn.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>

#define FILES " --inputs in.safetensors --outputs out.safetensors "
#define ROUND_TRIP " '" FULGURITE_SOURCE_DIR "/tests/codegen/library/round_trip.c' "
#define STRICTLY " -Wall -Wextra -Wpedantic -Werror "

static void expect_done(outcome done) {
    ck_assert_msg(done.status == 0, "%d: %.2000s", done.status, done.errors);
}

static void expect_refused(outcome done, int status, const char *fragments) {
    ck_assert_msg(done.status == status, "%d: %.2000s", done.status, done.errors);
    expect_fragments(done.errors, fragments);
}

static const char step[] = "def step(x: \"f32[8, 4]\", y: \"i64[8]\", w: \"f32[3, 4] requires_grad\"):\n"
                           "    loss = cross_entropy(linear(dropout(x, 0.2), w), y)\n"
                           "    dw, = grad(loss, [w])\n"
                           "    with no_grad():\n"
                           "        sub_(w, 0.1 * dw)\n"
                           "    return detach(loss)\n";

static const char views[] =
    "def f(a: \"f32[2, 3] strides=[1, 4]\", b: \"f32[2, 3] alias=a\", w: \"f64[3] requires_grad\",\n"
    "      int: \"f16[0]\", SIZE_MAX: \"u8[]\", h: \"f32[3] requires_grad non_leaf\"):\n"
    "    mul_(select(t(a), 0, 0), -1)\n"
    "    mul_(h, h)\n"
    "    y = exp(b * w) * h\n"
    "    return y, t(y), y, w, int, gt(b, 0)\n";

static const char quantized[] =
    "def f(q: \"f32[3, 40] requires_grad quantized=nvfp4\", x: \"f32[2, 40] requires_grad\"):\n"
    "    y = quantize(sin(x), \"mxfp8\")\n"
    "    return linear(y, q), y, detach(y), t(y), q\n";

static const char named[] =
    "def f(x: \"f32[n, m] requires_grad\", total: \"f32[m]\", w: \"f32[3] requires_grad\"):\n"
    "    with no_grad():\n"
    "        add_(total, sum(x, 0))\n"
    "    return flatten(x) * sum(w), sum(exp(masked_select(x, gt(x, 0)))), nonzero(gt(x, 1))\n";

static const struct {
    const char *program_text, *options;
    test_run how;
} runs[] = {
    {step, "", {.repeat = 3}},
    {views, "--backward", {.backward = true}},
    {views, "--jvp w,h", {.jvp = "w,h"}},
    {quantized, "--backward", {.backward = true}},

    {"def f(a: \"f64[17, 17]\"):\n    return linalg_inv(a + 40 * eye(17))\n", ""},
    {"def f(a: \"f64[3, 3]\"):\n    def turn(p):\n        return linalg_inv(a + p @ p + 9 * eye(3))\n"
     "    return scan(turn, [a], length=4)\n",
     "--threads 1"},
    {"def f(x: \"f32[3, 20] requires_grad\"):\n    return fft_rfft(x)\n", "--threads 1"},
};

TEST_LOOP(a_library_runs_as_its_program_does_and_its_header_compiles, LENGTH(runs)) {
    bool needs_lapack = strstr(runs[_i].program_text, "eye(17)"); // a smaller solve is generated code
    prepare_files("step.fg", runs[_i].program_text, runs[_i].how);
    expect_done(fulgurite("compile step.fg -o libstep.so %s", runs[_i].options));
    expect_done(fulgurite("run libstep.so" FILES "%s --repeat %d", runs[_i].options,
                          runs[_i].how.repeat ? runs[_i].how.repeat : 1));
    expect_close(keep_file(fg_safetensors_load("out.safetensors")),
                 run_text(runs[_i].program_text, runs[_i].how));
    expect_done(shell("'" FULGURITE_C_COMPILER "' -std=c11" STRICTLY "-fsyntax-only -x c step.h"));
    expect_done(shell("'" FULGURITE_CXX_COMPILER "' -std=c++11" STRICTLY "-fsyntax-only -x c++ step.h"));
    ck_assert_str_eq(
        shell("readelf -d libstep.so | grep -oP 'NEEDED.*\\[\\K\\w+' | grep -vx 'lib[cm]'").output,
        needs_lapack ? "libopenblas\n" : "");
    ck_assert_int_eq(shell("readelf -p .fulgurite.notice libstep.so | grep -q 'The OpenBLAS Project'").status,
                     !needs_lapack);
}

TEST(a_library_takes_any_sizes_up_to_its_bounds) {
    static const int64_t sizes[][2] = {{0, 4}, {1, 1}, {3, 2}, {5, 4}, {6, 4}};
    for (int i = 0; i < LENGTH(sizes); i++) {
        test_run how = {.backward = true, .sizes = {{"n", sizes[i][0]}, {"m", sizes[i][1]}}};
        prepare_files("step.fg", named, how);
        expect_refused(fulgurite("compile step.fg -o libstep.so --at-most n=5"), 1,
                       "needs a bound for the size `m`");
        expect_done(fulgurite("compile step.fg -o libstep.so --backward --threads 1 --at-most n=5,m=4"));
        outcome done = fulgurite("run libstep.so" FILES "--backward");
        if (sizes[i][0] > 5) {
            expect_refused(done, 1, "`n` must be from 0 to 5");
            continue;
        }
        expect_done(done);
        expect_close(keep_file(fg_safetensors_load("out.safetensors")), run_text(named, how));
    }
    expect_done(shell("'" FULGURITE_C_COMPILER "' -std=c11" STRICTLY "-fsyntax-only -x c step.h"));
}

TEST(the_same_input_gives_the_same_bytes_and_run_checks_what_it_is_given) {
    prepare_files("step.fg", step, (test_run){0});
    expect_done(fulgurite("compile step.fg -o libstep.so && mkdir again"));
    expect_done(shell("TMPDIR=again '" FULGURITE_COMMAND "' compile step.fg -o again/libstep.so && "
                      "cmp libstep.so again/libstep.so && cmp step.h again/step.h"));
    ck_assert_str_eq(shell("nm -D --defined-only -j libstep.so | xargs").output,
                     "step_call step_error step_load step_run step_save step_signature step_workspace_bytes "
                     "step_workspace_init\n");

    expect_refused(fulgurite("run libstep.so" FILES "--backward"), 1, "compiled without --backward");
    expect_refused(fulgurite("run libstep.so" FILES "--program act"), 1, "--program: step");
    expect_refused(fulgurite("run libstep.so" FILES "--executor jit"), 2, "not a library");
    expect_done(shell("head -c 9000 libstep.so > libshort.so && "
                      "sed 's/\"format\": 1/\"format\": 7/' libstep.so > liblater.so"));
    expect_refused(fulgurite("run libshort.so" FILES), 1, "libshort.so: |damaged");
    expect_refused(fulgurite("run liblater.so" FILES), 1, "format 7|reads format 1");
    expect_success(fg_safetensors_save(
        sample_inputs("def f(x: \"f32[8, 4]\", y: \"i64[8]\", w: \"f32[4, 3]\"):\n    return x\n",
                      (test_run){0}),
        "in.safetensors"));
    expect_refused(fulgurite("run libstep.so" FILES), 1, "w is f32[4, 3]|needs f32[3, 4]");
    ck_assert_int_eq(shell("test -e out.safetensors").status, 1);
}

/* Readers of format 1 depend on all of this. Keys may be added, but nothing here may change. */
static const char format_1[] =
    "{'format': 1, 'name': 'my_model', 'target': 'aarch64-unknown-linux-gnu', 'cpu': 'generic', 'threads': 1,"
    " 'features': [], 'state_bytes': 128, 'state_alignment': 64, 'state': ["
    "  {'name': 'n', 'dtype': 'i32', 'shape': [2, 2], 'strides': [1, 2], 'bytes': 16, 'offset': 0},"
    "  {'name': 'generator', 'dtype': 'i64', 'shape': [2], 'strides': [1], 'bytes': 16, 'offset': 64,"
    "   'generator': true}],"
    " 'entries': ["
    "  {'symbol': 'my_model_f', 'program': 'f', 'kind': 'forward', 'uses': ['n', 'generator'],"
    "   'writes': ['n', 'generator'], 'arguments': ["
    "   {'name': 'x', 'dtype': 'f32', 'shape': [4], 'strides': [1], 'bytes': 16, 'output': false, 'role': "
    "'input'},"
    "   {'name': 'out0', 'dtype': 'f32', 'shape': [4], 'strides': [1], 'bytes': 5, 'quantized': 'mxfp8',"
    "    'output': true, 'role': 'result', 'requires_grad': true, 'is_leaf': false}]},"
    "  {'symbol': 'my_model_f_backward', 'program': 'f', 'kind': 'backward', 'writes': [], 'arguments': ["
    "   {'name': 'x', 'role': 'input'},"
    "   {'name': 'out0.cotangent', 'bytes': 16, 'output': false, 'role': 'cotangent', 'of': 'out0'},"
    "   {'name': 'x.grad', 'output': true, 'role': 'gradient', 'of': 'x'}]}]}";

static bool includes(json_t *found, json_t *expected) {
    bool holds = found && json_typeof(found) == json_typeof(expected) &&
                 json_array_size(found) == json_array_size(expected);
    const char *key = NULL;
    json_t *part = NULL;
    json_object_foreach (expected, key, part)
        holds = holds && includes(json_object_get(found, key), part);
    for (size_t i = 0; i < json_array_size(expected); i++)
        holds = holds && includes(json_array_get(found, i), json_array_get(expected, i));
    return holds && (json_is_object(expected) || json_is_array(expected) || json_equal(found, expected));
}

#ifdef __x86_64__
TEST(the_signature_keeps_its_promises) {
    prepare_files("step.fg",
                  "def f(x: \"f32[4] requires_grad\", n: \"i32[2, 2] strides=[1, 2]\"):\n"
                  "    add_(n, 1)\n"
                  "    return quantize(x + rand([4]), \"mxfp8\")\n",
                  (test_run){0});
    expect_done(
        fulgurite("compile step.fg -o libmy-model.so --backward --threads 1 --target aarch64-linux-gnu"));
    write_file("expected", format_1);
    const char *signature =
        shell("aarch64-linux-gnu-objcopy --dump-section .fulgurite=/dev/stdout libmy-model.so copy").output;
    json_t *found = json_loads(signature, 0, NULL),
           *expected = json_loads(shell("tr \\' \\\" < expected").output, 0, NULL);
    ck_assert_msg(expected && includes(found, expected), "%s", signature);
    json_decref(found);
    json_decref(expected);
    expect_refused(fulgurite("run libmy-model.so" FILES), 1, "aarch64|this machine cannot run");
}

/* Other machines. Everything is in the state, so one caller serves any program. */

static const char subject[] =
    "# i in 0 .. 70\n"
    "def subject(x: \"f32[70, 45]\", w: \"f32[37, 45] requires_grad\", i: \"i64[70]\", h: \"f16[45]\",\n"
    "            b: \"bf16[37]\", d: \"f64[70, 37]\", m: \"f32[5, 5]\"):\n"
    "    def turn(p, row):\n"
    "        return linalg_inv(linalg_cholesky(3 * eye(5) + p @ t(p))) + 0.1 * sin(narrow(row, 0, 0, 5))\n"
    "    last, = scan(turn, [m], [x])\n"
    "    copy_(m, last)\n"
    "    y = log_softmax(gelu(linear(index_select(x, 0, i) * h, w)) + b, 1)\n"
    "    dw, = grad(sum(y * sin(d)), [w])\n"
    "    with no_grad():\n"
    "        sub_(w, dw)\n"
    "        copy_(d, cumsum(tanh(d), 1))\n"
    "        copy_(x, quantize(x, \"fp8_e4m3\") + randn_like(x))\n"
    "    copy_(i, argsort(i, stable=True) * 3)\n"
    "    mul_(h, h)\n"
    "    exp_(b)\n";

static const struct {
    const char *options, *compiler, *emulator, *lacking;
} machines[] = {
    {"--target aarch64-linux-gnu -o libsubject.so", "aarch64-linux-gnu-gcc",
     "qemu-aarch64 -L /usr/aarch64-linux-gnu -E LD_LIBRARY_PATH=."},
    {"--cpu x86-64 -o libsubject.a", "cc", "qemu-x86_64 -cpu qemu64"},
    {"--cpu x86-64-v3 -o subject.o", "cc", "qemu-x86_64 -cpu Haswell", "qemu-x86_64 -cpu SandyBridge"},
};

TEST_LOOP(a_library_runs_on_its_target_and_fails_on_a_lesser_cpu, LENGTH(machines)) {
    prepare_files("step.fg", subject, (test_run){0});
    expect_done(fulgurite("compile step.fg %s", machines[_i].options));
    expect_done(shell("%s" ROUND_TRIP "%s -lm -pthread && %s ./a.out", machines[_i].compiler,
                      strrchr(machines[_i].options, ' '), machines[_i].emulator));
    fg_safetensors *expected = (fg_safetensors *)run_text(subject, (test_run){0});
    fg_tensor *generator = keep_tensor(fg_tensor_new(FG_I64, FG_SHAPE(2), (int64_t[]){0, 1}));
    expect_success(fg_safetensors_set(expected, "generator", generator));
    expect_close(keep_file(fg_safetensors_load("out.safetensors")), expected);
    if (machines[_i].lacking)
        expect_refused(shell("%s ./a.out", machines[_i].lacking), FG_ERROR_UNSUPPORTED,
                       "this CPU lacks avx2");
    if (_i == 0)
        expect_done(shell("aarch64-linux-gnu-objdump -d libsubject.so | grep -q 'fmla.*\\.4s'"));
}
#endif

TEST(a_library_for_one_thread_calls_nothing_that_locks_or_allocates) {
    prepare_files("step.fg", "def f(x: \"f32[200, 200]\"):\n    return sort(softmax(x @ x, 1))\n",
                  (test_run){0});
    expect_done(fulgurite("compile step.fg -o step.o --threads 1"));
    ck_assert_str_eq(
        shell("nm -uj step.o | grep -vxE 'mem(cpy|set|move)|_GLOBAL_OFFSET_TABLE_|__stack_chk_fail'").output,
        "");
    ck_assert_str_eq(shell("nm -gj --defined-only step.o | grep -v ^step_").output, "");
}

static const struct {
    const char *other, *options;
    int status;
    const char *fragments;
} refusals[] = {
    {"", "-o step.dll", 2, "libNAME.so, libNAME.a or NAME.o"},
    {"", "-o lib2d.so", 2, "starts with a letter"},
    {"", "-o libstep.so --cpu pentium", 1, "pentium"},
    {"", "-o libstep.so --target riscv64-linux-gnu", 1, "riscv64|aarch64-linux-gnu"},
    {"", "-o libstep.so --state v", 1, "`v`|no program"},
    {"", "-o libstep.so --jvp v", 1, "\"v\"|not a parameter"},
    {"", "-o libstep.so --jvp y", 1, "y|floating-point"},
    {"", "-o libstep.so --backward", 1, "none of its results requires grad"},
    {"", "-o libstep.so --cc no-such-compiler", 1, "needs a C compiler|no-such-compiler"},
    {"", "-o libmine.so", 1, "mine.h|did not write"},
    {"", "step.fg -o libstep.so", 1, "two things called step_run"},
    {"def save(x: \"f32[]\"):\n    return x\n", "other.fg -o libstep.so", 1, "step_save|another name"},
    {"def act(w: \"f32[4]\"):\n    return w\n", "other.fg -o libstep.so", 1,
     "`w`|f32[3, 4] in `step`|f32[4] in `act`"},
    {"def act(v: \"f32[4] requires_grad\"):\n    add_(v, 1)\n", "other.fg -o libstep.so", 1,
     "other.fg:2: |leaf"},
    {"def act(a: \"f32[17, 17]\"):\n    return linalg_inv(a)\n", "other.fg -o libstep.so --threads 1", 1,
     "`act`|LAPACK"},
};

TEST_LOOP(a_refused_library_leaves_no_file, LENGTH(refusals)) {
    prepare_files("step.fg", step, (test_run){0});
    write_file("other.fg", refusals[_i].other);
    write_file("mine.h", "int mine;\n");
    setenv("TMPDIR", ".", true);
    expect_refused(fulgurite("compile step.fg %s", refusals[_i].options), refusals[_i].status,
                   refusals[_i].fragments);
    ck_assert_str_eq(shell("ls | xargs; cat mine.h").output,
                     "in.safetensors mine.h other.fg step.fg\nint mine;\n");
}

static const char *const compilers[] = {"./mine", "'../a [b] $c/mine'", "'env \"../a [b] $c/mine\" -O1'"};

TEST_LOOP(the_folder_of_the_compiler_may_have_any_name, LENGTH(compilers)) {
    prepare_files("step.fg", "def f(x: \"f32[2]\"):\n    return x * 2\n", (test_run){0});
    expect_done(shell("mkdir 'a [b] $c' && cd a* && ln -s '" FULGURITE_C_COMPILER
                      "' mine && '" FULGURITE_COMMAND "' compile ../step.fg -o libf.so --threads 1 --cc %s",
                      compilers[_i]));
}

/* From C. */

typedef struct model {
    fg_module *layer;
    fg_optimizer *adam;
    fg_tensor *frozen;
} model;

BODY(predict) {
    model *m = context;
    fg_return(traced, fg_linear_layer(m->layer, fg_linear(args[0], &m->frozen)));
}

BODY(train) {
    model *m = context;
    fg_tensor_proxy loss = fg_mean(fg_square(fg_linear_layer(m->layer, fg_linear(args[0], &m->frozen))));
    fg_optimizer_step(m->adam, loss);
    fg_return(traced, loss);
}

typedef struct opened {
    void *workspace, *state;
    int (*call)(void *workspace, int entry, void *state, void *const *arguments);
    int (*load)(void *workspace, void *state, const char *path);
    int (*save)(void *workspace, const void *state, const char *path);
} opened;

static void close_library(void *handle) {
    dlclose(handle);
}

static opened open_net(void) {
    static _Alignas(64) char state[1 << 14], memory[1 << 18];
    void *handle = dlopen("./libnet.so", RTLD_NOW), *(*init)(void *, size_t, int) = NULL;
    ck_assert_msg(handle, "%s", dlerror());
    at_test_end(close_library, handle);
    *(void **)&init = dlsym(handle, "net_workspace_init");
    opened net = {init(memory, sizeof memory, 1), state};
    *(void **)&net.call = dlsym(handle, "net_call");
    *(void **)&net.load = dlsym(handle, "net_load");
    *(void **)&net.save = dlsym(handle, "net_save");
    return net;
}

TEST(traced_functions_make_a_library_that_trains_as_they_do) {
    enter_scratch_folder();
    fg_module *root = keep_module(fg_module_new(FG_F64));
    fg_tensor *x = sample_tensor(FG_SHAPE(1, 3), false), *dense = sample_tensor(FG_SHAPE(2, 3), false);
    model m = {fg_add_linear(root, "head", 2, 1), keep_optimizer(fg_optimizer_new(root, FG_ADAM, 0.1)),
               keep_tensor(fg_tensor_quantize(dense, "fp8_e4m3"))};
    fg_function *training = JIT(train, &m), *predicting = JIT(predict, &m);

    fg_library *library = fg_library_new();
    expect_failure(fg_library_write(library, "libnet.so", NULL), FG_ERROR_ARGUMENT, "no function");
    expect_success(fg_library_add(library, training, INPUTS(x), NULL));
    expect_success(fg_library_add(
        library, predicting, INPUTS(x),
        &(fg_program_options){sizeof(fg_program_options), .backward = true, .tangents = (bool[]){true}}));
    expect_failure(fg_library_name(library, m.frozen, "a\"b"), FG_ERROR_ARGUMENT, "letters");
    expect_success(fg_library_name(library, m.frozen, "base.weight"));
    expect_success(fg_library_write(library, "libnet.so", NULL));
    expect_success(fg_library_save_state(library, "start"));
    fg_library_free(library);
    expect_fragments(shell("cat net.h").output,
                     "int net_train(|int net_predict_backward(|int net_predict_jvp(|double head_weight[2];|"
                     "base.weight: f64[2, 3] quantized=fp8_e4m3");

    opened net = open_net();
    ck_assert_int_eq(net.load(net.workspace, net.state, "start"), FG_OK);
    for (int i = 0; i < 4; i++) {
        double got = 0, expected = 0;
        ck_assert_int_eq(net.call(net.workspace, i == 3, net.state, (void *[]){fg_tensor_data(x), &got}),
                         FG_OK);
        expected = *(double *)fg_tensor_data(result_of(i == 3 ? predicting : training, INPUTS(x)));
        ck_assert_double_eq_tol(got, expected, 1e-12);
    }

    ck_assert_int_eq(net.save(net.workspace, net.state, "end"), FG_OK);
    fg_safetensors *saved = keep_file(fg_safetensors_load("end"));
    ck_assert_str_eq(fg_tensor_scheme(fg_safetensors_get(saved, "base.weight")), "fp8_e4m3");
    expect_success(fg_checkpoint_load("end", root, NULL, NULL));
    expect_success(
        fg_safetensors_set(saved, "base.weight", keep_tensor(fg_tensor_quantize(dense, "fp8_e5m2"))));
    expect_success(fg_safetensors_save(saved, "end"));
    ck_assert_int_eq(net.load(net.workspace, net.state, "end"), FG_ERROR_FILE);
}
