/* Applying an op: the current trace either records it whole or records what it expands to.
 *
 * An op expands in up to three steps, each of which applies ops in turn: an in-place op to the pure op and
 * a write; a pure op to casts and broadcasts around itself; and an op on uniform operands to its
 * decomposition. One that is recorded whole gets its result types by expanding in a scratch trace. */
#include "trace/autocast.h"
#include "trace/build.h"
#include "trace/complex.h"
#include "trace/measure.h"
#include "trace/uniform.h"

typedef struct call {
    const op *row;
    schema schema;
    const arg *args;
    bool in_place, uniform, is_complex;
} call;

static void visit_sizes_of(const value *x, int64_t (*visit)(int64_t size)) {
    for (int dim = 0; x && dim < x->shape.rank; dim++)
        visit(x->shape.at[dim]);
}

/* The sizes of a tensor, or an integer itself; or those of each entry of a list. */
static void visit_sizes(arg given, int64_t (*visit)(int64_t size)) {
    visit_sizes_of(given.tensor, visit);
    if (given.kind == ARG_INT)
        visit(given.integer);
    for (int i = 0; arg_is_list(given) && i < given.count; i++)
        visit_sizes(arg_item(given, i), visit);
}

static void refuse_unexpected_sizes(const call *c) {
    bool takes_any = op_takes_named_sizes(c->row);
    const op *pure = c->row->in_place_of ? op_out_of_place(c->row) : c->row;
    for (int i = 0; i < c->schema.count; i++) {
        const schema_parameter *p = &c->schema.at[i];
        bool holds_tensors = c->args[i].tensor || c->args[i].kind == ARG_TENSORS;
        bool becomes_tensor = p->type == TYPE_OPERAND && pure->flags & OP_POINTWISE;
        if (!takes_any || !(holds_tensors || becomes_tensor || p->admits_named_sizes))
            visit_sizes(c->args[i], size_fixed);
        REQUIRE(
            c->args[i].kind != ARG_TRACE || !trace_measures(c->args[i].body), FG_ERROR_UNSUPPORTED,
            "a size cannot depend on data inside a loop, a branch or a nested function; measure it outside");
    }
}

static call call_of(const op *row, const arg *args) {
    call c = {.row = row, .schema = op_schema(row), .args = args};
    if (current_sizes && current_sizes->count)
        refuse_unexpected_sizes(&c);
    int flag = schema_find(c.schema, "inplace");
    c.in_place = row->in_place_of || (flag >= 0 && args[flag].integer);
    c.is_complex = has_complex_arg(args, c.schema.count);
    if (c.is_complex && !row->in_place_of && !op_takes_complex(row))
        refuse_complex(row);
    if (row->check)
        row->check((op_args){row, args});
    c.uniform = operands_are_uniform(row, c.schema, args);
    return c;
}

static bool takes_complex_form(const call *c) {
    return c->is_complex && c->row->of_complex;
}

static bool is_atomic(const call *c) {
    return c->row->infer && c->uniform && !c->in_place && !takes_complex_form(c);
}

static bool has_rules(const call *c) {
    const op *row = c->row;
    bool hold = !c->is_complex || row->flags & (OP_COMPLEX | OP_HOLOMORPHIC);
    return hold && (row->slope || row->vjp || row->jvp || row->flags & (OP_LINEAR | OP_STAYS_WHOLE));
}

static bool is_kept(const call *c, granularity keeps) {
    const op *row = c->row;
    bool pure = !c->in_place && !(row->flags & OP_SEE_THROUGH);
    switch (keeps) {
    case KEEP_ALL: return true;
    case KEEP_PURE: return pure;
    case KEEP_RULES: return pure && c->uniform && has_rules(c);
    case KEEP_PRIMITIVES: break;
    }
    return false;
}

static values operands_of(const call *c) {
    VECTOR(value *) operands = {0};
    for (int place = 0; place < c->schema.count; place++) {
        const arg *given = &c->args[place];
        if (given->tensor)
            PUSH(operands, given->tensor);
        for (int i = 0; given->kind == ARG_TENSORS && i < given->count; i++)
            if (given->tensors[i])
                PUSH(operands, given->tensors[i]);
    }
    return (values){.at = operands.at, .count = operands.count};
}

static values record(const call *c, values results, bool can_fail) {
    bool as_written = current_trace->keeps == KEEP_ALL;
    REQUIRE(current_trace->nodes.count < (as_written ? MAX_OPS : MAX_NODES), FG_ERROR_LIMIT,
            "a program may have at most %d %s; split it, or call a shorter one in a loop",
            as_written ? MAX_OPS : MAX_NODES, as_written ? "ops" : "nodes once its ops are expanded");
    node *n = NEW(node, 1);
    *n = (node){.op = c->row,
                .args = COPY(arg, c->args, c->schema.count),
                .operands = operands_of(c),
                .results = results,
                .origin = current_origin,
                .index = current_trace->nodes.count,
                .no_grad = current_trace->no_grad,
                .backward = current_trace->backward,
                .can_fail = can_fail};
    EACH (made, results)
        (*made)->node = n;
    PUSH(current_trace->nodes, n);
    return results;
}

