/* Compiled libraries from the caller's side. The build compiles two from library/, and this process has both.
 */
#include "support/calls.h"
#include "support/shell.h"

#include "learner.h"
#include "wide.h"

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <math.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

static const float batch[4][3] = {{1, 0, 0}, {0, 1, 0}, {1, 0, 1}, {0, 1, 1}};
static const int64_t labels[] = {0, 1, 0, 1};

static learner_state state;
static float loss, logits[2], noise[4];
static int64_t order[4];

/* A library may assume nothing of its contents, nor more alignment than a pointer's. */
static void *dirty_memory(size_t bytes) {
    char *memory = memset(malloc(bytes + sizeof(void *)), 0xa5, bytes + sizeof(void *));
    at_test_end(free, memory);
    return memory + sizeof(void *);
}

static learner_workspace *new_learner(void) {
    size_t bytes = learner_workspace_bytes(0);
    memset(&state, 0, sizeof state);
    return learner_workspace_init(dirty_memory(bytes), bytes, 0);
}

static int update(learner_workspace *workspace, const int64_t *given) {
    return learner_update(workspace, &state, &batch[0][0], given, &loss, order);
}

static void expect_state(const learner_state *expected) {
    ck_assert_mem_eq(&state, expected, sizeof state);
}

TEST(programs_share_the_state_by_name) {
    learner_workspace *workspace = new_learner();
    ck_assert_int_eq(update(workspace, labels), LEARNER_OK);
    ck_assert_float_eq_tol(loss, logf(2), 1e-6F);
    for (int step = 1; step < 100; step++)
        ck_assert_int_eq(update(workspace, labels), LEARNER_OK);
    ck_assert_int_eq(state.steps, 100);
    ck_assert_mem_eq(order, ((int64_t[]){0, 2, 1, 3}), sizeof order);

    ck_assert_int_eq(learner_act(workspace, &state, batch[1], logits, noise), LEARNER_OK);
    ck_assert(logits[0] == state.w[2] && logits[1] == state.w[3] && logits[1] > logits[0] + 2);
}

TEST(the_generator_is_part_of_the_state) {
    learner_workspace *workspace = new_learner();
    static const int64_t generators[][2] = {{0, 0}, {0, 1}, {7, 0}, {0, 0}};
    float drawn[LENGTH(generators)][4];
    for (int i = 0; i < LENGTH(generators); i++) {
        memcpy(state.generator, generators[i], sizeof state.generator);
        ck_assert_int_eq(learner_act(workspace, &state, batch[0], logits, drawn[i]), LEARNER_OK);
        ck_assert(state.generator[0] == generators[i][0] && state.generator[1] == generators[i][1] + 1);
    }
    ck_assert(drawn[0][0] != drawn[1][0] && drawn[0][0] != drawn[2][0]);
    ck_assert_mem_eq(drawn[0], drawn[3], sizeof noise);
}

TEST_LOOP(a_bad_index_changes_nothing, 2) {
    learner_workspace *workspace = new_learner();
    ck_assert_int_eq(update(workspace, labels), LEARNER_OK);
    static learner_state before;
    memcpy(&before, &state, sizeof state);
    loss = 42;
    order[0] = 42;
    ck_assert_int_eq(update(workspace, (int64_t[]){0, 1, _i ? 2 : INT64_MIN, 1}), LEARNER_ERROR_INDEX);
    expect_fragments(learner_error(workspace), "update.fg:3: |cross_entropy");
    expect_state(&before);
    ck_assert(loss == 42 && order[0] == 42);
}

