/* The state: the parameters that outlast a call. One is a member if it is asked for, or if some program
 * writes it and its sizes are fixed. It is then the same tensor in every program that has a parameter of that
 * name. */
#include "codegen/library/parts.h"

#include "runtime/memory.h"
#include "trace/naming.h"

#include <string.h>

field field_stored(const field *tensor) {
    if (!tensor->scheme)
        return *tensor;
    shape bytes = SHAPE(packing_of(tensor->scheme, &tensor->sizes).bytes);
    return (field){tensor->name, FG_U8, bytes, SHAPE(1), .offset = tensor->offset};
}

field field_at_bounds(const field *tensor) {
    field largest = *tensor;
    for (int d = 0; d < largest.sizes.rank; d++) {
        largest.sizes.at[d] = size_bound(largest.sizes.at[d]);
        largest.strides.at[d] = size_bound(largest.strides.at[d]);
    }
    return largest;
}

int64_t field_bytes(const field *tensor) {
    field stored = field_stored((field[]){field_at_bounds(tensor)});
    int64_t last = 0;
    for (int d = 0; d < stored.sizes.rank; d++)
        last += (stored.sizes.at[d] - 1) * stored.strides.at[d];
    return shape_count(stored.sizes) ? (last + 1) * dtype_size(stored.dtype) : 0;
}

const char *field_type_text(const field *tensor) {
    text out = {0};
    append(&out, "%s%s", dtype_name(tensor->dtype), shape_text(tensor->sizes));
    if (!shape_equal(tensor->strides, dense_strides(tensor->sizes)))
        append(&out, " strides=%s", shape_text(tensor->strides));
    if (tensor->scheme)
        append(&out, " quantized=%s", tensor->scheme->name);
    return out.at;
}

static const trace *captured_of(const library_program *source) {
    return source->program->stages[STAGE_CAPTURED];
}

typedef struct survey {
    naming parameters;  /* of all the programs */
    dictionary kept;    /* the names that are state */
    dictionary first;   /* for each of those, the program that has it first */
    dictionary filings; /* by name */
    bool draws;
} survey;

static void survey_program(survey *s, const library_program *source) {
    s->draws |= source->program->generator >= 0;
    for (int slot = 0; slot < captured_of(source)->parameters.count; slot++) {
        const char *name = source->input_names[slot];
        REQUIRE(
            !captured_of(source)->parameters.at[slot].storage, FG_ERROR_UNSUPPORTED,
            "`%s` writes to memory that `%s` shares with another tensor, which a library's state cannot do",
            source->name, name);
        dictionary_set(&s->parameters.taken, name, NEW(int, 1));
        if (source->program->effects[slot].written && !shape_has_names(source->program->effects[slot].sizes))
            dictionary_set(&s->kept, name, (void *)source);
    }
}

static const filing *filing_of(const survey *s, const char *name, absence by_default) {
    const filing *given = dictionary_get(&s->filings, name);
    if (given)
        return given;
    filing *plain = COPY(filing, (&(filing){name, .if_absent = by_default}), 1);
    PUSH(plain->keys, name);
    return plain;
}

static void add_member(library *made, field member) {
    member.offset = made->state_bytes;
    made->state_bytes += round_up(max_i64(1, field_bytes(&member)), MEMORY_ALIGNMENT);
    PUSH(made->state, member);
    dictionary_set(&made->members, member.name, COPY(field, &member, 1));
}

static void add_members(library *made, survey *s, const library_program *source) {
    for (int slot = 0; slot < captured_of(source)->parameters.count; slot++) {
        const parameter *p = &captured_of(source)->parameters.at[slot];
        field member = {source->input_names[slot], p->value->dtype, p->value->shape, p->strides, p->scheme};
        if (!dictionary_get(&s->kept, member.name))
            continue;
        REQUIRE(!shape_has_names(member.sizes), FG_ERROR_ARGUMENT,
                "`%s` is %s in `%s`, and a member of the state cannot have named sizes", member.name,
                field_type_text(&member), source->name);
        const char *original = source->input_names[p->same_as < 0 ? slot : p->same_as];
        REQUIRE(strcmp(original, member.name) == 0, FG_ERROR_ARGUMENT,
                "`%s` is in the state, but in `%s` it is an alias of `%s`", member.name, source->name,
                original);
        const field *earlier = dictionary_get(&made->members, member.name);
        if (!earlier) {
            member.filing = filing_of(s, member.name, ABSENCE_FAILS);
            add_member(made, member);
            dictionary_set(&s->first, member.name, (void *)source->name);
            continue;
        }
        REQUIRE(strcmp(field_type_text(earlier), field_type_text(&member)) == 0,
                earlier->dtype == member.dtype ? FG_ERROR_SHAPE : FG_ERROR_DTYPE,
                "the programs share `%s` as state, but it is %s in `%s` and %s in `%s`", member.name,
                field_type_text(earlier), (const char *)dictionary_get(&s->first, member.name),
                field_type_text(&member), source->name);
    }
}

/* They come last, so they move no other member. */
static void add_unused_members(library *made) {
    EACH (each, made->request->filings) {
        const fg_tensor *like = each->tensor;
        if (!dictionary_get(&made->members, each->name))
            add_member(made, (field){each->name, like->dtype, like->shape, like->strides, like->scheme,
                                     .filing = each});
    }
    EACH (member, made->state)
        if (member->filing->if_absent == ABSENCE_IS_NOTED)
            member->absent_at = made->state_bytes + made->absence_count++;
    made->state_bytes += round_up(made->absence_count, MEMORY_ALIGNMENT);
}

void lay_out_state(library *made) {
    survey s = {0};
    EACH (each, made->request->filings) {
        dictionary_set(&s.filings, each->name, each);
        EACH (key, each->keys) // the generator must have none of them
            dictionary_set(&s.parameters.taken, *key, NEW(int, 1));
        dictionary_set(&s.parameters.taken, each->name, NEW(int, 1));
    }
    EACH (source, made->request->programs)
        survey_program(&s, source);
    EACH (name, made->request->state) {
        REQUIRE(dictionary_get(&s.parameters.taken, *name), FG_ERROR_ARGUMENT,
                "`%s` is to be state, but no program has a parameter of that name", *name);
        dictionary_set(&s.kept, *name, made);
    }
    EACH (source, made->request->programs)
        add_members(made, &s, source);
    if (s.draws) {
        made->generator = fresh_name(&s.parameters, "generator");
        add_member(made, (field){made->generator, FG_I64, SHAPE(2), SHAPE(1),
                                 .filing = filing_of(&s, made->generator, ABSENCE_KEEPS)});
    }
    add_unused_members(made);
}
