/* Binding a call's positional and keyword args to a schema, as Python does. If no overload fits, the
 * message is about the one that came closest. */
#include "runtime/suggestion.h"
#include "trace/schema.h"

static const char *const expectations[] = {
    [TYPE_TENSOR] = "a tensor",
    [TYPE_DATA] = "a tensor",
    [TYPE_OPERAND] = "a tensor or a number",
    [TYPE_TENSORS] = "a list of tensors",
    [TYPE_INT] = "an int",
    [TYPE_FLOAT] = "a number",
    [TYPE_BOOL] = "True or False",
    [TYPE_STR] = "a string",
    [TYPE_DTYPE] = "a dtype",
    [TYPE_NUMBER] = "a number",
    [TYPE_INTS] = "an int or a list of ints",
    [TYPE_ANY] = "anything",
    [TYPE_TRACE] = "a function",
};

static const char *const kinds[] = {
    [ARG_NONE] = "None",           [ARG_BOOL] = "a bool",
    [ARG_INT] = "an int",          [ARG_FLOAT] = "a float",
    [ARG_DTYPE] = "a dtype",       [ARG_STRING] = "a string",
    [ARG_TENSOR] = "a tensor",     [ARG_TENSORS] = "a list of tensors or None",
    [ARG_INTS] = "a list of ints", [ARG_LIST] = "a list of other things",
    [ARG_TRACE] = "a function",    [ARG_COMPLEX] = "a complex number",
};

static bool coerce_tensors(arg *given, bool admits_none) {
    if (given->kind == ARG_TENSOR)
        *given = arg_tensors(one(given->tensor));
    if (!arg_is_list(*given))
        return false;
    value **tensors = NEW(value *, given->count);
    for (int i = 0; i < given->count; i++) {
        arg item = arg_item(*given, i);
        if (!item.tensor && !(admits_none && item.kind == ARG_NONE))
            return false;
        tensors[i] = item.tensor;
    }
    *given = (arg){.kind = ARG_TENSORS, .count = given->count, .tensors = tensors};
    return true;
}

static bool is_integer_below(arg given, arg_kind kind, int64_t limit) {
    return (given.kind == kind || given.kind == ARG_INT) && given.integer >= 0 && given.integer < limit;
}

static bool replace_if(bool fits, arg *given, arg replacement) {
    if (fits)
        *given = replacement;
    return fits;
}

/* Gives an arg the kind that its parameter's type promises, if it can. */
static bool coerce(const schema_parameter *p, arg *given) {
    if (given->kind == ARG_NONE)
        return p->admits_none;
    switch (p->type) {
    case TYPE_TENSOR:
    case TYPE_DATA: return given->kind == ARG_TENSOR;
    case TYPE_OPERAND: return given->kind == ARG_TENSOR || arg_is_number(*given);
    case TYPE_TENSORS: return coerce_tensors(given, p->admits_none);
    case TYPE_INT: return given->kind == ARG_INT;
    case TYPE_FLOAT:
        return arg_is_named_size(*given) || // which `apply` will have fixed
               replace_if(arg_is_number(*given) && given->kind != ARG_COMPLEX, given, arg_float(given->real));
    case TYPE_BOOL: return replace_if(is_integer_below(*given, ARG_BOOL, 2), given, arg_bool(given->integer));
    case TYPE_STR: return given->kind == ARG_STRING;
    case TYPE_DTYPE:
        return replace_if(is_integer_below(*given, ARG_DTYPE, DTYPE_COUNT), given,
                          arg_dtype((fg_dtype)given->integer));
    case TYPE_NUMBER: return arg_is_number(*given);
    case TYPE_INTS:
        if (given->kind == ARG_INT || (arg_is_list(*given) && !given->count))
            *given = arg_list(given, given->kind == ARG_INT);
        return given->kind == ARG_INTS;
    case TYPE_TRACE: return given->kind == ARG_TRACE;
    case TYPE_ANY: break;
    }
    return true;
}

/* One attempt, on one overload. */
typedef struct binding {
    schema schema;
    arg *bound;
    bool filled[MAX_SCHEMA_PARAMETERS];
    int progress;        /* grows with each arg that finds its place */
    const char *problem; /* NULL while all is well */
} binding;

