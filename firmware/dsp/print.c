/* Text for the rank: a kernel's output, and why it failed. Each call sends all of its text, so that
 * a crash loses none. The standard functions are weak, since a program may have its own. */
#include "format.h"
#include "runtime.h"

static void add_to_event(void *context, char next)
{
    k2dsp_event *event = context;
    if (event->bytes == K2DSP_TEXT_BYTES) {
        event->code = 1; /* there is more */
        k2dsp_post(event);
        event->code = event->bytes = 0;
    }
    event->text[event->bytes++] = next;
}

static int send_text(uint32_t kind, const char *format, va_list arguments)
{
    k2dsp_event event = {.kind = kind};
    int count = k2dsp_format(add_to_event, &event, format, arguments);
    k2dsp_post(&event);
    return count;
}

void k2dsp_fail(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    send_text(K2DSP_FAIL, format, arguments);
    va_end(arguments);
    k2dsp_await_reset();
}

__attribute__((weak)) int vprintf(const char *format, va_list arguments)
{
    return send_text(K2DSP_PRINT, format, arguments);
}

__attribute__((weak)) int printf(const char *format, ...)
{
    va_list arguments;
    int count;
    va_start(arguments, format);
    count = send_text(K2DSP_PRINT, format, arguments);
    va_end(arguments);
    return count;
}

__attribute__((weak)) int puts(const char *line)
{
    return printf("%s\n", line);
}

__attribute__((weak)) int putchar(int character)
{
    return printf("%c", character) == 1 ? (unsigned char)character : -1;
}
