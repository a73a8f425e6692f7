/* The K2H under a program that has no operating system: its interrupts, peripherals and caches. */
#ifndef K2MPI_FIRMWARE_H
#define K2MPI_FIRMWARE_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Interrupts have the GIC's numbers: an SPI's is 32 more than in a device tree. These three functions
 * return 0, or else -1 with errno at EINVAL if there is no such interrupt or it is not claimed, and
 * at EBUSY if it has a handler already or is k2mpi's own. */

#define K2MPI_EDGE 0  /* a rising edge, as from the K2H's own peripherals */
#define K2MPI_LEVEL 1 /* a high level, which the handler must lower */

/* Enables an interrupt, and has it call the handler on this rank's core, with interrupts masked. The
 * handler may use floating point, malloc and write, but not MPI or stdio's streams. */
int k2mpi_interrupt_claim(unsigned number, int trigger, void (*handler)(void *), void *argument);
/* Disables it again. Its handler may do so. */
int k2mpi_interrupt_release(unsigned number);
/* Fires it by software. */
int k2mpi_interrupt_raise(unsigned number);

/* Keeps handlers from running, until the result is given to k2mpi_interrupts_restore. Pairs may nest.
 * Make no MPI call in between, and be brief: the node's heartbeats wait too. */
unsigned k2mpi_interrupts_mask(void);
void k2mpi_interrupts_restore(unsigned state);

/* Sleeps until a handler has made *word differ from value. */
void k2mpi_wait_while(const volatile int *word, int value);

/* Maps a peripheral at its bus address, as Device memory. Returns NULL, with errno at EINVAL, if none
 * can lie there. 0x02000000 to 0x03000000, which has most of the K2H's own, is mapped from the start. */
volatile void *k2mpi_map_device(uint32_t address, size_t bytes);

/* Calls `accesses`, and returns 1 if any met a bus error, as at a peripheral that is absent or off.
 * Such a load gives junk, and such a store is lost. Elsewhere, the first bus error draws a warning. */
int k2mpi_is_refused(void (*accesses)(void *), void *argument);

/* For DMA to and from memory that MPI_Alloc_mem has taken from the pool. Its bus address is its address.
 * Clean it before a peripheral reads or writes it, and invalidate it after one has written it. Both
 * complete all earlier accesses, as k2mpi_barrier does. */
void k2mpi_cache_clean(const void *start, size_t bytes);
void k2mpi_cache_invalidate(const void *start, size_t bytes);
void k2mpi_barrier(void);

#ifdef __cplusplus
}
#endif

#endif
