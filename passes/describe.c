#include "passes/describe.h"

#include <limits.h>
#include <string.h>

enum { LONGEST_DESCRIPTION = 8, NO_KERNEL = INT_MAX };

const char *describe_nest(const nest *n, int first) {
    nest *tile = nest_tail(n, first);
    nest_coalesce(tile, 0);
    text line = {0};
    append(&line, "%s", n->routine ? n->routine->symbol : nest_kind(tile));
    for (int l = 0; l < tile->loop_count; l++)
        append(&line, tile->loops[l].serial ? "%s(%lld)" : "%s%lld", l ? " x " : " ",
               (long long)tile->loops[l].extent);
    return line.at;
}

const char *function_symbol(const plan *p, int number, const char *prefix) {
    const nest *n = p->functions.at[number].nest;
    if (n->routine)
        return n->routine->symbol;
    text name = {0};
    append(&name, "%s_%s_%d", prefix, nest_kind(n), number);
    const node *made = n->computes.count ? n->computes.at[0]->node : NULL;
    if (made && made->origin.op) {
        const char *op = made->origin.op; // a custom function's may be any text
        int length = (int)strspn(op, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_");
        append(&name, "_%.*s%s", length, op, made->backward ? "_backward" : "");
    }
    if (made && made->origin.location.line > 0)
        append(&name, "_line%d", made->origin.location.line);
    return name.at;
}

const char *describe_kernel(const plan *p, int number) {
    const kernel *k = &p->kernels.at[number];
    text line = {0};
    append(&line, "kernel %d, wave %d: %lld tile%s of", number, k->wave, (long long)kernel_tasks(k),
           kernel_tasks(k) > 1 ? "s" : "");
    for (int i = 0; i < k->nests.count && i < LONGEST_DESCRIPTION; i++)
        append(&line, "%s %s", i ? "," : "", describe_nest(k->nests.at[i], TILE_LOOPS));
    if (k->nests.count > LONGEST_DESCRIPTION)
        append(&line, " and %d more", k->nests.count - LONGEST_DESCRIPTION);
    return line.at;
}

const char *describe_buffer(const buffer *b) {
    if (b->kind == BUFFER_PARAMETER || b->kind == BUFFER_RESULT)
        return buffer_kind_name(b->kind);
    return format("%s +%lld, %lld bytes", buffer_kind_name(b->kind), (long long)b->offset,
                  (long long)buffer_bytes(b));
}

/* By node: the kernel that stores its value, or else the first that needs it. */
static int *assign_kernels(const trace *source, const plan *p) {
    int *kernels = NEW(int, source->nodes.count);
    for (int i = 0; i < source->nodes.count; i++)
        kernels[i] = NO_KERNEL;
    for (int number = p->kernels.count - 1; number >= 0; number--)
        EACH (n, p->kernels.at[number].untiled)
            EACH (x, (*n)->computes)
                if ((*x)->node)
                    kernels[(*x)->node->index] = number;
    for (int i = source->nodes.count - 1; i >= 0; i--)
        EACH (operand, source->nodes.at[i]->operands)
            if ((*operand)->node && kernels[i] < kernels[(*operand)->node->index])
                kernels[(*operand)->node->index] = kernels[i];
    return kernels;
}

fused_trace arrange_by_kernel(const lowering *l) {
    const trace *source = l->simplified;
    const int *kernels = assign_kernels(source, l->plan);
    int kernel_count = l->plan->kernels.count, *kernel_of_node = NEW(int, source->nodes.count);
    VECTOR(const node *) *members = arena_allocate((size_t)kernel_count + 1, sizeof *members);
    EACH (n, source->nodes)
        PUSH(members[min_i64(kernels[(*n)->index], kernel_count)], *n);

    rewrite r = rewrite_begin(source, KEEP_PRIMITIVES);
    for (int number = 0; number <= kernel_count; number++) {
        EACH (n, members[number]) {
            kernel_of_node[current_trace->nodes.count] = number < kernel_count ? number : -1;
            rewrite_node(&r, *n);
        }
    }
    const buffer **buffer_of_value = NEW(const buffer *, current_trace->value_count);
    EACH (b, l->plan->program->buffers)
        if ((*b)->holds && (*b)->offset >= 0 && !buffer_of_value[r.map[(*b)->holds->id]->id])
            buffer_of_value[r.map[(*b)->holds->id]->id] = *b;
    return (fused_trace){rewrite_end(&r), kernel_of_node, buffer_of_value};
}
