/* Real quantized tensors: their bytes, their place in autograd, and their way through calls and files. */
#include "passes/program.h"
#include "runtime/tensor.h"
#include "support/program.h"
#include "support/shell.h"

#include <math.h>
#include <string.h>

enum { ROWS = 3, COLUMNS = 256, COUNT = ROWS * COLUMNS };

static fg_tensor *leaf(void) {
    float elements[COUNT];
    for (int i = 0; i < COUNT; i++)
        elements[i] = sinf((float)i);
    fg_tensor *x = fg_tensor_new(FG_F32, FG_SHAPE(ROWS, COLUMNS), elements);
    ck_assert_int_eq(fg_tensor_set_requires_grad(x, true), FG_OK);
    return x;
}

static fg_tensor *made(fg_tensor *tensor) {
    ck_assert_msg(tensor, "%s", fg_last_error());
    return tensor;
}

#define RELEASE(...) release_all((fg_tensor *[]){__VA_ARGS__}, LENGTH(((fg_tensor *[]){__VA_ARGS__})))

static void release_all(fg_tensor **tensors, int count) {
    for (int i = 0; i < count; i++)
        fg_tensor_release(tensors[i]);
}

static fg_tensor *call(fg_body *body, fg_tensor *input) {
    fg_function *function = fg_jit(body, NULL);
    fg_tensor *output = NULL;
    fg_call(function, &input, 1, &output, 1);
    fg_function_free(function);
    return made(output);
}

static void half_sum_of_squares(fg_trace *t, const fg_runtime_tensor_proxy *args, void *context) {
    fg_return(t, fg_mul(fg_sum(fg_square(fg_dequantize(args[0]))), 0.5));
}

static void expect_same_elements(const fg_tensor *a, const fg_tensor *b) {
    float first[COUNT], second[COUNT];
    size_t bytes = (size_t)fg_tensor_count(a) * sizeof(float);
    ck_assert_int_eq(fg_tensor_read(a, first, bytes), FG_OK);
    ck_assert_int_eq(fg_tensor_read(b, second, bytes), FG_OK);
    for (int64_t i = 0; i < fg_tensor_count(a); i++)
        if (first[i] != second[i] && !(isnan(first[i]) && isnan(second[i])))
            ck_abort_msg("element %ld is %a and %a", i, first[i], second[i]);
}

TEST_LOOP(it_takes_the_stated_bytes, SCHEME_COUNT) {
    static const size_t stated[SCHEME_COUNT] = {COUNT + 4, COUNT + 4, COUNT + 4 * COUNT / 128,
                                                COUNT + COUNT / 32, COUNT / 2 + COUNT / 16 + 4};
    fg_tensor *x = leaf(), *q = made(fg_tensor_quantize(x, SCHEMES[_i].name));
    size_t bytes = 0;
    ck_assert_ptr_nonnull(fg_tensor_packed(q, &bytes));
    ck_assert_uint_eq(bytes, stated[_i]);
    ck_assert_str_eq(fg_tensor_scheme(q), SCHEMES[_i].name);
    ck_assert(tensor_has_type(q, FG_F32, &x->shape) && !fg_tensor_data(q));
    ck_assert(!fg_tensor_scheme(x) && !fg_tensor_packed(x, &bytes) && bytes == 0);
    RELEASE(x, q);
}

TEST_LOOP(the_gradient_crosses_separate_calls, SCHEME_COUNT) {
    fg_tensor *x = leaf(), *q = made(fg_tensor_quantize(x, SCHEMES[_i].name));
    ck_assert(fg_tensor_requires_grad(q) && !fg_tensor_is_leaf(q));
    ck_assert_str_eq(fg_tensor_grad_fn(q), "quantize");
    fg_tensor *loss = call(half_sum_of_squares, q);
    ck_assert_int_eq(fg_backward(loss), FG_OK);
    expect_same_elements(fg_tensor_grad(x), q);
    ck_assert_ptr_null(fg_tensor_scheme(fg_tensor_grad(x)));
    RELEASE(x, q, loss);
}

TEST(a_second_derivative_crosses_them_too) {
    fg_tensor *x = leaf(), *q = made(fg_tensor_quantize(x, "nvfp4")), *slope = NULL;
    fg_tensor *loss = call(half_sum_of_squares, q);
    fg_backward_options options = {sizeof options, .create_graph = true, .inputs = &x, .gradients = &slope,
                                   .input_count = 1};
    ck_assert_int_eq(fg_backward_with(&loss, 1, &options), FG_OK);
    fg_tensor *again = call(half_sum_of_squares, slope);
    ck_assert_int_eq(fg_backward(again), FG_OK);
    expect_same_elements(fg_tensor_grad(x), q);
    RELEASE(x, q, slope, loss, again);
}

static void detached(fg_trace *t, const fg_runtime_tensor_proxy *args, void *context) {
    fg_return(t, fg_detach(args[0]));
}

