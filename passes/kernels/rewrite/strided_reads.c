/* A load whose lanes lie far apart takes them one at a time. Such data is first copied to where the lanes are
 * neighbours, if the copy is cheap: much smaller than the nest, or a transposition, which is done in
 * registers. Each load has a copy of its own, which can stay in a tile, unless many read the same small
 * thing, as each layer does an attention mask. */
#include "passes/kernels/ir/limits.h"
#include "passes/kernels/passes.h"
#include "passes/kernels/tuning/packed_layout.h"
#include "passes/kernels/tuning/vectors.h"
#include "runtime/table.h"

#include <stdlib.h>

enum {
    FEWEST_STEPS = 1 << 11,  /* a smaller nest would not earn back the call of the copy */
    FEWEST_LANES = 8,        /* a shorter vector loop gathers little */
    READS_TO_PAY = 4,        /* of each element, for a copy that must itself gather */
    WIDEST_CHEAP_STRIDE = 2, /* up to here, a load and a shuffle do */
    MANY_READERS = 4,
};

/* The same elements, wanted in the same order. */
typedef struct compact_copy {
    int readers;
    int64_t count;
    buffer *made;
} compact_copy;

typedef struct strided_read {
    access *read, compact;
    compact_copy *copy;
    bool is_small;
} strided_read;

typedef VECTOR(strided_read) read_list;

static compact_copy *count_reader(table *copies, const nest *n, const access *read, const access *compact) {
    key words = {0};
    PUSH(words, read->buffer->id);
    PUSH(words, read->at.offset);
    PUSH(words, read->version);
    for (int l = 0; l < n->loop_count; l++)
        if (compact->at.stride[l]) {
            PUSH(words, n->loops[l].extent);
            PUSH(words, read->at.stride[l]);
            PUSH(words, compact->at.stride[l]);
        }
    void **entry = table_insert_key(copies, &words);
    compact_copy *found = *entry = *entry ? *entry : NEW(compact_copy, 1);
    found->readers++;
    return found;
}

static void note_if_strided(read_list *found, table *copies, const nest *n, access *read, int vector_loop) {
    if (read->writes || read->index_limit || !read->buffer ||
        llabs(read->at.stride[vector_loop]) <= WIDEST_CHEAP_STRIDE)
        return;
    access compact = {.version = read->version};
    int64_t count = packed_layout(n, read, 0, vector_loop, n->loops[vector_loop].extent, &compact.at);
    int contiguous = contiguous_loop(n, read);
    bool is_small = (double)count * READS_TO_PAY <= count_steps(n, nest_extents(n).at);
    bool transposes = contiguous != NONE && n->loops[contiguous].extent >= FEWEST_LANES - 1 &&
                      dtype_size(read->buffer->dtype) >= 4;
    if (count > read->buffer->count || !(is_small || transposes))
        return;
    compact_copy *copy = count_reader(copies, n, read, &compact);
    copy->count = count;
    PUSH(*found, (strided_read){read, compact, copy, is_small});
}

static read_list find_strided_reads(table *copies, nest *n, const target *machine) {
    read_list found = {0};
    loop_extents extents = nest_extents(n);
    double steps = count_steps(n, extents.at);
    if (n->form != FORM_LOOPS || steps < FEWEST_STEPS || nest_is_copy(n) || n->wish == FUSE_WITH_NEXT_ALWAYS)
        return found;
    int vector_loop = choose_vectors(n, extents.at, machine).loop;
    if (vector_loop != NONE && extents.at[vector_loop] >= FEWEST_LANES)
        EACH (a, n->accesses)
            note_if_strided(&found, copies, n, a, vector_loop);
    return found;
}

static void read_copy(loop_program *program, const nest *n, strided_read r) {
    const buffer *source = r.read->buffer;
    bool is_shared = r.copy->readers >= MANY_READERS && !source->written_twice &&
                     r.copy->count * dtype_size(source->dtype) <= program->machine->l2_bytes;
    if (!is_shared || !r.copy->made) {
        r.compact.buffer = r.copy->made = buffer_new(program, BUFFER_SHARED, source->dtype, r.copy->count);
        nest *copy = copying_nest(n, r.read, &r.compact);
        if (!is_shared)
            nest_copy_limits_as_hints(copy, n);
        // A large one is best done a tile at a time.
        copy->wish = r.is_small || is_shared ? FUSE_FREELY : FUSE_WITH_NEXT_IF_IT_PAYS;
        PUSH(program->nests, copy);
    }
    r.compact.buffer = r.copy->made;
    *r.read = r.compact;
}

void copy_strided_reads(loop_program *program) {
    table copies = {0};
    nest_list nests = take_nests(program);
    read_list *found = NEW(read_list, nests.count);
    for (int i = 0; i < nests.count; i++)
        found[i] = find_strided_reads(&copies, nests.at[i], program->machine);
    for (int i = 0; i < nests.count; i++) {
        EACH (each, found[i])
            read_copy(program, nests.at[i], *each);
        PUSH(program->nests, nests.at[i]);
    }
}
