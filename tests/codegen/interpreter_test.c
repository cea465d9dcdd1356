/* The interpreter's side of the contract with its caller. The tests of the ops check what it computes. */
#include "codegen/interpreter.h"
#include "runtime/memory.h"
#include "support/program.h"
#include "trace/build.h"

/* x is column-major. It returns x + 1 row-major and x column-major, doubles x, and ensures that x < 10. */
static const trace *double_in_place(void) {
    trace *built = trace_begin("double", KEEP_PRIMITIVES);
    parameter *x = trace_parameter("x", FG_F32, SHAPE(2, 2));
    x->strides = SHAPE(1, 2);
    x->final = ir_mul(x->value, 2.0);
    trace_return(ir_add(x->value, 1.0));
    trace_return(x->value);
    built->results.at[1].strides = SHAPE(1, 2);
    current_origin = (origin){{"model.c", 7}, "check"};
    ir_ensure(ir_lt(x->value, 10.0), FG_ERROR_CHECK, "x is 100% too large");
    return built;
}

static void run_twice(void *context) {
    const trace *program = double_in_place();
    float x[] = {1, 2, 3, 8}, next[4], old[4];
    ck_assert_int_eq(interpret(program, (void *[]){x, next, old}), FG_OK);
    ck_assert_mem_eq(next, ((float[]){2, 4, 3, 9}), sizeof x);
    ck_assert_mem_eq(old, ((float[]){1, 2, 3, 8}), sizeof x);
    ck_assert_mem_eq(x, ((float[]){2, 4, 6, 16}), sizeof x);

    ck_assert_int_eq(interpret(program, (void *[]){x, next, old}), FG_ERROR_CHECK);
    ck_assert_str_eq(fg_last_error(), "model.c:7: check: x is 100% too large");
    ck_assert_mem_eq(x, ((float[]){2, 4, 6, 16}), sizeof x);
}

TEST(parameters_are_written_last_and_only_if_the_checks_hold) {
    with_test_arena(run_twice, NULL);
}

static void starve(void *context) {
    const trace *program = double_in_place();
    float x[] = {1, 2, 3, 4}, next[4], old[4];
    int failures = 0;
    for (fg_status status = FG_ERROR_MEMORY; status != FG_OK; failures++) {
        ck_assert(status == FG_ERROR_MEMORY && x[0] == 1);
        memory_fail_at(memory_allocation_count() + failures);
        status = interpret(program, (void *[]){x, next, old});
    }
    memory_fail_at(-1);
    ck_assert(failures > 5 && x[0] == 2);
}

TEST(each_allocation_may_fail) {
    with_test_arena(starve, NULL);
}

static void sum_with_cancellation(void *context) {
    trace *program = trace_begin("sum", KEEP_PRIMITIVES);
    trace_return(ir_reduce(PRIM_REDUCE_SUM, trace_parameter("x", FG_F32, SHAPE(3))->value, SHAPE(0)));
    float x[] = {1e9F, 1, -1e9F}, sum = 0;
    ck_assert_int_eq(interpret(program, (void *[]){x, &sum}), FG_OK);
    ck_assert_float_eq(sum, 1);
}

TEST(sums_are_kept_wider_than_their_dtype) {
    with_test_arena(sum_with_cancellation, NULL);
}
