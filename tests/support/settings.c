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

void imagine_machine(int which) {
    static target machine;
    pretend_host_is(NULL);
    if (which == IMAGINED_NONE)
        return;
    bool wide = which == IMAGINED_WIDE;
    machine = *host_target();
    machine.vector_bytes = wide ? 64 : 16;
    machine.vector_registers = 32;
    machine.has_bf16_dot = wide;
    machine.l1_bytes = wide ? 48 << 10 : 4 << 10;
    machine.l2_bytes = wide ? 1 << 20 : 32 << 10;
    machine.cores = wide ? 2 : 12;
    pretend_host_is(&machine);
}

int64_t effort(void) {
    const char *given = getenv("FULGURITE_TEST_EFFORT");
    return given ? max_i64(1, strtoll(given, NULL, 10)) : 1;
}
