// The processor's ceilings: a plain copy, and independent chains of multiply-adds.
#include "simd.h"
#include "task.h"

typedef struct {
  const float *in;
  float *out;
  int64_t count, streaming;
} Copy;

TASK(copy, Copy) {
  const Copy a = *args;
  const Span span = share(a.count, LINE_FLOATS, worker, workers);
  for (int64_t i = span.begin; i < span.end; i += LANES)
    put(a.out + i, load(a.in + i), a.streaming);
  stream_fence();
}

typedef struct {
  float *out;
  int64_t lanes, steps, period;
  double factor, addend;
} Chains;

// Enough to cover the latency on every pipe, and few enough to stay in registers.
#if defined(__AVX512F__) || defined(__aarch64__)
enum { CHAINS = 24 };
#else
enum { CHAINS = 12 };
#endif

TASK(multiply_add, Chains) {
  const Chains a = *args;
  const vf32 factor = splat(a.factor), addend = splat(a.addend);
  const Span span = share(a.lanes, LINE_FLOATS, worker, workers);
  for (int64_t first = span.begin; first < span.end; first += CHAINS * LANES) {
    vf32 x[CHAINS];
    UNROLLED for (int c = 0; c < CHAINS; c++) {
      const vu32 lanes = lane_numbers() + (uint32_t)(first + c * LANES);
      x[c] = __builtin_convertvector((vi32)(lanes & (uint32_t)(a.period - 1)), vf32);
    }
    for (int64_t step = 0; step < a.steps; step++) {
#if defined(__aarch64__)
      // NEON's multiply-add overwrites its addend, so x * factor + addend would need a move too.
      UNROLLED for (int c = 0; c < CHAINS; c++) x[c] = vfmaq_f32(x[c], factor, addend);
#else
      UNROLLED for (int c = 0; c < CHAINS; c++) x[c] = x[c] * factor + addend;
#endif
    }
    UNROLLED for (int c = 0; c < CHAINS; c++) {
      const int64_t at = first + c * LANES;
      if (at < span.end) store_part(a.out + at, x[c], smaller(LANES, span.end - at));
    }
  }
}
