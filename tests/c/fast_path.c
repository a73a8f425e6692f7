/* The fast path for short messages must behave exactly as the general path does. Two ranks. */
#include "c_api.h"

static int other;

/* Every length round the limits of a cell, into a longer buffer whose rest must stay untouched. */
static void lengths(void)
{
    for (int len = 0; len <= 100; len++) {
        unsigned char out[128], in[128], expected[128];
        MPI_Status status;
        memset(in, 0xEE, sizeof in);
        memset(expected, 0xEE, sizeof expected);
        for (int i = 0; i < len; i++)
            out[i + 1] = expected[i + 3] = (unsigned char)(len + i);
        MPI_Send(out + 1, len, MPI_BYTE, other, len, WORLD);
        MPI_Recv(in + 3, len + len % 2 * 20, MPI_BYTE, other, len, WORLD, &status);
        EXPECT(count_of(&status, MPI_BYTE) == len && status.MPI_SOURCE == other && status.MPI_TAG == len);
        EXPECT(!memcmp(in, expected, sizeof in));
    }
}

/* A blocking receive must not take the message of an earlier posted receive, nor overtake an
 * unexpected message. */
static void order(void)
{
    int got[3];
    MPI_Request earlier;
    MPI_Irecv(&got[0], 1, MPI_INT, MPI_ANY_SOURCE, 1, WORLD, &earlier);
    for (int value = 0; value < 2; value++)
        MPI_Send(&value, 1, MPI_INT, other, 1, WORLD);
    MPI_Recv(&got[1], 1, MPI_INT, other, 1, WORLD, MPI_STATUS_IGNORE);
    MPI_Wait(&earlier, MPI_STATUS_IGNORE);
    EXPECT(got[0] == 0 && got[1] == 1);

    MPI_Send(&(int){0}, 1, MPI_INT, other, 2, WORLD);
    MPI_Probe(other, 2, WORLD, MPI_STATUS_IGNORE);
    MPI_Barrier(WORLD);
    MPI_Send(&(int){1}, 1, MPI_INT, other, 2, WORLD);
    for (int value = 0; value < 2; value++) {
        MPI_Recv(&got[2], 1, MPI_INT, other, 2, WORLD, MPI_STATUS_IGNORE);
        EXPECT(got[2] == value);
    }
}

/* A send that was complete when it started has a request like any other. */
static void complete_sends(void)
{
    MPI_Request sends[5];
    MPI_Status status;
    int flag, index;
    for (int i = 0; i < 5; i++) {
        MPI_Isend(&rank, 1, MPI_INT, other, 3, WORLD, &sends[i]);
        EXPECT(sends[i] != MPI_REQUEST_NULL);
    }
    MPI_Request_get_status(sends[0], &flag, &status);
    EXPECT(flag && sends[0] != MPI_REQUEST_NULL);
    MPI_Cancel(&sends[0]);
    MPI_Wait(&sends[0], &status);
    MPI_Test_cancelled(&status, &flag);
    EXPECT(!flag);
    MPI_Request_free(&sends[1]);
    MPI_Waitany(5, sends, &index, &status);
    EXPECT(index == 2);
    MPI_Test(&sends[3], &flag, &status);
    MPI_Waitall(1, &sends[4], &status);
    for (int i = 0; i < 5; i++) {
        EXPECT(sends[i] == MPI_REQUEST_NULL);
        MPI_Recv(&index, 1, MPI_INT, other, 3, WORLD, &status);
    }
}

/* When one request of several fails, the status of each other says that it did not. */
static void errors_in_status(void)
{
    int out[2] = {0}, in[2];
    MPI_Request receives[2];
    MPI_Status statuses[2] = {{.MPI_ERROR = -1}, {.MPI_ERROR = -1}};
    for (int i = 0; i < 2; i++)
        MPI_Irecv(&in[i], 1, MPI_INT, other, 4, WORLD, &receives[i]);
    for (int i = 0; i < 2; i++)
        MPI_Send(out, i + 1, MPI_INT, other, 4, WORLD);
    MPI_Barrier(WORLD);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    EXPECT(MPI_Waitall(2, receives, statuses) == MPI_ERR_IN_STATUS);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL);
    EXPECT(statuses[0].MPI_ERROR == MPI_SUCCESS && statuses[1].MPI_ERROR == MPI_ERR_TRUNCATE);
}

