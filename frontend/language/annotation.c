#include "frontend/language/annotation.h"

#include "trace/spelling.h"

#include <string.h>

typedef struct reader {
    const char *name; /* of the parameter */
    const char *unread;
} reader;

static bool accept_character(reader *in, char wanted) {
    in->unread += strspn(in->unread, " \t\n");
    bool found = *in->unread == wanted;
    in->unread += found && wanted;
    return found;
}

static const char *read_word(reader *in) {
    in->unread += strspn(in->unread, " \t\n,");
    const char *word = format("%.*s", (int)name_length(in->unread), in->unread);
    in->unread += strlen(word);
    return word;
}

static shape read_list(reader *in, const char *what) {
    shape list = {0};
    bool well_formed = accept_character(in, '[');
    while (well_formed && !accept_character(in, ']')) {
        int64_t entry = 0;
        const char *start = in->unread;
        for (; *in->unread >= '0' && *in->unread <= '9'; in->unread++)
            REQUIRE(!__builtin_mul_overflow(entry, 10, &entry) &&
                        !__builtin_add_overflow(entry, *in->unread - '0', &entry),
                    FG_ERROR_LIMIT, "the %s of %s do not fit in 64 bits", what, in->name);
        shape_push(&list, entry);
        well_formed = in->unread > start && (accept_character(in, ',') || *in->unread == ']');
    }
    REQUIRE(well_formed, FG_ERROR_SYNTAX,
            "the %s of %s must be a list of whole numbers, none negative, such as [8, 4] or []", what,
            in->name);
    return list;
}

static fg_dtype read_dtype(reader *in) {
    arg meaning = {0};
    const char *word = read_word(in);
    REQUIRE(
        named_constant(word, &meaning) && meaning.kind == ARG_DTYPE, FG_ERROR_SYNTAX,
        "the annotation of %s must start with a dtype (bool, u8, i8, i32, i64, f16, bf16, f32 or f64), as "
        "in \"f32[8, 4]\", but it starts with \"%s\"",
        in->name, word);
    return (fg_dtype)meaning.integer;
}

static shape read_strides(reader *in, const value *declared) {
    shape strides = read_list(in, "strides");
    REQUIRE(strides.rank == declared->shape.rank, FG_ERROR_SHAPE, "%s is %s, so it needs %d strides, not %s",
            in->name, value_type_text(declared), declared->shape.rank, shape_text(strides));
    int64_t last = 0, reach = 0;
    for (int i = 0; i < strides.rank; i++)
        REQUIRE(!__builtin_mul_overflow(strides.at[i], max_i64(declared->shape.at[i] - 1, 0), &reach) &&
                    !__builtin_add_overflow(last, reach, &last) &&
                    last < INT64_MAX / dtype_size(WIDEST_DTYPE),
                FG_ERROR_LIMIT, "the strides of %s reach further than memory can", in->name);
    return strides;
}

static const scheme *read_scheme(reader *in) {
    const scheme *how = scheme_named(read_word(in));
    REQUIRE(how, FG_ERROR_ARGUMENT, "%s", fg_last_error());
    return how;
}

/* The very same tensor: so it has the other's flags and strides, whatever its own annotation says. */
static void make_alias(parameter *alias, const char *other) {
    const value *declared = alias->value;
    parameter *first = current_trace->parameters.at, *same = first;
    while (same < alias && strcmp(same->value->name, other) != 0)
        same++;
    REQUIRE(same < alias, FG_ERROR_SYNTAX, "%s is an alias of \"%s\", which must be a parameter before it",
            declared->name, other);
    REQUIRE(same->value->dtype == declared->dtype && shape_equal(same->value->shape, declared->shape),
            FG_ERROR_SHAPE, "%s is %s, so it cannot be an alias of %s, which is %s", declared->name,
            value_type_text(declared), other, value_type_text(same->value));
    alias->same_as = same->same_as >= 0 ? same->same_as : (int)(same - first);
    alias->strides = same->strides;
    alias->scheme = same->scheme;
    alias->requires_grad = same->requires_grad;
    alias->is_leaf = same->is_leaf;
}

value *declare_parameter(const char *name, const char *annotation) {
    reader in = {name, annotation};
    fg_dtype dtype = read_dtype(&in);
    parameter *declared = trace_parameter(name, dtype, read_list(&in, "sizes"));

    bool non_leaf = false;
    const char *alias_of = NULL;
    while (!accept_character(&in, 0)) {
        const char *rest = in.unread, *word = read_word(&in);
        if (strcmp(word, "requires_grad") == 0 && *in.unread != '=')
            declared->requires_grad = true;
        else if (strcmp(word, "non_leaf") == 0)
            non_leaf = true;
        else if (strcmp(word, "strides") == 0 && accept_character(&in, '='))
            declared->strides = read_strides(&in, declared->value);
        else if (strcmp(word, "quantized") == 0 && accept_character(&in, '='))
            declared->scheme = read_scheme(&in);
        else if (strcmp(word, "alias") == 0 && accept_character(&in, '='))
            alias_of = read_word(&in);
        else
            fail(FG_ERROR_SYNTAX,
                 "cannot read %s in the annotation of %s; after the sizes may come requires_grad, non_leaf, "
                 "strides=[...], quantized=SCHEME and alias=NAME",
                 string_text(rest), name);
    }
    REQUIRE(!declared->requires_grad || dtype_is_differentiable(dtype), FG_ERROR_DTYPE,
            "%s is %s, and only a floating-point tensor can require grad", name,
            value_type_text(declared->value));
    REQUIRE(!declared->scheme || (dtype_is_float(dtype) &&
                                  shape_equal(declared->strides, dense_strides(declared->value->shape))),
            FG_ERROR_ARGUMENT,
            "%s is quantized, so it needs a floating-point dtype and has no strides of its own", name);
    declared->is_leaf = !(non_leaf && declared->requires_grad); // as in PyTorch, all others are leaves
    if (alias_of)
        make_alias(declared, alias_of);
    return declared->value;
}
