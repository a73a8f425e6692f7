/* An error reaches the handler of the object that it belongs to, which may call MPI. One rank. */
#include "c_api.h"

static MPI_Comm blamed_comm;
static MPI_Session blamed_session;
static int reported;

#define BLAMED(call, blamed, object, class)                                                        \
    (reported = 0, EXPECT((call) == (class) && reported == (class) && (blamed) == (object)))

static void on_comm(MPI_Comm *comm, int *code, ...)
{
    MPI_Errhandler own;

    MPI_Comm_get_errhandler(*comm, &own);
    MPI_Comm_set_errhandler(*comm, own);
    MPI_Errhandler_free(&own);
    blamed_comm = *comm;
    reported = *code;
}

static void on_session(MPI_Session *session, int *code, ...)
{
    blamed_session = *session;
    reported = *code;
}

static void communicators(void)
{
    MPI_Errhandler handler;
    MPI_Comm child;
    MPI_Request request;
    MPI_Message message;
    int data[2] = {0};

    MPI_Comm_create_errhandler(on_comm, &handler);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, handler);
    MPI_Comm_split(MPI_COMM_WORLD, 0, 0, &child);

    BLAMED(MPI_Type_size(MPI_DATATYPE_NULL, data), blamed_comm, MPI_COMM_WORLD, MPI_ERR_TYPE);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, handler);
    MPI_Errhandler_free(&handler);
    BLAMED(MPI_Type_size(MPI_DATATYPE_NULL, data), blamed_comm, MPI_COMM_SELF, MPI_ERR_TYPE);
    BLAMED(MPI_Comm_size(MPI_COMM_NULL, data), blamed_comm, MPI_COMM_SELF, MPI_ERR_COMM);
    BLAMED(MPI_Send(data, 1, MPI_INT, 1, 0, child), blamed_comm, child, MPI_ERR_RANK);

    MPI_Irecv(data, 0, MPI_INT, 0, 0, child, &request);
    MPI_Send(data + 1, 1, MPI_INT, 0, 0, child);
    BLAMED(MPI_Wait(&request, MPI_STATUS_IGNORE), blamed_comm, child, MPI_ERR_TRUNCATE);

    MPI_Isend(data + 1, 1, MPI_INT, 0, 0, child, &request);
    MPI_Mprobe(0, 0, child, &message, MPI_STATUS_IGNORE);
    BLAMED(MPI_Mrecv(data, 0, MPI_INT, &message, MPI_STATUS_IGNORE), blamed_comm, child, MPI_ERR_TRUNCATE);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Comm_free(&child);
}

static void sessions(void)
{
    MPI_Errhandler handler;
    MPI_Session session;
    MPI_Group group, part;
    int outsider = 1;

    MPI_Session_create_errhandler(on_session, &handler);
    MPI_Session_init(MPI_INFO_NULL, handler, &session);
    MPI_Errhandler_free(&handler);
    BLAMED(MPI_Group_from_session_pset(session, "mpi://MARS", &group), blamed_session, session, MPI_ERR_ARG);
    MPI_Group_from_session_pset(session, "mpi://SELF", &group);
    BLAMED(MPI_Group_incl(group, 1, &outsider, &part), blamed_session, session, MPI_ERR_RANK);
    MPI_Group_free(&group);
    MPI_Session_finalize(&session);
}

int main(void)
{
    sessions();
    MPI_Init(NULL, NULL);
    communicators();
    MPI_Finalize();
    sessions();
    return 0;
}
