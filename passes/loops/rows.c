/* Each op ties some dims of its operands and results together, in that cutting one means cutting all. It
 * forbids cutting those along which it mixes or moves elements. So the dims of a body fall into classes, and
 * the rows are a class that has a carry's dim and no forbidden one. */
#include "passes/loops/rows.h"

#include "passes/analysis/demands.h"
#include "passes/analysis/liveness.h"
#include "passes/kernels/lower/solvers.h"
#include "passes/loops/passes.h"

#include <math.h>
#include <string.h>

/* A union-find over the dims of all values. Number 0 stands for no dim, and its class is the forbidden one.
 */
typedef struct classes {
    int *parents;
} classes;

enum { FORBIDDEN = 0 };

static int root_of(const classes *c, int member) {
    while (c->parents[member] != member)
        member = c->parents[member] = c->parents[c->parents[member]];
    return member;
}

static int class_of(const classes *c, const value *x, int dim) {
    return root_of(c, 1 + x->id * MAX_RANK + dim);
}

static void join_classes(classes *c, int a, int b) {
    c->parents[a > b ? a : b] = a > b ? b : a; // the lower stays the root, so FORBIDDEN always does
}

static void tie(classes *c, const value *x, int dim, const value *y, int other) {
    join_classes(c, class_of(c, x, dim), class_of(c, y, other));
}

static void forbid(classes *c, const value *x, int dim) {
    join_classes(c, class_of(c, x, dim), FORBIDDEN);
}

/* What each primitive ties. */

/* Among `tensors`, each dim that is `kept` goes with the same dim of the others. The rest are forbidden. */
static void tie_alike(classes *c, values tensors, const bool *kept) {
    EACH (x, tensors)
        for (int dim = 0; dim < (*x)->shape.rank; dim++) {
            if (kept[dim])
                tie(c, *x, dim, tensors.at[0], dim);
            else
                forbid(c, *x, dim);
        }
}

/* For a primitive that leaves each dim where it is: whether an element keeps its index along that one. */
static bool keeps_index(const node *n, int dim) {
    primitive p = node_primitive(n);
    if (p == PRIM_SLICE || p == PRIM_PLACE) {
        const value *other = p == PRIM_SLICE ? n->results.at[0] : n->operands.at[1];
        return dim < other->shape.rank && other->shape.at[dim] == n->operands.at[0]->shape.at[dim] &&
               get_ints(n, "steps").at[dim] == 1;
    }
    if (p == PRIM_CONCAT || p == PRIM_TAKE || primitive_is_put(p) || primitive_is_scan(p))
        return dim != get_int(n, "dim");
    if (p == PRIM_DIAGONAL)
        return dim < n->operands.at[0]->shape.rank - 2;
    return primitive_is_pointwise(p) || p == PRIM_PREFIX; // splitting.c gives each block its own count
}

/* Cutting a dim cuts the row-major order in a way that depends only on the count of elements outside it. */
static int dim_with_outer_count(shape sizes, int64_t outer) {
    for (int dim = 0; dim < sizes.rank; dim++)
        if (sizes.at[dim] > 1 && shape_count(shape_part(sizes, 0, dim)) == outer)
            return dim;
    return -1;
}

static void tie_reshaped(classes *c, const value *x, const value *y) {
    for (int dim = 0; dim < x->shape.rank; dim++) {
        int other = dim_with_outer_count(y->shape, shape_count(shape_part(x->shape, 0, dim)));
        if (other >= 0 && x->shape.at[dim] > 1)
            tie(c, x, dim, y, other);
        else
            forbid(c, x, dim);
    }
}

static bool can_be_partial(const node *reduction) {
    bool is_bool = reduction->results.at[0]->dtype == FG_BOOL;
    return node_primitive(reduction) == (is_bool ? PRIM_REDUCE_MIN : PRIM_REDUCE_SUM);
}

static void tie_reduced(classes *c, const node *n) {
    const value *x = n->operands.at[0];
    shape dims = get_ints(n, "dims");
    for (int dim = 0, reduced = 0; dim < x->shape.rank; dim++) {
        bool is_reduced = reduced < dims.rank && dims.at[reduced] == dim;
        if (!is_reduced)
            tie(c, x, dim, n->results.at[0], dim - reduced);
        else if (!can_be_partial(n))
            forbid(c, x, dim);
        reduced += is_reduced;
    }
}

