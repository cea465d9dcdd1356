/* The command as a user runs it: exit statuses, messages and files. Each test has a folder of its own. */
#include "support/program.h"

#include "support/shell.h"

#include <jansson.h>
#include <string.h>
#include <unistd.h>

static const char step[] = "# x = [1, 2]\n# w = [3, 4]\n# labels = [1]\n"
                           "def step(x: \"f32[2]\", w: \"f32[2] requires_grad\", labels: \"i64[1]\"):\n"
                           "    loss = sum(x * w * w)\n"
                           "    add_(x, 1)\n"
                           "    return loss, index_select(detach(w), 0, labels)\n";

#define RUN "run step.fg --inputs in.safetensors --outputs out.safetensors "

static void expect_file(const char *path, const char *claims) {
    fg_safetensors *outputs = fg_safetensors_load(path);
    ck_assert_msg(outputs, "%s", fg_last_error());
    expect_outputs(outputs, claims);
    fg_safetensors_free(outputs);
}

static const struct {
    const char *options, *claims;
} runs[] = {
    {"",
     "out0: f32[] = 41; out1 = [4]; x = [2, 3]; w is absent; w.grad is absent\n"
     "out0.requires_grad is true; out0.is_leaf is false; out1.requires_grad is false; out1.is_leaf is true"},
    {"--executor interpreter --threads=1", "out0 = 41"},
    {"--repeat 3", "out0 = 91; x = [4, 5]"},
    {"--backward", "w.grad = [6, 16]; x.grad is absent"},
    {"--backward --repeat 2", "w.grad = [12, 24]"},
    {"--jvp w", "out0 = 41; out0.tangent = 22; out1.tangent is absent"},
    {"--jvp x,w", "out0.tangent = 47"},
};

TEST_LOOP(run_writes_results_changed_inputs_and_derivatives, LENGTH(runs)) {
    prepare_files("step.fg", step, (test_run){.jvp = "x,w", .unit_derivatives = true});
    outcome done = fulgurite(RUN "%s", runs[_i].options);
    ck_assert_msg(done.status == 0 && !*done.output && !*done.errors, "%d: %s", done.status, done.errors);
    expect_file("out.safetensors", runs[_i].claims);
}

TEST(run_honours_strides_aliases_and_non_leaves) {
    prepare_files(
        "step.fg",
        "# a = [1, 2, 3, 4]\n# h = [1, 2]\n# out1.cotangent = [10, 100]\n"
        "def f(a: \"f32[2, 2] strides=[1, 4]\", b: \"f32[2, 2] alias=a\", h: \"f32[2] requires_grad "
        "non_leaf\"):\n"
        "    mul_(select(t(a), 0, 0), -1)\n"
        "    mul_(h, 3)\n"
        "    return b + 0, h * h\n",
        (test_run){.backward = true});
    ck_assert_int_eq(fulgurite(RUN "--backward").status, 0);
    expect_file("out.safetensors",
                "out0 = [-1, 2, -3, 4]; a = [-1, 2, -3, 4]; h = [3, 6]; h.grad = [180, 3600]");
}

TEST(outputs_may_replace_the_inputs) {
    prepare_files("step.fg", step, (test_run){0});
    ck_assert_int_eq(fulgurite("run step.fg --inputs in.safetensors --outputs in.safetensors").status, 0);
    expect_file("in.safetensors", "out0 = 41; x = [2, 3]");
}

TEST(a_changed_input_is_not_lost_to_a_result_of_its_name) {
    prepare_files("step.fg", "def f(out0: 'f32[2]'):\n  add_(out0, 1)\n  return out0 * 2", (test_run){0});
    outcome done = fulgurite(RUN);
    ck_assert_int_eq(done.status, 1);
    expect_fragments(done.errors, "out0|rename the parameter");
}

TEST(a_printed_stage_draws_what_the_program_would) {
    prepare_files("step.fg", "def f(x: 'f32[16]'): return dropout(x, 0.5) + rand([16])", (test_run){0});
    ck_assert_int_eq(fulgurite(RUN "--repeat 2").status, 0);
    ck_assert_int_eq(fulgurite("trace step.fg --stage fused >fused.fg").status, 0);
    ck_assert_int_eq(fulgurite("run fused.fg --inputs in.safetensors --outputs fused --repeat 2").status, 0);
    fg_safetensors *expected = fg_safetensors_load("out.safetensors"), *got = fg_safetensors_load("fused");
    for (int i = 0; i < 16; i++)
        ck_assert_double_eq_tol(element_of(got, "out0", i), element_of(expected, "out0", i), 1e-6);
    fg_safetensors_free(expected);
    fg_safetensors_free(got);
}

