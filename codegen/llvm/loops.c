/* The code for a nest with a body: maps, reductions, scans, gathers and scatters.
 *
 * The loops that are not serial go outside, and the serial ones inside, so that running totals stay in
 * registers. The vector loop is the innermost of its kind. If it is serial, the lanes hold parts of one
 * total, and are combined at the end. If not, they hold neighbouring totals.
 *
 * Each instruction is emitted as soon as the loops that it varies along are open, which hoists what is
 * invariant. It has one lane unless the vector loop is among them. Unrolling is a vector wider than a
 * register, and the steps left over at a loop's end are one more pass with some lanes masked.
 *
 * Limits end the loops, and the vector loop at the end of a pass. The lanes of that pass that are beyond an
 * exact limit leave their totals as they were.
 *
 * An unrolled nest is emitted in the same way, but with a copy of what is inside a loop for each pass. It
 * takes every step, and so has only that second way to keep to a limit. */
#include "codegen/llvm/forms.h"
#include "codegen/llvm/limits.h"
#include "codegen/llvm/minifloat.h"
#include "runtime/table.h"

#include <string.h>

typedef struct walker {
    const emitter *e;
    const nest *n;
    vector_tuning vector;
    const loop_set *varying; /* by instruction */
    int order[MAX_LOOPS];    /* the loop at each level, from the outermost */
    int first_serial_level;

    /* If it is unrolled. Each pass can then use what an earlier one has loaded, or spread over lanes. */
    register_file *registers;
    table *made;
} walker;

/* What is known inside the loops that are open. */
typedef struct scope {
    int level;
    loop_set open;
    cursor at;
    const int64_t *moved; /* by access, if it is unrolled: the elements from `at`, which then stays put */
    span part;            /* the lanes of this pass of the vector loop, once that is open */
    LLVMValueRef *values; /* by instruction, or NULL if it is not emitted yet */
    LLVMValueRef *totals; /* by instruction: the running totals of the stores that reduce or scan */
} scope;

static LLVMValueRef combined(const walker *w, primitive p, fg_dtype dtype, LLVMValueRef a, LLVMValueRef b) {
    return emit_pointwise(w->e, p, dtype, dtype, (LLVMValueRef[]){a, b});
}

/* Where an unrolled nest keeps what it has made from `source` and these two numbers. */
static LLVMValueRef *made_from(const walker *w, const void *source, int64_t first, int lanes) {
    int64_t words[] = {(int64_t)(intptr_t)source, first, lanes};
    return w->made ? (LLVMValueRef *)table_insert(w->made, words, sizeof words) : NEW(LLVMValueRef, 1);
}

/* `x` has that many lanes already, or one that is repeated. */
static LLVMValueRef in_lanes(const walker *w, LLVMValueRef x, int lanes) {
    if (lanes_of(x) == lanes)
        return x;
    LLVMValueRef *spread = made_from(w, x, 0, lanes);
    return *spread ? *spread : (*spread = emit_lanes(w->e, x, 0, 0, lanes));
}

static int64_t lane_stride(const walker *w, const instruction *instr) {
    return w->vector.loop == NONE ? 0 : w->n->accesses.at[instr->access].at.stride[w->vector.loop];
}

/* Where a load or a store goes. If lanes have indices of their own, `offsets` are set. */
typedef struct place {
    LLVMValueRef address, offsets;
    const buffer *in_registers; /* if this is set, it has no address but the number of its `first` element */
    int64_t first;
} place;

static LLVMValueRef address_of(const walker *w, const scope *s, int number) {
    const access *a = &w->n->accesses.at[number];
    const buffer *b = a->buffer;
    if (a->anchor)
        return emit_offset(w->e, s->at[a->anchor - 1], b ? b->dtype : FG_U8, distance_from_anchor(w->n, a));
    return emit_offset(w->e, s->at[number], b ? b->dtype : FG_U8, s->moved ? s->moved[number] : 0);
}

static place place_of(const walker *w, const scope *s, const instruction *instr) {
    const emitter *e = w->e;
    const access *a = &w->n->accesses.at[instr->access];
    if (a->buffer->in_registers && w->registers)
        return (place){.in_registers = a->buffer, .first = a->at.offset + s->moved[instr->access]};
    LLVMValueRef address = address_of(w, s, instr->access);
    if (instr->in[INPUT_INDEX] == NONE)
        return (place){address};
    LLVMValueRef index = s->values[instr->in[INPUT_INDEX]];
    index = INTRINSIC(e, "llvm.umin", index, integer_like(index, a->index_limit - 1));
    LLVMValueRef offsets = with_integer(e, LLVMMul, index, a->index_stride);
    if (lanes_of(index) > 1)
        return (place){address,
                       plus(e, offsets, emit_ramp(e, FG_I64, lane_stride(w, instr), lanes_of(index)))};
    LLVMValueRef offset = LLVMBuildExtractElement(e->builder, offsets, emit_index(e, 0), "");
    return (place){LLVMBuildGEP2(e->builder, memory_type(e, instr->dtype), address, &offset, 1, "")};
}

