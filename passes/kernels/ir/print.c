#include "passes/kernels/ir/print.h"

#include "passes/kernels/ir/limits.h"

typedef struct printer {
    text out;
    int indent;
    bool *is_used; /* by buffer */
} printer;

static void add_line(printer *p, const char *line) {
    append(&p->out, "%*s%s\n", 4 * p->indent, "", line);
}

static const char *buffer_name(const buffer *b) {
    return b->kind == BUFFER_PARAMETER && b->holds->name ? b->holds->name : format("b%d", b->id);
}

/* A loop of one step is left out, here and in the list of loops. */
static const char *address_text(const nest *n, const access *a, int index) {
    text terms = {0};
    for (int l = 0; l < n->loop_count; l++) {
        long long stride = a->at.stride[l];
        if (stride && n->loops[l].extent > 1)
            append(&terms, "%s%si%d", terms.count ? " + " : "", stride == 1 ? "" : format("%lld ", stride),
                   l);
    }
    if (index != NONE)
        append(&terms, "%s%lld (v%d < %lld)", terms.count ? " + " : "", (long long)a->index_stride, index,
               (long long)a->index_limit);
    if (a->at.offset || !terms.count)
        append(&terms, "%s%lld", terms.count ? " + " : "", (long long)a->at.offset);
    return terms.at;
}

static const char *access_text(printer *p, const nest *n, int number, int index) {
    const access *a = &n->accesses.at[number];
    if (!a->buffer)
        return address_text(n, a, index);
    p->is_used[a->buffer->id] = true;
    return format("%s[%s]", buffer_name(a->buffer), address_text(n, a, index));
}

static const char *expression_text(printer *p, const nest *n, const instruction *instr) {
    if (instr->access != NONE)
        return access_text(p, n, instr->access, instr->in[INPUT_INDEX]);
    if (instr->opcode == OPCODE_CONSTANT)
        return dtype_is_float(instr->dtype) ? format("%g", instr->number.real)
                                            : format("%lld", (long long)instr->number.integer);
    text inputs = empty_text();
    for (int i = 0; i < MAX_INPUTS && instr->in[i] != NONE; i++)
        append(&inputs, "%sv%d", i ? ", " : "", instr->in[i]);
    return format("%s(%s)", primitive_op(instr->primitive)->name, inputs.at);
}

/* Such as "while i0 < n[0]" for a hint, and "only if 8 i0 + i1 < 8 n[0]" for an exact one. */
static void print_limit(printer *p, const nest *n, int number) {
    const access *limit = &n->accesses.at[number];
    add_line(p, format("%s %s < %s%s", limit->is_exact ? "only if" : "while", access_text(p, n, number, NONE),
                       limit->limit_scale == 1 ? "" : format("%lld ", (long long)limit->limit_scale),
                       access_text(p, n, number + 1, NONE)));
}

static void print_body(printer *p, const nest *n) {
    for (int i = 0; i < n->accesses.count; i++)
        if (access_is_limit(&n->accesses.at[i]))
            print_limit(p, n, i);
    for (int i = 0; i < n->body.count; i++) {
        const instruction *instr = &n->body.at[i];
        const char *expression = expression_text(p, n, instr);
        if (instr->opcode != OPCODE_STORE)
            add_line(p, format("v%d = %s", i, expression));
        else if (instr->primitive == PRIM_NONE)
            add_line(p, format("%s = v%d", expression, instr->in[INPUT_STORED]));
        else
            add_line(p, format("%s = %s(v%d)", expression, primitive_op(instr->primitive)->name,
                               instr->in[INPUT_STORED]));
    }
    if (n->form == FORM_PRODUCT)
        add_line(p, format("%s += %s * %s", access_text(p, n, ACCESS_C, NONE),
                           access_text(p, n, ACCESS_A, NONE), access_text(p, n, ACCESS_B, NONE)));
    for (int i = 0; n->form == FORM_ROUTINE && i < n->accesses.count; i++)
        add_line(p,
                 format("%s %s", n->accesses.at[i].writes ? "writes" : "reads", access_text(p, n, i, NONE)));
}

/* Such as " for i0 < 4, i1 < 6", or nothing if none has several steps. */
static const char *loops_text(const nest *n, int first, int end) {
    text loops = empty_text();
    for (int l = first; l < end; l++)
        if (n->loops[l].extent > 1)
            append(&loops, "%s %si%d < %lld", loops.count ? "," : " for", n->loops[l].serial ? "serial " : "",
                   l, (long long)n->loops[l].extent);
    return loops.at;
}

