#include "trace/spelling.h"

#include <float.h>
#include <locale.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

size_t utf8_decode(const char *start, uint32_t *code) {
    static const uint32_t least[] = {0, 0, 0x80, 0x800, 0x10000};
    unsigned char lead = (unsigned char)*start;
    *code = lead;
    if (lead < 0x80)
        return 1;
    if (lead < 0xc0 || lead >= 0xf8)
        return 0;

    size_t length = lead < 0xe0 ? 2 : lead < 0xf0 ? 3 : 4;
    *code = lead & (0x7FU >> length);
    for (size_t i = 1; i < length; i++) {
        if ((start[i] & 0xc0) != 0x80)
            return 0;
        *code = *code << 6 | (start[i] & 0x3f);
    }
    bool surrogate = *code >= 0xd800 && *code <= 0xdfff;
    return *code >= least[length] && *code <= 0x10ffff && !surrogate ? length : 0;
}

void utf8_append(text *out, uint32_t code) {
    static const uint32_t leads[] = {0, 0xc0, 0xe0, 0xf0};
    int trailing = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
    append(out, "%c", leads[trailing] | code >> 6 * trailing);
    while (trailing--)
        append(out, "%c", 0x80 | (code >> 6 * trailing & 0x3f));
}

/* Beyond ASCII, all but the blocks of punctuation and symbols: that is where a word processor's quotes,
 * dashes and spaces come from. */
static bool is_letter(uint32_t code) {
    static const uint32_t symbols[][2] = {{0x80, 0xb4},     {0xb6, 0xbf},     {0xd7, 0xd7},
                                          {0xf7, 0xf7},     {0x2000, 0x206f}, {0x2190, 0x2bff},
                                          {0x3000, 0x3004}, {0xfe00, 0xff20}, {0x1f000, 0x1faff}};
    if (code < 0x80)
        return code == '_' || ((code | 0x20) >= 'a' && (code | 0x20) <= 'z');
    for (int i = 0; i < LENGTH(symbols); i++)
        if (code >= symbols[i][0] && code <= symbols[i][1])
            return false;
    return true;
}

size_t name_length(const char *start) {
    for (size_t length = 0;;) {
        uint32_t code = 0;
        size_t bytes = utf8_decode(start + length, &code);
        if (!bytes || !(is_letter(code) || (length && code >= '0' && code <= '9')))
            return length;
        length += bytes;
    }
}

bool is_keyword(const char *name) {
    static const char *const keywords[] = {
        "False", "None",     "True",  "and",    "as",   "assert", "async",  "await",    "break",
        "class", "continue", "def",   "del",    "elif", "else",   "except", "finally",  "for",
        "from",  "global",   "if",    "import", "in",   "is",     "lambda", "nonlocal", "not",
        "or",    "pass",     "raise", "return", "try",  "while",  "with",   "yield"};
    for (int i = 0; i < LENGTH(keywords); i++)
        if (*name == *keywords[i] && strcmp(name, keywords[i]) == 0)
            return true;
    return false;
}

bool is_free_name(const char *name) {
    return *name && !name[name_length(name)] && !is_keyword(name) && !named_constant(name, &(arg){0});
}

bool named_constant(const char *name, arg *meaning) {
    static const struct {
        const char *name;
        arg meaning;
    } constants[] = {
        {"None", {.kind = ARG_NONE}},
        {"False", {.kind = ARG_BOOL}},
        {"True", {.kind = ARG_BOOL, .integer = 1, .real = 1}},
        {"inf", {.kind = ARG_FLOAT, .real = INFINITY}},
        {"nan", {.kind = ARG_FLOAT, .real = NAN}},
    };
    for (int i = 0; i < LENGTH(constants); i++)
        if (strcmp(name, constants[i].name) == 0) {
            *meaning = constants[i].meaning;
            return true;
        }
    for (int dtype = 0; dtype < DTYPE_COUNT; dtype++)
        if (strcmp(name, dtype_name(dtype)) == 0) {
            *meaning = arg_dtype(dtype);
            return true;
        }
    return false;
}

/* Switches this thread to the C locale, and returns what to give to leave_locale. */
static locale_t enter_c_locale(void) {
    locale_t plain = newlocale(LC_ALL_MASK, "C", NULL);
    REQUIRE(plain, FG_ERROR_MEMORY, "out of memory: cannot make a locale");
    return uselocale(plain);
}

static void leave_locale(locale_t outer) {
    freelocale(uselocale(outer));
}

const char *real_text(double real) {
    if (!isfinite(real))
        return isnan(real) ? "nan" : real > 0 ? "inf" : "-inf";
    char digits[48];
    locale_t outer = enter_c_locale();
    for (int precision = fpclassify(real) == FP_SUBNORMAL ? 1 : DBL_DIG;; precision++) {
        (void)snprintf(digits, sizeof digits, "%.*g", precision, real);
        if (precision == DBL_DECIMAL_DIG || strtod(digits, NULL) == real)
            break;
    }
    leave_locale(outer);
    return format("%s%s", digits, strpbrk(digits, ".e") ? "" : ".0");
}

bool read_real(const char *digits, double *real) {
    char *end = NULL;
    locale_t outer = enter_c_locale();
    *real = strtod(digits, &end);
    leave_locale(outer);
    return !*end && !digits[strspn(digits, "0123456789.eE+-")];
}

const char *string_text(const char *string) {
    text out = {0};
    append(&out, "\"");
    while (*string) {
        uint32_t code = 0;
        size_t bytes = utf8_decode(string, &code);
        if (!bytes || code < ' ' || code == 0x7f)
            append(&out, *string == '\n' ? "\\n" : "\\x%02x", *string & 0xff);
        else
            append(&out, "%s%.*s", strchr("\"\\", *string) ? "\\" : "", (int)bytes, string);
        string += bytes ? bytes : 1;
    }
    append(&out, "\"");
    return out.at;
}