static void tie_letters(classes *c, const node *n) {
    equation letters = equation_of(n);
    const value *tensors[] = {n->operands.at[0], n->operands.at[1], n->results.at[0]};
    for (int i = 0; i < LENGTH(tensors); i++) {
        int next = (i + 1) % LENGTH(tensors);
        for (int dim = 0; dim < tensors[i]->shape.rank; dim++) {
            const char *same = strchr(letters.term[next], letters.term[i][dim]);
            if (same)
                tie(c, tensors[i], dim, tensors[next], (int)(same - letters.term[next]));
            if (tensors[i]->dtype == FG_BOOL) // its sum is a disjunction
                forbid(c, tensors[i], dim);
        }
    }
}

/* The batch dims of all but the sizes and the scratch memory. */
static void tie_solved(classes *c, const node *n) {
    bool is_batch[MAX_RANK] = {false};
    for (int dim = 0; dim < n->operands.at[1]->shape.rank - 2; dim++)
        is_batch[dim] = true;
    bool has_scratch = solver_for(n).kind == SOLVER_LU || solver_for(n).kind == SOLVER_QR;
    values results = values_part(n->results, 0, n->results.count - has_scratch);
    tie_alike(c, values_joined(values_after(n->operands, 1), results), is_batch);
}

static void tie_node(classes *c, const node *n) {
    primitive p = node_primitive(n);
    if (p == PRIM_RESHAPE) {
        tie_reshaped(c, n->operands.at[0], n->results.at[0]);
        tie_reshaped(c, n->results.at[0], n->operands.at[0]);
    } else if (p == PRIM_PERMUTE || p == PRIM_BROADCAST) {
        const value *x = n->operands.at[0], *y = n->results.at[0];
        shape order = p == PRIM_PERMUTE ? get_ints(n, "order") : shape_range(y->shape.rank);
        for (int dim = 0; dim < order.rank; dim++)
            if (y->shape.at[dim] == x->shape.at[order.at[dim]])
                tie(c, y, dim, x, (int)order.at[dim]);
    } else if (primitive_is_reduction(p)) {
        tie_reduced(c, n);
    } else if (p == PRIM_CONTRACT) {
        tie_letters(c, n);
    } else if (p == PRIM_ROUTINE && solver_for(n).kind) {
        tie_solved(c, n);
    } else {
        bool kept[MAX_RANK];
        for (int dim = 0; dim < MAX_RANK; dim++)
            kept[dim] = keeps_index(n, dim);
        tie_alike(c, values_joined(n->operands, n->results), kept);
    }
}

/* Trying one class as the rows. */

static int64_t common_divisor(int64_t a, int64_t b) {
    return b ? common_divisor(b, a % b) : a;
}

/* False if it would be cut along two dims at once, or could not take the two more that stand for the blocks.
 */
static bool note_dim(loop_rows *rows, const classes *c, int chosen, const value *x) {
    rows->dims[x->id] = -1;
    for (int dim = 0; dim < x->shape.rank; dim++) {
        if (class_of(c, x, dim) != chosen)
            continue;
        if (rows->dims[x->id] >= 0)
            return false;
        rows->dims[x->id] = dim;
        rows->count = common_divisor(rows->count, x->shape.at[dim]);
    }
    return x->shape.rank + 2 < MAX_RANK && shape_count(x->shape) > 0;
}

/* Each round but the last marks one more carry, so there are no more rounds than carries. */
static void mark_partial_values(loop_rows *rows, const loop_call *call) {
    for (bool has_grown = true; has_grown;) {
        EACH (each, call->body->nodes) {
            const node *n = *each;
            bool reduces = primitive_is_reduction(node_primitive(n)) || node_primitive(n) == PRIM_CONTRACT;
            EACH (x, n->operands)
                EACH (y, n->results)
                    rows->is_partial[(*y)->id] |=
                        rows->is_partial[(*x)->id] ||
                        (reduces && rows->dims[(*x)->id] >= 0 && rows->dims[(*y)->id] < 0);
        }
        has_grown = false;
        for (int i = 0; i < call->carries.count; i++) {
            bool *before = &rows->is_partial[call->body->parameters.at[i].value->id];
            bool after = rows->is_partial[call->body->results.at[i].value->id];
            has_grown |= after && !*before;
            *before |= after;
        }
    }
}

static bool is_plain_factor(const value *x) {
    element number;
    return dtype_is_float(x->dtype) && constant_of(x, &number) && isnormal((float)number.real);
}

