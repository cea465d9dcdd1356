/* A random program while it is being written: what generator.c offers to the statements of statements.c. */
#pragma once

#include "runtime/shape.h"
#include "support/random/generator.h"

/* What a tensor and its views have in common. */
typedef struct memory_facts {
    bool exact;        /* every executor has the same bits there, so they can be compared or rounded */
    bool is_parameter; /* so its strides are known, and with them whether a reshape copies */
    bool guarded;      /* a leaf that requires grad: it is written only under no_grad */
} memory_facts;

typedef struct variable {
    const char *name;
    shape sizes;
    memory_facts *memory;
    bool read_only; /* expanded or detached */
    bool used;
} variable;

typedef struct draft {
    recipe wanted;
    uint64_t draws;
    text signature, ranges, body, flagged;
    VECTOR(variable *) variables;
    VECTOR(const char *) leaves;
    int name_count;
    bool is_in_body;
    bool no_grad; /* for the statement in progress */
} draft;

int64_t below(draft *d, int64_t bound);
int64_t between(draft *d, int64_t least, int64_t most);
bool one_in(draft *d, int64_t chances);
#define ONE_OF(d, choices) (choices)[below(d, LENGTH(choices))]

/* A size for a new dim of a tensor that has `others` elements without it. */
int64_t any_size(draft *d, int64_t others);
bool has_room_for(const draft *d, int64_t elements);

/* The names of operands: a variable or a new parameter of just these sizes, or of sizes that broadcast to
 * them; and a new parameter of indices. */
const char *operand(draft *d, shape sizes);
const char *broadcast_operand(draft *d, shape sizes);
const char *indices(draft *d, shape sizes, int64_t bound);

/* Adds `NAME = expression`, for a tensor with memory of its own. */
variable *define(draft *d, shape sizes, const char *expression);
void add_line(draft *d, const char *line);

/* Tries to add a random statement about `x`; some do not suit it, and add nothing. */
void add_statement(draft *d, variable *x);
