/* What the subcommands do with an ONNX model in place of a program. */
#pragma once

#include "codegen/library/library.h"
#include "frontend/command/command.h"
#include "frontend/language/sizes.h"
#include "fulgurite/safetensors.h"

/* How the help of an option starts that is refused for a program. */
#define FOR_A_MODEL "for a model: "
#define SIZES_OPTION                                                                                         \
    "--sizes", "NAME=N,...", "fix named sizes at these; for a model, N may be a formula of others"

#define AT_MOST_OPTION "--at-most", "NAME=N,...", "compile one program for all the named sizes up to these"

void refuse_model_options(const command_line *line);

/* What --at-most and --sizes say, and for the other names the sizes in `data`, which may be NULL. */
size_names option_size_names(const command_line *line, const fg_safetensors *data);

bool is_model_path(const char *path);

/* Loads the model that is the line's program, as `line->model`. */
fg_module *load_model(command_line *line);

/* Lets the sizes of an option prevail over the choices so far. */
void override_sizes(size_choices *choices, const command_line *line, const char *option);

/* The types of the model's inputs. It begins a scope for their named sizes, and makes it current. */
values sized_inputs(const command_line *line, size_names *names);

/* The line's program or model, as a captured trace. `differentiates` is that of onnx_trace. With `data`, a
 * model's inputs have the sizes that they have there unless those have bounds, and its weights are added to
 * it unless it has them. With NULL, they have those of --sizes. */
trace *read_program(command_line *line, fg_safetensors *data, bool differentiates);

/* Writes a library with `predict`, and with `train` if there is a loss; and its state. */
void compile_model(command_line *line, const library_request *request, name_list tangents);
