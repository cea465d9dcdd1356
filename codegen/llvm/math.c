#include "codegen/llvm/math.h"

#include "codegen/llvm/frame.h"
#include "codegen/llvm/object.h"
#include "codegen/llvm/polynomials.h"

#include <math.h>
#include <string.h>

/* What differs between f32 and f64. */
typedef struct precision {
    int fraction_bits, bias;
    const series *exp, *expm1, *log, *sin, *cos, *ln2, *half_pi;
} precision;

static const precision *precision_of(LLVMValueRef x) {
    static const precision f32 = {23,       127,      &EXP_F32, &EXPM1_F32,  &LOG_F32,
                                  &SIN_F32, &COS_F32, &LN2_F32, &HALF_PI_F32};
    static const precision f64 = {52,       1023,     &EXP_F64, &EXPM1_F64,  &LOG_F64,
                                  &SIN_F64, &COS_F64, &LN2_F64, &HALF_PI_F64};
    return holds_f64(x) ? &f64 : &f32;
}

static LLVMValueRef polynomial(const emitter *e, const series *coefficients, LLVMValueRef x) {
    LLVMValueRef sum = real_like(x, coefficients->at[coefficients->count - 1]);
    for (int i = coefficients->count - 2; i >= 0; i--)
        sum = multiply_add(e, sum, x, real_like(x, coefficients->at[i]));
    return sum;
}

/* These keep a nan, and are one instruction on x86. */
static LLVMValueRef at_most(const emitter *e, LLVMValueRef x, double limit) {
    return choose(e, test_real(e, x, LLVMRealOGT, limit), real_like(x, limit), x);
}

static LLVMValueRef at_least(const emitter *e, LLVMValueRef x, double limit) {
    return choose(e, test_real(e, x, LLVMRealOLT, limit), real_like(x, limit), x);
}

/* x = count * period + rest, with a whole count and the least rest. */
typedef struct reduced {
    LLVMValueRef count, rest;
    LLVMValueRef low_bits; /* integers whose low bits are those of count + offset */
} reduced;

static reduced reduce(const emitter *e, LLVMValueRef x, const series *period, int offset) {
    // Floats of this size are whole numbers, so adding it rounds, and leaves the count in the fraction.
    LLVMValueRef shift = real_like(x, ldexp(1.5, precision_of(x)->fraction_bits) + offset);
    LLVMValueRef shifted = multiply_add(e, x, real_like(x, 1 / (period->at[0] + period->at[1])), shift);
    reduced parts = {.count = minus(e, shifted, shift), .rest = x, .low_bits = bits_of(e, shifted)};
    for (int i = 0; i < period->count; i++)
        parts.rest = multiply_add(e, parts.count, real_like(x, -period->at[i]), parts.rest);
    return parts;
}

enum { AVX512_BYTES = 64, CURRENT_ROUNDING = 4 };

static int avx512_lanes(LLVMValueRef x) {
    return AVX512_BYTES / (holds_f64(x) ? 8 : 4);
}

/* x * 2^power in the lanes of `kept` and 0 in the others, by one instruction for each whole register. */
static LLVMValueRef avx512_scale(const emitter *e, LLVMValueRef x, LLVMValueRef power, LLVMValueRef kept) {
    int lanes = lanes_of(x), half = lanes / 2;
    if (lanes > avx512_lanes(x)) {
        LLVMValueRef parts[2];
        for (int i = 0; i < 2; i++)
            parts[i] = avx512_scale(e, lanes_from(e, x, x, i * half, half),
                                    lanes_from(e, power, power, i * half, half),
                                    lanes_from(e, kept, kept, i * half, half));
        return lanes_from(e, parts[0], parts[1], 0, lanes);
    }
    LLVMValueRef mask =
        LLVMBuildBitCast(e->builder, kept, LLVMIntTypeInContext(e->context, (unsigned)lanes), "");
    LLVMValueRef arguments[] = {x, power, real_like(x, 0), mask,
                                LLVMConstInt(LLVMInt32TypeInContext(e->context), CURRENT_ROUNDING, false)};
    const char *name = format("llvm.x86.avx512.mask.scalef.%s.512", holds_f64(x) ? "pd" : "ps");
    return emit_intrinsic(e, name, NULL, 0, arguments, LENGTH(arguments));
}

