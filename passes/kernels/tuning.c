#include "passes/kernels/tuning.h"

#include <math.h>
#include <stdlib.h>

#define CROWDED_SLOWING 1.15

enum {
    CALL_CYCLES = 40,
    SECOND_LEVEL_CYCLES = 3,    /* for each vector of a stream from that cache */
    MULTIPLIES_PER_FETCH = 192, /* which asks of memory about half of what it can give one core */
    ROWS_TO_PACK = 40,    /* with fewer rows than this, a block of B is not used enough to pay for its copy */
    PITCH_TO_PACK = 1024, /* in bytes; from here on, the columns of a transposed A crowd the cache */
    MOST_ROWS = 14,       /* beyond this, the rows of A are too many streams */
};

void nest_extents(const nest *n, int64_t *extents) {
    for (int l = 0; l < n->loop_count; l++)
        extents[l] = n->loops[l].extent;
}

double count_steps(const nest *n, const int64_t *extents) {
    double steps = 1;
    for (int l = 0; l < n->loop_count; l++)
        steps *= (double)extents[l];
    return steps;
}

int contiguous_loop(const nest *n, const access *a) {
    for (int l = n->loop_count - 1; l >= 0; l--)
        if (a->at.stride[l] == 1 && n->loops[l].extent > 1)
            return l;
    return -1;
}

bool is_transposition(const nest *n, const int64_t *extents) {
    if (!nest_is_copy(n))
        return false;
    int from = contiguous_loop(n, &n->accesses.at[0]), to = contiguous_loop(n, &n->accesses.at[1]);
    return from >= 0 && to >= 0 && from != to && extents[from] >= 4 && extents[to] >= 4 &&
           dtype_size(n->body.at[0].dtype) >= 4;
}

const char *nest_kind(const nest *n) {
    int64_t extents[MAX_LOOPS];
    nest_extents(n, extents);
    if (n->form != FORM_LOOPS)
        return n->form == FORM_PRODUCT ? "product" : "routine";
    if (nest_is_copy(n))
        return is_transposition(n, extents) ? "transposition" : n->accesses.at[0].limit ? "gather" : "copy";
    const char *kind = "map";
    EACH (step, n->body)
        if (step->opcode == OPCODE_STORE && (step->primitive != PRIM_NONE || step->in[0] >= 0))
            kind = primitive_is_reduction(step->primitive) ? "reduction"
                   : nest_has_serial_loops(n)              ? "scan"
                                                           : "scatter";
    return kind;
}

/* Lanes must not store to one place, and a scan's steps depend on each other. */
static bool can_vectorize(const nest *n, int l) {
    bool can = true;
    EACH (step, n->body) {
        if (step->opcode != OPCODE_STORE || primitive_is_reduction(step->primitive))
            continue;
        bool scans = primitive_is_scan(step->primitive);
        can &= n->accesses.at[step->access].at.stride[l] != 0 && !(scans && n->loops[l].serial);
    }
    return can;
}

/* One pass of the body with vectors of `lanes` along loop `l`. */
static double body_cycles(const nest *n, int l, int lanes) {
    double cycles = 1;
    EACH (step, n->body) {
        if (step->opcode == OPCODE_APPLY)
            cycles += 0.5 * primitive_work(step->primitive);
        if (step->opcode != OPCODE_LOAD && step->opcode != OPCODE_STORE)
            continue;
        int64_t stride = l < 0 ? 0 : llabs(n->accesses.at[step->access].at.stride[l]);
        bool scattered = stride > 1 || (stride == 0 && step->in[0] >= 0);
        cycles += scattered ? lanes * (step->opcode == OPCODE_STORE ? 1.5 : 1) : 0.75;
    }
    return cycles;
}

static int count_lanes(const nest *n, const target *machine) {
    int64_t widest = 4; // indices and labels do not count: they rarely vary along the vector
    EACH (step, n->body)
        if (dtype_is_float(step->dtype) || step->opcode == OPCODE_STORE)
            widest = max_i64(widest, dtype_size(step->dtype));
    return (int)(machine->vector_bytes / widest);
}

/* Several registers a pass hide the latency of a running total, or the loop's own instructions. A pass that
 * is only part full is more code, so it is avoided where that costs little. */
static int pass_width(const nest *n, int64_t extent, int lanes) {
    enum { LIGHT_CYCLES = 6, HEAVY_CYCLES = 40 };
    double cycles = body_cycles(n, -1, 1);
    int most = nest_has_serial_loops(n) ? (cycles > 2 * LIGHT_CYCLES ? 2 : 4) : cycles > HEAVY_CYCLES ? 1 : 2;
    int width = lanes * most;
    while (width > 1 && width >= 2 * extent)
        width /= 2;
    while (width > lanes && extent % width != 0 && extent % lanes == 0 &&
           (extent < 8 * width || !nest_has_serial_loops(n)))
        width /= 2;
    return width;
}

