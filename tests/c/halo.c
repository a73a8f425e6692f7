/* One halo exchange on a periodic grid that may be reordered. Usage: halo ROWS COLUMNS BYTES [map]
 * With `map`, each rank also checks that MPI_Cart_map foretells its new rank. */
#include "c_api.h"

static void exchange(MPI_Comm grid, int own, int count)
{
    int *sent = malloc(count * sizeof *sent), *received = malloc(4 * count * sizeof *received);

    for (int i = 0; i < count; i++)
        sent[i] = own;
    MPI_Neighbor_allgather(sent, count, MPI_INT, received, count, MPI_INT, grid);
    for (int axis = 0; axis < 2; axis++) {
        int neighbors[2];
        MPI_Cart_shift(grid, axis, 1, &neighbors[0], &neighbors[1]);
        for (int i = 0; i < 2 * count; i++)
            EXPECT(received[2 * axis * count + i] == neighbors[i / count]);
    }
    free(sent);
    free(received);
}

int main(int argc, char **argv)
{
    int dims[] = {atoi(argv[1]), atoi(argv[2])}, periods[] = {1, 1}, own = MPI_UNDEFINED, mapped;
    MPI_Comm grid;

    init();
    MPI_Cart_create(WORLD, 2, dims, periods, 1, &grid);
    if (grid != MPI_COMM_NULL) {
        MPI_Comm_rank(grid, &own);
        exchange(grid, own, atoi(argv[3]) / (int)sizeof(int));
    }
    if (argc > 4) {
        MPI_Cart_map(WORLD, 2, dims, periods, &mapped);
        EXPECT(mapped == own);
    }
    return finish("exchanged");
}
