/* Reads a command line against a subcommand's row. */
#include "frontend/command/command.h"

#include "runtime/suggestion.h"

#include <libgen.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

void usage_error(const command *used, const char *pattern, ...) {
    va_list arguments;
    va_start(arguments, pattern);
    (void)fputs("fulgurite: ", stderr);
    (void)vfprintf(stderr, pattern, arguments);
    va_end(arguments);
    if (used)
        (void)fprintf(stderr, "\nusage: fulgurite %s %s", used->name, used->usage);
    (void)fprintf(stderr, "\nTry `fulgurite %s%s--help`.\n", used ? used->name : "", used ? " " : "");
    exit(EXIT_USAGE);
}

static void print_help(const command *used) {
    printf("usage: fulgurite %s %s\n\n%s\n\n", used->name, used->usage, used->summary);
    for (const command_option *option = used->options; option->name; option++)
        printf("  %-22s %s\n", format("%s %s", option->name, option->placeholder ? option->placeholder : ""),
               option->help);
}

static int option_index(const command *used, const char *name) {
    suggestion nearest = {.typed = name};
    for (int i = 0; used->options[i].name; i++) {
        if (strcmp(used->options[i].name, name) == 0)
            return i;
        suggestion_offer(&nearest, used->options[i].name);
    }
    usage_error(used, "%s has no option %s%s", used->name, name, suggestion_text(nearest));
}

/* `--name`, `--name VALUE` or `--name=VALUE`. Returns the last word that it took. */
static char *const *read_option(command_line *line, char *const *word) {
    const char *equals = strchr(*word, '=');
    const char *name = equals ? format("%.*s", (int)(equals - *word), *word) : *word;
    int index = option_index(line->command, name);
    const char *placeholder = line->command->options[index].placeholder, *given = equals ? equals + 1 : "";
    if (line->values[index])
        usage_error(line->command, "%s is given twice", name);
    if (!placeholder && equals)
        usage_error(line->command, "%s takes no value", name);
    if (placeholder && !equals && word[1] && strncmp(word[1], "--", 2) != 0)
        given = *++word;
    if (placeholder && !*given)
        usage_error(line->command, "%s needs a value: %s %s", name, name, placeholder);
    line->values[index] = given;
    return word;
}

void read_command_line(command_line *line, char *const *words) {
    bool options_ended = false;
    for (; *words; words++) {
        if (options_ended || **words != '-') {
            if (line->operands.count && !line->command->takes_several)
                usage_error(line->command, "%s takes one program, but got %s and %s", line->command->name,
                            line->operands.at[0], *words);
            PUSH(line->operands, *words);
        } else if (strcmp(*words, "--help") == 0 || strcmp(*words, "-h") == 0) {
            print_help(line->command);
            exit(EXIT_SUCCESS);
        } else if (strcmp(*words, "--") == 0) {
            options_ended = true;
        } else {
            words = read_option(line, words);
        }
    }
}

const char *option_text(const command_line *line, const char *name) {
    return line->values[option_index(line->command, name)];
}

const char *required_option(const command_line *line, const char *name) {
    if (!option_text(line, name))
        usage_error(line->command, "%s needs %s", line->command->name, name);
    return option_text(line, name);
}

const char *required_program(const command_line *line) {
    if (!line->operands.count)
        usage_error(line->command, "%s needs a program", line->command->name);
    return line->operands.at[0];
}

int option_count(const command_line *line, const char *name, int most, int absent) {
    const char *given = option_text(line, name);
    if (!given)
        return absent;
    char *end = NULL;
    long count = strtol(given, &end, 10);
    if (*end || count < 1 || count > most)
        usage_error(line->command, "%s takes a whole number from 1 to %d, not %s", name, most, given);
    return (int)count;
}

double option_positive(const command_line *line, const char *name, double absent) {
    const char *given = option_text(line, name);
    char *end = NULL;
    double number = given ? strtod(given, &end) : absent;
    if (given && (*end || !(number > 0) || isinf(number)))
        usage_error(line->command, "%s takes a positive number, not %s", name, given);
    return number;
}

int64_t option_bytes(const command_line *line, const char *name) {
    static const struct {
        const char *name;
        double bytes;
    } units[] = {{"", 1},          {"kB", 1e3},      {"MB", 1e6},     {"GB", 1e9},
                 {"KiB", 1 << 10}, {"MiB", 1 << 20}, {"GiB", 1 << 30}};
    const char *given = option_text(line, name);
    if (!given)
        return 0;
    char *unit = NULL;
    double count = strtod(given, &unit);
    for (int i = 0; i < LENGTH(units); i++)
        if (strcasecmp(unit, units[i].name) == 0 && count * units[i].bytes >= 1 &&
            count * units[i].bytes < 0x1p63)
            return (int64_t)(count * units[i].bytes);
    usage_error(line->command, "%s takes a number of bytes, such as 50000, 100MB or 1.5GiB, not %s", name,
                given);
}

int option_choice(const command_line *line, const char *name, const char *const *choices, int count,
                  int absent) {
    const char *given = option_text(line, name);
    if (!given)
        return absent;
    text listed = {0};
    for (int i = 0; i < count; i++) {
        if (strcmp(given, choices[i]) == 0)
            return i;
        append(&listed, "%s%s", !i ? "" : i + 1 < count ? ", " : " or ", choices[i]);
    }
    usage_error(line->command, "%s takes %s, not %s", name, listed.at, given);
}

fg_executor option_executor(const command_line *line) {
    static const char *const executors[] = {"default", "jit", "interpreter"}; // in fg_executor's order
    return option_choice(line, "--executor", executors, LENGTH(executors), FG_EXECUTOR_DEFAULT);
}

void refuse_together(const command_line *line, const char *first, const char *second) {
    if (option_text(line, first) && option_text(line, second))
        usage_error(line->command, "%s and %s cannot be used together", first, second);
}

static bool same_file(const char *first, const char *second) {
    struct stat a, b;
    if (stat(first, &a) != 0 || stat(second, &b) != 0)
        return strcmp(first, second) == 0;
    return S_ISREG(a.st_mode) && a.st_dev == b.st_dev && a.st_ino == b.st_ino;
}

void refuse_overwriting(const command_line *line, const char *name, const char *precious) {
    if (precious && same_file(option_text(line, name), precious))
        usage_error(line->command, "%s would overwrite %s; give it a file of its own", name, precious);
}

void require_writable(const char *path) {
    struct stat facts;
    bool exists = stat(path, &facts) == 0;
    REQUIRE(!exists || !S_ISDIR(facts.st_mode), FG_ERROR_FILE, "%s: cannot write: it is a folder", path);
    REQUIRE(access(exists ? path : format("%s/", dirname(format("%s", path))), W_OK) == 0, FG_ERROR_FILE,
            "%s: cannot write: %m", path);
}
