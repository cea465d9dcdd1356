#include "passes/mutation/strides.h"

#include "trace/arguments.h"

/* A stride is mostly an inner one times a size, and that settles it. The size may be one such as `24 - n`,
 * which is not large where `n` is. Otherwise, if the typical sizes and large ones disagree, a guard decides.
 */
bool stride_below(int64_t a, int64_t b) {
    if (a == b || (!size_is_named(a) && !size_is_named(b)))
        return a < b;
    if (a != 0 && b != 0 && size_typical(a) >= 0 && size_typical(b) >= 0 &&
        size_divides(a, b) != size_divides(b, a))
        return size_divides(a, b);
    int64_t lead = size_typical(size_sub(b, a));
    bool is_below_later = size_eventual_sign(size_sub(b, a)) > 0;
    return lead == 0 || (lead > 0) == is_below_later ? is_below_later : size_below(a, b);
}

strided strided_dense(shape sizes) {
    return (strided){sizes, dense_strides(sizes), 0};
}

bool strided_is_contiguous(const strided *x) {
    if (shape_count(x->sizes) == 0)
        return true;
    shape expected = dense_strides(x->sizes);
    for (int dim = 0; dim < x->sizes.rank; dim++)
        if (x->sizes.at[dim] > 1 && x->strides.at[dim] != expected.at[dim])
            return false;
    return true;
}

/* A dim that is not contiguous must stay so: more than one element long, and with a stride that differs. */
void strided_guard_layout(const strided *x) {
    if (strided_is_contiguous(x))
        return;
    shape expected = dense_strides(x->sizes);
    for (int dim = 0; dim < x->sizes.rank; dim++) {
        if (size_is_named(x->sizes.at[dim]) && !size_at_most(2, x->sizes.at[dim]))
            size_fixed(x->sizes.at[dim]);
        if (x->sizes.at[dim] > 1 && x->strides.at[dim] != expected.at[dim] &&
            size_is(x->strides.at[dim], expected.at[dim]))
            size_fixed(size_sub(x->strides.at[dim], expected.at[dim]));
    }
}

/* From the first element along a dim to the last. */
static int64_t reach_of(const strided *x, int dim) {
    return size_mul(size_sub(x->sizes.at[dim], 1), x->strides.at[dim]);
}

int64_t strided_end(const strided *x) {
    if (shape_count(x->sizes) == 0)
        return x->offset;
    int64_t last = x->offset;
    for (int dim = 0; dim < x->sizes.rank; dim++)
        last = size_add(last, reach_of(x, dim));
    return size_add(last, 1);
}

/* Elements are distinct if each dim steps past all that the dims with smaller strides can reach. */
bool strided_may_overlap(const strided *x) {
    if (shape_count(x->sizes) == 0)
        return false;
    for (int dim = 0; dim < x->sizes.rank; dim++) {
        int64_t reach = 0;
        for (int other = 0; other < x->sizes.rank; other++)
            if (other != dim && !stride_below(x->strides.at[dim], x->strides.at[other]))
                reach = size_add(reach, reach_of(x, other));
        if (x->sizes.at[dim] > 1 && !stride_below(reach, x->strides.at[dim]))
            return true;
    }
    return false;
}

bool strided_is_dense(const strided *x) {
    return !strided_may_overlap(x) && size_sub(strided_end(x), x->offset) == shape_count(x->sizes);
}

/* From the last dim on, each new dim is cut from a run: elements of `x` that are evenly spaced. */
bool strided_reshape(const strided *x, shape sizes, strided *reshaped) {
    *reshaped = (strided){sizes, dense_strides(sizes), x->offset};
    if (shape_count(sizes) == 0)
        return true;
    if (shape_count(sizes) != shape_count(x->sizes)) // it is a guard that makes the two formulas equal
        return strided_is_contiguous(x);
    int64_t run = 1, stride = 1;
    int old = x->sizes.rank - 1;
    for (int dim = sizes.rank - 1; dim >= 0; dim--) {
        for (; !size_divides(sizes.at[dim], run); old--) {
            if (x->sizes.at[old] == 1)
                continue;
            if (run == 1)
                stride = x->strides.at[old];
            else if (x->strides.at[old] != size_mul(run, stride))
                return false;
            run = size_mul(run, x->sizes.at[old]);
        }
        reshaped->strides.at[dim] = stride;
        run = size_div(run, sizes.at[dim]);
        stride = size_mul(stride, sizes.at[dim]);
    }
    return true;
}

