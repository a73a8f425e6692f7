/* Each function named on standard input is refused through the error handler. */
#include "c_api.h"
#include <dlfcn.h>

static int reports;

static void count(MPI_Comm *comm, int *code, ...)
{
    reports += *comm == MPI_COMM_WORLD && *code == MPI_ERR_UNSUPPORTED_OPERATION;
}

int main(void)
{
    void *program = dlopen(NULL, RTLD_NOW);
    MPI_Errhandler handler;
    char name[64];

    MPI_Init(NULL, NULL);
    MPI_Comm_create_errhandler(count, &handler);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, handler);
    while (scanf("%63s", name) == 1) {
        /* Room for the most arguments that any takes, all of them zero. */
        typedef long A;
        int (*function)(A, A, A, A, A, A, A, A, A, A, A, A, A, A, A, A);

        *(void **)&function = dlsym(program, name);
        reports = 0;
        REFUSED(function(0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0), MPI_ERR_UNSUPPORTED_OPERATION, name);
        EXPECT(reports == 1);
    }
    return MPI_Finalize();
}