static LLVMValueRef load_from(const walker *w, place from, const instruction *instr, span part) {
    if (from.in_registers)
        return registers_load(w->registers, from.in_registers, from.first, lane_stride(w, instr), part);
    return from.offsets ? emit_gather(w->e, from.address, instr->dtype, from.offsets, part)
                        : emit_load(w->e, from.address, instr->dtype, lane_stride(w, instr), part);
}

static void store_to(const walker *w, place to, const instruction *instr, LLVMValueRef x, span part) {
    if (to.in_registers)
        registers_store(w->registers, x, to.in_registers, to.first, lane_stride(w, instr), part);
    else if (to.offsets)
        emit_scatter(w->e, x, to.address, instr->dtype, to.offsets, part);
    else
        emit_store(w->e, x, to.address, instr->dtype, lane_stride(w, instr), part);
}

/* The schedule passes a position as an address that counts from zero. */
static LLVMValueRef emit_position(const walker *w, const scope *s, const instruction *instr, int lanes) {
    const emitter *e = w->e;
    LLVMValueRef first =
        LLVMBuildPtrToInt(e->builder, address_of(w, s, instr->access), memory_type(e, instr->dtype), "");
    first = LLVMBuildBitCast(e->builder, first, register_type(e, instr->dtype, 1), "");
    return lanes == 1
               ? first
               : plus(e, in_lanes(w, first, lanes), emit_ramp(e, instr->dtype, lane_stride(w, instr), lanes));
}

static LLVMValueRef emit_body_load(const walker *w, const scope *s, const instruction *instr, span part) {
    if (!s->moved || instr->in[INPUT_INDEX] != NONE)
        return load_from(w, place_of(w, s, instr), instr, part);
    LLVMValueRef *loaded = made_from(w, instr, s->moved[instr->access], part.active);
    return *loaded ? *loaded : (*loaded = load_from(w, place_of(w, s, instr), instr, part));
}

/* Whether the nest stores only sums, and instruction `i` is only a factor of their terms. The sign of a zero
 * that it gives then changes nothing, since a sum starts at +0. */
static bool is_only_summed(const nest *n, int i) {
    bool only = true;
    for (int user = 0; user < n->body.count; user++) {
        const instruction *instr = &n->body.at[user];
        if (instr->opcode == OPCODE_STORE)
            only &= instr->primitive == PRIM_REDUCE_SUM;
        else if (instr->in[0] == i || instr->in[1] == i || instr->in[2] == i)
            only &= instr->primitive == PRIM_MUL && is_only_summed(n, user);
    }
    return only;
}

static LLVMValueRef emit_instruction(const walker *w, const scope *s, int i) {
    const instruction *instr = &w->n->body.at[i];
    span part = w->vector.loop != NONE && w->varying[i] >> w->vector.loop & 1 ? s->part : span_of(1);
    if (instr->opcode == OPCODE_CONSTANT)
        return emit_constant(w->e, instr->dtype, instr->number, 1);
    if (instr->opcode == OPCODE_POSITION)
        return emit_position(w, s, instr, part.lanes);
    if (instr->opcode == OPCODE_LOAD)
        return emit_body_load(w, s, instr, part);
    LLVMValueRef operands[MAX_INPUTS] = {0};
    int count = 0;
    for (; count < MAX_INPUTS && instr->in[count] != NONE; count++)
        operands[count] = in_lanes(w, s->values[instr->in[count]], part.lanes);
    if (decoded_format(instr->primitive) && is_only_summed(w->n, i))
        return emit_decoded(w->e, decoded_format(instr->primitive), operands[0], operands[1], true);
    return emit_pointwise(w->e, instr->primitive, w->n->body.at[instr->in[count - 1]].dtype, instr->dtype,
                          operands);
}

static LLVMValueRef emit_identity(const walker *w, const instruction *store, int lanes) {
    return emit_constant(w->e, store->dtype, reduction_identity(store->primitive, store->dtype), lanes);
}

/* `total` with this step's term. A sum of products takes a fused multiply-add. In a pass that is only part
 * full, the lanes that are not active get the reduction's identity. */
