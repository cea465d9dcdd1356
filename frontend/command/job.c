/* `run --data-parallel`. The command loads MPI only then, so it starts quickly and works without it. */
#include "frontend/command/command.h"

#include "fulgurite/distributed.h"

#include <dlfcn.h>
#include <libgen.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define RANK_MARK "{rank}"

/* Beside the command, in its installation, or wherever the system looks. */
static const char *library_path(void) {
    static const char *const folders[] = {".", FULGURITE_TO_LIBRARIES};
    char own[PATH_MAX];
    const char *beside = realpath("/proc/self/exe", own) ? dirname(own) : NULL;
    for (int i = 0; beside && i < LENGTH(folders); i++) {
        const char *path = format("%s/%s/%s", beside, folders[i], FULGURITE_MPI_LIBRARY);
        if (access(path, F_OK) == 0)
            return path;
    }
    return FULGURITE_MPI_LIBRARY;
}

static const fg_transport *load_transport(void) {
    const fg_transport *(*transport)(void) = NULL;
    void *library = dlopen(library_path(), RTLD_NOW | RTLD_GLOBAL);
    if (library)
        *(void **)&transport = dlsym(library, "fg_mpi_transport");
    REQUIRE(transport, FG_ERROR_UNSUPPORTED,
            "--data-parallel needs fulgurite's MPI library, which is built "
            "where MPI is installed: %s",
            dlerror());
    return transport();
}

void join_job(command_line *line) {
    propagate(fg_join(load_transport()));
    for (int i = 0; line->command->options[i].name; i++) {
        const command_option *option = &line->command->options[i];
        const char *path = line->values[i], *mark = path ? strstr(path, RANK_MARK) : NULL;
        if (mark)
            line->values[i] =
                format("%.*s%d%s", (int)(mark - path), path, fg_rank(), mark + strlen(RANK_MARK));
        else if (path && fg_rank() > 0 && option->placeholder && strcmp(option->placeholder, "FILE") == 0 &&
                 strcmp(option->name, "--inputs") != 0)
            line->values[i] = NULL;
    }
}
