/* Lays out a weight once, before its loop, in the way that the body's product reads it: with the product's
 * columns last, and a large one in panels of columns. Each step would otherwise rearrange it for itself.
 *
 * That only takes a view of the weight, since a view that a loop captures is stored densely (pieces.c). */
#include "passes/kernels/tuning/products.h"
#include "passes/loops/builder.h"
#include "passes/loops/estimates.h"
#include "passes/loops/passes.h"
#include "trace/build.h"

#include <string.h>

enum { FEWEST_COLUMNS = 4 }; /* fewer would leave most of a vector empty, however they lay */

/* Storing such a view would take more memory than what it views. */
static bool repeats_elements(const value *x) {
    for (; primitive_is_view(node_primitive(x->node)); x = x->node->operands.at[0])
        if (shape_count(x->shape) > shape_count(x->node->operands.at[0]->shape))
            return true;
    return false;
}

/* The dim of that operand which the product's vectors run along, or -1 if they run along none of its own. */
static int find_columns(const node *product, int operand) {
    equation letters = equation_of(product);
    shape sizes = product->results.at[0]->shape;
    int last = sizes.rank - 1;
    while (last >= 0 && sizes.at[last] == 1)
        last--;
    if (last < 0 || sizes.at[last] < FEWEST_COLUMNS || strchr(letters.term[!operand], letters.term[2][last]))
        return -1;
    return (int)(strchr(letters.term[operand], letters.term[2][last]) - letters.term[operand]);
}

/* `stored` is made outside the loop, and unpacked in it. */
typedef struct packed_weight {
    int operand, columns;
    value *stored;
} packed_weight;

/* The rows may yet be shared among the cores. */
static int64_t panel_for(const node *product, int64_t columns, const target *machine) {
    const value *made = product->results.at[0];
    int64_t rows = shape_count(made->shape) / columns;
    int64_t for_share = widest_panel(ceil_div(rows, machine->cores), made->dtype, machine);
    return columns % for_share == 0 ? for_share : widest_panel(INT32_MAX, made->dtype, machine);
}

static value *pack(const node *product, value *weight, int columns, const target *machine) {
    int last = weight->shape.rank - 1;
    int64_t count = weight->shape.at[columns], panel = panel_for(product, count, machine);
    bool in_panels = count % panel == 0 && value_bytes(weight) > machine->l1_bytes;
    weight = ir_movedim(weight, columns, last);
    if (!in_panels || weight->shape.rank == MAX_RANK)
        return weight;
    return ir_movedim(
        ir_reshape(weight, shape_inserted(shape_with(weight->shape, last, panel), last, count / panel)), last,
        0);
}

static value *unpack(const packed_weight *packed, shape sizes) {
    value *weight = packed->stored;
    int last = sizes.rank - 1;
    if (weight->shape.rank > sizes.rank)
        weight = ir_reshape(ir_movedim(weight, 0, last), shape_inserted(shape_without(sizes, packed->columns),
                                                                        last, sizes.at[packed->columns]));
    return ir_movedim(weight, last, packed->columns);
}

static packed_weight pack_for(const loop_call *call, const node *n, const bool *is_invariant,
                              const target *machine) {
    for (int i = 0; node_primitive(n) == PRIM_CONTRACT && i < 2; i++) {
        const value *weight = n->operands.at[i];
        int columns = is_invariant[weight->id] && !repeats_elements(weight) ? find_columns(n, i) : -1;
        if (columns < 0)
            continue;
        return (packed_weight){i, columns, pack(n, made_outside(call, weight), columns, machine)};
    }
    return (packed_weight){0};
}

values pack_weights(loop_call call, const target *machine) {
    if (!loop_repeats(&call))
        return apply_loop(call);
    const bool *is_invariant = find_invariant(&call);
    packed_weight *packed = NEW(packed_weight, call.body->nodes.count);
    EACH (n, call.body->nodes)
        packed[(*n)->index] = pack_for(&call, *n, is_invariant, machine);

    rewrite r = map_captured(&call);
    loop_builder b = loop_begin_again(call, &r);
    EACH (each, call.body->nodes) {
        const node *n = *each;
        const packed_weight *weight = &packed[n->index];
        values operands = values_mapped(&r, n->operands);
        rewrite_enter(n);
        if (weight->stored)
            operands.at[weight->operand] = unpack(weight, operands.at[weight->operand]->shape);
        rewrite_bind(&r, n, apply(n->op, args_with_operands(n, operands.at)));
    }
    return loop_end(&b, values_mapped(&r, results_of(call.body)));
}
