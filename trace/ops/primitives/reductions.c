/* The primitives that combine many elements: reductions, scans and the contraction.
 *
 * The rules of products never divide by a factor, so they hold at zeros, to any order. */
#include "trace/ops/primitives/reductions.h"
#include "trace/ops/complex/forms.h"

#include "trace/ops/rules.h"

#include <string.h>

static values infer_reduction(op_args args) {
    const value *x = get_tensor(args, "x");
    shape dims = get_ints(args, "dims"), sizes = x->shape;
    for (int i = dims.rank - 1; i >= 0; i--) {
        REQUIRE(i == 0 || dims.at[i - 1] < dims.at[i], FG_ERROR_SHAPE, "the dims %s must ascend",
                shape_text(dims));
        sizes = shape_without(sizes, checked_dim(arg_int(dims.at[i]), x));
    }
    return one(value_new(x->dtype, sizes));
}

static value *spread(const node *reduction, value *reduced) {
    return ir_unreduce(reduced, get_ints(reduction, "dims"), operand_of(reduction, 0)->shape);
}

static value *summed(const node *reduction, value *x) {
    return ir_reduce(PRIM_REDUCE_SUM, x, get_ints(reduction, "dims"));
}

static values sum_vjp(const node *n, value *const *cotangents, const bool *wanted) {
    return one(spread(n, cotangents[0]));
}

/* 1 where an element equals the extreme, and 0 elsewhere. Ties share the derivative evenly. */
static value *winners(const node *n) {
    value *x = operand_of(n, 0);
    return ir_convert(ir_eq(x, spread(n, result_of(n))), x->dtype);
}

static values extreme_vjp(const node *n, value *const *cotangents, const bool *wanted) {
    value *mask = winners(n);
    return one(ir_mul(spread(n, ir_div(cotangents[0], summed(n, mask))), mask));
}

static values extreme_jvp(const node *n, value *const *tangents, const bool *wanted) {
    value *mask = winners(n);
    return one(ir_div(summed(n, ir_mul(tangents[0], mask)), summed(n, mask)));
}

/* Moves elements `distance` places on along `dim`, or back if it is negative, and fills the gap. */
static value *shifted(value *x, int dim, int64_t distance, int fill) {
    shape none = shape_filled(x->shape.rank, 0);
    return ir_pad(x, shape_with(none, dim, distance), shape_with(none, dim, -distance), arg_int(fill));
}

static value *product_before(value *x, int dim) {
    return shifted(ir_scan(PRIM_SCAN_PROD, x, dim), dim, 1, 1);
}

/* For each element, the product of the others that are reduced with it. */
static value *product_of_others(const node *n) {
    value *x = operand_of(n, 0);
    shape dims = get_ints(n, "dims"), order = shape_range(x->shape.rank);
    int64_t length = shape_count(shape_permuted(x->shape, dims));
    for (int i = dims.rank - 1; i >= 0; i--)
        order = shape_without(order, (int)dims.at[i]);
    int last = order.rank;
    order = shape_joined(order, dims);

    value *gathered = ir_permute(x, order);
    value *rows = ir_reshape(gathered, shape_inserted(result_of(n)->shape, last, length));
    value *others =
        ir_mul(product_before(rows, last), ir_flip(product_before(ir_flip(rows, last), last), last));
    return ir_permute(ir_reshape(others, gathered->shape), shape_inverse(order));
}

static values prod_vjp(const node *n, value *const *cotangents, const bool *wanted) {
    return one(ir_mul(spread(n, cotangents[0]), product_of_others(n)));
}

static values prod_jvp(const node *n, value *const *tangents, const bool *wanted) {
    return one(summed(n, ir_mul(tangents[0], product_of_others(n))));
}

static values infer_scan(op_args args) {
    checked_dim(get_arg(args, "dim"), get_tensor(args, "x"));
    return infer_like_first(args);
}

static values scan_sum_vjp(const node *n, value *const *cotangents, const bool *wanted) {
    int dim = (int)get_int(n, "dim");
    return one(ir_flip(ir_scan(PRIM_SCAN_SUM, ir_flip(cotangents[0], dim), dim), dim));
}

