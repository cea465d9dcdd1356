/* The values of `quantize`, against the definition in docs/quantization.md written out in scalar C. */
#include "runtime/random.h"
#include "runtime/tensor.h"
#include "support/program.h"
#include "support/settings.h"

#include <float.h>
#include <math.h>
#include <string.h>

typedef struct format_facts {
    int fraction_bits, least_exponent;
    float largest;
} format_facts;

static const format_facts FOUR_THREE = {3, -6, 448}, FIVE_TWO = {2, -14, 57344}, TWO_ONE = {1, 0, 6};

static float nearest(format_facts in, float x) {
    if (isnan(x) || x == 0)
        return x;
    x = fmaxf(-in.largest, fminf(x, in.largest));
    float step = ldexpf(1, (int)max_i64(ilogbf(x), in.least_exponent) - in.fraction_bits);
    return nearbyintf(x / step) * step;
}

static float amax(const float *x, int64_t count) {
    float most = 0;
    for (int64_t i = 0; i < count; i++)
        most = fmaxf(most, fabsf(x[i]));
    return most;
}

static float mult(float target, float a) {
    return a == 0 || isinf(a) ? 1 : fminf(target / a, FLT_MAX);
}

static float defined_value(const char *name, float x, float block_amax, float whole_amax) {
    if (strcmp(name, "mxfp8") == 0) {
        int e = -127;
        while (e < 127 && ldexpf(1, e) < block_amax * (1.0F / 448))
            e++;
        return nearest(FOUR_THREE, x * ldexpf(1, -e)) * ldexpf(1, e);
    }
    if (strcmp(name, "nvfp4") == 0) {
        float g = mult(2688, whole_amax), b = nearest(FOUR_THREE, block_amax * (g * (1.0F / 6)));
        return nearest(TWO_ONE, x * fminf(1 / (b * (1 / g)), FLT_MAX)) * (b * whole_amax * (1.0F / 2688));
    }
    format_facts codes = strcmp(name, "fp8_e5m2") == 0 ? FIVE_TWO : FOUR_THREE;
    float s = strcmp(name, "fp8_blockwise") == 0 ? ldexpf(1, ilogbf(mult(448, block_amax)))
                                                 : mult(codes.largest, whole_amax);
    return nearest(codes, x * s) * (1 / s);
}

static const float *defined_values(const scheme *how, const float *x, int64_t count, int64_t columns) {
    float *values = NEW(float, count), whole_amax = amax(x, count);
    bool poisoned = false;
    for (int64_t i = 0; i < count; i++)
        poisoned |= !isfinite(x[i]) && strcmp(how->name, "nvfp4") == 0;
    for (int64_t i = 0, block = max_i64(how->block, 1); i < count; i++) {
        int64_t start = i - i % columns % block, length = min_i64(block, columns - start % columns);
        values[i] = poisoned ? NAN : defined_value(how->name, x[i], amax(x + start, length), whole_amax);
    }
    return values;
}

static const struct sample {
    int64_t rows, columns;
    int least_exponent, exponent_count;
    bool not_finite;
} SAMPLES[] = {
    {6, 256, -12, 14},  /* whole blocks, with subnormal codes */
    {5, 131, -4, 6},    /* a ragged tail, and an odd count of nibbles */
    {40, 3, -149, 270}, /* rows shorter than a block, of any magnitude */
    {3, 48, -149, 26},  /* scales that overflow */
    {3, 40, -4, 6},     /* an odd count of words of nibbles */
    {4, 160, -3, 5, true},
};

/* Few bits are set, so that ties are common. */
static float drawn(const struct sample *s, int64_t i) {
    static const float specials[] = {0, -0.0F, NAN, INFINITY, -INFINITY};
    uint64_t bits = random_bits(7, (uint64_t)i);
    if (bits % 53 < (s->not_finite ? 5 : 2))
        return specials[bits % 53];
    float fraction =
        bits >> 8 & 1 ? (float)(int8_t)(bits >> 16) / 64 : (float)(int32_t)(bits >> 16) / 0x1p30F;
    return ldexpf(fraction, s->least_exponent + (int)((bits >> 48) % (uint64_t)s->exponent_count));
}

static void expect_bits(const fg_safetensors *outputs, const char *name, const float *defined,
                        const char *program) {
    const fg_tensor *found = fg_safetensors_get(outputs, name);
    const float *got = fg_tensor_data(found);
    for (int64_t i = 0; i < fg_tensor_count(found); i++)
        if (isnan(defined[i]) ? !isnan(got[i])
                              : got[i] != defined[i] || !signbit(got[i]) != !signbit(defined[i]))
            ck_abort_msg("element %ld of %s is %a, not %a, in\n%s", i, name, got[i], defined[i], program);
}

/* The first result is decoded from a real tensor's bytes, and the second by compiled code. */
static void check_sample(const scheme *how, const struct sample *s, fg_executor executor) {
    const char *program =
        format("def f(x: \"f32[%ld, %ld]\"):\n    q = quantize(x, \"%s\")\n    return q, dequantize(q)\n",
               s->rows, s->columns, how->name);
    test_run run = {executor, .inputs = sample_inputs(program, (test_run){0})};
    float *x = fg_tensor_data(fg_safetensors_get(run.inputs, "x"));
    for (int64_t i = 0; i < s->rows * s->columns; i++)
        x[i] = drawn(s, i);
    const float *defined = defined_values(how, x, s->rows * s->columns, s->columns);
    const fg_safetensors *outputs = run_text(program, run);
    expect_bits(outputs, "out0", defined, program);
    expect_bits(outputs, "out1", defined, program);
}

