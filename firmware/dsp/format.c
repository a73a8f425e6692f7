/* C99's conversions, but for %a, %n and wide characters. Numbers are exact, and correctly rounded. */
#include "format.h"

#include <stddef.h>
#include <stdint.h>

typedef struct {
    k2dsp_sink *sink; /* null while a field is only being measured */
    void *context;
    int count;
} output;

typedef struct {
    int is_left, has_zeros, is_alternative, width, precision; /* which is negative if absent */
    char sign, size, conversion; /* the sizes hh and ll are H and q */
} specification;

/* The number 0.d[count - 1]...d[1]d[0] times 10 to the power `point`. A double needs 767 digits. */
typedef struct {
    uint8_t digits[768];
    int count, point;
} decimal;

static void put(output *out, char next)
{
    if (out->sink)
        out->sink(out->context, next);
    out->count++;
}

static void repeat(output *out, char next, int times)
{
    while (times-- > 0)
        put(out, next);
}

/* Writes what comes before a field's `length` characters, and returns the spaces due after them. */
static int open_field(output *out, const specification *spec, const char *prefix, int length)
{
    int spare = spec->width - length;
    for (const char *next = prefix; *next; next++)
        spare--;
    repeat(out, ' ', spec->is_left || spec->has_zeros ? 0 : spare);
    while (*prefix)
        put(out, *prefix++);
    repeat(out, '0', !spec->is_left && spec->has_zeros ? spare : 0);
    return spec->is_left ? spare : 0;
}

static void put_text(output *out, specification *spec, const char *prefix, const char *text,
                     int length)
{
    int spaces;
    spec->has_zeros = 0;
    spaces = open_field(out, spec, prefix, length);
    while (length-- > 0)
        put(out, *text++);
    repeat(out, ' ', spaces);
}

static void put_integer(output *out, specification *spec, char sign, uint64_t value)
{
    char kind = spec->conversion, prefix[3] = {0}, digits[22];
    unsigned base = kind == 'o' ? 8 : kind == 'x' || kind == 'X' ? 16 : 10;
    int count = 0, zeros, spaces;
    prefix[0] = sign;
    if (base == 16 && spec->is_alternative && value != 0) {
        prefix[0] = '0';
        prefix[1] = kind;
    }
    for (; value != 0; value /= base)
        digits[count++] = (kind == 'X' ? "0123456789ABCDEF" : "0123456789abcdef")[value % base];
    zeros = (spec->precision < 0 ? 1 : spec->precision) - count;
    if (zeros < 1)
        zeros = base == 8 && spec->is_alternative;
    spec->has_zeros &= spec->precision < 0;
    spaces = open_field(out, spec, prefix, zeros + count);
    repeat(out, '0', zeros);
    while (count > 0)
        put(out, digits[--count]);
    repeat(out, ' ', spaces);
}

/* `factor` must be below 2^28. */
static void multiply(decimal *number, uint32_t factor)
{
    uint32_t carry = 0;
    int at;
    for (at = 0; at < number->count || carry != 0; at++) {
        carry += at < number->count ? number->digits[at] * factor : 0;
        number->digits[at] = (uint8_t)(carry % 10);
        carry /= 10;
    }
    number->point += at - number->count;
    number->count = at;
}

/* Sets `number` to mantissa times 2^exponent. Halving is multiplying by 5 and moving the point. */
static void expand(decimal *number, uint64_t mantissa, int exponent)
{
    for (number->count = 0; mantissa != 0; mantissa /= 10)
        number->digits[number->count++] = (uint8_t)(mantissa % 10);
    number->point = number->count + (exponent < 0 ? exponent : 0);
    for (int left = exponent < 0 ? -exponent : exponent; left > 0;) {
        uint32_t factor = 1;
        for (int step = 0; step < 12 && left > 0; step++, left--)
            factor *= exponent < 0 ? 5 : 2;
        multiply(number, factor);
    }
    if (number->count == 0)
        number->point = 1;
}

/* The digit `place` places after the first. */
static int digit(const decimal *number, int place)
{
    return place < 0 || place >= number->count ? 0 : number->digits[number->count - 1 - place];
}

/* Rounds to so many leading digits; a tie goes to the even one. */
static void round_to(decimal *number, int kept)
{
    int first_lost = digit(number, kept), breaks_tie = digit(number, kept - 1) % 2, at;
    for (at = 0; at < number->count - kept && at < number->count; at++) {
        breaks_tie |= at < number->count - kept - 1 && number->digits[at] != 0;
        number->digits[at] = 0;
    }
    if (first_lost + breaks_tie <= 5)
        return;
    for (; at < number->count && number->digits[at] == 9; at++)
        number->digits[at] = 0;
    if (at == number->count) {
        number->digits[number->count++] = 0;
        number->point++;
    }
    number->digits[at]++;
}

/* `exponent_mark` is e or E, or 0 for no exponent. */
static void put_digits(output *out, const specification *spec, const decimal *number,
                       char exponent_mark)
{
    int whole = exponent_mark ? 1 : number->point;
    for (int place = whole > 0 ? 0 : whole - 1; place < whole; place++)
        put(out, (char)('0' + digit(number, place)));
    repeat(out, '.', spec->precision > 0 || spec->is_alternative);
    for (int place = whole; place < whole + spec->precision; place++)
        put(out, (char)('0' + digit(number, place)));
    if (exponent_mark) {
        specification two_digits = {.precision = 2, .conversion = 'd'};
        int exponent = number->point - 1;
        put(out, exponent_mark);
        put_integer(out, &two_digits, exponent < 0 ? '-' : '+',
                    (uint64_t)(exponent < 0 ? -exponent : exponent));
    }
}