/* Each round doubles how far back the terms and the factors reach. */
value *linear_recurrence(value *terms, value *factors, int dim, int direction) {
    int64_t length = size_fixed(terms->shape.at[dim]);
    for (int64_t reach = 1; reach < length; reach *= 2) {
        int64_t first = direction > 0 ? reach : 0, count = length - reach;
        value *near = ir_narrow(factors, dim, first, count);
        shape starts = shape_with(shape_filled(terms->shape.rank, 0), dim, first);
        shape steps = shape_filled(terms->shape.rank, 1);
        value *carried = ir_mul(near, ir_narrow(terms, dim, reach - first, count));
        terms = ir_place(terms, ir_add(ir_narrow(terms, dim, first, count), carried), starts, steps);
        factors =
            ir_place(factors, ir_mul(near, ir_narrow(factors, dim, reach - first, count)), starts, steps);
    }
    return terms;
}

static values scan_prod_vjp(const node *n, value *const *cotangents, const bool *wanted) {
    int dim = (int)get_int(n, "dim");
    value *next_factors = shifted(operand_of(n, 0), dim, -1, 1);
    return one(
        ir_mul(shifted(result_of(n), dim, 1, 1), linear_recurrence(cotangents[0], next_factors, dim, -1)));
}

static values scan_prod_jvp(const node *n, value *const *tangents, const bool *wanted) {
    int dim = (int)get_int(n, "dim");
    return one(
        linear_recurrence(ir_mul(shifted(result_of(n), dim, 1, 1), tangents[0]), operand_of(n, 0), dim, 1));
}

/* The latest element that equals the running extreme has all of its derivative. */
static value *holders(const node *scan) {
    return record_holders(operand_of(scan, 0), result_of(scan), (int)get_int(scan, "dim"));
}

static values scan_extreme_vjp(const node *n, value *const *cotangents, const bool *wanted) {
    return one(
        ir_put(PRIM_PUT_ADD, ir_like(cotangents[0], 0), (int)get_int(n, "dim"), holders(n), cotangents[0]));
}

static values scan_extreme_jvp(const node *n, value *const *tangents, const bool *wanted) {
    return one(ir_take(tangents[0], (int)get_int(n, "dim"), holders(n)));
}

value *record_holders(value *x, value *running, int dim) {
    value *is_record = ir_or(ir_eq(x, running), ir_isnan(x));
    return ir_scan(PRIM_SCAN_MAX, ir_where(is_record, ir_iota(x->shape, dim, FG_I64), 0), dim);
}

static void check_letters(const equation *e, const char *whole) {
    for (int i = 0; i < 3; i++)
        for (const char *letter = e->term[i]; *letter; letter++)
            REQUIRE(!strchr(letter + 1, *letter) &&
                        (strchr(e->term[(i + 1) % 3], *letter) || strchr(e->term[(i + 2) % 3], *letter)),
                    FG_ERROR_ARGUMENT, "in \"%s\", '%c' must be in two terms or three, once in each", whole,
                    *letter);
}

static values infer_contract(op_args args) {
    const value *a = get_tensor(args, "a"), *b = get_tensor(args, "b");
    equation e = equation_of(&(node){.op = args.op, .args = args.at});
    check_letters(&e, get_string(args, "equation"));

    int64_t size_of['z' + 1] = {0};
    bool fits = (int)strlen(e.term[0]) == a->shape.rank && (int)strlen(e.term[1]) == b->shape.rank;
    for (int i = 0; fits && i < a->shape.rank; i++)
        size_of[(int)e.term[0][i]] = a->shape.at[i];
    for (int i = 0; fits && i < b->shape.rank; i++) {
        int64_t *size = &size_of[(int)e.term[1][i]];
        fits = !strchr(e.term[0], e.term[1][i]) || *size == b->shape.at[i];
        *size = b->shape.at[i];
    }
    REQUIRE(fits, FG_ERROR_SHAPE, "the shapes %s and %s do not fit \"%s\"", shape_text(a->shape),
            shape_text(b->shape), get_string(args, "equation"));

    shape sizes = {0};
    for (const char *letter = e.term[2]; *letter; letter++)
        shape_push(&sizes, size_of[(int)*letter]);
    return one(value_new(a->dtype, sizes));
}

