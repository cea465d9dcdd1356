#include "codegen/llvm/registers.h"

/* Where one element is. */
typedef struct lane {
    LLVMValueRef vector; /* NULL if it has been neither stored nor loaded yet */
    int number;
} lane;

/* Some elements of a carry, in the shape in which the body first loads them. */
typedef struct carried_vector {
    const buffer *carry;
    int64_t first, stride;
    span part;
    LLVMValueRef phi;
} carried_vector;

struct register_file {
    const emitter *e;
    const loop_program *program;
    lane **elements;  /* by buffer */
    bool *is_written; /* by buffer */

    LLVMBasicBlockRef before, head;
    const LLVMValueRef *addresses;
    VECTOR(carried_vector) carried;
};

register_file *registers_new(const emitter *e, const loop_program *program) {
    register_file *file = NEW(register_file, 1);
    *file =
        (register_file){e, program, NEW(lane *, program->buffers.count), NEW(bool, program->buffers.count)};
    EACH (b, program->buffers)
        file->elements[(*b)->id] = (*b)->in_registers ? NEW(lane, (*b)->count) : NULL;
    return file;
}

static void note_lanes(register_file *file, LLVMValueRef x, const buffer *b, int64_t first, int64_t stride,
                       span part) {
    for (int i = 0; i < part.active; i++)
        file->elements[b->id][first + i * stride] = (lane){x, i};
}

void registers_store(register_file *file, LLVMValueRef x, const buffer *b, int64_t first, int64_t stride,
                     span part) {
    note_lanes(file, x, b, first, stride, part);
    file->is_written[b->id] = true;
}

/* Gives elements that this step has not touched yet the values that they had at its start. */
static void load_carried(register_file *file, const buffer *b, int64_t first, int64_t stride, span part) {
    const emitter *e = file->e;
    REQUIRE(b->kind == BUFFER_PARAMETER && file->head, FG_ERROR_INTERNAL,
            "an element in registers is read before it is written");
    LLVMBasicBlockRef here = LLVMGetInsertBlock(e->builder);
    LLVMPositionBuilderBefore(e->builder, LLVMGetBasicBlockTerminator(file->before));
    LLVMValueRef start =
        emit_load(e, emit_offset(e, file->addresses[b->id], b->dtype, first), b->dtype, stride, part);
    LLVMPositionBuilderBefore(e->builder, LLVMGetFirstInstruction(file->head));
    LLVMValueRef phi = phi_starting(e, file->before, start);
    LLVMPositionBuilderAtEnd(e->builder, here);
    PUSH(file->carried, (carried_vector){b, first, stride, part, phi});
    note_lanes(file, phi, b, first, stride, part);
}

/* Moves the wanted lanes of each vector into place, and blends them into those before. Lanes that are not
 * active repeat the last that is, so they hold nothing that would send a function down a slow path. */
static LLVMValueRef assemble(const emitter *e, const lane *elements, int64_t stride, span part) {
    LLVMValueRef made = NULL;
    bool *is_placed = NEW(bool, part.lanes);
    int *picks = NEW(int, part.lanes), *blend = NEW(int, part.lanes);
    for (int next = 0; next < part.active; next++) {
        if (is_placed[next])
            continue;
        LLVMValueRef source = elements[next * stride].vector;
        bool is_in_place = lanes_of(source) == part.lanes;
        for (int i = 0; i < part.lanes; i++) {
            lane wanted = elements[min_i64(i, part.active - 1) * stride];
            is_placed[i] |= wanted.vector == source;
            picks[i] = wanted.vector == source ? wanted.number : ANY_LANE;
            blend[i] = wanted.vector == source ? part.lanes + i : is_placed[i] ? i : ANY_LANE;
            is_in_place &= i >= part.active || picks[i] == ANY_LANE || picks[i] == i;
        }
        if (!is_in_place)
            source = emit_shuffle(e, source, LLVMGetPoison(LLVMTypeOf(source)), picks, part.lanes);
        made = made ? emit_shuffle(e, made, source, blend, part.lanes) : source;
    }
    return made;
}

LLVMValueRef registers_load(register_file *file, const buffer *b, int64_t first, int64_t stride, span part) {
    const lane *elements = &file->elements[b->id][first];
    int missing = 0;
    for (int i = 0; i < part.active; i++)
        missing += !elements[i * stride].vector;
    if (missing == part.active)
        load_carried(file, b, first, stride, part);
    for (int i = 0; i < part.active; i++)
        if (!elements[i * stride].vector)
            load_carried(file, b, first + i * stride, 1, span_of(1));
    return assemble(file->e, elements, stride, part);
}

void registers_carry(register_file *file, LLVMBasicBlockRef before, LLVMBasicBlockRef head,
                     const LLVMValueRef *addresses) {
    file->before = before;
    file->head = head;
    file->addresses = addresses;
}

void registers_hand_on(register_file *file) {
    EACH (each, file->carried)
        phi_from(each->phi, LLVMGetInsertBlock(file->e->builder),
                 assemble(file->e, &file->elements[each->carry->id][each->first], each->stride, each->part));
}

/* An element that the body never stores is still in memory as it was. */
void registers_write_back(register_file *file) {
    const emitter *e = file->e;
    EACH (each, file->program->buffers) {
        const buffer *b = *each;
        if (b->kind != BUFFER_PARAMETER || !file->is_written[b->id])
            continue;
        const lane *elements = file->elements[b->id];
        for (int64_t first = 0, count; first < b->count; first += max_i64(count, 1)) {
            int64_t most = min_i64(b->count - first, e->target->vector_bytes / dtype_size(b->dtype));
            for (count = 0; count < most && elements[first + count].vector;)
                count++;
            if (count)
                emit_store(e, assemble(e, elements + first, 1, span_of(count)),
                           emit_offset(e, file->addresses[b->id], b->dtype, first), b->dtype, 1,
                           span_of(count));
        }
    }
}
