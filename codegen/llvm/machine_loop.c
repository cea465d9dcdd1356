/* The code for a whole loop of the trace, with the loops and branches inside it. It does what the schedule's
 * runner would do for each piece, with every table entry a constant: it goes through the tiles in order, and
 * either calls the function of each nest, or has the nest's own code in line if the plan unrolls it. */
#include "codegen/llvm/forms.h"
#include "passes/kernels/ir/sections.h"
#include "runtime/table.h"

typedef struct driver {
    const emitter *e;
    const section *outermost;
    const char *const *symbols; /* of the plan's functions */
    LLVMBasicBlockRef entry;
    LLVMValueRef given[MACHINE_ADDRESS_COUNT];
    LLVMValueRef call_addresses; /* the array that each call is given */
    table pointers;              /* their values, by number */
} driver;

/* One piece, as it is being emitted. */
typedef struct running_piece {
    const section *section;
    LLVMValueRef *addresses; /* by buffer */
    register_file *registers;
    LLVMValueRef indices[SCHEDULE_DEPTH]; /* of the schedule's loops that are open */
} running_piece;

static LLVMValueRef *pointer_numbered(driver *d, int64_t number) {
    return (LLVMValueRef *)table_insert(&d->pointers, &number, sizeof number);
}

/* A pointer that this function does not set stays the same while it runs, so it is read once, at the start.
 */
static LLVMValueRef address_of(driver *d, location where) {
    const emitter *e = d->e;
    LLVMValueRef *pointer = pointer_numbered(d, where.pointer);
    if (!*pointer) {
        LLVMBasicBlockRef here = LLVMGetInsertBlock(e->builder);
        LLVMPositionBuilderBefore(e->builder, LLVMGetBasicBlockTerminator(d->entry));
        *pointer = emit_address_at(e, d->given[MACHINE_POINTERS], where.pointer);
        LLVMPositionBuilderAtEnd(e->builder, here);
    }
    return emit_offset(e, *pointer, FG_U8, where.bytes);
}

static LLVMValueRef truth_of(const emitter *e, LLVMValueRef one_lane) {
    return LLVMBuildExtractElement(e->builder, one_lane, emit_index(e, 0), "");
}

static LLVMValueRef load_truth(const emitter *e, LLVMValueRef address) {
    return truth_of(e, emit_load(e, address, FG_BOOL, 1, span_of(1)));
}

/* Other tasks may be failing the same check, or asking for the stop, so those two accesses are atomic. */
static void fail_if(const driver *d, LLVMValueRef fails, int outcome) {
    const emitter *e = d->e;
    rare_path failure = rare_path_open(e, fails);
    LLVMSetOrdering(LLVMBuildStore(e->builder, LLVMConstNull(memory_type(e, FG_U8)),
                                   emit_offset(e, d->given[MACHINE_OUTCOMES], FG_U8, outcome)),
                    LLVMAtomicOrderingMonotonic);
    LLVMBuildRetVoid(e->builder);
    LLVMPositionBuilderAtEnd(e->builder, failure.join);
}

static void stop_if_asked(const driver *d) {
    LLVMValueRef asked = LLVMBuildLoad2(d->e->builder, memory_type(d->e, FG_U8), d->given[MACHINE_STOP], "");
    LLVMSetOrdering(asked, LLVMAtomicOrderingMonotonic);
    fail_if(d, LLVMBuildIsNotNull(d->e->builder, asked, ""), CHECK_OF_STOP);
}

/* Pieces. */

static LLVMValueRef address_of_buffer(driver *d, const section *s, const buffer *b) {
    int64_t shared = d->outermost->waiting_bytes, scratch = shared + s->piece->schedule.shared_bytes;
    if (b->kind == BUFFER_PARAMETER || b->kind == BUFFER_RESULT)
        return address_of(d, s->arguments[b->argument]);
    if (b->kind == BUFFER_LITERAL)
        return emit_offset(d->e, d->given[MACHINE_LITERALS], FG_U8, s->first_literal_byte + b->offset);
    return emit_offset(d->e, d->given[MACHINE_MEMORY], FG_U8,
                       (b->kind == BUFFER_SHARED ? shared : scratch) + b->offset);
}

static running_piece begin_piece(const driver *d, const section *s) {
    const loop_program *program = s->piece->program;
    return (running_piece){s, NEW(LLVMValueRef, program->buffers.count), registers_new(d->e, program)};
}

/* NULL for an access whose buffer is in registers. */
static cursor locate_accesses(driver *d, const running_piece *p, const job_step *step) {
    const emitter *e = d->e;
    const nest *n = step->call;
    LLVMValueRef *start = NEW(LLVMValueRef, n->accesses.count);
    for (int i = 0; i < n->accesses.count; i++) {
        const buffer *b = n->accesses.at[i].buffer;
        if (b && b->in_registers)
            continue;
        LLVMValueRef base =
            b ? address_of_buffer(d, p->section, b) : LLVMConstNull(LLVMTypeOf(d->call_addresses));
        start[i] = emit_offset(e, base, b ? b->dtype : FG_U8, n->accesses.at[i].at.offset);
    }
    cursor at = start;
    for (int l = 0; l < step->depth; l++)
        at = cursor_moved(e, n, at, l, p->indices[l]);
    return at;
}

