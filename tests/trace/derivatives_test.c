/* Walks the table of primitives. Each has a sample whose derivatives must match finite differences, in both
 * modes, batched, and to the second order; or it says here why it has none. */
#include "support/program.h"

#include "frontend/language/runner.h"
#include "frontend/language/source.h"
#include "trace/ops/rules.h"

#include <string.h>

static const char NO_FLOAT_RESULT[] = "", NO_FLOAT_OPERAND[] = "", SEEN_ONLY_BY_PASSES[] = "";

/* Only composites call routines or decode, and have the rules for them. */
static const char OPERANDS_ARE_DATA[] = "";

static const char *const samples[PRIM_COUNT] = {
    [PRIM_EXP] = "exp(x)",
    [PRIM_EXPM1] = "expm1(x)",
    [PRIM_LOG] = "log(positive)",
    [PRIM_LOG1P] = "log1p(positive)",
    [PRIM_SQRT] = "sqrt(positive)",
    [PRIM_SIN] = "sin(x)",
    [PRIM_COS] = "cos(x)",
    [PRIM_TAN] = "tan(x * 0.5)",
    [PRIM_TANH] = "tanh(x)",
    [PRIM_ERF] = "erf(x)",
    [PRIM_ERFC] = "erfc(x)",
    [PRIM_LGAMMA] = "lgamma(positive), lgamma(positive * 0.25 - 2)",
    [PRIM_FLOOR] = "round_down(x) * x",
    [PRIM_ROUND] = "round_to_even(x) * x",
    [PRIM_DIV] = "x / positive",
    [PRIM_ATAN2] = "atan2(x, y)",
    [PRIM_FMA] = "fma(x, y, positive)",
    [PRIM_NEG] = "neg(x)",
    [PRIM_ABS] = "abs(x)",
    [PRIM_ADD] = "x + y",
    [PRIM_SUB] = "x - y",
    [PRIM_MUL] = "x * y",
    [PRIM_POW] = "pow(positive, x)",
    [PRIM_FMOD] = "division_rest(x * 3, positive)",
    [PRIM_MAXIMUM] = "maximum(x, y)",
    [PRIM_MINIMUM] = "minimum(x, y)",
    [PRIM_EQ] = NO_FLOAT_RESULT,
    [PRIM_NE] = NO_FLOAT_RESULT,
    [PRIM_LT] = NO_FLOAT_RESULT,
    [PRIM_LE] = NO_FLOAT_RESULT,
    [PRIM_WHERE] = "where(lt(x, 0), x, y)",
    [PRIM_CONVERT] = "convert(x, f64)",
    [PRIM_REINTERPRET] = NO_FLOAT_RESULT, /* or else no float operand */
    [PRIM_DECODE_E4M3] = OPERANDS_ARE_DATA,
    [PRIM_DECODE_E5M2] = OPERANDS_ARE_DATA,
    [PRIM_DECODE_E2M1] = OPERANDS_ARE_DATA,
    [PRIM_BIT_AND] = NO_FLOAT_RESULT,
    [PRIM_BIT_OR] = NO_FLOAT_RESULT,
    [PRIM_BIT_XOR] = NO_FLOAT_RESULT,
    [PRIM_SHIFT_LEFT] = NO_FLOAT_RESULT,
    [PRIM_SHIFT_RIGHT] = NO_FLOAT_RESULT,
    [PRIM_QUOTIENT] = NO_FLOAT_RESULT,
    [PRIM_RANDOM_BITS] = NO_FLOAT_RESULT,
    [PRIM_CONSTANT] = NO_FLOAT_OPERAND,
    [PRIM_SIZE] = "",
    [PRIM_IOTA] = NO_FLOAT_OPERAND,
    [PRIM_LITERAL] = NO_FLOAT_OPERAND,
    [PRIM_RESHAPE] = "reshape_to(x, [3, 1, 2])",
    [PRIM_PERMUTE] = "permute_dims(reshape(x, 2, 1, 3), [2, 0, 1])",
    [PRIM_BROADCAST] = "broadcast(reshape(x, 2, 1, 3), [2, 2, 3])",
    [PRIM_SLICE] = "strided_slice(x, [1, 0], [1, 2], [1, 2]), strided_slice(y, [1, 2], [2, 3], [-1, -1])",
    [PRIM_DIAGONAL] = "main_diagonal(narrow(x, 1, 1, 2))",
    [PRIM_WINDOWS] = "windows(flatten(x), [0], [2], [1], [2]), windows(y, [1], [2], [1], [1])",
    [PRIM_AS_REAL] = "view_as_real(x * 2j)",
    [PRIM_AS_COMPLEX] = "abs(view_as_complex(view(x, 3, 2)))",
    [PRIM_CONJUGATE] = "imag(conjugate(complex(x, y)))",
    [PRIM_COMPLEX] = "angle(complex(x, y))",
    [PRIM_PARTS] = "complex_parts(exp(x * 1j))",
    [PRIM_CONCAT] = "concat([x, y, x], 1)",
    [PRIM_PLACE] = "place(x, narrow(y, 1, 0, 2), [0, 2], [1, -2])",
    [PRIM_FOLD] = "fold_windows(x, [5], [0], [2], [1])",
    [PRIM_TAKE] = "take_along(x, 1, tensor([[2, 2], [0, 1]]))",
    [PRIM_PUT] = "put_along(x, 1, tensor([[2, 0], [1, 2]]), narrow(y, 1, 0, 2))",
    [PRIM_PUT_ADD] = "add_along(x, 1, tensor([[2, 2, 0], [1, 0, 1]]), y)",
    [PRIM_PUT_MUL] = "multiply_along(x, 1, tensor([[2, 2, 2], [1, 0, 1]]), zeros) * y",
    [PRIM_PUT_MAX] = "maximum_along(x, 1, tensor([[2, 2, 0], [1, 0, 1]]), y)",
    [PRIM_PUT_MIN] = "minimum_along(x, 1, tensor([[2, 2, 0], [1, 0, 1]]), y)",
    [PRIM_PREFIX] = SEEN_ONLY_BY_PASSES,
    [PRIM_REDUCE_SUM] = "reduce_sum(x, [0]), reduce_sum(y, [0, 1])",
    [PRIM_REDUCE_PROD] = "reduce_prod(x, [0]), reduce_prod(zeros, [1]), reduce_prod(y, [0, 1])",
    [PRIM_REDUCE_MAX] = "reduce_max(x, [1]), reduce_max(y, [0, 1])",
    [PRIM_REDUCE_MIN] = "reduce_min(x, [1]), reduce_min(y, [0, 1])",
    [PRIM_SCAN_SUM] = "scan_sum(x, 1)",
    [PRIM_SCAN_PROD] = "scan_prod(flatten(x), 0), scan_prod(zeros, 1)",
    [PRIM_SCAN_MAX] = "scan_max(flatten(x), 0)",
    [PRIM_SCAN_MIN] = "scan_min(x, 1)",
    [PRIM_CONTRACT] = "contract(x, y, \"mk,nk->nm\"), contract(x, positive, \"bk,bk->b\")",
    [PRIM_ROUTINE] = OPERANDS_ARE_DATA,
    [PRIM_ENSURE] = NO_FLOAT_RESULT,
    [PRIM_MEASURE] = NO_FLOAT_RESULT,

    [PRIM_WRITE] = SEEN_ONLY_BY_PASSES,
    [PRIM_DRAW] = NO_FLOAT_RESULT,
    [PRIM_GRAFT] = "graft(x * y, x * y, x * y)",
};

