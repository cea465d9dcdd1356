/* Every ONNX op that is supported. docs/onnx.md lists those that are not. */
#include "frontend/onnx/call.h"

extern const onnx_op_group onnx_attention, onnx_control, onnx_convolutions, onnx_elementwise, onnx_indexing,
    onnx_linalg, onnx_losses, onnx_norms, onnx_pools, onnx_quantization, onnx_random, onnx_recurrent,
    onnx_reductions, onnx_resizing, onnx_sampling, onnx_sequences, onnx_shapes, onnx_signals, onnx_slicing,
    onnx_sources;

static const onnx_op_group *const groups[] = {
    &onnx_elementwise,  &onnx_shapes,    &onnx_sources,      &onnx_slicing,   &onnx_indexing,
    &onnx_reductions,   &onnx_linalg,    &onnx_convolutions, &onnx_pools,     &onnx_norms,
    &onnx_attention,    &onnx_recurrent, &onnx_losses,       &onnx_resizing,  &onnx_sampling,
    &onnx_quantization, &onnx_random,    &onnx_control,      &onnx_sequences, &onnx_signals,
};

bool is_standard_domain(const char *domain) {
    return !*or_empty(domain) || strcmp(domain, "ai.onnx") == 0;
}

const char *onnx_op_name(const node_message *n) {
    return is_standard_domain(n->domain) ? or_empty(n->op_type)
                                         : format("%s.%s", n->domain, or_empty(n->op_type));
}

const onnx_op *onnx_op_of(const node_message *n) {
    const char *name = onnx_op_name(n);
    for (int i = 0; i < LENGTH(groups); i++)
        for (const onnx_op *row = groups[i]->rows; row < groups[i]->rows + groups[i]->count; row++)
            if (strcmp(row->name, name) == 0)
                return row;
    return NULL;
}
