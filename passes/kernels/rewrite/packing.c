/* A product wants each panel of B contiguous, and packs those that are not as it comes to them. When the same
 * small B serves many products or many tiles, as a recurrent or convolutional weight does, it is packed once
 * beforehand instead. */
#include "passes/kernels/passes.h"
#include "passes/kernels/tuning/packed_layout.h"
#include "passes/kernels/tuning/products.h"
#include "runtime/table.h"

enum {
    MANY_ROWS = 2048,  /* one product with so many has several tiles, each of which would pack B again */
    MANY_PRODUCTS = 4, /* for a B that they could read where it is, only more slowly */
};

/* The same elements, read in the same way as B. */
typedef struct operand {
    int products;
    int64_t rows;    /* of all those products */
    bool is_strided; /* its columns are not neighbours, so it must be packed one way or the other */
    int64_t panel_columns;
    buffer *packed;
} operand;

/* Whether B is constant, small enough to stay in the cache, and slower to read where it is than packed. */
static bool gains_from_packing(const nest *n, const product_blocks *blocks, const target *machine) {
    const access *a = &n->accesses.at[ACCESS_A], *b = &n->accesses.at[ACCESS_B];
    double bytes = footprint_of(n, b, nest_extents(n).at).bytes;
    if (blocks->n == 1 || b->buffer->written_twice || 2 * bytes > (double)machine->l2_bytes)
        return false;
    for (int l = 0; l < n->loop_count; l++)
        if (b->at.stride[l] && a->at.stride[l] && !n->loops[l].serial)
            return false; // each product of a batch has its own B
    return b->at.stride[blocks->column_loop] != 1 ||
           (blocks->n != blocks->panel_columns && bytes > (double)machine->l1_bytes);
}

/* Counts `n` among the users of its B, and gives that; or NULL if packing it beforehand cannot help. */
static operand *note_operand(table *operands, const nest *n, const target *machine) {
    product_blocks blocks = choose_blocks(n, nest_extents(n).at, machine);
    if (!gains_from_packing(n, &blocks, machine))
        return NULL;
    const access *b = &n->accesses.at[ACCESS_B];
    key words = {0};
    PUSH(words, b->buffer->id);
    PUSH(words, b->at.offset);
    PUSH(words, nest_is_repeated(n)); // a copy that the two shared would be kept from forward to backward
    for (int l = 0; l < n->loop_count; l++) {
        if (b->at.stride[l] || l == blocks.column_loop) { // panels have every column, even of a broadcast
            PUSH(words, l == blocks.column_loop ? -n->loops[l].extent : n->loops[l].extent);
            PUSH(words, b->at.stride[l]);
        }
    }
    void **entry = table_insert_key(operands, &words);
    if (!*entry) {
        operand first = {.is_strided = b->at.stride[blocks.column_loop] != 1,
                         .panel_columns = blocks.panel_columns};
        *entry = COPY(operand, &first, 1);
    }
    operand *found = *entry;
    found->products++;
    found->rows += blocks.m;
    return found;
}

static bool pays_to_pack_once(const operand *b) {
    return b->is_strided ? b->products > 1 || b->rows >= MANY_ROWS : b->products >= MANY_PRODUCTS;
}

/* Makes `n` read the packed copy of its B, which is made here if this is its first reader. */
static void read_packed(loop_program *program, nest *n, operand *reused) {
    access *b = &n->accesses.at[ACCESS_B], packed = {reused->packed, .version = b->version};
    int columns = contiguous_loop(n, &n->accesses.at[ACCESS_C]);
    if (n->loops[columns].extent % reused->panel_columns == 0)
        nest_split_loop(n, columns++, reused->panel_columns);
    int64_t widest_bytes = 4 * program->machine->vector_bytes;
    int64_t row = padded_row(n->loops[columns].extent, b->buffer->dtype, widest_bytes);
    int64_t count = packed_layout(n, b, 0, columns, row, &packed.at);
    if (!reused->packed) {
        packed.buffer = reused->packed = buffer_new(program, BUFFER_SHARED, b->buffer->dtype, count);
        packed.buffer->holds = b->buffer->holds;
        nest *copy = copying_nest(n, b, &packed);
        copy->wish = FUSE_NEVER;
        PUSH(program->nests, copy);
    }
    *b = packed;
}

void pack_reused_operands(loop_program *program) {
    table operands = {0};
    nest_list nests = take_nests(program);
    operand **found = NEW(operand *, nests.count);
    for (int i = 0; i < nests.count; i++) {
        bool has_decodings = i > 0 && nests.at[i - 1]->wish == FUSE_WITH_NEXT_ALWAYS;
        if (nests.at[i]->form == FORM_PRODUCT && !has_decodings)
            found[i] = note_operand(&operands, nests.at[i], program->machine);
    }
    for (int i = 0; i < nests.count; i++) {
        if (found[i] && pays_to_pack_once(found[i]))
            read_packed(program, nests.at[i], found[i]);
        PUSH(program->nests, nests.at[i]);
    }
}
