#include "runtime/error.h"

#include "runtime/arena.h"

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

static fg_status attempt(void (*body)(void *context), void *context) {
    jmp_buf here, *outer = handler;
    handler = &here;
    if (setjmp(here)) {
        handler = outer;
        return thrown;
    }
    body(context);
    handler = outer;
    return FG_OK;
}

fg_status protect(arena *memory, void (*body)(void *context), void *context) {
    origin outer_origin = current_origin;
    arena *outer_arena = arena_switch(memory);
    current_origin = (origin){0};

    fg_status status = attempt(body, context);

    arena_switch(outer_arena);
    current_origin = outer_origin;
    return status;
}
