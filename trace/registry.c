/* The index of the op table: every row with its parsed schema, hashed by name. It is built once, in static
 * memory. A row that does not fit or does not parse is left out, which the table's test notices. */
#include "trace/ops/table.h"
#include "trace/schema.h"

#include <pthread.h>
#include <string.h>

enum { MAX_ROWS = 640, MAX_IN_PLACE_ROWS = 96, MAX_PARAMETERS = 2560, SLOTS = 2048 };

typedef struct entry {
    const op *row, *out_of_place;
    const char *group;
    schema schema;
    struct entry *next_overload;
} entry;

static struct {
    entry entries[MAX_ROWS];
    op in_place_rows[MAX_IN_PLACE_ROWS];
    schema_parameter parameters[MAX_PARAMETERS];
    int entry_count, in_place_count, parameter_count;
    entry *by_name[SLOTS];
    const op *primitives[PRIM_COUNT];
} registry;

/* Where the first overload of `name` is, or would go. */
static entry **slot_of(const char *name) {
    uint32_t hash = 0;
    for (const char *letter = name; *letter; letter++)
        hash = hash * 31 + (uint8_t)*letter;
    while (registry.by_name[hash % SLOTS] && strcmp(registry.by_name[hash % SLOTS]->row->name, name) != 0)
        hash++;
    return &registry.by_name[hash % SLOTS];
}

static void add_entry(entry added) {
    if (registry.entry_count == MAX_ROWS)
        return;
    entry **link = slot_of(added.row->name);
    while (*link)
        link = &(*link)->next_overload;
    *link = &registry.entries[registry.entry_count++];
    **link = added;
    registry.primitives[added.row->primitive] = added.row;
}

static void add_row(const op *row, const char *group) {
    if (registry.parameter_count + MAX_SCHEMA_PARAMETERS > MAX_PARAMETERS)
        return;
    schema_parameter *parameters = registry.parameters + registry.parameter_count;
    int count = schema_parse(row->schema, parameters);
    if (count < 0)
        return;
    registry.parameter_count += count;
    add_entry((entry){.row = row, .group = group, .schema = {parameters, count}});
}

/* A node's row tells its schema, so an in-place op needs a row for each overload that it stands for. */
static void add_in_place_rows(const op *row, const char *group) {
    const entry *pure = *slot_of(row->in_place_of);
    for (; pure && registry.in_place_count < MAX_IN_PLACE_ROWS; pure = pure->next_overload) {
        op *overload = &registry.in_place_rows[registry.in_place_count++];
        *overload = *row;
        overload->schema = pure->row->schema;
        overload->flags |= OP_SEE_THROUGH;
        add_entry(
            (entry){.row = overload, .out_of_place = pure->row, .group = group, .schema = pure->schema});
    }
}

static void add_rows(bool in_place) {
    for (const op_group *const *group = op_groups; *group; group++)
        for (const op *row = (*group)->rows; row < (*group)->rows + (*group)->count; row++)
            if ((row->in_place_of != NULL) == in_place)
                (in_place ? add_in_place_rows : add_row)(row, (*group)->name);
}

static void build_registry(void) {
    add_rows(false);
    add_rows(true);
}

static void ensure_registry(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, build_registry);
}

static const entry *entry_of(const op *row) {
    ensure_registry();
    const entry *found = *slot_of(row->name);
    while (found && found->row != row)
        found = found->next_overload;
    return found;
}

schema op_schema(const op *row) {
    const entry *found = entry_of(row);
    if (found)
        return found->schema;
    size_t room = 1;
    for (const char *at = row->schema; at && *at; at++)
        room += *at == ',';
    schema_parameter *parameters = NEW(schema_parameter, room);
    int count = schema_parse(row->schema, parameters);
    REQUIRE(count >= 0, FG_ERROR_INTERNAL, "cannot read the schema %s(%s)", row->name, row->schema);
    return (schema){parameters, count};
}

int op_count(void) {
    ensure_registry();
    return registry.entry_count;
}

const op *op_at(int position) {
    ensure_registry();
    return registry.entries[position].row;
}

const char *op_group_name(const op *row) {
    const entry *found = entry_of(row);
    return found ? found->group : NULL;
}

const op *op_find(const char *name) {
    ensure_registry();
    const entry *found = *slot_of(name);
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
    ensure_registry();
    return registry.primitives[p];
}
