/* Models from ONNX files. docs/onnx.md is the guide to them. */
#ifndef FULGURITE_ONNX_H
#define FULGURITE_ONNX_H

#include "fulgurite/nn.h"

/* A model whose parameters and buffers are the file's weights, under their names there. The caller frees it
 * with fg_module_free. NULL is a failure, with fg_last_error set. */
FG_API fg_module *fg_onnx_load(const char *path);

/* Writes the file that `model` came from again, with the weights as they are now. Tensors that were added to
 * the model since are left out. */
FG_API fg_status fg_onnx_save(const char *path, const fg_module *model);

/* The names of the graph's inputs and outputs, which belong to the model. They give NULL after the last. */
FG_API const char *fg_onnx_input_name(const fg_module *model, int index);
FG_API const char *fg_onnx_output_name(const fg_module *model, int index);

/* Inside a traced function: applies the graph, and gives a list of its outputs. Inputs go in order, or by
 * name:
 *
 *     fg_onnx_apply(model, ids, fg_kw(attention_mask, mask))
 */
#define fg_onnx_apply(model, ...) fg_onnx_apply_at(FG_HERE, model, FG_ARRAY_AND_COUNT_(__VA_ARGS__))

/* The function behind the macro, for an FFI. */
FG_API fg_proxy_list fg_onnx_apply_at(fg_location where, const fg_module *model, const fg_arg *inputs,
                                      int count);

#endif
