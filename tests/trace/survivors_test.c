/* Freeing what lies between a mark and a fence, while a trace lives on. */
#include "support/program.h"

#include "trace/print.h"
#include "trace/survivors.h"

#include <string.h>

static const char *const nested = "def f(x: \"f32[4, 3]\", h: \"f32[3]\"):\n"
                                  "    def step(h, row):\n"
                                  "        return tanh(h + row), h\n"
                                  "    last, all = scan(step, [h], [x])\n"
                                  "    check(lt(sum(last), 9), \"too large\")\n"
                                  "    return cat([all, tensor([[1.0, 2.0, 3.0]])]), last\n";

static void check_survival(void *context) {
    const trace *original = parse_text(nested);
    const char *expected = print_trace(original, NULL);
    arena mark = arena_mark();
    trace *copy = trace_copy(original, KEEP_ALL);
    for (int i = 0; i < 3; i++) {
        copy = trace_surviving(mark, copy);
        memset(NEW(char, 1 << 20), 0xff, 1 << 20); // it may take the place of what was freed
    }
    trace_verify(copy);
    ck_assert_str_eq(print_trace(copy, NULL), expected);
}

TEST(a_trace_survives_the_freeing_of_its_earlier_copies) {
    with_test_arena(check_survival, NULL);
}

static void check_both_sides(void *context) {
    const char *before = format("before");
    arena mark = arena_mark();
    for (int i = 0; i < 100; i++)
        NEW(char, 10000);
    arena fence = arena_fence();
    const char *after = format("after");
    arena_free_between(mark, fence);
    ck_assert_str_eq(before, "before");
    ck_assert_str_eq(after, "after");
    arena_rewind(mark);
    ck_assert_ptr_eq(arena_mark().newest, mark.newest);
}

TEST(what_lies_outside_a_mark_and_a_fence_stays) {
    with_test_arena(check_both_sides, NULL);
}
