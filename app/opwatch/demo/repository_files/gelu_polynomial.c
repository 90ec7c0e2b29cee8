#include <math.h>
#include <stddef.h>

// For x >= 0, within 3e-7 (Abramowitz and Stegun, 7.1.28).
static inline float erf_polynomial(float x) {
    float p = 0.0002765672f + x * 0.0000430638f;
    p = 0.0092705272f + x * (0.0001520143f + x * p);
    p = 1 + x * (0.0705230784f + x * (0.0422820123f + x * p));
    float p4 = (p * p) * (p * p);
    return 1 - 1 / ((p4 * p4) * (p4 * p4));
}

void gelu(float *restrict y, const float *restrict x, size_t n) {
    for (size_t i = 0; i < n; i++) {
        float size = fabsf(x[i]);
        y[i] = 0.5f * (x[i] + size * erf_polynomial(size * 0.70710678f));
    }
}
