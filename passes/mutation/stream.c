#include "passes/mutation/stream.h"

#include "passes/autodiff/graph.h"
#include "trace/arguments.h"
#include "trace/autograd.h"
#include "trace/build.h"

#include <inttypes.h>

#define random_key(key, number) ir_binary(PRIM_RANDOM_BITS, ARG(key), ARG(number))

stream stream_of_call(void) {
    parameter *generator = trace_parameter("generator", FG_I64, SHAPE(2));
    value *seed = ir_pick(generator->value, 0, 0);
    value *calls = ir_pick(generator->value, 0, 1);
    stream s = {.now.key = random_key(seed, calls)};
    generator->final = ir_add(generator->value, ir_iota(SHAPE(2), 0, FG_I64));
    return s;
}

value *stream_draw(stream *s) {
    int number = s->now.draw_count++;
    return random_key(s->now.key, number);
}

void stream_move(stream *s, const node *n) {
    REQUIRE(!s->outer_keys.count, FG_ERROR_UNSUPPORTED,
            "the state of the random numbers cannot be read or set inside a vmap, a loop or a branch");
    if (stream_op_of(n) == STREAM_SEED) {
        if (s->now.key)
            s->now = (stream_position){
                random_key(ir_constant((element){.integer = get_int(n, "seed")}, FG_I64), 0)};
        return;
    }
    int64_t name = get_int(n, "name");
    void **noted = table_insert(&s->noted, &name, sizeof name);
    if (stream_op_of(n) == STREAM_NOTE)
        *noted = COPY(stream_position, &s->now, 1);
    REQUIRE(*noted, FG_ERROR_ARGUMENT, "no position of the random numbers was noted as %" PRId64, name);
    s->now = *(stream_position *)*noted;
}

void stream_enter_vmap(stream *s) {
    PUSH(s->outer_keys, s->now.key);
    if (s->now.key)
        s->now.key = distinct_copy(s->now.key);
}

/* Draws take the numbers from 0 up, so the rows take those from -1 down. */
void stream_leave_vmap(stream *s, arg *args) {
    if (!s->outer_keys.count)
        return;
    value *row_key = s->now.key;
    s->now.key = s->outer_keys.at[--s->outer_keys.count];
    if (!row_key)
        return;
    values batches = arg_values(&args[SWEEP_SEEDS]);
    value *rows = ir_iota(SHAPE(batches.at[0]->shape.at[0]), 0, FG_I64);
    value *row_keys = random_key(s->now.key, ir_sub(-1, rows));
    args[SWEEP_INPUTS] = ARG(values_joined(arg_values(&args[SWEEP_INPUTS]), one(row_key)));
    args[SWEEP_SEEDS] = ARG(values_joined(batches, one(row_keys)));
}

void stream_enter_body(stream *s, value *key) {
    PUSH(s->outer_keys, s->now.key);
    s->now.key = key;
}

/* The number is one that no draw and no row takes. */
value *stream_leave_body(stream *s, value *key) {
    s->now.key = s->outer_keys.at[--s->outer_keys.count];
    return key ? random_key(key, INT64_MIN) : NULL;
}
