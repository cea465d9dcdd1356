/* The code for small factorizations and triangular solves. Each takes the addresses, and gives the results,
 * of the routine that it stands in for (runtime/routines/routines.h).
 *
 * All work on a copy of the matrix on the stack, whose rows are padded to whole vectors, and combine
 * one row with another at a time. They are loops, so the code is as short for 16 rows as for 3. */
#include "codegen/llvm/forms.h"
#include "runtime/routines/routines.h"

typedef struct workbench {
    const emitter *e;
    fg_dtype dtype;
    int64_t size;       /* the count of rows */
    span row;           /* the lanes of one */
    LLVMValueRef rows;  /* their address */
    LLVMValueRef swaps; /* that of an i32 for each */
} workbench;

/* Loops whose bounds are known only as they run. They may take no step. */

typedef struct range {
    LLVMValueRef index, next; /* `next` may be changed, to end the loop early */
    LLVMBasicBlockRef head, after;
    LLVMValueRef *carried, *phis; /* as in a counted_loop */
    int carried_count;
} range;

static LLVMValueRef successor(const emitter *e, LLVMValueRef index) {
    return LLVMBuildAdd(e->builder, index, emit_index(e, 1), "");
}

static range range_open(const emitter *e, LLVMValueRef first, LLVMValueRef end, LLVMValueRef *carried,
                        int carried_count) {
    LLVMBasicBlockRef before = LLVMGetInsertBlock(e->builder), head = block_at_end(e, "test"),
                      body = block_at_end(e, "step"), after = block_at_end(e, "after");
    LLVMBuildBr(e->builder, head);
    LLVMPositionBuilderAtEnd(e->builder, head);
    LLVMValueRef index = phi_starting(e, before, first);
    for (int i = 0; i < carried_count; i++)
        carried[i] = phi_starting(e, before, carried[i]);
    LLVMBuildCondBr(e->builder, LLVMBuildICmp(e->builder, LLVMIntSLT, index, end, ""), body, after);
    LLVMPositionBuilderAtEnd(e->builder, body);
    return (range){
        index,        successor(e, index), head, after, carried, COPY(LLVMValueRef, carried, carried_count),
        carried_count};
}

static void range_close(const emitter *e, const range *opened) {
    LLVMBasicBlockRef last = LLVMGetInsertBlock(e->builder);
    phi_from(opened->index, last, opened->next);
    for (int i = 0; i < opened->carried_count; i++) {
        phi_from(opened->phis[i], last, opened->carried[i]);
        opened->carried[i] = opened->phis[i];
    }
    LLVMBuildBr(e->builder, opened->head);
    LLVMPositionBuilderAtEnd(e->builder, opened->after);
}

static range each_row(const workbench *b, LLVMValueRef *carried, int carried_count) {
    return range_open(b->e, emit_index(b->e, 0), emit_index(b->e, b->size), carried, carried_count);
}

static range each_row_above(const workbench *b, LLVMValueRef row, LLVMValueRef *carried, int carried_count) {
    return range_open(b->e, emit_index(b->e, 0), row, carried, carried_count);
}

static range each_row_below(const workbench *b, LLVMValueRef row, LLVMValueRef *carried, int carried_count) {
    return range_open(b->e, successor(b->e, row), emit_index(b->e, b->size), carried, carried_count);
}

/* Rows and elements. An element is a vector of one lane. */

static LLVMValueRef moved(const emitter *e, LLVMValueRef address, fg_dtype dtype, LLVMValueRef steps,
                          int64_t stride) {
    LLVMValueRef elements = LLVMBuildMul(e->builder, steps, emit_index(e, stride), "");
    return LLVMBuildGEP2(e->builder, memory_type(e, dtype), address, &elements, 1, "");
}

static LLVMValueRef load_one(const emitter *e, LLVMValueRef address, fg_dtype dtype) {
    return emit_load(e, address, dtype, 1, span_of(1));
}

static void store_one(const emitter *e, LLVMValueRef x, LLVMValueRef address) {
    LLVMSetAlignment(LLVMBuildStore(e->builder, x, address), sizeof(int32_t));
}

static LLVMValueRef row_address(const workbench *b, LLVMValueRef row) {
    return moved(b->e, b->rows, b->dtype, row, b->row.lanes);
}

static LLVMValueRef load_row(const workbench *b, LLVMValueRef row) {
    return emit_load(b->e, row_address(b, row), b->dtype, 1, span_of(b->row.lanes));
}

static void store_row(const workbench *b, LLVMValueRef row, LLVMValueRef x) {
    emit_store(b->e, x, row_address(b, row), b->dtype, 1, span_of(b->row.lanes));
}

