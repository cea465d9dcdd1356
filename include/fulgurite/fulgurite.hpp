/* Optional C++17 on top of the C API: operators on proxies, braces as lists, handles that own, lambdas as
 * bodies, and exceptions for errors. It is all inline, and mixes freely with the C. docs/cpp.md is the guide.
 */
#ifndef FULGURITE_HPP
#define FULGURITE_HPP

#include "fulgurite/fulgurite.h"

#include <array>
#include <functional>
#include <initializer_list>
#include <memory>
#include <stdexcept>
#include <string>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

namespace fg {

using proxy = fg_tensor_proxy;

/* Errors. */

class error : public std::runtime_error {
  public:
    error(fg_status code, const std::string &message) : std::runtime_error(message), status(code) {}
    fg_status status;
};

/* Throws if a function of the C API has failed, with a status or with NULL. */
inline void check(fg_status status) {
    if (status != FG_OK)
        throw error(status, fg_last_error());
}

template <class Thing> Thing *check(Thing *made) {
    if (!made)
        throw error(fg_last_status(), fg_last_error());
    return made;
}

/* Handles. Each takes over what a C function has made, throws if that is NULL, and converts back to the
 * pointer. */

template <class Thing, void (*release)(Thing *)> class handle {
  public:
    handle() = default;
    explicit handle(Thing *made) : owned(check(made)) {}
    handle(handle &&other) noexcept : owned(std::exchange(other.owned, nullptr)) {}
    handle &operator=(handle other) noexcept {
        std::swap(owned, other.owned);
        return *this;
    }
    ~handle() { release(owned); }
    operator Thing *() const { return owned; }

  protected:
    Thing *owned = nullptr;
};

using model = handle<fg_module, fg_module_free>;
using optimizer = handle<fg_optimizer, fg_optimizer_free>;
using safetensors = handle<fg_safetensors, fg_safetensors_free>;
using library = handle<fg_library, fg_library_free>;

template <class Element> constexpr fg_dtype dtype_of() {
    using std::is_same_v;
    static_assert(is_same_v<Element, float> || is_same_v<Element, double> || is_same_v<Element, int64_t> ||
                      is_same_v<Element, int32_t> || is_same_v<Element, int16_t> ||
                      is_same_v<Element, int8_t> || is_same_v<Element, uint8_t>,
                  "no dtype has elements of this type");
    return is_same_v<Element, float>     ? FG_F32
           : is_same_v<Element, double>  ? FG_F64
           : is_same_v<Element, int64_t> ? FG_I64
           : is_same_v<Element, int32_t> ? FG_I32
           : is_same_v<Element, int16_t> ? FG_I16
           : is_same_v<Element, int8_t>  ? FG_I8
                                         : FG_U8;
}

/* A copy is another reference to the same tensor. */
class tensor : public handle<fg_tensor, fg_tensor_release> {
  public:
    using handle::handle;
    tensor() = default;
    tensor(tensor &&) = default;
    tensor(const tensor &other) : handle() { owned = fg_tensor_retain(other); }
    tensor &operator=(tensor other) noexcept {
        std::swap(owned, other.owned);
        return *this;
    }

    /* A copy of row-major elements. */
    template <class Element> static tensor of(fg_shape shape, const std::vector<Element> &elements) {
        tensor made(fg_tensor_new(dtype_of<Element>(), shape, nullptr));
        check(fg_tensor_write(made, elements.data(), elements.size() * sizeof(Element)));
        return made;
    }

    /* Its elements in row-major order, cast if they must be. */
    template <class Element> std::vector<Element> elements() const {
        tensor plain(fg_tensor_detach(owned));
        if (fg_tensor_dtype(plain) != dtype_of<Element>())
            plain = tensor(fg_tensor_to(plain, dtype_of<Element>()));
        std::vector<Element> all(static_cast<size_t>(fg_tensor_count(plain)));
        check(fg_tensor_read(plain, all.data(), all.size() * sizeof(Element)));
        return all;
    }

    double item() const {
        if (fg_tensor_count(owned) != 1)
            throw error(FG_ERROR_SHAPE, "item: the tensor must have exactly one element");
        return fg_tensor_item(owned);
    }

    /* For an op to capture. Each call reads this handle again, so it must outlive the function and stay in
     * place. */
    fg_tensor *const *slot() const & { return &owned; }
    void slot() && = delete;
};

/* Arguments. */

/* Whatever an op takes, or a list of such in braces. It knows the line on which it was written, since an
 * operator has no macro around it to tell. */
struct argument {
    template <class Given, class = decltype(FG_ARG(std::declval<Given>()))>
    argument(Given given, const char *file = __builtin_FILE(), int line = __builtin_LINE())
        : value(FG_ARG(given)), where{file, line} {}