static LLVMValueRef accumulated(const walker *w, const scope *s, const instruction *store,
                                LLVMValueRef total) {
    const instruction *term = &w->n->body.at[store->in[INPUT_STORED]];
    int lanes = lanes_of(total);
    bool part_full = w->vector.loop != NONE && w->n->loops[w->vector.loop].serial && s->part.active < lanes;
    if (!part_full && store->primitive == PRIM_REDUCE_SUM && term->primitive == PRIM_MUL &&
        dtype_is_float(term->dtype))
        return multiply_add(w->e, in_lanes(w, s->values[term->in[0]], lanes),
                            in_lanes(w, s->values[term->in[1]], lanes), total);

    LLVMValueRef x = in_lanes(w, s->values[store->in[INPUT_STORED]], s->part.lanes);
    if (part_full) {
        int *picks = NEW(int, lanes);
        for (int i = 0; i < lanes; i++)
            picks[i] = i < s->part.active ? i : s->part.lanes;
        x = emit_shuffle(w->e, x, emit_identity(w, store, s->part.lanes), picks, lanes);
    }
    return combined(w, combining_step(store->primitive), store->dtype, total, x);
}

/* Whether no step beyond the limit is ever taken: it is the same in all lanes, and it ends a loop that is
 * inside any other that moves it. */
static bool loops_keep_to(const walker *w, const access *limit) {
    int level = w->n->loop_count - 1;
    while (level >= 0 && !limit->at.stride[w->order[level]])
        level--;
    return level >= 0 && limit_ends_loop(w->n, limit, w->order[level]) &&
           (w->vector.loop == NONE || !limit->at.stride[w->vector.loop]);
}

/* `changed` in the lanes that are within the exact limits, and `old` in the others. */
static LLVMValueRef within_limits(const walker *w, const scope *s, LLVMValueRef changed, LLVMValueRef old) {
    const nest *n = w->n;
    for (int i = 0; i < n->accesses.count; i++) {
        const access *limit = &n->accesses.at[i];
        if (!limit->is_exact || (!s->moved && loops_keep_to(w, limit)))
            continue;
        LLVMValueRef *at = COPY(LLVMValueRef, s->at, n->accesses.count);
        at[i] = address_of(w, s, i);
        changed =
            choose(w->e, emit_lanes_within(w->e, n, at, limit, w->vector.loop, lanes_of(old)), changed, old);
    }
    return changed;
}

/* Two stores that fill each other's gaps become one, of their lanes in turn. Whether `store` is such a one.
 */
static bool store_as_pair(const walker *w, const scope *s, const instruction *store) {
    if (lane_stride(w, store) != 2 || s->part.lanes == 1)
        return false;
    if (w->n->accesses.at[store->access].follows)
        return true;
    EACH (odd, w->n->body) {
        if (odd->opcode != OPCODE_STORE || w->n->accesses.at[odd->access].follows != store->access + 1)
            continue;
        int lanes = s->part.lanes, *picks = NEW(int, 2 * lanes);
        for (int i = 0; i < 2 * lanes; i++)
            picks[i] = i / 2 + i % 2 * lanes;
        LLVMValueRef evens = in_lanes(w, s->values[store->in[INPUT_STORED]], lanes);
        LLVMValueRef both =
            emit_shuffle(w->e, evens, in_lanes(w, s->values[odd->in[INPUT_STORED]], lanes), picks, 2 * lanes);
        emit_store(w->e, both, address_of(w, s, store->access), store->dtype, 1,
                   (span){2 * lanes, 2 * s->part.active});
        return true;
    }
    return false;
}

static void emit_stores(const walker *w, const scope *s) {
    for (int i = 0; i < w->n->body.count; i++) {
        const instruction *instr = &w->n->body.at[i];
        if (instr->opcode != OPCODE_STORE || store_as_pair(w, s, instr))
            continue;
        if (s->totals[i])
            s->totals[i] = within_limits(w, s, accumulated(w, s, instr, s->totals[i]), s->totals[i]);
        if (primitive_is_reduction(instr->primitive))
            continue;
        place to = place_of(w, s, instr);
        LLVMValueRef x =
            s->totals[i] ? s->totals[i] : in_lanes(w, s->values[instr->in[INPUT_STORED]], s->part.lanes);
        if (primitive_is_put(instr->primitive)) {
            LLVMValueRef old = load_from(w, to, instr, s->part);
            x = within_limits(w, s, combined(w, combining_step(instr->primitive), instr->dtype, old, x), old);
        }
        store_to(w, to, instr, x, s->part);
    }
}

