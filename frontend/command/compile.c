/* `fulgurite compile`: programs to a library and its header. */
#include "frontend/command/model.h"

#include "frontend/language/parser.h"

#include <string.h>

static name_list option_names(const command_line *line, const char *option) {
    name_list names = {0};
    for (char *rest = option_text(line, option) ? format("%s", option_text(line, option)) : NULL; rest;)
        PUSH(names, strsep(&rest, ","));
    return names;
}

/* `all` gains the names of the program's sizes. */
static library_program program_at(command_line *line, const char *path, size_names *all) {
    line->program = source_read(path);
    size_names own = {all->choices};
    trace *captured = parse_program_with(line->program, &own);
    EACH (entry, own.known)
        *table_insert(&all->known, entry->bytes, entry->size) = entry->item;
    captured->memory_budget = option_bytes(line, "--memory-budget");
    name_list names = {0};
    EACH (input, captured->parameters)
        PUSH(names, input->value->name);
    return (library_program){captured->name, program_new(captured), names.at};
}

/* Each program that has the parameter gets an entry of forward mode. */
static void add_tangent(library_request *request, const char *name) {
    bool found = false;
    EACH (each, request->programs) {
        const trace *captured = each->program->stages[STAGE_CAPTURED];
        for (int slot = 0; slot < captured->parameters.count; slot++) {
            if (strcmp(each->input_names[slot], name) != 0)
                continue;
            each->tangents = each->tangents ? each->tangents : NEW(bool, each->program->slot_count);
            found = each->tangents[first_slot(each->program, slot)] = true;
        }
    }
    REQUIRE(found, FG_ERROR_ARGUMENT, "--jvp names \"%s\", which is not a parameter of any program", name);
}

/* Those that can have one get one. If none can, the first is left to say why. */
static void add_backwards(library_request *request) {
    bool any = false;
    EACH (each, request->programs)
        any |= each->backward = has_differentiable_result(each->program);
    request->programs.at[0].backward |= !any;
}

static void perform_compile(command_line *line) {
    required_program(line);
    refuse_together(line, "--backward", "--jvp");
    library_request request = {.path = required_option(line, "-o"),
                               .state = option_names(line, "--state"),
                               .target = option_text(line, "--target"),
                               .cpu = option_text(line, "--cpu"),
                               .compiler = option_text(line, "--cc"),
                               .threads = option_count(line, "--threads", MOST_THREADS, 0)};
    if (!is_library_path(request.path))
        usage_error(line->command, "-o takes " LIBRARY_PATHS ", not %s", request.path);
    require_writable(request.path);
    name_list tangents = option_names(line, "--jvp");
    size_names sizes = option_size_names(line, NULL);
    EACH (path, line->operands) {
        refuse_overwriting(line, "-o", *path);
        if (is_model_path(*path)) {
            compile_model(line, &request, tangents);
            return;
        }
        library_program read = program_at(line, *path, &sizes);
        PUSH(request.programs, read);
    }
    check_settings_are_used(&sizes);
    EACH (name, tangents)
        add_tangent(&request, *name);
    if (option_text(line, "--backward"))
        add_backwards(&request);
    write_library(&request);
}

const command compile_command = {
    .name = "compile",
    .usage = "PROGRAM.fg...|MODEL.onnx -o libNAME.so [OPTION...]",
    .summary = "Compile programs, or a model, to a library that needs only libc, and write its header.",
    .takes_several = true,
    .options =
        {
            {"-o", "FILE", "libNAME.so, libNAME.a or NAME.o; NAME.h goes beside it"},
            {"--backward", NULL, "add an entry point that back-propagates through a call"},
            {"--jvp", "X,W", "add an entry point that pushes tangents of X and W forward"},
            {"--state", "X,W", "keep these in the state too, though no program writes them"},
            {"--threads", "N", "use at most N threads; with 1, a call is fit for a real-time loop"},
            {"--memory-budget", "BYTES",
             "compute again what a backward reads, to fit in this, such as 100MB"},
            {"--cpu", "NAME", "native, x86-64, x86-64-v2, x86-64-v3 or x86-64-v4"},
            {"--target", "TRIPLE", "x86_64-linux-gnu or aarch64-linux-gnu"},
            {"--cc", "COMMAND", "the C compiler that links; by default $CC, cc or TRIPLE-gcc"},
            {AT_MOST_OPTION},
            {SIZES_OPTION},
            {"--loss", "OP|FILE.fg", FOR_A_MODEL "add `train`, which takes a step down this loss"},
            {"--train", "PATTERN,...", FOR_A_MODEL "the weights to train, such as fc.*; by default, all"},
            {"--optimizer", "NAME", FOR_A_MODEL "sgd, adam or adamw; by default, adam"},
            {"--rate", "X", FOR_A_MODEL "the learning rate; by default, 0.001"},
            {"--train-sizes", "SIZES", FOR_A_MODEL "sizes that are fixed otherwise for `train`"},
        },
    .perform = perform_compile,
};
