/* Cuts a function at its loops. The piece before a loop computes only what that loop needs, and the checks
 * that come before it. All else is left for as late as it can be, where it fuses with more and holds memory
 * for less time.
 *
 * The last piece gives the results, and it alone writes to parameters. So a check that fails in any step of
 * any loop has changed nothing. A body is cut in the same way: its carries are parameters that its last piece
 * writes. */
#include "passes/loops/pieces.h"

#include "passes/analysis/liveness.h"
#include "passes/kernels/plan/heap.h"
#include "passes/loops/passes.h"
#include "runtime/image.h"

typedef struct cutter {
    joined_plan joined;
    heap waiting; /* the memory of values between pieces */
    piece_planner *plan_piece;
    const void *context;
} cutter;

/* Where a value's elements are kept. */
typedef struct home {
    location at;
    shape strides;
    int64_t owned_bytes; /* taken from the heap, to be given back; 0 if they are another's */
} home;

/* The cutting of one function. */
typedef struct frame {
    cutter *cutter;
    const trace *source;
    values finals; /* by parameter: what is left in it, or NULL */
    values results;
    const home *destinations; /* by result */

    home **homes;  /* by id; NULL for a value that is not computed yet, or no longer kept */
    bool *is_kept; /* by id: it has a home */
    int next;      /* the first node whose check has not been made, or whose loop has not run */
} frame;

static void cut_function(cutter *c, frame f, const home *parameters);

static int64_t bytes_of(const value *x) {
    return shape_count(x->shape) * dtype_size(x->dtype);
}

static home new_home(cutter *c, const value *x) {
    int64_t bytes = round_up(max_i64(bytes_of(x), 1), IMAGE_ALIGNMENT);
    return (home){
        {waiting_pointer(&c->joined), heap_take(&c->waiting, bytes)}, dense_strides(x->shape), bytes};
}

static void keep(frame *f, const value *x, home where) {
    f->homes[x->id] = COPY(home, &where, 1);
    f->is_kept[x->id] = true;
}

static void mark(bool *marked, values some) {
    EACH (x, some)
        if (*x)
            marked[(*x)->id] = true;
}

/* By id: what is read from node `first` on by loops and checks, or at the end, with what those are made from.
 * It does not go behind the values that are `given`. */
static const bool *find_needed(const frame *f, int first, const bool *given) {
    bool *needed = NEW(bool, f->source->value_count);
    mark(needed, f->results);
    mark(needed, f->finals);
    for (int index = first; index < f->source->nodes.count; index++)
        if (f->source->nodes.at[index]->can_fail || node_is_loop(f->source->nodes.at[index]))
            mark(needed, f->source->nodes.at[index]->operands);
    mark_ancestors(f->source, needed, given, carries_anything);
    return needed;
}

/* Pieces. */

typedef struct output {
    const value *x;
    home to;
} output;

typedef struct piece {
    bool *values, *nodes; /* by id and by index: what it reads or makes, and what it runs */
    VECTOR(output) outputs;
    bool is_last;
} piece;

/* The piece that makes `wanted`, and the checks before node `end`. */
static piece piece_for(frame *f, values wanted, int end) {
    piece p = {NEW(bool, f->source->value_count)};
    mark(p.values, wanted);
    for (int index = f->next; index < end; index++)
        if (f->source->nodes.at[index]->can_fail)
            mark(p.values, f->source->nodes.at[index]->operands);
    p.nodes = mark_ancestors(f->source, p.values, f->is_kept, carries_anything);
    for (; f->next < end; f->next++)
        p.nodes[f->next] |= f->source->nodes.at[f->next]->can_fail;
    return p;
}

typedef VECTOR(location) location_list;

static parameter *add_parameter(const frame *f, rewrite *r, const value *x, location_list *arguments) {
    parameter *added = trace_parameter(x->name, x->dtype, x->shape);
    added->strides = f->homes[x->id]->strides;
    r->map[x->id] = added->value;
    PUSH(*arguments, f->homes[x->id]->at);
    return added;
}

