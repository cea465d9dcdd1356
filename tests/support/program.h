/* Tests written as programs of the trace language: text in, and tensors or text out.
 *
 * Programs run as they do under `fulgurite run`, and their file is called "test.fg". Whatever these helpers
 * return lasts until the test ends, and an error that a test does not expect fails it.
 *
 * Comment lines give a program's inputs:
 *
 *     # x = [1, -2.5, nan]        the elements, in row-major order; also `x.tangent` and `out0.cotangent`
 *     # x in 0.5 .. 2             seeded, and uniform below the upper bound
 *
 * Otherwise floats are seeded in -2 .. 2, and integers and bools are 0 or 1. */
#pragma once

#include "frontend/language/runner.h"
#include "fulgurite/fulgurite.h"
#include "support/test.h"
#include "trace/trace.h"

/* The number for a name in the annotations. With a bound, the program is compiled with the name. */
typedef struct test_size {
    const char *name;
    int64_t actual, at_most;
} test_size;

typedef struct test_run {
    fg_executor executor;
    bool backward, check_finite;
    const char *jvp; /* the parameters that have tangents: "x,w" */
    int repeat;      /* the number of calls, if more than one */
    uint64_t seed;
    int64_t memory_budget;
    bool unit_derivatives;        /* tangents and cotangents are ones, rather than seeded */
    const fg_safetensors *inputs; /* those that it has take precedence */
    test_size sizes[3];
} test_run;

/* As run_text, but NULL if the program is refused. */
const fg_safetensors *try_text(const char *program_text, test_run how);

/* The outputs: "out0", "x" if it was written, "x.grad", "out0.tangent", and the metadata. */
const fg_safetensors *run_text(const char *program_text, test_run how);

/* Hands `use` the function and the arguments that run_text would call it with. */
void with_text_function(const char *program_text, test_run how, program_use *use, void *context);

/* What run_text would pass, tangents and cotangents included. The caller may change it. */
fg_safetensors *sample_inputs(const char *program_text, test_run how);

/* Enters a scratch folder, and writes the program to `path` and its sample inputs to in.safetensors. */
void prepare_files(const char *path, const char *program_text, test_run how);

/* Element number `index`, in row-major order. */
double element_of(const fg_safetensors *tensors, const char *name, int64_t index);

/* All of them, in the current arena. */
const double *elements_of(const fg_safetensors *tensors, const char *name);

/* `expected` has a claim a line, or claims between semicolons. Floats are compared as expect_close does.
 *
 *     out0 = [1, 2.5]          out0: f32[2]          out0: f32[2] = [1, 2.5]
 *     w.grad is absent         out0.requires_grad is true                      */
void expect_outputs(const fg_safetensors *outputs, const char *expected);

/* The same names, types and metadata, and elements within the dtype's tolerance: 1e-9 for f64, 1e-4 for f32,
 * 4e-3 for f16 and 3e-2 for bf16, of the element plus the tensor's mean magnitude. */
void expect_close(const fg_safetensors *got, const fg_safetensors *expected);

/* Runs the program on the JIT and on the interpreter, and expects the outputs to be close. */
const fg_safetensors *expect_executors_agree(const char *program_text, test_run how);

/* Running it fails, early or late, with `status` and a message that has each of the `|`-separated
 * `fragments`. Returns the message. */
const char *expect_refusal(const char *program_text, test_run how, fg_status status, const char *fragments);

/* Rows of a table, for expect_outputs and for expect_refusal. */
typedef struct claimed_text {
    const char *program, *expected;
} claimed_text;

typedef struct refused_text {
    const char *program;
    fg_status status;
    const char *fragments;
} refused_text;

/* The captured trace, unchecked by any pass. */
const trace *parse_text(const char *program_text);

/* What `fulgurite trace --stage` prints. */
const char *stage_text(const char *program_text, const char *stage);

/* Runs `body` under `protect`, in an arena that lasts until the test ends. */
void with_test_arena(void (*body)(void *context), void *context);

void at_test_end(void (*release)(void *thing), void *thing);

/* The main calls this after each test. */
void release_test_memory(void);

/* The elements of `like` as one line lists them, in the current arena. */
const element *read_elements(const char *listed, const char *name, const fg_tensor *like);

int count_occurrences(const char *haystack, const char *needle);

/* `haystack` has each of the `|`-separated `fragments`. */
void expect_fragments(const char *haystack, const char *fragments);
