/* Waiting without an MPI call, so that the library makes no progress for the rank meanwhile. */
#include <stdio.h>
#include <unistd.h>

/* Creates a file, for which another rank or the test is waiting. */
static inline void touch(const char *file)
{
    fclose(fopen(file, "w"));
}

static inline void await_file(const char *file)
{
    while (access(file, F_OK) != 0)
        usleep(1000);
}
