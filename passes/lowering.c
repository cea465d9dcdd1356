/* The back half of the pipeline, on one screen. */
#include "passes/lowering.h"

#include "passes/distributed/passes.h"
#include "passes/optimize/optimize.h"

lowering lower(const trace *functional, const target *machine) {
    lowering l = {.decomposed = trace_copy(eliminate_dead_code(functional), KEEP_PRIMITIVES)};
    const trace *shaped = split_reductions(shape_products(bucket_collectives(simplify(l.decomposed))));
    l.simplified = decode_for_each_reader(share_checks(simplify(shaped)), machine);

    loop_program *program = lower_to_nests(l.simplified, machine);
    bind_expansions(program);
    merge_nests(program);
    sink_gradients(program);
    straighten_gathers(program);
    share_packed_operands(program);
    elide_copies(program);
    kernel_list kernels = fuse_kernels(program);
    pad_rows(program, &kernels);
    l.plan = make_plan(program, kernels);
    return l;
}
