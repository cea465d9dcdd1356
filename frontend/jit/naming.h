/* Which sizes of a call's tensors get names. A function remembers the sizes of the calls that it was traced
 * for. A size that has changed gets a name, and sizes that have always changed together get the same one.
 *
 * That is only a bet on later calls: guards check all of it. A trace may also fail for the names alone,
 * because it needs one to be fixed or two to be equal. It is then made again with that lesson, and at worst
 * with no names. Whoever traces does this, on one thread at a time:
 *
 *     naming_begin_call(memory);
 *     do
 *         trace, with naming_begin_trace and naming_choose;
 *     while (it failed && naming_learn(memory));
 */
#pragma once

#include "runtime/table.h"
#include "trace/sizes.h"

typedef enum naming_policy {
    NAME_NOTHING,
    NAME_AHEAD,        /* what is declared */
    NAME_WHAT_CHANGES, /* that, and what has changed */
    NAME_FOR_LIBRARY,  /* what is declared, for a library, which cannot be traced again */
} naming_policy;

/* A zeroed one is ready for use. */
typedef struct size_memory {
    arena memory;
    table tensors; /* by name */
    int calls;
    int setbacks; /* calls in a row that could be traced only with no names */
    bool has_declarations;
    struct attempt *attempt; /* at the present call */
} size_memory;

void naming_end(size_memory *known);

/* All of these unwind. */

/* `at_most` may be 0, for no bound. A negative `dim` counts from the end. */
void naming_declare(size_memory *known, const char *tensor, int dim, const char *name, int64_t at_most);

/* Has a dim treated as one that has changed already, and that reaches `up_to`, unless that is 0. */
void naming_expect_change(size_memory *known, const char *tensor, int rank, int dim, int64_t up_to);

void naming_begin_call(size_memory *known, naming_policy policy);

/* Makes a scope in the current arena, and makes it current. */
size_scope *naming_begin_trace(size_memory *known);

/* The sizes that the parameter for this tensor is to have. */
shape naming_choose(size_memory *known, const char *tensor, shape actual);

/* Keeps what the scope says of a failure, which naming_learn needs once the scope is gone. It never unwinds.
 */
void naming_end_trace(size_memory *known, const size_scope *scope);

/* After a trace has failed: whether another may succeed. */
bool naming_learn(size_memory *known);

/* Whether that failure involved named sizes, but none that the trace measures. */
bool naming_blames_inputs(const size_memory *known);

/* After a trace has succeeded. */
void naming_succeed(size_memory *known);

/* The bound to compile for, once a size has been this large. */
int64_t bound_with_room(int64_t size);
