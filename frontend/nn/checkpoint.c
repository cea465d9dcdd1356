/* Saving and loading checkpoints. Loading first reads and checks everything, and only then changes anything.
 */
#include "frontend/nn/checkpoint.h"

#include "frontend/options.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct checkpoint {
    const char *path;
    const fg_module *module;
    fg_optimizer *optimizer;
    int64_t step;
    checkpoint_file file;

    /* For loading. */
    fg_checkpoint_options options;
    const char *optimizer_name; /* which starts the keys of its settings */
    VECTOR(const char *) mismatches[FG_UNUSED + 1];
} checkpoint;

static fg_status run(const char *function, checkpoint *c, void (*body)(void *context)) {
    if (!c->path)
        return report_null(function, "path");
    arena scratch = {0};
    fg_status status = module_check(function, c->module);
    status = status ? status : protect(&scratch, body, c);
    arena_free(&scratch);
    fg_safetensors_free(c->file.contents);
    return status;
}

/* Saving. */

static void put_number(const checkpoint *c, const char *key, int64_t number) {
    propagate(fg_safetensors_set_metadata(c->file.contents, key, format("%" PRId64, number)));
}

static void put_optimizer(const checkpoint *c) {
    const fg_optimizer *optimizer = c->optimizer;
    for (int i = 0; i < optimizer->members.count; i++)
        for (state_kind kind = 0; kind < STATE_COUNT; kind++) {
            fg_tensor *state = optimizer->trainees[i].state[kind],
                      *trained = optimizer->members.at[i]->tensor;
            if (state && trained && state_fits(state, kind, trained))
                propagate(fg_safetensors_set(c->file.contents, state_key(optimizer, i, kind), state));
        }
    for (int group = 0; group < optimizer->groups.count; group++)
        for (fg_setting setting = 0; (int)setting < SETTING_COUNT; setting++)
            if (setting_applies(optimizer->algorithm, setting)) {
                const char *key = setting_key(OPTIMIZER_NAME, group, setting);
                double number = fg_optimizer_get(optimizer, group, setting);
                hand_to_file(c->file.contents, key, fg_tensor_new(FG_F64, FG_SHAPE(), &number));
            }
    propagate(
        fg_safetensors_set_metadata(c->file.contents, "optimizer", algorithm_names[optimizer->algorithm]));
    put_number(c, "optimizer.groups", optimizer->groups.count);
    put_number(c, "generator.seed", (int64_t)generator_get().seed);
    put_number(c, "generator.calls", (int64_t)generator_get().calls);
}

static void save(void *context) {
    checkpoint *c = context;
    module_require_values(c->module);
    propagate((c->file.contents = fg_safetensors_new()) ? FG_OK : last_status());
    EACH (item, c->module->members)
        if ((*item)->tensor)
            propagate(fg_safetensors_set(c->file.contents, name_within(c->module, *item), (*item)->tensor));
    if (c->optimizer)
        put_optimizer(c);
    put_number(c, "step", c->step);
    propagate(
        fg_safetensors_set_metadata(c->file.contents, "format", "pt")); // Hugging Face's loaders ask for it
    propagate(fg_safetensors_save(c->file.contents, c->path));
}

fg_status fg_checkpoint_save(const char *path, const fg_module *module, const fg_optimizer *optimizer,
                             int64_t step) {
    return run(__func__, &(checkpoint){path, module, (fg_optimizer *)optimizer, step}, save);
}

/* Reading and checking. */

static int64_t get_number(const checkpoint *c, const char *key) {
    const char *written = fg_safetensors_get_metadata(c->file.contents, key);
    char *end = NULL;
    errno = 0;
    int64_t number = written ? strtoll(written, &end, 10) : 0;
    REQUIRE(!written || (*written && !*end && !errno), FG_ERROR_FILE, "metadata '%s' is not an integer", key);
    return number;
}

static const char *key_of(const checkpoint *c, const member *item) {
    return format("%s%s", c->options.prefix ? c->options.prefix : "", name_within(c->module, item));
}

