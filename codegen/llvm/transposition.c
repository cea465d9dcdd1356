/* A copy between layouts, by square blocks that are transposed in registers. Copying an element twice does no
 * harm, so the last block along each side is moved back to end at the edge, and nothing is ragged. */
#include "codegen/llvm/forms.h"
#include "codegen/llvm/limits.h"

enum {
    GROUP_BYTES = 16, /* shuffles are cheapest within a group of lanes, or of whole groups */
    LARGEST_BLOCK = 16,
};

/* Interleaves the lower or upper `half` of each group of `a` with that of `b`: a0 b0 a1 b1. */
static LLVMValueRef zipped(const emitter *e, LLVMValueRef a, LLVMValueRef b, int group, int half) {
    int picks[LARGEST_BLOCK], size = lanes_of(a);
    for (int i = 0; i < size; i++)
        picks[i] = i - i % group + half * group / 2 + i % group / 2 + i % 2 * size;
    return emit_shuffle(e, a, b, picks, size);
}

/* The even or the `odd` groups of `a`, and then those of `b`. */
static LLVMValueRef unzipped(const emitter *e, LLVMValueRef a, LLVMValueRef b, int group, int odd) {
    int picks[LARGEST_BLOCK], size = lanes_of(a);
    for (int i = 0; i < size; i++)
        picks[i] = (i / group * 2 + odd) * group + i % group;
    return emit_shuffle(e, a, b, picks, size);
}

/* Interleaving the two halves of a square's rows transposes it, if that is done once for each bit of its
 * side. This does so first within each square of a group's size, and then for the grid of those squares. */
static void transpose(const emitter *e, LLVMValueRef *rows, int size, int group) {
    for (int done = 1; done < group; done *= 2) {
        const LLVMValueRef *old = COPY(LLVMValueRef, rows, size);
        for (int i = 0; i < size; i++) {
            int first = i - i % group + i % group / 2;
            rows[i] = zipped(e, old[first], old[first + group / 2], group, i % 2);
        }
    }
    for (int done = group; done < size; done *= 2) {
        const LLVMValueRef *old = COPY(LLVMValueRef, rows, size);
        for (int i = 0; i < size; i++) {
            int first = i % (size / 2) / group * 2 * group + i % group;
            rows[i] = unzipped(e, old[first], old[first + group], group, i / (size / 2));
        }
    }
}

void emit_transposition(const emitter *e, const nest *n, transposition_tuning tuning, cursor at) {
    const access *from = &n->accesses.at[0], *to = &n->accesses.at[1];
    fg_dtype dtype = to->buffer->dtype;
    int sides[] = {tuning.write_loop, tuning.read_loop}, size = tuning.side;

    at = begin_limits(e, n, at);
    return_if_needless(e, n, at);
    counted_loop loops[MAX_LOOPS];
    int open = 0;
    for (int l = 0; l < n->loop_count; l++) {
        if (l != sides[0] && l != sides[1]) {
            loops[open] = limited_loop_open(e, n, at, l, n->loops[l].extent, 1, NULL, 0);
            at = cursor_moved(e, n, at, l, loops[open++].index);
        }
    }
    for (int i = 0; i < 2; i++) {
        int64_t extent = n->loops[sides[i]].extent, step = i == 0 ? size * tuning.squares : size;
        loops[open] = limited_loop_open(e, n, at, sides[i], ceil_div(extent, step), step, NULL, 0);
        LLVMValueRef start = loops[open++].index;
        start = extent % step ? INTRINSIC(e, "llvm.umin", start, emit_index(e, extent - step)) : start;
        at = cursor_moved(e, n, at, sides[i], start);
    }

    LLVMValueRef *rows = NEW(LLVMValueRef, size * tuning.squares);
    for (int first = 0; first < size * tuning.squares; first += size) {
        for (int i = first; i < first + size; i++)
            rows[i] = emit_load(e, emit_offset(e, at[0], dtype, i * from->at.stride[sides[0]]), dtype, 1,
                                span_of(size));
        transpose(e, rows + first, size, (int)min_i64(GROUP_BYTES / dtype_size(dtype), size));
    }
    for (int i = 0; i < size; i++)
        for (int first = 0; first < size * tuning.squares; first += size)
            emit_store(e, rows[first + i], emit_offset(e, at[1], dtype, i * to->at.stride[sides[1]] + first),
                       dtype, 1, span_of(size));
    while (open)
        loop_close(e, &loops[--open]);
}
