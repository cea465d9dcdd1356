#include "trace/sizes.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

_Thread_local size_scope *current_sizes;

static size_scope *the_scope(void) {
    REQUIRE(current_sizes, FG_ERROR_INTERNAL, "a named size is used outside its program");
    return current_sizes;
}

static const named_size *declared(size_formula variable) {
    REQUIRE(variable.a < the_scope()->count, FG_ERROR_INTERNAL, "the size `%s` is another program's",
            variable.name);
    return &current_sizes->at[variable.a];
}

int64_t size_declare(const char *name, int64_t least, int64_t most, int64_t typical) {
    size_scope *scope = the_scope();
    REQUIRE(scope->count < MAX_NAMED_SIZES, FG_ERROR_LIMIT, "a program may have at most %d named sizes",
            MAX_NAMED_SIZES);
    int64_t size = size_variable(scope->count, name);
    scope->at[scope->count] = (named_size){size, least, most, most == UNBOUNDED ? typical : most};
    scope->typical[scope->count++] = typical;
    return size;
}

int64_t size_declare_measured(const char *name, int64_t limit) {
    int64_t size = size_declare(name, 0, size_most(limit), size_typical(limit));
    named_size *added = &current_sizes->at[current_sizes->count - 1];
    added->is_measured = true;
    added->measured_limit = limit;
    return size;
}

int64_t size_called(const char *name) {
    for (int i = 0; current_sizes && i < current_sizes->count; i++)
        if (strcmp(size_formula_of(current_sizes->at[i].size).name, name) == 0)
            return current_sizes->at[i].size;
    return -1;
}

bool size_is_measured(int64_t size) {
    if (!size_is_named(size))
        return false;
    size_formula f = size_formula_of(size);
    return f.operation == SIZE_VARIABLE ? declared(f)->is_measured
                                        : size_is_measured(f.a) || size_is_measured(f.b);
}

bool shape_is_measured(shape sizes) {
    bool found = false;
    for (int dim = 0; dim < sizes.rank; dim++)
        found |= size_is_measured(sizes.at[dim]);
    return found;
}

/* Ranges. The ends are long doubles, which hold any int64_t exactly, and whose products do not overflow. */

typedef struct range {
    long double least, most;
} range;

static range span(long double a, long double b, long double c, long double d) {
    return (range){fminl(fminl(a, b), fminl(c, d)), fmaxl(fmaxl(a, b), fmaxl(c, d))};
}

/* With each variable up to its bound, or else up to its `most`. */
static range range_of(int64_t size, bool to_bound) {
    if (!size_is_named(size))
        return (range){size, size};
    size_formula f = size_formula_of(size);
    if (f.operation == SIZE_VARIABLE) {
        const named_size *is = declared(f);
        return (range){is->least, is->is_measured ? range_of(is->measured_limit, to_bound).most
                                  : to_bound      ? is->bound
                                                  : is->most};
    }
    range a = range_of(f.a, to_bound), b = range_of(f.b, to_bound);
    switch (f.operation) {
    case SIZE_ADD: return (range){a.least + b.least, a.most + b.most};
    case SIZE_MUL: return span(a.least * b.least, a.least * b.most, a.most * b.least, a.most * b.most);
    case SIZE_MIN: return (range){fminl(a.least, b.least), fminl(a.most, b.most)};
    default: break;
    }
    if (b.least < 1) { // no quotient is then larger than what is divided
        long double largest = fmaxl(-a.least, a.most);
        return (range){a.least >= 0 && b.least >= 0 ? 0 : -largest, largest};
    }
    range exact = span(a.least / b.least, a.least / b.most, a.most / b.least, a.most / b.most);
    return (range){floorl(exact.least), floorl(exact.most)};
}

int64_t size_typical(int64_t size) {
    return size_is_named(size) ? size_at(size, the_scope()->typical) : size;
}

int64_t size_bound(int64_t size) {
    return size_is_named(size) ? (int64_t)fminl(fmaxl(range_of(size, true).most, 1), 0x1p59L) : size;
}

int64_t size_most(int64_t size) {
    return size_is_named(size) ? (int64_t)fminl(range_of(size, false).most, UNBOUNDED) : size;
}

shape shape_typical(shape sizes) {
    for (int i = 0; i < sizes.rank; i++)
        sizes.at[i] = size_typical(sizes.at[i]);
    return sizes;
}

/* Proofs. Ranges alone miss `n - n // 2 >= 0`, since they take the two n's for different numbers. */

typedef struct linear_form {
    int64_t rest, coefficient, atom; /* rest + coefficient * atom */
} linear_form;

