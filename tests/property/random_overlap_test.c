/* Random writes to inputs that overlap. The reference is the same function given only the base, from which it
 * takes the views for itself. Values, flags and gradients must agree, inside the call and after it. */
#include "runtime/random.h"
#include "support/calls.h"
#include "support/random/trial.h"

enum { SIZE = 6, VIEWS = 3, STATEMENTS = 5 };

typedef struct view_recipe {
    int64_t start, length, step;
    bool is_whole, is_detached;
} view_recipe;

typedef struct scenario {
    uint64_t seed;
    bool base_has_history;
    view_recipe views[VIEWS];
} scenario;

static int64_t next_below(uint64_t *state, int64_t bound) {
    *state = random_bits(*state, 0);
    return (int64_t)(*state % (uint64_t)bound);
}

static scenario draw_scenario(uint64_t seed) {
    scenario drawn = {.base_has_history = next_below(&seed, 3) > 0};
    for (view_recipe *v = drawn.views; v < drawn.views + VIEWS; v++) {
        v->start = next_below(&seed, SIZE - 1);
        v->step = 1 + next_below(&seed, 2);
        v->length = 1 + next_below(&seed, (SIZE - 1 - v->start) / v->step + 1);
        v->is_whole = next_below(&seed, 4) == 0;
        v->is_detached = v > drawn.views && next_below(&seed, 4) == 0;
    }
    drawn.seed = seed;
    return drawn;
}

static fg_tensor_proxy take_view(const view_recipe *v, fg_tensor_proxy base) {
    fg_tensor_proxy viewed = v->is_detached ? fg_detach(base) : base;
    return v->is_whole ? viewed : fg_slice(viewed, 0, v->start, v->start + v->length * v->step, v->step);
}

/* Reads and writes the views in a random order, and gives a sum of what it read. */
static fg_tensor_proxy work_on(const scenario *s, const fg_tensor_proxy *views, fg_tensor_proxy weight) {
    uint64_t state = s->seed;
    fg_tensor_proxy total = fg_sum(weight);
    for (int i = 0; i < STATEMENTS; i++) {
        int64_t which = next_below(&state, VIEWS), kind = next_below(&state, 4);
        fg_tensor_proxy read = fg_sum(fg_sin(views[next_below(&state, VIEWS)]));
        fg_tensor_proxy target = kind == 1 ? fg_select(views[which], 0, 0) : views[which];
        total = fg_add(total, read);
        fg_set_grad_enabled(kind != 0 && !s->views[which].is_detached);
        if (kind == 2)
            fg_copy_(target, fg_sum(weight));
        else
            fg_mul_(target, fg_add(fg_mul(read, 0.1), fg_sum(weight)));
        fg_set_grad_enabled(true);
    }
    for (int i = 0; i < VIEWS; i++)
        total = fg_add(total, fg_sum(fg_cos(views[i])));
    return total;
}

/* What the caller goes on to do with the base and its views. */
static fg_tensor_proxy afterwards(fg_tensor_proxy total, fg_tensor_proxy base, const fg_tensor_proxy *views) {
    total = fg_add(total, fg_sum(fg_square(base)));
    for (int i = 0; i < VIEWS; i++)
        total = fg_add(total, fg_sum(fg_tanh(views[i])));
    return total;
}

BODY(all_in_one) {
    const scenario *s = context;
    fg_tensor_proxy base = fg_mul(args[0], 1), views[VIEWS];
    for (int i = 0; i < VIEWS; i++)
        views[i] = take_view(&s->views[i], base);
    fg_return(traced, afterwards(work_on(s, views, args[1].proxy), base, views));
}

BODY(make_views) {
    const scenario *s = context;
    fg_tensor_proxy base = fg_mul(args[0], 1);
    fg_return(traced, base);
    for (int i = 0; i < VIEWS; i++)
        fg_return(traced, take_view(&s->views[i], base));
}

BODY(given_views) {
    fg_tensor_proxy views[] = {args[0].proxy, args[1].proxy, args[2].proxy};
    fg_return(traced, work_on(context, views, args[VIEWS].proxy));
}

BODY(go_on) {
    fg_tensor_proxy views[] = {args[2].proxy, args[3].proxy, args[4].proxy};
    fg_return(traced, afterwards(args[0].proxy, args[1].proxy, views));
}

static void expect_same_gradient(const fg_tensor *got, const fg_tensor *expected) {
    double found[SIZE] = {0}, wanted[SIZE] = {0};
    size_t bytes = (size_t)fg_tensor_count(got) * sizeof(double);
    expect_success(fg_tensor_read(fg_tensor_grad(got), found, bytes));
    expect_success(fg_tensor_read(fg_tensor_grad(expected), wanted, bytes));
    for (int i = 0; i < SIZE; i++)
        ck_assert_double_eq_tol(found[i], wanted[i], 1e-10);
}

TEST_LOOP(overlapping_inputs_are_as_views_taken_inside, 40 * effort()) {
    scenario s = draw_scenario(seed_of(_i));
    fg_tensor *x[2], *weight[2];
    for (int i = 0; i < 2; i++) {
        x[i] = fill_with_wave(sample_tensor(FG_SHAPE(SIZE), false), 1);
        expect_success(fg_tensor_set_requires_grad(x[i], s.base_has_history));
        weight[i] = LEAF_OF(0.7);
    }
    fg_tensor *expected = result_of(interpreted(all_in_one, &s), INPUTS(x[0], weight[0]));

    fg_tensor **made = call_function(interpreted(make_views, &s), INPUTS(x[1]));
    fg_function *middle = _i % 4 ? interpreted(given_views, &s) : JIT(given_views, &s);
    fg_tensor *total = result_of(middle, INPUTS(made[1], made[2], made[3], weight[1]));
    fg_tensor *got = result_of(interpreted(go_on, NULL), INPUTS(total, made[0], made[1], made[2], made[3]));

    ck_assert_double_eq_tol(fg_tensor_item(got), fg_tensor_item(expected), 1e-10);
    expect_success(fg_backward(expected));
    expect_success(fg_backward(got));
    expect_same_gradient(weight[1], weight[0]);
    if (s.base_has_history)
        expect_same_gradient(x[1], x[0]);
}
