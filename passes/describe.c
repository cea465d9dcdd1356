#include "passes/describe.h"

#include "trace/print.h"

#include <limits.h>
#include <string.h>

enum { LONGEST_DESCRIPTION = 8, MOST_LINES = 4, NO_KERNEL = INT_MAX };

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

static const char *line_of(const node *n) {
    if (!n || !n->origin.location.file)
        return "";
    return format(" %s%s", location_text(n->origin.location), n->backward ? "'" : "");
}

const char *describe_source_lines(nest_list nests) {
    text lines = empty_text();
    int count = 0;
    EACH (n, nests)
        EACH (root, (*n)->computes) {
            const char *line = line_of((*root)->node);
            if (!strstr(format("%s ", lines.at), format("%s ", line)) && count++ <= MOST_LINES)
                append(&lines, "%s", count > MOST_LINES ? " ..." : line);
        }
    return lines.at;
}

typedef struct outline {
    const plan *whole;
    int next_kernel; /* they are numbered in the order of their sections */
    text lines;
} outline;

static void add_entry(outline *o, int depth, const char *what, const char *source_lines) {
    append(&o->lines, "%*s%s%s%s\n", 2 * depth, "", what, *source_lines ? ";" : "", source_lines);
}

static void outline_piece(outline *o, const plan *piece, int depth, bool is_in_code) {
    EACH (k, piece->kernels) {
        if (!is_in_code)
            add_entry(o, depth, describe_kernel(o->whole, o->next_kernel++),
                      describe_source_lines(k->untiled));
        for (int i = 0; is_in_code && i < k->untiled.count; i++)
            add_entry(o, depth, describe_nest(k->untiled.at[i], 0),
                      describe_source_lines((nest_list){&k->untiled.at[i], 1}));
    }
}

static const char *describe_steps(const node *loop) {
    loop_call call = loop_call_of(loop);
    if (call.kind == LOOP_FOR)
        return format("%lld step%s", (long long)call.length, call.length > 1 ? "s" : "");
    return call.kind == LOOP_WHILE ? "steps while a condition holds" : "one step if a condition holds";
}

/* Recurses as deep as loops nest. */
static void outline_sections(outline *o, section_list sections, int depth, bool is_in_code) {
    EACH (each, sections) {
        if (each->piece) {
            outline_piece(o, each->piece, depth, is_in_code);
            continue;
        }
        bool starts_code = !is_in_code && each->driver != DRIVER_SCHEDULE;
        const char *what = describe_steps(each->loop);
        if (starts_code)
            what = format("kernel %d: %s, %s", o->next_kernel++, what,
                          each->driver == DRIVER_TASKS ? "each a task of its own" : "in one machine loop");
        add_entry(o, depth, what, line_of(each->loop));
        outline_sections(o, each->body, depth + 1, is_in_code || starts_code);
    }
}

const char *describe_sections(const lowering *l) {
    outline o = {l->plan, .lines = empty_text()};
    outline_sections(&o, l->sections, 0, false);
    return o.lines.at;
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
