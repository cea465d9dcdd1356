/* The walk over a trace, with a case for every primitive. A primitive that was forgotten would give wrong
 * answers silently, so the switch has no default, and the compiler refuses it if it is not exhaustive. */
#include "passes/loops/passes.h"
#include "passes/mutation/strides.h"
#include "passes/optimize/optimize.h"
#include "passes/sizes/padder.h"
#include "passes/sizes/passes.h"
#include "trace/control.h"
#include "trace/measure.h"
#include "trace/print.h"

#include <string.h>

shape shape_bound(shape sizes) {
    for (int dim = 0; dim < sizes.rank; dim++)
        sizes.at[dim] = size_bound(sizes.at[dim]);
    return sizes;
}

static value *floored_quotient(value *a, value *b) {
    value *truncated = ir_binary(PRIM_QUOTIENT, ARG(a), ARG(b)), *rest = ir_sub(a, ir_mul(truncated, b));
    return ir_sub(truncated, ir_convert(ir_lt(ir_mul(rest, b), 0), FG_I64));
}

value *actual_size(padder *p, int64_t size) {
    value *known = table_find(&p->numbers, &size, sizeof size);
    if (known || !size_is_named(size))
        return known ? known : ir_size(size, FG_I64);
    size_formula f = size_formula_of(size);
    if (f.operation == SIZE_VARIABLE) {
        REQUIRE(!p->is_pending[f.a], FG_ERROR_INTERNAL, "`%s` is used before it is measured", f.name);
        return p->variables[f.a];
    }
    value *a = actual_size(p, f.a), *b = actual_size(p, f.b);
    known = f.operation == SIZE_ADD   ? ir_add(a, b)
            : f.operation == SIZE_MUL ? ir_mul(a, b)
            : f.operation == SIZE_DIV ? floored_quotient(a, b)
                                      : ir_minimum(a, b);
    return *table_insert(&p->numbers, &size, sizeof size) = known;
}

value *masked_along(padder *p, value *x, shape sizes, int dim, arg fill) {
    return size_is_named(sizes.at[dim]) ? ir_prefix(x, dim, actual_size(p, sizes.at[dim]), fill) : x;
}

value *masked(padder *p, value *x, shape sizes, shape dims, arg fill) {
    for (int i = 0; i < dims.rank; i++)
        x = masked_along(p, x, sizes, (int)dims.at[i], fill);
    return x;
}

value *marked(padder *p, value *x, shape sizes) {
    return masked(p, x, sizes, shape_range(sizes.rank), arg_none());
}

/* Primitives that mix elements. */

static value *pad_reduction(padder *p, const node *n) {
    const value *x = n->operands.at[0];
    shape dims = get_ints(n, "dims");
    arg identity = arg_number(reduction_identity(node_primitive(n), x->dtype), x->dtype);
    return ir_reduce(node_primitive(n), masked(p, padded_operand(p, n, 0), x->shape, dims, identity), dims);
}

/* Both operands are masked, since a zero times a nan is a nan. */
static value *pad_contraction(padder *p, const node *n) {
    equation letters = equation_of(n);
    value *factors[2];
    for (int i = 0; i < LENGTH(factors); i++) {
        factors[i] = padded_operand(p, n, i);
        for (int dim = 0; letters.term[i][dim]; dim++)
            if (!strchr(letters.term[2], letters.term[i][dim]))
                factors[i] = masked_along(p, factors[i], n->operands.at[i]->shape, dim, ARG(0));
    }
    return ir_contract(factors[0], factors[1], get_string(n, "equation"));
}

/* Measurements. */

static int variable_measured_by(const node *n) {
    return (int)size_formula_of(get_int(n, "size")).a;
}

/* Whether `variable` is the last of the guard's sizes to become known. */
static bool completes(const size_guard *guard, int variable) {
    bool mentioned[MAX_NAMED_SIZES] = {0};
    size_mark_variables(guard->size, mentioned);
    int last = current_sizes->count - 1;
    while (last > variable && !(mentioned[last] && current_sizes->at[last].is_measured))
        last--;
    return last == variable && mentioned[variable];
}

