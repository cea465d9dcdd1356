/* A product wants each panel of B contiguous, and copies those that are not as it comes to them. When the
 * same small B serves many products or many tiles, as a recurrent or convolutional weight does, it is laid
 * out in panels once beforehand instead. */
#include "passes/kernels/kernels.h"
#include "passes/kernels/tuning.h"
#include "runtime/table.h"

enum { ROWS_TO_SHARE = 2048, USES_TO_SHARE = 4 };

typedef struct operand {
    int products;
    int64_t rows;
    bool gathered;
    int64_t columns; /* of a panel */
    buffer *packed;
} operand;

static operand *find_operand(table *operands, const nest *n, const target *machine) {
    if (n->form != FORM_PRODUCT)
        return NULL;
    int64_t extents[MAX_LOOPS];
    nest_extents(n, extents);
    product_blocks blocks = choose_blocks(n, extents, machine);
    const access *b = &n->accesses.at[ACCESS_B];
    double bytes = footprint_of(n, b, extents).bytes;
    if (blocks.n == 1 || b->buffer->rewritten || 2 * bytes > (double)machine->l2_bytes)
        return NULL;
    bool gathered = b->at.stride[blocks.column_loop] != 1;
    if (!gathered && (blocks.n == blocks.columns || bytes <= (double)machine->l1_bytes))
        return NULL;

    key words = {0};
    PUSH(words, b->buffer->id);
    PUSH(words, b->at.offset);
    for (int l = 0; l < n->loop_count; l++) {
        if (b->at.stride[l] && n->accesses.at[ACCESS_A].at.stride[l] && !n->loops[l].serial)
            return NULL;                                  // each of a batch has its own B
        if (b->at.stride[l] || l == blocks.column_loop) { // panels have every column, even of a broadcast
            PUSH(words, l == blocks.column_loop ? -extents[l] : extents[l]);
            PUSH(words, b->at.stride[l]);
        }
    }
    void **found = table_insert_key(operands, &words);
    *found =
        *found ? *found : COPY(operand, (&(operand){.gathered = gathered, .columns = blocks.columns}), 1);
    ((operand *)*found)->rows += blocks.m;
    return *found;
}

static bool pays_to_share(const operand *b) {
    return b->gathered ? b->products > 1 || b->rows >= ROWS_TO_SHARE : b->products >= USES_TO_SHARE;
}

static void read_packed(loop_program *program, nest *n, operand *shared) {
    access *b = &n->accesses.at[ACCESS_B], packed = {shared->packed, .writes = false};
    int columns = contiguous_loop(n, &n->accesses.at[ACCESS_C]);
    if (n->loops[columns].extent % shared->columns == 0)
        nest_split_loop(n, columns++, shared->columns);
    int64_t row = padded_row(n->loops[columns].extent, b->buffer->dtype, program->machine->vector_bytes * 4);
    int64_t size = packed_layout(n, b, 0, columns, row, &packed.at);
    if (!shared->packed) {
        packed.buffer = shared->packed = buffer_new(program, BUFFER_SHARED, b->buffer->dtype, size);
        packed.buffer->holds = b->buffer->holds;
        PUSH(program->nests, copying_nest(n, b, &packed));
        program->nests.at[program->nests.count - 1]->shared = true;
    }
    *b = packed;
}

void share_packed_operands(loop_program *program) {
    table operands = {0};
    int count = program->nests.count;
    nest **nests = COPY(nest *, program->nests.at, count);
    operand **found = NEW(operand *, count);
    for (int i = 0; i < count; i++)
        if (first_bound(program, i) == i && (found[i] = find_operand(&operands, nests[i], program->machine)))
            found[i]->products++;

    program->nests.count = 0;
    for (int i = 0; i < count; i++) {
        if (found[i] && pays_to_share(found[i]))
            read_packed(program, nests[i], found[i]);
        PUSH(program->nests, nests[i]);
    }
}
