#include "trace/quantization.h"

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
        rewrite_node(&r, *n);
    trace *exposed = rewrite_end(&r);
    for (int i = 0; i < source->parameters.count; i++)
        if (source->parameters.at[i].scheme && source->parameters.at[i].final)
            exposed->parameters.at[i].final = bytes_of(exposed->parameters.at[i].final);
    EACH (returned, exposed->results)
        if (returned->scheme)
            *returned = (result){bytes_of(returned->value), SHAPE(1)};
    return exposed;
}
