/* MPI_T, on 2 ranks of one node, with OMPI_MCA_btl_fabric_eager_limit=4k. */
#include "c_api.h"

static MPI_T_pvar_session session;

static MPI_T_cvar_handle cvar(const char *name)
{
    MPI_T_cvar_handle handle;
    int index, count;
    OK(MPI_T_cvar_get_index(name, &index));
    OK(MPI_T_cvar_handle_alloc(index, NULL, &handle, &count));
    return handle;
}

static MPI_T_pvar_handle pvar(const char *name, int class)
{
    MPI_T_pvar_handle handle;
    int index, count;
    OK(MPI_T_pvar_get_index(name, class, &index));
    OK(MPI_T_pvar_handle_alloc(session, index, NULL, &handle, &count));
    return handle;
}

static unsigned long long value(MPI_T_pvar_handle handle)
{
    unsigned long long number;
    OK(MPI_T_pvar_read(session, handle, &number));
    return number;
}

static void set_parameters(void)
{
    unsigned long long size;
    char text[256];

    OK(MPI_T_cvar_read(cvar("btl_fabric_eager_limit"), &size));
    EXPECT(size == 4096);
    REFUSED(MPI_T_cvar_write(cvar("btl"), "pigeon"), MPI_T_ERR_INVALID, "\"pigeon\" is none of");
    EXPECT(MPI_T_cvar_write(cvar("routed_radix"), &(unsigned){2}) == MPI_T_ERR_CVAR_SET_NEVER);
    OK(MPI_T_cvar_write(cvar("btl"), "self,tcp"));
    OK(MPI_T_cvar_read(cvar("btl"), text));
    EXPECT(!strcmp(text, "self,tcp"));
}

static void watch_queues(int other)
{
    MPI_T_pvar_handle posted = pvar("pml_posted_receives", MPI_T_PVAR_CLASS_LEVEL);
    MPI_T_pvar_handle unexpected = pvar("pml_unexpected_messages", MPI_T_PVAR_CLASS_LEVEL);
    MPI_Request never;

    MPI_Irecv(NULL, 0, MPI_INT, other, 99, MPI_COMM_WORLD, &never);
    for (int tag = 0; tag < 4; tag++)
        MPI_Send(NULL, 0, MPI_INT, other, tag, MPI_COMM_WORLD);
    for (int tag = 3; tag >= 0; tag--) {
        MPI_Recv(NULL, 0, MPI_INT, other, tag, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        EXPECT(value(unexpected) == (unsigned)tag && value(posted) == 1);
    }
    MPI_Cancel(&never);
    MPI_Wait(&never, MPI_STATUS_IGNORE);
    EXPECT(value(posted) == 0);
    EXPECT(MPI_T_pvar_stop(session, posted) == MPI_T_ERR_PVAR_NO_STARTSTOP);
    EXPECT(MPI_T_pvar_reset(session, posted) == MPI_T_ERR_PVAR_NO_WRITE);
}

static void swap(int other, int bytes)
{
    static char buffer[1000];
    MPI_Sendrecv_replace(buffer, bytes, MPI_BYTE, other, 7, other, 7, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

int main(void)
{
    enum { HEADER = 16 };
    MPI_T_pvar_handle tcp, sm;
    unsigned long long before;
    int provided, count;

    EXPECT(MPI_T_cvar_get_num(&count) == MPI_T_ERR_NOT_INITIALIZED);
    OK(MPI_T_init_thread(MPI_THREAD_SINGLE, &provided));
    set_parameters();
    OK(MPI_T_pvar_session_create(&session));
    tcp = pvar("btl_tcp_bytes_sent", MPI_T_PVAR_CLASS_COUNTER);
    sm = pvar("btl_sm_bytes_sent", MPI_T_PVAR_CLASS_COUNTER);
    OK(MPI_T_pvar_start(session, MPI_T_PVAR_ALL_HANDLES));

    init();
    EXPECT(MPI_T_cvar_write(cvar("btl"), "self") == MPI_T_ERR_CVAR_SET_NEVER);
    swap(1 - rank, 1000);
    OK(MPI_T_pvar_readreset(session, tcp, &before));
    /* The first message may have to wait for its connection, and then has a longer header. */
    EXPECT(before >= 1000 + HEADER && before < 1100 && value(sm) == 0);
    swap(1 - rank, 10);
    OK(MPI_T_pvar_stop(session, tcp));
    watch_queues(1 - rank);
    MPI_Finalize();

    EXPECT(value(tcp) == 10 + HEADER);
    OK(MPI_T_pvar_session_free(&session));
    EXPECT(MPI_T_pvar_read(session, tcp, &before) == MPI_T_ERR_INVALID_SESSION);
    OK(MPI_T_finalize());
    EXPECT(MPI_T_finalize() == MPI_T_ERR_NOT_INITIALIZED);
    return 0;
}
