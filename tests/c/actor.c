/* actor ACTION...: performs each action in turn. `2:ACTION` is for rank 2 alone, and `ACTION=N`
 * passes a number. */
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int rank, size;

/* Every rank swaps `count` checked numbers with every other. */
static void swap(int count)
{
    int *out = malloc(sizeof(int) * (size_t)count), *in = malloc(sizeof(int) * (size_t)count);
    for (int shift = 1; shift < size; shift++) {
        int to = (rank + shift) % size, from = (rank + size - shift) % size;
        for (int i = 0; i < count; i++)
            out[i] = i + 1000 * rank + to;
        MPI_Sendrecv(out, count, MPI_INT, to, 0, in, count, MPI_INT, from, 0, MPI_COMM_WORLD,
                     MPI_STATUS_IGNORE);
        for (int i = 0; i < count; i++)
            if (in[i] != i + 1000 * from + rank)
                MPI_Abort(MPI_COMM_WORLD, 99);
    }
    free(out);
    free(in);
}

static void say(void)
{
    char node[MPI_MAX_PROCESSOR_NAME];
    int length, found, *program;
    MPI_Get_processor_name(node, &length);
    MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_APPNUM, &program, &found);
    printf("rank %d of %d, program %d, on %s\n", rank, size, found ? *program : -1, node);
}

static void print_status(void)
{
    char line[256];
    FILE *status = fopen("/proc/self/status", "r");
    while (fgets(line, sizeof line, status))
        fputs(line, stdout);
    fclose(status);
}

static void perform(const char *action, int number)
{
    if (!strcmp(action, "init")) {
        MPI_Init(NULL, NULL);
        MPI_Comm_rank(MPI_COMM_WORLD, &rank);
        MPI_Comm_size(MPI_COMM_WORLD, &size);
    } else if (!strcmp(action, "finalize")) {
        MPI_Finalize();
    } else if (!strcmp(action, "say")) {
        say();
    } else if (!strcmp(action, "swap")) {
        swap(number);
    } else if (!strcmp(action, "status")) {
        print_status();
    } else if (!strcmp(action, "ready")) {
        printf("ready %d %ld\n", rank, (long)getpid());
        fflush(stdout);
    } else if (!strcmp(action, "hang")) {
        MPI_Recv(NULL, 0, MPI_INT, MPI_ANY_SOURCE, 77, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    } else if (!strcmp(action, "await-go")) {
        while (access("go", F_OK))
            usleep(10000);
    } else if (!strcmp(action, "system")) {
        if (system(getenv("COMMAND")))
            puts("the command failed");
    } else if (!strcmp(action, "publish")) {
        MPI_Publish_name("actor", MPI_INFO_NULL, "port");
    } else if (!strcmp(action, "abort")) {
        MPI_Abort(MPI_COMM_WORLD, number);
    } else if (!strcmp(action, "raise")) {
        raise(number);
    } else if (!strcmp(action, "exit")) {
        exit(number);
    } else {
        fprintf(stderr, "actor: no action is called %s\n", action);
        exit(98);
    }
}

int main(int argc, char **argv)
{
    const char *given = getenv("OMPI_COMM_WORLD_RANK");
    rank = given ? atoi(given) : 0;
    for (int i = 1; i < argc; i++) {
        char *action = argv[i], *colon = strchr(action, ':'), *equals = strchr(action, '=');
        if (equals)
            *equals = '\0';
        if (!colon || atoi(action) == rank)
            perform(colon ? colon + 1 : action, equals ? atoi(equals + 1) : 0);
    }
    return 0;
}