/* It takes only the parameters that the sample names, since each one adds to the work. */
static const char *program_of(const char *sample) {
    static const char *const names[] = {"x", "y", "positive", "zeros"};
    text program = {0};
    append(&program, "# positive in 0.5 .. 3\n# zeros = [0, 2, 0, 1.5, 0, -3]\ndef sample(");
    for (int i = 0; i < LENGTH(names); i++)
        if (strstr(sample, names[i]))
            append(&program, "%s: \"f64[2, 3] requires_grad\", ", names[i]);
    append(&program, "):\n    return %s\n", sample);
    return program.at;
}

static bool applies(const trace *t, primitive p) {
    EACH (n, t->nodes)
        if (node_primitive(*n) == p)
            return true;
    return false;
}

static void check_both_orders(fg_function *function, fg_tensor *const *inputs, int count, void *context) {
    const char *sample = context;
    ck_assert_msg(fg_gradcheck(function, inputs, count, NULL) == FG_OK, "%s: %s", sample, fg_last_error());
    ck_assert_msg(fg_gradgradcheck(function, inputs, count, NULL) == FG_OK, "%s: %s", sample,
                  fg_last_error());
}

/* A run frees its inputs, and those of sample_inputs belong to the test. */
static void check_derivatives(const char *program, const trace *captured, const char *sample) {
    fg_safetensors *sampled = sample_inputs(program, (test_run){0}), *inputs = fg_safetensors_new();
    EACH (p, captured->parameters)
        propagate(fg_safetensors_set(inputs, p->value->name, fg_safetensors_get(sampled, p->value->name)));
    with_program((run_request){captured, FG_EXECUTOR_INTERPRETER, .inputs = inputs, .inputs_name = "inputs"},
                 check_both_orders, (void *)sample);
}

