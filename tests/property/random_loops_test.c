/* Random programs of nested loops and branches, against the same programs with every loop unrolled and every
 * branch decided. Bodies read and write the tensors around them.
 *
 * Small programs nest deeply, and become machine loops whose nests are unrolled. Large ones have one long
 * scan, with enough work that its rows are split and its products are stacked and packed. */
#include "runtime/random.h"
#include "support/random/trial.h"

enum { MOST_DEPTH = 3, FEW_STEPS = 4, MANY_STEPS = 24, MOST_CARRIES = 3 };

/* Both forms are written from the same choices. Every variable is an f64[rows, width]. */
typedef struct writer {
    uint64_t state;
    bool is_large, is_unrolled;
    text out;
    int name_count, depth;
    VECTOR(const char *) visible;
} writer;

static int choose(writer *w, int bound) {
    w->state = random_bits(w->state, 0);
    return (int)(w->state % (uint64_t)bound);
}

static const char *any_variable(writer *w) {
    int count = w->visible.count;
    return w->visible.at[choose(w, 2) ? count - 1 - choose(w, 3) : choose(w, count)];
}

static const char *new_name(writer *w, const char *stem) {
    return format("%s%d", stem, w->name_count++);
}

static void add_line(writer *w, const char *line) {
    append(&w->out, "%*s%s\n", 4 * (w->depth + 1), "", line);
}

/* "a, b, ": new variables if there is a `stem`, and otherwise any that are visible. */
static const char *variables(writer *w, int count, const char *stem) {
    text list = empty_text();
    for (int i = 0; i < count; i++) {
        const char *name = stem ? new_name(w, stem) : any_variable(w);
        append(&list, "%s, ", name);
        if (stem)
            PUSH(w->visible, name);
    }
    return list.at;
}

static void add_statements(writer *w, int count);

/* Its results are copies, as those of a loop's body are. */
static const char *define_body(writer *w, const char *extra, int parameter_count, int result_count) {
    const char *name = new_name(w, "body");
    int visible = w->visible.count;
    add_line(w, format("def %s(%s%s):", name, extra, variables(w, parameter_count, "p")));
    w->depth++;
    add_statements(w, 1 + choose(w, 3) + 2 * (w->is_large && w->depth == 1));
    text results = empty_text();
    for (int i = 0; i < result_count; i++)
        append(&results, w->is_unrolled ? "clone(%s), " : "%s, ", any_variable(w));
    add_line(w, format("return %s%s", *extra ? "n + 1, " : "", results.at));
    w->depth--;
    w->visible.count = visible;
    return name;
}

static void add_scan(writer *w) {
    int carries = 1 + choose(w, MOST_CARRIES), reverse = choose(w, 2);
    int steps = w->is_large && !w->depth ? MANY_STEPS : 1 + choose(w, FEW_STEPS);
    const char *body = define_body(w, "", carries + 1, carries + 1), *first = variables(w, carries, NULL);
    const char *xs = new_name(w, "xs"), *ys = new_name(w, "ys");
    add_line(w, format("%s = narrow(path, 0, 0, %d) * %s", xs, steps, any_variable(w)));
    const char *last = variables(w, carries, "c");
    if (w->is_unrolled) {
        text stacked = empty_text();
        for (int i = 0; i < steps; i++) {
            int row = reverse ? steps - 1 - i : i;
            add_line(w, format("%s%s_%d = %s(%sselect(%s, 0, %d))", last, ys, row, body, i ? last : first, xs,
                               row));
            append(&stacked, "%s_%d, ", ys, i);
        }
        add_line(w, format("%s = stack([%s])", ys, stacked.at));
    } else {
        add_line(w, format("%s%s = scan(%s, [%s], [%s], reverse=%s)", last, ys, body, first, xs,
                           reverse ? "True" : "False"));
    }
    add_line(w, format("%s= [mean(%s * narrow(path, 0, 0, %d), 0)]", variables(w, 1, "y"), ys, steps));
}

static void add_while_loop(writer *w) {
    int carries = 1 + choose(w, MOST_CARRIES), steps = choose(w, FEW_STEPS);
    const char *body = define_body(w, "n, ", carries, carries), *first = variables(w, carries, NULL);
    const char *last = variables(w, carries, "c");
    if (w->is_unrolled) {
        add_line(w, format("%s= %s", last, first));
        for (int i = 0; i < steps; i++)
            add_line(w, format("_, %s= %s(0, %s)", last, body, last));
        return;
    }
    add_line(w, format("def goes_on(n, %s): return lt(n, %d)", last, steps));
    add_line(w, format("_, %s= while_loop(goes_on, %s, [zeros([], dtype=i64), %s])", last, body, first));
}

static void add_branch(writer *w) {
    int operands = choose(w, 3), results = 1 + choose(w, 2), kind = choose(w, 3);
    const char *if_true = define_body(w, "", operands, results),
               *if_false = define_body(w, "", operands, results);
    const char *given = variables(w, operands, NULL), *made = variables(w, results, "b");
    if (w->is_unrolled)
        add_line(w, format("%s= %s(%s)", made, kind ? if_true : if_false, given));
    else if (kind == 2)
        add_line(w, format("%s= checkpoint(%s, [%s])", made, if_true, given));
    else
        add_line(w, format("%s= cond(eq(one, %d), %s, %s, [%s])", made, kind, if_true, if_false, given));
}

