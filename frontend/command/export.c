/* `fulgurite export`: trained weights, back into the ONNX model that they came from. */
#include "frontend/command/model.h"

#include "fulgurite/onnx.h"

static void perform_export(command_line *line) {
    const char *weights = required_option(line, "--weights"), *path = required_option(line, "-o");
    refuse_overwriting(line, "-o", weights);
    require_writable(path);
    fg_checkpoint_options options = {sizeof options, .partial = option_text(line, "--partial")};
    propagate(fg_checkpoint_load_with(weights, load_model(line), &options));
    propagate(fg_onnx_save(path, line->model));
}

const command export_command = {
    .name = "export",
    .usage = "MODEL.onnx --weights STATE.safetensors -o TRAINED.onnx [OPTION...]",
    .summary = "Write an ONNX model again, with the weights of a library's state or a checkpoint.",
    .options =
        {
            {"--weights", "FILE", "has each of the model's weights, under its name"},
            {"--partial", NULL, "keep the model's own weights where that file has none"},
            {"-o", "FILE", "the model to write"},
        },
    .perform = perform_export,
};
