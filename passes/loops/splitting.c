/* Takes each block of a loop's rows through all the steps by itself:
 *
 *     for each step:              for each block of rows:
 *         all the rows       =>       for each step:
 *                                         that block
 *
 * The outer loop has no carries, so its steps can be tasks. Threads then never wait for each other within the
 * loop, and a block stays in one core's cache. A sum over the rows is kept apart for each block, and those
 * are added at the end. The blocks follow from the shapes and the target, and not from the count of threads.
 *
 * If only the rows below some count are needed, the outer loop has `steps`, and skips the blocks beyond it.
 */
#include "passes/analysis/demands.h"
#include "passes/loops/builder.h"
#include "passes/loops/estimates.h"
#include "passes/loops/passes.h"
#include "passes/loops/rows.h"
#include "passes/optimize/optimize.h"
#include "trace/ops/routines.h"
#include "trace/prefixes.h"

enum {
    FULL_BLOCK = 32,           /* rows, from which on a product runs at full speed wherever its weight is */
    SHORTEST_BLOCK_STEP = 100, /* cycles; a shorter step mostly waits for the one before it */
    FEWEST_NEEDED = 4, /* the cores should all have a block even if only one row in so many is needed */
    EVEN_ROUNDS = 4,   /* with so many blocks for each core, their count need not be a multiple */
};

/* `count` blocks of `size` rows, from row `first` on. */
typedef struct blocks {
    int64_t first, count, size;
} blocks;

typedef struct splitter {
    const loop_call *call;
    const loop_rows *rows;
    blocks range;
    value *steps;                /* of the loop over blocks, or NULL if it takes all */
    bool takes_only_needed_rows; /* each block is one row, and none is taken that is not needed */
    value *first_row;            /* inside that loop, if the body has counts */
} splitter;

/* Choosing the blocks. */

typedef struct step_costs {
    double divided, repeated; /* cycles of what has rows, and of what every block does in full */
    int64_t common_bytes;     /* of weights and sums, which every block goes through at each step */
    int64_t stacked_bytes;    /* of the stacked results that have rows, which joining the blocks copies */
    int64_t partial_bytes;    /* of what each block gives a part of */
} step_costs;

static step_costs measure_step(const loop_call *call, const loop_rows *rows, const target *machine) {
    step_costs costs = {0};
    EACH (n, call->body->nodes) {
        bool has_rows = false;
        values tensors = values_joined((*n)->operands, (*n)->results);
        EACH (x, tensors)
            has_rows |= rows->dims[(*x)->id] >= 0;
        *(has_rows ? &costs.divided : &costs.repeated) += node_cycles(*n, machine);
    }
    EACH (input, call->body->parameters)
        costs.common_bytes += rows->dims[input->value->id] < 0 ? value_bytes(input->value) : 0;
    for (int i = 0; i < call->body->results.count; i++) {
        const value *y = call->body->results.at[i].value;
        bool is_carry = i < call->carries.count;
        if (rows->dims[y->id] < 0)
            costs.partial_bytes += value_bytes(y) * (is_carry ? 1 : call->length);
        else if (!is_carry)
            costs.stacked_bytes += value_bytes(y) * call->length;
    }
    return costs;
}

/* The rows of one block; or 0 if the loop is better left whole. */
static int64_t choose_block_size(const loop_call *call, const loop_rows *rows, const target *machine) {
    step_costs costs = measure_step(call, rows, machine);
    if (call->body->thrift.stacks_least && costs.stacked_bytes > stacking_allowance(call))
        return 0;
    int64_t most_blocks =
        min_i64(rows->count, (int64_t)(costs.divided / (SHORTEST_BLOCK_STEP + costs.repeated)));
    most_blocks = min_i64(most_blocks, stacking_allowance(call) / max_i64(costs.partial_bytes, 1));
    int64_t count = min_i64(machine->cores, most_blocks), size = rows->count / max_i64(count, 1);

    // Threads can share a large step in any case, and then each needs only its own columns of a weight.
    bool weights_stay = costs.common_bytes <= machine->l2_bytes;
    if (costs.divided >= SHARED_STEP_CYCLES &&
        (count < machine->cores || (!weights_stay && size < FULL_BLOCK)))
        return 0;
    if (rows->needed)
        size = max_i64(size / FEWEST_NEEDED, rows->count / max_i64(most_blocks, 1));
    while (weights_stay && size >= 2 * FULL_BLOCK && rows->count / (size / 2) <= most_blocks)
        size /= 2;
    if (size == rows->count)
        return 0;

    // Rows that are left over need a loop of their own, with its own code.
    for (int64_t even = size; 2 * even > size; even--) {
        int64_t whole = rows->count / even;
        if (rows->count % even == 0 && (whole % count == 0 || whole >= EVEN_ROUNDS * count))
            return even;
    }
    return size;
}

