/* The inner part of a product. A block of C stays in registers while each step of the sum loads one row of B,
 * and multiplies it by one element of A for each row of the block. All strides are constants. */
#include "codegen/llvm/forms.h"
#include "codegen/llvm/object.h"
#include "passes/kernels/tuning.h"
#include "runtime/schedule.h"

enum { MULTIPLIES_PER_PASS = 48 }; /* enough to hide the loop's own instructions */

typedef struct multiplier {
    const emitter *e;
    const nest *n;
    fg_dtype dtype;
    int row_loop, lanes, vectors;
    int64_t columns;
} multiplier;

static span vector_span(const multiplier *m, int vector) {
    return (span){m->lanes, (int)min_i64(m->columns - (int64_t)vector * m->lanes, m->lanes)};
}

static LLVMValueRef element_address(const multiplier *m, cursor at, int operand, int row, int vector) {
    int64_t stride = m->n->accesses.at[operand].at.stride[m->row_loop];
    return emit_offset(m->e, at[operand], m->dtype, row * stride + (int64_t)vector * m->lanes);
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
    for (int upper = 1; upper >= 0; upper--) {
        LLVMValueRef halves[] = {a, b};
        for (int i = 0; i < 2; i++)
            halves[i] = real_from_bits(e, with_integer(e, upper ? LLVMAnd : LLVMShl, bits_of(e, halves[i]),
                                                       upper ? -(1 << HALF_BITS) : HALF_BITS));
        total = multiply_add(e, halves[0], halves[1], total);
    }
    return total;
}

static void emit_step(const multiplier *m, cursor at, int rows, LLVMValueRef *block) {
    bool in_pairs = m->n->accesses.at[ACCESS_A].buffer->dtype == FG_I32;
    LLVMValueRef *b = NEW(LLVMValueRef, m->vectors);
    for (int v = 0; v < m->vectors; v++)
        b[v] = emit_load(m->e, element_address(m, at, ACCESS_B, 0, v), m->dtype, 1, vector_span(m, v));
    for (int row = 0; row < rows; row++) {
        LLVMValueRef a = emit_load(m->e, element_address(m, at, ACCESS_A, row, 0), m->dtype, 0, span_of(1));
        a = emit_lanes(m->e, a, 0, 0, m->lanes);
        for (int v = 0; v < m->vectors; v++, block++)
            *block = (in_pairs ? emit_pair_products : multiply_add)(m->e, a, b[v], *block);
    }
}

/* Asks for the first piece of `list`, if there is one, and gives the rest. */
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

/* The innermost loop of the sum from step `first` on, for at most `most` steps. */
static void emit_steps(const multiplier *m, cursor at, LLVMValueRef first, int64_t most, int rows,
                       LLVMValueRef *block) {
    int l = m->n->loop_count - 2;
    int64_t extent = m->n->loops[l].extent;
    int64_t unroll = min_i64(ceil_div(MULTIPLIES_PER_PASS, (int64_t)rows * m->vectors), 4);
    while (extent % unroll != 0 || most % unroll != 0)
        unroll--;
    LLVMValueRef end = NULL;
    if (extent % most != 0)
        end = INTRINSIC(m->e, "llvm.umin", emit_index(m->e, most),
                        LLVMBuildSub(m->e->builder, emit_index(m->e, extent), first, ""));
    counted_loop steps = loop_open(m->e, most / unroll, unroll, block, rows * m->vectors);
    steps.end = end ? end : steps.end;
    at = cursor_moved(m->e, m->n, at, l, steps.index);
    for (int i = 0; i < unroll; i++)
        emit_step(m, cursor_moved(m->e, m->n, at, l, emit_index(m->e, i)), rows, block);
    loop_close(m->e, &steps);
}

/* The loops of the sum from `l` on. They carry the block, and after it the list of pieces to fetch. */
static void emit_sum(const multiplier *m, cursor at, int l, int rows, LLVMValueRef *block) {
    int64_t extent = m->n->loops[l].extent, count = (int64_t)rows * m->vectors;
    bool innermost = l == m->n->loop_count - 2;
    int64_t steps = !innermost ? 1 : m->n->fetches ? steps_per_fetch(m->n, m->e->target) : extent;
    counted_loop sum = loop_open(m->e, ceil_div(extent, steps), steps, block, (int)count + 1);
    at = cursor_moved(m->e, m->n, at, l, sum.index);
    if (innermost && block[count])
        block[count] = emit_fetch(m->e, block[count]);
    if (innermost)
        emit_steps(m, at, sum.index, steps, rows, block);
    else
        emit_sum(m, at, l + 1, rows, block);
    loop_close(m->e, &sum);
}

