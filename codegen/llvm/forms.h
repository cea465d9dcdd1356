/* The kinds of generated function. Each emits the whole of a nest, at the addresses of `at`, and in the
 * way that the plan has decided. */
#pragma once

#include "codegen/llvm/registers.h"

void emit_loops(const emitter *e, const nest *n, vector_tuning tuning, cursor at);

/* The same with no loop in the code. It needs no address for a buffer that is in `registers`. */
void emit_unrolled(const emitter *e, const nest *n, vector_tuning tuning, cursor at,
                   register_file *registers);

void emit_solver(const emitter *e, const nest *n, cursor at);
void emit_transposition(const emitter *e, const nest *n, transposition_tuning tuning, cursor at);

/* The loops are those over rows, then those of the sum, then the one over columns, which fit in registers. */
void emit_product(const emitter *e, const nest *n, const product_tuning *tuning, cursor at);

/* It calls the plan's other functions by their `symbols`. */
void emit_machine_loop(const emitter *e, const struct section *outermost, const char *const *symbols);
