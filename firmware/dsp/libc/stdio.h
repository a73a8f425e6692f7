/* What a kernel has of <stdio.h>. It prints on its rank's standard output, in whole lines. */
#ifndef K2DSP_STDIO_H
#define K2DSP_STDIO_H

#include <stdarg.h>
#include <stddef.h>

int printf(const char *format, ...) __attribute__((format(printf, 1, 2)));
int vprintf(const char *format, va_list arguments);
int puts(const char *line);
int putchar(int character);

int snprintf(char *text, size_t room, const char *format, ...) __attribute__((format(printf, 3, 4)));
int vsnprintf(char *text, size_t room, const char *format, va_list arguments);

/* There is one stream, and it has no buffer. */
#define fprintf(stream, ...) printf(__VA_ARGS__)
#define fflush(stream) ((void)0)

#endif
