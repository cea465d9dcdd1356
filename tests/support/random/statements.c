/* The kinds of statement in a random program. Random draws are never nested in one call, since compilers
 * order arguments differently and a seed must mean one program. */
#include "runtime/quantized.h"
#include "support/random/draft.h"

#include <math.h>
#include <string.h>

enum { MOST_RANK = 5 };

static int any_dim(draft *d, const variable *x) {
    return (int)below(d, x->sizes.rank);
}

static bool is_filled(const variable *x) {
    return x->sizes.rank && shape_count(x->sizes);
}

static int64_t last_size(const variable *x) {
    return x->sizes.at[x->sizes.rank - 1];
}

/* The elements of one slice across `dim`. */
static int64_t count_without(const variable *x, int dim) {
    return shape_count(shape_without(x->sizes, dim));
}

/* Keeps a sum of `count` terms near 1. */
static const char *scaled(const char *sum, int64_t count) {
    return format("%s * %.3g", sum, 1 / sqrt((double)count + 1));
}

/* `pattern`, with `x` for each X and `y` for each Y. */
static const char *filled(const char *pattern, const char *x, const char *y) {
    text out = {0};
    for (; *pattern; pattern++)
        append(&out, "%s", *pattern == 'X' ? x : *pattern == 'Y' ? y : (char[]){*pattern, 0});
    return out.at;
}

static void unary(draft *d, variable *x) {
    static const char *const patterns[] = {"tanh(X)",
                                           "sigmoid(X)",
                                           "relu(X)",
                                           "gelu(X)",
                                           "silu(X)",
                                           "sin(X)",
                                           "cos(X)",
                                           "erf(X)",
                                           "abs(X)",
                                           "-X",
                                           "exp(-X * X)",
                                           "log1p(X * X)",
                                           "sqrt(X * X + 1)",
                                           "rsqrt(X * X + 0.5)",
                                           "softplus(X)",
                                           "clamp(X, -0.7, 0.9)",
                                           "leaky_relu(X, 0.2)",
                                           "X * 0.75 + 0.25",
                                           "1 - X",
                                           "X / 3",
                                           "X * 1",
                                           "tanh(X) ** 3",
                                           "clone(X)",
                                           "atan(X)",
                                           "gelu(X, approximate=\"tanh\")",
                                           "(abs(X) + 0.5) ** 0.3"};
    define(d, x->sizes, filled(ONE_OF(d, patterns), x->name, ""));
}

static void binary(draft *d, variable *x) {
    static const char *const patterns[] = {
        "X + Y",           "X + Y",         "Y - X",         "X * Y * 0.5",     "X * tanh(Y)",
        "X / (Y * Y + 1)", "maximum(X, Y)", "minimum(Y, X)", "lerp(X, Y, 0.3)", "addcmul(Y, X, Y, value=0.2)",
        "logaddexp(X, Y)"};
    const char *y = broadcast_operand(d, x->sizes);
    define(d, x->sizes, filled(ONE_OF(d, patterns), x->name, y));
}

/* Steps, through the other dtypes. Only X decides where the steps fall. */
static void stepwise(draft *d, variable *x) {
    static const char *const patterns[] = {"where(gt(X, 0.3), Y, X)",
                                           "masked_fill(X + Y, lt(X, -0.2), 0.5)",
                                           "Y * logical_or(ge(X, 1), le(X, 0))",
                                           "Y + to(detach(X), bf16)",
                                           "Y - to(detach(X), f16)",
                                           "Y + floor(X * 2) / 4",
                                           "Y + remainder(to(X * 32, i32) * 7, 5) / 4",
                                           "Y + floor_divide(to(X * 16, i64), 3) / 8",
                                           "Y + to(X * 32, i8) * 3 / 128",
                                           "Y * to(gt(X, 0), u8)"};
    if (!x->memory->exact)
        return;
    const char *y = operand(d, x->sizes);
    define(d, x->sizes, filled(ONE_OF(d, patterns), x->name, y));
}

/* As a term, or as the weight of a product. Only X decides where the steps fall. */
static void quantizing(draft *d, variable *x) {
    if (!x->memory->exact)
        return;
    const char *q = format("quantize(detach(%s), \"%s\")", x->name, ONE_OF(d, SCHEMES).name);
    if (x->sizes.rank != 2) {
        define(d, x->sizes, format("%s + %s", operand(d, x->sizes), q));
        return;
    }
    int64_t n = x->sizes.at[0], k = x->sizes.at[1], m = one_in(d, 3) ? 1 : any_size(d, max_i64(n, k));
    define(d, SHAPE(m, n), scaled(format("linear(%s, %s)", operand(d, SHAPE(m, k)), q), k));
}

