#include "frontend/jit/specialization.h"

#include "codegen/digest.h"
#include "codegen/failed_step.h"
#include "codegen/llvm/object.h"
#include "passes/analysis/liveness.h"
#include "passes/check_finite.h"
#include "passes/distributed/passes.h"
#include "passes/memory/passes.h"
#include "runtime/memory.h"
#include "runtime/recycle.h"
#include "trace/measure.h"

#include <string.h>

/* Tracing. */

static void list_slots(specialization *made) {
    const program *p = made->program;
    bool *claimed = NEW(bool, p->forward->results.count);
    made->is_whole_buffer = NEW(bool, p->slot_count);
    for (int slot = 0; slot < p->slot_count; slot++) {
        const effect *e = &p->effects[slot];
        if (e->same_as >= 0 || slot == p->generator)
            continue;
        if (e->new_history)
            PUSH(made->outputs, slot);
        if (e->takes_gradient)
            PUSH(made->edges, slot);
        if (slot < p->input_count) {
            const parameter *before = &made->signature.trace->parameters.at[slot];
            if (e->written || e->new_history || e->requires_grad != before->requires_grad)
                PUSH(made->changed, slot);
        } else if (e->buffer >= 0 && !claimed[e->buffer]) {
            const result *buffer = &p->forward->results.at[e->buffer];
            claimed[e->buffer] = made->is_whole_buffer[slot] =
                !e->offset && e->dtype == buffer->value->dtype &&
                shape_equal(e->sizes, buffer->value->shape) && shape_equal(e->strides, buffer->strides);
        }
    }
}

/* Overlap matters only to what is written, and what is written is known only from the passes. So they run
 * first as if nothing overlapped, and again in the rare case where that is wrong. */
const program *derive_program(signature *captured) {
    const program *p = program_new(captured->trace);
    for (int i = 0; i < captured->bound.count; i++)
        captured->written[i] = p->effects[i].written;
    return signature_mark_overlaps(captured) ? program_new(captured->trace) : p;
}

static const bool *grad_owners(const trace *captured, grad_updates updates) {
    bool *owners = NEW(bool, captured->parameters.count);
    EACH (update, updates)
        owners[update->owner] = update->grad != NULL;
    return owners;
}

grad_updates capture_call(const recipe *source, const request *call, signature *made) {
    signature_begin(made, format("%s", source->name), call, source->sizes);
    grad_updates updates = capture(made, source->build, source->context);
    EACH (update, updates)
        if (update->grad)
            trace_return(update->grad);
    if (source->data_parallel) {
        made->trace = make_data_parallel(made->trace, grad_owners(made->trace, updates));
        made->trace->sizes = current_sizes;
    }
    signature_end(made, call);
    trace_number_calls(made->trace);
    made->trace->memory_budget = source->memory_budget > INT64_MAX ? 0 : (int64_t)source->memory_budget;
    return updates;
}

typedef struct tracing {
    specialization *made;
    const recipe *source;
    const request *call;
} tracing;

/* A C body reads strides from an array, where no guard can see it. So if one is named, the body is traced
 * once more, with far larger strides of the other parity. If the two traces differ, the strides must be
 * fixed. */
static void check_strides_are_unused(const recipe *source, const request *call, const trace *captured) {
    int64_t named = 0, probe[MAX_NAMED_SIZES];
    EACH (input, captured->parameters)
        for (int dim = 0; dim < input->strides.rank; dim++)
            named = size_add(named, size_is_named(input->strides.at[dim]) ? input->strides.at[dim] : 0);
    if (!named)
        return;
    for (int i = 0; i < MAX_NAMED_SIZES; i++)
        probe[i] = (1 << 12) + 1 - captured->sizes->typical[i] % 2;
    recipe again = *source;
    again.sizes.probe = probe;
    signature other;
    capture_call(&again, call, &other);
    current_sizes = captured->sizes;
    digest first = digest_program(captured), second = digest_program(other.trace);
    if (first.low != second.low || first.high != second.high)
        size_fixed(named);
}

static void trace_function(void *context) {
    tracing *job = context;
    specialization *made = job->made;
    made->name = format("%s", job->source->name);
    made->executor = job->source->executor;
    made->check_finite = job->source->check_finite;
    made->grad_updates = capture_call(job->source, job->call, &made->signature);
    if (job->source->shows_strides && sizes_of(made))
        check_strides_are_unused(job->source, job->call, made->signature.trace);
    made->result_count = made->signature.trace->results.count;
    EACH (update, made->grad_updates)
        made->result_count -= update->grad != NULL;
    made->program = derive_program(&made->signature);
    if (job->source->memory_budget) // only then is LLVM asked about the machine
        made->program = program_within_budget(made->program, host_target());
    signature_close_sizes(&made->signature, job->call);
    made->calls.is_off = job->source->data_parallel || trace_has_collectives(made->program->forward);
    list_slots(made);
}

static void drop(specialization *const *held) {
    specialization_release(*held);
}

