/* Programs for links that drop. Usage: outage CASE, with the cases in main(). */
#include "c_api.h"
#include "waiting.h"

enum { WORDS = 1 << 18, ROUNDS = 3 };

static int *dma_buffer(int value)
{
    int *words;
    MPI_Alloc_mem(WORDS * sizeof(int), MPI_INFO_NULL, &words);
    for (int i = 0; i < WORDS; i++)
        words[i] = value;
    return words;
}

static void expect_all(const int *words, int value)
{
    for (int i = 0; i < WORDS; i++)
        EXPECT(words[i] == value);
}

/* Rank 0 sends to rank 1, or puts. It computes for a while once each transfer has begun. */
static void transfers(int is_put)
{
    int *words = dma_buffer(0), done;
    MPI_Win window;

    MPI_Win_create(words, is_put * WORDS * sizeof(int), 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    for (int round = 1; round <= ROUNDS; round++) {
        MPI_Request request = MPI_REQUEST_NULL;
        MPI_Win_fence(0, window);
        if (rank == 0) {
            for (int i = 0; i < WORDS; i++)
                words[i] = round;
            if (is_put)
                MPI_Put(words, WORDS, MPI_INT, 1, 0, WORDS, MPI_INT, window);
            else
                MPI_Isend(words, WORDS, MPI_INT, 1, 0, MPI_COMM_WORLD, &request);
            for (int naps = 0; naps < 50; naps++) {
                if (naps == 10)
                    MPI_Test(&request, &done, MPI_STATUS_IGNORE);
                usleep(1000);
            }
        } else if (!is_put) {
            MPI_Irecv(words, WORDS, MPI_INT, 0, 0, MPI_COMM_WORLD, &request);
        }
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        MPI_Win_fence(0, window);
        expect_all(words, round);
    }
    MPI_Win_free(&window);
}

/* Rank 0's last call before MPI_Finalize is a send that returns at once. */
static void last_send(void)
{
    char bytes[12000];

    memset(bytes, rank == 0, sizeof bytes);
    if (rank == 0)
        MPI_Send(bytes, sizeof bytes, MPI_BYTE, 1, 0, MPI_COMM_WORLD);
    else
        MPI_Recv(bytes, sizeof bytes, MPI_BYTE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    EXPECT(!memchr(bytes, 0, sizeof bytes));
}

/* Rank 0 declares rank 1 lost while a receive buffer is exposed to it for RDMA, and rank 1 is
 * computing. The link then comes back, and nothing may land. Rank 2 has another link, which goes on
 * working. */
static void given_up(void)
{
    static char filler[12000];
    int *words = dma_buffer(rank), done;
    MPI_Request request, unused;

    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    if (rank == 0) {
        await_file("sent");
        MPI_Irecv(words, WORDS, MPI_INT, 1, 0, MPI_COMM_WORLD, &request);
        MPI_Recv(NULL, 0, MPI_INT, 1, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        /* These bytes cut the link. */
        MPI_Isend(filler, sizeof filler, MPI_BYTE, 1, 2, MPI_COMM_WORLD, &unused);
        EXPECT(MPI_Wait(&request, MPI_STATUS_IGNORE) != MPI_SUCCESS);
        for (int i = 0; i < WORDS; i++)
            words[i] = -1;
        touch("failed");
        while (access("told", F_OK)) {
            MPI_Iprobe(2, 9, MPI_COMM_WORLD, &done, MPI_STATUS_IGNORE);
            usleep(1000);
        }
        expect_all(words, -1);
        EXPECT(MPI_Recv(words, WORDS, MPI_INT, 2, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE) == MPI_SUCCESS);
        expect_all(words, 2);
    } else if (rank == 1) {
        MPI_Isend(words, WORDS, MPI_INT, 0, 0, MPI_COMM_WORLD, &request);
        MPI_Send(NULL, 0, MPI_INT, 0, 1, MPI_COMM_WORLD);
        touch("sent");
        await_file("failed");
        sleep(3);
        EXPECT(MPI_Wait(&request, MPI_STATUS_IGNORE) != MPI_SUCCESS);
        touch("told");
    } else {
        EXPECT(MPI_Send(words, WORDS, MPI_INT, 0, 0, MPI_COMM_WORLD) == MPI_SUCCESS);
    }
}

int main(int argc, char **argv)
{
    init();
    EXPECT(argc > 1);
    if (!strcmp(argv[1], "last_send"))
        last_send();
    else if (!strcmp(argv[1], "given_up"))
        given_up();
    else
        transfers(!strcmp(argv[1], "put"));
    MPI_Finalize();
    if (rank == 0)
        puts("checked");
    return 0;
}
