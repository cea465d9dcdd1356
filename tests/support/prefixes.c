#include "support/prefixes.h"

#include "codegen/executable.h"
#include "runtime/memory.h"
#include "runtime/random.h"
#include "support/test.h"
#include "trace/nesting.h"

#include <math.h>
#include <string.h>

enum { NAN_BYTE = 0xff, SEEDED_INTEGERS = 64 };

/* The parameters, and then the results. */
static values arguments_of(const trace *t) {
    return values_joined(parameters_of(t), results_of(t));
}

static void *full_of_nans(size_t bytes) {
    char *start = NEW(char, bytes + MEMORY_ALIGNMENT);
    return memset(start + -(uintptr_t)start % MEMORY_ALIGNMENT, NAN_BYTE, bytes);
}

static void seed(const value *x, void *elements) {
    for (int64_t i = 0, count = shape_count(x->shape); i < count; i++) {
        double unit = random_unit(random_bits(1, (uint64_t)x->id), (uint64_t)i);
        element_store(x->dtype, elements, i,
                      dtype_is_float(x->dtype)
                          ? (element){.real = 2 * unit - 1}
                          : (element){.integer = (int64_t)(unit * (double)SEEDED_INTEGERS)});
    }
}

/* Gives the arguments as the call leaves them. */
static void **run(const trace *t, const executable *code, shape counts, int threads) {
    values all = arguments_of(t);
    void **arguments = NEW(void *, all.count);
    for (int i = 0, next = 0; i < all.count; i++) {
        const value *x = all.at[i];
        arguments[i] = full_of_nans((size_t)(shape_count(x->shape) * dtype_size(x->dtype)));
        if (i < t->parameters.count && x->dtype == FG_I64 && !x->shape.rank)
            *(int64_t *)arguments[i] = counts.at[next++];
        else if (i < t->parameters.count)
            seed(x, arguments[i]);
    }
    propagate(executable_run(code, arguments, NULL, full_of_nans(executable_workspace_bytes(code, threads)),
                             threads));
    return arguments;
}

typedef struct outcomes {
    const void *expected, *alone, *shared;
} outcomes;

static double real_at(const value *x, const void *elements, int64_t index) {
    return element_convert(element_load(x->dtype, elements, index), x->dtype, FG_F64).real;
}

/* NULL if all is well. */
static const char *find_difference(const value *x, outcomes of) {
    int64_t count = shape_count(x->shape), specified = 0;
    double total = 0, tolerance = x->dtype == FG_F64 ? 1e-10 : x->dtype == FG_F32 ? 2e-4 : 3e-2;
    for (int64_t i = 0; i < count; i++) {
        double wanted = real_at(x, of.expected, i);
        total += isfinite(wanted) ? fabs(wanted) : 0;
        specified += isfinite(wanted);
    }
    double typical = 0.1 + total / (double)max_i64(specified, 1);
    for (int64_t i = 0; i < count; i++) {
        double wanted = real_at(x, of.expected, i), got = real_at(x, of.alone, i);
        if (isnan(wanted))
            continue;
        if (got != wanted && !(fabs(got - wanted) <= tolerance * (fabs(wanted) + typical)))
            return format("element %ld is %.9g, not %.9g", i, got, wanted);
        if (got != real_at(x, of.shared, i))
            return format("element %ld depends on the number of threads", i);
    }
    return NULL;
}

void expect_prefixes_agree(const trace *functional, const shape *count_lists, int list_count) {
    executable *interpreted = executable_new(functional, EXECUTOR_INTERPRETER);
    executable *compiled = executable_new(functional, EXECUTOR_JIT);
    values all = arguments_of(functional);
    for (const shape *counts = count_lists; counts < count_lists + list_count; counts++) {
        arena mark = arena_mark();
        void **expected = run(functional, interpreted, *counts, 1);
        void **alone = run(functional, compiled, *counts, 1),
             **shared = run(functional, compiled, *counts, 3);
        for (int i = 0; i < all.count; i++) {
            const char *difference = find_difference(all.at[i], (outcomes){expected[i], alone[i], shared[i]});
            ck_assert_msg(!difference, "with the counts %s, in argument %d, %s", shape_text(*counts), i,
                          difference);
        }
        arena_rewind(mark);
    }
    executable_free(compiled);
    executable_free(interpreted);
}