static void emit_call(driver *d, const running_piece *p, const job_step *step) {
    const emitter *e = d->e;
    const planned_function *function = &p->section->piece->functions.at[step->function];
    cursor at = locate_accesses(d, p, step);
    if (function->kind == FUNCTION_UNROLLED) {
        emit_unrolled(e, nest_tail(step->call, step->depth), function->vectors, at, p->registers);
        return;
    }
    for (int i = 0; i < step->call->accesses.count; i++)
        LLVMBuildStore(e->builder, at[i], emit_offset(e, d->call_addresses, FG_I64, i));
    emit_function_call(e, d->symbols[p->section->functions[step->function]], d->call_addresses);
}

/* Recurses as deep as the schedule's loops nest. */
static void emit_steps(driver *d, running_piece *p, const job_step *first, const job_step *end, int depth) {
    for (const job_step *step = first; step < end; step += 1 + step->length) {
        if (step->call) {
            emit_call(d, p, step);
            continue;
        }
        counted_loop repeated = loop_open(d->e, step->repeat, 1, NULL, 0);
        p->indices[depth] = repeated.index;
        emit_steps(d, p, step + 1, step + 1 + step->length, depth + 1);
        loop_close(d->e, &repeated);
    }
}

static void emit_job(driver *d, running_piece *p, const job *j) {
    counted_loop tiles[TILE_LOOPS];
    for (int l = 0; l < TILE_LOOPS; l++) {
        tiles[l] = loop_open(d->e, j->tiles[l], 1, NULL, 0);
        p->indices[l] = tiles[l].index;
    }
    emit_steps(d, p, j->steps.at, j->steps.at + j->steps.count, TILE_LOOPS);
    for (int l = TILE_LOOPS - 1; l >= 0; l--)
        loop_close(d->e, &tiles[l]);
}

static LLVMValueRef truth_in(driver *d, const running_piece *p, const buffer *b) {
    return b->in_registers ? truth_of(d->e, registers_load(p->registers, b, 0, 1, span_of(1)))
                           : load_truth(d->e, address_of_buffer(d, p->section, b));
}

static void emit_checks(driver *d, const running_piece *p) {
    const loop_program *program = p->section->piece->program;
    for (int i = 0; i < program->checks.count; i++)
        fail_if(d, LLVMBuildNot(d->e->builder, truth_in(d, p, program->checks.at[i].outcome), ""),
                p->section->first_outcome + i);
}

static void emit_piece(driver *d, running_piece *p) {
    const plan *piece = p->section->piece;
    EACH (j, piece->jobs) {
        emit_job(d, p, j);
        bool ends_wave = j + 1 == piece->jobs.at + piece->jobs.count || j[1].kernel->wave != j->kernel->wave;
        if (ends_wave && j->kernel->wave == piece->schedule.checked_wave)
            emit_checks(d, p);
    }
}

/* Loops. */

static void emit_loop(driver *d, const section *s);

/* Recurses as deep as loops nest. */
static void emit_sections(driver *d, section_list sections) {
    EACH (s, sections) {
        if (s->piece) {
            running_piece p = begin_piece(d, s);
            emit_piece(d, &p);
        } else {
            emit_loop(d, s);
        }
    }
}

/* Near the end this reaches past the tensor, which does no harm: a prefetch cannot fault. */
static void prefetch_slice(const emitter *e, const slider *along, LLVMValueRef slice) {
    for (int64_t line = 0; line < along->prefetched_lines; line++)
        emit_prefetch(e, emit_offset(e, slice, FG_U8, along->lead * along->pitch + line * CACHE_LINE),
                      along->writes);
}

static void begin_step(driver *d, const section *s, LLVMValueRef step) {
    const emitter *e = d->e;
    stop_if_asked(d);
    EACH (each, s->sliders) {
        LLVMValueRef bytes = LLVMBuildMul(e->builder, step, emit_index(e, each->pitch), "");
        LLVMValueRef slice =
            LLVMBuildGEP2(e->builder, memory_type(e, FG_U8), address_of(d, each->first), &bytes, 1, "");
        *pointer_numbered(d, each->pointer) = slice;
        prefetch_slice(e, each, slice);
    }
}

/* The body's one piece, if it is no more than that. Only then may it have carries in registers. */
static running_piece begin_only_piece(driver *d, const section *s) {
    if (s->body.count != 1 || !s->body.at[0].piece)
        return (running_piece){0};
    running_piece p = begin_piece(d, s->body.at);
    EACH (b, p.section->piece->program->buffers)
        if ((*b)->kind == BUFFER_PARAMETER && (*b)->in_registers)
            p.addresses[(*b)->id] = address_of_buffer(d, p.section, *b);
    return p;
}

/* The condition is the first carry, and a piece's first buffer is its first parameter. */
static LLVMValueRef emit_condition(driver *d, const section *s, const running_piece *only) {
    return only->section ? truth_in(d, only, only->section->piece->program->buffers.at[0])
                         : load_truth(d->e, address_of(d, s->condition));
}

