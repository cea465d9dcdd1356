/* Every pointwise primitive, compiled alone for each CPU level and several vector widths. The elementary
 * functions are measured against long double libm; the rest must give the interpreter's bits. */
#include "codegen/interpreter.h"
#include "codegen/llvm/lanes.h"
#include "codegen/llvm/object.h"
#include "runtime/random.h"
#include "support/settings.h"
#include "support/test.h"
#include "trace/op.h"

#include <float.h>
#include <math.h>
#include <string.h>

enum { MOST_OPERANDS = 3 };

typedef struct kernel {
    primitive p;
    fg_dtype from, to;
    int lanes;
} kernel;

/* `count` is a multiple of the lanes, and not 0. */
typedef void kernel_function(void *out, const void *a, const void *b, const void *c, int64_t count);

static int operand_count(primitive p) {
    if (p == PRIM_FMA || p == PRIM_WHERE)
        return 3;
    return p <= PRIM_ROUND || p == PRIM_NEG || p == PRIM_ABS || p == PRIM_CONVERT || p == PRIM_REINTERPRET
               ? 1
               : 2;
}

static fg_dtype operand_dtype(const kernel *k, int operand) {
    if (decoded_format(k->p) && operand == 0)
        return FG_U8;
    return k->p == PRIM_WHERE && operand == 0 ? FG_BOOL : k->from;
}

static LLVMValueRef address_at(const emitter *e, LLVMValueRef base, fg_dtype dtype, LLVMValueRef index) {
    return LLVMBuildGEP2(e->builder, memory_type(e, dtype), base, &index, 1, "");
}

static void emit_kernel(const emitter *e, int item, const void *context) {
    const kernel *k = (const kernel *)context + item;
    LLVMBuilderRef b = e->builder;
    LLVMTypeRef pointer = LLVMPointerTypeInContext(e->context, 0), i64 = memory_type(e, FG_I64);
    LLVMTypeRef parameters[] = {pointer, pointer, pointer, pointer, i64};
    LLVMValueRef function = emit_function(
        e, format("kernel%d", item),
        LLVMFunctionType(LLVMVoidTypeInContext(e->context), parameters, LENGTH(parameters), false));
    LLVMBasicBlockRef start = LLVMGetInsertBlock(b), loop = block_at_end(e, "loop"),
                      done = block_at_end(e, "done");
    LLVMBuildBr(b, loop);
    LLVMPositionBuilderAtEnd(b, loop);
    LLVMValueRef index = phi_starting(e, start, LLVMConstNull(i64)), operands[MOST_OPERANDS];

    for (int i = 0; i < operand_count(k->p); i++) {
        fg_dtype dtype = operand_dtype(k, i);
        LLVMValueRef loaded = LLVMBuildLoad2(b, LLVMVectorType(memory_type(e, dtype), k->lanes),
                                             address_at(e, LLVMGetParam(function, 1 + i), dtype, index), "");
        LLVMSetAlignment(loaded, 1);
        operands[i] = LLVMBuildTruncOrBitCast(b, loaded, register_type(e, dtype, k->lanes), "");
    }
    LLVMValueRef made = emit_pointwise(e, k->p, k->from, k->to, operands);
    made = LLVMBuildZExtOrBitCast(b, made, LLVMVectorType(memory_type(e, k->to), k->lanes), "");
    LLVMSetAlignment(LLVMBuildStore(b, made, address_at(e, LLVMGetParam(function, 0), k->to, index)), 1);

    LLVMValueRef next = LLVMBuildAdd(b, index, LLVMConstInt(i64, k->lanes, false), "");
    phi_from(index, LLVMGetInsertBlock(b), next);
    LLVMBuildCondBr(b, LLVMBuildICmp(b, LLVMIntEQ, next, LLVMGetParam(function, 4), ""), done, loop);
    LLVMPositionBuilderAtEnd(b, done);
    LLVMBuildRetVoid(b);
}

static loaded_code *load_kernels(const kernel *kernels, int count, kernel_function **functions) {
    const char **names = NEW(const char *, count);
    for (int i = 0; i < count; i++)
        names[i] = format("kernel%d", i);
    return code_load(compile_items(host_target(), emit_kernel, count, kernels), names, count,
                     (void **)functions);
}

static void run_on_cpu(int cpu, void (*body)(void *context), void *context) {
    arena memory = {0};
    if (select_cpu(cpu))
        ck_assert_msg(protect(&memory, body, context) == FG_OK, "%s", fg_last_error());
    select_cpu(0);
    arena_free(&memory);
}

