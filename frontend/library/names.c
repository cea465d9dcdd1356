/* Programs share state by name, but functions by tensor; so the work here is to give each tensor of the state
 * a name, and keys in files, that nothing else has. */
#include "frontend/library/builder.h"

#include "runtime/overlap.h"

typedef struct namer {
    const fg_library *library;
    table wishes, chosen;   /* by tensor: the filing that was asked for, and the name of its member */
    dictionary names, keys; /* those that are taken */
    filing_list members;
} namer;

const char *plain_name(const char *name) {
    static const char allowed[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.";
    char *plain = format("%s", *name ? name : "_");
    while (plain[strspn(plain, allowed)])
        plain[strspn(plain, allowed)] = '_';
    return plain;
}

/* Takes `stem` in `scope`, with a number after it if that or `outer` has it already. */
static const char *take_name(const dictionary *outer, dictionary *scope, const char *stem) {
    const char *name = stem;
    for (int number = 1; dictionary_get(outer, name) || dictionary_get(scope, name); number++)
        name = format("%s_%d", stem, number);
    dictionary_set(scope, name, scope);
    return name;
}

static const char *stem_of(const namer *n, const addition *added, int index) {
    const char *label = table_get(&n->library->labels, added->bound.slots[index]);
    return label ? label : plain_name(signature_of(added)->trace->parameters.at[index].value->name);
}

static name_list take_free_keys(namer *n, name_list wanted) {
    name_list taken = {0};
    EACH (key, wanted)
        if (!dictionary_get(&n->keys, *key))
            PUSH(taken, take_name(&n->keys, &n->keys, *key));
    return taken;
}

static bool is_written(const fg_library *library, const fg_tensor *tensor) {
    EACH (added, library->additions)
        for (int i = 0; i < signature_of(added)->bound.count; i++)
            if (added->program.program->effects[i].written && tensors_overlap(tensor, added->bound.slots[i]))
                return true;
    return false;
}

/* A member whose keys are all taken, as when two models have a layer of
 * the same name, is saved under its own name. */
static void add_member(namer *n, const fg_tensor *tensor, const char *stem) {
    const filing *wish = table_get(&n->wishes, tensor);
    filing made = wish ? *wish : (filing){.tensor = tensor};
    made.name = take_name(&n->names, &n->names, stem);
    made.keys = take_free_keys(n, made.keys);
    if (!made.keys.count)
        PUSH(made.keys, take_name(&n->keys, &n->keys, made.name));
    if (tensor_is_meta(tensor) && !made.starts_at_zero)
        made.if_absent = ABSENCE_FAILS;
    if (made.is_derived && made.if_absent == ABSENCE_RESETS && !is_written(n->library, tensor)) {
        dictionary_set(&n->keys, made.keys.at[0], NULL);
        made.other_keys = made.keys;
        made.keys = (name_list){0};
    }
    PUSH(n->members, made);
}

static void add_used_members(namer *n) {
    EACH (added, n->library->additions)
        for (int i = 0; i < signature_of(added)->bound.count; i++) {
            const fg_tensor *tensor = added->bound.slots[i];
            if (!added->is_state[i] || table_get(&n->chosen, tensor))
                continue;
            add_member(n, tensor, stem_of(n, added, i));
            table_set(&n->chosen, tensor, (void *)n->members.at[n->members.count - 1].name);
        }
}

/* The rest of a model rides along, so that a saved state is all of it. A tensor that shares memory with a
 * written one cannot: its copy would go stale. */
static void add_unused_members(namer *n, filing_list wishes) {
    EACH (wish, wishes) {
        if (table_get(&n->chosen, wish->tensor) || tensor_is_meta(wish->tensor) ||
            is_written(n->library, wish->tensor))
            continue;
        const char *label = table_get(&n->library->labels, wish->tensor);
        wish->if_absent = wish->if_absent == ABSENCE_FAILS ? ABSENCE_IS_NOTED : wish->if_absent;
        add_member(n, wish->tensor, label ? label : plain_name(wish->name));
    }
}

/* A member can be loaded under its own name too. No key may be read into two members. */
static void choose_other_keys(namer *n) {
    EACH (member, n->members) {
        name_list wanted = member->other_keys;
        member->other_keys = take_free_keys(n, (name_list){&member->name, 1});
        name_list further = take_free_keys(n, wanted);
        EACH (key, further)
            PUSH(member->other_keys, *key);
    }
}

static library_program with_names(const namer *n, const addition *added) {
    const char **names = NEW(const char *, signature_of(added)->bound.count);
    dictionary scope = {0};
    for (int i = 0; i < signature_of(added)->bound.count; i++) {
        const char *member = table_get(&n->chosen, added->bound.slots[i]);
        names[i] = member ? member : take_name(&n->names, &scope, stem_of(n, added, i));
    }
    library_program named = added->program;
    named.input_names = names;
    return named;
}

void name_tensors(const fg_library *library, library_request *request) {
    filing_list wishes = {0};
    EACH (wish, library->filings)
        PUSH(wishes, *wish);
    EACH (note, library->notes)
        PUSH(request->notes, *note);
    file_models(library, &wishes, &request->notes);
    if (wishes.count) // Hugging Face's loaders ask for it
        PUSH(request->notes, (standalone_note){"format", "pt"});

    namer n = {library};
    EACH (wish, wishes)
        table_set(&n.wishes, wish->tensor, wish);
    add_used_members(&n);
    EACH (member, n.members)
        PUSH(request->state, member->name);
    EACH (added, library->additions)
        PUSH(request->programs, with_names(&n, added));

    EACH (named, request->programs) // an unused member must not be taken for an argument
        for (int i = 0; i < named->program->stages[STAGE_CAPTURED]->parameters.count; i++)
            dictionary_set(&n.names, named->input_names[i], &n);
    if (n.members.count) // or the functions would gain a parameter for the state
        add_unused_members(&n, wishes);
    choose_other_keys(&n);
    request->filings = n.members;
}