TEST(misuse_is_an_error) {
    learner_workspace *workspace = new_learner();
    size_t bytes = learner_workspace_bytes(1);
    char *memory = dirty_memory(bytes + 1);
    ck_assert(!learner_workspace_init(NULL, bytes, 1) && !learner_workspace_init(memory, bytes - 1, 1) &&
              !learner_workspace_init(memory + 1, bytes, 1));
    ck_assert_int_eq(update(NULL, labels), LEARNER_ERROR_ARGUMENT);
    expect_fragments(learner_error(NULL), "too small");
    ck_assert_int_eq(wide_call((wide_workspace *)workspace, 0, NULL, NULL), WIDE_ERROR_ARGUMENT);

    ck_assert_int_eq(update(workspace, NULL), LEARNER_ERROR_ARGUMENT);
    ck_assert_str_eq(learner_error(workspace), "labels is NULL");
    ck_assert_int_eq(learner_act(workspace, NULL, batch[0], logits, noise), LEARNER_ERROR_ARGUMENT);
    ck_assert_str_eq(learner_error(workspace), "the state is NULL");
    ck_assert_int_eq(learner_act(workspace, &state, noise + 1, logits, noise), LEARNER_ERROR_ARGUMENT);
    expect_fragments(learner_error(workspace), "x overlaps out1");
    ck_assert_int_eq(learner_act(workspace, &state, batch[0], state.w, noise), LEARNER_ERROR_ARGUMENT);
    expect_fragments(learner_error(workspace), "out0 overlaps w");
    ck_assert_int_eq(learner_call(workspace, 2, &state, NULL), LEARNER_ERROR_ARGUMENT);
    ck_assert_int_eq(learner_act(workspace, &state, state.w, logits, noise), LEARNER_OK);
}

/* The child may make no system call but the one that ends it. */
TEST(a_library_for_one_thread_needs_no_system_from_its_first_call) {
    size_t bytes = learner_workspace_bytes(0);
    void *memory = dirty_memory(bytes);
    struct sock_filter rules[] = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
                                  BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_exit_group, 0, 1),
                                  BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
                                  BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS)};
    pid_t child = fork();
    if (child == 0) {
        bool works =
            prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
            prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){LENGTH(rules), rules}) == 0;
        learner_workspace *workspace = learner_workspace_init(memory, bytes, 0);
        works = works && update(workspace, labels) == LEARNER_OK &&
                update(workspace, (int64_t[]){0, 0, 0, 9}) == LEARNER_ERROR_INDEX &&
                learner_act(workspace, &state, batch[0], logits, noise) == LEARNER_OK;
        syscall(SYS_exit_group, !works);
    }
    int status = -1;
    ck_assert_int_eq(waitpid(child, &status, 0), child);
    ck_assert_int_eq(status, 0);
}

/* Files. */

TEST(a_saved_state_is_safetensors_and_loads_again) {
    enter_scratch_folder();
    learner_workspace *workspace = new_learner();
    static const learner_state saved = {.w = {1, 4, 2, 5, 3, 6}, .steps = 9, .generator = {7, 8}};
    ck_assert_int_eq(learner_save(workspace, &saved, "state"), LEARNER_OK);
    fg_safetensors *file = keep_file(fg_safetensors_load("state"));
    expect_outputs(file, "w: f32[2, 3] = [1, 2, 3, 4, 5, 6]; steps: i32[] = 9; generator = [7, 8]");
    ck_assert_int_eq(learner_load(workspace, &state, "state"), LEARNER_OK);
    expect_state(&saved);

    ck_assert_int_eq(learner_save(workspace, &saved, "absent/state"), LEARNER_ERROR_FILE);
    expect_fragments(learner_error(workspace), "absent/state: cannot write|No such");
    ck_assert_str_eq(shell("ls").output, "state\n");
}

static const struct {
    const char *parameters, *damage, *fault;
} files[] = {
    {"w: \"f32[2, 3]\", other: \"f64[5]\", steps: \"i32[]\"", "true", NULL},
    {"w: \"f32[2, 3]\"", "true", "steps is missing"},
    {"w: \"f32[3, 2]\", steps: \"i32[]\"", "true", "w has another dtype or shape"},
    {"w: \"f32[2, 3]\", steps: \"f32[]\"", "true", "steps has another dtype or shape"},
    {"w: \"f32[2, 3]\", steps: \"i32[]\"", "truncate -s -1 state", "cut short"},
    {"w: \"f32[2, 3]\", steps: \"i32[]\"", "truncate -s 20 state", "not a safetensors file"},
    {"w: \"f32[2, 3]\", steps: \"i32[]\"", "rm state", "No such file"},
};

