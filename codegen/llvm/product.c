/* The inner part of a product. A block of C stays in registers while each step of the sum loads one row of B,
 * and multiplies it by one element of A for each row of the block. All strides are constants. */
#include "codegen/llvm/forms.h"
#include "codegen/llvm/limits.h"
#include "codegen/llvm/object.h"

typedef struct multiplier {
    const emitter *e;
    const nest *n;
    const product_tuning *tuning;
    fg_dtype dtype;
    register_blocks block; /* the kind that is being emitted */
} multiplier;

/* What the loops of the sum carry: the registers of the block, row by row, and after them what is left of the
 * list of pieces to fetch, which is NULL if the product does not prefetch. */
typedef LLVMValueRef *carried_values;

static int count_registers(const multiplier *m) {
    return m->block.rows * m->tuning->vectors;
}

/* The last vector of a row may be only part full. */
static span vector_span(const multiplier *m, int vector) {
    int lanes = m->tuning->lanes;
    return (span){lanes,
                  (int)min_i64(m->n->loops[m->n->loop_count - 1].extent - (int64_t)vector * lanes, lanes)};
}

static LLVMValueRef element_address(const multiplier *m, cursor at, int operand, int row, int vector) {
    int64_t stride = m->n->accesses.at[operand].at.stride[m->tuning->row_loop];
    return emit_offset(m->e, at[operand], m->dtype, row * stride + (int64_t)vector * m->tuning->lanes);
}

/* `total` plus the two products of the pairs of bf16 that each lane of `a` and `b` holds. */
static LLVMValueRef emit_pair_products(const emitter *e, LLVMValueRef a, LLVMValueRef b, LLVMValueRef total) {
    enum { HALF_BITS = 16, FEWEST_LANES = 4 };
    int lanes = lanes_of(total);
    if (lanes >= FEWEST_LANES && has_features(e->target->features, "+avx512bf16")) {
        LLVMTypeRef pairs = LLVMVectorType(LLVMBFloatTypeInContext(e->context), 2 * (unsigned)lanes);
        LLVMValueRef arguments[] = {total, LLVMBuildBitCast(e->builder, b, pairs, ""),
                                    LLVMBuildBitCast(e->builder, a, pairs, "")};
        return emit_intrinsic(e, format("llvm.x86.avx512bf16.dpbf16ps.%d", 32 * lanes), NULL, 0, arguments,
                              3);
    }
    // Without the instruction, each half is widened to the f32 of which it is the upper bits.
    for (int upper = 1; upper >= 0; upper--) {
        LLVMValueRef halves[] = {a, b};
        for (int i = 0; i < 2; i++)
            halves[i] = real_from_bits(e, with_integer(e, upper ? LLVMAnd : LLVMShl, bits_of(e, halves[i]),
                                                       upper ? -(1 << HALF_BITS) : HALF_BITS));
        total = multiply_add(e, halves[0], halves[1], total);
    }
    return total;
}

static void emit_step(const multiplier *m, cursor at, carried_values totals) {
    bool in_pairs = m->n->accesses.at[ACCESS_A].buffer->dtype == FG_I32;
    int vectors = m->tuning->vectors, rows = m->block.rows;
    LLVMValueRef *a = NEW(LLVMValueRef, rows), *b = NEW(LLVMValueRef, vectors);
    // The operand of which there is less stays in registers, while the other passes by.
    for (int i = 0; i < rows * vectors; i++) {
        int row = rows < vectors ? i % rows : i / vectors, v = rows < vectors ? i / rows : i % vectors;
        if (!b[v])
            b[v] = emit_load(m->e, element_address(m, at, ACCESS_B, 0, v), m->dtype, 1, vector_span(m, v));
        if (!a[row]) {
            a[row] = emit_load(m->e, element_address(m, at, ACCESS_A, row, 0), m->dtype, 0, span_of(1));
            a[row] = emit_lanes(m->e, a[row], 0, 0, m->tuning->lanes);
        }
        LLVMValueRef *total = &totals[row * vectors + v];
        *total = in_pairs ? emit_pair_products(m->e, a[row], b[v], *total)
                          : multiply_add(m->e, a[row], b[v], *total);
    }
}