/* A cached schedule is reused only for an identical call. */
static void repeated_reductions(void)
{
    int in[2] = {rank + 2, 1}, out[2][2] = {{0}};
    for (int round = 0; round < 2; round++, in[0]++) {
        MPI_Allreduce(in, out[0], 1, MPI_INT, MPI_SUM, WORLD);
        EXPECT(out[0][0] == 5 + 2 * round && out[0][1] == 0);
    }
    MPI_Allreduce(in, out[0], 1, MPI_INT, MPI_PROD, WORLD);
    MPI_Allreduce(in, out[1], 1, MPI_INT, MPI_PROD, WORLD);
    EXPECT(out[0][0] == 20 && out[1][0] == 20);
    MPI_Allreduce(MPI_IN_PLACE, out[1], 1, MPI_INT, MPI_PROD, WORLD);
    EXPECT(out[1][0] == 400);
    MPI_Allreduce(in, out[1], 2, MPI_INT, MPI_PROD, WORLD);
    EXPECT(out[1][0] == 20 && out[1][1] == 1);
}

/* A test of many requests looks at each only once, and still finds a message that has just come. */
static void tests_of_many(void)
{
    enum { MANY = 20 };
    int in[MANY], indices[MANY], index, count, flag;
    MPI_Request receives[MANY];
    MPI_Status statuses[MANY];
    for (int tag = 0; tag < MANY; tag++)
        MPI_Irecv(&in[tag], 1, MPI_INT, 0, tag, MPI_COMM_SELF, &receives[tag]);
    MPI_Testany(MANY, receives, &index, &flag, statuses);
    EXPECT(!flag && index == MPI_UNDEFINED);
    for (int tag = MANY - 1; tag >= 2; tag--) {
        MPI_Send(&tag, 1, MPI_INT, 0, tag, MPI_COMM_SELF);
        MPI_Testany(MANY, receives, &index, &flag, statuses);
        EXPECT(flag && index == tag && in[tag] == tag);
    }
    MPI_Send(&rank, 1, MPI_INT, 0, 1, MPI_COMM_SELF);
    MPI_Testsome(MANY, receives, &count, indices, statuses);
    EXPECT(count == 1 && indices[0] == 1);
    MPI_Send(&rank, 1, MPI_INT, 0, 0, MPI_COMM_SELF);
    MPI_Testall(MANY, receives, &flag, statuses);
    EXPECT(flag && in[0] == rank);
}

/* Accumulations of a predefined type exclude each other, and those of a derived type too. */
static void accumulations(void)
{
    enum { TIMES = 2000 };
    long *words, old = -1, got[3] = {0, 0, -1}, ones[2] = {1, 1};
    MPI_Datatype both;
    MPI_Win window;
    MPI_Type_contiguous(2, MPI_LONG, &both);
    MPI_Type_commit(&both);
    MPI_Win_allocate(2 * sizeof *words, sizeof *words, MPI_INFO_NULL, WORLD, &words, &window);
    MPI_Win_set_errhandler(window, MPI_ERRORS_RETURN);
    words[0] = words[1] = 0;
    EXPECT(MPI_Accumulate(ones, 2, MPI_LONG, 0, 0, 2, MPI_LONG, MPI_SUM, window) != MPI_SUCCESS);
    MPI_Barrier(WORLD);
    MPI_Win_lock_all(0, window);
    for (int i = 0; i < TIMES; i++) {
        long before = old;
        OK(MPI_Accumulate(ones, 2, MPI_LONG, 0, 0, 2, MPI_LONG, MPI_SUM, window));
        OK(MPI_Accumulate(ones, 1, both, 0, 0, 1, both, MPI_SUM, window));
        OK(MPI_Fetch_and_op(ones, &old, MPI_LONG, 0, 1, MPI_SUM, window));
        MPI_Win_flush(0, window);
        EXPECT(old >= before + 3);
    }
    REFUSED(MPI_Fetch_and_op(ones, &old, MPI_LONG, 0, 2, MPI_SUM, window), MPI_ERR_RMA_RANGE, "inside");
    REFUSED(MPI_Get(got, 2, MPI_LONG, 0, 1, 2, MPI_LONG, window), MPI_ERR_RMA_RANGE, "inside");
    REFUSED(MPI_Accumulate(ones, 1, MPI_FLOAT, 0, 0, 1, MPI_FLOAT, MPI_BXOR, window), MPI_ERR_OP, "MPI_FLOAT");
    MPI_Barrier(WORLD);
    OK(MPI_Get(got, 2, MPI_LONG, 0, 0, 2, MPI_LONG, window));
    MPI_Win_unlock_all(window);
    EXPECT(got[0] == 4 * TIMES && got[1] == 6 * TIMES && got[2] == -1);
    MPI_Win_free(&window);
    MPI_Type_free(&both);
}

int main(void)
{
    init();
    other = 1 - rank;
    for (int round = 0; round < 20; round++) {
        lengths();
        order();
        complete_sends();
        errors_in_status();
        repeated_reductions();
    }
    tests_of_many();
    accumulations();
    return MPI_Finalize();
}
