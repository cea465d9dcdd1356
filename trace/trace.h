/* The IR. A trace is a list of nodes in SSA form; every stage of the pipeline is one.
 *
 * A value has a dtype and a shape and nothing else. Whether it requires grad, what it aliases and how it
 * is laid out are derived by passes into side tables, indexed by `id`. A pass never edits a trace: it
 * reads one and builds the next. Everything lives in the current arena. */
#pragma once

#include "runtime/dtype.h"
#include "runtime/quantized.h"
#include "trace/sizes.h"

typedef struct node node;
typedef struct op op;
typedef struct trace trace;

typedef struct value {
    fg_dtype dtype;
    int id; /* dense within its trace */
    shape shape;
    node *node;       /* what made it; NULL for a parameter */
    const char *name; /* the user's, or NULL */
} value;

typedef struct values {
    value **at;
    int count;
    bool bare; /* as an op's results: one tensor, rather than a tuple of one */
} values;

typedef enum arg_kind {
    ARG_NONE,
    ARG_BOOL,
    ARG_INT, /* which may be a named size, as may an entry of ARG_INTS */

    ARG_FLOAT,
    ARG_COMPLEX,
    ARG_DTYPE,
    ARG_STRING,
    ARG_TENSOR,
    ARG_TENSORS, /* an entry may be NULL, for None */
    ARG_INTS,
    ARG_LIST,  /* any other list: floats, nested lists, lists with None */
    ARG_TRACE, /* a nested function, closed over nothing */
} arg_kind;

/* One argument of an op. Members that its kind does not use are zero, so `tensor` is NULL for None. */
typedef struct arg {
    arg_kind kind;
    int count;           /* of a list */
    const char *keyword; /* in a call, before it is bound to a schema */
    value *tensor;
    int64_t integer; /* bool, int and dtype */
    double real;     /* every number, bool and int too; nan for a named size */
    union {
        double imaginary;
        const char *string;
        value **tensors;
        const int64_t *ints;
        const struct arg *items;
        const trace *body;
    };
} arg;

struct node {
    const op *op;
    const arg *args; /* one for each parameter of the op's schema, with defaults filled in */
    values operands; /* the tensors among the args, in order */
    values results;
    origin origin;
    int index;     /* its place in the trace */
    bool no_grad;  /* reverse mode does not pass through it */
    bool backward; /* it was made by reverse mode */
    bool can_fail; /* it is a run-time check, or decomposes into one; so it is never dead code */
    bool is_view;  /* it decomposes into views and nothing else */
};

/* An input: what a runtime proxy holds, and so what a compiled function guards. */
typedef struct parameter {
    value *value;
    shape strides; /* in elements, none negative */
    bool requires_grad, is_leaf;
    int same_as; /* the earlier parameter that is this very tensor, or -1 */

    /* Distinct tensors whose memory overlaps share a `storage` above 0; `offset` is where each starts. A
     * write to one changes the elements of the others, and the history of those in its view group. */
    int storage;
    int view_group; /* above 0, and the same, for those of a storage that are one base or its views */
    int64_t offset;

    value *final; /* after functionalizing: what the call leaves in the tensor; NULL if it is not written */
    const scheme *scheme; /* if the tensor is quantized */
} parameter;

typedef struct result {
    value *value;
    shape strides;        /* how an executor stores it: dense, in some order of dims */
    const scheme *scheme; /* or packed, if this is set */
} result;

/* Which ops a trace records whole. Applying any other op records its decomposition instead. */
typedef enum granularity {
    KEEP_ALL,        /* as the user wrote them */
    KEEP_PURE,       /* all but OP_SEE_THROUGH ops and `inplace=True`, which show their views and writes */
    KEEP_RULES,      /* primitives, and composites that have a derivative rule; with uniform operands */
    KEEP_PRIMITIVES, /* primitives with uniform operands */
} granularity;

/* Of a trace as the user wrote it, and of any later stage. */
enum { MAX_OPS = 1000000, MAX_NODES = 5000000 };