/* Names the prefix that would have found it, since that is the usual reason. */
static _Noreturn void refuse_missing(const checkpoint *c, const member *item) {
    const char *tail = format(".%s", name_within(c->module, item)), *advice = "";
    EACH (stored, c->file.contents->entries) {
        int before = (int)strlen(stored->name) - (int)strlen(tail);
        if (before > 0 && !*advice && strcmp(stored->name + before, tail) == 0)
            advice = format("; with the prefix '%.*s.' there is one", before, stored->name);
    }
    fail(FG_ERROR_FILE, "there is no tensor named '%s'%s%s", key_of(c, item),
         c->options.partial ? ", nor any other of the model's" : "", advice);
}

/* By member. A file may have tied weights under only one of their names. */
static fg_tensor **get_members(checkpoint *c) {
    members listed = c->module->members;
    fg_tensor **found = NEW(fg_tensor *, listed.count);
    table covered = {0}; // by tensor
    EACH (item, listed)
        dictionary_set(&c->file.wanted, key_of(c, *item), (*item)->tensor);
    for (int i = 0; i < listed.count; i++) {
        const fg_tensor *target = listed.at[i]->tensor;
        REQUIRE(!target || !tensor_is_meta(target), FG_ERROR_ARGUMENT, "the model's '%s' is a meta tensor",
                name_within(c->module, listed.at[i]));
        found[i] = target ? checkpoint_tensor(&c->file, key_of(c, listed.at[i]), target->dtype,
                                              &target->shape, target->scheme)
                          : NULL;
        if (found[i])
            table_set(&covered, target, found[i]);
    }
    EACH (item, listed) {
        if (!(*item)->tensor || table_get(&covered, (*item)->tensor))
            continue;
        if (!c->options.partial || !covered.count)
            refuse_missing(c, *item);
        PUSH(c->mismatches[FG_MISSING], key_of(c, *item));
    }
    return found;
}

typedef struct optimizer_state {
    trainee *trainees;
    double (*settings)[SETTING_COUNT]; /* by group */
    generator random;
} optimizer_state;

static double get_setting(checkpoint *c, int group, fg_setting setting) {
    const char *key = setting_key(c->optimizer_name, group, setting);
    const fg_tensor *found = checkpoint_tensor(&c->file, key, FG_F64, &(shape){0}, NULL);
    REQUIRE(found && setting_accepts(setting, fg_tensor_item(found)), FG_ERROR_FILE,
            "'%s' is missing, or out of range", key);
    return fg_tensor_item(found);
}

static fg_tensor *get_state(checkpoint *c, int index, state_kind kind) {
    const fg_tensor *trained = c->optimizer->members.at[index]->tensor;
    fg_dtype dtype = kind == STATE_STEP ? FG_F64 : trained->dtype;
    shape sizes = kind == STATE_STEP ? (shape){0} : trained->shape;
    fg_tensor *found = checkpoint_tensor(&c->file, state_key(c->optimizer, index, kind), dtype, &sizes, NULL);
    return found ? found
                 : checkpoint_tensor(&c->file, state_name(c->optimizer, index, kind), dtype, &sizes, NULL);
}

/* A library has the generator as a tensor, and only if it draws numbers. */
static generator get_generator(checkpoint *c) {
    if (fg_safetensors_get_metadata(c->file.contents, "generator.seed"))
        return (generator){(uint64_t)get_number(c, "generator.seed"),
                           (uint64_t)get_number(c, "generator.calls")};
    const fg_tensor *found = dictionary_get(&c->file.used, "generator")
                                 ? NULL
                                 : checkpoint_tensor(&c->file, "generator", FG_I64, &SHAPE(2), NULL);
    return found ? *(const generator *)found->data : generator_get();
}

static optimizer_state get_optimizer(checkpoint *c) {
    const fg_optimizer *optimizer = c->optimizer;
    c->optimizer_name = format("%s" OPTIMIZER_NAME, optimizer->module->prefix); // in a library with several
    if (!fg_safetensors_get_metadata(c->file.contents, c->optimizer_name))
        c->optimizer_name = OPTIMIZER_NAME;
    const char *algorithm = fg_safetensors_get_metadata(c->file.contents, c->optimizer_name);
    REQUIRE(algorithm, FG_ERROR_FILE, "it has no optimizer's state; load it without an optimizer");
    int64_t groups = get_number(c, format("%s.groups", c->optimizer_name));
    REQUIRE(strcmp(algorithm, algorithm_names[optimizer->algorithm]) == 0 &&
                groups == optimizer->groups.count,
            FG_ERROR_FILE, "it is of %s with %" PRId64 " groups, but the optimizer is %s with %d", algorithm,
            groups, algorithm_names[optimizer->algorithm], optimizer->groups.count);

    optimizer_state found = {NEW(trainee, optimizer->members.count),
                             arena_allocate((size_t)groups, sizeof *found.settings)};
    found.random = get_generator(c);
    for (int group = 0; group < groups; group++)
        for (fg_setting setting = 0; (int)setting < SETTING_COUNT; setting++)
            if (setting_applies(optimizer->algorithm, setting))
                found.settings[group][setting] = get_setting(c, group, setting);
    for (int i = 0; i < optimizer->members.count; i++)
        for (state_kind kind = 0; optimizer->members.at[i]->tensor && kind < STATE_COUNT; kind++)
            found.trainees[i].state[kind] = get_state(c, i, kind);
    return found;
}

