/* Compiled functions: making them, calling them, and back-propagating through their calls. */
#ifndef FULGURITE_FUNCTION_H
#define FULGURITE_FUNCTION_H

#include "fulgurite/trace.h"

typedef struct fg_function fg_function;

/* The user's code. It runs on proxies, once for each new signature, with one of `args` for each input.
 * A C++ exception may leave it, and reaches the caller of the call, which has then done nothing. No longjmp
 * may leave it. */
typedef void fg_body(fg_trace *trace, const fg_runtime_tensor_proxy *args, void *context);

/* Option structs may grow. Set `size` to the struct's size; whatever is left zero has its default. An older
 * library accepts a newer struct as long as the fields that it does not know are zero. */

typedef enum fg_executor {
    FG_EXECUTOR_DEFAULT, /* the JIT, unless FULGURITE_EXECUTOR=interpreter is in the environment */
    FG_EXECUTOR_JIT,
    FG_EXECUTOR_INTERPRETER,
} fg_executor;

/* Gives one dim of one input a name. Dims that have the same name must be equal. See docs/sizes.md. */
typedef struct fg_named_size {
    const char *name;
    int input, dim;  /* a negative `dim` counts from the end */
    int64_t at_most; /* or 0 for no bound, which a compiled library needs on some entry of each name */
} fg_named_size;

typedef struct fg_jit_options {
    size_t size;
    const char *name; /* for messages and printed traces; it is copied */
    fg_executor executor;
    int cache_limit; /* the signatures to keep, 64 by default; the least recently used goes first */

    /* For debugging: a call, or its backward, fails with FG_ERROR_CHECK at the first op that makes a nan or
     * an inf, and the message names its line. */
    bool check_finite;

    /* Average the gradients of weights over the ranks of the job: see fulgurite/distributed.h. */
    bool data_parallel;

    /* The most bytes that a call and its backward may take, beyond the inputs, results and gradients; 0 for
     * no limit. A backward computes again as much as that needs. If the function cannot fit, tracing it fails
     * with FG_ERROR_LIMIT, and the message has the least that would do. See docs/memory.md. */
    size_t memory_budget;

    /* Sizes that are to be named from the first call on. Any other gets a name once it has changed. The list
     * is copied. */
    const fg_named_size *named_sizes;
    size_t named_size_count;
} fg_jit_options;

/* A function that traces and compiles `body` when it is called. `context` must outlive it. The caller frees
 * it; NULL is a failure, with fg_last_error set. */
FG_API fg_function *fg_jit(fg_body *body, void *context);
FG_API fg_function *fg_jit_with(fg_body *body, void *context, const fg_jit_options *options);

/* Results of its calls stay valid, and can still be differentiated. Accepts NULL. */
FG_API void fg_function_free(fg_function *function);

/* Calls `function`, and fills `results` with references for the caller to release. On failure they are all
 * NULL and no input has changed. Several threads may call one function at once. */
FG_API fg_status fg_call(fg_function *function, fg_tensor *const *inputs, int input_count,
                         fg_tensor **results, int result_count);

typedef struct fg_call_options {
    size_t size;

    /* Numbers that the body reads with fg_static. Each distinct list is traced once. */
    const int64_t *statics;
    int static_count;

    /* For each result, NULL or a tensor of its dtype and shape that is to receive its elements, and overlaps
     * no input. A result with the same strides is computed in place there, and shares that memory. */
    fg_tensor *const *buffers;

    /* Forward mode. For each input, NULL or its tangent. The call then fills `result_tangents` like
     * `results`, with NULL for a result that no tangent reaches. The given tangents never change. */
    fg_tensor *const *tangents;
    fg_tensor **result_tangents;

    /* The most threads that this call may use, to compile and to run, instead of fg_threads. */
    int threads;

    /* If not NULL, random ops draw what they would straight after fg_seed with this seed. The process's
     * generator is neither read nor advanced. */
    const uint64_t *seed;
} fg_call_options;

FG_API fg_status fg_call_with(fg_function *function, fg_tensor *const *inputs, int input_count,
                              fg_tensor **results, int result_count, const fg_call_options *options);

/* Traces and compiles what that call would, and runs nothing. `options` and `result_count` may be NULL. */
FG_API fg_status fg_compile(fg_function *function, fg_tensor *const *inputs, int input_count,
                            const fg_call_options *options, int *result_count);

/* Adds the gradient of the scalar `loss` to the `grad` of each leaf that it depends on, and frees what the
 * calls on the way had saved. If it fails midway, some leaves may have their gradients and others not. */
FG_API fg_status fg_backward(fg_tensor *loss);

typedef struct fg_backward_options {
    size_t size;

    /* For each root, its cotangent. NULL, for an entry or for all, stands for the 1 of a scalar. */
    fg_tensor *const *cotangents;

    bool retain_graph; /* keep what the calls saved, for another backward */
    bool create_graph; /* give gradients that can be differentiated in turn; implies retain_graph */

    /* As in torch.autograd.grad: fill `gradients` with a reference to the gradient of each of `inputs`, or
     * with NULL where there is none, and leave every `grad` alone. */
    fg_tensor *const *inputs;
    fg_tensor **gradients;
    int input_count;
} fg_backward_options;

FG_API fg_status fg_backward_with(fg_tensor *const *roots, int root_count,
                                  const fg_backward_options *options);

/* This thread's grad mode; setting it returns the mode that was. With it off, calls record no history.
 * Inside a traced function it applies to the ops that follow, until the function returns. */
FG_API bool fg_grad_enabled(void);
FG_API bool fg_set_grad_enabled(bool enabled);

/* This thread's autocast, which applies as grad mode does. Under FG_BF16 or FG_F16, products run in that
 * dtype and losses in f32, as in PyTorch. FG_F32, the default, turns it off. */
FG_API fg_dtype fg_autocast(void);
FG_API fg_status fg_set_autocast(fg_dtype dtype);

/* Settings of the whole process. */

/* Restarts the generator that random ops draw from. Until then its seed is 0. */
FG_API void fg_seed(uint64_t seed);

/* The most threads that a call may use, to compile and to run. 0 restores the default, one for each core that
 * the process's affinity and its control group's quota allow. */
FG_API void fg_set_threads(int count);
FG_API int fg_threads(void);

/* `log` is given the library's warnings: why a function is traced again, and that state is carried from call
 * to call with all its history. Any thread may call it. NULL turns it off. */
FG_API void fg_set_log(void (*log)(const char *message, void *context), void *context);

#endif
