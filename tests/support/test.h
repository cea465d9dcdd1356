/* Check tests that register themselves. A file is a suite, named after it: run one with
 * CK_RUN_SUITE=arena build/tests/fulgurite_tests. */
#pragma once

#include <check.h>

#undef fail /* Check has a deprecated macro of that name, which would hide ours */

void register_test(const char *file, const TTest *test, int rounds);

/* A test that runs `rounds` times, with Check's `_i` counting from 0. */
#define TEST_LOOP(name, rounds)                                                                              \
    static void name##_body(int _i);                                                                         \
    __attribute__((constructor)) static void name##_register(void) {                                         \
        static const TTest test = {#name, name##_body, __FILE__, __LINE__};                                  \
        register_test(__FILE__, &test, (int)(rounds));                                                       \
    }                                                                                                        \
    static void name##_body(int _i __attribute__((unused)))

#define TEST(name) TEST_LOOP(name, 1)
