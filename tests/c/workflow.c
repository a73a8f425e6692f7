/* Dynamic processes: connect, accept and spawn. The first argument is this job's role; see main. */
#define _GNU_SOURCE
#include "c_api.h"
#include <signal.h>
#include <unistd.h>

enum { LONG = 300000 };

static void expect_own_world_in(MPI_Comm merged)
{
    MPI_Comm world;
    MPI_Info info = info_of("mpi_pset_name", "mpi://WORLD");
    int likeness;

    MPI_Comm_split_type(merged, MPI_COMM_TYPE_RESOURCE_GUIDED, 0, info, &world);
    MPI_Comm_compare(world, MPI_COMM_WORLD, &likeness);
    EXPECT(likeness == MPI_CONGRUENT);
    MPI_Comm_free(&world);
    MPI_Info_free(&info);
}

/* Every rank sends a long message to every rank of the other group, and the two groups then merge. */
static void exchange_and_merge(MPI_Comm other)
{
    static int out[LONG], in[LONG];
    int size, remote_size, one = 1, all;
    MPI_Comm merged;

    MPI_Comm_size(other, &size);
    MPI_Comm_remote_size(other, &remote_size);
    for (int i = 0; i < LONG; i++)
        out[i] = i * 31 + rank;
    for (int peer = 0; peer < remote_size; peer++) {
        MPI_Sendrecv(out, LONG, MPI_INT, peer, 0, in, LONG, MPI_INT, peer, 0, other, MPI_STATUS_IGNORE);
        for (int i = 0; i < LONG; i++)
            EXPECT(in[i] == i * 31 + peer);
    }
    MPI_Intercomm_merge(other, 0, &merged);
    MPI_Allreduce(&one, &all, 1, MPI_INT, MPI_SUM, merged);
    EXPECT(all == size + remote_size);
    expect_own_world_in(merged);
    MPI_Comm_free(&merged);
    if (rank == 0)
        printf("%d met %d\n", size, remote_size);
}

static void serve(int clients)
{
    char port[MPI_MAX_PORT_NAME];
    MPI_Comm client;

    if (rank == 0) {
        MPI_Open_port(MPI_INFO_NULL, port);
        MPI_Publish_name("service", MPI_INFO_NULL, port);
        puts("open");
    }
    while (clients--) {
        MPI_Comm_accept(rank == 0 ? port : NULL, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &client);
        exchange_and_merge(client);
        MPI_Comm_disconnect(&client);
    }
}

/* `how` says when this job is killed: "early" (before it communicates), "late" (after it
 * disconnects) or never. */
static void exchange_and_disconnect(MPI_Comm *other, const char *how)
{
    if (!strcmp(how, "early"))
        raise(SIGKILL);
    exchange_and_merge(*other);
    MPI_Comm_disconnect(other);
    if (!strcmp(how, "late"))
        raise(SIGKILL);
}

static void client_role(const char *how)
{
    char port[MPI_MAX_PORT_NAME];
    MPI_Comm server;

    MPI_Lookup_name("service", MPI_INFO_NULL, port);
    MPI_Comm_connect(port, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &server);
    exchange_and_disconnect(&server, how);
}

/* Spawns two jobs of two ranks, and then joins the two with MPI_Intercomm_create. */
static void spawn(char *program, char *how, char *host)
{
    MPI_Comm children[2];
    MPI_Info info;

    MPI_Info_create(&info);
    if (host)
        MPI_Info_set(info, "host", host);
    for (int job = 0; job < 2; job++) {
        char *words[] = {job ? "second" : "first", how, NULL};
        int codes[2] = {-1, -1};

        MPI_Comm_spawn(program, words, 2, info, 0, MPI_COMM_WORLD, &children[job], codes);
        EXPECT(codes[0] == MPI_SUCCESS && codes[1] == MPI_SUCCESS);
    }
    MPI_Comm family, all;
    MPI_Intercomm_merge(children[0], 0, &family);
    MPI_Intercomm_create(family, 0, children[1], 0, 7, &all);
    MPI_Barrier(all);
    MPI_Comm_disconnect(&all);
    MPI_Comm_free(&family);
    for (int job = 0; job < 2; job++)
        exchange_and_disconnect(&children[job], "");
}

