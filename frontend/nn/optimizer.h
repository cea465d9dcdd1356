/* An optimizer is tensors that traced functions capture: a vector of settings for each group, and state for
 * each parameter. So a compiled step reads the settings of the moment, and a schedule compiles nothing. */
#pragma once

#include "frontend/nn/module.h"

enum { SETTING_COUNT = FG_EPSILON + 1 };

typedef struct parameter_group {
    fg_tensor *settings; /* f64[SETTING_COUNT] */

    /* The settings that change what is traced. They are guarded. */
    struct {
        bool decays, has_momentum, nesterov;
    } form;
} parameter_group;

typedef enum state_kind { STATE_STEP, STATE_MEAN, STATE_SQUARE_MEAN, STATE_MOMENTUM, STATE_COUNT } state_kind;

/* What the optimizer keeps for one parameter. State is made when an update is first traced. */
typedef struct trainee {
    parameter_group *group;
    fg_tensor *state[STATE_COUNT];
} trainee;

struct fg_optimizer {
    arena memory;
    fg_algorithm algorithm;
    const fg_module *module;
    members members;   /* the module's, as they were when the optimizer was made */
    trainee *trainees; /* by member */
    VECTOR(parameter_group *) groups;
    fg_function *update; /* for fg_optimizer_update outside a trace */
};

/* As torch.optim spells them. */
extern const char *const algorithm_names[];
extern const char *const setting_names[SETTING_COUNT];
extern const char *const state_names[STATE_COUNT];

/* What files call the state of member `index`: a library's state has the first, and a checkpoint the second.
 * They are in the current arena. */
#define OPTIMIZER_NAME "optimizer"
const char *state_name(const fg_optimizer *optimizer, int index, state_kind kind);
const char *state_key(const fg_optimizer *optimizer, int index, state_kind kind);
const char *setting_key(const char *optimizer_name, int group, fg_setting setting);

bool setting_applies(fg_algorithm algorithm, fg_setting setting);
bool setting_accepts(fg_setting setting, double number);

/* Whether `state` has the type that state of that kind has for the parameter `trained`. */
bool state_fits(const fg_tensor *state, state_kind kind, const fg_tensor *trained);

/* Inside a step of a capture: updates each parameter that has a `grad`, and clears it. It unwinds. */
void record_update(fg_optimizer *optimizer);
