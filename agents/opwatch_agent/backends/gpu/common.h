// What follows from either prelude.

// A loop that is unrolled, so that the arrays which it indexes stay in registers.
#define EACH(index, count) _Pragma("unroll") for (int index = 0; index < (count); index++)

// The vector of VECTOR_WIDTH elements of a type, or the function that converts to it.
#define PASTED(a, b) a##b
#define JOINED(a, b) PASTED(a, b)
#if VECTOR_WIDTH == 1
#define VECTOR(name) name
#else
#define VECTOR(name) JOINED(name, VECTOR_WIDTH)
#endif

INLINE i64 global_index(void) { return group_index() * GROUP_SIZE + item_index(); }

// The index of this work-item's nth float4. Neighbouring work-items take neighbouring ones.
INLINE i64 vector_index(int n) {
  return (group_index() * VECTORS_EACH + n) * GROUP_SIZE + item_index();
}

// Memory-bound kernels go through their float4s twice, first to load and then to store, which keeps
// enough loads in flight. This sets `i` to each index that is below `count`.
#define FOR_EACH_VECTOR(n, i, count) \
  EACH(n, VECTORS_EACH)              \
    if ((i = vector_index(n)) < (count))

INLINE float4 splat(float x) { return make_float4(x, x, x, x); }
