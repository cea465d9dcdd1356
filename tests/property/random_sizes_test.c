/* Named sizes in random formulas and programs, against plain numbers. The interpreter starts with nans in all
 * padding, so a mask that is missing shows in the results. */
#include "runtime/random.h"
#include "support/random/trial.h"
#include "trace/sizes.h"

#include <stdlib.h>
#include <string.h>

/* Formulas. */

enum { LARGEST = 7 };

typedef struct formula {
    int64_t size, numbers[LARGEST + 1][LARGEST + 1]; /* by the values of the two names */
} formula;

static int64_t floored(int64_t a, int64_t b) {
    return a / b - (a % b < 0);
}

static formula random_formula(uint64_t seed, int depth) {
    formula made = {0}, a = {0}, b = {0};
    uint64_t kind = random_bits(seed, 0) % (depth ? 6 : 3);
    int64_t number = (int64_t)(random_bits(seed, 1) % 5) + 1;
    if (depth) {
        a = random_formula(random_bits(seed, 2), depth - 1);
        b = random_formula(random_bits(seed, 3), (int)(random_bits(seed, 4) % (uint64_t)depth));
    }
    int64_t leaves[] = {size_called("n"), size_called("m"), number};
    int64_t sizes[] = {size_add(a.size, b.size), size_sub(a.size, b.size), size_mul(a.size, b.size),
                       size_div(a.size, number), size_mod(a.size, number), size_min(a.size, b.size)};
    made.size = depth ? sizes[kind] : leaves[kind];
    for (int n = 0; n <= LARGEST; n++)
        for (int m = 0; m <= LARGEST; m++) {
            int64_t x = a.numbers[n][m], y = b.numbers[n][m], plain[] = {n, m, number};
            int64_t numbers[] = {
                x + y, x - y, x * y, floored(x, number), x - floored(x, number) * number, min_i64(x, y)};
            made.numbers[n][m] = depth ? numbers[kind] : plain[kind];
        }
    return made;
}

static void check_formulas(void *context) {
    uint64_t seed = *(uint64_t *)context;
    current_sizes = NEW(size_scope, 1);
    size_declare("n", 0, LARGEST, (int64_t)(seed % LARGEST));
    size_declare("m", 0, LARGEST, 3);
    formula a = random_formula(seed, 3), b = random_formula(~seed, (int)(seed % 3));
    bool is_sure = size_surely_at_most(a.size, b.size), is_at_most = size_at_most(a.size, b.size);
    bool is_equal = size_is(a.size, b.size);
    ck_assert(!failed_guard(current_sizes, current_sizes->typical));
    for (int n = 0; n <= LARGEST; n++)
        for (int m = 0; m <= LARGEST; m++) {
            int64_t x = a.numbers[n][m], y = b.numbers[n][m], at[] = {n, m};
            bool is_right =
                size_at(a.size, at) == x && size_substituted(a.size, at) == x && x <= size_bound(a.size) &&
                (!is_sure || x <= y) &&
                (failed_guard(current_sizes, at) || (is_at_most == (x <= y) && is_equal == (x == y)));
            if (!is_right)
                ck_abort_msg("%s and %s, at n = %d and m = %d", size_text(a.size), size_text(b.size), n, m);
        }
    current_sizes = NULL;
}

TEST(formulas_and_guarded_answers_hold_at_every_size) {
    for (uint64_t seed = 0; seed < 2000 * (uint64_t)effort(); seed++)
        with_test_arena(check_formulas, &seed);
}

/* Programs. */

/* The largest size of the first parameter. */
static int64_t size_to_name(const char *program) {
    int64_t largest = 0;
    for (const char *c = strchr(strstr(program, "def "), '['); *c != ']'; c++)
        largest = max_i64(largest, strtol(c, NULL, 10));
    return largest;
}

/* With `n` wherever that number is in an annotation or a list. Many such programs are no longer valid. */
static const char *with_name(const char *program, int64_t size) {
    const char *c = strstr(program, "def ");
    text made = {0};
    append(&made, "%.*s", (int)(c - program), program);
    for (int depth = 0; *c;) {
        size_t length = (size_t)max_i64((int64_t)strspn(c, "0123456789.abcdefghijklmnopqrstuvwxyz_"), 1);
        depth += (*c == '[') - (*c == ']');
        const char *word = format("%.*s", (int)length, c);
        append(&made, "%s", depth && strcmp(word, size_text(size)) == 0 ? "n" : word);
        c += length;
    }
    return made.at;
}

/* Gives whether the program could be compared at that size. */
static bool compare_at(const trial *t, test_size size) {
    test_run how = mode_of(t, FG_EXECUTOR_INTERPRETER);
    how.sizes[0] = (test_size){size.name, size.actual};
    const fg_safetensors *expected = try_text(t->program.text, how);
    how.sizes[0] = size;
    for (int turn = 0; turn < 2; turn++, how.executor = FG_EXECUTOR_JIT) {
        const fg_safetensors *got = try_text(t->program.text, how);
        ck_assert_msg(got || last_status() != FG_ERROR_INTERNAL, "%s\n%s", fg_last_error(), t->program.text);
        ck_assert_msg(!got || expected, "it runs only with names, at %ld:\n%s", size.actual, t->program.text);
        ck_assert_msg(got || !turn, "only the interpreter runs it: %s", fg_last_error());
        if (!got)
            return false;
        expect_close(got, expected);
    }
    return true;
}

static void compare_programs(void *context) {
    enum { WANTED = 2, MOST_TRIED = 1000 };
    int round = *(int *)context, compared = 0;
    for (int i = 0; i < MOST_TRIED && compared < WANTED; i++) {
        trial t = {{seed_of(round) * MOST_TRIED + (uint64_t)i, FG_F64,
                    round % 4 ? ROOM_SMALL : ROOM_LARGE / 10, .may_train = true}};
        t.program = generate_program(t.wanted);
        int64_t size = size_to_name(t.program.text), bound = size + 1 + i % 9;
        t.program.text = with_name(t.program.text, size);
        if (size < 3 || !compare_at(&t, (test_size){"n", size, bound}))
            continue;
        compared++;
        for (int64_t other = 0; other < size; other = 2 * other + 1)
            compare_at(&t, (test_size){"n", other, bound});
    }
    ck_assert_int_eq(compared, WANTED);
}

TEST_LOOP(programs_give_what_they_do_with_plain_sizes, 12 * effort()) {
    with_test_arena(compare_programs, &_i);
}