static void run_piece(const frame *f, const piece *p) {
    const trace *source = f->source;
    trace *cut = trace_begin(source->name, KEEP_PRIMITIVES);
    rewrite r = {source, NEW(value *, source->value_count)};
    location_list arguments = {0};
    EACH (input, source->parameters) {
        parameter *added = add_parameter(f, &r, input->value, &arguments);
        added->storage = input->storage;
        added->offset = input->offset;
    }
    EACH (n, source->nodes)
        EACH (x, (*n)->results)
            if (p->values[(*x)->id] && f->is_kept[(*x)->id] && !p->nodes[(*n)->index])
                add_parameter(f, &r, *x, &arguments);
    EACH (n, source->nodes)
        if (p->nodes[(*n)->index])
            rewrite_node(&r, *n);

    bool writes = false;
    for (int i = 0; p->is_last && i < f->finals.count; i++)
        writes |= (cut->parameters.at[i].final = f->finals.at[i] ? r.map[f->finals.at[i]->id] : NULL) != NULL;
    EACH (each, p->outputs) {
        PUSH(cut->results, (result){r.map[each->x->id], each->to.strides});
        PUSH(arguments, each->to.at);
    }
    if (writes || cut->results.count || cut->nodes.count)
        join_piece(&f->cutter->joined, f->cutter->plan_piece(cut, f->cutter->context), arguments.at);
}

/* Loops. */

static int count_among(values all, const value *x) {
    int count = 0;
    EACH (each, all)
        count += *each == x;
    return count;
}

/* The first value of a carry does not matter to a branch that is sure to be taken, and does not read it. */
static bool is_overwritten_unread(const loop_call *call, const int *uses, int carry) {
    element is_taken;
    return call->kind == LOOP_IF && carry > 0 && constant_of(call->carries.at[0], &is_taken) &&
           is_taken.integer && !uses[call->body->parameters.at[carry].value->id];
}

/* Runs the piece before the loop `n`, and gives the home of each operand. A carry gets one of its own, since
 * the loop writes to it; that is the one that it has already, if nothing else will read it there. */
static home *prepare_operands(frame *f, const node *n) {
    loop_call call = loop_call_of(n);
    piece p = piece_for(f, n->operands, n->index);
    bool *will_be_kept = COPY(bool, f->is_kept, f->source->value_count);
    EACH (each, f->source->nodes)
        if ((p.nodes[(*each)->index] && !node_is_free(*each)) || *each == n)
            mark(will_be_kept, (*each)->results);
    const bool *needed_later = find_needed(f, n->index + 1, will_be_kept);

    home *homes = NEW(home, n->operands.count);
    const int *uses = count_uses(call.body);
    for (int i = 0; i < call.carries.count; i++) {
        const value *x = call.carries.at[i];
        home *own = f->homes[x->id];
        if (own && own->owned_bytes && !needed_later[x->id] && count_among(n->operands, x) == 1) {
            homes[i] = *own;
            own->owned_bytes = 0;
            continue;
        }
        homes[i] = new_home(f->cutter, x);
        if (!is_overwritten_unread(&call, uses, i))
            PUSH(p.outputs, (output){x, homes[i]});
    }

    bool *is_read_in_place = NEW(bool, f->source->value_count);
    mark(is_read_in_place, values_after(n->operands, call.carries.count));
    int first_kept = p.outputs.count;
    EACH (each, f->source->nodes)
        EACH (x, (*each)->results)
            if (p.nodes[(*each)->index] && !f->is_kept[(*x)->id] &&
                (is_read_in_place[(*x)->id] || (will_be_kept[(*x)->id] && needed_later[(*x)->id])))
                PUSH(p.outputs, (output){*x, new_home(f->cutter, *x)});
    run_piece(f, &p);
    for (int i = first_kept; i < p.outputs.count; i++)
        keep(f, p.outputs.at[i].x, p.outputs.at[i].to);
    for (int i = call.carries.count; i < n->operands.count; i++)
        homes[i] = *f->homes[n->operands.at[i]->id];
    return homes;
}

static int add_command(cutter *c, schedule_command command) {
    PUSH(c->joined.commands, command);
    return c->joined.commands.count - 1;
}

typedef VECTOR(schedule_command) command_list;

/* Points a new pointer at the slice of `stack` that the first step takes, and adds to `moves` the command
 * that takes it to the next. Gives the home of that slice. */
static home go_along(cutter *c, const loop_call *call, const value *stack, home whole, command_list *moves) {
    int64_t pointer = c->joined.pointer_count++, pitch = whole.strides.at[0] * dtype_size(stack->dtype);
    int64_t first = call->reverse ? (call->length - 1) * pitch : 0;
    add_command(c, (schedule_command){COMMAND_POINT, .pointer = pointer, .from = whole.at.pointer,
                                      .number = whole.at.bytes + first});
    PUSH(*moves, (schedule_command){COMMAND_POINT, .pointer = pointer, .from = pointer,
                                    .number = call->reverse ? -pitch : pitch});
    return (home){{pointer}, shape_without(whole.strides, 0)};
}

