/* tones N FRAMES CHANNELS: makes samples for pipeline.c, and prints the tones that it plants.
 *
 * Each frame is N x N complex floats: noise, and two tones that are each 24 dB weaker. The files
 * channel0, channel1, ... get equal shares of its rows. */
#include <complex.h>
#include <math.h>

#include "common.h"

enum { TONES = 2 };

/* The row (axis 0) or the column (axis 1) of a tone's bin. */
static int bin(int frame, int tone, int axis, int n)
{
    return (int)(noise(0, frame, 2 * tone + axis) % (uint32_t)n);
}

static float complex sample(int frame, int row, int column, int n)
{
    uint32_t bits = noise(1 + frame, row, column);
    double complex sum = (int16_t)bits / 32768.0 + (int16_t)(bits >> 16) / 32768.0 * I;
    for (int tone = 0; tone < TONES; tone++) {
        int phase = (bin(frame, tone, 0, n) * row + bin(frame, tone, 1, n) * column) % n;
        sum += 0.05 * cexp(2 * acos(-1) * I * phase / n);
    }
    return (float complex)sum;
}

int main(int argc, char **argv)
{
    int n = argc == 4 ? atoi(argv[1]) : 0, frames = n ? atoi(argv[2]) : 0;
    int channels = n ? atoi(argv[3]) : 0;
    if (n < 256 || n > 4096 || channels < 1 || n % channels != 0) {
        fputs("usage: tones N FRAMES CHANNELS, where N is from 256 to 4096, and CHANNELS divides it\n",
              stderr);
        return 2;
    }
    for (int channel = 0, rows = n / channels; channel < channels; channel++) {
        char name[32];
        snprintf(name, sizeof name, "channel%d", channel);
        FILE *file = fopen(name, "wb");
        for (int frame = 0; file && frame < frames; frame++)
            for (int i = channel * rows * n; i < (channel + 1) * rows * n; i++) {
                float complex value = sample(frame, i / n, i % n, n);
                fwrite(&value, sizeof value, 1, file);
            }
        if (!file || ferror(file) || fclose(file)) {
            perror(name);
            return 1;
        }
    }
    for (int frame = 0; frame < frames; frame++)
        for (int tone = 0; tone < TONES; tone++)
            printf("frame %d has a tone at row %d, column %d\n", frame, bin(frame, tone, 0, n),
                   bin(frame, tone, 1, n));
    return 0;
}
