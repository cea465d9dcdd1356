/* fashion_mnist.c on several processes, each of which takes a part of every batch:
 *
 *     mpirun -n 2 build/examples/fashion_mnist_mpi
 */
#include "support/fashion.h"

#include <fulgurite/mpi.h>

typedef struct model {
    fg_module *root, *fc1, *fc2, *fc3;
    fg_optimizer *adamw;
} model;

static fg_tensor_proxy logits_of(const model *m, fg_tensor_proxy images) {
    fg_tensor_proxy x = fg_sub(fg_mul(fg_flatten(images, 1), 2.0 / 255), 1); // [batch, PIXELS], in -1 .. 1
    x = fg_relu(fg_linear_layer(m->fc1, x));
    x = fg_relu(fg_linear_layer(m->fc2, x));
    return fg_linear_layer(m->fc3, x); // [batch, CLASSES]
}

static void train_step(fg_trace *trace, const fg_runtime_tensor_proxy *args, void *context) {
    const model *m = context;
    fg_tensor_proxy loss = fg_cross_entropy(logits_of(m, args[0].proxy), args[1].proxy);
    fg_optimizer_step(m->adamw, loss);
    fg_return(trace, fg_all_reduce(loss, "mean"));
}

static void count_right(fg_trace *trace, const fg_runtime_tensor_proxy *args, void *context) {
    fg_return(trace, fg_sum(fg_eq(fg_argmax(logits_of(context, args[0].proxy), 1), args[1].proxy)));
}

int main(int argc, char **argv) {
    const char *folder = FASHION_FOLDER, *checkpoint = NULL;
    int epochs = 10, batch_size = 128, seed = 0;
    double rate = 2e-3;
    parse_options(
        argc, argv, "Trains a perceptron on Fashion-MNIST, and prints its test accuracy.",
        (option[]){{"--data", "the folder of the four .gz files", .text = &folder},
                   {"--epochs", "passes over the training set", .count = &epochs},
                   {"--batch", "images in a step, on all ranks together", .count = &batch_size, .least = 1},
                   {"--rate", "the first learning rate", .number = &rate},
                   {"--seed", "for the initial weights", .count = &seed},
                   {"--checkpoint", "a file to save each epoch in, and resume from", .text = &checkpoint},
                   {0}});
    check(fg_join(fg_mpi_transport()));
    fg_seed(seed);

    model m = {.root = fg_module_new(FG_F32)};
    m.fc1 = fg_add_linear(m.root, "fc1", PIXELS, 256);
    m.fc2 = fg_add_linear(m.root, "fc2", 256, 128);
    m.fc3 = fg_add_linear(m.root, "fc3", 128, CLASSES);
    m.adamw = checked(fg_optimizer_new(m.root, FG_ADAMW, rate));
    fg_function *step = checked(
        fg_jit_with(train_step, &m, &(fg_jit_options){sizeof(fg_jit_options), .data_parallel = true}));
    fg_function *test = checked(fg_jit(count_right, &m));

    fashion_train((classifier){m.root, m.adamw, step, test, checkpoint}, folder, epochs, batch_size);

    fg_function_free(step);
    fg_function_free(test);
    fg_optimizer_free(m.adamw);
    fg_module_free(m.root);
    check(fg_leave());
    return 0;
}
