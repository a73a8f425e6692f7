/* long_messages [RANK]: two ranks pass long messages, and print how many MiB the kernel copied for
 * them. RANK is refused cross-memory attach, as in many containers. */
#include "checked_message.h"

#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { MIB = 1 << 20, LONGEST = 9 * MIB + 3 };

static void refuse_attach(void)
{
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_readv, 1, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_writev, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog filter = {sizeof rules / sizeof *rules, rules};
    require(!prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) && !prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter),
            "cannot filter calls", 0);
}

int main(int argc, char **argv)
{
    static const int lengths[] = {MIB - 1, MIB, 2 * MIB + 1, LONGEST};
    unsigned char *out = new_buffer(LONGEST), *in = new_buffer(LONGEST);
    unsigned long long direct;
    int provided, index, count;
    MPI_T_pvar_session session;
    MPI_T_pvar_handle counter;
    MPI_Request request;

    MPI_T_init_thread(MPI_THREAD_SINGLE, &provided);
    init();
    MPI_T_pvar_session_create(&session);
    MPI_T_pvar_get_index("btl_sm_bytes_direct", MPI_T_PVAR_CLASS_COUNTER, &index);
    MPI_T_pvar_handle_alloc(session, index, NULL, &counter, &count);
    MPI_T_pvar_start(session, counter);
    /* Yama would otherwise keep the children of the launcher apart. */
    prctl(PR_SET_PTRACER, getppid(), 0, 0, 0);
    if (argc > 1 && atoi(argv[1]) == rank)
        refuse_attach();
    MPI_Barrier(MPI_COMM_WORLD);

    /* One way, so that the receiver is free to help, and then both ways at once. */
    for (unsigned key = 0; key < 8; key++) {
        int bytes = lengths[key % 4], sends = key >= 4 || rank == 0;
        fill(out, bytes, key + 8 * (unsigned)rank);
        MPI_Isend(out, bytes, MPI_BYTE, sends ? 1 - rank : MPI_PROC_NULL, 0, MPI_COMM_WORLD, &request);
        if (key >= 4 || rank == 1)
            receive_checked(in, bytes, 1 - rank, key + 8 * (unsigned)(1 - rank));
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    }

    MPI_T_pvar_read(session, counter, &direct);
    printf("%d: %llu\n", rank, direct / MIB);
    free(in);
    free(out);
    MPI_T_finalize();
    return MPI_Finalize();
}
