/* `fulgurite run`: a program, a file of inputs, and a file of outputs. */
#include "frontend/command/command.h"

#include "codegen/profile.h"
#include "frontend/language/parser.h"
#include "frontend/language/runner.h"

#include <stdio.h>

enum { MOST_THREADS = 4096, MOST_CALLS = 100000000 };

static void write_text(const char *path, const char *contents) {
    FILE *file = fopen(path, "we");
    REQUIRE(file, FG_ERROR_FILE, "%s: cannot write it: %m", path);
    bool failed = fputs(contents, file) < 0;
    REQUIRE(fclose(file) == 0 && !failed, FG_ERROR_FILE, "%s: cannot write it: %m", path);
}

static void write_timings(const char *path, double compile_seconds, const double *call_seconds, int calls) {
    text json = {0};
    append(&json, "{\"compile_seconds\": %.9f, \"call_seconds\": [", compile_seconds);
    for (int i = 0; i < calls; i++)
        append(&json, "%s%.9f", i ? ", " : "", call_seconds[i]);
    append(&json, "]}\n");
    write_text(path, json.at);
}

static void write_profile(const command_line *line, profile *timed) {
    const char *table = profile_table(timed), *timeline = profile_timeline(timed),
               *path = option_text(line, "--timeline");
    profile_free(timed);
    if (option_text(line, "--profile"))
        (void)fputs(*table ? table : "no compiled kernel ran\n", stdout);
    if (path)
        write_text(path, timeline);
}

static run_request read_request(const command_line *line) {
    refuse_together(line, "--backward", "--jvp");
    return (run_request){
        .executor = option_executor(line),
        .backward = option_text(line, "--backward"),
        .jvp = option_text(line, "--jvp"),
        .calls = option_count(line, "--repeat", MOST_CALLS, 1),
        .inputs_name = required_option(line, "--inputs"),
    };
}

static void perform_run(command_line *line) {
    const char *path = required_program(line);
    run_request request = read_request(line);
    const char *outputs_path = required_option(line, "--outputs");
    fg_set_threads(option_count(line, "--threads", MOST_THREADS, 0));

    // The data is read before the clock starts, but a fault in the program is the first to be reported.
    request.inputs = fg_safetensors_load(request.inputs_name);
    const char *unreadable = request.inputs ? NULL : format("%s", fg_last_error());
    double start = seconds_now();
    line->program = source_read(path);
    request.captured = parse_program(line->program);
    REQUIRE(request.inputs, FG_ERROR_FILE, "%s", unreadable);

    profile *timed =
        option_text(line, "--profile") || option_text(line, "--timeline") ? profile_start() : NULL;
    run_report done = run_program(request);
    fg_status saved = fg_safetensors_save(done.outputs, outputs_path);
    fg_safetensors_free(done.outputs);
    propagate(saved);
    if (option_text(line, "--timings"))
        write_timings(option_text(line, "--timings"), done.ready_at - start, done.call_seconds,
                      request.calls);
    if (timed)
        write_profile(line, timed);
}

const command run_command = {
    .name = "run",
    .usage = "PROGRAM.fg --inputs IN.safetensors --outputs OUT.safetensors [OPTION...]",
    .summary = "Compile a program and call it on the tensors of a file.",
    .options =
        {
            {"--inputs", "FILE", "has a tensor for each parameter, under its name"},
            {"--outputs", "FILE", "gets out0, out1, ... and the inputs that the program changed"},
            {"--backward", NULL, "back-propagate outN.cotangent (1 for a scalar), and write x.grad"},
            {"--jvp", "X,W", "push X.tangent and W.tangent forward, and write outN.tangent"},
            {"--executor", "NAME", "jit or interpreter"},
            {"--threads", "N", "use at most N threads; by default, one for each core"},
            {"--repeat", "N", "make N calls on the same tensors, and write the last one's results"},
            {"--timings", "FILE", "write the seconds of compiling and of each call, as JSON"},
            {"--profile", NULL, "print the time, speed and source lines of each kernel"},
            {"--timeline", "FILE", "write the tasks of the last call as a Chrome trace"},
        },
    .perform = perform_run,
};
