/* Uses the parts of the C library that bare metal has to supply. It prints the same there as with
 * glibc, but for the host's name on the last line. */
#include <errno.h>
#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>
#include <wchar.h>

static void through_list(const char *format, ...)
{
    va_list list;
    va_start(list, format);
    vfprintf(stdout, format, list);
    va_end(list);
}

static void print(void)
{
    const double reals[] = {0, -0.0, 1, 1.5, 2.5, -0.1, 1.03125, 255.999, DBL_MAX, 5e-324, INFINITY, NAN};
    char text[12];
    wchar_t wide[40];
    signed char small;
    size_t size;

    printf("%zu %s %zd %#zx %td %s\n", sizeof(int32_t), "a", (ssize_t)-2, (size_t)255, (ptrdiff_t)-3, "b");
    printf("%d %jd %ju %lld %llx %s\n", 1, INTMAX_MIN, UINTMAX_MAX, -5LL, 1ULL << 40, "c");
    printf("%hhd %hhu %04hhx %hd %" PRIu64 " %" PRId8 "\n", 200, 300, -1, 70000, UINT64_MAX, (int8_t)-1);
    printf("[%-*zu] [%*.*zu] [%.*f] [%*s] 100%% %c%5c\n", 4, (size_t)1, 6, 3, (size_t)2, -1, .5, -3, "d", 'e', 'f');
    printf("%ls %5.2ls %lc %Lf %Lg %lf %.f\n", L"wide", L"wide", (wint_t)L'w', 1.5L, 2.5L, 3.5, 4.25);
    printf("abc%hhn%zu%zn\n", &small, (size_t)10, &size);
    through_list("%hhd %zu %s\n", small, size, "g");
    for (size_t i = 0; i < sizeof reals / sizeof *reals; i++) {
        double it = reals[i];
        printf("%a %A %.0a %.1a %#.0a %+.15a [%012a] [%-12a] [% 12a] %.2F\n", it, it, it, it, it, it, it, it, it,
               fabs(it) < 1e9 || !isfinite(it) ? it : 0);
    }
    volatile size_t room = sizeof text;
    printf("%d ", snprintf(text, room, "%zu and %zu and %s", size, size, "more"));
    printf("%s %d\n", text, snprintf(NULL, 0, "%jd|%a", (intmax_t)-10, 1.0));
    printf("%d ", swprintf(wide, 40, L"%zu %s %ls %hhd %a", size, "h", L"i", 255, .5));
    printf("%ls\n", wide);
}

static void scan(void)
{
    const char *reals[] = {"0x1.8p1", " -0X.8", "1e3x", "+.5", "5.", "inf", "-Infinity", "nan", "0", "x", " ", "."};
    struct { signed char before, value, after; } byte = {1, 0, 2};
    char word[8] = "", set[8] = "", letter = 0;
    size_t size = 0;
    intmax_t large = 0;
    ptrdiff_t difference = 0;
    short half = 0;
    unsigned long long bits = 0;
    float single = 0;
    long double wide = 0;
    uint8_t octet = 0;
    int count = 0, items;

    items = sscanf("7 -9000000000, -3 -100 0x10 ffffffffffffffff skip word]a- 5%z",
                   "%zu %jd, %td %hhd %hi %llx %*s %4s%[]a-] %" SCNu8 "%%%c%n", &size, &large, &difference,
                   &byte.value, &half, &bits, word, set, &octet, &letter, &count);
    printf("%d: %zu %jd %td %d %d %d %d %llx %s %s %d %c %d\n", items, size, large, difference, byte.before,
           byte.value, byte.after, half, bits, word, set, octet, letter, count);
    for (size_t i = 0; i < sizeof reals / sizeof *reals; i++) {
        double value = -1;
        items = sscanf(reals[i], "%la%n", &value, &count);
        printf("%d %a %d\n", items, value, count);
    }
    items = sscanf("0.12345 2.5", "%3F%*f%Lg", &single, &wide);
    printf("%d %a %Lg\n", items, single, wide);
    printf("%d %d ", sscanf("", "%zu", &size), sscanf("x", "%zu", &size));
    printf("%d %d\n", sscanf("1", "%zu %zu", &size, &size), sscanf("1;2", "%zu,%zu", &size, &size));
    items = swscanf(L"12 0x1p4 ab", L"%zu %a %s", &size, &single, word);
    printf("%d %zu %g %s\n", items, size, single, word);
    printf("%d\n", scanf("%zu", &size));
}

static void allocate(void)
{
    volatile size_t too_much = SIZE_MAX - 100;

    for (size_t alignment = 8; alignment <= 1 << 21; alignment *= 8) {
        void *volatile first = aligned_alloc(alignment, alignment), *second = NULL;
        int error = posix_memalign((void **)&second, alignment, 100);
        printf("%d%d%d ", !first || (uintptr_t)first % alignment, error, (uintptr_t)second % alignment != 0);
        free(memset(first, 1, alignment));
        free(second);
    }
    void *block;
    printf("%d %d\n", posix_memalign(&block, 24, 8) == EINVAL, posix_memalign(&block, 64, too_much) == ENOMEM);
}

/* The microseconds since the last call. */
static long lap(void)
{
    static struct timespec last;
    struct timespec before = last;
    clock_gettime(CLOCK_MONOTONIC, &last);
    return (long)((last.tv_sec - before.tv_sec) * 1000000 + (last.tv_nsec - before.tv_nsec) / 1000);
}

static void keep_time(void)
{
    struct timespec time = {0, 20000000}, wrong = {0, 1000000000};

    lap();
    printf("%d", usleep(20000) == 0 && lap() >= 20000);
    printf("%d", nanosleep(&time, NULL) == 0 && lap() >= 20000);
    printf("%d", sleep(1) == 0 && lap() >= 1000000);
    clock_gettime(CLOCK_MONOTONIC, &time);
    printf("%d", clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &time, NULL) == 0);
    printf("%d", nanosleep(&wrong, NULL) == -1 && errno == EINVAL);
    printf("%d", clock_gettime(CLOCK_REALTIME, &time) == 0 && clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &time) == 0);
    printf("%d", clock_gettime(1000, &time) == -1 && errno == EINVAL);
    printf("%d\n", clock_getres(CLOCK_MONOTONIC, &time) == 0 && time.tv_sec == 0 && time.tv_nsec > 0);
}

int main(void)
{
    char name[256];

    print();
    scan();
    allocate();
    keep_time();
    printf("%d\n", gethostname(name, 1) == -1 && errno == ENAMETOOLONG);
    gethostname(name, sizeof name);
    puts(name);
    return 0;
}