/* Cutting tensors, and putting them together. */

static shape sizes_in_block(const splitter *s, const value *x) {
    int dim = s->rows->dims[x->id];
    return dim < 0 ? x->shape : shape_with(x->shape, dim, x->shape.at[dim] / s->rows->count * s->range.size);
}

/* With a new first dim, which goes over the blocks. */
static value *in_blocks(const splitter *s, value *x, int dim) {
    int64_t each_row = x->shape.at[dim] / s->rows->count, length = each_row * s->range.size;
    int64_t missing = length * s->range.count - x->shape.at[dim];
    if (missing > 0)
        x = ir_concat(TUPLE(x, ir_narrow(x, dim, 0, missing)), dim);
    x = ir_narrow(x, dim, each_row * s->range.first, length * s->range.count);
    return ir_movedim(ir_reshape(x, shape_inserted(shape_with(x->shape, dim, length), dim, s->range.count)),
                      dim, 0);
}

/* A sum starts in the very first block, and from zero in the others. If that block may be skipped, the start
 * is added afterwards. */
static value *first_parts(const splitter *s, value *start) {
    value *zeros = ir_full(shape_inserted(start->shape, 0, s->range.count), start->dtype, 0);
    return s->range.first || s->steps
               ? zeros
               : ir_place(zeros, ir_unsqueeze(start, 0), shape_filled(zeros->shape.rank, 0),
                          shape_filled(zeros->shape.rank, 1));
}

/* The dim of the loop's result number `i` that has the rows, or -1. */
static int dim_of_result(const splitter *s, int i) {
    int dim = s->rows->dims[s->call->body->results.at[i].value->id];
    return dim < 0 ? -1 : dim + (i >= s->call->carries.count);
}

static bool is_partial_result(const splitter *s, int i) {
    return s->rows->is_partial[s->call->body->results.at[i].value->id];
}

static value *join_blocks(const splitter *s, int i, value *by_block) {
    int dim = dim_of_result(s, i);
    if (dim >= 0) {
        shape sizes = shape_without(by_block->shape, 0);
        int64_t each_row = sizes.at[dim] / s->range.size;
        value *all =
            ir_reshape(ir_movedim(by_block, 0, dim), shape_with(sizes, dim, sizes.at[dim] * s->range.count));
        return ir_narrow(all, dim, 0, min_i64(all->shape.at[dim], each_row * s->rows->count));
    }
    if (!is_partial_result(s, i))
        return ir_pick(by_block, 0, 0);
    if (!s->steps)
        return ir_reduce(PRIM_REDUCE_SUM, by_block, SHAPE(0));
    value *total = ir_reduce(PRIM_REDUCE_SUM, ir_prefix(by_block, 0, s->steps, ARG(0)), SHAPE(0));
    return i < s->call->carries.count ? ir_add(s->call->carries.at[i], total) : total;
}

/* The loops. */

static bool counts_rows(const splitter *s, const node *n) {
    return node_primitive(n) == PRIM_PREFIX && get_int(n, "dim") == s->rows->dims[n->results.at[0]->id];
}

/* Whether such a node leaves all the rows that are needed as they are. */
static bool keeps_needed_rows(const splitter *s, const node *n) {
    shape sizes = n->results.at[0]->shape;
    int dim = (int)get_int(n, "dim");
    cutoff needed = {s->rows->needed, sizes.at[dim] / s->rows->count, 0,
                     shape_with(shape_filled(sizes.rank, 0), dim, 1)};
    return cutoffs_lie_within((cutoffs){&needed, 1}, cutoffs_of_prefix(n));
}

