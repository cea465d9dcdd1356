/* Chooses which values are stored. A pointwise value is computed inside the nest that reads it. If several
 * nests read it, it is computed in each when that costs less than a trip through memory, and else stored. */
#include "passes/kernels/placement.h"
#include "runtime/schedule.h"

enum {
    LARGEST_BODY = 192, /* nodes in one expression, counted as a tree; this also bounds recursion on it */
    WORK_TO_REPEAT = 6, /* for a value that would stay in cache */
    WORK_TO_SAVE = 40,  /* for one that backward would have to fetch from beyond the cache */
    WORK_TO_BROADCAST = 2,
    NO_READER = -1,
    MANY_READERS = -2,
};

/* A root has up to three operands, and two thirds of each one's nodes may be loads. Then come its store, and
 * the position that tiling may add. */
_Static_assert(2 * LARGEST_BODY + 3 <= SCHEDULE_ADDRESSES, "a call has an address for each access");

/* What is known of a value's readers. */
typedef struct demand {
    int reader;    /* the one value whose nest reads it, by id */
    bool repeated; /* through a broadcast or overlapping windows */
    bool backward;
} demand;

/* What computing a value in place takes. */
typedef struct expression {
    int size, work;
    const value *source; /* the stored value of its own size that it reads, if any */
    bool many_sources;
} expression;

static bool can_inline(primitive p) {
    return primitive_is_pointwise(p) || primitive_is_view(p) || p == PRIM_CONSTANT || p == PRIM_IOTA ||
           p == PRIM_TAKE;
}

static void store_base(const value *x, bool *roots) {
    while (primitive_is_view(node_primitive(x->node)))
        x = x->node->operands.at[0];
    roots[x->id] = true;
}

/* A value that leaves the call is stored anyway, so its other readers may as well load it. */
static void store_exit(const value *x, bool *roots, demand *demands) {
    demands[x->id].reader = MANY_READERS;
    while (node_primitive(x->node) == PRIM_RESHAPE || node_primitive(x->node) == PRIM_PERMUTE)
        x = x->node->operands.at[0];
    roots[x->id] |= !primitive_is_view(node_primitive(x->node));
}

static void mark_required(const trace *source, bool *roots, demand *demands, const target *machine) {
    EACH (input, source->parameters) {
        roots[input->value->id] = true;
        if (input->final)
            store_exit(input->final, roots, demands);
    }
    EACH (returned, source->results)
        store_exit(returned->value, roots, demands);
    EACH (each, source->nodes) {
        const node *n = *each;
        primitive p = node_primitive(n);
        EACH (made, n->results)
            roots[(*made)->id] |= !can_inline(p);
        bool multiplies = p == PRIM_CONTRACT && !paired_letter(n, machine);
        if (multiplies || p == PRIM_TAKE)
            store_base(n->operands.at[0], roots);
        if (multiplies)
            store_base(n->operands.at[1], roots);
    }
}

static void pass_on_demand(const node *n, const bool *roots, demand *demands) {
    const value *made = n->results.count ? n->results.at[0] : NULL;
    demand passed = {.reader = made ? made->id : 0, .backward = n->backward};
    if (made && !roots[made->id] && primitive_is_view(node_primitive(n))) {
        passed = demands[made->id];
        passed.repeated |= shape_count(made->shape) > shape_count(n->operands.at[0]->shape);
    } else if (made && !roots[made->id] && demands[made->id].reader >= 0) {
        passed.reader = demands[made->id].reader;
    }
    EACH (operand, n->operands) {
        demand *d = &demands[(*operand)->id];
        if (!made || node_primitive(n) == PRIM_CONCAT) // the operand gets a nest of its own
            passed.reader = (*operand)->id;
        d->reader = d->reader == NO_READER || d->reader == passed.reader ? passed.reader : MANY_READERS;
        d->repeated |= passed.repeated;
        d->backward |= passed.backward;
    }
}

static expression expression_of(const node *n, const expression *known) {
    primitive p = node_primitive(n);
    const value *made = n->results.at[0];
    element number;
    if (constant_of(made, &number))
        return (expression){.size = 1};
    expression e = {.size = 1,
                    .work = primitive_is_view(p) ? 0
                            : p == PRIM_TAKE     ? WORK_TO_REPEAT + 1
                                                 : primitive_work(p)};
    EACH (operand, n->operands) {
        const expression *part = &known[(*operand)->id];
        e.size += part->size;
        e.work += part->work;
        if (!part->source || 2 * shape_count((*operand)->shape) <= shape_count(made->shape))
            continue;
        e.many_sources |= part->many_sources || (e.source && e.source != part->source);
        e.source = part->source;
    }
    return e;
}

static bool worth_storing(const node *n, const expression *e, const demand *d, const target *machine) {
    const value *made = n->results.at[0];
    if (e->size > LARGEST_BODY)
        return true;
    if (primitive_is_view(node_primitive(n)))
        return false;
    if (d->repeated && e->work > WORK_TO_BROADCAST)
        return true;
    bool far = d->backward && !n->backward &&
               shape_count(made->shape) * dtype_size(made->dtype) > machine->l2_bytes / 2;
    return d->reader == MANY_READERS && (e->many_sources || e->work > (far ? WORK_TO_SAVE : WORK_TO_REPEAT));
}

bool *choose_roots(const trace *source, const target *machine) {
    bool *roots = NEW(bool, source->value_count);
    demand *demands = NEW(demand, source->value_count);
    for (int id = 0; id < source->value_count; id++)
        demands[id].reader = NO_READER;
    mark_required(source, roots, demands, machine);
    for (int i = source->nodes.count - 1; i >= 0; i--)
        pass_on_demand(source->nodes.at[i], roots, demands);

    expression *known = NEW(expression, source->value_count);
    EACH (input, source->parameters)
        known[input->value->id] = (expression){.size = 1, .source = input->value};
    EACH (n, source->nodes) {
        EACH (made, (*n)->results) {
            int id = (*made)->id;
            if (!roots[id]) {
                known[id] = expression_of(*n, known);
                roots[id] = worth_storing(*n, &known[id], &demands[id], machine);
            }
            if (roots[id])
                known[id] = (expression){.size = 1, .source = *made};
        }
    }
    return roots;
}