/* exp(x) = 2^count * exp(rest). A multiplication that underflows is very slow on some CPUs, so results that
 * round to 0, as for masked attention scores, are made without one. Both ways of scaling round only once,
 * and so give the same bits. */
LLVMValueRef emit_exp(const emitter *e, LLVMValueRef x) {
    const precision *is = precision_of(x);
    int vanishing = is->bias + is->fraction_bits + 1; // at a count of minus this, the result is 0
    double lowest = -vanishing * M_LN2;
    x = at_most(e, x, (is->bias + 1.25) * M_LN2);

    if (e->target->vector_bytes == AVX512_BYTES && has_features(e->target->features, "+avx512vl") &&
        lanes_of(x) >= avx512_lanes(x)) {
        reduced parts = reduce(e, x, is->ln2, vanishing);
        LLVMValueRef kept = test_real(e, x, LLVMRealUGT, lowest);
        return avx512_scale(e, polynomial(e, is->exp, parts.rest), parts.count, kept);
    }

    // The counts span more exponents than a float has, so 2^count is two factors. At `lowest` the first is 0.
    reduced parts = reduce(e, at_least(e, x, lowest), is->ln2, vanishing);
    LLVMValueRef exponent = with_integer(e, LLVMShl, parts.low_bits, is->fraction_bits);
    LLVMValueRef greatest = integer_like(exponent, (int64_t)(2 * is->bias) << is->fraction_bits);
    LLVMValueRef first = INTRINSIC(e, "llvm.umin", exponent, greatest);
    LLVMValueRef second = with_integer(e, LLVMAdd, minus(e, exponent, first),
                                       (int64_t)(2 * is->bias - vanishing) << is->fraction_bits);
    LLVMValueRef scaled = product(e, polynomial(e, is->exp, parts.rest), real_from_bits(e, first));
    return product(e, scaled, real_from_bits(e, second));
}

/* expm1(x) = 2^count * expm1(rest) + (2^count - 1), worked out halved, since 2^count alone may overflow. */
LLVMValueRef emit_expm1(const emitter *e, LLVMValueRef x) {
    const precision *is = precision_of(x);
    LLVMValueRef bounded =
        at_least(e, at_most(e, x, (is->bias + 1.25) * M_LN2), -(is->fraction_bits + 4) * M_LN2);
    reduced parts = reduce(e, bounded, is->ln2, is->bias - 1);
    LLVMValueRef rest = parts.rest;
    LLVMValueRef of_rest = multiply_add(e, product(e, rest, rest), polynomial(e, is->expm1, rest), rest);
    LLVMValueRef scale = real_from_bits(e, with_integer(e, LLVMShl, parts.low_bits, is->fraction_bits));
    LLVMValueRef half = multiply_add(e, scale, of_rest, minus(e, scale, real_like(x, 0.5)));
    LLVMValueRef tiny =
        test_real(e, INTRINSIC(e, "llvm.fabs", x), LLVMRealOLT, ldexp(1, -is->fraction_bits - 2));
    return choose(e, tiny, x, plus(e, half, half));
}

/* log(x) + correction, for a normal x > 0. With x = 2^count * (1 + f) and
 * s = f / (2 + f), log(1 + f) = 2 atanh(s), which is arranged so that its leading term is the exact f. */