static void reduction(draft *d, variable *x) {
    static const char *const patterns[] = {"mean(X, Y)", "mean(X * X, Y) * 0.5",  "amax(X, Y)",
                                           "amin(X, Y)", "logsumexp(X, Y) * 0.3", "var(X, Y, correction=0)"};
    if (!x->sizes.rank)
        return;
    shape dims = {0}, kept = {0};
    bool keepdim = one_in(d, 2);
    int64_t count = 1;
    for (int dim = 0, surely = any_dim(d, x); dim < x->sizes.rank; dim++) {
        bool reduced = dim == surely || one_in(d, 4);
        if (reduced)
            shape_push(&dims, dim), count *= x->sizes.at[dim];
        if (!reduced || keepdim)
            shape_push(&kept, reduced ? 1 : x->sizes.at[dim]);
    }
    const char *pattern = !count || one_in(d, 4) ? scaled("sum(X, Y)", count * count) : ONE_OF(d, patterns);
    define(d, kept,
           filled(pattern, x->name, format("%s%s", shape_text(dims), keepdim ? ", keepdim=True" : "")));
}

static void along_a_dim(draft *d, variable *x) {
    static const char *const patterns[] = {"softmax(X, Y) * 3",
                                           "log_softmax(X, Y) * 0.3",
                                           "X - mean(X, Y, keepdim=True)",
                                           "exp(X - amax(X, Y, keepdim=True))",
                                           "flip(X, [Y])",
                                           "roll(X, 2, Y)",
                                           "X + flip(X, [Y]) * 0.5",
                                           "X * rsqrt(mean(X * X, Y, keepdim=True) + 0.1)",
                                           "X * prod(1 + sin(X) * 0.001, Y, keepdim=True)",
                                           "cumprod(1 + sin(X) * 0.001, Y)"};
    if (!is_filled(x))
        return;
    int dim = one_in(d, 2) ? x->sizes.rank - 1 : any_dim(d, x);
    const char *pattern =
        one_in(d, 8) ? scaled("cumsum(X, Y)", x->sizes.at[dim] * x->sizes.at[dim]) : ONE_OF(d, patterns);
    define(d, x->sizes, filled(pattern, x->name, format("%d", dim)));
}

static void norm(draft *d, variable *x) {
    if (!is_filled(x))
        return;
    bool by_channel = x->sizes.rank > 1 && count_without(x, 1) > 1 && one_in(d, 2);
    shape features = SHAPE(by_channel ? x->sizes.at[1] : last_size(x));
    const char *weight = operand(d, features), *bias = operand(d, features);
    const char *call = by_channel ? "batch_norm(X, None, None, Y, training=True, eps=0.1)"
                                  : format("layer_norm(X, %s, Y, eps=0.1)", shape_text(features));
    define(d, x->sizes, filled(call, x->name, format("%s, %s", weight, bias)));
}

static void product(draft *d, variable *x) {
    int rank = x->sizes.rank;
    if (!rank)
        return;
    int64_t k = last_size(x), rows = count_without(x, rank - 1), n = any_size(d, max_i64(k, rows));
    shape sizes = shape_with(x->sizes, rank - 1, n),
          batch = shape_part(x->sizes, 0, (int)max_i64(rank - 2, 0));
    const char *y = NULL, *pattern = "(X @ Y)";
    if (rank > 1 && one_in(d, 6) && has_room_for(d, rows * x->sizes.at[rank - 2])) {
        y = format("transpose(%s, -1, -2)", operand(d, x->sizes));
        sizes.at[rank - 1] = x->sizes.at[rank - 2];
    } else if (one_in(d, 8)) {
        y = operand(d, SHAPE(k));
        sizes.rank--;
    } else if (one_in(d, 2)) {
        y = operand(d, SHAPE(n, k));
        y = one_in(d, 3) ? y : format("%s, %s", y, operand(d, SHAPE(n)));
        pattern = "linear(X, Y)";
    } else {
        bool batched = one_in(d, 2) && has_room_for(d, shape_count(batch) * k * n);
        y = operand(d, shape_joined(batched ? batch : (shape){0}, SHAPE(k, n)));
    }
    define(d, sizes, scaled(filled(pattern, x->name, y), k));
}

static variable *newest(const draft *d) {
    return d->variables.at[d->variables.count - 1];
}

