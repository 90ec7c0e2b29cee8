// The widest vectors that the target has, as GNU vector types.
#pragma once

#include <stdint.h>
#include <string.h>

#if defined(__x86_64__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#if defined(__AVX512F__)
#define LANES 16
#define VECTORS "avx512"
#elif defined(__AVX2__)
#define LANES 8
#define VECTORS "avx2"
#elif defined(__aarch64__)
#define LANES 4
#define VECTORS "neon"
#else
#define LANES 4
#define VECTORS "128-bit"
#endif

#define LINE_FLOATS 16
#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 32")

typedef float vf32 __attribute__((vector_size(4 * LANES)));
typedef int32_t vi32 __attribute__((vector_size(4 * LANES)));
typedef uint32_t vu32 __attribute__((vector_size(4 * LANES)));
typedef float unaligned_vf32 __attribute__((vector_size(4 * LANES), aligned(4)));

INLINE vf32 splat(float value) { return value - (vf32){0}; }

INLINE vu32 lane_numbers(void) {
  vu32 numbers = {0};
  for (int lane = 0; lane < LANES; lane++) numbers[lane] = lane;
  return numbers;
}

INLINE vf32 load(const float *from) { return *(const unaligned_vf32 *)from; }

INLINE void store(float *to, vf32 value) { *(unaligned_vf32 *)to = value; }

// The first `count` lanes, at most LANES. The memory behind them is not touched.
INLINE vf32 load_part(const float *from, int64_t count) {
#if defined(__AVX512F__)
  return _mm512_maskz_loadu_ps((1u << count) - 1, from);
#elif defined(__AVX2__)
  return _mm256_maskload_ps(from, (__m256i)((vi32)lane_numbers() < (int32_t)count));
#else
  vf32 value = {0};
  memcpy(&value, from, 4 * count);
  return value;
#endif
}

INLINE void store_part(float *to, vf32 value, int64_t count) {
#if defined(__AVX512F__)
  _mm512_mask_storeu_ps(to, (1u << count) - 1, value);
#else
  memcpy(to, &value, 4 * count);
#endif
}

// A store past the caches, to an address aligned to the vector. End with stream_fence().
INLINE void stream(float *to, vf32 value) {
#if defined(__AVX512F__)
  _mm512_stream_ps(to, value);
#elif defined(__AVX2__)
  _mm256_stream_ps(to, value);
#elif defined(__x86_64__)
  _mm_stream_ps(to, value);
#else
  // ARM cores notice whole lines being written, and stream by themselves.
  store(to, value);
#endif
}

INLINE void stream_fence(void) {
#if defined(__x86_64__)
  _mm_sfence();
#endif
}

INLINE void put(float *to, vf32 value, int streaming) {
  streaming ? stream(to, value) : store(to, value);
}

INLINE vf32 choose(vi32 condition, vf32 yes, vf32 no) {
  return (vf32)((condition & (vi32)yes) | (~condition & (vi32)no));
}

// For maximum and minimum, a NaN in `b` is the answer.
INLINE vf32 maximum(vf32 a, vf32 b) {
#if defined(__AVX512F__)
  return _mm512_max_ps(a, b);
#elif defined(__AVX2__)
  return _mm256_max_ps(a, b);
#elif defined(__aarch64__)
  return vmaxq_f32(a, b);
#else
  return choose(a > b, a, b);
#endif
}

INLINE vf32 minimum(vf32 a, vf32 b) {
#if defined(__AVX512F__)
  return _mm512_min_ps(a, b);
#elif defined(__AVX2__)
  return _mm256_min_ps(a, b);
#elif defined(__aarch64__)
  return vminq_f32(a, b);
#else
  return choose(a < b, a, b);
#endif
}

INLINE vf32 absolute(vf32 x) { return (vf32)((vu32)x & 0x7FFFFFFF); }
