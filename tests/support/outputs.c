/* The helpers of program.h that read and compare named tensors. */
#include "support/program.h"

#include "runtime/tensor.h"

#include <math.h>
#include <string.h>

static const fg_tensor *named(const fg_safetensors *tensors, const char *name) {
    const fg_tensor *found = fg_safetensors_get(tensors, name);
    ck_assert_msg(found, "%s is missing", name);
    return found;
}

static element element_at(const fg_tensor *tensor, int64_t index) {
    int64_t offset = 0;
    for (int dim = tensor->shape.rank - 1; dim >= 0; dim--) {
        offset += index % tensor->shape.at[dim] * tensor->strides.at[dim];
        index /= tensor->shape.at[dim];
    }
    return element_load(tensor->dtype, tensor->data, offset);
}

static double real_of(element number, fg_dtype dtype) {
    return element_convert(number, dtype, FG_F64).real;
}

double element_of(const fg_safetensors *tensors, const char *name, int64_t index) {
    const fg_tensor *tensor = named(tensors, name);
    ck_assert_msg(index >= 0 && index < fg_tensor_count(tensor), "%s has no element %ld", name, index);
    return real_of(element_at(tensor, index), tensor->dtype);
}

const double *elements_of(const fg_safetensors *tensors, const char *name) {
    const fg_tensor *tensor = named(tensors, name);
    int64_t count = fg_tensor_count(tensor);
    double *numbers = NEW(double, count);
    for (int64_t i = 0; i < count; i++)
        numbers[i] = real_of(element_at(tensor, i), tensor->dtype);
    return numbers;
}

static double typical_magnitude(const element *numbers, int64_t count) {
    double mean = 0;
    for (int64_t i = 0; i < count; i++)
        mean += isfinite(numbers[i].real) ? fabs(numbers[i].real) / (double)count : 0;
    return fmax(mean, 0.01);
}

static bool is_close(double got, double expected, double tolerance, double typical) {
    if (!isfinite(expected))
        return isnan(expected) ? isnan(got) : got == expected;
    return fabs(got - expected) <= tolerance * fabs(expected) + tolerance * typical;
}

static void expect_elements(const char *name, const fg_tensor *got, const element *expected) {
    static const double tolerances[DTYPE_COUNT] = {
        [FG_F16] = 4e-3, [FG_BF16] = 3e-2, [FG_F32] = 1e-4, [FG_F64] = 1e-9};
    int64_t count = fg_tensor_count(got);
    double tolerance = tolerances[got->dtype],
           typical = tolerance > 0 ? typical_magnitude(expected, count) : 0;
    for (int64_t i = 0; i < count; i++) {
        element number = element_at(got, i);
        if (tolerance > 0 ? !is_close(number.real, expected[i].real, tolerance, typical)
                          : number.integer != expected[i].integer)
            ck_abort_msg("%s[%ld] is %.17g, not %.17g", name, i, real_of(number, got->dtype),
                         real_of(expected[i], got->dtype));
    }
}

typedef struct comparison {
    const fg_safetensors *got, *expected;
    const char *claims;
} comparison;

static void expect_word(const fg_safetensors *got, const char *key, const char *expected) {
    const char *word = fg_safetensors_get(got, key) ? "a tensor" : fg_safetensors_get_metadata(got, key);
    word = word ? word : "absent";
    ck_assert_msg(strcmp(word, expected) == 0, "%s is %s, not %s", key, word, expected);
}

/* A complex tensor's parts, along one more dim; or any other tensor as it is. */
static const fg_tensor *as_real(const fg_tensor *tensor) {
    if (!dtype_is_complex(tensor->dtype))
        return tensor;
    fg_tensor *pairs = COPY(fg_tensor, tensor, 1);
    pairs->dtype = dtype_of_parts(tensor->dtype);
    for (int dim = 0; dim < tensor->shape.rank; dim++)
        pairs->strides.at[dim] *= 2;
    shape_push(&pairs->shape, 2);
    shape_push(&pairs->strides, 1);
    return pairs;
}

static void compare_files(void *context) {
    const comparison *both = context;
    for (int i = 0; i < fg_safetensors_count(both->got); i++)
        expect_word(both->expected, fg_safetensors_name(both->got, i), "a tensor");
    for (int i = 0; i < fg_safetensors_count(both->expected); i++) {
        const char *name = fg_safetensors_name(both->expected, i);
        const fg_tensor *got = named(both->got, name), *expected = named(both->expected, name);
        ck_assert_msg(tensor_has_type(got, expected->dtype, &expected->shape), "%s is %s, not %s", name,
                      TYPE_OF(got), TYPE_OF(expected));
        got = as_real(got), expected = as_real(expected);
        element *numbers = NEW(element, fg_tensor_count(expected));
        for (int64_t j = 0; j < fg_tensor_count(expected); j++)
            numbers[j] = element_at(expected, j);
        expect_elements(name, got, numbers);

        const char *keys[] = {format("%s.requires_grad", name), format("%s.is_leaf", name)};
        for (int j = 0; j < LENGTH(keys); j++) {
            const char *word = fg_safetensors_get_metadata(both->expected, keys[j]);
            expect_word(both->got, keys[j], word ? word : "absent");
        }
    }
}

void expect_close(const fg_safetensors *got, const fg_safetensors *expected) {
    with_test_arena(compare_files, &(comparison){got, expected});
}

static void check_claim(const fg_safetensors *outputs, const char *claim) {
    const char *name = format("%.*s", (int)strcspn(claim, " :"), claim), *rest = claim + strlen(name);
    if (strncmp(rest, " is ", 4) == 0) {
        expect_word(outputs, name, rest + 4);
        return;
    }
    const fg_tensor *got = named(outputs, name);
    const char *type = format(": %s", TYPE_OF(got)), *listed = strchr(rest, '=');
    ck_assert_msg(*rest == ':' ? strncmp(rest, type, strlen(type)) == 0 : listed != NULL,
                  "%s%s, but expected %s", name, type, claim);
    if (listed)
        expect_elements(name, got, read_elements(listed + 1, name, got));
}

static void check_claims(void *context) {
    const comparison *work = context;
    for (char *rest = format("%s", work->claims); rest;) {
        const char *claim = strsep(&rest, ";\n");
        claim += strspn(claim, " ");
        if (*claim)
            check_claim(work->got, claim);
    }
}

void expect_outputs(const fg_safetensors *outputs, const char *expected) {
    with_test_arena(check_claims, &(comparison){outputs, .claims = expected});
}