    argument(std::initializer_list<argument> items, const char *file = __builtin_FILE(),
             int line = __builtin_LINE())
        : where{file, line} {
        std::vector<fg_arg> listed;
        for (const argument &item : items)
            listed.push_back(item.value);
        value = fg_arg_list(listed.data(), static_cast<int>(listed.size()));
    }

    fg_arg value;
    fg_location where;
};

namespace detail {

template <class Given>
constexpr bool is_proxy = std::is_same_v<Given, proxy> || std::is_same_v<Given, fg_runtime_tensor_proxy>;

template <class Given>
constexpr bool is_number_or_slot =
    std::is_arithmetic_v<Given> || std::is_convertible_v<Given, fg_tensor *const *>;

/* Operators need a proxy on one side, so that they take no part in any other arithmetic. */
template <bool takes_proxies, bool takes_others> struct operand : argument {
    template <class Given, class = std::enable_if_t<(takes_proxies && is_proxy<Given>) ||
                                                    (takes_others && is_number_or_slot<Given>)>>
    operand(Given given, const char *file = __builtin_FILE(), int line = __builtin_LINE())
        : argument(given, file, line) {}
};
using traced = operand<true, false>;
using untraced = operand<false, true>;
using either = operand<true, true>;

inline fg_proxy_list apply(fg_location where, const char *name,
                           std::initializer_list<const argument *> given) {
    std::vector<fg_arg> args;
    for (const argument *each : given)
        if (each->where.line) // the others are defaults
            args.push_back(each->value);
    return fg_apply(where, name, args.data(), static_cast<int>(args.size()));
}

inline proxy apply_operator(const char *name, const argument &a, const argument &b) {
    return fg_proxy_only(a.where, apply(a.where, name, {&a, &b}));
}

inline const argument &absent() {
    static const argument none(fg_none, nullptr, 0);
    return none;
}

inline fg_arg keyword(const char *name, const argument &given) {
    return fg_arg_keyword(name, given.value);
}

/* Lambdas. */

template <class Parameter> Parameter parameter(proxy given) {
    return given;
}

template <class Parameter> Parameter parameter(fg_runtime_tensor_proxy given) {
    if constexpr (std::is_same_v<Parameter, proxy>)
        return given.proxy;
    else
        return given;
}

template <class Result> constexpr size_t result_count = std::tuple_size_v<Result>;
template <> inline constexpr size_t result_count<void> = 0;
template <> inline constexpr size_t result_count<proxy> = 1;

template <class Function> struct signature_of;
template <class Result, class... Parameters> struct signature_of<std::function<Result(Parameters...)>> {
    static constexpr size_t inputs = sizeof...(Parameters), results = result_count<Result>;

    template <class Body, class Given, size_t... index>
    static void call(Body &body, fg_trace *trace, [[maybe_unused]] const Given *args,
                     std::index_sequence<index...>) {
        auto run = [&] { return body(parameter<std::decay_t<Parameters>>(args[index])...); };
        if constexpr (std::is_void_v<Result>)
            run();
        else if constexpr (std::is_same_v<Result, proxy>)
            fg_return(trace, run());
        else
            std::apply([&](auto... each) { (fg_return(trace, each), ...); }, run());
    }
};

template <class Body> using signature = signature_of<decltype(std::function(std::declval<Body>()))>;

template <class Body, class Given> void run(fg_trace *trace, const Given *args, int count, void *body) {
    constexpr size_t inputs = signature<Body>::inputs;
    if (static_cast<size_t>(count) != inputs)
        throw error(FG_ERROR_ARGUMENT,
                    "a function of " + std::to_string(inputs) + " inputs was given " + std::to_string(count));
    signature<Body>::call(*static_cast<Body *>(body), trace, args, std::make_index_sequence<inputs>());
}

template <class Body> void run_body(fg_trace *trace, const fg_runtime_tensor_proxy *args, void *body) {
    run<Body>(trace, args, fg_input_count(trace), body);
}

} // namespace detail

/* An fg_subfunction whose context is the address of a lambda. */
template <class Body> void subfunction(fg_trace *trace, const proxy *args, void *body) {
    detail::run<Body>(trace, args, fg_proxy_count(args), body);
}

/* The transforms of transforms.h, for lambdas. */

template <class Body> fg_derived vjp(Body body, const argument &inputs, const argument &cotangents) {
    return fg_apply_vjp(inputs.where, subfunction<Body>, &body, inputs.value, cotangents.value);
}

template <class Body> fg_derived value_and_grad(Body body, const argument &inputs) {
    return vjp(std::move(body), inputs, fg_none);
}

template <class Body> fg_derived jvp(Body body, const argument &inputs, const argument &tangents) {
    return fg_apply_jvp(inputs.where, subfunction<Body>, &body, inputs.value, tangents.value);
}

template <class Body> fg_proxy_list vmap(Body body, const argument &batches) {
    return fg_apply_vmap(batches.where, subfunction<Body>, &body, batches.value);
}

/* A compiled function, which owns its lambda. A call gives nothing, a tensor, or an array of them. */
template <size_t inputs, size_t results> class function {
  public:
    template <class Body>
    function(Body given, const fg_jit_options &options)
        : body(std::make_shared<Body>(std::move(given))),
          compiled(fg_jit_with(detail::run_body<Body>, body.get(), &options)) {
        static_assert(detail::signature<Body>::inputs == inputs &&
                      detail::signature<Body>::results == results);
    }

    template <class... Tensors> auto operator()(const Tensors &...given) const {
        static_assert(sizeof...(given) == inputs, "pass one tensor for each parameter of the lambda");
        std::array<fg_tensor *, inputs> passed{given...};
        std::array<fg_tensor *, results> made{};
        check(fg_call(compiled, passed.data(), inputs, made.data(), results));
        if constexpr (results == 1)
            return tensor(made[0]);
        else if constexpr (results > 1)
            return std::apply([](auto... each) { return std::array{tensor(each)...}; }, made);
    }

    operator fg_function *() const { return compiled; }

  private:
    std::shared_ptr<void> body;
    handle<fg_function, fg_function_free> compiled;
};

template <class Body>
using function_for = function<detail::signature<Body>::inputs, detail::signature<Body>::results>;

/* The lambda takes an fg::proxy or an fg_runtime_tensor_proxy for each input. It returns nothing, a proxy, or
 * a std::tuple or std::array of them. */
template <class Body> function_for<Body> jit(Body body, fg_jit_options options = {}) {
    options.size = sizeof options;
    return function_for<Body>(std::move(body), options);
}

} // namespace fg

