/* The identities that `simplify` applies. None may lose a nan, an infinity or a rounding, so x * 0 and x - x
 * stay as they are. Each removes an op, makes one cheaper, or moves it onto fewer elements, and none does the
 * reverse. So applying them to what they build comes to an end.
 *
 * The functions here give something that equals their node, or NULL. */
#include "passes/optimize/optimize.h"
#include "trace/arguments.h"

#include <math.h>

enum { LONGEST_SEARCH = 64 }; /* nodes that one identity looks through, which keeps the pass linear */

/* The first operand of what made `x`, if that is a `p`; or NULL. */
static value *operand_of(const value *x, primitive p) {
    return node_primitive(x->node) == p ? x->node->operands.at[0] : NULL;
}

static bool is_number(const value *x, double number) {
    element known;
    return constant_of(x, &known) &&
           (dtype_is_float(x->dtype) ? known.real : (double)known.integer) == number;
}

static value *filled(const value *like, element number) {
    return ir_broadcast(ir_constant(number, like->dtype), like->shape);
}

/* Whether `x` has the one form that `filled` builds. */
static bool is_plain_constant(const value *x) {
    const value *unit = operand_of(x, PRIM_BROADCAST) ? operand_of(x, PRIM_BROADCAST) : x;
    const value *scalar = operand_of(unit, PRIM_RESHAPE) ? operand_of(unit, PRIM_RESHAPE) : unit;
    return node_primitive(scalar->node) == PRIM_CONSTANT;
}

/* The same special cases as PyTorch's, whose results differ from pow's at -inf and -0. */
static value *simpler_power(value *x, double exponent) {
    if (exponent == 0 || exponent == 1)
        return exponent == 0 ? ir_like(x, 1) : x;
    if (exponent == 2 || exponent == 3)
        return ir_mul(simpler_power(x, exponent - 1), x);
    if (exponent == 0.5)
        return ir_sqrt(x);
    if (exponent == -0.5 || exponent == -1 || exponent == -2)
        return ir_div(ir_like(x, 1), simpler_power(x, -exponent));
    return NULL;
}

/* The reciprocal of a power of two is exact, unless it is near the ends of the range of an f32. */
static value *simpler_quotient(value *x, double divisor) {
    int exponent = 0;
    bool exact = fabs(frexp(divisor, &exponent)) == 0.5 && exponent > -100 && exponent < 100;
    return exact ? ir_mul(x, 1 / divisor) : NULL;
}

/* x + add_along(zeros, ...) is add_along(x, ...): an embedding's gradient joins a tied weight's in place. */
static value *simpler_sum(value *x, const value *other) {
    const value *base = operand_of(other, PRIM_PUT_ADD);
    if (!base || !is_number(base, 0))
        return NULL;
    const node *put = other->node;
    return ir_put(PRIM_PUT_ADD, x, (int)get_int(put, "dim"), get_tensor(put, "index"), get_tensor(put, "x"));
}

/* Pointwise work on broadcasts is done before the broadcast. */
static value *before_broadcast(const node *n) {
    shape sizes = n->results.at[0]->shape, least = shape_filled(sizes.rank, 1);
    EACH (operand, n->operands) {
        const value *small = operand_of(*operand, PRIM_BROADCAST);
        if (!small)
            return NULL;
        least = broadcast_shapes(least, small->shape);
    }
    if (shape_equal(least, sizes))
        return NULL;
    arg *args = COPY(arg, n->args, op_schema(n->op).count);
    for (int i = 0; i < n->operands.count; i++)
        args[i] = arg_tensor(ir_broadcast(operand_of(args[i].tensor, PRIM_BROADCAST), least));
    return ir_broadcast(apply(n->op, args).at[0], sizes);
}

static value *simpler_pointwise(const node *n) {
    value *made = n->results.at[0], *a = n->operands.at[0], *b = n->operands.at[n->operands.count > 1];
    element number;
    bool b_is_number = dtype_is_float(b->dtype) && constant_of(b, &number);
    switch (node_primitive(n)) {
    case PRIM_CONVERT:
        if (constant_of(a, &number))
            return filled(made, element_convert(number, a->dtype, made->dtype));
        return a->dtype == made->dtype ? a : NULL;
    case PRIM_WHERE: return constant_of(a, &number) ? n->operands.at[number.integer ? 1 : 2] : NULL;
    case PRIM_NEG:
        return b_is_number ? filled(made, (element){.real = -number.real}) : operand_of(a, PRIM_NEG);
    case PRIM_MUL: return is_number(b, 1) ? a : is_number(a, 1) ? b : NULL;
    case PRIM_DIV: return b_is_number ? simpler_quotient(a, number.real) : NULL;
    case PRIM_POW: return b_is_number ? simpler_power(a, number.real) : NULL;
    case PRIM_ADD: {
        value *joined = simpler_sum(a, b);
        return joined ? joined : simpler_sum(b, a);
    }
    default: return NULL;
    }
}

