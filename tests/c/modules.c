/* Each rank prints its module's number, and its rank and size in each kind of split. */
#include "c_api.h"

#include <mpi-ext.h>

/* Prints how `parent` splits, and the resource that `info` then names. */
static MPI_Comm show(MPI_Comm parent, int kind, const char *resource, char *line)
{
    char named[MPI_MAX_INFO_VAL] = "";
    int rank = 0, size = 0, length = sizeof named, found;
    MPI_Comm part;
    MPI_Info info;

    MPI_Info_create(&info);
    if (resource)
        MPI_Info_set(info, "mpi_hw_resource_type", resource);
    MPI_Comm_split_type(parent, kind, 0, info, &part);
    if (part != MPI_COMM_NULL) {
        MPI_Comm_rank(part, &rank);
        MPI_Comm_size(part, &size);
    }
    if (!resource)
        MPI_Info_get_string(info, "mpi_hw_resource_type", &length, named, &found);
    sprintf(line + strlen(line), " %d/%d%s", rank, size, named);
    MPI_Info_free(&info);
    return part;
}

int main(int argc, char **argv)
{
    char line[4 * MPI_MAX_INFO_VAL];
    int length = MPI_MAX_INFO_VAL, found;

    MPI_Init(&argc, &argv);
    MPI_Info_get_string(MPI_INFO_ENV, "msa_module_id", &length, line, &found);
    EXPECT(found);
    show(MPI_COMM_WORLD, MPIX_COMM_TYPE_MODULE, NULL, line);
    show(MPI_COMM_WORLD, MPI_COMM_TYPE_HW_GUIDED, "k2mpi://module", line);
    show(MPI_COMM_WORLD, MPI_COMM_TYPE_HW_GUIDED, "mpi_shared_memory", line);
    show(MPI_COMM_WORLD, MPI_COMM_TYPE_HW_GUIDED, "k2mpi://rack", line);
    for (MPI_Comm part = MPI_COMM_WORLD; part != MPI_COMM_NULL;)
        part = show(part, MPI_COMM_TYPE_HW_UNGUIDED, NULL, line);
    puts(line);
    return MPI_Finalize();
}
