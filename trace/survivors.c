#include "trace/survivors.h"

#include "runtime/table.h"
#include "trace/schema.h"

#include <string.h>

static const char *copied_text(const char *text) {
    return text ? COPY(char, text, strlen(text) + 1) : NULL;
}

static value *copy_of(value **copies, const value *x) {
    return x ? copies[x->id] : NULL;
}

static value **copies_of(value **copies, value *const *list, int count) {
    value **made = NEW(value *, count);
    for (int i = 0; i < count; i++)
        made[i] = copy_of(copies, list[i]);
    return made;
}

static value *clone_value(value **copies, const value *x, node *maker) {
    value *made = copies[x->id] = COPY(value, x, 1);
    made->node = maker;
    made->name = copied_text(x->name);
    return made;
}

static const arg *clone_args(value **copies, const arg *old, int count) {
    arg *args = COPY(arg, old, count);
    for (arg *given = args; given < args + count; given++) {
        given->keyword = NULL; // it has been bound
        given->tensor = copy_of(copies, given->tensor);
        if (given->kind == ARG_TENSORS)
            given->tensors = copies_of(copies, given->tensors, given->count);
        else if (given->kind == ARG_STRING)
            given->string = copied_text(given->string);
        else if (given->kind == ARG_INTS)
            given->ints = COPY(int64_t, given->ints, given->count);
        else if (given->kind == ARG_LIST)
            given->items = clone_args(copies, given->items, given->count);
        else if (given->kind == ARG_TRACE)
            given->body = trace_clone(given->body, NEW(value *, given->body->value_count));
    }
    return args;
}

static node *clone_node(value **copies, const node *old) {
    node *n = COPY(node, old, 1);
    n->args = clone_args(copies, old->args, op_schema(old->op).count);
    n->operands.at = copies_of(copies, old->operands.at, old->operands.count);
    n->results.at = NEW(value *, old->results.count);
    for (int i = 0; i < old->results.count; i++)
        n->results.at[i] = clone_value(copies, old->results.at[i], n);
    return n;
}

trace *trace_clone(const trace *source, value **copies) {
    trace *made = COPY(trace, source, 1);
    made->name = copied_text(source->name);
    UNSHARE(made->parameters);
    UNSHARE(made->nodes);
    UNSHARE(made->results);
    EACH (input, made->parameters)
        input->value = clone_value(copies, input->value, NULL);
    EACH (n, made->nodes)
        *n = clone_node(copies, *n);
    EACH (input, made->parameters)
        input->final = copy_of(copies, input->final);
    EACH (returned, made->results)
        returned->value = copy_of(copies, returned->value);
    return made;
}

trace *trace_surviving(arena mark, const trace *survivor) {
    value **copies = NEW(value *, survivor->value_count);
    arena fence = arena_fence();
    current_trace = trace_clone(survivor, copies);
    arena_free_between(mark, fence);
    return current_trace;
}

/* Origins have few distinct texts, so each is copied once. */
static const char *kept_text(table *texts, const char *text) {
    if (!text)
        return NULL;
    void **known = table_insert(texts, text, strlen(text));
    return *known ? *known : (*known = (void *)copied_text(text));
}

static void keep_origins(const trace *t, table *texts) {
    EACH (each, t->nodes) {
        node *n = *each;
        n->origin.location.file = kept_text(texts, n->origin.location.file);
        n->origin.op = kept_text(texts, n->origin.op);
        for (int i = 0; i < op_schema(n->op).count; i++)
            if (n->args[i].kind == ARG_TRACE)
                keep_origins(n->args[i].body, texts);
    }
}

trace *trace_copy_to_keep(const trace *source, granularity keeps) {
    trace *copy = trace_copy(source, keeps);
    keep_origins(copy, &(table){0});
    return copy;
}
