/* Writing a model's file again, with the weights as they are now. Its messages are shared by all threads, so
 * the elements go into a copy of them. protobuf-c keeps the fields that it does not know. */
#include "frontend/onnx/model.h"

#include "runtime/files/replace.h"

#include <libgen.h>

static void *allocate_in_arena(void *context, size_t bytes) {
    return arena_allocate(bytes, 1);
}

static void leave_in_arena(void *context, void *part) {}

static model_message *copy_of(const model_message *original) {
    uint8_t *bytes = NEW(uint8_t, onnx__model_proto__get_packed_size(original));
    size_t count = onnx__model_proto__pack(original, bytes);
    model_message *copy =
        onnx__model_proto__unpack(&(ProtobufCAllocator){allocate_in_arena, leave_in_arena}, count, bytes);
    REQUIRE(copy, FG_ERROR_INTERNAL, "protobuf-c cannot read what it wrote");
    return copy;
}

typedef struct writing {
    const onnx_model *model;
    model_message *copy;
    VECTOR(tensor_message *) external; /* of the copy */
} writing;

/* Row-major, and decoded if the weight has been quantized. */
static ProtobufCBinaryData elements_of(const onnx_weight *weight) {
    const fg_tensor *tensor = weight->held->tensor;
    shape sizes = shape_of(weight->message->dims, (int)weight->message->n_dims);
    fg_dtype dtype = onnx_dtype(weight->message->data_type);
    REQUIRE(tensor && !tensor_is_meta(tensor) && tensor_has_type(tensor, dtype, &sizes), FG_ERROR_ARGUMENT,
            "the graph needs '%s' as %s, which it no longer is", weight->held->name,
            describe_type(dtype, &sizes).at);
    size_t bytes = (size_t)(shape_count(sizes) * dtype_size(dtype));
    if (tensor_is_row_major(tensor))
        return (ProtobufCBinaryData){bytes, (uint8_t *)tensor->data};
    uint8_t *elements = NEW(uint8_t, bytes);
    tensor_gather(tensor, elements);
    return (ProtobufCBinaryData){bytes, elements};
}

static void fill_tensor(writing *job, const tensor_message *original, tensor_message *copy) {
    const stored_tensor *stored = table_get(&job->model->stored, original);
    const constant *known = stored->known;
    const onnx_weight *weight = known ? NULL : &job->model->weights.at[stored->weight];
    copy->n_external_data = 0;
    copy->has_data_location = false;
    copy->has_raw_data = true;
    copy->raw_data =
        known ? (ProtobufCBinaryData){(size_t)(shape_count(known->shape) * dtype_size(known->dtype)),
                                      (uint8_t *)known->data}
              : elements_of(weight);
    if (weight && weight->was_external)
        PUSH(job->external, copy);
}

static void fill_graph(writing *job, const graph_message *original, graph_message *copy);

static void fill_attributes(writing *job, attribute_message *const *original, attribute_message *const *copy,
                            size_t count) {
    for (size_t i = 0; i < count; i++) {
        if (original[i]->t)
            fill_tensor(job, original[i]->t, copy[i]->t);
        if (original[i]->g)
            fill_graph(job, original[i]->g, copy[i]->g);
    }
}

static void fill_nodes(writing *job, node_list original, node_list copy) {
    for (int i = 0; i < original.count; i++)
        fill_attributes(job, original.at[i]->attribute, copy.at[i]->attribute, copy.at[i]->n_attribute);
}

static void fill_graph(writing *job, const graph_message *original, graph_message *copy) {
    for (size_t i = 0; i < original->n_initializer; i++)
        fill_tensor(job, original->initializer[i], copy->initializer[i]);
    fill_nodes(job, NODES_OF(original), NODES_OF(copy));
}

static void write_external(output *out, void *context) {
    const writing *job = context;
    EACH (each, job->external)
        output_write(out, (*each)->raw_data.data, (*each)->raw_data.len);
}

static Onnx__StringStringEntryProto *new_entry(const char *name, char *contents) {
    Onnx__StringStringEntryProto *made = NEW(Onnx__StringStringEntryProto, 1);
    onnx__string_string_entry_proto__init(made);
    made->key = (char *)name;
    made->value = contents;
    return made;
}

/* The weights that came from other files go into one, beside the model. */
static void move_out_external(writing *job, char *path) {
    propagate(replace_file(path, write_external, job));
    char *location = basename(path);
    size_t offset = 0;
    EACH (each, job->external) {
        tensor_message *tensor = *each;
        Onnx__StringStringEntryProto *entries[] = {new_entry("location", location),
                                                   new_entry("offset", format("%zu", offset)),
                                                   new_entry("length", format("%zu", tensor->raw_data.len))};
        tensor->n_external_data = LENGTH(entries);
        tensor->external_data = COPY(Onnx__StringStringEntryProto *, entries, LENGTH(entries));
        tensor->data_location = ONNX__TENSOR_PROTO__DATA_LOCATION__EXTERNAL;
        tensor->has_data_location = true;
        tensor->has_raw_data = false;
        offset += tensor->raw_data.len;
    }
}

void onnx_write(const onnx_model *model, const char *path) {
    const model_message *original = model->message;
    writing job = {model, copy_of(original)};
    fill_graph(&job, original->graph, job.copy->graph);
    for (size_t i = 0; i < original->n_functions; i++) {
        const function_message *function = original->functions[i], *copy = job.copy->functions[i];
        fill_nodes(&job, NODES_OF(function), NODES_OF(copy));
        fill_attributes(&job, function->attribute_proto, copy->attribute_proto, copy->n_attribute_proto);
    }
    if (job.external.count)
        move_out_external(&job, format("%s.data", path));
    uint8_t *bytes = NEW(uint8_t, onnx__model_proto__get_packed_size(job.copy));
    propagate(replace_file_with(path, bytes, onnx__model_proto__pack(job.copy, bytes)));
}
