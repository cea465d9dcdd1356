/* A formula is a polynomial with integer coefficients. Its factors are atoms: variables, and the quotients
 * and minima that no polynomial expresses. Arithmetic opens its operands into lists of terms, works on
 * those, and looks the sorted result up in a table of all the formulas that the process has made. */
#include "runtime/size.h"

#include "runtime/lock.h"
#include "runtime/table.h"

#include <inttypes.h>
#include <string.h>

enum { MAX_DEGREE = 8, MAX_TERMS = 48, MAX_FORMULAS = 1 << 20 };

/* The coefficient times the product of the factors. Those ascend, and the unused ones are 0. */
typedef struct term {
    int64_t coefficient, degree, factors[MAX_DEGREE];
} term;

/* The terms descend in the order of compare_products. None has the coefficient 0. */
typedef struct polynomial {
    int count;
    term at[MAX_TERMS];
} polynomial;

typedef struct entry {
    int64_t size;
    size_formula formula;
    int term_count;
    const term *terms;
} entry;

/* The table. An entry never changes, so reading one takes no lock. */

static const entry *entries[MAX_FORMULAS];
static struct {
    lock adding;
    arena memory;
    table by_key;
    int count;
} formulas;

static const entry *entry_of(int64_t named) {
    const entry *found = entries[(named & SIZE_NUMBER_BITS) >> 32];
    REQUIRE(found, FG_ERROR_LIMIT, "the integer %" PRId64 " is reserved for named sizes", named);
    return found;
}

typedef struct addition {
    const void *key;
    size_t key_bytes;
    entry wanted; /* an atom has no terms yet, since its one term is itself */
} addition;

static void find_or_add(void *context) {
    addition *job = context;
    const entry **place = (const entry **)table_insert(&formulas.by_key, job->key, job->key_bytes);
    if (!*place) {
        REQUIRE(formulas.count < MAX_FORMULAS, FG_ERROR_LIMIT, "there are too many formulas of named sizes");
        entry *added = COPY(entry, &job->wanted, 1);
        const char *name = added->formula.name;
        added->size = SIZE_MARK | (int64_t)formulas.count << 32;
        added->formula.name = name ? COPY(char, name, strlen(name) + 1) : NULL;
        added->terms = added->terms ? COPY(term, added->terms, added->term_count)
                                    : COPY(term, (&(term){1, 1, {added->size}}), added->term_count = 1);
        *place = entries[formulas.count++] = added;
    }
    job->wanted.size = (*place)->size;
}

static int64_t kept_once(addition job) {
    lock_take(&formulas.adding);
    fg_status status = protect(&formulas.memory, find_or_add, &job);
    lock_give(&formulas.adding);
    propagate(status);
    return job.wanted.size;
}

/* The three kinds of key differ in their first word: a polynomial's is a coefficient, and is never 0. */

int64_t size_variable(int index, const char *name) {
    size_t bytes = 3 * sizeof(int64_t) + strlen(name);
    int64_t *words = arena_allocate(bytes + 1, 1);
    words[1] = SIZE_VARIABLE, words[2] = index;
    memcpy(&words[3], name, strlen(name) + 1);
    return kept_once((addition){words, bytes, {.formula = {SIZE_VARIABLE, index, 0, name}}});
}

static int64_t atom(size_operation operation, int64_t a, int64_t b) {
    int64_t words[] = {0, operation, a, b};
    return kept_once((addition){words, sizeof words, {.formula = {operation, a, b}}});
}

/* Polynomials. */

static int64_t exact(bool overflowed, const int64_t *result) {
    REQUIRE(!overflowed && !size_is_named(*result), FG_ERROR_LIMIT, "a size is too large");
    return *result;
}

static int64_t sum_of(int64_t a, int64_t b) {
    return exact(__builtin_add_overflow(a, b, &a), &a);
}

static int64_t product_of(int64_t a, int64_t b) {
    return exact(__builtin_mul_overflow(a, b, &a), &a);
}

static void open_size(int64_t size, polynomial *p) {
    if (size_is_named(size)) {
        p->count = entry_of(size)->term_count;
        memcpy(p->at, entry_of(size)->terms, (size_t)p->count * sizeof *p->at);
    } else {
        p->count = size != 0;
        p->at[0] = (term){size};
    }
}

