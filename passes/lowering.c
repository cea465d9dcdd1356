/* The back half of the pipeline, on one screen. The headers of the passes say what each requires and
 * leaves. */
#include "passes/lowering.h"

#include "passes/distributed/passes.h"
#include "passes/kernels/ir/print.h"
#include "passes/kernels/passes.h"
#include "passes/kernels/verify/verify.h"
#include "passes/loops/passes.h"
#include "passes/loops/pieces.h"
#include "passes/memory/passes.h"
#include "passes/optimize/optimize.h"
#include "passes/sizes/passes.h"
#include "trace/survivors.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Takes a trace that is simplified, and whose collectives are in buckets. Of all that has been allocated
 * since `mark`, only the result is left. */
static const trace *optimize(arena mark, const trace *t, const target *machine) {
    t = shorten_convolutions(t, machine);
    t = update_only_rows(t, machine);
    t = sort_scatters(t, machine);
    t = trace_surviving(mark, skip_zero_rows(t, machine));
    t = trace_surviving(mark, shape_products(t));
    t = trace_surviving(mark, split_reductions(t));
    t = simplify(t);
    t = share_checks(t);
    return trace_surviving(mark, decode_for_each_reader(t, machine));
}

/* Runs a pass, and then shows the plan `p` to the `watcher`. */
#define RUN(pass, subject) (pass(subject), watcher.see(watcher.context, #pass, p))

static const plan *make_plan(const trace *simplified, const target *machine, piece_role role,
                             pass_watcher watcher) {
    plan *p = NEW(plan, 1);
    p->program = lower_to_nests(simplified, machine);
    p->program->role = role;
    watcher.see(watcher.context, "lower_to_nests", p);

    RUN(read_words_in_place, p->program);
    RUN(attach_decodings, p->program);
    RUN(merge_nests, p->program);
    RUN(drop_unread_stores, p->program);
    RUN(sink_gradients, p->program);
    RUN(join_short_loops, p->program);
    RUN(transpose_record_reads, p->program);
    RUN(copy_strided_reads, p->program);
    RUN(unroll_doublings, p->program);
    RUN(pack_reused_operands, p->program);
    RUN(elide_copies, p->program);

    RUN(choose_threading, p->program);
    RUN(fuse_kernels, p);

    RUN(pad_rows, p);
    RUN(unroll_tiny_nests, p);
    RUN(block_kernels, p);
    RUN(plan_prefetching, p);
    RUN(plan_memory, p);
    RUN(choose_functions, p);
    RUN(write_schedule, p);
    return p;
}

typedef struct piece_settings {
    const target *machine;
    pass_watcher watcher;
} piece_settings;

static const plan *plan_piece(const trace *piece, piece_role role, const void *context) {
    const piece_settings *how = context;
    arena mark = arena_mark();
    return make_plan(optimize(mark, simplify(piece), how->machine), how->machine, role, how->watcher);
}

static lowering lower_with_loops(arena mark, const trace *decomposed, const target *machine,
                                 pass_watcher watcher) {
    // All ranks must fill the same buckets, so that comes before any choice that depends on the machine.
    const trace *bucketed = bucket_collectives(defer_checks(repeat_for_backward(decomposed)));
    const trace *simplified = trace_surviving(mark, optimize_loops(bucketed, machine));
    cut_program cut = cut_at_loops(simplified, machine, plan_piece, &(piece_settings){machine, watcher});
    return (lowering){simplified, join_pieces(cut, machine), cut.sections};
}

const trace *decompose_for_lowering(const trace *functional, const target *machine) {
    arena mark = arena_mark();
    if (trace_has_names(functional))
        functional = pad_to_bounds(functional);
    const trace *pruned = trace_has_loops(functional) ? prune_loops(functional) : functional;
    return trace_copy(trace_surviving(mark, prune_spectra(eliminate_dead_code(pruned), machine)),
                      KEEP_PRIMITIVES);
}

lowering lower_watched(const trace *functional, const target *machine, pass_watcher watcher) {
    arena mark = arena_mark();
    const trace *decomposed = trace_surviving(mark, decompose_for_lowering(functional, machine));
    if (trace_has_loops(decomposed)) // a decomposition may have added one
        return lower_with_loops(mark, decomposed, machine, watcher);
    const trace *simplified =
        optimize(mark, bucket_collectives(simplify(repeat_for_backward(decomposed))), machine);
    return (lowering){simplified, make_plan(simplified, machine, (piece_role){0}, watcher)};
}

static void print_and_verify_if_asked(void *context, const char *pass, plan *so_far) {
    const char *printed = getenv("FULGURITE_PRINT_AFTER");
    if (printed && (strcmp(printed, pass) == 0 || strcmp(printed, "all") == 0))
        (void)fprintf(stderr, "# after %s\n%s", pass, print_plan(so_far));
    if (getenv("FULGURITE_VERIFY"))
        verify_plan(so_far, pass);
}

lowering lower(const trace *functional, const target *machine) {
    return lower_watched(functional, machine, (pass_watcher){print_and_verify_if_asked});
}
