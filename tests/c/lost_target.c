/* Rank 1 locks rank 0 and puts until the link between them fails. Rank 2 then gets that lock.
 * Usage: lost_target allocated|created */
#include "c_api.h"

enum { WORDS = 20000 };

int main(int argc, char **argv)
{
    static int own[WORDS], data[WORDS];
    int *words = own, code;
    MPI_Win window;

    init();
    EXPECT(argc > 1);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    if (!strcmp(argv[1], "allocated"))
        MPI_Win_allocate(sizeof own, sizeof(int), MPI_INFO_NULL, MPI_COMM_WORLD, &words, &window);
    else
        MPI_Win_create(own, sizeof own, sizeof(int), MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    MPI_Win_set_errhandler(window, MPI_ERRORS_RETURN);
    for (int i = 0; i < WORDS; i++)
        data[i] = rank;

    if (rank == 1) {
        EXPECT(!MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, window));
        MPI_Ssend(NULL, 0, MPI_INT, 2, 0, MPI_COMM_WORLD);
        while (!(code = MPI_Put(data, WORDS, MPI_INT, 0, 0, WORDS, MPI_INT, window)))
            if ((code = MPI_Win_flush(0, window)))
                break;
        REFUSED(code, MPI_ERR_OTHER, "rank 0");
        REFUSED(MPI_Win_unlock(0, window), MPI_ERR_OTHER, "rank 0");
    } else if (rank == 2) {
        MPI_Recv(NULL, 0, MPI_INT, 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        EXPECT(!MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, window));
        EXPECT(!MPI_Put(data, WORDS, MPI_INT, 0, 0, WORDS, MPI_INT, window));
        EXPECT(!MPI_Win_unlock(0, window));
        MPI_Send(NULL, 0, MPI_INT, 0, 0, MPI_COMM_WORLD);
    } else {
        EXPECT(!MPI_Recv(NULL, 0, MPI_INT, 2, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE));
        EXPECT(!MPI_Win_lock_all(0, window));
        for (int i = 0; i < WORDS; i++)
            EXPECT(words[i] == 2);
        EXPECT(!MPI_Win_unlock_all(window));
    }
    EXPECT(MPI_Win_free(&window) != MPI_SUCCESS);
    EXPECT(MPI_Win_free(&window) == MPI_SUCCESS);
    if (rank == 0)
        puts("checked");
    MPI_Finalize();
    return 0;
}
