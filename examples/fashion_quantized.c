/* Quantization-aware training of the perceptron of fashion_mnist.c. Every product reads quantized activations
 * and weights, and its gradients go straight through to the f32 weights that AdamW updates. */
#include "support/fashion.h"

typedef struct model {
    fg_module *root, *fc1, *fc2, *fc3;
    fg_optimizer *adamw;
    const char *scheme;
} model;

static fg_tensor_proxy quantized_linear(const fg_module *layer, fg_tensor_proxy x, const char *scheme) {
    fg_tensor_proxy weight = fg_quantize(fg_module_capture(layer, "weight"), scheme);
    return fg_linear(fg_quantize(x, scheme), weight, fg_module_capture(layer, "bias"));
}

static fg_tensor_proxy logits_of(const model *m, fg_tensor_proxy images) {
    fg_tensor_proxy x = fg_sub(fg_mul(fg_flatten(images, 1), 2.0 / 255), 1); // [batch, PIXELS], in -1 .. 1
    x = fg_relu(quantized_linear(m->fc1, x, m->scheme));
    x = fg_relu(quantized_linear(m->fc2, x, m->scheme));
    return quantized_linear(m->fc3, x, m->scheme); // [batch, CLASSES]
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
    const char *folder = FASHION_FOLDER;
    model m = {.scheme = "fp8_e4m3"};
    int epochs = 10, batch_size = 128, seed = 0;
    double rate = 2e-3;
    parse_options(argc, argv, "Trains a quantized perceptron on Fashion-MNIST, and prints its test accuracy.",
                  (option[]){{"--scheme", "for activations and weights", .text = &m.scheme},
                             {"--data", "the folder of the four .gz files", .text = &folder},
                             {"--epochs", "passes over the training set", .count = &epochs},
                             {"--batch", "images in a step", .count = &batch_size, .least = 1},
                             {"--rate", "the first learning rate", .number = &rate},
                             {"--seed", "for the initial weights", .count = &seed},
                             {0}});
    fg_seed(seed);

    m.root = fg_module_new(FG_F32);
    m.fc1 = fg_add_linear(m.root, "fc1", PIXELS, 256);
    m.fc2 = fg_add_linear(m.root, "fc2", 256, 128);
    m.fc3 = fg_add_linear(m.root, "fc3", 128, CLASSES);
    m.adamw = checked(fg_optimizer_new(m.root, FG_ADAMW, rate));
    fg_function *step = checked(fg_jit(train_step, &m)), *test = checked(fg_jit(count_right, &m));

    fashion_train((classifier){m.root, m.adamw, step, test}, folder, epochs, batch_size);

    fg_function_free(step);
    fg_function_free(test);
    fg_optimizer_free(m.adamw);
    fg_module_free(m.root);
    return 0;
}
