/* The structure of a trace, or of a node's args, written out as a key. Two things have equal keys only if
 * they compute the same, nested functions included. Names and source lines are left out.
 *
 * Value numbering compares such keys, and the cache of compiled code hashes them. */
#pragma once

#include "runtime/table.h"
#include "trace/trace.h"

/* A tensor is known by its id, so these keys compare nodes of one trace. The op is not included. */
void describe_args(key *words, const node *n);

/* It has no addresses in it, so it is the same in every process. */
void describe_trace(key *words, const trace *t);

void describe_string(key *words, const char *string); /* which may be NULL */