fg_status specialization_new(const recipe *source, const request *call, specialization **made) {
    ON_EXIT(drop) specialization *fresh = memory_allocate(sizeof *fresh);
    if (!fresh)
        return FG_ERROR_MEMORY;
    atomic_init(&fresh->references, 1);
    fg_status status = protect_trace(&fresh->memory, trace_function, &(tracing){fresh, source, call});
    if (source->sizes.memory && fresh->signature.trace && sizes_of(fresh))
        naming_end_trace(source->sizes.memory, sizes_of(fresh));
    if (!status)
        *made = specialization_retain(fresh);
    return status;
}

specialization *specialization_retain(specialization *shared) {
    atomic_fetch_add_explicit(&shared->references, 1, memory_order_relaxed);
    return shared;
}

static void variant_free(variant *unused) {
    if (unused->code)
        executable_free(unused->code);
    fg_function_free(unused->function);
    arena_free(&unused->memory);
    memory_free(unused);
}

void specialization_release(specialization *shared) {
    if (!shared || atomic_fetch_sub_explicit(&shared->references, 1, memory_order_acq_rel) > 1)
        return;
    for (variant *each = shared->variants, *next = NULL; each; each = next) {
        next = each->next;
        variant_free(each);
    }
    arena_free(&shared->memory);
    memory_free(shared);
}

/* Compiling. */

static derivative derive(const program *p, variant_kind kind, derivative_request wanted) {
    switch (kind) {
    case VARIANT_FORWARD: break;
    case VARIANT_JVP: return program_jvp(p, wanted.present);
    case VARIANT_BACKWARD: return program_backward(p, wanted);
    case VARIANT_RECOMPUTING_BACKWARD: return program_recomputing_backward(p, wanted);
    }
    return (derivative){.trace = p->forward};
}

static const bool *parameters_read(const trace *derived) {
    const bool *live = find_live(derived).values;
    bool *reads = NEW(bool, derived->parameters.count);
    for (int i = 0; i < derived->parameters.count; i++)
        reads[i] = live[derived->parameters.at[i].value->id];
    return reads;
}

const shape *rooms_for_results(const trace *derived) {
    if (!trace_measures(derived))
        return NULL;

    shape *rooms = NEW(shape, derived->results.count);
    for (int i = 0; i < derived->results.count; i++) {
        const result *returned = &derived->results.at[i];
        rooms[i] = returned->value->shape;
        for (int dim = 0; shape_is_measured(returned->value->shape) && dim < rooms[i].rank; dim++)
            rooms[i].at[dim] = size_bound(rooms[i].at[dim]);
    }
    return rooms;
}

typedef struct compiling {
    const specialization *owner;
    variant *made;
    const int64_t *sizes;
} compiling;

/* A recomputing backward is a function of its own, whose inputs need not show all the named sizes. */
static bool wants_exact_sizes(const specialization *owner, variant_kind kind, const int64_t *sizes) {
    return sizes_of(owner) &&
           (kind == VARIANT_RECOMPUTING_BACKWARD || is_steady(&owner->calls, sizes_of(owner), sizes));
}

static void compile_variant(void *context) {
    const specialization *owner = ((compiling *)context)->owner;
    variant *made = ((compiling *)context)->made;
    const int64_t *sizes = ((compiling *)context)->sizes;
    if (sizes_of(owner))
        made->range =
            range_around(owner->signature.trace->sizes, sizes, wants_exact_sizes(owner, made->kind, sizes));
    current_sizes = (size_scope *)made->range.scope;
    if (made->wanted.present)
        made->wanted.present = COPY(bool, made->wanted.present, owner->program->slot_count);
    if (made->wanted.stops)
        made->wanted.stops = COPY(bool, made->wanted.stops, owner->program->slot_count);
    made->derived = derive(owner->program, made->kind, made->wanted);
    if (owner->check_finite && made->kind != VARIANT_RECOMPUTING_BACKWARD) // whose own calls are checked
        made->derived.trace =
            add_finite_checks(owner->program, made->derived.trace, made->kind == VARIANT_BACKWARD);
    if (made->range.is_exact)
        made->derived.trace = trace_with_sizes(made->derived.trace, sizes);
    made->has_loops = trace_has_loops(made->derived.trace);
    made->names_failed_step = owner->check_finite && made->has_loops && owner->executor == FG_EXECUTOR_JIT &&
                              !trace_has_names(made->derived.trace);
    made->reads = parameters_read(made->derived.trace);
    made->rooms = rooms_for_results(made->derived.trace);
    REQUIRE(!made->rooms || !made->meta, FG_ERROR_ARGUMENT,
            "`%s` has a size that depends on data, so it cannot be called with meta tensors", owner->name);

    if (made->kind == VARIANT_RECOMPUTING_BACKWARD) {
        fg_jit_options options = {sizeof options, format("%s_backward", owner->name), owner->executor,
                                  .check_finite = owner->check_finite};
        made->function = function_of_trace(made->derived.trace, &options);
        propagate(made->function ? FG_OK : FG_ERROR_MEMORY);
    } else if (!made->meta) {
        arena mark = arena_mark();
        bool interpreted = owner->executor == FG_EXECUTOR_INTERPRETER;
        made->code = executable_new(made->derived.trace, interpreted ? EXECUTOR_INTERPRETER : EXECUTOR_JIT);
        arena_rewind(mark);
    }
}