static LLVMValueRef element_at(const workbench *b, LLVMValueRef row, LLVMValueRef column) {
    return load_one(b->e, moved(b->e, row_address(b, row), b->dtype, column, 1), b->dtype);
}

static LLVMValueRef in_every_lane(const workbench *b, LLVMValueRef element) {
    return emit_lanes(b->e, element, 0, 0, b->row.lanes);
}

static LLVMValueRef only_lane(const emitter *e, LLVMValueRef x) {
    return LLVMBuildExtractElement(e->builder, x, emit_index(e, 0), "");
}

/* By lane: whether its number stands to `column` as `is` says. */
static LLVMValueRef lanes_where(const workbench *b, LLVMIntPredicate is, LLVMValueRef column) {
    const emitter *e = b->e;
    LLVMValueRef narrow = LLVMBuildTrunc(e->builder, column, memory_type(e, FG_I32), "");
    narrow = LLVMBuildBitCast(e->builder, narrow, register_type(e, FG_I32, 1), "");
    return LLVMBuildICmp(e->builder, is, emit_ramp(e, FG_I32, 1, b->row.lanes), in_every_lane(b, narrow), "");
}

/* x - factor * other */
static LLVMValueRef less_multiple(const workbench *b, LLVMValueRef x, LLVMValueRef factor,
                                  LLVMValueRef other) {
    return multiply_add(b->e, LLVMBuildFNeg(b->e->builder, in_every_lane(b, factor), ""), other, x);
}

static void load_transposed(const workbench *b, LLVMValueRef matrix) {
    range i = each_row(b, NULL, 0);
    store_row(b, i.index,
              emit_load(b->e, moved(b->e, matrix, b->dtype, i.index, 1), b->dtype, b->size, b->row));
    range_close(b->e, &i);
}

static void store_transposed(const workbench *b, LLVMValueRef matrix) {
    range i = each_row(b, NULL, 0);
    emit_store(b->e, load_row(b, i.index), moved(b->e, matrix, b->dtype, i.index, 1), b->dtype, b->size,
               b->row);
    range_close(b->e, &i);
}

/* `info` is 0, or else one more than the first row for which `fails` held. */
static LLVMValueRef noting_failure(const emitter *e, LLVMValueRef info, LLVMValueRef fails,
                                   LLVMValueRef row) {
    LLVMValueRef is_first = LLVMBuildAnd(e->builder, fails, LLVMBuildIsNull(e->builder, info, ""), "");
    return choose(e, is_first, LLVMBuildTrunc(e->builder, successor(e, row), LLVMTypeOf(info), ""), info);
}

/* Cholesky's factor, as its transpose U. With A = transpose(U) U, row k of U is
 *
 *     r / sqrt(r[k]),   where r = A[k] - the sum over j < k of U[j][k] U[j].
 *
 * Like LAPACK, it stops at a pivot r[k] that is not positive, and leaves that on the diagonal. */
static void emit_cholesky(const workbench *b, LLVMValueRef a, LLVMValueRef factor, LLVMValueRef status) {
    const emitter *e = b->e;
    load_transposed(b, a);
    LLVMValueRef info = LLVMConstNull(memory_type(e, FG_I32));
    range k = each_row(b, &info, 1);
    LLVMValueRef given = load_row(b, k.index), rest[] = {given, element_at(b, k.index, k.index)};
    range j = each_row_above(b, k.index, rest, LENGTH(rest));
    LLVMValueRef above = element_at(b, j.index, k.index);
    rest[0] = less_multiple(b, rest[0], above, load_row(b, j.index));
    rest[1] = multiply_add(e, LLVMBuildFNeg(e->builder, above, ""), above, rest[1]);
    range_close(e, &j);

    LLVMValueRef pivot = rest[1], root = in_every_lane(b, INTRINSIC(e, "llvm.sqrt", pivot));
    LLVMValueRef fails = only_lane(e, test_real(e, pivot, LLVMRealULE, 0));
    LLVMValueRef on_diagonal = choose(e, fails, in_every_lane(b, pivot), root);
    LLVMValueRef beside = choose(e, fails, given, ratio(e, rest[0], root));
    store_row(b, k.index, choose(e, lanes_where(b, LLVMIntEQ, k.index), on_diagonal, beside));
    info = noting_failure(e, info, fails, k.index);
    k.next = choose(e, fails, emit_index(e, b->size), k.next);
    range_close(e, &k);
    store_transposed(b, factor);
    store_one(e, info, status);
}