/* The operand of the concatenation that this slice is exactly, or NULL. */
static value *part_of_concat(const node *concat, shape starts, shape sizes) {
    int dim = (int)get_int(concat, "dim");
    int64_t start = 0;
    for (int i = 0; i < concat->operands.count && i < LONGEST_SEARCH; i++) {
        value *part = concat->operands.at[i];
        if (start == starts.at[dim] && shape_equal(part->shape, sizes))
            return part;
        start += part->shape.at[dim];
    }
    return NULL;
}

/* A slice may be all of its operand, or just what a concatenation or a `place` has put there. */
static value *simpler_slice(const node *n) {
    value *x = n->operands.at[0];
    shape starts = get_ints(n, "starts"), sizes = get_ints(n, "sizes"), steps = get_ints(n, "steps");
    bool unit_steps = shape_equal(steps, shape_filled(steps.rank, 1));
    if (unit_steps && shape_equal(sizes, x->shape))
        return x;
    if (unit_steps && node_primitive(x->node) == PRIM_CONCAT)
        return part_of_concat(x->node, starts, sizes);
    if (node_primitive(x->node) != PRIM_PLACE)
        return NULL;
    value *placed = get_tensor(x->node, "x");
    bool same_region = shape_equal(placed->shape, sizes) &&
                       shape_equal(get_ints(x->node, "starts"), starts) &&
                       shape_equal(get_ints(x->node, "steps"), steps);
    return same_region ? placed : NULL;
}

/* A view that changes nothing goes, and two of one kind become one. */
static value *simpler_view(const node *n) {
    value *made = n->results.at[0], *x = n->operands.at[0], *inner = operand_of(x, node_primitive(n));
    element number;
    if (constant_of(made, &number) && !is_plain_constant(made))
        return filled(made, number);
    switch (node_primitive(n)) {
    case PRIM_RESHAPE:
        return shape_equal(x->shape, made->shape) ? x : inner ? ir_reshape(inner, made->shape) : NULL;
    case PRIM_BROADCAST:
        return shape_equal(x->shape, made->shape) ? x : inner ? ir_broadcast(inner, made->shape) : NULL;
    case PRIM_PERMUTE: {
        shape order = get_ints(n, "order");
        if (inner)
            return ir_permute(inner, shape_permuted(get_ints(x->node, "order"), order));
        return shape_equal(order, shape_range(order.rank)) ? x : NULL;
    }
    case PRIM_SLICE: return simpler_slice(n);
    default: return NULL;
    }
}

/* What an op gives when an operand has no elements though its result has some. */
static value *from_empty(const node *n) {
    primitive p = node_primitive(n);
    value *made = n->results.at[0];
    if (primitive_is_reduction(p))
        return filled(made, reduction_identity(p, made->dtype));
    if (p == PRIM_CONTRACT || p == PRIM_FOLD || p == PRIM_TAKE)
        return ir_like(made, 0);
    return p == PRIM_PLACE || primitive_is_put(p) ? n->operands.at[0] : NULL;
}

value *find_identity(const node *n) {
    primitive p = node_primitive(n);
    if (n->results.count != 1 || p == PRIM_ROUTINE)
        return NULL;
    value *made = n->results.at[0];
    if (shape_count(made->shape) == 0)
        return is_plain_constant(made) ? NULL : filled(made, (element){0});
    EACH (operand, n->operands)
        if (shape_count((*operand)->shape) == 0)
            return from_empty(n);

    if (primitive_is_view(p))
        return simpler_view(n);
    if (primitive_is_pointwise(p)) {
        value *simpler = simpler_pointwise(n);
        return simpler ? simpler : before_broadcast(n);
    }
    if (primitive_is_reduction(p) && shape_count(n->operands.at[0]->shape) == shape_count(made->shape))
        return ir_reshape(n->operands.at[0], made->shape);
    if (p == PRIM_CONCAT && n->operands.count == 1)
        return n->operands.at[0];
    if (p == PRIM_PLACE && shape_equal(n->operands.at[1]->shape, made->shape) &&
        shape_equal(get_ints(n, "steps"), shape_filled(made->shape.rank, 1)))
        return n->operands.at[1];
    return NULL;
}