TEST_LOOP(flags_are_the_tensors_own, SCHEME_COUNT) {
    fg_tensor *x = leaf(), *q = made(fg_tensor_quantize(x, SCHEMES[_i].name));
    fg_set_grad_enabled(false);
    fg_tensor *untracked = made(fg_tensor_quantize(x, SCHEMES[_i].name));
    fg_set_grad_enabled(true);

    fg_tensor *cut[] = {untracked, made(fg_tensor_detach(q)), call(detached, q)};
    for (int i = 0; i < LENGTH(cut); i++) {
        ck_assert(!fg_tensor_requires_grad(cut[i]) && fg_tensor_is_leaf(cut[i]));
        ck_assert_int_eq(fg_tensor_set_requires_grad(cut[i], true), FG_OK);
        ck_assert_pstr_eq(fg_tensor_scheme(cut[i]), SCHEMES[_i].name);
        fg_tensor *loss = call(half_sum_of_squares, cut[i]);
        ck_assert_int_eq(fg_backward(loss), FG_OK);
        expect_same_elements(fg_tensor_grad(cut[i]), q);
        RELEASE(loss, cut[i]);
    }
    ck_assert_ptr_null(fg_tensor_grad(x));
    RELEASE(x, q);
}

TEST(the_scheme_is_guarded) {
    fg_tensor *x = leaf();
    for (int i = 0; i < SCHEME_COUNT; i++) { // one function serves all these casts
        fg_tensor *q = made(fg_tensor_quantize(x, SCHEMES[i].name));
        fg_tensor *decoded = made(fg_tensor_to(q, FG_F32)), *copy = made(fg_tensor_to(decoded, FG_F32));
        ck_assert_ptr_null(fg_tensor_scheme(decoded));
        expect_same_elements(decoded, q);
        expect_same_elements(copy, q);
        RELEASE(q, decoded, copy);
    }
    RELEASE(x);
}

/* Codes from elsewhere may be any bytes, infinities and nans among them. */
TEST_LOOP(compiled_code_decodes_every_byte, SCHEME_COUNT) {
    uint8_t packed[2 * COUNT];
    for (int i = 0; i < LENGTH(packed); i++)
        packed[i] = (uint8_t)(i < COUNT / 2 ? i : i % 23 == 0 ? 255 : 60 + i % 3);
    size_t bytes = (size_t)packing_of(&SCHEMES[_i], &SHAPE(ROWS, COLUMNS)).bytes;
    fg_tensor *q =
        made(fg_tensor_new_quantized(FG_F32, FG_SHAPE(ROWS, COLUMNS), SCHEMES[_i].name, packed, bytes));
    fg_tensor *decoded = made(fg_tensor_to(q, FG_F32));
    expect_same_elements(decoded, q);
    RELEASE(q, decoded);
}

TEST(the_bytes_are_laid_out_as_documented) {
    fg_tensor *x = fg_tensor_new(FG_F32, FG_SHAPE(2, 3), (float[]){6, -0.5F, 3, 0, 1.5F, -3});
    fg_tensor *q = made(fg_tensor_quantize(x, "nvfp4"));
    static const uint8_t expected[] = {0x97, 0x05, 0x50, 0x0f, 0x7e, 0x76, 0, 0, 0xc0, 0x40};
    size_t bytes = 0;
    const void *packed = fg_tensor_packed(q, &bytes);
    ck_assert_uint_eq(bytes, sizeof expected);
    ck_assert_mem_eq(packed, expected, bytes);
    char shown[100];
    fg_tensor_format(q, shown, sizeof shown);
    ck_assert_str_eq(shown, "f32[2, 3] quantized=nvfp4\n[[6, -0.5, 3],\n [0, 1.5, -3]]");
    RELEASE(x, q);
}

static void quantized(fg_trace *t, const fg_runtime_tensor_proxy *args, void *context) {
    fg_return(t, fg_quantize(args[0], "mxfp8"));
}

TEST(it_is_decoded_wherever_an_ordinary_tensor_is_wanted) {
    fg_tensor *x = leaf(), *q = call(quantized, x), *frozen = fg_tensor_detach(q), *result = NULL;
    ck_assert_int_eq(fg_backward_with(&q, 1, &(fg_backward_options){sizeof(fg_backward_options), &frozen}),
                     FG_OK);
    expect_same_elements(fg_tensor_grad(x), q);

    fg_tensor *buffer = fg_tensor_new(FG_F32, fg_tensor_shape(x), NULL);
    fg_function *function = fg_jit(quantized, NULL);
    fg_call_options options = {sizeof options, .buffers = &buffer};
    ck_assert_int_eq(fg_call_with(function, &x, 1, &result, 1, &options), FG_OK);
    expect_same_elements(buffer, q);
    RELEASE(result);

    options.buffers = &frozen;
    ck_assert_int_eq(fg_call_with(function, &x, 1, &result, 1, &options), FG_ERROR_ARGUMENT);
    fg_function_free(function);
    RELEASE(x, q, frozen, buffer);
}

