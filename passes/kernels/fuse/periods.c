#include "passes/kernels/fuse/periods.h"

int64_t stride_along(const access *a, nest_axis axis) {
    if (!axis.span)
        return 0;
    if (axis.loop == BY_INDEX)
        return a->writes ? a->index_stride : 0;
    return a->at.stride[axis.loop];
}

/* 0 if the nest cannot be cut along that loop. */
static int64_t extent_to_cut(const nest *n, int loop) {
    if (loop != BY_INDEX)
        return n->loops[loop].serial ? 0 : n->loops[loop].extent;
    const instruction *store = nest_slice_scatter(n);
    return store ? n->accesses.at[store->access].index_limit : 0;
}

int64_t period_of(const nest *n, const access *a, nest_axis axis) {
    int64_t stride = stride_along(a, axis), period = stride * axis.span;
    if (stride <= 0)
        return 0;
    // Within a period, the axis alone must decide which stretch of `stride` elements is touched. So the other
    // loops must either move by whole periods, or together stay within one such stretch.
    int64_t least = a->at.offset % period, most = least + max_i64(a->routine_elements - 1, 0);
    for (int l = BY_INDEX; l < n->loop_count; l++) {
        int64_t other = l == BY_INDEX ? a->index_stride : a->at.stride[l];
        int64_t extent = l == BY_INDEX ? a->index_limit : n->loops[l].extent;
        if (l != axis.loop && other % period != 0)
            *(other < 0 ? &least : &most) += other * (extent - 1);
    }
    return least >= 0 && most < stride ? period : 0;
}

nest_axis axis_with_period(const nest *n, const access *a, int64_t period) {
    for (int l = BY_INDEX; l < n->loop_count; l++) {
        int64_t stride = stride_along(a, (nest_axis){l, 1});
        if (stride <= 0 || stride >= period || period % stride != 0)
            continue;
        nest_axis axis = {l, period / stride};
        int64_t extent = extent_to_cut(n, l);
        bool whole_spans = l == BY_INDEX ? extent == axis.span : extent % axis.span == 0;
        if (extent && whole_spans && period_of(n, a, axis))
            return axis;
    }
    return (nest_axis){0};
}

axis_list axes_of(const nest *n) {
    axis_list found = {0};
    for (int l = BY_INDEX; l < n->loop_count && found.count < MAX_AXES; l++) {
        int64_t extent = extent_to_cut(n, l), period = period_of(n, nest_output(n), (nest_axis){l, extent});
        if (period) {
            found.periods[found.count] = period;
            found.extents[found.count++] = extent;
        }
    }
    return found;
}
