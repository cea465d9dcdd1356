/* Starting LLVM, which both compiling and loading need. */
#pragma once

/* Registers the code generator for `triple`, once a process. Only the one that is needed is started. */
void backend_start(const char *triple);

/* Call it before compiling for `triple`, with forks deferred. */
void backend_choose_passes(const char *triple);
