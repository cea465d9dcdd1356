/* Products of bf16 operands, for CPUs that multiply two pairs of them in each lane. Two neighbours along the
 * sum are packed into one i32, and from there on the product is like any other, of half the length. */
#include "passes/kernels/body.h"

#include <string.h>

enum { SHORTEST_SUM = 16, FEWEST_MULTIPLICATIONS = 1 << 15, HALF_BITS = 16 };

/* Whether `x` is a cast from bf16, rearranged but not repeated. Quantized codes do not count: they decode
 * best in a row, not two by two. */
static bool is_widened_bf16(const value *x) {
    bool is_cast = false;
    for (;; x = x->node->operands.at[0]) {
        primitive p = node_primitive(x->node);
        if (p == PRIM_BROADCAST || p == PRIM_WINDOWS || decoded_format(p))
            return false;
        if (p == PRIM_CONVERT && !is_cast && x->node->operands.at[0]->dtype != FG_BF16)
            return false;
        if (p != PRIM_CONVERT && !primitive_is_view(p))
            return is_cast;
        is_cast |= p == PRIM_CONVERT;
    }
}

char paired_letter(const node *contraction, const target *machine) {
    const value *a = contraction->operands.at[0], *made = contraction->results.at[0];
    if (!machine->has_bf16_dot || made->dtype != FG_F32 || !is_widened_bf16(a) ||
        !is_widened_bf16(contraction->operands.at[1]))
        return 0;
    equation letters = equation_of(contraction);
    for (int dim = a->shape.rank - 1; dim >= 0; dim--) {
        int64_t size = a->shape.at[dim];
        if (!strchr(letters.term[2], letters.term[0][dim]) && size % 2 == 0 && size >= SHORTEST_SUM &&
            shape_count(made->shape) >= FEWEST_MULTIPLICATIONS / size)
            return letters.term[0][dim];
    }
    return 0;
}

static int add_integer_step(nest *n, primitive p, int x, int operand) {
    return nest_add_instruction(n, (instruction){OPCODE_APPLY, p, FG_I32, {x, operand, -1}, -1, {0}});
}

static int add_integer(nest *n, int64_t number) {
    return nest_add_instruction(
        n, (instruction){OPCODE_CONSTANT, PRIM_NONE, FG_I32, {-1, -1, -1}, -1, {.integer = number}});
}

/* A bf16 is the upper half of its f32, whose lower half is zero. */
static int add_pair(nest *n, int first, int second) {
    int lower = add_integer_step(n, PRIM_REINTERPRET, first, -1);
    lower = add_integer_step(n, PRIM_SHIFT_RIGHT, lower, add_integer(n, HALF_BITS));
    lower = add_integer_step(n, PRIM_BIT_AND, lower, add_integer(n, (1 << HALF_BITS) - 1));
    return add_integer_step(n, PRIM_ADD, lower, add_integer_step(n, PRIM_REINTERPRET, second, -1));
}

static placement add_pairing_nest(lowerer *l, const value *x, int dim) {
    shape order = order_of(x->shape, l->layouts[x->id]),
          sizes = shape_with(x->shape, dim, x->shape.at[dim] / 2);
    placement to = {buffer_new(l->program, BUFFER_SHARED, FG_I32, shape_count(sizes)), 0,
                    strides_in_order(sizes, order)};
    body_builder b = {l, .nest = NEW(nest, 1)};
    for (int i = 0; i < order.rank; i++)
        body_add_loop(&b, (int)order.at[i], sizes.at[order.at[i]], false);

    shape dense = dense_strides(x->shape), every_other = shape_with(dense, dim, 2 * dense.at[dim]);
    int halves[2];
    do {
        for (int i = 0; i < 2; i++) {
            affine position = body_affine(&b, i * dense.at[dim], every_other.at);
            halves[i] = body_value(&b, x, &position);
        }
    } while (body_must_restart(&b));

    int pair = add_pair(b.nest, halves[0], halves[1]);
    int written =
        nest_add_access(b.nest, &(access){to.buffer, body_affine(&b, 0, to.strides.at), .writes = true});
    PUSH(b.nest->body, (instruction){OPCODE_STORE, PRIM_NONE, FG_I32, {-1, pair, -1}, written, {0}});
    PUSH(l->program->nests, b.nest);
    return to;
}

placement store_pairs(lowerer *l, const value *x, int dim) {
    int words[] = {x->id, dim};
    void **made = table_insert(&l->pairs, words, sizeof words);
    if (!*made) {
        placement to = add_pairing_nest(l, x, dim);
        *made = COPY(placement, &to, 1);
    }
    return *(placement *)*made;
}
