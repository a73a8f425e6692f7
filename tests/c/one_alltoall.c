/* One alltoall, and no other traffic. Usage: one_alltoall BYTES_PER_BLOCK */
#include "c_api.h"

int main(int argc, char **argv)
{
    EXPECT(argc == 2);
    init();
    int words = atoi(argv[1]) / (int)sizeof(int);
    int *sent = malloc(size * words * sizeof *sent), *received = malloc(size * words * sizeof *sent);

    for (int i = 0; i < size * words; i++)
        sent[i] = i * size + rank;
    MPI_Alltoall(sent, words, MPI_INT, received, words, MPI_INT, WORLD);
    for (int i = 0; i < size * words; i++)
        EXPECT(received[i] == (rank * words + i % words) * size + i / words);
    return finish("checked");
}
