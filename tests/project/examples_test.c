/* The examples run, on inputs small enough for a test, and explain what is wrong with bad ones. */
#include "support/calls.h"
#include "support/models.h"
#include "support/shell.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifdef FULGURITE_EXAMPLES
#define example(...) shell("'" FULGURITE_EXAMPLES "'/" __VA_ARGS__)

static const char *const names[] = {"fashion_mnist", "fashion_cnn", "gpt2", "pinn", "fashion_quantized"};

TEST_LOOP(an_example_has_help_and_refuses_wrong_options, LENGTH(names)) {
    enter_scratch_folder();
    outcome help = example("%s --help", names[_i]), wrong = example("%s --seed x", names[_i]);
    ck_assert(help.status == 0 && wrong.status == 2);
    expect_fragments(help.output, "usage: |--seed");
    expect_fragments(wrong.errors, "--seed cannot be 'x'");
}

enum { IMAGES = 40, SIDE = 28, CLASSES = 10 };

/* Each class is a bright band of its own. zlib reads a file that is not compressed as it is. */
static void write_idx(const char *path, bool images) {
    FILE *file = fopen(path, "wb");
    const uint32_t header[] = {htonl(images ? 0x803 : 0x801), htonl(IMAGES), htonl(SIDE), htonl(SIDE)};
    ck_assert(file && fwrite(header, sizeof *header, images ? 4 : 2, file));
    for (int i = 0; i < IMAGES; i++)
        for (int pixel = 0; pixel < (images ? SIDE * SIDE : 1); pixel++)
            (void)fputc(images ? 255 * (pixel / SIDE / 3 == i % CLASSES) : i % CLASSES, file);
    ck_assert_int_eq(fclose(file), 0);
}

static double number_after(const char *label, outcome run) {
    ck_assert_msg(run.status == 0 && strstr(run.output, label), "%.2000s", run.errors);
    return strtod(strstr(run.output, label) + strlen(label), NULL);
}

static void write_bands(void) {
    write_idx("train-images-idx3-ubyte.gz", true);
    write_idx("t10k-images-idx3-ubyte.gz", true);
    write_idx("train-labels-idx1-ubyte.gz", false);
    write_idx("t10k-labels-idx1-ubyte.gz", false);
}

#ifdef FULGURITE_MPIRUN
#define ON_TWO_RANKS                                                                                         \
    MPIRUN OVER_MEMORY "-n 2 '" FULGURITE_EXAMPLES "'/fashion_mnist_mpi --data . --batch 10 --epochs 40 "

TEST(a_job_that_is_killed_resumes_and_ends_as_if_it_had_not_been) {
    enter_scratch_folder();
    write_bands();
    ck_assert_double_eq(number_after("\ntest accuracy ", shell(ON_TWO_RANKS "--checkpoint whole")), 1);
    shell(ON_TWO_RANKS "--checkpoint parts & while [ ! -e parts ] && kill -0 $!; do sleep 0.01; done; "
                       "kill -KILL $(cut -d ' ' -f 1 /proc/$!/task/$!/children); wait");
    ck_assert_double_ge(number_after("resuming after epoch ", shell(ON_TWO_RANKS "--checkpoint parts")), 1);
    ck_assert_int_eq(shell("cmp whole parts").status, 0);
}
#endif

TEST(quantized_training_learns_bands) {
    enter_scratch_folder();
    write_bands();
    ck_assert_double_eq(
        number_after("\ntest accuracy ", example("fashion_quantized --data . --batch 10 --epochs 15")), 1);
}

TEST_LOOP(a_classifier_learns_bands, 2) {
    enter_scratch_folder();
    expect_fragments(example("%s --data .", names[_i]).errors, "train-images|dataset-fashion-mnist");
    write_bands();
    outcome run = example("%s --data . --batch 10 --epochs 15", names[_i]);
    ck_assert_double_eq(number_after("\ntest accuracy ", run), 1);
    ck_assert_int_eq(shell("truncate -s 30 t10k-labels*").status, 0);
    expect_fragments(example("%s --data .", names[_i]).errors, "t10k-labels|truncated");
}

