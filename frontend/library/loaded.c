/* The signature is a section of the file, so it can be read whatever the file is called or built for. The
 * table of sections comes last, so a file that was cut short, which would crash the loader, is refused too.
 */
#include "frontend/library/loaded.h"

#include "codegen/library/library.h"
#include "codegen/llvm/object.h"

#include <dlfcn.h>
#include <elf.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* The bytes with a 0 after them, or NULL if the file does not have them all. A pipe is left unread. */
static void *read_part(const char *path, uint64_t offset, uint64_t size) {
    struct stat facts;
    if (stat(path, &facts) != 0 || !S_ISREG(facts.st_mode) || size > (uint64_t)facts.st_size)
        return NULL;
    char *bytes = NEW(char, size + 1);
    int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return NULL;
    bool whole = pread(file, bytes, size, (off_t)offset) == (ssize_t)size;
    close(file);
    return whole ? bytes : NULL;
}

bool is_elf_file(const char *path) {
    const char *start = read_part(path, 0, SELFMAG);
    return start && memcmp(start, ELFMAG, SELFMAG) == 0;
}

static const char *read_section(const char *path, const Elf64_Ehdr *file, const char *name) {
    const Elf64_Shdr *sections = read_part(path, file->e_shoff, file->e_shnum * sizeof *sections);
    if (!sections || file->e_shstrndx >= file->e_shnum)
        return NULL;
    const Elf64_Shdr *table = &sections[file->e_shstrndx];
    const char *names = read_part(path, table->sh_offset, table->sh_size);
    for (const Elf64_Shdr *each = sections; names && each < sections + file->e_shnum; each++)
        if (each->sh_name < table->sh_size && strcmp(names + each->sh_name, name) == 0)
            return read_part(path, each->sh_offset, each->sh_size);
    return NULL;
}

void require_signature(const loaded_library *library, bool holds) {
    REQUIRE(holds, FG_ERROR_FILE, "%s: its signature is damaged", library->path);
}

static void read_signature(loaded_library *library) {
    const char *path = library->path;
    const Elf64_Ehdr *file = read_part(path, 0, sizeof *file);
    const char *found = file ? read_section(path, file, SIGNATURE_SECTION) : NULL, *built_for = NULL;
    REQUIRE(found, FG_ERROR_FILE, "%s: it is not a library that fulgurite compiled, or it is damaged", path);
    REQUIRE(file->e_type == ET_DYN, FG_ERROR_FILE, "%s: only a shared library, libNAME.so, can be run", path);
    library->signature = json_loads(found, 0, NULL);
    int version = 0;
    require_signature(library, json_unpack(library->signature, "{s:i}", "format", &version) == 0);
    REQUIRE(version == LIBRARY_FORMAT, FG_ERROR_UNSUPPORTED,
            "%s: it has format %d, and this fulgurite reads format %d; use a newer fulgurite", path, version,
            LIBRARY_FORMAT);
    require_signature(library, json_unpack(library->signature, "{s:s}", "target", &built_for) == 0);
    REQUIRE(is_host_architecture(built_for), FG_ERROR_UNSUPPORTED,
            "%s: it is for %s, which this machine cannot run", path, built_for);
}

static void *find_function(const loaded_library *library, const char *suffix) {
    const char *name = json_string_value(json_object_get(library->signature, "name"));
    void *found = name ? dlsym(library->handle, format("%s_%s", name, suffix)) : NULL;
    require_signature(library, found);
    return found;
}

void library_open(loaded_library *library, const char *path) {
    library->path = path;
    read_signature(library);
    library->handle = dlopen(strchr(path, '/') ? path : format("./%s", path), RTLD_NOW | RTLD_LOCAL);
    REQUIRE(library->handle, FG_ERROR_FILE, "%s: cannot load it: %s", path, dlerror());
    *(void **)&library->workspace_bytes = find_function(library, "workspace_bytes");
    *(void **)&library->workspace_init = find_function(library, "workspace_init");
    *(void **)&library->error = find_function(library, "error");
    *(void **)&library->call = find_function(library, "call");
    if (json_array_size(json_object_get(library->signature, "state")))
        *(void **)&library->load = find_function(library, "load");
}

void library_close(loaded_library *library) {
    if (library->handle)
        dlclose(library->handle);
    json_decref(library->signature);
}
