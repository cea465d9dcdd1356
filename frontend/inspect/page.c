#include "frontend/inspect/page.h"

#include "frontend/inspect/drawings.h"
#include "frontend/inspect/highlight.h"

#include <string.h>

/* The browser lays out only the chunks that are in view, which keeps a page of 100,000 lines quick. */
enum { CHUNK_LINES = 100 };

static const unsigned char style[] = {
#include "page.css.inc"
};
static const unsigned char script[] = {
#include "page.js.inc"
};

static void paint_as_html(text *out, shade kind, const char *piece) {
    static const char *const classes[] = {
        [SHADE_KEYWORD] = "key",    [SHADE_CONSTANT] = "num", [SHADE_STRING] = "str",  [SHADE_OP] = "op",
        [SHADE_BACKWARD_OP] = "op", [SHADE_COMMENT] = "note", [SHADE_HEADING] = "head"};
    if (kind == SHADE_PLAIN)
        append(out, "%s", html_text(piece));
    else
        append(out, "<i class=%s>%s</i>", classes[kind], html_text(piece));
}

static void add_node_links(text *out, const node *n) {
    append(out, "%s", n->backward ? " class=backward" : "");
    if (n->origin.call)
        append(out, " data-call=%d", n->origin.call);
    if (n->origin.sweep)
        append(out, " data-sweep=%d", n->origin.sweep);
}

static void add_plan_links(text *out, const stage_view *view, const node *n) {
    if (view->kernel_of_node[n->index] >= 0)
        append(out, " data-kernel=%d", view->kernel_of_node[n->index]);
    if (n->results.count && view->buffer_of_value[n->results.at[0]->id])
        append(out, " data-buffer=%d", view->buffer_of_value[n->results.at[0]->id]->id);
}

/* A parameter is known across stages by its name, which no call's number can be. */
static void add_line(text *out, const stage_view *view, const listing_line *line) {
    append(out, "<p");
    if (line->node)
        add_node_links(out, line->node);
    if (line->node && !line->nested && view->plan)
        add_plan_links(out, view, line->node);
    if (line->parameter && line->parameter->name && !line->nested)
        append(out, " data-call=\"input %s\"", html_text(line->parameter->name));
    append(out, ">");
    highlight_line(out, line, 0, paint_as_html);
    append(out, "</p>\n");
}

static void add_stage(text *out, const stage_view *view) {
    int count = view->printed.lines.count;
    int64_t widest = 0;
    EACH (line, view->printed.lines)
        widest = max_i64(widest, (int64_t)strlen(listing_line_text(line, 0)));
    append(out,
           "<section id=%s><h2>%s <small>%d ops</small></h2><div class=scroller><div class=code "
           "style=\"--columns:%lld\">\n",
           view->name, view->name, view->trace->nodes.count, (long long)widest);
    for (int first = 0; first < count; first += CHUNK_LINES) {
        int lines = (int)min_i64(CHUNK_LINES, count - first);
        append(out, "<div class=chunk style=\"--lines:%d\">", lines);
        for (int i = first; i < first + lines; i++)
            add_line(out, view, &view->printed.lines.at[i]);
        append(out, "</div>");
    }
    append(out, "</div></div></section>\n");
}

static void add_header(text *out, const inspection *subject, const stage_view *views, int count) {
    const char *name = html_text(subject->differentiated->name);
    append(
        out,
        "<!doctype html>\n<html lang=en><meta charset=utf-8><title>%s - fulgurite</title>\n"
        "<meta name=viewport content=\"width=device-width\">\n<style>\n%s</style>\n<header><h1>%s</h1><nav>",
        name, style, name);
    for (const stage_view *view = views; view < views + count; view++) {
        bool shown = view == views || view == views + count - 1 || view->trace == subject->differentiated;
        append(out, "<label><input type=checkbox value=%s%s>%s<b></b></label>", view->name,
               shown ? " checked" : "", view->name);
    }
    append(out, "</nav><span>Pick a line, a kernel or a buffer. <i class=forward-key>forward</i> "
                "<i class=backward-key>backward</i></span></header>\n");
}

const char *inspection_as_page(inspection *subject) {
    VECTOR(stage_view) views = {0};
    for (int index = 0; index < SHOWN_STAGE_COUNT; index++)
        if (index == STAGE_CAPTURED || index >= subject->first_stage)
            PUSH(views, view_stage(subject, index));

    text out = {0};
    add_header(&out, subject, views.at, views.count);
    append(&out, "<main>\n");
    EACH (view, views)
        add_stage(&out, view);
    append(&out, "</main>\n<footer>\n");
    if (views.at[views.count - 1].plan) {
        draw_kernel_graph(&out, &views.at[views.count - 1]);
        draw_memory_plan(&out, &views.at[views.count - 1]);
    }
    append(&out, "</footer>\n<script>\n%s</script>\n</html>\n", script);
    return out.at;
}