vector_loop choose_vector_loop(const nest *n, const int64_t *extents, const target *machine) {
    enum { LOOP_START_CYCLES = 3, ACROSS_LANES_CYCLES = 8 };
    double steps = count_steps(n, extents);
    int lanes = count_lanes(n, machine);
    vector_loop best = {-1, 1, steps * body_cycles(n, -1, 1)};
    for (int l = n->loop_count - 1; l >= 0; l--) {
        if (extents[l] == 1 || !can_vectorize(n, l))
            continue;
        double each =
            (double)ceil_div(extents[l], lanes) * body_cycles(n, l, (int)min_i64(lanes, extents[l]));
        double cycles = steps / (double)extents[l] *
                        (each + (n->loops[l].serial ? ACROSS_LANES_CYCLES : LOOP_START_CYCLES));
        if (cycles < 0.9 * best.cycles)
            best = (vector_loop){l, pass_width(n, extents[l], lanes), cycles};
    }
    return best;
}

int64_t padded_row(int64_t length, fg_dtype dtype, int64_t longest_dense) {
    int64_t size = dtype_size(dtype), lines = ceil_div(length * size, CACHE_LINE);
    return (lines * CACHE_LINE > longest_dense ? lines | 1 : lines) * CACHE_LINE / size;
}

int64_t packed_layout(const nest *n, const access *a, int first, int innermost, int64_t row, affine *at) {
    int64_t count = row;
    *at = (affine){0};
    at->stride[innermost] = 1;
    for (int l = n->loop_count - 1; l >= first; l--) {
        if (l != innermost && a->at.stride[l]) {
            at->stride[l] = count;
            count *= n->loops[l].extent;
        }
    }
    return count;
}

int64_t block_rows(int64_t rows, int64_t columns, fg_dtype dtype, const target *machine) {
    int64_t vectors = ceil_div(columns * dtype_size(dtype), machine->vector_bytes);
    int64_t most = min_i64((machine->vector_registers - vectors - 1) / vectors, MOST_ROWS);
    if (rows <= most)
        return rows;
    for (int64_t even = most; 4 * even >= 3 * most; even--) // without a ragged block there is half the code
        if (rows % even == 0)
            return even;
    return ceil_div(rows, ceil_div(rows, most));
}

static int last_row_loop(const nest *n) {
    int l = 0;
    while (!n->loops[l + 1].serial)
        l++;
    return l;
}

static int64_t rows_of_block(const nest *n, const target *machine) {
    return block_rows(n->loops[last_row_loop(n)].extent, n->loops[n->loop_count - 1].extent,
                      n->accesses.at[ACCESS_C].buffer->dtype, machine);
}

int64_t steps_per_fetch(const nest *n, const target *machine) {
    int64_t bytes = n->loops[n->loop_count - 1].extent * dtype_size(n->accesses.at[ACCESS_C].buffer->dtype);
    int64_t wanted =
        ceil_div(MULTIPLIES_PER_FETCH, rows_of_block(n, machine) * ceil_div(bytes, machine->vector_bytes));
    int64_t extent = n->loops[n->loop_count - 2].extent;
    return min_i64(round_up(ceil_div(extent, ceil_div(extent, wanted)), 4), extent);
}

int64_t count_fetches(const nest *n, const target *machine) {
    int64_t count = 1;
    for (int l = 0; l < n->loop_count - 2; l++)
        count *= l == last_row_loop(n) ? ceil_div(n->loops[l].extent, rows_of_block(n, machine))
                                       : n->loops[l].extent;
    return count * ceil_div(n->loops[n->loop_count - 2].extent, steps_per_fetch(n, machine));
}

int64_t summing_stride(const nest *n, const access *a) {
    int64_t stride = 0;
    for (int l = 0; l < n->loop_count; l++)
        stride = n->loops[l].serial ? llabs(a->at.stride[l]) : stride;
    return stride;
}

static int64_t summing_pitch(const nest *n, const access *a) {
    return summing_stride(n, a) * dtype_size(a->buffer->dtype);
}

