/* Random programs on the JIT, in this CPU's code, in AVX2's and for imagined machines: against the
 * interpreter, and against itself on other numbers of threads. */
#include "support/random/trial.h"

#include <string.h>

static void expect_jit_gives(const trial *t, const fg_safetensors *expected,
                             const fg_safetensors *disturbed[2]) {
    const fg_safetensors *got = run_text(t->program.text, mode_of(t, FG_EXECUTOR_JIT));
    ck_assert_int_eq(fg_safetensors_count(got), fg_safetensors_count(expected));
    for (int i = 0; i < fg_safetensors_count(expected); i++)
        expect_tensor_near(t, fg_safetensors_name(expected, i), got, expected, disturbed);
}

static void check_jit(const trial *t) {
    const fg_safetensors *expected = run_text(t->program.text, mode_of(t, FG_EXECUTOR_INTERPRETER)),
                         *disturbed[2] = {0};
    for (int cpu = CPU_HOST; cpu <= CPU_AVX2 && select_cpu(cpu); cpu++)
        expect_jit_gives(t, expected, disturbed);
    select_cpu(CPU_HOST);
    imagine_machine((int)(t->wanted.seed / 4 % IMAGINED_COUNT));
    expect_jit_gives(t, expected, disturbed);
    imagine_machine(IMAGINED_NONE);
}

static recipe varied(int round, int64_t room) {
    uint64_t seed = seed_of(round);
    return (recipe){seed, seed % 4 ? FG_F32 : FG_F64, room, .may_train = true};
}

TEST_LOOP(it_agrees_with_the_interpreter_on_small_sizes, 16 * effort()) {
    try_seed(check_jit, varied(_i, ROOM_SMALL));
}

TEST_LOOP(it_agrees_with_the_interpreter_on_large_sizes, 10 * effort()) {
    try_seed(check_jit, varied(_i, ROOM_LARGE));
}

TEST_LOOP(it_agrees_with_the_interpreter_on_sizes_beyond_the_cache, effort()) {
    try_seed(check_jit, varied(_i, ROOM_HUGE));
}

/* Small bodies are written out in line in a machine loop. Large ones have their rows split, or are shared. */
TEST_LOOP(it_agrees_with_the_interpreter_in_a_scan, 8 * effort()) {
    recipe wanted = varied(_i, _i % 4 == 3 ? ROOM_LARGE : ROOM_SMALL);
    wanted.steps = wanted.room == ROOM_SMALL ? 3 : 6;
    try_seed(check_jit, wanted);
}

static void expect_same_bits(const fg_safetensors *got, const fg_safetensors *alone, int threads) {
    for (int i = 0; i < fg_safetensors_count(alone); i++) {
        const char *name = fg_safetensors_name(alone, i);
        size_t bytes = (size_t)count_of(alone, name) * sizeof(double);
        ck_assert_msg(memcmp(elements_of(got, name), elements_of(alone, name), bytes) == 0,
                      "%s differs on %d threads", name, threads);
    }
}

static void check_threads(const trial *t) {
    for (int cpu = CPU_HOST; cpu <= CPU_AVX2 && select_cpu(cpu); cpu++) {
        fg_set_threads(1);
        const fg_safetensors *alone = run_text(t->program.text, mode_of(t, FG_EXECUTOR_JIT));
        for (int threads = 2; threads <= 3; threads++) {
            fg_set_threads(threads);
            expect_same_bits(run_text(t->program.text, mode_of(t, FG_EXECUTOR_JIT)), alone, threads);
        }
    }
    fg_set_threads(0);
    select_cpu(CPU_HOST);
}

TEST_LOOP(any_number_of_threads_gives_the_same_bits, 4 * effort()) {
    try_seed(check_threads, varied(_i, _i % 2 ? ROOM_HUGE : ROOM_LARGE));
}
