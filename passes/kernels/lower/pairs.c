/* Products of bf16 operands, for CPUs that multiply two pairs of them in each lane. Two neighbours along the
 * sum are packed into one i32, and from there on the product is like any other, of half the length. */
#include "passes/kernels/lower/body.h"
#include "passes/kernels/lower/stores.h"

#include <string.h>

/* A smaller product would not earn back the nests that pair its operands. */
enum { SHORTEST_SUM = 16, FEWEST_MULTIPLICATIONS = 1 << 15 };

enum { HALF_BITS = 16 };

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

static int add_on_i32(nest *n, primitive p, int x, int y) {
    return nest_add_apply(n, p, FG_I32, x, y, NONE);
}

static int add_integer(nest *n, int64_t number) {
    return nest_add_constant(n, FG_I32, (element){.integer = number});
}

/* A bf16 is the upper half of its f32, whose lower half is zero. So `second` is in place already, and `first`
 * is shifted down beside it. */
static int add_pair(nest *n, int first, int second) {
    int lower = add_on_i32(n, PRIM_REINTERPRET, first, NONE);
    lower = add_on_i32(n, PRIM_SHIFT_RIGHT, lower, add_integer(n, HALF_BITS));
    lower = add_on_i32(n, PRIM_BIT_AND, lower, add_integer(n, (1 << HALF_BITS) - 1));
    return add_on_i32(n, PRIM_ADD, lower, add_on_i32(n, PRIM_REINTERPRET, second, NONE));
}

/* For the `half` of each pair, 0 or 1, by the index of the pair. */
static cutoff cutoff_of_half(cutoff c, int dim, int half) {
    c.offset += half * c.steps.at[dim];
    c.steps.at[dim] *= 2;
    return c;
}

cutoffs cutoffs_of_pairs(cutoffs list, int dim) {
    cutoff *of_pairs = NEW(cutoff, list.count);
    for (int i = 0; i < list.count; i++)
        of_pairs[i] = cutoff_of_half(list.at[i], dim, 0);
    return (cutoffs){of_pairs, list.count};
}

static placement add_pairing_nest(lowerer *l, const value *x, int dim, cutoffs zeros) {
    shape order = order_of(x->shape, l->layouts[x->id]);
    shape sizes = shape_with(x->shape, dim, x->shape.at[dim] / 2);
    placement to = {buffer_new(l->program, BUFFER_SHARED, FG_I32, shape_count(sizes)), 0,
                    strides_in_order(sizes, order)};
    body_builder b = body_begin(l);
    body_add_loops(&b, sizes, order);

    shape dense = dense_strides(x->shape), every_other = shape_with(dense, dim, 2 * dense.at[dim]);
    int halves[2];
    do {
        for (int i = 0; i < 2; i++) {
            affine position = body_affine(&b, i * dense.at[dim], every_other.at);
            halves[i] = body_value(&b, x, &position);
        }
    } while (body_must_restart(&b));

    EACH (each, zeros) {
        cutoff second = cutoff_of_half(*each, dim, 1);
        halves[1] = body_zero_beyond(&b, &second, halves[1]);
    }
    nest_add_store(b.nest, PRIM_NONE, body_access(&b, to), NONE, add_pair(b.nest, halves[0], halves[1]));
    body_add_hints(&b, cutoffs_of_pairs(needed_of(l, x), dim));
    add_nest(l, b.nest);
    return as_written_so_far(l, to);
}

placement store_pairs(lowerer *l, const value *x, int dim, cutoffs zeros) {
    zeros = cutoffs_across(zeros, SHAPE(dim), x->shape); // any other holds both of a pair, or neither
    key words = {0};
    PUSH(words, x->id);
    PUSH(words, dim);
    EACH (each, zeros) {
        shape numbers = SHAPE(each->count->id, each->scale, each->offset);
        for (int i = 0; i < numbers.rank + x->shape.rank; i++)
            PUSH(words, i < numbers.rank ? numbers.at[i] : each->steps.at[i - numbers.rank]);
    }
    void **made = table_insert_key(&l->pairs, &words);
    if (!*made) {
        placement to = add_pairing_nest(l, x, dim, zeros);
        *made = COPY(placement, &to, 1);
    }
    return *(placement *)*made;
}
