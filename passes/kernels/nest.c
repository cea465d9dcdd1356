#include "passes/kernels/nest.h"

#include <string.h>

buffer *buffer_new(loop_program *program, buffer_kind kind, fg_dtype dtype, int64_t count) {
    buffer *made = NEW(buffer, 1);
    *made = (buffer){.id = program->buffers.count, .kind = kind, .dtype = dtype, .count = count};
    PUSH(program->buffers, made);
    return made;
}

bool access_equal(const access *a, const access *b) {
    return a->buffer == b->buffer && a->limit == b->limit && a->index_stride == b->index_stride &&
           !memcmp(&a->at, &b->at, sizeof a->at);
}

nest *nest_copy(const nest *n) {
    nest *copy = COPY(nest, n, 1);
    copy->accesses.at = COPY(access, n->accesses.at, n->accesses.count);
    copy->accesses.capacity = n->accesses.count;
    copy->body.at = COPY(instruction, n->body.at, n->body.count);
    copy->body.capacity = n->body.count;
    copy->roots.capacity = n->roots.count;
    return copy;
}

nest *nest_tail(const nest *n, int first) {
    nest *tail = nest_copy(n);
    for (int l = 0; l < first; l++)
        nest_remove_loop(tail, 0);
    return tail;
}

int nest_add_access(nest *n, const access *added) {
    for (int i = 0; i < n->accesses.count && !added->writes; i++)
        if (!n->accesses.at[i].writes && access_equal(&n->accesses.at[i], added))
            return i;
    PUSH(n->accesses, *added);
    return n->accesses.count - 1;
}

int nest_add_instruction(nest *n, instruction added) {
    for (int i = 0; i < n->body.count; i++) {
        const instruction *old = &n->body.at[i];
        if (old->opcode == added.opcode && old->primitive == added.primitive && old->dtype == added.dtype &&
            old->access == added.access && old->number.integer == added.number.integer &&
            !memcmp(old->in, added.in, sizeof added.in))
            return i;
    }
    PUSH(n->body, added);
    return n->body.count - 1;
}

void nest_split_loop(nest *n, int l, int64_t inner) {
    nest_insert_loop(n, l);
    n->loops[l] = (loop){n->loops[l + 1].extent / inner, n->loops[l + 1].serial};
    n->loops[l + 1].extent = inner;
    EACH (a, n->accesses)
        a->at.stride[l] = a->at.stride[l + 1] * inner;
}

void nest_move_loop(nest *n, int from, int to) {
    for (int l = from, step = to > from ? 1 : -1; l != to; l += step) {
        loop moved = n->loops[l];
        n->loops[l] = n->loops[l + step];
        n->loops[l + step] = moved;
        EACH (a, n->accesses) {
            int64_t stride = a->at.stride[l];
            a->at.stride[l] = a->at.stride[l + step];
            a->at.stride[l + step] = stride;
        }
    }
}

void nest_insert_loop(nest *n, int l) {
    REQUIRE(n->loop_count < MAX_LOOPS, FG_ERROR_LIMIT, "a kernel may have at most %d loops", MAX_LOOPS);
    n->loops[n->loop_count] = (loop){.extent = 1};
    nest_move_loop(n, n->loop_count++, l);
}

void nest_remove_loop(nest *n, int l) {
    nest_move_loop(n, l, --n->loop_count);
    n->loops[n->loop_count] = (loop){0};
    EACH (a, n->accesses)
        a->at.stride[n->loop_count] = 0;
}

static bool walks_as_one(const nest *n, int outer, int inner) {
    bool joins = n->loops[outer].serial == n->loops[inner].serial;
    EACH (a, n->accesses)
        joins &= a->at.stride[outer] == a->at.stride[inner] * n->loops[inner].extent;
    return joins;
}

void nest_coalesce(nest *n, int first) {
    for (int l = n->loop_count - 1; l >= first; l--) {
        if (n->loops[l].extent == 1) {
            nest_remove_loop(n, l);
        } else if (l + 1 < n->loop_count && walks_as_one(n, l, l + 1)) {
            n->loops[l + 1].extent *= n->loops[l].extent;
            nest_remove_loop(n, l);
        }
    }
}

