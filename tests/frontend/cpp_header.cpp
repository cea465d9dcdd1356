/* Uses all of fulgurite.hpp, and names the line of the first claim that does not hold. */
#include <fulgurite/fulgurite.hpp>

#include <cstdio>
#include <cstdlib>
#include <tuple>

using fg::proxy;
using reals = std::vector<double>;

static void expect(bool holds, int line = __builtin_LINE()) {
    if (!holds) {
        std::fprintf(stderr, "the claim on line %d does not hold\n", line);
        std::exit(1);
    }
}

static fg::tensor vector_of(const reals &elements) {
    return fg::tensor::of(FG_SHAPE(elements.size()), elements);
}

template <class Work>
static void expect_error(Work work, fg_status status, const std::string &fragment,
                         int line = __builtin_LINE()) {
    try {
        work();
    } catch (const fg::error &thrown) {
        return expect(
            thrown.status == status && std::string(thrown.what()).find(fragment) != std::string::npos, line);
    }
    expect(false, line);
}

static void operators_mean_what_they_do_in_pytorch() {
    fg::tensor weight = vector_of({10, 20}), state = vector_of({4, -3});
    auto step = fg::jit([&](proxy x, fg_runtime_tensor_proxy y) {
        y += 1;
        y *= x;
        y -= 1;
        y /= 2;
        return std::tuple{
            (1 - x) * weight.slot() / 2 + -x, -x % 3, (x > 1 && !(2 < x)) || x == 7, x <= 1, 2 >= x, x != x};
    });
    auto [mixed, remainder, logic, at_most, at_least, differs] = step(vector_of({1, 2}), state);
    expect(mixed.elements<double>() == reals{-1, -12} && remainder.elements<double>() == reals{2, 1});
    expect(logic.elements<double>() == reals{0, 1} && at_most.elements<double>() == reals{1, 0});
    expect(at_least.elements<double>() == reals{1, 1} && differs.elements<double>() == reals{0, 0});
    expect(state.elements<double>() == reals{2, -2.5});

    weight = vector_of({0, 0});
    expect(step(vector_of({1, 2}), state)[0].elements<double>() == reals{-1, -2});
}

static void braces_are_lists() {
    auto arrange = fg::jit([](proxy x) {
        proxy square = fg_reshape(fg_cat({x, 2 * x}), {2, 2});
        return std::array{fg_permute(square, {1, 0}),
                          fg_sum(square, fg_kw(dim, {0, 1}), fg_kw(keepdim, true)), fg_ones({}),
                          fg_stack({x})};
    });
    auto [transposed, total, scalar, stacked] = arrange(vector_of({1, 3}));
    expect(transposed.elements<float>() == std::vector<float>{1, 2, 3, 6});
    expect(total.item() == 12 && fg_tensor_shape(total).rank == 2);
    expect(fg_tensor_shape(scalar).rank == 0 && fg_tensor_shape(stacked).rank == 2);
}

static void transforms_take_lambdas() {
    auto derive = fg::jit([](proxy x) {
        auto cube = [](proxy y) { return y * y * y; };
        return std::array{
            fg_at(fg::value_and_grad([&](proxy a, proxy b) { return fg_sum(a * b * x); }, {x, 2 * x})
                      .derivatives,
                  0),
            fg_at(fg::jvp(cube, x, x).derivatives, 0), fg_at(fg::vjp(cube, x, -x).derivatives, 0),
            fg_at(fg::vmap(cube, x), 0)};
    });
    auto [gradient, tangent, pulled, mapped] = derive(vector_of({1, 2}));
    expect(gradient.elements<double>() == reals{2, 8} && tangent.elements<double>() == reals{3, 24});
    expect(pulled.elements<double>() == reals{-3, -24} && mapped.elements<double>() == reals{1, 8});
}

static void errors_are_thrown_with_their_line() {
    std::string line = "cpp_header.cpp:" + std::to_string(__LINE__ + 1) + ": add";
    auto add = fg::jit([](proxy x, proxy y) { return x + y; });
    expect_error([&] { add(vector_of({1, 2}), vector_of({1, 2, 3})); }, FG_ERROR_SHAPE, line);
    expect_error([] { fg::safetensors(fg_safetensors_load("absent")); }, FG_ERROR_FILE, "absent");
    expect_error([] { fg::tensor::of<float>(FG_SHAPE(2), {1}); }, FG_ERROR_SHAPE, "bytes");
    expect_error([] { vector_of({1, 2}).item(); }, FG_ERROR_SHAPE, "one element");
    auto too_many = fg::jit([](proxy x) { fg::vmap([](proxy y) { return y; }, {x, x}); });
    expect_error([&] { too_many(vector_of({1})); }, FG_ERROR_ARGUMENT, "was given 2");
}

static void handles_release_what_they_own() {
    static double number;
    bool is_released = false;
    auto note = [](void *flag) { *static_cast<bool *>(flag) = true; };
    fg::tensor first(fg_tensor_wrap(FG_F64, FG_SHAPE(), nullptr, &number, note, &is_released)),
        second = first;
    auto increment = fg::jit([held = std::move(first)] { fg_add_(held.slot(), 1); });
    {
        auto moved = std::move(increment);
        moved();
        expect(second.item() == 1);
        second = fg::tensor();
        expect(!is_released);
    }
    expect(is_released);
}

int main() {
    operators_mean_what_they_do_in_pytorch();
    braces_are_lists();
    transforms_take_lambdas();
    errors_are_thrown_with_their_line();
    handles_release_what_they_own();
}