static void fill(binding *b, int position, arg given) {
    const schema_parameter *p = &b->schema.at[position];
    given.keyword = NULL;
    b->progress++;
    if (b->filled[position])
        b->problem = format("'%s' is given twice", p->name);
    else if (!coerce(p, &given))
        b->problem = format("'%s' must be %s, not %s", p->name, expectations[p->type], kinds[given.kind]);
    else
        b->progress++;
    b->filled[position] = true;
    b->bound[position] = given;
}

/* PyTorch lets sizes be spread out, as in view(x, 2, 3), where they are the only positional option; and so
 * the operands of einsum, after its equation. */
static bool takes_spread_list(schema s, int positional) {
    if (positional == 2 && s.at[0].type == TYPE_STR)
        return s.at[1].type == TYPE_TENSORS;
    return positional > 0 && s.at[positional - 1].type == TYPE_INTS &&
           (positional == 1 || (positional == 2 && s.at[0].type == TYPE_TENSOR));
}

/* As in zeros(2, 3, f32), where `dtype` is not among the first `positional` parameters. */
static bool has_stray_dtype(schema s, int positional, const arg *args, int count) {
    for (int i = 0; i < count; i++)
        if (args[i].kind == ARG_DTYPE)
            return schema_find(s, "dtype") >= positional;
    return false;
}

static void fill_positional(binding *b, const arg *args, int count) {
    int room = 0;
    while (room < b->schema.count && !b->schema.at[room].keyword_only)
        room++;
    if (has_stray_dtype(b->schema, room, args, count)) {
        b->problem = "the dtype must be given with its keyword: dtype=..., or in C fg_kw(dtype, ...)";
        return;
    }
    bool spread = count > room && takes_spread_list(b->schema, room);
    for (int i = 0; i < min_i64(count, room) && !b->problem; i++)
        fill(b, i, spread && i == room - 1 ? arg_list(args + i, count - i) : args[i]);
    if (count > room && !spread && !b->problem)
        b->problem = format("takes at most %d positional argument%s, but was given %d", room,
                            room == 1 ? "" : "s", count);
}

static void fill_keyword(binding *b, arg given) {
    int position = given.keyword ? schema_find(b->schema, given.keyword) : -1;
    if (position >= 0) {
        fill(b, position, given);
    } else if (given.keyword) {
        suggestion s = {.typed = given.keyword};
        EACH (p, b->schema)
            suggestion_offer(&s, p->name);
        b->problem = format("has no parameter named '%s'%s", given.keyword, suggestion_text(s));
        b->progress += s.nearest != NULL;
    } else {
        b->problem = "a positional argument cannot follow a keyword argument";
    }
}

static binding try_overload(const op *row, const arg *args, int count) {
    binding b = {.schema = op_schema(row)};
    b.bound = NEW(arg, b.schema.count);
    int positional = 0;
    while (positional < count && !args[positional].keyword)
        positional++;

    fill_positional(&b, args, positional);
    for (int i = positional; i < count && !b.problem; i++)
        fill_keyword(&b, args[i]);
    for (int i = 0; i < b.schema.count && !b.problem; i++) {
        if (b.filled[i])
            continue;
        b.bound[i] = b.schema.at[i].default_value;
        if (!b.schema.at[i].has_default)
            b.problem = format("the argument '%s' is missing", b.schema.at[i].name);
    }
    return b;
}

static _Noreturn void refuse_name(const char *name) {
    suggestion s = {.typed = name};
    for (int i = 0; i < op_count(); i++)
        if (!(op_at(i)->flags & OP_INTERNAL))
            suggestion_offer(&s, op_at(i)->name);
    current_origin.op = NULL;
    fail(FG_ERROR_ARGUMENT, "there is no op named '%s'%s", name, suggestion_text(s));
}

static _Noreturn void refuse_args(const op *first, const char *problem) {
    text usage = {0};
    for (const op *row = first; row; row = op_next_overload(row))
        append(&usage, "\n    %s(%s)", row->name, row->schema);
    fail(FG_ERROR_ARGUMENT, "%s; it is called as%s", problem, usage.at);
}

const op *op_bind(const char *name, const arg *args, int count, arg **bound) {
    const op *first = op_find(name);
    if (!first)
        refuse_name(name);
    binding closest = {.progress = -1};
    for (const op *row = first; row; row = op_next_overload(row)) {
        binding attempt = try_overload(row, args, count);
        if (!attempt.problem) {
            *bound = attempt.bound;
            return row;
        }
        if (attempt.progress > closest.progress)
            closest = attempt;
    }
    refuse_args(first, closest.problem);
}