/* A small network, whose rows can go through all its layers a tile at a time. */
static void layers(draft *d, variable *x) {
    for (int64_t left = between(d, 2, 3); left && is_filled(x); left--) {
        product(d, x);
        x = newest(d);
        x->used = true;
        unary(d, x);
        x = newest(d);
        x->used = left > 1 && is_filled(x);
    }
}

static void attention(draft *d, variable *x) {
    int rank = x->sizes.rank;
    if (rank < 2 || !is_filled(x))
        return;
    int64_t others = max_i64(count_without(x, rank - 1), count_without(x, rank - 2));
    int64_t length = one_in(d, 2) && has_room_for(d, others * x->sizes.at[rank - 2] / 4)
                         ? x->sizes.at[rank - 2]
                         : max_i64(any_size(d, others), 1);
    shape keys = shape_with(x->sizes, rank - 2, length);
    const char *k = operand(d, keys), *v = operand(d, keys), *mask = one_in(d, 2) ? ", is_causal=True" : "";
    if (one_in(d, 4))
        mask = format(", attn_mask=%s", operand(d, SHAPE(x->sizes.at[rank - 2], length)));
    define(d, x->sizes, format("scaled_dot_product_attention(%s, %s, %s%s)", x->name, k, v, mask));
}

static void convolution(draft *d, variable *x) {
    if ((x->sizes.rank != 3 && x->sizes.rank != 4) || !is_filled(x))
        return;
    bool transposed = x->sizes.rank == 4 && one_in(d, 5);
    int64_t stride = one_in(d, 3) ? 2 : 1, padding = below(d, 3), dilation = one_in(d, 5) ? 2 : 1;
    shape sizes = x->sizes, window = {0};
    for (int dim = 2; dim < sizes.rank; dim++) {
        shape_push(&window, between(d, 1, 3));
        int64_t span = dilation * (window.at[dim - 2] - 1) + 1, spare = sizes.at[dim] + 2 * padding - span;
        sizes.at[dim] = transposed  ? (sizes.at[dim] - 1) * stride - 2 * padding + span
                        : spare < 0 ? 0
                                    : spare / stride + 1;
        if (sizes.at[dim] < 1)
            return;
    }
    int64_t channels = x->sizes.at[1], groups = one_in(d, 6)                        ? channels
                                                : channels % 2 == 0 && one_in(d, 4) ? 2
                                                                                    : 1;
    int64_t places = shape_count(shape_without(sizes, 1)), terms = channels / groups * shape_count(window);
    sizes.at[1] = groups * max_i64(any_size(d, groups * max_i64(places, terms)), 1);
    if (!has_room_for(d, shape_count(sizes) / 2))
        return;
    shape filters =
        transposed ? SHAPE(channels, sizes.at[1] / groups) : SHAPE(sizes.at[1], channels / groups);
    const char *weight = operand(d, shape_joined(filters, window));
    const char *bias = one_in(d, 2) ? "None" : operand(d, SHAPE(sizes.at[1]));
    define(d, sizes,
           scaled(format("conv%s%dd(%s, %s, %s, stride=%ld, padding=%ld, dilation=%ld, groups=%ld)",
                         transposed ? "_transpose" : "", window.rank, x->name, weight, bias, stride, padding,
                         dilation, groups),
                  terms));
}

static void pooling(draft *d, variable *x) {
    int64_t window = between(d, 2, 3), stride = between(d, 1, window), padding = below(d, 2);
    if ((x->sizes.rank != 3 && x->sizes.rank != 4) || !is_filled(x))
        return;
    shape sizes = x->sizes;
    for (int dim = sizes.rank - 2; dim < sizes.rank; dim++) {
        if (sizes.at[dim] + 2 * padding < window)
            return;
        sizes.at[dim] = (sizes.at[dim] + 2 * padding - window) / stride + 1;
    }
    define(d, sizes,
           format("%s_pool2d(%s, %ld, %ld, %ld)", one_in(d, 2) ? "max" : "avg", x->name, window, stride,
                  padding));
}

static void joining(draft *d, variable *x) {
    if (!x->sizes.rank || !has_room_for(d, shape_count(x->sizes)))
        return;
    int dim = any_dim(d, x);
    int64_t size = x->sizes.at[dim], more = one_in(d, 2) ? size : any_size(d, count_without(x, dim));
    const char *y = operand(d, shape_with(x->sizes, dim, more));
    if (more == size && x->sizes.rank < MOST_RANK && one_in(d, 2))
        define(d, shape_inserted(x->sizes, dim + 1, 2), format("stack([%s, %s], %d)", x->name, y, dim + 1));
    else
        define(d, shape_with(x->sizes, dim, size + more), format("cat([%s, %s], %d)", y, x->name, dim));
}

