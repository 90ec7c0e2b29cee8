// Enough of CUDA for g++ to run a kernel's real text. A block's threads are fibres, which take
// turns at barriers and shuffles. Inline PTX becomes a call of the function named after it.
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

#include <functional>
#include <utility>

#define __CUDACC__ 1
#define __global__
#define __device__ static
#define __forceinline__ inline
#define __launch_bounds__(threads)
#define __shared__ static

#define VECTOR_TYPES(name, T)                                             \
  struct alignas(2 * sizeof(T)) name##2 { T x, y; };                                  \
  struct alignas(4 * sizeof(T)) name##4 { T x, y, z, w; };                           \
  static inline name##2 make_##name##2(T x, T y) { return {x, y}; }       \
  static inline name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
VECTOR_TYPES(float, float)
VECTOR_TYPES(int, int)
VECTOR_TYPES(uint, unsigned)
VECTOR_TYPES(ushort, unsigned short)
VECTOR_TYPES(uchar, unsigned char)

template <class To, class From> static To bits_as(From from) { return __builtin_bit_cast(To, from); }
template <class T> static T min(T a, T b) { return a < b ? a : b; }
template <class T> static T max(T a, T b) { return a < b ? b : a; }
template <class T> static T __ldg(const T *from) { return *from; }
template <class T> static void __stcs(T *to, T value) { *to = value; }
static float __uint_as_float(unsigned bits) { return bits_as<float>(bits); }
static unsigned __float_as_uint(float x) { return bits_as<unsigned>(x); }
static float __fdividef(float a, float b) { return a / b; }

// An instruction's function takes the operands of its asm statement, in their order.
static double half_of(unsigned pair, int n) { return bits_as<_Float16, unsigned short>(pair >> 16 * n); }
static unsigned half_bits(double x) { return bits_as<unsigned short>((_Float16)x); }
static void cvt_f32_f16(float &x, unsigned short bits) { x = half_of(bits, 0); }
static void cvt_rn_f16_f32(unsigned short &bits, float x) { bits = half_bits(x); }
static void mul_rn_f16x2(unsigned &a, unsigned b) {
  a = half_bits(half_of(a, 0) * half_of(b, 0)) | half_bits(half_of(a, 1) * half_of(b, 1)) << 16;
}
static void fma_rn_f16x2(unsigned &c, unsigned a, unsigned b) {
  auto part = [&](int n) { return half_bits(half_of(a, n) * half_of(b, n) + half_of(c, n)); };
  c = part(0) | part(1) << 16;
}
template <class T> static void mad_lo_s32(T &sum, unsigned a, unsigned b) { sum += a * b; }
template <class T> static void dp4a_s32_s32(T &sum, unsigned a, unsigned b) {
  for (int n = 0; n < 32; n += 8) sum += (signed char)(a >> n) * (signed char)(b >> n);
}
static int __dp4a(int a, int b, int sum) { return dp4a_s32_s32(sum, a, b), sum; }
static void prmt_b32(unsigned &x, unsigned selector) {
  const unsigned long long bytes = std::exchange(x, 0);
  for (int n = 0; n < 4; n++, selector >>= 4) {
    const unsigned byte = bytes >> 8 * (selector & 7) & 0xFF;
    x |= (selector & 8 ? (byte >> 7) * 0xFF : byte) << 8 * n;
  }
}
static void griddepcontrol_launch_dependents() {}
static void griddepcontrol_wait() {}

enum { MOST_THREADS = 1024, WARP = 32 };
enum Waiting { READY, AT_SHUFFLE, AT_BARRIER, DONE };
static struct { unsigned x; } blockIdx, threadIdx;
static struct {
  ucontext_t context;
  Waiting waiting;
  char stack[1 << 16];
} fibres[MOST_THREADS];
static ucontext_t scheduler;
static std::function<void()> kernel_call;

static void wait_at(Waiting place) {
  fibres[threadIdx.x].waiting = place;
  swapcontext(&fibres[threadIdx.x].context, &scheduler);
}
static void __syncthreads() { wait_at(AT_BARRIER); }
static float __shfl_xor_sync(unsigned, float x, int distance) {
  static float offered[MOST_THREADS];
  offered[threadIdx.x] = x;
  wait_at(AT_SHUFFLE);
  x = offered[threadIdx.x ^ distance % WARP];
  wait_at(AT_SHUFFLE);
  return x;
}

// Lets threads go on if all of them wait at the place, or have ended.
static bool release(unsigned first, unsigned end, Waiting place) {
  bool any = false;
  for (unsigned n = first; n < end; n++) {
    if (fibres[n].waiting != place && fibres[n].waiting != DONE) return false;
    any |= fibres[n].waiting == place;
  }
  for (unsigned n = first; n < end; n++) {
    if (fibres[n].waiting == place) fibres[n].waiting = READY;
  }
  return any;
}

static void run_block(unsigned threads) {
  for (unsigned n = 0; n < threads; n++) {
    getcontext(&fibres[n].context);
    fibres[n].context.uc_stack = {fibres[n].stack, 0, sizeof fibres[n].stack};
    fibres[n].waiting = READY;
    makecontext(&fibres[n].context, [] { kernel_call(), wait_at(DONE); }, 0);
  }
  for (bool more = true; more;) {
    for (threadIdx.x = 0; threadIdx.x < threads; threadIdx.x++) {
      if (fibres[threadIdx.x].waiting == READY) swapcontext(&scheduler, &fibres[threadIdx.x].context);
    }
    more = release(0, threads, AT_BARRIER);
    for (unsigned n = 0; n < threads; n += WARP) more |= release(n, min(n + WARP, threads), AT_SHUFFLE);
  }
  for (unsigned n = 0; n < threads; n++) {
    if (fibres[n].waiting != DONE) fputs("a warp's threads wait at different places\n", stderr), abort();
  }
}

template <class... Parameters, size_t... n>
static void bind_arguments(void (*kernel)(Parameters...), void **values, std::index_sequence<n...>) {
  kernel_call = [=] { kernel(*(Parameters *)values[n]...); };
}

template <class... Parameters>
static void launch(void (*kernel)(Parameters...), void **values, unsigned blocks, unsigned threads) {
  bind_arguments(kernel, values, std::index_sequence_for<Parameters...>());
  for (blockIdx.x = 0; blockIdx.x < blocks; blockIdx.x++) run_block(threads);
}
