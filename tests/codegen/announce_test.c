/* perf and gdb know the JIT's functions by name. */
#include "support/program.h"
#include "support/shell.h"

static void write_program(void) {
    static const char program[] = "def f(x: 'f32[64]'):\n    return tanh(x)\n";
    prepare_files("f.fg", program, (test_run){0});
}

#define RUN "'" FULGURITE_COMMAND "' run f.fg --inputs in.safetensors --outputs out"

static const struct {
    const char *setting;
    int lines;
} maps[] = {
    {"", 0},
    {"FULGURITE_PERF_MAP=1", 1},
    {"PERF_BUILDID_DIR=.", 1},
    {"PERF_BUILDID_DIR=. FULGURITE_PERF_MAP=0", 0},
};

TEST_LOOP(perfs_map_is_written_only_if_it_is_wanted, LENGTH(maps)) {
    write_program();
    outcome run =
        shell("%s " RUN " & wait; grep -xE '[0-9a-f]+ [0-9a-f]+ fg_map_0_tanh_line2' /tmp/perf-$!.map;"
              "rm -f /tmp/perf-$!.map; test -f out",
              maps[_i].setting);
    ck_assert_int_eq(run.status, 0);
    ck_assert_int_eq(count_occurrences(run.output, "\n"), maps[_i].lines);
}

#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__) /* gdb is slow to read such a build */
TEST(gdb_stops_in_a_function_by_its_name) {
    write_program();
    outcome run = shell(
        "gdb -nx -batch -readnever -iex 'set debuginfod enabled off' -ex 'set breakpoint pending on' "
        "-ex 'set displaced-stepping off' -ex 'break fg_map_0_tanh_line2' -ex run -ex continue --args " RUN);
    ck_assert_msg(run.status == 0, "%.1000s", run.errors);
    expect_fragments(run.output, "in fg_map_0_tanh_line2 ()|exited normally");
}
#endif
