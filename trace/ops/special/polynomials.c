/* Orthogonal polynomials, by their recurrences. The degree may be a tensor, and a negative one gives 0. As in
 * PyTorch, they have no derivatives. */
#include "trace/loop_builder.h"
#include "trace/ops/idioms.h"

/* The polynomials of degrees k - 1 and k. */
typedef struct neighbours {
    value *older, *newer;
} neighbours;

typedef struct family {
    const char *ending;   /* of the op's name */
    double slope, offset; /* of degree 1 */
    value *(*next)(value *x, value *k, neighbours p);
    bool overflows; /* PyTorch gives nan for a degree past which it mostly would */
} family;

static value *next_chebyshev(value *x, value *k, neighbours p) {
    return ir_sub(ir_mul(ir_add(x, x), p.newer), p.older);
}

static value *next_probabilists_hermite(value *x, value *k, neighbours p) {
    value *raised = ir_mul(x, p.newer);
    return ir_sub(raised, ir_mul(k, p.older));
}

static value *next_hermite(value *x, value *k, neighbours p) {
    return ir_mul(next_probabilists_hermite(x, k, p), 2);
}

static value *next_laguerre(value *x, value *k, neighbours p) {
    value *factor = ir_add(ir_add(k, k), ir_sub(1, x));
    return ir_div(next_probabilists_hermite(factor, k, p), ir_add(k, 1));
}

static value *next_legendre(value *x, value *k, neighbours p) {
    value *factor = ir_mul(ir_add(ir_add(k, k), 1), x);
    return ir_div(next_probabilists_hermite(factor, k, p), ir_add(k, 1));
}

static const family *family_of(const op *row) {
    static const family families[] = {
        {"_t", 1, 0, next_chebyshev},     {"_u", 2, 0, next_chebyshev},
        {"_v", 2, -1, next_chebyshev},    {"_w", 2, 1, next_chebyshev},
        {"_h", 2, 0, next_hermite, true}, {"_he", 1, 0, next_probabilists_hermite, true},
        {"_l", -1, 1, next_laguerre},     {"_p", 1, 0, next_legendre},
    };
    const family *found = families;
    while (strcmp(found->ending, strrchr(row->name, '_')) != 0)
        found++;
    return found;
}

/* Each element stops at its own degree, and the loop at the highest. */
static value *raised_in_loop(const family *f, value *x, value *degree, neighbours p) {
    value *steps = ir_sub(CALL("amax", pad_dim(ir_flatten(degree), 0, 0, 1)), 1);
    loop_builder loop =
        loop_begin((loop_call){LOOP_WHILE, TUPLE(ir_gt(steps, 0), ir_like(steps, 0), p.older, p.newer)});
    value *k = ir_add(loop.carries.at[1], 1);
    p = (neighbours){loop.carries.at[2], loop.carries.at[3]};
    value *next = ir_where(ir_lt(k, degree), f->next(x, ir_convert(k, x->dtype), p), p.newer);
    return loop_end(&loop, TUPLE(ir_lt(k, steps), k, p.newer, next)).at[3];
}

static value *polynomial(op_args args) {
    enum { MOST_UNROLLED = 32 };
    const family *f = family_of(args.op);
    value *x = CALL("detach", get_tensor(args, "x")), *n = get_tensor(args, "n");
    x = strstr(args.op->name, "shifted") ? ir_sub(ir_add(x, x), 1) : x;
    value *degree = ir_convert(n, FG_I64), *is_too_high = ir_gt(degree, !f->overflows        ? INT64_MAX
                                                                        : x->dtype == FG_F64 ? 512
                                                                                             : 128);
    neighbours p = {ir_like(x, 1), ir_add(ir_mul(x, f->slope), f->offset)};
    element known;
    if (constant_of(n, &known) && known.real <= MOST_UNROLLED) {
        for (int k = 1; k + 1 <= known.real; k++)
            p = (neighbours){p.newer, f->next(x, ir_like(x, k), p)};
    } else {
        p.newer = raised_in_loop(f, x, ir_where(is_too_high, 0, degree), p);
    }
    return ir_where(ir_lt(degree, 0), 0, ir_where(ir_eq(degree, 0), 1, ir_where(is_too_high, NAN, p.newer)));
}

#define POLYNOMIAL "x: Operand, n: Operand", REAL_FUNCTION | OP_SEE_THROUGH, .decompose = polynomial

static const op rows[] = {
    {"special_chebyshev_polynomial_t", POLYNOMIAL},
    {"special_chebyshev_polynomial_u", POLYNOMIAL},
    {"special_chebyshev_polynomial_v", POLYNOMIAL},
    {"special_chebyshev_polynomial_w", POLYNOMIAL},
    {"special_shifted_chebyshev_polynomial_t", POLYNOMIAL},
    {"special_shifted_chebyshev_polynomial_u", POLYNOMIAL},
    {"special_shifted_chebyshev_polynomial_v", POLYNOMIAL},
    {"special_shifted_chebyshev_polynomial_w", POLYNOMIAL},
    {"special_hermite_polynomial_h", POLYNOMIAL},
    {"special_hermite_polynomial_he", POLYNOMIAL},
    {"special_laguerre_polynomial_l", POLYNOMIAL},
    {"special_legendre_polynomial_p", POLYNOMIAL},
};

const op_group polynomials_ops = {"special", rows, LENGTH(rows), .takes_named_sizes = true};
