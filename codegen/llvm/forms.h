/* The three kinds of generated function. Each emits the whole of a nest, at the addresses of `at`, and in the
 * way that the plan has decided. */
#pragma once

#include "codegen/llvm/frame.h"

void emit_loops(const emitter *e, const nest *n, vector_tuning tuning, cursor at);
void emit_transposition(const emitter *e, const nest *n, transposition_tuning tuning, cursor at);

/* The loops are those over rows, then those of the sum, then the one over columns, which fit in registers. */
void emit_product(const emitter *e, const nest *n, const product_tuning *tuning, cursor at);
