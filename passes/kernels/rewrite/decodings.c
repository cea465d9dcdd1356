/* Attaches to a product the nests that decode its operand: from quantized codes, or from a parameter of 16
 * bits. They then share a kernel whatever the cost model says, so at most a tile is ever at full size. */
#include "passes/kernels/ir/limits.h"
#include "passes/kernels/passes.h"

enum { MANY = -2 };

/* What the decoding itself reads, such as its scales, comes along unless it is this many times smaller. */
enum { NEGLIGIBLE_RATIO = 256 };

/* Nests are known by their numbers. */
typedef struct attacher {
    const target *machine;
    nest_list nests;
    int *writer, *reader; /* by buffer: the one nest that does, or NONE or MANY */
    int *product_of;      /* by nest: the product that it is attached to, or NONE */
} attacher;

static int *all_none(int count) {
    int *numbers = NEW(int, count);
    for (int i = 0; i < count; i++)
        numbers[i] = NONE;
    return numbers;
}

static void note_user(int *only, int number) {
    *only = *only == NONE || *only == number ? number : MANY;
}

/* The map that stores what `read` reads, if nest `user` alone needs it and it can safely run later; or
 * NONE. */
static int movable_map(const attacher *t, const access *read, int user) {
    const buffer *made = read->buffer;
    if (!made || read->writes || read->index_limit || made->kind != BUFFER_SHARED || made->precedes_updates ||
        t->reader[made->id] != user || t->writer[made->id] < 0)
        return NONE;
    const nest *n = t->nests.at[t->writer[made->id]];
    bool movable = n->form == FORM_LOOPS && !nest_has_serial_loops(n);
    EACH (a, n->accesses)
        movable &= !a->buffer || !a->buffer->written_twice;
    return movable ? t->writer[made->id] : NONE;
}

static bool decodes(const nest *n) {
    EACH (instr, n->body)
        if (instr->opcode == OPCODE_APPLY && decoded_format(instr->primitive))
            return true;
    const buffer *source = n->accesses.at[0].buffer;
    return n->accesses.count == 2 + 2 * nest_count_limits(n) && source && source->kind == BUFFER_PARAMETER &&
           dtype_is_half(source->dtype);
}

/* Tiles of a product can divide only one of its operands without repeating work, so this takes the larger. An
 * operand that fits in half the cache may as well be stored. */
static void attach_to_product(attacher *t, int product) {
    int64_t largest = t->machine->l2_bytes / 2;
    int chosen = NONE;
    EACH (operand, t->nests.at[product]->accesses) {
        int map = movable_map(t, operand, product);
        if (map != NONE && buffer_bytes(operand->buffer) > largest && decodes(t->nests.at[map])) {
            chosen = map;
            largest = buffer_bytes(operand->buffer);
        }
    }
    if (chosen == NONE)
        return;
    t->product_of[chosen] = product;
    EACH (read, t->nests.at[chosen]->accesses) {
        int map = movable_map(t, read, chosen);
        if (map != NONE && buffer_bytes(read->buffer) * NEGLIGIBLE_RATIO >= largest)
            t->product_of[map] = product;
    }
}

void attach_decodings(loop_program *program) {
    nest_list nests = take_nests(program);
    attacher t = {program->machine, nests, all_none(program->buffers.count), all_none(program->buffers.count),
                  all_none(nests.count)};
    for (int i = 0; i < nests.count; i++)
        EACH (a, nests.at[i]->accesses)
            if (a->buffer)
                note_user(a->writes ? &t.writer[a->buffer->id] : &t.reader[a->buffer->id], i);
    for (int i = 0; i < nests.count; i++)
        if (nests.at[i]->form == FORM_PRODUCT)
            attach_to_product(&t, i);

    nest_list *attached = NEW(nest_list, nests.count); // by product
    for (int i = 0; i < nests.count; i++) {
        if (t.product_of[i] != NONE) {
            nests.at[i]->wish = FUSE_WITH_NEXT_ALWAYS;
            PUSH(attached[t.product_of[i]], nests.at[i]);
            continue;
        }
        EACH (map, attached[i])
            PUSH(program->nests, *map);
        PUSH(program->nests, nests.at[i]);
    }
}
