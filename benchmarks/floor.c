/* What the machine can do with no MPI: a cache line passed between two cores, and memcpy.
 * Prints "CASE microseconds" for the cases of race.c that these put a floor under. */
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

enum { BOUNCES = 200000, LONGEST = 4 << 20, BYTES_TO_COPY = 256 << 20 };

/* One line for each direction, as a ring has. */
static struct {
    _Alignas(128) atomic_int count;
} lines[2];

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec * 1e6 + (double)time.tv_nsec / 1e3;
}

static void bounce(int side)
{
    cpu_set_t core;
    CPU_ZERO(&core);
    CPU_SET(side, &core);
    sched_setaffinity(0, sizeof core, &core);
    for (int count = 1; count <= BOUNCES; count++) {
        while (atomic_load_explicit(&lines[side].count, memory_order_acquire) != count - !side) {
        }
        atomic_store_explicit(&lines[!side].count, count, memory_order_release);
    }
}

static void *far_side(void *unused)
{
    bounce(1);
    return unused;
}

static void time_copy(const char *name, size_t bytes)
{
    static char from[LONGEST], to[LONGEST];
    static void *(*volatile copy)(void *, const void *, size_t) = memcpy;
    size_t copies = BYTES_TO_COPY / bytes;
    memset(from, 1, bytes);
    copy(to, from, bytes);
    double start = now();
    for (size_t i = 0; i < copies; i++)
        copy(to, from, bytes);
    printf("%s %.4f\n", name, (now() - start) / (double)copies);
}

int main(void)
{
    pthread_t thread;
    if (pthread_create(&thread, NULL, far_side, NULL))
        return 1;
    double start = now();
    bounce(0);
    pthread_join(thread, NULL);
    printf("pingpong-8B %.4f\n", (now() - start) / BOUNCES / 2);
    time_copy("pingpong-16KiB", 16 << 10);
    time_copy("pingpong-256KiB", 256 << 10);
    time_copy("pingpong-4MiB", LONGEST);
    return 0;
}