/* The count of such a node, from the start of the block. */
static value *count_in_block(const splitter *s, const node *n, value *count) {
    int64_t each_row = n->results.at[0]->shape.at[get_int(n, "dim")] / s->rows->count;
    return ir_sub(count, ir_mul(s->first_row, each_row));
}

/* `n` for one block. Only these primitives are told their sizes. */
static values apply_to_block(const splitter *s, const node *n, values operands) {
    primitive p = node_primitive(n);
    if (p == PRIM_ROUTINE)
        return call_routine(n->op->name, operands.at[1], operands.count > 2 ? operands.at[2] : NULL,
                            get_int(n, "option"));
    if (counts_rows(s, n) && s->takes_only_needed_rows && keeps_needed_rows(s, n))
        return one(operands.at[0]);
    if (counts_rows(s, n))
        operands.at[1] = count_in_block(s, n, operands.at[1]);
    op_args args = {n->op, args_with_operands(n, operands.at)};
    if (p == PRIM_RESHAPE || p == PRIM_BROADCAST || p == PRIM_SLICE)
        args = args_with(args, "sizes", ARG(sizes_in_block(s, n->results.at[0])));
    return apply(n->op, args.at);
}

/* `r` maps the values that are given and have rows. Those that have none are made from the whole tensors. */
static values in_block(const splitter *s, const rewrite *r, values some) {
    EACH (x, some)
        if (!r->map[(*x)->id])
            r->map[(*x)->id] = made_outside(s->call, *x);
    return values_mapped(r, some);
}

/* Each block's counts are then worked out once, before its steps. Equal ones must first be made one value,
 * since the body could not tell that two values that it captures are equal. Nothing else is left to hoist,
 * and the views of packed weights stay in the body. */
static values apply_with_counts_hoisted(loop_call call) {
    trace *around = current_trace;
    node marks = current_marks();
    call.body = simplify(call.body);
    current_trace = around;
    rewrite_enter(&marks);
    return hoist_invariants(call, NULL);
}

/* `r` comes with the block's part of each of the loop's operands, by the parameter that stands for it. */
static values apply_loop_to_block(const splitter *s, rewrite *r) {
    loop_call call = *s->call;
    values operands = values_joined(call.carries, call.xs);
    for (int i = 0; i < operands.count; i++) {
        value *part = r->map[call.body->parameters.at[i].value->id];
        operands.at[i] = part ? part : operands.at[i];
    }
    call.xs = values_after(operands, call.carries.count);
    call.carries = values_part(operands, 0, call.carries.count);
    loop_builder steps = loop_begin_again(call, r);
    EACH (each, call.body->nodes) {
        const node *n = *each;
        rewrite_enter(n);
        if (!n->results.count || !s->rows->is_given[n->results.at[0]->id])
            rewrite_bind(r, n, apply_to_block(s, n, in_block(s, r, n->operands)));
    }
    values results = in_block(s, r, results_of(call.body));
    return s->first_row ? apply_with_counts_hoisted(loop_cut(&steps, results)) : loop_end(&steps, results);
}

/* What the loop over blocks goes along for a value of the body, or NULL if every block is given the same. */
static value *blocks_for(const splitter *s, const value *x, int parameter) {
    const loop_call *call = s->call;
    int dim = s->rows->dims[x->id], carries = call->carries.count;
    if (s->rows->is_given[x->id])
        return dim < 0 ? NULL : in_blocks(s, made_outside(call, x), dim);
    if (parameter < 0)
        return NULL;
    if (parameter >= carries)
        return dim < 0 ? NULL : in_blocks(s, call->xs.at[parameter - carries], dim + 1);
    value *start = call->carries.at[parameter];
    return dim >= 0 ? in_blocks(s, start, dim) : s->rows->is_partial[x->id] ? first_parts(s, start) : NULL;
}

/* Whether one block must run even if no row is needed: for a check, or for a result that all blocks share. */
static bool needs_first_block(const splitter *s) {
    bool needs = false;
    EACH (n, s->call->body->nodes)
        needs |= (*n)->can_fail;
    for (int i = 0; i < s->call->body->results.count; i++)
        needs |= dim_of_result(s, i) < 0 && !is_partial_result(s, i);
    return needs;
}

