/* Chooses which values are stored. Some must be, such as a reduction's result or a product's operand. Any
 * other is computed inside the nest that reads it. If several nests read it, it is computed in each when that
 * costs less than a trip through memory, and else stored. */
#include "passes/analysis/work.h"
#include "passes/kernels/lower/lowerer.h"
#include "runtime/schedule.h"

/* Nodes in one expression, counted as a tree. This also bounds the recursion that builds a body. */
enum { LARGEST_BODY = 192 };

/* A stored value has up to three operands, and two thirds of each one's nodes may be loads. Then come its
 * store, and the position that tiling may add. */
_Static_assert(2 * LARGEST_BODY + 3 <= SCHEDULE_ADDRESSES, "a call has an address for each access");

/* The most work, in vector instructions, that is done again rather than stored. */
enum {
    WORK_TO_REPEAT = 6,    /* in each reader, if a stored copy would stay in the cache */
    WORK_TO_SAVE = 40,     /* in the backward pass, if that would have to fetch it from beyond the cache */
    WORK_TO_BROADCAST = 2, /* for each of the many times that one reader takes the same element */
};

enum { NO_READER = -1, MANY_READERS = -2 };

/* What is known of a value's readers. */
typedef struct readers {
    int only;         /* the one value whose nest reads it, by id; or NO_READER or MANY_READERS */
    bool repeatedly;  /* through a broadcast or overlapping windows */
    bool in_backward; /* some are nodes that reverse mode made */
} readers;

/* What it takes to compute a value from those that are stored. */
typedef struct expression {
    int size, work;
    const value *large_input; /* a stored value that it reads, of about its own size; or NULL */
    bool several_large_inputs;
} expression;

static bool fits_in_a_body(primitive p) {
    return primitive_is_pointwise(p) || primitive_is_view(p) || p == PRIM_CONSTANT || p == PRIM_IOTA ||
           p == PRIM_TAKE || p == PRIM_PREFIX;
}

static void store_what_is_viewed(const value *x, bool *is_stored) {
    while (primitive_is_view(node_primitive(x->node)))
        x = x->node->operands.at[0];
    is_stored[x->id] = true;
}

/* A value that leaves the call is stored anyway, so its other readers may as well load it. */
static void store_output(const value *x, bool *is_stored, readers *read_by) {
    read_by[x->id].only = MANY_READERS;
    while (node_primitive(x->node) == PRIM_RESHAPE || node_primitive(x->node) == PRIM_PERMUTE)
        x = x->node->operands.at[0];
    is_stored[x->id] |= !primitive_is_view(node_primitive(x->node));
}

static void store_what_must_be(const trace *source, bool *is_stored, readers *read_by,
                               const target *machine) {
    EACH (input, source->parameters) {
        is_stored[input->value->id] = true;
        if (input->final)
            store_output(input->final, is_stored, read_by);
    }
    EACH (returned, source->results)
        store_output(returned->value, is_stored, read_by);
    EACH (each, source->nodes) {
        const node *n = *each;
        primitive p = node_primitive(n);
        EACH (made, n->results)
            is_stored[(*made)->id] |= !fits_in_a_body(p);
        // A scatter takes one element at a time, so an index that is computed for each is first made in
        // vectors.
        if (primitive_is_put(p) && primitive_is_pointwise(node_primitive(n->operands.at[1]->node)))
            is_stored[n->operands.at[1]->id] = true;
        // Products and gathers read memory. A product of pairs has its operands stored by store_pairs.
        bool multiplies = p == PRIM_CONTRACT && !paired_letter(n, machine);
        if (multiplies || p == PRIM_TAKE)
            store_what_is_viewed(n->operands.at[0], is_stored);
        if (multiplies)
            store_what_is_viewed(n->operands.at[1], is_stored);
    }
}

/* Notes `n` as a reader of its operands. If it is not stored, it passes its own readers on to them
 * instead. */
