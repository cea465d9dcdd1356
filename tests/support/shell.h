/* For tests that run the command, or another program, on files. */
#pragma once

typedef struct outcome {
    int status;                  /* the exit status, or 128 plus the signal */
    const char *output, *errors; /* they last until the test ends */
    double seconds;
    long peak_kib;
} outcome;

/* Moves to a new, empty folder, which is removed when the test's process exits. */
void enter_scratch_folder(void);

void write_file(const char *path, const char *contents);

/* Runs a line of the shell, or the command with these arguments, in a scratch folder. */
__attribute__((format(printf, 1, 2))) outcome shell(const char *pattern, ...);
#define fulgurite(...) shell("'" FULGURITE_COMMAND "' " __VA_ARGS__)
