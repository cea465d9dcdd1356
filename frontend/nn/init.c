/* Random initial values. They are drawn here rather than by a compiled op, so that building a model does not
 * wait for the compiler once for each shape. */
#include "frontend/nn/init.h"

#include "fulgurite/nn.h"
#include "runtime/random.h"
#include "runtime/tensor.h"

#include <math.h>

/* Element number `index` of the stream `key`, by Box and Muller's transform. */
static double normal(uint64_t key, uint64_t index) {
    return sqrt(-2 * log(1 - random_unit(key, 2 * index))) * cos(2 * M_PI * random_unit(key, 2 * index + 1));
}

void draw_into(fg_tensor *tensor, const draw *values) {
    uint64_t key = random_bits(values->state.seed, values->state.calls);
    for (int64_t i = 0, count = fg_tensor_count(tensor); i < count; i++) {
        double standard = values->kind == DRAW_NORMAL ? normal(key, i) : random_unit(key, i);
        element_store(tensor->dtype, tensor->data, i,
                      (element){.real = values->shift + values->scale * standard});
    }
    tensor_mark_written(tensor);
}

static fg_status fill(const char *function, fg_tensor *tensor, draw values) {
    if (!tensor)
        return report_null(function, "tensor");
    if (!dtype_is_float(tensor->dtype))
        return report(FG_ERROR_DTYPE, "%s: a %s is not floating-point", function, TYPE_OF(tensor));
    if (!isfinite(values.shift) || !isfinite(values.scale) || values.scale < 0)
        return report(FG_ERROR_ARGUMENT, "%s: the distribution must be finite, and its width not negative",
                      function);
    if (tensor_is_meta(tensor) || tensor->scheme)
        return tensor_refuse_quantized(function, tensor);

    fg_tensor *row_major = tensor_row_major(tensor);
    if (!row_major)
        return FG_ERROR_MEMORY;
    values.state = generator_advance();
    draw_into(row_major, &values);
    if (row_major != tensor)
        tensor_scatter(tensor, row_major->data);
    fg_tensor_release(row_major);
    return FG_OK;
}

fg_status fg_init_uniform(fg_tensor *tensor, double low, double high) {
    return fill(__func__, tensor, (draw){DRAW_UNIFORM, low, high - low});
}

fg_status fg_init_normal(fg_tensor *tensor, double mean, double deviation) {
    return fill(__func__, tensor, (draw){DRAW_NORMAL, mean, deviation});
}