TEST(a_write_that_fails_halfway_leaves_the_inputs_as_they_were) {
    prepare_files("step.fg", "def f(x: 'f32[4096]'): add_(x, 1)", (test_run){0});
    ck_assert_int_eq(shell("cp in.safetensors before").status, 0);
    outcome done = shell("ulimit -f 8; '" FULGURITE_COMMAND
                         "' run step.fg --inputs in.safetensors --outputs in.safetensors");
    ck_assert_int_eq(done.status, 1);
    expect_fragments(done.errors, "in.safetensors: cannot write");
    ck_assert_int_eq(shell("cmp before in.safetensors && ! ls .fulgurite*").status, 0);
}

static const struct {
    const char *damage, *fragments;
} damages[] = {
    {"truncate -s -1", "truncated|tensor '"},
    {"truncate -s 20", "truncated|header"},
    {"truncate -s 0", "only 0 bytes"},
    {"truncate -s +3", "last 3 bytes"},
    {"sed -i 's/I64/I32/'", "'labels' is i32[1]|span 8"},
    {"sed -i 's/I64/U64/'", "labels|U64|needs labels as i64[1]"},
};

TEST_LOOP(damaged_inputs_are_named, LENGTH(damages)) {
    prepare_files("step.fg", step, (test_run){0});
    ck_assert_int_eq(shell("%s in.safetensors", damages[_i].damage).status, 0);
    outcome done = fulgurite(RUN);
    ck_assert_int_eq(done.status, 1);
    expect_fragments(done.errors, "in.safetensors: ");
    expect_fragments(done.errors, damages[_i].fragments);
}

TEST(timings_have_each_call_and_fit_in_the_run) {
    prepare_files("step.fg", step, (test_run){0});
    outcome done = fulgurite(RUN "--repeat 4 --timings timings.json");
    ck_assert_int_eq(done.status, 0);
    json_t *timings = json_load_file("timings.json", 0, NULL),
           *calls = json_object_get(timings, "call_seconds");
    double total = json_real_value(json_object_get(timings, "compile_seconds"));
    ck_assert(total > 0 && json_array_size(calls) == 4);
    for (size_t i = 0; i < json_array_size(calls); i++) {
        ck_assert(json_real_value(json_array_get(calls, i)) > 0);
        total += json_real_value(json_array_get(calls, i));
    }
    ck_assert(total < done.seconds);
    json_decref(timings);
}

static const struct {
    const char *arguments;
    int status;
    const char *fragments;
} lines[] = {
    {"--help", 0, "trace|run|exit status"},
    {"--version", 0, "fulgurite " FULGURITE_VERSION},
    {"run --help", 0, "--inputs FILE|--repeat N"},
    {"trace --list-stages", 0, "captured\n|\nfunctional\n"},
    {"trace step.fg", 0, "def step(|loss = sum(t1)|# f32[] requires_grad; step.fg:5"},
    {"trace --stage functional -- step.fg", 0, "copy_(x, "},
    {"", 2, "give a command"},
    {"tarce step.fg", 2, "did you mean 'trace'"},
    {"trace", 2, "needs a program"},
    {"trace step.fg step.fg", 2, "takes one program"},
    {"trace step.fg --stage", 2, "--stage needs a value"},
    {"trace step.fg --stage fussed", 2, "captured, |not fussed"},
    {"trace step.fg --stag views", 2, "did you mean '--stage'"},
    {"run step.fg --outputs out.safetensors", 2, "needs --inputs"},
    {"run step.fg --inputs in.safetensors", 2, "needs --outputs"},
    {RUN "--repeat 0", 2, "--repeat|not 0"},
    {RUN "--threads two", 2, "--threads|not two"},
    {RUN "--executor gpu", 2, "interpreter|not gpu"},
    {RUN "--backward --jvp w", 2, "cannot be used together"},
    {RUN "--backward=yes", 2, "takes no value"},
    {RUN "--repeat 1 --repeat 2", 2, "given twice"},
    {"trace absent.fg", 1, "absent.fg|No such file"},
    {"trace .", 1, "Is a directory"},
    {"trace in.safetensors", 1, "in.safetensors:1:|not the text of a program"},
    {"trace step.fg >/dev/full", 1, "cannot write"},
    {"run step.fg --inputs absent.safetensors --outputs out.safetensors", 1,
     "absent.safetensors|No such file"},
    {"run step.fg --inputs step.fg --outputs out.safetensors", 1, "step.fg|not a safetensors file"},
    {"run step.fg --inputs in.safetensors --outputs absent/out.safetensors", 1, "absent/out.safetensors"},
    {"run step.fg --inputs in.safetensors --outputs .", 1, "it is a folder"},
    {"run step.fg --inputs in.safetensors --outputs ./step.fg", 2, "would overwrite step.fg"},
    {RUN "--timings in.safetensors", 2, "would overwrite in.safetensors"},
    {RUN "--timings absent/timings.json", 1, "absent/timings.json|No such file"},
    {RUN "--timings /dev/full", 1, "/dev/full|No space"},
    {RUN "--jvp w", 1, "w.tangent|in.safetensors"},
    {RUN "--jvp v", 1, "\"v\"|not a parameter"},
    {RUN "--jvp labels", 1, "i64[1]|floating-point"},
};

