/* No parameter may be written until every check has been made. But a check that reads only the call's inputs,
 * as most checks of indices do, can be made at any time. So it need not keep an update from happening in
 * place: it is moved ahead of that instead. */
#pragma once

#include "passes/kernels/ir/queries.h"

/* Whether `n` must precede updates, and needs nothing that another nest computes. */
bool is_input_check(const nest *n);

/* Makes `nests` the program's, with the marked ones ahead of the first that writes a parameter and of those
 * that lead into that one. Entries that are NULL are left out. */
void hoist_input_checks(loop_program *program, nest_list nests, const bool *is_marked);
