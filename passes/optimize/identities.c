/* The identities that `simplify` applies. None may lose a nan, an infinity or a rounding, so x * 0 and x - x
 * stay as they are. Each makes progress, so that applying them to what they build ends. */
#include "passes/optimize/optimize.h"
#include "trace/schema.h"

#include <math.h>

enum { LONGEST_SEARCH = 64 }; /* nodes that one identity looks through, which keeps the pass linear */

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
static value *simple_power(value *x, double exponent) {
    if (exponent == 0 || exponent == 1)
        return exponent == 0 ? ir_like(x, 1) : x;
    if (exponent == 2 || exponent == 3)
        return ir_mul(simple_power(x, exponent - 1), x);
    if (exponent == 0.5)
        return ir_sqrt(x);
    if (exponent == -0.5 || exponent == -1 || exponent == -2)
        return ir_div(ir_like(x, 1), simple_power(x, -exponent));
    return NULL;
}

static value *simple_quotient(value *x, double divisor) {
    int exponent = 0;
    bool exact = fabs(frexp(divisor, &exponent)) == 0.5 && exponent > -100 && exponent < 100;
    return exact ? ir_mul(x, 1 / divisor) : NULL;
}

/* x + add_along(zeros, ...) is add_along(x, ...): an embedding's gradient joins a tied weight's in place. */
static value *simple_sum(value *x, const value *other) {
    const value *base = operand_of(other, PRIM_PUT_ADD);
    if (!base || !is_number(base, 0))
        return NULL;
    const arg *args = other->node->args;
    return ir_put(PRIM_PUT_ADD, x, (int)args[1].integer, args[2].tensor, args[3].tensor);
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

static value *simple_pointwise(const node *n) {
    value *made = n->results.at[0], *a = n->operands.at[0], *b = n->operands.at[n->operands.count > 1];
    element number;
    bool by_real = dtype_is_float(b->dtype) && constant_of(b, &number);
    switch (node_primitive(n)) {
    case PRIM_CONVERT:
        if (constant_of(a, &number))
            return filled(made, element_convert(number, a->dtype, made->dtype));
        return a->dtype == made->dtype ? a : NULL;
    case PRIM_WHERE: return constant_of(a, &number) ? n->operands.at[number.integer ? 1 : 2] : NULL;
    case PRIM_NEG: return by_real ? filled(made, (element){.real = -number.real}) : operand_of(a, PRIM_NEG);
    case PRIM_MUL: return is_number(b, 1) ? a : is_number(a, 1) ? b : NULL;
    case PRIM_DIV: return by_real ? simple_quotient(a, number.real) : NULL;
    case PRIM_POW: return by_real ? simple_power(a, number.real) : NULL;
    case PRIM_ADD: {
        value *joined = simple_sum(a, b);
        return joined ? joined : simple_sum(b, a);
    }
    default: return NULL;
    }
}

static value *part_of_concat(const node *concat, shape starts, shape sizes) {
    int dim = (int)concat->args[1].integer;
    int64_t start = 0;
    for (int i = 0; i < concat->operands.count && i < LONGEST_SEARCH; i++) {
        value *part = concat->operands.at[i];
        if (start == starts.at[dim] && shape_equal(part->shape, sizes))
            return part;
        start += part->shape.at[dim];
    }
    return NULL;
}

static value *simple_slice(const node *n) {
    value *x = n->operands.at[0];
    shape starts = arg_shape(n->args[1]), sizes = arg_shape(n->args[2]), steps = arg_shape(n->args[3]);
    bool unit_steps = shape_equal(steps, shape_filled(steps.rank, 1));
    if (unit_steps && shape_equal(sizes, x->shape))
        return x;
    if (unit_steps && node_primitive(x->node) == PRIM_CONCAT)
        return part_of_concat(x->node, starts, sizes);
    if (node_primitive(x->node) != PRIM_PLACE)
        return NULL;
    const arg *placed = x->node->args;
    bool same_region = shape_equal(placed[1].tensor->shape, sizes) &&
                       shape_equal(arg_shape(placed[2]), starts) && shape_equal(arg_shape(placed[3]), steps);
    return same_region ? placed[1].tensor : NULL;
}

static value *simple_view(const node *n) {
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
        shape order = arg_shape(n->args[1]);
        if (inner)
            return ir_permute(inner, shape_permuted(arg_shape(x->node->args[1]), order));
        return shape_equal(order, shape_range(order.rank)) ? x : NULL;
    }
    case PRIM_SLICE: return simple_slice(n);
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
        return simple_view(n);
    if (primitive_is_pointwise(p)) {
        value *simpler = simple_pointwise(n);
        return simpler ? simpler : before_broadcast(n);
    }
    if (primitive_is_reduction(p) && shape_count(n->operands.at[0]->shape) == shape_count(made->shape))
        return ir_reshape(n->operands.at[0], made->shape);
    if (p == PRIM_CONCAT && n->operands.count == 1)
        return n->operands.at[0];
    if (p == PRIM_PLACE && shape_equal(n->operands.at[1]->shape, made->shape) &&
        shape_equal(arg_shape(n->args[3]), shape_filled(made->shape.rank, 1)))
        return n->operands.at[1];
    return NULL;
}
