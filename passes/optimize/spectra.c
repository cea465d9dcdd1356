/* Leaves out the parts of a spectrum that are zero or that nothing reads, as when a model keeps only the
 * lowest frequencies. A transform then takes fewer lines, and one with few numbers left on a side becomes a
 * product.
 *
 * Two analyses give each value a box outside which it is zero, and one outside which it is not needed. They
 * see through transforms, and through the ops that cut complex tensors up and put them together. Each such
 * value is then made only within both boxes, with the gaps closed. */
#include "passes/analysis/index_sets.h"
#include "passes/autodiff/graph.h"
#include "passes/optimize/optimize.h"
#include "trace/arguments.h"
#include "trace/ops/complex/fourier.h"

#include <math.h>

typedef enum role {
    ROLE_OPAQUE,
    ROLE_ZEROS,
    ROLE_SAME,
    ROLE_SUM,
    ROLE_SLICE,
    ROLE_PLACE,
    ROLE_CONCAT,
    ROLE_TRANSFORM
} role;

static bool is_zero(const value *x) {
    element number;
    return constant_of(x, &number) && number.integer == 0;
}

static bool is_complex_zeros(const value *x) {
    while (node_primitive(x->node) == PRIM_BROADCAST || node_primitive(x->node) == PRIM_RESHAPE)
        x = x->node->operands.at[0];
    return node_primitive(x->node) == PRIM_COMPLEX && is_zero(x->node->operands.at[0]) &&
           is_zero(x->node->operands.at[1]);
}

static role role_of(const node *n) {
    if (node_is_fourier(n))
        return ROLE_TRANSFORM;
    const value *made = n && n->results.count == 1 ? n->results.at[0] : NULL;
    if (!made || !dtype_is_complex(made->dtype) || !made->shape.rank)
        return ROLE_OPAQUE;
    primitive p = node_primitive(n);
    if (p == PRIM_SLICE || p == PRIM_PLACE)
        return !shape_equal(get_ints(n, "steps"), shape_filled(made->shape.rank, 1)) ? ROLE_OPAQUE
               : p == PRIM_SLICE                                                     ? ROLE_SLICE
                                                                                     : ROLE_PLACE;
    return node_is_identity(n)      ? ROLE_SAME
           : p == PRIM_ADD          ? ROLE_SUM
           : p == PRIM_CONCAT       ? ROLE_CONCAT
           : is_complex_zeros(made) ? ROLE_ZEROS
                                    : ROLE_OPAQUE;
}

/* The operands whose elements it reads. */
static int count_read(const node *n) {
    return role_of(n) == ROLE_SAME ? 1 : role_of(n) == ROLE_ZEROS ? 0 : n->operands.count;
}

/* Where each operand of a place or a concatenation begins in the result, in turn. `next` starts at 0. */
static shape start_of(const node *n, int operand, int64_t *next) {
    shape sizes = n->operands.at[operand]->shape, none = shape_filled(sizes.rank, 0);
    if (role_of(n) != ROLE_CONCAT)
        return role_of(n) == ROLE_PLACE && operand == 1 ? get_ints(n, "starts") : none;
    int dim = (int)get_int(n, "dim");
    *next += sizes.at[dim];
    return shape_with(none, dim, *next - sizes.at[dim]);
}

/* A transform mixes all the numbers of a line. `x` is its operand or its result. */
static box with_whole_lines(box b, const node *transform, const value *x) {
    int dim = fourier_of(transform).dim;
    if (count_indices(b.at[dim]))
        b.at[dim] = indices_between(0, x->shape.at[dim]);
    return b;
}

/* The arrays are by id. An opaque value is whole, and has NULL in them. */
typedef struct pruner {
    rewrite r; /* it maps a value to its part within `kept` */
    box **nonzero, **needed, **kept;
} pruner;

static box box_of(box *const *boxes, const value *x) {
    return boxes[x->id] ? *boxes[x->id] : whole_box(x->shape);
}

static box find_nonzero(const pruner *p, const node *n) {
    const value *made = n->results.at[0];
    box found = empty_box(made->shape.rank);
    int64_t next = 0;
    for (int i = 0; i < count_read(n); i++) {
        box own = box_of(p->nonzero, n->operands.at[i]);
        found = box_of_either(found, role_of(n) == ROLE_TRANSFORM ? with_whole_lines(own, n, made)
                                     : role_of(n) == ROLE_SLICE
                                         ? box_in_part(own, get_ints(n, "starts"), made->shape)
                                         : box_from_part(own, start_of(n, i, &next)));
    }
    return found;
}