TEST(the_physics_informed_network_nears_the_exact_solution) {
    enter_scratch_folder();
    ck_assert_double_lt(number_after("\nlargest error: ", example("pinn --adam 500 --lbfgs 500")), 0.02);
}

TEST(the_cart_pole_learns_to_balance) {
    enter_scratch_folder();
    outcome run = example("cartpole 0 learned");
    ck_assert_double_lt(number_after("episode    1: stood for", run), 2);
    expect_fragments(run.output, "\nbalanced after|act:    median|update: median|99.9th percentile");
    ck_assert(fg_safetensors_get(keep_file(fg_safetensors_load("learned")), "heads"));
    ck_assert_str_eq(shell("nm '" FULGURITE_EXAMPLES "/cartpole' | grep ' fg_'").output, "");
}

TEST(the_pendulum_learns_to_swing_up_without_lapack) {
    enter_scratch_folder();
    ck_assert_double_lt(number_after("\nupright after ", example("swing_up")), 10);
    ck_assert_str_eq(shell("nm '" FULGURITE_EXAMPLES "/swing_up' | grep -E ' fg_|getrf|pthread'").output, "");
}

TEST(sound_is_filtered_alike_however_it_is_cut_into_blocks) {
    enter_scratch_folder();
    outcome run = example("audio");
    ck_assert_double_gt(number_after("\nthe filter changes a sample by up to ", run), 0.01);
    ck_assert_double_eq(number_after("\nthe cuts change one by up to ", run), 0);
    ck_assert_double_lt(number_after("\nthe code by hand differs by up to ", run), 1e-5);
    ck_assert_str_eq(shell("nm '" FULGURITE_EXAMPLES "/audio' | grep -E ' fg_|pthread'").output, "");
}

#define TOKENS(name) "input{name: '" name "' type{tensor_type{elem_type: 7}}} "
#define MINILM_SOURCES "'" FULGURITE_SOURCE_DIR "/examples/minilm'"

/* The model is a table of embeddings, in which only the two words differ. */
TEST(a_fine_tuned_model_is_served_by_a_program_without_fulgurite) {
    enter_scratch_folder();
    shell(
        "mkdir -p minilm/onnx; for i in 1 2 3; do printf 'hot\\tSuns\\ncold\\tice, ice\\n'; done >sentences");
    write_file("minilm/vocab.txt", "[PAD]\n[UNK]\n[CLS]\n[SEP]\n##s\nsun\nice\n");
    write_model("minilm/onnx/model.onnx",
                TOKENS("input_ids") TOKENS("attention_mask") TOKENS("token_type_ids")
                    WEIGHT("table", "7, 1", "0, 0, 0, 0, 0, 1, -1")
                        NODE("y", "Gather", "'table', 'input_ids'") OUTPUT("y"),
                "");
    outcome run = example("minilm_fine_tune --sentences sentences --width 1 --rate 0.005");
    ck_assert_double_eq(number_after("after training: held-out accuracy ", run), 1);
    expect_fragments(run.output, "step 30/30  loss 0.0");
    run = shell("'" FULGURITE_C_COMPILER "' -Wall -Werror " MINILM_SOURCES "/serve.c " MINILM_SOURCES
                "/words.c -Iminilm -Lminilm "
                "-lintent -Wl,-rpath,minilm && printf 'ICE\nsun\n' | ./a.out | cut -d ' ' -f 1");
    ck_assert_msg(strcmp(run.output, "cold\nhot\n") == 0, "%s%s", run.output, run.errors);
}

TEST(gpt2_says_how_to_make_its_inputs) {
    enter_scratch_folder();
    outcome run = example("gpt2");
    ck_assert_int_eq(run.status, 1);
    expect_fragments(run.errors, "tokens.safetensors|gpt2_prepare.py");
}
#endif
