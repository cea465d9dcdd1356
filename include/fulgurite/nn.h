/* Models, optimizers and checkpoints. docs/training.md is the guide to them.
 *
 * Any number of threads may run a model at once, while none of them trains or changes it. */
#ifndef FULGURITE_NN_H
#define FULGURITE_NN_H

#include "fulgurite/function.h"

/* A tree of named parameters and buffers, as in PyTorch. The root is the model, and owns all the rest. */
typedef struct fg_module fg_module;

/* An empty model in train mode, whose parameters will have `dtype`. The caller frees it, after the last call
 * of any function that uses it. */
FG_API fg_module *fg_module_new(fg_dtype dtype);
FG_API void fg_module_free(fg_module *model); /* does nothing for NULL or a submodule */

/* The same, for a model that a checkpoint is about to fill: its layers spend no time on random initial
 * values. Using or saving it before then is an error. A partial load draws the values of what the file lacks.
 */
FG_API fg_module *fg_module_new_for_loading(fg_dtype dtype);

/* Building a model. A name may have dots in it, and is copied. What these return belongs to the model.
 *
 * They give NULL on failure, and accept it as `parent`. The first error sticks to the model: it is what
 * fg_module_status gives, and what using the model fails with. */

FG_API fg_status fg_module_status(const fg_module *module);

FG_API fg_module *fg_add_module(fg_module *parent, const char *name);

/* Zeros. A buffer is saved with the model, and not trained. */
FG_API fg_tensor *fg_add_parameter(fg_module *parent, const char *name, fg_shape shape);
FG_API fg_tensor *fg_add_buffer(fg_module *parent, const char *name, fg_dtype dtype, fg_shape shape);

/* Layers, with the names, layouts and initial values of torch.nn's. A kernel has one dim or two. */
FG_API fg_module *fg_add_linear(fg_module *parent, const char *name, int64_t inputs, int64_t outputs);
FG_API fg_module *fg_add_conv(fg_module *parent, const char *name, int64_t inputs, int64_t outputs,
                              fg_shape kernel, int64_t groups);
FG_API fg_module *fg_add_conv_transpose(fg_module *parent, const char *name, int64_t inputs, int64_t outputs,
                                        fg_shape kernel, int64_t groups);
FG_API fg_module *fg_add_embedding(fg_module *parent, const char *name, int64_t count, int64_t width);
FG_API fg_module *fg_add_layer_norm(fg_module *parent, const char *name, fg_shape normalized);
FG_API fg_module *fg_add_rms_norm(fg_module *parent, const char *name, fg_shape normalized);
FG_API fg_module *fg_add_group_norm(fg_module *parent, const char *name, int64_t groups, int64_t channels);
FG_API fg_module *fg_add_batch_norm(fg_module *parent, const char *name, int64_t channels);
FG_API fg_module *fg_add_attention(fg_module *parent, const char *name, int64_t width, int64_t heads);
FG_API fg_module *fg_add_lstm_cell(fg_module *parent, const char *name, int64_t inputs, int64_t width);
FG_API fg_module *fg_add_gru_cell(fg_module *parent, const char *name, int64_t inputs, int64_t width);

/* These run over a whole sequence. */
FG_API fg_module *fg_add_lstm(fg_module *parent, const char *name, int64_t inputs, int64_t width,
                              int64_t layers, bool bidirectional);
FG_API fg_module *fg_add_gru(fg_module *parent, const char *name, int64_t inputs, int64_t width,
                             int64_t layers, bool bidirectional);
FG_API fg_module *fg_add_rnn(fg_module *parent, const char *name, int64_t inputs, int64_t width,
                             int64_t layers, bool bidirectional);

/* Fill a floating-point tensor from the generator of fg_seed. Autograd sees this as it does fg_tensor_write.
 */
FG_API fg_status fg_init_uniform(fg_tensor *tensor, double low, double high);
FG_API fg_status fg_init_normal(fg_tensor *tensor, double mean, double deviation);

/* The tensors in a module and below it, in the order in which they were added. Names are relative to the
 * module: "fc1.weight". What these return is borrowed. */

