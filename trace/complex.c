#include "trace/complex.h"

#include "trace/build.h"
#include "trace/schema.h"

#include <string.h>

static bool is_complex(const value *x) {
    return x && dtype_is_complex(x->dtype);
}

/* Recurses as deep as lists nest, which is bounded where they are made. */
bool has_complex_arg(const arg *args, int count) {
    for (const arg *given = args; given < args + count; given++) {
        if (is_complex(given->tensor) || given->kind == ARG_COMPLEX ||
            (given->kind == ARG_DTYPE && dtype_is_complex((fg_dtype)given->integer)) ||
            (given->kind == ARG_LIST && has_complex_arg(given->items, given->count)))
            return true;
        for (int i = 0; given->kind == ARG_TENSORS && i < given->count; i++)
            if (is_complex(given->tensors[i]))
                return true;
    }
    return false;
}

void refuse_complex(const op *row) {
    bool is_users = current_origin.op && strcmp(current_origin.op, row->name) == 0;
    fail(FG_ERROR_UNSUPPORTED, "%s take complex numbers; apply it to their `real`, `imag` or `abs`",
         is_users ? "does not" : format("needs %s, which does not", row->name));
}

/* Splitting. */

/* What stands for a complex value. Its parts are kept apart, so that loops over them fill whole vectors. */
typedef struct split {
    value *parts[2];
    value *pairs; /* the same with a last dim of 2, if the parts are views of that; or else NULL */
} split;

typedef struct splitter {
    rewrite r;
    split *splits; /* by id */
} splitter;

static split from_pairs(value *pairs) {
    split z = {.pairs = pairs};
    for (int part = 0, last = pairs->shape.rank - 1; part < 2; part++)
        z.parts[part] = ir_pick(pairs, last, part);
    return z;
}

/* `x` as it lies in memory. */
static value *stored_form(const splitter *s, const value *x) {
    if (!is_complex(x))
        return s->r.map[x->id];
    split z = s->splits[x->id];
    if (z.pairs)
        return z.pairs;
    value *real = ir_unsqueeze(z.parts[0], x->shape.rank);
    return ir_concat(TUPLE(real, ir_unsqueeze(z.parts[1], x->shape.rank)), x->shape.rank);
}

static shape strides_of_pairs(shape strides) {
    for (int dim = 0; dim < strides.rank; dim++)
        strides.at[dim] = size_mul(strides.at[dim], 2);
    return shape_joined(strides, SHAPE(1));
}

static split apply_to_each_part(splitter *s, const node *n) {
    split made = {0};
    for (int part = 0; part < 2; part++) {
        EACH (x, n->operands)
            if (is_complex(*x))
                s->r.map[(*x)->id] = s->splits[(*x)->id].parts[part];
        made.parts[part] = apply(n->op, rewrite_args(&s->r, n)).at[0];
    }
    return made;
}

/* A view of pairs stays one, so that a routine or a result can use it where it lies. To the view, the two
 * parts are a batch. */
static split view_pairs(splitter *s, const node *view, value *pairs) {
    s->r.map[view->operands.at[0]->id] = ir_movedim(pairs, pairs->shape.rank - 1, 0);
    value *viewed = view->op->batch(view, (op_args){view->op, rewrite_args(&s->r, view)}).at[0];
    return from_pairs(ir_movedim(viewed, 0, viewed->shape.rank - 1));
}

static split concat_pairs(splitter *s, const node *n) {
    EACH (x, n->operands) {
        if (!s->splits[(*x)->id].pairs)
            return apply_to_each_part(s, n);
        s->r.map[(*x)->id] = s->splits[(*x)->id].pairs;
    }
    return from_pairs(apply(n->op, rewrite_args(&s->r, n)).at[0]);
}

/* For a node whose one result is complex. */
static split split_result(splitter *s, const node *n) {
    const value *x = n->operands.at[0];
    split z = s->splits[x->id];
    switch (node_primitive(n)) {
    case PRIM_COMPLEX: return (split){{s->r.map[x->id], s->r.map[n->operands.at[1]->id]}};
    case PRIM_AS_COMPLEX: return from_pairs(s->r.map[x->id]);
    case PRIM_CONJUGATE: return (split){{z.parts[0], ir_neg(z.parts[1])}};
    case PRIM_GRAFT: return z;
    case PRIM_CONCAT: return concat_pairs(s, n);
    default:
        return primitive_is_view(node_primitive(n)) && z.pairs ? view_pairs(s, n, z.pairs)
                                                               : apply_to_each_part(s, n);
    }
}

/* A loop passes pairs to its body, whose own parameters and results become pairs too. */
static void split_call(splitter *s, const node *n) {
    EACH (x, n->operands)
        s->r.map[(*x)->id] = stored_form(s, *x);
    arg *args = rewrite_args(&s->r, n);
    trace *outer = current_trace;
    for (arg *given = args; given < args + op_schema(n->op).count; given++)
        if (given->kind == ARG_TRACE)
            given->body = trace_copy(given->body, KEEP_PRIMITIVES);
    current_trace = outer;
    rewrite_bind(&s->r, n, apply(n->op, args));
    EACH (y, n->results)
        if (is_complex(*y))
            s->splits[(*y)->id] = from_pairs(s->r.map[(*y)->id]);
}

static bool involves_complex(const node *n) {
    bool found = false;
    EACH (x, n->operands)
        found |= is_complex(*x);
    EACH (y, n->results)
        found |= is_complex(*y);
    return found;
}

static void split_node(splitter *s, const node *n) {
    rewrite_enter(n);
    if (!involves_complex(n))
        rewrite_node(&s->r, n);
    else if (node_primitive(n) == PRIM_NONE)
        split_call(s, n);
    else if (node_primitive(n) == PRIM_PARTS)
        rewrite_bind(&s->r, n, tuple(s->splits[n->operands.at[0]->id].parts, 2));
    else if (node_primitive(n) == PRIM_AS_REAL)
        rewrite_bind(&s->r, n, one(stored_form(s, n->operands.at[0])));
    else
        s->splits[n->results.at[0]->id] = split_result(s, n);
}

static void split_parameters(splitter *s) {
    for (int i = 0; i < current_trace->parameters.count; i++) {
        parameter *input = &current_trace->parameters.at[i];
        value *x = input->value;
        if (!is_complex(x))
            continue;
        x->dtype = dtype_of_parts(x->dtype);
        shape_push(&x->shape, 2);
        input->strides = strides_of_pairs(input->strides);
        input->offset *= 2;
        s->splits[s->r.source->parameters.at[i].value->id] = from_pairs(x);
    }
}

static trace *split_results(splitter *s) {
    const trace *source = s->r.source;
    EACH (input, source->parameters)
        if (input->final)
            s->r.map[input->final->id] = stored_form(s, input->final);
    EACH (returned, source->results)
        s->r.map[returned->value->id] = stored_form(s, returned->value);
    trace *made = rewrite_end(&s->r);
    for (int i = 0; i < made->results.count; i++)
        if (is_complex(source->results.at[i].value))
            made->results.at[i].strides = strides_of_pairs(made->results.at[i].strides);
    return made;
}

trace *split_complex_values(trace *source) {
    bool has_any = false;
    EACH (input, source->parameters)
        has_any |= is_complex(input->value);
    EACH (n, source->nodes)
        EACH (y, (*n)->results)
            has_any |= is_complex(*y);
    if (!has_any)
        return source;

    splitter s = {rewrite_begin(source, KEEP_PRIMITIVES), NEW(split, source->value_count)};
    split_parameters(&s);
    EACH (n, source->nodes)
        split_node(&s, *n);
    return split_results(&s);
}
