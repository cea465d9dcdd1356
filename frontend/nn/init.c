/* Random initial values. They are drawn here rather than by a compiled op, so that building a model does not
 * wait for the compiler once for each shape. */
#include "frontend/jit/settings.h"
#include "fulgurite/nn.h"
#include "runtime/memory.h"
#include "runtime/random.h"
#include "runtime/tensor.h"

#include <math.h>

/* Element number `index` of the stream `key`, in a standard distribution. */
typedef double distribution(uint64_t key, uint64_t index);

/* Box and Muller's transform. */
static double normal(uint64_t key, uint64_t index) {
    return sqrt(-2 * log(1 - random_unit(key, 2 * index))) * cos(2 * M_PI * random_unit(key, 2 * index + 1));
}

static fg_status fill(const char *function, fg_tensor *tensor, distribution *draw, double shift,
                      double scale) {
    if (!tensor)
        return report_null(function, "tensor");
    if (!dtype_is_float(tensor->dtype))
        return report(FG_ERROR_DTYPE, "%s: a %s is not floating-point", function, TYPE_OF(tensor));
    if (!isfinite(shift) || !isfinite(scale) || scale < 0)
        return report(FG_ERROR_ARGUMENT, "%s: the distribution must be finite, and its width not negative",
                      function);
    if (tensor_is_meta(tensor) || tensor->scheme)
        return tensor_refuse_quantized(function, tensor);

    int64_t count = fg_tensor_count(tensor);
    void *elements = memory_allocate_data((size_t)(count * dtype_size(tensor->dtype)));
    if (!elements)
        return FG_ERROR_MEMORY;
    generator state = generator_advance();
    uint64_t key = random_bits(state.seed, state.calls);
    for (int64_t i = 0; i < count; i++)
        element_store(tensor->dtype, elements, i, (element){.real = shift + scale * draw(key, i)});
    tensor_scatter(tensor, elements);
    memory_free(elements);
    return FG_OK;
}

fg_status fg_init_uniform(fg_tensor *tensor, double low, double high) {
    return fill(__func__, tensor, random_unit, low, high - low);
}

fg_status fg_init_normal(fg_tensor *tensor, double mean, double deviation) {
    return fill(__func__, tensor, normal, mean, deviation);
}
