/* Fine-tunes all-MiniLM-L6-v2, from its ONNX file, to tell what a sentence is about. It then writes the
 * classifier as a library, for serve.c. docs/onnx.md has the commands. */
#include "../support/example.h"
#include "words.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_LABELS = 256, HELD_OUT = 5 }; /* every fifth sentence */

typedef struct sentence {
    int64_t tokens[LENGTH], label;
} sentence;

typedef struct dataset {
    sentence *training, *held_out;
    int training_count, held_out_count, label_count;
    const char *labels[MOST_LABELS];
} dataset;

typedef struct classifier {
    fg_module *model, *head; /* the head is added to the model, so one optimizer and one state hold both */
    fg_optimizer *adamw;
} classifier;

static const char *path_in(const char *folder, const char *name) {
    static char path[PATH_MAX];
    (void)snprintf(path, sizeof path, "%s/%s", folder, name);
    return path;
}

static int label_number(dataset *data, const char *name) {
    for (int i = 0; i < data->label_count; i++)
        if (strcmp(data->labels[i], name) == 0)
            return i;
    if (data->label_count == MOST_LABELS)
        die("there are more than %d labels", MOST_LABELS);
    data->labels[data->label_count] = name;
    return data->label_count++;
}

/* The labels stay in `text`. */
static dataset make_dataset(lines text, lines vocabulary) {
    if (text.count < HELD_OUT)
        die("there must be at least %d sentences", HELD_OUT);
    dataset data = {calloc((size_t)text.count, sizeof(sentence)),
                    calloc((size_t)text.count, sizeof(sentence))};
    if (!data.training || !data.held_out)
        die("out of memory");
    for (int i = 0; i < text.count; i++) {
        char *words = text.at[i];
        const char *label = strsep(&words, "\t");
        if (!words)
            die("line %d of the sentences has no tab after its label", i + 1);
        sentence *made = (i + 1) % HELD_OUT ? &data.training[data.training_count++]
                                            : &data.held_out[data.held_out_count++];
        made->label = label_number(&data, label);
        tokenize(vocabulary, words, made->tokens);
    }
    return data;
}

/* From tokens [batch, LENGTH] to scores [batch, labels], by way of the mean of each sentence's vectors. */
static fg_tensor_proxy scores_of(const classifier *c, fg_tensor_proxy tokens) {
    fg_tensor_proxy mask = fg_to(fg_ne(tokens, 0), FG_I64);
    fg_proxy_list outputs = fg_onnx_apply(c->model, fg_kw(input_ids, tokens), fg_kw(attention_mask, mask),
                                          fg_kw(token_type_ids, fg_zeros_like(tokens)));
    fg_tensor_proxy shares = fg_div(mask, fg_sum(mask, 1, true));
    return fg_linear_layer(c->head, fg_sum(fg_mul(fg_at(outputs, 0), fg_unsqueeze(shares, 2)), 1));
}

/* Takes all the training sentences, each with its label after its tokens, and which of them make the batch.
 */
static void train(fg_trace *trace, const fg_runtime_tensor_proxy *args, void *context) {
    const classifier *c = context;
    fg_tensor_proxy batch = fg_index_select(args[0], 0, args[1]);
    fg_tensor_proxy loss =
        fg_cross_entropy(scores_of(c, fg_narrow(batch, 1, 0, LENGTH)), fg_select(batch, 1, LENGTH));
    fg_optimizer_step(c->adamw, loss);
    fg_return(trace, loss);
}

static void accuracy(fg_trace *trace, const fg_runtime_tensor_proxy *args, void *context) {
    fg_tensor_proxy guesses = fg_argmax(scores_of(context, fg_narrow(args[0], 1, 0, LENGTH)), 1);
    fg_return(trace, fg_mean(fg_to(fg_eq(guesses, fg_select(args[0], 1, LENGTH)), FG_F32)));
}

/* Takes one sentence's tokens. Gives its label, and how likely that is. */
static void predict(fg_trace *trace, const fg_runtime_tensor_proxy *args, void *context) {
    fg_tensor_proxy chances = fg_softmax(scores_of(context, fg_unsqueeze(args[0], 0)), 1);
    fg_return(trace, fg_argmax(chances));
    fg_return(trace, fg_amax(chances));
}

