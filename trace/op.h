/* The op table. An op is one row: a schema, then a decomposition or a shape rule, then derivative rules.
 *
 * A composite has no shape rule of its own: its results have the types that its decomposition gives, and
 * its arguments are checked by it, so the two cannot disagree. Rows that share a name are overloads, and
 * the first whose schema fits is taken. */
#pragma once

#include "trace/primitive.h"

typedef enum op_flags {
    /* These four make operands uniform before the op's own code runs. An op given operands that are not
     * decomposes into casts, broadcasts and itself. They apply to parameters of type Tensor, Tensors and
     * Operand; OP_POINTWISE also broadcasts Data. */
    OP_POINTWISE = 1 << 0, /* broadcast to one shape and promote to one dtype; numbers become constants */
    OP_PROMOTE = 1 << 1,   /* promote only */
    OP_FLOAT = 1 << 2,     /* integers and bools become f32 */
    OP_WIDEN = 1 << 3,     /* f16 and bf16 become f32, and float results get the first operand's dtype */

    /* The op may return an operand or a view of one, write in place, or draw random numbers; passes look at
     * its decomposition to learn which. The results of any other op are fresh tensors. */
    OP_SEE_THROUGH = 1 << 4,
    OP_MANY_VIEWS = 1 << 5, /* like `split`: its results cannot be written while they require grad */
    OP_LINEAR = 1 << 6,     /* its jvp is the op itself, applied to the tangents */
    OP_INTERNAL = 1 << 7,   /* later stages print it, but it is not in the reference or the C header */

    /* With OP_WIDEN: a number is rounded to f16 or bf16 too, before it is widened. */
    OP_ROUND_NUMBERS = 1 << 8,

    /* What the op gives, where the C header cannot tell it from the kind of rule. */
    OP_GIVES_TUPLE = 1 << 9, /* a tuple from `infer` */
    OP_GIVES_NOTHING = 1 << 10,

    /* A row refuses complex tensors, numbers and dtypes unless it has one of these, or `of_complex`. */
    OP_COMPLEX = 1 << 11, /* its definition and its rules are right for them as they stand */
    OP_HOLOMORPHIC =
        1 << 12, /* likewise, but its rules do not conjugate: reverse mode does that around them */

    /* It has no rules, but is kept as if it had: only a sweep that meets it decomposes it before lowering. */
    OP_STAYS_WHOLE = 1 << 15,
} op_flags;

typedef enum autocast_class {
    AUTOCAST_KEEP,
    AUTOCAST_LOWER,
    AUTOCAST_F32,
    AUTOCAST_WIDEST,
    AUTOCAST_PARTS, /* it is decomposed at once, so that each op that it calls is cast by its own class */
} autocast_class;

/* The order in which the dims of a fresh result lie in memory, as in PyTorch. It gives the strides that a
 * caller sees, and so decides whether a later `view` is possible. Kernels lay out intermediates as they
 * please.
 *
 * An image has the dims [batch, channels, height, width], or one more. It is channels-last if its channels
 * are adjacent in memory. Only operands of the result's rank count as images. */
typedef enum result_order {
    ORDER_DEFAULT,       /* ORDER_OF_OPERANDS for a pointwise op, and row-major for any other */
    ORDER_OF_OPERANDS,   /* that of the operands, where an earlier one prevails over a later */
    ORDER_OF_FIRST,      /* that of the first operand */
    ORDER_OF_FIRST_ROWS, /* the same if every operand's last dim is adjacent in memory; else row-major */

    /* These are channels-last if the condition holds, and else row-major. */
    ORDER_OF_IMAGE,      /* the first operand is channels-last */
    ORDER_OF_ANY_IMAGE,  /* some operand is */
    ORDER_OF_ALL_IMAGES, /* every operand is */
    ORDER_OF_SEQUENCE,   /* the first operand, [batch, channels, length], is so as an image of height 1 */
} result_order;

/* Precompiled code that a primitive calls. `data` holds the operands, then the results. Sizes come as a
 * literal operand and scratch memory as an extra result, so a routine needs nothing but libc and LAPACK. */
