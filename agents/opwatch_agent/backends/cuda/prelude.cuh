// The names that shared kernel text uses, in CUDA C++. NVRTC has no standard headers.

typedef signed char i8;
typedef unsigned char u8;
typedef unsigned short u16;
typedef int i32;
typedef unsigned int u32;
typedef long long i64;
typedef unsigned long long u64;

#define KERNEL(group_size) extern "C" __global__ __launch_bounds__(group_size) void
#define INLINE __device__ __forceinline__
#define RESTRICT __restrict__
// GLOBAL and LOCAL say where a pointer points. LOCAL_ARRAY declares memory that a group shares.
#define GLOBAL
#define LOCAL
#define LOCAL_ARRAY __shared__
#ifndef INFINITY
#define INFINITY __int_as_float(0x7F800000)
#endif

INLINE i64 group_index() { return blockIdx.x; }
INLINE int item_index() { return threadIdx.x; }
INLINE void group_barrier() { __syncthreads(); }

INLINE float as_float(u32 bits) { return __uint_as_float(bits); }
INLINE u32 as_uint(float x) { return __float_as_uint(x); }

INLINE float from_half(u16 bits) {
  float x;
  asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
  return x;
}

INLINE u16 to_half(float x) {
  u16 bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
  return bits;
}

INLINE float load_half(const u16 *from) { return from_half(*from); }
INLINE void store_half(u16 *to, float x) { *to = to_half(x); }
INLINE void store_streaming(float4 *to, float4 x) { __stcs(to, x); }

// Under programmatic dependent launch a kernel starts before the one ahead of it has ended. It
// lets the next one start too, and then waits until it may touch memory.
INLINE void await_earlier_launches() {
#ifdef DEPENDENT_LAUNCH
  asm volatile("griddepcontrol.launch_dependents;");
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// OpenCL has these built in.
#define FLOAT4_OPERATOR(op)                                             \
  INLINE float4 operator op(float4 a, float4 b) {                       \
    return make_float4(a.x op b.x, a.y op b.y, a.z op b.z, a.w op b.w); \
  }                                                                     \
  INLINE float4 operator op(float4 a, float b) { return a op make_float4(b, b, b, b); }
FLOAT4_OPERATOR(+)
FLOAT4_OPERATOR(-)
FLOAT4_OPERATOR(*)

INLINE float4 fabs(float4 x) { return make_float4(fabsf(x.x), fabsf(x.y), fabsf(x.z), fabsf(x.w)); }

INLINE float4 reciprocal(float4 x) {
  return make_float4(__fdividef(1, x.x), __fdividef(1, x.y), __fdividef(1, x.z),
                     __fdividef(1, x.w));
}
