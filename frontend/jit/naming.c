#include "frontend/jit/naming.h"

#include <inttypes.h>
#include <string.h>

enum { REMEMBERED_CALLS = 8, UNSEEN = -1, MOST_SETBACKS = 2 };

/* What is known of one dim of one of the function's tensors. */
typedef struct dim_record {
    int64_t seen[REMEMBERED_CALLS]; /* the latest first */
    int call;                       /* that `seen` starts with */
    int64_t largest, up_to;

    bool varies, must_be_fixed;
    int64_t named_as; /* in that call, before any lesson */
} dim_record;

typedef struct declaration {
    int dim;
    const char *name;
    int64_t at_most;
} declaration;

typedef struct tensor_record {
    dim_record *by_rank[MAX_RANK + 1];
    VECTOR(declaration) declared;
} tensor_record;

/* Each trace of a call starts with the variables of the one before, so that lessons can refer to them. */
typedef struct attempt {
    naming_policy policy;
    size_scope variables, last; /* the second is as the latest trace left it */
    dim_record *owners[MAX_NAMED_SIZES];
    int64_t replacements[MAX_NAMED_SIZES];
    bool needs_fixed[MAX_NAMED_SIZES];
    int64_t shrunk_from; /* the size at the call before of a dim that is now 1, as a prompt's length is */
    int64_t full_batch;  /* see `expect_a_short_batch` */
    bool has_used_names, has_given_up;
    bool breaks_declaration; /* the call itself is at fault */
} attempt;

void naming_end(size_memory *known) {
    arena_free(&known->memory);
}

/* Memory that outlives the trace. Unwinding leaves the wrong arena current, but `protect` mends that. */
static tensor_record *record_of(size_memory *known, const char *tensor, int rank) {
    arena *callers = arena_switch(&known->memory);
    tensor_record **found = (tensor_record **)table_insert(&known->tensors, tensor, strlen(tensor));
    *found = *found ? *found : NEW(tensor_record, 1);
    if (rank > 0 && !(*found)->by_rank[rank]) {
        dim_record *dims = (*found)->by_rank[rank] = NEW(dim_record, rank);
        for (int dim = 0; dim < rank; dim++)
            memset(dims[dim].seen, 0xff, sizeof dims[dim].seen);
    }
    arena_switch(callers);
    return *found;
}

void naming_declare(size_memory *known, const char *tensor, int dim, const char *name, int64_t at_most) {
    tensor_record *record = record_of(known, tensor, 0);
    arena *callers = arena_switch(&known->memory);
    declaration added = {dim, format("%s", name), at_most};
    bool is_new = true;
    EACH (earlier, record->declared)
        if (earlier->dim == dim)
            *earlier = added, is_new = false;
    if (is_new)
        PUSH(record->declared, added);
    arena_switch(callers);
    known->has_declarations = true;
}

void naming_expect_change(size_memory *known, const char *tensor, int rank, int dim, int64_t up_to) {
    if (rank > MAX_RANK || dim < 0 || dim >= rank)
        return;
    dim_record *expected = &record_of(known, tensor, rank)->by_rank[rank][dim];
    expected->varies = true;
    expected->up_to = up_to;
}

void naming_begin_call(size_memory *known, naming_policy policy) {
    arena *callers = arena_switch(&known->memory);
    known->attempt = known->attempt ? known->attempt : NEW(attempt, 1);
    arena_switch(callers);
    memset(known->attempt, 0, sizeof *known->attempt);
    known->attempt->policy = policy;
    known->attempt->variables.retraces = policy != NAME_FOR_LIBRARY;
    known->attempt->has_given_up = known->setbacks >= MOST_SETBACKS && policy != NAME_FOR_LIBRARY;
    known->calls++;
}

size_scope *naming_begin_trace(size_memory *known) {
    attempt *a = known->attempt;
    a->has_used_names = false;
    a->last = (size_scope){0};
    current_sizes = COPY(size_scope, &a->variables, 1);
    current_sizes->count = a->has_given_up ? 0 : current_sizes->count;
    return current_sizes;
}

