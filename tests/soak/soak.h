/* A random MPI program. Every rank of a communicator has the same random sequence, so each knows
 * what the others will do. Every word that moves is a function of where it came from, so each rank
 * can check what it receives. */
#ifndef SOAK_H
#define SOAK_H

#include <mpi.h>
#include <stdbool.h>
#include <stdint.h>

struct run {
    MPI_Comm comm;
    int rank, size;
    uint64_t rng;     /* the same on every rank */
    uint64_t own_rng; /* for choices that the others need not know */
    const char *doing;
};

/* `count` words, `stride` apart. */
struct buffer {
    uint32_t *words;
    int count, stride;
    MPI_Datatype item;
    bool is_from_mpi;
};

enum layout { DENSE, ANY_LAYOUT };

uint32_t random_below(uint64_t *rng, uint32_t bound);
int random_count(struct run *run, int sharers);
uint32_t word_of(uint32_t key, int rank, int index);
void require(const struct run *run, bool condition);

struct buffer buffer_new(struct run *run, int count, enum layout layout);
/* These two concern `count` words from `at` on, and the words of `rank` from its `first` on. */
void buffer_fill(struct buffer *buffer, int at, int count, uint32_t key, int rank, int first);
void buffer_check(const struct run *run, const struct buffer *buffer, int at, int count,
                  uint32_t key, int rank, int first);
void buffer_free(const struct run *run, struct buffer *buffer);

/* The kinds of step. */
void ordered_messages(struct run *run);
void overlapping_messages(struct run *run);
void messages_from_anyone(struct run *run);
void movement(struct run *run);
void reduction(struct run *run);
void long_transfer(struct run *run);
void window(struct run *run);

#endif
