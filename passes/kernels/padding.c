/* Pads rows. A cache picks a line's set by the low bits of its address, so rows whose length is a multiple of
 * a few lines crowd into a few sets, and a product that walks down them must first copy them elsewhere. Rows
 * of an odd number of lines spread over all the sets, and start on a line's boundary.
 *
 * This comes after fusion, which reasons about dense buffers. A buffer is left dense if some loop runs across
 * its rows in a way that a split cannot mend. */
#include "passes/kernels/kernels.h"
#include "passes/kernels/tuning.h"

typedef struct padding {
    int64_t dense, padded; /* elements in a row; 0 if no product has asked */
    bool refused;
} padding;

static void ask_for(padding *paddings, const access *a, int64_t length) {
    enum { SHORTEST_ROW = 8 * CACHE_LINE };
    padding *p = &paddings[a->buffer->id];
    if (!p->dense && a->buffer->kind >= BUFFER_SHARED && !a->buffer->pinned &&
        length * dtype_size(a->buffer->dtype) >= SHORTEST_ROW)
        *p = (padding){length, padded_row(length, a->buffer->dtype, 0), false};
}

static void ask_for_operands(padding *paddings, const nest *tiled, const target *machine) {
    nest *n = nest_tail(tiled, TILE_LOOPS);
    nest_coalesce(n, 0);
    int64_t extents[MAX_LOOPS];
    nest_extents(n, extents);
    product_blocks blocks = choose_blocks(n, extents, machine);
    const access *a = &n->accesses.at[ACCESS_A], *b = &n->accesses.at[ACCESS_B],
                 *c = &n->accesses.at[ACCESS_C];
    if (blocks.pack_a)
        ask_for(paddings, a, summing_stride(n, a));
    if (blocks.crowded && blocks.n > 1 && b->at.stride[blocks.column_loop] == 1)
        ask_for(paddings, b, summing_stride(n, b));
    int64_t row = blocks.row_loop < 0 ? 0 : c->at.stride[blocks.row_loop];
    if (row * dtype_size(c->buffer->dtype) % machine->vector_bytes != 0 && row > 16 * blocks.columns)
        ask_for(paddings, c, row);
}

/* Splits the loops that `a` takes across rows. False if it still strays out of its row. */
static bool keep_to_rows(nest *n, const access *a, int64_t length) {
    for (int l = TILE_LOOPS; l < n->loop_count && n->form == FORM_LOOPS && n->loop_count < MAX_LOOPS; l++) {
        int64_t stride = a->at.stride[l], extent = n->loops[l].extent;
        if (stride > 0 && length % stride == 0 && stride < length && extent > length / stride &&
            extent % (length / stride) == 0)
            nest_split_loop(n, l, length / stride);
    }
    int64_t least = a->at.offset % length, most = least + a->index_stride % length * (a->limit - 1);
    for (int l = 0; l < n->loop_count; l++)
        *(a->at.stride[l] < 0 ? &least : &most) += a->at.stride[l] % length * (n->loops[l].extent - 1);
    return n->form != FORM_ROUTINE && a->index_stride >= 0 && least >= 0 && most < length;
}

static int64_t spaced(int64_t distance, const padding *p) {
    return distance / p->dense * p->padded + distance % p->dense;
}

static padding *padding_of(padding *paddings, const access *a) {
    padding *p = a->buffer ? &paddings[a->buffer->id] : NULL;
    return p && p->dense && !p->refused ? p : NULL;
}

void pad_rows(loop_program *program, kernel_list *kernels) {
    VECTOR(nest *) nests = {0};
    EACH (k, *kernels) {
        EACH (n, k->nests)
            PUSH(nests, *n);
        EACH (n, k->ragged)
            PUSH(nests, *n);
    }
    padding *paddings = NEW(padding, program->buffers.count), *p;
    EACH (n, nests)
        if ((*n)->form == FORM_PRODUCT)
            ask_for_operands(paddings, *n, program->machine);
    EACH (n, nests)
        EACH (a, (*n)->accesses)
            if ((p = padding_of(paddings, a)))
                p->refused = !keep_to_rows(*n, a, p->dense);

    EACH (n, nests) {
        EACH (a, (*n)->accesses) {
            if (!(p = padding_of(paddings, a)))
                continue;
            a->at.offset = spaced(a->at.offset, p);
            a->index_stride = spaced(a->index_stride, p);
            for (int l = 0; l < (*n)->loop_count; l++)
                a->at.stride[l] = spaced(a->at.stride[l], p);
        }
    }
    EACH (b, program->buffers)
        if ((p = padding_of(paddings, &(access){*b})))
            (*b)->count = ceil_div((*b)->count, p->dense) * p->padded;
}
