/* fft [N]: the 2-D FFT of an N x N matrix, on the DSPs of all ranks. fft_kernels.c is their side.
 *
 * Each rank starts with some rows. Its DSPs transform them, and store the result transposed, so that
 * each other rank's columns lie together. MPI_Alltoall turns the corner, and the same kernel then
 * transforms the columns. A rank ends with its columns of the result. */
#include <complex.h>
#include <math.h>

#include "fft.h"

static int n, rank, ranks, part; /* a rank has `part` rows, and then as many columns */

static float complex input(int array, int row, int column)
{
    uint32_t bits = noise(array, row, column);
    return (int16_t)bits / 32768.0f + (int16_t)(bits >> 16) / 32768.0f * I;
}

/* Element k of a Fourier transform, by its definition. */
static double complex dft(const double complex *values, const double complex *roots, int k)
{
    double complex sum = 0;
    for (int i = 0; i < n; i++)
        sum += values[i] * roots[i * k % n];
    return sum;
}

/* The result should be F x F. For a random row vector u, this compares u times the result with
 * ((u F) x) F, which takes N^2 steps and depends on every element. It gives the largest difference,
 * relative to the size of a typical sum. */
static double error_of(const float complex *result)
{
    double complex *u = calloc(3 * (size_t)n, sizeof *u), *roots = u + n, *mixed = roots + n;
    double worst = 0, typical = 2.0 / 3 * n * sqrt(n);
    for (int i = 0; i < n; i++) {
        u[i] = input(1, 0, i);
        roots[i] = cexp(-2 * acos(-1) * I * i / n);
    }
    for (int row = rank * part; row < (rank + 1) * part; row++) {
        double complex weight = dft(u, roots, row);
        for (int column = 0; column < n; column++)
            mixed[column] += weight * input(0, row, column);
    }
    MPI_Allreduce(MPI_IN_PLACE, mixed, 2 * n, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    for (int column = 0; column < part; column++) {
        double complex difference = dft(mixed, roots, rank * part + column);
        for (int row = 0; row < n; row++)
            difference -= u[row] * result[row * part + column];
        worst = fmax(worst, isnan(cabs(difference)) ? INFINITY : cabs(difference) / typical);
    }
    MPI_Allreduce(MPI_IN_PLACE, &worst, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    free(u);
    return worst;
}

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    n = argc > 1 ? atoi(argv[1]) : 256;
    if (n < 1 || n > 4096 || (n & (n - 1)) != 0 || n % (16 * ranks) != 0) {
        if (rank == 0)
            fprintf(stderr, "N must be a power of two up to 4096, and a multiple of %d\n", 16 * ranks);
        MPI_Finalize();
        return 2;
    }
    part = n / ranks;
    float complex *a = dsp_memory(sizeof *a * part * n), *b = dsp_memory(sizeof *b * part * n);
    for (int row = 0; row < part; row++)
        for (int column = 0; column < n; column++)
            a[row * n + column] = input(0, rank * part + row, column);

    fft_rows(b, a, n, part, 1);
    MPI_Alltoall(b, part * part, MPI_C_FLOAT_COMPLEX, a, part * part, MPI_C_FLOAT_COMPLEX,
                 MPI_COMM_WORLD);
    fft_rows(b, a, n, part, ranks);

    report_traffic(rank);
    double error = error_of(b);
    int is_right = error < 2e-6;
    if (rank == 0)
        printf("the %d x %d FFT is %s: its relative error is %.1e\n", n, n,
               is_right ? "right" : "wrong", error);
    MPI_Free_mem(a);
    MPI_Free_mem(b);
    MPI_Finalize();
    return !is_right;
}