static void put_double(output *out, specification *spec, double value)
{
    union {
        double value;
        uint64_t bits;
    } it;
    const uint64_t one = (uint64_t)1 << 52;
    int is_upper = spec->conversion < 'a', exponent, spaces;
    char kind = spec->conversion | ('a' - 'A'), mark = is_upper ? 'E' : 'e', sign[2] = {0};
    output measured = {NULL, NULL, 0};
    decimal number;

    it.value = value;
    sign[0] = it.bits >> 63 ? '-' : spec->sign;
    exponent = (int)(it.bits >> 52 & 0x7FF);
    if (exponent == 0x7FF) {
        put_text(out, spec, sign, &"infINFnanNAN"[6 * (it.bits % one != 0) + 3 * is_upper], 3);
        return;
    }
    expand(&number, it.bits % one + (exponent ? one : 0), (exponent ? exponent : 1) - 1075);
    if (spec->precision < 0)
        spec->precision = 6;
    if (kind == 'g') {
        int shown = spec->precision > 0 ? spec->precision : 1;
        round_to(&number, shown);
        kind = number.point > -4 && number.point <= shown ? 'f' : 'e';
        while (!spec->is_alternative && shown > 1 && digit(&number, shown - 1) == 0)
            shown--;
        spec->precision = shown - (kind == 'f' ? number.point : 1);
    } else {
        round_to(&number, spec->precision + (kind == 'f' ? number.point : 1));
    }
    put_digits(&measured, spec, &number, kind == 'e' ? mark : 0);
    spaces = open_field(out, spec, sign, measured.count);
    put_digits(out, spec, &number, kind == 'e' ? mark : 0);
    repeat(out, ' ', spaces);
}

static int parse_number(const char **format, va_list *arguments)
{
    int number = 0;
    if (**format == '*') {
        ++*format;
        return va_arg(*arguments, int);
    }
    while (**format >= '0' && **format <= '9')
        number = 10 * number + *(*format)++ - '0';
    return number;
}

/* Reads from after the % up to the conversion, at which it leaves `format`. */
static specification parse(const char **format, va_list *arguments)
{
    specification spec = {.precision = -1};
    const char *next = *format;
    for (; *next == '-' || *next == '0' || *next == '#' || *next == '+' || *next == ' '; next++) {
        spec.is_left |= *next == '-';
        spec.has_zeros |= *next == '0';
        spec.is_alternative |= *next == '#';
        if (*next == '+' || (*next == ' ' && !spec.sign))
            spec.sign = *next;
    }
    spec.width = parse_number(&next, arguments);
    if (spec.width < 0) {
        spec.is_left = 1;
        spec.width = -spec.width;
    }
    if (*next == '.') {
        next++;
        spec.precision = parse_number(&next, arguments);
    }
    for (; *next == 'h' || *next == 'l' || *next == 'L' || *next == 'j' || *next == 'z' ||
           *next == 't'; next++)
        spec.size = spec.size == 'h' ? 'H' : spec.size == 'l' || *next == 'j' ? 'q' : *next;
    spec.conversion = *next;
    *format = next;
    return spec;
}

/* An integer argument, extended to 64 bits. On a C66x and the hosts, size_t is as wide as long. */
static uint64_t take_integer(char size, int is_signed, va_list *arguments)
{
    int is_long = size == 'l' || size == 'z' || size == 't';
    size_t bytes = size == 'q' ? 8 : is_long ? sizeof(long) : size == 'h' ? 2 : size == 'H' ? 1 : 4;
    uint64_t top = (uint64_t)1 << (8 * bytes - 1);
    uint64_t value = size == 'q' ? va_arg(*arguments, unsigned long long)
                     : is_long   ? va_arg(*arguments, unsigned long)
                                 : va_arg(*arguments, unsigned);
    value &= 2 * top - 1;
    return is_signed ? (value ^ top) - top : value;
}

static void convert(output *out, specification *spec, va_list *arguments)
{
    const char *text;
    char character;
    uint64_t value;
    int length = 0;
    switch (spec->conversion) {
    case 'd': case 'i':
        value = take_integer(spec->size, 1, arguments);
        put_integer(out, spec, value >> 63 ? '-' : spec->sign, value >> 63 ? 0 - value : value);
        break;
    case 'u': case 'o': case 'x': case 'X':
        put_integer(out, spec, 0, take_integer(spec->size, 0, arguments));
        break;
    case 'p':
        spec->conversion = 'x';
        spec->is_alternative = 1;
        put_integer(out, spec, 0, (uintptr_t)va_arg(*arguments, void *));
        break;
    case 'e': case 'E': case 'f': case 'F': case 'g': case 'G':
        put_double(out, spec, spec->size == 'L' ? (double)va_arg(*arguments, long double)
                                                : va_arg(*arguments, double));
        break;
    case 'c':
        character = (char)va_arg(*arguments, int);
        put_text(out, spec, "", &character, 1);
        break;
    case 's':
        text = va_arg(*arguments, const char *);
        text = text ? text : "(null)";
        while (length != spec->precision && text[length])
            length++;
        put_text(out, spec, "", text, length);
        break;
    default:
        repeat(out, '%', spec->conversion != '%');
        put(out, spec->conversion);
    }
}

int k2dsp_format(k2dsp_sink *sink, void *context, const char *format, va_list arguments)
{
    output out = {sink, context, 0};
    va_list rest;
    va_copy(rest, arguments);
    for (; *format; format++) {
        specification spec;
        if (*format != '%') {
            put(&out, *format);
            continue;
        }
        format++;
        spec = parse(&format, &rest);
        if (spec.conversion == 0)
            break;
        convert(&out, &spec, &rest);
    }
    va_end(rest);
    return out.count;
}
