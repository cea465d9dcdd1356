/* Functionalizes a region: makes a pure `loop` of it. A tensor from outside that the body writes becomes one
 * more carry, and so does the key of the random numbers, so that each step draws its own. */
#include "passes/loops/builder.h"
#include "passes/mutation/functionalize.h"
#include "passes/mutation/regions.h"

/* A tensor from outside that is no view, and whose elements the body changes. */
typedef struct carried_tensor {
    const value *x;
    bool carries_history; /* if not, its gradient goes where it went before the loop, as a weight's does */
} carried_tensor;

typedef struct carried {
    table tensors; /* of carried_tensor, by tensor */
    table flats;   /* of the memories that have a `flat` */
    bool draws;
} carried;

static void carry_tensor(const state *s, carried *found, const value *x, bool gets_history) {
    carried_tensor *entry = table_get(&found->tensors, x);
    if (!entry)
        table_set(&found->tensors, x, entry = COPY(carried_tensor, &(carried_tensor){x}, 1));
    entry->carries_history |= gets_history;
    memory *home = s->tensors[x->id].memory;
    if (home->flat)
        table_set(&found->flats, home, home);
}

static void carry_what_is_written(const state *s, carried *found, const node *write, const node *enter) {
    const value *target = write->operands.at[0], *root = s->aliases[target->id].root;
    const value *gets_history = write->no_grad ? NULL : base_at(s->flags, target, write->index);
    for (const value *x = target; x; x = s->aliases[x->id].parent)
        if (is_made_before(x, enter) && !s->tensors[x->id].is_view)
            carry_tensor(s, found, x, x == gets_history);
    values relatives = relatives_of(s->v, root);
    EACH (other, relatives)
        carry_tensor(s, found, *other, root == gets_history);
}

static carried find_carried(const state *s, const node *enter, const node *leave) {
    carried found = {0};
    for (int index = enter->index + 1; index < leave->index; index++) {
        const node *n = s->r.source->nodes.at[index];
        found.draws |= node_primitive(n) == PRIM_DRAW;
        if (node_primitive(n) == PRIM_WRITE)
            carry_what_is_written(s, &found, n, enter);
    }
    return found;
}

/* The values that the carried tensors and memories have now. */
static values read_carried(state *s, const carried *c) {
    values now = no_values(c->tensors.count + c->flats.count);
    for (int i = 0; i < c->tensors.count; i++)
        now.at[i] = read_tensor(s, ((carried_tensor *)c->tensors.at[i].item)->x);
    for (int i = 0; i < c->flats.count; i++)
        now.at[c->tensors.count + i] = ((memory *)c->flats.at[i].item)->flat;
    return now;
}

/* Gives them other values, as a write would: all else in their memories is stale afterwards. */
static void assign_carried(state *s, const carried *c, value *const *now) {
    EACH (entry, c->tensors)
        s->tensors[((carried_tensor *)entry->item)->x->id].memory->writes++;
    EACH (entry, c->tensors) {
        const carried_tensor *each = entry->item;
        tensor *t = &s->tensors[each->x->id];
        value *elements = *now++;
        t->history = each->carries_history ? elements : t->history;
        s->r.map[each->x->id] = each->carries_history ? elements : graft(elements, t->history, elements);
        if (!s->aliases[each->x->id].parent && !t->memory->flat)
            set_value(s, each->x, s->r.map[each->x->id]);
    }
    EACH (entry, c->flats)
        ((memory *)entry->item)->flat = *now++;
}

static values read_operands(state *s, const node *n) {
    values now = tuple(n->operands.at, n->operands.count);
    EACH (x, now)
        *x = read_tensor(s, *x);
    return now;
}

/* A stale view from outside may have been made again inside the body, from where it cannot be seen now. */
static void forget_values_since(state *s, int first) {
    for (; s->replaced.count > first; s->replaced.count--) {
        const replacement *last = &s->replaced.at[s->replaced.count - 1];
        s->r.map[last->x->id] = last->old_value;
        s->tensors[last->x->id].writes_seen = last->old_writes_seen;
    }
}

/* `all`, with `inserted` before position `at`. */
static values with_inserted(values all, int at, values inserted) {
    return values_joined(values_joined(values_part(all, 0, at), inserted), values_after(all, at));
}

int functionalize_region(state *s, const node *enter) {
    const node *leave = region_end(s->r.source, enter);
    carried c = find_carried(s, enter, leave);
    loop_call call = region_call(enter);
    int own = call.carries.count;

    values operands = read_operands(s, enter), added = read_carried(s, &c);
    rewrite_enter(enter);
    if (c.draws)
        added = values_joined(added, one(stream_draw(&s->random)));
    call.carries = values_joined(values_part(operands, 0, own), added);
    call.xs = values_part(operands, own, call.xs.count);

    int first_replaced = s->replaced.count;
    s->region_depth++;
    loop_builder b = loop_begin(call);
    value *key = c.draws ? b.carries.at[b.carries.count - 1] : NULL;
    stream_enter_body(&s->random, key);
    assign_carried(s, &c, b.carries.at + own);
    make_tensors(s, enter, values_joined(values_part(b.carries, 0, own), b.slices));
    functionalize_nodes(s, enter->index + 1, leave->index);

    values results = read_operands(s, leave), updated = read_carried(s, &c);
    rewrite_enter(leave);
    value *next_key = stream_leave_body(&s->random, key);
    values made =
        loop_end(&b, with_inserted(results, own, c.draws ? values_joined(updated, one(next_key)) : updated));
    s->region_depth--;
    forget_values_since(s, first_replaced);

    assign_carried(s, &c, made.at + own);
    make_tensors(s, leave, values_joined(values_part(made, 0, own), values_after(made, call.carries.count)));
    return leave->index;
}
