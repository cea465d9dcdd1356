/* A shorthand for the cases of one op. `parameters` lists the inputs as expect_outputs does the
 * outputs, and `results` is what the program returns:
 *
 *     {"x: f32[2] = [-1, 2]; mask: bool[2]", "relu(x)", "out0 = [0, 2]; x.grad = [0, 1]"}                 */
#pragma once

#include "support/cases.h"

/* An input requires grad if a claim names its gradient, and `x` has a tangent if the last claim is about
 * `out0.tangent`. */
typedef struct op_case {
    const char *parameters, *results, *expected;
} op_case;

typedef struct op_refusal {
    const char *parameters, *results;
    fg_status status;
    const char *fragments;
} op_refusal;

/* The claims hold on the interpreter and on the JIT. */
void expect_op_case(const op_case *tested);

/* It is refused, and the message names the line. */
void expect_op_refused(const op_refusal *tested);

#define TEST_CASES(name, table)                                                                              \
    TEST_LOOP(name, LENGTH(table)) {                                                                         \
        expect_op_case(&(table)[_i]);                                                                        \
    }

#define TEST_REFUSALS(name, table)                                                                           \
    TEST_LOOP(name, LENGTH(table)) {                                                                         \
        expect_op_refused(&(table)[_i]);                                                                     \
    }
