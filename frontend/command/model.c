#include "frontend/command/model.h"

#include "frontend/language/parser.h"
#include "frontend/onnx/model.h"
#include "fulgurite/onnx.h"

#include <stdlib.h>

bool is_model_path(const char *path) {
    const char *ending = strrchr(path, '.');
    return ending && strcasecmp(ending, ".onnx") == 0;
}

fg_module *load_model(command_line *line) {
    line->model = fg_onnx_load(required_program(line));
    propagate(line->model ? FG_OK : last_status());
    return line->model;
}

static size_settings option_sizes(const command_line *line, const char *option) {
    size_settings sizes = {0};
    for (char *rest = option_text(line, option) ? format("%s", option_text(line, option)) : NULL; rest;) {
        char *name = strsep(&rest, ","), *equals = strrchr(name, '='), *end = NULL;
        int64_t size = equals ? strtoll(equals + 1, &end, 10) : -1;
        bool is_number = equals && end != equals + 1 && !*end;
        bool is_formula =
            equals && !is_number && strcmp(option, "--at-most") != 0 && is_model_path(required_program(line));
        if (!is_formula && (!is_number || size < 0 || size > INT32_MAX))
            usage_error(line->command, "%s takes NAME=N,..., not %s", option, name);
        *equals = '\0';
        if (setting_for(sizes, name))
            usage_error(line->command, "%s has %s twice", option, name);
        PUSH(sizes, (size_setting){name, size, is_formula ? equals + 1 : NULL});
    }
    return sizes;
}

size_names option_size_names(const command_line *line, const fg_safetensors *data) {
    size_names names = {{option_sizes(line, "--at-most"), option_sizes(line, "--sizes"), data}};
    EACH (bound, names.choices.at_most) {
        if (bound->size == 0)
            usage_error(line->command, "--at-most takes bounds above 0, not %s=0", bound->name);
        if (setting_for(names.choices.fixed, bound->name))
            usage_error(line->command, "%s is in both --sizes and --at-most", bound->name);
    }
    return names;
}

static size_settings without(size_settings settings, const char *name) {
    size_settings others = {0};
    EACH (each, settings)
        if (strcmp(each->name, name) != 0)
            PUSH(others, *each);
    return others;
}

void override_sizes(size_choices *choices, const command_line *line, const char *option) {
    size_settings given = option_sizes(line, option), earlier = choices->fixed;
    choices->fixed = given;
    EACH (each, given) {
        choices->at_most = without(choices->at_most, each->name);
        earlier = without(earlier, each->name);
    }
    EACH (each, earlier)
        PUSH(choices->fixed, *each);
}

values sized_inputs(const command_line *line, size_names *names) {
    current_sizes = names->scope = NEW(size_scope, 1);
    return declared_inputs(onnx_of(line->model), names);
}

static values inputs_in(const onnx_model *model, const fg_safetensors *data) {
    values inputs = no_values(model->inputs.count);
    for (int i = 0; i < inputs.count; i++) {
        const char *name = model->inputs.at[i]->name;
        const fg_tensor *given = fg_safetensors_get(data, name);
        REQUIRE(given, FG_ERROR_FILE, "%s (%s needs it as an input)", fg_last_error(), model->path);
        inputs.at[i] = COPY(value, (&(value){given->dtype, .shape = given->shape, .name = name}), 1);
    }
    return inputs;
}

static trace *read_model(command_line *line, fg_safetensors *data, bool differentiates) {
    const onnx_model *model = onnx_of(load_model(line));
    size_names names = option_size_names(line, data);
    values inputs = data ? inputs_in(model, data) : (values){0};
    if (!data || names.choices.at_most.count || names.choices.fixed.count)
        inputs = sized_inputs(line, &names);
    EACH (weight, model->weights)
        if (data && !fg_safetensors_get(data, weight->held->name))
            propagate(fg_safetensors_set(data, weight->held->name, weight->held->tensor));
    return onnx_trace(model, inputs, differentiates);
}

trace *read_program(command_line *line, fg_safetensors *data, bool differentiates) {
    if (is_model_path(required_program(line)))
        return read_model(line, data, differentiates);
    line->program = source_read(required_program(line));
    size_names sizes = option_size_names(line, data);
    trace *captured = parse_program_with(line->program, &sizes);
    check_settings_are_used(&sizes);
    return captured;
}

void refuse_model_options(const command_line *line) {
    for (const command_option *option = line->command->options; option->name; option++)
        if (strncmp(option->help, FOR_A_MODEL, strlen(FOR_A_MODEL)) == 0 && option_text(line, option->name) &&
            !is_model_path(required_program(line)))
            usage_error(line->command, "%s needs an ONNX model, and %s is not one", option->name,
                        required_program(line));
}
