/* nbody BODIES [STEPS]: a cloud of equal masses falls together under its own gravity.
 *
 * Each rank moves a block of the bodies, and all swap positions after every step. Every sum runs
 * over the bodies in order, so the result is the same, bit for bit, at any number of ranks.
 * With -DON_DSPS, the kernel in dsp/kernels.c finds the forces, and the result is still the same. */
#include <math.h>
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#ifdef ON_DSPS
#include <mpi-ext.h>
#endif

#define TIME_STEP 0.01
#define SOFTENING 0.01 /* added to squared distances, to tame close encounters */
#define DEFAULT_STEPS 10
#define MOST_BODIES 10000000

typedef struct {
    double x, y, z;
} vector;

typedef struct {
    int bodies;
    int first, last;      /* this rank moves the bodies from first up to last */
    int *counts, *starts; /* every rank's block */
    MPI_Datatype vector_type;
    vector *position; /* current for all bodies; the rest only for this rank's */
    vector *velocity, *acceleration;
    double *energy;
} cloud;

static void *allocate(int count, size_t size)
{
    void *memory = calloc((size_t)count, size);
    if (!memory) {
        fprintf(stderr, "nbody: out of memory\n");
        MPI_Abort(MPI_COMM_WORLD, 1);
    }
    return memory;
}

#ifdef ON_DSPS
static vector *allocate_vectors(int count)
{
    vector *vectors;
    MPI_Info info;
    MPI_Info_create(&info);
    MPI_Info_set(info, MPIX_DSP_MEMORY, "ddr");
    MPI_Alloc_mem(count * (MPI_Aint)sizeof *vectors, info, &vectors);
    MPI_Info_free(&info);
    return vectors;
}
#define free_vectors MPI_Free_mem
#else
#define allocate_vectors(count) allocate(count, sizeof(vector))
#define free_vectors free
#endif

static double dot(vector a, vector b)
{
    return a.x * b.x + a.y * b.y + a.z * b.z;
}

static vector add_scaled(vector a, double scale, vector b)
{
    return (vector){a.x + scale * b.x, a.y + scale * b.y, a.z + scale * b.z};
}

/* A number from -radius to radius, from a generator that is the same on every machine. */
static double scatter(uint32_t *seed, double radius)
{
    *seed = *seed * 1664525u + 1013904223u;
    return radius * (*seed / 2147483648.0 - 1);
}

static vector scatter_in_cube(uint32_t *seed, double radius)
{
    double x = scatter(seed, radius), y = scatter(seed, radius), z = scatter(seed, radius);
    return (vector){x, y, z};
}

static cloud make_cloud(int bodies, int rank, int ranks)
{
    cloud c = {.bodies = bodies};
    uint32_t seed = 1;

    c.counts = allocate(ranks, sizeof *c.counts);
    c.starts = allocate(ranks, sizeof *c.starts);
    for (int r = 0, start = 0; r < ranks; start += c.counts[r++]) {
        c.starts[r] = start;
        c.counts[r] = bodies / ranks + (r < bodies % ranks);
    }
    c.first = c.starts[rank];
    c.last = c.first + c.counts[rank];

    MPI_Type_contiguous(3, MPI_DOUBLE, &c.vector_type);
    MPI_Type_commit(&c.vector_type);

    c.position = allocate_vectors(bodies);
    c.velocity = allocate(bodies, sizeof *c.velocity);
    c.acceleration = allocate_vectors(bodies);
    c.energy = allocate(bodies, sizeof *c.energy);
    for (int i = 0; i < bodies; i++) {
        c.position[i] = scatter_in_cube(&seed, 1);
        c.velocity[i] = scatter_in_cube(&seed, 0.25);
    }
    return c;
}

static void free_cloud(cloud *c)
{
    MPI_Type_free(&c->vector_type);
    free(c->counts);
    free(c->starts);
    free_vectors(c->position);
    free(c->velocity);
    free_vectors(c->acceleration);
    free(c->energy);
}

/* Gives every rank the other ranks' blocks of an array. */
static void share(const cloud *c, void *array, MPI_Datatype type)
{
    MPI_Allgatherv(MPI_IN_PLACE, 0, type, array, c->counts, c->starts, type, MPI_COMM_WORLD);
}

