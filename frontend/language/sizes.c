#include "frontend/language/sizes.h"

#include "runtime/suggestion.h"
#include "runtime/tensor.h"
#include "trace/spelling.h"

#include <inttypes.h>
#include <string.h>

/* Questions about a size that has no bound are answered for this. It is a multiple of most small numbers. */
enum { TYPICAL_SIZE = 240 };

const size_setting *setting_for(size_settings settings, const char *name) {
    EACH (setting, settings)
        if (strcmp(setting->name, name) == 0)
            return setting;
    return NULL;
}

const int64_t *known_size(const size_names *names, const char *name) {
    return dictionary_get(&names->known, name);
}

/* Or -1. */
static int64_t size_in_inputs(const size_names *names, const char *parameter, int dim) {
    const fg_tensor *given =
        names->choices.inputs && parameter ? fg_safetensors_get(names->choices.inputs, parameter) : NULL;
    return given && dim < given->shape.rank ? given->shape.at[dim] : -1;
}

int64_t size_for_name(size_names *names, const char *name, const char *parameter, int dim) {
    int64_t actual = size_in_inputs(names, parameter, dim);
    const int64_t *known = known_size(names, name);
    REQUIRE(!known || size_is_named(*known) || actual < 0 || actual == *known, FG_ERROR_SHAPE,
            "the size `%s` is %" PRId64 ", but the input %s has %" PRId64 " for it", name, *known, parameter,
            actual);
    if (known)
        return *known;
    const size_setting *bound = setting_for(names->choices.at_most, name),
                       *fixed = setting_for(names->choices.fixed, name);
    const char *spelled = is_free_name(name) ? name : format("s%d", current_sizes->count);
    int64_t size = bound         ? size_declare(spelled, 0, bound->size, bound->size)
                   : fixed       ? fixed->size
                   : actual >= 0 ? actual
                                 : size_declare(spelled, 0, UNBOUNDED, TYPICAL_SIZE);
    dictionary_set(&names->known, name, COPY(int64_t, &size, 1));
    return size;
}

void check_settings_are_used(const size_names *names) {
    const size_settings lists[] = {names->choices.at_most, names->choices.fixed};
    for (int i = 0; i < LENGTH(lists); i++)
        EACH (setting, lists[i]) {
            suggestion nearest = {.typed = setting->name};
            EACH (entry, names->known)
                suggestion_offer(&nearest, format("%.*s", (int)entry->size, (const char *)entry->bytes));
            REQUIRE(known_size(names, setting->name), FG_ERROR_ARGUMENT, "no input has a size named `%s`%s",
                    setting->name, suggestion_text(nearest));
        }
}
