/* Checks for the programs that test the C functions. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define EXPECT(condition) ((condition) ? (void)0 : fail(__FILE__, __LINE__, #condition))

/* `call` must return an error of `class`, whose string contains `text`. */
#define REFUSED(call, class, text) refused(__FILE__, __LINE__, call, class, text)

_Noreturn static inline void fail(const char *file, int line, const char *what)
{
    fprintf(stderr, "%s:%d: %s\n", file, line, what);
    exit(1);
}

static inline void refused(const char *file, int line, int code, int class, const char *text)
{
    char string[MPI_MAX_ERROR_STRING];
    int found, length;

    MPI_Error_class(code, &found);
    MPI_Error_string(code, string, &length);
    if (found != class || !strstr(string, text))
        fail(file, line, string);
}
