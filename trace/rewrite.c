/* Building one trace from another, by applying its ops again to mapped values. */
#include "trace/build.h"
#include "trace/complex.h"
#include "trace/quantization.h"
#include "trace/schema.h"
#include "trace/survivors.h"

static value *mapped(const rewrite *r, const value *old) {
    if (!old)
        return NULL;
    REQUIRE(r->map[old->id], FG_ERROR_INTERNAL, "a pass dropped the %s value number %d, which is still used",
            value_type_text(old), old->id);
    return r->map[old->id];
}

rewrite rewrite_begin(const trace *source, granularity keeps) {
    rewrite r = {.source = source, .map = NEW(value *, source->value_count)};
    trace_begin(source->name, keeps);
    current_trace->memory_budget = source->memory_budget;
    current_trace->thrift = source->thrift;
    EACH (old, source->parameters) {
        parameter *added = trace_parameter(old->value->name, old->value->dtype, old->value->shape);
        value *input = r.map[old->value->id] = added->value;
        *added = *old;
        added->value = input;
        added->final = NULL;
    }
    return r;
}

void rewrite_enter(const node *old) {
    current_origin = old->origin;
    current_trace->no_grad = old->no_grad;
    current_trace->backward = old->backward;
}

arg *rewrite_args(const rewrite *r, const node *old) {
    int count = op_schema(old->op).count;
    arg *args = COPY(arg, old->args, count);
    for (arg *given = args; given < args + count; given++) {
        given->tensor = mapped(r, given->tensor);
        if (given->kind != ARG_TENSORS)
            continue;
        given->tensors = COPY(value *, given->tensors, given->count);
        for (int i = 0; i < given->count; i++)
            given->tensors[i] = mapped(r, given->tensors[i]);
    }
    return args;
}

void rewrite_bind(rewrite *r, const node *old, values results) {
    for (int i = 0; i < old->results.count; i++) {
        value *made = r->map[old->results.at[i]->id] = results.at[i];
        if (made && !made->name)
            made->name = old->results.at[i]->name;
    }
}

values rewrite_node(rewrite *r, const node *old) {
    rewrite_enter(old);
    values results = apply(old->op, rewrite_args(r, old));
    rewrite_bind(r, old, results);
    return results;
}

trace *rewrite_end(rewrite *r) {
    EACH (old, r->source->results)
        PUSH(current_trace->results,
             (result){.value = mapped(r, old->value), .strides = old->strides, .scheme = old->scheme});
    for (int i = 0; i < r->source->parameters.count; i++)
        if (r->source->parameters.at[i].final)
            current_trace->parameters.at[i].final = mapped(r, r->source->parameters.at[i].final);
    rewrite_enter(&(node){0});
    return current_trace;
}

/* Recurses as deep as functions nest. */
static trace *applied_again(const trace *source, granularity keeps) {
    if (keeps == KEEP_PRIMITIVES)
        source = expose_packed_bytes(source);
    rewrite r = rewrite_begin(source, keeps);
    EACH (old, source->nodes)
        rewrite_node(&r, *old);
    trace *copy = rewrite_end(&r);
    if (keeps == KEEP_PRIMITIVES)
        copy = split_complex_values(copy);
    copy->data_parallel = source->data_parallel;
    copy->sizes = source->sizes;
    EACH (n, copy->nodes) {
        for (int i = 0; i < op_schema((*n)->op).count; i++) {
            arg *given = (arg *)&(*n)->args[i]; // no one else has seen the node yet
            if (given->kind == ARG_TRACE)
                given->body =
                    applied_again(given->body, keeps == KEEP_PRIMITIVES ? keeps : given->body->keeps);
        }
    }
    return copy;
}

trace *trace_copy(const trace *source, granularity keeps) {
    origin outer = current_origin;
    arena mark = arena_mark();
    trace *copy = trace_surviving(mark, applied_again(source, keeps));
    current_origin = outer;
    return copy;
}

/* Named sizes. */

static shape shape_substituted(shape sizes, const int64_t *replacements) {
    for (int i = 0; i < sizes.rank; i++)
        sizes.at[i] = size_substituted(sizes.at[i], replacements);
    return sizes;
}

