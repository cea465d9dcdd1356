#include "trace/quantization.h"

#include "trace/arguments.h"
#include "trace/build.h"

static bool has_quantized_port(const trace *t) {
    bool found = false;
    EACH (input, t->parameters)
        found |= input->scheme != NULL;
    EACH (returned, t->results)
        found |= returned->scheme != NULL;
    return found;
}

/* Grafts and the like stand between a quantized value and its `unpack`, and have it as their first operand.
 */
static value *bytes_of(const value *quantized) {
    while (quantized->node && !node_unpacks(quantized->node))
        quantized = quantized->node->operands.at[0];
    REQUIRE(quantized->node, FG_ERROR_INTERNAL, "a quantized result has no packed bytes");
    return quantized->node->operands.at[0];
}

/* The rows at `index`, an i64[count, 1], of the matrix of bytes at `start`; flattened. */
static value *take_byte_rows(value *bytes, int64_t start, int64_t rows, int64_t width, value *index) {
    value *matrix = ir_reshape(ir_narrow(bytes, 0, start, rows * width), SHAPE(rows, width));
    int64_t count = index->shape.at[0];
    return ir_reshape(ir_take(matrix, 0, ir_broadcast(index, SHAPE(count, width))), SHAPE(count * width));
}

/* Rows of a quantized matrix are a quantized matrix, so an embedding decodes only what it looks up. */
static value *unpack_rows(value *bytes, const scheme *how, const value *table, value *index) {
    packing layout = packing_of(how, &table->shape);
    int64_t rows = table->shape.at[0], rest = how->block ? layout.tensor_scale_at : layout.scales_at;
    value *codes = take_byte_rows(bytes, 0, rows, layout.scales_at / rows, index);
    value *scales = take_byte_rows(bytes, layout.scales_at, rows, (rest - layout.scales_at) / rows, index);
    value *taken = ir_concat(TUPLE(codes, scales, ir_narrow(bytes, 0, rest, layout.bytes - rest)), 0);
    return ir_unpack(taken, how, SHAPE(index->shape.at[0], table->shape.at[1]), table->dtype);
}

/* The quantized parameter of which `n` takes whole rows, or NULL. */
static const parameter *looked_up(const trace *source, const node *n) {
    if (node_primitive(n) != PRIM_TAKE || get_int(n, "dim") != 0)
        return NULL;
    const value *table = n->operands.at[0], *index = n->operands.at[1];
    if (table->node || table->shape.rank != 2 || !shape_count(table->shape) || !shape_count(index->shape) ||
        node_primitive(index->node) != PRIM_BROADCAST ||
        !shape_equal(index->node->operands.at[0]->shape, SHAPE(index->shape.at[0], 1)))
        return NULL;
    EACH (input, source->parameters)
        if (input->value == table && input->scheme)
            return input;
    return NULL;
}

static void expose_node(rewrite *r, const node *n) {
    const parameter *table = looked_up(r->source, n);
    if (!table) {
        rewrite_node(r, n);
        return;
    }
    rewrite_enter(n);
    value *index = r->map[n->operands.at[1]->node->operands.at[0]->id];
    value *rows = unpack_rows(bytes_of(r->map[table->value->id]), table->scheme, table->value,
                              ir_pad_to_room(index, SHAPE(0), ARG(0)));
    rewrite_bind(r, n, one(ir_corner(rows, n->results.at[0]->shape)));
}

const trace *expose_packed_bytes(const trace *source) {
    if (!has_quantized_port(source))
        return source;
    rewrite r = rewrite_begin(source, KEEP_RULES);
    EACH (input, current_trace->parameters) {
        if (!input->scheme)
            continue;
        value *bytes = input->value, typed = *bytes;
        bytes->dtype = FG_U8;
        bytes->shape = SHAPE(packing_of(input->scheme, &typed.shape).bytes);
        r.map[source->parameters.at[input - current_trace->parameters.at].value->id] =
            ir_unpack(bytes, input->scheme, typed.shape, typed.dtype);
        *input = (parameter){bytes, SHAPE(1), .is_leaf = true, .same_as = input->same_as};
    }
    EACH (n, source->nodes)
        expose_node(&r, *n);
    trace *exposed = rewrite_end(&r);
    for (int i = 0; i < source->parameters.count; i++)
        if (source->parameters.at[i].scheme && source->parameters.at[i].final)
            exposed->parameters.at[i].final = bytes_of(exposed->parameters.at[i].final);
    EACH (returned, exposed->results)
        if (returned->scheme)
            *returned = (result){bytes_of(returned->value), SHAPE(1)};
    return exposed;
}
