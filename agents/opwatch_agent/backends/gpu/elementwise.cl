// out = first OP second, for a contiguous output of COUNT elements and two views, FIRST and SECOND.
//
// The views are compiled in, which turns each division into a multiplication or a shift, and leaves
// one way of reading each. INDEX is the narrowest type that holds every offset.

typedef enum {
  FLAT,    // The view is laid out as the output is.
  ALIGNED, // Four neighbours in the output are one float4 in the view.
  SCALAR,  // Four neighbours in the output are one element in the view.
  GATHER,
} Reading;

typedef struct {
  Reading reading;
  INDEX sizes[4], strides[4];
} View;

INLINE INDEX offset(View view, INDEX element) {
  if (view.reading == FLAT) return element;
  const INDEX sizes[4] = SIZES;
  INDEX at = 0;
  EACH(axis, 4) {
    at += element % sizes[axis] % view.sizes[axis] * view.strides[axis];
    element /= sizes[axis];
  }
  return at;
}

INLINE float4 read_four(GLOBAL const float *from, View view, INDEX element) {
  if (view.reading == SCALAR) return splat(from[offset(view, element)]);
  if (view.reading != GATHER) return *(GLOBAL const float4 *)(from + offset(view, element));
  return make_float4(from[offset(view, element)], from[offset(view, element + 1)],
                     from[offset(view, element + 2)], from[offset(view, element + 3)]);
}

// `first` may be the output itself. The first few work-items also take what is past the last
// float4.
#define BINARY(name, op)                                                                    \
  KERNEL(GROUP_SIZE)                                                                        \
  name(GLOBAL const float *first, GLOBAL const float *RESTRICT second, GLOBAL float *out) { \
    const View first_view = FIRST, second_view = SECOND;                                    \
    float4 a[VECTORS_EACH], b[VECTORS_EACH];                                                \
    i64 i;                                                                                  \
    FOR_EACH_VECTOR(n, i, COUNT / 4) {                                                      \
      a[n] = read_four(first, first_view, 4 * i);                                           \
      b[n] = read_four(second, second_view, 4 * i);                                         \
    }                                                                                       \
    FOR_EACH_VECTOR(n, i, COUNT / 4) { ((GLOBAL float4 *)out)[i] = a[n] op b[n]; }          \
    if (COUNT % 4 != 0 && (i = COUNT / 4 * 4 + global_index()) < COUNT)                     \
      out[i] = first[offset(first_view, i)] op second[offset(second_view, i)];              \
  }

BINARY(add, +)
BINARY(sub, -)
BINARY(mul, *)