static void note_reader(const node *n, const bool *is_stored, readers *read_by) {
    const value *made = n->results.count ? n->results.at[0] : NULL;
    readers passed = {.only = made ? made->id : 0, .in_backward = n->backward};
    if (made && !is_stored[made->id] && primitive_is_view(node_primitive(n))) {
        passed = read_by[made->id];
        passed.repeatedly |= shape_count(made->shape) > shape_count(n->operands.at[0]->shape);
    } else if (made && !is_stored[made->id] && read_by[made->id].only >= 0) {
        passed.only = read_by[made->id].only;
    }
    EACH (operand, n->operands) {
        readers *known = &read_by[(*operand)->id];
        if (!made || node_primitive(n) == PRIM_CONCAT) // the operand gets a nest of its own
            passed.only = (*operand)->id;
        known->only = known->only == NO_READER || known->only == passed.only ? passed.only : MANY_READERS;
        known->repeatedly |= passed.repeatedly;
        known->in_backward |= passed.in_backward;
    }
}

static int own_work(primitive p) {
    if (p == PRIM_TAKE) // a gather is never worth repeating
        return WORK_TO_REPEAT + 1;
    return primitive_is_view(p) ? 0 : primitive_work(p);
}

static expression expression_of(const node *n, const expression *known) {
    const value *made = n->results.at[0];
    element number;
    if (constant_of(made, &number))
        return (expression){.size = 1};
    expression e = {.size = 1, .work = own_work(node_primitive(n))};
    EACH (operand, n->operands) {
        const expression *part = &known[(*operand)->id];
        e.size += part->size;
        e.work += part->work;
        if (!part->large_input || 2 * shape_count((*operand)->shape) <= shape_count(made->shape))
            continue;
        e.several_large_inputs |=
            part->several_large_inputs || (e.large_input && e.large_input != part->large_input);
        e.large_input = part->large_input;
    }
    return e;
}

static bool is_worth_storing(const node *n, const expression *e, const readers *read_by,
                             const target *machine) {
    const value *made = n->results.at[0];
    if (e->size > LARGEST_BODY)
        return true;
    if (primitive_is_view(node_primitive(n)))
        return false;
    if (read_by->repeatedly && e->work > WORK_TO_BROADCAST)
        return true;
    if (read_by->only != MANY_READERS)
        return false;
    if (e->several_large_inputs) // each reader would load them all, in place of this one value
        return true;
    bool leaves_cache = read_by->in_backward && !n->backward &&
                        shape_count(made->shape) * dtype_size(made->dtype) > machine->l2_bytes / 2;
    return e->work > (leaves_cache ? WORK_TO_SAVE : WORK_TO_REPEAT);
}

bool *choose_stored_values(unmasked given, const target *machine) {
    const trace *source = given.trace;
    bool *is_stored = NEW(bool, source->value_count);
    readers *read_by = NEW(readers, source->value_count);
    for (int id = 0; id < source->value_count; id++)
        read_by[id].only = NO_READER;
    store_what_must_be(source, is_stored, read_by, machine);
    EACH (count, given.counts) // a limit reads memory
        store_what_is_viewed(*count, is_stored);
    for (int i = source->nodes.count - 1; i >= 0; i--)
        note_reader(source->nodes.at[i], is_stored, read_by);

    expression *known = NEW(expression, source->value_count);
    EACH (input, source->parameters)
        known[input->value->id] = (expression){.size = 1, .large_input = input->value};
    EACH (n, source->nodes) {
        EACH (made, (*n)->results) {
            int id = (*made)->id;
            if (!is_stored[id]) {
                known[id] = expression_of(*n, known);
                is_stored[id] = is_worth_storing(*n, &known[id], &read_by[id], machine);
            }
            if (is_stored[id]) // to its readers it is one load
                known[id] = (expression){.size = 1, .large_input = *made};
        }
    }
    return is_stored;
}
