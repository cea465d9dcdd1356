/* The ops that combine a tensor from every rank of a job. Each is linear, and differentiates as if the ranks'
 * losses were summed. All are written with one op, `exchange`, which has the rules. */
#include "trace/collectives.h"

#include "trace/ops/idioms.h"
#include "trace/ops/routines.h"
#include "trace/ops/rules.h"

#include <limits.h>
#include <string.h>

enum { ALL_REDUCE, BROADCAST_FROM, ALL_GATHER, REDUCE_SCATTER, EXCHANGE, START, WAIT };

static const char *const KINDS[COLLECTIVE_KIND_COUNT] = {"all_reduce", "broadcast", "all_gather",
                                                         "reduce_scatter"};

static collective_kind kind_of(op_args args) {
    const char *name = get_string(args, "kind");
    for (int kind = 0; kind < LENGTH(KINDS); kind++)
        if (strcmp(name, KINDS[kind]) == 0)
            return (collective_kind)kind;
    fail(FG_ERROR_ARGUMENT, "there is no kind of collective called \"%s\"", name);
}

static bool sums(collective_kind kind) {
    return kind == COLLECTIVE_ALL_REDUCE || kind == COLLECTIVE_REDUCE_SCATTER;
}

static void require_rank_of_job(int64_t rank) {
    REQUIRE(rank >= 0 && rank < fg_rank_count(), FG_ERROR_ARGUMENT, "there is no rank %lld in a job of %d",
            (long long)rank, fg_rank_count());
}

/* The primitives. */

static collective_sizes sizes_of(collective_kind kind, const value *x, int64_t root) {
    int64_t count = shape_count(x->shape), ranks = fg_rank_count();
    require_rank_of_job(root);
    REQUIRE(count > 0 && (!sums(kind) || dtype_size(x->dtype) >= 4), FG_ERROR_DTYPE, "%s cannot take %s",
            KINDS[kind], value_type_text(x));
    REQUIRE(kind != COLLECTIVE_REDUCE_SCATTER || (x->shape.rank && x->shape.at[0] == ranks), FG_ERROR_SHAPE,
            "%s does not have a row for each of %d ranks", value_type_text(x), (int)ranks);
    REQUIRE(count <= INT_MAX / (kind == COLLECTIVE_ALL_GATHER ? ranks : 1), FG_ERROR_LIMIT,
            "a collective takes at most %d elements, so split this %s", INT_MAX, value_type_text(x));
    return (collective_sizes){kind, x->dtype, kind == COLLECTIVE_REDUCE_SCATTER ? count / ranks : count, root,
                              ranks};
}

value *ir_start_collective(collective_kind kind, value *x, int64_t root) {
    collective_sizes sizes = sizes_of(kind, x, root);
    return CALL("collective_start", routine_literal(&sizes, sizeof sizes), x, KINDS[kind], root);
}

value *ir_await_collective(value *started) {
    return CALL("collective_wait", operand_of(started->node, COLLECTIVE_SIZES), started);
}

static values infer_start(op_args args) {
    const value *x = get_tensor(args, "x");
    collective_kind kind = kind_of(args);
    collective_sizes sizes = sizes_of(kind, x, get_int(args, "root"));
    REQUIRE(is_routine_literal(get_tensor(args, "sizes"), &sizes, sizeof sizes), FG_ERROR_ARGUMENT,
            "sizes must be a literal that describes the operand, in a job of %d ranks", fg_rank_count());
    return one(value_new(
        x->dtype, kind == COLLECTIVE_ALL_GATHER ? shape_inserted(x->shape, 0, sizes.rank_count) : x->shape));
}

static values infer_wait(op_args args) {
    const value *started = get_tensor(args, "started");
    REQUIRE(node_starts_collective(started->node) &&
                operand_of(started->node, COLLECTIVE_SIZES) == get_tensor(args, "sizes"),
            FG_ERROR_ARGUMENT, "it takes the sizes and the result of a collective_start");
    return one(value_new(started->dtype, started->shape));
}

/* All-gather adds a first dim with an index for each rank; reduce-scatter drops one. */

static value *exchanged(collective_kind kind, value *x, int64_t root) {
    return CALL("exchange", x, KINDS[kind], root, fg_rank_count());
}

static value *exchange(op_args args) {
    value *x = get_tensor(args, "x");
    collective_kind kind = kind_of(args);
    REQUIRE(get_int(args, "ranks") == fg_rank_count(), FG_ERROR_DISTRIBUTED,
            "it was traced for %lld ranks, and there are %d", (long long)get_int(args, "ranks"),
            fg_rank_count());
    fg_dtype wide =
        !sums(kind) ? x->dtype : promote_dtypes(x->dtype, dtype_is_float(x->dtype) ? FG_F32 : FG_I32);
    value *y = x;
    if (fg_rank_count() > 1 && shape_count(x->shape) > 0)
        y = ir_await_collective(ir_start_collective(kind, ir_convert(x, wide), get_int(args, "root")));
    else if (kind == COLLECTIVE_ALL_GATHER)
        y = ir_broadcast(x, shape_inserted(x->shape, 0, fg_rank_count()));
    if (kind == COLLECTIVE_REDUCE_SCATTER)
        y = ir_squeeze(ir_narrow(y, checked_dim(ARG(0), y), 0, 1), 0);
    return ir_convert(y, x->dtype);
}

/* All ranks run one program, so they learn their numbers only as they run. */
static value *this_rank(void) {
    value *numbers = ir_iota(SHAPE(fg_rank_count()), 0, FG_I64);
    return ir_binary(PRIM_QUOTIENT, ARG(exchanged(COLLECTIVE_REDUCE_SCATTER, numbers, 0)),
                     ARG(fg_rank_count()));
}