TEST(misuse_is_refused) {
    fg_tensor *x = fg_tensor_new(FG_F32, FG_SHAPE(2), NULL), *q = made(fg_tensor_quantize(x, "mxfp8"));
    float elements[2] = {0};
    ck_assert_int_eq(fg_tensor_write(q, elements, sizeof elements), FG_ERROR_UNSUPPORTED);
    ck_assert_int_eq(fg_tensor_copy(q, x), FG_ERROR_UNSUPPORTED);
    ck_assert_ptr_null(fg_tensor_as_strided(q, FG_SHAPE(1), NULL, 1));
    ck_assert(!fg_tensor_quantize(x, NULL) && !fg_tensor_quantize(NULL, "mxfp8"));
    ck_assert_ptr_null(fg_tensor_new_quantized(FG_I32, FG_SHAPE(2), "mxfp8", elements, 3));
    ck_assert_ptr_null(fg_tensor_new_quantized(FG_F32, FG_SHAPE(2), "mxfp8", NULL, 3));
    ck_assert_ptr_null(fg_tensor_new_quantized(FG_F32, FG_SHAPE(2), "mxfp8", elements, 8));
    expect_fragments(fg_last_error(), "f32[2] takes 3 bytes in mxfp8, not 8");
    RELEASE(x, q);
}

TEST_LOOP(it_goes_through_a_file_still_packed, SCHEME_COUNT) {
    enter_scratch_folder();
    fg_tensor *x = leaf(), *q = made(fg_tensor_quantize(x, SCHEMES[_i].name));
    fg_safetensors *file = fg_safetensors_new();
    ck_assert(!fg_safetensors_set(file, "q", q) && !fg_safetensors_set(file, "x", x));
    ck_assert_int_eq(fg_safetensors_save(file, "q.safetensors"), FG_OK);
    fg_safetensors_free(file);

    file = fg_safetensors_load("q.safetensors");
    const fg_tensor *loaded = made(fg_safetensors_get(file, "q"));
    ck_assert(loaded->scheme == q->scheme && loaded->span == q->span &&
              tensor_has_type(loaded, FG_F32, &q->shape));
    ck_assert_mem_eq(loaded->data, q->data, (size_t)q->span);
    expect_same_elements(fg_safetensors_get(file, "x"), x);
    fg_safetensors_free(file);

    ck_assert_int_eq(shell("sed -i 's/\\[3,256\\],\\\\\"/[4,256],\\\\\"/' q.safetensors").status, 0);
    ck_assert_ptr_null(fg_safetensors_load("q.safetensors"));
    expect_fragments(fg_last_error(), "tensor 'q'|f32[4, 256] takes");
    RELEASE(x, q);
}

TEST(a_checkpoint_loads_into_the_scheme_of_the_model) {
    enter_scratch_folder();
    fg_tensor *x = leaf();
    fg_set_grad_enabled(false);
    fg_tensor *q = made(fg_tensor_quantize(x, "mxfp8"));
    fg_module *plain = fg_module_new(FG_F32), *packed = fg_module_new(FG_F32);
    fg_tensor *weight = fg_add_parameter(plain, "w", fg_tensor_shape(x));
    fg_tensor *codes = made(fg_tensor_quantize(weight, "mxfp8"));
    ck_assert(fg_add_parameter(packed, "w", FG_SHAPE()) && !fg_module_set(packed, "w", codes));
    ck_assert_int_eq(fg_init_normal(codes, 0, 1), FG_ERROR_UNSUPPORTED);

    ck_assert(!fg_tensor_copy(weight, x) && !fg_checkpoint_save("plain", plain, NULL, 0));
    ck_assert(!fg_checkpoint_load("plain", packed, NULL, NULL) &&
              !fg_checkpoint_save("packed", packed, NULL, 0));
    expect_same_elements(codes, q);
    ck_assert_int_eq(fg_checkpoint_load("packed", plain, NULL, NULL), FG_OK);
    expect_same_elements(weight, q);
    fg_set_grad_enabled(true);
    fg_module_free(plain);
    fg_module_free(packed);
    RELEASE(x, q, codes);
}

static const struct {
    const char *body;
    int64_t saved_bytes; /* in buffers of the call's own */
} SAVINGS[] = {
    {"return linear(quantize(x * 3, \"mxfp8\"), w)", 8 * 66},
    {"return linear(quantize(x * 3, \"nvfp4\"), quantize(w, \"fp8_e4m3\"))", (8 * 36 + 4) + (16 * 64 + 4)},
    {"return linear(x, dequantize(frozen))", 0},
    {"with autocast(bf16):\n        return linear(x, frozen)", 0},
};

static void check_saved(void *context) {
    int row = *(int *)context;
    const program *p =
        program_new(parse_text(format("def f(x: \"f32[8, 64] requires_grad\", w: \"f32[16, 64] "
                                      "requires_grad\", frozen: \"f32[16, 64] quantized=nvfp4\"):\n    %s\n",
                                      SAVINGS[row].body)));
    int64_t bytes = 0;
    EACH (saved, p->saved) {
        const value *x = saved->buffer < 0 ? NULL : p->forward->results.at[saved->buffer].value;
        bytes += x ? shape_count(x->shape) * dtype_size(x->dtype) : 0;
    }
    ck_assert_int_eq(bytes, SAVINGS[row].saved_bytes);
}

TEST_LOOP(backward_saves_only_packed_bytes, LENGTH(SAVINGS)) {
    with_test_arena(check_saved, &_i);
}
