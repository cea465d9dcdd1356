/* Noting, resuming and seeding a trace's stream of random numbers. */
#include "support/cases.h"

TEST(a_resumed_stream_draws_the_same_numbers_again) {
    expect_case((program_case){"x: 'f32[8]'",
                               "rand_like(x)\nnote_stream(7)\na = rand_like(x)\nb = rand_like(x)\n"
                               "resume_stream(7)\nc = rand_like(x)\nd = rand_like(x)\n"
                               "return all(eq(a, c)), all(eq(b, d)), any(eq(a, b))",
                               "out0 = [True]; out1 = [True]; out2 = [False]"});
}

TEST(a_seeded_stream_is_that_of_a_first_call_with_the_seed) {
    fg_seed(5);
    const fg_safetensors *first_call = run_text("def f():\n    return rand([8])\n", (test_run){0});
    expect_close(
        run_text("def f():\n    rand([3])\n    seed_stream(5)\n    return rand([8])\n", (test_run){0}),
        first_call);
}

TEST(a_trace_that_draws_nothing_may_move_its_stream) {
    expect_case((program_case){
        "x: 'f32[1]'", "note_stream(0)\nseed_stream(1)\nresume_stream(0)\nreturn x * 0", "out0 = [0]"});
}

TEST(a_position_must_be_noted_before_it_is_resumed) {
    expect_refusal("def f():\n    resume_stream(3)\n    return rand([1])\n", (test_run){0}, FG_ERROR_ARGUMENT,
                   ":2:|resume_stream|noted as 3");
}