/* Adds the command that leaves the loop once it is over, and gives its number. */
static int add_test(cutter *c, const loop_call *call, const home *carries) {
    if (call->kind != LOOP_FOR)
        return add_command(c, (schedule_command){COMMAND_LEAVE_UNLESS, .from = carries[0].at.pointer,
                                                 .number = carries[0].at.bytes});
    int64_t steps_left = c->joined.pointer_count++;
    add_command(c, (schedule_command){COMMAND_POINT, .pointer = steps_left, .from = BASE_POSITION,
                                      .number = call->length});
    return add_command(c, (schedule_command){COMMAND_COUNT_DOWN, .pointer = steps_left});
}

static void run_loop(frame *f, const node *n) {
    cutter *c = f->cutter;
    loop_call call = loop_call_of(n);
    int carries = call.carries.count;
    home *given = prepare_operands(f, n), *stacked = NEW(home, n->results.count - carries);
    for (int i = 0; i < n->results.count; i++)
        keep(f, n->results.at[i], i < carries ? given[i] : new_home(c, n->results.at[i]));
    f->next = n->index + 1;
    if (call.kind == LOOP_FOR && call.length == 0)
        return;

    command_list moves = {0};
    for (int i = carries; i < first_captured(&call); i++)
        given[i] = go_along(c, &call, n->operands.at[i], given[i], &moves);
    for (int i = carries; i < n->results.count; i++)
        stacked[i - carries] = go_along(c, &call, n->results.at[i], *f->homes[n->results.at[i]->id], &moves);
    values results = results_of(call.body), finals = no_values(n->operands.count);
    for (int i = 0; i < carries; i++)
        finals.at[i] = results.at[i] == call.body->parameters.at[i].value ? NULL : results.at[i];

    int test = add_test(c, &call, given);
    cut_function(c, (frame){c, call.body, finals, values_after(results, carries), stacked}, given);
    EACH (move, moves)
        add_command(c, *move);
    if (call.kind != LOOP_IF)
        add_command(c, (schedule_command){COMMAND_JUMP, .target = test});
    c->joined.commands.at[test].target = c->joined.commands.count;
}

/* Gives back the memory of the values that are not `needed`, which may be NULL. Parameters keep their homes.
 */
static void release(frame *f, const bool *needed) {
    EACH (n, f->source->nodes)
        EACH (x, (*n)->results) {
            home *own = f->homes[(*x)->id];
            if (!own || (needed && needed[(*x)->id]))
                continue;
            if (own->owned_bytes)
                heap_give(&f->cutter->waiting, (gap){own->at.bytes, own->at.bytes + own->owned_bytes});
            f->homes[(*x)->id] = NULL;
            f->is_kept[(*x)->id] = false;
        }
}

/* Recurses as deep as loops nest. */
static void cut_function(cutter *c, frame f, const home *parameters) {
    f.homes = NEW(home *, f.source->value_count);
    f.is_kept = NEW(bool, f.source->value_count);
    for (int i = 0; i < f.source->parameters.count; i++)
        keep(&f, f.source->parameters.at[i].value, (home){parameters[i].at, parameters[i].strides});
    EACH (n, f.source->nodes)
        if (node_is_loop(*n)) {
            run_loop(&f, *n);
            release(&f, find_needed(&f, f.next, f.is_kept));
        }
    piece last = piece_for(&f, values_joined(f.results, f.finals), f.source->nodes.count);
    last.is_last = true;
    for (int i = 0; i < f.results.count; i++)
        PUSH(last.outputs, (output){f.results.at[i], f.destinations[i]});
    run_piece(&f, &last);
    release(&f, NULL);
}

const plan *plan_in_pieces(const trace *source, const target *machine, piece_planner *plan_piece,
                           const void *context) {
    int inputs = source->parameters.count, arguments = inputs + source->results.count;
    cutter c = {join_begin(machine, arguments), .plan_piece = plan_piece, .context = context};
    home *homes = NEW(home, arguments);
    values finals = no_values(inputs);
    for (int i = 0; i < arguments; i++)
        homes[i] = (home){
            {i}, i < inputs ? source->parameters.at[i].strides : source->results.at[i - inputs].strides};
    for (int i = 0; i < inputs; i++)
        finals.at[i] = source->parameters.at[i].final;
    cut_function(&c, (frame){&c, source, finals, results_of(source), homes + inputs}, homes);
    return join_end(&c.joined, c.waiting.size);
}