/* The encoder's rate is small, since it has much to forget. Its tables of embeddings stay as they are. */
static classifier make_classifier(const char *path, int width, int labels, double rate) {
    classifier c = {checked(fg_onnx_load(path))};
    for (int i = 0; i < fg_module_count(c.model); i++)
        if (strstr(fg_module_name(c.model, i), "_embeddings"))
            check(fg_tensor_set_requires_grad(fg_module_get(c.model, fg_module_name(c.model, i)), false));
    c.head = checked(fg_add_linear(c.model, "head", width, labels));
    c.adamw = checked(fg_optimizer_new(c.model, FG_ADAMW, rate));
    check(fg_optimizer_add_group(c.adamw, "head.*"));
    check(fg_optimizer_set(c.adamw, 1, FG_LEARNING_RATE, 100 * rate));
    return c;
}

static void fine_tune(classifier *c, const dataset *data, int steps, int batch) {
    fg_function *step = checked(fg_jit(train, c)), *judge = checked(fg_jit(accuracy, c));
    fg_tensor *held_out =
        checked(fg_tensor_new(FG_I64, FG_SHAPE(data->held_out_count, LENGTH + 1), data->held_out));
    fg_tensor *inputs[] = {
        checked(fg_tensor_new(FG_I64, FG_SHAPE(data->training_count, LENGTH + 1), data->training)),
        checked(fg_tensor_new(FG_I64, FG_SHAPE(batch), NULL))};
    int64_t *chosen = fg_tensor_data(inputs[1]);
    printf("before training: held-out accuracy %.3f\n", call_for_number(judge, &held_out, 1));
    for (int i = 1; i <= steps; i++) {
        for (int place = 0; place < batch; place++)
            chosen[place] = lrand48() % data->training_count;
        double loss = call_for_number(step, inputs, 2);
        printf("step %d/%d  loss %.4f  %.1f s\n", i, steps, loss, seconds());
    }
    printf("after training: held-out accuracy %.3f\n", call_for_number(judge, &held_out, 1));
    fg_tensor_release(held_out);
    fg_tensor_release(inputs[0]);
    fg_tensor_release(inputs[1]);
    fg_function_free(step);
    fg_function_free(judge);
}

static void write_library(classifier *c, const char *folder) {
    fg_set_grad_enabled(false);
    fg_function *function =
        checked(fg_jit_with(predict, c, &(fg_jit_options){sizeof(fg_jit_options), "predict"}));
    fg_tensor *tokens = checked(fg_tensor_meta(FG_I64, FG_SHAPE(LENGTH), NULL));
    fg_library *library = checked(fg_library_new());
    check(fg_library_add(library, function, &tokens, 1, NULL));
    check(fg_library_write(library, path_in(folder, "libintent.so"), NULL));
    check(fg_library_save_state(library, path_in(folder, "intent.safetensors")));
    fg_library_free(library);
    fg_tensor_release(tokens);
    fg_function_free(function);
}

static void write_labels(const dataset *data, const char *path) {
    FILE *file = fopen(path, "w");
    for (int i = 0; file && i < data->label_count; i++)
        (void)fprintf(file, "%s\n", data->labels[i]);
    if (!file || fclose(file) != 0)
        die("cannot write %s", path);
}

int main(int argc, char **argv) {
    const char *folder = "minilm", *sentences = "examples/minilm/requests.tsv";
    int steps = 30, batch = 16, width = 384;
    double rate = 5e-5;
    parse_options(
        argc, argv,
        "Fine-tunes MiniLM to classify sentences, and writes libintent.so. First run:\n"
        "hf download Xenova/all-MiniLM-L6-v2 onnx/model.onnx vocab.txt --local-dir minilm",
        (option[]){{"--folder", "has the model, and gets the library", .text = &folder},
                   {"--sentences", "each line is a label, a tab and a sentence", .text = &sentences},
                   {"--width", "of the model's vectors", .count = &width, .least = 1},
                   {"--steps", "of AdamW", .count = &steps},
                   {"--batch", "sentences in a step", .count = &batch, .least = 1},
                   {"--rate", "the encoder's learning rate", .number = &rate},
                   {0}});
    lines vocabulary = read_lines(folder, "vocab.txt"), text = read_lines("", sentences);
    dataset data = make_dataset(text, vocabulary);
    classifier c = make_classifier(path_in(folder, "onnx/model.onnx"), width, data.label_count, rate);
    fine_tune(&c, &data, steps, batch);
    write_library(&c, folder);
    write_labels(&data, path_in(folder, "labels.txt"));
    printf("wrote %s  %.1f s\n", path_in(folder, "libintent.so"), seconds());

    fg_optimizer_free(c.adamw);
    fg_module_free(c.model);
    free(data.training);
    free(data.held_out);
    free_lines(text);
    free_lines(vocabulary);
    return 0;
}