TEST_LOOP(a_command_line_gets_its_status_and_message, LENGTH(lines)) {
    prepare_files("step.fg", step, (test_run){0});
    outcome done = fulgurite("%s", lines[_i].arguments);
    ck_assert_msg(done.status == lines[_i].status, "status %d: %s", done.status, done.errors);
    expect_fragments(done.status ? done.errors : done.output, lines[_i].fragments);
    ck_assert_str_eq(done.status ? done.output : done.errors, "");
    ck_assert(access("out.safetensors", F_OK) != 0);
}

/* Each runs on the inputs of `step`. */
static const struct {
    const char *program_text, *options, *start, *fragments;
} misfits[] = {
    {"def f(x: \"f32[3]\"): return x", "", "in.safetensors: ", "x is f32[2]|needs f32[3]"},
    {"def f(x: \"f64[2]\"): return x", "", "in.safetensors: ", "x is f32[2]|needs f64[2]"},
    {"def f(z: \"f32[2]\"): return z", "", "in.safetensors: ", "'z'|f32[2]"},
    {"def f(w: \"f32[2] requires_grad\"): return w * 2", "--backward", "in.safetensors",
     "out0.cotangent|f32[2]"},
    {"def f(w: \"f32[2] requires_grad\"):\n    y = exp(sub_(w, 1))", "",
     "step.fg:2: ", "leaf|no_grad|y = exp(sub_(w, 1))\n      |             ^~~~\n"},
    {"def f(x: \"f32[2]\", labels: \"i64[1]\"):\n\n    return cross_entropy(view(x, [1, 2]), labels + 5)", "",
     "step.fg:3: ", "cross_entropy|    3 |^~~"},
};

TEST_LOOP(a_refused_run_names_the_cause_and_writes_nothing, LENGTH(misfits)) {
    prepare_files("step.fg", step, (test_run){0});
    write_file("step.fg", misfits[_i].program_text);
    outcome done = fulgurite(RUN "%s", misfits[_i].options);
    ck_assert_int_eq(done.status, 1);
    ck_assert_msg(strncmp(done.errors, misfits[_i].start, strlen(misfits[_i].start)) == 0, "%s", done.errors);
    expect_fragments(done.errors, misfits[_i].fragments);
    ck_assert(access("out.safetensors", F_OK) != 0);
}

TEST(trace_refuses_what_the_checks_refuse) {
    enter_scratch_folder();
    write_file("bad.fg", "def f(w: \"f32[2] requires_grad\"):\n    sub_(w, 1)\n");
    outcome done = fulgurite("trace bad.fg");
    ck_assert_int_eq(done.status, 1);
    expect_fragments(done.errors, "bad.fg:2: |leaf");
}

TEST(run_holds_one_copy_of_large_tensors) {
    enum { KIB = 64 << 10 }; // of each tensor
    enter_scratch_folder();
    write_file("make.fg", "def f(n: \"f32[]\"): return expand(n, [16777216]) + 1");
    write_file("step.fg", "def f(out0: \"f32[16777216]\"): return out0 * 2");
    ck_assert_int_eq(fg_safetensors_save(sample_inputs("def f(n: \"f32[]\"): pass", (test_run){0}), "n"),
                     FG_OK);
    outcome one_tensor = fulgurite("run make.fg --inputs n --outputs in.safetensors");
    outcome two_tensors = fulgurite(RUN "--repeat 2");
    ck_assert(one_tensor.status == 0 && two_tensors.status == 0);
    ck_assert_int_lt(two_tensors.peak_kib - one_tensor.peak_kib, KIB * 3 / 2);
}
