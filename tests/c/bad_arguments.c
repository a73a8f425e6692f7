/* Every kind of bad argument gets its class, and a message with the call and the value. Two ranks. */
#include "c_api.h"

static int data[4];

static void numbers(void)
{
    REFUSED(MPI_Send(data, 1, MPI_INT, 2, 0, WORLD), MPI_ERR_RANK,
            "MPI_Send: there is no rank 2: ranks run from 0 to 1");
    REFUSED(MPI_Send(data, 1, MPI_INT, MPI_ANY_SOURCE, 0, WORLD), MPI_ERR_RANK, "no rank -1");
    REFUSED(MPI_Send(data, 1, MPI_INT, 0, MPI_ANY_TAG, WORLD), MPI_ERR_TAG, "the tag is -2");
    REFUSED(MPI_Probe(0, -7, WORLD, MPI_STATUS_IGNORE), MPI_ERR_TAG, "MPI_Probe: the tag is -7");
    REFUSED(MPI_Send(data, -1, MPI_INT, 0, 0, WORLD), MPI_ERR_COUNT,
            "MPI_Send: count is -1, but must not be negative");
    REFUSED(MPI_Send_c(data, INT64_MAX, MPI_INT, 0, 0, WORLD), MPI_ERR_COUNT, "MPI_Send_c: ");
    REFUSED(MPI_Sendrecv(data, 1, MPI_INT, 0, 0, data + 1, -3, MPI_INT, 0, 0, WORLD, MPI_STATUS_IGNORE),
            MPI_ERR_COUNT, "recvcount is -3");
    REFUSED(MPI_Waitall(-1, NULL, MPI_STATUSES_IGNORE), MPI_ERR_COUNT, "count is -1");
    REFUSED(MPI_Bcast(data, 1, MPI_INT, 2, WORLD), MPI_ERR_ROOT, "MPI_Bcast: ");
}

static void pointers(void)
{
    REFUSED(MPI_Comm_size(WORLD, NULL), MPI_ERR_ARG, "MPI_Comm_size: size is a null pointer");
    REFUSED(MPI_Isend(data, 1, MPI_INT, 0, 0, WORLD, NULL), MPI_ERR_ARG, "request is a null pointer");
    REFUSED(MPI_Waitall(1, NULL, MPI_STATUSES_IGNORE), MPI_ERR_ARG, "requests is a null pointer");
    REFUSED(MPI_Comm_set_name(WORLD, NULL), MPI_ERR_ARG, "name is a null pointer");
    REFUSED(MPI_Send(NULL, 1, MPI_INT, 0, 0, WORLD), MPI_ERR_BUFFER, "the buffer is null");
    REFUSED(MPI_Send(MPI_IN_PLACE, 1, MPI_INT, 0, 0, WORLD), MPI_ERR_BUFFER, "buf is MPI_IN_PLACE");
    REFUSED(MPI_Bsend(data, 1, MPI_INT, 0, 0, WORLD), MPI_ERR_BUFFER, "no buffer is attached");
    REFUSED(MPI_Free_mem(data), MPI_ERR_BASE, "is not from MPI_Alloc_mem");
}

static void handles(void)
{
    MPI_Comm world = WORLD;
    MPI_Datatype type = MPI_INT;

    REFUSED(MPI_Barrier(MPI_COMM_NULL), MPI_ERR_COMM, "comm is MPI_COMM_NULL");
    REFUSED(MPI_Barrier((MPI_Comm)data), MPI_ERR_COMM, "never was a communicator");
    REFUSED(MPI_Barrier((MPI_Comm)MPI_INT), MPI_ERR_COMM, "comm is 0x209");
    REFUSED(MPI_Barrier(0), MPI_ERR_COMM, "comm is 0x0");
    REFUSED(MPI_Comm_free(&world), MPI_ERR_COMM, "comm is a predefined communicator");
    REFUSED(MPI_Type_free(&type), MPI_ERR_TYPE, "datatype is a predefined datatype");
    REFUSED(MPI_Comm_set_attr(WORLD, MPI_TAG_UB, data), MPI_ERR_KEYVAL, "keyval 501 is predefined");
    MPI_Type_contiguous(2, MPI_INT, &type);
    REFUSED(MPI_Send(data, 1, type, 0, 0, WORLD), MPI_ERR_TYPE, "MPI_Type_commit");
    MPI_Type_free(&type);
}

/* The new object takes the old one's place in its table. */
#define STALE(type, make, unmake, use, class)                                                      \
    do {                                                                                           \
        type object, old;                                                                          \
        make;                                                                                      \
        old = object;                                                                              \
        unmake;                                                                                    \
        make;                                                                                      \
        REFUSED(use, class, "has been freed");                                                     \
        unmake;                                                                                    \
    } while (0)

static void stale_handles(void)
{
    int n;

    STALE(MPI_Comm, MPI_Comm_dup(WORLD, &object), MPI_Comm_free(&object), MPI_Comm_size(old, &n),
          MPI_ERR_COMM);
    STALE(MPI_Group, MPI_Comm_group(WORLD, &object), MPI_Group_free(&object), MPI_Group_size(old, &n),
          MPI_ERR_GROUP);
    STALE(MPI_Datatype, MPI_Type_dup(MPI_INT, &object), MPI_Type_free(&object), MPI_Type_size(old, &n),
          MPI_ERR_TYPE);
    STALE(MPI_Info, MPI_Info_create(&object), MPI_Info_free(&object), MPI_Info_get_nkeys(old, &n),
          MPI_ERR_INFO);
    STALE(MPI_Request, MPI_Isend(data, 1, MPI_INT, MPI_PROC_NULL, 0, WORLD, &object),
          MPI_Wait(&object, MPI_STATUS_IGNORE), MPI_Wait(&old, MPI_STATUS_IGNORE), MPI_ERR_REQUEST);
    STALE(int, MPI_Comm_create_keyval(NULL, NULL, &object, NULL), MPI_Comm_free_keyval(&object),
          MPI_Comm_set_attr(WORLD, old, data), MPI_ERR_KEYVAL);
}

static void truncation(int rank)
{
    int sent[3] = {1, 2, 3};
    MPI_Request requests[2];
    MPI_Status statuses[2];

    if (rank == 1) {
        for (int tag = 0; tag < 3; tag++)
            MPI_Send(sent, 3, MPI_INT, 0, tag, WORLD);
        return;
    }
    REFUSED(MPI_Recv(data, 2, MPI_INT, 1, 0, WORLD, statuses), MPI_ERR_TRUNCATE, "12 bytes");
    EXPECT(statuses[0].MPI_SOURCE == 1 && data[1] == 2 && data[2] == 0);

    MPI_Irecv(data, 3, MPI_INT, 1, 1, WORLD, &requests[0]);
    MPI_Irecv(data + 3, 1, MPI_INT, 1, 2, WORLD, &requests[1]);
    REFUSED(MPI_Waitall(2, requests, statuses), MPI_ERR_IN_STATUS, "status 1 has MPI_ERR_TRUNCATE");
    EXPECT(statuses[0].MPI_ERROR == MPI_SUCCESS && statuses[1].MPI_ERROR == MPI_ERR_TRUNCATE);
    EXPECT(requests[0] == MPI_REQUEST_NULL && requests[1] == MPI_REQUEST_NULL);
}

int main(void)
{
    init();
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    numbers();
    pointers();
    handles();
    stale_handles();
    truncation(rank);
    REFUSED(MPI_Init(NULL, NULL), MPI_ERR_OTHER, "only once");
    return MPI_Finalize();
}
