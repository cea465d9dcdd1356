/* The `fulgurite` command. Each subcommand is a row that lists its options; reading the command line and
 * printing help both follow from the rows. */
#pragma once

#include "frontend/language/source.h"
#include "fulgurite/nn.h"

enum { EXIT_REFUSED = 1, EXIT_USAGE = 2, MAX_OPTIONS = 20, MOST_THREADS = 4096 };

typedef struct command_option {
    const char *name;        /* "--stage" */
    const char *placeholder; /* for its value; NULL if it takes none */
    const char *help;
} command_option;

typedef struct command_line command_line;

typedef struct command {
    const char *name, *usage, *summary;
    bool takes_several; /* programs */
    command_option options[MAX_OPTIONS];

    /* Runs under `protect`. A failure is printed, and is exit status 1. */
    void (*perform)(command_line *line);
} command;

struct command_line {
    const command *command;
    VECTOR(const char *) operands;   /* the words that are not options */
    const char *values[MAX_OPTIONS]; /* by option: NULL if absent, "" if present without a value */
    source program;                  /* once it is read: what a failure's message may quote */
    fg_module *model;                /* once it is read, if the program is an ONNX model */
};

extern const command compile_command, export_command, gradcheck_command, run_command, trace_command;

/* Takes the words that follow the subcommand's name. Prints help and exits, if they ask for it. */
void read_command_line(command_line *line, char *const *words);

/* These print the problem and exit with status 2, if the line is wrong. */
__attribute__((format(printf, 2, 3))) _Noreturn void usage_error(const command *used, const char *pattern,
                                                                 ...);
const char *option_text(const command_line *line, const char *name);
const char *required_option(const command_line *line, const char *name);
const char *required_program(const command_line *line);
int option_count(const command_line *line, const char *name, int most, int absent); /* from 1 to `most` */
double option_positive(const command_line *line, const char *name, double absent);
int64_t option_bytes(const command_line *line, const char *name); /* such as 100MB; 0 if it is absent */
int option_choice(const command_line *line, const char *name, const char *const *choices, int count,
                  int absent);
fg_executor option_executor(const command_line *line);
void refuse_together(const command_line *line, const char *first, const char *second);

/* The option `name` is given, and names a file to write. `precious` may be NULL. */
void refuse_overwriting(const command_line *line, const char *name, const char *precious);

/* Joins the job that mpirun started, and puts this rank's number for {rank} in the options. A file to be
 * written that has no {rank} is left to rank 0: the others lose that option. */
void join_job(command_line *line);

/* Unwinds unless a file could be written there. */
void require_writable(const char *path);
