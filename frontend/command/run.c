/* `fulgurite run`: a program, a file of inputs, and a file of outputs. */
#include "frontend/command/model.h"

#include "codegen/profile.h"
#include "frontend/language/parser.h"
#include "frontend/language/runner.h"
#include "frontend/library/loaded.h"
#include "frontend/library/run.h"
#include "fulgurite/distributed.h"
#include "runtime/files/replace.h"

#include <stdio.h>
#include <string.h>

enum { MOST_CALLS = 100000000 };

static void write_text(const char *path, const char *contents) {
    propagate(replace_file_with(path, contents, strlen(contents)));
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

/* Before a run that may be long, and whose work would be lost. Only the outputs may replace the inputs. */
static void check_destinations(const command_line *line) {
    static const char *const files[] = {"--inputs", "--outputs", "--timings", "--timeline"};
    for (int i = 1; i < LENGTH(files); i++) {
        if (!option_text(line, files[i]))
            continue;
        refuse_overwriting(line, files[i], required_program(line));
        for (int earlier = 0; i > 1 && earlier < i; earlier++)
            refuse_overwriting(line, files[i], option_text(line, files[earlier]));
        require_writable(option_text(line, files[i]));
    }
}

static run_request read_request(const command_line *line) {
    refuse_together(line, "--backward", "--jvp");
    return (run_request){
        .executor = option_executor(line),
        .check_finite = option_text(line, "--check-finite"),
        .data_parallel = option_text(line, "--data-parallel"),
        .backward = option_text(line, "--backward"),
        .jvp = option_text(line, "--jvp"),
        .memory_budget = option_bytes(line, "--memory-budget"),
        .calls = option_count(line, "--repeat", MOST_CALLS, 1),
    };
}

static void check_kind_of_file(const command_line *line, bool is_library) {
    static const char *const for_source[] = {"--executor",      "--check-finite",  "--profile", "--timeline",
                                             "--data-parallel", "--memory-budget", "--at-most", "--sizes"};
    for (int i = 0; is_library && i < LENGTH(for_source); i++)
        if (option_text(line, for_source[i]))
            usage_error(line->command, "%s needs a program's source, not a library", for_source[i]);
    if (!is_library && option_text(line, "--program"))
        usage_error(line->command, "--program needs a library, and %s is not one", required_program(line));
}

static void perform_run(command_line *line) {
    const char *path = required_program(line);
    run_request request = read_request(line);
    required_option(line, "--inputs");
    required_option(line, "--outputs");
    fg_set_threads(option_count(line, "--threads", MOST_THREADS, 0));
    bool is_library = is_elf_file(path);
    check_kind_of_file(line, is_library);
    if (request.data_parallel)
        join_job(line);
    check_destinations(line);
    request.inputs_name = option_text(line, "--inputs");

    // The data is read before the clock starts, but a fault in the program is the first to be reported.
    request.inputs = fg_safetensors_load(request.inputs_name);
    const char *unreadable = request.inputs ? NULL : format("%s", fg_last_error());
    double start = seconds_now();
    if (!is_library && request.inputs)
        request.captured = read_program(line, request.inputs, request.backward);
    else if (!is_library && !is_model_path(path))
        parse_program(line->program = source_read(path));
    REQUIRE(request.inputs, FG_ERROR_FILE, "%s", unreadable);

    profile *timed =
        option_text(line, "--profile") || option_text(line, "--timeline") ? profile_start() : NULL;
    static run_report done; // so that the outputs of a run that then fails are not reported as a leak
    done = is_library ? run_library(request, path, option_text(line, "--program")) : run_program(request);
    if (option_text(line, "--timings"))
        write_timings(option_text(line, "--timings"), done.ready_at - start, done.call_seconds,
                      request.calls);
    if (timed)
        write_profile(line, timed);
    // Last, so that a run that fails has replaced no tensors.
    if (option_text(line, "--outputs"))
        propagate(fg_safetensors_save(done.outputs, option_text(line, "--outputs")));
    fg_safetensors_free(done.outputs);
    if (request.data_parallel)
        propagate(fg_leave());
}

const command run_command = {
    .name = "run",
    .usage = "PROGRAM.fg|MODEL.onnx|LIBRARY.so --inputs IN.safetensors --outputs OUT.safetensors [OPTION...]",
    .summary = "Call a program, a model or a compiled library on the tensors of a file.",
    .options =
        {
            {"--inputs", "FILE", "has a tensor for each parameter, under its name"},
            {"--outputs", "FILE", "gets out0, out1, ... and the inputs that the program changed"},
            {"--backward", NULL, "back-propagate outN.cotangent (1 for a scalar), and write x.grad"},
            {"--jvp", "X,W", "push X.tangent and W.tangent forward, and write outN.tangent"},
            {AT_MOST_OPTION},
            {SIZES_OPTION},
            {"--check-finite", NULL, "stop at the first op that makes a nan or an inf, and name its line"},
            {"--memory-budget", "BYTES",
             "compute again what a backward reads, to fit in this, such as 100MB"},
            {"--data-parallel", NULL, "run as a rank under mpirun; {rank} in a FILE stands for its number"},
            {"--program", "NAME", "which of a library's programs to call, if it has several"},
            {"--executor", "NAME", "jit or interpreter"},
            {"--threads", "N", "use at most N threads; by default, one for each core"},
            {"--repeat", "N", "make N calls on the same tensors, and write the last one's results"},
            {"--timings", "FILE", "write the seconds of compiling and of each call, as JSON"},
            {"--profile", NULL, "print the time, speed and source lines of each kernel"},
            {"--timeline", "FILE", "write the tasks of the last call as a Chrome trace"},
        },
    .perform = perform_run,
};
