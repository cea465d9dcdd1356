/* A nest with a body: maps, reductions, scans, gathers and scatters.
 *
 * The loops run in the order: kept ones, serial ones, with the vector loop last among its kind. So running
 * totals stay in registers, whether lanes hold neighbouring totals or parts of one. Each instruction is
 * emitted as soon as the loops that it depends on are open, and has one lane unless the vector loop is among
 * them. Unrolling is a vector wider than a register, and a ragged end is one more pass with some lanes
 * masked. */
#include "codegen/llvm/forms.h"
#include "passes/kernels/tuning.h"

typedef struct walker {
    const emitter *e;
    const nest *n;
    int order[MAX_LOOPS], first_serial; /* loops by level, and the level at which totals start */
    vector_loop vector;
    loop_set *depends; /* by instruction */
} walker;

/* What is known inside some of the loops. */
typedef struct scope {
    int level;
    loop_set open;
    cursor at;
    span part;
    LLVMValueRef *values; /* by instruction */
    LLVMValueRef *totals; /* by instruction: of the stores that reduce or scan */
} scope;

static LLVMValueRef combined(const walker *w, primitive p, fg_dtype dtype, LLVMValueRef a, LLVMValueRef b) {
    return emit_pointwise(w->e, p, dtype, dtype, (LLVMValueRef[]){a, b});
}

static LLVMValueRef spread(const walker *w, LLVMValueRef x, int lanes) {
    return lanes_of(x) == lanes ? x : emit_lanes(w->e, x, 0, 0, lanes);
}

static int64_t lane_stride(const walker *w, const instruction *step) {
    return w->vector.loop < 0 ? 0 : w->n->accesses.at[step->access].at.stride[w->vector.loop];
}

/* Where a load or a store goes. If lanes have indices of their own, `offsets` are set. */
typedef struct place {
    LLVMValueRef address, offsets;
} place;

static place place_of(const walker *w, const scope *s, const instruction *step) {
    const emitter *e = w->e;
    const access *a = &w->n->accesses.at[step->access];
    if (step->in[0] < 0)
        return (place){s->at[step->access], NULL};
    LLVMValueRef index = s->values[step->in[0]];
    index = INTRINSIC(e, "llvm.umin", index, integer_like(index, a->limit - 1));
    LLVMValueRef offsets = with_integer(e, LLVMMul, index, a->index_stride);
    if (lanes_of(index) > 1)
        return (place){s->at[step->access],
                       plus(e, offsets, emit_ramp(e, FG_I64, lane_stride(w, step), lanes_of(index)))};
    LLVMValueRef offset = LLVMBuildExtractElement(e->builder, offsets, emit_index(e, 0), "");
    return (place){
        LLVMBuildGEP2(e->builder, memory_type(e, step->dtype), s->at[step->access], &offset, 1, ""), NULL};
}

static LLVMValueRef load_from(const walker *w, place from, const instruction *step, span part) {
    return from.offsets ? emit_gather(w->e, from.address, step->dtype, from.offsets, part)
                        : emit_load(w->e, from.address, step->dtype, lane_stride(w, step), part);
}

static void store_to(const walker *w, place to, const instruction *step, LLVMValueRef x, span part) {
    if (to.offsets)
        emit_scatter(w->e, x, to.address, step->dtype, to.offsets, part);
    else
        emit_store(w->e, x, to.address, step->dtype, lane_stride(w, step), part);
}

static LLVMValueRef emit_position(const walker *w, const scope *s, const instruction *step, int lanes) {
    const emitter *e = w->e;
    LLVMValueRef first = LLVMBuildPtrToInt(e->builder, s->at[step->access], memory_type(e, step->dtype), "");
    first = LLVMBuildBitCast(e->builder, first, register_type(e, step->dtype, 1), "");
    return lanes == 1
               ? first
               : plus(e, spread(w, first, lanes), emit_ramp(e, step->dtype, lane_stride(w, step), lanes));
}