/* Asks for the first piece of `list`, if there is one, and gives the rest. runtime/schedule.h describes
 * it. */
static LLVMValueRef emit_fetch(const emitter *e, LLVMValueRef list) {
    LLVMBasicBlockRef before = LLVMGetInsertBlock(e->builder), choose = block_at_end(e, "choose"),
                      fetch[] = {block_at_end(e, "to_read"), block_at_end(e, "to_write")},
                      after = block_at_end(e, "multiply");
    LLVMValueRef piece = LLVMBuildLoad2(e->builder, LLVMTypeOf(list), list, "");
    LLVMBuildCondBr(e->builder, LLVMBuildIsNull(e->builder, piece, ""), after, choose);
    LLVMPositionBuilderAtEnd(e->builder, choose);
    LLVMValueRef next = emit_offset(e, list, FG_I64, 1);
    LLVMValueRef is_odd = LLVMBuildPtrToInt(e->builder, piece, LLVMInt1TypeInContext(e->context), "");
    LLVMBuildCondBr(e->builder, is_odd, fetch[1], fetch[0]);
    LLVMPositionBuilderAtEnd(e->builder, after);
    LLVMValueRef rest = phi_starting(e, before, list);
    for (int to_write = 0; to_write < 2; to_write++) {
        LLVMPositionBuilderAtEnd(e->builder, fetch[to_write]);
        for (int line = 0; line < SCHEDULE_PIECE; line += CACHE_LINE)
            emit_prefetch(e, emit_offset(e, piece, FG_U8, line), to_write);
        LLVMBuildBr(e->builder, after);
        phi_from(rest, fetch[to_write], next);
    }
    LLVMPositionBuilderAtEnd(e->builder, after);
    return rest;
}

/* The steps of the innermost sum between two fetches, from step `first` on. The last stretch may be shorter.
 * The sum ends at `limit`, unless that is NULL. */
static void emit_stretch(const multiplier *m, cursor at, LLVMValueRef first, LLVMValueRef limit,
                         carried_values carried) {
    int l = m->n->loop_count - 2, unroll = m->block.unroll;
    int64_t extent = m->n->loops[l].extent, length = m->tuning->steps_per_fetch;
    LLVMValueRef end = NULL;
    if (limit || extent % length != 0)
        end = INTRINSIC(m->e, "llvm.umin", emit_index(m->e, length),
                        LLVMBuildSub(m->e->builder, limit ? limit : emit_index(m->e, extent), first, ""));
    counted_loop steps = loop_open(m->e, length / unroll, unroll, carried, count_registers(m));
    steps.end = end ? end : steps.end;
    at = cursor_moved(m->e, m->n, at, l, steps.index);
    for (int i = 0; i < unroll; i++)
        emit_step(m, cursor_moved(m->e, m->n, at, l, emit_index(m->e, i)), carried);
    loop_close(m->e, &steps);
}

static LLVMValueRef rounded_down(const emitter *e, LLVMValueRef x, int64_t multiple) {
    return LLVMBuildSub(e->builder, x, LLVMBuildURem(e->builder, x, emit_index(e, multiple), ""), "");
}

static LLVMValueRef rounded_up(const emitter *e, LLVMValueRef x, int64_t multiple) {
    return rounded_down(e, LLVMBuildAdd(e->builder, x, emit_index(e, multiple - 1), ""), multiple);
}

