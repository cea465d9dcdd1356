/* Fine-tunes GPT-2 (124M) from its published weights, and prints a sample. gpt2_prepare.py makes the inputs.
 *
 * Sampling is one compiled function for all positions: the position is a tensor, the cache has room for the
 * whole sample, and each call writes one slot of it in place. Attention reads only the slots that are filled,
 * so a token's time follows the tokens so far. */
#include "support/example.h"

#include <stdio.h>

enum { VOCABULARY = 50257, CONTEXT = 1024, WIDTH = 768, HEADS = 12, BLOCKS = 12, TOP_K = 40 };

typedef struct block {
    fg_module *norm1, *qkv, *mix, *norm2, *up, *down;
    fg_tensor *cache[2]; /* keys and values: [1, HEADS, room, WIDTH / HEADS] */
} block;

typedef struct model {
    fg_module *root, *tokens, *positions, *norm;
    block blocks[BLOCKS];
    fg_optimizer *adamw;
    double temperature;
} model;

/* GPT-2's matrices are [inputs, outputs], the transpose of a linear layer's. */
static fg_module *add_dense(fg_module *parent, const char *name, int64_t inputs, int64_t outputs) {
    fg_module *dense = fg_add_module(parent, name);
    fg_add_parameter(dense, "weight", FG_SHAPE(inputs, outputs));
    fg_add_parameter(dense, "bias", FG_SHAPE(outputs));
    return dense;
}

static fg_tensor_proxy dense(const fg_module *layer, fg_tensor_proxy x) {
    fg_tensor_proxy product = fg_matmul(x, fg_module_capture(layer, "weight"));
    return fg_add(product, fg_module_capture(layer, "bias"));
}

static void build(model *m) {
    m->root = fg_module_new_for_loading(FG_F32);
    m->tokens = fg_add_embedding(m->root, "wte", VOCABULARY, WIDTH);
    m->positions = fg_add_embedding(m->root, "wpe", CONTEXT, WIDTH);
    for (block *b = m->blocks; b < m->blocks + BLOCKS; b++) {
        char name[16];
        (void)snprintf(name, sizeof name, "h.%d", (int)(b - m->blocks));
        fg_module *parent = fg_add_module(m->root, name);
        b->norm1 = fg_add_layer_norm(parent, "ln_1", FG_SHAPE(WIDTH));
        b->qkv = add_dense(parent, "attn.c_attn", WIDTH, 3 * WIDTH);
        b->mix = add_dense(parent, "attn.c_proj", WIDTH, WIDTH);
        b->norm2 = fg_add_layer_norm(parent, "ln_2", FG_SHAPE(WIDTH));
        b->up = add_dense(parent, "mlp.c_fc", WIDTH, 4 * WIDTH);
        b->down = add_dense(parent, "mlp.c_proj", 4 * WIDTH, WIDTH);
    }
    m->norm = fg_add_layer_norm(m->root, "ln_f", FG_SHAPE(WIDTH));
}

/* x is [batch, length, WIDTH]. With a `position`, i64[1], it is one token, which attends to the cache. */
static fg_tensor_proxy attend(const block *b, fg_tensor_proxy x, const fg_tensor_proxy *position) {
    fg_tensor_proxy packed = fg_unflatten(dense(b->qkv, x), 2, fg_ints(3, HEADS, -1));
    fg_proxy_list qkv = fg_unbind(fg_permute(packed, 2, 0, 3, 1, 4)); // each [batch, HEADS, length, 64]
    fg_tensor_proxy query = fg_at(qkv, 0), keys = fg_at(qkv, 1), values = fg_at(qkv, 2), mixed;
    if (position) {
        fg_index_copy_(&b->cache[0], 2, *position, keys);
        fg_index_copy_(&b->cache[1], 2, *position, values);
        fg_arg filled = fg_measure(fg_add(*position, 1), fg_size_of(fg_capture(&b->cache[0]).proxy, 2));
        mixed = fg_scaled_dot_product_attention(query, fg_narrow(&b->cache[0], 2, 0, filled),
                                                fg_narrow(&b->cache[1], 2, 0, filled));
    } else {
        mixed = fg_scaled_dot_product_attention(query, keys, values, fg_kw(is_causal, true));
    }
    return dense(b->mix, fg_flatten(fg_transpose(mixed, 1, 2), 2));
}