static values expand_in_place(const call *c) {
    value *target = c->args[0].tensor;
    REQUIRE(target, FG_ERROR_ARGUMENT, "the first argument is written to, so it must be a tensor");
    arg *args = COPY(arg, c->args, c->schema.count);
    int flag = schema_find(c->schema, "inplace");
    if (flag >= 0)
        args[flag] = arg_bool(false);
    value *pure = apply(c->row->in_place_of ? op_out_of_place(c->row) : c->row, args).at[0];
    return one(pure == target ? target : ir_write(target, pure));
}

/* A check can, and so can a loop with one in its body. */
static bool atom_can_fail(const call *c) {
    bool can_fail = c->row->primitive == PRIM_ENSURE || c->row->primitive == PRIM_MEASURE;
    for (const arg *given = c->args; given < c->args + c->schema.count; given++)
        if (given->kind == ARG_TRACE)
            EACH (n, given->body->nodes)
                can_fail |= (*n)->can_fail;
    return can_fail;
}

static values expand(const call *c) {
    op_args args = {c->row, c->args};
    if (is_atomic(c))
        return record(c, c->row->infer(args), atom_can_fail(c));
    if (c->in_place)
        return expand_in_place(c);
    if (!c->uniform)
        return apply_made_uniform(c->row, c->schema, c->args);
    if (takes_complex_form(c))
        return one(c->row->of_complex(args));
    return c->row->decompose ? one(c->row->decompose(args)) : c->row->decompose_tuple(args);
}

typedef struct rehearsal {
    const call *call;
    origin origin;
    values results;
    bool can_fail, is_view;
} rehearsal;

/* Expands the call in a scratch trace. */
static void rehearse(void *context) {
    rehearsal *r = context;
    bool no_grad = current_trace->no_grad;
    trace_begin("scratch", KEEP_PRIMITIVES)->no_grad = no_grad;
    current_origin = r->origin;
    r->results = expand(r->call);
    r->is_view = true;
    EACH (n, current_trace->nodes) {
        r->can_fail |= (*n)->can_fail;
        r->is_view &= primitive_is_view(node_primitive(*n));
    }
}

static values record_whole(const call *c) {
    arena mark = arena_mark();
    rehearsal rehearsed = {.call = c, .origin = current_origin};
    propagate(protect_trace(arena_current(), rehearse, &rehearsed));
    values scratch = rehearsed.results;

    // The types move to the stack so that the scratch trace can be freed; a very long tuple keeps it.
    value few[8], *pointers[LENGTH(few)];
    if (scratch.count <= LENGTH(few)) {
        for (int i = 0; i < scratch.count; i++) {
            few[i] = *scratch.at[i];
            pointers[i] = &few[i];
        }
        scratch.at = pointers;
        arena_rewind(mark);
    }
    values results = {.at = NEW(value *, scratch.count), .count = scratch.count, .bare = scratch.bare};
    for (int i = 0; i < results.count; i++)
        results.at[i] = value_new(scratch.at[i]->dtype, scratch.at[i]->shape);
    record(c, results, rehearsed.can_fail);
    current_trace->nodes.at[current_trace->nodes.count - 1]->is_view = rehearsed.is_view;
    return results;
}

static values record_or_expand(const op *row, const arg *args) {
    call c = call_of(row, args);
    if (!is_atomic(&c) && is_kept(&c, current_trace->keeps))
        return record_whole(&c);
    return expand(&c);
}

values apply(const op *row, const arg *args) {
    if (!current_sizes || !current_sizes->count || !current_sizes->retraces || current_sizes->suspect_count)
        return record_or_expand(row, args);
    for (int i = 0, count = op_schema(row).count; i < count; i++)
        visit_sizes(args[i], size_suspect);
    values results = record_or_expand(row, args);
    current_sizes->suspect_count = 0;
    return results;
}

values apply_decomposed(const op *row, const arg *args) {
    call c = call_of(row, args);
    return expand(&c);
}

values apply_named(const char *name, const arg *args, int count) {
    arg *bound = NULL;
    const op *row = op_bind(name, args, count, &bound);
    const op *pure = row->in_place_of ? op_out_of_place(row) : row;
    values measured = pure->measure ? pure->measure((op_args){row, bound}) : (values){0};
    if (measured.count)
        return measured;
    fg_dtype lower = current_trace->autocast;

    if (dtype_is_half(lower) && row->autocast == AUTOCAST_PARTS)
        return apply_decomposed(row, bound);
    return apply(row, dtype_is_half(lower) ? autocast_args(row, bound, lower) : bound);
}

bool operand_is_differentiable(const node *n, int operand) {
    if (!dtype_is_differentiable(n->operands.at[operand]->dtype))
        return false;
    schema parameters = op_schema(n->op);
    int last_data = parameters.count - 1;
    while (last_data >= 0 && parameters.at[last_data].type != TYPE_DATA)
        last_data--;
    for (int i = 0, position = 0; i <= last_data && position <= operand; i++) {
        const arg *given = &n->args[i];
        if (given->tensor && position++ == operand)
            return parameters.at[i].type != TYPE_DATA;
        for (int j = 0; given->kind == ARG_TENSORS && j < given->count; j++)
            position += given->tensors[j] != NULL;
    }
    return true;
}
