/* A sum over the ranks has a cost of its own, whatever its size, and can go on while the rank computes. So
 * operands are collected as they are made, which for gradients is from the last layer to the first, and are
 * sent in a few buckets. */
#include "passes/distributed/passes.h"
#include "trace/build.h"
#include "trace/collectives.h"

/* The last bucket overlaps nothing, so there should be several. */
enum { WANTED_BUCKETS = 12, SMALLEST_BYTES = 64 << 10, LARGEST_BYTES = 16 << 20 };

typedef struct bucket {
    VECTOR(const node *) waits; /* of the source, for the sums that it stands for */
    VECTOR(value *) parts;
    int64_t bytes;
    value *started;
} bucket;

typedef VECTOR(const node *) node_list;

typedef struct bucketer {
    rewrite r;
    int64_t full_bytes;
    node_list *ready_after; /* by id: the waits for sums of that value, or of views and casts of it */
    bucket open[DTYPE_COUNT];
    VECTOR(bucket) sent;
    int count;
} bucketer;

static const node *start_of(const node *wait) {
    return wait->operands.at[COLLECTIVE_OPERAND]->node;
}

static const value *operand_of_sum(const node *wait) {
    return start_of(wait)->operands.at[COLLECTIVE_OPERAND];
}

static bool starts_sum(const node *n) {
    return node_starts_collective(n) && kind_of_start(n) == COLLECTIVE_ALL_REDUCE;
}

static bool awaits_sum(const node *n) {
    return node_awaits_collective(n) && starts_sum(start_of(n));
}

static bool is_view_or_cast(const value *x) {
    return primitive_is_view(node_primitive(x->node)) || node_primitive(x->node) == PRIM_CONVERT;
}

static int64_t bytes_of(const value *x) {
    return shape_count(x->shape) * dtype_size(x->dtype);
}

static void send(bucketer *b, bucket *filled) {
    if (!filled->parts.count)
        return;
    rewrite_enter(filled->waits.at[0]);
    value *joined = filled->parts.count > 1 ? ir_concat(tuple(filled->parts.at, filled->parts.count), 0)
                                            : filled->parts.at[0];
    filled->started = ir_start_collective(COLLECTIVE_ALL_REDUCE, joined, 0);
    filled->started->name = format("bucket%d", b->count++);
    PUSH(b->sent, *filled);
    *filled = (bucket){0};
}

/* Makes the views and casts that lead to `x` ahead of their turn. */
static value *made_early(bucketer *b, const value *x) {
    if (!b->r.map[x->id]) {
        made_early(b, x->node->operands.at[0]);
        rewrite_node(&b->r, x->node);
    }
    return b->r.map[x->id];
}

static void collect(bucketer *b, const value *made) {
    EACH (wait, b->ready_after[made->id]) {
        value *x = made_early(b, operand_of_sum(*wait));
        bucket *into = &b->open[x->dtype];
        if (bytes_of(x) >= b->full_bytes && into->bytes >= SMALLEST_BYTES)
            send(b, into);
        rewrite_enter(*wait);
        PUSH(into->waits, *wait);
        PUSH(into->parts, ir_flatten(x));
        if ((into->bytes += bytes_of(x)) >= b->full_bytes)
            send(b, into);
    }
}

/* Waits for every bucket, so that no collective comes after the updates of the weights have begun. */
static void receive_all(bucketer *b) {
    for (int dtype = 0; dtype < DTYPE_COUNT; dtype++)
        send(b, &b->open[dtype]);
    VECTOR(const value *) arrived = {0};
    EACH (each, b->sent) {
        rewrite_enter(each->waits.at[0]);
        value *sums = ir_await_collective(each->started);
        int64_t start = 0;
        EACH (wait, each->waits) {
            const value *old = (*wait)->results.at[0];
            rewrite_enter(*wait);
            rewrite_bind(&b->r, *wait,
                         one(ir_reshape(ir_narrow(sums, 0, start, shape_count(old->shape)), old->shape)));
            start += shape_count(old->shape);
            PUSH(arrived, old);
        }
    }
    b->sent.count = 0;
    EACH (sum, arrived)
        collect(b, *sum);
}

static void find_sums(bucketer *b, const trace *source) {
    int64_t total = 0;
    EACH (n, source->nodes) {
        if (!awaits_sum(*n))
            continue;
        const value *x = operand_of_sum(*n);
        total += bytes_of(x);
        while (is_view_or_cast(x))
            x = x->node->operands.at[0];
        PUSH(b->ready_after[x->id], *n);
    }
    b->full_bytes = min_i64(max_i64(total / WANTED_BUCKETS, SMALLEST_BYTES), LARGEST_BYTES);
}

const trace *bucket_collectives(const trace *source) {
    if (!trace_has_collectives(source))
        return source;
    require_paired_collectives(source);
    bucketer b = {rewrite_begin(source, KEEP_PRIMITIVES), .ready_after = NEW(node_list, source->value_count)};
    find_sums(&b, source);
    EACH (input, source->parameters)
        collect(&b, input->value);
    EACH (each, source->nodes) {
        const node *n = *each;
        if (starts_sum(n) || (n->results.count && b.r.map[n->results.at[0]->id]))
            continue;
        if (awaits_sum(n)) {
            receive_all(&b);
            continue;
        }
        rewrite_node(&b.r, n);
        EACH (made, n->results)
            collect(&b, *made);
    }
    return rewrite_end(&b.r);
}