static arg arg_substituted(arg given, const int64_t *replacements) {
    if (given.kind == ARG_TRACE)
        return arg_trace(trace_with_sizes(given.body, replacements));
    if (given.kind != ARG_INTS && given.kind != ARG_LIST)
        return given.kind == ARG_INT ? arg_int(size_substituted(given.integer, replacements)) : given;
    arg *items = NEW(arg, given.count);
    for (int i = 0; i < given.count; i++)
        items[i] = arg_substituted(arg_item(given, i), replacements);
    return arg_list(items, given.count);
}

static values apply_substituted(const node *n, arg *args, const int64_t *replacements) {
    trace *outer = current_trace;
    for (int i = 0; i < op_schema(n->op).count; i++)
        args[i] = arg_substituted(args[i], replacements);
    current_trace = outer;
    rewrite_enter(n);
    if (node_primitive(n) == PRIM_SIZE)
        return one(ir_size(args[0].integer, FG_I64));
    if (node_primitive(n) != PRIM_MEASURE || size_is_named(args[2].integer))
        return apply(n->op, args);
    ir_ensure(ir_eq(args[0].tensor, args[2].integer), FG_ERROR_CHECK,
              "a size that depends on data has changed");
    return (values){0};
}

trace *trace_with_sizes(const trace *source, const int64_t *replacements) {
    rewrite r = rewrite_begin(source, source->keeps);
    EACH (input, current_trace->parameters) {
        input->value->shape = shape_substituted(input->value->shape, replacements);
        input->strides = shape_substituted(input->strides, replacements);
    }
    EACH (old, source->nodes)
        rewrite_bind(&r, *old, apply_substituted(*old, rewrite_args(&r, *old), replacements));
    trace *copy = rewrite_end(&r);
    EACH (returned, copy->results)
        returned->strides = shape_substituted(returned->strides, replacements);
    copy->data_parallel = source->data_parallel;
    return copy;
}

static bool arg_has_names(arg given) {
    bool found = arg_is_named_size(given) || (given.kind == ARG_TRACE && trace_has_names(given.body));
    for (int i = 0; !found && (given.kind == ARG_INTS || given.kind == ARG_LIST) && i < given.count; i++)
        found = arg_has_names(arg_item(given, i));
    return found;
}

/* A result's shape comes from those of the operands and from the arguments, so it need not be looked at. */
bool trace_has_names(const trace *t) {
    if (!current_sizes || !current_sizes->count)
        return false;
    EACH (input, t->parameters)
        if (shape_has_names(input->value->shape))
            return true;
    EACH (n, t->nodes)
        for (int i = 0; i < op_schema((*n)->op).count; i++)
            if (arg_has_names((*n)->args[i]))
                return true;
    return false;
}

/* Inlining. */

static rewrite bind_parameters(const trace *body, values arguments) {
    REQUIRE(arguments.count == body->parameters.count, FG_ERROR_ARGUMENT,
            "the nested function takes %d tensors, but was given %d", body->parameters.count,
            arguments.count);
    rewrite r = {.source = body, .map = NEW(value *, body->value_count)};
    for (int i = 0; i < arguments.count; i++)
        r.map[body->parameters.at[i].value->id] = arguments.at[i];
    return r;
}

values trace_inline(const trace *body, values arguments) {
    rewrite r = bind_parameters(body, arguments);
    node caller = {
        .origin = current_origin, .no_grad = current_trace->no_grad, .backward = current_trace->backward};
    EACH (entry, body->nodes) {
        node inlined = **entry;
        inlined.origin = inlined.origin.location.file ? inlined.origin : caller.origin;
        inlined.origin.call = inlined.origin.call ? inlined.origin.call : caller.origin.call;
        if (!inlined.origin.checkpoint || inlined.origin.checkpoint == -caller.origin.checkpoint)
            inlined.origin.checkpoint = caller.origin.checkpoint;
        inlined.no_grad |= caller.no_grad;
        inlined.backward |= caller.backward;
        rewrite_node(&r, &inlined);
    }
    rewrite_enter(&caller);

    values results = no_values(body->results.count);
    for (int i = 0; i < results.count; i++)
        results.at[i] = mapped(&r, body->results.at[i].value);
    return results;
}