static void child_role(int is_first, const char *how)
{
    char node[MPI_MAX_PROCESSOR_NAME];
    MPI_Comm parent, family = MPI_COMM_WORLD, all;
    int length;

    MPI_Get_processor_name(node, &length);
    printf("child on %s\n", node);
    MPI_Comm_get_parent(&parent);
    if (is_first)
        MPI_Intercomm_merge(parent, 1, &family);
    MPI_Intercomm_create(family, 0, parent, 0, 7, &all);
    MPI_Barrier(all);
    MPI_Comm_disconnect(&all);
    exchange_and_disconnect(&parent, how);
    MPI_Comm_get_parent(&parent);
    EXPECT(parent == MPI_COMM_NULL);
    if (!strcmp(how, "linger")) {
        usleep(300000);
        puts("still here");
    }
}

static int spawn_with(const char *program, int count, const char *key, const char *value)
{
    int code, codes[1] = {-1};
    MPI_Comm children;
    MPI_Info info = info_of(key, value);

    code = MPI_Comm_spawn(program, MPI_ARGV_NULL, count, info, 0, MPI_COMM_WORLD, &children, codes);
    EXPECT(children == MPI_COMM_NULL && (rank != 0 || count != 1 || codes[0] == MPI_ERR_SPAWN));
    return code;
}

static int connect_to(const char *port, const char *timeout)
{
    MPI_Comm server;
    return MPI_Comm_connect(port, info_of("timeout", timeout), 0, MPI_COMM_WORLD, &server);
}

/* Each failure at the root reaches every rank, and the job goes on. */
static void refusals(void)
{
    char port[MPI_MAX_PORT_NAME], found[MPI_MAX_PORT_NAME], name[16];
    MPI_Comm none;

    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    REFUSED(spawn_with("./absent", 1, "path", "."), MPI_ERR_SPAWN, "cannot run ./absent: no such file");
    REFUSED(spawn_with("true", 1, "path", "."), MPI_ERR_SPAWN, "without calling MPI_Init");
    REFUSED(spawn_with("true", 1, "wdir", "nowhere"), MPI_ERR_SPAWN, "there is no folder");
    REFUSED(spawn_with("true", 1, "host", "far.test"), MPI_ERR_SPAWN, "dpm_network");
    REFUSED(spawn_with("true", -1, "path", "."), MPI_ERR_ARG, "maxprocs is -1");

    MPI_Open_port(MPI_INFO_NULL, port);
    REFUSED(connect_to(port, "0"), MPI_ERR_PORT, "nobody accepted");
    REFUSED(connect_to(port, "soon"), MPI_ERR_INFO_VALUE, "not whole seconds");
    REFUSED(connect_to("host:27", "9"), MPI_ERR_PORT, "not the name of a port");
    REFUSED(MPI_Comm_accept(port, MPI_INFO_NULL, 9, MPI_COMM_WORLD, &none), MPI_ERR_ROOT, "the root is 9");

    snprintf(name, sizeof name, "../%d", rank);
    REFUSED(MPI_Lookup_name(name, MPI_INFO_NULL, found), MPI_ERR_NAME, "not published");
    EXPECT(MPI_Publish_name(name, MPI_INFO_NULL, port) == MPI_SUCCESS);
    REFUSED(MPI_Publish_name(name, MPI_INFO_NULL, "other"), MPI_ERR_SERVICE, "published already");
    REFUSED(MPI_Unpublish_name(name, MPI_INFO_NULL, "other"), MPI_ERR_SERVICE, "with that port");
    EXPECT(MPI_Lookup_name(name, MPI_INFO_NULL, found) == MPI_SUCCESS && !strcmp(found, port));

    MPI_Close_port(port);
    REFUSED(MPI_Close_port(port), MPI_ERR_PORT, "no open port");
    REFUSED(MPI_Comm_accept(port, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &none), MPI_ERR_PORT, "no open port");
    REFUSED(MPI_Comm_join(-1, &none), MPI_ERR_ARG, "fd is -1");
}

int main(int argc, char **argv)
{
    char *role = argv[1], *how = argc > 2 ? argv[2] : "";

    init();
    setvbuf(stdout, NULL, _IOLBF, 0);
    if (!strcmp(role, "serve"))
        serve(atoi(how));
    else if (!strcmp(role, "connect"))
        client_role(how);
    else if (!strcmp(role, "spawn"))
        spawn(argv[0], how, argc > 3 ? argv[3] : NULL);
    else if (!strcmp(role, "refusals"))
        refusals();
    else
        child_role(!strcmp(role, "first"), how);
    return MPI_Finalize();
}
