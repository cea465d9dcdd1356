/* fg_gradcheck and fg_gradgradcheck. Reverse and forward mode get the same three checks: a seed goes in on
 * one side of the Jacobian, and a derivative comes out on the other. */
#include "frontend/jit/settings.h"
#include "frontend/options.h"
#include "frontend/transforms/subject.h"
#include "fulgurite/transforms.h"

#include <math.h>
#include <string.h>

enum { BATCH_ROWS = 3 };

typedef struct checker {
    subject_request wanted;
    fg_gradcheck_options options;
    holdings held;
    subject subject;
} checker;

/* Reporting. */

static const char *element_text(const space *layout, int64_t position) {
    const part *owner = layout->parts.at;
    while (position >= owner->start + shape_count(owner->sizes))
        owner++;
    shape index = dense_strides(owner->sizes);
    for (int dim = 0; dim < index.rank; dim++)
        index.at[dim] = (position - owner->start) / index.at[dim] % owner->sizes.at[dim];
    return index.rank ? format("element %s of %s", shape_text(index), owner->name) : owner->name;
}

static const char *mode_text(const subject *s) {
    return s->direction == REVERSE ? "backward" : "forward mode";
}

static const char *seed_text(const subject *s) {
    return s->direction == REVERSE ? "cotangent" : "tangent";
}

static bool is_close(const checker *c, double got, double expected) {
    return got == expected || fabs(got - expected) <= c->options.atol + c->options.rtol * fabs(expected);
}

static void compare_element(const checker *c, int64_t input, int64_t output, double got, double expected) {
    const subject *s = &c->subject;
    REQUIRE(is_close(c, got, expected), FG_ERROR_CHECK,
            "the derivative of %s by %s is %.9g by %s, but %.9g by finite differences%s",
            element_text(&s->results, output), element_text(&s->inputs, input), got, mode_text(s), expected,
            isfinite(expected) ? "" : "; check at inputs that are inside the function's domain");
}

static void compare_derivatives(const checker *c, const double *got, const char *how, const double *expected,
                                const char *how_else) {
    const subject *s = &c->subject;
    for (int64_t i = 0; i < derivative_space(s)->count; i++)
        REQUIRE(is_close(c, got[i], expected[i]) || (isnan(got[i]) && isnan(expected[i])), FG_ERROR_CHECK,
                "%s gives %.9g for %s %s, but %.9g %s", mode_text(s), got[i],
                element_text(derivative_space(s), i), how, expected[i], how_else);
}

/* Against finite differences. */

/* The central difference of each result along a vector of the inputs. */
static void difference(const checker *c, const double *along, double *slopes) {
    const subject *s = &c->subject;
    arena mark = arena_mark();
    double *moved = NEW(double, s->inputs.count), *behind = NEW(double, s->results.count);
    for (int sign = -1; sign <= 1; sign += 2) {
        for (int64_t i = 0; i < s->inputs.count; i++)
            moved[i] = s->point[i] + sign * c->options.step * along[i];
        subject_evaluate(s, moved, sign < 0 ? behind : slopes);
    }
    for (int64_t i = 0; i < s->results.count; i++) // an infinity that stays put has no slope
        slopes[i] = slopes[i] == behind[i] ? 0 : (slopes[i] - behind[i]) / (2 * c->options.step);
    arena_rewind(mark);
}

static void check_every_element(const checker *c) {
    const subject *s = &c->subject;
    int64_t inputs = s->inputs.count, results = s->results.count;
    double *unit = NEW(double, max_i64(inputs, results)), *derived = NEW(double, derivative_space(s)->count);
    double *columns = arena_allocate((size_t)inputs, (size_t)results * sizeof(double)); // [inputs, results]
    for (int64_t i = 0; i < inputs; i++) {
        unit[i] = 1;
        difference(c, unit, columns + i * results);
        unit[i] = 0;
    }
    for (int64_t i = 0; i < seed_space(s)->count; i++) {
        unit[i] = 1;
        subject_derive(s, unit, NULL, derived);
        unit[i] = 0;
        for (int64_t j = 0; j < derivative_space(s)->count; j++) {
            int64_t input = s->direction == REVERSE ? j : i, output = s->direction == REVERSE ? i : j;
            compare_element(c, input, output, derived[j], columns[input * results + output]);
        }
    }
}

/* A block of the Jacobian: a range of inputs, then one of results. */
typedef struct block {
    int64_t start[2], end[2];
} block;

