/* A compiled library's workspaces and calls. Nothing here locks, allocates or calls the system, so a library
 * that is built without the pool does none of that either. */
#include "runtime/standalone/standalone.h"

#include "runtime/cores.h"
#include "runtime/image.h"
#include "runtime/pool.h"
#include "runtime/routines/openblas.h"

#if defined(__x86_64__)
#include <cpuid.h>
#endif

#ifdef STANDALONE_WITHOUT_POOL
void parallel_for(task_function *run, void *context, int64_t count, int threads) {
    for (int64_t task = 0; task < count; task++)
        run(context, task, 0);
}

int available_cores(void) {
    return 1;
}
#endif

int standalone_fail(standalone_workspace *workspace, fg_status status, const char *const *parts) {
    size_t length = 0;
    for (; *parts; parts++)
        for (const char *c = *parts; *c && length + 1 < sizeof workspace->error; c++)
            workspace->error[length++] = *c;
    workspace->error[length] = 0;
    return (int)status;
}

const char *standalone_error(const standalone_workspace *workspace) {
    return workspace ? workspace->error
                     : "the workspace is NULL: its memory was NULL, misaligned or too small";
}

/* The CPU. */

#if defined(__x86_64__)
static unsigned registers_that_the_system_saves(void) {
    unsigned words[4] = {0}, low = 0, high = 0;
    if (__get_cpuid(1, &words[0], &words[1], &words[2], &words[3]) && words[CPUID_ECX] & bit_OSXSAVE)
        __asm__ volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
    return low;
}

static const char *missing_feature(const standalone_library *library) {
    unsigned saved = registers_that_the_system_saves();
    for (int i = 0; i < library->feature_count; i++) {
        const standalone_feature *needed = &library->features[i];
        unsigned words[4] = {0};
        __get_cpuid_count(needed->leaf, needed->subleaf, &words[0], &words[1], &words[2], &words[3]);
        if (!(words[needed->in] >> needed->bit & 1) || needed->registers & ~saved)
            return needed->name;
    }
    return NULL;
}
#else
static const char *missing_feature(const standalone_library *library) {
    return NULL; // code for aarch64 uses only what every such CPU has
}
#endif

/* Workspaces. */

static int threads_to_use(const standalone_library *library, int asked) {
    int threads = asked > 0 ? asked : available_cores();
    return library->most_threads && threads > library->most_threads ? library->most_threads : threads;
}

static size_t larger(size_t a, size_t b) {
    return a > b ? a : b;
}

static size_t most_places(const standalone_library *library) {
    size_t most = 0;
    for (int i = 0; i < library->entry_count; i++)
        most = larger(most, (size_t)library->entries[i].place_count);
    return most;
}

/* The addresses, the spans and the sizes. */
static size_t list_bytes(const standalone_library *library) {
    size_t sizes = 0;
    for (int i = 0; i < library->entry_count; i++)
        sizes =
            larger(sizes, library->entries[i].padding ? (size_t)library->entries[i].padding->size_count : 0);
    return most_places(library) * (sizeof(void *) + sizeof(int64_t)) + sizes * sizeof(int64_t);
}

/* The padded tensors come before the schedule's own workspace. */
static size_t padding_bytes(const standalone_entry *entry) {
    return entry->padding ? (size_t)entry->padding->workspace_bytes : 0;
}

size_t standalone_workspace_bytes(const standalone_library *library, int threads) {
    size_t scratch = 0;
    for (int i = 0; i < library->entry_count; i++) {
        schedule program = image_open(library->entries[i].image, NULL);
        scratch = larger(scratch, padding_bytes(&library->entries[i]) +
                                      schedule_workspace_bytes(&program, threads_to_use(library, threads)));
    }
    return sizeof(standalone_workspace) + list_bytes(library) + IMAGE_ALIGNMENT +
           (size_t)library->saved_bytes + scratch;
}

standalone_workspace *standalone_workspace_init(const standalone_library *library, void *memory, size_t bytes,
                                                int threads) {
    threads = threads_to_use(library, threads);
    if (!memory || (uintptr_t)memory % _Alignof(standalone_workspace) ||
        bytes < standalone_workspace_bytes(library, threads))
        return NULL;
    standalone_workspace *workspace = memory;
    char *rest = (char *)(workspace + 1) + list_bytes(library);
    int64_t *spans = (int64_t *)((void **)(workspace + 1) + most_places(library));
    rest += -(uintptr_t)rest % IMAGE_ALIGNMENT;
    *workspace = (standalone_workspace){.library = library,
                                        .missing_feature = missing_feature(library),
                                        .threads = threads,
                                        .saved_by = -1,
                                        .addresses = (void **)(workspace + 1),
                                        .spans = spans,
                                        .sizes = spans + most_places(library),
                                        .saved = rest,
                                        .scratch = rest + library->saved_bytes};
    return workspace;
}

/* Calls. */

