/* The stream of random numbers, while a trace is functionalized. Each draw becomes a pure function of a key
 * and of the number of draws before it, so the stream's position is known without running anything. */
#pragma once

#include "runtime/table.h"
#include "trace/streams.h"

typedef struct stream_position {
    value *key; /* NULL in a trace that draws nothing */
    int draw_count;
} stream_position;

/* A zeroed one serves a trace that draws nothing. */
typedef struct stream {
    stream_position now;
    VECTOR(value *) outer_keys; /* one for each vmap or loop in progress */
    table noted;                /* positions, by name */
} stream;

/* Adds the generator to the current trace: a parameter with a seed and a count of calls, which it advances.
 */
stream stream_of_call(void);

value *stream_draw(stream *s); /* a new key */

void stream_move(stream *s, const node *n); /* does what an op of trace/streams.h says */

/* So that each row draws its own numbers, the key becomes one more mapped input in the vmap's `args`. */
void stream_enter_vmap(stream *s);
void stream_leave_vmap(stream *s, arg *args);

/* A body draws from a key that its loop carries, which is NULL if it draws nothing. Leaving gives the next
 * step's.
 */
void stream_enter_body(stream *s, value *key);
value *stream_leave_body(stream *s, value *key);