typedef struct projection {
    double derived, expected;
} projection;

static double dot(const double *a, const double *b, int64_t count) {
    double sum = 0;
    for (int64_t i = 0; i < count; i++)
        sum += b[i] == 0 ? 0 : a[i] * b[i];
    return sum;
}

/* v' J u, where u and v are random within the block, and 1 if they have a single element there. */
static projection project(const checker *c, block within) {
    const subject *s = &c->subject;
    arena mark = arena_mark();
    int64_t counts[2] = {s->inputs.count, s->results.count};
    double *weights[2];
    for (int side = 0; side < 2; side++) {
        weights[side] = random_vector(counts[side], 2 * c->options.seed + (uint64_t)side);
        for (int64_t i = 0; i < counts[side]; i++)
            if (i < within.start[side] || i >= within.end[side])
                weights[side][i] = 0;
        if (within.end[side] - within.start[side] == 1)
            weights[side][within.start[side]] = 1;
    }
    int seeded = s->direction == REVERSE, other = !seeded;
    double *derived = NEW(double, counts[other]), *slopes = NEW(double, counts[1]);
    subject_derive(s, weights[seeded], NULL, derived);
    difference(c, weights[0], slopes);
    projection both = {dot(derived, weights[other], counts[other]), dot(slopes, weights[1], counts[1])};
    arena_rewind(mark);
    return both;
}

static double discrepancy(projection both) {
    double gap = fabs(both.derived - both.expected);
    return isnan(gap) ? INFINITY : gap;
}

/* Halves the block, always keeping the half that disagrees more, down to one element. */
static block find_culprit(const checker *c, block within) {
    for (int side = 0; side < 2; side++)
        while (within.end[side] - within.start[side] > 1) {
            block low = within, high = within;
            low.end[side] = high.start[side] = (within.start[side] + within.end[side]) / 2;
            within = discrepancy(project(c, low)) >= discrepancy(project(c, high)) ? low : high;
        }
    return within;
}

/* A projection grows as the root of its number of terms, and must not drown the error of one. */
static void check_projection(const checker *c) {
    const subject *s = &c->subject;
    block whole = {.end = {s->inputs.count, s->results.count}};
    projection both = project(c, whole);
    double typical = fabs(both.expected) / sqrt((double)max_i64(s->inputs.count, s->results.count));
    if (discrepancy(both) <= c->options.atol + c->options.rtol * typical && isfinite(typical))
        return;
    block culprit = find_culprit(c, whole);
    both = project(c, culprit);
    compare_element(c, culprit.start[0], culprit.start[1], both.derived, both.expected);
    check_every_element(c); // many small errors, which may all be within the tolerance
}

static void check_against_differences(const checker *c) {
    (c->options.fast ? check_projection : check_every_element)(c);
}

/* Against themselves. */

static void compare_absent_with_zeros(const checker *c, const bool *absent, const char *which) {
    const subject *s = &c->subject;
    const space *seeds = seed_space(s);
    double *seed = random_vector(seeds->count, c->options.seed);
    for (int i = 0; i < seeds->parts.count; i++)
        if (absent[i])
            memset(seed + seeds->parts.at[i].start, 0,
                   (size_t)shape_count(seeds->parts.at[i].sizes) * sizeof *seed);
    int64_t count = derivative_space(s)->count;
    double *without = NEW(double, count), *with_zeros = NEW(double, count);
    subject_derive(s, seed, absent, without);
    subject_derive(s, seed, NULL, with_zeros);
    compare_derivatives(c, without, format("when the %s of %s is absent", seed_text(s), which), with_zeros,
                        "when it is zeros");
}

static void check_absent_seeds(const checker *c) {
    const space *seeds = seed_space(&c->subject);
    bool *absent = NEW(bool, seeds->parts.count);
    for (int i = 0; i < seeds->parts.count; absent[i++] = false) {
        absent[i] = true;
        compare_absent_with_zeros(c, absent, seeds->parts.at[i].name);
    }
    if (seeds->parts.count == 1)
        return;
    memset(absent, true, (size_t)seeds->parts.count);
    compare_absent_with_zeros(c, absent, c->subject.direction == REVERSE ? "every result" : "every input");
}

