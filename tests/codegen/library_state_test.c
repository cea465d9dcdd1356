/* A training run moves between the JIT and a compiled library, whose files hold the whole model. */
#include "support/calls.h"
#include "support/shell.h"

#define ODD_NAME "größe \"*/\\\n😀"

typedef struct model {
    fg_module *root, *first, *second;
    fg_optimizer *optimizer;
    fg_function *step;
} model;

BODY(train) {
    model *m = context;
    fg_tensor_proxy x = fg_randn(4, 3, fg_kw(dtype, FG_F64));
    fg_optimizer_step(m->optimizer, fg_mse_loss(fg_linear_layer(m->second, fg_linear_layer(m->first, x)), x));
}

/* It has a tied weight, a buffer that nothing uses, and two groups. */
static void build(model *m, fg_algorithm algorithm) {
    m->root = keep_module(fg_module_new(FG_F64));
    m->first = fg_add_linear(m->root, "fc-1", 3, 3);
    m->second = fg_add_linear(m->root, ODD_NAME, 3, 3);
    fill_with_wave(fg_add_buffer(m->root, "spare", FG_F64, FG_SHAPE(2)), 1);
    expect_success(fg_module_set(m->second, "weight", fg_module_get(m->first, "weight")));
    m->optimizer = keep_optimizer(fg_optimizer_new(m->root, algorithm, 0.05));
    expect_success(fg_optimizer_add_group(m->optimizer, "*.bias"));
    if (algorithm == FG_SGD)
        expect_success(fg_optimizer_set(m->optimizer, FG_ALL_GROUPS, FG_MOMENTUM, 0.9));
    m->step = JIT(train, m);
}

static void take_steps(const model *m, int count) {
    for (int i = 0; i < count; i++)
        expect_success(fg_call(m->step, NULL, 0, NULL, 0));
}

/* `./resume STEPS` goes on from the file "in", and saves "out". */
static void build_resumer(const model *m) {
    enter_scratch_folder();
    fg_library *library = fg_library_new();
    expect_success(fg_library_add(library, m->step, NULL, 0, NULL));
    expect_success(fg_library_write(library, "libnet.a",
                                    &(fg_library_options){sizeof(fg_library_options), .threads = 1}));
    expect_success(fg_library_save_state(library, "start"));
    fg_library_free(library);
    write_file("resume.c",
               "#include \"net.h\"\n#include <stdio.h>\n#include <stdlib.h>\n"
               "static net_state state;\n"
               "int main(int count, char **words) {\n"
               "    net_workspace *w = net_workspace_init(malloc(net_workspace_bytes(1)), "
               "net_workspace_bytes(1), 1);\n"
               "    int status = count != 2 || net_load(w, &state, \"in\") ||\n"
               "                 &state.optimizer_param_groups_0_lr != &state.settings[0] ||\n"
               "                 &state.optimizer_param_groups_1_weight_decay != &state.settings_1[1];\n"
               "    for (int i = atoi(words[1]); i && !status; i--)\n"
               "        status = net_train(w, &state);\n"
               "    return (status || net_save(w, &state, \"out\")) && fputs(net_error(w), stderr) >= 0;\n"
               "}\n");
    outcome built = shell(
        "'" FULGURITE_C_COMPILER
        "' -std=c11 -Wall -Wpedantic -Werror resume.c libnet.a -lm -o resume && '" FULGURITE_CXX_COMPILER
        "' -std=c++11 -Wall -Wpedantic -Werror -fsyntax-only -x c++ resume.c");
    ck_assert_msg(built.status == 0, "%.2000s", built.errors);
}

static void resume(int steps) {
    outcome done = shell("./resume %d", steps);
    ck_assert_msg(done.status == 0, "%s", done.errors);
}

