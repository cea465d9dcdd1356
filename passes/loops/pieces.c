/* Cuts a function at its loops. The piece before a loop computes only what that loop needs, and the checks
 * that come before it. All else is left for as late as it can be, where it fuses with more and holds memory
 * for less time.
 *
 * The last piece gives the results, and it alone writes to parameters. So a check that fails in any step of
 * any loop has changed nothing. A body is cut in the same way: its carries are parameters that its last piece
 * writes.
 *
 * A piece is planned with no view of the later ones, so it is told by markers how much of its results they
 * need. */
#include "passes/loops/pieces.h"

#include "passes/analysis/demands.h"
#include "passes/analysis/dim_order.h"
#include "passes/analysis/liveness.h"
#include "passes/analysis/masks.h"
#include "passes/kernels/plan/heap.h"
#include "passes/loops/estimates.h"
#include "passes/loops/passes.h"
#include "runtime/image.h"
#include "trace/build.h"

#include <stdlib.h>

typedef struct cutter {
    const target *machine;
    piece_planner *plan_piece;
    const void *context;
    int64_t pointer_count;
} cutter;

/* The memory of values between pieces. The program has one, and so has each outermost machine loop. */
typedef struct waiting_room {
    int64_t pointer;
    heap memory;
} waiting_room;

/* Where a value's elements are kept. */
typedef struct home {
    location at;
    shape strides;
    int64_t owned_bytes; /* taken from the heap, to be given back; 0 if they are another's */
} home;

/* The cutting of one function. */
typedef struct frame {
    cutter *cutter;
    waiting_room *waiting;
    piece_role role;
    const trace *source;
    values finals; /* by parameter: what is left in it, or NULL */
    values results;
    const home *destinations; /* by result */

    bool has_counts;
    const cutoffs *needed; /* by id: how much of it a piece must leave for the later ones */
    home **homes;          /* by id; NULL for a value that is not computed yet, or no longer kept */
    bool *is_kept;         /* by id: it has a home */
    int next;              /* the first node whose check has not been made, or whose loop has not run */
    section_list sections;
} frame;

static section_list cut_function(frame f, const home *parameters);

