// A piece is one of the processor's vectors.
//
// The few instructions that GNU vectors lack are written in assembly, because parsing immintrin.h
// takes longer than compiling a chain.
#include <stddef.h>

#include "task.h"

#if defined(__AVX512BW__) && defined(__AVX512VL__)
#define LANES 16
#elif defined(__AVX2__)
#define LANES 8
#else
#define LANES 4
#endif
#define PARTS 1
#define BYTES_AHEAD 512

#define GLOBAL
#define INLINE static inline __attribute__((always_inline))
#define EACH(index, count) _Pragma("GCC unroll 16") for (int index = 0; index < (count); index++)
#define ROLLED _Pragma("GCC unroll 1")
#define EACH_LANE(lane, count) ROLLED for (int lane = 0; lane < (count); lane++)
#define CONVERTED __builtin_convertvector
#define VECTOR_OF(type) type __attribute__((vector_size(sizeof(type) * LANES)))

typedef uint8_t u8;
typedef uint16_t u16;
typedef uint32_t u32;

typedef VECTOR_OF(float) Real;
typedef VECTOR_OF(int32_t) Whole;
typedef VECTOR_OF(u32) Bits;
typedef VECTOR_OF(u16) Shorts;
typedef VECTOR_OF(u8) Bytes;

typedef struct {
  Bits part[PARTS];
} Stored;
#define LANE(stored, lane) (stored).part[0][lane]

INLINE Real spread(float x) { return x - (Real){0}; }
INLINE Bits spread_bits(u32 bits) { return bits + (Bits){0}; }
INLINE Real from_bits(Bits bits) { return (Real)bits; }
INLINE Bits to_bits(Real x) { return (Bits)x; }
INLINE Real from_whole(Whole whole) { return CONVERTED(whole, Real); }
INLINE Whole to_whole(Real x) { return CONVERTED(x, Whole); }

INLINE Real if_less(Real a, Real b, Real yes, Real no) {
  return (Real)(((a < b) & (Whole)yes) | (~(a < b) & (Whole)no));
}

INLINE Real lane_numbers(int part) {
  Real numbers = {0};
  EACH(lane, LANES) { numbers[lane] = lane; }
  return numbers;
}

#if defined(__F16C__) && defined(__AVX2__)
#define WIDEN_HALVES(to, from) __asm__("vcvtph2ps %1, %0" : "=v"(to) : "v"(from))
#define NARROW_HALVES(to, from) __asm__("vcvtps2ph $0, %1, %0" : "=v"(to) : "v"(from))
#elif defined(__aarch64__)
#define WIDEN_HALVES(to, from) __asm__("fcvtl %0.4s, %1.4h" : "=w"(to) : "w"(from))
#define NARROW_HALVES(to, from) __asm__("fcvtn %0.4h, %1.4s" : "=w"(to) : "w"(from))
#endif

INLINE Real from_halves(Bits bits) {
#ifdef WIDEN_HALVES
  Real x;
  WIDEN_HALVES(x, CONVERTED(bits, Shorts));
  return x;
#else
  const Real size = (Real)((bits & 0x7FFF) << 13) * 0x1p112f;
  return (Real)((Bits)size | ((Bits)(size >= 65536.0f) & 0x7F800000) | (bits & 0x8000) << 16);
#endif
}

INLINE Bits to_halves(Real x) {
#ifdef NARROW_HALVES
  Shorts halves;
  NARROW_HALVES(halves, x);
  return CONVERTED(halves, Bits);
#else
  Real size = (Real)((Bits)x & 0x7FFFFFFF);
  size = if_less(size, spread(65536), size, spread(65536));
  // A sum with 2^13 times the number's power of two keeps just the bits that an f16 has.
  const Real power = if_less(size, spread(0x1p-14f), spread(0x1p-14f), size);
  const Real rounder = (Real)((Bits)power & 0x7F800000) * 0x1p13f;
  return (Bits)((size + rounder - rounder) * 0x1p-112f) >> 13 | ((Bits)x >> 16 & 0x8000);
#endif
}

