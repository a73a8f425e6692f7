/* On bare metal: takes interrupts of each kind, misuses them, and maps a peripheral. Rank 1 does so
 * while the others wait for it, and so need its heartbeats. */
#include <errno.h>
#include <k2mpi-firmware.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define CHECK(condition) ((condition) ? (void)0 : fail(#condition))
#define GIC(offset) (*(volatile uint32_t *)(0x02561000 + (offset)))

enum { SGI = 5, VIRTUAL_TIMER = 27, PHYSICAL_TIMER = 30, SPI = 142, TICKS = 200 };
enum { SET_ENABLE = 0x100, SET_PENDING = 0x200 };
enum { ROUND_UP = 1 << 22 };

static volatile int fired, ticks;
static volatile double one = 1, three = 3, third;

static void fail(const char *condition)
{
    printf("failed: %s\n", condition);
    exit(1);
}

static void count(void *step)
{
    fired += *(int *)step;
}

static void once(void *unused)
{
    (void)unused;
    fired++;
    k2mpi_interrupt_release(SPI);
}

/* The physical timer's line is high from `delay` ticks on, while it is on. */
static void set_timer(unsigned is_on, unsigned delay)
{
    __asm__ volatile("mcr p15, 0, %0, c14, c2, 0; mcr p15, 0, %1, c14, c2, 1; isb" ::"r"(delay), "r"(is_on));
}

static void tick(void *unused)
{
    (void)unused;
    third = one / three;
    free(memset(malloc(100 + ticks), 0xFF, 100));
    set_timer(++ticks < TICKS, 20000);
}

/* The handler and the program share the allocator and the floating-point unit. */
static void compute_under_interrupts(void)
{
    double nearest = one / three, sum = 0;
    long rounds = 0;

    CHECK(k2mpi_interrupt_claim(PHYSICAL_TIMER, K2MPI_LEVEL, tick, NULL) == 0);
    __asm__ volatile("vmsr fpscr, %0" ::"r"(ROUND_UP) : "memory");
    set_timer(1, 0);
    for (; ticks < TICKS / 2; rounds++) {
        volatile unsigned char *block = calloc(100 + rounds % 200, 1);
        sum += one + block[0] + block[99];
        CHECK(one / three > nearest);
        free((void *)block);
    }
    __asm__ volatile("vmsr fpscr, %0" ::"r"(0) : "memory");
    CHECK(sum == rounds && third == nearest);
    for (int seen; (seen = ticks) < TICKS;)
        k2mpi_wait_while(&ticks, seen);
}

static void claim_and_release(unsigned number)
{
    int step = 10;

    fired = 0;
    CHECK(k2mpi_interrupt_claim(number, K2MPI_EDGE, count, &step) == 0);
    CHECK(k2mpi_interrupt_claim(number, K2MPI_EDGE, count, &step) == -1 && errno == EBUSY);
    unsigned state = k2mpi_interrupts_mask();
    k2mpi_interrupts_restore(k2mpi_interrupts_mask());
    CHECK(k2mpi_interrupt_raise(number) == 0 && fired == 0);
    k2mpi_interrupts_restore(state);
    k2mpi_wait_while(&fired, 0);
    k2mpi_interrupt_raise(number);
    k2mpi_wait_while(&fired, 10);
    CHECK(fired == 20 && k2mpi_interrupt_release(number) == 0);
    CHECK(k2mpi_interrupt_release(number) == -1 && errno == EINVAL);
}

static void use_interrupts(void)
{
    claim_and_release(SGI);
    claim_and_release(SPI);
    CHECK(k2mpi_interrupt_claim(VIRTUAL_TIMER, K2MPI_LEVEL, tick, NULL) == -1 && errno == EBUSY);
    CHECK(k2mpi_interrupt_claim(512, K2MPI_EDGE, tick, NULL) == -1 && errno == EINVAL);
    CHECK(k2mpi_interrupt_claim(SPI, 2, tick, NULL) == -1 && errno == EINVAL);
    CHECK(k2mpi_interrupt_claim(SPI, K2MPI_EDGE, NULL, NULL) == -1 && errno == EINVAL);

    fired = 0;
    k2mpi_interrupt_claim(SPI, K2MPI_EDGE, once, NULL);
    k2mpi_interrupt_raise(SPI);
    k2mpi_wait_while(&fired, 0);
    CHECK(k2mpi_interrupt_release(SPI) == -1);
    compute_under_interrupts();

    /* Three that nobody has claimed. The timer's line stays high. */
    k2mpi_interrupt_raise(SGI + 1);
    k2mpi_interrupt_raise(SGI + 1);
    GIC(SET_ENABLE + 12) = GIC(SET_PENDING + 12) = 1 << 4;
    k2mpi_interrupt_release(PHYSICAL_TIMER);
    GIC(SET_ENABLE) = 1 << PHYSICAL_TIMER;
    set_timer(1, 0);
}

static void load(void *address)
{
    (void)*(volatile uint32_t *)address;
}

/* The window of a Hyperlink that is down answers as an absent peripheral does. */
static void meet_bus_errors(void)
{
    void *window = (void *)k2mpi_map_device(0x40000000, 4);

    CHECK(k2mpi_is_refused(load, window) && !k2mpi_is_refused(load, (void *)&GIC(0)));
    load(window);
    usleep(20000);
}

int main(int argc, char **argv)
{
    int rank;

    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (argc > 1 && strcmp(argv[1], "refused") == 0) {
        meet_bus_errors();
        return MPI_Finalize();
    }
    if (argc > 1) {
        CHECK(!k2mpi_map_device(0, 4) && !k2mpi_map_device(0x80000000, 4));
        CHECK(!k2mpi_map_device(0x0C000000, 4) && !k2mpi_map_device(0x30000000, 0));
        CHECK(!k2mpi_map_device(0x7FFFFFFC, 8) && errno == EINVAL);
        return (int)*(volatile uint32_t *)k2mpi_map_device(strtoul(argv[1], NULL, 0), 4);
    }
    if (rank == 1)
        use_interrupts();
    MPI_Barrier(MPI_COMM_WORLD);
    puts("done");
    return MPI_Finalize();
}
