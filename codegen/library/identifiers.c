/* Names that C and C++ accept, from those that users give to libraries, programs and tensors. */
#include "codegen/library/parts.h"

#include <fnmatch.h>
#include <string.h>

#define LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
#define DIGITS "0123456789"

/* The keywords of C and C++, the usual macros, and the names that a prototype itself uses. */
static const char reserved[] =
    " alignas alignof and and_eq asm auto bitand bitor bool break case catch char char8_t char16_t char32_t"
    " class compl concept const consteval constexpr constinit const_cast continue co_await co_return co_yield"
    " decltype default delete do double dynamic_cast else enum explicit export extern false float for friend"
    " goto if inline int long mutable namespace new noexcept not not_eq nullptr operator or or_eq private"
    " protected public register reinterpret_cast requires restrict return short signed sizeof static"
    " static_assert static_cast struct switch template this thread_local throw true try typedef typeid"
    " typename typeof typeof_unqual union unsigned using virtual void volatile wchar_t while xor xor_eq"
    " EOF I INFINITY NAN NULL complex errno imaginary linux noreturn stderr stdin stdout unix"
    " int8_t int32_t int64_t size_t uint8_t uint16_t state workspace ";

const char *identifier_of(const char *name) {
    char *made = format("%s%s", !*name || strchr(DIGITS, *name) ? "_" : "", name);
    for (char *c = made; *c; c++)
        if (!strchr(LETTERS DIGITS, *c))
            *c = '_';
    return made;
}

bool is_reserved(const char *name) {
    return strstr(reserved, format(" %s ", name)) || fnmatch("_[_A-Z]*", name, 0) == 0 ||
           fnmatch("[A-Z]*_M[AI][XN]", name, 0) == 0;
}

const char *unique_identifier(dictionary *scope, const char *name) {
    const char *made = identifier_of(name);
    made = is_reserved(made) ? format("%s_", made) : made;
    while (dictionary_get(scope, made))
        made = format("%s_", made);
    dictionary_set(scope, made, scope);
    return made;
}
