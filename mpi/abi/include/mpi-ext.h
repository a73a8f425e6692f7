/* k2mpi's extensions to MPI. */
#ifndef MPI_EXT_H
#define MPI_EXT_H

#include <mpi-ext-dsp.h>
#include <mpi-ext-endpoint.h>
#include <mpi.h>

/* For MPI_Comm_split_type: a communicator for each module. MPI_INFO_ENV has its number, under the
 * key "msa_module_id". */
#define MPIX_COMM_TYPE_MODULE 0x4B01

#endif
