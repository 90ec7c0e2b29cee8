// Times `gelu`, checks its answer, and prints the results as an opwatch run document.

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { SIZE = 1 << 18, SAMPLES = 20 };

void gelu(float *y, const float *x, size_t n);

static float x[SIZE], y[SIZE];

// The processor's time, which other programs on a busy machine do not add to.
static double seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec + now.tv_nsec * 1e-9;
}

static int is_right(void) {
    for (size_t i = 0; i < SIZE; i += 61) {
        double expected = 0.5 * x[i] * (1 + erf(x[i] / sqrt(2)));
        if (!(fabs(y[i] - expected) < 1e-5)) return 0;
    }
    return 1;
}

int main(void) {
    for (size_t i = 0; i < SIZE; i++) x[i] = (float)(6 * drand48() - 3);
    gelu(y, x, SIZE);

    printf("{\"results\": [{\"suite\": \"activations\", \"name\": \"gelu\", ");
    printf("\"params\": {\"n\": %d}, \"backend\": \"cpu\", \"unit\": \"s\", \"samples\": [", SIZE);
    for (int sample = 0; sample < SAMPLES; sample++) {
        double start = seconds();
        gelu(y, x, SIZE);
        printf("%s%.9f", sample ? ", " : "", seconds() - start);
    }
    printf("], %s}]}\n", is_right() ? "\"verified\": true" : "\"status\": \"wrong\"");
    return 0;
}