product_blocks choose_blocks(const nest *n, const int64_t *extents, const target *machine) {
    const access *a = &n->accesses.at[ACCESS_A], *b = &n->accesses.at[ACCESS_B],
                 *c = &n->accesses.at[ACCESS_C];
    product_blocks blocks = {-1, -1, .m = 1, .n = 1, .k = 1};
    for (int l = 0; l < n->loop_count; l++) {
        if (n->loops[l].serial) {
            blocks.k *= extents[l];
        } else if (c->at.stride[l] == 1 && a->at.stride[l] == 0) {
            blocks.column_loop = l;
            blocks.n = extents[l];
        } else if (b->at.stride[l] == 0) {
            blocks.m *= extents[l];
            if (blocks.row_loop < 0 || extents[l] >= min_i64(extents[blocks.row_loop], MOST_ROWS))
                blocks.row_loop = l;
        }
    }
    int64_t size = dtype_size(c->buffer->dtype), lanes = machine->vector_bytes / size;
    int64_t vectors = ceil_div(blocks.n, lanes), most = machine->vector_registers / 8;
    blocks.columns = min_i64(blocks.n, ceil_div(vectors, ceil_div(vectors, most)) * lanes);
    blocks.rest = blocks.n % blocks.columns;
    if (blocks.rest && blocks.rest <= lanes &&
        blocks.columns == 2 * lanes) // alone, it would be bound by loads
        blocks.rest += blocks.columns;
    int64_t row = round_up(blocks.columns, lanes) * size;
    int64_t beside =
        summing_pitch(n, a) >= CACHE_LINE ? 3 * CACHE_LINE / 2 : 0; // the lines of A that pass by
    blocks.depth =
        min_i64(min_i64(machine->l1_bytes * 2 / 3 / row, machine->l1_bytes * 9 / 10 / (row + beside)), 256);

    int64_t depth = min_i64(blocks.depth, blocks.k), pitch = summing_pitch(n, b);
    blocks.crowded =
        pitch * depth > machine->l1_bytes && pitch % (2 * CACHE_LINE) == 0 && pitch > blocks.columns * size;
    bool gathered = blocks.n > 1 && b->at.stride[blocks.column_loop] != 1;
    blocks.pack_b = gathered || (blocks.crowded && blocks.m >= ROWS_TO_PACK);
    blocks.pack_a = summing_pitch(n, a) >= PITCH_TO_PACK && summing_pitch(n, a) % (8 * CACHE_LINE) == 0 &&
                    blocks.row_loop >= 0 && a->at.stride[blocks.row_loop] == 1 &&
                    blocks.n >= 2 * blocks.columns && blocks.m * depth * size <= machine->l2_bytes / 2;
    return blocks;
}

/* All the rows of a product, by one panel of B. */
static double panel_cycles(const nest *n, const int64_t *extents, const product_blocks *blocks,
                           int64_t columns, const target *machine) {
    const access *b = &n->accesses.at[ACCESS_B];
    fg_dtype dtype = n->accesses.at[ACCESS_C].buffer->dtype;
    int64_t extent = blocks->row_loop < 0 ? 1 : extents[blocks->row_loop];
    double count = (double)ceil_div(extent, block_rows(extent, columns, dtype, machine));
    double rows = (double)extent / count, k = (double)blocks->k;
    double vectors = (double)ceil_div(columns * dtype_size(dtype), machine->vector_bytes);

    // A step is bound by two multipliers, by two load ports, or by the multipliers' latency.
    double step = fmax(fmax(rows * vectors / 2, (rows + vectors) / 1.6), 4);
    step *= blocks->crowded && !blocks->pack_b ? CROWDED_SLOWING : 1;
    double cycles =
        (double)blocks->m / rows * (k * step + ceil(k / (double)blocks->depth) * (2 * rows * vectors + 16));
    if (blocks->pack_b)
        return cycles + vectors * k * (b->at.stride[blocks->column_loop] == 1 ? 2 : 6);
    if (footprint_of(n, b, extents).bytes > (double)machine->l1_bytes) // the first rows wait for the panel
        return cycles + k * fmax(SECOND_LEVEL_CYCLES * vectors - step, 0);
    return cycles;
}

static double product_cycles(const nest *n, const int64_t *extents, const target *machine) {
    product_blocks blocks = choose_blocks(n, extents, machine);
    int64_t lanes = machine->vector_bytes / dtype_size(n->accesses.at[ACCESS_C].buffer->dtype);
    int64_t rest = blocks.rest, panels = (blocks.n - rest) / blocks.columns;
    double m = (double)blocks.m, k = (double)blocks.k;
    double cycles = (double)panels * panel_cycles(n, extents, &blocks, blocks.columns, machine) +
                    (rest ? panel_cycles(n, extents, &blocks, rest, machine) : 0);
    if (blocks.pack_a)
        cycles += (double)ceil_div(blocks.m, lanes) * k * 2;
    return cycles * count_steps(n, extents) / (m * (double)blocks.n * k);
}

double arithmetic_cycles(const nest *n, const int64_t *extents, const target *machine) {
    if (n->form == FORM_PRODUCT)
        return CALL_CYCLES + product_cycles(n, extents, machine);
    if (n->form == FORM_ROUTINE)
        return CALL_CYCLES * (double)n->accesses.at[n->accesses.count - 1].buffer->count;
    if (is_transposition(n, extents))
        return CALL_CYCLES + count_steps(n, extents) / 2;
    return CALL_CYCLES + choose_vector_loop(n, extents, machine).cycles;
}

footprint footprint_of(const nest *n, const access *a, const int64_t *extents) {
    double count = 1, span = 1;
    int64_t run = 1;
    for (int l = 0; l < n->loop_count; l++) {
        count *= a->at.stride[l] ? (double)extents[l] : 1;
        span += fabs((double)a->at.stride[l]) * (double)(extents[l] - 1);
    }
    for (int l = 0; l < n->loop_count; l++) {
        if (llabs(a->at.stride[l]) == run && extents[l] > 1) {
            run *= extents[l];
            l = -1; // another loop may continue the longer run
        }
    }
    double size = (double)dtype_size(a->buffer->dtype), bytes = (a->limit ? count : fmin(count, span)) * size;
    return (footprint){bytes, (double)run * size};
}