static void check_scheme(void *context) {
    for (const struct sample *s = SAMPLES; s < SAMPLES + LENGTH(SAMPLES); s++) {
        check_sample(context, s, FG_EXECUTOR_INTERPRETER);
        for (int cpu = CPU_HOST; cpu <= CPU_AVX2 && select_cpu(cpu); cpu++)
            check_sample(context, s, FG_EXECUTOR_JIT);
        select_cpu(CPU_HOST);
    }
}

TEST_LOOP(values_are_as_defined_bit_for_bit, SCHEME_COUNT) {
    with_test_arena(check_scheme, (void *)&SCHEMES[_i]);
}

static void check_derivatives(void *context) {
    const char *program = format("# x = [1, -2, 448]\n# out0.cotangent = [1, 2, 3]\n# x.tangent = [4, 5, 6]\n"
                                 "def f(x: \"f32[3] requires_grad\"):\n"
                                 "    q = quantize(x, \"%s\")\n"
                                 "    slope, = grad(sum(q * q), [x], create_graph=True)\n"
                                 "    curve, = grad(sum(slope), [x], retain_graph=True)\n"
                                 "    return dequantize(q), curve, detach(q), jacobian(q, x)\n",
                                 ((const scheme *)context)->name);
    expect_outputs(expect_executors_agree(program, (test_run){.backward = true}),
                   "x.grad = [1, 2, 3]; out1 = [2, 2, 2]; out2.requires_grad is false; out3 = [1, 0, 0, 0, "
                   "1, 0, 0, 0, 1]");
    expect_outputs(expect_executors_agree(program, (test_run){.jvp = "x"}),
                   "out0.tangent = [4, 5, 6]; out2.tangent is absent");
}

TEST_LOOP(derivatives_are_those_of_the_identity, SCHEME_COUNT) {
    with_test_arena(check_derivatives, (void *)&SCHEMES[_i]);
}

static const claimed_text PROGRAMS[] = {
    {"# x = [-3]\ndef f(x: \"f64[]\"):\n    return quantize(x, \"nvfp4\")", "out0: f64[] = [-3]"},
    {"def f(x: \"f16[2, 0] requires_grad\"):\n    return quantize(x, \"nvfp4\"), quantize(x, \"fp8_e4m3\") + "
     "1",
     "out0: f16[2, 0]; out1: f16[2, 0]; out0.requires_grad is true"},
    {"# x = [448, 17, 1, 19]\ndef f(x: \"bf16[2, 2]\"):\n    q = quantize(x, \"fp8_e4m3\")\n    return t(q), "
     "q, select(q, 0, 1)",
     "out0: bf16[2, 2] = [448, 1, 16, 20]; out1 = [448, 16, 1, 20]; out2 = [1, 20]"},
    {"# w = [448, 17, 1, 19]\ndef f(w: \"f32[2, 2] quantized=mxfp8\"):\n    y = dequantize(w)\n    add_(y, "
     "1)\n    return y, t(w), w",
     "out0 = [449, 17, 2, 21]; out1 = [448, 1, 16, 20]; out2 = [448, 16, 1, 20]; w is absent"},
};

TEST_LOOP(scalars_empty_tensors_and_views_work, LENGTH(PROGRAMS)) {
    expect_outputs(expect_executors_agree(PROGRAMS[_i].program, (test_run){0}), PROGRAMS[_i].expected);
}

static const refused_text REFUSALS[] = {
    {"def f(x: \"f32[4]\"):\n    return quantize(x, \"int4\")", FG_ERROR_ARGUMENT,
     "test.fg:2:|\"int4\"|nvfp4"},
    {"def f(x: \"i32[4]\"):\n    return quantize(x, \"mxfp8\")", FG_ERROR_DTYPE, "test.fg:2:|i32"},
    {"def f(x: \"u8[4]\"):\n    return dequantize(x)", FG_ERROR_DTYPE, "test.fg:2:|u8"},
    {"def f(x: \"f32[4]\"):\n    q = quantize(x, \"mxfp8\")\n    add_(q, 1)", FG_ERROR_UNSUPPORTED,
     "test.fg:3:|to a quantized tensor (mxfp8)"},
    {"def f(x: \"f32[4] quantized=nvfp4\"):\n    zero_(select(detach(x), 0, 1))", FG_ERROR_UNSUPPORTED,
     "test.fg:2:|a view of a quantized"},
    {"def f(x: \"i64[4] quantized=nvfp4\"):\n    return x", FG_ERROR_ARGUMENT, "test.fg:1:|floating-point"},
    {"def f(x: \"f32[4] quantized=fp4\"):\n    return x", FG_ERROR_ARGUMENT, "test.fg:1:|\"fp4\""},
    {"def f(x: \"u8[4]\"):\n    return unpack(x, \"mxfp8\", [4], f32)", FG_ERROR_SHAPE,
     "u8[4] is not a f32[4] in mxfp8"},
};

TEST_LOOP(misuse_is_refused, LENGTH(REFUSALS)) {
    expect_refusal(REFUSALS[_i].program, (test_run){0}, REFUSALS[_i].status, REFUSALS[_i].fragments);
}
