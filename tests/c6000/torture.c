/* What GCC's torture programs need beyond the DSP library: its start-up code calls their main, and
 * a store to EXIT_STATUS ends them. board/c6000/tests/torture.rs is the other side. */
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

#include "port.h"

#define EXIT_STATUS (*(volatile int *)0xFFFFFFF0)
#define ABORTED 134

/* A program may have its own. */
#define WEAK __attribute__((weak))

int main(int count, char **words);

WEAK void exit(int status)
{
    for (;;)
        EXIT_STATUS = status;
}

void k2dsp_main(void)
{
    static char name[] = "torture", *words[] = {name, NULL};
    EXIT_STATUS = main(1, words);
}

void k2dsp_exception(uint32_t cause, uint32_t address)
{
    (void)cause, (void)address;
    EXIT_STATUS = ABORTED;
}

/* The heap is DDR, which starts as zeros and is never reused. */
WEAK void *calloc(size_t count, size_t bytes)
{
    static uintptr_t end = 0x80000000u;
    void *block = (void *)end;
    end += (count * bytes + 15) / 8 * 8;
    return block;
}

WEAK void *malloc(size_t bytes)
{
    return calloc(1, bytes);
}

WEAK void free(void *block)
{
    (void)block;
}

/* What is printed is only counted. */
WEAK int vprintf(const char *format, va_list arguments)
{
    return vsnprintf(NULL, 0, format, arguments);
}

WEAK int printf(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    int count = vsnprintf(NULL, 0, format, arguments);
    va_end(arguments);
    return count;
}

WEAK int sprintf(char *text, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    int count = vsnprintf(text, INT32_MAX, format, arguments);
    va_end(arguments);
    return count;
}

WEAK int puts(const char *line)
{
    return (int)strlen(line) + 1;
}

WEAK int putchar(int character)
{
    return (unsigned char)character;
}

WEAK void *memchr(const void *start, int wanted, size_t bytes)
{
    for (const unsigned char *next = start; bytes > 0; next++, bytes--)
        if (*next == (unsigned char)wanted)
            return (void *)next;
    return NULL;
}

WEAK char *strchr(const char *text, int wanted)
{
    return memchr(text, wanted, strlen(text) + 1);
}

WEAK char *strrchr(const char *text, int wanted)
{
    char *last = NULL;
    do
        last = *text == (char)wanted ? (char *)text : last;
    while (*text++);
    return last;
}

WEAK char *strcpy(char *to, const char *from)
{
    return memcpy(to, from, strlen(from) + 1);
}

WEAK char *strcat(char *to, const char *from)
{
    strcpy(to + strlen(to), from);
    return to;
}

WEAK char *strncpy(char *to, const char *from, size_t bytes)
{
    for (size_t at = 0; at < bytes; at++)
        to[at] = *from ? *from++ : 0;
    return to;
}

WEAK int strncmp(const char *a, const char *b, size_t bytes)
{
    for (; bytes > 0 && *a && *a == *b; bytes--)
        a++, b++;
    return bytes ? (unsigned char)*a - (unsigned char)*b : 0;
}
