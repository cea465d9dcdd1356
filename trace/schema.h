/* Schemas, parsed; and finding rows in the op table. The table is read on first use, which unwinds if
 * memory is short. After that, nothing here allocates or fails for a row of the table.
 *
 * Size, Sizes, Quantity and Amount are Int, Ints, Number and Operand that admit named sizes too. So does an
 * Operand that the flag OP_POINTWISE makes into a tensor. */
#pragma once

#include "trace/op.h"

typedef enum schema_type {
    TYPE_TENSOR,  /* Tensor: one that derivatives flow through */
    TYPE_DATA,    /* Data: a tensor that they do not */
    TYPE_OPERAND, /* Operand: a Tensor or a Number */
    TYPE_TENSORS, /* Tensors: a list of Tensor, or one as a list; with `?`, entries may be None too */
    TYPE_INT,     /* Int */
    TYPE_FLOAT,   /* Float: any real number, as a float */
    TYPE_BOOL,    /* Bool */
    TYPE_STR,     /* Str */
    TYPE_DTYPE,   /* Dtype */
    TYPE_NUMBER,  /* Number: a bool, an int, a float or a complex number, as it was given */
    TYPE_INTS,    /* Ints: a list of ints, or one as a list; as the only positional option, also f(x, 2, 3) */
    TYPE_ANY,     /* Any: as it was given */
    TYPE_TRACE,   /* Trace: a nested function */
} schema_type;

typedef struct schema_parameter {
    char name[32];
    schema_type type;
    bool admits_none, admits_named_sizes, keyword_only, has_default;
    arg default_value;
    union { /* what the default points to */
        char string[32];
        int64_t ints[4];
    } storage;
} schema_parameter;

typedef struct schema {
    const schema_parameter *at;
    int count;
} schema;

enum { MAX_SCHEMA_PARAMETERS = 24 };

/* Parses into room for each parameter. Returns how many there are, or -1 if `source` is malformed. */
int schema_parse(const char *source, schema_parameter *parameters);

int schema_find(schema parameters, const char *name); /* its position, or -1 */

/* Reads the table now, for a caller that is not under `protect`. */
fg_status op_table_load(void);

/* The schema of a row that is not in the table is parsed into the current arena. */
schema op_schema(const op *row);

/* Every row, in the table's order. An `in_place_of` row appears once for each overload of that op. */
int op_count(void);
const op *op_at(int position);
const char *op_group_name(const op *row);
bool op_takes_named_sizes(const op *row); /* as its group says; true for a row that is not in the table */

const op *op_find(const char *name);       /* the first overload, or NULL */
const op *op_next_overload(const op *row); /* or NULL */
const op *op_out_of_place(const op *row);  /* the overload that an `in_place_of` row writes the result of */

/* Picks the overload of `name` that the positional and keyword args fit, and returns it with `*bound` set
 * to one arg for each parameter. Unwinds if there is none. */
const op *op_bind(const char *name, const arg *args, int count, arg **bound);
