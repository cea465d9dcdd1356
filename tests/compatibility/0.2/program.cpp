/* A program as a user of 0.2's C++ header wrote it. It must go on compiling, unchanged, and succeed. */
#include <fulgurite/fulgurite.hpp>

using fg::proxy;

int main() {
    fg::tensor target = fg::tensor::of<double>(FG_SHAPE(2), {3, -4});
    auto improve = fg::jit([&](proxy x) {
        fg_derived miss =
            fg::value_and_grad([&](proxy at) { return fg_sum(fg_square(at - target.slot())); }, x);
        x -= 0.25 * fg_at(miss.derivatives, 0);
        return std::tuple(fg_at(miss.results, 0), fg_cat({x, -x}, 0));
    });

    fg::tensor x = fg::tensor::of<double>(FG_SHAPE(2), {0, 0});
    auto [loss, both] = improve(x);
    if (loss.item() != 25 || both.elements<double>() != std::vector<double>{1.5, -2, -1.5, 2})
        return 1;
    try {
        improve(fg::tensor::of<double>(FG_SHAPE(3), {0, 0, 0}));
    } catch (const fg::error &refusal) {
        return refusal.status != FG_ERROR_SHAPE;
    }
    return 1;
}
