/* The loop IR. A nest is a perfect nest of loops around a short body, which reads and writes buffers at
 * addresses that are affine in the loops. The trace's views have become those addresses, and its chains of
 * pointwise ops that body. So `y = exp(t(x))`, for an x of 3 by 4, is
 *
 *     for i < 4, j < 3:  y[3 i + j] = exp(x[i + 4 j])
 *
 * One run of the body is a step. docs/a-kernel.md follows a program through all of this. */
#pragma once

#include "passes/target.h"
#include "trace/op.h"

enum { MAX_LOOPS = 24 };

/* Stands for no loop, instruction, access or nest, where the number of one is expected. */
enum { NONE = -1 };

typedef enum buffer_kind {
    BUFFER_PARAMETER,
    BUFFER_RESULT,
    BUFFER_LITERAL, /* constant data that is stored with the code */
    BUFFER_SHARED,  /* in the part of the workspace that all threads share */
    BUFFER_SCRATCH, /* in each thread's own part; it holds only what one tile needs */
} buffer_kind;

/* A flat array of elements. Several values may lie in one, as the parts of a concatenation do. */
typedef struct buffer {
    int id;
    buffer_kind kind;
    fg_dtype dtype;
    int64_t count;          /* of elements */
    const value *holds;     /* the value that it was made for, or NULL */
    const element *numbers; /* a literal's contents */
    int argument;           /* of a parameter or a result: its place among the call's arguments */

    /* Some element is written more than once, so the order of its readers and writers matters. */
    bool written_twice;

    /* A parameter whose memory may be another parameter's too. Nothing is ever computed in place in it. */
    bool overlaps_others;

    /* It must be complete before any parameter is written: it is the outcome of a check, or the saved
     * contents of a parameter that overlaps others. It is never joined with another buffer, shrunk or
     * padded. */
    bool precedes_updates;

    bool stays_in_cache; /* set by fuse_kernels: it is small, and read very often */
    bool in_registers;   /* set by unroll_tiny_nests: its memory is not used while the piece runs */
    int64_t offset;      /* set by plan_memory: in bytes, or -1 if nothing uses it */
} buffer;

/* offset + the sum of stride[l] * (the index of loop l) */
typedef struct affine {
    int64_t offset;
    int64_t stride[MAX_LOOPS];
} affine;

/* The elements of one buffer that a nest reads, or writes. */
typedef struct access {
    buffer *buffer; /* NULL for a position, which touches no memory */
    affine at;      /* in elements */

    /* A gather or scatter has an `index_limit` above 0. Its address also has index_stride * (an index that
     * the body computes), and that index is clamped below the limit. */
    int64_t index_stride, index_limit;

    int64_t routine_elements; /* of a routine: how many it takes at each step, from its address on */

    /* Which contents of the buffer are meant. Lowering numbers its writes from 1, and a parameter starts with
     * version 0. A read must come after the writes up to its version, and before any later ones. Passes only
     * carry this along, so that the verifier can tell if one has broken a dependence. */
    int version;

    /* Set by choose_functions on a write that fills the gaps of another: 1 + the number of that access, whose
     * elements are each just before its own. The two are stored together. */
    int follows;

    /* Set by choose_functions: 1 + the number of an earlier access that moves as this one does, a fixed
     * distance away. The code then needs only one register for both addresses. */
    int anchor;

    /* A position that is a limit has a scale above 0, and the access after it is its count. See limits.h. */
    int64_t limit_scale;
    bool is_exact, is_count;

    bool starts_at_zero; /* set by choose_functions, on a position that is 0 at the start of every call */

    bool writes;
    bool skips_outside; /* a step whose index is not below the limit is skipped, since it is another tile's */
} access;

typedef enum opcode {
    OPCODE_CONSTANT,
    OPCODE_POSITION, /* the value of an access's affine expression itself, for iota */
    OPCODE_LOAD,
    OPCODE_APPLY, /* a pointwise primitive */
    OPCODE_STORE, /* stores take effect after every load of the body */
} opcode;

/* The inputs of a load or a store: the computed index, if it has one, and what is stored. */
enum { INPUT_INDEX = 0, INPUT_STORED = 1, MAX_INPUTS = 3 };

typedef struct instruction {
    opcode opcode;

    /* What to apply. For a store, how it combines: PRIM_NONE overwrites and a put combines with what is
     * there; a reduction stores once, after the serial loops, and a scan at each of their steps. */
    primitive primitive;
    fg_dtype dtype;
    int in[MAX_INPUTS]; /* earlier instructions, or NONE */
    int access;         /* or NONE */
    element number;     /* of a constant */
} instruction;

typedef enum form {
    FORM_LOOPS,   /* runs its body at each step */
    FORM_PRODUCT, /* has no body: C = A B, summed over the serial loops. An i32 in A or B is a pair of bf16 */
    FORM_ROUTINE, /* has no body: at each step it calls a routine with the addresses of its accesses */

    FORM_MACHINE_LOOP, /* no pass sees one: it only describes a machine loop to people. See sections.h */
} form;