/* What it takes of an operand to make `wanted` of the result. */
static box demand_on(const node *n, int operand, box wanted, int64_t *next) {
    const value *x = n->operands.at[operand];
    return role_of(n) == ROLE_TRANSFORM ? with_whole_lines(wanted, n, x)
           : role_of(n) == ROLE_SLICE   ? box_from_part(wanted, get_ints(n, "starts"))
                                        : box_in_part(wanted, start_of(n, operand, next), x->shape);
}

static void need(const pruner *p, const value *x, box part) {
    if (x && p->needed[x->id])
        *p->needed[x->id] = box_of_either(*p->needed[x->id], part);
}

static void need_whole(const pruner *p, const value *x) {
    if (x && p->needed[x->id])
        *p->needed[x->id] = whole_box(x->shape);
}

/* Gives whether some transform has less to do. */
static bool find_boxes(pruner *p, const trace *source) {
    EACH (n, source->nodes) {
        if (role_of(*n) == ROLE_OPAQUE)
            continue;
        const value *made = (*n)->results.at[0];
        box nonzero = find_nonzero(p, *n), none = empty_box(made->shape.rank);
        p->nonzero[made->id] = COPY(box, &nonzero, 1);
        p->needed[made->id] = COPY(box, &none, 1);
    }
    EACH (returned, source->results)
        need_whole(p, returned->value);
    EACH (input, source->parameters)
        need_whole(p, input->final);
    bool gains = false;
    for (int index = source->nodes.count - 1; index >= 0; index--) {
        const node *n = source->nodes.at[index];
        if (role_of(n) == ROLE_OPAQUE) {
            EACH (x, n->operands)
                need_whole(p, *x);
            continue;
        }
        const value *made = n->results.at[0], *x = n->operands.at[0];
        box kept = box_of_both(*p->nonzero[made->id], *p->needed[made->id]);
        p->kept[made->id] = COPY(box, &kept, 1);
        int64_t next = 0;
        for (int i = 0; i < count_read(n); i++)
            need(p, n->operands.at[i], demand_on(n, i, kept, &next));
        gains |= role_of(n) == ROLE_TRANSFORM && !(shape_equal(box_sizes(kept), made->shape) &&
                                                   shape_equal(box_sizes(box_of(p->nonzero, x)), x->shape));
    }
    return gains;
}

/* Rewriting. */

/* Complex ones lie in pairs, as a transform wants them. */
static value *zeros(shape sizes, fg_dtype dtype) {
    if (!dtype_is_complex(dtype))
        return ir_full(sizes, dtype, 0);
    return CALL("view_as_complex", ir_full(shape_joined(sizes, SHAPE(2)), dtype_of_parts(dtype), 0));
}

/* `x` has the indices `held` along `dim`. This has those that are `wanted`, with zeros for any that `x`
 * lacks. */
static value *refitted(value *x, int dim, index_set held, index_set wanted) {
    VECTOR(value *) pieces = {0};
    for (int i = 0; i < wanted.count; i++) {
        index_run run = wanted.at[i];
        for (int j = 0; j <= held.count && run.start < run.end; j++) {
            int64_t start = j < held.count ? min_i64(max_i64(held.at[j].start, run.start), run.end) : run.end;
            int64_t end = j < held.count ? max_i64(min_i64(held.at[j].end, run.end), start) : run.end;
            if (start > run.start)
                PUSH(pieces, zeros(shape_with(x->shape, dim, start - run.start), x->dtype));
            if (end > start)
                PUSH(pieces, ir_narrow(x, dim, count_indices_below(held, start), end - start));
            run.start = end;
        }
    }
    return ir_concat(tuple(pieces.at, pieces.count), dim);
}

static bool are_equal(index_set a, index_set b) {
    return count_indices(a) == count_indices(b) && count_indices(indices_of_either(a, b)) == count_indices(a);
}

/* The elements of `old` that are in the box. */
static value *part_of(const pruner *p, const value *old, box wanted) {
    box held = box_of(p->kept, old);
    if (shape_count(box_sizes(held)) == 0 || shape_count(box_sizes(wanted)) == 0)
        return zeros(box_sizes(wanted), old->dtype);
    value *x = p->r.map[old->id];
    for (int dim = 0; dim < held.rank; dim++)
        x = are_equal(held.at[dim], wanted.at[dim]) ? x : refitted(x, dim, held.at[dim], wanted.at[dim]);
    return x;
}

static value *listed(index_set set) {
    values runs = no_values(set.count);
    for (int i = 0; i < set.count; i++)
        runs.at[i] = ir_add(ir_iota(SHAPE(set.at[i].end - set.at[i].start), 0, FG_I64), set.at[i].start);
    return ir_concat(runs, 0);
}

/* Costs are in the product's multiplications. Wider vectors speed those up and leave the routine as it is, so
 * it then costs more of them. The matrix must serve enough lines to be worth computing, and must be short,
 * since the error of a plain sum grows with its length. */
