/* Transforms of functions inside a trace, custom derivatives, and checking derivatives. docs/autograd.md has
 * the rules. The `grad` and `jacobian` ops, which follow requires_grad, are with the other ops. */
#ifndef FULGURITE_TRANSFORMS_H
#define FULGURITE_TRANSFORMS_H

#include "fulgurite/function.h"

/* A part of a traced function. It runs once, with one of `args` for each input, and gives its results with
 * fg_return. It may use other transforms, and must not write to `args`. */
typedef void fg_subfunction(fg_trace *trace, const fg_tensor_proxy *args, void *context);

/* The length of an array that a subfunction or a rule was given. */
FG_API int fg_proxy_count(const fg_tensor_proxy *array);

typedef struct fg_derived {
    fg_proxy_list results;     /* the function's own */
    fg_proxy_list derivatives; /* zeros where there is no dependence */
} fg_derived;

/* In the macros below, `inputs`, `cotangents`, `tangents` and `batches` are each a tensor or a list of them.
 * Whether the inputs require grad does not matter. A function may also use proxies that it reaches through
 * `context`: the transform treats them as constants, and an enclosing one sees them as usual. */

/* Reverse mode: a gradient for each input. There is a cotangent for each result, and None is zeros. */
#define fg_vjp(function, context, inputs, cotangents)                                                        \
    fg_apply_vjp(FG_HERE, function, context, FG_ARG(inputs), FG_ARG(cotangents))

/* The gradients of the first result, which is a scalar. The other results are passed along. */
#define fg_value_and_grad(function, context, inputs)                                                         \
    fg_apply_vjp(FG_HERE, function, context, FG_ARG(inputs), fg_none)

/* Forward mode: a tangent for each result. There is a tangent for each input, and None is zeros. */
#define fg_jvp(function, context, inputs, tangents)                                                          \
    fg_apply_jvp(FG_HERE, function, context, FG_ARG(inputs), FG_ARG(tangents))

/* The results for each index along the first dim of the batches, stacked along a new first dim. Each index
 * draws its own random numbers. The function writes only to tensors that it made. */
#define fg_vmap(function, context, batches) fg_apply_vmap(FG_HERE, function, context, FG_ARG(batches))

FG_API fg_derived fg_apply_vjp(fg_location where, fg_subfunction *function, void *context, fg_arg inputs,
                               fg_arg cotangents);
FG_API fg_derived fg_apply_jvp(fg_location where, fg_subfunction *function, void *context, fg_arg inputs,
                               fg_arg tangents);
FG_API fg_proxy_list fg_apply_vmap(fg_location where, fg_subfunction *function, void *context,
                                   fg_arg batches);

/* Loops and branches: docs/loops.md has the rules. Each function is traced once, and may read and write the
 * tensors of the functions around it. After `context` come the op's own arguments, written as for any op. A
 * list of tensors may be one tensor, or fg_none if it is empty. Each gives a list of fresh tensors. */

/* (carries, xs = None, length = None, reverse = false). For each index along the first dim of the xs, `body`
 * gets the carries and then a slice of each. It returns the new carries, and then tensors that are to be
 * stacked. */
#define fg_scan(body, context, ...) FG_CONTROL_("scan", body, NULL, context, __VA_ARGS__)

/* (carries, max_steps = None). `body` makes new carries for as long as `condition` returns true for them. */
#define fg_while_loop(condition, body, context, ...)                                                         \
    FG_CONTROL_("while_loop", condition, body, context, __VA_ARGS__)

/* (predicate, operands = None). Only one of the two functions runs. */
#define fg_cond(if_true, if_false, context, ...) FG_CONTROL_("cond", if_true, if_false, context, __VA_ARGS__)

/* (operands). The results of `body`, whose intermediates a backward computes again instead of keeping them.
 */
#define fg_checkpoint(body, context, ...) FG_CONTROL_("checkpoint", body, NULL, context, __VA_ARGS__)

#define FG_CONTROL_(name, first, second, context, ...)                                                       \
    fg_apply_control(FG_HERE, name, first, second, context, FG_ARRAY_AND_COUNT_(__VA_ARGS__))

FG_API fg_proxy_list fg_apply_control(fg_location where, const char *name, fg_subfunction *first,
                                      fg_subfunction *second, void *context, const fg_arg *args, int count);

/* Custom functions. */

/* A backward rule is `given` a cotangent for each result, and fills `derived` with a gradient for each input.
 * A jvp rule is given a tangent for each input, and fills in one for each result. What is absent arrives as
 * zeros, and what is left None counts as zeros. */
typedef void fg_rule(const fg_tensor_proxy *inputs, const fg_tensor_proxy *results,
                     const fg_tensor_proxy *given, fg_tensor_proxy *derived, void *context);

/* The three functions write only to tensors that they make, and draw no random numbers. They may read those
 * of the enclosing function, but it is an error for a derivative to pass through one that `forward` reads. */
typedef struct fg_custom_function {
    size_t size;
    const char *name; /* for messages */
    fg_subfunction *forward;
    fg_rule *backward, *jvp; /* if one is NULL, it is an error for a derivative to need it */
    void *context;
} fg_custom_function;

/* Applies `forward`, and makes every derivative of it come from the rules. */
#define fg_custom(custom, inputs) fg_apply_custom(FG_HERE, custom, FG_ARG(inputs))

FG_API fg_proxy_list fg_apply_custom(fg_location where, const fg_custom_function *custom, fg_arg inputs);

/* Checking derivatives against finite differences. */

typedef enum fg_derivative_check {
    FG_CHECK_BACKWARD = 1 << 0,         /* gradients match finite differences */
    FG_CHECK_FORWARD = 1 << 1,          /* tangents do */
    FG_CHECK_ABSENT_COTANGENT = 1 << 2, /* leaving a cotangent out is the same as passing zeros */
    FG_CHECK_ABSENT_TANGENT = 1 << 3,
    FG_CHECK_BATCHED_BACKWARD = 1 << 4, /* vmap over cotangents gives what a loop does */
    FG_CHECK_BATCHED_FORWARD = 1 << 5,

    FG_CHECK_FORWARD_MODE = FG_CHECK_FORWARD | FG_CHECK_ABSENT_TANGENT | FG_CHECK_BATCHED_FORWARD,
    FG_CHECK_ALL = (1 << 6) - 1,
} fg_derivative_check;

typedef struct fg_gradcheck_options {
    size_t size;
    unsigned skip; /* the checks to leave out, joined with `|` */

    /* Compare one random projection of the Jacobian, in a few calls, rather than every element. */
    bool fast;
    uint64_t seed; /* of the projections, and of the cotangents of the second order */

    /* By default 1e-6, 1e-5 and 1e-3. A derivative passes if it is within atol + rtol * |expected|. */
    double step, atol, rtol;

    const int64_t *statics; /* as in fg_call_options */
    int static_count;
} fg_gradcheck_options;

/* Checks the derivatives of the results by each input that requires grad, at these inputs. It works on copies
 * in f64, so nothing of the caller's changes. In the checks of forward mode the function sees no input that
 * requires grad. A wrong derivative is FG_ERROR_CHECK, and the message names the input, the element and both
 * values. `options` may be NULL. */
FG_API fg_status fg_gradcheck(fg_function *function, fg_tensor *const *inputs, int input_count,
                              const fg_gradcheck_options *options);

/* The same checks of the function's gradients, as functions of its inputs and of random cotangents. */
FG_API fg_status fg_gradgradcheck(fg_function *function, fg_tensor *const *inputs, int input_count,
                                  const fg_gradcheck_options *options);

#endif
