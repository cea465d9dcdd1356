/* Making and changing nests. */
#include "passes/kernels/ir/nest.h"

#include "passes/kernels/ir/limits.h"

#include <string.h>

buffer *buffer_new(loop_program *program, buffer_kind kind, fg_dtype dtype, int64_t count) {
    buffer *made = NEW(buffer, 1);
    *made = (buffer){.id = program->buffers.count, .kind = kind, .dtype = dtype, .count = count};
    PUSH(program->buffers, made);
    return made;
}

const char *buffer_kind_name(buffer_kind kind) {
    static const char *const names[] = {"parameter", "result", "literal", "shared", "scratch"};
    return names[kind];
}

nest_list take_nests(loop_program *program) {
    nest_list taken = program->nests;
    program->nests = (nest_list){0};
    return taken;
}

nest *nest_copy(const nest *n) {
    nest *copy = COPY(nest, n, 1);
    UNSHARE(copy->accesses);
    UNSHARE(copy->body);
    copy->computes.capacity = n->computes.count; // so that adding to it copies it first
    return copy;
}

void nest_assign(nest *to, const nest *from) {
    nest old = *to;
    *to = *from;
    to->accesses = old.accesses, to->body = old.body, to->computes = old.computes;
    to->accesses.count = to->body.count = to->computes.count = 0;
    EACH (a, from->accesses)
        PUSH(to->accesses, *a);
    EACH (instr, from->body)
        PUSH(to->body, *instr);
    EACH (x, from->computes)
        PUSH(to->computes, *x);
}

nest *nest_tail(const nest *n, int first) {
    nest *tail = nest_copy(n);
    for (int l = 0; l < first; l++)
        nest_remove_loop(tail, 0);
    return tail;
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

/* A limit on rows can count their elements instead: i < n is 8 i + j < 8 n, for j < 8. */
static bool can_count_inner_steps(const access *a, int outer, int inner) {
    return access_is_limit(a) && a->at.stride[outer] == 1 && a->at.stride[inner] == 0;
}

static void count_inner_steps(access *limit, int inner, int64_t extent) {
    limit->limit_scale *= extent;
    limit->at.offset *= extent;
    limit->index_stride *= extent;
    for (int l = 0; l < MAX_LOOPS; l++)
        limit->at.stride[l] *= extent;
    limit->at.stride[inner] = 1;
}

static bool walks_as_one(const nest *n, int outer, int inner) {
    bool joins = n->loops[outer].serial == n->loops[inner].serial;
    EACH (a, n->accesses)
        joins &= a->at.stride[outer] == a->at.stride[inner] * n->loops[inner].extent ||
                 can_count_inner_steps(a, outer, inner);
    return joins;
}

void nest_coalesce(nest *n, int first) {
    for (int l = n->loop_count - 1; l >= first; l--) {
        if (n->loops[l].extent == 1) {
            nest_remove_loop(n, l);
        } else if (l + 1 < n->loop_count && walks_as_one(n, l, l + 1)) {
            EACH (a, n->accesses)
                if (can_count_inner_steps(a, l, l + 1))
                    count_inner_steps(a, l + 1, n->loops[l + 1].extent);
            n->loops[l + 1].extent *= n->loops[l].extent;
            nest_remove_loop(n, l);
        }
    }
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

int nest_add_constant(nest *n, fg_dtype dtype, element number) {
    return nest_add_instruction(
        n, (instruction){OPCODE_CONSTANT, PRIM_NONE, dtype, {NONE, NONE, NONE}, NONE, number});
}

int nest_add_position(nest *n, fg_dtype dtype, const affine *position) {
    int which = nest_add_access(n, &(access){.at = *position});
    return nest_add_instruction(n,
                                (instruction){OPCODE_POSITION, PRIM_NONE, dtype, {NONE, NONE, NONE}, which});
}

int nest_add_load(nest *n, fg_dtype dtype, const access *from, int index) {
    int which = nest_add_access(n, from);
    return nest_add_instruction(n, (instruction){OPCODE_LOAD, PRIM_NONE, dtype, {index, NONE, NONE}, which});
}

int nest_add_apply(nest *n, primitive p, fg_dtype dtype, int first, int second, int third) {
    return nest_add_instruction(n, (instruction){OPCODE_APPLY, p, dtype, {first, second, third}, NONE});
}

void nest_add_store(nest *n, primitive combine, access to, int index, int stored) {
    to.writes = true;
    int which = nest_add_access(n, &to);
    PUSH(n->body, (instruction){OPCODE_STORE, combine, to.buffer->dtype, {index, stored, NONE}, which});
}

static const bool *find_needed_instructions(const nest *n) {
    bool *needed = NEW(bool, n->body.count);
    for (int i = n->body.count - 1; i >= 0; i--) {
        const instruction *instr = &n->body.at[i];
        needed[i] |= instr->opcode == OPCODE_STORE;
        for (int j = 0; j < MAX_INPUTS && needed[i]; j++)
            if (instr->in[j] != NONE)
                needed[instr->in[j]] = true;
    }
    return needed;
}

void nest_prune(nest *n) {
    arena mark = arena_mark(); // the nest only shrinks, so it keeps its memory
    const bool *needed = find_needed_instructions(n);
    int *new_place = NEW(int, n->body.count);
    nest old = *nest_copy(n);
    n->accesses.count = n->body.count = 0;
    for (int i = 0; i < old.body.count; i++) {
        instruction instr = old.body.at[i];
        if (!needed[i])
            continue;
        for (int j = 0; j < MAX_INPUTS; j++)
            instr.in[j] = instr.in[j] == NONE ? NONE : new_place[instr.in[j]];
        if (instr.access != NONE)
            instr.access = nest_add_access(n, &old.accesses.at[instr.access]);
        new_place[i] = n->body.count;
        n->body.at[n->body.count++] = instr;
    }
    if (n->body.count)
        nest_copy_limits(n, &old);
    arena_rewind(mark);
}

nest *copying_nest(const nest *like, const access *from, const access *to) {
    nest *copy = NEW(nest, 1);
    copy->loop_count = like->loop_count;
    for (int l = 0; l < like->loop_count; l++)
        copy->loops[l].extent = to->at.stride[l] ? like->loops[l].extent : 1;
    nest_add_store(copy, PRIM_NONE, *to, NONE, nest_add_load(copy, to->buffer->dtype, from, NONE));
    return copy;
}