static LLVMValueRef log_of_normal(const emitter *e, LLVMValueRef x, LLVMValueRef correction) {
    const precision *is = precision_of(x);
    LLVMValueRef bits = bits_of(e, x);
    LLVMValueRef whole =
        with_integer(e, LLVMAShr, minus(e, bits, bits_of(e, real_like(x, M_SQRT1_2))), is->fraction_bits);
    LLVMValueRef near_one =
        real_from_bits(e, minus(e, bits, with_integer(e, LLVMShl, whole, is->fraction_bits)));
    LLVMValueRef count =
        LLVMBuildSIToFP(e->builder, LLVMBuildTruncOrBitCast(e->builder, whole, type_beside(e, FG_I32, x), ""),
                        LLVMTypeOf(x), "");

    LLVMValueRef f = minus(e, near_one, real_like(x, 1));
    LLVMValueRef s = ratio(e, f, plus(e, f, real_like(x, 2))), square = product(e, s, s);
    LLVMValueRef tail =
        multiply_add(e, square, polynomial(e, is->log, square), LLVMBuildFNeg(e->builder, f, ""));
    LLVMValueRef small =
        multiply_add(e, s, tail, multiply_add(e, count, real_like(x, is->ln2->at[1]), correction));
    return multiply_add(e, count, real_like(x, is->ln2->at[0]), plus(e, f, small));
}

/* `usual` is the logarithm of the lanes of x that are finite and above 0. */
static LLVMValueRef log_with_edges(const emitter *e, LLVMValueRef x, LLVMValueRef usual) {
    LLVMValueRef logarithm = choose(e, test_real(e, x, LLVMRealOLT, INFINITY), usual, x);
    logarithm = choose(e, test_real(e, x, LLVMRealOLT, 0), real_like(x, NAN), logarithm);
    return choose(e, test_real(e, x, LLVMRealOEQ, 0), real_like(x, -INFINITY), logarithm);
}

LLVMValueRef emit_log(const emitter *e, LLVMValueRef x) {
    const precision *is = precision_of(x);
    LLVMValueRef subnormal = test_real(e, x, LLVMRealOLT, ldexp(1, 1 - is->bias));
    LLVMValueRef normal = choose(e, subnormal, product(e, x, real_like(x, ldexp(1, is->fraction_bits))), x);
    LLVMValueRef correction = choose(e, subnormal, real_like(x, -is->fraction_bits * M_LN2), real_like(x, 0));
    return log_with_edges(e, x, log_of_normal(e, normal, correction));
}

/* log(1 + x), and what rounding 1 + x lost, times the logarithm's slope. */
LLVMValueRef emit_log1p(const emitter *e, LLVMValueRef x) {
    LLVMValueRef one = real_like(x, 1), sum = plus(e, x, one);
    LLVMValueRef correction = ratio(e, minus(e, x, minus(e, sum, one)), sum);
    LLVMValueRef logarithm = log_with_edges(e, sum, log_of_normal(e, sum, correction));
    return choose(e, test_real(e, sum, LLVMRealOEQ, 1), x, logarithm);
}

/* An odd function that levels off at 1 by `limit`. Past it the ratio is constant, so its product with x keeps
 * growing, and is cut off at exactly 1. */
static LLVMValueRef saturating(const emitter *e, LLVMValueRef x, double limit, const series *above,
                               const series *below) {
    LLVMValueRef square = at_most(e, product(e, x, x), limit * limit);
    LLVMValueRef slope = ratio(e, polynomial(e, above, square), polynomial(e, below, square));
    return at_least(e, at_most(e, product(e, slope, x), 1), -1);
}

LLVMValueRef emit_tanh(const emitter *e, LLVMValueRef x) {
    if (!holds_f64(x))
        return saturating(e, x, 9, &TANH_F32, &TANH_DIVISOR_F32);
    LLVMValueRef magnitude = at_most(e, INTRINSIC(e, "llvm.fabs", x), 20);
    LLVMValueRef grown = emit_expm1(e, plus(e, magnitude, magnitude));
    return INTRINSIC(e, "llvm.copysign", ratio(e, grown, plus(e, grown, real_like(x, 2))), x);
}

LLVMValueRef emit_erf(const emitter *e, LLVMValueRef x) {
    return holds_f64(x) ? emit_libm(e, "erf", &x, 1) : saturating(e, x, 4, &ERF_F32, &ERF_DIVISOR_F32);
}

/* erfc |x| is exp(-x^2) times a ratio that falls slowly, and erfc(-x) = 2 - erfc(x). The exponential would
 * magnify the rounding of x^2 a hundredfold, so what was rounded off is put back: with `high` the upper half
 * of the bits of |x|, whose square is exact, x^2 = high^2 + (|x| - high) (|x| + high). */
