/* The `check` op. */
#include "support/program.h"

#define PROGRAM(body) "# x = [1, 0, 3]\ndef f(x: \"f32[3]\"):\n    " body "\n"

static const claimed_text results[] = {
    {PROGRAM("check(ge(x, 0), \"negative\")\n    return x + 1"), "out0 = [2, 1, 4]"},
    {PROGRAM("add_(x, 1)\n    check(x, \"zero\")"), "x = [2, 1, 4]"},
    {PROGRAM("check(narrow(x, 0, 1, 0), \"empty\")\n    return x"), "out0 = [1, 0, 3]"},
};

TEST_LOOP(results_are_as_in_pytorch, LENGTH(results)) {
    expect_outputs(expect_executors_agree(results[_i].program, (test_run){0}), results[_i].expected);
}

static const refused_text refusals[] = {
    {PROGRAM("check(gt(x, 0), \"100%s sure\")"), FG_ERROR_CHECK, "test.fg:3|100%s sure"},
    {PROGRAM("check(x, \"zero\")\n    add_(x, 1)"), FG_ERROR_CHECK, "zero"},
    {PROGRAM("check(x + 1, \"first\")\n    check(x, \"second\")"), FG_ERROR_CHECK, "test.fg:4|second"},
    {PROGRAM("check(True, \"no tensor\")"), FG_ERROR_ARGUMENT, "must be a tensor"},
};

TEST_LOOP(bad_arguments_are_refused, LENGTH(refusals)) {
    expect_refusal(refusals[_i].program, (test_run){0}, refusals[_i].status, refusals[_i].fragments);
}
