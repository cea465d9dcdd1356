/* A program as a user of 0.2 wrote it. It must go on compiling, unchanged, and resume from its checkpoint.
 * Usage: program CHECKPOINT. If there is no such file, it trains from the start and saves one. */
#include <fulgurite/fulgurite.h>
#include <math.h>
#include <stddef.h>
#include <stdio.h>
#include <unistd.h>

/* What programs that are already compiled rely on. */
_Static_assert(FG_I16 == 9 && FG_C128 == 11 && FG_ARG_SIZE == 10 && FG_UNUSED == 1, "numbers");
_Static_assert(sizeof(fg_array) == 32 && sizeof(fg_named_size) == 24, "sizes");
_Static_assert(offsetof(fg_jit_options, named_size_count) == 48 && offsetof(fg_call_options, seed) == 56 &&
                   offsetof(fg_checkpoint_options, partial) == 48 &&
                   offsetof(fg_profile_options, timeline) == 20,
               "options grow only at their ends");

enum { SAVED_STEPS = 20, MORE_STEPS = 4, BATCH = 4, LONGEST = 9 };

typedef struct model {
    fg_module *root, *reader, *output;
    fg_optimizer *adam;
    int traces;
} model;

static int take_sine(const fg_array *inputs, const fg_array *results) {
    for (int64_t i = 0; i < inputs[0].count; i++)
        ((float *)results[0].data)[i] = sinf(((const float *)inputs[0].data)[i]);
    return 0;
}

static void smooth(fg_trace *trace, const fg_tensor_proxy *args, void *context) {
    fg_return(trace, fg_lerp(args[0], args[1], 0.5));
}

/* The model learns the sine of a sequence's running average. */
static void train(fg_trace *trace, const fg_runtime_tensor_proxy *args, void *context) {
    model *m = context;
    m->traces++;
    fg_tensor_proxy x = fg_add(args[0], fg_mul(fg_randn_like(args[0]), 0.1));
    fg_tensor_proxy average = fg_at(fg_scan(smooth, NULL, fg_zeros(BATCH, 1), x), 0);
    fg_tensor_proxy target = fg_at(fg_extern(take_sine, NULL, average, average), 0);
    fg_tensor_proxy states = fg_at(fg_recurrent_layer(m->reader, x, fg_none), 0);
    fg_tensor_proxy last = fg_narrow(states, 0, fg_size(fg_size_of(x, 0), '-', 1), 1);
    fg_tensor_proxy loss = fg_mse_loss(fg_linear_layer(m->output, fg_squeeze(last, 0)), target);
    fg_optimizer_step(m->adam, loss);
    fg_return(trace, loss);
}

/* The last loss, or nan. Each step has a length of its own. */
static double run(fg_function *step, int first, int count) {
    double last = NAN;
    for (int i = first; i < first + count; i++) {
        float samples[LONGEST * BATCH];
        for (int k = 0; k < LONGEST * BATCH; k++)
            samples[k] = (float)((k * 7 + i * 3) % 11 - 5) / 3;
        const uint64_t seed = (uint64_t)i;
        fg_tensor *x = fg_tensor_wrap(FG_F32, FG_SHAPE(LONGEST - i % 5, BATCH, 1), NULL, samples, NULL, NULL);
        fg_tensor *loss = NULL;
        fg_call_options options = {.size = sizeof options, .threads = 1, .seed = &seed};
        last = fg_call_with(step, &x, 1, &loss, 1, &options) ? NAN : fg_tensor_item(loss);
        fg_tensor_release(loss);
        fg_tensor_release(x);
    }
    return last;
}

int main(int argc, char **argv) {
    if (argc != 2)
        return 2;
    bool resumes = access(argv[1], F_OK) == 0;
    model m = {.root = resumes ? fg_module_new_for_loading(FG_F32) : fg_module_new(FG_F32)};
    m.reader = fg_add_lstm(m.root, "reader", 1, 4, 1, false);
    m.output = fg_add_linear(m.root, "output", 4, 1);
    m.adam = fg_optimizer_new(m.root, FG_ADAM, 0.02);
    fg_named_size time = {.name = "time", .input = 0, .dim = 0, .at_most = LONGEST};
    fg_jit_options options = {.size = sizeof options, .named_sizes = &time, .named_size_count = 1};
    fg_function *step = fg_jit_with(train, &m, &options);

    int64_t done = SAVED_STEPS;
    fg_checkpoint_options loading = {.size = sizeof loading, .optimizer = m.adam, .step = &done};
    if (!resumes)
        run(step, 0, SAVED_STEPS);
    fg_status status = resumes ? fg_checkpoint_load_with(argv[1], m.root, &loading)
                               : fg_checkpoint_save(argv[1], m.root, m.adam, done);
    double loss = status ? NAN : run(step, (int)done, MORE_STEPS);
    if (isnan(loss))
        puts(fg_last_error());
    else
        printf("step %d, loss %.5f, traces %d\n", (int)done + MORE_STEPS, loss, m.traces);

    fg_function_free(step);
    fg_optimizer_free(m.adam);
    fg_module_free(m.root);
    return isnan(loss);
}
