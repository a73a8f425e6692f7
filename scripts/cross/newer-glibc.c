/* What GCC's static libraries and headers take from a glibc newer than 2.19. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define SUPPLIED __attribute__((weak))

/* 0 is always safe: it only makes libstdc++ count references atomically. */
SUPPLIED char __libc_single_threaded;

SUPPLIED int fcntl64(int file, int command, ...)
{
    va_list rest;
    va_start(rest, command);
    void *argument = va_arg(rest, void *);
    va_end(rest);
#ifdef SYS_fcntl64
    return syscall(SYS_fcntl64, file, command, argument);
#else
    return syscall(SYS_fcntl, file, command, argument);
#endif
}

SUPPLIED int getentropy(void *bytes, size_t size)
{
    int file = open("/dev/urandom", O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return -1;
    ssize_t got = read(file, bytes, size);
    close(file);
    return got == (ssize_t)size ? 0 : -1;
}

SUPPLIED uint32_t arc4random(void)
{
    uint32_t number;
    if (getentropy(&number, sizeof number) != 0)
        abort();
    return number;
}

/* The same deadline by CLOCK_REALTIME, which the older waits take. */
static struct timespec by_real_time(clockid_t clock, const struct timespec *deadline)
{
    struct timespec now, real;
    clock_gettime(clock, &now);
    clock_gettime(CLOCK_REALTIME, &real);
    int64_t nanoseconds = ((int64_t)deadline->tv_sec - now.tv_sec + real.tv_sec) * 1000000000 +
                          deadline->tv_nsec - now.tv_nsec + real.tv_nsec;
    int64_t seconds = nanoseconds / 1000000000;
    return (struct timespec){seconds > INT32_MAX ? INT32_MAX : seconds, nanoseconds % 1000000000};
}

SUPPLIED int pthread_cond_clockwait(pthread_cond_t *condition, pthread_mutex_t *mutex,
                                    clockid_t clock, const struct timespec *deadline)
{
    struct timespec real = by_real_time(clock, deadline);
    return pthread_cond_timedwait(condition, mutex, &real);
}

#define CLOCK_LOCK(name, type, older)                                               \
    SUPPLIED int name(type *lock, clockid_t clock, const struct timespec *deadline) \
    {                                                                               \
        struct timespec real = by_real_time(clock, deadline);                       \
        return older(lock, &real);                                                  \
    }
CLOCK_LOCK(pthread_mutex_clocklock, pthread_mutex_t, pthread_mutex_timedlock)
CLOCK_LOCK(pthread_rwlock_clockrdlock, pthread_rwlock_t, pthread_rwlock_timedrdlock)
CLOCK_LOCK(pthread_rwlock_clockwrlock, pthread_rwlock_t, pthread_rwlock_timedwrlock)
