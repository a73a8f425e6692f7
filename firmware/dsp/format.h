/* printf's formatting, to any destination. */
#ifndef K2DSP_FORMAT_H
#define K2DSP_FORMAT_H

#include <stdarg.h>

typedef void k2dsp_sink(void *context, char next);

/* Returns the number of characters. */
int k2dsp_format(k2dsp_sink *sink, void *context, const char *format, va_list arguments);

#endif
