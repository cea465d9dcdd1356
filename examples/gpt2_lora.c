/* Low-rank fine-tuning (LoRA) of GPT-2 on frozen weights, which may be quantized. gpt2_prepare.py makes the
 * inputs. Quantizing is a run of its own, so that training never holds the f32 weights:
 *
 *     gpt2_lora --quantize nvfp4 --save gpt2/nvfp4.safetensors
 *     gpt2_lora --weights gpt2/nvfp4.safetensors --save gpt2/adapters.safetensors
 */
#include "support/example.h"

#include <stdio.h>
#include <string.h>
#include <sys/resource.h>

enum { WIDTH = 768, HEADS = 12, BLOCKS = 12 };

typedef struct model {
    fg_module *frozen, *adapters; /* the latter has an update for each block's attention: x @ down @ up */
    fg_module *down[BLOCKS], *up[BLOCKS];
    fg_optimizer *adamw;
} model;

/* The logits magnify the errors of the embeddings, so those keep 8 bits. */
static const char *scheme_for(const char *name, const char *scheme) {
    return strcmp(scheme, "nvfp4") == 0 && strncmp(name, "h.", 2) != 0 ? "fp8_e4m3" : scheme;
}

/* The model shares the file's tensors, whatever they are stored as. GPT-2's file also has causal masks. */
static fg_module *load_frozen(const char *path, const char *scheme) {
    fg_safetensors *file = checked(fg_safetensors_load(path));
    fg_module *frozen = fg_module_new(FG_F32);
    for (int i = 0; i < fg_safetensors_count(file); i++) {
        const char *name = fg_safetensors_name(file, i);
        fg_tensor *stored = checked(fg_safetensors_get(file, name));
        int rank = fg_tensor_shape(stored).rank;
        if (rank > 2)
            continue;
        fg_tensor *kept = checked(scheme && rank == 2 ? fg_tensor_quantize(stored, scheme_for(name, scheme))
                                                      : fg_tensor_retain(stored));
        checked(fg_add_buffer(frozen, name, FG_F32, FG_SHAPE()));
        check(fg_module_set(frozen, name, kept));
        fg_tensor_release(kept);
    }
    fg_safetensors_free(file);
    return frozen;
}

/* `up` starts at zero, so the model starts as the frozen one. */
static void add_adapters(model *m, int rank) {
    m->adapters = fg_module_new(FG_F32);
    for (int i = 0; i < BLOCKS; i++) {
        char name[32];
        (void)snprintf(name, sizeof name, "h.%d.attn.c_attn", i);
        fg_module *parent = fg_add_module(m->adapters, name);
        m->down[i] = checked(fg_add_linear(parent, "lora_A", WIDTH, rank));
        m->up[i] = checked(fg_add_linear(parent, "lora_B", rank, 3 * WIDTH));
        check(fg_module_set(m->down[i], "bias", NULL));
        check(fg_module_set(m->up[i], "bias", NULL));
        check(fg_init_uniform(fg_module_get(m->up[i], "weight"), 0, 0));
    }
}

typedef struct layer {
    fg_tensor_proxy weight, bias;
} layer;

/* Of a block, or of the whole model if that is -1. */
static layer frozen_layer(const model *m, int block, const char *name) {
    char path[64];
    int start = block < 0 ? 0 : snprintf(path, sizeof path, "h.%d.", block);
    (void)snprintf(path + start, sizeof path - start, "%s.weight", name);
    fg_tensor_proxy weight = fg_module_capture(m->frozen, path).proxy;
    (void)snprintf(path + start, sizeof path - start, "%s.bias", name);
    return (layer){weight, fg_module_capture(m->frozen, path).proxy};
}

static fg_tensor_proxy dense(layer l, fg_tensor_proxy x) {
    return fg_add(fg_matmul(x, l.weight), l.bias);
}

static fg_tensor_proxy norm(layer l, fg_tensor_proxy x) {
    return fg_layer_norm(x, fg_ints(WIDTH), l.weight, l.bias);
}

/* x is [batch, length, WIDTH]. */
static fg_tensor_proxy attend(const model *m, int block, fg_tensor_proxy x) {
    fg_tensor_proxy update = fg_linear_layer(m->up[block], fg_linear_layer(m->down[block], x));
    fg_tensor_proxy joined = fg_add(dense(frozen_layer(m, block, "attn.c_attn"), x), update);
    fg_proxy_list qkv = fg_unbind(fg_permute(fg_unflatten(joined, 2, fg_ints(3, HEADS, -1)), 2, 0, 3, 1, 4));
    fg_tensor_proxy mixed =
        fg_scaled_dot_product_attention(fg_at(qkv, 0), fg_at(qkv, 1), fg_at(qkv, 2), fg_kw(is_causal, true));
    return dense(frozen_layer(m, block, "attn.c_proj"), fg_flatten(fg_transpose(mixed, 1, 2), 2));
}