/* Choosing. */

int64_t bound_with_room(int64_t size) {
    enum { SMALLEST = 16, LARGE = 256 };
    if (size > LARGE) // memory matters more here than the number of steps
        return round_up(size + size / 2, LARGE);
    int64_t bound = SMALLEST;
    while (bound < 2 * size)
        bound *= 2;
    return bound;
}

static void note(dim_record *dim, int call, int64_t size) {
    for (int shifts = 0; dim->call + shifts < call && shifts < REMEMBERED_CALLS; shifts++) {
        dim->varies |= dim->seen[0] != UNSEEN && dim->seen[0] != size;
        memmove(dim->seen + 1, dim->seen, sizeof dim->seen - sizeof *dim->seen);
        dim->seen[0] = UNSEEN;
    }
    dim->call = call;
    dim->seen[0] = size;
    dim->largest = max_i64(dim->largest, size);
    dim->named_as = size;
}

/* Whether two dims have differed by the same number whenever both were seen. Two calls often show a large
 * difference by chance, so that takes a third. */
static bool go_together(const dim_record *a, const dim_record *b) {
    int64_t difference = a->seen[0] - b->seen[0];
    int shared = 0;
    for (int call = 0; call < REMEMBERED_CALLS; call++) {
        if (a->seen[call] == UNSEEN || b->seen[call] == UNSEEN)
            continue;
        if (a->seen[call] - b->seen[call] != difference)
            return false;
        shared++;
    }
    return difference == 0 || shared > (difference == 1 || difference == -1 ? 1 : 2);
}

/* A tensor that is new, such as a cache, may have a size that another had at the call before. */
static bool is_handed_on(const attempt *a, const dim_record *dim) {
    for (int call = 1; call < REMEMBERED_CALLS; call++)
        if (dim->seen[call] != UNSEEN)
            return false;
    for (int i = 0; i < a->variables.count; i++)
        if (a->owners[i] && (a->owners[i]->seen[0] == dim->seen[0] || a->owners[i]->seen[1] == dim->seen[0]))
            return true;
    return dim->seen[0] == a->shrunk_from;
}

static int64_t add_variable(attempt *a, dim_record *dim, const char *name, int64_t least, int64_t at_most) {
    int64_t actual = dim->seen[0];
    int64_t size =
        size_declare(name, least, at_most ? at_most : UNBOUNDED, current_sizes->retraces ? actual : at_most);
    int index = current_sizes->count - 1;
    current_sizes->at[index].bound = at_most                      ? at_most
                                     : dim->up_to >= dim->largest ? dim->up_to
                                                                  : bound_with_room(dim->largest);
    for (int i = a->variables.count; i <= index; i++) { // those in between were measured
        a->variables.at[i] = current_sizes->at[i];
        a->variables.typical[i] = current_sizes->typical[i];
        a->replacements[i] = current_sizes->at[i].size;
    }
    a->variables.count = index + 1;
    a->owners[index] = dim;
    return size;
}

static int64_t declared_size(attempt *a, dim_record *dim, const char *tensor, const declaration *wanted) {
    int64_t actual = dim->seen[0], size = size_called(wanted->name);
    REQUIRE(wanted->at_most || current_sizes->retraces, FG_ERROR_ARGUMENT,
            "a library needs a bound for the size `%s`", wanted->name);
    REQUIRE(!wanted->at_most || actual <= wanted->at_most, FG_ERROR_SHAPE,
            "`%s` has %" PRId64 " for the size `%s`, which may be at most %" PRId64, tensor, actual,
            wanted->name, wanted->at_most);
    if (size < 0)
        return current_sizes->retraces && (actual == 0 || dim->must_be_fixed)
                   ? actual
                   : add_variable(a, dim, wanted->name, current_sizes->retraces, wanted->at_most);
    int64_t earlier = a->owners[size_formula_of(size).a]->seen[0];
    REQUIRE(actual == earlier, FG_ERROR_SHAPE,
            "`%s` has %" PRId64 " for the size `%s`, but an earlier tensor has %" PRId64, tensor, actual,
            wanted->name, earlier);
    return size;
}

