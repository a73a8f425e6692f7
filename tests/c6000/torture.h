/* Stands for every header of the C library that GCC's torture programs include. The compiler knows
 * the other standard functions, with no declaration. */
#ifndef TORTURE_H
#define TORTURE_H

#include <stdarg.h>
#include <stddef.h>

#define EXIT_SUCCESS 0
#define EXIT_FAILURE 1
#define assert(condition) ((condition) ? (void)0 : __builtin_abort())

typedef struct FILE FILE;
extern FILE *stdout, *stderr;
int sprintf(char *text, const char *format, ...);

#endif