FG_API int fg_module_count(const fg_module *module);
FG_API const char *fg_module_name(const fg_module *module, int index);
FG_API fg_tensor *fg_module_get(const fg_module *module, const char *name);

/* Retains `tensor` in place of the one with that name, which ties weights; NULL removes it, as for a layer
 * with no bias. A parameter must be a leaf, and requires grad unless the one it replaces was frozen. */
FG_API fg_status fg_module_set(fg_module *module, const char *name, fg_tensor *tensor);

/* State of a module and of all that is below it. Traced functions guard it. */

FG_API fg_status fg_module_freeze(fg_module *module, bool frozen);  /* clears or sets requires_grad */
FG_API fg_status fg_module_train(fg_module *module, bool training); /* false is eval mode */
FG_API bool fg_module_is_training(const fg_module *module);

/* Inside a traced function. */

/* fg_capture, for a module's tensor. */
#define fg_module_capture(module, name) fg_module_capture_at(FG_HERE, module, name)

/* Each takes the layer, then the inputs shown, then any keywords of the op that it applies:
 *
 *     fg_conv_layer(conv, x, fg_kw(padding, 1))        fg_norm_layer(norm, x, fg_kw(eps, 1e-6))
 *
 * Attention's inputs are [..., length, width], and its keywords are those of scaled_dot_product_attention. A
 * cell's state may be None, for zeros. */
#define fg_linear_layer(...) FG_LAYER_("linear", __VA_ARGS__)            /* x */
#define fg_conv_layer(...) FG_LAYER_("conv", __VA_ARGS__)                /* x */
#define fg_embedding_layer(...) FG_LAYER_("embedding", __VA_ARGS__)      /* indices */
#define fg_norm_layer(...) FG_LAYER_("norm", __VA_ARGS__)                /* x */
#define fg_attention_layer(...) FG_LAYER_("attention", __VA_ARGS__)      /* query, key, value */
#define fg_gru_layer(...) FG_LAYER_("gru", __VA_ARGS__)                  /* x, h; gives the next h */
#define fg_lstm_layer(...) FG_APPLY_LAYER_(FG_HERE, "lstm", __VA_ARGS__) /* x, h, c; gives a list: h, c */

/* Takes the layer, x: [time, batch, inputs], and the state: h, or for an LSTM a list of h and c, or None for
 * zeros. Gives a list: the output at each time, the last h, and an LSTM's last c. Its keywords are
 * `batch_first`, `dropout`, and an RNN's `nonlinearity`. */
#define fg_recurrent_layer(...) FG_APPLY_LAYER_(FG_HERE, "recurrent", __VA_ARGS__)

/* Adds the gradient of `loss` to the `grad` of each of the module's parameters that it depends on. */
#define fg_module_backward(module, loss) fg_module_backward_at(FG_HERE, module, loss)

/* Scales the parameters' `grad`s so that their joint 2-norm is at most `limit`. Gives what the norm was. */
#define fg_module_clip_grads(module, limit) fg_module_clip_grads_at(FG_HERE, module, limit)

/* Optimizers, with the algorithms and defaults of torch.optim. */

typedef struct fg_optimizer fg_optimizer;

typedef enum fg_algorithm { FG_SGD, FG_ADAM, FG_ADAMW } fg_algorithm;

typedef enum fg_setting {
    FG_LEARNING_RATE,
    FG_WEIGHT_DECAY,
    FG_MOMENTUM, /* SGD */
    FG_NESTEROV, /* SGD: 0 or 1 */
    FG_BETA1,    /* Adam and AdamW, as are the rest */
    FG_BETA2,
    FG_EPSILON,
} fg_setting;

enum { FG_ALL_GROUPS = -1 };

/* For the parameters that `module` has now, which start in group 0. The caller frees it, after the last call
 * of any function that uses it, and does not use it once the model is freed. NULL is a failure. */
FG_API fg_optimizer *fg_optimizer_new(fg_module *module, fg_algorithm algorithm, double learning_rate);
FG_API void fg_optimizer_free(fg_optimizer *optimizer); /* accepts NULL */

/* Moves the parameters that match any of `patterns` to a new group, with the settings of group 0. Patterns
 * are as in a shell, with spaces between them: "*.bias norm?.*". Groups are numbered from 1 as they are made.
 */
