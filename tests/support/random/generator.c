#include "runtime/random.h"
#include "support/random/draft.h"

enum { MOST_STATEMENTS = 12 };

int64_t below(draft *d, int64_t bound) {
    return (int64_t)(random_bits(random_bits(0, d->wanted.seed), d->draws++) % (uint64_t)bound);
}

int64_t between(draft *d, int64_t least, int64_t most) {
    return least + below(d, most - least + 1);
}

bool one_in(draft *d, int64_t chances) {
    return below(d, chances) == 0;
}

static bool is_large(const draft *d) {
    return d->wanted.room > ROOM_SMALL;
}

bool has_room_for(const draft *d, int64_t elements) {
    return elements <= d->wanted.room;
}

int64_t any_size(draft *d, int64_t others) {
    static const int64_t large[] = {1,  2,  3,  6,  7,   8,   13,  16,  17,  24,  31,   32,
                                    33, 48, 64, 65, 100, 128, 129, 200, 257, 515, 1100, 4099};
    if (one_in(d, is_large(d) ? 200 : 40))
        return 0;
    int64_t size = is_large(d) ? ONE_OF(d, large) : between(d, 1, 5);
    if (d->wanted.room == ROOM_HUGE && one_in(d, 2))
        size = between(d, 200, 1200);
    while (size > 1 && !has_room_for(d, size * max_i64(others, 1)))
        size /= 2;
    return size;
}

static variable *new_variable(draft *d, char prefix, shape sizes, memory_facts *memory) {
    variable *made = NEW(variable, 1);
    *made =
        (variable){format("%c%d", prefix, d->name_count++), sizes, memory ? memory : NEW(memory_facts, 1)};
    PUSH(d->variables, made);
    return made;
}

static void declare(draft *d, const char *name, const char *annotation) {
    append(&d->signature, "    %s: \"%s\",\n", name, annotation);
}

/* The dims in any order, some with gaps between their elements. */
static shape shuffled_strides(draft *d, shape sizes) {
    shape strides = sizes, unplaced = shape_range(sizes.rank);
    for (int64_t stride = 1; unplaced.rank;) {
        int turn = (int)below(d, unplaced.rank), dim = (int)unplaced.at[turn];
        unplaced = shape_without(unplaced, turn);
        strides.at[dim] = one_in(d, 4) ? stride + 1 : stride;
        stride = strides.at[dim] * max_i64(sizes.at[dim], 1);
    }
    return strides;
}

static variable *new_parameter(draft *d, shape sizes) {
    bool first = !d->variables.count, flagged = first || !one_in(d, 3), leaf = first || !one_in(d, 4);
    variable *x = new_variable(d, 'x', sizes, NULL);
    *x->memory = (memory_facts){.exact = true, .is_parameter = true, .guarded = flagged && leaf};
    const char *type = format("%s%s", dtype_name(d->wanted.dtype), shape_text(sizes));
    const char *facts = !flagged ? "" : leaf ? " requires_grad" : " requires_grad non_leaf";
    if (sizes.rank && one_in(d, 3)) {
        shape strides = shuffled_strides(d, sizes);
        x->read_only = !flagged && one_in(d, 3);
        if (x->read_only)
            strides.at[below(d, sizes.rank)] = 0;
        facts = format("%s strides=%s", facts, shape_text(strides));
    }
    declare(d, x->name, format("%s%s", type, facts));
    if (flagged)
        append(&d->flagged, "%s%s", first ? "" : ",", x->name);
    if (flagged && leaf)
        PUSH(d->leaves, x->name);

    if (one_in(d, 8)) {
        variable *twin = new_variable(d, 'x', sizes, x->memory);
        twin->read_only = x->read_only;
        declare(d, twin->name, format("%s%s alias=%s", type, facts, x->name));
    }
    return x;
}

static const char *use(variable *x) {
    x->used = true;
    return x->name;
}

const char *operand(draft *d, shape sizes) {
    EACH (x, d->variables)
        if (shape_equal((*x)->sizes, sizes) && one_in(d, 2))
            return use(*x);
    return use(new_parameter(d, sizes));
}

static bool broadcasts_to(shape from, shape to) {
    for (int i = 1; i <= from.rank; i++)
        if (i > to.rank || (from.at[from.rank - i] != 1 && from.at[from.rank - i] != to.at[to.rank - i]))
            return false;
    return true;
}

const char *broadcast_operand(draft *d, shape sizes) {
    for (int i = d->variables.count - 1; i >= 0; i--)
        if (broadcasts_to(d->variables.at[i]->sizes, sizes) && one_in(d, 3))
            return use(d->variables.at[i]);
    if (one_in(d, 2))
        return operand(d, sizes);
    for (int dim = 0; dim < sizes.rank; dim++)
        if (one_in(d, 3))
            sizes.at[dim] = 1;
    return operand(d, shape_part(sizes, (int)between(d, 0, sizes.rank), sizes.rank));
}

const char *indices(draft *d, shape sizes, int64_t bound) {
    const char *name = format("i%d", d->name_count++);
    declare(d, name, format("i64%s", shape_text(sizes)));
    append(&d->ranges, "# %s in 0 .. %ld\n", name, bound);
    return name;
}

void add_line(draft *d, const char *line) {
    append(&d->body, "%*s%s%s\n", d->is_in_body ? 8 : 4, "", d->no_grad ? "with no_grad(): " : "", line);
}

variable *define(draft *d, shape sizes, const char *expression) {
    variable *made = new_variable(d, 'v', sizes, NULL);
    add_line(d, format("%s = %s", made->name, expression));
    return made;
}

