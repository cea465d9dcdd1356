/* How many threads the process, or one call, may use to compile and to run. */
#pragma once

/* Makes fg_threads give `count` on this thread; 0 goes back to the process's. Returns what was set before. */
int threads_override(int count);
