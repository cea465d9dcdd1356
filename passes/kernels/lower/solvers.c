#include "passes/kernels/lower/solvers.h"

#include "trace/arguments.h"
#include "trace/ops/routines.h"

static solver_kind kind_of(const routine *called) {
    return called->run == routine_cholesky           ? SOLVER_CHOLESKY
           : called->run == routine_lu               ? SOLVER_LU
           : called->run == routine_lu_with_swaps    ? SOLVER_LU_WITH_SWAPS
           : called->run == routine_order_of_swaps   ? SOLVER_ORDER_OF_SWAPS
           : called->run == routine_qr               ? SOLVER_QR
           : called->run == routine_triangular_solve ? SOLVER_TRIANGULAR
                                                     : SOLVER_NONE;
}

static bool is_small(solver_kind kind, int64_t rows, int64_t columns) {
    if (kind == SOLVER_QR)
        return min_i64(rows, columns) <= LARGEST_SOLVER &&
               ceil_div(max_i64(rows, columns), 2) <= LARGEST_SOLVER;
    if (kind == SOLVER_ORDER_OF_SWAPS)
        return columns <= LARGEST_SOLVER;
    return rows <= LARGEST_SOLVER && (kind == SOLVER_TRIANGULAR || columns == rows);
}

solver solver_for(const node *n) {
    solver_kind kind = kind_of(n->op->routine);
    if (kind == SOLVER_NONE || get_int(n, "option") & MATRICES_COMPLEX)
        return (solver){0};
    const value *last = n->operands.at[n->operands.count - 1];
    int rank = last->shape.rank;
    routine_sizes sizes = {shape_count(shape_part(last->shape, 0, rank - 2)), last->shape.at[rank - 2],
                           last->shape.at[rank - 1], last->dtype == FG_F64, get_int(n, "option")};
    if (sizes.count == 0 || !is_small(kind, sizes.rows, sizes.columns) ||
        !is_routine_literal(n->operands.at[0], &sizes, sizeof sizes))
        return (solver){0};
    return (solver){kind, (int)sizes.option, sizes.count, sizes.rows, sizes.columns};
}
