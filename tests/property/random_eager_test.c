/* Random programs with views, writes, aliased inputs and grad modes, against an eager execution that uses no
 * pass: their values, and their derivatives in both modes against its finite differences. */
#include "runtime/tensor.h"
#include "support/random/eager.h"
#include "support/random/trial.h"

#include <math.h>
#include <string.h>

static void check_values(const trial *t) {
    test_run how = {FG_EXECUTOR_INTERPRETER, .seed = t->wanted.seed};
    const fg_safetensors *got = run_text(t->program.text, how);
    fg_safetensors *expected =
        run_eagerly(parse_text(t->program.text), sample_inputs(t->program.text, how), (eager_options){0});
    for (int i = 0; i < fg_safetensors_count(expected); i++)
        if (count_of(expected, fg_safetensors_name(expected, i)))
            expect_tensor_near(t, fg_safetensors_name(expected, i), got, expected, NULL);
    for (int i = 0; i < fg_safetensors_count(got); i++) {
        const char *name = fg_safetensors_name(got, i);
        ck_assert_msg(!count_of(got, name) || count_of(expected, name), "%s should not be written", name);
    }
    fg_safetensors_free(expected);
}

TEST_LOOP(values_agree_with_eager_execution, 60 * effort()) {
    try_seed(check_values, (recipe){seed_of(_i), FG_F64, ROOM_SMALL});
}

/* The sum of a[name + a_suffix] * b[name + b_suffix], over the tensors of `a` that have that suffix. */
static double inner_product(const fg_safetensors *a, const char *a_suffix, const fg_safetensors *b,
                            const char *b_suffix) {
    double sum = 0;
    for (int i = 0; i < fg_safetensors_count(a); i++) {
        const char *name = fg_safetensors_name(a, i);
        int stem = (int)strcspn(name, ".");
        const char *partner = format("%.*s%s", stem, name, b_suffix);
        if (strcmp(name + stem, a_suffix) != 0 || !count_of(b, partner))
            continue;
        const double *left = elements_of(a, name), *right = elements_of(b, partner);
        for (int64_t j = 0, count = count_of(a, name); j < count; j++)
            sum += left[j] * right[j];
    }
    return sum;
}

/* The slope of the results times their cotangents, along the tangents. A program can sit exactly on a kink,
 * as a maximum over a filled tensor does; the two sides then differ, and say nothing about the slope. */
static void expect_slope(const trial *t, const fg_safetensors *inputs, bool reverse, double slope) {
    const double step = 1e-6;
    double heights[3];
    for (int i = 0; i < 3; i++) {
        fg_safetensors *moved =
            run_eagerly(parse_text(t->program.text), inputs, (eager_options){(i - 1) * step, reverse});
        heights[i] = inner_product(moved, "", inputs, ".cotangent");
        fg_safetensors_free(moved);
    }
    double left = (heights[1] - heights[0]) / step, right = (heights[2] - heights[1]) / step;
    if (fabs(right - left) > 1e-2 * (1 + fabs(left)))
        return;
    ck_assert_msg(fabs(slope - (left + right) / 2) <= fabs(right - left) + 1e-6 * (1 + fabs(slope)),
                  "%s mode gives the slope %.9g, but the differences are %.9g and %.9g",
                  reverse ? "reverse" : "forward", slope, left, right);
}

/* Only the parameters that require grad move. */
static const fg_safetensors *inputs_with_directions(const trial *t) {
    fg_safetensors *inputs = sample_inputs(
        t->program.text, (test_run){.backward = true, .jvp = t->program.flagged, .seed = t->wanted.seed});
    const trace *captured = parse_text(t->program.text);
    EACH (input, captured->parameters) {
        fg_tensor *tangent = fg_safetensors_get(inputs, format("%s.tangent", input->value->name));
        if (tangent && !input->requires_grad)
            memset(tangent->data, 0, (size_t)tangent->span);
    }
    return inputs;
}

static void check_derivatives(const trial *t) {
    const fg_safetensors *inputs = inputs_with_directions(t);
    const fg_safetensors *back =
        run_text(t->program.text, (test_run){FG_EXECUTOR_INTERPRETER, .backward = true, .inputs = inputs});
    expect_slope(t, inputs, true, inner_product(back, ".grad", inputs, ".tangent"));
    const fg_safetensors *forth = run_text(
        t->program.text, (test_run){FG_EXECUTOR_INTERPRETER, .jvp = t->program.flagged, .inputs = inputs});
    expect_slope(t, inputs, false, inner_product(forth, ".tangent", inputs, ".cotangent"));
}

TEST_LOOP(derivatives_agree_with_finite_differences, 60 * effort()) {
    try_seed(check_derivatives, (recipe){seed_of(_i), FG_F64, ROOM_SMALL});
}
