// The ceilings: copying, and multiply-adds that wait for nothing but each other.

#define COPY(name, store)                                                           \
  KERNEL(GROUP_SIZE)                                                                \
  name(GLOBAL const float4 *RESTRICT from, GLOBAL float4 *RESTRICT to, i64 count) { \
    float4 x[VECTORS_EACH];                                                         \
    i64 i;                                                                          \
    FOR_EACH_VECTOR(n, i, count) { x[n] = from[i]; }                                \
    FOR_EACH_VECTOR(n, i, count) { store(to + i, x[n]); }                           \
  }

INLINE void store_ordinary(GLOBAL float4 *to, float4 x) { *to = x; }

COPY(copy_ordinary, store_ordinary)
COPY(copy_streaming, store_streaming)

// A work-item advances CHAINS vectors of VECTOR_WIDTH lanes.
KERNEL(GROUP_SIZE) multiply_add(GLOBAL float *out, i64 lanes, u32 steps, float a, float b) {
  const i64 first = global_index() * (CHAINS * VECTOR_WIDTH);
  union {
    VECTOR(float) chains[CHAINS];
    float lanes[CHAINS * VECTOR_WIDTH];
  } held;
  EACH(n, CHAINS * VECTOR_WIDTH) { held.lanes[n] = (u64)(first + n) % START_PERIOD; }
#pragma unroll 32
  for (u32 step = 0; step < steps; step++) {
    EACH(n, CHAINS) { held.chains[n] = held.chains[n] * a + b; }
  }
  EACH(n, CHAINS * VECTOR_WIDTH) {
    if (first + n < lanes) out[first + n] = held.lanes[n];
  }
}