/* From tokens [batch, length] to [batch, length, VOCABULARY]. */
static fg_tensor_proxy logits_of(const model *m, fg_tensor_proxy tokens, const fg_tensor_proxy *position) {
    fg_tensor_proxy x = fg_embedding_layer(m->tokens, tokens);
    x = fg_add(x, fg_embedding_layer(m->positions, position ? *position : fg_arange(fg_proxy_size(x, 1))));
    for (const block *b = m->blocks; b < m->blocks + BLOCKS; b++) {
        x = fg_add(x, attend(b, fg_norm_layer(b->norm1, x), position));
        fg_tensor_proxy hidden = dense(b->up, fg_norm_layer(b->norm2, x));
        x = fg_add(x, dense(b->down, fg_gelu(hidden, fg_kw(approximate, "tanh"))));
    }
    return fg_linear(fg_norm_layer(m->norm, x), fg_module_capture(m->tokens, "weight"));
}

static void predict(fg_trace *trace, const fg_runtime_tensor_proxy *args, void *context) {
    fg_return(trace, logits_of(context, args[0].proxy, NULL));
}

/* Takes tokens, and those that follow them. */
static void train_step(fg_trace *trace, const fg_runtime_tensor_proxy *args, void *context) {
    const model *m = context;
    fg_tensor_proxy logits = logits_of(m, args[0].proxy, NULL);
    fg_tensor_proxy loss = fg_cross_entropy(fg_flatten(logits, 0, 1), fg_flatten(args[1]));
    fg_optimizer_step(m->adamw, loss);
    fg_return(trace, loss);
}

/* Takes a token and its position, and draws the next token from the likeliest few. */
static void draw_next(fg_trace *trace, const fg_runtime_tensor_proxy *args, void *context) {
    const model *m = context;
    fg_proxy_list best = fg_topk(fg_flatten(logits_of(m, args[0].proxy, &args[1].proxy)), TOP_K);
    fg_tensor_proxy choice = fg_multinomial(fg_softmax(fg_div(fg_at(best, 0), m->temperature), 0), 1);
    fg_return(trace, fg_index_select(fg_at(best, 1), 0, choice));
}

static fg_tensor *get_list(const fg_safetensors *file, const char *name, fg_dtype dtype) {
    fg_tensor *list = checked(fg_safetensors_get(file, name));
    if (fg_tensor_dtype(list) != dtype || fg_tensor_shape(list).rank != 1 || !fg_tensor_count(list))
        die("the tokens' file has a '%s' that gpt2_prepare.py did not write", name);
    return list;
}

typedef struct schedule {
    int steps, batch, length;
    const char *record; /* a file for the first batch's logits and each step's loss, or NULL */
} schedule;

static void record_logits(model *m, fg_tensor *tokens, fg_safetensors *record) {
    fg_function *function = checked(fg_jit(predict, m));
    fg_tensor *logits = NULL;
    fg_set_grad_enabled(false);
    check(fg_call(function, &tokens, 1, &logits, 1));
    fg_set_grad_enabled(true);
    check(fg_safetensors_set(record, "logits", logits));
    fg_tensor_release(logits);
    fg_function_free(function);
}

/* Batches are successive stretches of the text, from its start again once it runs out. */
static void fine_tune(model *m, fg_tensor *text, schedule plan) {
    int64_t size = (int64_t)plan.batch * plan.length, batches = (fg_tensor_count(text) - 1) / size;
    if (!batches || plan.length > CONTEXT)
        die("a batch needs more than --batch * --length tokens, and --length is at most %d; the text has %ld",
            CONTEXT, (long)fg_tensor_count(text));
    fg_function *step = checked(fg_jit(train_step, m));
    fg_safetensors *record = checked(fg_safetensors_new());
    fg_tensor *losses = checked(fg_tensor_new(FG_F64, FG_SHAPE(plan.steps), NULL));
    for (int i = 0; i < plan.steps; i++) {
        fg_shape sizes = FG_SHAPE(plan.batch, plan.length);
        fg_tensor *inputs[] = {checked(fg_tensor_as_strided(text, sizes, NULL, i % batches * size)),
                               checked(fg_tensor_as_strided(text, sizes, NULL, i % batches * size + 1))};
        if (i == 0 && plan.record)
            record_logits(m, inputs[0], record);
        double loss = ((double *)fg_tensor_data(losses))[i] = call_for_number(step, inputs, 2);
        printf("step %d/%d  loss %.4f  %.1f s\n", i + 1, plan.steps, loss, seconds());
        fg_tensor_release(inputs[0]);
        fg_tensor_release(inputs[1]);
    }
    check(fg_safetensors_set(record, "losses", losses));
    if (plan.record)
        check(fg_safetensors_save(record, plan.record));
    fg_tensor_release(losses);
    fg_safetensors_free(record);
    fg_function_free(step);
}

