/* The user's loops and branches are written here as the three kinds of loop that trace/control.h has. */
#include "passes/mutation/regions.h"

#include "passes/loops/builder.h"
#include "trace/build.h"

#include <inttypes.h>

static values infer_enter(op_args args) {
    values carries = get_tensors(args, "carries"), made = values_joined(carries, get_tensors(args, "xs"));
    for (int i = 0; i < made.count; i++) {
        const value *x = made.at[i];
        made.at[i] = value_new(x->dtype, i < carries.count ? x->shape : shape_without(x->shape, 0));
    }
    return made;
}

static values infer_leave(op_args args) {
    values results = get_tensors(args, "outputs"), made = no_values(results.count);
    for (int i = 0; i < made.count; i++) {
        const value *y = results.at[i];
        bool is_stacked = i >= get_int(args, "count");
        made.at[i] =
            value_new(y->dtype, is_stacked ? shape_inserted(y->shape, 0, get_int(args, "length")) : y->shape);
    }
    return made;
}

/* These are not in the op table, because they never print. */
static const op enter_row = {"enter", "kind: Int, carries: Tensors, xs: Tensors, length: Size, reverse: Bool",
                             OP_COMPLEX, .infer = infer_enter};
static const op leave_row = {"leave", "outputs: Tensors, count: Int, length: Size", OP_COMPLEX,
                             .infer = infer_leave};

bool node_enters_region(const node *n) {
    return n && n->op == &enter_row;
}

bool node_leaves_region(const node *n) {
    return n && n->op == &leave_row;
}

loop_call region_call(const node *enter) {
    return (loop_call){(loop_kind)get_int(enter, "kind"), get_tensors(enter, "carries"),
                       get_tensors(enter, "xs"), get_int(enter, "length"), get_bool(enter, "reverse")};
}

const node *region_end(const trace *t, const node *enter) {
    node *const *n = &t->nodes.at[enter->index];
    for (int depth = 1; depth > 0; depth += node_enters_region(*n) - node_leaves_region(*n))
        n++;
    return *n;
}

/* Opening. */

typedef struct opening {
    const node *op; /* with its operands mapped */
    table *one_of_many;
    int depth;
} opening;

static void open_at_depth(rewrite *r, const node *n, table *one_of_many, int depth);

/* What this file adds for itself passes gradients, whatever the mode of the user's op. */
static void use_grad_mode(const opening *o) {
    rewrite_enter(o->op);
    current_trace->no_grad = false;
}

static values copies_of(const opening *o, values tensors) {
    rewrite_enter(o->op);
    values copies = tuple(tensors.at, tensors.count);
    EACH (x, copies)
        *x = CALL("clone", *x);
    use_grad_mode(o);
    return copies;
}

/* Calls the op's function `name` in line. Its results are fresh, and under no_grad they have no history. */
static values call_function(const opening *o, const char *name, values arguments) {
    const trace *function = get_body(o->op, name);
    rewrite r = {function, NEW(value *, function->value_count)};
    arguments = values_joined(arguments, get_tensors(o->op, "captured"));
    for (int i = 0; i < arguments.count; i++) {
        const value *formal = function->parameters.at[i].value;
        r.map[formal->id] = arguments.at[i];
        if (node_enters_region(arguments.at[i]->node) && !arguments.at[i]->name)
            arguments.at[i]->name = formal->name;
    }
    EACH (each, function->nodes) {
        node n = **each;
        n.origin = n.origin.location.file ? n.origin : o->op->origin;
        n.origin.call = n.origin.call ? n.origin.call : o->op->origin.call;
        n.origin.checkpoint = n.origin.checkpoint ? n.origin.checkpoint : o->op->origin.checkpoint;
        open_at_depth(&r, &n, o->one_of_many, o->depth + 1);
    }
    values results = results_of(function);
    EACH (y, results)
        *y = r.map[(*y)->id];
    return copies_of(o, results);
}

static values enter(loop_call call) {
    return apply(&enter_row, (arg[]){ARG((int)call.kind), ARG(call.carries), ARG(call.xs), ARG(call.length),
                                     arg_bool(call.reverse)});
}

static values leave(loop_call call, values results) {
    return apply(&leave_row, (arg[]){ARG(results), ARG(call.carries.count), ARG(call.length)});
}

static values open_loop(const opening *o, loop_call call) {
    REQUIRE(!call.steps, FG_ERROR_UNSUPPORTED,
            "a loop with `steps` is of a stage that is padded to bounds; run an earlier stage");

    return leave(call, call_function(o, "body", enter(call)));
}

static values open_scan(const opening *o) {
    values xs = get_tensors(o->op, "xs");
    int64_t length = xs.count ? xs.at[0]->shape.at[0] : get_int(o->op, "length");
    return open_loop(
        o, (loop_call){LOOP_FOR, get_tensors(o->op, "carries"), xs, length, get_bool(o->op, "reverse")});
}

