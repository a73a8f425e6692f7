/* The names of MPI-1, and handles as integers, in code that is both C89 and C++. One rank. */
#include <assert.h>
#include <mpi.h>

struct particle {
    char kind;
    double mass;
    int unsent;
};

static int errors;

static void count(MPI_Comm *comm, int *code, ...)
{
    errors += *comm == MPI_COMM_WORLD && *code == MPI_ERR_RANK;
}

static void datatypes(void)
{
    struct particle out[2] = {{'e', 1, 7}, {'p', 1836, 7}}, in[2] = {{0, 0, 0}, {0, 0, 0}};
    int i, lengths[3] = {1, 1, 1};
    MPI_Datatype type, members[3] = {MPI_CHAR, MPI_DOUBLE, MPI_UB};
    MPI_Aint at[3], extent, lb, ub;
    MPI_Status status, copy;
    MPI_Fint integers[MPI_F_STATUS_SIZE];

    MPI_Address(&out[0].kind, &at[0]);
    MPI_Address(&out[0].mass, &at[1]);
    MPI_Address(&out[1], &at[2]);
    for (i = 2; i >= 0; i--)
        at[i] -= at[0];
    MPI_Type_struct(3, lengths, at, members, &type);
    MPI_Type_commit(&type);
    MPI_Type_extent(type, &extent);
    MPI_Type_lb(type, &lb);
    MPI_Type_ub(type, &ub);
    assert(extent == sizeof out[0] && lb == 0 && ub == extent);

    MPI_Sendrecv(out, 2, type, 0, 5, in, 2, MPI_Type_f2c(MPI_Type_c2f(type)), 0, 5, MPI_COMM_WORLD, &status);
    assert(in[1].kind == 'p' && in[1].mass == 1836 && in[1].unsent == 0);
    MPI_Status_c2f(&status, integers);
    MPI_Status_f2c(integers, &copy);
    MPI_Get_count(&copy, type, &i);
    assert(integers[MPI_F_TAG] == 5 && i == 2);
    MPI_Type_free(&type);

    MPI_Type_hvector(2, 1, 12, MPI_INT, &type);
    MPI_Type_extent(type, &extent);
    assert(extent == 16);
    MPI_Type_free(&type);
}

int main(int argc, char **argv)
{
    MPI_Handler_function *function = count;
    MPI_Errhandler handler, found;

    MPI_Init(&argc, &argv);
    datatypes();
    MPI_Errhandler_create(function, &handler);
    MPI_Errhandler_set(MPI_COMM_WORLD, handler);
    MPI_Errhandler_get(MPI_COMM_WORLD, &found);
    MPI_Send(0, 0, MPI_INT, 1, 0, MPI_Comm_f2c(MPI_Comm_c2f(MPI_COMM_WORLD)));
    assert(found == handler && errors == 1);
    return MPI_Finalize();
}
