/* The verifier of the loop IR. Every other test shows that it accepts right plans. These plant a fault after
 * one pass, and show that it is caught there. */
#include "codegen/llvm/object.h"
#include "passes/kernels/verify/elements.h"
#include "passes/kernels/verify/verify.h"
#include "passes/lowering.h"
#include "passes/program.h"
#include "runtime/random.h"
#include "support/program.h"

#include <string.h>

static const char LAYERS[] =
    "def f(x: 'f32[512, 256]', w: 'f32[256, 256]'):\n  return sum(tanh(x @ w) @ w, 1)";
static const char CHAIN[] =
    "def f(x: 'f32[512, 512]'):\n  y = exp(x @ t(x))\n  return flip(flip(y, [0, 1]) @ x, [0, 1]) @ y";
static const char SCALE[] = "def f(x: 'f32[1024, 1024]'):\n  return mul_(x, 2)";
static const char OLD_AND_NEW[] = "def f(x: 'f32[64, 64]'):\n  y = x @ x\n  mul_(x, 2)\n  return y";
static const char TWO_RESULTS[] =
    "def f(x: 'f32[4096, 64]', w: 'f32[64, 64]'):\n  y = x @ w\n  return y, exp(y)";
static const char LOOK_UP[] =
    "def f(i: 'i64[8]', w: 'f32[100, 16]', v: 'f32[4]'):\n  y = embedding(i, w)\n  mul_(v, 2)\n  return y";
static const char GRADIENT[] =
    "def f(i: 'i64[8]', w: 'f32[100, 16] requires_grad'):\n  return grad(sum(sin(embedding(i, w))), [w])";

static const char MASKED_SUM[] =
    "def f(x: 'f32[64, 64]', n: 'i64[]'):\n  return sum(prefix_of(x, 1, n, 0), 1)";

static nest *first_nest(const plan *p) {
    return p->kernels.count ? p->kernels.at[0].nests.at[0] : p->program->nests.at[0];
}

static nest **last_nest(const plan *p) {
    return &p->program->nests.at[p->program->nests.count - 1];
}

static access *output_of(nest *n) {
    return &n->accesses.at[nest_output(n) - n->accesses.at];
}

static void swap_nests(nest **a, nest **b) {
    nest *swapped = *a;
    *a = *b;
    *b = swapped;
}

static void read_one_too_far(plan *p) {
    first_nest(p)->accesses.at[0].at.offset++;
}

static void allow_one_index_too_many(plan *p) {
    EACH (n, p->program->nests)
        EACH (a, (*n)->accesses)
            a->index_limit += a->index_limit > 0;
}

static void use_a_later_instruction(plan *p) {
    EACH (instr, first_nest(p)->body)
        if (instr->opcode == OPCODE_APPLY)
            instr->in[0] = first_nest(p)->body.count - 1;
}

static void read_before_the_write(plan *p) {
    swap_nests(&p->program->nests.at[0], &p->program->nests.at[1]);
}

static void update_first(plan *p) {
    for (nest **n = last_nest(p); n > p->program->nests.at; n--)
        swap_nests(n - 1, n);
}

static void update_in_place_from_a_flipped_read(plan *p) {
    access *read = &first_nest(p)->accesses.at[0];
    read->at.offset += (first_nest(p)->loops[0].extent - 1) * read->at.stride[0];
    read->at.stride[0] *= -1;
}

static void forget_a_result(plan *p) {
    p->program->nests.count--;
}

static void forget_the_zeros_under_a_scatter(plan *p) {
    last_nest(p)[-1] = last_nest(p)[0];
    p->program->nests.count--;
}

static void forget_that_a_buffer_is_written_twice(plan *p) {
    output_of(*last_nest(p))->buffer->written_twice = false;
}

static void forget_that_a_loop_is_serial(plan *p) {
    nest *sum = *last_nest(p);
    sum->loops[sum->loop_count - 1].serial = false;
}

static void take_a_mask_for_a_hint(plan *p) {
    EACH (a, first_nest(p)->accesses)
        a->is_exact = false;
}