static home new_home(const frame *f, const value *x) {
    int64_t bytes = round_up(max_i64(value_bytes(x), 1), IMAGE_ALIGNMENT);
    return (home){
        {f->waiting->pointer, heap_take(&f->waiting->memory, bytes)}, dense_strides(x->shape), bytes};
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

/* A marker takes no memory of its own: what is kept or returned is the value behind it. */
static values all_unmarked(values some) {
    values found = tuple(some.at, some.count);
    EACH (x, found)
        *x = unmarked(*x);
    return found;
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

/* Whether a piece can have this count for next to nothing. Recurses as deep as its arithmetic. */
static bool is_at_hand(const frame *f, const value *count, int depth) {
    enum { DEEPEST_ARITHMETIC = 8 };
    if (f->is_kept[count->id])
        return true;
    bool at_hand = depth < DEEPEST_ARITHMETIC && shape_count(count->shape) == 1 &&
                   (node_is_free(count->node) || primitive_is_pointwise(node_primitive(count->node)));
    EACH (x, count->node->operands)
        at_hand = at_hand && is_at_hand(f, *x, depth + 1);
    return at_hand;
}

/* Each piece that reads its result runs it. That way a piece can still see how its counts are related. */
static bool is_made_again(const frame *f, const node *n) {
    const value *made = n->results.count == 1 ? n->results.at[0] : NULL;
    return node_is_free(n) || (f->has_counts && made && made->dtype == FG_I64 && is_at_hand(f, made, 0));
}

/* The piece that makes `wanted`, and the checks before node `end`. */
static piece piece_for(frame *f, values wanted, int end) {
    piece p = {NEW(bool, f->source->value_count)};
    mark(p.values, wanted);
    EACH (x, wanted)
        for (int i = 0; *x && i < f->needed[(*x)->id].count; i++) {
            const value *count = f->needed[(*x)->id].at[i].count;
            p.values[count->id] |= is_at_hand(f, count, 0);
        }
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

static void run_piece(frame *f, const piece *p) {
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
        PUSH(cut->results,
             (result){apply_markers(r.map[each->x->id], f->needed[each->x->id], r.map), each->to.strides});
        PUSH(arguments, each->to.at);
    }
    if (!writes && !cut->results.count && !cut->nodes.count)
        return;
    const plan *planned = f->cutter->plan_piece(cut, f->role, f->cutter->context);
    PUSH(f->sections, (section){planned, arguments.at});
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

/* The value behind the views that make `x`, and where `x` lies in it. NULL if strides cannot say that. */
static value *find_viewed(const frame *f, value *x, shape *strides, int64_t *offset) {
    x = unmarked(x);
    if (f->is_kept[x->id] || !primitive_is_view(node_primitive(x->node))) {
        *strides = f->is_kept[x->id] ? f->homes[x->id]->strides : dense_strides(x->shape);
        *offset = 0;
        return x;
    }
    value *viewed = find_viewed(f, x->node->operands.at[0], strides, offset);
    return viewed && follow_view(x->node, strides, offset) ? viewed : NULL;
}

/* What must be in memory for a loop to go along `x`. A view is read where it lies, unless the loop would then
 * have to gather each slice. */
static value *source_of_slices(const frame *f, value *x) {
    shape strides;
    value *viewed = find_viewed(f, x, &strides, &(int64_t){0});
    int64_t nearest = INT64_MAX;
    for (int dim = 1; viewed && dim < x->shape.rank; dim++) {
        if (strides.at[dim] < 0)
            return x;
        nearest = x->shape.at[dim] > 1 && strides.at[dim] ? min_i64(nearest, strides.at[dim]) : nearest;
    }
    return viewed && (nearest == 1 || nearest == INT64_MAX) ? viewed : x;
}

static home home_of_view(const frame *f, value *x) {
    home found = {0};
    int64_t offset = 0;
    const value *viewed = find_viewed(f, x, &found.strides, &offset);
    found.at = f->homes[viewed->id]->at;
    found.at.bytes += offset * dtype_size(x->dtype);
    return found;
}

/* Runs the piece before the loop `n`, and gives the home of each operand. A carry gets one of its own, since
 * the loop writes to it; that is the one that it has already, if nothing else will read it there. */
static home *prepare_operands(frame *f, const node *n) {
    loop_call call = loop_call_of(n);
    values read = all_unmarked(n->operands);
    for (int i = call.carries.count; i < first_captured(&call); i++)
        read.at[i] = source_of_slices(f, read.at[i]);
    piece p = piece_for(f, read, n->index);
    bool *will_be_kept = COPY(bool, f->is_kept, f->source->value_count);
    EACH (each, f->source->nodes)
        if ((p.nodes[(*each)->index] && !is_made_again(f, *each)) || *each == n)
            mark(will_be_kept, (*each)->results);
    const bool *needed_later = find_needed(f, n->index + 1, will_be_kept);

    home *homes = NEW(home, n->operands.count);
    const int *uses = count_uses(call.body);
    for (int i = 0; i < call.carries.count; i++) {
        const value *x = read.at[i];
        home *own = f->homes[x->id];
        if (own && own->owned_bytes && !needed_later[x->id] && count_among(read, x) == 1) {
            homes[i] = *own;
            own->owned_bytes = 0;
            continue;
        }
        homes[i] = new_home(f, x);
        if (!is_overwritten_unread(&call, uses, i))
            PUSH(p.outputs, (output){x, homes[i]});
    }

    bool *is_read_in_place = NEW(bool, f->source->value_count);
    mark(is_read_in_place, values_after(read, call.carries.count));
    int first_kept = p.outputs.count;
    EACH (each, f->source->nodes)
        EACH (x, (*each)->results)
            if (p.nodes[(*each)->index] && !f->is_kept[(*x)->id] &&
                (is_read_in_place[(*x)->id] || (will_be_kept[(*x)->id] && needed_later[(*x)->id])))
                PUSH(p.outputs, (output){*x, new_home(f, *x)});
    run_piece(f, &p);
    for (int i = first_kept; i < p.outputs.count; i++)
        keep(f, p.outputs.at[i].x, p.outputs.at[i].to);
    for (int i = call.carries.count; i < n->operands.count; i++)
        homes[i] = home_of_view(f, n->operands.at[i]);
    return homes;
}

/* The CPU's own prefetcher follows a few long runs well, but not the many short ones of a small step. */
static void plan_slice_prefetching(slider *along, const value *stack, shape strides, const target *machine) {
    enum { MOST_LINES = 32, LEAD_BYTES = 1024 };
    int64_t bytes = dtype_size(stack->dtype);
    for (int dim = 1; dim < strides.rank; dim++)
        bytes += (stack->shape.at[dim] - 1) * strides.at[dim] * dtype_size(stack->dtype);
    bool stays_in_cache = stack->shape.at[0] * llabs(along->pitch) < machine->l2_bytes / 8;
    if (stays_in_cache || bytes < CACHE_LINE || bytes > MOST_LINES * CACHE_LINE)
        return;
    along->prefetched_lines = ceil_div(bytes, CACHE_LINE);
    along->lead = 1 + ceil_div(LEAD_BYTES, bytes);
}

/* Adds a slider that goes along `stack`, and gives the home of the slice that it points at. */
static home go_along(cutter *c, section *loop, const value *stack, home whole) {
    loop_call call = loop_call_of(loop->loop);
    int64_t pitch = whole.strides.at[0] * dtype_size(stack->dtype);
    slider added = {c->pointer_count++, whole.at, call.reverse ? -pitch : pitch, stack->node == loop->loop};
    if (loop->driver == DRIVER_CODE)
        plan_slice_prefetching(&added, stack, whole.strides, c->machine);
    added.first.bytes += call.reverse ? (call.length - 1) * pitch : 0;
    PUSH(loop->sliders, added);
    return (home){{added.pointer}, shape_without(whole.strides, 0)};
}

/* A stack that the function returns is written straight to where it is due. */
static home home_of_stack(const frame *f, const value *stack) {
    for (int i = 0; i < f->results.count; i++)
        if (unmarked(f->results.at[i]) == stack &&
            shape_equal(f->destinations[i].strides, dense_strides(stack->shape)))
            return f->destinations[i];
    return new_home(f, stack);
}

static piece_role role_of_body(const frame *f, const loop_call *call, loop_driver driver) {
    if (driver != DRIVER_SCHEDULE) {
        bool is_one_piece = call->kind != LOOP_IF && !trace_has_loops(call->body);
        return (piece_role){PLACE_IN_MACHINE_LOOP, is_one_piece ? call->carries.count : 0};
    }
    double cycles = shareable_step_cycles(call, f->cutter->machine);
    bool repeats = call->kind != LOOP_IF || f->role.place == PLACE_IN_SHARED_LOOP;
    return (piece_role){repeats && cycles >= SHARED_STEP_CYCLES ? PLACE_IN_SHARED_LOOP : PLACE_OUTSIDE_LOOPS};
}

/* The schedule's commands read only bools. So a piece of its own makes one for each step of a loop that has
 * `steps`, which says whether that step is taken, and a slider goes along those. Gives their home. */
static home flag_steps(frame *f, section *loop) {
    trace *flagging = trace_begin("steps", KEEP_PRIMITIVES);
    value *steps = trace_parameter("steps", FG_I64, (shape){0})->value;
    value *is_taken = ir_lt(ir_iota(SHAPE(loop_call_of(loop->loop).length), 0, FG_I64), steps);
    trace_return(is_taken);
    home flags = new_home(f, is_taken);
    const location arguments[] = {loop->steps, flags.at};
    PUSH(f->sections, (section){f->cutter->plan_piece(flagging, (piece_role){0}, f->cutter->context),
                                COPY(location, arguments, LENGTH(arguments))});
    loop->condition = go_along(f->cutter, loop, is_taken, flags).at;
    return flags;
}

static void give_back(const frame *f, home own) {
    if (own.owned_bytes)
        heap_give(&f->waiting->memory, (gap){own.at.bytes, own.at.bytes + own.owned_bytes});
}

static void run_loop(frame *f, const node *n) {
    cutter *c = f->cutter;
    loop_call call = loop_call_of(n);
    int carries = call.carries.count;
    home *given = prepare_operands(f, n), *stacked = NEW(home, n->results.count - carries);
    for (int i = 0; i < n->results.count; i++)
        keep(f, n->results.at[i], i < carries ? given[i] : home_of_stack(f, n->results.at[i]));
    f->next = n->index + 1;
    if (call.kind == LOOP_FOR && call.length == 0)
        return;

    bool is_in_code = f->role.place == PLACE_IN_MACHINE_LOOP;
    section loop = {.loop = n, .driver = is_in_code ? DRIVER_CODE : choose_driver(&call, c->machine)};
    loop.condition = call.kind == LOOP_FOR ? (location){0} : given[0].at;
    loop.steps = call.steps ? given[n->operands.count - 1].at : (location){0};
    home flags = call.steps && loop.driver == DRIVER_SCHEDULE ? flag_steps(f, &loop) : (home){0};
    for (int i = carries; i < first_captured(&call); i++)
        given[i] = go_along(c, &loop, n->operands.at[i], given[i]);
    for (int i = carries; i < n->results.count; i++)
        stacked[i - carries] = go_along(c, &loop, n->results.at[i], *f->homes[n->results.at[i]->id]);
    values results = results_of(call.body), finals = no_values(call.body->parameters.count);
    for (int i = 0; i < carries; i++)
        finals.at[i] = unmarked(results.at[i]) == call.body->parameters.at[i].value ? NULL : results.at[i];

    bool starts_code = !is_in_code && loop.driver != DRIVER_SCHEDULE;
    waiting_room own = {starts_code ? c->pointer_count++ : 0};
    frame body = {c,
                  starts_code ? &own : f->waiting,
                  role_of_body(f, &call, loop.driver),
                  call.body,
                  finals,
                  values_after(results, carries),
                  stacked};
    loop.body = cut_function(body, given);
    loop.waiting_pointer = own.pointer;
    loop.waiting_bytes = own.memory.size;
    PUSH(f->sections, loop);
    give_back(f, flags);
}

/* Gives back the memory of the values that are not `needed`, which may be NULL. Parameters keep their homes.
 */
static void release(frame *f, const bool *needed) {
    EACH (n, f->source->nodes)
        EACH (x, (*n)->results) {
            home *own = f->homes[(*x)->id];
            if (!own || (needed && needed[(*x)->id]))
                continue;
            give_back(f, *own);
            f->homes[(*x)->id] = NULL;
            f->is_kept[(*x)->id] = false;
        }
}

static bool is_at(const frame *f, const value *x, location where) {
    const home *own = f->homes[x->id];
    return node_is_loop(x->node) && own->at.pointer == where.pointer && own->at.bytes == where.bytes;
}

/* A later piece cannot know that part of a value is a mask's fill. Its sums will read that part, so such a
 * value is needed whole. */
static const cutoffs *find_needed_between_pieces(const trace *source) {
    cutoffs *needed = COPY(cutoffs, find_demands(source).needed, source->value_count);
    const bool *is_filled = follow_masks(source).is_filled;
    for (int id = 0; id < source->value_count; id++)
        needed[id] = is_filled[id] ? (cutoffs){0} : needed[id];
    return needed;
}

/* Recurses as deep as loops nest. */
static section_list cut_function(frame f, const home *parameters) {
    f.has_counts = trace_has_counts(f.source);
    f.needed = find_needed_between_pieces(f.source);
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
        if (!is_at(&f, unmarked(f.results.at[i]), f.destinations[i].at))
            PUSH(last.outputs, (output){f.results.at[i], f.destinations[i]});
    run_piece(&f, &last);
    release(&f, NULL);
    return f.sections;
}

cut_program cut_at_loops(const trace *source, const target *machine, piece_planner *plan_piece,
                         const void *context) {
    int inputs = source->parameters.count, arguments = inputs + source->results.count;
    cutter c = {machine, plan_piece, context, arguments + 1};
    waiting_room waiting = {arguments};
    home *homes = NEW(home, arguments);
    values finals = no_values(inputs);
    for (int i = 0; i < arguments; i++)
        homes[i] = (home){
            {i}, i < inputs ? source->parameters.at[i].strides : source->results.at[i - inputs].strides};
    for (int i = 0; i < inputs; i++)
        finals.at[i] = source->parameters.at[i].final;
    frame whole = {&c, &waiting, {PLACE_OUTSIDE_LOOPS}, source, finals, results_of(source), homes + inputs};
    section_list sections = cut_function(whole, homes);
    return (cut_program){sections, arguments, c.pointer_count, waiting.memory.size};
}