/* Python's truth of a tensor with one element, in a tensor of its own. */
static value *truth_of(value *x) {
    return CALL("clone", ir_reshape(ir_convert(x, FG_BOOL), (shape){0}));
}

/* The condition is tested once before the loop, and then at the end of each step. */
static values open_while_loop(const opening *o) {
    values carries = get_tensors(o->op, "carries");
    value *starts = truth_of(call_function(o, "condition", carries).at[0]);
    loop_call call = {LOOP_WHILE, values_joined(TUPLE(starts, ir_full((shape){0}, FG_I64, 0)), carries)};
    values entered = enter(call);
    value *steps = entered.at[1];
    if (is_given(o->op, "max_steps"))
        ir_ensure(ir_lt(steps, get_int(o->op, "max_steps")), FG_ERROR_CHECK,
                  format("the loop has not ended within max_steps=%" PRId64, get_int(o->op, "max_steps")));
    values updated = call_function(o, "body", values_after(entered, 2));
    value *goes_on = truth_of(call_function(o, "condition", updated).at[0]);
    return values_after(leave(call, values_joined(TUPLE(goes_on, ir_add(steps, 1)), updated)), 2);
}

/* The results of the function `name` if `is_taken`, or else `otherwise`. */
static values open_branch(const opening *o, const char *name, value *is_taken, values otherwise) {
    loop_call call = {LOOP_IF, values_joined(one(is_taken), otherwise)};
    value *taken = enter(call).at[0];
    values results = call_function(o, name, get_tensors(o->op, "operands"));
    return values_after(leave(call, values_joined(one(taken), results)), 1);
}

static values zeros_like_each(values models) {
    values zeros = tuple(models.at, models.count);
    EACH (x, zeros)
        *x = ir_like(*x, 0);
    return zeros;
}

static values open_cond(const opening *o) {
    value *holds = truth_of(get_tensor(o->op, "predicate")), *fails = ir_not(holds);
    return open_branch(o, "if_false", fails,
                       open_branch(o, "if_true", holds, zeros_like_each(o->op->results)));
}

/* This one is no loop. Its ops only get a mark, which no other checkpoint has, for passes/memory/ to find. */
static values open_checkpoint(const opening *o) {
    node marked = *o->op;
    marked.origin.checkpoint = current_trace->nodes.count + 1;
    return call_function(&(opening){&marked, o->one_of_many, o->depth}, "body",
                         get_tensors(o->op, "operands"));
}

static values open_control(const opening *o) {
    use_grad_mode(o);
    REQUIRE(o->depth < MAX_CONTROL_DEPTH, FG_ERROR_LIMIT, "loops and branches may nest at most %d deep",
            MAX_CONTROL_DEPTH);
    switch (control_op_of(o->op->op)) {
    case CONTROL_SCAN: return open_scan(o);
    case CONTROL_WHILE_LOOP: return open_while_loop(o);
    case CONTROL_COND: return open_cond(o);
    case CONTROL_CHECKPOINT: return open_checkpoint(o);
    default: return open_loop(o, loop_call_of(o->op));
    }
}

static void open_at_depth(rewrite *r, const node *n, table *one_of_many, int depth) {
    if (control_op_of(n->op) == CONTROL_NONE) {
        values results = rewrite_node(r, n);
        if (n->op->flags & OP_MANY_VIEWS)
            EACH (x, results)
                table_set(one_of_many, *x, *x);
        return;
    }
    node mapped = *n;
    mapped.args = rewrite_args(r, n);
    opening o = {&mapped, one_of_many, depth};
    values results = open_control(&o);
    rewrite_bind(r, n, n->no_grad ? copies_of(&o, results) : results); // a loop of no steps cuts history too
}

void open_node(rewrite *r, const node *n, table *one_of_many) {
    open_at_depth(r, n, one_of_many, 0);
}

const trace *close_regions(const trace *opened) {
    rewrite r = rewrite_begin(opened, opened->keeps);
    VECTOR(loop_builder) entered = {0};
    EACH (each, opened->nodes) {
        node n = **each;
        if (!node_enters_region(&n) && !node_leaves_region(&n)) {
            rewrite_node(&r, &n);
            continue;
        }
        rewrite_enter(&n);
        n.args = rewrite_args(&r, &n);
        if (node_enters_region(&n)) {
            loop_builder b = loop_begin(region_call(&n));
            rewrite_bind(&r, &n, loop_arguments(&b, (values){0}));
            PUSH(entered, b);
        } else if (entered.count) {
            rewrite_bind(&r, &n, loop_end(&entered.at[--entered.count], get_tensors(&n, "outputs")));
        }
    }
    return rewrite_end(&r);
}
