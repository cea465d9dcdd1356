#include "support/settings.h"

#include "codegen/llvm/object.h"

#include <stdlib.h>

static void find_target(void *context) {
    host_target();
}

bool select_cpu(int cpu) {
    static const char *const names[CPU_COUNT] = {"native", "x86-64-v3", "x86-64"};
    setenv("FULGURITE_CPU", names[cpu], true);
    arena memory = {0};
    fg_status status = protect(&memory, find_target, NULL);
    arena_free(&memory);
    return cpu == CPU_HOST || status == FG_OK;
}

int64_t effort(void) {
    const char *given = getenv("FULGURITE_TEST_EFFORT");
    return given ? max_i64(1, strtoll(given, NULL, 10)) : 1;
}