/* Lanes that hold parts of one total are combined first, by halves. */
static void store_totals(const walker *w, const scope *s) {
    for (int i = 0; i < w->n->body.count; i++) {
        const instruction *instr = &w->n->body.at[i];
        if (instr->opcode != OPCODE_STORE || !primitive_is_reduction(instr->primitive))
            continue;
        LLVMValueRef total = s->totals[i];
        for (int half = lanes_of(total) / 2; half >= s->part.lanes; half /= 2)
            total = combined(w, combining_step(instr->primitive), instr->dtype,
                             emit_lanes(w->e, total, 0, 1, half), emit_lanes(w->e, total, half, 1, half));
        store_to(w, place_of(w, s, instr), instr, total, s->part);
    }
}

static void emit_scope(const walker *w, scope s);
static void emit_if_ready(const walker *w, const scope *s, int i);

/* At `step` of the first loop. An index is loaded for this, so it must not look past that loop's end. */
static void fetch_rows_ahead(const walker *w, scope s, LLVMValueRef step) {
    const emitter *e = w->e;
    const nest *n = w->n;
    LLVMValueRef left = LLVMBuildSub(e->builder, emit_index(e, n->loops[0].extent - 1), step, "");
    s.at = cursor_moved(e, n, s.at, 0, INTRINSIC(e, "llvm.umin", left, emit_index(e, w->vector.lead)));
    s.values = COPY(LLVMValueRef, s.values, n->body.count);
    EACH (instr, n->body) {
        int64_t bytes =
            instr->access == NONE ? 0 : fetched_of_row(n, &n->accesses.at[instr->access], w->vector.loop);
        if (!bytes)
            continue;
        emit_if_ready(w, &s, instr->in[INPUT_INDEX]);
        LLVMValueRef row = place_of(w, &s, instr).address;
        for (int64_t line = 0; line < bytes; line += CACHE_LINE)
            emit_prefetch(e, emit_offset(e, row, FG_U8, line), instr->opcode == OPCODE_STORE);
    }
}

static void emit_unrolled_pass(const walker *w, scope s, int l, int64_t step) {
    int64_t *moved = COPY(int64_t, s.moved, w->n->accesses.count);
    for (int i = 0; i < w->n->accesses.count; i++)
        moved[i] += step * w->n->accesses.at[i].at.stride[l];
    s.moved = moved;
    emit_scope(w, s);
}

/* `count` passes of the next loop, `part.active` steps at a time, from step `first` on. */
static void emit_passes(const walker *w, scope s, int64_t first, int64_t count, span part) {
    int l = w->order[s.level++];
    s.open |= 1U << l;
    s.part = l == w->vector.loop ? part : s.part;
    if (s.moved) {
        for (int64_t pass = 0; pass < count; pass++)
            emit_unrolled_pass(w, s, l, first + pass * part.active);
        return;
    }
    s.at = cursor_moved(w->e, w->n, s.at, l, emit_index(w->e, first));
    counted_loop passes =
        limited_loop_open(w->e, w->n, s.at, l, count, part.active, s.totals, s.totals ? w->n->body.count : 0);
    s.at = cursor_moved(w->e, w->n, s.at, l, passes.index);
    if (l == 0 && w->vector.lead)
        fetch_rows_ahead(w, s, passes.index);
    emit_scope(w, s);
    loop_close(w->e, &passes);
}

/* The next loop and all within it; or, inside the last, the stores. */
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
    const instruction *instr = &w->n->body.at[i];
    if (s->values[i] || instr->opcode == OPCODE_STORE || w->varying[i] & ~s->open)
        return;
    for (int j = 0; j < MAX_INPUTS; j++)
        if (instr->in[j] != NONE)
            emit_if_ready(w, s, instr->in[j]);
    s->values[i] = emit_instruction(w, s, i);
}

/* For a scatter that is cut into tiles by its indices. In the scope that computes an index, this branches
 * past the rest unless it is this tile's, and returns the block that it branches to. Anywhere else it returns
 * NULL. */
static LLVMBasicBlockRef skip_other_tiles(const walker *w, const scope *s, const LLVMValueRef *known_before) {
    const instruction *store = &w->n->body.at[w->n->body.count - 1];
    const access *to = &w->n->accesses.at[store->access];
    if (!to->skips_outside || known_before[store->in[INPUT_INDEX]] || !s->values[store->in[INPUT_INDEX]])
        return NULL;
    LLVMValueRef inside = test_integer(w->e, s->values[store->in[INPUT_INDEX]], LLVMIntULT, to->index_limit);
    LLVMBasicBlockRef taken = block_at_end(w->e, "taken"), skipped = block_at_end(w->e, "skipped");
    LLVMBuildCondBr(w->e->builder, LLVMBuildExtractElement(w->e->builder, inside, emit_index(w->e, 0), ""),
                    taken, skipped);
    LLVMPositionBuilderAtEnd(w->e->builder, taken);
    return skipped;
}