static void check_guards(padder *p, int variable) {
    for (int i = 0; i < current_sizes->guard_count; i++) {
        const size_guard *guard = &current_sizes->guards[i];
        if (!completes(guard, variable))
            continue;
        value *number = actual_size(p, guard->size);
        current_origin = (origin){guard->location, "measure"};
        ir_ensure(guard->is_nonzero ? ir_ne(number, 0) : ir_ge(number, 0), FG_ERROR_CHECK,
                  format("the program runs only where %s", guard_text(guard)));
    }
}

/* Kernels may run before a check is looked at, so the size that they see is always in range. */
static void pad_measurement(padder *p, const node *n) {
    int variable = variable_measured_by(n);
    int64_t limit = get_int(n, "at_most");
    value *count = ir_convert(ir_reshape(padded_operand(p, n, 0), (shape){0}), FG_I64);
    p->variables[variable] = ir_minimum(ir_maximum(count, 0), actual_size(p, limit));
    p->is_pending[variable] = false;
    ir_ensure(ir_eq(count, p->variables[variable]), FG_ERROR_SHAPE,
              format("a size that depends on data must be from 0 to %s", size_text(limit)));
    check_guards(p, variable);
}

/* Loops. */

static trace *pad_function(const trace *source, bool is_body);

static values pad_loop(padder *p, const node *n) {
    trace *outer = current_trace;
    loop_call call = loop_call_of(&(node){.op = n->op, .args = rewrite_args(&p->r, n)});
    call.body = pad_function(call.body, true);
    current_trace = outer;
    rewrite_enter(n);
    call.captured = values_joined(call.captured, tuple(p->variables, current_sizes->count));
    call.steps = size_is_named(call.length) ? actual_size(p, call.length) : call.steps;
    call.length = size_bound(call.length);
    return apply_loop(call);
}

static void pad_node(padder *p, const node *n) {
    rewrite_enter(n);
    if (node_is_loop(n)) {
        rewrite_bind(&p->r, n, pad_loop(p, n));
        return;
    }
    value *made = NULL;
    switch (node_primitive(n)) {
    case PRIM_SIZE: made = actual_size(p, get_int(n, "size")); break;
    case PRIM_IOTA: made = ir_iota(shape_bound(n->results.at[0]->shape), 0, n->results.at[0]->dtype); break;
    case PRIM_BROADCAST:
        made = ir_broadcast(padded_operand(p, n, 0), shape_bound(n->results.at[0]->shape));
        break;
    case PRIM_RESHAPE: made = pad_reshape(p, n); break;
    case PRIM_SLICE: made = pad_slice(p, n); break;
    case PRIM_WINDOWS: made = pad_windows(p, n); break;
    case PRIM_FOLD: made = pad_fold(p, n); break;
    case PRIM_CONCAT: made = pad_concat(p, n); break;
    case PRIM_PLACE: made = pad_place(p, n); break;
    case PRIM_TAKE: made = pad_take(p, n); break;
    case PRIM_CONTRACT: made = pad_contraction(p, n); break;
    case PRIM_PUT ... PRIM_PUT_MIN: made = pad_put(p, n); break;
    case PRIM_REDUCE_SUM ... PRIM_REDUCE_MIN: made = pad_reduction(p, n); break;

    // A real element of the result depends only on real elements. For a scan, that is since junk comes last.
    case PRIM_EXP ... PRIM_RANDOM_BITS:
    case PRIM_SCAN_SUM ... PRIM_SCAN_MIN:
    case PRIM_PERMUTE:
    case PRIM_DIAGONAL:
    case PRIM_GRAFT:
    case PRIM_PREFIX:
    case PRIM_CONSTANT:
    case PRIM_LITERAL:
    case PRIM_ENSURE: rewrite_node(&p->r, n); return;

    case PRIM_MEASURE: pad_measurement(p, n); return;

    // Only the count of a routine's pieces may be named. Pieces do not mix, and junk does them no harm.
    case PRIM_ROUTINE:
        for (int i = 0; i < n->operands.count; i++) {
            shape sizes = n->operands.at[i]->shape;
            bool is_in_pieces = n->op->routine->whole_operands && i >= n->op->routine->whole_operands;
            shape_fixed(shape_part(sizes, is_in_pieces, sizes.rank));
        }
        rewrite_node(&p->r, n);
        return;

    case PRIM_NONE:
    case PRIM_AS_REAL ... PRIM_PARTS:
    case PRIM_WRITE:
    case PRIM_DRAW:
    case PRIM_COUNT: break;
    }
    REQUIRE(made && shape_equal(made->shape, shape_bound(n->results.at[0]->shape)), FG_ERROR_INTERNAL,
            "%s was not padded to its bounds", n->op->name);
    rewrite_bind(&p->r, n, one(made));
}

