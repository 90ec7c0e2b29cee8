// Dependent integer chains. A work-item takes VECTOR_WIDTH lanes: one on a GPU, and a vector on a
// processor.

#define K 0x9E3779B1u

#if VECTOR_WIDTH == 1
typedef u32 Lanes;
#define signed_byte(v, n) ((u32)(i8)((v) >> 8 * (n)))
#else
typedef VECTOR(uint) Lanes;
#define signed_byte(v, n) VECTOR(as_uint)(VECTOR(as_int)((v) << (24 - 8 * (n))) >> 24)
#endif

typedef union {
  Lanes all;
  u32 each[VECTOR_WIDTH];
} Split;

INLINE Lanes lane_numbers(void) {
  Split numbers;
  EACH(n, VECTOR_WIDTH) { numbers.each[n] = (u32)global_index() * VECTOR_WIDTH + n; }
  return numbers.all;
}

INLINE void store_lanes(GLOBAL u32 *out, i64 count, Lanes values) {
  const Split split = {values};
  const i64 first = global_index() * VECTOR_WIDTH;
  EACH(n, VECTOR_WIDTH) {
    if (first + n < count) out[first + n] = split.each[n];
  }
}

INLINE Lanes rotated(Lanes v) { return v << 7 | v >> 25; }

INLINE Lanes mixed(Lanes v) {
  v = (v ^ v >> 16) * 0x7FEB352Du;
  v = (v ^ v >> 15) * 0x846CA68Bu;
  return v ^ v >> 16;
}

// Unrolled by hand, because Clang leaves a loop of unknown length alone if it holds assembly.
#define STEPS(count, body)     \
  u32 step = 0;                \
  while (step + 16 <= (count)) \
    EACH(n, 16) {              \
      body;                    \
      step++;                  \
    }                          \
  for (; step < (count); step++) { body; }

KERNEL(GROUP_SIZE) alu(GLOBAL u32 *out, GLOBAL const u32 *seed, i64 count, u32 steps) {
  Lanes x = mixed(lane_numbers() ^ *seed), y = x ^ 0x5BD1E995u;
  STEPS(steps, {
    x = x * K + rotated(y);
    y = (y ^ x) + step;
  });
  store_lanes(out, count, x ^ y);
}

#define DOT4(name, add_products)                                                           \
  KERNEL(GROUP_SIZE) name(GLOBAL u32 *out, GLOBAL const u32 *seed, i64 count, u32 steps) { \
    Lanes x = mixed(lane_numbers() ^ *seed), y = x ^ 0x5BD1E995u, acc = mixed(x);          \
    STEPS(steps, {                                                                         \
      acc = add_products(acc, x, y);                                                       \
      x = x * K + acc;                                                                     \
      y = rotated(y) ^ (acc + step);                                                       \
    });                                                                                    \
    store_lanes(out, count, acc ^ x ^ y);                                                  \
  }

// Adds the product of the nth bytes. Compilers find the dot product in plain arithmetic and use
// the instruction after all, but they do not look into assembly.
INLINE Lanes add_product(Lanes acc, Lanes x, Lanes y, int n) {
#if INLINE_PTX && VECTOR_WIDTH == 1
  // Byte n, and then its sign three times.
  const u32 selector = 0x8880 + 0x1111 * n;
  asm("prmt.b32 %0, %0, 0, %1;" : "+r"(x) : "r"(selector));
  asm("prmt.b32 %0, %0, 0, %1;" : "+r"(y) : "r"(selector));
  asm("mad.lo.s32 %0, %1, %2, %0;" : "+r"(acc) : "r"(x), "r"(y));
#elif defined(__AMDGCN__) && VECTOR_WIDTH == 1
  __asm__("v_mad_i32_i24 %0, %1, %2, %0"
          : "+v"(acc)
          : "v"(signed_byte(x, n)), "v"(signed_byte(y, n)));
#else
  acc += signed_byte(x, n) * signed_byte(y, n);
#endif
  return acc;
}

INLINE Lanes spelled_out(Lanes acc, Lanes x, Lanes y) {
  EACH(n, 4) { acc = add_product(acc, x, y, n); }
  return acc;
}

DOT4(dot4e, spelled_out)

#ifdef DOT_PRODUCT

#ifdef cl_arm_integer_dot_product_int8
#pragma OPENCL EXTENSION cl_arm_integer_dot_product_int8 : enable
#endif

INLINE u32 by_instruction(u32 acc, u32 x, u32 y) {
#if defined(__CUDACC__)
  return __dp4a((i32)x, (i32)y, (i32)acc);
#elif DOT_PRODUCT_dp4a
  asm("dp4a.s32.s32 %0, %1, %2, %0;" : "+r"(acc) : "r"(x), "r"(y));
  return acc;
#elif DOT_PRODUCT_v_dot4_i32_i8
  return __builtin_amdgcn_sdot4(x, y, acc, false);
#elif DOT_PRODUCT_v_dot4_i32_iu8
  return __builtin_amdgcn_sudot4(true, x, true, y, acc, false);
#elif DOT_PRODUCT_arm_dot
  return acc + arm_dot(as_char4(x), as_char4(y));
#elif DOT_PRODUCT_dot_4x8packed_ss_int
  return acc + dot_4x8packed_ss_int(x, y);
#else
#error "no such dot product"
#endif
}

INLINE Lanes by_instructions(Lanes acc, Lanes x, Lanes y) {
  const Split a = {x}, b = {y};
  Split sums = {acc};
  EACH(n, VECTOR_WIDTH) { sums.each[n] = by_instruction(sums.each[n], a.each[n], b.each[n]); }
  return sums.all;
}

DOT4(dot4i, by_instructions)

#endif