/* The first row from `k` down whose element in column `k` is largest in magnitude. */
static LLVMValueRef find_pivot(const workbench *b, LLVMValueRef k) {
    const emitter *e = b->e;
    LLVMValueRef best[] = {k, INTRINSIC(e, "llvm.fabs", element_at(b, k, k))};
    range i = each_row_below(b, k, best, LENGTH(best));
    LLVMValueRef size = INTRINSIC(e, "llvm.fabs", element_at(b, i.index, k));
    LLVMValueRef is_larger = LLVMBuildFCmp(e->builder, LLVMRealOGT, size, best[1], "");
    best[0] = choose(e, only_lane(e, is_larger), i.index, best[0]);
    best[1] = choose(e, is_larger, size, best[1]);
    range_close(e, &i);
    return best[0];
}

static void swap_rows(const workbench *b, LLVMValueRef i, LLVMValueRef j) {
    LLVMValueRef first = load_row(b, i), second = load_row(b, j);
    store_row(b, i, second);
    store_row(b, j, first);
}

/* Takes a multiple of row `k` from each row below it, and leaves the multiplier in the place that it zeroes.
 */
static void eliminate_below(const workbench *b, LLVMValueRef k, LLVMValueRef pivot) {
    const emitter *e = b->e;
    LLVMValueRef top = load_row(b, k), at = lanes_where(b, LLVMIntEQ, k),
                 after = lanes_where(b, LLVMIntSGT, k);
    range i = each_row_below(b, k, NULL, 0);
    LLVMValueRef row = load_row(b, i.index), multiplier = ratio(e, element_at(b, i.index, k), pivot);
    store_row(b, i.index,
              choose(e, after, less_multiple(b, row, multiplier, top),
                     choose(e, at, in_every_lane(b, multiplier), row)));
    range_close(e, &i);
}

/* Gaussian elimination with partial pivoting. Below a pivot of zero there are only zeros, which stay. It
 * notes in `swaps`, as LAPACK does, one more than the row that each was swapped with. */
static void emit_lu_with_swaps(const workbench *b, LLVMValueRef a, LLVMValueRef factors, LLVMValueRef swaps,
                               LLVMValueRef status) {
    const emitter *e = b->e;
    load_transposed(b, a);
    LLVMValueRef info = LLVMConstNull(memory_type(e, FG_I32));
    range k = each_row(b, &info, 1);
    LLVMValueRef best = find_pivot(b, k.index), pivot = element_at(b, best, k.index);
    swap_rows(b, k.index, best);
    store_one(e, LLVMBuildTrunc(e->builder, successor(e, best), LLVMTypeOf(info), ""),
              moved(e, swaps, FG_I32, k.index, 1));
    LLVMValueRef is_zero = test_real(e, pivot, LLVMRealOEQ, 0);
    info = noting_failure(e, info, only_lane(e, is_zero), k.index);
    eliminate_below(b, k.index, choose(e, is_zero, real_like(pivot, 1), pivot));
    range_close(e, &k);
    store_transposed(b, factors);
    store_one(e, info, status);
}

/* The order that `count` such swaps leave the rows in. One that is out of range is passed over. Gives the
 * order's sign, as an i32. */
static LLVMValueRef emit_order(const emitter *e, int64_t count, LLVMValueRef swaps, fg_dtype dtype,
                               LLVMValueRef order) {
    LLVMValueRef start = emit_index(e, 0), end = emit_index(e, count);
    range i = range_open(e, start, end, NULL, 0);
    store_one(e, i.index, moved(e, order, FG_I64, i.index, 1));
    range_close(e, &i);

    LLVMValueRef sign = LLVMConstInt(memory_type(e, FG_I32), 1, false);
    range k = range_open(e, start, end, &sign, 1);
    LLVMValueRef noted = only_lane(e, load_one(e, moved(e, swaps, dtype, k.index, 1), dtype));
    noted = LLVMBuildSExtOrBitCast(e->builder, noted, LLVMTypeOf(end), "");
    LLVMValueRef other = LLVMBuildSub(e->builder, noted, emit_index(e, 1), "");
    other = choose(e, LLVMBuildICmp(e->builder, LLVMIntULT, other, end, ""), other, k.index);
    LLVMValueRef here = moved(e, order, FG_I64, k.index, 1), there = moved(e, order, FG_I64, other, 1);
    LLVMValueRef first = load_one(e, here, FG_I64), second = load_one(e, there, FG_I64);
    store_one(e, second, here);
    store_one(e, first, there);
    LLVMValueRef stays = LLVMBuildICmp(e->builder, LLVMIntEQ, other, k.index, "");
    sign = choose(e, stays, sign, LLVMBuildNeg(e->builder, sign, ""));
    range_close(e, &k);
    return sign;
}

