/* For tests of traced C functions. What these return lasts until the test ends. */
#pragma once

#include "support/program.h"

/* An f64 tensor of numbers in 0.2 .. 1.2, which differ from one tensor to the next. */
fg_tensor *sample_tensor(fg_shape sizes, bool requires_grad);

fg_tensor *keep_tensor(fg_tensor *tensor);         /* takes over the reference, which must not be NULL */
fg_function *keep_function(fg_function *function); /* likewise */
fg_function *interpreted(fg_body *body, void *context);

#define INPUTS(...) (fg_tensor *[]){__VA_ARGS__}, LENGTH(((fg_tensor *[]){__VA_ARGS__}))

/* Calls a function that must succeed, and gives all its results. */
fg_tensor **call_function(fg_function *function, fg_tensor *const *inputs, int count);

/* `body` returns pairs: a tensor, then what it should be. Runs it on both executors. */
void expect_equal_pairs(fg_body *body, void *context, fg_tensor *const *inputs, int count);

void expect_success(fg_status status);
void expect_failure(fg_status status, fg_status expected, const char *fragments);
