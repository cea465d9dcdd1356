/* Makes the steps of each job. Most nests are one call. A product is blocked for the caches: within a tile,
 *
 *     for each of a batch:                              multiply_batch
 *         for each block of the sum:                    multiply_whole_sum
 *             [pack that block of A]                    multiply_block
 *             for each group of panels of columns:      multiply_group
 *                 [pack that block of B]                multiply_panels
 *                 multiply all the rows by each panel
 *
 * Only the last line and the packing are generated code. The loops are the schedule's, so products of many
 * sizes share a few functions, and ragged edges are just more calls.
 *
 * Each of those functions takes the nest as the loops around it have left it, and the `depth` that they
 * reach. */
#include "passes/kernels/ir/limits.h"
#include "passes/kernels/passes.h"
#include "passes/kernels/tuning/packed_layout.h"
#include "passes/kernels/tuning/products.h"

typedef struct blocker {
    loop_program *program;
    job *job;
    int nest_number;
    product_blocks blocks;
} blocker;

typedef void loop_body(blocker *b, nest *n, int depth);

static void add_call(blocker *b, nest *n, int depth) {
    REQUIRE(depth <= SCHEDULE_DEPTH && n->accesses.count <= SCHEDULE_ADDRESSES, FG_ERROR_LIMIT,
            "a kernel is too large");
    if (n->form == FORM_LOOPS && !n->is_unrolled)
        nest_coalesce(n, depth);
    PUSH(b->job->steps, (job_step){.call = n, .depth = depth, .nest_number = b->nest_number});
}

/* Gives loop `l` to the schedule, as the one at `depth`. */
static void in_schedule_loop(blocker *b, nest *n, int l, int depth, loop_body *body) {
    int opened = b->job->steps.count;
    nest_move_loop(n, l, depth);
    if (n->loops[depth].extent == 1) {
        nest_remove_loop(n, depth);
        body(b, n, depth);
        return;
    }
    PUSH(b->job->steps, (job_step){.repeat = n->loops[depth].extent, .nest_number = b->nest_number});
    body(b, n, depth + 1);
    b->job->steps.at[opened].length = b->job->steps.count - opened - 1;
}

/* A routine has no loops of its own. */
static void call_at_each_step(blocker *b, nest *n, int depth) {
    if (depth < n->loop_count)
        in_schedule_loop(b, n, depth, depth, call_at_each_step);
    else
        add_call(b, n, depth);
}

/* Only the steps of loop `l` from `first` up to `end`. */
static nest *part_of(const nest *n, int l, int64_t first, int64_t end) {
    nest *part = nest_copy(n);
    part->loops[l].extent = end - first;
    EACH (a, part->accesses)
        a->at.offset += first * a->at.stride[l];
    return part;
}

/* Runs `body` on each whole block of `size` steps of loop `l`, and then on the rest. */
static void in_blocks(blocker *b, const nest *n, int l, int64_t size, int depth, loop_body *body) {
    int64_t extent = n->loops[l].extent;
    size = min_i64(size, extent);
    nest *whole = part_of(n, l, 0, extent - extent % size);
    nest_split_loop(whole, l, size);
    in_schedule_loop(b, whole, l, depth, body);
    if (extent % size)
        body(b, part_of(n, l, extent - extent % size, extent), depth);
}

/* Adds a call that copies this block of an operand to scratch memory, and makes the product read that. */
static void pack(blocker *b, nest *n, int depth, int operand, int innermost) {
    access *source = &n->accesses.at[operand], packed = {.version = source->version};
    fg_dtype dtype = source->buffer->dtype;
    // A row of B is read whole, and a row of the transposed A a few elements at a time.
    int64_t row = padded_row(n->loops[innermost].extent, dtype, operand == ACCESS_B ? INT64_MAX : 0);
    int64_t count = packed_layout(n, source, depth, innermost, row, &packed.at);
    packed.buffer = buffer_new(b->program, BUFFER_SCRATCH, dtype, count);

    // The copy goes through its source in order, since that is the side that may be far away.
    nest *copy = copying_nest(n, source, &packed);
    nest_copy_limits_as_hints(copy, n);
    const int64_t *strides = copy->accesses.at[0].at.stride;
    for (int next = depth + 1; next < copy->loop_count; next++)
        for (int l = next; l > depth && strides[l] > strides[l - 1]; l--)
            nest_move_loop(copy, l, l - 1);
    add_call(b, copy, depth);
    *source = packed;
}

static void multiply_panels(blocker *b, nest *n, int depth) {
    if (b->blocks.pack_b)
        pack(b, n, depth, ACCESS_B, n->loop_count - 1);
    add_call(b, n, depth);
}

/* The loop over a group's panels is the outermost of the generated code. */
static void multiply_group(blocker *b, nest *n, int depth) {
    int columns = n->loop_count - 1;
    if (n->loops[columns].extent > b->blocks.panel_columns) {
        nest_split_loop(n, columns, b->blocks.panel_columns);
        nest_move_loop(n, columns, depth);
    }
    multiply_panels(b, n, depth);
}