strided strided_parts(const strided *z) {
    strided parts = {shape_joined(z->sizes, SHAPE(2)), shape_joined(z->strides, SHAPE(1)),
                     size_mul(2, z->offset)};
    for (int dim = 0; dim < z->sizes.rank; dim++)
        parts.strides.at[dim] = size_mul(2, parts.strides.at[dim]);
    return parts;
}

static strided pairs_as_complex(const strided *x) {
    int rank = x->sizes.rank - 1;
    strided z = {shape_without(x->sizes, rank), shape_without(x->strides, rank), size_div(x->offset, 2)};
    bool fits = x->strides.at[rank] == 1 && size_divides(2, x->offset);
    for (int dim = 0; dim < rank; dim++) {
        fits &= size_divides(2, z.strides.at[dim]) || z.sizes.at[dim] == 1;
        z.strides.at[dim] = size_div(z.strides.at[dim], 2);
    }
    REQUIRE(fits || shape_count(x->sizes) == 0, FG_ERROR_SHAPE,
            "the last stride must be 1, and the others and the offset even, but the strides are %s; use "
            "contiguous first",
            shape_text(x->strides));
    return z;
}

strided strided_view(const strided *x, const node *view) {
    primitive p = node_primitive(view);
    if (primitive_is_complex_view(p))
        return p == PRIM_AS_REAL ? strided_parts(x) : p == PRIM_AS_COMPLEX ? pairs_as_complex(x) : *x;
    index_map map = index_map_of(view);
    shape sizes = view->results.at[0]->shape;
    strided viewed = {sizes, shape_filled(sizes.rank, 0), x->offset};
    for (int old = 0; old < x->sizes.rank; old++) {
        viewed.offset = size_add(viewed.offset, size_mul(map.start[old], x->strides.at[old]));
        for (int dim = 0; dim < sizes.rank; dim++)
            viewed.strides.at[dim] =
                size_add(viewed.strides.at[dim], size_mul(map.step[dim][old], x->strides.at[old]));
    }
    return viewed;
}

/* The stride of `x` along a dim of the shape that it broadcasts to. */
static int64_t broadcast_stride(const strided *x, shape sizes, int64_t dim) {
    int64_t own = dim - (sizes.rank - x->sizes.rank);
    return own >= 0 && x->sizes.at[own] > 1 ? x->strides.at[own] : 0;
}

/* Positive if dim `a` lies outside dim `b`, negative if inside, and 0 if no operand says. */
static int compare_dims(shape sizes, const strided *operands, int count, int64_t a, int64_t b) {
    for (int i = 0; i < count; i++) {
        int64_t stride_a = broadcast_stride(&operands[i], sizes, a);
        int64_t stride_b = broadcast_stride(&operands[i], sizes, b);
        if (stride_a && stride_b && stride_a != stride_b)
            return stride_below(stride_b, stride_a) ? 1 : -1;
    }
    return 0;
}

static strided dense_in_order(shape sizes, shape order) {
    shape strides = dense_strides(shape_permuted(sizes, order));
    return (strided){sizes, shape_permuted(strides, shape_inverse(order)), 0};
}

/* The order is partial, so the sort matters: PyTorch's is an insertion sort that steps over unknowns. */
strided strided_like(shape sizes, const strided *operands, int count) {
    shape order = shape_range(sizes.rank);
    for (int next = sizes.rank - 2; next >= 0; next--)
        for (int moving = next, inner = next + 1; inner < sizes.rank; inner++) {
            int comparison = compare_dims(sizes, operands, count, order.at[inner], order.at[moving]);
            if (comparison < 0)
                break;
            if (comparison > 0) {
                int64_t outer = order.at[inner];
                order.at[inner] = order.at[moving];
                order.at[moving] = outer;
                moving = inner;
            }
        }
    return dense_in_order(sizes, order);
}

/* The results of ops. */

enum { BATCH, CHANNELS };

