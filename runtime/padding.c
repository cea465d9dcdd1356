#include "runtime/padding.h"

#include "runtime/pool.h"

#include <stdbool.h>
#include <string.h>

enum { MOST_DIMS = 17, BYTES_WORTH_THREADS = 1 << 18 };

typedef struct lists {
    const padding_formula *formulas;
    const padding_guard *guards;
    const padding_port *ports;
    const padding_dim *dims;
    const char *messages;
} lists;

static lists lists_of(const padding *table) {
    lists found = {(const padding_formula *)(table + 1)};
    found.guards = (const padding_guard *)(found.formulas + table->formula_count);
    found.ports = (const padding_port *)(found.guards + table->guard_count);
    found.dims = (const padding_dim *)(found.ports + table->port_count);
    found.messages = (const char *)(found.dims + table->dim_count);
    return found;
}

static void evaluate(const padding *table, const int64_t *sizes, int64_t *values) {
    const padding_formula *f = lists_of(table).formulas;
    for (int64_t i = 0; i < table->formula_count; i++, f++)
        values[i] = f->operation == PADDING_NUMBER ? f->a
                    : f->operation == SIZE_VARIABLE
                        ? sizes[f->a]
                        : size_compute((size_operation)f->operation, values[f->a], values[f->b]);
}

const char *padding_refusal(const padding *table, const int64_t *sizes, void *workspace) {
    lists in = lists_of(table);
    int64_t *values = workspace;
    evaluate(table, sizes, values);
    for (const padding_guard *guard = in.guards; guard < in.guards + table->guard_count; guard++)
        if (guard->is_nonzero ? values[guard->formula] == 0 : values[guard->formula] < 0)
            return in.messages + guard->message;
    return NULL;
}

void padding_spans(const padding *table, const void *workspace, int64_t *spans) {
    lists in = lists_of(table);
    const int64_t *values = workspace;
    for (const padding_port *port = in.ports; port < in.ports + table->port_count; port++) {
        int64_t last = 0;
        bool is_empty = false;
        for (const padding_dim *dim = in.dims + port->first_dim; dim < in.dims + port->first_dim + port->rank;
             dim++) {
            is_empty |= values[dim->size] <= 0;
            last += (values[dim->size] - 1) * values[dim->stride];
        }
        spans[port->argument] = is_empty ? 0 : (last + 1) * port->element_bytes;
    }
}

/* Copying one port. */

typedef struct walked_dim {
    int64_t count, from, to; /* the steps are in bytes */
} walked_dim;

/* Runs of bytes that lie together on both sides, and the dims around them, innermost first. */
typedef struct block_copy {
    const char *from;
    char *to;
    int64_t run, bytes;
    int rank;
    walked_dim dims[MOST_DIMS];
} block_copy;

static void copy_dims(const block_copy *c, int dim, const char *from, char *to) {
    if (dim < 0) {
        memcpy(to, from, (size_t)c->run);
        return;
    }
    for (int64_t i = 0; i < c->dims[dim].count; i++)
        copy_dims(c, dim - 1, from + i * c->dims[dim].from, to + i * c->dims[dim].to);
}

typedef struct copying {
    const padding *table;
    void *const *arguments;
    char *workspace;
    bool inward;
    int64_t shares; /* each port is cut into so many tasks */
} copying;

/* It sets only the dims that are used. Clearing or copying them all would take longer than a small port. */
static void plan_copy(block_copy *c, const copying *job, const padding_port *port) {
    const int64_t *values = (const int64_t *)job->workspace;
    const padding_dim *dims = lists_of(job->table).dims + port->first_dim;
    char *padded = job->workspace + port->offset, *actual = job->arguments[port->argument];
    c->from = job->inward ? actual : padded;
    c->to = job->inward ? padded : actual;
    c->run = port->element_bytes;
    c->bytes = (job->inward ? port->is_read : port->is_written) ? port->element_bytes : 0;
    c->rank = 0;
    for (int64_t i = port->rank - 1; i >= 0; i--) {
        int64_t count = values[dims[i].size], stride = values[dims[i].stride] * port->element_bytes;
        c->bytes *= count;
        if (c->rank == 0 && stride == c->run && dims[i].pitch == c->run)
            c->run *= count;
        else if (count != 1)
            c->dims[c->rank++] = job->inward ? (walked_dim){count, stride, dims[i].pitch}
                                             : (walked_dim){count, dims[i].pitch, stride};
    }
}

/* A share is a part of the outermost dim, or of the one run if there is no dim. */
static void copy_share(void *context, int64_t task, int worker) {
    (void)worker;
    const copying *job = context;
    block_copy c;
    plan_copy(&c, job, &lists_of(job->table).ports[task / job->shares]);
    if (c.bytes <= 0)
        return;
    int64_t *count = c.rank ? &c.dims[c.rank - 1].count : &c.run, share = task % job->shares;
    int64_t first = *count * share / job->shares;
    *count = *count * (share + 1) / job->shares - first;
    copy_dims(&c, c.rank - 1, c.from + first * (c.rank ? c.dims[c.rank - 1].from : 1),
              c.to + first * (c.rank ? c.dims[c.rank - 1].to : 1));
}

static void copy_ports(copying job, int threads) {
    int64_t bytes = 0;
    for (int64_t i = 0; threads > 1 && i < job.table->port_count; i++) {
        block_copy c;
        plan_copy(&c, &job, &lists_of(job.table).ports[i]);
        bytes += c.bytes;
    }
    job.shares = bytes < BYTES_WORTH_THREADS ? 1 : threads;
    parallel_for(copy_share, &job, job.table->port_count * job.shares, (int)job.shares);
}

void *const *padding_enter(const padding *table, void *const *arguments, const int64_t *sizes,
                           void *workspace, int threads) {
    char *memory = workspace;
    void **padded = (void **)(memory + table->arguments_at);
    evaluate(table, sizes, workspace);
    for (int64_t i = 0; i < table->argument_count; i++)
        padded[i + (i >= table->parameter_count)] = arguments[i];
    padded[table->parameter_count] =
        memcpy(memory + table->sizes_at, sizes, (size_t)table->size_count * sizeof *sizes);
    const padding_port *ports = lists_of(table).ports;
    for (const padding_port *port = ports; port < ports + table->port_count; port++)
        padded[port->argument + (port->argument >= table->parameter_count)] = memory + port->offset;
    copy_ports((copying){table, arguments, memory, true}, threads);
    return padded;
}

void padding_leave(const padding *table, void *const *arguments, int64_t *sizes, void *workspace,
                   int threads) {
    if (table->measures) {
        memcpy(sizes, (char *)workspace + table->sizes_at, (size_t)table->size_count * sizeof *sizes);
        evaluate(table, sizes, workspace);
    }
    copy_ports((copying){table, arguments, workspace, false}, threads);
}