static values contract_vjp(const node *n, value *const *cotangents, const bool *wanted) {
    equation e = equation_of(n);
    values made = no_values(2);
    for (int own = 0, other = 1; own < 2; own++, other--)
        if (wanted[own])
            made.at[own] = ir_contract(cotangents[0], operand_of(n, other),
                                       format("%s,%s->%s", e.term[2], e.term[other], e.term[own]));
    return made;
}

static values contract_jvp(const node *n, value *const *tangents, const bool *wanted) {
    const char *terms = get_string(n, "equation");
    value *by_a = tangents[0] ? ir_contract(tangents[0], operand_of(n, 1), terms) : NULL;
    value *by_b = tangents[1] ? ir_contract(operand_of(n, 0), tangents[1], terms) : NULL;
    return one(ir_accumulate(by_a, by_b));
}

static values contract_batch(const node *n, op_args args) {
    equation e = equation_of(n);
    char letter = 'Z'; // at most 1.5 * MAX_RANK letters are taken
    while (strchr(get_string(args, "equation"), letter))
        letter--;
    const char *terms = format("%c%s,%c%s->%c%s", letter, e.term[0], letter, e.term[1], letter, e.term[2]);
    return one(ir_contract(get_tensor(args, "a"), get_tensor(args, "b"), terms));
}

enum { COMBINES = OP_WIDEN | OP_INTERNAL };

static const op rows[] = {
    {"reduce_sum", "x: Tensor, dims: Ints", COMBINES | OP_LINEAR | OP_COMPLEX, .primitive = PRIM_REDUCE_SUM,
     .infer = infer_reduction, .vjp = sum_vjp, .batch = batch_shifting_dims},
    {"reduce_prod", "x: Tensor, dims: Ints", COMBINES, .primitive = PRIM_REDUCE_PROD,
     .infer = infer_reduction, .vjp = prod_vjp, .jvp = prod_jvp, .batch = batch_shifting_dims,
     .of_complex = complex_reduce_prod},
    {"reduce_max", "x: Tensor, dims: Ints", COMBINES, .primitive = PRIM_REDUCE_MAX, .infer = infer_reduction,
     .vjp = extreme_vjp, .jvp = extreme_jvp, .batch = batch_shifting_dims},
    {"reduce_min", "x: Tensor, dims: Ints", COMBINES, .primitive = PRIM_REDUCE_MIN, .infer = infer_reduction,
     .vjp = extreme_vjp, .jvp = extreme_jvp, .batch = batch_shifting_dims},
    {"scan_sum", "x: Tensor, dim: Int", COMBINES | OP_LINEAR | OP_COMPLEX, .primitive = PRIM_SCAN_SUM,
     .infer = infer_scan, .vjp = scan_sum_vjp, .batch = batch_shifting_dims},
    {"scan_prod", "x: Tensor, dim: Int", COMBINES, .primitive = PRIM_SCAN_PROD, .infer = infer_scan,
     .vjp = scan_prod_vjp, .jvp = scan_prod_jvp, .batch = batch_shifting_dims,
     .of_complex = complex_scan_prod},
    {"scan_max", "x: Tensor, dim: Int", COMBINES, .primitive = PRIM_SCAN_MAX, .infer = infer_scan,
     .vjp = scan_extreme_vjp, .jvp = scan_extreme_jvp, .batch = batch_shifting_dims},
    {"scan_min", "x: Tensor, dim: Int", COMBINES, .primitive = PRIM_SCAN_MIN, .infer = infer_scan,
     .vjp = scan_extreme_vjp, .jvp = scan_extreme_jvp, .batch = batch_shifting_dims},
    {"contract", "a: Tensor, b: Tensor, equation: Str", COMBINES | OP_PROMOTE, .primitive = PRIM_CONTRACT,
     .infer = infer_contract, .vjp = contract_vjp, .jvp = contract_jvp, .batch = contract_batch,
     .of_complex = complex_contract},
};

const op_group reduction_primitive_ops = {"primitives", rows, LENGTH(rows), .takes_named_sizes = true};
