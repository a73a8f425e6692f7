/* These are weak, since a program may have its own. Their accesses are volatile, lest the compiler
 * turn the loops into calls to themselves. */
#include "string.h"

#include <stdint.h>

typedef uint64_t __attribute__((may_alias)) word;

static void copy_upwards(volatile char *to, const char *from, size_t bytes)
{
    size_t at = 0;
    if (((uintptr_t)to | (uintptr_t)from) % sizeof(word) == 0)
        for (; bytes - at >= sizeof(word); at += sizeof(word))
            *(volatile word *)(to + at) = *(const word *)(from + at);
    for (; at < bytes; at++)
        to[at] = from[at];
}

__attribute__((weak)) void *memcpy(void *to, const void *from, size_t bytes)
{
    copy_upwards(to, from, bytes);
    return to;
}

__attribute__((weak)) void *memmove(void *to, const void *from, size_t bytes)
{
    if ((uintptr_t)to - (uintptr_t)from >= bytes)
        copy_upwards(to, from, bytes);
    else
        while (bytes-- > 0)
            ((volatile char *)to)[bytes] = ((const char *)from)[bytes];
    return to;
}

__attribute__((weak)) void *memset(void *to, int value, size_t bytes)
{
    volatile char *start = to;
    size_t at = 0;
    if ((uintptr_t)to % sizeof(word) == 0)
        for (word all = (uint8_t)value * 0x0101010101010101u; bytes - at >= sizeof all; at += sizeof all)
            *(volatile word *)(start + at) = all;
    for (; at < bytes; at++)
        start[at] = (char)value;
    return to;
}

__attribute__((weak)) int memcmp(const void *a, const void *b, size_t bytes)
{
    const volatile uint8_t *left = a, *right = b;
    for (size_t at = 0; at < bytes; at++)
        if (left[at] != right[at])
            return left[at] - right[at];
    return 0;
}

__attribute__((weak)) size_t strlen(const char *text)
{
    size_t length = 0;
    while (((const volatile char *)text)[length])
        length++;
    return length;
}

__attribute__((weak)) int strcmp(const char *a, const char *b)
{
    for (; *a && *a == *b; a++)
        b++;
    return (uint8_t)*a - (uint8_t)*b;
}