static void emit_lu(const workbench *b, cursor at) {
    enum { MATRIX = 1, FACTORS, ORDER, SIGN, INFO };
    emit_lu_with_swaps(b, at[MATRIX], at[FACTORS], b->swaps, at[INFO]);
    store_one(b->e, emit_order(b->e, b->size, b->swaps, FG_I32, at[ORDER]), at[SIGN]);
}

/* QR. The matrix comes transposed, so the workbench's rows are its columns. */

static LLVMValueRef larger(const emitter *e, LLVMValueRef a, LLVMValueRef b) {
    return choose(e, LLVMBuildFCmp(e->builder, LLVMRealOGT, a, b, ""), a, b);
}

/* Combines all the lanes of `x` into one element. */
static LLVMValueRef across_lanes(const emitter *e, LLVMValueRef x,
                                 LLVMValueRef (*combine)(const emitter *, LLVMValueRef, LLVMValueRef)) {
    for (int half = lanes_of(x) / 2; half; half /= 2)
        x = combine(e, emit_lanes(e, x, 0, 1, half), emit_lanes(e, x, half, 1, half));
    return x;
}

/* Zeroes column `k` below the diagonal by the reflection I - tau v transpose(v), which LAPACK would choose
 * too. With x as the column from the diagonal down, and beta as its length with the opposite sign to x[k],
 *
 *     tau = (beta - x[k]) / beta,   v = x / (x[k] - beta),   but v[k] = 1.
 *
 * x is first scaled to at most 1, so that its squares neither overflow nor vanish. A column that is zero
 * there already is not reflected. Gives tau. */
static LLVMValueRef reflect(const workbench *b, LLVMValueRef k) {
    const emitter *e = b->e;
    LLVMValueRef at = lanes_where(b, LLVMIntEQ, k), below = lanes_where(b, LLVMIntSGT, k);
    LLVMValueRef from = lanes_where(b, LLVMIntSGE, k), column = load_row(b, k), zeros = real_like(column, 0);
    LLVMValueRef reflects = any_lane(e, test_real(e, choose(e, below, column, zeros), LLVMRealUNE, 0));
    LLVMValueRef x = choose(e, from, column, zeros),
                 scale = across_lanes(e, INTRINSIC(e, "llvm.fabs", x), larger);
    x = ratio(e, x, in_every_lane(b, scale));
    LLVMValueRef first = ratio(e, element_at(b, k, k), scale);
    LLVMValueRef length = INTRINSIC(e, "llvm.sqrt", across_lanes(e, product(e, x, x), plus));
    LLVMValueRef beta = LLVMBuildFNeg(e->builder, INTRINSIC(e, "llvm.copysign", length, first), "");
    LLVMValueRef tau = choose(e, reflects, ratio(e, minus(e, beta, first), beta), real_like(beta, 0));
    LLVMValueRef v = choose(e, at, real_like(x, 1), ratio(e, x, in_every_lane(b, minus(e, first, beta))));
    LLVMValueRef packed =
        choose(e, at, in_every_lane(b, product(e, beta, scale)), choose(e, below, v, column));
    store_row(b, k, choose(e, reflects, packed, column));

    range j = range_open(e, successor(e, k), choose(e, reflects, emit_index(e, b->size), k), NULL, 0);
    LLVMValueRef other = load_row(b, j.index);
    LLVMValueRef along = across_lanes(e, choose(e, from, product(e, v, other), zeros), plus);
    store_row(b, j.index, choose(e, from, less_multiple(b, other, product(e, tau, along), v), other));
    range_close(e, &j);
    return tau;
}

static void emit_qr(const workbench *b, LLVMValueRef a, LLVMValueRef factors, LLVMValueRef taus) {
    const emitter *e = b->e;
    range i = each_row(b, NULL, 0);
    store_row(b, i.index, emit_load(e, moved(e, a, b->dtype, i.index, b->row.active), b->dtype, 1, b->row));
    range_close(e, &i);

    range k = each_row_above(b, emit_index(e, min_i64(b->size, b->row.active)), NULL, 0);
    store_one(e, reflect(b, k.index), moved(e, taus, b->dtype, k.index, 1));
    range_close(e, &k);

    i = each_row(b, NULL, 0);
    emit_store(e, load_row(b, i.index), moved(e, factors, b->dtype, i.index, b->row.active), b->dtype, 1,
               b->row);
    range_close(e, &i);
}

/* Substitution, for as many columns as a row of the workbench has:
 *
 *     x[i] = (given[i] - the sum over j < i of A[i][j] x[j]) / A[i][i]
 *
 * An upper triangle is a lower one if rows and columns are counted from the last. */
