/* The pseudoinverse, least squares, and the exponential of a matrix. */
#include "trace/ops/linalg/matrices.h"
#include "trace/ops/routines.h"

/* The pseudoinverse. */

/* bool[..., k]: the singular values that count, since they exceed both tolerances. */
static value *counted_values(value *sizes, value *absolute, value *relative) {
    value *largest = ir_reduce_keeping(PRIM_REDUCE_MAX, sizes, SHAPE(sizes->shape.rank - 1));
    return ir_gt(sizes, ir_maximum(as_column(absolute), ir_mul(as_column(relative), largest)));
}

static value *pseudoinverse(op_args args) {
    value *a = get_tensor(args, "A"), *left, *spectrum, *right;
    if (get_bool(args, "hermitian")) {
        values parts = CALL_TUPLE("linalg_eigh", a);
        left = parts.at[1], spectrum = parts.at[0], right = adjoint(left);
    } else {
        values parts = CALL_TUPLE("linalg_svd", a, false);
        left = parts.at[0], spectrum = parts.at[1], right = parts.at[2];
    }
    value *counts = counted_values(ir_abs(spectrum), get_tensor(args, "atol"), get_tensor(args, "rtol"));
    value *inverses = ir_broadcast(ir_where(counts, ir_div(1, spectrum), 0), spectrum->shape);
    return times(ir_mul(adjoint(right), as_row(inverses)), adjoint(left));
}

/* Where the rank stays the same, P changes by -P dA P, and by two terms for what A does not reach and for
 * what it sends to zero (Golub and Pereyra, 1973). No square of the longer side is formed. */
static values pseudoinverse_jvp(const node *n, value *const *tangents, const bool *wanted) {
    bool is_wide = row_count(operand_of(n, 0)) < column_count(operand_of(n, 0)); // then work on the adjoint
    value *a = adjoint_if(is_wide, operand_of(n, 0)), *p = adjoint_if(is_wide, result_of(n)),
          *d = adjoint_if(is_wide, tangents[0]);
    value *moved = times(p, d), *unreached = ir_sub(adjoint(d), times(times(adjoint(d), a), p));
    value *lost = ir_sub(adjoint(moved), times(times(p, a), adjoint(moved)));
    value *first = times(times(p, adjoint(p)), unreached);
    return one(adjoint_if(is_wide, ir_add(first, times(ir_sub(lost, moved), p))));
}

static values pseudoinverse_vjp(const node *n, value *const *cotangents, const bool *wanted) {
    bool is_wide = row_count(operand_of(n, 0)) < column_count(operand_of(n, 0));
    value *a = adjoint_if(is_wide, operand_of(n, 0)), *p = adjoint_if(is_wide, result_of(n)),
          *g = adjoint_if(is_wide, cotangents[0]);
    value *moved = times(p, adjoint(g)), *unreached = ir_sub(adjoint(g), times(a, moved));
    value *lost = ir_sub(moved, times(moved, times(p, a)));
    value *first = times(unreached, times(p, adjoint(p)));
    return TUPLE(adjoint_if(is_wide, ir_add(first, times(adjoint(p), ir_sub(lost, adjoint(moved))))), NULL,
                 NULL);
}

/* PyTorch's relative tolerance, where none is given. */
static double usual_tolerance(const value *a) {
    return ldexp((double)max_i64(row_count(a), column_count(a)), 1 - DTYPES[a->dtype].precision);
}

static value *tolerance(const value *a, arg given) {
    REQUIRE(!dtype_is_complex(RESULT_DTYPE(given)), FG_ERROR_DTYPE, "a tolerance cannot be complex");
    return ir_broadcast(ir_detach(ir_operand(given, dtype_of_parts(a->dtype))), batch_shape(a));
}

static value *pinv(op_args args) {
    value *a = get_tensor(args, "A");
    require_matrices(a, "A");
    value *absolute =
        tolerance(a, has_parameter(args, "atol") && is_given(args, "atol") ? get_arg(args, "atol") : ARG(0));
    arg given = get_arg(args, has_parameter(args, "rcond") ? "rcond" : "rtol");
    value *relative = given.kind != ARG_NONE
                          ? tolerance(a, given)
                          : ir_where(ir_gt(absolute, 0), 0, ir_like(absolute, usual_tolerance(a)));
    return CALL("pseudoinverse", a, absolute, relative, get_bool(args, "hermitian"));
}

/* Least squares. */

typedef enum driver { GELSY, GELS, GELSD, GELSS } driver;

static value *nothing(fg_dtype dtype) {
    return CALL("clone", ir_full(SHAPE(0), dtype, 0));
}

/* Every driver gives the shortest of the best solutions, so all use the pseudoinverse. They differ in which
 * of the other results they leave empty. PyTorch also leaves out the residuals if a matrix lacks full rank;
 * here a shape cannot depend on data, so that fails the call. */