/* Takes tokens [batch, length], and those that follow them. With grad mode off, it only gives the loss. */
static void step(fg_trace *trace, const fg_runtime_tensor_proxy *args, void *context) {
    const model *m = context;
    fg_tensor_proxy table = fg_module_capture(m->frozen, "wte.weight").proxy,
                    x = fg_embedding(args[0], table);
    x = fg_add(x, fg_narrow(fg_module_capture(m->frozen, "wpe.weight"), 0, 0, fg_proxy_size(x, 1)));
    for (int i = 0; i < BLOCKS; i++) {
        x = fg_add(x, attend(m, i, norm(frozen_layer(m, i, "ln_1"), x)));
        fg_tensor_proxy hidden = norm(frozen_layer(m, i, "ln_2"), x);
        hidden = fg_gelu(dense(frozen_layer(m, i, "mlp.c_fc"), hidden), fg_kw(approximate, "tanh"));
        x = fg_add(x, dense(frozen_layer(m, i, "mlp.c_proj"), hidden));
    }
    fg_tensor_proxy logits = fg_linear(norm(frozen_layer(m, -1, "ln_f"), x), table);
    fg_tensor_proxy loss = fg_cross_entropy(fg_flatten(logits, 0, 1), fg_flatten(args[1]));
    if (fg_grad_enabled())
        fg_optimizer_step(m->adamw, loss);
    fg_return(trace, loss);
}

/* Batches are successive stretches of the text. */
static double run_batch(fg_function *function, fg_tensor *text, fg_shape sizes, int64_t number) {
    int64_t start = number * sizes.sizes[0] * sizes.sizes[1];
    fg_tensor *inputs[] = {checked(fg_tensor_as_strided(text, sizes, NULL, start)),
                           checked(fg_tensor_as_strided(text, sizes, NULL, start + 1))};
    double loss = call_for_number(function, inputs, 2);
    fg_tensor_release(inputs[0]);
    fg_tensor_release(inputs[1]);
    return loss;
}

static void print_held_out_loss(fg_function *function, fg_tensor *text, fg_shape sizes, int64_t number) {
    fg_set_grad_enabled(false);
    printf("held-out loss %.4f\n", run_batch(function, text, sizes, number));
    fg_set_grad_enabled(true);
}

/* The text's last batch is held out. */
static void fine_tune(model *m, fg_tensor *text, fg_shape sizes, int steps) {
    int64_t last = (fg_tensor_count(text) - 1) / (sizes.sizes[0] * sizes.sizes[1]) - 1;
    if (last < 1)
        die("the text has %ld tokens, which is too few for two batches", (long)fg_tensor_count(text));
    fg_function *function = checked(fg_jit(step, m));
    print_held_out_loss(function, text, sizes, last);
    for (int i = 0; i < steps; i++) {
        double loss = run_batch(function, text, sizes, i % last);
        printf("step %d/%d  loss %.4f  %.1f s\n", i + 1, steps, loss, seconds());
    }
    print_held_out_loss(function, text, sizes, last);
    fg_function_free(function);

    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    printf("peak memory %ld MiB\n", usage.ru_maxrss / 1024);
}

int main(int argc, char **argv) {
    const char *weights = "gpt2/model.safetensors", *tokens = "gpt2/tokens.safetensors", *scheme = NULL,
               *saved = NULL;
    int steps = 20, batch = 2, length = 64, rank = 8;
    double rate = 1e-3;
    parse_options(argc, argv,
                  "Trains low-rank adapters for a frozen GPT-2. First run: examples/gpt2_prepare.py TEXT",
                  (option[]){{"--weights", "the frozen model, quantized or not", .text = &weights},
                             {"--quantize", "a scheme: save the weights in it, and stop", .text = &scheme},
                             {"--tokens", "the text, tokenized", .text = &tokens},
                             {"--rank", "of the adapters", .count = &rank, .least = 1},
                             {"--steps", "of AdamW", .count = &steps},
                             {"--batch", "sequences in a step", .count = &batch, .least = 1},
                             {"--length", "tokens in a sequence", .count = &length, .least = 1},
                             {"--rate", "the learning rate", .number = &rate},
                             {"--save", "a file for the adapters, or the quantized weights", .text = &saved},
                             {0}});
    if (scheme && !saved)
        die("--quantize needs --save, for the file to write");
    model m = {.frozen = load_frozen(weights, scheme)};
    if (!scheme) {
        fg_safetensors *file = checked(fg_safetensors_load(tokens));
        add_adapters(&m, rank);
        m.adamw = checked(fg_optimizer_new(m.adapters, FG_ADAMW, rate));
        fine_tune(&m, checked(fg_safetensors_get(file, "text")), FG_SHAPE(batch, length), steps);
        fg_safetensors_free(file);
    }
    if (saved)
        check(fg_checkpoint_save(saved, scheme ? m.frozen : m.adapters, NULL, scheme ? 0 : steps));

    fg_optimizer_free(m.adamw);
    fg_module_free(m.adapters);
    fg_module_free(m.frozen);
    return 0;
}