static void emit_substitution(const workbench *b, const solver *how, LLVMValueRef a, LLVMValueRef given,
                              LLVMValueRef x) {
    const emitter *e = b->e;
    bool transposes = how->option & TRIANGLE_TRANSPOSED,
         is_upper = !(how->option & TRIANGLE_UPPER) == transposes;
    int64_t step = is_upper ? -1 : 1, first = is_upper ? b->size - 1 : 0, pitch = step * how->columns;
    int64_t down = step * (transposes ? 1 : b->size), across = step * (transposes ? b->size : 1);
    a = emit_offset(e, a, b->dtype, first * (b->size + 1));
    given = emit_offset(e, given, b->dtype, first * how->columns);
    x = emit_offset(e, x, b->dtype, first * how->columns);

    range i = each_row(b, NULL, 0);
    LLVMValueRef row_of_a = moved(e, a, b->dtype, i.index, down);
    LLVMValueRef rest = emit_load(e, moved(e, given, b->dtype, i.index, pitch), b->dtype, 1, b->row);
    range j = each_row_above(b, i.index, &rest, 1);
    LLVMValueRef factor = load_one(e, moved(e, row_of_a, b->dtype, j.index, across), b->dtype);
    rest = less_multiple(b, rest, factor, load_row(b, j.index));
    range_close(e, &j);
    if (!(how->option & TRIANGLE_UNIT))
        rest = ratio(e, rest,
                     in_every_lane(b, load_one(e, moved(e, row_of_a, b->dtype, i.index, across), b->dtype)));
    store_row(b, i.index, rest);
    emit_store(e, rest, moved(e, x, b->dtype, i.index, pitch), b->dtype, 1, b->row);
    range_close(e, &i);
}

/* `count` panels of `width` columns, from column `first` on. */
static void substitute_panels(workbench b, const solver *how, cursor at, int64_t first, int64_t count,
                              int64_t width) {
    enum { MATRIX = 1, GIVEN, SOLUTION };
    b.row = span_of(width);
    counted_loop panels = loop_open(b.e, count, width, NULL, 0);
    LLVMValueRef column = LLVMBuildAdd(b.e->builder, panels.index, emit_index(b.e, first), "");
    emit_substitution(&b, how, at[MATRIX], moved(b.e, at[GIVEN], b.dtype, column, 1),
                      moved(b.e, at[SOLUTION], b.dtype, column, 1));
    loop_close(b.e, &panels);
}

static void emit_triangular_solve(const workbench *b, const solver *how, cursor at) {
    int64_t left_over = how->columns % LARGEST_SOLVER;
    if (how->columns >= LARGEST_SOLVER)
        substitute_panels(*b, how, at, 0, how->columns / LARGEST_SOLVER, LARGEST_SOLVER);
    if (left_over)
        substitute_panels(*b, how, at, how->columns - left_over, 1, left_over);
}

void emit_solver(const emitter *e, const nest *n, cursor at) {
    const solver *how = &n->solver;
    workbench b = {e, n->accesses.at[1].buffer->dtype, how->rows,
                   span_of(min_i64(how->columns, 2L * LARGEST_SOLVER))};
    b.rows = LLVMBuildAlloca(e->builder, LLVMArrayType2(memory_type(e, b.dtype), b.size * b.row.lanes), "");
    b.swaps = LLVMBuildAlloca(e->builder, LLVMArrayType2(memory_type(e, FG_I32), b.size), "");

    counted_loop batch = loop_open(e, how->count, 1, NULL, 0);
    LLVMValueRef *each = NEW(LLVMValueRef, n->accesses.count);
    for (int i = 0; i < n->accesses.count; i++) { // the sizes and the scratch memory are not used
        const access *a = &n->accesses.at[i];
        each[i] = moved(e, at[i], a->buffer->dtype, batch.index, a->routine_elements / how->count);
    }
    if (how->kind == SOLVER_CHOLESKY)
        emit_cholesky(&b, each[1], each[2], each[3]);
    else if (how->kind == SOLVER_LU)
        emit_lu(&b, each);
    else if (how->kind == SOLVER_LU_WITH_SWAPS)
        emit_lu_with_swaps(&b, each[1], each[2], each[3], each[4]);
    else if (how->kind == SOLVER_ORDER_OF_SWAPS)
        emit_order(e, how->columns, each[1], FG_I64, each[2]);
    else if (how->kind == SOLVER_QR)
        emit_qr(&b, each[1], each[2], each[3]);
    else
        emit_triangular_solve(&b, how, each);
    loop_close(e, &batch);
}