/* Whether applying `n` to each block's part gives a part of what it makes from the whole. */
static bool keeps_parts_apart(const loop_rows *rows, const node *n) {
    primitive p = node_primitive(n);
    if (p == PRIM_ENSURE)
        return true;
    if (n->results.count != 1 || rows->dims[n->results.at[0]->id] >= 0)
        return false;
    if (node_is_marker(n))
        return !rows->is_partial[get_tensor(n, "count")->id];
    if (primitive_is_view(p) || (primitive_is_reduction(p) && can_be_partial(n)))
        return true;
    const value *a = n->operands.at[0], *b = n->operands.at[n->operands.count - 1];
    if (a->dtype == FG_BOOL)
        return false;
    if (p == PRIM_NEG || p == PRIM_ADD || p == PRIM_SUB)
        return rows->is_partial[a->id] && rows->is_partial[b->id];
    return (p == PRIM_MUL && is_plain_factor(a)) || ((p == PRIM_MUL || p == PRIM_DIV) && is_plain_factor(b));
}

static bool uses_parts_rightly(const loop_rows *rows, const trace *body) {
    EACH (n, body->nodes)
        EACH (x, (*n)->operands)
            if (rows->is_partial[(*x)->id] && !keeps_parts_apart(rows, *n))
                return false;
    EACH (returned, body->results)
        if (rows->is_partial[returned->value->id] && returned->value->dtype == FG_BOOL)
            return false;
    return true;
}

/* The count below which the rows of `x` are needed, if that is the same at every step; or NULL. */
static const value *needed_rows_of(const loop_rows *rows, const value *x, cutoffs needed) {
    int dim = rows->dims[x->id];
    shape one_step = shape_with(shape_filled(x->shape.rank, 0), dim, 1);
    EACH (each, needed)
        if (rows->is_given[each->count->id] && each->scale == x->shape.at[dim] / rows->count &&
            each->offset >= 0 && shape_equal(each->steps, one_step))
            return each->count;
    return NULL;
}

/* A sum over the rows that did not leave out those beyond the count would need all of its operand. So if no
 * value is needed beyond it, such rows add nothing to a partial result either. A marker's own result does not
 * count. */
static const value *find_needed_rows(const loop_rows *rows, const trace *body) {
    demands found = find_demands(body);
    const int *uses = count_uses(body);
    values all = parameters_of(body);
    EACH (n, body->nodes)
        all = node_is_marker(*n) ? all : values_joined(all, (*n)->results);
    const value *count = NULL;
    EACH (x, all) {
        if (rows->dims[(*x)->id] < 0 || !uses[(*x)->id])
            continue;
        const value *own = needed_rows_of(rows, *x, found.needed[(*x)->id]);
        if (!own || (count && own != count))
            return NULL;
        count = own;
    }
    return count;
}

static loop_rows try_class(const loop_call *call, const classes *c, int chosen, bool *is_given) {
    const trace *body = call->body;
    loop_rows rows = {0, NEW(int, body->value_count), NEW(bool, body->value_count), is_given};
    bool fits = true;
    EACH (input, body->parameters)
        fits &= note_dim(&rows, c, chosen, input->value);
    EACH (n, body->nodes)
        EACH (y, (*n)->results)
            fits &= note_dim(&rows, c, chosen, *y);
    if (!fits || rows.count < 2)
        return (loop_rows){0};
    mark_partial_values(&rows, call);
    if (!uses_parts_rightly(&rows, body))
        return (loop_rows){0};
    rows.needed = trace_has_counts(body) ? find_needed_rows(&rows, body) : NULL;
    return rows;
}

/* A value that is given can be cut along any dim, however it was made. That is so for the counters of random
 * numbers, say. A broadcast or a prefix_of is made again for each block instead, since it would otherwise be
 * stored. */
loop_rows find_rows(const loop_call *call) {
    const trace *body = call->body;
    classes c = {NEW(int, 1 + body->value_count * MAX_RANK)};
    for (int i = 0; i <= body->value_count * MAX_RANK; i++)
        c.parents[i] = i;
    bool *is_given = COPY(bool, find_invariant(call), body->value_count);
    EACH (n, body->nodes) {
        if (node_primitive(*n) == PRIM_BROADCAST || node_primitive(*n) == PRIM_PREFIX)
            is_given[(*n)->results.at[0]->id] = false;
        if (!(*n)->results.count || !is_given[(*n)->results.at[0]->id])
            tie_node(&c, *n);
    }
    for (int i = 0; i < call->carries.count; i++)
        for (int dim = 0; dim < call->carries.at[i]->shape.rank; dim++)
            tie(&c, body->parameters.at[i].value, dim, body->results.at[i].value, dim);

    for (int i = 0; i < call->carries.count; i++) {
        for (int dim = 0; dim < call->carries.at[i]->shape.rank; dim++) {
            int chosen = class_of(&c, body->parameters.at[i].value, dim);
            loop_rows rows = chosen == FORBIDDEN ? (loop_rows){0} : try_class(call, &c, chosen, is_given);
            if (rows.count)
                return rows;
        }
    }
    return (loop_rows){0};
}
