/* Pads rows. A cache picks a line's set by the low bits of its address, so rows whose length is a multiple of
 * a few lines crowd into a few sets, and a product that walks down them must first copy them elsewhere. Rows
 * of an odd number of lines spread over all the sets, and start on a line's boundary.
 *
 * This comes after fusion, which reasons about dense buffers. A buffer is left dense if some loop runs across
 * its rows in a way that a split cannot mend. */
#include "passes/kernels/passes.h"
#include "passes/kernels/tuning/packed_layout.h"
#include "passes/kernels/tuning/products.h"

#include <stdlib.h>

enum { SHORTEST_ROW_BYTES = 8 * CACHE_LINE }; /* a shorter one would grow by too large a share */

typedef struct padding {
    int64_t dense, padded; /* elements in a row; 0 if no product has asked */
    bool is_refused;
} padding;

/* The first request for a buffer is the one that counts. */
static void request(padding *paddings, const buffer *b, int64_t row) {
    bool is_ours = (b->kind == BUFFER_SHARED || b->kind == BUFFER_SCRATCH) && !b->precedes_updates;
    if (!paddings[b->id].dense && is_ours && row * dtype_size(b->dtype) >= SHORTEST_ROW_BYTES)
        paddings[b->id] = (padding){row, padded_row(row, b->dtype, 0), false};
}

/* Asks the tuner what it would do with dense rows, to see where padding would spare it a copy. */
static void request_for_product(padding *paddings, const nest *tiled, const target *machine) {
    enum { MANY_PANELS = 16, CROWDING_PITCH = 2048 };
    nest *n = nest_tail(tiled, TILE_LOOPS);
    nest_coalesce(n, 0);
    product_blocks blocks = choose_blocks(n, nest_extents(n).at, machine);
    const access *a = &n->accesses.at[ACCESS_A], *b = &n->accesses.at[ACCESS_B],
                 *c = &n->accesses.at[ACCESS_C];
    if (blocks.pack_a)
        request(paddings, a->buffer, summing_stride(n, a));
    if (blocks.b_is_crowded && blocks.n > 1 && b->at.stride[blocks.column_loop] == 1)
        request(paddings, b->buffer, summing_stride(n, b));
    // A block of rows of A is read again for each panel, so it must not crowd into a few sets either.
    int64_t row_of_a = blocks.row_loop == NONE ? 0 : a->at.stride[blocks.row_loop];
    if (row_of_a * dtype_size(a->buffer->dtype) % CROWDING_PITCH == 0)
        request(paddings, a->buffer, row_of_a);
    // Long rows of C that do not start on a vector's boundary would have their stores straddle lines.
    int64_t row = blocks.row_loop == NONE ? 0 : c->at.stride[blocks.row_loop];
    if (row * dtype_size(c->buffer->dtype) % machine->vector_bytes != 0 &&
        row > MANY_PANELS * blocks.panel_columns)
        request(paddings, c->buffer, row);
}

/* A nest that takes many planes of one buffer side by side, as Winograd's transforms do, needs more ways than
 * a set has if the planes are whole pages apart. */
static void request_for_planes(padding *paddings, const nest *n) {
    enum { MANY_PLANES = 8, PAGE_BYTES = 4096 };
    EACH (first, n->accesses) {
        int64_t pitch = 0, count = 1;
        EACH (a, n->accesses) {
            int64_t distance = find_anchor(n, a) == first ? llabs(a->at.offset - first->at.offset) : 0;
            if (distance && distance * dtype_size(a->buffer->dtype) % PAGE_BYTES == 0) {
                pitch = pitch ? min_i64(pitch, distance) : distance;
                count++;
            }
        }
        if (count >= MANY_PLANES)
            request(paddings, first->buffer, pitch);
    }
}

/* Splits the loops that take `a` across the ends of rows. */
static void split_at_row_ends(nest *n, const access *a, int64_t row) {
    for (int l = TILE_LOOPS; l < n->loop_count && n->form == FORM_LOOPS && n->loop_count < MAX_LOOPS; l++) {
        int64_t stride = a->at.stride[l], extent = n->loops[l].extent;
        if (stride > 0 && row % stride == 0 && stride < row && extent > row / stride &&
            extent % (row / stride) == 0)
            nest_split_loop(n, l, row / stride);
    }
}

/* Each stride is some whole rows and some columns. The address stays affine once the rows are spaced out, if
 * the columns never add up to another row. A routine needs dense memory. */
static bool keeps_to_rows(const nest *n, const access *a, int64_t row) {
    int64_t least = a->at.offset % row, most = least + a->index_stride % row * (a->index_limit - 1);
    for (int l = 0; l < n->loop_count; l++)
        *(a->at.stride[l] < 0 ? &least : &most) += a->at.stride[l] % row * (n->loops[l].extent - 1);
    return n->form != FORM_ROUTINE && a->index_stride >= 0 && least >= 0 && most < row;
}

static int64_t spaced_out(int64_t distance, const padding *pad) {
    return distance / pad->dense * pad->padded + distance % pad->dense;
}

/* NULL unless `b` is to be padded, as far as is known. */
static padding *padding_of(padding *paddings, const buffer *b) {
    return b && paddings[b->id].dense && !paddings[b->id].is_refused ? &paddings[b->id] : NULL;
}

static void refuse_where_needed(padding *paddings, nest *n) {
    EACH (a, n->accesses) {
        padding *pad = padding_of(paddings, a->buffer);
        if (pad) {
            split_at_row_ends(n, a, pad->dense);
            pad->is_refused = !keeps_to_rows(n, a, pad->dense);
        }
    }
}

static void space_out_accesses(padding *paddings, nest *n) {
    EACH (a, n->accesses) {
        const padding *pad = padding_of(paddings, a->buffer);
        if (!pad)
            continue;
        a->at.offset = spaced_out(a->at.offset, pad);
        a->index_stride = spaced_out(a->index_stride, pad);
        for (int l = 0; l < n->loop_count; l++)
            a->at.stride[l] = spaced_out(a->at.stride[l], pad);
    }
}

void pad_rows(plan *p) {
    nest_list nests = {0};
    EACH (k, p->kernels) {
        EACH (n, k->nests)
            PUSH(nests, *n);
        EACH (n, k->ragged)
            PUSH(nests, *n);
    }
    padding *paddings = NEW(padding, p->program->buffers.count);
    EACH (n, nests)
        if ((*n)->form == FORM_PRODUCT)
            request_for_product(paddings, *n, p->program->machine);
    EACH (n, nests)
        request_for_planes(paddings, *n);
    EACH (n, nests)
        refuse_where_needed(paddings, *n);
    EACH (n, nests)
        space_out_accesses(paddings, *n);
    EACH (b, p->program->buffers) {
        const padding *pad = padding_of(paddings, *b);
        if (pad)
            (*b)->count = ceil_div((*b)->count, pad->dense) * pad->padded;
    }
}