/* Finds a term of `sum` that is a plain number times a minimum, a quotient by a plain number, or a measured
 * size. Those are what other formulas bound. */
static bool find_bounded_term(int64_t whole, int64_t sum, linear_form *found) {
    if (!size_is_named(sum))
        return false;
    size_formula f = size_formula_of(sum);
    if (f.operation == SIZE_ADD)
        return find_bounded_term(whole, f.b, found) || find_bounded_term(whole, f.a, found);
    bool is_scaled = f.operation == SIZE_MUL && !size_is_named(f.a);
    size_formula atom = is_scaled ? size_formula_of(f.b) : f;
    if (atom.operation != SIZE_MIN && !(atom.operation == SIZE_DIV && !size_is_named(atom.b)) &&
        !(atom.operation == SIZE_VARIABLE && declared(atom)->is_measured && is_scaled && f.a < 0))
        return false;
    *found = (linear_form){size_sub(whole, sum), is_scaled ? f.a : 1, is_scaled ? f.b : sum};
    return true;
}

static bool proves_not_negative(int64_t size, int depth) {
    linear_form form;
    if (range_of(size, false).least >= 0)
        return true;
    if (depth == 0 || !find_bounded_term(size, size, &form))
        return false;
    size_formula atom = size_formula_of(form.atom);
    int64_t c = form.coefficient;
    if (atom.operation == SIZE_VARIABLE)
        return proves_not_negative(size_add(form.rest, size_mul(c, declared(atom)->measured_limit)),
                                   depth - 1);
    if (atom.operation == SIZE_MIN) {
        bool with_a = proves_not_negative(size_add(form.rest, size_mul(c, atom.a)), depth - 1);
        bool with_b = proves_not_negative(size_add(form.rest, size_mul(c, atom.b)), depth - 1);
        return c > 0 ? with_a && with_b : with_a || with_b;
    }
    // d (a // d) is a less a remainder below d. And an integer is not negative if d times it is above -d.
    int64_t d = atom.b, scaled = size_add(size_mul(form.rest, d), size_mul(c, atom.a));
    return proves_not_negative(size_add(scaled, size_mul(d - 1, 1 - max_i64(c, 0))), depth - 1);
}

static bool is_surely_not_negative(int64_t size) {
    enum { DEEPEST_PROOF = 5 };
    return size_is_named(size) ? proves_not_negative(size, DEEPEST_PROOF) : size >= 0;
}

/* A plain number that is far beyond any size, such as the end of an open slice, is not subtracted. */
bool size_surely_at_most(int64_t a, int64_t b) {
    if (!size_is_named(a) || !size_is_named(b))
        if (range_of(a, false).most <= range_of(b, false).least)
            return true;
    if (range_of(a, false).least > range_of(b, false).most)
        return false;
    return is_surely_not_negative(size_sub(b, a));
}

/* Guards. */

/* Of two guards that differ only by a plain number, the stronger is kept. */
static void add_guard(int64_t size, bool is_nonzero) {
    size_scope *scope = the_scope();
    size_guard *place = scope->guards, *end = place + scope->guard_count;
    int64_t constant = size_constant_term(size), varying = size_sub(size, constant);
    for (; place < end; place++) {
        int64_t other = size_constant_term(place->size);
        if (place->is_nonzero != is_nonzero || size_sub(place->size, other) != varying)
            continue;
        if (other == constant || (!is_nonzero && other < constant))
            return;
        if (!is_nonzero)
            break;
    }
    REQUIRE(place < scope->guards + MAX_SIZE_GUARDS, FG_ERROR_LIMIT,
            "the program asks too many questions about its named sizes");
    scope->guard_count += place == end;
    *place = (size_guard){size, is_nonzero, size_is_measured(size), current_origin.location};
}

bool size_at_most(int64_t a, int64_t b) {
    if (!size_is_named(a) && !size_is_named(b))
        return a <= b;
    if (size_surely_at_most(a, b))
        return true;
    if (range_of(a, false).least > range_of(b, false).most)
        return false;
    int64_t slack = size_sub(b, a), excess = size_sub(-1, slack);
    if (is_surely_not_negative(excess))
        return false;
    bool holds = size_typical(slack) >= 0;
    add_guard(holds ? slack : excess, false);
    return holds;
}

bool size_is(int64_t a, int64_t b) {
    if (a == b || (!size_is_named(a) && !size_is_named(b)))
        return a == b;
    if (size_typical(a) == size_typical(b))
        return size_at_most(a, b) && size_at_most(b, a);
    range first = range_of(a, false), second = range_of(b, false);
    if (first.most < second.least || second.most < first.least)
        return false;
    int64_t difference = size_sub(a, b);
    if (!size_surely_at_most(1, difference) && !size_surely_at_most(difference, -1))
        add_guard(size_eventual_sign(difference) < 0 ? size_sub(b, a) : difference, true);
    return false;
}