static void check_batched_seeds(const checker *c) {
    const subject *s = &c->subject;
    int64_t seed_count = seed_space(s)->count, count = derivative_space(s)->count;
    double *seeds = random_vector(BATCH_ROWS * seed_count, c->options.seed);
    double *batched = NEW(double, (BATCH_ROWS * count)), *looped = NEW(double, count);
    subject_derive_batch(s, seeds, BATCH_ROWS, batched);
    for (int row = 0; row < BATCH_ROWS; row++) {
        subject_derive(s, seeds + row * seed_count, NULL, looped);
        compare_derivatives(c, batched + row * count,
                            format("under vmap, in row %d of the %ss", row, seed_text(s)), looped,
                            "in a loop");
    }
}

/* The driver. */

static const struct {
    fg_derivative_check which;
    direction direction;
    void (*perform)(const checker *c);
} checks[] = {
    {FG_CHECK_BACKWARD, REVERSE, check_against_differences},
    {FG_CHECK_ABSENT_COTANGENT, REVERSE, check_absent_seeds},
    {FG_CHECK_BATCHED_BACKWARD, REVERSE, check_batched_seeds},
    {FG_CHECK_FORWARD, FORWARD, check_against_differences},
    {FG_CHECK_ABSENT_TANGENT, FORWARD, check_absent_seeds},
    {FG_CHECK_BATCHED_FORWARD, FORWARD, check_batched_seeds},
};

static void run_checks(void *context) {
    checker *c = context;
    for (int i = 0; i < LENGTH(checks); i++) {
        if (c->options.skip & checks[i].which)
            continue;
        if (!c->subject.state || c->subject.direction != checks[i].direction) {
            c->subject.direction = checks[i].direction;
            c->subject = subject_new(&c->wanted, checks[i].direction, &c->held);
        }
        if (c->subject.inputs.count && c->subject.results.count)
            checks[i].perform(c);
    }
}

static fg_status read_request(checker *c, const char *caller, const fg_gradcheck_options *given) {
    fg_gradcheck_options *options = &c->options;
    fg_status status = read_options(caller, given, options, sizeof *options);
    if (status)
        return status;
    if (!c->wanted.function)
        return report_null(caller, "function");
    if (!(options->step >= 0 && options->atol >= 0 && options->rtol >= 0))
        return report(FG_ERROR_ARGUMENT, "%s: `step`, `atol` and `rtol` cannot be negative or nan", caller);
    if (options->skip >= FG_CHECK_ALL)
        return report(FG_ERROR_ARGUMENT, "%s: `skip` %s", caller,
                      options->skip == FG_CHECK_ALL ? "leaves nothing to check" : "has unknown bits");
    options->step = options->step > 0 ? options->step : 1e-6;
    options->atol = options->atol > 0 ? options->atol : 1e-5;
    options->rtol = options->rtol > 0 ? options->rtol : 1e-3;
    c->wanted.seed = options->seed;
    c->wanted.call.statics = options->statics;
    c->wanted.call.static_count = options->static_count;
    c->wanted.call.grad_enabled = true;
    return request_check(caller, &c->wanted.call);
}

/* What the checks must give back, or put back as it was. */
typedef struct borrowed {
    holdings *held;
    generator random;
    bool grad_enabled;
    arena memory;
} borrowed;

static void end_checks(borrowed *state) {
    fg_set_grad_enabled(state->grad_enabled);
    generator_set(state->random);
    holdings_release(state->held, (holdings){0});
    arena_free(&state->memory);
}

static fg_status check(const char *caller, subject_request wanted, const fg_gradcheck_options *options) {
    checker c = {wanted};
    fg_status status = read_request(&c, caller, options);
    if (status)
        return status;

    ON_EXIT(end_checks) borrowed state = {&c.held, generator_get(), fg_set_grad_enabled(true)};
    status = protect_trace(&state.memory, run_checks, &c);
    if (status == FG_ERROR_AUTOGRAD && c.subject.direction == FORWARD)
        report(status,
               "%s (in the checks of forward mode, where no input requires grad; they can be skipped)",
               fg_last_error());
    return status;
}

fg_status fg_gradcheck(fg_function *function, fg_tensor *const *inputs, int input_count,
                       const fg_gradcheck_options *options) {
    return check(__func__, (subject_request){function, {inputs, input_count}}, options);
}

fg_status fg_gradgradcheck(fg_function *function, fg_tensor *const *inputs, int input_count,
                           const fg_gradcheck_options *options) {
    return check(__func__, (subject_request){function, {inputs, input_count}, .second_order = true}, options);
}
