/* From a program to the traces of its entry points. The JIT applies a program's effects to real tensors, with
 * their views and history. A library has only plain arrays, so here all that becomes part of the trace.
 *
 * An output is a parameter that the call writes, rather than a result: those wait for the checks, so a call
 * that fails leaves even its outputs alone. The only results are the tensors saved for backward. */
#include "codegen/library/parts.h"

#include "passes/autodiff/graph.h"
#include "runtime/memory.h"
#include "trace/build.h"

#include <string.h>

typedef struct builder {
    library *whole;
    const program *program;
    entry_point made;
    standalone_place *inputs; /* by slot */
} builder;

static const char *slot_name(const builder *b, int slot) {
    return slot >= b->program->input_count ? format("out%d", slot - b->program->input_count)
           : slot == b->program->generator ? b->whole->generator
                                           : b->made.source->input_names[slot];
}

/* A row-major tensor of the slot's type, named after it. */
static field field_like(const builder *b, int slot, field_role role) {
    static const char *const suffixes[] = {[ROLE_INPUT_TANGENT] = "tangent",
                                           [ROLE_COTANGENT] = "cotangent",
                                           [ROLE_RESULT_TANGENT] = "tangent",
                                           [ROLE_GRADIENT] = "grad"};
    const effect *e = &b->program->effects[slot];
    field made = {slot_name(b, slot), e->dtype, e->sizes, dense_strides(e->sizes), .role = role};
    if (suffixes[role]) {
        made.of = made.name;
        made.name = format("%s.%s", made.of, suffixes[role]);
    }
    return made;
}

static standalone_place add_argument(builder *b, field argument) {
    PUSH(b->made.arguments, argument);
    return (standalone_place){argument.name, PLACE_ARGUMENT, b->made.arguments.count - 1,
                              field_bytes(&argument), is_output(&argument) || argument.is_updated};
}

static standalone_place place_input(builder *b, int slot) {
    if (first_slot(b->program, slot) != slot)
        return b->inputs[first_slot(b->program, slot)];
    const parameter *p = &b->program->forward->parameters.at[slot];
    const field *member = dictionary_get(&b->whole->members, slot_name(b, slot));
    if (!member)
        return add_argument(
            b, (field){slot_name(b, slot), p->value->dtype, p->value->shape, p->strides, p->scheme,
                       .role = ROLE_INPUT,
                       .is_updated = b->made.kind != ENTRY_BACKWARD && b->program->effects[slot].written});
    return (standalone_place){member->name, PLACE_STATE, member->offset, field_bytes(member),
                              b->made.kind != ENTRY_BACKWARD && b->program->effects[slot].written};
}

static const char *symbol_of(const library *whole, const library_program *source, entry_kind kind) {
    static const char *const suffixes[] = {
        [ENTRY_FORWARD] = "", [ENTRY_BACKWARD] = "_backward", [ENTRY_JVP] = "_jvp"};
    const char *name = identifier_of(source->name);
    if (strcmp(name, whole->name) != 0)
        return format("%s_%s%s", whole->name, name, suffixes[kind]);
    return format("%s%s", whole->name, kind == ENTRY_FORWARD ? "_run" : suffixes[kind]);
}

static void add_sizes(builder *b) {
    const size_scope *traced = b->program->stages[STAGE_CAPTURED]->sizes;
    current_sizes = b->made.sizes = traced ? COPY(size_scope, traced, 1) : NULL;
    for (int i = 0; traced && i < traced->count; i++) {
        const named_size *named = &traced->at[i];
        const char *name = size_text(named->size);
        REQUIRE(named->is_measured || named->most != UNBOUNDED, FG_ERROR_ARGUMENT,
                "a library needs a bound for the size `%s` of `%s`, such as --at-most %s=64", name,
                b->made.source->name, name);
        if (!named->is_measured)
            add_argument(b, (field){name, FG_I64, .role = ROLE_SIZE, .at_most = named->bound});
        PUSH(b->made.size_places, (standalone_size){named->is_measured ? -1 : b->made.arguments.count - 1,
                                                    named->is_measured, size_bound(named->size)});
    }
}

/* The caller is told those that the shapes of the results need. */
static void add_measured_sizes(builder *b) {
    bool is_needed[MAX_NAMED_SIZES] = {0};
    EACH (argument, b->made.arguments)
        for (int d = 0; is_output(argument) && d < argument->sizes.rank; d++)
            size_mark_variables(argument->sizes.at[d], is_needed);
    for (int i = 0; i < b->made.size_places.count; i++) {
        standalone_size *place = &b->made.size_places.at[i];
        if (is_needed[i] && place->is_measured && b->made.kind != ENTRY_BACKWARD)
            place->argument =
                (int)add_argument(b, (field){size_text(b->made.sizes->at[i].size), FG_I64,
                                             .role = ROLE_MEASURED_SIZE, .at_most = place->bound})
                    .at;
    }
}

