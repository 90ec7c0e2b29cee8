// What each entry computes. A Real is a vector on the CPU, and one float on a GPU.

INLINE Real lesser(Real a, Real b) { return if_less(a, b, a, b); }
INLINE Real greater(Real a, Real b) { return if_less(a, b, b, a); }
INLINE Real magnitude(Real x) { return from_bits(to_bits(x) & 0x7FFFFFFFu); }

INLINE Real between(Real x, float low, float high) {
  return lesser(greater(x, spread(low)), spread(high));
}

// 2 to the x, as power (1 + excess), which also gives 2^x - 1 without cancellation.
typedef struct {
  Real power, excess;
} Exponential;

// For x from -127, where it is 0, to 128, where it is infinite. The polynomial is a minimax fit.
INLINE Exponential exponential(Real x) {
  // Adding this rounds to an integer, and leaves its biased exponent in the lowest bits.
  const float rounder = 12582912.0f + 127.0f;
  const Real rounded = x + rounder, f = x - (rounded - rounder);
  Real p = f * 0.00015403521f + 0.0013390741f;
  p = p * f + 0.009618238f;
  p = p * f + 0.055503573f;
  p = p * f + 0.24022649f;
  p = p * f + 0.6931472f;
  const Exponential result = {from_bits(to_bits(rounded) << 23), p * f};
  return result;
}

#define LOG2_E 1.44269504f

// The numerator times the sigmoid of x.
INLINE Real gated(Real numerator, Real x) {
  const Exponential e = exponential(between(x * -LOG2_E, -127.0f, 128.0f));
  return numerator / (e.power * (e.excess + 1.0f) + 1.0f);
}

INLINE Real apply_prelu(Real x, Real slope) { return if_less(spread(0.0f), x, x, x * slope); }
INLINE Real apply_add(Real x, Real y) { return x + y; }
INLINE Real apply_sub(Real x, Real y) { return x - y; }
INLINE Real apply_mul(Real x, Real y) { return x * y; }
INLINE Real apply_div(Real x, Real y) { return x / y; }
INLINE Real apply_min(Real x, Real y) { return lesser(x, y); }
INLINE Real apply_max(Real x, Real y) { return greater(x, y); }

INLINE Real apply_sum(Real x, Real previous, float scale, float zero_point) {
  return x + (previous - zero_point) * scale;
}

INLINE Real apply_relu(Real x, float alpha, float scale) {
  return apply_prelu(x, spread(alpha)) * scale;
}

INLINE Real apply_linear(Real x, float alpha, float beta, float scale) {
  return (x * alpha + beta) * scale;
}

INLINE Real apply_clip(Real x, float alpha, float beta, float scale) {
  return between(x, alpha, beta) * scale;
}

INLINE Real apply_tanh(Real x, float scale) {
  const Exponential e = exponential(between(x * (2.0f * LOG2_E), -30.0f, 30.0f));
  const Real less_one = e.power * e.excess + (e.power - 1.0f);
  return less_one / (less_one + 2.0f) * scale;
}

// As max(x, 0) - |x| Phi(-|x|). The polynomial fits the tail's logarithm, and past 6 it is nothing.
INLINE Real apply_gelu_erf(Real x, float scale) {
  const Real a = lesser(magnitude(x), spread(6.0f));
  Real p = a * 3.0546747e-5f - 0.00073494914f;
  p = p * a + 0.007933606f;
  p = p * a - 0.053141482f;
  p = p * a - 0.45899367f;
  p = p * a - 1.1511278f;
  const Exponential tail = exponential(p * a - 1.0f);
  return (greater(x, spread(0.0f)) - a * (tail.power * tail.excess + tail.power)) * scale;
}

// (1 + tanh(u)) / 2 is the sigmoid of 2u.
INLINE Real apply_gelu_tanh(Real x, float scale) {
  return gated(x, x * (x * x * (1.59576912f * 0.044715f) + 1.59576912f)) * scale;
}

INLINE Real apply_logistic(Real x, float scale) { return gated(spread(1.0f), x) * scale; }
INLINE Real apply_swish(Real x, float alpha, float scale) { return gated(x, x * alpha) * scale; }

INLINE Real apply_hardswish(Real x, float alpha, float beta, float scale) {
  return x * between(x * alpha + beta, 0.0f, 1.0f) * scale;
}