static bool starts_with(const char *key, const char *start) {
    return strncmp(key, start, strlen(start)) == 0;
}

/* Without an optimizer, its tensors are left out on purpose. A library's `settings` only repeat the named
 * ones. */
static void list_unused(checkpoint *c) {
    EACH (stored, c->file.contents->entries)
        if (!dictionary_get(&c->file.used, stored->name) &&
            !starts_with(stored->name, c->optimizer ? "settings" : OPTIMIZER_NAME "."))
            PUSH(c->mismatches[FG_UNUSED], stored->name);
}

/* Loading. */

static void restore_optimizer(fg_optimizer *optimizer, optimizer_state found) {
    for (int i = 0; i < optimizer->members.count; i++)
        for (state_kind kind = 0; kind < STATE_COUNT; kind++) {
            fg_tensor_release(optimizer->trainees[i].state[kind]);
            optimizer->trainees[i].state[kind] = fg_tensor_retain(found.trainees[i].state[kind]);
        }
    for (int group = 0; group < optimizer->groups.count; group++)
        for (fg_setting setting = 0; (int)setting < SETTING_COUNT; setting++)
            if (setting_applies(optimizer->algorithm, setting))
                fg_optimizer_set(optimizer, group, setting, found.settings[group][setting]);
    generator_set(found.random);
}

/* It allocates nothing, since the model has changed by now. */
static void report_mismatches(const checkpoint *c, fg_mismatch kind) {
    static const char *const phrases[] = {[FG_MISSING] = "of the model's tensors are not in it",
                                          [FG_UNUSED] = "of its tensors are not in the model"};
    for (int i = 0; c->options.report && i < c->mismatches[kind].count; i++)
        c->options.report(c->mismatches[kind].at[i], kind, c->options.context);
    if (c->options.report || !c->mismatches[kind].count)
        return;
    char message[1024];
    (void)snprintf(message, sizeof message, "%s: %d %s, such as '%s'", c->path, c->mismatches[kind].count,
                   phrases[kind], c->mismatches[kind].at[0]);
    log_message(message);
}

static void load(void *context) {
    checkpoint *c = context;
    propagate((c->file.contents = fg_safetensors_load(c->path)) ? FG_OK : last_status());
    current_origin.op = c->path;
    fg_tensor **found = get_members(c);
    optimizer_state state = c->optimizer ? get_optimizer(c) : (optimizer_state){0};
    c->step = get_number(c, "step");
    list_unused(c);

    for (int i = 0; i < c->module->members.count; i++)
        if (found[i])
            tensor_assign(c->module->members.at[i]->tensor, found[i]);
    EACH (item, c->module->members)
        if (member_lacks_values(*item))
            draw_into((*item)->tensor, &(*item)->put_off);
    if (c->optimizer)
        restore_optimizer(c->optimizer, state);
    if (c->options.step)
        *c->options.step = c->step;
    report_mismatches(c, FG_MISSING);
    report_mismatches(c, FG_UNUSED);
}

fg_status fg_checkpoint_load_with(const char *path, fg_module *module, const fg_checkpoint_options *options) {
    checkpoint c = {path, module};
    fg_status status = read_options(__func__, options, &c.options, sizeof c.options);
    c.optimizer = c.options.optimizer;
    return status ? status : run("fg_checkpoint_load", &c, load);
}

fg_status fg_checkpoint_load(const char *path, fg_module *module, fg_optimizer *optimizer, int64_t *step) {
    return fg_checkpoint_load_with(path, module,
                                   &(fg_checkpoint_options){sizeof(fg_checkpoint_options), optimizer, step});
}
