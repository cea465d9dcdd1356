/* Checkpoints. A module's tensors have the names of PyTorch's state_dict, and an optimizer's are under
 * "optimizer.", so a reader that wants only weights can pass over them. The state that a compiled library
 * saves can be loaded too.
 *
 * Loading first reads and checks everything, and only then changes anything. */
#include "frontend/jit/settings.h"
#include "frontend/nn/optimizer.h"
#include "fulgurite/safetensors.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define OPTIMIZER_PREFIX OPTIMIZER_NAME "."

typedef struct checkpoint {
    const char *path;
    const fg_module *module;
    fg_optimizer *optimizer;
    int64_t step;
    fg_safetensors *file;
    const char *optimizer_name; /* which starts the keys of its settings */
    dictionary used;            /* the names in the file that loading has asked for */
} checkpoint;

/* Puts a new tensor in the file, which becomes its only owner. */
static fg_tensor *hand_to_file(const checkpoint *c, const char *name, fg_tensor *made) {
    fg_status status = made ? fg_safetensors_set(c->file, name, made) : last_status();
    fg_tensor_release(made);
    propagate(status);
    return made;
}

static fg_status run(const char *function, checkpoint *c, void (*body)(void *context)) {
    if (!c->path)
        return report_null(function, "path");
    arena scratch = {0};
    fg_status status = module_check(function, c->module);
    status = status ? status : protect(&scratch, body, c);
    arena_free(&scratch);
    fg_safetensors_free(c->file);
    return status;
}

/* Saving. */

static void put_number(const checkpoint *c, const char *key, int64_t number) {
    propagate(fg_safetensors_set_metadata(c->file, key, format("%" PRId64, number)));
}

static void put_optimizer(const checkpoint *c) {
    const fg_optimizer *optimizer = c->optimizer;
    for (int i = 0; i < optimizer->members.count; i++)
        for (state_kind kind = 0; kind < STATE_COUNT; kind++) {
            fg_tensor *state = optimizer->trainees[i].state[kind],
                      *trained = optimizer->members.at[i]->tensor;
            if (state && trained && state_fits(state, kind, trained))
                propagate(fg_safetensors_set(c->file, state_key(optimizer, i, kind), state));
        }
    for (int group = 0; group < optimizer->groups.count; group++)
        for (fg_setting setting = 0; (int)setting < SETTING_COUNT; setting++)
            if (setting_applies(optimizer->algorithm, setting)) {
                const char *key = setting_key(OPTIMIZER_NAME, group, setting);
                double number = fg_optimizer_get(optimizer, group, setting);
                hand_to_file(c, key, fg_tensor_new(FG_F64, FG_SHAPE(), &number));
            }
    propagate(fg_safetensors_set_metadata(c->file, "optimizer", algorithm_names[optimizer->algorithm]));
    put_number(c, "optimizer.groups", optimizer->groups.count);
    put_number(c, "generator.seed", (int64_t)generator_get().seed);
    put_number(c, "generator.calls", (int64_t)generator_get().calls);
}

static void save(void *context) {
    checkpoint *c = context;
    propagate((c->file = fg_safetensors_new()) ? FG_OK : last_status());
    EACH (item, c->module->members)
        if ((*item)->tensor)
            propagate(fg_safetensors_set(c->file, name_within(c->module, *item), (*item)->tensor));
    if (c->optimizer)
        put_optimizer(c);
    put_number(c, "step", c->step);
    propagate(fg_safetensors_set_metadata(c->file, "format", "pt")); // Hugging Face's loaders ask for it
    propagate(fg_safetensors_save(c->file, c->path));
}

fg_status fg_checkpoint_save(const char *path, const fg_module *module, const fg_optimizer *optimizer,
                             int64_t step) {
    return run(__func__, &(checkpoint){path, module, (fg_optimizer *)optimizer, step}, save);
}

/* Reading and checking. */

static int64_t get_number(const checkpoint *c, const char *key) {
    const char *written = fg_safetensors_get_metadata(c->file, key);
    char *end = NULL;
    errno = 0;
    int64_t number = written ? strtoll(written, &end, 10) : 0;
    REQUIRE(!written || (*written && !*end && !errno), FG_ERROR_FILE, "metadata '%s' is not an integer", key);
    return number;
}

static fg_tensor *cast_to(const checkpoint *c, const char *name, fg_tensor *found, fg_dtype dtype) {
    if (found->dtype == dtype)
        return found;
    REQUIRE(dtype_is_float(found->dtype) == dtype_is_float(dtype), FG_ERROR_DTYPE,
            "'%s' is %s in the file, which is not cast to %s", name, TYPE_OF(found), dtype_name(dtype));
    fg_tensor *cast = fg_tensor_new(dtype, fg_tensor_shape(found), NULL);
    for (int64_t i = 0, count = fg_tensor_count(cast); i < count; i++)
        element_store(dtype, cast->data, i,
                      element_convert(element_load(found->dtype, found->data, i), found->dtype, dtype));
    return hand_to_file(c, name, cast);
}

/* The file's tensor with that name, in `dtype` and quantized in `how` or not at all; or NULL if it has none.
 * The file owns it. */
