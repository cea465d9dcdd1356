/* The modules and optimizers behind a library's functions. Knowing them, a library saves a state that
 * fg_checkpoint_load resumes from, and loads what fg_checkpoint_save wrote. */
#include "frontend/library/builder.h"

#include "frontend/nn/optimizer.h"

typedef struct recorded_state {
    const fg_tensor *tensor;
    const char *name, *checkpoint_key;
} recorded_state;

typedef struct recorded_optimizer {
    const char *prefix; /* of its module */
    fg_algorithm algorithm;
    VECTOR(parameter_group) groups;
    VECTOR(recorded_state) states;
} recorded_optimizer;

/* Recording. */

static void record_model(fg_library *library, const fg_module *root) {
    EACH (item, root->members) {
        if (!(*item)->tensor)
            continue;
        name_list *keys = table_get(&library->model_keys, (*item)->tensor);
        if (!keys)
            table_set(&library->model_keys, library_retain(library, (*item)->tensor),
                      keys = NEW(name_list, 1));
        PUSH(*keys, format("%s", (*item)->name)); // names.c drops a key that comes twice
    }
}

static void record_optimizer(fg_library *library, const fg_optimizer *optimizer) {
    recorded_optimizer *made = NEW(recorded_optimizer, 1);
    *made = (recorded_optimizer){format("%s", optimizer->module->prefix), optimizer->algorithm};
    EACH (group, optimizer->groups) {
        library_retain(library, (*group)->settings);
        PUSH(made->groups, **group);
    }
    for (int i = 0; i < optimizer->members.count; i++)
        for (state_kind kind = 0; kind < STATE_COUNT; kind++) {
            fg_tensor *state = optimizer->trainees[i].state[kind];
            if (state)
                PUSH(made->states,
                     (recorded_state){library_retain(library, state), state_name(optimizer, i, kind),
                                      state_key(optimizer, i, kind)});
        }
    table_set(&library->optimizers, made->groups.at[0].settings, made);
}

void record_models(fg_library *library, const signature *traced) {
    EACH (root, traced->models)
        record_model(library, *root);
    EACH (optimizer, traced->optimizers)
        record_optimizer(library, *optimizer);
}

/* Filing. */

/* A name from fg_library_name takes the place of the model's. */
static filing filing_under(const fg_library *library, const fg_tensor *tensor, name_list keys) {
    filing made = {keys.at[0], tensor, keys};
    const char *label = table_get(&library->labels, tensor);
    if (label) {
        made.keys = (name_list){0};
        PUSH(made.keys, label);
    }
    return made;
}

static filing filing_named(const fg_library *library, const fg_tensor *tensor, const char *key) {
    name_list keys = {0};
    PUSH(keys, key);
    return filing_under(library, tensor, keys);
}

/* A step is traced without the terms whose factor is zero. */
static bool is_compiled_in(const parameter_group *group, fg_setting setting) {
    return setting == FG_NESTEROV || (setting == FG_WEIGHT_DECAY && !group->form.decays) ||
           (setting == FG_MOMENTUM && !group->form.has_momentum);
}

static void file_optimizer(const fg_library *library, const recorded_optimizer *optimizer, const char *name,
                           filing_list *filings) {
    EACH (state, optimizer->states) {
        filing made = filing_named(library, state->tensor, state->name);
        made.if_absent = ABSENCE_RESETS;
        made.starts_at_zero = true;
        if (library->optimizers.count == 1)
            PUSH(made.other_keys, state->checkpoint_key);
        PUSH(*filings, made);
    }
    EACH (group, optimizer->groups) {
        filing made = filing_named(library, group->settings, "settings");
        made.if_absent = ABSENCE_RESETS;
        for (fg_setting setting = 0; (int)setting < SETTING_COUNT; setting++)
            if (setting_applies(optimizer->algorithm, setting))
                PUSH(made.elements,
                     (named_element){setting_key(name, (int)(group - optimizer->groups.at), setting),
                                     (int)setting, is_compiled_in(group, setting)});
        PUSH(*filings, made);
    }
}

void file_models(const fg_library *library, filing_list *filings, note_list *notes) {
    EACH (entry, library->model_keys)
        PUSH(*filings,
             filing_under(library, *(const fg_tensor *const *)entry->bytes, *(name_list *)entry->item));

    // A checkpoint has one optimizer. Several are told apart by their modules, and such a checkpoint is
    // refused.
    dictionary taken = {0};
    if (library->optimizers.count > 1) {
        PUSH(*notes, (standalone_note){OPTIMIZER_NAME, "several optimizers", true});
        dictionary_set(&taken, OPTIMIZER_NAME, &taken);
    }
    EACH (entry, library->optimizers) {
        const recorded_optimizer *optimizer = entry->item;
        const char *name = format("%s" OPTIMIZER_NAME, taken.count ? optimizer->prefix : "");
        name = dictionary_get(&taken, name) ? format("%s_%d", name, taken.count) : name;
        dictionary_set(&taken, name, &taken);
        PUSH(*notes, (standalone_note){name, algorithm_names[optimizer->algorithm], true});
        PUSH(*notes,
             (standalone_note){format("%s.groups", name), format("%d", optimizer->groups.count), true});
        file_optimizer(library, optimizer, name, filings);
    }
}
