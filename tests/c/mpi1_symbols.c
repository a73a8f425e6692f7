/* Calls the library's own symbols for MPI-1, as a program that was built elsewhere does. One rank. */
#include <assert.h>
#include <mpi.h>

#define SYMBOL(name, parameters) int old_##name parameters __asm__("MPI_" #name)
SYMBOL(Address, (const void *, MPI_Aint *));
SYMBOL(Type_hvector, (int, int, MPI_Aint, MPI_Datatype, MPI_Datatype *));
SYMBOL(Type_hindexed, (int, int *, MPI_Aint *, MPI_Datatype, MPI_Datatype *));
SYMBOL(Type_struct, (int, int *, MPI_Aint *, MPI_Datatype *, MPI_Datatype *));
SYMBOL(Type_extent, (MPI_Datatype, MPI_Aint *));
SYMBOL(Type_lb, (MPI_Datatype, MPI_Aint *));
SYMBOL(Type_ub, (MPI_Datatype, MPI_Aint *));
SYMBOL(Errhandler_create, (MPI_Comm_errhandler_function *, MPI_Errhandler *));
SYMBOL(Errhandler_set, (MPI_Comm, MPI_Errhandler));
SYMBOL(Errhandler_get, (MPI_Comm, MPI_Errhandler *));

static int errors;

static void count(MPI_Comm *comm, int *code, ...)
{
    errors += *comm == MPI_COMM_WORLD && *code == MPI_ERR_RANK;
}

static void has_bounds(MPI_Datatype type, MPI_Aint lower, MPI_Aint upper)
{
    MPI_Aint lb = -1, ub = -1, extent = -1;
    old_Type_lb(type, &lb);
    old_Type_ub(type, &ub);
    old_Type_extent(type, &extent);
    assert(lb == lower && ub == upper && extent == upper - lower);
}

int main(void)
{
    int lengths[2] = {1, 2};
    MPI_Aint address, at[2] = {8, 32};
    MPI_Datatype type, members[2] = {MPI_INT, MPI_DOUBLE};
    MPI_Errhandler handler, found;

    MPI_Init(0, 0);
    old_Address(at, &address);
    assert(address == (MPI_Aint)at);
    old_Type_hvector(2, 1, 12, MPI_INT, &type);
    has_bounds(type, 0, 16);
    old_Type_hindexed(2, lengths, at, MPI_INT, &type);
    has_bounds(type, 8, 40);
    old_Type_struct(2, lengths, at, members, &type);
    has_bounds(type, 8, 48);

    old_Errhandler_create(count, &handler);
    old_Errhandler_set(MPI_COMM_WORLD, handler);
    old_Errhandler_get(MPI_COMM_WORLD, &found);
    MPI_Send(0, 0, MPI_INT, 1, 0, MPI_COMM_WORLD);
    assert(found == handler && errors == 1);
    return MPI_Finalize();
}
