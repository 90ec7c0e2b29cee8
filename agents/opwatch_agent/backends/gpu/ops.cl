// The memory-bound operators. `count` is the output's size in float4s.

KERNEL(GROUP_SIZE)
add_bias(GLOBAL const float4 *RESTRICT x, GLOBAL const float4 *RESTRICT bias,
         GLOBAL float4 *RESTRICT out, i64 count) {
  await_earlier_launches();
  float4 a[VECTORS_EACH], b[VECTORS_EACH];
  i64 i;
  FOR_EACH_VECTOR(n, i, count) {
    a[n] = x[i];
    b[n] = bias[(u64)i % (HIDDEN / 4)];
  }
  FOR_EACH_VECTOR(n, i, count) { out[i] = a[n] + b[n]; }
}

KERNEL(GROUP_SIZE)
add_res(GLOBAL const float4 *RESTRICT x, GLOBAL const float4 *RESTRICT y,
        GLOBAL float4 *RESTRICT out, i64 count) {
  float4 a[VECTORS_EACH], b[VECTORS_EACH];
  i64 i;
  FOR_EACH_VECTOR(n, i, count) {
    a[n] = x[i];
    b[n] = y[i];
  }
  FOR_EACH_VECTOR(n, i, count) { out[i] = a[n] + b[n]; }
}

// By Abramowitz and Stegun's 7.1.28: erfc(t) is within 3e-7 of a polynomial to the power -16.
// Some drivers' own erf is slow enough to hide the memory traffic that this case is about.
INLINE float4 gelu(float4 x) {
  const float4 halved = x * 0.5f, t = fabs(x) * 0.70710678f;
  float4 p = t * 0.0000430638f + 0.0002765672f;
  p = p * t + 0.0001520143f;
  p = p * t + 0.0092705272f;
  p = p * t + 0.0422820123f;
  p = p * t + 0.0705230784f;
  p = p * t + 1.0f;
  EACH(n, 4) { p = p * p; }
  return halved + fabs(halved) - fabs(halved) * reciprocal(p);
}

KERNEL(GROUP_SIZE)
gelu_erf(GLOBAL const float4 *RESTRICT x, GLOBAL float4 *RESTRICT out, i64 count) {
  await_earlier_launches();
  float4 a[VECTORS_EACH];
  i64 i;
  FOR_EACH_VECTOR(n, i, count) { a[n] = x[i]; }
  FOR_EACH_VECTOR(n, i, count) { out[i] = gelu(a[n]); }
}

#if LEFT % 2 || RIGHT % 2 || (LEFT + RIGHT) % 4
#error "concat joins pairs of floats into rows of whole float4s"
#endif

INLINE float2 joined_pair(GLOBAL const float2 *left, GLOBAL const float2 *right, i64 row,
                          int pair) {
  return *(pair < LEFT / 2 ? left + row * (LEFT / 2) + pair
                           : right + row * (RIGHT / 2) + pair - LEFT / 2);
}

KERNEL(GROUP_SIZE)
concat(GLOBAL const float2 *RESTRICT left, GLOBAL const float2 *RESTRICT right,
       GLOBAL float4 *RESTRICT out, i64 count) {
  const u64 row_vectors = (LEFT + RIGHT) / 4;
  float2 low[VECTORS_EACH], high[VECTORS_EACH];
  i64 i;
  FOR_EACH_VECTOR(n, i, count) {
    const i64 row = i / row_vectors;
    const int pair = 2 * (int)(i % row_vectors);
    low[n] = joined_pair(left, right, row, pair);
    high[n] = joined_pair(left, right, row, pair + 1);
  }
  FOR_EACH_VECTOR(n, i, count) { out[i] = make_float4(low[n].x, low[n].y, high[n].x, high[n].y); }
}
