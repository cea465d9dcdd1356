#include "frontend/inspect/drawings.h"

#include <string.h>

/* In pixels. */
enum { BOX_WIDTH = 132, BOX_HEIGHT = 38, WAVE_WIDTH = 168, ROW_HEIGHT = 48, MARGIN = 10 };

enum { FAR_WAVES = 3 };
enum { WHOLE = 1000000 }; /* the memory plan is drawn in millionths of its pane: integers, in any locale */

const char *html_text(const char *words) {
    if (!strpbrk(words, "<>&\"'"))
        return words;
    text out = {0};
    for (const char *c = words; *c; c++)
        append(&out, strchr("<>&\"'", *c) ? "&#%d;" : "%c", *c);
    return out.at;
}

typedef VECTOR(const access *) access_list;

/* Those by which kernels pass data to each other. */
static access_list outer_accesses(const kernel *k) {
    access_list found = {0};
    EACH (n, k->nests)
        EACH (a, (*n)->accesses)
            if (a->buffer && a->buffer->kind != BUFFER_SCRATCH)
                PUSH(found, a);
    return found;
}

/* The kernel graph. */

typedef struct point {
    int x, y;
} point;

static const point *place_kernels(const plan *p, point *extent) {
    point *corners = NEW(point, p->kernels.count);
    for (int i = 0, row = 0; i < p->kernels.count; i++) {
        row = i && p->kernels.at[i].wave == p->kernels.at[i - 1].wave ? row + 1 : 0;
        corners[i] = (point){MARGIN + p->kernels.at[i].wave * WAVE_WIDTH, MARGIN + row * ROW_HEIGHT};
        *extent = (point){corners[i].x + BOX_WIDTH + MARGIN,
                          (int)max_i64(extent->y, corners[i].y + 2 * ROW_HEIGHT)};
    }
    return corners;
}

/* An edge that skips waves sags, so that it does not hide behind the boxes on its way. Far ones would blot
 * out a large graph, and are faint until an end is picked. */
static void draw_edge(text *out, const point *corners, int from, int to) {
    point start = {corners[from].x + BOX_WIDTH, corners[from].y + BOX_HEIGHT / 2};
    point end = {corners[to].x, corners[to].y + BOX_HEIGHT / 2};
    int span = end.x - start.x, sag = span > WAVE_WIDTH ? ROW_HEIGHT : 0;
    append(out, "<path%s data-from=%d data-to=%d d=\"M%d %dC%d %d %d %d %d %d\"/>\n",
           span > FAR_WAVES * WAVE_WIDTH ? " class=far" : "", from, to, start.x, start.y, start.x + span / 3,
           start.y + sag, end.x - span / 3, end.y + sag, end.x, end.y);
}

static void draw_edges(text *out, const plan *p, const point *corners) {
    int *last_writer = NEW(int, p->program->buffers.count),
        *last_reader = NEW(int, p->kernels.count); // plus one
    for (int number = 0; number < p->kernels.count; number++) {
        access_list accesses = outer_accesses(&p->kernels.at[number]);
        EACH (a, accesses) {
            int writer = last_writer[(*a)->buffer->id] - 1;
            if (writer < 0 || p->kernels.at[writer].wave == p->kernels.at[number].wave ||
                last_reader[writer] > number)
                continue;
            last_reader[writer] = number + 1;
            draw_edge(out, corners, writer, number);
        }
        EACH (a, accesses)
            if ((*a)->writes)
                last_writer[(*a)->buffer->id] = number + 1;
    }
}

/* By kernel: how many more of its nodes are of a backward than not. */
static const int *lean_backward(const stage_view *fused) {
    int *lean = NEW(int, fused->plan->kernels.count);
    EACH (n, fused->trace->nodes)
        if (fused->kernel_of_node[(*n)->index] >= 0)
            lean[fused->kernel_of_node[(*n)->index]] += (*n)->backward ? 1 : -1;
    return lean;
}

