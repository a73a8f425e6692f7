/* Runs HPC Challenge's latency and bandwidth test alone, and prints its ping-pong times. */
#include <hpcc.h>

int main(int argc, char **argv)
{
    static HPCC_Params params = {.outFname = "/dev/null"};
    int rank;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    main_bench_lat_bw(&params);
    /* Its units are microseconds, and GB/s for messages of 2 MB. */
    if (rank == 0)
        printf("hpcc-8B %.4f\nhpcc-2MB %.4f\n", params.AvgPingPongLatency,
               2000 / params.AvgPingPongBandwidth);
    return MPI_Finalize();
}
