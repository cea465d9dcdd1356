#include "runtime/error.h"

#include "runtime/arena.h"

#include <fenv.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

enum { MESSAGE_BYTES = 2048 };

_Thread_local origin current_origin;
static _Thread_local char message[MESSAGE_BYTES];
static _Thread_local jmp_buf *handler;
static _Thread_local fg_status reported, thrown;

const char *fg_last_error(void) {
    return message;
}

fg_status fg_last_status(void) {
    return reported;
}

fg_status last_status(void) {
    return reported;
}

fg_status report(fg_status status, const char *pattern, ...) {
    char text[MESSAGE_BYTES]; // the arguments may include the previous message
    va_list arguments;
    va_start(arguments, pattern);
    (void)vsnprintf(text, sizeof text, pattern, arguments);
    va_end(arguments);
    memcpy(message, text, strlen(text) + 1);
    return reported = status;
}

fg_status report_null(const char *function, const char *parameter) {
    return report(FG_ERROR_ARGUMENT, "%s: `%s` is NULL", function, parameter);
}

static _Noreturn void unwind(fg_status status) {
    thrown = status;
    longjmp(*handler, 1);
}

void fail(fg_status status, const char *pattern, ...) {
    char text[MESSAGE_BYTES];
    va_list arguments;
    va_start(arguments, pattern);
    (void)vsnprintf(text, sizeof text, pattern, arguments);
    va_end(arguments);

    origin at = current_origin;
    report(status, "%s%s%s", at.op ? at.op : "", at.op ? ": " : "", text);
    if (at.location.file)
        report(status, "%s:%d: %s", at.location.file, at.location.line, message);
    unwind(status);
}

void propagate(fg_status status) {
    if (status != FG_OK)
        unwind(status);
}

typedef struct surroundings {
    jmp_buf *handler;
    arena *memory;
    origin origin;
} surroundings;

static void restore(const surroundings *outer) {
    handler = outer->handler;
    arena_switch(outer->memory);
    current_origin = outer->origin;
}

static fg_status attempt(void (*body)(void *context), void *context) {
    if (setjmp(*handler))
        return thrown;
    body(context);
    return FG_OK;
}

fg_status protect_in_callers_mode(arena *memory, void (*body)(void *context), void *context) {
    jmp_buf here;
    ON_EXIT(restore) surroundings outer = {handler, arena_switch(memory), current_origin};
    handler = &here;
    current_origin = (origin){0};
    return attempt(body, context);
}

static void restore_mode(const femode_t *outer) {
    fesetmode(outer);
}

fg_status protect(arena *memory, void (*body)(void *context), void *context) {
    ON_EXIT(restore_mode) femode_t outer;
    fegetmode(&outer);
    fesetmode(FE_DFL_MODE);
    return protect_in_callers_mode(memory, body, context);
}