/* The innermost sum up to `limit`, which is a multiple of the steps of one pass; or all of it, for NULL. */
static void emit_stretches(const multiplier *m, cursor at, LLVMValueRef limit, carried_values carried) {
    const emitter *e = m->e;
    int l = m->n->loop_count - 2, count = count_registers(m);
    int64_t step = m->tuning->steps_per_fetch;
    counted_loop sum = limit ? loop_open_until(e, rounded_up(e, limit, step), step, carried, count + 1)
                             : loop_open(e, ceil_div(m->n->loops[l].extent, step), step, carried, count + 1);
    at = cursor_moved(e, m->n, at, l, sum.index);
    if (carried[count])
        carried[count] = emit_fetch(e, carried[count]);
    emit_stretch(m, at, sum.index, limit, carried);
    loop_close(e, &sum);
}

/* A limit may end it within a pass, whose steps are then taken one by one. */
static void emit_innermost_sum(const multiplier *m, cursor at, carried_values carried) {
    const emitter *e = m->e;
    int l = m->n->loop_count - 2;
    LLVMValueRef limit = emit_loop_end(e, m->n, at, l, m->n->loops[l].extent, 1);
    if (!limit || m->block.unroll == 1) {
        emit_stretches(m, at, limit, carried);
        return;
    }
    LLVMValueRef in_passes = rounded_down(e, limit, m->block.unroll);
    emit_stretches(m, at, in_passes, carried);
    at = cursor_moved(e, m->n, at, l, in_passes);
    counted_loop rest =
        loop_open_until(e, LLVMBuildSub(e->builder, limit, in_passes, ""), 1, carried, count_registers(m));
    emit_step(m, cursor_moved(e, m->n, at, l, rest.index), carried);
    loop_close(e, &rest);
}

/* The loops of the sum from `l` on. */
static void emit_sum(const multiplier *m, cursor at, int l, carried_values carried) {
    if (l == m->n->loop_count - 2) {
        emit_innermost_sum(m, at, carried);
        return;
    }
    counted_loop sum =
        limited_loop_open(m->e, m->n, at, l, m->n->loops[l].extent, 1, carried, count_registers(m) + 1);
    emit_sum(m, cursor_moved(m->e, m->n, at, l, sum.index), l + 1, carried);
    loop_close(m->e, &sum);
}

/* Each call's part of the sum starts from zero and is added to C at its end, which keeps rounding errors
 * small. The first part has nothing to add to. */
static void add_earlier_parts(const multiplier *m, cursor at, carried_values totals) {
    const emitter *e = m->e;
    int count = count_registers(m), vectors = m->tuning->vectors;
    LLVMBasicBlockRef summed = LLVMGetInsertBlock(e->builder), add = block_at_end(e, "add"),
                      store = block_at_end(e, "store");
    LLVMBuildCondBr(e->builder, LLVMBuildIsNull(e->builder, at[ACCESS_SUM_POSITION], ""), store, add);
    LLVMPositionBuilderAtEnd(e->builder, add);
    LLVMValueRef *added = NEW(LLVMValueRef, count);
    for (int i = 0; i < count; i++) {
        LLVMValueRef address = element_address(m, at, ACCESS_C, i / vectors, i % vectors);
        added[i] = plus(e, totals[i], emit_load(e, address, m->dtype, 1, vector_span(m, i % vectors)));
    }
    LLVMBuildBr(e->builder, store);
    LLVMPositionBuilderAtEnd(e->builder, store);
    for (int i = 0; i < count; i++) {
        totals[i] = phi_starting(e, summed, totals[i]);
        phi_from(totals[i], add, added[i]);
    }
}

