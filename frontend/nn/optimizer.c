/* An optimizer's groups and settings, and its public functions. update.c has the arithmetic. */
#include "frontend/nn/optimizer.h"

#include "frontend/jit/capture.h"
#include "frontend/nn/gradients.h"
#include "runtime/memory.h"

#include <fnmatch.h>
#include <math.h>
#include <string.h>

const char *const algorithm_names[] = {[FG_SGD] = "SGD", [FG_ADAM] = "Adam", [FG_ADAMW] = "AdamW"};

const char *const setting_names[SETTING_COUNT] = {
    [FG_LEARNING_RATE] = "lr",  [FG_WEIGHT_DECAY] = "weight_decay",
    [FG_MOMENTUM] = "momentum", [FG_NESTEROV] = "nesterov",
    [FG_BETA1] = "beta1",       [FG_BETA2] = "beta2",
    [FG_EPSILON] = "eps",
};

const char *state_name(const fg_optimizer *optimizer, int index, state_kind kind) {
    return format("%s.%s", optimizer->members.at[index]->name, state_names[kind]);
}

const char *state_key(const fg_optimizer *optimizer, int index, state_kind kind) {
    const char *name = name_within(optimizer->module, optimizer->members.at[index]);
    return format(OPTIMIZER_NAME ".state.%s.%s", name, state_names[kind]);
}

const char *setting_key(const char *optimizer_name, int group, fg_setting setting) {
    return format("%s.param_groups.%d.%s", optimizer_name, group, setting_names[setting]);
}

/* Settings. */

bool setting_applies(fg_algorithm algorithm, fg_setting setting) {
    return setting <= FG_WEIGHT_DECAY || (setting <= FG_NESTEROV) == (algorithm == FG_SGD);
}

bool setting_accepts(fg_setting setting, double number) {
    if (setting == FG_NESTEROV)
        return number == 0 || number == 1;
    return number >= 0 && number < (setting == FG_BETA1 || setting == FG_BETA2 ? 1 : INFINITY);
}

static double *settings_of(const parameter_group *group) {
    return fg_tensor_data(group->settings);
}

static void derive_form(parameter_group *group) {
    const double *settings = settings_of(group);
    group->form.decays = settings[FG_WEIGHT_DECAY] != 0;
    group->form.has_momentum = settings[FG_MOMENTUM] != 0;
    group->form.nesterov = settings[FG_NESTEROV] != 0;
}

static fg_status check_setting(const char *function, const fg_optimizer *optimizer, int group,
                               fg_setting setting) {
    if (!optimizer)
        return report_null(function, "optimizer");
    if (group < 0 || group >= optimizer->groups.count)
        return report(FG_ERROR_ARGUMENT, "%s: there is no group %d among %d", function, group,
                      optimizer->groups.count);
    if ((unsigned)setting >= SETTING_COUNT)
        return report(FG_ERROR_ARGUMENT, "%s: %d is not an fg_setting", function, (int)setting);
    if (!setting_applies(optimizer->algorithm, setting))
        return report(FG_ERROR_ARGUMENT, "%s: %s has no %s", function, algorithm_names[optimizer->algorithm],
                      setting_names[setting]);
    return FG_OK;
}

fg_status fg_optimizer_set(fg_optimizer *optimizer, int group, fg_setting setting, double number) {
    fg_status status = check_setting(__func__, optimizer, group == FG_ALL_GROUPS ? 0 : group, setting);
    if (status)
        return status;
    if (!setting_accepts(setting, number))
        return report(FG_ERROR_ARGUMENT, "%s: %s cannot be %g", __func__, setting_names[setting], number);
    for (int i = 0; i < optimizer->groups.count; i++)
        if (group == FG_ALL_GROUPS || group == i) {
            settings_of(optimizer->groups.at[i])[setting] = number;
            derive_form(optimizer->groups.at[i]);
        }
    return FG_OK;
}

double fg_optimizer_get(const fg_optimizer *optimizer, int group, fg_setting setting) {
    return check_setting(__func__, optimizer, group, setting)
               ? NAN
               : settings_of(optimizer->groups.at[group])[setting];
}

/* Groups. */

static parameter_group *add_group(fg_optimizer *optimizer, const double *settings) {
    parameter_group *group = NEW(parameter_group, 1);
    PUSH(optimizer->groups, group);
    if (!(group->settings = fg_tensor_new(FG_F64, FG_SHAPE(SETTING_COUNT), settings))) {
        optimizer->groups.count--;
        propagate(last_status());
    }
    derive_form(group);
    return group;
}

typedef struct grouping {
    fg_optimizer *optimizer;
    const char *patterns;
} grouping;

static void mark_matches(const fg_optimizer *optimizer, const char *pattern, bool *matched) {
    bool any = false;
    for (int i = 0; i < optimizer->members.count; i++) {
        const member *item = optimizer->members.at[i];
        if (item->is_parameter && fnmatch(pattern, name_within(optimizer->module, item), 0) == 0)
            any = matched[i] = true;
    }
    REQUIRE(any, FG_ERROR_ARGUMENT, "no parameter matches '%s'", pattern);
}

