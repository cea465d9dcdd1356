/* Gives each reader of a large quantized tensor a decoding of its own. One that forward and backward shared
 * would be stored at full size for the whole step; one with a single reader fuses into it, a tile at a time.
 * A parameter that is cast to a wider dtype is treated alike. */
#include "passes/optimize/optimize.h"
#include "trace/schema.h"

enum { DEEPEST_DECODING = 64 }; /* more than any scheme's; it bounds the recursion */

typedef struct decoder {
    rewrite r;
    const node *reader;      /* the node that is being copied */
    value **copies;          /* by id: the value as it was last decoded again */
    const node **copied_for; /* by id: the reader for which that was */
} decoder;

/* Whether `n` decodes quantized codes, or widens a parameter of 16 bits. */
static bool decodes(const node *n) {
    const value *x = n->operands.at[0];
    if (node_primitive(n) == PRIM_CONVERT)
        return !x->node && dtype_is_half(x->dtype) &&
               dtype_size(n->results.at[0]->dtype) > dtype_size(x->dtype);
    return decoded_format(node_primitive(n)) != NULL;
}

/* Decoding starts from bytes that are stored. The only others on its way are nibbles shifted into place. */
static bool is_part_of_decoding(const value *x) {
    primitive p = node_primitive(x->node);
    if (!primitive_is_pointwise(p))
        return primitive_is_view(p) || p == PRIM_TAKE || p == PRIM_IOTA;
    const value *from = x->node->operands.at[0];
    while (node_primitive(from->node) == PRIM_RESHAPE)
        from = from->node->operands.at[0];
    return x->dtype != FG_U8 || node_primitive(from->node) == PRIM_SHIFT_RIGHT;
}

/* Applies once more the ops that lead from the stored bytes to `x`, for the present reader alone. */
static value *decode_again(decoder *d, const value *x, int depth) {
    if (!is_part_of_decoding(x) || depth == DEEPEST_DECODING)
        return d->r.map[x->id];
    if (d->copied_for[x->id] != d->reader) {
        arg *args = COPY(arg, x->node->args, op_schema(x->node->op).count);
        for (int i = 0; i < op_schema(x->node->op).count; i++)
            args[i].tensor = args[i].tensor ? decode_again(d, args[i].tensor, depth + 1) : NULL;
        d->copies[x->id] = apply(x->node->op, args).at[0];
        d->copied_for[x->id] = d->reader;
    }
    return d->copies[x->id];
}

/* By id: the large decoded values, and their views and casts. NULL if there are none. */
static const bool *find_decoded(const trace *source, const target *machine) {
    bool *decoded = NEW(bool, source->value_count), any = false;
    EACH (each, source->nodes) {
        const node *n = *each;
        primitive p = node_primitive(n);
        if (!primitive_is_view(p) && p != PRIM_CONVERT && !decoded_format(p))
            continue;
        const value *made = n->results.at[0];
        bool large = shape_count(made->shape) * dtype_size(made->dtype) > machine->l2_bytes / 2;
        decoded[made->id] = decoded[n->operands.at[0]->id] || (large && decodes(n));
        any |= decoded[made->id];
    }
    return any ? decoded : NULL;
}

const trace *decode_for_each_reader(const trace *source, const target *machine) {
    const bool *decoded = find_decoded(source, machine);
    if (!decoded)
        return source;
    decoder d = {rewrite_begin(source, KEEP_PRIMITIVES), .copies = NEW(value *, source->value_count),
                 .copied_for = NEW(const node *, source->value_count)};
    EACH (each, source->nodes) {
        const node *n = d.reader = *each;
        rewrite_enter(n);
        arg *args = rewrite_args(&d.r, n);
        bool reads = n->results.count && !decoded[n->results.at[0]->id];
        for (int i = 0; reads && i < op_schema(n->op).count; i++)
            if (n->args[i].tensor && decoded[n->args[i].tensor->id])
                args[i].tensor = decode_again(&d, n->args[i].tensor, 0);
        rewrite_bind(&d.r, n, apply(n->op, args));
    }
    return eliminate_dead_code(rewrite_end(&d.r));
}
