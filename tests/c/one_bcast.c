/* One broadcast of 1 MiB, and no other traffic. Usage: one_bcast ROOT [nonblocking] */
#include "c_api.h"

enum { WORDS = (1 << 20) / sizeof(int) };

int main(int argc, char **argv)
{
    static int words[WORDS];
    int root = atoi(argv[1]);
    MPI_Request request;

    init();
    for (int i = 0; rank == root && i < WORDS; i++)
        words[i] = i;
    if (argc > 2) {
        MPI_Ibcast(words, WORDS, MPI_INT, root, MPI_COMM_WORLD, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    } else {
        MPI_Bcast(words, WORDS, MPI_INT, root, MPI_COMM_WORLD);
    }
    for (int i = 0; i < WORDS; i++)
        EXPECT(words[i] == i);
    return finish("checked");
}
