/* Trains a convolutional network on Fashion-MNIST. Batch norm and dropout follow the model's train or eval
 * mode, and the biases and norms are in a group with no weight decay. */
#include "support/fashion.h"

enum { BLOCKS = 2 };

typedef struct model {
    fg_module *root, *convs[BLOCKS], *norms[BLOCKS], *fc1, *fc2;
    fg_optimizer *adamw;
} model;

static model model_new(double rate) {
    model m = {.root = fg_module_new(FG_F32)};
    m.convs[0] = fg_add_conv(m.root, "conv1", 1, 32, FG_SHAPE(3, 3), 1);
    m.norms[0] = fg_add_batch_norm(m.root, "norm1", 32);
    m.convs[1] = fg_add_conv(m.root, "conv2", 32, 64, FG_SHAPE(3, 3), 1);
    m.norms[1] = fg_add_batch_norm(m.root, "norm2", 64);
    m.fc1 = fg_add_linear(m.root, "fc1", 64 * (SIDE / 4) * (SIDE / 4), 128);
    m.fc2 = fg_add_linear(m.root, "fc2", 128, CLASSES);

    m.adamw = checked(fg_optimizer_new(m.root, FG_ADAMW, rate));
    check(fg_optimizer_add_group(m.adamw, "*.bias norm*"));
    check(fg_optimizer_set(m.adamw, 1, FG_WEIGHT_DECAY, 0));
    return m;
}

static fg_tensor_proxy logits_of(const model *m, fg_tensor_proxy images) {
    fg_tensor_proxy x = fg_mul(images, 1.0 / 255); // [batch, 1, SIDE, SIDE]
    for (int i = 0; i < BLOCKS; i++) {             // each halves the side
        x = fg_max_pool2d(fg_conv_layer(m->convs[i], x, fg_kw(padding, 1)), 2);
        x = fg_relu(fg_norm_layer(m->norms[i], x));
    }
    x = fg_relu(fg_linear_layer(m->fc1, fg_flatten(x, 1)));
    x = fg_dropout(x, 0.2, fg_module_is_training(m->root));
    return fg_linear_layer(m->fc2, x); // [batch, CLASSES]
}

static void train_step(fg_trace *trace, const fg_runtime_tensor_proxy *args, void *context) {
    const model *m = context;
    fg_tensor_proxy loss = fg_cross_entropy(logits_of(m, args[0].proxy), args[1].proxy);
    fg_optimizer_step(m->adamw, loss);
    fg_return(trace, loss);
}

static void count_right(fg_trace *trace, const fg_runtime_tensor_proxy *args, void *context) {
    fg_return(trace, fg_sum(fg_eq(fg_argmax(logits_of(context, args[0].proxy), 1), args[1].proxy)));
}

int main(int argc, char **argv) {
    const char *folder = FASHION_FOLDER, *checkpoint = NULL;
    int epochs = 4, batch_size = 64, seed = 0;
    double rate = 2e-3;
    parse_options(argc, argv,
                  "Trains a convolutional network on Fashion-MNIST, and prints its test accuracy.",
                  (option[]){{"--data", "the folder of the four .gz files", .text = &folder},
                             {"--epochs", "passes over the training set", .count = &epochs},
                             {"--batch", "images in a step", .count = &batch_size, .least = 1},
                             {"--rate", "the first learning rate", .number = &rate},
                             {"--seed", "for the initial weights and dropout", .count = &seed},
                             {"--save", "a safetensors file for the trained weights", .text = &checkpoint},
                             {0}});
    fg_seed(seed);
    model m = model_new(rate);
    fg_function *step = checked(fg_jit(train_step, &m)), *test = checked(fg_jit(count_right, &m));

    fashion_train((classifier){m.root, m.adamw, step, test}, folder, epochs, batch_size);
    if (checkpoint)
        check(fg_checkpoint_save(checkpoint, m.root, NULL, 0));

    fg_function_free(step);
    fg_function_free(test);
    fg_optimizer_free(m.adamw);
    fg_module_free(m.root);
    return 0;
}
