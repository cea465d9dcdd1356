/* Seeing what the compiler makes of a function. docs/inspecting.md is the guide. */
#ifndef FULGURITE_INSPECT_H
#define FULGURITE_INSPECT_H

#include "fulgurite/function.h"

/* The name of each stage of the pipeline in order, from 0; NULL past the last. The library owns it. */
FG_API const char *fg_stage_name(int index);

typedef enum fg_format {
    FG_FORMAT_TEXT,     /* a program of the trace language */
    FG_FORMAT_COLOR,    /* the same, with a terminal's escape codes */
    FG_FORMAT_DOT,      /* a graph for Graphviz */
    FG_FORMAT_HTML,     /* one page that needs no other file, with all stages side by side */
    FG_FORMAT_LLVM,     /* the generated code, as LLVM IR */
    FG_FORMAT_ASSEMBLY, /* the same, for this CPU */
} fg_format;

typedef struct fg_inspect_options {
    size_t size;
    const char *stage; /* for text and graphs; the first that there is, by default */
    fg_format format;

    /* Show what fg_backward would run after the call, rather than the call. Its stages start at
     * "differentiated". */
    bool backward;

    /* Instead of a trace, explain why the value with this name does or does not require grad. This works even
     * if a call is refused, say for want of a gradient. */
    const char *why;

    /* As in fg_call_options. */
    const int64_t *statics;
    int static_count;
} fg_inspect_options;

/* Traces `function` afresh for a call with these inputs, which may be meta tensors, and runs nothing.
 * `options` may be NULL. The caller frees the text with fg_text_free; NULL is a failure, with fg_last_error
 * set.
 */
FG_API char *fg_inspect(fg_function *function, fg_tensor *const *inputs, int input_count,
                        const fg_inspect_options *options);

typedef struct fg_profile_options {
    size_t size;
    const fg_call_options *call; /* for each call; it may not have tangents */
    int calls;                   /* 10 by default. The first is left out of the averages if there are more. */
    bool timeline;               /* give the tasks of the last call, as JSON for Chrome's trace viewer */
} fg_profile_options;

/* Compiles `function` afresh with timers, calls it, and gives a table of the time, speed and source lines of
 * each kernel. The calls are real ones, so a training step trains; their results are dropped. `options` may
 * be NULL. The caller frees the text with fg_text_free; NULL is a failure, with fg_last_error set. */
FG_API char *fg_profile(fg_function *function, fg_tensor *const *inputs, int input_count,
                        const fg_profile_options *options);

/* fg_last_error, followed by the line that it cites and a caret, if that source file can be read. The caller
 * frees the text; NULL if memory ran out. */
FG_API char *fg_explain_error(void);

FG_API void fg_text_free(char *text); /* accepts NULL */

#endif