static const double EDGE_REALS[] = {0,
                                    1,
                                    2,
                                    3,
                                    0.5,
                                    1.5,
                                    2.5,
                                    0.1,
                                    127.5,
                                    255.9,
                                    257,
                                    2049,
                                    2051,
                                    65504,
                                    65519.99,
                                    65520,
                                    8388609,
                                    0x1p31,
                                    0x1.fffffep30,
                                    0x1.000002p32,
                                    0x1p63,
                                    0x1.fffffep62,
                                    0x1p-14,
                                    0x1p-24,
                                    0x1p-25,
                                    0x1.8p-24,
                                    0x1.0020000001p0,
                                    0x1p-149,
                                    FLT_MIN,
                                    FLT_MAX,
                                    0x1p-1074,
                                    DBL_MIN,
                                    DBL_MAX,
                                    INFINITY,
                                    NAN};
static const int64_t EDGE_INTEGERS[] = {0,
                                        1,
                                        2,
                                        3,
                                        7,
                                        63,
                                        64,
                                        127,
                                        128,
                                        255,
                                        257,
                                        16777217,
                                        16842753,
                                        INT32_MAX,
                                        INT64_C(1) << 31,
                                        (INT64_C(1) << 60) + (INT64_C(1) << 36) + 1,
                                        INT64_MAX,
                                        INT64_MIN};

static int edge_count(fg_dtype dtype) {
    return 2 * (dtype_is_float(dtype) ? LENGTH(EDGE_REALS) : LENGTH(EDGE_INTEGERS));
}

static element edge(fg_dtype dtype, int64_t i) {
    if (dtype_is_float(dtype))
        return (element){.real = i % 2 ? -EDGE_REALS[i / 2] : EDGE_REALS[i / 2]};
    return (element){.integer =
                         (int64_t)(i % 2 ? -(uint64_t)EDGE_INTEGERS[i / 2] : (uint64_t)EDGE_INTEGERS[i / 2])};
}

/* The first two operands start with every pair of edge values, and then all have random bits. For a 16-bit
 * dtype, the first has every value. */
static void *operand_data(fg_dtype dtype, int operand, int64_t count) {
    char *data = NEW(char, count *dtype_size(dtype));
    int64_t edges = edge_count(dtype);
    for (int64_t i = 0; i < count; i++) {
        uint64_t bits = random_bits((uint64_t)operand, (uint64_t)i);
        if (dtype_is_half(dtype) && operand == 0)
            ((uint16_t *)data)[i] = (uint16_t)i;
        else if (i < edges * edges)
            element_store(dtype, data, i,
                          edge(dtype, operand == 0   ? i % edges
                                      : operand == 1 ? i / edges
                                                     : (int64_t)(bits >> 1) % edges));
        else if (dtype == FG_BOOL)
            data[i] = (char)(bits & 1);
        else if (dtype_is_float(dtype) && i % 2) // in the range of f16, and often halfway between two
            element_store(dtype, data, i,
                          (element){.real = ldexp((int16_t)bits, (int)(bits >> 16 & 63) - 48)});
        else
            memcpy(data + i * dtype_size(dtype), &bits, (size_t)dtype_size(dtype));
    }
    return data;
}

static element expected_of(const kernel *k, const element *x) {
    if (k->p == PRIM_FMA && !host_target()->has_fma) {
        element rounded = element_convert((element){.real = x[0].real * x[1].real}, FG_F64, k->from);
        return (element){.real = rounded.real + x[2].real};
    }
    if (k->from == FG_F32 && (k->p == PRIM_POW || k->p == PRIM_ATAN2))
        return (element){.real = (k->p == PRIM_POW ? powf : atan2f)((float)x[0].real, (float)x[1].real)};
    return interpret_pointwise(k->p, k->from, k->to, x);
}

/* Which nan arithmetic gives is the CPU's business. So is the sign of one that is cast to f32 or f64. */
static bool same_element(const kernel *k, const void *got, const void *wanted) {
    if (k->to >= FG_F32 || (k->from == k->to && dtype_is_half(k->to)))
        if (isnan(element_load(k->to, got, 0).real) && isnan(element_load(k->to, wanted, 0).real))
            return true;
    return memcmp(got, wanted, (size_t)dtype_size(k->to)) == 0;
}