typedef enum solver_kind {
    SOLVER_NONE,
    SOLVER_CHOLESKY,
    SOLVER_LU,
    SOLVER_LU_WITH_SWAPS,
    SOLVER_ORDER_OF_SWAPS,
    SOLVER_QR,
    SOLVER_TRIANGULAR,
} solver_kind;

/* In rows. QR's longer side may be twice that, since a square-root filter factors two squares that are
 * joined. */
enum { LARGEST_SOLVER = 16 };

/* A routine of runtime/routines/routines.h that is generated, for these sizes, in place of being called. */
typedef struct solver {
    solver_kind kind;
    int option;
    int64_t count, rows, columns;
} solver;

/* The accesses of a product, before its limits. Blocking adds the last, a position that is 0 in the first
 * block of the sum. That block overwrites C, and the others add to it. */
enum { ACCESS_A, ACCESS_B, ACCESS_C, ACCESS_SUM_POSITION };

typedef struct loop {
    int64_t extent;
    bool serial; /* a reduction, a scan or a product's sum runs along it, so tiles cannot divide it */
} loop;

/* What the passes before fusion ask of it. */
typedef enum fusion_wish {
    FUSE_FREELY,               /* wherever the cost model likes */
    FUSE_NEVER,                /* it serves many kernels, or waits for other ranks */
    FUSE_WITH_NEXT_IF_IT_PAYS, /* only the next nest needs what it stores, so they are tried together first */
    FUSE_WITH_NEXT_ALWAYS,     /* what it stores for the next nest is too large to keep whole */
} fusion_wish;

typedef struct nest {
    form form;
    int loop_count;
    loop loops[MAX_LOOPS]; /* outermost first */
    VECTOR(access) accesses;
    VECTOR(instruction) body;
    const routine *routine; /* FORM_ROUTINE has either this or a solver */
    solver solver;

    fusion_wish wish;
    bool starts_wave; /* set by sink_gradients: it needs a later wave than every nest before it */
    bool prefetches;  /* set by plan_prefetching: this product also fetches for later calls */
    bool is_unrolled; /* set by unroll_tiny_nests: its code is in line, and has no loops */
    VECTOR(const value *) computes; /* the values that it was made for, by which people know it */
} nest;

typedef VECTOR(nest *) nest_list;

/* The call fails unless the one bool in `outcome` is true. */
typedef struct runtime_check {
    buffer *outcome;
    const node *ensure;
} runtime_check;

typedef enum piece_place {
    PLACE_OUTSIDE_LOOPS,
    PLACE_IN_SHARED_LOOP,  /* each of whose steps has enough work for threads to share */
    PLACE_IN_MACHINE_LOOP, /* on one thread, which has no scout to fetch ahead for it */
} piece_place;

/* What a trace with no loops is to the program that it was cut from, if any. */
typedef struct piece_role {
    piece_place place;
    int carry_count; /* if it is the whole body of a machine loop that repeats: these are its first parameters
                      */
} piece_role;

/* A functional trace as nests. Running them in order computes it. */
typedef struct loop_program {
    const target *machine;
    piece_role role;
    bool one_thread; /* set by choose_threading */
    VECTOR(buffer *) buffers;
    nest_list nests;
    VECTOR(runtime_check) checks;
} loop_program;

buffer *buffer_new(loop_program *program, buffer_kind kind, fg_dtype dtype, int64_t count);

static inline int64_t buffer_bytes(const buffer *b) {
    return b->count * dtype_size(b->dtype);
}

const char *buffer_kind_name(buffer_kind kind); /* such as "scratch" */

/* Empties the program's list of nests and gives the old one, for a pass that builds it again. */
nest_list take_nests(loop_program *program);

nest *nest_copy(const nest *n);
void nest_assign(nest *to, const nest *from); /* a copy in the memory that `to` already has */
nest *nest_tail(const nest *n, int first);    /* a copy without the loops before `first` */

/* Changing a nest's loops. Each of these mends the accesses to match. */

/* Makes loop `l` an outer loop, and after it an inner one of `inner` steps, which must divide its extent. */
void nest_split_loop(nest *n, int l, int64_t inner);
void nest_insert_loop(nest *n, int l); /* of one step */
void nest_remove_loop(nest *n, int l);
void nest_move_loop(nest *n, int from, int to);

/* From loop `first` on, drops loops of one step and joins neighbours that every access walks as one. */
void nest_coalesce(nest *n, int first);

/* Changing a nest's body. Those that add something give its place, which is an old one if the nest already
 * has its equal. Inputs that are not needed are NONE. */

int nest_add_access(nest *n, const access *added);
int nest_add_instruction(nest *n, instruction added);
int nest_add_constant(nest *n, fg_dtype dtype, element number);
int nest_add_position(nest *n, fg_dtype dtype, const affine *position);
int nest_add_load(nest *n, fg_dtype dtype, const access *from, int index);
int nest_add_apply(nest *n, primitive p, fg_dtype dtype, int first, int second, int third);
void nest_add_store(nest *n, primitive combine, access to, int index, int stored);

/* Drops the instructions and accesses that no store needs. The limits then come last. */
void nest_prune(nest *n);

/* A nest that copies `from`, an access of `like`, to `to`. It has the loops of `like` along which `to`
 * moves, and no limits. */
nest *copying_nest(const nest *like, const access *from, const access *to);
