/* A nest may read a buffer as records: several neighbouring elements, each by a load of its own, such as the
 * nine weights of a window. Each of those loads would take its lanes one at a time. So the records are first
 * transposed, in registers, into a row for each field. */
#include "passes/kernels/ir/limits.h"
#include "passes/kernels/passes.h"
#include "passes/kernels/tuning/packed_layout.h"
#include "passes/kernels/tuning/vectors.h"

enum {
    FEWEST_STEPS = 1 << 9, /* a smaller nest would not earn back the call of the copy */
    FEWEST_FIELDS = 5,     /* of a shorter record, a load and a shuffle take any field */
    FEWEST_LANES = 8,
};

static bool is_field_of(const nest *n, const access *a, const access *first) {
    return (a == first || find_anchor(n, a) == first) && !a->writes && !a->index_limit &&
           a->version == first->version;
}

typedef struct record {
    int64_t start, length; /* in elements */
    int fields;
} record;

static record record_at(const nest *n, const access *first) {
    int64_t least = first->at.offset, most = least;
    int fields = 0;
    EACH (a, n->accesses) {
        if (is_field_of(n, a, first)) {
            least = min_i64(least, a->at.offset);
            most = max_i64(most, a->at.offset);
            fields++;
        }
    }
    return (record){least, most - least + 1, fields};
}

static void transpose_records(loop_program *program, nest *n, access *first, int vector_loop) {
    record r = record_at(n, first);
    if (r.fields < FEWEST_FIELDS || r.fields < r.length || r.length > first->at.stride[vector_loop] ||
        dtype_size(first->buffer->dtype) < 4 || first->buffer->written_twice)
        return;
    nest *like = nest_copy(n); // with one more loop, over the fields
    int along_record = like->loop_count;
    nest_insert_loop(like, along_record);
    like->loops[along_record].extent = r.length;
    access from = *first, to = {.version = first->version};
    from.at.offset = r.start;
    from.at.stride[along_record] = 1;
    int64_t count = packed_layout(like, &from, 0, vector_loop, n->loops[vector_loop].extent, &to.at);
    if (count > first->buffer->count)
        return;
    to.buffer = buffer_new(program, BUFFER_SHARED, first->buffer->dtype, count);
    nest *copy = copying_nest(like, &from, &to);
    nest_copy_limits_as_hints(copy, like);
    copy->wish = FUSE_WITH_NEXT_IF_IT_PAYS;
    PUSH(program->nests, copy);

    int64_t row = to.at.stride[along_record];
    to.at.stride[along_record] = 0;
    for (access *a = n->accesses.at + n->accesses.count - 1; a >= first; a--) {
        if (is_field_of(n, a, first)) {
            to.at.offset = (a->at.offset - r.start) * row;
            *a = to;
        }
    }
}

void transpose_record_reads(loop_program *program) {
    nest_list nests = take_nests(program);
    EACH (each, nests) {
        nest *n = *each;
        loop_extents extents = nest_extents(n);
        bool may_pay = n->form == FORM_LOOPS && n->accesses.count > FEWEST_FIELDS &&
                       n->wish != FUSE_WITH_NEXT_ALWAYS && n->loop_count < MAX_RANK &&
                       count_steps(n, extents.at) >= FEWEST_STEPS;
        int l = may_pay ? choose_vectors(n, extents.at, program->machine).loop : NONE;
        EACH (a, n->accesses)
            if (l != NONE && extents.at[l] >= FEWEST_LANES && a->buffer && !a->is_count && !find_anchor(n, a))
                transpose_records(program, n, a, l);
        PUSH(program->nests, n);
    }
}
