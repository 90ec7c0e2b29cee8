// Dependent integer chains, one in each vector lane, several vectors interleaved.
#include "simd.h"
#include "task.h"

// acc plus the four products of x's and y's signed bytes, by the hardware's instruction.
#if defined(__AVX512VNNI__) || (defined(__AVXVNNI__) && LANES == 8)
#define INSTRUCTION "vpdpbusd"
#if LANES == 16
#define UNSIGNED_BY_SIGNED(acc, u, s) \
  (vu32) _mm512_dpbusd_epi32((__m512i)(acc), (__m512i)(u), (__m512i)(s))
#else
#define UNSIGNED_BY_SIGNED(acc, u, s) \
  (vu32) _mm256_dpbusd_avx_epi32((__m256i)(acc), (__m256i)(u), (__m256i)(s))
#endif
// VNNI takes x as unsigned. Flipping its sign bits adds 128 to each byte, which is taken off again.
INLINE vu32 dot_instruction(vu32 acc, vu32 x, vu32 y) {
  const vu32 zero = {0}, signs = zero + 0x80808080;
  return UNSIGNED_BY_SIGNED(acc, x ^ signs, y) - UNSIGNED_BY_SIGNED(zero, signs, y);
}
#elif defined(__ARM_FEATURE_DOTPROD)
#define INSTRUCTION "sdot"
INLINE vu32 dot_instruction(vu32 acc, vu32 x, vu32 y) {
  return (vu32)vdotq_s32((int32x4_t)acc, (int8x16_t)x, (int8x16_t)y);
}
#endif

INLINE vi32 signed_byte(vu32 v, int byte) { return (vi32)(v << (24 - 8 * byte)) >> 24; }

INLINE vu32 dot_spelled_out(vu32 acc, vu32 x, vu32 y) {
  UNROLLED for (int b = 0; b < 4; b++) acc += (vu32)(signed_byte(x, b) * signed_byte(y, b));
  return acc;
}

INLINE vu32 mix(vu32 v) {
  v = (v ^ v >> 16) * 0x7FEB352D;
  v = (v ^ v >> 15) * 0x846CA68B;
  return v ^ v >> 16;
}

INLINE vu32 rotate(vu32 v) {
#if defined(__AVX512F__)
  return (vu32)_mm512_rol_epi32((__m512i)v, 7);
#elif defined(__aarch64__)
  return vsriq_n_u32(v << 7, v, 25);
#else
  return v << 7 | v >> 25;
#endif
}

typedef struct {
  uint32_t *out;
  const uint32_t *seed;
  int64_t lanes, steps;
} Lanes;

typedef vu32 (*Dot)(vu32 acc, vu32 x, vu32 y);

// Three vectors of state for each chain must stay in registers.
#if defined(__AVX512F__) || defined(__aarch64__)
enum { CHAINS = 8 };
#else
enum { CHAINS = 4 };
#endif

// Without a `dot`, this is the alu case.
INLINE void run_chains(const Lanes a, Span span, Dot dot) {
  const uint32_t K = 0x9E3779B1;
  for (int64_t first = span.begin; first < span.end; first += CHAINS * LANES) {
    vu32 x[CHAINS], y[CHAINS], acc[CHAINS], out[CHAINS], step = {0};
    UNROLLED for (int c = 0; c < CHAINS; c++) {
      x[c] = mix((lane_numbers() + (uint32_t)(first + c * LANES)) ^ *a.seed);
      y[c] = x[c] ^ 0x5BD1E995;
      acc[c] = dot ? mix(x[c]) : (vu32){0};
    }
    for (int64_t s = 0; s < a.steps; s++, step += 1) {
      UNROLLED for (int c = 0; c < CHAINS; c++) {
        if (dot) {
          acc[c] = dot(acc[c], x[c], y[c]);
          x[c] = x[c] * K + acc[c];
          y[c] = rotate(y[c]) ^ (acc[c] + step);
        } else {
          x[c] = x[c] * K + rotate(y[c]);
          y[c] = (y[c] ^ x[c]) + step;
        }
      }
    }
    UNROLLED for (int c = 0; c < CHAINS; c++) out[c] = acc[c] ^ x[c] ^ y[c];
    memcpy(a.out + first, out, 4 * smaller(CHAINS * LANES, span.end - first));
  }
}

INLINE Span own_lanes(const Lanes *args, int worker, int workers) {
  return share(args->lanes, CHAINS * LANES, worker, workers);
}

TASK(alu, Lanes) { run_chains(*args, own_lanes(args, worker, workers), NULL); }

TASK(dot4e, Lanes) { run_chains(*args, own_lanes(args, worker, workers), dot_spelled_out); }

#ifdef INSTRUCTION
TASK(dot4i, Lanes) { run_chains(*args, own_lanes(args, worker, workers), dot_instruction); }
#else
#define INSTRUCTION ""
#endif

ANSWER(instruction, INSTRUCTION)