/* Its formula splits off the last term, or else the coefficient, or else the last factor. */
static int64_t size_of_terms(const term *terms, int count) {
    if (count == 0 || (count == 1 && terms->degree == 0))
        return count ? terms->coefficient : 0;
    if (count == 1 && terms->degree == 1 && terms->coefficient == 1)
        return terms->factors[0];
    size_formula split = {count > 1 ? SIZE_ADD : SIZE_MUL};
    term rest = *terms;
    if (count > 1) {
        split.a = size_of_terms(terms, count - 1);
        split.b = size_of_terms(&terms[count - 1], 1);
    } else if (rest.coefficient != 1) {
        split.a = rest.coefficient, rest.coefficient = 1;
        split.b = size_of_terms(&rest, 1);
    } else {
        split.b = rest.factors[--rest.degree], rest.factors[rest.degree] = 0;
        split.a = size_of_terms(&rest, 1);
    }
    return kept_once((addition){terms, (size_t)count * sizeof *terms, {0, split, count, terms}});
}

/* An order of atoms that depends only on their formulas, and not on which the process happened to make first.
 */
static int compare_sizes(int64_t a, int64_t b) {
    if (a == b || !size_is_named(a) || !size_is_named(b))
        return (a > b) - (a < b);
    size_formula x = size_formula_of(a), y = size_formula_of(b);
    if (x.operation != y.operation)
        return x.operation > y.operation ? 1 : -1;
    return x.a != y.a ? compare_sizes(x.a, y.a) : x.name ? strcmp(x.name, y.name) : compare_sizes(x.b, y.b);
}

/* By degree, and then as in a dictionary. Multiplying both by one atom keeps the order, as division needs. */
static int compare_products(const term *a, const term *b) {
    int order = (int)(a->degree - b->degree);
    for (int i = 0; !order && i < a->degree; i++)
        order = compare_sizes(b->factors[i], a->factors[i]);
    return order;
}

static void add_term(polynomial *p, term added) {
    term *place = p->at, *end = p->at + p->count;
    while (place < end && compare_products(place, &added) > 0)
        place++;
    if (place < end && compare_products(place, &added) == 0) {
        added.coefficient = sum_of(added.coefficient, place->coefficient);
        memmove(place, place + 1, (size_t)(--end - place) * sizeof *place);
        p->count--;
    }
    if (!added.coefficient)
        return;
    REQUIRE(p->count++ < MAX_TERMS, FG_ERROR_LIMIT, "a formula of named sizes has too many terms");
    memmove(place + 1, place, (size_t)(end - place) * sizeof *place);
    *place = added;
}

static term multiplied(const term *a, const term *b) {
    term product = {product_of(a->coefficient, b->coefficient), a->degree + b->degree};
    REQUIRE(product.degree <= MAX_DEGREE, FG_ERROR_LIMIT, "more than %d named sizes are multiplied",
            MAX_DEGREE);
    for (int i = 0, j = 0, next = 0; next < product.degree; next++) {
        bool from_a = j == b->degree || (i < a->degree && compare_sizes(a->factors[i], b->factors[j]) <= 0);
        product.factors[next] = from_a ? a->factors[i++] : b->factors[j++];
    }
    return product;
}

/* False unless `divisor` divides `a`. */
static bool divide_term(const term *a, const term *divisor, term *quotient) {
    *quotient = (term){size_compute(SIZE_DIV, a->coefficient, divisor->coefficient)};
    int matched = 0;
    for (int i = 0; i < a->degree; i++)
        if (matched < divisor->degree && a->factors[i] == divisor->factors[matched])
            matched++;
        else
            quotient->factors[quotient->degree++] = a->factors[i];
    return matched == divisor->degree &&
           size_compute(SIZE_MUL, quotient->coefficient, divisor->coefficient) == a->coefficient;
}

/* Arithmetic. */

int64_t size_add(int64_t a, int64_t b) {
    if (!size_is_named(a) && !size_is_named(b))
        return sum_of(a, b);
    if (!a || !b)
        return a ? a : b;
    polynomial sum, added;
    open_size(a, &sum), open_size(b, &added);
    EACH (each, added)
        add_term(&sum, *each);
    return size_of_terms(sum.at, sum.count);
}

int64_t size_mul(int64_t a, int64_t b) {
    if (!size_is_named(a) && !size_is_named(b))
        return product_of(a, b);
    if (a == 1 || b == 1)
        return a == 1 ? b : a;
    polynomial left, right, product;
    open_size(a, &left), open_size(b, &right), open_size(0, &product);
    EACH (x, left)
        EACH (y, right)
            add_term(&product, multiplied(x, y));
    return size_of_terms(product.at, product.count);
}

int64_t size_sub(int64_t a, int64_t b) {
    return a == b ? 0 : size_add(a, size_mul(b, -1));
}

