/* In a machine loop, a tiny nest is not worth a call, nor its data a trip through memory. This chooses the
 * nests whose code is written out in line, step by step, and then the buffers that can stay in registers,
 * which are those that only such nests touch. */
#include "passes/kernels/tuning/unrolling.h"
#include "passes/kernels/ir/limits.h"
#include "passes/kernels/passes.h"

#include <math.h>

/* In instructions. LLVM takes some tens of microseconds for each, and cannot share them between nests. */
enum { LONGEST_NEST = 160, LONGEST_PIECE = 1600 };

enum { MOST_STEPS = 1024 }; /* a nest with more is too long, whatever its body */

/* A product is the sum of a multiplication, which is how an unrolled nest has it. */
static nest *as_loops(const nest *tiled) {
    nest *n = nest_copy(tiled);
    if (n->form == FORM_PRODUCT) {
        const access *old = tiled->accesses.at;
        fg_dtype dtype = old[ACCESS_C].buffer->dtype;
        n->form = FORM_LOOPS;
        n->accesses.count = 0;
        int a = nest_add_load(n, dtype, &old[ACCESS_A], NONE),
            b = nest_add_load(n, dtype, &old[ACCESS_B], NONE);
        nest_add_store(n, PRIM_REDUCE_SUM, old[ACCESS_C], NONE,
                       nest_add_apply(n, PRIM_MUL, dtype, a, b, NONE));
        nest_copy_limits(n, tiled);
    }
    nest_coalesce(n, TILE_LOOPS);
    return n;
}

/* Infinite for a nest that cannot be unrolled. */
static double unrolled_length(const kernel *k, const nest *n, const target *machine) {
    bool has_pairs = n->form == FORM_PRODUCT && n->accesses.at[ACCESS_A].buffer->dtype == FG_I32;
    if (kernel_tasks(k) > 1 || n->form == FORM_ROUTINE || has_pairs ||
        count_steps(n, nest_extents(n).at) > MOST_STEPS)
        return INFINITY;
    return count_unrolled_instructions(nest_tail(as_loops(n), TILE_LOOPS), machine);
}

typedef VECTOR(double) length_list;

/* The longest that one nest may be, so that the piece is not too long. */
static double choose_limit(length_list lengths) {
    for (int limit = LONGEST_NEST;; limit = limit * 3 / 4) {
        double total = 0;
        EACH (length, lengths)
            total += *length <= limit ? *length : 0;
        if (total <= LONGEST_PIECE)
            return limit;
    }
}

/* A matrix of 6 by 6 that was stored as 6 vectors would take shuffles to load as 36 elements in a row. So a
 * loop across the ends of such rows is split at them. `row_lengths` is by buffer, and 0 if it is not known.
 */
static void follow_rows(nest *n, int64_t *row_lengths, const target *machine) {
    EACH (a, n->accesses) {
        int l = a->buffer && !a->writes ? contiguous_loop(n, a) : NONE;
        int64_t row = l == NONE ? 0 : row_lengths[a->buffer->id];
        bool fills_vectors = (row & (row - 1)) == 0;
        if (!fills_vectors && n->loops[l].extent > row && n->loops[l].extent % row == 0 &&
            n->loop_count < MAX_LOOPS)
            nest_split_loop(n, l, row);
    }
    const nest *inner = nest_tail(n, TILE_LOOPS);
    int l = choose_unrolled_vectors(inner, machine).loop;
    EACH (a, inner->accesses)
        if (a->writes && l != NONE && a->at.stride[l] == 1)
            row_lengths[a->buffer->id] = inner->loops[l].extent;
}

static void choose_registers(const plan *p) {
    const loop_program *program = p->program;
    EACH (b, program->buffers) {
        bool is_carry = (*b)->kind == BUFFER_PARAMETER && (*b)->argument < program->role.carry_count;
        (*b)->in_registers = (is_carry || (*b)->kind == BUFFER_SHARED || (*b)->kind == BUFFER_SCRATCH) &&
                             (*b)->count <= MOST_STEPS;
    }
    EACH (k, p->kernels)
        EACH (n, k->nests)
            EACH (a, (*n)->accesses)
                if (a->buffer && (!(*n)->is_unrolled || a->index_limit || a->is_count))
                    a->buffer->in_registers = false;
}

void unroll_tiny_nests(plan *p) {
    const target *machine = p->program->machine;
    if (p->program->role.place != PLACE_IN_MACHINE_LOOP)
        return;
    length_list lengths = {0};
    EACH (k, p->kernels)
        EACH (n, k->nests)
            PUSH(lengths, unrolled_length(k, *n, machine));

    double limit = choose_limit(lengths);
    const double *length = lengths.at;
    int64_t *row_lengths = NEW(int64_t, p->program->buffers.count);
    EACH (k, p->kernels) {
        EACH (n, k->nests) {
            if (*length++ > limit)
                continue;
            *n = as_loops(*n);
            (*n)->is_unrolled = true;
            follow_rows(*n, row_lengths, machine);
        }
    }
    choose_registers(p);
}