/* Parameters and results. */

/* Dense at the bounds, with its dims in the order of the caller's. */
static shape padded_strides(shape sizes, shape strides) {
    shape order = {.rank = sizes.rank};
    for (int dim = 0; dim < sizes.rank; dim++) {
        int place = dim;
        for (; place > 0 && stride_below(strides.at[order.at[place - 1]], strides.at[dim]); place--)
            order.at[place] = order.at[place - 1];
        order.at[place] = dim;
    }
    return shape_permuted(dense_strides(shape_permuted(shape_bound(sizes), order)), shape_inverse(order));
}

/* A body gets each size as a parameter of its own. */
static void add_sizes(padder *p, bool is_body) {
    int count = current_sizes->count;
    value *all = is_body ? NULL : trace_parameter("sizes", FG_I64, SHAPE(count))->value;
    p->variables = NEW(value *, count);
    p->is_pending = NEW(bool, count);

    for (int i = 0; i < count; i++) {
        p->variables[i] = all ? ir_pick(all, 0, i) : trace_parameter(NULL, FG_I64, (shape){0})->value;
        p->variables[i]->name = size_formula_of(current_sizes->at[i].size).name;
    }
}

static trace *pad_function(const trace *source, bool is_body) {
    padder p = {rewrite_begin(source, KEEP_PRIMITIVES)};
    EACH (input, current_trace->parameters) {
        shape sizes = input->value->shape;
        REQUIRE(!input->storage || !shape_has_names(sizes), FG_ERROR_UNSUPPORTED,
                "`%s` overlaps a tensor that is written, so it cannot have named sizes", input->value->name);
        input->strides =
            shape_has_names(sizes) ? padded_strides(sizes, input->strides) : shape_fixed(input->strides);
        input->value->shape = shape_bound(sizes);
    }
    add_sizes(&p, is_body);
    EACH (n, source->nodes)
        if (node_is_measurement(*n))
            p.is_pending[variable_measured_by(*n)] = true;
    EACH (n, source->nodes)
        pad_node(&p, *n);

    trace *made = rewrite_end(&p.r);
    if (trace_measures(source))
        made->parameters.at[source->parameters.count].final =
            CALL("stack", tuple(p.variables, current_sizes->count));

    for (int i = 0; i < source->results.count; i++) {
        result *returned = &made->results.at[i];
        shape sizes = source->results.at[i].value->shape;
        returned->value = marked(&p, returned->value, sizes);
        returned->strides =
            shape_has_names(sizes) ? padded_strides(sizes, returned->strides) : returned->strides;
    }
    for (int i = 0; i < source->parameters.count; i++)
        if (made->parameters.at[i].final)
            made->parameters.at[i].final =
                marked(&p, made->parameters.at[i].final, source->parameters.at[i].value->shape);
    return made;
}

const trace *pad_to_bounds(const trace *functional) {
    const trace *pruned = trace_has_loops(functional) ? prune_loops(functional) : functional;
    return pad_function(eliminate_dead_code(trace_copy(eliminate_dead_code(pruned), KEEP_PRIMITIVES)), false);
}