/* Narrow panels go in groups that are as wide as a piece that is prefetched, and that pay for a call. */
static void multiply_block(blocker *b, nest *n, int depth) {
    int rows = depth, columns = n->loop_count - 1;
    while (!n->loops[rows + 1].serial)
        rows++;
    if (b->blocks.pack_a)
        pack(b, n, depth, ACCESS_A, rows);
    int64_t piece = SCHEDULE_PIECE / dtype_size(n->accesses.at[ACCESS_B].buffer->dtype);
    int64_t group = max_i64(piece / b->blocks.panel_columns, 1) * b->blocks.panel_columns;
    int64_t all = n->loops[columns].extent, in_full_panels = all - b->blocks.last_columns;
    if (in_full_panels)
        in_blocks(b, part_of(n, columns, 0, in_full_panels), columns, group, depth, multiply_group);
    if (b->blocks.last_columns)
        multiply_panels(b, part_of(n, columns, in_full_panels, all), depth);
}

/* About `wanted` steps, and a divisor of `extent` if one is from two thirds to five fourths of that. */
static int64_t block_length(int64_t extent, int64_t wanted) {
    for (int64_t length = wanted + wanted / 4; 3 * length >= 2 * wanted; length--)
        if (extent % length == 0)
            return length;
    return ceil_div(extent, ceil_div(extent, wanted));
}

/* The sum may have several loops, as a convolution's has. The inner ones that fit in a block stay whole, the
 * next is cut into blocks, and any outside that are the schedule's. */
static void multiply_whole_sum(blocker *b, nest *n, int depth) {
    int64_t inner_steps = 1, most_steps = b->blocks.depth + b->blocks.depth / 4;
    int l = n->loop_count - 2;
    for (; n->loops[l].serial && inner_steps * n->loops[l].extent <= most_steps; l--)
        inner_steps *= n->loops[l].extent;
    if (!n->loops[l].serial) {
        multiply_block(b, n, depth);
        return;
    }
    int outermost = l;
    while (n->loops[outermost - 1].serial)
        outermost--;
    int64_t length = block_length(n->loops[l].extent, max_i64(b->blocks.depth / inner_steps, 1));
    if (outermost < l)
        in_schedule_loop(b, n, outermost, depth, multiply_whole_sum);
    else
        in_blocks(b, n, l, length, depth, multiply_block);
}

static void multiply_batch(blocker *b, nest *n, int depth) {
    for (int l = depth; l < n->loop_count - 1; l++) {
        if (!n->loops[l].serial && (n->accesses.at[ACCESS_B].at.stride[l] != 0 || sum_ends_along(n, l))) {
            in_schedule_loop(b, n, l, depth, multiply_batch);
            return;
        }
    }
    multiply_whole_sum(b, n, depth);
}

/* Moves loop `l` to the end, or adds a loop of one step there if `l` is NONE. */
static void make_last(nest *n, int l, bool serial) {
    if (l == NONE)
        nest_insert_loop(n, n->loop_count);
    else
        nest_move_loop(n, l, n->loop_count - 1);
    n->loops[n->loop_count - 1].serial = serial;
}

/* Ends the nest with its loop over rows, those of the sum, and its loop over columns: at least one of
 * each. */
static void order_product_loops(nest *n, int rows, int columns) {
    make_last(n, rows, false);
    if (rows != NONE && rows < columns)
        columns--;
    int sums = 0;
    for (int l = TILE_LOOPS; l < n->loop_count - sums;) {
        if (n->loops[l].serial) {
            make_last(n, l, true);
            sums++;
        } else {
            l++;
        }
    }
    if (!sums)
        make_last(n, NONE, true);
    make_last(n, columns, false); // it was before the sum, so moving that did not renumber it
}

/* It has a place of its own, before the limits. */
static void add_sum_position(nest *n) {
    access sum_position = {0};
    for (int l = 0; l < n->loop_count; l++)
        sum_position.at.stride[l] = n->loops[l].serial;
    const nest *before = nest_copy(n);
    n->accesses.count = ACCESS_SUM_POSITION;
    PUSH(n->accesses, sum_position);
    nest_copy_limits(n, before);
}

static void block_product(blocker *b, nest *n) {
    nest_coalesce(n, TILE_LOOPS);
    const nest *tile = nest_tail(n, TILE_LOOPS);
    b->blocks = choose_blocks(tile, nest_extents(tile).at, b->program->machine);
    int rows = b->blocks.row_loop, columns = b->blocks.column_loop;
    order_product_loops(n, rows == NONE ? NONE : TILE_LOOPS + rows,
                        columns == NONE ? NONE : TILE_LOOPS + columns);
    add_sum_position(n);
    multiply_batch(b, n, TILE_LOOPS);
}

static job make_job(loop_program *program, const kernel *k, nest_list nests) {
    job made = {k, .tiles = {nests.at[0]->loops[0].extent, nests.at[0]->loops[1].extent}};
    blocker b = {program, .job = &made};
    for (; b.nest_number < nests.count; b.nest_number++) {
        nest *n = nests.at[b.nest_number];
        if (n->form == FORM_PRODUCT)
            block_product(&b, nest_copy(n));
        else if (n->form == FORM_ROUTINE)
            call_at_each_step(&b, nest_copy(n), TILE_LOOPS);
        else
            add_call(&b, n, TILE_LOOPS);
    }
    return made;
}

void block_kernels(plan *p) {
    EACH (k, p->kernels) {
        PUSH(p->jobs, make_job(p->program, k, k->nests));
        if (k->ragged.count)
            PUSH(p->jobs, make_job(p->program, k, k->ragged));
    }
}