static values least_squares(op_args args) {
    value *a = get_tensor(args, "A"), *b = get_tensor(args, "B");
    require_matrices(a, "A");
    require_rank(b, "B", a->shape.rank - 1, a->shape.rank);
    driver how =
        is_given(args, "driver") ? (driver)get_choice(args, "driver", "gelsy, gels, gelsd, gelss") : GELSY;
    bool is_vector = b->shape.rank < a->shape.rank,
         has_residuals = how != GELSY && row_count(a) > column_count(a);
    b = is_vector ? as_column(b) : b;
    double rcond = is_given(args, "rcond") ? get_float(args, "rcond") : usual_tolerance(a);
    rcond = how == GELS ? 0 : rcond < 0 ? ldexp(1, -DTYPES[a->dtype].precision) : rcond;
    value *x = times(CALL("linalg_pinv", a, rcond), b);

    fg_dtype real = dtype_of_parts(a->dtype);
    value *sizes = CALL("linalg_svdvals", CALL("detach", a));
    value *rank = CALL("sum", counted_values(sizes, tolerance(a, ARG(0)), tolerance(a, ARG(rcond))), -1);
    if (how == GELS || has_residuals)
        ir_ensure(ir_eq(rank, shorter_side(a)), FG_ERROR_LINALG,
                  "the matrix lacks full rank; use driver=\"gelsy\"");
    value *errors = has_residuals ? ir_sub(times(a, x), b) : NULL;
    value *residuals = errors ? CALL("sum", ir_parts(ir_mul(errors, ir_conj(errors))).real, -2)
                              : CALL("tie", nothing(real), TUPLE(a, b));
    shape batch = batch_shape(x);
    return TUPLE(is_vector ? CALL("clone", ir_squeeze(x, x->shape.rank - 1)) : x, residuals,
                 how == GELS ? nothing(FG_I64) : CALL("clone", ir_broadcast(rank, batch)),
                 how < GELSD
                     ? nothing(real)
                     : CALL("clone", ir_broadcast(sizes, shape_joined(batch, SHAPE(shorter_side(a))))));
}

/* The exponential. */

/* Taylor's series, for a norm of at most 1, as a polynomial in x^4 whose coefficients are cubics in x. */
static value *exponential_series(value *x, int cubics) {
    value *powers[5] = {unit_matrices(x, row_count(x), row_count(x)), x}, *total = NULL;
    for (int i = 2; i < LENGTH(powers); i++)
        powers[i] = times(powers[i - 1], x);
    for (int term = 4 * cubics - 1; term >= 0; term--) {
        if (total && term % 4 == 3)
            total = times(total, powers[4]);
        total = ir_accumulate(total, ir_mul(powers[term % 4], 1 / tgamma(term + 1)));
    }
    return total;
}

/* exp(A) is exp(A / 2^s), squared s times. Each squaring doubles the error, so the work is in 64 bits. */
static value *matrix_exp(op_args args) {
    value *input = get_tensor(args, "A");
    require_square(input, "A");
    if (shape_count(input->shape) == 0 || row_count(input) == 1)
        return ir_exp(input);
    value *a = ir_convert(input, promote_dtypes(input->dtype, FG_F64));
    value *norm = CALL("amax", CALL("sum", ir_abs(a), -2, true), -1, true),
          *is_finite = CALL("isfinite", norm);
    value *halvings = ir_where(is_finite, CALL("ceil", CALL("log2", ir_maximum(norm, 1))), 0);
    value *small = ir_mul(a, ir_where(is_finite, CALL("exp2", ir_neg(halvings)), NAN));
    value *root = exponential_series(small, a->dtype == input->dtype ? 5 : 4);
    return ir_convert(call_routine("lapack_repeated_square", ir_convert(halvings, FG_I64), root, 0).at[0],
                      input->dtype);
}

/* The exponential of [[A, D], [0, A]] has that of A's change along D in its upper right block. */
static value *exponential_change(value *a, value *d) {
    int last = a->shape.rank - 1;
    int64_t n = row_count(a);
    value *top = ir_concat(TUPLE(a, d), last);
    value *both = CALL("linalg_matrix_exp", ir_concat(TUPLE(top, pad_dim(a, last, n, 0)), last - 1));
    return ir_narrow(first_rows(both, n), last, n, n);
}

static values matrix_exp_vjp(const node *n, value *const *cotangents, const bool *wanted) {
    return one(exponential_change(adjoint(operand_of(n, 0)), cotangents[0]));
}

static values matrix_exp_jvp(const node *n, value *const *tangents, const bool *wanted) {
    return one(exponential_change(operand_of(n, 0), tangents[0]));
}

static const op rows[] = {
    {"linalg_pinv", "A: Tensor, *, atol: Operand? = None, rtol: Operand? = None, hermitian: Bool = False",
     OP_COMPLEX, AUTOCAST_F32, .decompose = pinv},
    {"linalg_pinv", "A: Tensor, rcond: Operand, hermitian: Bool = False", OP_COMPLEX, AUTOCAST_F32,
     .decompose = pinv},
    {"linalg_lstsq", "A: Tensor, B: Tensor, rcond: Float? = None, *, driver: Str? = None",
     OP_SEE_THROUGH | OP_COMPLEX, AUTOCAST_F32, .decompose_tuple = least_squares},
    {"linalg_matrix_exp", "A: Tensor", OP_WIDEN | OP_COMPLEX, .decompose = matrix_exp, .vjp = matrix_exp_vjp,
     .jvp = matrix_exp_jvp, .batch = batch_unchanged},
    {"pseudoinverse", "A: Tensor, atol: Data, rtol: Data, hermitian: Bool", OP_COMPLEX | OP_INTERNAL,
     .decompose = pseudoinverse, .vjp = pseudoinverse_vjp, .jvp = pseudoinverse_jvp,
     .batch = batch_unchanged},
};

const op_group matrix_functions_ops = {"linalg", rows, LENGTH(rows)};
