/* `fulgurite trace`: prints a program as the compiler sees it. It needs no data. */
#include "frontend/command/command.h"

#include "frontend/inspect/inspect.h"
#include "frontend/language/parser.h"

#include <stdio.h>

static const char *read_stage(const command_line *line) {
    VECTOR(const char *) names = {0};
    while (fg_stage_name(names.count))
        PUSH(names, fg_stage_name(names.count));
    return fg_stage_name(option_choice(line, "--stage", names.at, names.count, 0));
}

static void perform_trace(command_line *line) {
    if (option_text(line, "--list-stages")) {
        for (int i = 0; fg_stage_name(i); i++)
            puts(fg_stage_name(i));
        return;
    }
    fg_inspect_options options = {.stage = read_stage(line)};
    line->program = source_read(required_program(line));
    (void)fputs(inspect_trace(parse_program(line->program), options), stdout);
}

const command trace_command = {
    .name = "trace",
    .usage = "PROGRAM.fg [OPTION...]",
    .summary = "Print a program at a stage of the pipeline.",
    .options =
        {
            {"--stage", "NAME", "the stage to print; by default, captured"},
            {"--list-stages", NULL, "print the names of the stages, in order"},
        },
    .perform = perform_trace,
};