static void load_file(void *row) {
    int i = *(int *)row;
    const char *program = format("# w = [1, 2, 3, 4, 5, 6]\ndef f(%s):\n    return w\n", files[i].parameters);
    fg_safetensors *given = sample_inputs(program, (test_run){0});
    expect_success(fg_safetensors_set_metadata(given, "w", "\"steps\": {\\"));
    expect_success(fg_safetensors_save(given, "state"));
    ck_assert_int_eq(shell("%s", files[i].damage).status, 0);

    learner_workspace *workspace = new_learner();
    ck_assert_int_eq(learner_load(workspace, &state, "state"),
                     files[i].fault ? LEARNER_ERROR_FILE : LEARNER_OK);
    ck_assert_float_eq(state.w[1], files[i].fault ? 0 : 4);
    if (files[i].fault)
        expect_fragments(learner_error(workspace), files[i].fault);
}

TEST_LOOP(a_file_loads_whole_or_not_at_all, LENGTH(files)) {
    enter_scratch_folder();
    with_test_arena(load_file, &_i);
}

/* Threads. */

enum { ELEMENTS = 256 * 256, CALLERS = 4, CALLS = 20 };

static float x[ELEMENTS], w[ELEMENTS];

typedef struct caller {
    wide_workspace *workspace;
    int status;
    float total, gradient[ELEMENTS];
} caller;

static wide_workspace *new_wide(int threads) {
    size_t bytes = wide_workspace_bytes(threads);
    return wide_workspace_init(dirty_memory(bytes), bytes, threads);
}

static void *differentiate(void *context) {
    caller *c = context;
    for (int i = 0; i < CALLS; i++) {
        c->status |= wide_run(c->workspace, x, w, &c->total);
        c->status |= wide_backward(c->workspace, x, w, &(float){1}, c->gradient);
    }
    return NULL;
}

TEST(calls_on_separate_workspaces_run_at_once_and_give_the_same_bits) {
    for (int i = 0; i < ELEMENTS; i++) {
        x[i] = sinf((float)i);
        w[i] = cosf((float)i * (float)i) / 16;
    }
    static caller alone, callers[CALLERS];
    alone.workspace = new_wide(1);
    differentiate(&alone);
    ck_assert(alone.status == WIDE_OK && alone.gradient[0] != 0);

    pthread_t threads[CALLERS];
    for (int i = 0; i < CALLERS; i++) {
        callers[i].workspace = new_wide(i);
        ck_assert_int_eq(pthread_create(&threads[i], NULL, differentiate, &callers[i]), 0);
    }
    for (int i = 0; i < CALLERS; i++) {
        pthread_join(threads[i], NULL);
        ck_assert(callers[i].status == WIDE_OK && callers[i].total == alone.total);
        ck_assert_mem_eq(callers[i].gradient, alone.gradient, sizeof alone.gradient);
    }
}

TEST(a_call_shares_its_work_among_threads) {
    enter_scratch_folder();
    long before = strtol(shell("ls /proc/%d/task | wc -l", getpid()).output, NULL, 10);
    ck_assert_int_eq(wide_run(new_wide(2), x, w, &loss), WIDE_OK);
    ck_assert_int_gt(strtol(shell("ls /proc/%d/task | wc -l", getpid()).output, NULL, 10), before);
}

TEST(backward_must_follow_its_call) {
    static float gradient[ELEMENTS];
    wide_workspace *workspace = new_wide(1);
    ck_assert_int_eq(wide_backward(workspace, x, w, &loss, gradient), WIDE_ERROR_AUTOGRAD);
    expect_fragments(wide_error(workspace), "straight after");
}