void draw_kernel_graph(text *out, const stage_view *fused) {
    const plan *p = fused->plan;
    point extent = {0};
    const point *corners = place_kernels(p, &extent);
    append(out,
           "<section id=kernels><h2>kernels <small>%d in %d waves</small></h2><div class=scroller>"
           "<svg width=%d height=%d>\n",
           p->kernels.count, (int)p->schedule.wave_count, extent.x, extent.y);
    draw_edges(out, p, corners);
    append(out, "</svg>\n");

    const char *const *ops = fused_ops(fused);
    const int *lean = lean_backward(fused);
    for (int i = 0; i < p->kernels.count; i++)
        append(out,
               "<button data-kernel=%d%s style=\"left:%dpx;top:%dpx;width:%dpx;height:%dpx\" "
               "title=\"%s&#10;fuses %s\"><b>%d</b> %s</button>\n",
               i, lean[i] > 0 ? " class=backward" : "", corners[i].x, corners[i].y, BOX_WIDTH, BOX_HEIGHT,
               html_text(describe_kernel(p, i)), html_text(ops[i]), i, html_text(ops[i]));
    append(out, "</div></section>\n");
}

/* The memory plan. */

typedef struct tenancy {
    int first_wave, waves; /* no waves, if it is not in the shared workspace */
    const value *holds;    /* of the fused stage, or NULL */
} tenancy;

static const tenancy *find_tenancies(const stage_view *fused) {
    tenancy *by_buffer = NEW(tenancy, fused->plan->program->buffers.count);
    EACH (k, fused->plan->kernels) {
        access_list accesses = outer_accesses(k);
        EACH (a, accesses) {
            tenancy *own = &by_buffer[(*a)->buffer->id];
            own->first_wave = own->waves ? own->first_wave : k->wave;
            own->waves = (*a)->buffer->kind == BUFFER_SHARED ? k->wave - own->first_wave + 1 : 0;
        }
    }
    EACH (n, fused->trace->nodes)
        EACH (x, (*n)->results)
            if (fused->buffer_of_value[(*x)->id])
                by_buffer[fused->buffer_of_value[(*x)->id]->id].holds = *x;
    return by_buffer;
}

static int share(int64_t part, int64_t total) {
    return (int)((double)part / (double)total * WHOLE);
}

static void draw_buffer(text *out, const stage_view *fused, const buffer *b, tenancy own) {
    const schedule *s = &fused->plan->schedule;
    const char *name = own.holds ? fused->printed.names[own.holds->id] : "a copy";
    const char *label = html_text(format("%s %s", name, bytes_text(buffer_bytes(b))));
    bool backward = own.holds && own.holds->node->backward;
    append(out,
           "<button data-buffer=%d%s style=\"--x:%d;--y:%d;--w:%d;--h:%d\" title=\"%s&#10;%s, waves %d to "
           "%d\">%s</button>\n",
           b->id, backward ? " class=backward" : "", share(own.first_wave, s->wave_count),
           share(b->offset, s->shared_bytes), share(own.waves, s->wave_count),
           share(buffer_bytes(b), s->shared_bytes), label, describe_buffer(b), own.first_wave,
           own.first_wave + own.waves - 1, label);
}

void draw_memory_plan(text *out, const stage_view *fused) {
    const schedule *s = &fused->plan->schedule;
    append(out,
           "<section id=memory><h2>memory <small>%s shared, by wave and address; %s of scratch a "
           "thread</small></h2><div class=plot>\n",
           bytes_text(s->shared_bytes), bytes_text(s->scratch_bytes));
    const tenancy *tenancies = find_tenancies(fused);
    EACH (b, fused->plan->program->buffers)
        if (tenancies[(*b)->id].waves && (*b)->offset >= 0)
            draw_buffer(out, fused, *b, tenancies[(*b)->id]);
    append(out, "</div></section>\n");
}
