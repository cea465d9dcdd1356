/* Blocks products for the caches. Within a tile, the loops are
 *
 *     for each of a batch, for each block of the sum:  [pack that block of A]
 *         for each group of panels of columns:         [pack that block of B]
 *             multiply all the rows by each panel
 *
 * and only the innermost line and the packing are generated code. So products of many sizes share a few
 * functions, and ragged edges are just more calls. */
#include "passes/kernels/steps.h"
#include "passes/kernels/tuning.h"

typedef struct blocker {
    loop_program *program;
    job *job;
    int time;
    product_blocks blocks;
} blocker;

typedef void block_body(blocker *b, nest *n, int depth);

static void add_call(blocker *b, nest *n, int depth) {
    REQUIRE(depth <= SCHEDULE_DEPTH && n->accesses.count <= SCHEDULE_ADDRESSES, FG_ERROR_LIMIT,
            "a kernel is too large");
    if (n->form == FORM_LOOPS)
        nest_coalesce(n, depth);
    PUSH(b->job->steps, (step){n, depth, .time = b->time});
}

/* Gives loop `l` to the schedule, as the one at `depth`. */
static void in_schedule_loop(blocker *b, nest *n, int l, int depth, block_body *body) {
    int opened = b->job->steps.count;
    nest_move_loop(n, l, depth);
    if (n->loops[depth].extent == 1) {
        nest_remove_loop(n, depth);
        body(b, n, depth);
        return;
    }
    PUSH(b->job->steps, (step){.repeat = n->loops[depth].extent, .time = b->time});
    body(b, n, depth + 1);
    b->job->steps.at[opened].length = b->job->steps.count - opened - 1;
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
static void in_blocks(blocker *b, const nest *n, int l, int64_t size, int depth, block_body *body) {
    int64_t extent = n->loops[l].extent;
    size = min_i64(size, extent);
    nest *whole = part_of(n, l, 0, extent - extent % size);
    nest_split_loop(whole, l, size);
    in_schedule_loop(b, whole, l, depth, body);
    if (extent % size)
        body(b, part_of(n, l, extent - extent % size, extent), depth);
}

/* The copy goes through its source in order, since that is the side that may be far away. */
static void pack(blocker *b, nest *n, int depth, int operand, int innermost) {
    access *source = &n->accesses.at[operand], packed = {0};
    fg_dtype dtype = source->buffer->dtype;
    int64_t row = padded_row(n->loops[innermost].extent, dtype, operand == ACCESS_B ? INT64_MAX : 0);
    packed.buffer = buffer_new(b->program, BUFFER_SCRATCH, dtype,
                               packed_layout(n, source, depth, innermost, row, &packed.at));
    nest *copy = copying_nest(n, source, &packed);
    const int64_t *strides = copy->accesses.at[0].at.stride;
    for (int next = depth + 1; next < copy->loop_count; next++)
        for (int l = next; l > depth && strides[l] > strides[l - 1]; l--)
            nest_move_loop(copy, l, l - 1);
    add_call(b, copy, depth);
    *source = packed;
}

/* By now the loops are: the schedule's, one over panels or none, those over rows, those of the sum, and the
 * one over columns. */
static void multiply_panels(blocker *b, nest *n, int depth) {
    if (b->blocks.pack_b)
        pack(b, n, depth, ACCESS_B, n->loop_count - 1);
    add_call(b, n, depth);
}

static void multiply_group(blocker *b, nest *n, int depth) {
    int last = n->loop_count - 1;
    if (n->loops[last].extent > b->blocks.columns) {
        nest_split_loop(n, last, b->blocks.columns);
        nest_move_loop(n, last, depth);
    }
    multiply_panels(b, n, depth);
}

/* Narrow panels go in groups that are wide enough to fetch ahead, and to pay for a call. */
static void multiply_block(blocker *b, nest *n, int depth) {
    int rows = depth;
    while (!n->loops[rows + 1].serial)
        rows++;
    if (b->blocks.pack_a)
        pack(b, n, depth, ACCESS_A, rows);
    int64_t piece = SCHEDULE_PIECE / dtype_size(n->accesses.at[ACCESS_B].buffer->dtype);
    int last = n->loop_count - 1;
    int64_t columns = n->loops[last].extent, even = columns - b->blocks.rest;
    if (even)
        in_blocks(b, part_of(n, last, 0, even), last,
                  max_i64(piece / b->blocks.columns, 1) * b->blocks.columns, depth, multiply_group);
    if (b->blocks.rest)
        multiply_panels(b, part_of(n, last, even, columns), depth);
}

/* About `wanted` steps, and a divisor of `extent` if one is near. */
static int64_t block_length(int64_t extent, int64_t wanted) {
    for (int64_t length = wanted + wanted / 4; 3 * length >= 2 * wanted; length--)
        if (extent % length == 0)
            return length;
    return ceil_div(extent, ceil_div(extent, wanted));
}

static void multiply(blocker *b, nest *n, int depth) {
    int64_t inner = 1;
    int l = n->loop_count - 2;
    for (; n->loops[l].serial && inner * n->loops[l].extent <= b->blocks.depth + b->blocks.depth / 4; l--)
        inner *= n->loops[l].extent;
    int outermost = l;
    while (n->loops[l].serial && n->loops[outermost - 1].serial)
        outermost--;

    if (!n->loops[l].serial)
        multiply_block(b, n, depth);
    else if (outermost < l)
        in_schedule_loop(b, n, outermost, depth, multiply);
    else
        in_blocks(b, n, l, block_length(n->loops[l].extent, max_i64(b->blocks.depth / inner, 1)), depth,
                  multiply_block);
}

static void multiply_batch(blocker *b, nest *n, int depth) {
    for (int l = depth; l < n->loop_count - 1; l++) {
        if (!n->loops[l].serial && n->accesses.at[ACCESS_B].at.stride[l] != 0) {
            in_schedule_loop(b, n, l, depth, multiply_batch);
            return;
        }
    }
    multiply(b, n, depth);
}

/* Moves loop `l` to the end, or adds a loop of one step there if `l` is -1. */
static void make_last(nest *n, int l, bool serial) {
    if (l < 0)
        nest_insert_loop(n, n->loop_count);
    else
        nest_move_loop(n, l, n->loop_count - 1);
    n->loops[n->loop_count - 1].serial = serial;
}

static void block_product(blocker *b, nest *n) {
    nest_coalesce(n, TILE_LOOPS);
    nest tile = *nest_tail(n, TILE_LOOPS);
    int64_t extents[MAX_LOOPS];
    nest_extents(&tile, extents);
    b->blocks = choose_blocks(&tile, extents, b->program->machine);

    int rows = b->blocks.row_loop, columns = b->blocks.column_loop, sums = 0;
    make_last(n, rows < 0 ? -1 : TILE_LOOPS + rows, false);
    for (int l = TILE_LOOPS, end = n->loop_count; l < end; l++) {
        if (n->loops[l].serial) {
            make_last(n, l--, true);
            end--;
            sums++;
        }
    }
    if (!sums)
        make_last(n, -1, true);
    make_last(n, columns < 0 ? -1 : TILE_LOOPS + columns - (rows >= 0 && rows < columns), false);

    // A position that is 0 in the first block of the sum, which overwrites C where the others add to it.
    access progress = {0};
    for (int l = 0; l < n->loop_count; l++)
        progress.at.stride[l] = n->loops[l].serial;
    PUSH(n->accesses, progress);
    multiply_batch(b, n, TILE_LOOPS);
}

static job block_job(loop_program *program, const kernel *k, nest *const *nests) {
    job made = {k, .tiles = {nests[0]->loops[0].extent, nests[0]->loops[1].extent}};
    blocker b = {program, .job = &made};
    for (; b.time < k->nests.count; b.time++) {
        if (nests[b.time]->form == FORM_PRODUCT)
            block_product(&b, nest_copy(nests[b.time]));
        else
            add_call(&b, nest_copy(nests[b.time]), TILE_LOOPS);
    }
    return made;
}

job_list block_kernels(loop_program *program, const kernel_list *kernels) {
    job_list jobs = {0};
    EACH (k, *kernels) {
        PUSH(jobs, block_job(program, k, k->nests.at));
        if (k->ragged.count)
            PUSH(jobs, block_job(program, k, k->ragged.at));
    }
    return jobs;
}
