/* For tests of the C API. What these return lasts until the test ends. */
#pragma once

#include "support/program.h"

/* An f64 tensor of numbers in 0.2 .. 1.2, which differ from one tensor to the next. */
fg_tensor *sample_tensor(fg_shape sizes, bool requires_grad);

/* An f64 vector, and one that requires grad. */
#define REALS(...)                                                                                           \
    keep_tensor(fg_tensor_new(FG_F64, FG_SHAPE(LENGTH(((double[]){__VA_ARGS__}))), (double[]){__VA_ARGS__}))
#define LEAF_OF(...) requiring_grad(REALS(__VA_ARGS__))
fg_tensor *requiring_grad(fg_tensor *tensor);

/* Sets element i to sin(0.7 i + phase), and returns the tensor. */
fg_tensor *fill_with_wave(fg_tensor *tensor, double phase);

fg_tensor *keep_tensor(fg_tensor *made);       /* takes over the reference, which must not be NULL */
fg_function *keep_function(fg_function *made); /* likewise */
fg_module *keep_module(fg_module *made);
fg_optimizer *keep_optimizer(fg_optimizer *made);
fg_safetensors *keep_file(fg_safetensors *made);

/* Defines an fg_body. */
#define BODY(name) static void name(fg_trace *traced, const fg_runtime_tensor_proxy *args, void *context)
#define JIT(body, context)                                                                                   \
    keep_function(fg_jit_with(body, context, &(fg_jit_options){sizeof(fg_jit_options), #body}))
fg_function *interpreted(fg_body *body, void *context);

#define INPUTS(...) (fg_tensor *[]){__VA_ARGS__}, LENGTH(((fg_tensor *[]){__VA_ARGS__}))

/* Calls a function that must succeed, and gives all its results. */
fg_tensor **call_function(fg_function *function, fg_tensor *const *inputs, int count);

/* Calls a function that has one result. */
fg_tensor *result_of(fg_function *function, fg_tensor *const *inputs, int count);

/* The status of such a call. */
fg_status status_of(fg_function *function, fg_tensor *const *inputs, int count);

/* Starts collecting the log's messages, a line each, in the text that it returns. */
const char *collect_log(void);

/* fg_tensor_format's text, with spaces for line breaks. It lasts until the next call. */
const char *tensor_text(const fg_tensor *tensor);

/* The largest difference between the tensors of two modules with the same names and types. */
double module_distance(const fg_module *a, const fg_module *b);

/* `body` returns pairs: a tensor, then what it should be. Runs it on both executors. */
void expect_equal_pairs(fg_body *body, void *context, fg_tensor *const *inputs, int count);

void expect_success(fg_status status);
void expect_failure(fg_status status, fg_status expected, const char *fragments);
#define expect_null(made, expected, fragments)                                                               \
    expect_failure((made) ? FG_OK : last_status(), expected, fragments)
#define expect_tensor(tensor, expected) ck_assert_str_eq(tensor_text(tensor), expected)
