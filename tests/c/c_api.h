/* What the C test programs share: start-up, checks, and running a case by name. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define WORLD MPI_COMM_WORLD

#define EXPECT(condition) ((condition) ? (void)0 : fail(__FILE__, __LINE__, #condition))
#define OK(call) EXPECT((call) == MPI_SUCCESS)

/* `call` must return an error of `class`, whose string contains `text`. */
#define REFUSED(call, class, text) refused(__FILE__, __LINE__, call, class, text)

/* An entry in a list of cases, which ends with {0}. */
#define CASE(function) {#function, function}

struct test_case {
    const char *name;
    void (*run)(void);
};

static int rank, size;

/* Starts MPI, and sets `rank` and `size`. */
static inline void init(void)
{
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &size);
}

/* Has rank 0 print `line`, for the test to find, and finalizes MPI. */
static inline int finish(const char *line)
{
    if (rank == 0)
        puts(line);
    return MPI_Finalize();
}

static inline MPI_Info info_of(const char *key, const char *value)
{
    MPI_Info info;
    MPI_Info_create(&info);
    MPI_Info_set(info, key, value);
    return info;
}

static inline int count_of(const MPI_Status *status, MPI_Datatype type)
{
    int count;
    MPI_Get_count(status, type, &count);
    return count;
}

_Noreturn static inline void fail(const char *file, int line, const char *what)
{
    fprintf(stderr, "%s:%d: %s\n", file, line, what);
    exit(1);
}

static inline const struct test_case *find_case(const struct test_case *cases, const char *name)
{
    while (cases->name && strcmp(cases->name, name))
        cases++;
    EXPECT(cases->name);
    return cases;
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
