/* Binds to a product the nests that expand its operand: from quantized codes, or from a parameter of 16 bits.
 * They then share a kernel whatever the cost model says, so at most a tile is ever at full size. */
#include "passes/kernels/kernels.h"

enum { NONE = -1, MANY = -2, SMALLEST_PART = 256 }; /* scales and the like that are less than this are left */

typedef struct binder {
    const loop_program *program;
    nest **nests;
    int *writer, *reader; /* by buffer: the one nest that does */
    int *product_of;      /* by nest: the product that it is bound to, or NONE */
} binder;

static void note(int *only, int number) {
    *only = *only == NONE || *only == number ? number : MANY;
}

/* The map that stores what `read` reads and nothing else, if nest `user` alone needs it; or NONE. */
static int private_map(const binder *b, const access *read, int user) {
    const buffer *made = read->buffer;
    if (!made || read->writes || read->limit || made->kind != BUFFER_SHARED || made->pinned ||
        b->reader[made->id] != user || b->writer[made->id] < 0)
        return NONE;
    const nest *n = b->nests[b->writer[made->id]];
    bool plain = n->form == FORM_LOOPS && !nest_has_serial_loops(n) && !made->rewritten;
    EACH (a, n->accesses)
        plain &= !a->buffer || !a->buffer->rewritten;
    return plain ? b->writer[made->id] : NONE;
}

static bool expands(const nest *n) {
    EACH (step, n->body)
        if (step->opcode == OPCODE_APPLY && decoded_format(step->primitive))
            return true;
    const buffer *source = n->accesses.at[0].buffer;
    return n->accesses.count == 2 && source && source->kind == BUFFER_PARAMETER &&
           dtype_is_half(source->dtype);
}

/* Tiles of a product can divide only one of its operands without repeating work, so this takes the larger. */
static void bind_to_product(binder *b, int product) {
    int64_t most = b->program->machine->l2_bytes / 2;
    int chosen = NONE;
    EACH (operand, b->nests[product]->accesses) {
        int map = private_map(b, operand, product);
        if (map != NONE && buffer_bytes(operand->buffer) > most && expands(b->nests[map])) {
            chosen = map;
            most = buffer_bytes(operand->buffer);
        }
    }
    if (chosen == NONE)
        return;
    b->product_of[chosen] = product;
    EACH (read, b->nests[chosen]->accesses) {
        int map = private_map(b, read, chosen);
        if (map != NONE && buffer_bytes(read->buffer) * SMALLEST_PART >= most)
            b->product_of[map] = product;
    }
}

static int *unset(int count) {
    int *numbers = NEW(int, count);
    for (int i = 0; i < count; i++)
        numbers[i] = NONE;
    return numbers;
}

void bind_expansions(loop_program *program) {
    int count = program->nests.count;
    binder b = {program, COPY(nest *, program->nests.at, count), unset(program->buffers.count),
                unset(program->buffers.count), unset(count)};
    for (int i = 0; i < count; i++)
        EACH (a, b.nests[i]->accesses)
            if (a->buffer)
                note(&(a->writes ? b.writer : b.reader)[a->buffer->id], i);
    for (int i = 0; i < count; i++)
        if (b.nests[i]->form == FORM_PRODUCT)
            bind_to_product(&b, i);

    VECTOR(nest *) *waiting = arena_allocate((size_t)count, sizeof *waiting); // for each product
    program->nests.count = 0;
    for (int i = 0; i < count; i++) {
        if ((b.nests[i]->bound = b.product_of[i] != NONE)) {
            PUSH(waiting[b.product_of[i]], b.nests[i]);
            continue;
        }
        EACH (map, waiting[i])
            PUSH(program->nests, *map);
        PUSH(program->nests, b.nests[i]);
    }
}