#ifdef ON_DSPS
static void find_accelerations(cloud *c)
{
    struct {
        double softening;
        int32_t first, last;
    } asked = {SOFTENING, c->first, c->last};
    MPI_Aint size = c->bodies * (MPI_Aint)sizeof(vector);
    MPIX_Dsp_buffer buffers[] = {{c->position, size, MPIX_DSP_READ},
                                 {c->acceleration, size, MPIX_DSP_WRITE}};
    MPI_Request request;
    MPIX_Dsp_offload("forces", 0, MPIX_DSP_ALL_CORES, buffers, 2, &asked, sizeof asked,
                     MPI_COMM_WORLD, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}
#else
static void find_accelerations(cloud *c)
{
    for (int i = c->first; i < c->last; i++) {
        vector sum = {0, 0, 0};
        for (int j = 0; j < c->bodies; j++) {
            vector apart = add_scaled(c->position[j], -1, c->position[i]);
            double squared = dot(apart, apart) + SOFTENING;
            sum = add_scaled(sum, 1 / (c->bodies * squared * sqrt(squared)), apart);
        }
        c->acceleration[i] = sum;
    }
}
#endif

static void kick(cloud *c)
{
    for (int i = c->first; i < c->last; i++)
        c->velocity[i] = add_scaled(c->velocity[i], TIME_STEP / 2, c->acceleration[i]);
}

/* One leapfrog step. */
static void step(cloud *c)
{
    kick(c);
    for (int i = c->first; i < c->last; i++)
        c->position[i] = add_scaled(c->position[i], TIME_STEP, c->velocity[i]);
    share(c, c->position, c->vector_type);
    find_accelerations(c);
    kick(c);
}

/* A reduction would add in an order that depends on the number of ranks, so this gathers. */
static double total_energy(cloud *c)
{
    double total = 0;

    for (int i = c->first; i < c->last; i++) {
        double depth = 0;
        for (int j = 0; j < c->bodies; j++) {
            vector apart = add_scaled(c->position[j], -1, c->position[i]);
            depth += j == i ? 0 : 1 / sqrt(dot(apart, apart) + SOFTENING);
        }
        c->energy[i] = (dot(c->velocity[i], c->velocity[i]) - depth / c->bodies) / 2;
    }
    share(c, c->energy, MPI_DOUBLE);
    for (int i = 0; i < c->bodies; i++)
        total += c->energy[i];
    return total / c->bodies;
}

/* FNV-1a over the bytes of all positions. */
static unsigned long checksum(const cloud *c)
{
    const unsigned char *bytes = (const unsigned char *)c->position;
    uint32_t hash = 2166136261u;

    for (size_t i = 0; i < (size_t)c->bodies * sizeof *c->position; i++)
        hash = (hash ^ bytes[i]) * 16777619u;
    return hash;
}

/* The number in `text`, or -1 unless that is from 0 to `most`. */
static int parse(const char *text, long most)
{
    char *end;
    long number = strtol(text, &end, 10);
    return end == text || *end || number < 0 || number > most ? -1 : (int)number;
}

int main(int argc, char **argv)
{
    int rank, ranks;

    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);

    int bodies = argc > 1 ? parse(argv[1], MOST_BODIES) : -1;
    int steps = argc > 2 ? parse(argv[2], INT32_MAX) : DEFAULT_STEPS;
    if (bodies < 1 || steps < 0 || argc > 3) {
        if (rank == 0)
            fprintf(stderr, "usage: nbody BODIES [STEPS], with 1 to %d bodies\n", MOST_BODIES);
        MPI_Finalize();
        return rank == 0 ? 2 : 0;
    }

    cloud c = make_cloud(bodies, rank, ranks);
    double before = total_energy(&c);
    find_accelerations(&c);
    for (int i = 0; i < steps; i++)
        step(&c);
    double drift = fabs((total_energy(&c) - before) / before);

    if (rank == 0)
        printf("%d bodies, %d steps: energy drift %.3e, checksum %08lx\n", bodies, steps, drift,
               checksum(&c));
    free_cloud(&c);
    MPI_Finalize();
    return 0;
}