static LLVMValueRef emit_instruction(const walker *w, const scope *s, int i) {
    const instruction *step = &w->n->body.at[i];
    span part = w->vector.loop >= 0 && w->depends[i] >> w->vector.loop & 1 ? s->part : span_of(1);
    if (step->opcode == OPCODE_CONSTANT)
        return emit_constant(w->e, step->dtype, step->number, 1);
    if (step->opcode == OPCODE_POSITION)
        return emit_position(w, s, step, part.lanes);
    if (step->opcode == OPCODE_LOAD)
        return load_from(w, place_of(w, s, step), step, part);
    LLVMValueRef operands[3] = {0};
    int count = 0;
    for (; count < 3 && step->in[count] >= 0; count++)
        operands[count] = spread(w, s->values[step->in[count]], part.lanes);
    return emit_pointwise(w->e, step->primitive, w->n->body.at[step->in[count - 1]].dtype, step->dtype,
                          operands);
}

static LLVMValueRef emit_identity(const walker *w, const instruction *store, int lanes) {
    return emit_constant(w->e, store->dtype, reduction_identity(store->primitive, store->dtype), lanes);
}

static LLVMValueRef accumulated(const walker *w, const scope *s, const instruction *store,
                                LLVMValueRef total) {
    const instruction *term = &w->n->body.at[store->in[1]];
    int lanes = lanes_of(total);
    bool ragged = w->vector.loop >= 0 && w->n->loops[w->vector.loop].serial && s->part.active < lanes;
    if (!ragged && store->primitive == PRIM_REDUCE_SUM && term->primitive == PRIM_MUL &&
        dtype_is_float(term->dtype))
        return multiply_add(w->e, spread(w, s->values[term->in[0]], lanes),
                            spread(w, s->values[term->in[1]], lanes), total);

    LLVMValueRef x = spread(w, s->values[store->in[1]], s->part.lanes);
    if (ragged) {
        int *picks = NEW(int, lanes);
        for (int i = 0; i < lanes; i++)
            picks[i] = i < s->part.active ? i : s->part.lanes;
        x = emit_shuffle(w->e, x, emit_identity(w, store, s->part.lanes), picks, lanes);
    }
    return combined(w, combining_step(store->primitive), store->dtype, total, x);
}

static void emit_stores(const walker *w, const scope *s) {
    for (int i = 0; i < w->n->body.count; i++) {
        const instruction *step = &w->n->body.at[i];
        if (step->opcode != OPCODE_STORE)
            continue;
        if (s->totals[i])
            s->totals[i] = accumulated(w, s, step, s->totals[i]);
        if (primitive_is_reduction(step->primitive))
            continue;
        place to = place_of(w, s, step);
        LLVMValueRef x = s->totals[i] ? s->totals[i] : spread(w, s->values[step->in[1]], s->part.lanes);
        if (primitive_is_put(step->primitive))
            x = combined(w, combining_step(step->primitive), step->dtype, load_from(w, to, step, s->part), x);
        store_to(w, to, step, x, s->part);
    }
}

static void store_totals(const walker *w, const scope *s) {
    for (int i = 0; i < w->n->body.count; i++) {
        const instruction *step = &w->n->body.at[i];
        if (step->opcode != OPCODE_STORE || !primitive_is_reduction(step->primitive))
            continue;
        LLVMValueRef total = s->totals[i];
        for (int half = lanes_of(total) / 2; half >= s->part.lanes; half /= 2)
            total = combined(w, combining_step(step->primitive), step->dtype,
                             emit_lanes(w->e, total, 0, 1, half), emit_lanes(w->e, total, half, 1, half));
        store_to(w, place_of(w, s, step), step, total, s->part);
    }
}

static void emit_scope(const walker *w, scope s);

/* `count` passes of the next loop, `part.active` steps at a time, from step `first` on. */
static void emit_passes(const walker *w, scope s, int64_t first, int64_t count, span part) {
    int l = w->order[s.level++];
    s.open |= 1U << l;
    s.at = cursor_moved(w->e, w->n, s.at, l, emit_index(w->e, first));
    counted_loop passes = loop_open(w->e, count, part.active, s.totals, s.totals ? w->n->body.count : 0);
    s.at = cursor_moved(w->e, w->n, s.at, l, passes.index);
    s.part = l == w->vector.loop ? part : s.part;
    emit_scope(w, s);
    loop_close(w->e, &passes);
}