/* The loops before `first` have been printed around it. */
static void print_nest(printer *p, const nest *n, int first, const char *remark) {
    const char *kind = n->routine ? n->routine->symbol : nest_kind(nest_tail(n, first));
    add_line(p, format("%s%s:%s", kind, loops_text(n, first, n->loop_count), remark));
    p->indent++;
    print_body(p, n);
    p->indent--;
}

static void print_heading(printer *p, const plan *whole, const kernel *k, const nest *tiled) {
    add_line(p, format("kernel %d, wave %d, tiles%s:", (int)(k - whole->kernels.at), k->wave,
                       loops_text(tiled, 0, TILE_LOOPS)));
}

static void print_tiled_nests(printer *p, const plan *whole, const kernel *k, nest_list nests) {
    if (!nests.count)
        return;
    print_heading(p, whole, k, nests.at[0]);
    p->indent = 1;
    EACH (n, nests)
        print_nest(p, *n, TILE_LOOPS, "");
    p->indent = 0;
}

static const char *function_text(const plan *whole, int number) {
    if (!whole->functions.count)
        return "";
    const planned_function *f = &whole->functions.at[number];
    text line = {0};
    append(&line, "  # function %d", number);
    if (f->kind == FUNCTION_LOOPS || f->kind == FUNCTION_UNROLLED)
        append(&line, ", %s%d lanes", f->kind == FUNCTION_UNROLLED ? "unrolled, " : "", f->vectors.width);
    if (f->kind == FUNCTION_LOOPS && f->vectors.parts > 1)
        append(&line, " in each of %d parts", f->vectors.parts);
    if (f->kind == FUNCTION_TRANSPOSITION)
        append(&line, ", squares of %d", f->transposition.side);
    if (f->kind == FUNCTION_PRODUCT)
        append(&line, ", blocks of %d rows by %d vectors", f->product.blocks[0].rows, f->product.vectors);
    return line.at;
}

static void print_job(printer *p, const plan *whole, const job *j) {
    nest around = {.loop_count = TILE_LOOPS, .loops = {{j->tiles[0]}, {j->tiles[1]}}}; // the schedule's loops
    print_heading(p, whole, j->kernel, &around);
    EACH (s, j->steps) {
        const job_step *next_call = s; // a loop's depth shows in the first call within it
        while (!next_call->call)
            next_call++;
        int depth = next_call->depth - (int)(next_call - s);
        p->indent = 1 + depth - TILE_LOOPS;
        if (!s->call) {
            around.loops[depth].extent = s->repeat;
            add_line(p, format("for i%d < %lld:", depth, (long long)s->repeat));
            continue;
        }
        nest called = *s->call;
        for (int l = 0; l < depth; l++)
            called.loops[l] = around.loops[l];
        print_nest(p, &called, depth, function_text(whole, s->function));
    }
    p->indent = 0;
}

static const char *buffer_line(const plan *whole, const buffer *b) {
    bool is_placed = whole->memory_is_planned && b->kind != BUFFER_PARAMETER && b->kind != BUFFER_RESULT;
    const char *place = b->in_registers ? " in registers"
                        : is_placed     ? format(" at byte %lld", (long long)b->offset)
                                        : "";
    return format("%s: %s %s[%lld]%s", buffer_name(b), buffer_kind_name(b->kind), dtype_name(b->dtype),
                  (long long)b->count, place);
}

const char *print_plan(const plan *whole) {
    printer p = {empty_text(), .is_used = NEW(bool, whole->program->buffers.count)};
    EACH (n, whole->program->nests)
        print_nest(&p, *n, 0, "");
    EACH (j, whole->jobs)
        print_job(&p, whole, j);
    for (int i = 0; i < whole->kernels.count && !whole->jobs.count; i++) {
        const kernel *k = &whole->kernels.at[i];
        print_tiled_nests(&p, whole, k, k->nests);
        print_tiled_nests(&p, whole, k, k->ragged);
    }

    text buffers = empty_text();
    EACH (b, whole->program->buffers)
        if (p.is_used[(*b)->id])
            append(&buffers, "%s\n", buffer_line(whole, *b));
    return format("%s%s", buffers.at, p.out.at);
}
