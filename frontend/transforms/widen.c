#include "frontend/transforms/widen.h"

#include "trace/build.h"
#include "trace/schema.h"

static fg_dtype widest(fg_dtype dtype) {
    return dtype_is_differentiable(dtype) ? promote_dtypes(dtype, FG_F64) : dtype;
}

static values widen_node(const rewrite *r, const node *n) {
    arg *args = rewrite_args(r, n);
    bool casts = false;
    for (arg *given = args; given < args + op_schema(n->op).count; given++) {
        if (given->kind == ARG_TRACE)
            given->body = widen_to_f64(given->body);
        if (given->kind == ARG_DTYPE && dtype_is_differentiable((fg_dtype)given->integer)) {
            casts = n->operands.count && n->operands.at[0]->dtype != (fg_dtype)given->integer;
            *given = arg_dtype(widest((fg_dtype)given->integer));
        }
    }
    rewrite_enter(n);
    values made = apply(n->op, args), results = tuple(made.at, made.count);
    EACH (y, results)
        if ((*y)->dtype != widest((*y)->dtype))
            *y = ir_convert(*y, widest((*y)->dtype)); // a default dtype
        else if (casts)
            *y = CALL("clone", *y); // it copied, and still must
    return results;
}

const trace *widen_to_f64(const trace *source) {
    trace *outer = current_trace;
    origin where = current_origin;
    rewrite r = rewrite_begin(source, KEEP_ALL);
    EACH (input, current_trace->parameters)
        input->value->dtype = widest(input->value->dtype);
    EACH (n, source->nodes)
        rewrite_bind(&r, *n, widen_node(&r, *n));
    const trace *widened = rewrite_end(&r);
    current_trace = outer;
    current_origin = where;
    return widened;
}
