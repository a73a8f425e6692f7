/* Heat spreads over a square plate whose top edge is hot. Each rank has a tile of the plate, and
 * puts the tile's edges straight into its neighbours' windows: a row, or a strided column.
 *
 * Usage: stencil [SIDE [STEPS]]   A tile has SIDE x SIDE cells.
 *
 * Rank 0 also works the whole plate out alone, and the two answers must agree in every bit. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

enum { NORTH, SOUTH, WEST, EAST };

/* A grid has a border of one cell, which holds its neighbours' edges or the plate's surroundings. */
static void start(double *grid, int rows, int columns, int is_at_top)
{
    for (int cell = 0; cell < (rows + 2) * (columns + 2); cell++)
        grid[cell] = is_at_top && cell < columns + 2 ? 100 : 0;
}

static void relax(const double *old, double *new, int rows, int columns)
{
    int width = columns + 2;
    for (int row = 1; row <= rows; row++)
        for (int cell = row * width + 1; cell <= row * width + columns; cell++)
            new[cell] = (old[cell - width] + old[cell + width] + old[cell - 1] + old[cell + 1]) / 4;
}

/* Counts the cells in which the gathered tiles differ from the plate worked out in one piece. */
static int count_errors(const double *tiles, MPI_Comm plate, const int shape[2], int side, int steps)
{
    int rows = shape[0] * side, columns = shape[1] * side, errors = 0;
    size_t cells = (size_t)(rows + 2) * (size_t)(columns + 2);
    double *grids = malloc(2 * cells * sizeof *grids);

    if (!grids)
        MPI_Abort(plate, 1);
    start(grids, rows, columns, 1);
    start(grids + cells, rows, columns, 1);
    for (int step = 0; step < steps; step++)
        relax(grids + step % 2 * cells, grids + (step + 1) % 2 * cells, rows, columns);
    for (int row = 0; row < rows; row++) {
        for (int column = 0; column < columns; column++) {
            int place[2] = {row / side, column / side}, owner;
            MPI_Cart_rank(plate, place, &owner);
            const double *tile = tiles + (size_t)owner * (side + 2) * (side + 2);
            errors += tile[(row % side + 1) * (side + 2) + column % side + 1] !=
                      grids[steps % 2 * cells + (size_t)(row + 1) * (columns + 2) + column + 1];
        }
    }
    free(grids);
    return errors;
}

int main(int argc, char **argv)
{
    int side = argc > 1 ? atoi(argv[1]) : 64, steps = argc > 2 ? atoi(argv[2]) : 200;
    int rank, size, shape[2] = {0, 0}, wraps[2] = {0, 0}, beside[4], errors = 0;
    MPI_Comm plate;
    MPI_Datatype column;
    MPI_Win window;
    double *grids, *tiles = NULL;

    MPI_Init(&argc, &argv);
    if (side < 1 || side > 1000 || steps < 0) {
        fprintf(stderr, "usage: stencil [SIDE [STEPS]], with a SIDE from 1 to 1000\n");
        MPI_Abort(MPI_COMM_WORLD, 2);
    }
    int width = side + 2, cells = width * width;
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Dims_create(size, 2, shape);
    MPI_Cart_create(MPI_COMM_WORLD, 2, shape, wraps, 1, &plate);
    MPI_Comm_rank(plate, &rank);
    MPI_Cart_shift(plate, 0, 1, &beside[NORTH], &beside[SOUTH]);
    MPI_Cart_shift(plate, 1, 1, &beside[WEST], &beside[EAST]);
    MPI_Type_vector(side, 1, width, MPI_DOUBLE, &column);
    MPI_Type_commit(&column);

    /* Two grids take turns, so a neighbour fills the border of one while this rank reads the other. */
    MPI_Win_allocate(2 * cells * (MPI_Aint)sizeof *grids, sizeof *grids, MPI_INFO_NULL, plate, &grids,
                     &window);
    start(grids, side, side, beside[NORTH] == MPI_PROC_NULL);
    start(grids + cells, side, side, beside[NORTH] == MPI_PROC_NULL);
    MPI_Win_fence(0, window);

    for (int step = 0; step < steps; step++) {
        int new = (step + 1) % 2 * cells, first = new + width + 1;
        int last_row = first + (side - 1) * width, last_column = first + side - 1;
        relax(grids + step % 2 * cells, grids + new, side, side);
        MPI_Put(grids + first, side, MPI_DOUBLE, beside[NORTH], last_row + width, side, MPI_DOUBLE, window);
        MPI_Put(grids + last_row, side, MPI_DOUBLE, beside[SOUTH], first - width, side, MPI_DOUBLE, window);
        MPI_Put(grids + first, 1, column, beside[WEST], last_column + 1, 1, column, window);
        MPI_Put(grids + last_column, 1, column, beside[EAST], first - 1, 1, column, window);
        MPI_Win_fence(0, window);
    }

    if (rank == 0 && !(tiles = malloc((size_t)size * cells * sizeof *tiles)))
        MPI_Abort(plate, 1);
    MPI_Gather(grids + steps % 2 * cells, cells, MPI_DOUBLE, tiles, cells, MPI_DOUBLE, 0, plate);
    if (rank == 0) {
        errors = count_errors(tiles, plate, shape, side, steps);
        printf("%d x %d tiles, %d steps: %d cells differ from the serial result\n", shape[0], shape[1],
               steps, errors);
    }
    free(tiles);
    MPI_Win_free(&window);
    MPI_Type_free(&column);
    MPI_Comm_free(&plate);
    MPI_Finalize();
    return errors != 0;
}