TEST_LOOP(a_run_goes_from_the_jit_to_a_library_and_back, 2) {
    static model unbroken, resumed;
    build(&unbroken, _i ? FG_SGD : FG_ADAMW);
    build(&resumed, _i ? FG_SGD : FG_ADAMW);
    build_resumer(&resumed);
    take_steps(&unbroken, 2);
    expect_success(fg_optimizer_set(unbroken.optimizer, 1, FG_LEARNING_RATE, 0.01));
    fill_with_wave(fg_module_get(unbroken.root, "spare"), 5);
    expect_success(fg_checkpoint_save("in", unbroken.root, unbroken.optimizer, 2));
    take_steps(&unbroken, 5);

    resume(3);
    const char *log = collect_log();
    expect_success(fg_checkpoint_load("out", resumed.root, resumed.optimizer, NULL));
    ck_assert_str_eq(log, "");
    take_steps(&resumed, 2);
    ck_assert_double_le(module_distance(unbroken.root, resumed.root), 1e-12);
    ck_assert(fg_safetensors_get(keep_file(fg_safetensors_load("out")), ODD_NAME ".weight"));
}

/* A file with weights alone, in 16 bits, with one name for the tied weight and nothing for the buffer. */
static fg_safetensors *published_weights(const model *m, fg_dtype dtype) {
    static const char *const names[] = {"fc-1.bias", ODD_NAME ".weight", ODD_NAME ".bias"};
    fg_safetensors *file = keep_file(fg_safetensors_new());
    for (int i = 0; i < LENGTH(names); i++) {
        fg_tensor *own = fg_module_get(m->root, names[i]);
        ((double *)fg_tensor_data(own))[0] = -3e-6; // which is subnormal in f16
        expect_success(fg_safetensors_set(
            file, names[i], keep_tensor(fg_tensor_to(keep_tensor(fg_tensor_detach(own)), dtype))));
    }
    expect_success(fg_safetensors_save(file, "in"));
    return file;
}

TEST_LOOP(weights_alone_start_a_new_run, 2) {
    static model m;
    build(&m, FG_ADAM);
    take_steps(&m, 1);
    build_resumer(&m);
    fg_safetensors *given = published_weights(&m, _i ? FG_BF16 : FG_F16);
    resume(0);
    fg_safetensors *saved = keep_file(fg_safetensors_load("out"));
    expect_outputs(saved, "fc-1.weight.step = 0; fc-1.bias.exp_avg = [0, 0, 0]; optimizer.param_groups.1.lr "
                          "= 0.05; spare is absent");
    fg_tensor *widened = keep_tensor(fg_tensor_to(fg_safetensors_get(given, ODD_NAME ".weight"), FG_F64));
    ck_assert_mem_eq(fg_tensor_data(fg_safetensors_get(saved, "fc-1.weight")), fg_tensor_data(widened),
                     9 * sizeof(double));
}

/* Release 0.1 saved the members alone, under the names that they have in the header's comments. */
TEST(a_state_with_only_the_members_loads) {
    static model m;
    build(&m, FG_SGD);
    build_resumer(&m);
    fg_safetensors *file = published_weights(&m, FG_F64);
    expect_success(fg_safetensors_set(file, "settings", REALS(0.5, 0, 0.25, 0, 0, 0, 0)));
    expect_success(fg_safetensors_save(file, "in"));
    ck_assert_int_eq(shell("sed -i 's/fc-1/fc_1/' in").status, 0);
    resume(0);
    expect_outputs(keep_file(fg_safetensors_load("out")), "optimizer.param_groups.0.momentum = 0.25");
}

static void expect_refused(const char *fragments) {
    outcome done = shell("./resume 0");
    ck_assert_int_eq(done.status, 1);
    expect_fragments(done.errors, fragments);
}

TEST(a_run_that_the_library_would_not_continue_is_refused) {
    static model m, other;
    build(&m, FG_ADAM);
    build(&other, FG_ADAMW);
    build_resumer(&m);
    expect_success(fg_checkpoint_save("in", other.root, other.optimizer, 0));
    expect_refused("optimizer is \"AdamW\", but the library's is Adam");

    expect_success(fg_optimizer_set(m.optimizer, 1, FG_WEIGHT_DECAY, 0.1));
    expect_success(fg_checkpoint_save("in", m.root, m.optimizer, 0));
    expect_refused("optimizer.param_groups.1.weight_decay|compiled for");

    expect_success(fg_module_set(m.second, "weight", sample_tensor(FG_SHAPE(3, 3), false)));
    expect_success(fg_checkpoint_save("in", m.root, NULL, 0));
    expect_refused("fc-1.weight and |differ");
}
