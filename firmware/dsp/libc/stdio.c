/* Formatting into memory. ../print.c has the functions that print. */
#include "stdio.h"

#include "../format.h"

typedef struct {
    char *next;
    size_t room;
} buffer;

static void add_to_buffer(void *context, char next)
{
    buffer *it = context;
    if (it->room > 1) {
        *it->next++ = next;
        it->room--;
    }
}

__attribute__((weak)) int vsnprintf(char *text, size_t room, const char *format, va_list arguments)
{
    buffer it = {text, room};
    int count = k2dsp_format(add_to_buffer, &it, format, arguments);
    if (room > 0)
        *it.next = 0;
    return count;
}

__attribute__((weak)) int snprintf(char *text, size_t room, const char *format, ...)
{
    va_list arguments;
    int count;
    va_start(arguments, format);
    count = vsnprintf(text, room, format, arguments);
    va_end(arguments);
    return count;
}
