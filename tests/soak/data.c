/* Random numbers, and buffers whose contents are checked. */
#include "soak.h"

#include <stdio.h>
#include <stdlib.h>

static const uint32_t UNTOUCHED = 0xDEADBEEF;

uint32_t random_below(uint64_t *rng, uint32_t bound)
{
    *rng = *rng * 6364136223846793005u + 1442695040888963407u;
    return (uint32_t)(*rng >> 33) % bound;
}

/* Up to 1 MiB among the sharers. Each order of magnitude is as likely as any other. */
int random_count(struct run *run, int sharers)
{
    uint32_t bound = (1u << random_below(&run->rng, 19)) / (uint32_t)sharers;
    return (int)random_below(&run->rng, bound + 2);
}

uint32_t word_of(uint32_t key, int rank, int index)
{
    return (key + 104729u * (uint32_t)rank + (uint32_t)index) * 0x9E3779B1u;
}

void require(const struct run *run, bool condition)
{
    if (!condition) {
        fprintf(stderr, "soak: rank %d of %d: wrong result of %s\n", run->rank, run->size, run->doing);
        MPI_Abort(MPI_COMM_WORLD, 1);
    }
}

struct buffer buffer_new(struct run *run, int count, enum layout layout)
{
    struct buffer buffer = {.count = count, .stride = 1, .item = MPI_UINT32_T};
    if (layout == ANY_LAYOUT && random_below(&run->own_rng, 4) == 0) {
        buffer.stride = 2 + (int)random_below(&run->own_rng, 2);
        MPI_Type_create_resized(MPI_UINT32_T, 0, 4 * buffer.stride, &buffer.item);
        MPI_Type_commit(&buffer.item);
    }
    int words = count * buffer.stride + 1;
    buffer.is_from_mpi = random_below(&run->own_rng, 2);
    if (buffer.is_from_mpi)
        MPI_Alloc_mem(4 * words, MPI_INFO_NULL, &buffer.words);
    else
        buffer.words = malloc(4 * (size_t)words);
    for (int i = 0; i < words; i++)
        buffer.words[i] = UNTOUCHED;
    return buffer;
}

void buffer_fill(struct buffer *buffer, int at, int count, uint32_t key, int rank, int first)
{
    for (int i = 0; i < count; i++)
        buffer->words[(at + i) * buffer->stride] = word_of(key, rank, first + i);
}

void buffer_check(const struct run *run, const struct buffer *buffer, int at, int count,
                  uint32_t key, int rank, int first)
{
    for (int i = 0; i < count; i++)
        require(run, buffer->words[(at + i) * buffer->stride] == word_of(key, rank, first + i));
}

/* Also checks that nothing was written in its gaps, or past its end. */
void buffer_free(const struct run *run, struct buffer *buffer)
{
    int end = buffer->count * buffer->stride;
    for (int i = 0; i <= end; i++)
        require(run, (i % buffer->stride == 0 && i < end) || buffer->words[i] == UNTOUCHED);
    if (buffer->stride > 1)
        MPI_Type_free(&buffer->item);
    if (buffer->is_from_mpi)
        MPI_Free_mem(buffer->words);
    else
        free(buffer->words);
}
