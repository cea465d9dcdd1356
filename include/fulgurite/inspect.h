/* Programs of the trace language, and seeing what the compiler makes of a function. */
#ifndef FULGURITE_INSPECT_H
#define FULGURITE_INSPECT_H

#include "fulgurite/function.h"

/* The name of each stage of the pipeline in order, from 0; NULL past the last. The library owns it. */
FG_API const char *fg_stage_name(int index);

typedef enum fg_format {
    FG_FORMAT_TEXT,  /* a program of the trace language */
    FG_FORMAT_COLOR, /* the same, with a terminal's escape codes */
    FG_FORMAT_DOT,   /* a graph for Graphviz */
    FG_FORMAT_HTML,  /* one page that needs no other file, with all stages side by side */
} fg_format;

typedef struct fg_inspect_options {
    size_t size;
    const char *stage; /* "captured" by default */
    fg_format format;
    bool backward; /* show what fg_backward would run after the call, rather than the call */

    /* Instead of a trace, explain why the value with this name does or does not require grad. */
    const char *why;
} fg_inspect_options;

#endif