// These move the first `bytes` bytes of a vector, and touch no memory behind them.
#if LANES == 16
#define LOAD_SOME(vector, from, bytes) \
  __asm__("vmovdqu8 %1, %0%{%2%}%{z%}" \
          : "=v"(vector)               \
          : "m"(*(const u8(*)[sizeof vector])(from)), "Yk"((1ull << (bytes)) - 1))
#define STORE_SOME(to, vector, bytes)         \
  __asm__("vmovdqu8 %1, %0%{%2%}"             \
          : "+m"(*(u8(*)[sizeof vector])(to)) \
          : "v"(vector), "Yk"((1ull << (bytes)) - 1))
#else
#define LOAD_SOME(vector, from, bytes) memcpy(&vector, from, bytes)
#define STORE_SOME(to, vector, bytes) memcpy(to, &vector, bytes)
#endif

#define MOVERS(Vector)                                                \
  INLINE Vector load_##Vector(const u8 *from, int count) {            \
    Vector whole, some = {0};                                         \
    if (__builtin_expect(count == LANES, 1)) {                        \
      memcpy(&whole, from, sizeof whole);                             \
      return whole;                                                   \
    }                                                                 \
    LOAD_SOME(some, from, count * sizeof some[0]);                    \
    return some;                                                      \
  }                                                                   \
  INLINE void store_##Vector(u8 *to, const Vector whole, int count) { \
    if (__builtin_expect(count == LANES, 1)) {                        \
      memcpy(to, &whole, sizeof whole);                               \
    } else {                                                          \
      const Vector some = whole;                                      \
      STORE_SOME(to, some, count * sizeof some[0]);                   \
    }                                                                 \
  }
MOVERS(Bits)
MOVERS(Shorts)
MOVERS(Bytes)

INLINE Stored load_stored(const u8 *from, int size, int count) {
  Bits bits;
  // With two operands in memory, the processor's own prefetching falls behind. This never faults.
  __builtin_prefetch(from + BYTES_AHEAD);
  if (size == 4) return (Stored){{load_Bits(from, count)}};
#if LANES == 16
  // GCC would widen a vector half by half.
  if (size == 2) __asm__("vpmovzxwd %1, %0" : "=v"(bits) : "v"(load_Shorts(from, count)));
  if (size == 1) __asm__("vpmovzxbd %1, %0" : "=v"(bits) : "v"(load_Bytes(from, count)));
#else
  if (size == 2) bits = CONVERTED(load_Shorts(from, count), Bits);
  if (size == 1) bits = CONVERTED(CONVERTED(load_Bytes(from, count), Shorts), Bits);
#endif
  return (Stored){{bits}};
}

// A streaming store bypasses the caches. Its address is a multiple of the vector's size.
INLINE void store_stored(u8 *to, int size, Stored stored, int count, int streaming) {
  const Shorts shorts = CONVERTED(stored.part[0], Shorts);
  if (size == 1) return store_Bytes(to, CONVERTED(shorts, Bytes), count);
  if (size == 2) return store_Shorts(to, shorts, count);
  if (!streaming || count < LANES) return store_Bits(to, stored.part[0], count);
#if defined(__AVX__)
  __asm__("vmovntps %1, %0" : "=m"(*(Bits *)to) : "v"(stored.part[0]));
#elif defined(__x86_64__)
  __asm__("movntps %1, %0" : "=m"(*(Bits *)to) : "x"(stored.part[0]));
#else
  store_Bits(to, stored.part[0], count);
#endif
}

// The even lanes of two pieces.
INLINE Stored evens(Stored low, Stored high) {
  Stored even = {0};
#ifdef __clang__
  EACH(lane, LANES) { LANE(even, lane) = LANE(lane < LANES / 2 ? low : high, 2 * lane % LANES); }
#else
  even.part[0] = __builtin_shuffle(low.part[0], high.part[0], 2 * to_whole(lane_numbers(0)));
#endif
  return even;
}
