/* Counting the wake-ups of this process's threads. */
#include <glob.h>
#include <stdio.h>
#include <string.h>

/* How often the thread of that name has gone to sleep; 0 if there is none. */
static long sleeps_of_thread(const char *name)
{
    glob_t threads;
    long sleeps = 0;
    EXPECT(glob("/proc/self/task/*/status", 0, NULL, &threads) == 0);
    for (size_t i = 0; i < threads.gl_pathc; i++) {
        char line[256];
        FILE *status = fopen(threads.gl_pathv[i], "r");
        if (status && fgets(line, sizeof line, status) && strstr(line, name))
            while (fgets(line, sizeof line, status))
                sscanf(line, "voluntary_ctxt_switches: %ld", &sleeps);
        if (status)
            fclose(status);
    }
    globfree(&threads);
    return sleeps;
}