int64_t size_lesser(int64_t a, int64_t b) {
    if (!size_is_named(a) && !size_is_named(b))
        return min_i64(a, b);
    if (size_surely_at_most(a, b) || size_surely_at_most(b, a))
        return size_surely_at_most(a, b) ? a : b;
    if (!the_scope()->retraces || size_is_measured(a) || size_is_measured(b))
        return size_min(a, b);

    // At a tie either is right, so the guard is chosen that will still hold when the sizes have grown.
    int64_t lead = size_typical(size_sub(b, a));
    bool is_a = lead ? lead > 0 : size_eventual_sign(size_sub(b, a)) >= 0;
    add_guard(is_a ? size_sub(b, a) : size_sub(a, b), false);
    return is_a ? a : b;
}

int64_t size_greater(int64_t a, int64_t b) {
    if (!size_is_named(a) && !size_is_named(b))
        return max_i64(a, b);
    int64_t lesser = size_lesser(a, b);
    return lesser == a ? b : lesser == b ? a : size_sub(size_add(a, b), lesser);
}

/* The most that any step of computing a size can come to, if no variable exceeds `cap`. */
static long double magnitude(int64_t size, int64_t cap) {
    if (!size_is_named(size))
        return fabsl((long double)size);
    size_formula f = size_formula_of(size);
    if (f.operation == SIZE_VARIABLE)
        return declared(f)->is_measured ? magnitude(declared(f)->measured_limit, cap)
                                        : min_i64(declared(f)->most, cap);
    long double a = magnitude(f.a, cap), b = magnitude(f.b, cap);
    return f.operation == SIZE_ADD ? a + b : f.operation == SIZE_MUL ? a * b : fmaxl(a, b);
}

/* The variables that a size depends on, with those of its limit in place of a measured one. */
static void mark_named_by_caller(int64_t size, bool *mentioned) {
    size_mark_variables(size, mentioned);
    for (int i = size_is_named(size) ? the_scope()->count - 1 : -1; i >= 0; i--)
        if (mentioned[i] && current_sizes->at[i].is_measured) {
            size_mark_variables(current_sizes->at[i].measured_limit, mentioned);
            mentioned[i] = false;
        }
}

/* A tensor's sizes fit in 64 bits, but a user's products of them need not, and Python's ints never wrap. */
static int64_t guard_against_overflow(int64_t size) {
    int64_t cap = UNBOUNDED;
    while (cap > 0 && magnitude(size, cap) > 0x1p62L)
        cap /= 2;
    if (!size_is_named(size) || cap == UNBOUNDED)
        return size;
    bool mentioned[MAX_NAMED_SIZES] = {0}, fits = cap > 0;
    mark_named_by_caller(size, mentioned);
    for (int i = 0; fits && i < current_sizes->count; i++)
        fits = !mentioned[i] || size_at_most(current_sizes->at[i].size, cap);
    return fits ? size : size_fixed(size);
}

/* The distance from a variable's typical number to the next that passes the guards; 1 for any other size. */
static int64_t guarded_period(int64_t size) {
    enum { LONGEST_PERIOD = 4096 };
    if (!size_is_named(size) || size_formula_of(size).operation != SIZE_VARIABLE || !the_scope()->retraces)
        return 1;
    int64_t numbers[MAX_NAMED_SIZES];
    memcpy(numbers, current_sizes->typical, sizeof numbers);
    for (int64_t period = 1; period <= LONGEST_PERIOD; period++) {
        numbers[size_formula_of(size).a]++;
        if (!failed_guard(current_sizes, numbers))
            return period;
    }
    return 1;
}

/* Code that has made sure that n is a multiple of 4 takes n // 2 and 2 * (n // 4) for the same size. So the
 * first is written as the second. */
static int64_t quotient_of(int64_t a, int64_t b) {
    int64_t period = size_is_named(b) || b < 2 ? 1 : guarded_period(a);
    if (period == 1 || period <= b || period % b != 0 || !size_is(a, size_mul(period, size_div(a, period))))
        return size_div(a, b);
    return size_mul(period / b, size_div(a, period));
}

/* After `if padding > 0` has failed, `n - padding` is n. */
static int64_t zero_if_guarded(int64_t size) {
    for (int i = 0; size_is_named(size) && the_scope()->retraces && i < current_sizes->guard_count; i++)
        if (!current_sizes->guards[i].is_nonzero && current_sizes->guards[i].size == size_sub(0, size) &&
            !size_is_measured(size) && size_typical(size) == 0 && size_is(size, 0))
            return 0;
    return size;
}

