/* A rank that uses sessions finalises when its process exits. The exit of a forked child must not
 * do that. */
#include <sys/wait.h>
#include <unistd.h>

#include "checked_message.h"

enum { BYTES = 1 << 20 };

static void exchange_in_a_session(void)
{
    MPI_Session session;
    MPI_Group group;
    MPI_Comm comm;
    int rank;
    MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
    MPI_Group_from_session_pset(session, "mpi://WORLD", &group);
    MPI_Comm_create_from_group(group, "pair", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm);
    MPI_Comm_rank(comm, &rank);
    unsigned char *buffer = new_buffer(BYTES);
    fill(buffer, BYTES, rank);
    MPI_Sendrecv_replace(buffer, BYTES, MPI_BYTE, 1 - rank, 0, 1 - rank, 0, comm, MPI_STATUS_IGNORE);
    require(buffer[BYTES - 1] == byte_at(BYTES - 1, 1 - rank), "it has the wrong bytes", rank);
    MPI_Comm_free(&comm);
    MPI_Group_free(&group);
    MPI_Session_finalize(&session);
}

int main(void)
{
    int status;
    exchange_in_a_session();
    pid_t child = fork();
    if (child == 0)
        exit(0);
    if (waitpid(child, &status, 0) != child || status != 0)
        return 1;
    exchange_in_a_session();
    return 0;
}
