/* Tells gdb and perf the names of the functions that the JIT has loaded. */
#pragma once

#include "codegen/llvm/object.h"

typedef struct announcement announcement;

/* Where the function with this name was loaded; 0 if that is not known. */
typedef uint64_t address_finder(void *context, const char *name);

/* Announces the functions of an object that is linked already, and puts that at the head of `*list`. False,
 * with the error reported, if memory ran out. */
bool announce(announcement **list, blob object, address_finder *find, void *context);

/* Withdraws a list from gdb, and frees it. */
void withdraw(announcement *list);
