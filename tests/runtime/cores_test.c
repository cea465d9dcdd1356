/* The cores that a process has, and those that it plans for. */
#include "runtime/cores.h"
#include "support/calls.h"
#include "support/shell.h"

#include <limits.h>
#include <stdlib.h>

static const struct {
    const char *groups, *files; /* the lines of /proc/self/cgroup, and commands to run in /sys/fs/cgroup */
    int cores;
} quotas[] = {
    {"", "true", INT_MAX},
    {"0::/\n", "echo max 100000 >cpu.max", INT_MAX},
    {"0::/\n", "echo 250000 100000 >cpu.max", 3},
    {"0::/a/b\n", "echo 1000 100000 >a/b/cpu.max", 1},
    {"0::/a/b\n", "echo 800000 100000 >a/b/cpu.max; echo 100000 50000 >a/cpu.max", 2},
    {"0::/a\n", "echo 100000 100000 >a/b/cpu.max", INT_MAX},
    {"3:cpuset:/\n2:cpuacct,cpu:/a\n0::/\n",
     "cd cpu/a; echo 400000 >cpu.cfs_quota_us; echo 100000 >cpu.cfs_period_us", 4},
    {"2:cpu:/a\n", "cd cpu/a; echo -1 >cpu.cfs_quota_us; echo 100000 >cpu.cfs_period_us", INT_MAX},
    {"2:cpu:/outside/container\n", "cd cpu; echo 200000 >cpu.cfs_quota_us; echo 100000 >cpu.cfs_period_us",
     2},
    {"3:cpuset:/a\nnonsense\n", "cd cpu/a; echo 200000 >cpu.cfs_quota_us; echo 100000 >cpu.cfs_period_us",
     INT_MAX},
};

TEST_LOOP(the_tightest_quota_of_a_group_and_its_parents_counts, LENGTH(quotas)) {
    enter_scratch_folder();
    ck_assert_int_eq(
        shell("mkdir -p proc/self sys/fs/cgroup/a/b sys/fs/cgroup/cpu/a && (cd sys/fs/cgroup && %s)",
              quotas[_i].files)
            .status,
        0);
    write_file("proc/self/cgroup", quotas[_i].groups);
    ck_assert_int_eq(quota_in_cores("."), quotas[_i].cores);
}

static const char *plan_for(const char *cores) {
    setenv("FULGURITE_CORES", cores, true);
    outcome traced = fulgurite("trace f.fg --stage fused");
    return traced.status ? traced.errors : traced.output;
}

TEST(a_plan_is_for_the_cores_of_the_process_or_those_asked_for) {
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    ck_assert_int_eq(sched_setaffinity(0, sizeof one, &one), 0);
    ck_assert_int_eq(available_cores(), 1);

    enter_scratch_folder();
    write_file("f.fg", "def f(x: \"f32[128, 784]\", w: \"f32[512, 784]\"):\n    return linear(x, w)\n");
    const char *for_two = plan_for("2");
    ck_assert_str_eq(plan_for(""), for_two);
    ck_assert_str_ne(plan_for("128"), for_two);
    expect_fragments(plan_for("many"), "FULGURITE_CORES must be a number");
}
