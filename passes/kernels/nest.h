/* The loop IR. A nest is a perfect nest of loops around a short body that reads and writes buffers at
 * addresses affine in the loops. Views have become those addresses, and pointwise chains that body. */
#pragma once

#include "passes/target.h"
#include "trace/op.h"

enum { MAX_LOOPS = 24 };

typedef enum buffer_kind {
    BUFFER_PARAMETER,
    BUFFER_RESULT,
    BUFFER_LITERAL,
    BUFFER_SHARED,  /* in the workspace */
    BUFFER_SCRATCH, /* one tile of it, in a worker's own part of the workspace */
} buffer_kind;

typedef struct buffer {
    int id;
    buffer_kind kind;
    fg_dtype dtype;
    int64_t count;      /* elements */
    const value *holds; /* the value that it was made for */
    int argument;       /* of a parameter or a result: its place among the call's arguments */
    bool rewritten;     /* some element is written twice, so the order of its writers matters */
    bool pinned; /* it is never merged or shrunk; if shared, it is filled before any parameter is written */
    int readers; /* nests, once they are fused */
    int64_t offset; /* in bytes, once memory is planned; -1 if nothing uses it */
} buffer;

/* offset + the sum of stride[l] * (the index of loop l) */
typedef struct affine {
    int64_t offset;
    int64_t stride[MAX_LOOPS];
} affine;

typedef struct access {
    buffer *buffer; /* NULL for a POSITION */
    affine at;      /* in elements */
    bool writes;

    /* If `limit` is not 0, the address also has index_stride * (a computed index, clamped below `limit`). */
    int64_t index_stride, limit;
    bool sifts; /* a step whose index is not below `limit` is skipped instead: it is another tile's */
} access;

typedef enum opcode {
    OPCODE_CONSTANT,
    OPCODE_POSITION, /* the value of an affine expression itself, for iota */
    OPCODE_LOAD,     /* in[0] is the computed index, or -1 */
    OPCODE_APPLY,    /* a pointwise primitive */
    OPCODE_STORE,    /* of in[1], with in[0] as for a load. Stores take effect after every load of the body */
} opcode;

typedef struct instruction {
    opcode opcode;

    /* What to apply. For a store, how it combines: PRIM_NONE overwrites and a put combines with what is
     * there; a reduction stores once, after the serial loops, and a scan at each of their steps. */
    primitive primitive;
    fg_dtype dtype;
    int in[3]; /* earlier instructions, or -1 */
    int access;
    element number;
} instruction;

typedef enum form {
    FORM_LOOPS,   /* runs its instructions */
    FORM_PRODUCT, /* C = A B, summed over the serial loops. An i32 in A or B is a pair of bf16 */
    FORM_ROUTINE, /* calls a routine with its accesses; it has no loops */
} form;

enum { ACCESS_A, ACCESS_B, ACCESS_C, ACCESS_PROGRESS };

typedef struct loop {
    int64_t extent;
    bool serial; /* a reduction or scan runs along it */
} loop;

typedef struct nest {
    form form;
    int loop_count;
    loop loops[MAX_LOOPS]; /* outermost first */
    VECTOR(access) accesses;
    VECTOR(instruction) body;
    const routine *routine;

    bool fetches;                /* a product that also fetches what later calls need */
    bool leads;                  /* it feeds only the next nest, and belongs in a kernel with it */
    bool bound;                  /* likewise, whatever that costs: what it stores is too large to keep */
    bool shared;                 /* its result serves many kernels, and belongs in none of them */
    VECTOR(const value *) roots; /* the values that it was made to compute */
} nest;

/* A run-time check: the call fails unless the one bool in `condition` is true. */
typedef struct condition {
    buffer *holds;
    const node *ensure;
} condition;

/* A functional trace as nests, in an order that computes it. */
typedef struct loop_program {
    const target *machine;
    bool one_thread; /* it is too small to share: its data would spend longer going between cores */
    VECTOR(buffer *) buffers;
    VECTOR(nest *) nests;
    VECTOR(condition) conditions;
} loop_program;

buffer *buffer_new(loop_program *program, buffer_kind kind, fg_dtype dtype, int64_t count);
static inline int64_t buffer_bytes(const buffer *b) {
    return b->count * dtype_size(b->dtype);
}

/* Where the bound nests that come just before nest number `next` start. */
static inline int first_bound(const loop_program *program, int next) {
    while (next > 0 && program->nests.at[next - 1]->bound)
        next--;
    return next;
}

bool access_equal(const access *a, const access *b); /* the same elements at the same steps */

nest *nest_copy(const nest *n);
nest *nest_tail(const nest *n, int first); /* a copy without the loops before `first` */

/* Append to a nest, or find what is equal in it already, and give the place. */
int nest_add_access(nest *n, const access *added);
int nest_add_instruction(nest *n, instruction added);

/* Makes loop `l` an outer loop, and after it an inner one of `inner` steps, which must divide its extent. */
void nest_split_loop(nest *n, int l, int64_t inner);
void nest_insert_loop(nest *n, int l); /* of one step */
void nest_remove_loop(nest *n, int l);
void nest_move_loop(nest *n, int from, int to);

/* From loop `first` on, drops loops of one step and joins neighbours that every access walks as one. */
void nest_coalesce(nest *n, int first);

/* Drops the instructions and accesses that no store needs. */
void nest_prune(nest *n);

/* A nest that copies `from`, an access of `like`, to `to`: the loops of `like` along which `to` moves. */
nest *copying_nest(const nest *like, const access *from, const access *to);

typedef uint32_t loop_set;

loop_set *nest_dependences(const nest *n); /* by instruction, the loops that it changes along */

/* The store of a scatter that moves whole slices, as an embedding's gradient does; or NULL. */
const instruction *nest_slice_scatter(const nest *n);

const access *nest_output(const nest *n); /* the first */
bool nest_has_serial_loops(const nest *n);
bool nest_is_copy(const nest *n); /* one load, stored as it is */
bool nest_is_gate(const nest *n); /* it must be done before any parameter is written */
bool nest_writes_parameter(const nest *n);

/* A rough count of the vector instructions that one application of a pointwise primitive takes. */
int primitive_work(primitive p);