static void check_primitive(void *context) {
    primitive p = *(primitive *)context;
    const op *row = primitive_op(p);
    ck_assert_msg(samples[p], "%s needs a sample", row->name);
    if (!*samples[p]) {
        ck_assert_msg(!row->slope && !row->vjp && !row->jvp && !(row->flags & OP_LINEAR),
                      "%s has a rule, so it needs a sample", row->name);
        return;
    }
    const char *program = program_of(samples[p]);
    const trace *captured = parse_text(program);
    ck_assert_msg(applies(captured, p), "the sample of %s does not apply it", row->name);
    check_derivatives(program, captured, samples[p]);
    expect_executors_agree(program, (test_run){.backward = true});
}

TEST_LOOP(every_primitive_passes_gradcheck_and_gradgradcheck, PRIM_COUNT - 1) {
    with_test_arena(check_primitive, &(primitive){(primitive)_i + 1});
}

/* The example of docs/adding-an-op.md. */

static value *softsign(op_args args) {
    value *x = get_tensor(args, "input");
    return ir_div(x, ir_add(ir_abs(x), 1));
}

static value *softsign_slope(const node *n, int operand, value *d) {
    return ir_div(d, CALL("square", ir_add(ir_abs(get_tensor(n, "input")), 1)));
}

static const op softsign_rows[] = {
    {"softsign", "input: Tensor", REAL_FUNCTION, .decompose = softsign},
    {"softsign", "input: Tensor", REAL_FUNCTION, .decompose = softsign, .slope = softsign_slope},
};

static void check_softsign(void *context) {
    const char *guide = source_read(FULGURITE_SOURCE_DIR "/docs/adding-an-op.md").text;
    const char *here = source_read(FULGURITE_SOURCE_DIR "/tests/trace/derivatives_test.c").text;
    ck_assert_int_eq(count_occurrences(guide, "return "), 2);
    for (const char *line = guide; (line = strstr(line, "return ")); line++)
        expect_fragments(here, format("%.*s", (int)strcspn(line, "\n"), line));

    const char *program = program_of("x");
    trace *captured = trace_copy(parse_text(program), KEEP_ALL);
    captured->results.at[0].value = apply(context, (arg[]){ARG(captured->results.at[0].value)}).at[0];
    check_derivatives(program, captured, "softsign");
}

TEST_LOOP(the_op_of_the_guide_works, LENGTH(softsign_rows)) {
    with_test_arena(check_softsign, (void *)&softsign_rows[_i]);
}

/* Finite differences say nothing at a tie, so these are PyTorch's conventions. */
static const struct {
    const char *result, *gradient, *tangent;
} ties[] = {
    {"reduce_max(x, [0])", "x.grad = [0.5, 0, 0, 0.5]", "out0.tangent = [2.5]"},
    {"reduce_min(x, [0])", "x.grad = [0, 0.5, 0.5, 0]", "out0.tangent = [2.5]"},
    {"maximum(x, 2)", "x.grad = [0.5, 0, 0, 0.5]", "out0.tangent = [0.5, 0, 0, 2]"},
    {"minimum(x, 0)", "x.grad = [0, 0.5, 0.5, 0]", "out0.tangent = [0, 1, 1.5, 0]"},
    {"abs(x)", "x.grad = [1, 0, 0, 1]", "out0.tangent = [1, 0, 0, 4]"},
};

static void check_tie(void *context) {
    int which = *(int *)context;
    const char *program = format("# x = [2, 0, 0, 2]\n# x.tangent = [1, 2, 3, 4]\n"
                                 "def tied(x: \"f32[4] requires_grad\"):\n    return %s\n",
                                 ties[which].result);
    expect_outputs(run_text(program, (test_run){.backward = true, .unit_derivatives = true}),
                   ties[which].gradient);
    expect_outputs(run_text(program, (test_run){.jvp = "x"}), ties[which].tangent);
}

TEST_LOOP(ties_share_the_derivative, LENGTH(ties)) {
    with_test_arena(check_tie, &_i);
}