/* Every entry of a program takes its sizes and all its inputs first, whether or not it reads them. */
static builder begin_entry(library *whole, const library_program *source, entry_kind kind) {
    builder b = {whole, source->program, {source, kind, symbol_of(whole, source, kind), .follows = -1}};
    add_sizes(&b);
    b.inputs = NEW(standalone_place, b.program->input_count);
    for (int slot = 0; slot < b.program->input_count; slot++)
        b.inputs[slot] = place_input(&b, slot);
    return b;
}

static void end_entry(builder *b) {
    add_measured_sizes(b);
    b->made.trace = current_trace;
    PUSH(b->whole->entries, b->made);
}

static value *add_parameter(builder *b, field argument, value *final) {
    standalone_place place = add_argument(b, argument);
    PUSH(b->made.places, place);
    parameter *added = trace_parameter(NULL, argument.dtype, argument.sizes);
    added->final = final;
    added->scheme = argument.scheme;
    return added->value;
}

/* `computed` extends the differentiated trace, and so has its values. */
static void continue_from(builder *b, const trace *computed) {
    trace_extend(computed);
    for (int slot = 0; slot < b->program->input_count; slot++)
        PUSH(b->made.places, b->inputs[slot]);
}

static const scheme *scheme_of(const program *p, int slot) {
    const effect *e = &p->effects[slot];
    if (slot >= p->input_count && e->buffer >= 0)
        return p->forward->results.at[e->buffer].scheme;
    return p->forward->parameters.at[slot < p->input_count ? slot : e->input].scheme;
}

static void add_results(builder *b) {
    const program *p = b->program;
    for (int slot = p->input_count; slot < p->slot_count; slot++) {
        field output = field_like(b, slot, ROLE_RESULT);
        output.scheme = scheme_of(p, first_slot(p, slot));
        output.requires_grad = p->effects[first_slot(p, slot)].requires_grad;
        output.is_leaf = p->effects[first_slot(p, slot)].is_leaf;
        add_parameter(b, output, p->stages[STAGE_DIFFERENTIATED]->results.at[slot - p->input_count].value);
    }
}

/* Where each saved tensor is, from the call until its backward. */
static standalone_place *place_saved(const builder *b) {
    standalone_place *places = NEW(standalone_place, b->program->saved.count), *next = places;
    int64_t used = 0;
    EACH (saved, b->program->saved) {
        if (saved->buffer < 0) {
            *next++ = b->inputs[saved->slot];
            continue;
        }
        const result *kept = &b->program->forward->results.at[saved->buffer];
        int64_t bytes =
            field_bytes(&(field){NULL, kept->value->dtype, kept->value->shape, kept->strides, kept->scheme});
        *next++ = (standalone_place){"the workspace", PLACE_SAVED, used, bytes, true};
        used += round_up(bytes, MEMORY_ALIGNMENT);
    }
    b->whole->saved_bytes = max_i64(b->whole->saved_bytes, used);
    return places;
}

static void add_saving(builder *b) {
    const standalone_place *places = place_saved(b);
    for (int i = 0; i < b->program->saved.count; i++)
        if (places[i].kind == PLACE_SAVED) {
            PUSH(current_trace->results, b->program->forward->results.at[b->program->saved.at[i].buffer]);
            PUSH(b->made.places, places[i]);
        }
}

static void add_forward(library *whole, const library_program *source) {
    builder b = begin_entry(whole, source, ENTRY_FORWARD);
    continue_from(&b, b.program->forward);
    add_results(&b);
    if (source->backward)
        add_saving(&b);
    end_entry(&b);
}

/* Forward mode. */

static void add_jvp(library *whole, const library_program *source) {
    builder b = begin_entry(whole, source, ENTRY_JVP);
    const program *p = b.program;
    derivative pushed = program_jvp(p, source->tangents);
    continue_from(&b, pushed.trace);

    value **tangents = NEW(value *, p->slot_count); // as they are after the call
    const parameter *given = pushed.trace->parameters.at + p->input_count;
    const result *computed = pushed.trace->results.at + p->forward->results.count;
    for (int slot = 0; slot < p->slot_count; slot++) {
        if (source->tangents[slot]) {
            standalone_place place = add_argument(&b, field_like(&b, slot, ROLE_INPUT_TANGENT));
            PUSH(b.made.places, place);
            tangents[slot] = p->effects[slot].written ? NULL : given->value;
            given++;
        }
        tangents[slot] = pushed.reached[slot] ? computed++->value : tangents[slot];
    }
    add_results(&b);
    for (int slot = p->input_count; slot < p->slot_count; slot++)
        if (tangents[first_slot(p, slot)])
            add_parameter(&b, field_like(&b, slot, ROLE_RESULT_TANGENT), tangents[first_slot(p, slot)]);
    end_entry(&b);
}

