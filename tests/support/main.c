/* Collects the registered tests into one suite a file, and runs them. With --list, it names the suites. */
#include "support/program.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { TIMEOUT_SECONDS = 120, MOST_SUITES = 1024 };

static SRunner *runner;
static const char *names[MOST_SUITES];
static int suite_count;

static TCase *new_suite(const char *file) {
    const char *base = strrchr(file, '/') + 1;
    char *name = strndup(base, strlen(base) - strlen("_test.c"));
    names[suite_count++] = name;
    Suite *suite = suite_create(name);
    TCase *tests = tcase_create(name);
    tcase_set_timeout(tests, TIMEOUT_SECONDS);
    tcase_add_checked_fixture(tests, NULL, release_test_memory);
    suite_add_tcase(suite, tests);
    if (!runner)
        runner = srunner_create(NULL);
    srunner_add_suite(runner, suite);
    return tests;
}

void register_test(const char *file, const TTest *test, int rounds) {
    static const char *current_file;
    static TCase *current;
    if (!current_file || strcmp(file, current_file) != 0)
        current = new_suite(file);
    current_file = file;
    tcase_add_loop_test(current, test, 0, rounds);
}

int main(int argc, char **argv) {
    if (argc == 2 && strcmp(argv[1], "--list") == 0) {
        for (int i = 0; i < suite_count; i++)
            puts(names[i]);
        return EXIT_SUCCESS;
    }
    setenv("FULGURITE_VERIFY", "1", false);
    setenv("FULGURITE_CACHE_MEGABYTES", "0", true);
    srunner_run_all(runner, CK_ENV);
    return srunner_ntests_failed(runner) == 0 && srunner_ntests_run(runner) > 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
