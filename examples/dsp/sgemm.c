/* sgemm [N]: C = A B for N x N floats, by SUMMA, on the DSPs of all ranks. sgemm_kernels.c is their
 * side.
 *
 * The ranks form a grid, and each has a block of every matrix. In each step, a panel of A's columns
 * is broadcast along the grid's rows and a panel of B's rows down its columns. The DSPs add the
 * product of those to their block of C, while the next panels are on their way. */
#include "common.h"

enum { A, B, X };

static int n, rank, ranks, grid[2], place[2];
static int rows, columns, depth; /* a block's sides, and a panel's thickness */
static MPI_Comm across, down;

/* Small whole numbers, so that no sum is rounded and the check can be exact. */
static int element(int matrix, int row, int column)
{
    return (int)(noise(matrix, row, column) % 16) - 8;
}

/* A block of A is stored one panel after another. One of B is so anyway. */
static void fill(float *a, float *b)
{
    for (int i = 0; i < rows; i++)
        for (int j = 0; j < columns; j++) {
            int row = place[0] * rows + i, column = place[1] * columns + j;
            a[(j / depth * rows + i) * depth + j % depth] = (float)element(A, row, column);
            b[i * columns + j] = (float)element(B, row, column);
        }
}

/* Starts the broadcast of a step's panel, and returns where it will be: in its owner's block, and
 * elsewhere in one of two spare panels. */
static float *share_panel(float *block, float *spare, int count, int step, MPI_Comm comm,
                          MPI_Request *request)
{
    int me, size;
    MPI_Comm_rank(comm, &me);
    MPI_Comm_size(comm, &size);
    int each = ranks / size, owner = step / each;
    float *panel = me == owner ? block + step % each * count : spare + step % 2 * count;
    MPI_Ibcast(panel, count, MPI_FLOAT, owner, comm, request);
    return panel;
}

static void summa(float *c, float *a, float *b)
{
    int a_count = rows * depth, b_count = depth * columns;
    float *spare_a = dsp_memory(2 * sizeof *a * a_count), *spare_b = dsp_memory(2 * sizeof *b * b_count);
    float *panel_a = NULL, *panel_b = NULL;
    for (int step = 0; step <= ranks; step++) {
        MPI_Request requests[3] = {MPI_REQUEST_NULL, MPI_REQUEST_NULL, MPI_REQUEST_NULL};
        if (step > 0) {
            MPIX_Dsp_buffer buffers[] = {{panel_a, (MPI_Aint)sizeof *a * a_count, MPIX_DSP_READ},
                                         {panel_b, (MPI_Aint)sizeof *b * b_count, MPIX_DSP_READ},
                                         {c, (MPI_Aint)sizeof *c * rows * columns, MPIX_DSP_WRITE}};
            int32_t sizes[] = {rows, columns, depth, step == 1};
            MPIX_Dsp_offload("sgemm", 0, MPIX_DSP_ALL_CORES, buffers, 3, sizes, sizeof sizes,
                             MPI_COMM_WORLD, &requests[0]);
        }
        if (step < ranks) {
            panel_a = share_panel(a, spare_a, a_count, step, across, &requests[1]);
            panel_b = share_panel(b, spare_b, b_count, step, down, &requests[2]);
        }
        MPI_Waitall(3, requests, MPI_STATUSES_IGNORE);
    }
    MPI_Free_mem(spare_a);
    MPI_Free_mem(spare_b);
}

/* Freivalds's check, modulo 2^64: C x is A (B x) for a random x. It takes N^2 steps, and a wrong C
 * passes about once in 2^32. */
static int is_product(const float *c)
{
    uint64_t *bx = calloc(2 * (size_t)n, sizeof *bx), *difference = bx + n;
    int top = place[0] * rows, left = place[1] * columns, is_right = 1;
    for (int i = top; i < top + rows; i++)
        for (int j = left; j < left + columns; j++)
            bx[i] += (uint64_t)element(B, i, j) * noise(X, 0, j);
    MPI_Allreduce(MPI_IN_PLACE, bx, n, MPI_UINT64_T, MPI_SUM, MPI_COMM_WORLD);
    for (int i = top; i < top + rows; i++)
        for (int j = left; j < left + columns; j++, c++) {
            int32_t whole = *c > -1e9f && *c < 1e9f ? (int32_t)*c : 0;
            is_right &= (float)whole == *c;
            difference[i] += (uint64_t)element(A, i, j) * bx[j] - (uint64_t)whole * noise(X, 0, j);
        }
    MPI_Allreduce(MPI_IN_PLACE, difference, n, MPI_UINT64_T, MPI_SUM, MPI_COMM_WORLD);
    for (int i = 0; i < n; i++)
        is_right &= difference[i] == 0;
    MPI_Allreduce(MPI_IN_PLACE, &is_right, 1, MPI_INT, MPI_LAND, MPI_COMM_WORLD);
    free(bx);
    return is_right;
}

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    n = argc > 1 ? atoi(argv[1]) : 64 * ranks;
    if (n < 1 || n > 16384 || n % (32 * ranks) != 0) {
        if (rank == 0)
            fprintf(stderr, "N must be a multiple of %d, up to 16384\n", 32 * ranks);
        MPI_Finalize();
        return 2;
    }
    MPI_Dims_create(ranks, 2, grid);
    place[0] = rank / grid[1];
    place[1] = rank % grid[1];
    MPI_Comm_split(MPI_COMM_WORLD, place[0], place[1], &across);
    MPI_Comm_split(MPI_COMM_WORLD, place[1], place[0], &down);
    rows = n / grid[0];
    columns = n / grid[1];
    depth = n / ranks;

    size_t bytes = sizeof(float) * rows * columns;
    float *a = dsp_memory(bytes), *b = dsp_memory(bytes), *c = dsp_memory(bytes);
    fill(a, b);
    summa(c, a, b);

    report_traffic(rank);
    int is_right = is_product(c);
    if (rank == 0)
        printf("the %d x %d product is %s\n", n, n, is_right ? "right" : "wrong");
    MPI_Free_mem(a);
    MPI_Free_mem(b);
    MPI_Free_mem(c);
    MPI_Comm_free(&across);
    MPI_Comm_free(&down);
    MPI_Finalize();
    return !is_right;
}
