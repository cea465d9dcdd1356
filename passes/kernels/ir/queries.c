#include "passes/kernels/ir/queries.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

loop_extents nest_extents(const nest *n) {
    loop_extents extents = {0};
    for (int l = 0; l < n->loop_count; l++)
        extents.at[l] = n->loops[l].extent;
    return extents;
}

double count_steps(const nest *n, const int64_t *extents) {
    double steps = 1;
    for (int l = 0; l < n->loop_count; l++)
        steps *= (double)extents[l];
    return steps;
}

bool nest_has_serial_loops(const nest *n) {
    bool serial = false;
    for (int l = 0; l < n->loop_count; l++)
        serial |= n->loops[l].serial;
    return serial;
}

static loop_set loops_that_move(const nest *n, const access *a) {
    loop_set moving = 0;
    for (int l = 0; l < n->loop_count; l++)
        moving |= (loop_set)(a->at.stride[l] != 0) << l;
    return moving;
}

loop_set *nest_varying_loops(const nest *n) {
    loop_set *varying = NEW(loop_set, n->body.count);
    for (int i = 0; i < n->body.count; i++) {
        const instruction *instr = &n->body.at[i];
        if (instr->access != NONE)
            varying[i] = loops_that_move(n, &n->accesses.at[instr->access]);
        for (int j = 0; j < MAX_INPUTS; j++)
            varying[i] |= instr->in[j] == NONE ? 0 : varying[instr->in[j]];
    }
    return varying;
}

const access *nest_output(const nest *n) {
    const access *a = n->accesses.at;
    while (!a->writes)
        a++;
    return a;
}

bool nest_writes_parameter(const nest *n) {
    EACH (a, n->accesses)
        if (a->writes && a->buffer->kind == BUFFER_PARAMETER)
            return true;
    return false;
}

bool nest_precedes_updates(const nest *n) {
    EACH (a, n->accesses)
        if (a->writes && a->buffer->precedes_updates)
            return true;
    return false;
}

bool nest_stores_totals(const nest *n) {
    EACH (instr, n->body)
        if (primitive_is_reduction(instr->primitive))
            return true;
    return n->form == FORM_PRODUCT;
}

bool nest_is_repeated(const nest *n) {
    EACH (x, n->computes)
        if ((*x)->node && (*x)->node->origin.is_repeated)
            return true;
    return false;
}

bool nest_communicates(const nest *n) {
    return n->routine && n->routine->communicates;
}

bool nest_is_copy(const nest *n) {
    return n->form == FORM_LOOPS && n->body.count == 2 && n->body.at[0].opcode == OPCODE_LOAD &&
           n->body.at[1].primitive == PRIM_NONE && n->body.at[1].in[INPUT_INDEX] == NONE;
}

bool nest_is_transposition(const nest *n, const int64_t *extents) {
    if (!nest_is_copy(n))
        return false;
    int from = contiguous_loop(n, &n->accesses.at[0]), to = contiguous_loop(n, &n->accesses.at[1]);
    return from != NONE && to != NONE && from != to && extents[from] >= 4 && extents[to] >= 4 &&
           dtype_size(n->body.at[0].dtype) >= 4;
}

const instruction *nest_slice_scatter(const nest *n) {
    const instruction *store = n->body.count ? &n->body.at[n->body.count - 1] : NULL;
    if (!store || store->opcode != OPCODE_STORE || store->in[INPUT_INDEX] == NONE)
        return NULL;
    // The loops that move the address walk one slice, so the index must stay the same along them.
    loop_set within_slice = loops_that_move(n, &n->accesses.at[store->access]);
    return nest_varying_loops(n)[store->in[INPUT_INDEX]] & within_slice ? NULL : store;
}

const char *nest_kind(const nest *n) {
    if (n->form == FORM_ROUTINE)
        return n->solver.kind ? "solver" : "routine";
    if (n->form != FORM_LOOPS)
        return n->form == FORM_PRODUCT ? "product" : "loop";
    if (nest_is_transposition(n, nest_extents(n).at))
        return "transposition";
    if (nest_is_copy(n))
        return n->accesses.at[0].index_limit ? "gather" : "copy";
    const char *kind = "map";
    EACH (instr, n->body) {
        if (instr->opcode != OPCODE_STORE)
            continue;
        if (primitive_is_reduction(instr->primitive))
            kind = "reduction";
        else if (instr->primitive != PRIM_NONE || instr->in[INPUT_INDEX] != NONE)
            kind = nest_has_serial_loops(n) ? "scan" : "scatter";
    }
    return kind;
}

bool access_equal(const access *a, const access *b) {
    return a->buffer == b->buffer && a->index_limit == b->index_limit && a->index_stride == b->index_stride &&
           a->limit_scale == b->limit_scale && a->is_count == b->is_count &&
           !memcmp(&a->at, &b->at, sizeof a->at);
}

const access *find_anchor(const nest *n, const access *a) {
    for (const access *earlier = n->accesses.at; earlier < a && a->buffer && !a->is_count; earlier++)
        if (a->buffer == earlier->buffer && !earlier->is_count &&
            !memcmp(a->at.stride, earlier->at.stride, sizeof a->at.stride))
            return earlier;
    return NULL;
}

bool store_is_scatter(const nest *n, const access *written) {
    EACH (instr, n->body)
        if (instr->opcode == OPCODE_STORE && &n->accesses.at[instr->access] == written)
            return written->index_limit || primitive_is_put(instr->primitive);
    return false;
}

int contiguous_loop(const nest *n, const access *a) {
    for (int l = n->loop_count - 1; l >= 0; l--)
        if (a->at.stride[l] == 1 && n->loops[l].extent > 1)
            return l;
    return NONE;
}

const access *other_of_pair(const nest *n, const access *a) {
    bool skips = false;
    for (int l = 0; l < n->loop_count; l++)
        skips |= a->at.stride[l] == 2;
    if (!skips || n->form != FORM_LOOPS || !a->buffer || a->index_limit)
        return NULL;
    EACH (other, n->accesses)
        if (other->buffer == a->buffer && other->writes == a->writes && !other->index_limit &&
            llabs(other->at.offset - a->at.offset) == 1 &&
            memcmp(other->at.stride, a->at.stride, (size_t)n->loop_count * sizeof *a->at.stride) == 0)
            return other;
    return NULL;
}

/* A loop lengthens the run if its stride is the run so far. */
static int64_t contiguous_run(const nest *n, const access *a, const int64_t *extents) {
    int64_t run = other_of_pair(n, a) ? 2 : max_i64(a->routine_elements, 1);
    for (bool grew = true; grew;) {
        grew = false;
        for (int l = 0; l < n->loop_count && !grew; l++) {
            grew = llabs(a->at.stride[l]) == run && extents[l] > 1;
            run *= grew ? extents[l] : 1;
        }
    }
    return run;
}

footprint footprint_of(const nest *n, const access *a, const int64_t *extents) {
    double addresses = (double)max_i64(a->routine_elements, 1), span = addresses;
    for (int l = 0; l < n->loop_count; l++) {
        addresses *= a->at.stride[l] ? (double)extents[l] : 1;
        span += fabs((double)a->at.stride[l]) * (double)(extents[l] - 1);
    }
    // Overlapping windows repeat addresses, but cannot cover more than the span from the first to the last.
    double elements = a->index_limit ? addresses : fmin(addresses, span);
    double size = (double)dtype_size(a->buffer->dtype);
    return (footprint){elements * size, (double)contiguous_run(n, a, extents) * size};
}
