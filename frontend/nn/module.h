/* A model is a tree of modules in one arena. Each tensor sits in a member, whose address never changes: that
 * is the slot by which traced functions capture it. A module lists the members of its whole subtree. */
#pragma once

#include "frontend/nn/init.h"
#include "fulgurite/nn.h"
#include "runtime/dictionary.h"
#include "runtime/tensor.h"
#include "trace/trace.h"

typedef struct member {
    const char *name;  /* from the root */
    fg_tensor *tensor; /* NULL if it was removed */
    bool is_parameter;
    draw put_off; /* its initial values, if they have not been drawn */
} member;

typedef VECTOR(member *) members;

/* What the modules of one model share. */
typedef struct model_state {
    arena memory;
    fg_dtype dtype;
    bool is_for_loading;         /* its layers put off their initial values */
    dictionary members, modules; /* by name from the root */
    fg_status status;            /* the first error in building it, which sticks */
    char message[1024];

    /* The graph of a model that came from an ONNX file, or NULL; and what frees it. */
    struct onnx_model *onnx;
    void (*free_onnx)(struct onnx_model *onnx);
} model_state;

struct fg_module {
    model_state *model;
    fg_module *parent;
    const char *prefix; /* of its members' names: "blocks.0.", or "" for the root */
    members members;
    VECTOR(fg_module *) descendants; /* itself included */
    bool training;

    const struct layer_kind *kind; /* NULL if it is no layer */
    int64_t groups;                /* of channels; or heads, or gates */
    shape dims;                    /* a kernel, a normalized shape, or counts of layers and directions */
};

/* Refuses NULL, and a model whose building failed. */
fg_status module_check(const char *function, const fg_module *module);

const char *name_within(const fg_module *module, const member *item);

/* Building. `module_build` runs `body` under `protect`, in the model's arena and as the op `function`; its
 * error sticks. It returns whether the model is sound. The other two are for bodies, and unwind. */
bool module_build(const char *function, fg_module *parent, void (*body)(void *context), void *context);
fg_module *module_add(fg_module *parent, const char *name);
fg_tensor *module_add_tensor(fg_module *parent, const char *name, fg_dtype dtype, shape sizes,
                             bool is_parameter);

/* Adds a parameter with random initial values. */
void module_add_drawn(fg_module *layer, const char *name, shape sizes, draw values);

/* Whether its initial values were put off, and nothing has been written to it since. */
bool member_lacks_values(const member *item);

/* Unwinds if any member does. */
void module_require_values(const fg_module *module);

/* Inside a step of a capture. These unwind. */

void module_require(const fg_module *module); /* as module_check */

/* Tells the signature that the function uses this module's model, which must have its values. */
void module_note_use(const fg_module *module);

/* Captures a slot under a name. Gives the parameter of the trace that stands for its tensor, or -1. */
int capture_named(fg_tensor *const *slot, const char *name);

/* The module's tensor with that name, captured; NULL if it was removed. */
value *module_value(const fg_module *module, const char *name);
