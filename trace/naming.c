#include "trace/naming.h"

#include "trace/schema.h"
#include "trace/spelling.h"

#include <math.h>

static void take(naming *names, const char *name) {
    if (!dictionary_get(&names->taken, name))
        dictionary_set(&names->taken, name, NEW(int, 1));
}

/* A C program can name a value "blocks.0.weight". */
static const char *valid_name(const char *wanted) {
    if (*wanted && !wanted[name_length(wanted)])
        return wanted;
    char *name = format("%s%s", name_length(wanted) ? "" : "_", wanted);
    while (name[name_length(name)])
        name[name_length(name)] = '_';
    return name;
}

static bool is_free(const naming *names, const char *name) {
    return !dictionary_get(&names->taken, name) && !is_keyword(name);
}

const char *fresh_name(naming *names, const char *wanted) {
    const char *stem = wanted ? valid_name(wanted) : "", *name = stem;
    if (!wanted || !is_free(names, name)) {
        take(names, stem);
        int *used = dictionary_get(&names->taken, stem);
        do {
            name = wanted ? format("%s_%d", stem, *used + 1) : format("t%d", *used);
            ++*used;
        } while (!is_free(names, name));
    }
    take(names, name);
    return name;
}

/* Recurses as deep as lists nest, which is bounded where they are made. */
static void take_constants(naming *names, const arg *args, int count) {
    for (int i = 0; i < count; i++)
        if (args[i].kind == ARG_DTYPE)
            take(names, dtype_name((fg_dtype)args[i].integer));
        else if (args[i].kind == ARG_FLOAT && !isfinite(args[i].real))
            take(names, real_text(fabs(args[i].real)));
        else if (args[i].kind == ARG_COMPLEX)
            take_constants(names, (arg[]){arg_float(args[i].real), arg_float(args[i].imaginary)}, 2);
        else if (args[i].kind == ARG_LIST)
            take_constants(names, args[i].items, args[i].count);
}

typedef enum turn { NAMED_BY_USER, USED, UNUSED } turn;

static void name_results(naming *names, const trace *source, const bool *used, turn now) {
    EACH (n, source->nodes)
        EACH (x, (*n)->results)
            if (now == ((*x)->name ? NAMED_BY_USER : used[(*x)->id] ? USED : UNUSED))
                names->of_value[(*x)->id] = fresh_name(names, (*x)->name);
}

/* No name may hide a constant that the function mentions, nor, in Python, an op that it calls. But inputs
 * are read by name, so a parameter gives way only to a constant. */
naming name_values(const trace *source, const bool *used) {
    naming names = {.of_value = NEW(const char *, source->value_count)};
    EACH (n, source->nodes)
        take_constants(&names, (*n)->args, op_schema((*n)->op).count);
    EACH (p, source->parameters)
        names.of_value[p->value->id] = fresh_name(&names, p->value->name ? p->value->name : "input");

    for (int i = 0; current_sizes && i < current_sizes->count; i++)
        take(&names, size_text(current_sizes->at[i].size));
    static const char *const printers_own[] = {"_", "no_grad", "clone", "copy_", "full"};
    for (int i = 0; i < LENGTH(printers_own); i++)
        take(&names, printers_own[i]);
    EACH (n, source->nodes)
        take(&names, (*n)->op->name);
    for (turn now = NAMED_BY_USER; now <= UNUSED; now++)
        name_results(&names, source, used, now);
    return names;
}
