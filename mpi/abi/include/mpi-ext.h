/* k2mpi's extensions to MPI. */
#ifndef MPI_EXT_H
#define MPI_EXT_H

#include <mpi-ext-dsp.h>

#endif
