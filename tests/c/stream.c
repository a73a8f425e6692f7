/* stream COUNT BYTES [GATE]: the first rank sends the last COUNT checked messages of BYTES. With
 * GATE, it first says "waiting" and waits for that file to appear. */
#include "checked_message.h"
#include "waiting.h"

int main(int argc, char **argv)
{
    int count = atoi(argv[1]), bytes = atoi(argv[2]);
    init();
    unsigned char *buffer = new_buffer(bytes);

    if (rank == 0) {
        if (argc > 3) {
            puts("waiting");
            await_file(argv[3]);
        }
        for (int message = 0; message < count; message++) {
            fill(buffer, bytes, (unsigned)message);
            MPI_Send(buffer, bytes, MPI_BYTE, size - 1, 0, MPI_COMM_WORLD);
        }
    } else if (rank == size - 1) {
        for (int message = 0; message < count; message++)
            receive_checked(buffer, bytes, 0, (unsigned)message);
        printf("received %d\n", count);
    }
    return MPI_Finalize();
}