static void padding(draft *d, variable *x) {
    if (!is_filled(x) || !has_room_for(d, shape_count(x->sizes)))
        return;
    shape sizes = x->sizes, amounts = {0};
    for (int dim = sizes.rank - 1; dim >= 0 && (!amounts.rank || one_in(d, 2)); dim--)
        for (int side = 0; side < 2; side++) {
            shape_push(&amounts, between(d, x->sizes.at[dim] > 2 ? -1 : 0, 2));
            sizes.at[dim] += amounts.at[amounts.rank - 1];
        }
    define(d, sizes,
           format("pad(%s, %s, value=%s)", x->name, shape_text(amounts), one_in(d, 2) ? "0" : "0.5"));
}

static void indexing(draft *d, variable *x) {
    if (!is_filled(x))
        return;
    int dim = any_dim(d, x);
    int64_t count = any_size(d, count_without(x, dim));
    bool by_element = one_in(d, 2);
    shape picked = shape_with(x->sizes, dim, count);
    const char *index = indices(d, by_element ? picked : SHAPE(count), x->sizes.at[dim]);
    if (one_in(d, 2))
        define(d, picked,
               format("%s(%s, %d, %s)", by_element ? "gather" : "index_select", x->name, dim, index));
    else
        define(d, x->sizes,
               scaled(format("%s(%s, %d, %s, %s)", by_element ? "scatter_add" : "index_add", x->name, dim,
                             index, operand(d, picked)),
                      count / x->sizes.at[dim]));
}

static void on_a_matrix(draft *d, variable *x) {
    if (x->sizes.rank != 2 || !is_filled(x))
        return;
    int64_t rows = x->sizes.at[0], columns = x->sizes.at[1], count = any_size(d, 2 * columns);
    switch (below(d, 3)) {
    case 0:
        define(d, (shape){0}, format("cross_entropy(%s, %s)", x->name, indices(d, SHAPE(rows), columns)));
        break;
    case 1:
        define(d, SHAPE(2, count, columns),
               format("embedding(%s, %s)", indices(d, SHAPE(2, count), rows), x->name));
        break;
    default: define(d, x->sizes, format("tril(%s, %ld)", x->name, between(d, -1, 1)));
    }
}

/* A view that is taken under no_grad cannot be used once its base is written, so none is. */
static variable *define_view(draft *d, const variable *x, shape sizes, const char *expression) {
    d->no_grad = false;
    variable *made = define(d, sizes, expression);
    made->memory = x->memory;
    made->read_only = x->read_only;
    return made;
}

static void transposing(draft *d, variable *x) {
    if (x->sizes.rank < 2)
        return;
    int a = any_dim(d, x), b = (a + (int)between(d, 1, x->sizes.rank - 1)) % x->sizes.rank;
    shape swapped = shape_with(shape_with(x->sizes, a, x->sizes.at[b]), b, x->sizes.at[a]);
    shape diagonal = shape_without(shape_without(x->sizes, (int)max_i64(a, b)), (int)min_i64(a, b));
    shape_push(&diagonal, min_i64(x->sizes.at[a], x->sizes.at[b]));
    if (one_in(d, 8))
        define_view(d, x, diagonal, format("diagonal(%s, 0, %d, %d)", x->name, a, b));
    else
        define_view(d, x, swapped, format("transpose(%s, %d, %d)", x->name, a, b));
}

static void slicing(draft *d, variable *x) {
    if (!is_filled(x))
        return;
    int dim = any_dim(d, x);
    int64_t size = x->sizes.at[dim], start = below(d, ceil_div(size, 2)),
            end = size - below(d, ceil_div(size, 2));
    int64_t step = one_in(d, 3) ? between(d, 2, 3) : 1;
    if (one_in(d, 4))
        define_view(d, x, shape_without(x->sizes, dim), format("select(%s, %d, %ld)", x->name, dim, end - 1));
    else
        define_view(d, x, shape_with(x->sizes, dim, ceil_div(end - start, step)),
                    format("slice(%s, %d, %ld, %ld, %ld)", x->name, dim, start, end, step));
}

