#include "support/program.h"

#include "frontend/inspect/inspect.h"
#include "frontend/language/parser.h"
#include "runtime/random.h"
#include "runtime/tensor.h"
#include "support/shell.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* What lasts until the test ends. */

static arena memory;

typedef struct cleanup {
    void (*release)(void *thing);
    void *thing;
} cleanup;

static VECTOR(cleanup) cleanups;

void release_test_memory(void) {
    EACH (due, cleanups)
        due->release(due->thing);
    memset(&cleanups, 0, sizeof cleanups);
    arena_free(&memory);
}

static void add_cleanup(void *due) {
    PUSH(cleanups, *(cleanup *)due);
}

void at_test_end(void (*release)(void *thing), void *thing) {
    with_test_arena(add_cleanup, &(cleanup){release, thing});
}

static void free_file(void *file) {
    fg_safetensors_free(file);
}

static fg_safetensors *kept(fg_safetensors *file) {
    at_test_end(free_file, file);
    return file;
}

void with_test_arena(void (*body)(void *context), void *context) {
    if (protect(&memory, body, context) != FG_OK)
        ck_abort_msg("%s", fg_last_error());
}

/* The arguments and results of the helpers that run under `protect`. */
typedef struct job {
    const char *text, *detail;
    test_run how;
    const trace *captured;
    fg_safetensors *tensors;
    program_use *use;
    void *context; /* of `use` */
} job;

static void perform(void (*body)(void *context), job *work) {
    if (protect(&memory, body, work) != FG_OK)
        ck_abort_msg("%s\nin the program\n%.1500s", fg_last_error(), work->text);
}

static void parse_with_sizes(job *work, bool keeps_names) {
    size_names names = {0};
    for (const test_size *each = work->how.sizes; each < work->how.sizes + LENGTH(work->how.sizes); each++)
        if (each->at_most && keeps_names)
            PUSH(names.choices.at_most, (size_setting){each->name, each->at_most});
        else if (each->name)
            PUSH(names.choices.fixed, (size_setting){each->name, each->actual});
    work->captured = parse_program_with(source_of("test.fg", work->text, strlen(work->text)), &names);
}

static void parse(void *context) {
    parse_with_sizes(context, false);
}

const trace *parse_text(const char *program_text) {
    job work = {program_text};
    perform(parse, &work);
    return work.captured;
}

static void print_stage(void *context) {
    job *work = context;
    parse(work);
    work->detail = inspect_trace(work->captured, (fg_inspect_options){.stage = work->detail});
}

const char *stage_text(const char *program_text, const char *stage) {
    job work = {program_text, stage};
    perform(print_stage, &work);
    return work.detail;
}

/* Inputs. */

static element element_from(double number, fg_dtype dtype) {
    return element_convert((element){.real = number}, FG_F64, dtype);
}

const element *read_elements(const char *listed, const char *name, const fg_tensor *like) {
    VECTOR(element) numbers = {0};
    for (const char *c = listed + strspn(listed, " [],"); *c && *c != '\n'; c += strspn(c, " [],")) {
        char *end = NULL;
        if (*c == 'T' || *c == 'F')
            PUSH(numbers, element_from(*c == 'T', like->dtype));
        else if (dtype_is_float(like->dtype))
            PUSH(numbers, (element){.real = strtod(c, &end)});
        else
            PUSH(numbers, (element){.integer = strtoll(c, &end, 10)});
        ck_assert_msg(end != c, "'%.20s' is not an element of %s", c, dtype_name(like->dtype));
        c = end ? end : c + strcspn(c, ",]\n");
    }
    ck_assert_msg(numbers.count == fg_tensor_count(like), "%s is %s, but %d elements are listed", name,
                  TYPE_OF(like), numbers.count);
    return numbers.at;
}

static const char *directive(const job *work, const char *name, const char *verb) {
    const char *key = format("# %s %s ", name, verb), *found = strstr(work->text, key);
    return found ? found + strlen(key) : NULL;
}

static void fill_listed(fg_tensor *tensor, const char *name, const char *listed) {
    const element *numbers = read_elements(listed, name, tensor);
    for (int64_t i = 0; i < fg_tensor_count(tensor); i++)
        element_store(tensor->dtype, tensor->data, i, numbers[i]);
}

/* The elements depend on the seed and the name alone, so a printed program gets the same ones. */
static void fill_uniform(fg_tensor *tensor, const char *name, uint64_t seed, double low, double high) {
    for (const char *c = name; *c; c++)
        seed = random_bits(seed, (uint64_t)*c);
    for (int64_t i = 0; i < fg_tensor_count(tensor); i++) {
        double number = low + (high - low) * ldexp((double)(random_bits(seed, (uint64_t)i) >> 11), -53);
        element_store(tensor->dtype, tensor->data, i,
                      element_from(dtype_is_float(tensor->dtype) ? number : floor(number), tensor->dtype));
    }
}

