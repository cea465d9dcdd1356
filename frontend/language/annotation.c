#include "frontend/language/annotation.h"

#include "trace/spelling.h"

#include <string.h>

typedef struct reader {
    const char *name; /* of the parameter */
    const char *unread;
    size_names *sizes;
    const char *what; /* that is being read, for messages */
    int depth;
    bool knows_all; /* a new name is a mistake */
    int64_t size;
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

/* Sizes. A recursive descent, no deeper than MOST_DEPTH. */

static void require_well_formed(const reader *in, bool is_well_formed) {
    REQUIRE(is_well_formed, FG_ERROR_SYNTAX,
            "the %s of %s must be a list of names or whole numbers, none negative, such as [batch, 4] or []",
            in->what, in->name);
}

static int64_t read_number(reader *in) {
    int64_t number = 0;
    require_well_formed(in, *in->unread >= '0' && *in->unread <= '9');
    for (; *in->unread >= '0' && *in->unread <= '9'; in->unread++)
        REQUIRE(!__builtin_mul_overflow(number, 10, &number) &&
                    !__builtin_add_overflow(number, *in->unread - '0', &number),
                FG_ERROR_LIMIT, "the %s of %s do not fit in 64 bits", in->what, in->name);
    return number;
}

static int64_t read_sum(reader *in, int dim);

static int64_t read_enclosed(reader *in, char closing) {
    enum { MOST_DEPTH = 32 };
    require_well_formed(in, ++in->depth < MOST_DEPTH);
    int64_t size = read_sum(in, -1);
    require_well_formed(in, accept_character(in, closing));
    in->depth--;
    return size;
}

/* `dim` is the dim that a name would be the size of, if it stood alone; or -1. */
static int64_t read_factor(reader *in, int dim) {
    if (accept_character(in, '-')) { // as in Python, `-n // 3` divides `-n`
        require_well_formed(in, !accept_character(in, '-'));
        return size_sub(0, read_factor(in, -1));
    }
    if (accept_character(in, '('))
        return read_enclosed(in, ')');
    if (!name_length(in->unread))
        return read_number(in);
    const char *name = read_word(in);
    if (strcmp(name, "min") == 0 && accept_character(in, '(')) {
        int64_t first = read_enclosed(in, ',');
        return size_min(first, read_enclosed(in, ')'));
    }
    require_well_formed(in, in->knows_all ? known_size(in->sizes, name) != NULL : is_free_name(name));
    bool stands_alone = dim >= 0 && strchr(",]", in->unread[strspn(in->unread, " ")]);
    return size_for_name(in->sizes, name, stands_alone ? in->name : NULL, dim);
}

static int64_t read_product(reader *in, int dim) {
    for (int64_t product = read_factor(in, dim);;)
        if (accept_character(in, '*'))
            product = size_mul(product, read_factor(in, -1));
        else if (accept_character(in, '/'))
            require_well_formed(in, accept_character(in, '/')),
                product = size_div(product, read_factor(in, -1));
        else
            return product;
}

static int64_t read_sum(reader *in, int dim) {
    for (int64_t sum = read_product(in, dim);;)
        if (accept_character(in, '+'))
            sum = size_add(sum, read_product(in, -1));
        else if (accept_character(in, '-'))
            sum = size_sub(sum, read_product(in, -1));
        else
            return sum;
}

static void read_whole_formula(void *context) {
    reader *in = context;
    in->size = read_sum(in, -1);
    require_well_formed(in, accept_character(in, 0) && in->size >= 0);
}

bool read_size_formula(const char *formula, size_names *sizes, int64_t *size) {
    const int64_t *known = known_size(sizes, formula);
    reader in = {formula, formula, sizes, "size", .knows_all = true};
    fg_status status = known ? FG_OK : protect(arena_current(), read_whole_formula, &in);
    propagate(status == FG_ERROR_MEMORY ? status : FG_OK);
    *size = known ? *known : in.size;
    return status == FG_OK;
}

static shape read_list(reader *in, const char *what) {
    shape list = {0};
    in->what = what;
    require_well_formed(in, accept_character(in, '['));
    while (!accept_character(in, ']')) {
        shape_push(&list, read_sum(in, strcmp(what, "sizes") == 0 ? list.rank : -1));
        require_well_formed(in,
                            list.at[list.rank - 1] >= 0 && (accept_character(in, ',') || *in->unread == ']'));
    }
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
        REQUIRE(!__builtin_mul_overflow(size_typical(strides.at[i]),
                                        max_i64(size_typical(declared->shape.at[i]) - 1, 0), &reach) &&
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

value *declare_parameter(const char *name, const char *annotation, size_names *sizes) {
    reader in = {name, annotation, sizes};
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
            declared->scheme = read_scheme(&in), shape_fixed(declared->value->shape);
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
