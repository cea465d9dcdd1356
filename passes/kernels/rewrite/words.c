/* A trace has no way to view bytes as wider numbers, so it puts each word of a quantized tensor together from
 * four of them. A nest that does only that, to a parameter, stores just what is there already. Its readers
 * take the parameter's memory as i32 instead. */
#include "passes/kernels/ir/limits.h"
#include "passes/kernels/passes.h"

enum { WORD_BYTES = 4, BYTE_BITS = 8 };

/* Sets `bytes`, from the lowest, to the loads that instruction `i` adds up. False if it is no such sum. */
static bool find_bytes(const nest *n, int i, int64_t factor, const access **bytes) {
    const instruction *instr = &n->body.at[i];
    if (instr->opcode != OPCODE_APPLY || instr->dtype != FG_I32)
        return false;
    const instruction *first = &n->body.at[instr->in[0]];
    if (instr->primitive == PRIM_ADD)
        return factor == 1 && find_bytes(n, instr->in[0], 1, bytes) && find_bytes(n, instr->in[1], 1, bytes);
    if (instr->primitive == PRIM_MUL)
        return factor == 1 && n->body.at[instr->in[1]].opcode == OPCODE_CONSTANT &&
               find_bytes(n, instr->in[0], n->body.at[instr->in[1]].number.integer, bytes);
    if (instr->primitive != PRIM_CONVERT || first->opcode != OPCODE_LOAD || first->dtype != FG_U8)
        return false;
    for (int place = 0; place < WORD_BYTES; place++) {
        if (factor == INT64_C(1) << BYTE_BITS * place && !bytes[place]) {
            bytes[place] = &n->accesses.at[first->access];
            return true;
        }
    }
    return false;
}

/* If `n` stores whole words of a parameter, in their order, the access to the lowest byte of each; else NULL.
 */
static const access *words_stored_by(const nest *n) {
    if (n->form != FORM_LOOPS || n->accesses.count != WORD_BYTES + 1)
        return NULL;
    const instruction *store = &n->body.at[n->body.count - 1];
    const access *to = &n->accesses.at[store->access], *bytes[WORD_BYTES] = {0};
    if (store->primitive != PRIM_NONE || to->buffer->kind != BUFFER_SHARED || to->buffer->written_twice ||
        count_steps(n, nest_extents(n).at) != (double)to->buffer->count ||
        !find_bytes(n, store->in[INPUT_STORED], 1, bytes) || !bytes[0])
        return NULL;
    bool fits = bytes[0]->buffer->kind == BUFFER_PARAMETER && bytes[0]->at.offset % WORD_BYTES == 0 &&
                !to->at.offset && !to->index_limit;
    for (int place = 0; place < WORD_BYTES && fits; place++) {
        const access *a = bytes[place];
        fits = a && a->buffer == bytes[0]->buffer && !a->index_limit &&
               a->at.offset == bytes[0]->at.offset + place;
        for (int l = 0; l < n->loop_count && fits; l++)
            fits = a->at.stride[l] == WORD_BYTES * to->at.stride[l];
    }
    return fits ? bytes[0] : NULL;
}

void read_words_in_place(loop_program *program) {
    if (program->role.place != PLACE_OUTSIDE_LOOPS) // a loop has one buffer for each of its arguments
        return;
    bool *is_written = NEW(bool, program->buffers.count);
    EACH (n, program->nests)
        EACH (a, (*n)->accesses)
            if (a->writes)
                is_written[a->buffer->id] = true;

    const access **words = NEW(const access *, program->buffers.count); // by the buffer that they stand for
    nest_list nests = take_nests(program);
    EACH (n, nests) {
        const access *lowest = words_stored_by(*n);
        if (lowest && !is_written[lowest->buffer->id] && !lowest->buffer->overlaps_others) {
            access first = {buffer_new(program, BUFFER_PARAMETER, FG_I32, lowest->buffer->count / WORD_BYTES),
                            {lowest->at.offset / WORD_BYTES}};
            first.buffer->argument = lowest->buffer->argument;
            first.buffer->holds = lowest->buffer->holds;
            words[nest_output(*n)->buffer->id] = COPY(access, &first, 1);
            continue;
        }
        EACH (a, (*n)->accesses) {
            const access *first = a->buffer ? words[a->buffer->id] : NULL;
            if (first)
                a->buffer = first->buffer, a->at.offset += first->at.offset, a->version = 0;
        }
        PUSH(program->nests, *n);
    }
}
