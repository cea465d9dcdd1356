/* Writes each mask as a choice by position, and drops each marker. */
#include "trace/prefixes.h"
#include "passes/optimize/optimize.h"

trace *expand_prefixes(const trace *source) {
    rewrite r = rewrite_begin(source, KEEP_PRIMITIVES);
    EACH (each, source->nodes) {
        const node *n = *each;
        if (node_primitive(n) != PRIM_PREFIX) {
            rewrite_node(&r, n);
            continue;
        }
        rewrite_enter(n);
        value *x = r.map[n->operands.at[0]->id], *count = r.map[n->operands.at[1]->id];
        if (node_is_mask(n))
            x = ir_where(ir_lt(ir_iota(x->shape, (int)get_int(n, "dim"), FG_I64), count), x,
                         ir_constant(arg_element(get_arg(n, "fill"), x->dtype), x->dtype));
        rewrite_bind(&r, n, one(x));
    }
    return rewrite_end(&r);
}
