// Fills inputs and looks for poison, off the clock. A work-item takes RUN elements.

KERNEL(GROUP_SIZE) generate(GLOBAL float *out, i64 count, i64 seed) {
  const i64 first = global_index() * RUN;
  // Jump ahead: s -> a s + c, applied twice, is s -> a a s + (a + 1) c.
  u32 state = (u32)seed, a = MULTIPLIER, c = INCREMENT;
  for (i64 steps = first; steps; steps >>= 1) {
    if (steps & 1) state = a * state + c;
    c *= a + 1;
    a *= a;
  }
  for (i64 i = first; i < first + RUN && i < count; i++) {
    state = MULTIPLIER * state + INCREMENT;
    out[i] = (float)(state >> 8) / 16777216.0f - 0.5f;
  }
}

#define FIND(type)                                                                      \
  KERNEL(GROUP_SIZE)                                                                    \
  find_##type(GLOBAL const type *elements, i64 count, u64 pattern, GLOBAL u32 *found) { \
    const i64 first = global_index() * RUN;                                             \
    for (i64 i = first; i < first + RUN && i < count; i++)                              \
      if (elements[i] == pattern) *found = 1;                                           \
  }

FIND(u8)
FIND(u16)
FIND(u32)
FIND(u64)