static fg_tensor *get_tensor(checkpoint *c, const char *name, fg_dtype dtype, const shape *sizes,
                             const scheme *how) {
    fg_tensor *found = fg_safetensors_get(c->file, name);
    propagate(found || last_status() == FG_ERROR_FILE ? FG_OK : last_status());
    if (!found)
        return NULL;
    dictionary_set(&c->used, name, c);
    REQUIRE(shape_equal(found->shape, *sizes), FG_ERROR_SHAPE, "'%s' is %s in the file, but must be %s", name,
            TYPE_OF(found), describe_type(dtype, sizes).at);
    if (found->dtype == dtype && found->scheme == how)
        return found;
    found = cast_to(c, name, found->scheme ? hand_to_file(c, name, tensor_row_major(found)) : found, dtype);
    return how ? hand_to_file(c, name, fg_tensor_quantize(found, how->name)) : found;
}

/* By member. A file may have tied weights under only one of their names. */
static fg_tensor **get_members(checkpoint *c) {
    members listed = c->module->members;
    fg_tensor **found = NEW(fg_tensor *, listed.count);
    for (int i = 0; i < listed.count; i++) {
        const fg_tensor *target = listed.at[i]->tensor;
        const char *name = name_within(c->module, listed.at[i]);
        REQUIRE(!target || !tensor_is_meta(target), FG_ERROR_ARGUMENT, "the model's '%s' is a meta tensor",
                name);
        found[i] = target ? get_tensor(c, name, target->dtype, &target->shape, target->scheme) : NULL;
    }
    for (int i = 0; i < listed.count; i++) {
        bool covered = found[i] || !listed.at[i]->tensor;
        for (int tied = 0; !covered && tied < listed.count; tied++)
            covered = found[tied] && listed.at[tied]->tensor == listed.at[i]->tensor;
        REQUIRE(covered, FG_ERROR_FILE, "there is no tensor named '%s'",
                name_within(c->module, listed.at[i]));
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
    const fg_tensor *found = get_tensor(c, key, FG_F64, &(shape){0}, NULL);
    REQUIRE(found && setting_accepts(setting, fg_tensor_item(found)), FG_ERROR_FILE,
            "'%s' is missing, or out of range", key);
    return fg_tensor_item(found);
}

static fg_tensor *get_state(checkpoint *c, int index, state_kind kind) {
    const fg_tensor *trained = c->optimizer->members.at[index]->tensor;
    fg_dtype dtype = kind == STATE_STEP ? FG_F64 : trained->dtype;
    shape sizes = kind == STATE_STEP ? (shape){0} : trained->shape;
    fg_tensor *found = get_tensor(c, state_key(c->optimizer, index, kind), dtype, &sizes, NULL);
    return found ? found : get_tensor(c, state_name(c->optimizer, index, kind), dtype, &sizes, NULL);
}

/* A library has the generator as a tensor, and only if it draws numbers. */
static generator get_generator(checkpoint *c) {
    if (fg_safetensors_get_metadata(c->file, "generator.seed"))
        return (generator){(uint64_t)get_number(c, "generator.seed"),
                           (uint64_t)get_number(c, "generator.calls")};
    const fg_tensor *found =
        dictionary_get(&c->used, "generator") ? NULL : get_tensor(c, "generator", FG_I64, &SHAPE(2), NULL);
    return found ? *(const generator *)found->data : generator_get();
}

static optimizer_state get_optimizer(checkpoint *c) {
    const fg_optimizer *optimizer = c->optimizer;
    c->optimizer_name = format("%s" OPTIMIZER_NAME, optimizer->module->prefix); // in a library with several
    if (!fg_safetensors_get_metadata(c->file, c->optimizer_name))
        c->optimizer_name = OPTIMIZER_NAME;
    const char *algorithm = fg_safetensors_get_metadata(c->file, c->optimizer_name);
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

/* Without an optimizer, its tensors are left out on purpose. A library's `settings` only repeat the named
 * ones. */
static void log_unused(const checkpoint *c) {
    const char *first = NULL;
    int count = 0;
    for (int i = fg_safetensors_count(c->file) - 1; i >= 0; i--) {
        const char *name = fg_safetensors_name(c->file, i);
        if (!dictionary_get(&c->used, name) &&
            !(c->optimizer && strncmp(name, "settings", strlen("settings")) == 0) &&
            (c->optimizer || strncmp(name, OPTIMIZER_PREFIX, strlen(OPTIMIZER_PREFIX)) != 0)) {
            first = name;
            count++;
        }
    }
    if (count)
        log_message(
            format("%s: %d of its tensors are not in the model, such as '%s'", c->path, count, first));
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

static void load(void *context) {
    checkpoint *c = context;
    propagate((c->file = fg_safetensors_load(c->path)) ? FG_OK : last_status());
    current_origin.op = c->path;
    fg_tensor **found = get_members(c);
    optimizer_state state = c->optimizer ? get_optimizer(c) : (optimizer_state){0};
    c->step = get_number(c, "step");
    log_unused(c);

    for (int i = 0; i < c->module->members.count; i++)
        if (found[i])
            tensor_assign(c->module->members.at[i]->tensor, found[i]);
    if (c->optimizer)
        restore_optimizer(c->optimizer, state);
}

fg_status fg_checkpoint_load(const char *path, fg_module *module, fg_optimizer *optimizer, int64_t *step) {
    checkpoint c = {path, module, optimizer};
    fg_status status = run(__func__, &c, load);
    if (!status && step)
        *step = c.step;
    return status;
}
