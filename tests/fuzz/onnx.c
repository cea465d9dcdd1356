/* Any bytes are either refused for a fault of their own, or are a model that can be saved and loaded again,
 * and whose trace is lowered to kernels without a fault. */
#include "fulgurite/onnx.h"

#include "codegen/llvm/object.h"
#include "frontend/onnx/model.h"
#include "passes/lowering.h"
#include "passes/program.h"

#include <stdio.h>
#include <stdlib.h>

enum { OPEN_SIZE = 2 };

/* External data can come only from this folder. */
static char folder[] = "/tmp/fuzz-onnx-XXXXXX", path[sizeof folder + 16], data_path[sizeof path + 16];

static void remove_folder(void) {
    (void)remove(path);
    (void)remove(data_path);
    (void)remove(folder);
}

static void write_model(const uint8_t *bytes, size_t count) {
    if (!*path) {
        if (!mkdtemp(folder) || atexit(remove_folder))
            abort();
        (void)snprintf(path, sizeof path, "%s/m.onnx", folder);
        (void)snprintf(data_path, sizeof data_path, "%s.data", path);
    }
    FILE *file = fopen(path, "wb");
    if (!file || fwrite(bytes, 1, count, file) != count || fclose(file))
        abort();
}

static void trace_and_lower(void *context) {
    const onnx_model *model = onnx_of(context);
    size_names names = {.choices.fixed = open_sizes(model)};
    EACH (each, names.choices.fixed)
        each->size = OPEN_SIZE;
    values inputs = declared_inputs(model, &names);
    lower(program_new(onnx_trace(model, inputs, true))->forward, host_target());
}

static void stop_if(bool is_fault) {
    if (is_fault) {
        (void)fprintf(stderr, "%s\n", fg_last_error());
        abort();
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t count) {
    write_model(bytes, count);
    fg_module *model = fg_onnx_load(path);
    stop_if(!model && last_status() == FG_ERROR_INTERNAL);
    if (!model)
        return 0;
    arena memory = {0};
    fg_status status = protect_trace(&memory, trace_and_lower, model);
    arena_free(&memory);
    stop_if(status == FG_ERROR_INTERNAL);
    if (status == FG_OK) {
        stop_if(fg_onnx_save(path, model));
        fg_module *again = fg_onnx_load(path);
        stop_if(!again);
        fg_module_free(again);
    }
    fg_module_free(model);
    return 0;
}