/* The steps of a `for` are numbered in the order in which they would all be taken. */
typedef struct step_range {
    LLVMValueRef first, end;
} step_range;

static step_range emit_step_range(driver *d, const section *s, const loop_call *call) {
    const emitter *e = d->e;
    LLVMValueRef zero = emit_index(e, 0), length = emit_index(e, call->length);
    if (!call->steps)
        return (step_range){zero, length};
    LLVMValueRef count = LLVMBuildLoad2(e->builder, memory_type(e, FG_I64), address_of(d, s->steps), "");
    count = INTRINSIC(e, "llvm.smin", INTRINSIC(e, "llvm.smax", count, zero), length);
    return call->reverse ? (step_range){LLVMBuildSub(e->builder, length, count, ""), length}
                         : (step_range){zero, count};
}

/* Takes at least one step. */
static void emit_repetition(driver *d, const section *s, const loop_call *call, step_range steps) {
    const emitter *e = d->e;
    running_piece only = begin_only_piece(d, s);
    LLVMBasicBlockRef before = LLVMGetInsertBlock(e->builder), head = block_at_end(e, "step");
    LLVMBuildBr(e->builder, head);
    LLVMPositionBuilderAtEnd(e->builder, head);
    LLVMValueRef step = phi_starting(e, before, steps.first);
    begin_step(d, s, step);
    if (only.section) {
        registers_carry(only.registers, before, head, only.addresses);
        emit_piece(d, &only);
    } else {
        emit_sections(d, s->body);
    }

    LLVMValueRef next = LLVMBuildAdd(e->builder, step, emit_index(e, 1), "");
    LLVMValueRef goes_on = call->kind == LOOP_FOR ? LLVMBuildICmp(e->builder, LLVMIntNE, next, steps.end, "")
                                                  : emit_condition(d, s, &only);
    phi_from(step, LLVMGetInsertBlock(e->builder), next);
    if (only.section)
        registers_hand_on(only.registers);
    LLVMBasicBlockRef after = block_at_end(e, "stepped");
    LLVMBuildCondBr(e->builder, goes_on, head, after);
    LLVMPositionBuilderAtEnd(e->builder, after);
    if (only.section)
        registers_write_back(only.registers);
}

static void emit_loop(driver *d, const section *s) {
    const emitter *e = d->e;
    loop_call call = loop_call_of(s->loop);
    step_range steps = emit_step_range(d, s, &call);
    if (call.kind == LOOP_FOR && !call.steps) {
        emit_repetition(d, s, &call, steps);
        return;
    }
    LLVMValueRef starts = call.steps ? LLVMBuildICmp(e->builder, LLVMIntNE, steps.first, steps.end, "")
                                     : load_truth(e, address_of(d, s->condition));
    LLVMBasicBlockRef taken = block_at_end(e, "taken"), after = block_at_end(e, "passed");
    LLVMBuildCondBr(e->builder, starts, taken, after);
    LLVMPositionBuilderAtEnd(e->builder, taken);
    if (call.kind == LOOP_IF)
        emit_sections(d, s->body);
    else
        emit_repetition(d, s, &call, steps);
    LLVMBuildBr(e->builder, after);
    LLVMPositionBuilderAtEnd(e->builder, after);
}

/* One step of a loop whose steps are tasks. */
static void emit_task(driver *d, const section *s) {
    const emitter *e = d->e;
    loop_call call = loop_call_of(s->loop);
    LLVMValueRef step = LLVMBuildPtrToInt(e->builder, d->given[MACHINE_TASK], memory_type(e, FG_I64), "");
    if (call.steps) {
        step_range steps = emit_step_range(d, s, &call);
        emit_return_unless(e, call.reverse ? LLVMBuildICmp(e->builder, LLVMIntSGE, step, steps.first, "")
                                           : LLVMBuildICmp(e->builder, LLVMIntSLT, step, steps.end, ""));
    }
    begin_step(d, s, step);
    emit_sections(d, s->body);
}

void emit_machine_loop(const emitter *e, const section *outermost, const char *const *symbols) {
    driver d = {e, outermost, symbols, LLVMGetInsertBlock(e->builder)};
    LLVMValueRef addresses = LLVMGetParam(LLVMGetBasicBlockParent(d.entry), 0);
    for (int i = 0; i < MACHINE_ADDRESS_COUNT; i++)
        d.given[i] = emit_address_at(e, addresses, i);
    d.call_addresses =
        LLVMBuildAlloca(e->builder, LLVMArrayType2(LLVMTypeOf(addresses), SCHEDULE_ADDRESSES), "");
    *pointer_numbered(&d, outermost->waiting_pointer) = d.given[MACHINE_MEMORY];
    LLVMBasicBlockRef start = block_at_end(e, "loop");
    LLVMBuildBr(e->builder, start);
    LLVMPositionBuilderAtEnd(e->builder, start);

    if (outermost->driver == DRIVER_TASKS)
        emit_task(&d, outermost);
    else
        emit_loop(&d, outermost);
}
