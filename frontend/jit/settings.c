#include "frontend/jit/settings.h"

#include "runtime/lock.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

static _Thread_local bool grad_disabled;

bool fg_grad_enabled(void) {
    return !grad_disabled;
}

bool fg_set_grad_enabled(bool enabled) {
    bool previous = !grad_disabled;
    grad_disabled = !enabled;
    return previous;
}

static _Thread_local fg_dtype autocast = FG_F32;

fg_dtype fg_autocast(void) {
    return autocast;
}

void autocast_set(fg_dtype dtype) {
    autocast = dtype;
}

static _Atomic uint64_t seed, calls;

generator generator_get(void) {
    return (generator){seed, calls};
}

void generator_set(generator state) {
    seed = state.seed;
    calls = state.calls;
}

generator generator_advance(void) {
    return (generator){seed, calls++};
}

void fg_seed(uint64_t new_seed) {
    generator_set((generator){.seed = new_seed});
}

typedef struct logger {
    void (*log)(const char *message, void *context);
    void *context;
} logger;

static logger current_logger;
static lock logger_lock;

void fg_set_log(void (*log)(const char *message, void *context), void *context) {
    lock_take(&logger_lock);
    current_logger = (logger){log, context};
    lock_give(&logger_lock);
}

void log_message(const char *message) {
    lock_take(&logger_lock);
    logger chosen = current_logger;
    lock_give(&logger_lock);
    if (chosen.log)
        chosen.log(message, chosen.context);
}

fg_executor default_executor(void) {
    const char *name = getenv("FULGURITE_EXECUTOR");
    return name && strcmp(name, "interpreter") == 0 ? FG_EXECUTOR_INTERPRETER : FG_EXECUTOR_JIT;
}
