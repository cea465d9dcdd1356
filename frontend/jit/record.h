/* A call on the tape. Its node keeps the specialization and the tensors that backward reads, and compiles
 * backward when first asked, for the cotangents that are present. */
#pragma once

#include "frontend/jit/specialization.h"

/* Before the call runs, while its inputs still have their old history. `buffers` are the results of its
 * forward trace. NULL on failure. */
tape_node *record_begin(specialization *called, fg_tensor *const *slots, fg_tensor *const *buffers,
                        bool meta);

/* After it has run and its writes are marked: makes the node the history of the slots that get a new one. */
void record_end(tape_node *node, fg_tensor *const *slots, fg_tensor *const *buffers, const int64_t *sizes);