LLVMValueRef emit_erfc(const emitter *e, LLVMValueRef x) {
    enum { LOW_BITS = 12 };
    if (holds_f64(x))
        return emit_libm(e, "erfc", &x, 1);
    LLVMValueRef size = at_most(e, INTRINSIC(e, "llvm.fabs", x), 10.25), square = product(e, size, size);
    LLVMValueRef high = real_from_bits(e, with_integer(e, LLVMAnd, bits_of(e, size), -(1 << LOW_BITS)));
    LLVMValueRef excess =
        multiply_add(e, minus(e, high, size), plus(e, high, size), minus(e, square, product(e, high, high)));
    LLVMValueRef factor = ratio(e, polynomial(e, &ERFC_F32, size), polynomial(e, &ERFC_DIVISOR_F32, size));
    LLVMValueRef tail = product(e, multiply_add(e, factor, excess, factor),
                                emit_exp(e, LLVMBuildFNeg(e->builder, square, "")));
    return choose(e, test_real(e, x, LLVMRealOLT, 0), minus(e, real_like(x, 2), tail), tail);
}

/* `usual`, but with libm's answer in the lanes of `unusual`. Vectors that have no such lane skip the calls.
 */
static LLVMValueRef libm_where(const emitter *e, LLVMValueRef unusual, const char *name, LLVMValueRef x,
                               LLVMValueRef usual) {
    rare_path slow = rare_path_open(e, any_lane(e, unusual));
    return rare_path_close(e, slow, choose(e, unusual, emit_libm(e, name, &x, 1), usual), usual);
}

/* The terms of a series after its first, which is 1, divided by its variable. */
static LLVMValueRef tail_of(const emitter *e, const series *whole, LLVMValueRef x) {
    series tail = {whole->count - 1};
    memcpy(tail.at, whole->at + 1, (size_t)tail.count * sizeof *tail.at);
    return polynomial(e, &tail, x);
}

typedef struct sine_and_cosine {
    LLVMValueRef sine, cosine;
} sine_and_cosine;

/* Of an f64 angle of at most pi / 4, in the type of `x`. Rounding the angle to f32 would cost as much as all
 * the rest, so what it loses is put back by the derivative, before the last addition rounds the answer. */
static sine_and_cosine of_small_angle(const emitter *e, LLVMValueRef angle, LLVMValueRef x) {
    const precision *is = precision_of(x);
    LLVMBuilderRef builder = e->builder;
    LLVMValueRef high = LLVMBuildFPCast(builder, angle, LLVMTypeOf(x), ""), square = product(e, high, high);
    if (holds_f64(x))
        return (sine_and_cosine){product(e, high, polynomial(e, is->sin, square)),
                                 polynomial(e, is->cos, square)};
    LLVMValueRef lost = minus(e, angle, LLVMBuildFPCast(builder, high, LLVMTypeOf(angle), ""));
    LLVMValueRef low = LLVMBuildFPCast(builder, lost, LLVMTypeOf(x), "");
    LLVMValueRef sine =
        plus(e, high, multiply_add(e, product(e, high, square), tail_of(e, is->sin, square), low));
    LLVMValueRef fall = multiply_add(e, square, tail_of(e, is->cos, square),
                                     LLVMBuildFNeg(builder, product(e, high, low), ""));
    return (sine_and_cosine){INTRINSIC(e, "llvm.copysign", sine, high), plus(e, real_like(x, 1), fall)};
}

