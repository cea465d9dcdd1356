/* What the names of sizes in a program's annotations stand for. */
#pragma once

#include "fulgurite/safetensors.h"
#include "runtime/dictionary.h"
#include "trace/sizes.h"

typedef struct size_setting {
    const char *name;
    int64_t size;
    const char *formula; /* for a dim of an ONNX model, this may stand in place of the size */
} size_setting;

typedef VECTOR(size_setting) size_settings;

/* A name with a bound is a named size. Any other is the plain number that `fixed` gives it, or else the one
 * that it has in `inputs`. With none of those it is a named size that has no bound, and can be traced but not
 * run. */
typedef struct size_choices {
    size_settings at_most, fixed;
    const fg_safetensors *inputs; /* or NULL */
} size_choices;

/* The names so far. */
typedef struct size_names {
    size_choices choices;
    dictionary known;  /* an int64_t for each */
    size_scope *scope; /* that of the known names, if a program is to share them; else NULL */
} size_names;

const size_setting *setting_for(size_settings settings, const char *name); /* NULL if there is none */
const int64_t *known_size(const size_names *names, const char *name);      /* NULL if there is none */

/* The size that `name` stands for, which is declared if it is new. It is the size of dim `dim` of
 * `parameter`; or, if that is NULL, it is only part of a formula. */
int64_t size_for_name(size_names *names, const char *name, const char *parameter, int dim);

/* Once the parameters are declared: refuses a setting for a name that none has. */
void check_settings_are_used(const size_names *names);