static bool are_same_slots(const specialization *owner, const bool *a, const bool *b) {
    return a && b ? memcmp(a, b, (size_t)owner->program->slot_count) == 0 : a == b;
}

const variant *variant_if_compiled(const specialization *owner, variant_kind kind, bool meta,
                                   derivative_request wanted, const int64_t *sizes) {
    bool is_exact = wants_exact_sizes(owner, kind, sizes);
    const variant *narrowest = NULL; // which is the oldest, and so the last
    for (const variant *each = owner->variants; each; each = each->next)
        if (each->range.is_exact == is_exact && range_has(each->range, sizes) && each->kind == kind &&
            each->meta == meta && each->wanted.to_stops == wanted.to_stops &&
            are_same_slots(owner, each->wanted.present, wanted.present) &&
            are_same_slots(owner, each->wanted.stops, wanted.stops))
            narrowest = each;
    return narrowest;
}

static fg_status add_variant(specialization *owner, variant_kind kind, bool meta, derivative_request wanted,
                             const int64_t *sizes) {
    variant *made = memory_allocate(sizeof *made);
    if (!made)
        return FG_ERROR_MEMORY;
    *made = (variant){.kind = kind, .meta = meta, .wanted = wanted, .next = owner->variants};
    fg_status status = protect_trace(&made->memory, compile_variant, &(compiling){owner, made, sizes});
    if (status)
        variant_free(made);
    else
        owner->variants = made;
    return status;
}

fg_status specialization_variant(specialization *owner, variant_kind kind, bool meta,
                                 derivative_request wanted, const int64_t *sizes, const variant **found) {
    if ((*found = variant_if_compiled(owner, kind, meta, wanted, sizes)))
        return FG_OK;
    lock_take(&owner->compiling);
    *found = variant_if_compiled(owner, kind, meta, wanted, sizes);
    fg_status status = *found ? FG_OK : add_variant(owner, kind, meta, wanted, sizes);
    *found = *found || status ? *found : owner->variants;
    lock_give(&owner->compiling);
    return status;
}

/* Running. */

fg_status variant_allocate(const variant *chosen, fg_tensor **tensors, const int64_t *sizes) {
    const trace *derived = chosen->derived.trace;
    fg_tensor **next = tensors + derived->parameters.count;
    EACH (made, derived->results) {
        const value *x = made->value;
        backing kind = chosen->meta ? BACKING_NONE : BACKING_RECYCLED;
        const shape *room = chosen->rooms ? &chosen->rooms[made - derived->results.at] : NULL;

        if (!*next && made->scheme)
            *next = tensor_empty_packed(x->dtype, &x->shape, made->scheme, kind);
        else if (!*next && !sizes)
            *next = tensor_empty(x->dtype, &x->shape, &made->strides, kind);
        else if (!*next && room && !shape_has_names(*room) && shape_has_names(x->shape))
            *next = tensor_empty(x->dtype, room, (shape[]){dense_strides(*room)}, kind);
        else if (!*next)
            *next = tensor_empty(x->dtype, (shape[]){shape_at(x->shape, sizes)},
                                 (shape[]){strides_at(made->strides, sizes)}, kind);
        if (!*next++)
            return FG_ERROR_MEMORY;
    }
    return FG_OK;
}

static void give_results_their_shapes(const trace *derived, fg_tensor *const *tensors, const int64_t *sizes) {
    fg_tensor *const *next = tensors + derived->parameters.count;
    EACH (made, derived->results) {
        fg_tensor *tensor = *next++;
        if (shape_has_names(made->value->shape))
            tensor_set_layout(tensor, (shape[]){shape_at(made->value->shape, sizes)},
                              (shape[]){strides_at(made->strides, sizes)}, tensor->offset);
    }
}

fg_status variant_run(const variant *chosen, fg_tensor *const *tensors, int64_t *sizes) {
    if (chosen->meta)
        return FG_OK;
    int threads = fg_threads();
    int count = chosen->derived.trace->parameters.count + chosen->derived.trace->results.count;
    size_t address_bytes = (size_t)round_up(count * (int64_t)sizeof(void *), MEMORY_ALIGNMENT);
    void **addresses = recycle_take(address_bytes + executable_workspace_bytes(chosen->code, threads));
    if (!addresses)
        return FG_ERROR_MEMORY;
    for (int i = 0; i < count; i++)
        addresses[i] = tensors[i] ? tensors[i]->data : NULL;
    fg_status status =
        executable_run(chosen->code, addresses, sizes, (char *)addresses + address_bytes, threads);
    if (status == FG_ERROR_CHECK && chosen->names_failed_step)
        name_failed_step(chosen->derived.trace, addresses);
    if (!status && chosen->rooms)
        give_results_their_shapes(chosen->derived.trace, tensors, sizes);
    recycle_give(addresses);
    return status;
}