FG_API fg_status fg_optimizer_add_group(fg_optimizer *optimizer, const char *patterns);

/* Compiled steps read settings as they run. Only turning momentum, Nesterov's form or weight decay on or off
 * makes them trace again. `fg_optimizer_get` gives nan on failure. */
FG_API fg_status fg_optimizer_set(fg_optimizer *optimizer, int group, fg_setting setting, double number);
FG_API double fg_optimizer_get(const fg_optimizer *optimizer, int group, fg_setting setting);

/* Updates each parameter that has a `grad`, and clears that `grad`. Inside a traced function it becomes part
 * of the function, and an error sticks; outside, it is a compiled call of its own. */
#define fg_optimizer_update(optimizer) fg_optimizer_update_at(FG_HERE, optimizer)

/* Inside a traced function: fg_module_backward, then fg_optimizer_update. */
#define fg_optimizer_step(optimizer, loss) fg_optimizer_step_at(FG_HERE, optimizer, loss)

/* Checkpoints are safetensors files that hold a module's tensors under PyTorch's names, and the caller's
 * count of steps. With an optimizer, they also hold its state and settings and the state of the generator.
 * `optimizer` and the address of `step` may be NULL. A failure leaves the file, and the model, as they were.
 *
 * Loading copies into the module's tensors, and casts to their dtypes and schemes. It needs all of them; the
 * log is told of those in the file that it has no use for. `path` may be anything that fg_safetensors_load
 * takes. */
FG_API fg_status fg_checkpoint_save(const char *path, const fg_module *module, const fg_optimizer *optimizer,
                                    int64_t step);
FG_API fg_status fg_checkpoint_load(const char *path, fg_module *module, fg_optimizer *optimizer,
                                    int64_t *step);

typedef enum fg_mismatch {
    FG_MISSING, /* the module has the tensor, and the file does not */
    FG_UNUSED,  /* the file has it, and the module does not */
} fg_mismatch;

typedef struct fg_checkpoint_options {
    size_t size;
    fg_optimizer *optimizer;
    int64_t *step;

    /* What the file's keys have before the module's names, such as "transformer.". */
    const char *prefix;

    /* Told of each key on which the file and the module differ, in place of the log, once the load has
     * succeeded. `key` lasts until it returns. It must not throw. */
    void (*report)(const char *key, fg_mismatch mismatch, void *context);
    void *context;

    /* Leave what the file lacks as it is. A file that has none of the module's tensors is still an error. */
    bool partial;
} fg_checkpoint_options;

FG_API fg_status fg_checkpoint_load_with(const char *path, fg_module *module,
                                         const fg_checkpoint_options *options);

/* The functions behind the macros, for an FFI. `where` is what messages and printed traces cite. */

FG_API fg_runtime_tensor_proxy fg_module_capture_at(fg_location where, const fg_module *module,
                                                    const char *name);
FG_API fg_proxy_list fg_apply_layer(fg_location where, const char *family, const fg_module *layer,
                                    const fg_arg *args, int count);
FG_API void fg_module_backward_at(fg_location where, const fg_module *module, fg_tensor_proxy loss);
FG_API fg_tensor_proxy fg_module_clip_grads_at(fg_location where, const fg_module *module, double limit);
FG_API fg_status fg_optimizer_update_at(fg_location where, fg_optimizer *optimizer);
FG_API void fg_optimizer_step_at(fg_location where, fg_optimizer *optimizer, fg_tensor_proxy loss);

#define FG_LAYER_(...) fg_proxy_only(FG_HERE, FG_APPLY_LAYER_(FG_HERE, __VA_ARGS__))

#ifdef __cplusplus
template <class... Items>
static inline fg_proxy_list FG_APPLY_LAYER_(fg_location where, const char *family, const fg_module *layer,
                                            Items... items) {
    const fg_arg args[] = {FG_ARG(items)...};
    return fg_apply_layer(where, family, layer, args, sizeof...(items));
}
#else
#define FG_APPLY_LAYER_(where, family, layer, ...)                                                           \
    fg_apply_layer(where, family, layer, FG_ARGS_(__VA_ARGS__), FG_COUNT_(__VA_ARGS__))
#endif

#endif
