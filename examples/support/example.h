/* What every example needs beside fulgurite: options, a clock, and stopping at an error. */
#pragma once

#include <fulgurite/fulgurite.h>

/* One of `text`, `count` and `number` holds the default, and receives what is given. */
typedef struct option {
    const char *name, *help;
    const char **text;
    int *count;     /* at least `least` */
    double *number; /* positive */
    int least;
} option;

/* `options` ends with a zeroed one. Exits after --help, and with status 2 for a wrong command line. */
void parse_options(int argc, char **argv, const char *summary, const option *options);

__attribute__((format(printf, 1, 2))) _Noreturn void die(const char *pattern, ...);

/* These exit with fulgurite's message, for a status that is a failure or a pointer that is NULL. */
void check(fg_status status);
void *checked(void *made);

/* Calls a function whose one result is a number, and gives that. */
double call_for_number(fg_function *function, fg_tensor *const *inputs, int count);

/* Since parse_options. */
double seconds(void);
