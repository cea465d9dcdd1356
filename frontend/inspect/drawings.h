/* The two pictures of a plan, as sections of the page. In both, time runs from left to right, by wave. */
#pragma once

#include "frontend/inspect/stages.h"

/* A box a kernel, with a line from each to those that read what it wrote. */
void draw_kernel_graph(text *out, const stage_view *fused);

/* The shared workspace, with a box for each buffer: as wide as its life, at the height of its bytes. */
void draw_memory_plan(text *out, const stage_view *fused);

/* `words` as the text of an element, or of a quoted attribute. */
const char *html_text(const char *words);