static void sample(const job *work, const char *name, const value *like, bool derivative) {
    fg_tensor *given = work->how.inputs ? fg_safetensors_get(work->how.inputs, name) : NULL;
    fg_tensor *tensor = given ? fg_tensor_new(given->dtype, fg_tensor_shape(given), NULL)
                              : fg_tensor_new(like->dtype, shape_to_public(like->shape), NULL);
    fg_status status = tensor ? fg_safetensors_set(work->tensors, name, tensor) : last_status();
    fg_tensor_release(tensor);
    propagate(status);

    const char *listed = directive(work, name, "="), *bounds = directive(work, name, "in");
    if (given)
        tensor_gather(given, tensor->data); // a copy, because the program may write to it
    else if (listed)
        fill_listed(tensor, name, listed);
    else if (bounds)
        fill_uniform(tensor, name, work->how.seed, strtod(bounds, NULL),
                     strtod(strstr(bounds, "..") + 2, NULL));
    else if (derivative && work->how.unit_derivatives)
        fill_uniform(tensor, name, 0, 1, 1);
    else
        fill_uniform(tensor, name, work->how.seed, dtype_is_float(like->dtype) ? -2 : 0, 2);
}

static void sample_all(void *context) {
    job *work = context;
    parse(work);
    work->tensors = kept(fg_safetensors_new());
    EACH (input, work->captured->parameters) {
        sample(work, input->value->name, input->value, false);
        if (work->how.jvp && dtype_is_float(input->value->dtype))
            sample(work, format("%s.tangent", input->value->name), input->value, true);
    }
    for (int i = 0; work->how.backward && i < work->captured->results.count; i++)
        if (!shape_has_names(work->captured->results.at[i].value->shape)) // else it depends on data
            sample(work, format("out%d.cotangent", i), work->captured->results.at[i].value, true);
}

fg_safetensors *sample_inputs(const char *program_text, test_run how) {
    job work = {program_text, .how = how};
    perform(sample_all, &work);
    return work.tensors;
}

void prepare_files(const char *path, const char *program_text, test_run how) {
    enter_scratch_folder();
    write_file(path, program_text);
    ck_assert_msg(fg_safetensors_save(sample_inputs(program_text, how), "in.safetensors") == FG_OK, "%s",
                  fg_last_error());
}

/* Running. */

static run_request request_of(job *work) {
    sample_all(work);
    if (work->how.sizes->at_most)
        parse_with_sizes(work, true);
    cleanups.count--; // the run frees them

    return (run_request){work->captured,
                         .check_finite = work->how.check_finite,
                         .executor = work->how.executor,
                         .backward = work->how.backward,
                         .jvp = work->how.jvp,
                         .memory_budget = work->how.memory_budget,
                         .inputs = work->tensors,
                         .inputs_name = "inputs",
                         .calls = (int)max_i64(work->how.repeat, 1)};
}

static void run(void *context) {
    job *work = context;
    work->tensors = kept(run_program(request_of(work)).outputs);
}

static void hand_over(void *context) {
    job *work = context;
    with_program(request_of(work), work->use, work->context);
}

void with_text_function(const char *program_text, test_run how, program_use *use, void *context) {
    perform(hand_over, &(job){program_text, .how = how, .use = use, .context = context});
}

const fg_safetensors *run_text(const char *program_text, test_run how) {
    job work = {program_text, .how = how};
    perform(run, &work);
    return work.tensors;
}

const fg_safetensors *try_text(const char *program_text, test_run how) {
    job work = {program_text, .how = how};
    return protect(&memory, run, &work) == FG_OK ? work.tensors : NULL;
}

const fg_safetensors *expect_executors_agree(const char *program_text, test_run how) {
    how.executor = FG_EXECUTOR_INTERPRETER;
    fg_seed(how.seed);
    const fg_safetensors *interpreted = run_text(program_text, how);
    how.executor = FG_EXECUTOR_JIT;
    fg_seed(how.seed);
    const fg_safetensors *compiled = run_text(program_text, how);
    expect_close(compiled, interpreted);
    return compiled;
}

static void copy_message(void *context) {
    *(const char **)context = format("%s", fg_last_error());
}

const char *expect_refusal(const char *program_text, test_run how, fg_status status, const char *fragments) {
    fg_status got = protect(&memory, run, &(job){program_text, .how = how});
    ck_assert_msg(got != FG_OK, "this is not refused:\n%.1500s", program_text);
    const char *message = NULL;
    with_test_arena(copy_message, (void *)&message);
    ck_assert_msg(got == status, "the status is %d, not %d: %s", got, status, message);
    expect_fragments(message, fragments);
    return message;
}

/* Text. */

int count_occurrences(const char *haystack, const char *needle) {
    int count = 0;
    for (const char *found = strstr(haystack, needle); found; found = strstr(found + strlen(needle), needle))
        count++;
    return count;
}

void expect_fragments(const char *haystack, const char *fragments) {
    while (*fragments) {
        size_t length = strcspn(fragments, "|");
        ck_assert_msg(memmem(haystack, strlen(haystack), fragments, length), "'%.*s' is not in:\n%.3000s",
                      (int)length, fragments, haystack);
        fragments += length + (fragments[length] != 0);
    }
}