/* Sizes of 0 and 1 mean something of their own, and often stay, as one new token does in decoding. */
static int64_t guessed_size(attempt *a, dim_record *dim) {
    int64_t actual = dim->seen[0];
    if (actual == 1 && dim->seen[1] > 1)
        a->shrunk_from = dim->seen[1];
    if (a->policy != NAME_WHAT_CHANGES || actual < 2 || dim->must_be_fixed ||
        !(dim->varies || is_handed_on(a, dim)))
        return actual;
    for (int i = 0; i < a->variables.count; i++)
        if (a->owners[i] && go_together(dim, a->owners[i]))
            return size_add(a->variables.at[i].size, actual - a->owners[i]->seen[0]);
    if (current_sizes->count >= MAX_NAMED_SIZES / 2)
        return actual;
    int number = current_sizes->count;
    while (size_called(format("s%d", number)) >= 0)
        number++;
    return add_variable(a, dim, format("s%d", number), 1, 0);
}

/* Batches that are padded to different lengths come from a data set, whose last batch is mostly short. To
 * name their count along with their length saves a compilation. Labels have the same count and no length. */
static void expect_a_short_batch(attempt *a, dim_record *dims, shape actual) {
    enum { SMALLEST_FULL_BATCH = 8 };
    if (actual.at[0] < SMALLEST_FULL_BATCH || dims[0].varies || dims[0].seen[0] != actual.at[0])
        return;
    if (actual.rank > 1 && dims[1].seen[0] != UNSEEN && dims[1].seen[0] != actual.at[1] && actual.at[1] > 1)
        a->full_batch = actual.at[0];
    if (actual.at[0] == a->full_batch)
        dims[0].varies = true, dims[0].up_to = actual.at[0];
}

static const declaration *declaration_of(const tensor_record *record, const char *tensor, int dim, int rank) {
    EACH (each, record->declared) {
        REQUIRE(each->dim >= -rank && each->dim < rank, FG_ERROR_SHAPE,
                "`%s` has no dim %d to give the name `%s`", tensor, each->dim, each->name);
        if (each->dim == dim || each->dim == dim - rank)
            return each;
    }
    return NULL;
}

shape naming_choose(size_memory *known, const char *tensor, shape actual) {
    attempt *a = known->attempt;
    if (a->policy == NAME_NOTHING)
        return actual;
    tensor_record *record = record_of(known, tensor, actual.rank);
    shape chosen = actual;
    a->breaks_declaration = true; // nothing else here can fail
    if (actual.rank > 0 && !known->has_declarations && record->by_rank[actual.rank]->call != known->calls)
        expect_a_short_batch(a, record->by_rank[actual.rank], actual);

    for (int i = 0; i < actual.rank; i++) {
        dim_record *dim = &record->by_rank[actual.rank][i];
        const declaration *wanted = declaration_of(record, tensor, i, actual.rank);
        if (dim->call != known->calls) {
            note(dim, known->calls, actual.at[i]);
            if (!a->has_given_up)
                dim->named_as = wanted ? declared_size(a, dim, tensor, wanted) : guessed_size(a, dim);
        }
        if (!a->has_given_up && dim->seen[0] == actual.at[i]) // two tensors may have the same name
            chosen.at[i] = size_substituted(dim->named_as, a->replacements);
    }
    a->breaks_declaration = false;
    a->has_used_names |= shape_has_names(chosen);
    return chosen;
}

/* Learning. */

void naming_end_trace(size_memory *known, const size_scope *scope) {
    known->attempt->last = *scope;
}

static void replace(attempt *a, int index, int64_t size) {
    int64_t lesson[MAX_NAMED_SIZES];
    for (int i = 0; i < a->variables.count; i++)
        lesson[i] = i == index ? size : a->variables.at[i].size;
    for (int i = 0; i < a->variables.count; i++)
        a->replacements[i] = size_substituted(a->replacements[i], lesson);
}