/* Long division, which leaves a = quotient * divisor + remainder. Returns the remainder. */
static int64_t divide(int64_t a, int64_t divisor, int64_t *quotient) {
    polynomial left, by, whole, remainder;
    open_size(a, &left), open_size(divisor, &by), open_size(0, &whole), open_size(0, &remainder);
    while (left.count) {
        term first = left.at[0], step;
        if (divide_term(&first, &by.at[0], &step)) {
            add_term(&whole, step);
            step.coefficient = product_of(step.coefficient, -1);
            EACH (each, by)
                add_term(&left, multiplied(each, &step));
        } else {
            add_term(&remainder, first);
            first.coefficient = product_of(first.coefficient, -1);
            add_term(&left, first);
        }
    }
    *quotient = size_of_terms(whole.at, whole.count);
    return size_of_terms(remainder.at, remainder.count);
}

bool size_divides(int64_t divisor, int64_t a) {
    int64_t quotient = 0;
    if (!size_is_named(a) && !size_is_named(divisor))
        return divisor && (divisor == -1 || a % divisor == 0);
    return divisor && divide(a, divisor, &quotient) == 0;
}

static int64_t common_divisor(int64_t a, int64_t b) {
    return b ? common_divisor(b, a % b) : a < 0 ? -a : a;
}

/* `a // divisor`, where the divisor is a plain number above 1, and divides no term of the formula `a`. Equal
 * sizes must get one formula, however a program reached them. So this uses four identities:
 *
 *     -x // d             =  -((x + d - 1) // d)
 *     (x + q d + r) // d  =  q + (x + r) // d
 *     (g x + r) // (g d)  =  (x + r // g) // d
 *     (x // c + r) // d   =  (x + r c) // (c d)
 */
static int64_t divided_by_number(int64_t a, int64_t divisor) {
    if (entry_of(a)->terms->coefficient < 0)
        return size_sub(0, size_div(size_sub(divisor - 1, a), divisor));
    int64_t constant = size_constant_term(a), rest = size_sub(a, constant), common = divisor;
    int64_t whole = size_div(constant, divisor), over = size_mod(constant, divisor);
    const entry *terms = entry_of(rest);
    for (int i = 0; i < terms->term_count; i++)
        common = common_divisor(common, terms->terms[i].coefficient);
    if (common > 1)
        return size_add(whole, size_div(size_add(size_div(rest, common), over / common), divisor / common));
    size_formula inner = terms->formula;
    if (inner.operation == SIZE_DIV && !size_is_named(inner.b))
        return size_add(whole,
                        size_div(size_add(inner.a, size_mul(over, inner.b)), size_mul(inner.b, divisor)));
    return size_add(whole, atom(SIZE_DIV, size_add(rest, over), divisor));
}

/* A variable that is a factor of both; or 1. */
static int64_t common_variable(int64_t a, int64_t divisor) {
    const term *first = entry_of(divisor)->terms;
    for (int i = 0; i < first->degree; i++)
        if (size_formula_of(first->factors[i]).operation == SIZE_VARIABLE &&
            size_divides(first->factors[i], a) && size_divides(first->factors[i], divisor))
            return first->factors[i];
    return 1;
}

int64_t size_div(int64_t a, int64_t divisor) {
    REQUIRE(divisor, FG_ERROR_ARGUMENT, "a size is divided by zero");
    if (divisor < 0)
        return size_div(size_mul(a, -1), size_mul(divisor, -1));
    if (!size_is_named(a) && !size_is_named(divisor))
        return size_compute(SIZE_DIV, a, divisor);
    int64_t quotient = 0, remainder = divide(a, divisor, &quotient);
    if (size_is_named(divisor) && !remainder)
        return quotient;
    if (size_is_named(divisor)) {
        int64_t common = common_variable(a, divisor);
        return common == 1 ? atom(SIZE_DIV, a, divisor)
                           : size_div(size_div(a, common), size_div(divisor, common));
    }
    return size_add(quotient, size_is_named(remainder) ? divided_by_number(remainder, divisor)
                                                       : size_div(remainder, divisor));
}

int64_t size_mod(int64_t a, int64_t divisor) {
    return size_sub(a, size_mul(size_div(a, divisor), divisor));
}

int64_t size_ceil_div(int64_t a, int64_t divisor) {
    return size_divides(divisor, a) ? size_div(a, divisor) : size_add(size_div(size_sub(a, 1), divisor), 1);
}

