#include "example.h"

#include <limits.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

static double started;

double seconds(void) {
    struct timespec now;
    (void)clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9 - started;
}

static void print_help(const char *program, const char *summary, const option *options) {
    printf("usage: %s [OPTION VALUE]...\n\n%s\n\n", program, summary);
    for (const option *o = options; o->name; o++) {
        printf("  %-16s %s", o->name, o->help);
        if (o->count || o->number)
            printf(" (default: %g)", o->count ? *o->count : *o->number);
        else if (*o->text)
            printf(" (default: %s)", *o->text);
        printf("\n");
    }
}

static bool take_value(const option *o, const char *given) {
    if (o->text) {
        *o->text = given;
        return true;
    }
    char *end = NULL;
    double number = o->count ? (double)strtoll(given, &end, 10) : strtod(given, &end);
    bool in_range = o->count ? number >= o->least && number <= INT_MAX : number > 0 && isfinite(number);
    if (end == given || *end || !in_range)
        return false;
    if (o->count)
        *o->count = (int)number;
    else
        *o->number = number;
    return true;
}

void parse_options(int argc, char **argv, const char *summary, const option *options) {
    started = seconds();
    (void)setvbuf(stdout, NULL, _IOLBF, 0); // progress shows through a pipe too
    for (int i = 1; i < argc; i += 2) {
        if (strcmp(argv[i], "--help") == 0 || strcmp(argv[i], "-h") == 0) {
            print_help(argv[0], summary, options);
            exit(EXIT_SUCCESS);
        }
        const option *o = options;
        while (o->name && strcmp(o->name, argv[i]) != 0)
            o++;
        if (o->name && i + 1 < argc && take_value(o, argv[i + 1]))
            continue;
        if (!o->name || i + 1 == argc)
            (void)fprintf(stderr, "%s %s; try --help\n", argv[i],
                          o->name ? "needs a value" : "is not an option");
        else
            (void)fprintf(stderr, "%s cannot be '%s'; try --help\n", argv[i], argv[i + 1]);
        exit(2);
    }
}

void die(const char *pattern, ...) {
    va_list arguments;
    va_start(arguments, pattern);
    (void)vfprintf(stderr, pattern, arguments);
    va_end(arguments);
    (void)fputc('\n', stderr);
    exit(EXIT_FAILURE);
}

void check(fg_status status) {
    if (status != FG_OK)
        die("%s", fg_last_error());
}

void *checked(void *made) {
    if (!made)
        die("%s", fg_last_error());
    return made;
}

double call_for_number(fg_function *function, fg_tensor *const *inputs, int count) {
    fg_tensor *result = NULL;
    check(fg_call(function, inputs, count, &result, 1));
    double number = fg_tensor_item(result);
    fg_tensor_release(result);
    return number;
}
