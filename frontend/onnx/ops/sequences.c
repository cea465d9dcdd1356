/* ONNX's sequences and optionals. Both exist only while a model is translated, so a sequence's length is a
 * constant. */
#include "frontend/onnx/call.h"

static item_list sequence_at(const onnx_call *c, int place) {
    const item_list *sequence = item_at(c, place).sequence;
    REQUIRE(sequence, FG_ERROR_ARGUMENT, "'%s' must be a sequence", c->node->input[place]);
    return *sequence;
}

static onnx_item as_sequence(item_list items) {
    return (onnx_item){.sequence = COPY(item_list, &items, 1)};
}

/* A place among `count`, which may count back from `length`. By default it is the last. */
static int position_at(const onnx_call *c, int place, int length, int count) {
    int64_t given = has_input(c, place) ? known_int(c, place) : count - 1,
            position = given < 0 ? given + length : given;
    REQUIRE(position >= 0 && position < count, FG_ERROR_INDEX,
            "the position %" PRId64 " is outside a sequence of %d", given, length);
    return (int)position;
}

static item_list construct(const onnx_call *c) {
    return one_item(as_sequence(c->inputs));
}

static item_list length(const onnx_call *c) {
    return one_item(known_scalar(FG_I64, sequence_at(c, 0).count));
}

static item_list element_at(const onnx_call *c) {
    item_list items = sequence_at(c, 0);
    return one_item(items.at[position_at(c, 1, items.count, items.count)]);
}

static item_list insert(const onnx_call *c) {
    item_list items = sequence_at(c, 0), longer = {0};
    int position = position_at(c, 2, items.count, items.count + 1);
    for (int i = 0; i <= items.count; i++)
        PUSH(longer, i == position ? item_at(c, 1) : items.at[i - (i > position)]);
    return one_item(as_sequence(longer));
}

static item_list erase(const onnx_call *c) {
    item_list items = sequence_at(c, 0), shorter = {0};
    int position = position_at(c, 1, items.count, items.count);
    for (int i = 0; i < items.count; i++)
        if (i != position)
            PUSH(shorter, items.at[i]);
    return one_item(as_sequence(shorter));
}

static values split_parts(const onnx_call *c, value *x, int dim) {
    if (!has_input(c, 1))
        return attribute_int(c, "keepdims", 1) ? CALL_TUPLE("split", x, 1, dim)
                                               : CALL_TUPLE("unbind", x, dim);
    const constant *given = known_input(c, 1);
    VECTOR(arg) lengths = {0};
    for (int64_t i = 0; i < shape_count(given->shape); i++)
        PUSH(lengths, ARG(constant_size(given, i)));
    return CALL_TUPLE("split", x, given->shape.rank ? arg_list(lengths.at, lengths.count) : lengths.at[0],
                      dim);
}

static item_list split(const onnx_call *c) {
    value *x = input_at(c, 0);
    return one_item(as_sequence(items_of(split_parts(c, x, attribute_axis(c, 0, x->shape.rank)))));
}

static item_list concat(const onnx_call *c) {
    return items_of(CALL_TUPLE(attribute_int(c, "new_axis", 0) ? "stack" : "cat",
                               tensors_of(sequence_at(c, 0)), required_int(c, "axis")));
}

/* The body gets an element of each input that is a sequence, and the whole of each that is not. */
static item_list map(const onnx_call *c) {
    const graph_message *body = attribute_graph(c, "body");
    item_list *columns = NEW(item_list, body->n_output), outputs = {0};
    int count = sequence_at(c, 0).count;
    for (int i = 0; i < count; i++) {
        item_list inputs = {0};
        EACH (input, c->inputs) {
            REQUIRE(!input->sequence || input->sequence->count == count, FG_ERROR_SHAPE,
                    "the sequences differ in length");
            PUSH(inputs, input->sequence ? input->sequence->at[i] : *input);
        }
        item_list made = apply_subgraph(c, body, inputs);
        for (int column = 0; column < made.count; column++)
            PUSH(columns[column], made.at[column]);
    }
    for (size_t column = 0; column < body->n_output; column++)
        PUSH(outputs, as_sequence(columns[column]));
    return outputs;
}

static item_list optional(const onnx_call *c) {
    return one_item(has_input(c, 0) ? item_at(c, 0) : (onnx_item){0});
}

static item_list has_element(const onnx_call *c) {
    return one_item(known_scalar(FG_BOOL, has_input(c, 0)));
}

static item_list get_element(const onnx_call *c) {
    return one_item(item_at(c, 0));
}

static const onnx_op rows[] = {
    {"SequenceEmpty", "dtype", .items = construct},
    {"SequenceConstruct", .items = construct},
    {"SequenceLength", .items = length},
    {"SequenceAt", .items = element_at},
    {"SequenceInsert", .items = insert},
    {"SequenceErase", .items = erase},
    {"SplitToSequence", "axis keepdims", .items = split},
    {"ConcatFromSequence", "axis new_axis", .items = concat},
    {"SequenceMap", "body", .items = map},
    {"Optional", "type", .items = optional},
    {"OptionalHasElement", .items = has_element},
    {"OptionalGetElement", .items = get_element},
};

const onnx_op_group onnx_sequences = {rows, LENGTH(rows)};
