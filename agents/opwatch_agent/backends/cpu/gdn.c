// The gated delta rule. The state is kept transposed, as M[j, c]: value channels lie across the
// lanes of a vector, so each sum over j needs no step between lanes. Subnormals are never flushed.
#include "task.h"
#include "vmath.h"

// A strip is two vectors of f32. This many are in flight, to cover the latency of their sums.
enum { STRIP = 2 * LANES, STRIPS = 4 };
_Static_assert(HEAD_SIZE % (STRIP * STRIPS) == 0, "a head is a whole number of blocks");

typedef uint16_t Half;
typedef struct {
  vf32 low, high;
} Strip;

INLINE void store_halves(Half *to, vf32 value) {
#if defined(__AVX512F__)
  _mm256_storeu_si256((__m256i *)to, _mm512_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT));
#elif defined(__AVX2__) && defined(__F16C__)
  _mm_storeu_si128((__m128i *)to, _mm256_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT));
#elif defined(__aarch64__)
  vst1_u16(to, vreinterpret_u16_f16(vcvt_f16_f32(value)));
#else
  // For values within f16's range. Adding 0.5 rounds a small one to a multiple of 2^-24, which is
  // its subnormal form. A larger one has its exponent rebased, and is rounded half to even.
  const vf32 size = absolute(value);
  const vu32 bits = (vu32)size, small = (vu32)(size + 0.5f) & 0x7FF;
  const vu32 large = (bits - (112u << 23) + 0xFFF + (bits >> 13 & 1)) >> 13;
  const vu32 halves = (vu32)choose(size < 0x1p-14f, (vf32)small, (vf32)large);
  for (int lane = 0; lane < LANES; lane++) to[lane] = halves[lane] | (value[lane] < 0) << 15;
#endif
}

INLINE Strip load_strip(const Half *from) {
  return (Strip){load_halves(from), load_halves(from + LANES)};
}

// Rounds a strip into memory, and returns what is then there.
INLINE Strip store_strip(Half *to, Strip value) {
  store_halves(to, value.low);
  store_halves(to + LANES, value.high);
  return load_strip(to);
}

INLINE Strip add_scaled(Strip sum, Strip x, float factor) {
  return (Strip){sum.low + x.low * factor, sum.high + x.high * factor};
}

// One token's vector for one head, in both widths.
typedef struct {
  const Half *half;
  float wide[HEAD_SIZE];
} Vector;

INLINE void widen(Vector *vector, const Half *from) {
  vector->half = from;
  for (int j = 0; j < HEAD_SIZE; j += LANES) store(vector->wide + j, load_halves(from + j));
}

// `decayed` and `updated` change a strip of the state, and return its new value.
#if defined(__ARM_FEATURE_FP16_VECTOR_ARITHMETIC)
ANSWER(arithmetic, "neon-fp16")

INLINE float16x8_t native(const Half *from) { return vreinterpretq_f16_u16(vld1q_u16(from)); }

INLINE float16x8_t repeated(const Half *from) { return vreinterpretq_f16_u16(vld1q_dup_u16(from)); }

INLINE Strip stored(Half *to, float16x8_t value) {
  vst1q_u16(to, vreinterpretq_u16_f16(value));
  return (Strip){vcvt_f32_f16(vget_low_f16(value)), vcvt_high_f32_f16(value)};
}

INLINE Strip decayed(Half *m, const Vector *decay, int j) {
  return stored(m, vmulq_f16(native(m), repeated(decay->half + j)));
}

INLINE Strip updated(Half *m, const Half *u, const Vector *k, int j) {
  return stored(m, vfmaq_f16(native(m), native(u), repeated(k->half + j)));
}
#else
#if defined(__AVX2__) && defined(__F16C__)
ANSWER(arithmetic, VECTORS "-f16c")
#else
ANSWER(arithmetic, VECTORS "-f32")
#endif

INLINE Strip decayed(Half *m, const Vector *decay, int j) {
  const Strip old = load_strip(m);
  return store_strip(m, (Strip){old.low * decay->wide[j], old.high * decay->wide[j]});
}

INLINE Strip updated(Half *m, const Half *u, const Vector *k, int j) {
  return store_strip(m, add_scaled(load_strip(m), load_strip(u), k->wide[j]));
}
#endif

typedef Half Block[HEAD_SIZE][STRIPS][STRIP];

// Takes one block of value channels through one token.
INLINE void step(Block m, const Vector *q, const Vector *k, const Vector *decay, const Half *v,
                 float *out) {
  Strip recalled[STRIPS] = {0}, answer[STRIPS] = {0};
  for (int j = 0; j < HEAD_SIZE; j++) {
    UNROLLED for (int s = 0; s < STRIPS; s++) {
      recalled[s] = add_scaled(recalled[s], decayed(m[j][s], decay, j), k->wide[j]);
    }
  }
  Half u[STRIPS][STRIP];
  UNROLLED for (int s = 0; s < STRIPS; s++) {
    const Strip error = add_scaled(load_strip(v + s * STRIP), recalled[s], -1);
    store_strip(u[s], (Strip){0.5f * error.low, 0.5f * error.high});
  }
  for (int j = 0; j < HEAD_SIZE; j++) {
    UNROLLED for (int s = 0; s < STRIPS; s++) {
      answer[s] = add_scaled(answer[s], updated(m[j][s], u[s], k, j), q->wide[j]);
    }
  }
  UNROLLED for (int s = 0; s < STRIPS; s++) {
    store(out + s * STRIP, answer[s].low);
    store(out + s * STRIP + LANES, answer[s].high);
  }
}

typedef struct {
  const Half *q, *k, *v, *decay;
  float *out;
  int64_t tokens, heads;
} Sequence;

TASK(gdn, Sequence) {
  const Sequence a = *args;
  _Alignas(64) Block state[HEAD_SIZE / (STRIPS * STRIP)];
  Vector q, k, decay;
  for (int64_t head = worker; head < a.heads; head += workers) {
    memset(state, 0, sizeof state);
    for (int64_t token = 0; token < a.tokens; token++) {
      const int64_t at = (token * a.heads + head) * HEAD_SIZE;
      widen(&q, a.q + at);
      widen(&k, a.k + at);
      widen(&decay, a.decay + at);
      for (int c = 0; c < HEAD_SIZE; c += STRIPS * STRIP) {
        step(state[c / (STRIPS * STRIP)], &q, &k, &decay, a.v + at + c, a.out + at + c);
      }
    }
  }
}
