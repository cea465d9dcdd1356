#include "runtime/cores.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Affinity. */

/* OpenMP's own functions, which are NULL in a process without it. */
#define IF_PRESENT __attribute__((weak, visibility("default")))
IF_PRESENT int omp_get_proc_bind(void);
IF_PRESENT int omp_get_num_places(void);
IF_PRESENT int omp_get_place_num_procs(int place);
IF_PRESENT void omp_get_place_proc_ids(int place, int *cores);

/* Under OMP_PROC_BIND, OpenMP pins the main thread to one core as it loads. Its list of places is then the
 * only record of the cores that the process was given. */
static void add_openmp_places(cpu_set_t *cores) {
    if (!omp_get_proc_bind || !omp_get_num_places || !omp_get_place_num_procs || !omp_get_place_proc_ids ||
        !omp_get_proc_bind())
        return;
    for (int place = 0; place < omp_get_num_places(); place++) {
        int listed[CPU_SETSIZE], count = omp_get_place_num_procs(place);
        if (count > CPU_SETSIZE)
            continue;
        omp_get_place_proc_ids(place, listed);
        for (int i = 0; i < count; i++)
            CPU_SET(listed[i], cores);
    }
}

/* Affinity belongs to each thread, and the caller may be one that has pinned itself, as audio threads do. So
 * the main thread's cores count too. */
bool find_process_cores(cpu_set_t *cores) {
    cpu_set_t of_main_thread;
    if (sched_getaffinity(0, sizeof *cores, cores) != 0)
        return false;
    if (sched_getaffinity(getpid(), sizeof of_main_thread, &of_main_thread) == 0)
        CPU_OR(cores, cores, &of_main_thread);
    add_openmp_places(cores);
    return true;
}

/* Quotas. A control group may run for `quota` microseconds, summed over its threads, in every `period`. */

/* Word number `index` of a file's first line, as a number; 0 if there is none, or it is "max". */
static long long read_number(const char *folder, const char *name, int index) {
    char path[PATH_MAX], line[64] = "";
    bool fits = (size_t)snprintf(path, sizeof path, "%s/%s", folder, name) < sizeof path;
    FILE *file = fits ? fopen(path, "re") : NULL;
    if (!file)
        return 0;
    const char *word = fgets(line, sizeof line, file);
    (void)fclose(file);
    for (; word && index; index--)
        word = strchr(word, ' ');
    return word ? strtoll(word, NULL, 10) : 0;
}

static int quota_of_group(const char *folder, bool is_version_2) {
    long long quota = read_number(folder, is_version_2 ? "cpu.max" : "cpu.cfs_quota_us", 0);
    long long period = quota <= 0     ? 0
                       : is_version_2 ? read_number(folder, "cpu.max", 1)
                                      : read_number(folder, "cpu.cfs_period_us", 0);
    return period > 0 && quota / period < INT_MAX ? (int)((quota - 1) / period + 1) : INT_MAX;
}

/* A group is also bound by each group above it. In a container the mounted folder is the container's own
 * group, and the longer paths may not exist; going up ends there all the same. */
static int least_quota_from(const char *root, const char *group, bool is_version_2) {
    char folder[PATH_MAX];
    (void)snprintf(folder, sizeof folder, "%s/sys/fs/cgroup%s", root, is_version_2 ? "" : "/cpu");
    char *below_mount = folder + strlen(folder);
    (void)snprintf(below_mount, sizeof folder - strlen(folder), "%s", group);
    int least = INT_MAX;
    for (char *end = folder + strlen(folder); end; end = strrchr(below_mount, '/')) {
        *end = 0;
        int quota = quota_of_group(folder, is_version_2);
        least = quota < least ? quota : least;
    }
    return least;
}

static bool lists_cpu(char *controllers) {
    while (controllers)
        if (strcmp(strsep(&controllers, ","), "cpu") == 0)
            return true;
    return false;
}

/* Each line is "NUMBER:CONTROLLERS:GROUP". That of version 2 lists no controllers. */
int quota_in_cores(const char *root) {
    char line[PATH_MAX];
    (void)snprintf(line, sizeof line, "%s/proc/self/cgroup", root);
    FILE *file = fopen(line, "re");
    if (!file)
        return INT_MAX;
    int least = INT_MAX;
    while (fgets(line, sizeof line, file)) {
        char *rest = line;
        strsep(&rest, ":");
        char *controllers = strsep(&rest, ":"), *group = strsep(&rest, "\n");
        bool is_version_2 = group && !*controllers;
        int quota = is_version_2 || (group && lists_cpu(controllers))
                        ? least_quota_from(root, group, is_version_2)
                        : INT_MAX;
        least = quota < least ? quota : least;
    }
    (void)fclose(file);
    return least;
}

int available_cores(void) {
    cpu_set_t cores;
    long count = find_process_cores(&cores) ? CPU_COUNT(&cores) : sysconf(_SC_NPROCESSORS_ONLN);
    int quota = quota_in_cores("");
    return count < 1 ? 1 : count < quota ? (int)count : quota;
}
