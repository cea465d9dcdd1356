/* A call computes in its caller's floating-point mode, and compiling ignores that mode. */
#include "support/calls.h"

#include <fenv.h>
#include <math.h>
#include <string.h>

#ifdef __x86_64__
#include <xmmintrin.h>

static void flush_subnormals(bool on) {
    enum { FLUSH_TO_ZERO = 0x8000, DENORMALS_ARE_ZERO = 0x40, BOTH = FLUSH_TO_ZERO | DENORMALS_ARE_ZERO };
    _mm_setcsr((_mm_getcsr() & ~BOTH) | (on ? BOTH : 0));
}

static fg_function *on_executor(fg_body *body, void *context, bool is_interpreted) {
    return is_interpreted ? interpreted(body, context) : JIT(body, context);
}

BODY(square) {
    fg_return(traced, fg_mul(args[0], args[0]));
}

TEST_LOOP(every_element_is_flushed_or_none, 2) {
    enum { COUNT = 1 << 18 };
    fg_set_threads(3);
    fg_tensor *x = keep_tensor(fg_tensor_new(FG_F32, FG_SHAPE(COUNT), NULL));
    for (int i = 0; i < COUNT; i++)
        ((float *)fg_tensor_data(x))[i] = 1e-20F;
    fg_function *function = on_executor(square, NULL, _i);
    for (int round = 0; round < 4; round++) {
        flush_subnormals(round % 2);
        const int32_t *bits = fg_tensor_data(result_of(function, INPUTS(x)));
        int zeros = 0;
        for (int i = 0; i < COUNT; i++)
            zeros += !bits[i];
        ck_assert_int_eq(zeros, round % 2 ? COUNT : 0);
    }
}

BODY(with_constants) {
    fg_return(traced, fg_cat(fg_tensors(fg_mul(args[0], 1e-40), fg_mul(args[0], 0.7))));
}

TEST(code_compiled_in_another_mode_is_the_same) {
    fg_tensor *x = keep_tensor(fg_tensor_new(FG_F32, FG_SHAPE(1), (float[]){1}));
    fg_function *function = JIT(with_constants, NULL);
    flush_subnormals(true);
    fesetround(FE_UPWARD);
    fg_status status = fg_compile(function, INPUTS(x), NULL, NULL);
    ck_assert(status == FG_OK && fegetround() == FE_UPWARD && _MM_GET_FLUSH_ZERO_MODE());
    fesetround(FE_TONEAREST);
    flush_subnormals(false);
    ck_assert_mem_eq(fg_tensor_data(result_of(function, INPUTS(x))), ((float[]){1e-40F, 0.7F}),
                     2 * sizeof(float));
}

static const char *const formats[] = {"fp8_e4m3", "fp8_e5m2", "fp8_blockwise", "mxfp8",
                                      "nvfp4",    "f16",      "bf16"};

BODY(narrow) {
    const char *name = context;
    fg_return(traced, strstr(name, "f16") ? fg_to(args[0], *name == 'b' ? FG_BF16 : FG_F16)
                                          : fg_quantize(args[0], name));
}

/* Decodes alone, and inside a product. */
BODY(widen) {
    fg_tensor_proxy wide = fg_to(args[0], FG_F32), ones = fg_ones(1, fg_proxy_size(wide, 1));
    fg_return(traced, fg_cat(fg_tensors(fg_flatten(wide), fg_flatten(fg_linear(ones, wide)))));
}

/* The elements span 40 binades, so many get subnormal codes, and many blocks a subnormal code for a scale. */
TEST_LOOP(narrow_formats_keep_their_subnormal_codes, 2 * LENGTH(formats)) {
    enum { ROWS = 40, COLUMNS = 128 };
    fg_tensor *x = keep_tensor(fg_tensor_new(FG_F32, FG_SHAPE(ROWS, COLUMNS), NULL));
    for (int i = 0; i < ROWS * COLUMNS; i++)
        ((float *)fg_tensor_data(x))[i] = ldexpf(sinf((float)i), 8 - i / COLUMNS - i % 20);
    fg_function *narrowing = on_executor(narrow, (void *)formats[_i / 2], _i % 2);
    fg_function *widening = on_executor(widen, NULL, _i % 2);
    fg_tensor *results[2];
    for (int flush = 0; flush < 2; flush++) {
        flush_subnormals(flush);
        fg_tensor *narrowed = result_of(narrowing, INPUTS(x));
        results[flush] = result_of(widening, INPUTS(narrowed));
    }
    ck_assert(!memcmp(fg_tensor_data(results[0]), fg_tensor_data(results[1]),
                      sizeof(float) * ROWS * (COLUMNS + 1)));
}
#endif
