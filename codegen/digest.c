/* A digest is the hash of a key that describes the thing. The compiler itself is described by the linker's
 * build ID, which is a hash of all its code, LLVM included. */
#include "codegen/digest.h"

#include "fulgurite/distributed.h"
#include "passes/analysis/structure.h"
#include "trace/schema.h"

#include <link.h>
#include <string.h>
#include <xxhash.h>

digest digest_bytes(const void *bytes, size_t count) {
    XXH128_hash_t hash = XXH3_128bits(bytes, count);
    return (digest){hash.high64, hash.low64};
}

/* A long trace has a long key, so its memory is given back at once: all that was taken since `mark`. */
static digest digest_and_free(const key *words, arena mark) {
    digest made = digest_bytes(words->at, (size_t)words->count * sizeof *words->at);
    arena_rewind(mark);
    return made;
}

static void describe_digest(key *words, digest part) {
    PUSH(*words, (int64_t)part.high);
    PUSH(*words, (int64_t)part.low);
}

/* Source lines decide code too: they are in the messages of checks. */
static void describe_origins(key *words, const trace *t) {
    EACH (each, t->nodes) {
        const node *n = *each;
        describe_string(words, n->origin.location.file);
        PUSH(*words, n->origin.location.line);
        describe_string(words, n->origin.op);
        for (int i = 0, count = op_schema(n->op).count; i < count; i++)
            if (n->args[i].kind == ARG_TRACE)
                describe_origins(words, n->args[i].body);
    }
}

digest digest_program(const trace *functional) {
    arena mark = arena_mark();
    key words = {0};
    describe_string(&words, FULGURITE_VERSION);
    describe_trace(&words, functional);
    return digest_and_free(&words, mark);
}

static bool holds_this_code(const struct dl_phdr_info *object) {
    for (const ElfW(Phdr) *part = object->dlpi_phdr; part < object->dlpi_phdr + object->dlpi_phnum; part++)
        if (part->p_type == PT_LOAD &&
            (uintptr_t)holds_this_code - object->dlpi_addr - part->p_vaddr < part->p_memsz)
            return true;
    return false;
}

static bool find_id_among(const char *notes, size_t bytes, int64_t alignment, digest *found) {
    for (const char *end = notes + bytes; notes + sizeof(ElfW(Nhdr)) <= end;) {
        const ElfW(Nhdr) *note = (const void *)notes;
        const char *contents = notes + round_up((int64_t)sizeof *note + note->n_namesz, alignment);
        if (note->n_type == NT_GNU_BUILD_ID && strcmp(notes + sizeof *note, ELF_NOTE_GNU) == 0) {
            *found = digest_bytes(contents, note->n_descsz);
            return true;
        }
        notes = contents + round_up(note->n_descsz, alignment);
    }
    return false;
}

static int find_build_id(struct dl_phdr_info *object, size_t size, void *found) {
    if (!holds_this_code(object))
        return false;
    for (const ElfW(Phdr) *part = object->dlpi_phdr; part < object->dlpi_phdr + object->dlpi_phnum; part++) {
        // NOLINTNEXTLINE(performance-no-int-to-ptr): the loader gives addresses as numbers
        const char *notes = (const char *)(object->dlpi_addr + part->p_vaddr);
        if (part->p_type == PT_NOTE && find_id_among(notes, part->p_memsz, max_i64(4, part->p_align), found))
            return true;
    }
    return false;
}

bool digest_compilation(const trace *functional, const target *machine, digest *made) {
    digest build;
    if (!dl_iterate_phdr(find_build_id, &build))
        return false;
    arena mark = arena_mark();
    key words = {0};
    describe_digest(&words, build);
    describe_digest(&words,
                    digest_bytes(machine, sizeof *machine)); // whole, so that no property is forgotten
    PUSH(words, fg_rank_count());
    describe_trace(&words, functional);
    describe_origins(&words, functional);
    *made = digest_and_free(&words, mark);
    return true;
}
