/* The index of the op table: every row with its parsed schema, by name. It is built on first use, and lasts
 * as long as the process. */
#include "runtime/dictionary.h"
#include "trace/ops/table.h"
#include "trace/schema.h"

#include <stdatomic.h>

typedef struct entry {
    const op *row, *out_of_place;
    const op_group *group;
    schema schema;
    struct entry *next_overload;
} entry;

enum { SHORTCUTS = 2048 };

typedef struct registry {
    VECTOR(const op *) rows;
    dictionary by_name; /* the entry of each op's first overload */
    const op *primitives[PRIM_COUNT];

    /* Every read of an argument asks for its row's entry, so most rows are found here, without hashing their
     * names. Of the rows that share a place, the first has it, and the others are looked up by name. */
    const entry *shortcuts[SHORTCUTS];

    arena memory; /* where all of this lives */
} registry;

/* The rows of a group are adjacent in memory, so they get different places. */
static size_t shortcut_of(const op *row) {
    return (uintptr_t)row / sizeof *row % SHORTCUTS;
}

static schema parsed_schema(const op *row) {
    size_t room = 1;
    for (const char *at = row->schema; at && *at; at++)
        room += *at == ',';
    schema_parameter *parameters = NEW(schema_parameter, room);
    int count = schema_parse(row->schema, parameters);
    REQUIRE(count >= 0, FG_ERROR_INTERNAL, "cannot read the schema %s(%s)", row->name, row->schema);
    return (schema){parameters, count};
}

static void add_entry(registry *r, entry contents) {
    entry *added = COPY(entry, &contents, 1), *last = dictionary_get(&r->by_name, added->row->name);
    while (last && last->next_overload)
        last = last->next_overload;
    if (last)
        last->next_overload = added;
    else
        dictionary_set(&r->by_name, added->row->name, added);
    PUSH(r->rows, added->row);
    if (!r->shortcuts[shortcut_of(added->row)])
        r->shortcuts[shortcut_of(added->row)] = added;
    r->primitives[added->row->primitive] = added->row;
}

static void add_row(registry *r, const op *row, const op_group *group) {
    add_entry(r, (entry){.row = row, .group = group, .schema = parsed_schema(row)});
}

/* A node's row tells its schema, so an in-place op needs a row for each overload that it stands for. */
static void add_in_place_rows(registry *r, const op *row, const op_group *group) {
    const entry *pure = dictionary_get(&r->by_name, row->in_place_of);
    REQUIRE(pure, FG_ERROR_INTERNAL, "%s is the in-place form of %s, which is no op", row->name,
            row->in_place_of);
    for (; pure; pure = pure->next_overload) {
        op *overload = COPY(op, row, 1);
        overload->schema = pure->row->schema;
        overload->flags |= OP_SEE_THROUGH;
        add_entry(
            r, (entry){.row = overload, .out_of_place = pure->row, .group = group, .schema = pure->schema});
    }
}

static void add_rows(registry *r, bool in_place) {
    for (const op_group *const *group = op_groups; *group; group++)
        for (const op *row = (*group)->rows; row < (*group)->rows + (*group)->count; row++)
            if ((row->in_place_of != NULL) == in_place)
                (in_place ? add_in_place_rows : add_row)(r, row, *group);
}

static void build_registry(void *context) {
    registry *r = *(registry **)context = NEW(registry, 1);
    add_rows(r, false);
    add_rows(r, true);
    r->memory = *arena_current();
}

static const registry *_Atomic published;

/* Threads that come at once each build a registry, and the first to finish publishes its own. With no lock
 * to hold, neither a failed allocation nor a fork can leave the table half built. */
fg_status op_table_load(void) {
    if (published)
        return FG_OK;
    arena memory = {0};
    registry *built = NULL;
    const registry *none = NULL;
    fg_status status = protect(&memory, build_registry, &built);
    if (status != FG_OK || !atomic_compare_exchange_strong(&published, &none, built))
        arena_free(&memory);
    return status;
}

static const registry *the_registry(void) {
    if (!published)
        propagate(op_table_load());
    return published;
}

static const entry *entry_named(const char *name) {
    return dictionary_get(&the_registry()->by_name, name);
}

static const entry *entry_of(const op *row) {
    const entry *found = the_registry()->shortcuts[shortcut_of(row)];
    if (found && found->row == row)
        return found;
    found = entry_named(row->name);
    while (found && found->row != row)
        found = found->next_overload;
    return found;
}

schema op_schema(const op *row) {
    const entry *found = entry_of(row);
    return found ? found->schema : parsed_schema(row);
}

int op_count(void) {
    return the_registry()->rows.count;
}

const op *op_at(int position) {
    return the_registry()->rows.at[position];
}

const char *op_group_name(const op *row) {
    const entry *found = entry_of(row);
    return found ? found->group->name : NULL;
}

/* An in-place op is its pure form, which is asked in turn, and a write. */
bool op_takes_named_sizes(const op *row) {
    const entry *found = entry_of(row);
    return !found || found->out_of_place || found->group->takes_named_sizes;
}

const op *op_find(const char *name) {
    const entry *found = entry_named(name);
    return found ? found->row : NULL;
}

const op *op_next_overload(const op *row) {
    const entry *found = entry_of(row);
    return found && found->next_overload ? found->next_overload->row : NULL;
}

const op *op_out_of_place(const op *row) {
    const entry *found = entry_of(row);
    return found ? found->out_of_place : NULL;
}

const op *primitive_op(primitive p) {
    return the_registry()->primitives[p];
}
