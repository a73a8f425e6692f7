/* Threads fill and empty the table of requests at once, and no two requests share a handle. */
#include "c_api.h"
#include <pthread.h>

enum { THREADS = 3, REQUESTS = 3000, ROUNDS = 5 };

static void *exchange(void *argument)
{
    int tag = (int)(intptr_t)argument, *in = calloc(REQUESTS, sizeof *in);
    MPI_Request *requests = calloc(REQUESTS, sizeof *requests);

    for (int round = 0; round < ROUNDS; round++) {
        for (int i = 0; i < REQUESTS; i++) {
            MPI_Irecv(&in[i], 1, MPI_INT, 0, tag, MPI_COMM_SELF, &requests[i]);
            EXPECT(MPI_Request_fromint(MPI_Request_toint(requests[i])) == requests[i]);
        }
        for (int i = 0; i < REQUESTS; i++)
            MPI_Send(&(int){i * tag + round}, 1, MPI_INT, 0, tag, MPI_COMM_SELF);
        MPI_Waitall(REQUESTS, requests, MPI_STATUSES_IGNORE);
        for (int i = 0; i < REQUESTS; i++)
            EXPECT(in[i] == i * tag + round);
    }
    /* More rounds than one place in the table has generations. */
    for (int round = 0; round < REQUESTS; round++) {
        MPI_Isend(in, 1, MPI_INT, MPI_PROC_NULL, tag, MPI_COMM_SELF, requests);
        EXPECT(MPI_Request_toint(requests[0]) > 4095);
        MPI_Wait(requests, MPI_STATUS_IGNORE);
    }
    free(in);
    free(requests);
    return NULL;
}

int main(void)
{
    pthread_t threads[THREADS];
    int provided;

    MPI_Init_thread(NULL, NULL, MPI_THREAD_MULTIPLE, &provided);
    EXPECT(provided == MPI_THREAD_MULTIPLE);
    for (intptr_t i = 0; i < THREADS; i++)
        pthread_create(&threads[i], NULL, exchange, (void *)(i + 1));
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    return MPI_Finalize();
}
