/* Everything of varying length starts with its length, so no two structures run together into one key. */
#include "passes/analysis/structure.h"

#include "trace/schema.h"

#include <assert.h>
#include <string.h>

static_assert(sizeof(parameter) == 2 * sizeof(value *) + sizeof(shape) + 32 &&
                  sizeof(result) == sizeof(shape) + 16 &&
                  sizeof(node) == 2 * sizeof(values) + sizeof(origin) + 24 && sizeof(arg) == 48,
              "the IR has a new field: describe it below if it decides any code, then mend these sizes");

void describe_string(key *words, const char *string) {
    int64_t length = string ? (int64_t)strlen(string) : -1;
    PUSH(*words, length);
    for (int64_t done = 0, word = 0; done < length; done += (int64_t)sizeof word, word = 0) {
        memcpy(&word, string + done, (size_t)min_i64(length - done, sizeof word));
        PUSH(*words, word);
    }
}

static void describe_shape(key *words, const shape *list) {
    PUSH(*words, list->rank);
    for (int i = 0; i < list->rank; i++)
        PUSH(*words, list->at[i]);
}

static void describe_use(key *words, const value *x) {
    PUSH(*words, x ? x->id : -1);
}

static void describe_definition(key *words, const value *x) {
    describe_use(words, x);
    if (!x)
        return;
    PUSH(*words, x->dtype);
    describe_shape(words, &x->shape);
}

static void describe_storage(key *words, const shape *strides, const scheme *packed) {
    describe_shape(words, strides);
    describe_string(words, packed ? packed->name : NULL);
}

static void describe_arg(key *words, const arg *given) {
    PUSH(*words, (int64_t)given->count << 8 | given->kind);
    switch (given->kind) {
    case ARG_NONE: break;
    case ARG_BOOL:
    case ARG_INT:
    case ARG_DTYPE: PUSH(*words, given->integer); break;
    case ARG_FLOAT: PUSH(*words, (element){.real = given->real}.integer); break; // its bits: -0 is not 0
    case ARG_COMPLEX:
        PUSH(*words, (element){.real = given->real}.integer);
        PUSH(*words, (element){.real = given->imaginary}.integer);
        break;
    case ARG_STRING: describe_string(words, given->string); break;
    case ARG_TENSOR: describe_use(words, given->tensor); break;
    case ARG_TRACE: describe_trace(words, given->body); break;
    case ARG_INTS:
        for (int i = 0; i < given->count; i++)
            PUSH(*words, given->ints[i]);
        break;
    case ARG_TENSORS:
        for (int i = 0; i < given->count; i++)
            describe_use(words, given->tensors[i]);
        break;
    case ARG_LIST:
        for (int i = 0; i < given->count; i++)
            describe_arg(words, &given->items[i]);
        break;
    }
}

void describe_args(key *words, const node *n) {
    for (int i = 0, count = op_schema(n->op).count; i < count; i++)
        describe_arg(words, &n->args[i]);
}

static void describe_node(key *words, const node *n) {
    describe_string(words, n->op->name);
    describe_string(words, n->op->schema); // overloads share a name
    describe_args(words, n);
    PUSH(*words, (int64_t)n->results.count << 2 | n->no_grad << 1 | n->backward);
    PUSH(*words, 2 * (int64_t)n->origin.checkpoint + n->origin.is_repeated);
    EACH (made, n->results)
        describe_definition(words, *made);
}

static void describe_parameter(key *words, const parameter *p) {
    int64_t facts[] = {p->requires_grad, p->is_leaf, p->same_as, p->storage, p->view_group, p->offset};
    for (int i = 0; i < LENGTH(facts); i++)
        PUSH(*words, facts[i]);
    describe_definition(words, p->value);
    describe_storage(words, &p->strides, p->scheme);
    describe_use(words, p->final);
}

void describe_trace(key *words, const trace *t) {
    int counts[] = {t->parameters.count,     t->nodes.count,        t->results.count, t->keeps,
                    t->thrift.dropped_parts, t->thrift.stacks_least};
    for (int i = 0; i < LENGTH(counts); i++)
        PUSH(*words, counts[i]);
    EACH (p, t->parameters)
        describe_parameter(words, p);
    EACH (n, t->nodes)
        describe_node(words, *n);
    EACH (returned, t->results) {
        describe_use(words, returned->value);
        describe_storage(words, &returned->strides, returned->scheme);
    }
}
