/* What makes two calls share their code. */
#pragma once

#include "passes/kernels/ir/nest.h"
#include "runtime/table.h"

/* Sets `words` to all that decides the code for a nest that has none of the schedule's loops. */
void describe_code(key *words, const nest *n);
