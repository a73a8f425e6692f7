/* Messages in which each byte depends on its offset and on a key, so that a misplaced byte shows. */
#include <stdint.h>

#include "c_api.h"

#define GUARD 0xA5

static void require(int holds, const char *what, unsigned key)
{
    if (!holds) {
        fprintf(stderr, "message %u: %s\n", key, what);
        MPI_Abort(MPI_COMM_WORLD, 3);
    }
}

/* Room for a message, and a guard byte behind it. */
static inline unsigned char *new_buffer(int bytes)
{
    unsigned char *buffer = malloc((size_t)bytes + 1);
    require(buffer != NULL, "out of memory", 0);
    return buffer;
}

static unsigned char byte_at(int place, unsigned key)
{
    return (unsigned char)((((uint32_t)place + key * 7919u) * 2654435761u) >> 24);
}

static void fill(unsigned char *buffer, int bytes, unsigned key)
{
    for (int place = 0; place < bytes; place++)
        buffer[place] = byte_at(place, key);
}

static inline void receive_checked(unsigned char *buffer, int bytes, int from, unsigned key)
{
    MPI_Status status;
    int wrong = 0;
    buffer[bytes] = GUARD;
    MPI_Recv(buffer, bytes, MPI_BYTE, from, 0, MPI_COMM_WORLD, &status);
    require(count_of(&status, MPI_BYTE) == bytes, "it has the wrong length", key);
    for (int place = 0; place < bytes; place++)
        wrong |= buffer[place] ^ byte_at(place, key);
    require(!wrong && buffer[bytes] == GUARD, "it has the wrong bytes", key);
}
