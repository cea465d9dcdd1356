/* Which cores this process may use. Like the pool, this needs only libc, and compiled libraries carry a copy.
 */
#pragma once

#include <sched.h>
#include <stdbool.h>

/* The cores that the process's threads may run on. False if the system does not say. */
bool find_process_cores(cpu_set_t *cores);

/* How many cores' worth of time the process's control groups grant it, rounded up; INT_MAX if they set no
 * limit. `root` comes before each path that it reads, and is "" but in tests. */
int quota_in_cores(const char *root);

/* How many threads can really run at once: the lesser of the two. */
int available_cores(void);