/* Each block of the sum starts from zero and is added to C at its end, which keeps rounding errors small. */
static void add_earlier_blocks(const multiplier *m, cursor at, int rows, LLVMValueRef *block) {
    const emitter *e = m->e;
    int count = rows * m->vectors;
    LLVMBasicBlockRef summed = LLVMGetInsertBlock(e->builder), add = block_at_end(e, "add"),
                      store = block_at_end(e, "store");
    LLVMBuildCondBr(e->builder, LLVMBuildIsNull(e->builder, at[ACCESS_PROGRESS], ""), store, add);
    LLVMPositionBuilderAtEnd(e->builder, add);
    LLVMValueRef *totals = NEW(LLVMValueRef, count);
    for (int i = 0; i < count; i++) {
        LLVMValueRef address = element_address(m, at, ACCESS_C, i / m->vectors, i % m->vectors);
        totals[i] = plus(e, block[i], emit_load(e, address, m->dtype, 1, vector_span(m, i % m->vectors)));
    }
    LLVMBuildBr(e->builder, store);
    LLVMPositionBuilderAtEnd(e->builder, store);
    for (int i = 0; i < count; i++) {
        block[i] = phi_starting(e, summed, block[i]);
        phi_from(block[i], add, totals[i]);
    }
}

/* `count` blocks of `rows` rows each. */
static void emit_blocks(const multiplier *m, cursor at, int64_t count, int rows, LLVMValueRef *list) {
    counted_loop blocks = loop_open(m->e, count, rows, list, 1);
    at = cursor_moved(m->e, m->n, at, m->row_loop, blocks.index);
    LLVMValueRef *block = NEW(LLVMValueRef, rows * m->vectors + 1),
                 *carried_list = &block[(ptrdiff_t)rows * m->vectors];
    for (int i = 0; i < rows * m->vectors; i++)
        block[i] = LLVMConstNull(register_type(m->e, m->dtype, m->lanes));
    *carried_list = *list;
    emit_sum(m, at, m->row_loop + 1, rows, block);
    *list = *carried_list;
    add_earlier_blocks(m, at, rows, block);
    for (int i = 0; i < rows * m->vectors; i++)
        emit_store(m->e, block[i], element_address(m, at, ACCESS_C, i / m->vectors, i % m->vectors), m->dtype,
                   1, vector_span(m, i % m->vectors));
    loop_close(m->e, &blocks);
}

void emit_product(const emitter *e, const nest *n, cursor at) {
    multiplier m = {e, n, n->accesses.at[ACCESS_C].buffer->dtype,
                    .columns = n->loops[n->loop_count - 1].extent};
    m.lanes = (int)min_i64(e->target->vector_bytes / dtype_size(m.dtype), span_of(m.columns).lanes);
    m.vectors = (int)ceil_div(m.columns, m.lanes);

    LLVMValueRef list = n->fetches ? at[n->accesses.count] : NULL;
    counted_loop outer[MAX_LOOPS];
    for (; !n->loops[m.row_loop + 1].serial; m.row_loop++) {
        outer[m.row_loop] = loop_open(e, n->loops[m.row_loop].extent, 1, &list, 1);
        at = cursor_moved(e, n, at, m.row_loop, outer[m.row_loop].index);
    }
    int64_t extent = n->loops[m.row_loop].extent, rows = block_rows(extent, m.columns, m.dtype, e->target);
    int64_t shorter = round_up(extent, rows) - extent, full = ceil_div(extent, rows) - shorter;
    emit_blocks(&m, at, full, (int)rows, &list);
    if (shorter)
        emit_blocks(&m, cursor_moved(e, n, at, m.row_loop, emit_index(e, full * rows)), shorter,
                    (int)rows - 1, &list);
    for (int l = m.row_loop - 1; l >= 0; l--)
        loop_close(e, &outer[l]);
}