/* Reverse mode. */

/* By slot: the results that are one tensor have one cotangent, their sum. */
static value **add_cotangents(builder *b) {
    const program *p = b->program;
    value **given = NEW(value *, p->slot_count), **totals = NEW(value *, p->slot_count);
    for (int slot = p->input_count; slot < p->slot_count; slot++)
        if (p->effects[first_slot(p, slot)].requires_grad)
            given[slot] = add_parameter(b, field_like(b, slot, ROLE_COTANGENT), NULL);
    for (int slot = p->input_count; slot < p->slot_count; slot++)
        totals[first_slot(p, slot)] = ir_accumulate(totals[first_slot(p, slot)], given[slot]);
    return totals;
}

/* By slot: the gradients that come by way of the call's own nodes. */
static value **pull_back_saved(builder *b, value *const *cotangents) {
    const program *p = b->program;
    bool *present = NEW(bool, p->slot_count), any = false;
    for (int slot = 0; slot < p->slot_count; slot++)
        any |= present[slot] = cotangents[slot] && p->effects[slot].new_history;
    value **gradients = NEW(value *, p->slot_count);
    if (!any)
        return gradients;
    trace *building = current_trace;
    derivative pulled = program_backward(p, (derivative_request){present});
    current_trace = building;

    const standalone_place *places = place_saved(b);
    VECTOR(value *) operands = {0};
    for (int i = 0; i < p->saved.count; i++) {
        const parameter *like = &pulled.trace->parameters.at[i];
        parameter *added = trace_parameter(NULL, like->value->dtype, like->value->shape);
        added->strides = like->strides;
        added->scheme = like->scheme;
        PUSH(operands, added->value);
        PUSH(b->made.places, places[i]);
    }
    for (int slot = 0; slot < p->slot_count; slot++)
        if (present[slot])
            PUSH(operands, cotangents[slot]);
    value **next = trace_inline(pulled.trace, (values){operands.at, operands.count}).at;
    for (int slot = 0; slot < p->slot_count; slot++)
        gradients[slot] = pulled.reached[slot] ? *next++ : NULL;
    return gradients;
}

static void add_backward(library *whole, const library_program *source, int forward) {
    builder b = begin_entry(whole, source, ENTRY_BACKWARD);
    const program *p = b.program;
    b.made.follows = forward;
    trace_begin(b.made.symbol, p->forward->keeps);
    value **cotangents = add_cotangents(&b), **gradients = pull_back_saved(&b, cotangents);
    for (int slot = 0; slot < p->input_count; slot++) {
        bool is_returned_as_is = p->effects[slot].takes_gradient && !p->effects[slot].new_history;
        value *gradient = ir_accumulate(gradients[slot], is_returned_as_is ? cotangents[slot] : NULL);
        if (gradient)
            add_parameter(&b, field_like(&b, slot, ROLE_GRADIENT), gradient);
    }
    end_entry(&b);
}

bool has_differentiable_result(const program *p) {
    for (int slot = p->input_count; slot < p->slot_count; slot++)
        if (p->effects[first_slot(p, slot)].requires_grad)
            return true;
    return false;
}

void add_entries(library *made) {
    trace *outer = current_trace;
    EACH (source, made->request->programs) {
        REQUIRE(!source->backward || has_differentiable_result(source->program), FG_ERROR_AUTOGRAD,
                "`%s` has no backward, because none of its results requires grad", source->name);
        add_forward(made, source);
        if (source->backward)
            add_backward(made, source, made->entries.count - 1);
        if (source->tangents)
            add_jvp(made, source);
    }
    current_trace = outer;
    current_origin = (origin){0};
}

name_list entry_members(const entry_point *entry, bool only_written) {
    name_list names = {0};
    dictionary listed = {0};
    EACH (place, entry->places)
        if (place->kind == PLACE_STATE && (place->written || !only_written) &&
            !dictionary_get(&listed, place->name)) {
            dictionary_set(&listed, place->name, place);
            PUSH(names, place->name);
        }
    return names;
}
