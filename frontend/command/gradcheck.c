/* `fulgurite gradcheck`: a program's derivatives against finite differences. */
#include "frontend/command/command.h"

#include "frontend/function.h"
#include "frontend/language/parser.h"
#include "frontend/language/runner.h"
#include "fulgurite/transforms.h"
#include "runtime/random.h"
#include "runtime/suggestion.h"
#include "runtime/tensor.h"

#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const struct {
    const char *name;
    fg_derivative_check which;
} check_names[] = {
    {"backward", FG_CHECK_BACKWARD},
    {"forward", FG_CHECK_FORWARD},
    {"absent-cotangent", FG_CHECK_ABSENT_COTANGENT},
    {"absent-tangent", FG_CHECK_ABSENT_TANGENT},
    {"batched-backward", FG_CHECK_BATCHED_BACKWARD},
    {"batched-forward", FG_CHECK_BATCHED_FORWARD},
    {"forward-mode", FG_CHECK_FORWARD_MODE},
};

static unsigned find_check(const command_line *line, const char *name) {
    suggestion nearest = {.typed = name};
    for (int i = 0; i < LENGTH(check_names); i++) {
        if (strcmp(check_names[i].name, name) == 0)
            return check_names[i].which;
        suggestion_offer(&nearest, check_names[i].name);
    }
    usage_error(line->command, "there is no check \"%s\"%s", name, suggestion_text(nearest));
}

static unsigned read_skipped(const command_line *line) {
    unsigned skipped = 0;
    const char *listed = option_text(line, "--skip");
    for (char *names = listed ? format("%s", listed) : NULL; names;)
        skipped |= find_check(line, strsep(&names, ","));
    if (skipped == FG_CHECK_ALL)
        usage_error(line->command, "--skip leaves nothing to check");
    return skipped;
}

typedef struct range {
    double low, high;
} range;

static range read_range(const command_line *line) {
    const char *given = option_text(line, "--range");
    if (!given)
        return (range){-1, 1};
    char *comma = NULL, *end = NULL;
    range read = {strtod(given, &comma), NAN};
    if (comma != given && *comma == ',')
        read.high = strtod(comma + 1, &end);
    if (!end || end == comma + 1 || *end || !(read.low < read.high) || isinf(read.high - read.low))
        usage_error(line->command, "--range takes two rising numbers, as in 0.5,2; not %s", given);
    return read;
}

static void fill_uniform(fg_tensor *tensor, uint64_t key, range floats) {
    for (int64_t i = 0; i < fg_tensor_count(tensor); i++) {
        uint64_t bits = random_bits(key, (uint64_t)i);
        double real = floats.low + (floats.high - floats.low) * random_unit(key, (uint64_t)i);
        element_store(tensor->dtype, tensor->data, i,
                      dtype_is_differentiable(tensor->dtype) ? (element){.real = real}
                                                             : (element){.integer = (int64_t)(bits >> 63)});
    }
}

static fg_safetensors *draw_inputs(const trace *captured, uint64_t seed, range floats) {
    fg_safetensors *drawn = fg_safetensors_new();
    fg_status status = drawn ? FG_OK : last_status();
    for (int i = 0; !status && i < captured->parameters.count; i++) {
        const value *x = captured->parameters.at[i].value;
        fg_tensor *tensor = fg_tensor_new(x->dtype, shape_to_public(x->shape), NULL);
        if (tensor)
            fill_uniform(tensor, random_bits(seed, (uint64_t)i), floats);
        status = tensor ? fg_safetensors_set(drawn, x->name, tensor) : last_status();
        fg_tensor_release(tensor);
    }
    if (status)
        fg_safetensors_free(drawn);
    propagate(status);
    return drawn;
}

typedef struct checking {
    const char *path;
    fg_gradcheck_options options;
    int order;
} checking;

static void check_function(fg_function *function, fg_tensor *const *inputs, int count, void *context) {
    const checking *job = context;
    for (int order = 1; order <= job->order; order++) {
        fg_status status =
            (order == 1 ? fg_gradcheck : fg_gradgradcheck)(function, inputs, count, &job->options);
        if (status && strncmp(fg_last_error(), job->path, strlen(job->path)) != 0)
            report(status, "%s: %s", job->path, fg_last_error());
        propagate(status);
        printf("%s: the %s derivatives are right\n", job->path, order == 1 ? "first" : "second");
    }
}

static void perform_gradcheck(command_line *line) {
    checking job = {required_program(line),
                    {.size = sizeof job.options,
                     .skip = read_skipped(line),
                     .fast = option_text(line, "--fast"),
                     .seed = (uint64_t)option_count(line, "--seed", INT_MAX, 1),
                     .step = option_positive(line, "--step", 0),
                     .atol = option_positive(line, "--atol", 0),
                     .rtol = option_positive(line, "--rtol", 0)},
                    option_count(line, "--order", 2, 1)};
    refuse_together(line, "--inputs", "--range");
    range floats = read_range(line);
    run_request request = {.executor = option_executor(line), .inputs_name = option_text(line, "--inputs")};

    line->program = source_read(job.path);
    request.captured = parse_program(line->program);
    REQUIRE(request.inputs_name || !request.captured->sizes, FG_ERROR_ARGUMENT,
            "%s has named sizes, so it needs --inputs", job.path);
    request.inputs = request.inputs_name ? fg_safetensors_load(request.inputs_name)
                                         : draw_inputs(request.captured, job.options.seed, floats);
    if (request.inputs && request.captured->sizes)
        request.captured = parse_program_with(line->program, &(size_names){{.inputs = request.inputs}});
    propagate(request.inputs ? FG_OK : last_status());
    with_program(request, check_function, &job);
}

const command gradcheck_command = {
    .name = "gradcheck",
    .usage = "PROGRAM.fg [OPTION...]",
    .summary =
        "Check the derivatives by each parameter that requires grad against finite differences, in f64.",
    .options =
        {
            {"--inputs", "FILE", "check at these tensors, rather than at random ones"},
            {"--range", "LOW,HIGH", "where random floats lie; -1,1 by default. Integers are 0 or 1"},
            {"--seed", "N", "of the random inputs and projections; 1 by default"},
            {"--order", "N", "2 checks the second derivatives too"},
            {"--fast", NULL, "compare a random projection, rather than every element"},
            {"--skip", "CHECK,...",
             "backward, absent-cotangent, batched-backward; forward, absent-tangent, batched-forward, or "
             "those three as forward-mode"},
            {"--step", "X", "of the differences; 1e-6 by default"},
            {"--atol", "X", "the absolute tolerance; 1e-5 by default"},
            {"--rtol", "X", "the relative tolerance; 1e-3 by default"},
            {"--executor", "NAME", "jit or interpreter"},
        },
    .perform = perform_gradcheck,
};