static values exchange_vjp(const node *n, value *const *cotangents, const bool *wanted) {
    collective_kind kind = kind_of(node_args(n));
    if (kind == COLLECTIVE_ALL_GATHER || kind == COLLECTIVE_REDUCE_SCATTER)
        return one(
            exchanged(sums(kind) ? COLLECTIVE_ALL_GATHER : COLLECTIVE_REDUCE_SCATTER, cotangents[0], 0));
    value *total = exchanged(COLLECTIVE_ALL_REDUCE, cotangents[0], 0);
    return one(kind == COLLECTIVE_BROADCAST ? ir_where(ir_eq(this_rank(), get_int(n, "root")), total, 0)
                                            : total);
}

static values exchange_batch(const node *n, op_args args) {
    collective_kind kind = kind_of(args);
    value *x = get_tensor(args, "x");
    if (kind == COLLECTIVE_REDUCE_SCATTER)
        x = ir_transpose(x, 0, 1);
    value *y = exchanged(kind, x, get_int(args, "root"));
    return one(kind == COLLECTIVE_ALL_GATHER ? ir_transpose(y, 0, 1) : y);
}

/* The ops that users call. */

enum { SUM, MEAN, MAX, MIN };

/* A mean of f16s must not overflow on the way. */
static value *summed(collective_kind kind, value *x, bool mean) {
    if (!mean)
        return exchanged(kind, x, 0);
    REQUIRE(dtype_is_float(x->dtype), FG_ERROR_DTYPE, "a mean needs floats, not %s", value_type_text(x));
    value *total = exchanged(kind, ir_convert(x, promote_dtypes(x->dtype, FG_F32)), 0);
    return ir_convert(ir_mul(total, 1.0 / fg_rank_count()), x->dtype);
}

static value *all_reduce(op_args args) {
    int how = get_choice(args, "op", "sum, mean, max, min");
    if (how == SUM || how == MEAN)
        return summed(COLLECTIVE_ALL_REDUCE, get_tensor(args, "input"), how == MEAN);
    return CALL(how == MAX ? "amax" : "amin", exchanged(COLLECTIVE_ALL_GATHER, get_tensor(args, "input"), 0),
                0);
}

static value *broadcast_from(op_args args) {
    require_rank_of_job(get_int(args, "src"));
    return exchanged(COLLECTIVE_BROADCAST, get_tensor(args, "input"), get_int(args, "src"));
}

static value *all_gather(op_args args) {
    value *x = at_least_1d(get_tensor(args, "input"));
    shape sizes = x->shape;
    int dim = wrap_dim(get_int(args, "dim"), sizes.rank);
    value *parts = exchanged(COLLECTIVE_ALL_GATHER, x, 0);
    return ir_reshape(ir_movedim(parts, 0, dim), shape_with(sizes, dim, sizes.at[dim] * fg_rank_count()));
}

static value *reduce_scatter(op_args args) {
    value *x = get_tensor(args, "input");
    int dim = wrap_dim(get_int(args, "dim"), x->shape.rank), ranks = fg_rank_count();
    REQUIRE(x->shape.rank && x->shape.at[dim] % ranks == 0, FG_ERROR_SHAPE,
            "dim %d of %s does not divide among %d ranks", dim, value_type_text(x), ranks);
    value *parts =
        ir_reshape(x, shape_inserted(shape_with(x->shape, dim, x->shape.at[dim] / ranks), dim, ranks));
    return summed(COLLECTIVE_REDUCE_SCATTER, ir_movedim(parts, dim, 0),
                  get_choice(args, "op", "sum, mean") == MEAN);
}

#define ROUTINE(function)                                                                                    \
    OP_INTERNAL, .primitive = PRIM_ROUTINE, .routine = &(const routine) {                                    \
        #function, function, .communicates = true                                                            \
    }

static const op rows[] = {
    [ALL_REDUCE] = {"all_reduce", "input: Tensor, op: Str = \"sum\"", .decompose = all_reduce},
    [BROADCAST_FROM] = {"broadcast_from", "input: Tensor, src: Int = 0", .decompose = broadcast_from},
    [ALL_GATHER] = {"all_gather", "input: Tensor, dim: Int = 0", .decompose = all_gather},
    [REDUCE_SCATTER] = {"reduce_scatter", "input: Tensor, dim: Int = 0, op: Str = \"sum\"",
                        .decompose = reduce_scatter},
    [EXCHANGE] = {"exchange", "x: Tensor, kind: Str, root: Int, ranks: Int", OP_LINEAR | OP_INTERNAL,
                  .decompose = exchange, .vjp = exchange_vjp, .batch = exchange_batch},
    [START] = {"collective_start", "sizes: Data, x: Data, kind: Str, root: Int",
               ROUTINE(routine_collective_start), .infer = infer_start},
    [WAIT] = {"collective_wait", "sizes: Data, started: Data", ROUTINE(routine_collective_wait),
              .infer = infer_wait},
};

const op_group collectives_ops = {"collectives", rows, LENGTH(rows)};

bool node_is_collective(const node *n) {
    return ((uintptr_t)n->op - (uintptr_t)rows) / sizeof *rows < LENGTH(rows);
}

bool node_starts_collective(const node *n) {
    return n && n->op == &rows[START];
}

bool node_awaits_collective(const node *n) {
    return n && n->op == &rows[WAIT];
}

collective_kind kind_of_start(const node *start) {
    return kind_of(node_args(start));
}
