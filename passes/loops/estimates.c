#include "passes/loops/estimates.h"

#include "passes/analysis/work.h"
#include "passes/kernels/lower/solvers.h"
#include "passes/loops/passes.h"

#include <string.h>

enum {
    INSTRUCTIONS_PER_CYCLE = 2,
    ROUTINE_CYCLES = 40,      /* for each element */
    GUESSED_STEPS = 32,       /* of a `while` */
    LONGEST_CODE = 4000,      /* nodes in one machine loop */
    SHORTEST_TASK = 2000,     /* cycles; claiming a shorter one would show */
    FREE_STACKS = 1 << 25,    /* bytes that any loop may stack */
    THRIFTY_STACKS = 1 << 16, /* unless it is to save memory */
    STACK_GROWTH = 4,         /* and beyond that, so many times what it goes along anyway */
};

/* The steps of the nest that would compute `n` by itself. */
static double count_elements(const node *n) {
    double made = n->results.count ? (double)shape_count(n->results.at[0]->shape) : 1;
    const value *first = n->operands.at[0];
    if (primitive_is_reduction(node_primitive(n)))
        return (double)shape_count(first->shape);
    if (node_primitive(n) != PRIM_CONTRACT)
        return made;
    equation letters = equation_of(n);
    for (int dim = 0; dim < first->shape.rank; dim++)
        made *= strchr(letters.term[2], letters.term[0][dim]) ? 1 : (double)first->shape.at[dim];
    return made;
}

double node_cycles(const node *n, const target *machine) {
    if (node_is_loop(n)) {
        loop_call call = loop_call_of(n);
        return loop_cycles(&call, machine);
    }
    if (node_is_free(n))
        return 0;
    if (node_primitive(n) == PRIM_ROUTINE)
        return ROUTINE_CYCLES * count_elements(n);
    int64_t lanes = machine->vector_bytes / max_i64(dtype_size(n->operands.at[0]->dtype), 4);
    double vectors = 1 + (count_elements(n) - 1) / (double)lanes;
    return vectors * primitive_work(node_primitive(n)) / INSTRUCTIONS_PER_CYCLE;
}

double step_cycles(const loop_call *call, const target *machine) {
    double cycles = 0;
    EACH (n, call->body->nodes)
        cycles += node_cycles(*n, machine);
    return cycles;
}

double loop_cycles(const loop_call *call, const target *machine) {
    int64_t steps = call->kind == LOOP_FOR ? call->length : call->kind == LOOP_WHILE ? GUESSED_STEPS : 1;
    return (double)steps * step_cycles(call, machine);
}

/* Threads share the wait for a slice that comes from far away, as they share arithmetic. Reading is half of
 * a stacked byte's cost. */
double shareable_step_cycles(const loop_call *call, const target *machine) {
    double cycles = 0, stacked_bytes = 0;
    EACH (n, call->body->nodes)
        cycles += node_is_loop(*n) ? 0 : node_cycles(*n, machine);
    EACH (x, call->xs)
        stacked_bytes += (double)value_bytes(*x);
    if (call->kind == LOOP_FOR && call->length > 0 && stacked_bytes > (double)machine->l2_bytes)
        cycles += stacked_bytes / (double)call->length * STACKED_CYCLES_PER_BYTE / 2;
    return cycles;
}

static bool is_repeated(const node *n) {
    return n->origin.is_repeated;
}

int64_t stacking_allowance(const loop_call *call) {
    if (call->body->thrift.stacks_least || find_nested_node(call->body, is_repeated))
        return THRIFTY_STACKS;
    int64_t bytes = 0;
    EACH (x, call->xs)
        bytes += value_bytes(*x);
    return max_i64(FREE_STACKS, STACK_GROWTH * min_i64(bytes, INT64_MAX / STACK_GROWTH));
}

static bool is_precompiled(const node *n) {
    return node_primitive(n) == PRIM_ROUTINE && solver_for(n).kind == SOLVER_NONE;
}

/* These recurse as deep as loops nest. */

static int64_t count_nodes(const trace *t) {
    int64_t count = t->nodes.count;
    EACH (n, t->nodes)
        count += node_is_loop(*n) ? count_nodes(loop_call_of(*n).body) : 0;
    return count;
}

bool can_be_machine_loop(const loop_call *call) {
    return count_nodes(call->body) <= LONGEST_CODE && !find_nested_node(call->body, is_precompiled);
}

/* No part of the body has enough work for threads to share. */
static bool has_small_steps(const loop_call *call, const target *machine) {
    EACH (n, call->body->nodes) {
        loop_call inner = node_is_loop(*n) ? loop_call_of(*n) : (loop_call){0};
        if (inner.body && !has_small_steps(&inner, machine))
            return false;
    }
    return shareable_step_cycles(call, machine) < SHARED_STEP_CYCLES;
}

static bool makes_at_most(const trace *body, int64_t bytes) {
    EACH (n, body->nodes) {
        if (node_is_loop(*n) && !makes_at_most(loop_call_of(*n).body, bytes))
            return false;
        EACH (y, (*n)->results)
            if (!node_is_loop(*n) && !node_is_free(*n) && value_bytes(*y) > bytes)
                return false;
    }
    return true;
}

/* Each thread has its own copy of what a task makes. A scan may well be there to keep that small. So it must
 * fit the cache, or be no larger than a result of an inner loop, which each step stacks anyway. */
static bool makes_little(const trace *body, const target *machine) {
    int64_t allowed = machine->l2_bytes;
    EACH (stacked, body->results)
        allowed = max_i64(allowed, node_is_loop(stacked->value->node) ? value_bytes(stacked->value) : 0);
    return makes_at_most(body, allowed);
}

static bool runs_as_tasks(const loop_call *call, const target *machine) {
    if (call->kind != LOOP_FOR || call->carries.count || call->length < 2 ||
        step_cycles(call, machine) < SHORTEST_TASK || loop_cycles(call, machine) < SHARED_LOOP_CYCLES)
        return false;
    return has_small_steps(call, machine) ||
           (call->length >= machine->cores && makes_little(call->body, machine));
}

static bool has_tasks_inside(const loop_call *call, const target *machine) {
    EACH (n, call->body->nodes) {
        loop_call inner = node_is_loop(*n) ? loop_call_of(*n) : (loop_call){0};
        if (inner.body && (runs_as_tasks(&inner, machine) || has_tasks_inside(&inner, machine)))
            return true;
    }
    return false;
}

loop_driver choose_driver(const loop_call *call, const target *machine) {
    if (call->kind == LOOP_IF || !can_be_machine_loop(call))
        return DRIVER_SCHEDULE;
    if (runs_as_tasks(call, machine))
        return DRIVER_TASKS;
    return has_small_steps(call, machine) && !has_tasks_inside(call, machine) ? DRIVER_CODE : DRIVER_SCHEDULE;
}
