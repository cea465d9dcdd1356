/* How C and C++ values become fg_args: the machinery behind the macros of trace.h, which includes it. */
#ifndef FULGURITE_ARGUMENTS_H
#define FULGURITE_ARGUMENTS_H

#include "fulgurite/trace.h"

static inline fg_arg fg_arg_of_kind(fg_arg_kind kind) {
    fg_arg arg = {kind, NULL, {0}};
    return arg;
}

#define FG_CONVERSION_(name, type, kind, member)                                                             \
    static inline fg_arg name(type x) {                                                                      \
        fg_arg arg = fg_arg_of_kind(kind);                                                                   \
        arg.as.member = x;                                                                                   \
        return arg;                                                                                          \
    }
FG_CONVERSION_(fg_arg_bool, bool, FG_ARG_BOOL, integer)
FG_CONVERSION_(fg_arg_int, int64_t, FG_ARG_INT, integer)
FG_CONVERSION_(fg_arg_float, double, FG_ARG_FLOAT, real)
FG_CONVERSION_(fg_arg_dtype, fg_dtype, FG_ARG_DTYPE, integer)
FG_CONVERSION_(fg_arg_string, const char *, FG_ARG_STRING, string)
FG_CONVERSION_(fg_arg_proxy, fg_tensor_proxy, FG_ARG_PROXY, proxy)
FG_CONVERSION_(fg_arg_proxies, fg_proxy_list, FG_ARG_PROXIES, proxies)
FG_CONVERSION_(fg_arg_slot, fg_tensor *const *, FG_ARG_SLOT, slot)

static inline fg_arg fg_arg_runtime_proxy(fg_runtime_tensor_proxy x) {
    return fg_arg_proxy(x.proxy);
}
static inline fg_arg fg_arg_shape(fg_shape x) {
    return fg_int_list(x.sizes, x.rank <= FG_MAX_RANK ? x.rank : -1);
}
static inline fg_arg fg_arg_itself(fg_arg x) {
    return x;
}
static inline fg_arg fg_arg_keyword(const char *keyword, fg_arg x) {
    x.keyword = keyword;
    return x;
}

#ifdef __cplusplus

#include <type_traits>

#define FG_HERE (fg_location{__FILE__, __LINE__})

// clang-format off
static inline fg_arg FG_ARG(fg_arg x) { return x; }
static inline fg_arg FG_ARG(fg_tensor_proxy x) { return fg_arg_proxy(x); }
static inline fg_arg FG_ARG(fg_runtime_tensor_proxy x) { return fg_arg_runtime_proxy(x); }
static inline fg_arg FG_ARG(fg_proxy_list x) { return fg_arg_proxies(x); }
static inline fg_arg FG_ARG(fg_tensor *const *x) { return fg_arg_slot(x); }
static inline fg_arg FG_ARG(fg_shape x) { return fg_arg_shape(x); }
static inline fg_arg FG_ARG(fg_dtype x) { return fg_arg_dtype(x); }
static inline fg_arg FG_ARG(const char *x) { return fg_arg_string(x); }
// clang-format on

template <class Number,
          std::enable_if_t<std::is_arithmetic<Number>::value || std::is_enum<Number>::value, int> = 0>
static inline fg_arg FG_ARG(Number x) {
    return std::is_same<Number, bool>::value       ? fg_arg_bool(static_cast<bool>(x))
           : std::is_floating_point<Number>::value ? fg_arg_float(static_cast<double>(x))
                                                   : fg_arg_int(static_cast<int64_t>(x));
}

template <class... Items> static inline fg_arg fg_ints(Items... items) {
    const int64_t ints[] = {static_cast<int64_t>(items)..., 0};
    return fg_int_list(ints, sizeof...(items));
}

template <class... Items> static inline fg_arg fg_list(Items... items) {
    const fg_arg args[] = {FG_ARG(items)...};
    return fg_arg_list(args, sizeof...(items));
}

template <class... Items>
static inline fg_proxy_list FG_APPLY_(fg_location where, const char *name, Items... items) {
    const fg_arg args[] = {FG_ARG(items)...};
    return fg_apply(where, name, args, sizeof...(items));
}

/* For a function of which the last two parameters are an array of arguments and its length. */
template <class... Items> static inline auto FG_HOLD_(Items... items) {
    struct held {
        fg_arg at[sizeof...(items)];
    };
    return held{{FG_ARG(items)...}};
}
#define FG_ARRAY_AND_COUNT_(...)                                                                             \
    FG_HOLD_(__VA_ARGS__).at, (int)(sizeof(decltype(FG_HOLD_(__VA_ARGS__))) / sizeof(fg_arg))

#else

#define FG_HERE ((fg_location){__FILE__, __LINE__})

/* C's enumerators are ints. These have their enum's type, as in C++, so no op can take one for a size. */
#define FG_BOOL ((fg_dtype)FG_BOOL)
#define FG_U8 ((fg_dtype)FG_U8)
#define FG_I8 ((fg_dtype)FG_I8)
#define FG_I32 ((fg_dtype)FG_I32)
#define FG_I64 ((fg_dtype)FG_I64)
#define FG_F16 ((fg_dtype)FG_F16)
#define FG_BF16 ((fg_dtype)FG_BF16)
#define FG_F32 ((fg_dtype)FG_F32)
#define FG_F64 ((fg_dtype)FG_F64)
#define FG_I16 ((fg_dtype)FG_I16)
#define FG_C64 ((fg_dtype)FG_C64)
#define FG_C128 ((fg_dtype)FG_C128)