static void group_matches(void *context) {
    fg_optimizer *optimizer = ((grouping *)context)->optimizer;
    current_origin.op = "fg_optimizer_add_group";
    bool *matched = NEW(bool, optimizer->members.count);
    char *rest = NULL, *pattern = strtok_r(format("%s", ((grouping *)context)->patterns), " ", &rest);
    REQUIRE(pattern, FG_ERROR_ARGUMENT, "there are no patterns");
    for (; pattern; pattern = strtok_r(NULL, " ", &rest))
        mark_matches(optimizer, pattern, matched);

    parameter_group *group = add_group(optimizer, settings_of(optimizer->groups.at[0]));
    for (int i = 0; i < optimizer->members.count; i++)
        if (matched[i])
            optimizer->trainees[i].group = group;
}

fg_status fg_optimizer_add_group(fg_optimizer *optimizer, const char *patterns) {
    if (!optimizer || !patterns)
        return report_null(__func__, optimizer ? "patterns" : "optimizer");
    return protect(&optimizer->memory, group_matches, &(grouping){optimizer, patterns});
}

/* Making and freeing. */

static void update_body(fg_trace *traced, const fg_runtime_tensor_proxy *args, void *optimizer) {
    fg_optimizer_update_at((fg_location){0}, optimizer);
}

typedef struct creation {
    fg_optimizer *made;
    double learning_rate;
} creation;

static void create(void *context) {
    fg_optimizer *made = ((creation *)context)->made;
    double learning_rate = ((creation *)context)->learning_rate;
    current_origin.op = "fg_optimizer_new";
    REQUIRE((unsigned)made->algorithm < (unsigned)LENGTH(algorithm_names), FG_ERROR_ARGUMENT,
            "%d is not an fg_algorithm", (int)made->algorithm);
    REQUIRE(setting_accepts(FG_LEARNING_RATE, learning_rate), FG_ERROR_ARGUMENT,
            "the learning rate cannot be %g", learning_rate);
    members listed = made->module->members;
    bool has_parameters = false;
    EACH (item, listed)
        has_parameters |= (*item)->is_parameter;
    REQUIRE(has_parameters, FG_ERROR_ARGUMENT, "the module has no parameters; add its layers first");

    const double defaults[SETTING_COUNT] = {[FG_LEARNING_RATE] = learning_rate,
                                            [FG_WEIGHT_DECAY] = made->algorithm == FG_ADAMW ? 0.01 : 0,
                                            [FG_BETA1] = 0.9,
                                            [FG_BETA2] = 0.999,
                                            [FG_EPSILON] = 1e-8};
    parameter_group *first = add_group(made, defaults);
    made->trainees = NEW(trainee, listed.count);
    made->members = listed; // a module only appends, so this stays a true prefix
    for (int i = 0; i < listed.count; i++)
        made->trainees[i].group = first;

    fg_jit_options options = {.size = sizeof options, .name = algorithm_names[made->algorithm]};
    made->update = fg_jit_with(update_body, made, &options);
    propagate(made->update ? FG_OK : last_status());
}

fg_optimizer *fg_optimizer_new(fg_module *module, fg_algorithm algorithm, double learning_rate) {
    fg_optimizer *made = module_check(__func__, module) ? NULL : memory_allocate(sizeof *made);
    if (!made)
        return NULL;
    *made = (fg_optimizer){.algorithm = algorithm, .module = module};
    if (protect(&made->memory, create, &(creation){made, learning_rate}) == FG_OK)
        return made;
    fg_optimizer_free(made);
    return NULL;
}

void fg_optimizer_free(fg_optimizer *optimizer) {
    if (!optimizer)
        return;
    for (int i = 0; i < optimizer->members.count; i++)
        for (int kind = 0; kind < STATE_COUNT; kind++)
            fg_tensor_release(optimizer->trainees[i].state[kind]);
    EACH (group, optimizer->groups)
        fg_tensor_release((*group)->settings);
    fg_function_free(optimizer->update);
    arena_free(&optimizer->memory);
    memory_free(optimizer);
}

/* Stepping. */

typedef struct stepping {
    fg_optimizer *optimizer;
    const fg_tensor_proxy *loss; /* NULL if the gradients are there already */
} stepping;

static void step(void *context) {
    stepping *job = context;
    REQUIRE(job->optimizer, FG_ERROR_ARGUMENT, "the optimizer is NULL");
    module_note_use(job->optimizer->module);
    PUSH(current_capture()->signature->optimizers, job->optimizer);
    if (job->loss)
        accumulate_gradients(job->optimizer->members, value_of(*job->loss));
    record_update(job->optimizer);
}

void fg_optimizer_step_at(fg_location where, fg_optimizer *optimizer, fg_tensor_proxy loss) {
    capture_step(where, "fg_optimizer_step", step, &(stepping){optimizer, &loss});
}

fg_status fg_optimizer_update_at(fg_location where, fg_optimizer *optimizer) {
    const char *name = "fg_optimizer_update";
    if (!current_capture())
        return optimizer ? fg_call(optimizer->update, NULL, 0, NULL, 0) : report_null(name, "optimizer");
    capture_step(where, name, step, &(stepping){optimizer});
    return current_capture()->status;
}
