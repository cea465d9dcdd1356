/* Buffers that have no memory. Where all the nests that touch a buffer are unrolled, each address in it is a
 * constant. A store then only notes which lane of which vector each element is, and a load puts a vector
 * together from those lanes. That takes no instruction at all if it was stored in the same shape. */
#pragma once

#include "codegen/llvm/frame.h"

typedef struct register_file register_file;

register_file *registers_new(const emitter *e, const loop_program *program);

/* Like emit_load and emit_store, from element `first` on. Lanes that are not active hold anything. */
LLVMValueRef registers_load(register_file *file, const buffer *b, int64_t first, int64_t stride, span part);
void registers_store(register_file *file, LLVMValueRef x, const buffer *b, int64_t first, int64_t stride,
                     span part);

/* Carries. A parameter that is in registers is read from `addresses`, by buffer, at the end of the block
 * `before` a loop. From then on each step hands it to the next by phis in `head`. */
void registers_carry(register_file *file, LLVMBasicBlockRef before, LLVMBasicBlockRef head,
                     const LLVMValueRef *addresses);
void registers_hand_on(register_file *file);    /* in the block that branches back to `head` */
void registers_write_back(register_file *file); /* after the last step */