void nest_prune(nest *n) {
    int *moved = NEW(int, n->body.count); // first whether it is needed, then where it went
    for (int i = n->body.count - 1; i >= 0; i--) {
        const instruction *step = &n->body.at[i];
        moved[i] |= step->opcode == OPCODE_STORE;
        for (int j = 0; j < 3 && moved[i]; j++)
            if (step->in[j] >= 0)
                moved[step->in[j]] = true;
    }
    nest old = *n;
    memset(&n->accesses, 0, sizeof n->accesses);
    n->body.count = 0;
    for (int i = 0; i < old.body.count; i++) {
        instruction step = old.body.at[i];
        if (!moved[i])
            continue;
        for (int j = 0; j < 3; j++)
            step.in[j] = step.in[j] < 0 ? -1 : moved[step.in[j]];
        if (step.access >= 0)
            step.access = nest_add_access(n, &old.accesses.at[step.access]);
        moved[i] = n->body.count;
        n->body.at[n->body.count++] = step;
    }
}

nest *copying_nest(const nest *like, const access *from, const access *to) {
    nest *copy = NEW(nest, 1);
    copy->loop_count = like->loop_count;
    for (int l = 0; l < like->loop_count; l++)
        copy->loops[l].extent = to->at.stride[l] ? like->loops[l].extent : 1;
    PUSH(copy->accesses, *from);
    PUSH(copy->accesses, *to);
    copy->accesses.at[1].writes = true;
    fg_dtype dtype = to->buffer->dtype;
    PUSH(copy->body, (instruction){OPCODE_LOAD, PRIM_NONE, dtype, {-1, -1, -1}, 0, {0}});
    PUSH(copy->body, (instruction){OPCODE_STORE, PRIM_NONE, dtype, {-1, 0, -1}, 1, {0}});
    return copy;
}

loop_set *nest_dependences(const nest *n) {
    loop_set *depends = NEW(loop_set, n->body.count);
    for (int i = 0; i < n->body.count; i++) {
        const instruction *step = &n->body.at[i];
        for (int l = 0; l < n->loop_count && step->access >= 0; l++)
            depends[i] |= (loop_set)(n->accesses.at[step->access].at.stride[l] != 0) << l;
        for (int j = 0; j < 3; j++)
            depends[i] |= step->in[j] < 0 ? 0 : depends[step->in[j]];
    }
    return depends;
}

const instruction *nest_slice_scatter(const nest *n) {
    const instruction *store = n->body.count ? &n->body.at[n->body.count - 1] : NULL;
    if (!store || store->opcode != OPCODE_STORE || store->in[0] < 0)
        return NULL;
    loop_set moving = 0;
    for (int l = 0; l < n->loop_count; l++)
        moving |= (loop_set)(n->accesses.at[store->access].at.stride[l] != 0) << l;
    return nest_dependences(n)[store->in[0]] & moving ? NULL : store;
}

const access *nest_output(const nest *n) {
    const access *a = n->accesses.at;
    while (!a->writes)
        a++;
    return a;
}

bool nest_has_serial_loops(const nest *n) {
    bool serial = false;
    for (int l = 0; l < n->loop_count; l++)
        serial |= n->loops[l].serial;
    return serial;
}

bool nest_is_copy(const nest *n) {
    return n->form == FORM_LOOPS && n->body.count == 2 && n->body.at[0].opcode == OPCODE_LOAD &&
           n->body.at[1].primitive == PRIM_NONE && n->body.at[1].in[0] < 0;
}

bool nest_is_gate(const nest *n) {
    EACH (a, n->accesses)
        if (a->writes && a->buffer->pinned && a->buffer->kind == BUFFER_SHARED)
            return true;
    return false;
}

bool nest_writes_parameter(const nest *n) {
    EACH (a, n->accesses)
        if (a->writes && a->buffer->kind == BUFFER_PARAMETER)
            return true;
    return false;
}

int primitive_work(primitive p) {
    switch (p) {
    case PRIM_IOTA: return 0;
    case PRIM_MAXIMUM:
    case PRIM_MINIMUM: return 2;
    case PRIM_DECODE_E4M3:
    case PRIM_DECODE_E5M2: return 5;
    case PRIM_DECODE_E2M1: return 10;
    case PRIM_DIV:
    case PRIM_SQRT:
    case PRIM_EXP:
    case PRIM_TANH: return 16;
    case PRIM_EXPM1:
    case PRIM_LOG:
    case PRIM_LOG1P:
    case PRIM_ERF:
    case PRIM_SIN:
    case PRIM_COS: return 24;
    case PRIM_ERFC:
    case PRIM_RANDOM_BITS: return 48;
    case PRIM_TAN:
    case PRIM_LGAMMA:
    case PRIM_ATAN2:
    case PRIM_POW:
    case PRIM_FMOD:
    case PRIM_QUOTIENT: return 400; // lane by lane
    default: return 1;
    }
}
