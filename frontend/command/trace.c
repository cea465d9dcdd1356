/* `fulgurite trace`: prints a program as the compiler sees it. It needs no data. */
#include "frontend/command/model.h"

#include "frontend/inspect/inspect.h"
#include "passes/distributed/passes.h"
#include "runtime/distributed/link.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MOST_RANKS = 1 << 20 };

static const char *read_stage(const command_line *line) {
    VECTOR(const char *) names = {0};
    while (fg_stage_name(names.count))
        PUSH(names, fg_stage_name(names.count));
    return fg_stage_name(option_choice(line, "--stage", names.at, names.count, -1));
}

static bool wants_color(void) {
    const char *refusal = getenv("NO_COLOR"), *terminal = getenv("TERM");
    return isatty(STDOUT_FILENO) && !(refusal && *refusal) && !(terminal && strcmp(terminal, "dumb") == 0);
}

static fg_format read_format(const command_line *line) {
    static const char *const formats[] = {"text", "color", "dot", "html"}; // in fg_format's order
    if (option_text(line, "--llvm"))
        return FG_FORMAT_LLVM;
    if (option_text(line, "--asm"))
        return FG_FORMAT_ASSEMBLY;
    return option_choice(line, "--format", formats, LENGTH(formats),
                         wants_color() ? FG_FORMAT_COLOR : FG_FORMAT_TEXT);
}

static void refuse_conflicts(const command_line *line) {
    static const char *const solitary[] = {"--why", "--llvm", "--asm"};
    for (int i = 0; i < LENGTH(solitary); i++) {
        refuse_together(line, solitary[i], solitary[(i + 1) % LENGTH(solitary)]);
        refuse_together(line, solitary[i], "--stage");
        refuse_together(line, solitary[i], "--format");
    }
    refuse_together(line, "--why", "--backward");
}

static void perform_trace(command_line *line) {
    if (option_text(line, "--list-stages")) {
        for (int i = 0; fg_stage_name(i); i++)
            puts(fg_stage_name(i));
        return;
    }
    refuse_conflicts(line);
    fg_inspect_options options = {.stage = read_stage(line),
                                  .format = read_format(line),
                                  .backward = option_text(line, "--backward"),
                                  .why = option_text(line, "--why")};
    link_begin(NULL, 0, option_count(line, "--ranks", MOST_RANKS, 1));
    trace *captured = read_program(line, NULL, options.backward || options.why);
    if (option_text(line, "--ranks"))
        captured = make_data_parallel(captured, NULL);
    captured->memory_budget = option_bytes(line, "--memory-budget");
    (void)fputs(inspect_trace(captured, options), stdout);
}

const command trace_command = {
    .name = "trace",
    .usage = "PROGRAM.fg|MODEL.onnx [OPTION...]",
    .summary = "Print a program at a stage of the pipeline.",
    .options =
        {
            {"--stage", "NAME", "the stage to print; by default, captured"},
            {"--list-stages", NULL, "print the names of the stages, in order"},
            {"--format", "NAME", "text, color, dot, or html for all stages side by side"},
            {"--backward", NULL, "print what a later backward would run, rather than the call"},
            {"--why", "NAME", "explain why a value does or does not require grad"},
            {"--ranks", "N", "print it as `run --data-parallel` would run it on N ranks"},
            {"--memory-budget", "BYTES",
             "compute again what a backward reads, to fit in this, such as 100MB"},
            {"--llvm", NULL, "print the generated code as LLVM IR"},
            {"--asm", NULL, "print the generated code as assembly"},
            {AT_MOST_OPTION},
            {SIZES_OPTION},
        },
    .perform = perform_trace,
};
