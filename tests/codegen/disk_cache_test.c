/* The disk cache, as separate processes see it. A hit leaves an entry's inode as it is, and a miss replaces
 * it. */
#include "support/calls.h"
#include "support/shell.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define RUN " '" FULGURITE_COMMAND "' run step.fg --inputs in.safetensors --outputs out.safetensors "

static const char step[] = "# x = [1, 2]\n# i = [1]\n"
                           "def step(x: \"f32[2]\", i: \"i64[1]\"):\n"
                           "    return index_select(x * 3.0, 0, i), argsort(-x)\n";

static void prepare(void) {
    prepare_files("step.fg", step, (test_run){0});
    unsetenv("FULGURITE_CACHE_MEGABYTES");
    setenv("FULGURITE_CACHE_DIR", "deep/cache", true);
}

static void expect_quiet_success(outcome done, const char *claims) {
    ck_assert_msg(done.status == 0 && !*done.errors, "%d: %s", done.status, done.errors);
    expect_outputs(keep_file(fg_safetensors_load("out.safetensors")), claims);
    ck_assert_int_eq(unlink("out.safetensors"), 0);
}

static void run_after(const char *words) {
    expect_quiet_success(shell("%s" RUN, words), "out0 = [6]; out1 = [1, 0]");
}

/* The link keeps the inode's number from being used again. */
static bool hits_after(const char *words) {
    ck_assert_int_eq(shell("ln -f deep/cache/*.fgcode kept").status, 0);
    run_after(words);
    return shell("test kept -ef deep/cache/*.fgcode").status == 0;
}

static long count_files(void) {
    return strtol(shell("ls -A deep/cache | wc -l").output, NULL, 10);
}

TEST(a_second_process_finds_the_code_with_its_checks) {
    prepare();
    run_after("umask 0;");
    ck_assert_str_eq(shell("stat -c %%a deep deep/cache deep/cache/* | xargs").output, "700 700 600\n");
    ck_assert(hits_after(""));
    fg_safetensors *bad =
        sample_inputs("# i = [2]\ndef f(x: \"f32[2]\", i: \"i64[1]\"):\n    return x\n", (test_run){0});
    expect_success(fg_safetensors_save(bad, "in.safetensors"));
    expect_fragments(shell(RUN).errors, "step.fg:4: index_select");
    ck_assert_int_eq(count_files(), 1);
}

static const struct {
    const char *change, *claims;
} changes[] = {
    {"sed -i s/3.0/3.0000005/ step.fg;", "out0 = [6]"},
    {"sed -i 's/x \\* 3/x + 3/' step.fg;", "out0 = [5]"},
    {"sed -i 's/-x)/-x, descending=True)/' step.fg;", "out1 = [0, 1]"},
    {"sed -i 's/f32.2./& strides=[3]/' step.fg;", "out0 = [6]"},
    {"sed -i 1d step.fg;", "out0 = [6]"}, // which moves the line that a failed check names
#ifdef __x86_64__
    {"FULGURITE_CPU=x86-64", "out0 = [6]"},
#endif
};

TEST_LOOP(whatever_decides_the_code_is_in_the_key, LENGTH(changes)) {
    prepare();
    run_after("");
    expect_quiet_success(shell("%s" RUN, changes[_i].change), changes[_i].claims);
    ck_assert_int_eq(count_files(), 2);
}

TEST(another_build_of_the_compiler_has_entries_of_its_own) {
    prepare();
    run_text(step, (test_run){0});
    run_after("");
    ck_assert_int_eq(count_files(), 2);
}

static const char *const damages[] = {
    "truncate -s 0 deep/cache/*;",
    "truncate -s -100 deep/cache/*;",
    "printf damaged | dd of=$(ls deep/cache/*) bs=1 seek=900 conv=notrunc status=none;",
    "echo more >> $(ls deep/cache/*);",
    "chmod g+w deep/cache/*;",
    "entry=$(ls deep/cache/*); cp $entry copy; ln -sf ../../copy $entry;",
    "entry=$(ls deep/cache/*); rm $entry; mkfifo $entry;",
};

