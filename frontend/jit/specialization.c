#include "frontend/jit/specialization.h"

#include "codegen/failed_step.h"
#include "codegen/llvm/object.h"
#include "passes/analysis/liveness.h"
#include "passes/check_finite.h"
#include "passes/distributed/passes.h"
#include "passes/memory/passes.h"
#include "runtime/memory.h"
#include "runtime/recycle.h"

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
    signature_begin(made, format("%s", source->name), call);
    grad_updates updates = capture(made, source->build, source->context);
    EACH (update, updates)
        if (update->grad)
            trace_return(update->grad);
    if (source->data_parallel)
        made->trace = make_data_parallel(made->trace, grad_owners(made->trace, updates));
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

static void trace_function(void *context) {
    tracing *job = context;
    specialization *made = job->made;
    made->name = format("%s", job->source->name);
    made->executor = job->source->executor;
    made->check_finite = job->source->check_finite;
    made->grad_updates = capture_call(job->source, job->call, &made->signature);
    made->result_count = made->signature.trace->results.count;
    EACH (update, made->grad_updates)
        made->result_count -= update->grad != NULL;
    made->program = derive_program(&made->signature);
    if (job->source->memory_budget) // only then is LLVM asked about the machine
        made->program = program_within_budget(made->program, host_target());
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

typedef struct compiling {
    const specialization *owner;
    variant *made;
} compiling;

static void compile_variant(void *context) {
    const specialization *owner = ((compiling *)context)->owner;
    variant *made = ((compiling *)context)->made;
    if (made->wanted.present)
        made->wanted.present = COPY(bool, made->wanted.present, owner->program->slot_count);
    if (made->wanted.stops)
        made->wanted.stops = COPY(bool, made->wanted.stops, owner->program->slot_count);
    made->derived = derive(owner->program, made->kind, made->wanted);
    if (owner->check_finite && made->kind != VARIANT_RECOMPUTING_BACKWARD) // whose own calls are checked
        made->derived.trace =
            add_finite_checks(owner->program, made->derived.trace, made->kind == VARIANT_BACKWARD);
    made->has_loops = trace_has_loops(made->derived.trace);
    made->names_failed_step = owner->check_finite && made->has_loops && owner->executor == FG_EXECUTOR_JIT;
    made->reads = parameters_read(made->derived.trace);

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
                                   derivative_request wanted) {
    for (const variant *each = owner->variants; each; each = each->next)
        if (each->kind == kind && each->meta == meta && each->wanted.to_stops == wanted.to_stops &&
            are_same_slots(owner, each->wanted.present, wanted.present) &&
            are_same_slots(owner, each->wanted.stops, wanted.stops))
            return each;
    return NULL;
}

static fg_status add_variant(specialization *owner, variant_kind kind, bool meta, derivative_request wanted) {
    variant *made = memory_allocate(sizeof *made);
    if (!made)
        return FG_ERROR_MEMORY;
    *made = (variant){.kind = kind, .meta = meta, .wanted = wanted, .next = owner->variants};
    fg_status status = protect_trace(&made->memory, compile_variant, &(compiling){owner, made});
    if (status)
        variant_free(made);
    else
        owner->variants = made;
    return status;
}

fg_status specialization_variant(specialization *owner, variant_kind kind, bool meta,
                                 derivative_request wanted, const variant **found) {
    if ((*found = variant_if_compiled(owner, kind, meta, wanted)))
        return FG_OK;
    lock_take(&owner->compiling);
    fg_status status =
        variant_if_compiled(owner, kind, meta, wanted) ? FG_OK : add_variant(owner, kind, meta, wanted);
    lock_give(&owner->compiling);
    *found = variant_if_compiled(owner, kind, meta, wanted);
    return status;
}

/* Running. */

fg_status variant_allocate(const variant *chosen, fg_tensor **tensors) {
    const trace *derived = chosen->derived.trace;
    fg_tensor **next = tensors + derived->parameters.count;
    EACH (made, derived->results) {
        const value *x = made->value;
        backing kind = chosen->meta ? BACKING_NONE : BACKING_RECYCLED;
        if (!*next)
            *next = made->scheme ? tensor_empty_packed(x->dtype, &x->shape, made->scheme, kind)
                                 : tensor_empty(x->dtype, &x->shape, &made->strides, kind);
        if (!*next++)
            return FG_ERROR_MEMORY;
    }
    return FG_OK;
}

fg_status variant_run(const variant *chosen, fg_tensor *const *tensors) {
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
    fg_status status = executable_run(chosen->code, addresses, (char *)addresses + address_bytes, threads);
    if (status == FG_ERROR_CHECK && chosen->names_failed_step)
        name_failed_step(chosen->derived.trace, addresses);
    recycle_give(addresses);
    return status;
}