static shape channels_last_order(int rank) {
    return shape_inserted(shape_without(shape_range(rank), CHANNELS), rank - 1, CHANNELS);
}

/* As PyTorch judges it: from the channels outward, each dim steps past all of the one before. The strides of
 * dims of size 1 count too, since they are all that tells a channels-last image of one channel. */
static bool is_channels_last(const strided *x) {
    int rank = x->sizes.rank;
    if ((rank != 4 && rank != 5) || shape_count(x->sizes) == 0 || x->strides.at[CHANNELS] == 0)
        return false;
    shape order = channels_last_order(rank);
    int64_t extent = 0;
    for (int i = rank - 1; i >= 0; i--) {
        int64_t dim = order.at[i];
        bool is_one_element = dim == BATCH && extent == x->strides.at[CHANNELS];
        if (stride_below(x->strides.at[dim], extent) || is_one_element)
            return false;
        extent = size_mul(x->strides.at[dim], x->sizes.at[dim]);
    }
    return true;
}

static bool is_channels_last_sequence(const strided *x) {
    if (x->sizes.rank != 3)
        return false;
    int64_t row = size_mul(x->sizes.at[2], x->strides.at[2]);
    return is_channels_last(
        &(strided){shape_inserted(x->sizes, 2, 1), shape_inserted(x->strides, 2, row), 0});
}

static bool gives_channels_last(result_order order, int rank, const strided *operands, int count) {
    int images = 0, channels_last = 0;
    for (int i = 0; i < (order == ORDER_OF_IMAGE ? 1 : count); i++)
        if (operands[i].sizes.rank == rank) {
            images++;
            channels_last += is_channels_last(&operands[i]);
        }
    return channels_last > 0 && (order != ORDER_OF_ALL_IMAGES || channels_last == images);
}

static bool have_adjacent_rows(const strided *operands, int count) {
    for (const strided *x = operands; x < operands + count; x++)
        if (x->strides.rank == 0 || x->strides.at[x->strides.rank - 1] != 1)
            return false;
    return true;
}

/* Comparing strides leaves a dim of size 1 anywhere. In a channels-last result it gets its proper place, so
 * that the next op still finds an image that is channels-last. */
static strided in_order_of(shape sizes, const strided *operands, int count) {
    strided *fitting = NEW(strided, count);
    int kept = 0;
    for (int i = 0; i < count; i++)
        if (operands[i].sizes.rank <= sizes.rank)
            fitting[kept++] = operands[i];
    strided found = strided_like(sizes, fitting, kept);
    if ((sizes.rank != 4 && sizes.rank != 5) || strided_is_contiguous(&found))
        return found;
    shape order = channels_last_order(sizes.rank);
    strided pixels = {shape_permuted(sizes, order), shape_permuted(found.strides, order), 0};
    return strided_is_contiguous(&pixels) ? dense_in_order(sizes, order) : found;
}

strided strided_result(const node *n, shape sizes, const strided *operands) {
    result_order order = n->op->order_of ? n->op->order_of(node_args(n)) : n->op->order;
    if (order == ORDER_DEFAULT && (n->op->flags & OP_POINTWISE || primitive_is_pointwise(n->op->primitive)))
        order = ORDER_OF_OPERANDS;
    int count = n->operands.count;
    if (count == 0)
        return strided_dense(sizes);
    bool channels_last = false;
    switch (order) {
    case ORDER_DEFAULT: break;
    case ORDER_OF_OPERANDS: return in_order_of(sizes, operands, count);
    case ORDER_OF_FIRST: return in_order_of(sizes, operands, 1);
    case ORDER_OF_FIRST_ROWS: return in_order_of(sizes, operands, have_adjacent_rows(operands, count));
    case ORDER_OF_IMAGE:
    case ORDER_OF_ANY_IMAGE:
    case ORDER_OF_ALL_IMAGES: channels_last = gives_channels_last(order, sizes.rank, operands, count); break;
    case ORDER_OF_SEQUENCE: channels_last = sizes.rank == 3 && is_channels_last_sequence(operands); break;
    }
    return channels_last ? dense_in_order(sizes, channels_last_order(sizes.rank)) : strided_dense(sizes);
}
