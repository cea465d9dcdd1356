/* A product needs the rows of B contiguous, and transposes each block that is not as it comes to it. When the
 * same small B serves many products or many tiles, as a recurrent or convolutional weight does, it is
 * transposed once beforehand instead. */
#include "passes/kernels/kernels.h"
#include "passes/kernels/tuning.h"
#include "passes/table.h"

enum { ROWS_TO_SHARE = 2048 };

typedef struct operand {
    int products;
    int64_t rows;
    buffer *packed;
} operand;

static operand *find_operand(table *operands, const nest *n, const target *machine) {
    if (n->form != FORM_PRODUCT)
        return NULL;
    int64_t extents[MAX_LOOPS];
    nest_extents(n, extents);
    product_blocks blocks = choose_blocks(n, extents, machine);
    const access *b = &n->accesses.at[ACCESS_B];
    if (blocks.n == 1 || b->at.stride[blocks.column_loop] == 1 || b->buffer->rewritten ||
        2 * footprint_of(n, b, extents).bytes > (double)machine->l2_bytes)
        return NULL;

    key words = {0};
    PUSH(words, b->buffer->id);
    PUSH(words, b->at.offset);
    for (int l = 0; l < n->loop_count; l++) {
        if (b->at.stride[l] && n->accesses.at[ACCESS_A].at.stride[l] && !n->loops[l].serial)
            return NULL; // each of a batch has its own B
        for (int i = 0; i < 2 && b->at.stride[l]; i++)
            PUSH(words, i ? b->at.stride[l] : l == blocks.column_loop ? -extents[l] : extents[l]);
    }
    void **found = table_insert_key(operands, &words);
    *found = *found ? *found : NEW(operand, 1);
    ((operand *)*found)->rows += blocks.m;
    return *found;
}

void share_packed_operands(loop_program *program) {
    table operands = {0};
    int count = program->nests.count;
    nest **nests = COPY(nest *, program->nests.at, count);
    operand **found = NEW(operand *, count);
    for (int i = 0; i < count; i++)
        if ((found[i] = find_operand(&operands, nests[i], program->machine)))
            found[i]->products++;

    program->nests.count = 0;
    for (int i = 0; i < count; i++) {
        operand *shared = found[i];
        if (shared && (shared->products > 1 || shared->rows >= ROWS_TO_SHARE)) {
            access *b = &nests[i]->accesses.at[ACCESS_B], packed = {shared->packed, .writes = false};
            int64_t size =
                packed_layout(nests[i], b, 0, contiguous_loop(nests[i], &nests[i]->accesses.at[ACCESS_C]),
                              program->machine->vector_bytes * 4, &packed.at);
            if (!shared->packed) {
                packed.buffer = shared->packed = buffer_new(program, BUFFER_SHARED, b->buffer->dtype, size);
                packed.buffer->holds = b->buffer->holds;
                PUSH(program->nests, copying_nest(nests[i], b, &packed));
                program->nests.at[program->nests.count - 1]->shared = true;
            }
            *b = packed;
        }
        PUSH(program->nests, nests[i]);
    }
}
