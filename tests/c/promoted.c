/* Asks for the lowest thread level, is given the highest, and relies on that. */
#include <mpi.h>
#include <pthread.h>
#include <stdio.h>

enum { THREADS = 4, ROUNDS = 20000 };

static void *talk_to_self(void *argument)
{
    int tag = *(int *)argument;
    for (int round = 0; round < ROUNDS; round++) {
        MPI_Request requests[2];
        MPI_Status statuses[2];
        int heard = -1;
        MPI_Irecv(&heard, 1, MPI_INT, 0, tag, MPI_COMM_SELF, &requests[0]);
        MPI_Issend(&round, 1, MPI_INT, 0, tag, MPI_COMM_SELF, &requests[1]);
        MPI_Waitall(2, requests, statuses);
        if (heard != round || statuses[0].MPI_TAG != tag)
            MPI_Abort(MPI_COMM_WORLD, 2);
    }
    return NULL;
}

int main(void)
{
    pthread_t threads[THREADS];
    int provided, tags[THREADS];
    MPI_Init_thread(NULL, NULL, MPI_THREAD_SINGLE, &provided);
    if (provided != MPI_THREAD_MULTIPLE)
        MPI_Abort(MPI_COMM_WORLD, 1);
    for (int i = 0; i < THREADS; i++) {
        tags[i] = i;
        pthread_create(&threads[i], NULL, talk_to_self, &tags[i]);
    }
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    puts("ok");
    return MPI_Finalize();
}