/* All the blocks of one kind. They have `rows` together, or as many as the tuner says if that is NULL. */
static void emit_blocks(const multiplier *m, cursor at, LLVMValueRef rows, LLVMValueRef *list) {
    int count = count_registers(m), vectors = m->tuning->vectors, row_loop = m->tuning->row_loop;
    counted_loop blocks =
        rows ? loop_open_until(m->e, rows, m->block.rows, list, 1)
             : limited_loop_open(m->e, m->n, at, row_loop, m->block.count, m->block.rows, list, 1);
    at = cursor_moved(m->e, m->n, at, row_loop, blocks.index);
    carried_values carried = NEW(LLVMValueRef, count + 1);
    for (int i = 0; i < count; i++)
        carried[i] = LLVMConstNull(register_type(m->e, m->dtype, m->tuning->lanes));
    carried[count] = *list;
    emit_sum(m, at, row_loop + 1, carried);
    *list = carried[count];
    add_earlier_parts(m, at, carried);
    for (int i = 0; i < count; i++)
        emit_store(m->e, carried[i], element_address(m, at, ACCESS_C, i / vectors, i % vectors), m->dtype, 1,
                   vector_span(m, i % vectors));
    loop_close(m->e, &blocks);
}

/* Shares the rows that are within the limits among the two kinds of block, as the tuner does all the rows: it
 * takes as few blocks as can hold them, and makes as many of those short as it can. */
static void share_rows(const multiplier *m, cursor at, LLVMValueRef by_kind[2]) {
    const emitter *e = m->e;
    int l = m->tuning->row_loop, rows = m->tuning->blocks[0].rows;
    LLVMValueRef needed = emit_loop_end(e, m->n, at, l, m->n->loops[l].extent, 1);
    LLVMValueRef room = rounded_up(e, needed, rows);
    LLVMValueRef blocks = LLVMBuildUDiv(e->builder, room, emit_index(e, rows), "");
    LLVMValueRef shorter = INTRINSIC(e, "llvm.umin", LLVMBuildSub(e->builder, room, needed, ""), blocks);
    by_kind[0] =
        LLVMBuildMul(e->builder, LLVMBuildSub(e->builder, blocks, shorter, ""), emit_index(e, rows), "");
    by_kind[1] = LLVMBuildMul(e->builder, shorter, emit_index(e, rows - 1), "");
}

static void emit_rows(multiplier m, cursor at, LLVMValueRef *list) {
    const product_tuning *tuning = m.tuning;
    LLVMValueRef by_kind[2] = {NULL, NULL};
    if (tuning->shares_rows_as_it_runs)
        share_rows(&m, at, by_kind);
    m.block = tuning->blocks[0];
    emit_blocks(&m, at, by_kind[0], list);
    if (!tuning->blocks[1].rows)
        return;
    LLVMValueRef done = by_kind[0] ? by_kind[0] : emit_index(m.e, m.block.count * m.block.rows);
    m.block = tuning->blocks[1];
    emit_blocks(&m, cursor_moved(m.e, m.n, at, tuning->row_loop, done), by_kind[1], list);
}

/* A part of the sum that has no terms has nothing to add. But the first must still store its zeros. */
static void return_if_sum_has_ended(const emitter *e, const nest *n, cursor at) {
    EACH (a, n->accesses)
        if (a->is_exact)
            emit_return_unless(e, LLVMBuildOr(e->builder, emit_is_within(e, n, at, a),
                                              LLVMBuildIsNull(e->builder, at[ACCESS_SUM_POSITION], ""), ""));
}

void emit_product(const emitter *e, const nest *n, const product_tuning *tuning, cursor at) {
    at = begin_limits(e, n, at);
    return_if_needless(e, n, at);
    return_if_sum_has_ended(e, n, at);
    LLVMValueRef list = n->prefetches ? at[n->accesses.count] : NULL;
    counted_loop outer[MAX_LOOPS];
    for (int l = 0; l < tuning->row_loop; l++) {
        outer[l] = limited_loop_open(e, n, at, l, n->loops[l].extent, 1, &list, 1);
        at = cursor_moved(e, n, at, l, outer[l].index);
    }
    emit_rows((multiplier){e, n, tuning, n->accesses.at[ACCESS_C].buffer->dtype}, at, &list);
    for (int l = tuning->row_loop - 1; l >= 0; l--)
        loop_close(e, &outer[l]);
}