/* The blocks that have a row that is needed, or NULL if that may be any. */
static value *count_needed_blocks(const splitter *s) {
    if (!s->rows->needed || s->range.count == 1)
        return NULL;
    value *rows = ir_minimum(made_outside(s->call, s->rows->needed), s->rows->count);
    rows = needs_first_block(s) ? ir_maximum(rows, 1) : rows;
    return ir_binary(PRIM_QUOTIENT, ARG(ir_add(rows, s->range.size - 1)), ARG(s->range.size));
}

static values apply_in_blocks(splitter *s) {
    const trace *body = s->call->body;
    values all = parameters_of(body), cut = {0};
    EACH (n, body->nodes)
        if ((*n)->results.count && s->rows->is_given[(*n)->results.at[0]->id])
            all = values_joined(all, (*n)->results);
    s->steps = count_needed_blocks(s);
    s->takes_only_needed_rows = s->steps && s->range.size == 1 && !needs_first_block(s);
    loop_call outer = {LOOP_FOR, .length = s->range.count, .steps = s->steps};
    for (int i = 0; i < all.count; i++) {
        value *by_block = blocks_for(s, all.at[i], i < body->parameters.count ? i : -1);
        if (by_block) {
            cut = values_joined(cut, one(all.at[i]));
            outer.xs = values_joined(outer.xs, one(by_block));
        }
    }

    bool has_counts = trace_has_counts(body);
    if (has_counts) {
        value *numbers = ir_iota(SHAPE(s->range.count), 0, FG_I64);
        outer.xs = values_joined(outer.xs, one(ir_add(ir_mul(numbers, s->range.size), s->range.first)));
    }

    loop_builder each_block = loop_begin(outer);
    s->first_row = has_counts ? each_block.slices.at[cut.count] : NULL;
    rewrite r = {body, NEW(value *, body->value_count)};
    for (int i = 0; i < cut.count; i++)
        r.map[cut.at[i]->id] = each_block.slices.at[i];
    values made = loop_end(&each_block, apply_loop_to_block(s, &r));
    for (int i = 0; i < made.count; i++)
        made.at[i] = join_blocks(s, i, made.at[i]);
    return made;
}

/* Rows that are left over would run after the others, on one core. The last block can instead be filled up
 * with the first rows once more, unless those would be added to a sum twice, or be counted. */
static bool may_repeat_rows(const splitter *s, const target *machine) {
    enum { FEW_ROWS = 12 }; /* for each core; with more, the copies cost what this saves */
    bool may = s->rows->count <= (int64_t)FEW_ROWS * machine->cores && !s->rows->needed &&
               !trace_has_counts(s->call->body);
    for (int i = 0; i < s->call->body->results.count; i++)
        may &= !is_partial_result(s, i);
    return may;
}

values split_rows(loop_call call, const target *machine) {
    if (!loop_repeats(&call) || loop_cycles(&call, machine) < SHARED_LOOP_CYCLES ||
        !can_be_machine_loop(&call))
        return apply_loop(call);
    loop_rows rows = find_rows(&call);
    int64_t size = rows.count ? choose_block_size(&call, &rows, machine) : 0;
    if (!size)
        return apply_loop(call);

    splitter s = {&call, &rows, {0, rows.count / size, size}};
    if (rows.count % size && may_repeat_rows(&s, machine)) {
        s.range.size = ceil_div(rows.count, s.range.count);
        s.range.count = ceil_div(rows.count, s.range.size);
        return apply_in_blocks(&s);
    }
    values made = apply_in_blocks(&s);
    if (rows.count % size == 0)
        return made;
    s.range = (blocks){rows.count - rows.count % size, 1, rows.count % size};
    values left_over = apply_in_blocks(&s);
    for (int i = 0; i < made.count; i++) {
        if (dim_of_result(&s, i) >= 0)
            made.at[i] = ir_concat(TUPLE(made.at[i], left_over.at[i]), dim_of_result(&s, i));
        else if (is_partial_result(&s, i))
            made.at[i] = ir_add(made.at[i], left_over.at[i]);
    }
    return made;
}