typedef struct routine {
    const char *symbol;
    void (*run)(void *const *data);
    bool communicates; /* see trace/collectives.h */

    /* If this is above 0, the routine is called once for each piece, and threads may share the calls. The
     * first dim of its results counts the pieces, and so does that of every operand after this many. */
    int whole_operands;
} routine;

/* What a rule is given: its row, and an argument for each parameter of that row's schema, with defaults
 * filled in. trace/arguments.h reads them by name. */
typedef struct op_args {
    const op *op;
    const arg *at;
} op_args;

struct op {
    const char *name;

    /* Parameters as in Python: "input: Tensor, dim: Ints? = None, *, dtype: Dtype? = None". The types are
     * listed in trace/schema.h, and a `?` admits None. If a Bool named `inplace` is true, the result is
     * written to the first argument. */
    const char *schema;
    unsigned flags;
    autocast_class autocast;
    result_order order;

    /* Optional: refuses args as they were given, before the flags make them uniform. */
    void (*check)(op_args args);

    /* Optional: these replace `autocast` and `order`, where those depend on the args. */
    autocast_class (*autocast_of)(op_args args);
    result_order (*order_of)(op_args args);

    /* Exactly one of these. `infer` checks the args and makes the results with value_new; it is for
     * primitives, and for ops such as `grad` that a pass replaces. */
    value *(*decompose)(op_args args);
    values (*decompose_tuple)(op_args args);
    const char *in_place_of; /* it has that op's schemas, and writes the result to its first argument */
    values (*infer)(op_args args);

    /* Optional: the decomposition to use instead if an argument is complex. The derivatives then come from it
     * too, unless a flag says that the rules still hold. */
    value *(*of_complex)(op_args args);

    /* Optional, for an op whose results may have sizes that depend on data. If they do with these args, this
     * measures them and applies other ops in its place; else it gives no values. It is asked only when a user
     * applies the op, so no trace holds one that has yet to measure. */
    values (*measure)(op_args args);

    primitive primitive;
    const routine *routine;

    /* A cheaper form for when only the results marked in `used` are: those results, with NULL for the
     * others; or none if there is no such form. Dead-code elimination asks. */
    values (*prune)(op_args args, const bool *used);

    /* Derivative rules. A composite needs none, and gives them for stability or speed. Rules build ordinary
     * ops, so they can be differentiated in turn. NULL stands for zero, in and out; a rule is called only
     * if something it is given is not NULL. Work that rules repeat is merged later.
     *
     * `slope` serves both modes, where the Jacobian of the one result by each operand is symmetric, as for
     * pointwise ops: it multiplies `d` by that Jacobian. */
    value *(*slope)(const node *n, int operand, value *d);

    /* These take precedence, and are called once for a node. `vjp` turns a cotangent for each result into
     * one for each operand, and `jvp` a tangent for each operand into one for each result. `wanted` marks the
     * entries that will be read, of which there is at least one; the others may be anything. A composite that
     * has only a `vjp` gets its tangents from its decomposition. */
    values (*vjp)(const node *n, value *const *cotangents, const bool *wanted);
    values (*jvp)(const node *n, value *const *tangents, const bool *wanted);

    /* The op over a batch: `args` are those of `n`, but every tensor has a new first dim, as the results
     * must. Pointwise ops need no rule, and a composite without one is decomposed. */
    values (*batch)(const node *n, op_args args);

    /* Optional: the name of its C macro after `fg_`, where the public API already uses the op's own. */
    const char *c_name;
};

/* A group of the table: one for each file of trace/ops. */
typedef struct op_group {
    const char *name;
    const op *rows;
    int count;

    /* Its rules are right for operands that have named sizes, or else call size_fixed. The rows of any other
     * group are given none. */
    bool takes_named_sizes;

} op_group;

static inline primitive node_primitive(const node *n) {
    return n ? n->op->primitive : PRIM_NONE;
}

static inline int64_t routine_pieces(const node *call) {
    return call->op->routine->whole_operands ? call->results.at[0]->shape.at[0] : 1;
}

/* Whether derivatives flow through operand number `operand`: its dtype has them, and its parameter is no
 * Data. */
bool operand_is_differentiable(const node *n, int operand);

/* Applies an op to `args`, one for each parameter, in the current trace. */
values apply(const op *row, const arg *args);

/* Binds positional and keyword args to the op called `name`, and applies it, with the casts of the
 * current trace's autocast. */
