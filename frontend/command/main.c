/* Picks the subcommand, runs it, and turns a failure into a message and an exit status. */
#include "frontend/command/model.h"

#include "runtime/suggestion.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const command *const commands[] = {&trace_command, &run_command, &compile_command, &export_command,
                                          &gradcheck_command};

static void print_overview(void) {
    puts("usage: fulgurite COMMAND PROGRAM.fg|MODEL.onnx [OPTION...]\n\n"
         "A tracing compiler for tensor programs.\n");
    for (int i = 0; i < LENGTH(commands); i++)
        printf("  %-10s %s\n", commands[i]->name, commands[i]->summary);
    puts("\n`fulgurite COMMAND --help` lists a command's options, and `fulgurite --version` gives the "
         "version.\n"
         "The exit status is 0 for success, 1 for a refused program or input, and 2 for a wrong command "
         "line.");
}

static const command *find_command(const char *name) {
    suggestion nearest = {.typed = name};
    for (int i = 0; i < LENGTH(commands); i++) {
        if (strcmp(commands[i]->name, name) == 0)
            return commands[i];
        suggestion_offer(&nearest, commands[i]->name);
    }
    usage_error(NULL, "there is no command %s%s", name, suggestion_text(nearest));
}

typedef struct invocation {
    char *const *words;
    command_line line;
} invocation;

static void dispatch(void *context) {
    invocation *call = context;
    const char *first = call->words[0];
    if (!first)
        usage_error(NULL, "give a command, such as `fulgurite trace PROGRAM.fg`");
    if (strcmp(first, "--help") == 0 || strcmp(first, "-h") == 0 || strcmp(first, "help") == 0) {
        print_overview();
    } else if (strcmp(first, "--version") == 0) {
        printf("fulgurite %s\n", fg_version());
    } else {
        call->line.command = find_command(first);
        read_command_line(&call->line, call->words + 1);
        refuse_model_options(&call->line);
        call->line.command->perform(&call->line);
    }
    REQUIRE(fflush(stdout) == 0 && !ferror(stdout), FG_ERROR_FILE, "cannot write to standard output: %m");
}

static void print_with_quotation(void *program) {
    (void)fprintf(stderr, "%s\n", with_quotation(fg_last_error(), program));
}

int main(int count, char **words) {
    (void)signal(SIGXFSZ, SIG_IGN); // so that a write past the size limit is an error like any other
    static arena memory;
    invocation call = {.words = words + (count > 0)};
    fg_status status = protect(&memory, dispatch, &call);
    fg_module_free(call.line.model);
    if (status == FG_OK)
        return EXIT_SUCCESS;
    if (!call.line.program.text || protect(&memory, print_with_quotation, &call.line.program) != FG_OK)
        (void)fprintf(stderr, "%s\n", fg_last_error());
    return EXIT_REFUSED;
}
