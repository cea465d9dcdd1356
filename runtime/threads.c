#include "runtime/threads.h"

#include "fulgurite/function.h"
#include "runtime/cores.h"

#include <stdatomic.h>

static atomic_int of_process;
static _Thread_local int of_this_call;

void fg_set_threads(int count) {
    of_process = count > 0 ? count : available_cores();
}

int fg_threads(void) {
    if (!of_process)
        fg_set_threads(0);
    return of_this_call ? of_this_call : of_process;
}

int threads_override(int count) {
    int before = of_this_call;
    of_this_call = count;
    return before;
}