/* A backward has the sizes of its call, and those that the call measured. */
static int read_sizes(standalone_workspace *workspace, const standalone_entry *entry,
                      void *const *arguments) {
    if (entry->follows < 0)
        workspace->saved_by = -1;
    for (int i = 0; i < entry->padding->size_count; i++) {
        const standalone_size *size = &entry->sizes[i];
        const int64_t *given = size->argument >= 0 && arguments ? arguments[size->argument] : NULL;
        if (size->argument >= 0 && !given)
            return STANDALONE_FAIL(workspace, FG_ERROR_ARGUMENT, "the address of a size is NULL");
        if (entry->follows < 0)
            workspace->sizes[i] = size->is_measured || !given ? size->bound : *given;
        else if (given && *given != workspace->sizes[i])
            return STANDALONE_FAIL(workspace, FG_ERROR_SHAPE, "backward must have the sizes of its call");
    }
    const char *refusal = padding_refusal(entry->padding, workspace->sizes, workspace->scratch);
    return refusal ? STANDALONE_FAIL(workspace, FG_ERROR_SHAPE, refusal) : FG_OK;
}

static void find_spans(standalone_workspace *workspace, const standalone_entry *entry) {
    for (int i = 0; i < entry->place_count; i++)
        workspace->spans[i] = entry->places[i].bytes;
    if (entry->padding)
        padding_spans(entry->padding, workspace->scratch, workspace->spans);
}

static int find_addresses(standalone_workspace *workspace, const standalone_entry *entry, char *state,
                          void *const *arguments) {
    find_spans(workspace, entry);
    for (int i = 0; i < entry->place_count; i++) {
        const standalone_place *place = &entry->places[i];
        void **address = &workspace->addresses[i];
        switch (place->kind) {
        case PLACE_ARGUMENT: *address = arguments ? arguments[place->at] : NULL; break;
        case PLACE_STATE: *address = state ? state + place->at : NULL; break;
        case PLACE_SAVED: *address = workspace->saved + place->at;
        }
        if (!*address && workspace->spans[i])
            return STANDALONE_FAIL(workspace, FG_ERROR_ARGUMENT,
                                   place->kind == PLACE_STATE ? "the state" : place->name, " is NULL");
    }
    return FG_OK;
}

/* The code was made for tensors that do not overlap, unless both are only read. */
static int check_overlaps(standalone_workspace *workspace, const standalone_entry *entry) {
    const standalone_place *places = entry->places;
    const int64_t *spans = workspace->spans;
    for (int i = 0; i < entry->place_count; i++) {
        if (places[i].kind != PLACE_ARGUMENT || !spans[i])
            continue;
        uintptr_t start = (uintptr_t)workspace->addresses[i], end = start + (uintptr_t)spans[i];
        for (int j = 0; j < entry->place_count; j++) {
            uintptr_t other = (uintptr_t)workspace->addresses[j];
            if (other < end && start < other + (uintptr_t)spans[j] && spans[j] && i != j &&
                (places[i].written || places[j].written))
                return STANDALONE_FAIL(workspace, FG_ERROR_ARGUMENT, places[i].name, " overlaps ",
                                       places[j].name, ", and the call writes to one of them");
        }
    }
    return FG_OK;
}

static int check_entry(standalone_workspace *workspace, int number) {
    if (workspace->missing_feature)
        return STANDALONE_FAIL(workspace, FG_ERROR_UNSUPPORTED, "this CPU lacks ", workspace->missing_feature,
                               "; compile the library with a lesser --cpu");
    if (number < 0 || number >= workspace->library->entry_count)
        return STANDALONE_FAIL(workspace, FG_ERROR_ARGUMENT, "the library has no entry of that number");
    int follows = workspace->library->entries[number].follows;
    if (follows >= 0 && follows != workspace->saved_by)
        return STANDALONE_FAIL(workspace, FG_ERROR_AUTOGRAD,
                               "backward must come straight after a call of its program on this workspace");
    return FG_OK;
}

static const schedule_check *run(standalone_workspace *workspace, const standalone_entry *entry,
                                 const schedule *program, void *const *arguments) {
    const padding *table = entry->padding;
    int threads = workspace->threads;
    void *const *addresses =
        table ? padding_enter(table, workspace->addresses, workspace->sizes, workspace->scratch, threads)
              : workspace->addresses;
    const schedule_check *failed =
        schedule_run(program, addresses, workspace->scratch + padding_bytes(entry), threads, NULL);
    if (failed || !table)
        return failed;
    padding_leave(table, workspace->addresses, workspace->sizes, workspace->scratch, threads);
    for (int i = 0; i < table->size_count; i++)
        if (entry->sizes[i].is_measured && entry->sizes[i].argument >= 0)
            *(int64_t *)arguments[entry->sizes[i].argument] = workspace->sizes[i];
    return NULL;
}

int standalone_call(const standalone_library *library, standalone_workspace *workspace, int entry,
                    void *state, void *const *arguments) {
    int status = standalone_owns(library, workspace) ? check_entry(workspace, entry) : FG_ERROR_ARGUMENT;
    if (status)
        return status;
    const standalone_entry *called = &library->entries[entry];
    if ((called->padding && (status = read_sizes(workspace, called, arguments))) ||
        (status = find_addresses(workspace, called, state, arguments)) ||
        (status = check_overlaps(workspace, called)))
        return status;
    if (library->prepare_lapack && !library->prepare_lapack())
        return STANDALONE_FAIL(workspace, FG_ERROR_MEMORY, OPENBLAS_NO_ROOM);

    schedule program = image_open(called->image, called->functions);
    const schedule_check *failed = run(workspace, called, &program, arguments);
    if (called->follows < 0)
        workspace->saved_by = failed ? -1 : entry;
    return failed ? STANDALONE_FAIL(workspace, (fg_status)failed->status, program.messages + failed->message)
                  : FG_OK;
}