static void check_exact(const kernel *k, kernel_function *function) {
    int64_t count = dtype_is_half(k->from) ? 1 << 16 : dtype_is_float(k->from) ? 1 << 13 : 1 << 11;
    void *data[MOST_OPERANDS] = {0};
    for (int i = 0; i < operand_count(k->p); i++)
        data[i] = operand_data(operand_dtype(k, i), i, count);
    char *out = NEW(char, count *dtype_size(k->to));
    function(out, data[0], data[1], data[2], count);

    for (int64_t i = 0; i < count; i++) {
        element x[MOST_OPERANDS] = {0};
        for (int j = 0; j < operand_count(k->p); j++)
            x[j] = element_load(operand_dtype(k, j), data[j], i);
        void *wanted = NEW(element, 1);
        if (k->p == PRIM_REINTERPRET)
            memcpy(wanted, (char *)data[0] + i * dtype_size(k->to), (size_t)dtype_size(k->to));
        else
            element_store(k->to, wanted, 0, expected_of(k, x));
        if (!same_element(k, out + i * dtype_size(k->to), wanted))
            ck_abort_msg("%s from %s to %s in %d lanes: operands with bits %#lx and %#lx gave %#lx, not %#lx",
                         primitive_op(k->p)->name, dtype_name(k->from), dtype_name(k->to), k->lanes,
                         x[0].integer, x[1].integer, element_load(k->to, out, i).integer,
                         element_load(k->to, wanted, 0).integer);
    }
}

static const struct approximation {
    primitive p;
    long double (*exact)(long double);
    double f32_ulp, f64_ulp;
} APPROXIMATIONS[] = {
    {PRIM_EXP, expl, 3, 1.5},       {PRIM_EXPM1, expm1l, 2, 2},   {PRIM_LOG, logl, 1.5, 1.5},
    {PRIM_LOG1P, log1pl, 1.5, 1.5}, {PRIM_SIN, sinl, 1.25, 3},    {PRIM_COS, cosl, 1.25, 3},
    {PRIM_TAN, tanl, 4, 5},         {PRIM_TANH, tanhl, 6, 3},     {PRIM_ERF, erfl, 7, 1.5},
    {PRIM_ERFC, erfcl, 8, 4},       {PRIM_LGAMMA, lgammal, 1, 4},
};

static bool is_approximated(primitive p) {
    for (int i = 0; i < LENGTH(APPROXIMATIONS); i++)
        if (APPROXIMATIONS[i].p == p)
            return true;
    return false;
}

static bool takes(primitive p, fg_dtype from, fg_dtype to) {
    if (p == PRIM_CONVERT)
        return true;
    if (p == PRIM_REINTERPRET)
        return dtype_size(from) >= 4 && dtype_size(from) == dtype_size(to) &&
               dtype_is_float(from) != dtype_is_float(to);
    if (decoded_format(p))
        return from == FG_F32 && to == FG_F32;
    if (to != (p >= PRIM_EQ && p <= PRIM_LE ? FG_BOOL : from))
        return false;
    if (p == PRIM_WHERE || dtype_is_half(from))
        return p == PRIM_WHERE;
    if (p == PRIM_RANDOM_BITS)
        return from == FG_I64;
    if (p >= PRIM_BIT_AND && p <= PRIM_SHIFT_RIGHT)
        return from != FG_BOOL && !dtype_is_float(from);
    return dtype_is_float(from) ? p != PRIM_QUOTIENT : p >= PRIM_NEG;
}

/* Each kernel has the width of a whole register of f32, or another that changes from CPU to CPU. */
static void check_exact_primitives(void *context) {
    int turn = *(int *)context;
    VECTOR(kernel) kernels = {0};
    for (primitive p = PRIM_EXP; primitive_is_pointwise(p); p++)
        for (fg_dtype from = FG_BOOL; from <= FG_F64; from++)
            for (fg_dtype to = FG_BOOL; to <= FG_F64; to++)
                if (takes(p, from, to) && !is_approximated(p)) {
                    PUSH(kernels, (kernel){p, from, to, host_target()->vector_bytes / 4});
                    PUSH(kernels, (kernel){p, from, to, 1 << turn++ % 7});
                }
    kernel_function **functions = NEW(kernel_function *, kernels.count);
    loaded_code *code = load_kernels(kernels.at, kernels.count, functions);
    arena mark = arena_mark();
    for (int i = 0; i < kernels.count; i++) {
        check_exact(&kernels.at[i], functions[i]);
        arena_rewind(mark);
    }
    code_unload(code);
}

TEST_LOOP(exact_primitives_give_the_interpreters_bits, CPU_COUNT) {
    run_on_cpu(_i, check_exact_primitives, &_i);
}

/* The edges; then in turn any bits, the range where exp is finite, small numbers, and multiples of pi / 2. */
static void *sweep(fg_dtype dtype, int64_t count) {
    char *data = NEW(char, count *dtype_size(dtype));
    for (int64_t i = 0; i < count; i++) {
        uint64_t bits = random_bits(dtype, (uint64_t)i);
        double uniform = ldexp((double)(int64_t)bits, -63);
        double choices[] = {uniform * (dtype == FG_F32 ? 110 : 760), ldexp(uniform, 4 - (int)(bits & 7)),
                            nearbyint(ldexp(uniform, (int)(bits % 22))) * M_PI_2};
        if (i < edge_count(dtype))
            element_store(dtype, data, i, edge(dtype, i));
        else if (i % 4 < LENGTH(choices))
            element_store(dtype, data, i, (element){.real = choices[i % 4]});
        else
            memcpy(data + i * dtype_size(dtype), &bits, (size_t)dtype_size(dtype));
    }
    return data;
}