static void emit_serial_loops(const walker *w, scope s) {
    const nest *n = w->n;
    bool across_lanes = w->vector.loop != NONE && n->loops[w->vector.loop].serial;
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
    // A load is emitted at its first use, which may follow a branch. Those that only stores use come last.
    for (int i = 0; i < n->body.count; i++)
        if (n->body.at[i].opcode != OPCODE_LOAD)
            emit_if_ready(w, &s, i);
    for (int i = 0; i < n->body.count; i++)
        emit_if_ready(w, &s, i);
    LLVMBasicBlockRef skipped = skip_other_tiles(w, &s, known_before);
    if (s.level == w->first_serial_level)
        emit_serial_loops(w, s);
    else
        emit_inside(w, s);
    if (skipped) {
        LLVMBuildBr(w->e->builder, skipped);
        LLVMPositionBuilderAtEnd(w->e->builder, skipped);
    }
}

/* Gives the loops of one kind their levels, from `level` on. Returns the next. */
static int order_loops(walker *w, bool serial, int level) {
    for (int l = 0; l < w->n->loop_count; l++)
        if (w->n->loops[l].serial == serial && l != w->vector.loop)
            w->order[level++] = l;
    if (w->vector.loop != NONE && w->n->loops[w->vector.loop].serial == serial)
        w->order[level++] = w->vector.loop;
    return level;
}

static void emit_nest(walker w, scope outside) {
    w.varying = nest_varying_loops(w.n);
    w.first_serial_level = order_loops(&w, false, 0);
    order_loops(&w, true, w.first_serial_level);
    outside.part = span_of(1);
    outside.values = NEW(LLVMValueRef, w.n->body.count);
    emit_scope(&w, outside);
}

/* The same nest with only the first part of its parted loop, and a copy of its body for each other part.
 * The accesses that this adds are anchored, and `at` gets room for them. */
static const nest *with_parts_side_by_side(const nest *n, vector_tuning tuning, cursor *at) {
    const loop_set *varying = nest_varying_loops(n);
    nest *whole = nest_copy(n);
    int64_t steps = whole->loops[tuning.parted].extent /= tuning.parts;
    LLVMValueRef *addresses = NEW(LLVMValueRef, n->accesses.count + tuning.parts * n->body.count);
    memcpy(addresses, *at, (size_t)n->accesses.count * sizeof *addresses);
    int *copies = NEW(int, n->body.count);
    for (int part = 1; part < tuning.parts; part++) {
        int64_t first_step = tuning.parts_alternate ? part : part * steps;
        for (int i = 0; i < n->body.count; i++) {
            instruction copy = n->body.at[i];
            bool is_shared = copy.opcode != OPCODE_STORE && !(varying[i] >> tuning.parted & 1);
            copies[i] = is_shared ? i : whole->body.count;
            if (is_shared)
                continue;
            for (int j = 0; j < MAX_INPUTS; j++)
                copy.in[j] = copy.in[j] == NONE ? NONE : copies[copy.in[j]];
            if (copy.access != NONE) {
                access moved = n->accesses.at[copy.access];
                moved.anchor = moved.anchor ? moved.anchor : 1 + copy.access;
                moved.at.offset += first_step * moved.at.stride[tuning.parted];
                PUSH(whole->accesses, moved);
                copy.access = whole->accesses.count - 1;
            }
            PUSH(whole->body, copy);
        }
    }
    EACH (a, whole->accesses)
        a->at.stride[tuning.parted] *= tuning.parts_alternate ? tuning.parts : 1;
    *at = addresses;
    return whole;
}

void emit_loops(const emitter *e, const nest *n, vector_tuning tuning, cursor at) {
    at = begin_limits(e, n, at);
    return_if_needless(e, n, at);
    if (tuning.parts > 1)
        n = with_parts_side_by_side(n, tuning, &at);
    emit_nest((walker){e, n, tuning}, (scope){.at = at});
}

void emit_unrolled(const emitter *e, const nest *n, vector_tuning tuning, cursor at,
                   register_file *registers) {
    emit_nest((walker){e, n, tuning, .registers = registers, .made = NEW(table, 1)},
              (scope){.at = begin_limits(e, n, at), .moved = NEW(int64_t, n->accesses.count)});
}
