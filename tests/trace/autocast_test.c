/* Autocast, for each class of op. The expected dtypes are those of PyTorch on a CPU. */
#include "support/program.h"

static const struct {
    const char *expression, *type;
} CASES[] = {
    {"linear(x, x, select(x, 0, 0))", "bf16[3, 3]"},
    {"x @ low", "bf16[3, 3]"},
    {"addmm(x, x, low)", "bf16[3, 3]"},
    {"conv1d(unsqueeze(x, 0), unsqueeze(x, 0))", "bf16[1, 1, 1]"},
    {"scaled_dot_product_attention(x, low, x, attn_mask=x)", "bf16[3, 3]"},
    {"einsum(\"ij,jk->ik\", x, x)", "bf16[3, 3]"},
    {"to(x, f64) @ to(x, f64)", "f64[3, 3]"},
    {"to(x, i64) @ to(x, i64)", "i64[3, 3]"},

    {"mse_loss(low, low)", "f32[]"},
    {"cross_entropy(low, zeros([3], dtype=i64))", "f32[]"},
    {"prod(low)", "f32[]"},
    {"linalg_svdvals(low)", "f32[3]"},
    {"pad(low, [1, 1], \"reflect\")", "f32[3, 5]"},

    {"cat([low, x])", "f32[6, 3]"},
    {"stack([low, low])", "bf16[2, 3, 3]"},
    {"index_copy(low, 0, arange(3), x)", "f32[3, 3]"},

    {"softmax(low, 1)", "bf16[3, 3]"},
    {"sum(low)", "bf16[]"},
    {"exp(x)", "f32[3, 3]"},
    {"layer_norm(low, [3], select(x, 0, 0))", "bf16[3, 3]"},
    {"pad(low, [1, 1])", "bf16[3, 5]"},
    {"einsum(\"ij,ij->ij\", x, low)", "f32[3, 3]"},
    {"dot(select(x, 0, 0), select(x, 0, 1))", "f32[]"},
};

static void check_case(void *context) {
    int row = *(int *)context;
    const trace *captured = parse_text(format("def f(x: \"f32[3, 3]\", low: \"bf16[3, 3]\"):\n"
                                              "    with autocast(bf16):\n        return %s\n",
                                              CASES[row].expression));
    ck_assert_str_eq(value_type_text(captured->results.at[0].value), CASES[row].type);
}

TEST_LOOP(each_op_runs_in_the_dtype_of_its_class, LENGTH(CASES)) {
    with_test_arena(check_case, &_i);
}

TEST(it_ends_with_its_block_and_gradients_keep_their_dtype) {
    const char *program = "# x = [1, 257]\n# w = [1, 1]\n"
                          "def f(x: \"f32[1, 2]\", w: \"f32[1, 2] requires_grad\"):\n"
                          "    with autocast(bf16):\n"
                          "        with autocast(f16):\n"
                          "            inner = linear(x, detach(w))\n"
                          "        outer = linear(x, w)\n"
                          "    return inner, outer, linear(x, detach(w))\n";
    const fg_safetensors *outputs =
        expect_executors_agree(program, (test_run){.backward = true, .unit_derivatives = true});
    expect_outputs(
        outputs, "out0: f16[1, 1]; out1: bf16[1, 1]; out2: f32[1, 1] = [258]; w.grad: f32[1, 2] = [1, 256]");
    ck_assert(element_of(outputs, "out0", 0) == 258 && element_of(outputs, "out1", 0) == 256);
}

static void two_products(fg_trace *t, const fg_runtime_tensor_proxy *args, void *context) {
    fg_return(t, fg_matmul(args[0], args[0]));
    fg_set_autocast(*(fg_dtype *)context);
    fg_return(t, fg_matmul(args[0], args[0]));
}

static void expect_dtypes(fg_function *function, fg_dtype first, fg_dtype second) {
    fg_tensor *x = fg_tensor_meta(FG_F32, FG_SHAPE(2, 2), NULL), *results[2];
    ck_assert_int_eq(fg_call(function, &x, 1, results, 2), FG_OK);
    ck_assert(fg_tensor_dtype(results[0]) == first && fg_tensor_dtype(results[1]) == second);
    fg_tensor_release(results[0]);
    fg_tensor_release(results[1]);
    fg_tensor_release(x);
}

TEST(in_c_it_is_a_guarded_mode_of_the_thread) {
    fg_function *function = fg_jit(two_products, &(fg_dtype){FG_F16});
    expect_dtypes(function, FG_F32, FG_F16);
    ck_assert_int_eq(fg_autocast(), FG_F32);

    ck_assert_int_eq(fg_set_autocast(FG_BF16), FG_OK);
    expect_dtypes(function, FG_BF16, FG_F16);
    ck_assert_int_eq(fg_set_autocast(FG_I32), FG_ERROR_DTYPE);
    ck_assert_int_eq(fg_autocast(), FG_BF16);

    fg_set_autocast(FG_F32);
    expect_dtypes(function, FG_F32, FG_F16);
    fg_function_free(function);
}
