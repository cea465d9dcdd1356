#include "frontend/inspect/dot.h"

#include <string.h>

#define FORWARD_FILL "#dbeafe"
#define BACKWARD_FILL "#ffe4c7"
#define PORT_FILL "#e5e7eb"

/* For the inside of a quoted label, where Graphviz would act on `\N` and on `&lt;`. */
static const char *escaped(const char *words) {
    text out = empty_text();
    for (const char *c = words; *c; c++)
        append(&out, *c == '&' ? "&amp;" : strchr("\"\\", *c) ? "\\%c" : "%c", *c);
    return out.at;
}

/* Graphviz refuses a long string, and a literal can be any length. */
static const char *shortened(const char *words) {
    enum { LONGEST = 120 };
    int length = (int)strnlen(words, LONGEST);
    while ((words[length] & 0xc0) == 0x80)
        length--;
    return format("%.*s%s", length, words, words[length] ? "..." : "");
}

static void add_box(text *out, const char *id, const char *title, const char *detail, const char *fill) {
    append(out, "    %s [label=\"%s%s%s\", fillcolor=\"%s\"]\n", id, escaped(shortened(title)),
           *detail ? "\\n" : "", escaped(shortened(detail)), fill);
}

static const char *maker_of(const value *x) {
    return x->node ? format("node%d", x->node->index) : format("input%d", x->id);
}

/* The lines of a nested function are in the listing too, but are no part of the graph. */
static void add_lines(text *out, const stage_view *view) {
    int open_kernel = -1;
    EACH (line, view->printed.lines) {
        if (line->nested)
            continue;
        if (line->parameter)
            add_box(out, maker_of(line->parameter), format("%.*s", (int)strlen(line->code) - 1, line->code),
                    "", PORT_FILL);
        if (!line->node)
            continue;
        int number = view->plan ? view->kernel_of_node[line->node->index] : -1;
        if (number != open_kernel && open_kernel >= 0)
            append(out, "  }\n");
        if (number != open_kernel && number >= 0)
            append(out, "  subgraph cluster_%d {\n    label=\"%s\"\n", number,
                   escaped(shortened(describe_kernel(view->plan, number))));
        open_kernel = number;
        add_box(out, format("node%d", line->node->index), line->code, line->comment,
                line->node->backward ? BACKWARD_FILL : FORWARD_FILL);
    }
    if (open_kernel >= 0)
        append(out, "  }\n");
}

/* A constant and its views are one line, so not every node has a box. */
static void add_edges(text *out, const stage_view *view) {
    EACH (line, view->printed.lines)
        for (int i = 0; line->node && !line->nested && !line->folded && i < line->node->operands.count; i++)
            append(out, "    %s -> node%d\n", maker_of(line->node->operands.at[i]), line->node->index);
}

static void add_output(text *out, const char *id, const char *title, const value *x) {
    add_box(out, id, title, "", PORT_FILL);
    append(out, "    %s -> %s\n", maker_of(x), id);
}

const char *stage_as_dot(const stage_view *view) {
    const trace *t = view->trace;
    text out = {0};
    append(&out,
           "digraph \"%s\" {\n    graph [fontname=monospace, fontsize=10, style=rounded, color=gray50]\n"
           "    node [shape=box, style=\"filled,rounded\", color=gray60, fontname=monospace, fontsize=10]\n"
           "    edge [color=gray40, arrowsize=0.7]\n",
           view->name);
    add_lines(&out, view);
    add_edges(&out, view);
    for (int i = 0; i < t->results.count; i++)
        add_output(&out, format("out%d", i), format("out%d", i), t->results.at[i].value);
    EACH (input, t->parameters)
        if (input->final)
            add_output(&out, format("final%d", input->value->id),
                       format("written to %s", view->printed.names[input->value->id]), input->final);
    append(&out, "}\n");
    return out.at;
}
