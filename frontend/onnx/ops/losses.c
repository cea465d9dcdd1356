/* ONNX's two losses. */
#include "frontend/onnx/call.h"

/* With no `ignore_index`, no class is ignored. */
static value *loss_of(const onnx_call *c, value *log_probabilities) {
    return CALL("nll_loss", log_probabilities, ir_convert(input_at(c, 1), FG_I64), input_if_given(c, 2),
                KEYWORD(ignore_index, attribute_int(c, "ignore_index", INT64_MIN)),
                KEYWORD(reduction, attribute_string(c, "reduction", "mean")));
}

static value *negative_log_likelihood(const onnx_call *c) {
    return loss_of(c, input_at(c, 0));
}

static values cross_entropy(const onnx_call *c) {
    value *log_probabilities = CALL("log_softmax", input_at(c, 0), 1);
    return TUPLE(loss_of(c, log_probabilities), log_probabilities);
}

static const onnx_op rows[] = {
    {"NegativeLogLikelihoodLoss", "ignore_index reduction", .one = negative_log_likelihood,
     .statistics = PLACE(2)},
    {"SoftmaxCrossEntropyLoss", "ignore_index reduction", .several = cross_entropy, .statistics = PLACE(2)},
};

const onnx_op_group onnx_losses = {rows, LENGTH(rows)};
