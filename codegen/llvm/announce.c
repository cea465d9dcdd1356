/* gdb reads a list of object files from the process's memory, as "JIT Compilation Interface" in its manual
 * describes; each is a copy of ours whose sections say where they were loaded. perf reads a line for each
 * function from /tmp/perf-PID.map. */
#include "codegen/llvm/announce.h"

#include "runtime/lock.h"
#include "runtime/memory.h"

#include <elf.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* gdb. It fixes the layout of these two structs, and the two names below them. */

typedef struct debugger_entry {
    struct debugger_entry *next, *previous;
    const char *bytes;
    uint64_t size;
} debugger_entry;

typedef struct debugger_list {
    uint32_t version, action;
    debugger_entry *changed, *first;
} debugger_list;

enum { ACTION_ADD = 1, ACTION_REMOVE = 2 };

// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl*,misc-use-internal-linkage)
__attribute__((visibility("default"), used)) debugger_list __jit_debug_descriptor = {.version = 1};

__attribute__((visibility("default"), noinline)) void __jit_debug_register_code(void) {
    __asm__ volatile("" ::: "memory"); // gdb keeps a breakpoint here
}
// NOLINTEND(bugprone-reserved-identifier,cert-dcl*,misc-use-internal-linkage)

static void tell_debugger(uint32_t action, debugger_entry *entry) {
    static lock changing;
    debugger_list *list = &__jit_debug_descriptor;
    lock_take(&changing);
    if (action == ACTION_ADD)
        entry->next = list->first;
    *(entry->previous ? &entry->previous->next : &list->first) = action == ACTION_ADD ? entry : entry->next;
    if (entry->next)
        entry->next->previous = action == ACTION_ADD ? entry : entry->previous;
    list->action = action;
    list->changed = entry;
    __jit_debug_register_code();
    lock_give(&changing);
}

/* perf. Its map stays behind, so it is written only on request, or under `perf record`, which sets the second
 * of these variables. */

static int open_perf_map(void) {
    const char *wanted = getenv("FULGURITE_PERF_MAP");
    if (wanted ? strcmp(wanted, "1") != 0 : !getenv("PERF_BUILDID_DIR"))
        return -1;
    char path[sizeof "/tmp/perf-2147483647.map"];
    (void)snprintf(path, sizeof path, "/tmp/perf-%d.map", getpid());
    int file =
        open(path, O_WRONLY | O_CREAT | O_APPEND | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC, S_IRUSR | S_IWUSR);
    struct stat facts;
    if (file < 0 || (fstat(file, &facts) == 0 && S_ISREG(facts.st_mode) && facts.st_uid == geteuid()))
        return file;
    close(file);
    return -1;
}

/* Objects. */

struct announcement {
    debugger_entry entry;
    announcement *next;
    _Alignas(Elf64_Ehdr) char object[];
};

static void place_functions(char *object, address_finder *find, void *context) {
    const Elf64_Ehdr *header = (const Elf64_Ehdr *)object;
    Elf64_Shdr *sections = (Elf64_Shdr *)(object + header->e_shoff);
    const Elf64_Shdr *table = sections;
    while (table < sections + header->e_shnum - 1 && table->sh_type != SHT_SYMTAB)
        table++;
    const Elf64_Sym *symbols = (const Elf64_Sym *)(object + table->sh_offset);
    size_t count = table->sh_type == SHT_SYMTAB ? table->sh_size / sizeof *symbols : 0;

    int map = open_perf_map();
    for (const Elf64_Sym *symbol = symbols; symbol < symbols + count; symbol++) {
        if (symbol->st_info != ELF64_ST_INFO(STB_GLOBAL, STT_FUNC) || symbol->st_shndx == SHN_UNDEF)
            continue;
        const char *name = object + sections[table->sh_link].sh_offset + symbol->st_name;
        Elf64_Shdr *home = &sections[symbol->st_shndx];
        uint64_t address = home->sh_addr ? home->sh_addr + symbol->st_value : find(context, name);
        if (address)
            home->sh_addr = address - symbol->st_value;
        if (address && map >= 0)
            (void)dprintf(map, "%" PRIx64 " %" PRIx64 " %s\n", address, symbol->st_size, name);
    }
    if (map >= 0)
        close(map);
}

bool announce(announcement **list, blob object, address_finder *find, void *context) {
    announcement *made = memory_allocate(sizeof *made + object.size);
    if (!made)
        return false;
    made->entry = (debugger_entry){.bytes = memcpy(made->object, object.bytes, object.size), object.size};
    place_functions(made->object, find, context);
    tell_debugger(ACTION_ADD, &made->entry);
    made->next = *list;
    *list = made;
    return true;
}

void withdraw(announcement *list) {
    for (announcement *next = NULL; list; list = next) {
        next = list->next;
        tell_debugger(ACTION_REMOVE, &list->entry);
        memory_free(list);
    }
}