/* How much time is traded for memory: see passes/memory/passes.h. Zeros trade none. */
typedef struct thrift {
    int dropped_parts; /* how much of what a backward reads is computed again, of all that could be */
    int loop_depth;    /* a long loop becomes loops that are nested so deep */
    bool stacks_least; /* a loop stacks next to nothing merely to save time */
} thrift;

struct trace {
    const char *name;
    granularity keeps;
    VECTOR(parameter) parameters;
    VECTOR(node *) nodes;
    VECTOR(result) results;
    int value_count;
    bool no_grad, backward; /* what new nodes are marked with */
    bool data_parallel;     /* of a captured trace: a later backward averages the gradients of its leaves */
    size_scope *sizes;      /* of a captured trace that has named sizes; else NULL */
    fg_dtype autocast;      /* f16 or bf16 if ops that are applied by name get autocast's casts first */

    /* A rewrite hands these on. */
    int64_t memory_budget; /* in bytes, or 0 for none */
    thrift thrift;         /* what was chosen to fit that */
};

/* The trace that ops are applied to. Whoever builds a trace sets it. */
extern _Thread_local trace *current_trace;

/* `protect`, for a body that may begin traces: the caller's is current again afterwards, and so are its
 * named sizes. */
fg_status protect_trace(arena *memory, void (*body)(void *context), void *context);

/* Makes an empty trace, and makes it current. */
trace *trace_begin(const char *name, granularity keeps);

/* Adds to the current trace a row-major leaf parameter. The pointer holds until the next is added. */
parameter *trace_parameter(const char *name, fg_dtype dtype, shape sizes);

/* Adds a row-major result to the current trace. */
void trace_return(value *returned);

/* The nodes of a captured trace, and then those in the bodies of its loops and branches, to any depth. */
typedef struct listed_call {
    node *node;
    const trace *function; /* that it is in */
} listed_call;

typedef VECTOR(listed_call) call_list;

call_list trace_calls(const trace *captured);

/* Gives each of those the `origin.call` by which all that is made from it leads back to it: its place in that
 * list, from 1. A node that was itself made from a numbered one keeps its number. */
void trace_number_calls(trace *captured);

/* A new value of the current trace, for a shape rule to return. Refuses negative or huge sizes. */
value *value_new(fg_dtype dtype, shape sizes);

const char *value_type_text(const value *x); /* "f32[2, 3]" */
values one(value *x);                        /* bare */
values tuple(value *const *items, int count);
values no_values(int count); /* all NULL */
values values_joined(values a, values b);
#define TUPLE(...) tuple((value *[]){__VA_ARGS__}, LENGTH(((value *[]){__VA_ARGS__})))

/* Building one trace from another. A rewrite maps the values of `source` to those of the current trace. */
typedef struct rewrite {
    const trace *source;
    value **map; /* by id */
} rewrite;

/* Begins a trace with the parameters of `source`. */
rewrite rewrite_begin(const trace *source, granularity keeps);

/* Takes on the origin and marks of `old`, for the nodes that follow. */
void rewrite_enter(const node *old);

/* The args of `old`, with their tensors mapped. */
arg *rewrite_args(const rewrite *r, const node *old);

/* Maps the results of `old` to `results`, and hands on their names. */
void rewrite_bind(rewrite *r, const node *old, values results);

/* Enters `old`, applies its op to its mapped args, and binds the results. */
values rewrite_node(rewrite *r, const node *old);

/* Maps the results and the parameters' final values, and returns the current trace. */
trace *rewrite_end(rewrite *r);

/* All of the above: `source` again, in the current arena and sharing only what a trace_clone does. Under
 * KEEP_PRIMITIVES, nested functions are decomposed too, quantized parameters and results become their bytes,
 * and complex values become real ones. */
trace *trace_copy(const trace *source, granularity keeps);

/* A copy of `source` in which each named size is replaced, as by size_substituted. */
trace *trace_with_sizes(const trace *source, const int64_t *replacements);

/* Whether any shape or argument of `t`, or of a function in it, has a named size. */
bool trace_has_names(const trace *t);

/* Applies the nodes of `body` to `arguments` in the current trace, and returns its results. */
values trace_inline(const trace *body, values arguments);

/* Fails with FG_ERROR_INTERNAL unless values are defined before use and have the types their ops give. */
void trace_verify(const trace *checked);