/* Counts quarter turns, in f64 so that little is lost near a zero. cos is sin, a quarter turn further on. */
LLVMValueRef emit_trigonometric(const emitter *e, primitive p, LLVMValueRef x) {
    const precision *is = precision_of(x);
    LLVMBuilderRef builder = e->builder;
    reduced parts =
        reduce(e, LLVMBuildFPCast(builder, x, type_beside(e, FG_F64, x), ""), is->half_pi, p == PRIM_COS);
    LLVMValueRef quarters = LLVMBuildTruncOrBitCast(builder, parts.low_bits, LLVMTypeOf(bits_of(e, x)), "");
    sine_and_cosine small = of_small_angle(e, parts.rest, x);
    LLVMValueRef sine = small.sine, cosine = small.cosine;

    LLVMValueRef odd = test_integer(e, with_integer(e, LLVMAnd, quarters, 1), LLVMIntNE, 0);
    LLVMValueRef answer = choose(e, odd, cosine, sine);
    if (p == PRIM_TAN) {
        answer = ratio(e, answer, choose(e, odd, LLVMBuildFNeg(builder, sine, ""), cosine));
    } else {
        LLVMValueRef opposite = test_integer(e, with_integer(e, LLVMAnd, quarters, 2), LLVMIntNE, 0);
        answer = choose(e, opposite, LLVMBuildFNeg(builder, answer, ""), answer);
    }
    // Past this, a count times a part of pi / 2 is no longer exact.
    LLVMValueRef large = test_real(e, INTRINSIC(e, "llvm.fabs", x), LLVMRealOGT, 0x1p20);
    return libm_where(e, large, p == PRIM_SIN ? "sin" : p == PRIM_COS ? "cos" : "tan", x, answer);
}

/* Stirling's series for log gamma, of an f64 of at least 8. */
static LLVMValueRef stirling(const emitter *e, LLVMValueRef x) {
    static const series terms = {5, {1.0 / 12, -1.0 / 360, 1.0 / 1260, -1.0 / 1680, 1.0 / 1188}};
    LLVMValueRef inverse = ratio(e, real_like(x, 1), x);
    LLVMValueRef rest = multiply_add(e, polynomial(e, &terms, product(e, inverse, inverse)), inverse,
                                     minus(e, real_like(x, log(2 * M_PI) / 2), x));
    return multiply_add(e, minus(e, x, real_like(x, 0.5)), log_of_normal(e, x, real_like(x, 0)), rest);
}

/* |sin(pi x)| / pi, of an f64, by the sine and cosine of half the angle. */
static LLVMValueRef scaled_sine_of_turns(const emitter *e, LLVMValueRef x) {
    LLVMValueRef part = INTRINSIC(e, "llvm.fabs", minus(e, x, INTRINSIC(e, "llvm.rint", x)));
    sine_and_cosine half = of_small_angle(e, product(e, part, real_like(x, M_PI_2)), x);
    return product(e, product(e, half.sine, half.cosine), real_like(x, M_2_PI));
}

/* An f32 is worked out in f64. With z = |x|, gamma(z) = gamma(z + 8) / (z (z + 1) ... (z + 7)) brings a small
 * z to Stirling's series, and |gamma(-z)| = pi / (|sin(pi z)| z gamma(z)). The terms cancel near the zeros of
 * the result, so libm takes those, but for the common 1 and 2. */
LLVMValueRef emit_lgamma(const emitter *e, LLVMValueRef given) {
    enum { SHIFT = 8 };
    if (holds_f64(given))
        return emit_libm(e, "lgamma", &given, 1);
    LLVMValueRef x = LLVMBuildFPExt(e->builder, given, type_beside(e, FG_F64, given), "");
    LLVMValueRef z = INTRINSIC(e, "llvm.fabs", x), one = real_like(x, 1), rising = z;
    for (int i = 1; i < SHIFT; i++)
        rising = product(e, rising, plus(e, z, real_like(z, i)));
    LLVMValueRef is_small = test_real(e, z, LLVMRealOLT, SHIFT),
                 is_negative = test_real(e, x, LLVMRealOLT, 0);
    LLVMValueRef reflection = choose(e, is_negative, product(e, scaled_sine_of_turns(e, z), z), one);
    LLVMValueRef sum = plus(e, stirling(e, choose(e, is_small, plus(e, z, real_like(z, SHIFT)), z)),
                            emit_log(e, ratio(e, reflection, choose(e, is_small, rising, one))));
    LLVMValueRef usual = choose(e, is_negative, LLVMBuildFNeg(e->builder, sum, ""), sum);

    LLVMValueRef is_zero =
        LLVMBuildOr(e->builder, test_real(e, x, LLVMRealOEQ, 1), test_real(e, x, LLVMRealOEQ, 2), "");
    LLVMValueRef size = choose(e, is_zero, one, INTRINSIC(e, "llvm.fabs", usual));
    LLVMValueRef answer = libm_where(e, test_real(e, size, LLVMRealULT, 0x1p-14), "lgamma", x,
                                     choose(e, is_zero, real_like(x, 0), usual));
    return LLVMBuildFPTrunc(e->builder, answer, LLVMTypeOf(given), "");
}