/* A template cannot deduce a list in braces, so the ops' macros come here when they are given one. */
#define FG_ABSENT_(name) const fg::argument &name = fg::detail::absent()
inline fg_proxy_list FG_APPLY_(fg_location where, const char *name, const fg::argument &a, FG_ABSENT_(b),
                               FG_ABSENT_(c), FG_ABSENT_(d), FG_ABSENT_(e), FG_ABSENT_(f), FG_ABSENT_(g),
                               FG_ABSENT_(h), FG_ABSENT_(i), FG_ABSENT_(j)) {
    return fg::detail::apply(where, name, {&a, &b, &c, &d, &e, &f, &g, &h, &i, &j});
}
#undef FG_ABSENT_

#undef fg_kw
#define fg_kw(name, ...) fg::detail::keyword(#name, __VA_ARGS__)

/* Operators, with PyTorch's meanings. So `+=` writes in place, and `%` has the sign of its divisor. */

#define FG_OPERATOR_(symbol, name)                                                                           \
    inline fg::proxy operator symbol(fg::detail::traced a, fg::detail::either b) {                           \
        return fg::detail::apply_operator(name, a, b);                                                       \
    }                                                                                                        \
    inline fg::proxy operator symbol(fg::detail::untraced a, fg::detail::traced b) {                         \
        return fg::detail::apply_operator(name, a, b);                                                       \
    }
#define FG_IN_PLACE_(symbol, name)                                                                           \
    inline void operator symbol(fg::detail::traced a, fg::detail::either b) {                                \
        fg::detail::apply(a.where, name, {&a, &b});                                                          \
    }
FG_OPERATOR_(+, "add")
FG_OPERATOR_(-, "sub")
FG_OPERATOR_(*, "mul")
FG_OPERATOR_(/, "div")
FG_OPERATOR_(%, "remainder")
FG_OPERATOR_(<, "lt")
FG_OPERATOR_(<=, "le")
FG_OPERATOR_(>, "gt")
FG_OPERATOR_(>=, "ge")
FG_OPERATOR_(==, "eq")
FG_OPERATOR_(!=, "ne")
FG_OPERATOR_(&&, "logical_and")
FG_OPERATOR_(||, "logical_or")
FG_IN_PLACE_(+=, "add_")
FG_IN_PLACE_(-=, "sub_")
FG_IN_PLACE_(*=, "mul_")
FG_IN_PLACE_(/=, "div_")
#undef FG_OPERATOR_
#undef FG_IN_PLACE_

inline fg::proxy operator-(fg::detail::traced x) {
    return fg::detail::apply_operator("neg", x, fg::detail::absent());
}

inline fg::proxy operator!(fg::detail::traced x) {
    return fg::detail::apply_operator("logical_not", x, fg::detail::absent());
}

#endif
