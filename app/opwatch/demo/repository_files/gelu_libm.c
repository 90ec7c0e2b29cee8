#include <math.h>
#include <stddef.h>

void gelu(float *restrict y, const float *restrict x, size_t n) {
    for (size_t i = 0; i < n; i++) {
        float size = fabsf(x[i]);
        y[i] = 0.5f * (x[i] + size * erff(size * 0.70710678f));
    }
}