/* A fused multiply-add takes a whole count of |b| from |a| exactly. The count is one too many if the division
 * rounded up to it. libm takes the counts that a float cannot hold, and all that is not finite. */
LLVMValueRef emit_fmod(const emitter *e, const LLVMValueRef *operands) {
    if (!e->target->has_fma)
        return emit_libm(e, "fmod", operands, 2);
    LLVMValueRef a = INTRINSIC(e, "llvm.fabs", operands[0]), b = INTRINSIC(e, "llvm.fabs", operands[1]);
    LLVMValueRef count = INTRINSIC(e, "llvm.floor", ratio(e, a, b));
    LLVMValueRef rest = multiply_add(e, LLVMBuildFNeg(e->builder, count, ""), b, a);
    rest = choose(e, test_real(e, rest, LLVMRealOLT, 0), plus(e, rest, b), rest);
    LLVMValueRef usual = INTRINSIC(e, "llvm.copysign", rest, operands[0]);
    LLVMValueRef too_many = test_real(e, count, LLVMRealUGE, ldexp(1, precision_of(a)->fraction_bits));
    LLVMValueRef unusual = LLVMBuildOr(e->builder, too_many, test_real(e, rest, LLVMRealUNO, 0), "");
    rare_path slow = rare_path_open(e, any_lane(e, unusual));
    return rare_path_close(e, slow, emit_libm(e, "fmod", operands, 2), usual);
}

LLVMValueRef emit_libm(const emitter *e, const char *name, const LLVMValueRef *operands, int count) {
    LLVMBuilderRef builder = e->builder;
    LLVMTypeRef vector = LLVMTypeOf(operands[0]), real = LLVMGetElementType(vector);
    LLVMTypeRef type = LLVMFunctionType(real, (LLVMTypeRef[]){real, real}, (unsigned)count, false);
    const char *symbol = holds_f64(operands[0]) ? name : format("%sf", name);
    LLVMValueRef function = LLVMGetNamedFunction(e->module, symbol);
    if (!function)
        function = LLVMAddFunction(e->module, symbol, type);

    LLVMBasicBlockRef before = LLVMGetInsertBlock(builder);
    LLVMBasicBlockRef loop = block_at_end(e, symbol), after = block_at_end(e, "called");
    LLVMBuildBr(builder, loop);
    LLVMPositionBuilderAtEnd(builder, loop);
    LLVMTypeRef counter = LLVMInt64TypeInContext(e->context);
    LLVMValueRef lane = phi_starting(e, before, LLVMConstNull(counter));
    LLVMValueRef so_far = phi_starting(e, before, LLVMConstNull(vector));

    LLVMValueRef arguments[2] = {0};
    for (int i = 0; i < count; i++)
        arguments[i] = LLVMBuildExtractElement(builder, operands[i], lane, "");
    LLVMValueRef called = LLVMBuildCall2(builder, type, function, arguments, (unsigned)count, "");
    LLVMValueRef answers = LLVMBuildInsertElement(builder, so_far, called, lane, "");
    LLVMValueRef next = LLVMBuildAdd(builder, lane, LLVMConstInt(counter, 1, false), "");
    phi_from(lane, loop, next);
    phi_from(so_far, loop, answers);
    LLVMValueRef end = LLVMConstInt(counter, LLVMGetVectorSize(vector), false);
    LLVMBuildCondBr(builder, LLVMBuildICmp(builder, LLVMIntEQ, next, end, ""), after, loop);
    LLVMPositionBuilderAtEnd(builder, after);
    return answers;
}