values apply_named(const char *name, const arg *args, int count);

/* Records the decomposition of `row`, even if the current trace would keep it whole. */
values apply_decomposed(const op *row, const arg *args);

/* Args from C values. Lists and strings are copied. */
arg arg_none(void);
arg arg_bool(bool truth);
arg arg_int(int64_t integer);
arg arg_float(double real);
arg arg_complex(double real, double imaginary);
arg arg_dtype(fg_dtype dtype);
arg arg_string(const char *string);
arg arg_tensor(value *tensor); /* None for NULL */
arg arg_tensors(values tensors);
arg arg_ints(shape ints);
arg arg_list(const arg *items, int count); /* ARG_INTS or ARG_TENSORS if the items allow */
arg arg_trace(const trace *body);
arg arg_keyword(const char *keyword, arg given);
static inline arg arg_itself(arg given) {
    return given;
}

arg arg_number(element number, fg_dtype dtype); /* a bool, an int or a float */

static inline bool arg_is_number(arg given) {
    return given.kind == ARG_BOOL || given.kind == ARG_INT || given.kind == ARG_FLOAT ||
           given.kind == ARG_COMPLEX;
}
static inline bool arg_is_named_size(arg given) {
    return given.kind == ARG_INT && size_is_named(given.integer);
}
static inline double arg_imaginary(arg number) {
    return number.kind == ARG_COMPLEX ? number.imaginary : 0;
}
static inline bool arg_is(arg number, double real) {
    return number.real == real && arg_imaginary(number) == 0;
}
static inline bool arg_is_list(arg given) {
    return given.kind == ARG_TENSORS || given.kind == ARG_INTS || given.kind == ARG_LIST;
}

shape arg_shape(arg ints);
arg arg_item(arg list, int position);            /* of any kind of list */
element arg_element(arg number, fg_dtype dtype); /* cast, as by element_convert; it must be real */
bool arg_equal(arg a, arg b);                    /* of one kind, and bit for bit; keywords aside */

/* C's `true` and enum constants are ints: Bool and Dtype parameters take those too. */
#define ARG(x)                                                                                               \
    _Generic((x),                                                                                            \
        arg: arg_itself,                                                                                     \
        value *: arg_tensor,                                                                                 \
        values: arg_tensors,                                                                                 \
        shape: arg_ints,                                                                                     \
        bool: arg_bool,                                                                                      \
        float: arg_float,                                                                                    \
        double: arg_float,                                                                                   \
        fg_dtype: arg_dtype,                                                                                 \
        char *: arg_string,                                                                                  \
        const char *: arg_string,                                                                            \
        default: arg_int)(x)
#define KEYWORD(name, x) arg_keyword(#name, ARG(x))

#define ARGS_1(a) ARG(a)
#define ARGS_2(a, ...) ARG(a), ARGS_1(__VA_ARGS__)
#define ARGS_3(a, ...) ARG(a), ARGS_2(__VA_ARGS__)
#define ARGS_4(a, ...) ARG(a), ARGS_3(__VA_ARGS__)
#define ARGS_5(a, ...) ARG(a), ARGS_4(__VA_ARGS__)
#define ARGS_6(a, ...) ARG(a), ARGS_5(__VA_ARGS__)
#define ARGS_7(a, ...) ARG(a), ARGS_6(__VA_ARGS__)
#define ARGS_8(a, ...) ARG(a), ARGS_7(__VA_ARGS__)
#define NINTH(a, b, c, d, e, f, g, h, ninth, ...) ninth
#define ARGS(...)                                                                                            \
    NINTH(__VA_ARGS__, ARGS_8, ARGS_7, ARGS_6, ARGS_5, ARGS_4, ARGS_3, ARGS_2, ARGS_1, 0)(__VA_ARGS__)

/* Any op by name: CALL("softmax", x, -1), CALL("sum", x, KEYWORD(keepdim, true)). */
#define CALL_TUPLE(name, ...)                                                                                \
    apply_named(name, (arg[]){ARGS(__VA_ARGS__)}, NINTH(__VA_ARGS__, 8, 7, 6, 5, 4, 3, 2, 1, 0))
#define CALL(name, ...) (CALL_TUPLE(name, __VA_ARGS__).at[0])
