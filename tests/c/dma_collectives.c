/* Collectives on buffers from MPI_Alloc_mem, with their results checked. For each call it prints the
 * bytes that all ranks moved by DMA, and those that they copied into fragments.
 * Usage: dma_collectives BYTES CALL... */
#include "c_api.h"

static int *in, *out, words, each;

static int operand(int of, int at)
{
    return at % 9973 * (of + 1);
}

static int sum(int at)
{
    return at % 9973 * (size * (size + 1) / 2);
}

static void bcast(void)
{
    MPI_Bcast(in, words, MPI_INT, 1, WORLD);
    for (int at = 0; at < words; at++)
        EXPECT(in[at] == operand(1, at));
}

static void allgather(void)
{
    MPI_Allgather(in, each, MPI_INT, out, each, MPI_INT, WORLD);
    for (int at = 0; at < words; at++)
        EXPECT(out[at] == operand(at / each, at % each));
}

static void check_alltoall(const int *result)
{
    for (int at = 0; at < words; at++)
        EXPECT(result[at] == operand(at / each, rank * each + at % each));
}

static void alltoall(void)
{
    MPI_Alltoall(in, each, MPI_INT, out, each, MPI_INT, WORLD);
    check_alltoall(out);
}

static void ialltoall_in_place(void)
{
    MPI_Request request;

    MPI_Ialltoall(MPI_IN_PLACE, 0, MPI_INT, in, each, MPI_INT, WORLD, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    check_alltoall(in);
}

static void gather(void)
{
    MPI_Gather(in, each, MPI_INT, out, each, MPI_INT, 0, WORLD);
    for (int at = 0; at < words; at++)
        EXPECT(out[at] == (rank ? -1 : operand(at / each, at % each)));
}

static void scatter(void)
{
    MPI_Scatter(in, each, MPI_INT, out, each, MPI_INT, 0, WORLD);
    for (int at = 0; at < each; at++)
        EXPECT(out[at] == operand(0, rank * each + at));
}

static void allreduce(void)
{
    MPI_Allreduce(in, out, words, MPI_INT, MPI_SUM, WORLD);
    for (int at = 0; at < words; at++)
        EXPECT(out[at] == sum(at));
}

static void reduce_scatter(void)
{
    MPI_Reduce_scatter_block(in, out, each, MPI_INT, MPI_SUM, WORLD);
    for (int at = 0; at < each; at++)
        EXPECT(out[at] == sum(rank * each + at));
}

/* The sum of one of the transports' counters, since it was first read. */
static unsigned long long counted(const char *counter)
{
    static const char *const btls[] = {"self", "sm", "hlink", "srio", "hlink_srio", "tcp"};
    static MPI_T_pvar_session session;
    static MPI_T_pvar_handle handles[2][6];
    MPI_T_pvar_handle *row = handles[!strcmp(counter, "direct")];
    unsigned long long total = 0, value;
    char name[64];
    int index, count;

    if (!session)
        MPI_T_pvar_session_create(&session);
    for (int btl = 0; btl < 6; btl++) {
        if (!row[btl]) {
            snprintf(name, sizeof name, "btl_%s_bytes_%s", btls[btl], counter);
            OK(MPI_T_pvar_get_index(name, MPI_T_PVAR_CLASS_COUNTER, &index));
            MPI_T_pvar_handle_alloc(session, index, NULL, &row[btl], &count);
            MPI_T_pvar_start(session, row[btl]);
        }
        MPI_T_pvar_read(session, row[btl], &value);
        total += value;
    }
    return total;
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE(bcast),   CASE(allgather), CASE(alltoall),       CASE(ialltoall_in_place), CASE(gather),
        CASE(scatter), CASE(allreduce), CASE(reduce_scatter), {0},
    };
    int provided;

    MPI_T_init_thread(MPI_THREAD_SINGLE, &provided);
    init();
    each = atoi(argv[1]) / (int)sizeof(int) / size;
    words = each * size;
    MPI_Alloc_mem((MPI_Aint)words * (MPI_Aint)sizeof(int), MPI_INFO_NULL, &in);
    MPI_Alloc_mem((MPI_Aint)words * (MPI_Aint)sizeof(int), MPI_INFO_NULL, &out);
    for (int call = 2; call < argc; call++) {
        unsigned long long bytes[] = {counted("direct"), counted("sent")}, all[2];

        for (int at = 0; at < words; at++) {
            in[at] = operand(rank, at);
            out[at] = -1;
        }
        find_case(cases, argv[call])->run();
        bytes[0] = counted("direct") - bytes[0];
        bytes[1] = counted("sent") - bytes[1];
        MPI_Reduce(bytes, all, 2, MPI_UNSIGNED_LONG_LONG, MPI_SUM, 0, WORLD);
        if (rank == 0)
            printf("%s %llu %llu\n", argv[call], all[0], all[1]);
    }
    MPI_Free_mem(in);
    MPI_Free_mem(out);
    MPI_T_finalize();
    return MPI_Finalize();
}
