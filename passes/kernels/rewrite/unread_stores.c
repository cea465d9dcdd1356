/* Drops the stores that nothing reads. Merging leaves them behind, when a value's readers have all joined the
 * nest that computes it. */
#include "passes/kernels/passes.h"

static const bool *find_read_buffers(const loop_program *program) {
    bool *is_read = NEW(bool, program->buffers.count);
    EACH (n, program->nests)
        EACH (a, (*n)->accesses)
            if (a->buffer && !a->writes)
                is_read[a->buffer->id] = true;
    return is_read;
}

void drop_unread_stores(loop_program *program) {
    const bool *is_read = find_read_buffers(program);
    nest_list nests = take_nests(program);
    EACH (each, nests) {
        nest *n = *each;
        EACH (instr, n->body) {
            const buffer *b = instr->opcode == OPCODE_STORE ? n->accesses.at[instr->access].buffer : NULL;
            if (b && b->kind == BUFFER_SHARED && !b->precedes_updates && !is_read[b->id])
                instr->opcode = OPCODE_CONSTANT; // which no store needs, so pruning drops it
        }
        if (n->form == FORM_LOOPS)
            nest_prune(n);
        if (n->accesses.count)
            PUSH(program->nests, n);
    }
}