static shape any_shape(draft *d) {
    static const int ranks[] = {0, 1, 1, 2, 2, 2, 2, 2, 3, 3, 3, 4, 4, 4};
    shape sizes = {0};
    for (int rank = ONE_OF(d, ranks); sizes.rank < rank;) {
        int64_t size = any_size(d, shape_count(sizes) << 2 * is_large(d) * (rank - sizes.rank - 1));
        sizes = shape_inserted(sizes, (int)between(d, 0, sizes.rank), size);
    }
    return sizes;
}

/* Mostly the newest, so that statements form chains that can fuse. */
static variable *next_subject(draft *d) {
    return d->variables.at[one_in(d, 3) ? below(d, d->variables.count) : d->variables.count - 1];
}

/* The loss takes in every variable that nothing else has used. */
static void add_training(draft *d) {
    text loss = {0}, leaves = {0};
    append(&loss, "sum(%s) * 0.01", d->leaves.at[0]);
    EACH (x, d->variables)
        if (!(*x)->used)
            append(&loss, " + sum(sin(%s))", use(*x));
    const char *name = define(d, (shape){0}, loss.at)->name;
    EACH (leaf, d->leaves)
        append(&leaves, "%s, ", *leaf);
    text gradients = {0};
    EACH (leaf, d->leaves)
        append(&gradients, "d%s, ", *leaf);
    add_line(d, format("%s= grad(%s, [%s], materialize_grads=True)", gradients.at, name, leaves.at));
    d->no_grad = true;
    EACH (leaf, d->leaves)
        add_line(d, format("sub_(%s, 0.5 * d%s)", *leaf, *leaf));
}

/* The lists in the text of a scan. */
typedef struct scan_text {
    text carries, first, next; /* as the body calls them, as they start, and as it returns them */
    text slices, xs, stacked;
    text copies; /* of the body's parameters, which statements may write to */
} scan_text;

/* From step to step its elements only move or change their sign, so what was exact still is. */
static void pass_parameter(draft *d, scan_text *scan, const variable *x) {
    if (one_in(d, 2)) {
        append(&scan->carries, "given_%s, ", x->name);
        append(&scan->first, "clone(%s), ", x->name); // the body may write to an alias of it
        append(&scan->next, one_in(d, 4) ? "roll(given_%s, 1), " : "-given_%s, ", x->name);
    } else {
        append(&scan->slices, "given_%s, ", x->name);
        append(&scan->xs, "stack([");
        for (int step = 0; step < d->wanted.steps; step++)
            append(&scan->xs, "roll(%s, %d), ", x->name, step);
        append(&scan->xs, "]), ");
    }
    append(&scan->copies, "        %s = clone(given_%s)\n", x->name, x->name);
}

static void pass_result(draft *d, scan_text *scan, const variable *y) {
    if (one_in(d, 2)) {
        append(&scan->stacked, "%s, ", y->name);
        return;
    }
    append(&scan->carries, "total_%s, ", y->name);
    append(&scan->first, "zeros(%s, dtype=%s), ", shape_text(y->sizes), dtype_name(d->wanted.dtype));
    append(&scan->next, "total_%s + %s, ", y->name, y->name);
}

static int count_entries(text list) {
    int count = 0;
    for (const char *c = list.at; *c; c++)
        count += *c == ',';
    return count;
}

/* Makes the statements so far the body of a scan, whose results are then the only variables. Each parameter
 * is carried, sliced or captured. Each variable that nothing has used is stacked, or added to a carry. */
static void close_scan(draft *d) {
    scan_text scan = {empty_text(), empty_text(), empty_text(), empty_text(),
                      empty_text(), empty_text(), empty_text()};
    EACH (x, d->variables) {
        if ((*x)->name[0] == 'x' && !one_in(d, 3))
            pass_parameter(d, &scan, *x);
        if (!(*x)->used || x == &d->variables.at[d->variables.count - 1])
            pass_result(d, &scan, *x);
    }
    const char *statements = d->body.at;
    d->body = empty_text();
    d->is_in_body = false;
    d->variables.count = 0;
    append(&d->body, "    def body(%s%s):\n%s%s        return %s%s\n    ", scan.carries.at, scan.slices.at,
           scan.copies.at, statements, scan.next.at, scan.stacked.at);
    for (int left = count_entries(scan.carries) + count_entries(scan.stacked); left; left--)
        append(&d->body, "%s, ", new_variable(d, 'v', (shape){0}, NULL)->name);
    append(&d->body, "= scan(body, [%s], [%s], length=%d)\n", scan.first.at, scan.xs.at, d->wanted.steps);
}

random_program generate_program(recipe wanted) {
    draft *d = &(draft){.wanted = wanted, .is_in_body = wanted.steps > 0};
    new_parameter(d, any_shape(d));
    for (int64_t left = between(d, 2, MOST_STATEMENTS); left;) {
        size_t written = d->body.count;
        variable *x = next_subject(d);
        add_statement(d, x);
        d->no_grad = false;
        left -= d->body.count > written;
    }
    if (wanted.steps)
        close_scan(d);
    bool trains = wanted.may_train && one_in(d, 3);
    if (trains)
        add_training(d);

    text results = {0};
    EACH (x, d->variables)
        if (!(*x)->used || one_in(d, 10) || x == &d->variables.at[d->variables.count - 1])
            append(&results, "%s%s", results.count ? ", " : "", (*x)->name);
    const char *whole = format("%sdef program(\n%s):\n%s    return %s\n", d->ranges.count ? d->ranges.at : "",
                               d->signature.at, d->body.at, results.at);
    return (random_program){whole, d->flagged.at, trains};
}
