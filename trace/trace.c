#include "trace/trace.h"

#include "trace/control.h"
#include "trace/schema.h"

/* Bytes and strides of a tensor this large still fit in an i64, with room for sums of them. */
#define MAX_ELEMENTS (INT64_C(1) << 56)

_Thread_local trace *current_trace;

typedef struct current {
    trace *trace;
    size_scope *sizes;
} current;

static void make_current(const current *outer) {
    current_trace = outer->trace;
    current_sizes = outer->sizes;
}

fg_status protect_trace(arena *memory, void (*body)(void *context), void *context) {
    ON_EXIT(make_current) current outer = {current_trace, current_sizes};
    return protect(memory, body, context);
}

trace *trace_begin(const char *name, granularity keeps) {
    trace *begun = NEW(trace, 1);
    begun->name = name;
    begun->keeps = keeps;
    return current_trace = begun;
}

parameter *trace_parameter(const char *name, fg_dtype dtype, shape sizes) {
    value *input = value_new(dtype, sizes);
    input->name = name;
    PUSH(current_trace->parameters,
         (parameter){.value = input, .strides = dense_strides(sizes), .is_leaf = true, .same_as = -1});
    return &current_trace->parameters.at[current_trace->parameters.count - 1];
}

void trace_return(value *returned) {
    PUSH(current_trace->results, (result){.value = returned, .strides = dense_strides(returned->shape)});
}

value *value_new(fg_dtype dtype, shape sizes) {
    int64_t count = 1;
    for (int i = 0; i < sizes.rank; i++) {
        REQUIRE(size_at_most(0, sizes.at[i]), FG_ERROR_SHAPE, "the shape %s has a negative size",
                shape_text(sizes));
        REQUIRE(!__builtin_mul_overflow(count, max_i64(size_typical(sizes.at[i]), 1), &count) &&
                    count <= MAX_ELEMENTS,
                FG_ERROR_LIMIT, "the shape %s is too large", shape_text(sizes));
    }
    value *made = NEW(value, 1);
    *made = (value){.dtype = dtype, .id = current_trace->value_count++, .shape = sizes};
    return made;
}

const char *value_type_text(const value *x) {
    return format("%s%s", dtype_name(x->dtype), shape_text(x->shape));
}

values one(value *x) {
    return (values){.at = COPY(value *, &x, 1), .count = 1, .bare = true};
}

values tuple(value *const *items, int count) {
    return (values){.at = COPY(value *, items, count), .count = count};
}

values no_values(int count) {
    return (values){.at = NEW(value *, count), .count = count};
}

values values_joined(values a, values b) {
    values both = no_values(a.count + b.count);
    for (int i = 0; i < both.count; i++)
        both.at[i] = i < a.count ? a.at[i] : b.at[i - a.count];
    return both;
}

call_list trace_calls(const trace *captured) {
    call_list calls = {0};
    EACH (n, captured->nodes)
        PUSH(calls, (listed_call){*n, captured});
    for (int i = 0; i < calls.count; i++) {
        const node *n = calls.at[i].node;
        for (int place = 0; control_op_of(n->op) != CONTROL_NONE && place < op_schema(n->op).count; place++)
            if (n->args[place].kind == ARG_TRACE)
                EACH (inner, n->args[place].body->nodes)
                    PUSH(calls, (listed_call){*inner, n->args[place].body});
    }
    return calls;
}

void trace_number_calls(trace *captured) {
    call_list calls = trace_calls(captured);
    for (int i = 0; i < calls.count; i++)
        if (!calls.at[i].node->origin.call)
            calls.at[i].node->origin.call = i + 1;
}
