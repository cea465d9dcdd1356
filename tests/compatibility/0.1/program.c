/* A program as a user of 0.1 wrote it. It must go on compiling, unchanged, and resume from its checkpoint.
 * Usage: program CHECKPOINT. If there is no such file, it trains from the start and saves one. */
#include <fulgurite/fulgurite.h>
#include <math.h>
#include <stddef.h>
#include <stdio.h>
#include <unistd.h>

/* What programs that are already compiled rely on. */
_Static_assert(FG_F64 == 8 && FG_ERROR_DISTRIBUTED == 15 && FG_ARG_LIST == 9 && FG_EPSILON == 6, "numbers");
_Static_assert(FG_ADAMW == 2 && FG_EXECUTOR_INTERPRETER == 2 && FG_FORMAT_ASSEMBLY == 5, "numbers");
_Static_assert(sizeof(fg_shape) == 136 && sizeof(fg_arg) == 32 && sizeof(fg_runtime_tensor_proxy) == 24,
               "sizes");
_Static_assert(offsetof(fg_jit_options, data_parallel) == 25 &&
                   offsetof(fg_call_options, result_tangents) == 40 &&
                   offsetof(fg_backward_options, input_count) == 40,
               "options grow only at their ends");

enum { SAVED_STEPS = 20, MORE_STEPS = 4 };

typedef struct model {
    fg_module *root, *hidden, *norm, *output;
    fg_optimizer *adamw;
} model;

static void train(fg_trace *trace, const fg_runtime_tensor_proxy *args, void *context) {
    const model *m = context;
    fg_tensor_proxy x = fg_randn(32, 2);
    fg_tensor_proxy hidden = fg_norm_layer(m->norm, fg_linear_layer(m->hidden, x), fg_kw(eps, 1e-3));
    fg_tensor_proxy y =
        fg_linear_layer(m->output, fg_dropout(fg_gelu(hidden), 0.1, fg_module_is_training(m->root)));
    fg_tensor_proxy loss = fg_mse_loss(y, fg_sum(fg_square(x), fg_ints(1), fg_kw(keepdim, true)));
    fg_optimizer_step(m->adamw, loss);
    fg_return(trace, loss);
}

/* The last loss, or nan. */
static double run(fg_function *step, int count) {
    double last = NAN;
    for (int i = 0; i < count; i++) {
        fg_tensor *loss = NULL;
        last = fg_call(step, NULL, 0, &loss, 1) ? NAN : fg_tensor_item(loss);
        fg_tensor_release(loss);
    }
    return last;
}

int main(int argc, char **argv) {
    model m = {.root = fg_module_new(FG_F32)};
    m.hidden = fg_add_linear(m.root, "hidden", 2, 8);
    m.norm = fg_add_batch_norm(m.root, "norm", 8);
    m.output = fg_add_linear(m.root, "output", 8, 1);
    m.adamw = fg_optimizer_new(m.root, FG_ADAMW, 0.05);
    fg_optimizer_add_group(m.adamw, "*.bias");
    fg_function *step =
        fg_jit_with(train, &m, &(fg_jit_options){.size = sizeof(fg_jit_options), .name = "train"});

    int64_t done = SAVED_STEPS;
    fg_status status = FG_ERROR_ARGUMENT;
    if (argc == 2 && access(argv[1], F_OK) == 0) {
        status = fg_checkpoint_load(argv[1], m.root, m.adamw, &done);
    } else if (argc == 2) {
        fg_optimizer_set(m.adamw, 1, FG_LEARNING_RATE, 0.2);
        run(step, SAVED_STEPS);
        status = fg_checkpoint_save(argv[1], m.root, m.adamw, done);
    }
    if (status)
        puts(fg_last_error());
    else
        printf("step %d, loss %.3f\n", (int)done + MORE_STEPS, run(step, MORE_STEPS));

    fg_function_free(step);
    fg_optimizer_free(m.adamw);
    fg_module_free(m.root);
    return (int)status;
}
