/* Inside a traced function: proxies, and the one entry through which every op is applied.
 *
 * Each thread has its own trace in progress, so ops need not name it. The first error in a trace sticks:
 * later ops do nothing and give poison, and the call that began the trace returns the error. Handles and
 * lists belong to the trace; using one in another trace is an error. Names that end in `_` and are in
 * capitals are private. */
#ifndef FULGURITE_TRACE_H
#define FULGURITE_TRACE_H

#include "fulgurite/tensor.h"

typedef struct fg_trace fg_trace;

/* Any value of a trace. It has a shape and a dtype and nothing else: whether it requires grad is derived
 * once the trace is whole. A zeroed proxy stands for None. */
typedef struct fg_tensor_proxy {
    uint32_t trace_serial;
    int32_t index;
} fg_tensor_proxy;

/* A real tensor as it was when the call began. Each fact here is guarded: a call with a tensor that differs
 * is traced again. The strides are those of the call that is being traced; if the trace depends on them, the
 * sizes that they come from are kept fixed. */
typedef struct fg_runtime_tensor_proxy {
    fg_tensor_proxy proxy;
    bool requires_grad, is_leaf;
    const int64_t *strides;
} fg_runtime_tensor_proxy;

/* The results of an op that has several. Take one with fg_at. */
typedef struct fg_proxy_list {
    uint32_t trace_serial;
    int32_t first, count;
} fg_proxy_list;

static inline bool fg_proxy_is_none(fg_tensor_proxy x) {
    return !x.trace_serial && !x.index;
}

/* Poison is an f32 scalar whose every size reads 1, so that arithmetic on sizes stays safe. A size that is
 * read with these is guarded, so the function is traced again for each new one. fg_size_of avoids that. */
FG_API fg_dtype fg_proxy_dtype(fg_tensor_proxy x);
FG_API fg_shape fg_proxy_shape(fg_tensor_proxy x);
FG_API int64_t fg_proxy_size(fg_tensor_proxy x, int dim); /* a negative `dim` counts from the end */

/* Names a value in printed traces and messages, and returns it. */
FG_API fg_tensor_proxy fg_named(const char *name, fg_tensor_proxy x);

/* The call that is being traced. */

FG_API int fg_input_count(const fg_trace *trace);
FG_API int64_t fg_static(fg_trace *trace, int index);           /* see fg_call_options */
FG_API void fg_return(fg_trace *trace, fg_tensor_proxy result); /* adds one result */

/* State outside the call's arguments. Each call reads it again, so it must outlive the function. */

/* The tensor in `*slot` as one more input, or None for NULL. Ops take `&slot` as well, and capture it. */
FG_API fg_runtime_tensor_proxy fg_capture(fg_tensor *const *slot);

/* Traces the function again if these bytes change. Other C state is read only while tracing. */
FG_API void fg_guard(const void *address, size_t bytes);

/* The `grad` of an input or a captured tensor, or None if it has none. It can be written in place. */
FG_API fg_tensor_proxy fg_get_grad(fg_runtime_tensor_proxy leaf);

/* Makes the call leave `grad` as that tensor's gradient. None clears it. */
FG_API void fg_set_grad(fg_runtime_tensor_proxy leaf, fg_tensor_proxy grad);

/* One argument of an op. The macros below make these; an FFI fills them in. */

typedef enum fg_arg_kind {
    FG_ARG_NONE,
    FG_ARG_BOOL,    /* `integer` */
    FG_ARG_INT,     /* `integer` */
    FG_ARG_FLOAT,   /* `real` */
    FG_ARG_DTYPE,   /* `integer` */
    FG_ARG_STRING,  /* `string` */
    FG_ARG_PROXY,   /* `proxy` */
    FG_ARG_PROXIES, /* `proxies` */
    FG_ARG_SLOT,    /* `slot`, to be captured */
    FG_ARG_LIST,    /* `list`, as the three functions below make it */
    FG_ARG_SIZE,    /* `integer`, as fg_size_of or fg_size_compute makes it; it is not the number itself */
} fg_arg_kind;

typedef struct fg_arg {
    fg_arg_kind kind;
    const char *keyword; /* NULL if it is positional */
    union {
        int64_t integer;
        double real;
        const char *string;
        fg_tensor_proxy proxy;
        fg_proxy_list proxies;
        fg_tensor *const *slot;
        struct {
            uint32_t trace_serial;
            int32_t index;
        } list;
    } as;
} fg_arg;

/* Lists, copied into the trace. */
FG_API fg_arg fg_arg_list(const fg_arg *items, int count);
FG_API fg_arg fg_int_list(const int64_t *items, int count);
FG_API fg_arg fg_tensor_list(const fg_tensor_proxy *items, int count);

/* Sizes that may change from call to call: see docs/sizes.md. These go wherever an op takes a size or a
 * number, and into fg_list. They belong to the trace, as proxies do. */
FG_API fg_arg fg_size_of(fg_tensor_proxy x, int dim); /* a negative `dim` counts from the end */
FG_API fg_arg fg_sizes_of(fg_tensor_proxy x);         /* all of them, as a list */

/* On sizes and integers. The operation is '+', '-', '*', '/' or '%', and the last two round down. */
FG_API fg_arg fg_size_compute(fg_arg a, char operation, fg_arg b);
#define fg_size(a, operation, b) fg_size_compute(FG_ARG(a), operation, FG_ARG(b))

/* The size that an integer tensor of one element holds. A call fails unless that is from 0 to `at_most`. */
FG_API fg_arg fg_size_measure(fg_location where, fg_arg count, fg_arg at_most);
#define fg_measure(count, at_most) fg_size_measure(FG_HERE, FG_ARG(count), FG_ARG(at_most))

/* Applies the op called `name`. `where` is what messages and printed traces cite. */
FG_API fg_proxy_list fg_apply(fg_location where, const char *name, const fg_arg *args, int count);

FG_API fg_tensor_proxy fg_proxy_at(fg_location where, fg_proxy_list list, int index);
FG_API fg_tensor_proxy fg_proxy_only(fg_location where, fg_proxy_list list); /* of a list of one */

/* Writing calls as in PyTorch. An argument is a proxy of either kind, a list of results, the address of a
 * slot, a number, a string, a dtype, a shape, or one of:
 *
 *     fg_none    fg_kw(keepdim, true)    fg_ints(0, 1)    fg_tensors(a, b)    fg_list(0.5, fg_none)
 */
#define fg_none fg_arg_of_kind(FG_ARG_NONE)
#define fg_kw(name, x) fg_arg_keyword(#name, FG_ARG(x))
#define fg_tensors(...) fg_list(__VA_ARGS__)
#define fg_at(list, index) fg_proxy_at(FG_HERE, list, index)

/* The three forms of an op's macro: with one result, with a list of them, and in place. C leaves open the
 * order in which arguments are evaluated, so an op that writes gives nothing and cannot be nested. */
#define FG_OP(name, ...) fg_proxy_only(FG_HERE, FG_OP_LIST(name, __VA_ARGS__))
#define FG_OP_LIST(name, ...) FG_APPLY_(FG_HERE, name, __VA_ARGS__)
#define FG_OP_VOID(name, ...) ((void)FG_OP_LIST(name, __VA_ARGS__))

#include "fulgurite/arguments.h"

#endif