/* An enum matches `unsigned` in a _Generic, but no other enum. So only an fg_dtype matches just that one. */
#define FG_UNSIGNED_OR_DTYPE_(given)                                                                         \
    _Generic(given,                                                                                          \
        fg_status: fg_arg_int,                                                                               \
        default: _Generic(given, fg_dtype: fg_arg_dtype, default: fg_arg_int))

/* `x` is written out once, so the text of nested calls grows linearly. In C, `true` is an int, which a Bool
 * parameter accepts. A bare `fg_tensor *` does not compile: pass its address. */
#define FG_ARG(x) FG_ARG_NAMED_(x, FG_JOIN_(fg_given_, __COUNTER__))
#define FG_ARG_NAMED_(x, given)                                                                              \
    (__extension__({                                                                                         \
        __auto_type given = (x);                                                                             \
        _Generic(given,                                                                                      \
            fg_arg: fg_arg_itself,                                                                           \
            fg_tensor_proxy: fg_arg_proxy,                                                                   \
            fg_runtime_tensor_proxy: fg_arg_runtime_proxy,                                                   \
            fg_proxy_list: fg_arg_proxies,                                                                   \
            fg_tensor * *: fg_arg_slot,                                                                      \
            fg_tensor *const *: fg_arg_slot,                                                                 \
            fg_shape: fg_arg_shape,                                                                          \
            char *: fg_arg_string,                                                                           \
            const char *: fg_arg_string,                                                                     \
            bool: fg_arg_bool,                                                                               \
            float: fg_arg_float,                                                                             \
            double: fg_arg_float,                                                                            \
            signed char: fg_arg_int,                                                                         \
            unsigned char: fg_arg_int,                                                                       \
            short: fg_arg_int,                                                                               \
            unsigned short: fg_arg_int,                                                                      \
            int: fg_arg_int,                                                                                 \
            unsigned: FG_UNSIGNED_OR_DTYPE_(given),                                                          \
            long: fg_arg_int,                                                                                \
            unsigned long: fg_arg_int,                                                                       \
            long long: fg_arg_int,                                                                           \
            unsigned long long: fg_arg_int)(given);                                                          \
    }))

#define fg_ints(...) fg_int_list((const int64_t[]){0, __VA_ARGS__} + 1, FG_COUNT_INTS_(__VA_ARGS__))
#define fg_list(...) fg_arg_list(FG_ARGS_(__VA_ARGS__), FG_COUNT_(__VA_ARGS__))
#define FG_ARRAY_AND_COUNT_(...) FG_ARGS_(__VA_ARGS__), FG_COUNT_(__VA_ARGS__)
#define FG_APPLY_(where, name, ...) fg_apply(where, name, FG_ARGS_(__VA_ARGS__), FG_COUNT_(__VA_ARGS__))

/* An array of up to 16 arguments. Each expands to one parenthesized expression, so commas still count them.
 */
#define FG_ARGS_(...) ((const fg_arg[]){FG_JOIN_(FG_ARGS_, FG_JOIN_(FG_COUNT_(__VA_ARGS__), _))(__VA_ARGS__)})
#define FG_COUNT_(...) FG_SEVENTEENTH_(__VA_ARGS__, 16, 15, 14, 13, 12, 11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0)
#define FG_SEVENTEENTH_(a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, ...) q
#define FG_JOIN_(a, b) FG_PASTE_(a, b)
#define FG_PASTE_(a, b) a##b
#define FG_ARGS_1_(a) FG_ARG(a)
#define FG_ARGS_2_(a, ...) FG_ARG(a), FG_ARGS_1_(__VA_ARGS__)
#define FG_ARGS_3_(a, ...) FG_ARG(a), FG_ARGS_2_(__VA_ARGS__)
#define FG_ARGS_4_(a, ...) FG_ARG(a), FG_ARGS_3_(__VA_ARGS__)
#define FG_ARGS_5_(a, ...) FG_ARG(a), FG_ARGS_4_(__VA_ARGS__)
#define FG_ARGS_6_(a, ...) FG_ARG(a), FG_ARGS_5_(__VA_ARGS__)
#define FG_ARGS_7_(a, ...) FG_ARG(a), FG_ARGS_6_(__VA_ARGS__)
#define FG_ARGS_8_(a, ...) FG_ARG(a), FG_ARGS_7_(__VA_ARGS__)
#define FG_ARGS_9_(a, ...) FG_ARG(a), FG_ARGS_8_(__VA_ARGS__)
#define FG_ARGS_10_(a, ...) FG_ARG(a), FG_ARGS_9_(__VA_ARGS__)
#define FG_ARGS_11_(a, ...) FG_ARG(a), FG_ARGS_10_(__VA_ARGS__)
#define FG_ARGS_12_(a, ...) FG_ARG(a), FG_ARGS_11_(__VA_ARGS__)
#define FG_ARGS_13_(a, ...) FG_ARG(a), FG_ARGS_12_(__VA_ARGS__)
#define FG_ARGS_14_(a, ...) FG_ARG(a), FG_ARGS_13_(__VA_ARGS__)
#define FG_ARGS_15_(a, ...) FG_ARG(a), FG_ARGS_14_(__VA_ARGS__)
#define FG_ARGS_16_(a, ...) FG_ARG(a), FG_ARGS_15_(__VA_ARGS__)

#endif
#endif