static void add_statements(writer *w, int count) {
    static const char *const expressions[] = {
        "sin(%s) + 0.5 * %s",
        "tanh(%s * %s)",
        "tanh(%s @ weight + %s)",
        "sin(linear(%s, weight, select(weight, 0, 0))) * cos(%s)",
        "sigmoid(%s @ weight) - 0.1 * (%s @ t(weight))",
        "flip(%s, [1]) * 0.5 - cos(detach(%s))",
        "sin(memory + %s) * cos(%s)",
        "softmax(%s, 1) + tanh(roll(%s, 1, 1))",
        "tanh(cumsum(%s, 1) * 0.2) + gather(%s, 1, shuffle) * 0.3",
        "sin(%s) * 0.5 + mean(%s, 0) * 0.5",
        ("tanh(%s + linalg_solve(4 * eye(2) + 0.1 * unflatten(sin(gather(%s, 1, corner)), 1, [2, 2]), "
         "ones([2], dtype=f64)) @ narrow(weight, 0, 0, 2))"),
    };
    static const char *const writes[] = {"mul_(memory, cos(%s))", "add_(row, 0.1 * mean(%s, 0))",
                                         "with no_grad(): sub_(weight, 0.01 * mean(%s))",
                                         "add_(detach(memory), 0.1 * detach(%s))",
                                         "check(lt(%s, 1e30), 'it is finite')"};
    for (int i = 0; i < count; i++) {
        int kind = choose(w, w->depth < MOST_DEPTH ? 9 - w->depth : 4);
        if (w->is_large && (w->depth != 1 || choose(w, 6)))
            kind = 0;
        if (kind < 3) {
            const char *pattern = expressions[choose(w, LENGTH(expressions))], *a = any_variable(w),
                       *b = any_variable(w);
            add_line(w, format("%s= [%s]", variables(w, 1, "v"), format(pattern, a, b)));
        } else if (kind == 3) {
            const char *pattern = writes[choose(w, LENGTH(writes))];
            add_line(w, format(pattern, any_variable(w)));
        } else {
            (void (*[])(writer *)){add_scan, add_while_loop, add_branch}[choose(w, 3)](w);
        }
    }
}

/* The last term makes every input reach the loss in both forms, whichever branches are taken. */
static const char *write_program(uint64_t seed, bool is_large, bool is_unrolled) {
    static const int sizes[2][5][2] = {{{2, 3}, {1, 8}, {3, 2}, {2, 6}, {5, 5}},
                                       {{37, 20}, {16, 32}, {130, 6}, {3, 72}, {24, 24}}};
    writer w = {seed, is_large, is_unrolled};
    const int *size = sizes[is_large][choose(&w, LENGTH(sizes[0]))];
    append(
        &w.out,
        "# one = [1]\n# weight in -0.2 .. 0.2\n"
        "def f(a: 'f64[%1$d, %2$d] requires_grad', b: 'f64[%1$d, %2$d] strides=[1, %1$d]', one: 'i64[]',\n"
        "      memory: 'f64[%1$d, %2$d] requires_grad non_leaf', weight: 'f64[%2$d, %2$d] requires_grad',\n"
        "      path: 'f64[%3$d, %1$d, %2$d] requires_grad', shuffle: 'i64[%1$d, %2$d]', corner: 'i64[%1$d, "
        "4]'):\n"
        "    row = select(memory, 0, 0)\n    mul_(memory, 1)\n    with no_grad(): mul_(weight, 1)\n"
        "    c = a * b\n",
        size[0], size[1], is_large ? MANY_STEPS : FEW_STEPS);
    PUSH(w.visible, "a");
    PUSH(w.visible, "b");
    PUSH(w.visible, "c");
    if (is_large)
        add_scan(&w);
    else
        add_statements(&w, 2 + choose(&w, 2));
    add_line(&w, format("loss = mean(sin(stack([%s]))) + mean(row * sin(a) * cos(path)) + mean(sin(weight))",
                        variables(&w, 4, NULL)));
    if (choose(&w, 3) == 0) {
        add_line(&w, "slope, = grad(loss, [a], create_graph=True)");
        add_line(&w, "loss = loss + sum(sin(slope))");
    }
    if (is_large) // a backward in the same trace may reuse what its forward made
        add_line(&w, "da, dweight, dpath = grad(loss, [a, weight, path])");
    add_line(&w, is_large ? "return detach(loss), da, dweight, dpath" : "return loss");
    return w.out.at;
}

static void compare_small_forms(void *context) {
    uint64_t seed = *(uint64_t *)context;
    const char *rolled = write_program(seed, false, false);
    test_run how = {FG_EXECUTOR_INTERPRETER, .backward = seed % 3 > 0,
                    .jvp = seed % 3 ? NULL : "a,memory,weight,path", .seed = seed};
    const fg_safetensors *expected = run_text(write_program(seed, false, true), how);
    expect_close(run_text(rolled, how), expected);
    how.executor = FG_EXECUTOR_JIT;
    imagine_machine(seed % 8 == 1 ? IMAGINED_WIDE : IMAGINED_NONE);
    if (seed % 2)
        expect_close(run_text(rolled, how), expected);
}

TEST_LOOP(loops_and_branches_agree_with_their_unrolled_form, 24 * effort()) {
    uint64_t seed = seed_of(_i);
    with_test_arena(compare_small_forms, &seed);
}

static void compare_large_forms(void *context) {
    uint64_t seed = *(uint64_t *)context;
    const char *rolled = write_program(seed, true, false);
    test_run how = {FG_EXECUTOR_INTERPRETER, .seed = seed};
    const fg_safetensors *expected = run_text(write_program(seed, true, true), how);
    how.executor = FG_EXECUTOR_JIT;
    imagine_machine((int)(seed % (IMAGINED_COUNT + 1)) + IMAGINED_NONE);
    expect_close(run_text(rolled, how), expected);
}

TEST_LOOP(long_scans_agree_with_their_unrolled_form, 6 * effort()) {
    uint64_t seed = seed_of(_i);
    with_test_arena(compare_large_forms, &seed);
}
