/* The parser of schemas. A default's text or list is stored in its parameter, so nothing is allocated. */
#include "trace/schema.h"

#include <locale.h>
#include <stdlib.h>
#include <string.h>

static const char *const type_names[] = {
    [TYPE_TENSOR] = "Tensor",   [TYPE_DATA] = "Data", [TYPE_OPERAND] = "Operand",
    [TYPE_TENSORS] = "Tensors", [TYPE_INT] = "Int",   [TYPE_FLOAT] = "Float",
    [TYPE_BOOL] = "Bool",       [TYPE_STR] = "Str",   [TYPE_DTYPE] = "Dtype",
    [TYPE_NUMBER] = "Number",   [TYPE_INTS] = "Ints", [TYPE_ANY] = "Any",
    [TYPE_TRACE] = "Trace",
};

static size_t word_length(const char *at) {
    return strspn(at, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_");
}

/* Steps over `token` and the spaces after it, if it is next. */
static bool accept(const char **at, const char *token) {
    size_t length = strlen(token);
    if (strncmp(*at, token, length) != 0 || (word_length(token) && word_length(*at) != length))
        return false;
    *at += length + strspn(*at + length, " ");
    return true;
}

static bool take_text(const char **at, size_t length, char *out, size_t room) {
    if (length >= room)
        return false;
    memcpy(out, *at, length);
    out[length] = '\0';
    *at += length;
    return true;
}

static bool parse_number(const char **at, arg *out) {
    char *integer_end = NULL, *real_end = NULL;
    int64_t integer = strtoll(*at, &integer_end, 10);
    locale_t plain = newlocale(LC_ALL_MASK, "C", NULL); // the host's may have a decimal comma
    if (!plain)
        return false;
    double real = strtod_l(*at, &real_end, plain);
    freelocale(plain);

    bool found = real_end != *at;
    *out = real_end == integer_end ? arg_int(integer) : arg_float(real);
    *at = real_end;
    return found;
}

static bool parse_ints(const char **at, schema_parameter *p) {
    bool bracketed = accept(at, "[");
    p->default_value = (arg){.kind = ARG_INTS, .ints = p->storage.ints};
    for (arg item; p->default_value.count < LENGTH(p->storage.ints) && parse_number(at, &item);) {
        p->storage.ints[p->default_value.count++] = item.integer;
        if (!bracketed)
            return true;
        accept(at, ",");
    }
    return bracketed && accept(at, "]");
}

static bool parse_string(const char **at, schema_parameter *p) {
    char quote[] = {*(*at)++, '\0'};
    p->default_value = (arg){.kind = ARG_STRING, .string = p->storage.string};
    return take_text(at, strcspn(*at, quote), p->storage.string, sizeof p->storage.string) &&
           accept(at, quote);
}

static bool parse_word(const char **at, arg *out) {
    const char *start = *at;
    if (accept(at, "None"))
        *out = arg_none();
    else if (accept(at, "True") || accept(at, "False"))
        *out = arg_bool(*start == 'T');
    for (fg_dtype dtype = 0; *at == start && (int)dtype < DTYPE_COUNT; dtype++)
        if (accept(at, dtype_name(dtype)))
            *out = arg_dtype(dtype);
    return *at != start;
}

static bool parse_default(const char **at, schema_parameter *p) {
    if (parse_word(at, &p->default_value))
        return true;
    if (**at == '\'' || **at == '"')
        return parse_string(at, p);
    if (**at == '[' || p->type == TYPE_INTS)
        return parse_ints(at, p);
    bool parsed = parse_number(at, &p->default_value);
    if (p->type == TYPE_FLOAT)
        p->default_value = arg_float(p->default_value.real);
    return parsed;
}

static bool parse_type(const char **at, schema_parameter *p) {
    static const char *const sized_names[LENGTH(type_names)] = {
        [TYPE_INT] = "Size", [TYPE_INTS] = "Sizes", [TYPE_NUMBER] = "Quantity", [TYPE_OPERAND] = "Amount"};
    for (; p->type <= TYPE_TRACE; p->type++) {
        p->admits_named_sizes = sized_names[p->type] && accept(at, sized_names[p->type]);
        if (p->admits_named_sizes || accept(at, type_names[p->type]))
            return true;
    }
    return false;
}

static bool parse_parameter(const char **at, schema_parameter *p) {
    if (!take_text(at, word_length(*at), p->name, sizeof p->name) || !accept(at, ":") || !parse_type(at, p))
        return false;
    p->admits_none = accept(at, "?") || p->type == TYPE_ANY;
    p->has_default = accept(at, "=");
    return !p->has_default || parse_default(at, p);
}

int schema_parse(const char *source, schema_parameter *parameters) {
    int count = 0;
    bool keyword_only = false;
    for (const char *at = source ? source : ""; *at; accept(&at, ",")) {
        if (accept(&at, "*")) {
            keyword_only = true;
            continue;
        }
        if (count == MAX_SCHEMA_PARAMETERS)
            return -1;
        parameters[count] = (schema_parameter){.keyword_only = keyword_only};
        if (!parse_parameter(&at, &parameters[count++]))
            return -1;
    }
    return count;
}

int schema_find(schema parameters, const char *name) {
    for (int i = 0; i < parameters.count; i++)
        if (parameters.at[i].name[0] == name[0] && strcmp(parameters.at[i].name, name) == 0)
            return i;
    return -1;
}
