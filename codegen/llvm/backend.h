/* Starting LLVM, which both compiling and loading need. */
#pragma once

/* Registers the code generator for `triple`, once a process. Only the one that is needed is started. */
void backend_start(const char *triple);