/* Infinite if a nan, an infinity, a zero that is exact, or a sign is not as it should be. */
static double ulp_error(fg_dtype dtype, double got, long double exact) {
    double rounded = dtype == FG_F32 ? (double)(float)exact : (double)exact;
    if (isnan(rounded))
        return isnan(got) ? 0 : INFINITY;
    if (isnan(got) || !signbit(got) != !signbit(rounded))
        return INFINITY;
    if (isinf(rounded) || exact == 0)
        return got == rounded ? 0 : INFINITY;
    int exponent = (int)max_i64(ilogbl(exact), (dtype == FG_F32 ? FLT_MIN_EXP : DBL_MIN_EXP) - 1);
    return (double)ldexpl(fabsl(got - exact), (dtype == FG_F32 ? FLT_MANT_DIG : DBL_MANT_DIG) - 1 - exponent);
}

static void check_approximation(const struct approximation *row, fg_dtype dtype) {
    const kernel kernels[] = {
        {row->p, dtype, dtype, 16}, {row->p, dtype, dtype, 1}, {row->p, dtype, dtype, 32}};
    kernel_function *functions[LENGTH(kernels)];
    loaded_code *code = load_kernels(kernels, LENGTH(kernels), functions);
    int64_t count = effort() << 14, bytes = count * dtype_size(dtype);
    void *x = sweep(dtype, count), *first = NEW(char, bytes), *other = NEW(char, bytes);
    const char *name = format("%s of %s", primitive_op(row->p)->name, dtype_name(dtype));

    functions[0](first, x, NULL, NULL, count);
    double worst = 0, worst_at = 0;
    for (int64_t i = 0; i < count; i++) {
        double at = element_load(dtype, x, i).real;
        double error = ulp_error(dtype, element_load(dtype, first, i).real, row->exact(at));
        worst_at = error > worst ? at : worst_at;
        worst = fmax(worst, error);
    }
    ck_assert_msg(worst <= (dtype == FG_F32 ? row->f32_ulp : row->f64_ulp), "%s is %.2f ulp off at %a", name,
                  worst, worst_at);

    for (int k = 1; k < LENGTH(kernels); k++) {
        functions[k](other, x, NULL, NULL, count);
        for (int64_t i = 0; i < bytes; i += dtype_size(dtype))
            if (!same_element(&kernels[k], (char *)other + i, (char *)first + i))
                ck_abort_msg("%s differs in %d lanes at %a", name, kernels[k].lanes,
                             element_load(dtype, (char *)x + i, 0).real);
    }
    code_unload(code);
}

static void check_approximations(void *context) {
    arena mark = arena_mark();
    for (int i = 0; i < LENGTH(APPROXIMATIONS); i++)
        for (fg_dtype dtype = FG_F32; dtype <= FG_F64; dtype++) {
            check_approximation(&APPROXIMATIONS[i], dtype);
            arena_rewind(mark);
        }
}

TEST_LOOP(elementary_functions_are_within_a_few_ulp_at_any_width, CPU_COUNT) {
    run_on_cpu(_i, check_approximations, NULL);
}

/* Softmax, masks and saturated gradients count on these being exact. */
static void check_landmarks(void *context) {
    static const struct {
        primitive p;
        double at, is;
    } landmarks[] = {{PRIM_EXP, 0, 1},           {PRIM_EXP, -INFINITY, 0}, {PRIM_EXP, -1e9, 0},
                     {PRIM_EXPM1, -50, -1},      {PRIM_COS, 0, 1},         {PRIM_TANH, 20, 1},
                     {PRIM_TANH, -INFINITY, -1}, {PRIM_ERF, -6, -1},       {PRIM_ERF, INFINITY, 1}};
    for (int i = 0; i < 2 * LENGTH(landmarks); i++) {
        fg_dtype dtype = i % 2 ? FG_F64 : FG_F32;
        kernel_function *function = NULL;
        loaded_code *code = load_kernels(&(kernel){landmarks[i / 2].p, dtype, dtype, 16}, 1, &function);
        void *x = NEW(element, 16);
        element_store(dtype, x, 0, (element){.real = landmarks[i / 2].at});
        function(x, x, NULL, NULL, 16);
        ck_assert_double_eq(element_load(dtype, x, 0).real, landmarks[i / 2].is);
        code_unload(code);
    }
}

TEST_LOOP(landmarks_are_exact, CPU_COUNT) {
    run_on_cpu(_i, check_landmarks, NULL);
}
