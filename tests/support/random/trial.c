#include "support/random/trial.h"

#include "runtime/random.h"
#include "runtime/tensor.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>

/* The check runs in a process of its own, so that the program is printed however it ends. */
static void run_trial(void *context) {
    trial *t = context;
    t->program = generate_program(t->wanted);
    const char *forking = getenv("CK_FORK");
    if (forking && strcmp(forking, "no") == 0) {
        t->check(t);
        return;
    }
    pid_t child = check_fork();
    if (child == 0) {
        t->check(t);
        release_test_memory();
        exit(EXIT_SUCCESS);
    }
    int status = 0;
    if (waitpid(child, &status, 0) == child && status == 0)
        return;
    (void)fprintf(stderr, "\n# seed %lu\n%s", t->wanted.seed, t->program.text);
    if (WIFSIGNALED(status))
        ck_abort_msg("signal %d", WTERMSIG(status));
    _Exit(EXIT_FAILURE); // Check reports what the child said
}

void try_seed(void (*check)(const trial *t), recipe wanted) {
    with_test_arena(run_trial, &(trial){wanted, .check = check});
}

uint64_t seed_of(int round) {
    const char *first = getenv("FULGURITE_TEST_SEED");
    return (first ? strtoull(first, NULL, 10) : 0) + (uint64_t)round;
}

test_run mode_of(const trial *t, fg_executor executor) {
    uint64_t turn = random_bits(1, t->wanted.seed) % 4;
    return (test_run){executor, .backward = turn < 2 && !t->program.trains,
                      .jvp = turn == 2 ? t->program.flagged : NULL, .seed = t->wanted.seed};
}

int64_t count_of(const fg_safetensors *tensors, const char *name) {
    return fg_tensor_count(fg_safetensors_get(tensors, name));
}

/* The interpreter's outputs for inputs that are off by a hundred roundings or so. */
static const fg_safetensors *run_disturbed(const trial *t, double direction) {
    test_run how = mode_of(t, FG_EXECUTOR_INTERPRETER);
    how.inputs = sample_inputs(t->program.text, how);
    for (int i = 0; i < fg_safetensors_count(how.inputs); i++) {
        fg_tensor *x = fg_safetensors_get(how.inputs, fg_safetensors_name(how.inputs, i));
        double amount = direction * (x->dtype == FG_F32 ? 1e-5 : 1e-13);
        for (int64_t j = 0; dtype_is_float(x->dtype) && j < fg_tensor_count(x); j++) {
            double factor = 1 + amount * ldexp((double)(int64_t)random_bits((uint64_t)i, (uint64_t)j), -63);
            element_store(x->dtype, x->data, j, (element){element_load(x->dtype, x->data, j).real * factor});
        }
    }
    return run_text(t->program.text, how);
}

void expect_tensor_near(const trial *t, const char *name, const fg_safetensors *got,
                        const fg_safetensors *expected, const fg_safetensors *disturbed[2]) {
    const fg_tensor *like = fg_safetensors_get(expected, name), *found = fg_safetensors_get(got, name);
    ck_assert_msg(found && tensor_has_type(found, like->dtype, &like->shape), "%s is not %s", name,
                  TYPE_OF(like));
    const double *has = elements_of(got, name), *wants = elements_of(expected, name), *moved[2] = {0};
    int64_t count = fg_tensor_count(like);
    double typical = 0.1, tolerance = t->wanted.dtype == FG_F32 ? 1e-4 : 1e-11;
    for (int64_t i = 0; i < count; i++)
        typical += fabs(wants[i]) / (double)count;

    for (int64_t i = 0; i < count; i++) {
        double excess = fabs(has[i] - wants[i]) - tolerance * (fabs(wants[i]) + typical);
        for (int side = 0; side < 2 && disturbed && !(excess <= 0); side++) {
            disturbed[side] = disturbed[side] ? disturbed[side] : run_disturbed(t, side ? 1 : -1);
            moved[side] = moved[side] ? moved[side] : elements_of(disturbed[side], name);
            excess -= 2 * fabs(moved[side][i] - wants[i]);
        }
        if (!(excess <= 0))
            ck_abort_msg("element %ld of %s is %.9g, not %.9g", i, name, has[i], wants[i]);
    }
}