static void expanding(draft *d, variable *x) {
    if (x->sizes.rank >= MOST_RANK - 1)
        return;
    int dim = (int)between(d, 0, x->sizes.rank);
    shape sizes = shape_inserted(x->sizes, dim, one_in(d, 2) ? 1 : any_size(d, shape_count(x->sizes)));
    const char *expression = format("expand(unsqueeze(%s, %d), %s)", x->name, dim, shape_text(sizes));
    define_view(d, x, sizes, expression)->read_only |= sizes.at[dim] != 1;
}

/* Merges two dims, and may split them elsewhere. */
static shape reshaped(draft *d, const variable *x) {
    int dim = any_dim(d, x);
    shape sizes = x->sizes;
    if (dim + 1 < sizes.rank && !one_in(d, 3))
        sizes = shape_with(shape_without(sizes, dim), dim, sizes.at[dim] * sizes.at[dim + 1]);
    for (int64_t part = between(d, 2, 8); part > 1 && sizes.rank < MOST_RANK - 1; part--)
        if (sizes.at[dim] % part == 0 && one_in(d, 2)) {
            sizes.at[dim] /= part;
            return shape_inserted(sizes, dim + (int)below(d, 2), part);
        }
    return sizes;
}

/* A maybe-view is taken for a view, which only makes the generator more careful than it need be. */
static void reshaping(draft *d, variable *x) {
    if (!x->sizes.rank)
        return;
    bool keeps_sizes = one_in(d, 5);
    shape sizes = keeps_sizes ? x->sizes : reshaped(d, x);
    const char *call = keeps_sizes ? format("contiguous(%s)", x->name)
                                   : format("reshape(%s, %s)", x->name, shape_text(sizes));
    if (x->memory->is_parameter)
        define_view(d, x, sizes, call);
    else
        define(d, sizes, format("clone(%s)", call));
}

static void detaching(draft *d, variable *x) {
    define_view(d, x, x->sizes, format("detach(%s)", x->name))->read_only = true;
}

/* The source is never a view, since PyTorch refuses one that overlaps the target, but it often reads one. */
static void writing(draft *d, variable *x) {
    static const char *const patterns[] = {
        "add_(X, Y * 0.5)",   "sub_(X, sin(Y), alpha=0.5)", "mul_(X, tanh(Y))", "copy_(X, -Y)",
        "copy_(X, clone(Y))", "lerp_(X, Y + 0, 0.25)",      "tanh_(X)",         "mul_(X, 0.5)",
        "fill_(X, 0.3)"};
    if (x->read_only)
        return;
    const char *pattern = ONE_OF(d, patterns),
               *y = strchr(pattern, 'Y') ? broadcast_operand(d, x->sizes) : "";
    int rank = x->sizes.rank;
    if (*y && rank && one_in(d, 4))
        y = format("flip(%s, [%d])", x->name, any_dim(d, x));
    else if (*y && rank > 1 && last_size(x) == x->sizes.at[rank - 2])
        y = format("transpose(%s, -1, -2)", x->name);
    else if (is_filled(x) && one_in(d, 6)) {
        int dim = any_dim(d, x);
        pattern = format("index_add_(X, %d, %s, Y * 0.5)", dim, indices(d, SHAPE(3), x->sizes.at[dim]));
        y = operand(d, shape_with(x->sizes, dim, 3));
    }
    d->no_grad |= x->memory->guarded;
    x->memory->exact = false;
    add_line(d, filled(pattern, x->name, y));
}

void add_statement(draft *d, variable *x) {
    static const struct {
        void (*add)(draft *d, variable *x);
        int weight;
    } kinds[] = {{unary, 8},       {binary, 8},  {stepwise, 3},  {reduction, 4}, {along_a_dim, 4},
                 {norm, 1},        {product, 6}, {layers, 2},    {attention, 1}, {convolution, 6},
                 {pooling, 2},     {joining, 2}, {padding, 1},   {indexing, 2},  {on_a_matrix, 2},
                 {transposing, 4}, {slicing, 4}, {expanding, 2}, {reshaping, 4}, {detaching, 1},
                 {quantizing, 2},  {writing, 8}};
    int64_t total = 0, kind = 0;
    for (int i = 0; i < LENGTH(kinds); i++)
        total += kinds[i].weight;
    for (int64_t draw = below(d, total); draw >= kinds[kind].weight; kind++)
        draw -= kinds[kind].weight;

    int count = d->variables.count;
    d->no_grad = one_in(d, 15);
    kinds[kind].add(d, x);
    x->used |= d->variables.count > count && kinds[kind].add != writing;
}