TEST_LOOP(an_entry_that_is_damaged_or_not_private_is_replaced, LENGTH(damages)) {
    prepare();
    run_after("");
    ck_assert(!hits_after(damages[_i]));
    ck_assert_int_eq(shell("test -f deep/cache/* -a ! -L deep/cache/*").status, 0);
    ck_assert(hits_after(""));
}

static const char *const unwritable[] = {
    "FULGURITE_CACHE_MEGABYTES=0",
    "FULGURITE_CACHE_DIR=step.fg/cache",
    "ulimit -f 2;",
    "env -u FULGURITE_CACHE_DIR -u HOME -u XDG_CACHE_HOME",
};

TEST_LOOP(a_cache_that_is_off_or_cannot_be_written_is_no_error, LENGTH(unwritable)) {
    prepare();
    run_after(unwritable[_i]);
    ck_assert_int_eq(count_files(), 0);
}

TEST(the_usual_place_is_among_the_users_caches) {
    prepare();
    run_after("env -u FULGURITE_CACHE_DIR -u XDG_CACHE_HOME HOME=$PWD");
    run_after("env -u FULGURITE_CACHE_DIR XDG_CACHE_HOME=$PWD/other");
    ck_assert_int_eq(shell("ls .cache/fulgurite/*.fgcode other/fulgurite/*.fgcode").status, 0);
}

TEST(writers_at_once_leave_one_good_entry) {
    prepare();
    expect_quiet_success(shell("seq 6 | xargs -P6 -I@" RUN), "out0 = [6]");
    ck_assert_int_eq(count_files(), 1);
    ck_assert(hits_after(""));
}

/* A killed writer leaves a temporary file, which goes in its turn. */
TEST(the_least_recently_used_go_first_and_other_files_stay) {
    prepare();
    run_after("");
    ck_assert_int_eq(shell("cd deep/cache && touch -d '4 days ago' * && zeros=$(printf %%031d 0) && "
                           "truncate -s 600K notes ${zeros}1.fgcode ${zeros}2.fgcode.k1LLed && "
                           "touch -d '3 days ago' notes *.k1LLed && touch -d '2 days ago' ${zeros}1.fgcode")
                         .status,
                     0);
    run_after("");
    run_after("sed -i 1d step.fg; FULGURITE_CACHE_MEGABYTES=1");
    ck_assert_int_eq(count_files(), 4);
    ck_assert_str_eq(shell("ls deep/cache | grep -c -e k1LLed; ls deep/cache/notes").output,
                     "0\ndeep/cache/notes\n");
}

/* How many files the C compiler compiled for the library. */
static long compiles_for(const char *library, const char *flags) {
    outcome done = shell(": > calls; '" FULGURITE_COMMAND "' compile step.fg -o %s --cc './noting %s' && "
                         "grep -c -e ' -c ' calls",
                         library, flags);
    ck_assert_msg(done.status == 0, "%s", done.errors);
    return strtol(done.output, NULL, 10);
}

TEST(libraries_share_their_runtime_until_the_compiler_changes) {
    prepare();
    write_file("noting",
               "#!/bin/sh\necho \"$*\" >> \"${0%/*}/calls\"\nexec '" FULGURITE_C_COMPILER "' \"$@\"\n");
    ck_assert_int_eq(shell("chmod +x noting && mkdir again && touch extra.h").status, 0);
    long all = compiles_for("libstep.so", "");
    ck_assert_int_gt(all, 1);
    ck_assert_int_eq(compiles_for("again/libstep.so", ""), 1);
    ck_assert_int_eq(shell("cmp libstep.so again/libstep.so").status, 0);
    ck_assert_int_eq(compiles_for("other.o", ""), 1);

    const char *with_header = "-include '\"$PWD\"'/extra.h";
    ck_assert_int_eq(compiles_for("libstep.so", with_header), all);
    ck_assert_int_eq(compiles_for("libstep.so", with_header), 1);
    write_file("extra.h", "#define CHANGED\n");
    ck_assert_int_eq(compiles_for("libstep.so", with_header), all);
}