/* min(a + c, b + c) is min(a, b) + c. So the atom is made of what the two do not have in common. */
int64_t size_min(int64_t a, int64_t b) {
    if (!size_is_named(a) && !size_is_named(b))
        return a < b ? a : b;
    int64_t difference = size_sub(a, b);
    if (!size_is_named(difference))
        return difference < 0 ? a : b;
    int64_t of_a = size_positive_part(difference), of_b = size_sub(of_a, difference);
    bool in_order = compare_sizes(of_a, of_b) > 0;
    return size_add(size_sub(a, of_a), atom(SIZE_MIN, in_order ? of_a : of_b, in_order ? of_b : of_a));
}

int64_t size_combine(size_operation operation, int64_t a, int64_t b) {
    switch (operation) {
    case SIZE_ADD: return size_add(a, b);
    case SIZE_MUL: return size_mul(a, b);
    case SIZE_DIV: return size_div(a, b);
    default: return size_min(a, b);
    }
}

/* Reading formulas. */

size_formula size_formula_of(int64_t named) {
    return entry_of(named)->formula;
}

int64_t size_constant_term(int64_t size) {
    if (!size_is_named(size))
        return size;
    const term *last = &entry_of(size)->terms[entry_of(size)->term_count - 1];
    return last->degree ? 0 : last->coefficient;
}

int64_t size_positive_part(int64_t size) {
    polynomial whole, part;
    open_size(size, &whole), open_size(0, &part);
    EACH (each, whole)
        if (each->coefficient > 0)
            add_term(&part, *each);
    return size_of_terms(part.at, part.count);
}

int size_eventual_sign(int64_t size) {
    if (!size_is_named(size))
        return (size > 0) - (size < 0);

    // Among terms of one degree, a quotient counts for less than what it divides. So all are added up at one
    // point that is far out, where no two variables are equal.
    const entry *e = entry_of(size);
    long double total = 0;
    for (const term *each = e->terms; each < e->terms + e->term_count; each++) {
        long double product = (long double)each->coefficient;
        for (int i = 0; i < each->degree; i++)
            product *= (long double)size_at(each->factors[i], NULL);
        total += product;
    }
    return (total > 0) - (total < 0);
}

/* With no numbers, it takes the far point of size_eventual_sign. */
int64_t size_at(int64_t size, const int64_t *numbers) {
    if (!size_is_named(size))
        return size;
    size_formula f = size_formula_of(size);
    if (f.operation == SIZE_VARIABLE)
        return numbers ? numbers[f.a] : (INT64_C(1) << 30) + f.a;
    return size_compute(f.operation, size_at(f.a, numbers), size_at(f.b, numbers));
}

int64_t size_substituted(int64_t size, const int64_t *replacements) {
    if (!size_is_named(size))
        return size;
    size_formula f = size_formula_of(size);
    if (f.operation == SIZE_VARIABLE)
        return replacements[f.a];
    return size_combine(f.operation, size_substituted(f.a, replacements),
                        size_substituted(f.b, replacements));
}

void size_mark_variables(int64_t size, bool *mentioned) {
    if (!size_is_named(size))
        return;
    size_formula f = size_formula_of(size);
    if (f.operation == SIZE_VARIABLE)
        mentioned[f.a] = true;
    else
        size_mark_variables(f.a, mentioned), size_mark_variables(f.b, mentioned);
}

/* In parentheses if it is one of these operations, which are bits. */
static const char *operand_text(int64_t size, unsigned enclosed) {
    bool encloses = size_is_named(size) && enclosed >> size_formula_of(size).operation & 1;
    return format(encloses ? "(%s)" : "%s", size_text(size));
}

static bool starts_with_minus(int64_t size) {
    return size_is_named(size) ? entry_of(size)->terms->coefficient < 0 : size < 0;
}

const char *size_text(int64_t size) {
    enum { SUM = 1 << SIZE_ADD, PRODUCT = 1 << SIZE_MUL, QUOTIENT = 1 << SIZE_DIV };
    if (!size_is_named(size))
        return format("%" PRId64, size);
    size_formula f = size_formula_of(size);
    switch (f.operation) {
    case SIZE_VARIABLE: return f.name;
    case SIZE_ADD:
        return starts_with_minus(f.b) ? format("%s - %s", size_text(f.a), size_text(size_mul(f.b, -1)))
                                      : format("%s + %s", size_text(f.a), size_text(f.b));
    case SIZE_MUL:
        return f.a == -1 ? format("-%s", operand_text(f.b, QUOTIENT))
                         : format("%s * %s", operand_text(f.a, QUOTIENT), operand_text(f.b, QUOTIENT));
    case SIZE_DIV:
        return format("%s // %s", operand_text(f.a, SUM), operand_text(f.b, SUM | PRODUCT | QUOTIENT));
    default: return format("min(%s, %s)", size_text(f.a), size_text(f.b));
    }
}
