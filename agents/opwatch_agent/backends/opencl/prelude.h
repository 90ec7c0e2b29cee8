// The names that shared kernel text uses, in OpenCL C 1.2 without extensions.

typedef char i8;
typedef uchar u8;
typedef ushort u16;
typedef int i32;
typedef uint u32;
typedef long i64;
typedef ulong u64;

#define KERNEL(group_size) __kernel __attribute__((reqd_work_group_size(group_size, 1, 1))) void
#define INLINE static inline __attribute__((always_inline))
#define RESTRICT restrict
// GLOBAL and LOCAL say where a pointer points. LOCAL_ARRAY declares memory that a group shares.
#define GLOBAL __global
#define LOCAL __local
#define LOCAL_ARRAY __local

#define group_index() ((i64)get_group_id(0))
#define item_index() ((int)get_local_id(0))
#define group_barrier() barrier(CLK_LOCAL_MEM_FENCE)
#define await_earlier_launches()

#define reciprocal(x) (1.0f / (x))
#define make_float4(x, y, z, w) ((float4)(x, y, z, w))
#define make_float2(x, y) ((float2)(x, y))

INLINE float from_half(u16 bits) { return vload_half(0, (const half *)&bits); }

INLINE u16 to_half(float x) {
  u16 bits;
  vstore_half_rte(x, 0, (half *)&bits);
  return bits;
}

INLINE float load_half(GLOBAL const u16 *from) { return vload_half(0, (GLOBAL const half *)from); }
INLINE void store_half(GLOBAL u16 *to, float x) { vstore_half_rte(x, 0, (GLOBAL half *)to); }

#ifndef __has_builtin
#define __has_builtin(name) 0
#endif

INLINE void store_streaming(GLOBAL float4 *to, float4 x) {
#if __has_builtin(__builtin_nontemporal_store)
  __builtin_nontemporal_store(x, to);
#else
  *to = x;
#endif
}