static void forget_a_count(plan *p) {
    first_nest(p)->accesses.count--;
}

static void drop_a_barrier(plan *p) {
    p->kernels.at[1].wave = p->kernels.at[0].wave;
}

static void let_tiles_overlap(plan *p) {
    access *written = output_of(first_nest(p));
    for (int l = 0; l < TILE_LOOPS; l++)
        written->at.stride[l] -= written->at.stride[l] > 0;
}

/* The reader takes its tiles in the opposite order, so each task needs what another writes. */
static void read_another_tasks_tile(plan *p) {
    nest *reader = p->kernels.at[0].nests.at[1];
    access *read = &reader->accesses.at[0];
    for (int l = 0; l < TILE_LOOPS; l++) {
        read->at.offset += (reader->loops[l].extent - 1) * read->at.stride[l];
        read->at.stride[l] *= -1;
    }
}

static void share_scratch_between_tasks(plan *p) {
    EACH (b, p->program->buffers)
        if ((*b)->kind == BUFFER_SCRATCH)
            (*b)->kind = BUFFER_SHARED;
}

static void repeat_a_loop_once_too_often(plan *p) {
    EACH (j, p->jobs)
        EACH (s, j->steps)
            s->repeat += !s->call;
}

static void place_all_at_zero(plan *p, buffer_kind kind) {
    EACH (b, p->program->buffers)
        if ((*b)->kind == kind && (*b)->offset > 0)
            (*b)->offset = 0;
}

static void overlap_shared_buffers(plan *p) {
    place_all_at_zero(p, BUFFER_SHARED);
}

static void overlap_scratch_buffers(plan *p) {
    place_all_at_zero(p, BUFFER_SCRATCH);
}

static void shorten_the_workspace(plan *p) {
    p->schedule.shared_bytes--;
}

static void read_the_checks_too_late(plan *p) {
    p->schedule.checked_wave++;
}

typedef struct fault {
    const char *program, *pass;
    void (*plant)(plan *p);
    const char *complaint;
} fault;

static const fault faults[] = {
    {LAYERS, "lower_to_nests", read_one_too_far, "out of bounds"},
    {LOOK_UP, "merge_nests", allow_one_index_too_many, "out of bounds"},
    {SCALE, "merge_nests", use_a_later_instruction, "not computed before it"},
    {LAYERS, "sink_gradients", read_before_the_write, "nothing has written yet"},
    {LAYERS, "drop_unread_stores", forget_a_result, "not written in full"},
    {LAYERS, "merge_nests", forget_that_a_loop_is_serial, "at several steps"},
    {MASKED_SUM, "merge_nests", take_a_mask_for_a_hint, "at the wrong step"},
    {MASKED_SUM, "lower_to_nests", forget_a_count, "no count"},
    {GRADIENT, "elide_copies", forget_the_zeros_under_a_scatter, "nothing has written yet"},
    {GRADIENT, "elide_copies", forget_that_a_buffer_is_written_twice, "written twice"},
    {OLD_AND_NEW, "elide_copies", update_first, "dependence is broken"},
    {SCALE, "elide_copies", update_in_place_from_a_flipped_read, "that its other steps use"},
    {LOOK_UP, "elide_copies", update_first, "checks go on"},
    {CHAIN, "fuse_kernels", drop_a_barrier, "tasks race"},
    {CHAIN, "fuse_kernels", share_scratch_between_tasks, "race"},
    {SCALE, "fuse_kernels", let_tiles_overlap, "race"},
    {TWO_RESULTS, "fuse_kernels", read_another_tasks_tile, "tasks race"},
    {CHAIN, "block_kernels", repeat_a_loop_once_too_often, "out of bounds"},
    {CHAIN, "plan_memory", overlap_shared_buffers, "overlap in memory"},
    {CHAIN, "plan_memory", overlap_scratch_buffers, "overlap in memory"},
    {CHAIN, "plan_memory", shorten_the_workspace, "outside its"},
    {LOOK_UP, "plan_memory", read_the_checks_too_late, "checks are read after"},
};

