// Vector forms of the functions that libm has only for scalars. The polynomials are minimax fits.
#pragma once

#include "simd.h"

// 2 to the x, for x up to 127, within 2e-7 of it. Below -126.5 it is 0.
INLINE vf32 power_of_two(vf32 x) {
  // Adding this rounds to an integer, and leaves its biased exponent in the lowest bits.
  const float rounder = 0x1.8p23f + 127;
  x = maximum(splat(-127), x);
  const vf32 rounded = x + rounder, f = x - (rounded - rounder);
  vf32 p = f * 0.00132647423f + 0.00967151798f;
  p = p * f + 0.0555073376f;
  p = p * f + 0.24022242f;
  p = p * f + 0.693146978f;
  return (p * f + 1) * (vf32)((vu32)rounded << 23);
}

// x Phi(x), within 1e-6, as max(x, 0) - |x| Phi(-|x|). The logarithm of the tail is nearly a
// parabola, so a short polynomial fits it, and past 6 the tail is under 1e-9.
INLINE vf32 gelu(vf32 x) {
  const vf32 a = minimum(splat(6), absolute(x));
  vf32 p = a * -0.000491607253f + 0.0072238614f;
  p = p * a - 0.0522094182f;
  p = p * a - 0.459531818f;
  p = p * a - 1.15102274f;
  return maximum(splat(0), x) - a * power_of_two(p * a - 1);
}

INLINE vf32 load_halves(const uint16_t *from) {
#if defined(__AVX512F__)
  return _mm512_cvtph_ps(_mm256_loadu_si256((const __m256i *)from));
#elif defined(__AVX2__) && defined(__F16C__)
  return _mm256_cvtph_ps(_mm_loadu_si128((const __m128i *)from));
#elif defined(__aarch64__)
  return vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(from)));
#else
  vu32 bits = {0};
  for (int lane = 0; lane < LANES; lane++) bits[lane] = from[lane];
  const vf32 finite = (vf32)((bits & 0x7FFF) << 13) * 0x1p112f;
  const vu32 special = (vu32)(finite >= 65536.0f) & 0x7F800000;
  return (vf32)((vu32)finite | special | (bits & 0x8000) << 16);
#endif
}

INLINE float sum_of_lanes(vf32 v) {
#if defined(__AVX512F__)
  return _mm512_reduce_add_ps(v);
#elif defined(__aarch64__)
  return vaddvq_f32(v);
#else
  float sum = 0;
  for (int lane = 0; lane < LANES; lane++) sum += v[lane];
  return sum;
#endif
}

INLINE float largest_lane(vf32 v) {
#if defined(__AVX512F__)
  return _mm512_reduce_max_ps(v);
#elif defined(__aarch64__)
  return vmaxvq_f32(v);
#else
  float largest = v[0];
  for (int lane = 1; lane < LANES; lane++) largest = v[lane] > largest ? v[lane] : largest;
  return largest;
#endif
}