/* "spellings" has every token's bytes end to end, and "starts" where each begins. */
static void print_token(const fg_safetensors *file, int64_t token) {
    fg_tensor *spellings = get_list(file, "spellings", FG_U8), *starts = get_list(file, "starts", FG_I64);
    const int64_t *start = fg_tensor_data(starts);
    if (token < 0 || token + 1 >= fg_tensor_count(starts) || start[token] < 0 ||
        start[token] > start[token + 1] || start[token + 1] > fg_tensor_count(spellings))
        die("the tokens' file has no spelling for token %ld", (long)token);
    (void)fwrite((char *)fg_tensor_data(spellings) + start[token], 1, start[token + 1] - start[token],
                 stdout);
    (void)fflush(stdout);
}

static void print_sample(model *m, const fg_safetensors *file, int count) {
    enum { QUARTERS = 4 };
    fg_tensor *prompt = get_list(file, "prompt", FG_I64);
    int64_t given = fg_tensor_count(prompt), room = given + count, token = 0, position = 0;
    if (room > CONTEXT)
        die("the prompt and the sample may have %d tokens together, not %ld", CONTEXT, (long)room);
    for (int i = 0; i < 2 * BLOCKS; i++)
        m->blocks[i / 2].cache[i % 2] =
            checked(fg_tensor_new(FG_F32, FG_SHAPE(1, HEADS, room, WIDTH / HEADS), NULL));
    fg_function *next = checked(fg_jit(draw_next, m));
    fg_tensor *inputs[] = {checked(fg_tensor_wrap(FG_I64, FG_SHAPE(1, 1), NULL, &token, NULL, NULL)),
                           checked(fg_tensor_wrap(FG_I64, FG_SHAPE(1), NULL, &position, NULL, NULL))};
    fg_set_grad_enabled(false);
    check(fg_compile(next, inputs, 2, NULL, NULL));
    double began = seconds(), spent[QUARTERS] = {0}, counts[QUARTERS] = {0};
    for (; position < room; position++) {
        token = position < given ? ((const int64_t *)fg_tensor_data(prompt))[position] : token;
        print_token(file, token);
        double start = seconds();
        token = (int64_t)call_for_number(next, inputs, 2);
        spent[QUARTERS * position / room] += seconds() - start;
        counts[QUARTERS * position / room]++;
    }
    printf("\n%.1f tokens a second\n", (double)room / (seconds() - began));
    if (room >= QUARTERS)
        printf("a token took %.1f, %.1f, %.1f and %.1f ms in the four quarters of the text\n",
               1e3 * spent[0] / counts[0], 1e3 * spent[1] / counts[1], 1e3 * spent[2] / counts[2],
               1e3 * spent[3] / counts[3]);

    fg_tensor_release(inputs[0]);
    fg_tensor_release(inputs[1]);
    fg_function_free(next);
    for (int i = 0; i < 2 * BLOCKS; i++)
        fg_tensor_release(m->blocks[i / 2].cache[i % 2]);
}

int main(int argc, char **argv) {
    const char *weights = "gpt2/model.safetensors", *tokens = "gpt2/tokens.safetensors", *tuned = NULL;
    schedule plan = {.steps = 20, .batch = 4, .length = 64};
    model m = {.temperature = 0.8};
    int sample = 64, seed = 0;
    double rate = 5e-5;
    parse_options(argc, argv,
                  "Fine-tunes GPT-2 on a text, and prints a sample. First run: examples/gpt2_prepare.py TEXT",
                  (option[]){{"--weights", "the model to start from", .text = &weights},
                             {"--tokens", "the text and the prompt, tokenized", .text = &tokens},
                             {"--steps", "of AdamW", .count = &plan.steps},
                             {"--batch", "sequences in a step", .count = &plan.batch, .least = 1},
                             {"--length", "tokens in a sequence", .count = &plan.length, .least = 1},
                             {"--rate", "the learning rate", .number = &rate},
                             {"--sample", "tokens to generate", .count = &sample},
                             {"--temperature", "of the sample", .number = &m.temperature},
                             {"--seed", "of the sample", .count = &seed},
                             {"--save", "a file for the tuned weights", .text = &tuned},
                             {"--record", "a file for the first logits and the losses", .text = &plan.record},
                             {0}});
    fg_safetensors *file = fg_safetensors_load(tokens);
    if (!file)
        die("%s\nMake it with examples/gpt2_prepare.py, or name it with --tokens.", fg_last_error());
    build(&m);
    check(fg_checkpoint_load(weights, m.root, NULL, NULL));
    m.adamw = checked(fg_optimizer_new(m.root, FG_ADAMW, rate));
    printf("loaded %s  %.1f s\n", weights, seconds());

    if (plan.steps)
        fine_tune(&m, get_list(file, "text", FG_I64), plan);
    if (tuned)
        check(fg_checkpoint_save(tuned, m.root, NULL, plan.steps));
    fg_seed(seed);
    if (sample)
        print_sample(&m, file, sample);

    fg_optimizer_free(m.adamw);
    fg_module_free(m.root);
    fg_safetensors_free(file);
    return 0;
}
