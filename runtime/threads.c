/* How many threads the process may use, to compile and to run. */
#include "fulgurite/function.h"
#include "runtime/cores.h"

#include <stdatomic.h>

static atomic_int thread_count;

void fg_set_threads(int count) {
    thread_count = count > 0 ? count : available_cores();
}

int fg_threads(void) {
    if (!thread_count)
        fg_set_threads(0);
    return thread_count;
}