static bool pays_to_multiply(fourier_call call, shape sizes, int64_t outputs, const target *machine) {
    enum { ROUTINE_COST = 6, ROUTINE_VECTOR_BYTES = 32, FEWEST_LINES = 256, LONGEST = 1024 };
    int64_t inputs = sizes.at[call.dim];
    bool is_real = call.form == FOURIER_FROM_REAL || call.form == FOURIER_TO_REAL;
    double parts = is_real ? 1 : 2, length = (double)call.length;
    double routine =
        ROUTINE_COST * parts * length * log2(length) * machine->vector_bytes / ROUTINE_VECTOR_BYTES;
    return call.length <= LONGEST && sizes.rank + 2 <= MAX_RANK &&
           shape_count(sizes) / inputs >= FEWEST_LINES &&
           2 * parts * (double)inputs * (double)outputs <= routine;
}

static value *pruned_transform(const pruner *p, const node *n, box kept, const target *machine) {
    const value *x = n->operands.at[0], *made = n->results.at[0];
    fourier_call call = fourier_of(n);
    index_set inputs = box_of(p->kept, x).at[call.dim], outputs = kept.at[call.dim];
    box given = kept;
    given.at[call.dim] = inputs;
    bool is_cut =
        count_indices(inputs) < x->shape.at[call.dim] || count_indices(outputs) < made->shape.at[call.dim];
    if (count_indices(inputs) && is_cut &&
        pays_to_multiply(call, box_sizes(given), count_indices(outputs), machine)) {
        call.x = part_of(p, x, given);
        return fourier_by_matrix(call, listed(inputs), listed(outputs));
    }
    call.x = part_of(p, x, with_whole_lines(kept, n, x));
    return refitted(apply_fourier(call), call.dim, indices_between(0, made->shape.at[call.dim]), outputs);
}

static value *pruned(const pruner *p, const node *n, box kept, const target *machine) {
    if (shape_count(box_sizes(kept)) == 0)
        return zeros(box_sizes(kept), n->results.at[0]->dtype);
    if (role_of(n) == ROLE_TRANSFORM)
        return pruned_transform(p, n, kept, machine);
    values parts = no_values(count_read(n));
    int64_t next = 0;
    for (int i = 0; i < parts.count; i++)
        parts.at[i] = part_of(p, n->operands.at[i], demand_on(n, i, kept, &next));
    if (role_of(n) == ROLE_CONCAT)
        return ir_concat(parts, (int)get_int(n, "dim"));
    if (role_of(n) != ROLE_PLACE)
        return role_of(n) == ROLE_SUM ? ir_add(parts.at[0], parts.at[1]) : parts.at[0];
    shape starts = get_ints(n, "starts");
    for (int dim = 0; dim < starts.rank; dim++)
        starts.at[dim] = count_indices_below(kept.at[dim], starts.at[dim]);
    return shape_count(parts.at[1]->shape)
               ? ir_place(parts.at[0], parts.at[1], starts, shape_filled(starts.rank, 1))
               : parts.at[0];
}

/* `whole` maps the same values as the pruner, but to all of each. */
static void make_whole(const pruner *p, rewrite *whole, const value *x) {
    if (x && !whole->map[x->id])
        whole->map[x->id] = p->kept[x->id] ? part_of(p, x, whole_box(x->shape)) : p->r.map[x->id];
}

const trace *prune_spectra(const trace *source, const target *machine) {
    bool transforms = false;
    EACH (n, source->nodes)
        transforms |= node_is_fourier(*n);
    int count = transforms ? source->value_count : 0;
    pruner p = {.nonzero = NEW(box *, count), .needed = NEW(box *, count), .kept = NEW(box *, count)};
    if (!transforms || !find_boxes(&p, source))
        return source;
    p.r = rewrite_begin(source, source->keeps);
    rewrite whole = {source, NEW(value *, count)}; // a second map into the same new trace, for opaque readers
    EACH (each, source->nodes) {
        const node *n = *each;
        rewrite_enter(n);
        if (role_of(n) != ROLE_OPAQUE) {
            p.r.map[n->results.at[0]->id] = pruned(&p, n, *p.kept[n->results.at[0]->id], machine);
            continue;
        }
        EACH (x, n->operands)
            make_whole(&p, &whole, *x);
        rewrite_bind(&p.r, n, apply(n->op, rewrite_args(&whole, n)));
    }
    EACH (returned, source->results)
        make_whole(&p, &whole, returned->value);
    EACH (input, source->parameters)
        make_whole(&p, &whole, input->final);
    return eliminate_dead_code(rewrite_end(&whole));
}