int64_t size_operate(int64_t a, char operation, int64_t b) {
    b = zero_if_guarded(b);
    REQUIRE(operation && strchr("+-*/%", operation), FG_ERROR_ARGUMENT,
            "the operation must be + - * / or %%");
    if (operation != '/' && operation != '%')
        return guard_against_overflow((operation == '+'   ? size_add
                                       : operation == '-' ? size_sub
                                                          : size_mul)(a, b));
    REQUIRE(!size_is(b, 0), FG_ERROR_DIVIDE_BY_ZERO, "integer division by zero");
    return (operation == '/' ? quotient_of : size_mod)(a, b);
}

int64_t size_room(int64_t size) {
    bool mentioned[MAX_NAMED_SIZES] = {0};
    mark_named_by_caller(size, mentioned);
    for (int i = 0; size_is_named(size) && i < current_sizes->count; i++)
        if (mentioned[i])
            size_at_most(current_sizes->at[i].size, current_sizes->at[i].bound);
    return size_bound(size);
}

int64_t size_suspect(int64_t size) {
    size_scope *scope = the_scope();
    for (int i = 0; i < scope->suspect_count; i++)
        if (scope->suspects[i] == size)
            return size;
    if (scope->suspect_count < MAX_SUSPECTS)
        scope->suspects[scope->suspect_count++] = size;
    return size;
}

int64_t size_fixed(int64_t size) {
    if (!size_is_named(size))
        return size;
    size_scope *scope = the_scope();
    scope->suspects[0] = size;
    scope->suspect_count = 1;
    scope->wants_fixed = true;
    fail(FG_ERROR_UNSUPPORTED, "a fixed size is needed here, but `%s` %s", size_text(size),
         size_is_measured(size) ? "depends on data" : "is named");
}

shape shape_fixed(shape sizes) {
    for (int i = 0; i < sizes.rank; i++)
        size_fixed(sizes.at[i]);
    return sizes;
}

const size_guard *failed_guard(const size_scope *scope, const int64_t *numbers) {
    for (const size_guard *guard = scope->guards; guard < scope->guards + scope->guard_count; guard++) {
        int64_t number = size_at(guard->size, numbers);
        if (!guard->is_measured && (guard->is_nonzero ? number == 0 : number < 0))
            return guard;
    }
    return NULL;
}

/* A comparison that a program has computed with is a long formula of minimums. If it has one name, and holds
 * on one side of some number, this says just that. Otherwise it gives NULL. */
static const char *as_threshold(const size_guard *guard) {
    enum { MOST_TRIES = 1 << 16 };
    bool mentioned[MAX_NAMED_SIZES] = {0}, holds = false;
    size_mark_variables(guard->size, mentioned);
    int index = -1, changes = 0;
    for (int i = 0; i < MAX_NAMED_SIZES; i++) {
        if (mentioned[i] && index >= 0)
            return NULL;
        index = mentioned[i] ? i : index;
    }
    if (!current_sizes || index < 0 || index >= current_sizes->count ||
        current_sizes->at[index].most > MOST_TRIES)
        return NULL;
    int64_t numbers[MAX_NAMED_SIZES] = {0}, change = 0;
    for (int64_t n = 0; n <= current_sizes->at[index].most; n++) {
        numbers[index] = n;
        bool now =
            guard->is_nonzero ? size_at(guard->size, numbers) != 0 : size_at(guard->size, numbers) >= 0;
        if (n > 0 && now != holds)
            changes++, change = n;
        holds = now;
    }
    return changes != 1 ? NULL
                        : format("%s %s %" PRId64, size_text(current_sizes->at[index].size),
                                 holds ? ">=" : "<=", change - !holds);
}

const char *guard_text(const size_guard *guard) {
    const char *threshold = strstr(size_text(guard->size), "min(") ? as_threshold(guard) : NULL;
    if (threshold)
        return threshold;
    int64_t added = size_positive_part(guard->size), taken = size_sub(added, guard->size);
    if (guard->is_nonzero || size_is_named(added))
        return format("%s %s %s", size_text(added), guard->is_nonzero ? "!=" : ">=", size_text(taken));
    return format("%s <= %s", size_text(taken), size_text(added));
}

const char *guard_message(const size_guard *guard) {
    fg_location at = guard->location;
    return format("%sthe program runs only where %s", at.file ? format("%s:%d: ", at.file, at.line) : "",
                  guard_text(guard));
}