static const int core_counts[] = {2, 64};

typedef struct attempt {
    const fault *fault;
    const trace *functional;
    target machine;
} attempt;

static void plant_and_verify(void *context, const char *pass, plan *so_far) {
    const fault *planted = ((attempt *)context)->fault;
    verify_plan(so_far, "a pass that is right");
    if (strcmp(pass, planted->pass) != 0)
        return;
    planted->plant(so_far);
    verify_plan(so_far, pass);
    ck_abort_msg("the fault was not caught");
}

static void lower_with_fault(void *context) {
    attempt *a = context;
    lower_watched(a->functional, &a->machine, (pass_watcher){plant_and_verify, a});
}

static void check_fault(void *context) {
    int round = *(int *)context;
    attempt a = {&faults[round / LENGTH(core_counts)],
                 .machine = *library_target("x86_64-linux-gnu", "x86-64-v3")};
    a.machine.cores = core_counts[round % LENGTH(core_counts)];
    a.functional = program_new(parse_text(a.fault->program))->forward;
    arena memory = {0};
    fg_status status = protect_trace(&memory, lower_with_fault, &a);
    arena_free(&memory);
    ck_assert_int_eq(status, FG_ERROR_INTERNAL);
    expect_fragments(fg_last_error(),
                     format("invalid plan after %s: |%s", a.fault->pass, a.fault->complaint));
}

TEST_LOOP(a_planted_fault_is_caught_after_its_pass, LENGTH(faults) * LENGTH(core_counts)) {
    with_test_arena(check_fault, &_i);
}

/* The search for common elements, against counting them out. */

enum { SMALL_TERMS = 3, SHARED_LOOP = 0 };

static int64_t draw(uint64_t *counter, int64_t least, int64_t most) {
    return least + (int64_t)(random_bits(1, ++*counter) % (uint64_t)(most - least + 1));
}

static element_set draw_set(uint64_t *counter, int64_t shared_extent) {
    element_set s = {draw(counter, 0, 20)};
    for (int t = 0; t < TERM_COUNT; t++) {
        s.strides[t] = t < SMALL_TERMS ? draw(counter, -6, 24) : 0;
        s.extents[t] = t == SHARED_LOOP ? shared_extent : t < SMALL_TERMS ? draw(counter, 1, 3) : 1;
    }
    return s;
}

static int64_t count_points(const element_set *s) {
    return s->extents[0] * s->extents[1] * s->extents[2];
}

static int64_t element_at(const element_set *s, int64_t point) {
    int64_t found = s->offset;
    for (int t = 0; t < SMALL_TERMS; point /= s->extents[t++])
        found += point % s->extents[t] * s->strides[t];
    return found;
}

TEST(the_search_finds_a_common_element_exactly_when_there_is_one) {
    uint64_t counter = 0;
    int wrong = 0, outcomes[3] = {0}; // apart, meeting only at one step, meeting across steps
    for (int round = 0; round < 20000; round++) {
        int64_t steps = draw(&counter, 1, 5);
        element_set a = draw_set(&counter, steps), b = draw_set(&counter, steps);
        b.strides[SHARED_LOOP] = round % 2 ? a.strides[SHARED_LOOP] : b.strides[SHARED_LOOP];
        bool meet = false, meet_across = false, has_offset = false;
        for (int64_t i = 0; i < count_points(&a); i++) {
            has_offset |= element_at(&a, i) == b.offset;
            for (int64_t j = 0; j < count_points(&b); j++) {
                meet |= element_at(&a, i) == element_at(&b, j);
                meet_across |= element_at(&a, i) == element_at(&b, j) && i % steps != j % steps;
            }
        }
        wrong += sets_meet(&a, &b) != meet || sets_meet_across(&a, &b, SHARED_LOOP) != meet_across ||
                 set_lacks_element(&a, b.offset) == has_offset;
        outcomes[meet + meet_across]++;
    }
    ck_assert_int_eq(wrong, 0);
    for (int i = 0; i < LENGTH(outcomes); i++)
        ck_assert_int_gt(outcomes[i], 1000);
}
