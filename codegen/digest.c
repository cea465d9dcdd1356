/* The compiler is known by the linker's build ID, which is a hash of all its code, LLVM included. */
#include "codegen/digest.h"

#include "fulgurite/distributed.h"
#include "trace/schema.h"

#include <assert.h>
#include <link.h>
#include <string.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

typedef XXH3_state_t hasher;

static digest digest_of(XXH128_hash_t hash) {
    return (digest){hash.high64, hash.low64};
}

digest digest_bytes(const void *bytes, size_t count) {
    return digest_of(XXH3_128bits(bytes, count));
}

static void add_number(hasher *h, int64_t number) {
    XXH3_128bits_update(h, &number, sizeof number);
}

static void add_bytes(hasher *h, const void *bytes, size_t count) {
    add_number(h, (int64_t)count);
    XXH3_128bits_update(h, bytes, count);
}

static void add_string(hasher *h, const char *string) {
    add_bytes(h, string, string ? strlen(string) + 1 : 0);
}

static void add_shape(hasher *h, const shape *list) {
    add_bytes(h, list->at, (size_t)list->rank * sizeof *list->at);
}

/* The trace. */

static_assert(sizeof(parameter) == 2 * sizeof(value *) + sizeof(shape) + 32 &&
                  sizeof(result) == sizeof(shape) + 16 &&
                  sizeof(node) == 2 * sizeof(values) + sizeof(origin) + 24 && sizeof(arg) == 48,
              "the IR has a new field: hash it below if it decides any code, then mend these sizes");

static void add_use(hasher *h, const value *x) {
    add_number(h, x ? x->id : -1);
}

static void add_definition(hasher *h, const value *x) {
    add_use(h, x);
    if (!x)
        return;
    add_number(h, x->dtype);
    add_shape(h, &x->shape);
}

static void add_layout(hasher *h, const shape *strides, const scheme *packed) {
    add_shape(h, strides);
    add_string(h, packed ? packed->name : NULL);
}

static void add_trace(hasher *h, const trace *t);

static void add_arg(hasher *h, const arg *given) {
    add_number(h, (int64_t)given->count << 8 | given->kind);
    switch (given->kind) {
    case ARG_NONE: break;
    case ARG_BOOL:
    case ARG_INT:
    case ARG_DTYPE: add_number(h, given->integer); break;
    case ARG_FLOAT: add_bytes(h, &given->real, sizeof given->real); break;
    case ARG_STRING: add_string(h, given->string); break;
    case ARG_TENSOR: add_use(h, given->tensor); break;
    case ARG_INTS: add_bytes(h, given->ints, (size_t)given->count * sizeof *given->ints); break;
    case ARG_TRACE: add_trace(h, given->body); break;
    case ARG_TENSORS:
        for (int i = 0; i < given->count; i++)
            add_use(h, given->tensors[i]);
        break;
    case ARG_LIST:
        for (int i = 0; i < given->count; i++)
            add_arg(h, &given->items[i]);
    }
}

static void add_node(hasher *h, const node *n) {
    add_string(h, n->op->name);
    add_string(h, n->op->schema);
    for (int i = 0, count = op_schema(n->op).count; i < count; i++)
        add_arg(h, &n->args[i]);
    add_number(h, (int64_t)n->results.count << 2 | n->no_grad << 1 | n->backward);
    EACH (made, n->results)
        add_definition(h, *made);
}

static void add_trace(hasher *h, const trace *t) {
    int counts[] = {t->parameters.count, t->nodes.count, t->results.count, t->keeps};
    add_bytes(h, counts, sizeof counts);
    EACH (p, t->parameters) {
        int64_t facts[] = {p->requires_grad, p->is_leaf, p->same_as, p->storage, p->offset};
        add_bytes(h, facts, sizeof facts);
        add_definition(h, p->value);
        add_layout(h, &p->strides, p->scheme);
        add_use(h, p->final);
    }
    EACH (n, t->nodes)
        add_node(h, *n);
    EACH (returned, t->results) {
        add_use(h, returned->value);
        add_layout(h, &returned->strides, returned->scheme);
    }
}

/* They are in the messages of checks. */
static void add_origins(hasher *h, const trace *t) {
    EACH (each, t->nodes) {
        const node *n = *each;
        add_string(h, n->origin.location.file);
        add_number(h, n->origin.location.line);
        add_string(h, n->origin.op);
        for (int i = 0, count = op_schema(n->op).count; i < count; i++)
            if (n->args[i].kind == ARG_TRACE)
                add_origins(h, n->args[i].body);
    }
}

digest digest_program(const trace *functional) {
    hasher h;
    XXH3_INITSTATE(&h);
    XXH3_128bits_reset(&h);
    add_string(&h, FULGURITE_VERSION);
    add_trace(&h, functional);
    return digest_of(XXH3_128bits_digest(&h));
}

/* The compiler. */

static bool holds_this_code(const struct dl_phdr_info *object) {
    for (const ElfW(Phdr) *part = object->dlpi_phdr; part < object->dlpi_phdr + object->dlpi_phnum; part++)
        if (part->p_type == PT_LOAD &&
            (uintptr_t)holds_this_code - object->dlpi_addr - part->p_vaddr < part->p_memsz)
            return true;
    return false;
}

static bool add_id_among(hasher *h, const char *notes, size_t bytes, int64_t alignment) {
    for (const char *end = notes + bytes; notes + sizeof(ElfW(Nhdr)) <= end;) {
        const ElfW(Nhdr) *note = (const void *)notes;
        const char *contents = notes + round_up((int64_t)sizeof *note + note->n_namesz, alignment);
        if (note->n_type == NT_GNU_BUILD_ID && strcmp(notes + sizeof *note, ELF_NOTE_GNU) == 0) {
            add_bytes(h, contents, note->n_descsz);
            return true;
        }
        notes = contents + round_up(note->n_descsz, alignment);
    }
    return false;
}

static int add_build_id(struct dl_phdr_info *object, size_t size, void *h) {
    if (!holds_this_code(object))
        return false;
    for (const ElfW(Phdr) *part = object->dlpi_phdr; part < object->dlpi_phdr + object->dlpi_phnum; part++) {
        // NOLINTNEXTLINE(performance-no-int-to-ptr): the loader gives addresses as numbers
        const char *notes = (const char *)(object->dlpi_addr + part->p_vaddr);
        if (part->p_type == PT_NOTE && add_id_among(h, notes, part->p_memsz, max_i64(4, part->p_align)))
            return true;
    }
    return false;
}

bool digest_compilation(const trace *functional, const target *machine, digest *made) {
    hasher h;
    XXH3_INITSTATE(&h);
    XXH3_128bits_reset(&h);
    if (!dl_iterate_phdr(add_build_id, &h))
        return false;
    add_bytes(&h, machine, sizeof *machine); // whole, so that no new property can be forgotten
    add_number(&h, fg_rank_count());
    add_trace(&h, functional);
    add_origins(&h, functional);
    *made = digest_of(XXH3_128bits_digest(&h));
    return true;
}
