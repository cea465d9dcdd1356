/* The passes from a simplified trace to a schedule, in the order in which passes/lowering.c runs them. Each
 * stage has a folder:
 *
 *     lower/     from the trace to loop nests
 *     rewrite/   from nests to better nests
 *     fuse/      from nests to kernels, which are cut into tiles
 *     plan/      from kernels to memory, functions and a schedule
 *
 * They stand on ir/, which defines what they work on, and tuning/, which fits one nest to the machine.
 *
 * Every pass requires and leaves a program that verify/ accepts: no access leaves its buffer, each read sees
 * the version that it was made for, checks come before any parameter is written, and the tasks of a wave do
 * not race. What is said below is in addition to that. */
#pragma once

#include "passes/kernels/ir/plan.h"

/* lower/ */

/* Makes nests for each value that is worth storing; the others are computed inside the nests that read them.
 * Requires: a simplified trace of primitives with no dead code, whose contractions are on floats.
 * Leaves: nests with one store each, or products, or routines. The only ones that write parameters are
 * copies, at the very end. Limits stand for the trace's markers, and for the masks on its sums. */
loop_program *lower_to_nests(const trace *simplified, const target *machine);

/* rewrite/ */

/* Drops the nests that only put a parameter's bytes together as words.
 * Requires: nests with one store each.
 * Leaves: a second buffer, of i32, for each such parameter. Nothing writes either. */
void read_words_in_place(loop_program *program);

/* Keeps a large quantized or 16-bit operand of a product from ever being stored at full size.
 * Requires: nests with one store each.
 * Leaves: the nests that decode it just before the product, marked FUSE_WITH_NEXT_ALWAYS. No later pass puts
 * anything between them. */
void attach_decodings(loop_program *program);

/* Joins nests that walk the same space, within the same limits, and share data, so that values pass in
 * registers. Requires: the marks of attach_decodings, whose nests it leaves alone. Leaves: nests with several
 * stores, some of which nothing may read any more. */
void merge_nests(loop_program *program);

/* Leaves: no store to a shared buffer that nothing reads, and no nest without a store. */
void drop_unread_stores(loop_program *program);

/* Moves the nests that make a gradient down to the optimizer's update, so that it need never be stored whole.
 * Requires: merged nests, so that the update is the gradient's only reader; and no parameter written in
 * place, so that what the moved nests read is still there.
 * Leaves: those nests marked FUSE_WITH_NEXT_IF_IT_PAYS. */
void sink_gradients(loop_program *program);

/* Copies what keeps a short last loop apart from those before it.
 * Requires: merged nests, which then share each copy.
 * Leaves: the copies just before their reader, whose last loops are then one. */
void join_short_loops(loop_program *program);

/* Transposes the records whose fields a nest would each gather lane by lane.
 * Requires: merged nests, since only then does one nest read all the fields.
 * Leaves: each copy just before its reader, marked FUSE_WITH_NEXT_IF_IT_PAYS. */
void transpose_record_reads(loop_program *program);

/* Copies what a nest would gather lane by lane to where it can be loaded as a vector.
 * Requires: merged nests, since the choice of a nest's vector loop depends on all its body.
 * Leaves: each copy just before its reader. */
void copy_strided_reads(loop_program *program);

/* Leaves: two stores in place of one, in each copy that stores every element twice in a row. */
void unroll_doublings(loop_program *program);

/* Packs once an operand that products would otherwise each pack for themselves.
 * Requires: no parameter written in place, so that the operand is the same for all of them.
 * Leaves: the copy just before its first reader, marked FUSE_NEVER. */
void pack_reused_operands(loop_program *program);

/* Removes the copy of a whole buffer wherever its source and destination can be one, so that updates happen
 * in place.
 * Requires: every read in its final place. No later pass may move or repeat one, except as fusion does, which
 * honours the order of writes.
 * Leaves: parameters written by any nest, though only after all that precedes updates; joined buffers marked
 * `written_twice`. */
void elide_copies(loop_program *program);

/* fuse/ */

/* Leaves: `one_thread` set if the program is too small for threads to pay, and then a machine of one core. */
void choose_threading(loop_program *program);

/* Groups nests into kernels, and chooses each kernel's tiles and wave.
 * Requires: choose_threading; loops not yet coalesced, since each offers an axis to cut along.
 * Leaves: `kernels`, which take over from the program's list of nests. A buffer that only one kernel touches
 * is usually scratch now, and the size of one tile. */
void fuse_kernels(plan *p);

/* plan/ */

/* Spaces out the rows of the buffers that products walk down, so that they need no packing.
 * Requires: `kernels`, since fusion can reason only about dense buffers.
 * Leaves: larger buffers, and tiled nests that address them so. The untiled nests keep the old addresses. */
void pad_rows(plan *p);

/* In a piece of a machine loop, chooses the nests that are written out in line, and the buffers that stay in
 * registers.
 * Requires: the final strides, from pad_rows.
 * Leaves: `is_unrolled` on those nests, none of which is a product any more; `in_registers` on those buffers.
 */
void unroll_tiny_nests(plan *p);

/* Makes the steps of each kernel. A product becomes loops over blocks that fit the caches, around calls that
 * pack a block or multiply by one.
 * Requires: the final strides, from pad_rows.
 * Leaves: `jobs`, and scratch buffers for packed blocks. The loops of a product's call are, after the
 * schedule's: one or more over rows, one or more of the sum, and one over columns. */
void block_kernels(plan *p);

/* Finds the memory that each call will probably miss in its cache, for the products of its job to fetch.
 * Requires: `jobs`.
 * Leaves: the steps' `regions`, and `prefetches` set on those products. */
void plan_prefetching(plan *p);

/* Places every buffer that is not an argument. Buffers that are never live together overlap.
 * Requires: `jobs`, and every shared and scratch buffer at its final size.
 * Leaves: the buffers' offsets; the schedule's sizes, and the wave after which it reads the checks. */
void plan_memory(plan *p);

/* Finds the calls that can share their code, and tunes each different one.
 * Requires: plan_prefetching, which changes a product's code; plan_memory, after whose literals it adds more.
 * Leaves: `functions`, with every decision that code generation needs; each call's `function`. */
void choose_functions(plan *p);

/* Requires: all of the above.
 * Leaves: the schedule's tables. It decides only which waves have enough work for several threads. */
void write_schedule(plan *p);