static bool mentions_only_inputs(const attempt *a, int64_t size, bool *mentioned) {
    size_mark_variables(size, mentioned);
    for (int i = 0; i < a->last.count; i++)
        if (mentioned[i] && a->last.at[i].is_measured)
            return false;
    return true;
}

bool naming_blames_inputs(const size_memory *known) {
    const attempt *a = known->attempt;
    bool has_name = false, are_of_inputs = true;
    for (int i = 0; i < a->last.suspect_count; i++) {
        has_name |= size_is_named(a->last.suspects[i]);
        are_of_inputs &= mentions_only_inputs(a, a->last.suspects[i], (bool[MAX_NAMED_SIZES]){0});
    }
    return has_name && are_of_inputs;
}

/* Makes two sizes equal by giving up a variable that is a term of their difference, and in no other term. */
static bool equate(attempt *a, int64_t first, int64_t second) {
    int64_t difference = size_sub(first, second);
    if (!size_is_named(difference) || size_at(difference, a->last.typical) != 0 ||
        !mentions_only_inputs(a, difference, (bool[MAX_NAMED_SIZES]){0}))
        return false;
    for (int i = a->variables.count - 1; i >= 0; i--)
        for (int sign = -1; sign <= 1; sign += 2) {
            bool mentioned[MAX_NAMED_SIZES] = {0};
            int64_t solution = size_add(a->variables.at[i].size, size_mul(sign, difference));
            size_mark_variables(solution, mentioned);
            if (!mentioned[i]) {
                replace(a, i, solution);
                return true;
            }
        }
    return false;
}

/* The likeliest reason for an op to fail is that two of its sizes are equal, but not the same formula. */
static bool equate_suspects(attempt *a, bool with_plain_numbers) {
    const int64_t *suspects = a->last.suspects;
    for (int i = 0; i < a->last.suspect_count; i++)
        for (int j = 0; j < a->last.suspect_count; j++)
            if (size_is_named(suspects[i]) &&
                (size_is_named(suspects[j]) ||
                 (with_plain_numbers && suspects[j] > 0 && suspects[j] < UNBOUNDED)) &&
                equate(a, suspects[i], suspects[j]))
                return true;
    return false;
}

static bool fix_suspects(attempt *a) {
    bool mentioned[MAX_NAMED_SIZES] = {0}, has_fixed = false;
    for (int i = 0; i < a->last.suspect_count; i++)
        size_mark_variables(a->last.suspects[i], mentioned);
    for (int i = 0; i < a->variables.count; i++)
        if (mentioned[i] && a->owners[i]) {
            replace(a, i, a->variables.typical[i]);
            a->needs_fixed[i] = a->last.wants_fixed;
            has_fixed = true;
        }
    return has_fixed;
}

bool naming_learn(size_memory *known) {
    attempt *a = known->attempt;
    if (!a->has_used_names || a->breaks_declaration || a->policy != NAME_WHAT_CHANGES)
        return false;
    if (!equate_suspects(a, false) && !equate_suspects(a, true) && !fix_suspects(a))
        a->has_given_up = true;
    return true;
}

void naming_succeed(size_memory *known) {
    attempt *a = known->attempt;
    known->setbacks = a->has_given_up ? known->setbacks + 1 : a->has_used_names ? 0 : known->setbacks;
    EACH (entry, known->tensors)
        for (int rank = 1; rank <= MAX_RANK; rank++) {
            dim_record *dims = ((tensor_record *)entry->item)->by_rank[rank];
            for (dim_record *dim = dims; dims && dim < dims + rank; dim++) {
                bool mentioned[MAX_NAMED_SIZES] = {0};
                size_mark_variables(dim->call == known->calls ? dim->named_as : 0, mentioned);
                for (int i = 0; i < a->variables.count; i++)
                    dim->must_be_fixed |= mentioned[i] && a->needs_fixed[i];
            }
        }
}