static void emit_inside(const walker *w, scope s) {
    if (s.level == w->n->loop_count) {
        emit_stores(w, &s);
        return;
    }
    int l = w->order[s.level];
    int64_t extent = w->n->loops[l].extent, width = l == w->vector.loop ? w->vector.width : 1;
    if (extent >= width)
        emit_passes(w, s, 0, extent / width, span_of(width));
    if (extent % width)
        emit_passes(w, s, extent - extent % width, 1, span_of(extent % width));
}

static void emit_if_ready(const walker *w, const scope *s, int i) {
    const instruction *step = &w->n->body.at[i];
    if (s->values[i] || step->opcode == OPCODE_STORE || w->depends[i] & ~s->open)
        return;
    for (int j = 0; j < 3; j++)
        if (step->in[j] >= 0)
            emit_if_ready(w, s, step->in[j]);
    s->values[i] = emit_instruction(w, s, i);
}

/* Skips the rest of the scope, to the block returned, unless the last store's index is in this tile. */
static LLVMBasicBlockRef emit_sieve(const walker *w, const scope *s, const LLVMValueRef *known_before) {
    const instruction *store = &w->n->body.at[w->n->body.count - 1];
    const access *to = &w->n->accesses.at[store->access];
    if (!to->sifts || known_before[store->in[0]] || !s->values[store->in[0]])
        return NULL;
    LLVMValueRef inside = test_integer(w->e, s->values[store->in[0]], LLVMIntULT, to->limit);
    LLVMBasicBlockRef taken = block_at_end(w->e, "taken"), skipped = block_at_end(w->e, "skipped");
    LLVMBuildCondBr(w->e->builder, LLVMBuildExtractElement(w->e->builder, inside, emit_index(w->e, 0), ""),
                    taken, skipped);
    LLVMPositionBuilderAtEnd(w->e->builder, taken);
    return skipped;
}

static void emit_totalling(const walker *w, scope s) {
    const nest *n = w->n;
    bool across_lanes = w->vector.loop >= 0 && n->loops[w->vector.loop].serial;
    s.totals = NEW(LLVMValueRef, n->body.count);
    for (int i = 0; i < n->body.count; i++)
        if (primitive_is_reduction(n->body.at[i].primitive) || primitive_is_scan(n->body.at[i].primitive))
            s.totals[i] = emit_identity(w, &n->body.at[i], across_lanes ? w->vector.width : s.part.lanes);
    emit_inside(w, s);
    store_totals(w, &s);
}

static void emit_scope(const walker *w, scope s) {
    const nest *n = w->n;
    const LLVMValueRef *known_before = s.values;
    s.values = COPY(LLVMValueRef, s.values, n->body.count);
    for (int loads = 0; loads < 2; loads++) // a load waits for its first use, which may follow a branch
        for (int i = 0; i < n->body.count; i++)
            if (loads || n->body.at[i].opcode != OPCODE_LOAD)
                emit_if_ready(w, &s, i);
    LLVMBasicBlockRef skipped = emit_sieve(w, &s, known_before);
    (s.level == w->first_serial ? emit_totalling : emit_inside)(w, s);
    if (skipped) {
        LLVMBuildBr(w->e->builder, skipped);
        LLVMPositionBuilderAtEnd(w->e->builder, skipped);
    }
}

void emit_loops(const emitter *e, const nest *n, cursor at) {
    int64_t extents[MAX_LOOPS];
    nest_extents(n, extents);
    walker w = {e, n, .vector = choose_vector_loop(n, extents, e->target), .depends = nest_dependences(n)};
    for (int serial = 0, level = 0; serial < 2; serial++) {
        w.first_serial = level;
        for (int l = 0; l < n->loop_count; l++)
            if (n->loops[l].serial == serial && l != w.vector.loop)
                w.order[level++] = l;
        if (w.vector.loop >= 0 && n->loops[w.vector.loop].serial == serial)
            w.order[level++] = w.vector.loop;
    }
    emit_scope(&w, (scope){.at = at, .part = span_of(1), .values = NEW(LLVMValueRef, n->body.count)});
}
