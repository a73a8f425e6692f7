/* Counts the threads of all ranks. It is C and C++; as C++ it uses the standard library too. */
#include <mpi.h>
#include <stdio.h>

#ifdef __cplusplus
#include <future>
#include <random>
#include <stdexcept>

static int one(void)
{
    std::promise<int> never;
    never.get_future().wait_for(std::chrono::milliseconds(1));
    try {
        throw std::runtime_error(std::to_string(std::random_device()() % 1 + 1));
    } catch (const std::exception &error) {
        return std::stoi(error.what());
    }
}
#else
static int one(void) { return 1; }
#endif

int main(void)
{
    int threads = 0, provided;
    MPI_Init_thread(NULL, NULL, MPI_THREAD_FUNNELED, &provided);
#ifdef _OPENMP
#pragma omp parallel num_threads(3) reduction(+ : threads)
#endif
    threads += one();
    MPI_Allreduce(MPI_IN_PLACE, &threads, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    printf("%d threads\n", threads);
    return MPI_Finalize();
}
