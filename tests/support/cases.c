#include "support/cases.h"

#include <stdlib.h>
#include <string.h>

typedef struct writing {
    program_case given;
    text out;
} writing;

static void list_multiples(writing *job, const char *name, int unit) {
    char *sizes = strstr(job->given.parameters, format("%s: ", name));
    if (!sizes)
        return;
    long count = 1;
    for (sizes = strchr(sizes, '['); *sizes != ']' && sizes[1] != ']';)
        count *= strtol(sizes + 1, &sizes, 10);
    append(&job->out, "# %s = ", name);
    for (long i = 1; i <= count; i++)
        append(&job->out, "%ld, ", i * unit);
    append(&job->out, "\n");
}

static void write_program(void *context) {
    writing *job = context;
    append(&job->out, "def f(%s):\n", job->given.parameters);
    for (char *lines = format("%s", job->given.body); lines;)
        append(&job->out, "    %s\n", strsep(&lines, "\n"));
    for (char *quote = job->out.at; (quote = strchr(quote, '\''));)
        *quote = '"';
    list_multiples(job, "x", 1);
    list_multiples(job, "w", 10);
}

const char *case_text(program_case given) {
    writing job = {given};
    with_test_arena(write_program, &job);
    return job.out.at;
}

static test_run how_to_run(program_case given) {
    return (test_run){.backward = !given.jvp, .jvp = given.jvp, .unit_derivatives = true};
}

void expect_case(program_case given) {
    expect_outputs(expect_executors_agree(case_text(given), how_to_run(given)), given.claims);
}

void expect_case_refused(program_case given, fg_status status) {
    test_run how = how_to_run(given);
    for (how.executor = FG_EXECUTOR_JIT; how.executor <= FG_EXECUTOR_INTERPRETER; how.executor++)
        expect_refusal(case_text(given), how, status, given.claims);
}
