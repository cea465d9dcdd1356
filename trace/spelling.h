/* How the trace language spells names, numbers and strings. The printer and the parser share this file, so
 * that whatever one writes the other reads. Nothing here depends on the process's locale. */
#pragma once

#include "trace/op.h"

/* The bytes of the name that `start` begins with; 0 if it begins with none. */
size_t name_length(const char *start);

bool is_keyword(const char *name); /* of Python */

/* Whether `name` is True, False, None, inf, nan or a dtype, and if so what it means. */
bool named_constant(const char *name, arg *meaning);

/* The fewest digits that read back as `real`, in a form that Python takes for a float. */
const char *real_text(double real);

/* Whether all of `digits` is a decimal float. */
bool read_real(const char *digits, double *real);

/* A quoted string on one line. */
const char *string_text(const char *string);

/* The bytes of the character at `start`; 0 if they are not UTF-8. */
size_t utf8_decode(const char *start, uint32_t *code);
void utf8_append(text *out, uint32_t code);

/* Whether it is a name, and neither a keyword nor a constant. */
bool is_free_name(const char *name);
