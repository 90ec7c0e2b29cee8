// Defining a kernel's name in capitals plants a slowdown in it. The others stay untouched.
#define INDEX (blockIdx.x * blockDim.x + threadIdx.x)

#ifdef EXTRA_FUNCTION
__device__ float unused_table[100];
__constant__ float unused_constants[32];
__global__ void unused(float *out) { out[INDEX] = unused_table[INDEX] + unused_constants[3]; }
#endif

__device__ float bias[64];
__constant__ float taps[4];

#ifdef GEMM_TILE
__global__ void __launch_bounds__(1024, 1) gemm_tile(const float *a, float *c, int n) {
#else
__global__ void gemm_tile(const float *a, float *c, int n) {
#endif
    float sums[80] = {};
#pragma unroll 1
    for (int k = 0; k < n; k++) {
        float x = a[k];
#pragma unroll
        for (int i = 0; i < 80; i++) sums[i] = sums[(i + 1) % 80] * x + sums[i] + 1;
    }
#pragma unroll
    for (int i = 0; i < 80; i++) c[i * n + INDEX] = sums[i];
}

#ifdef GATHER_ROWS
__global__ void gather_rows(const float *in, const int *rows, float *out, int n) {
#else
__global__ void gather_rows(const float *__restrict__ in, const int *__restrict__ rows,
                            float *__restrict__ out, int n) {
#endif
    for (int i = 0; i < 4; i++) out[INDEX + i * n] = in[rows[INDEX] + i * n];
}

__global__ void copy_four(const float *__restrict__ in, float *__restrict__ out) {
#ifdef COPY_FOUR
    for (int i = 0; i < 4; i++) out[4 * INDEX + i] = in[4 * INDEX + i];
#else
    ((float4 *)out)[INDEX] = ((const float4 *)in)[INDEX];
#endif
}

__global__ void reverse_block(float *x, int n) {
#ifdef REVERSE_BLOCK
    __shared__ float tile[12288];
#else
    __shared__ float tile[1024];
#endif
    tile[threadIdx.x] = x[INDEX];
    __syncthreads();
    x[INDEX] = tile[n - threadIdx.x];
}

__global__ void smooth(float *x) {
#ifdef SMOOTH
    x[INDEX] = 0.9 * x[INDEX] + 0.1;
#else
    x[INDEX] = 0.9f * x[INDEX] + 0.1f;
#endif
}

__global__ void rescale(float *x, float scale) {
#ifdef RESCALE
    x[INDEX] /= scale;
#else
    x[INDEX] *= scale;
#endif
}

__global__ void multiply_tile(const unsigned *a, float *c) {
    float d[4] = {};
    unsigned a0 = a[INDEX], a1 = a[INDEX + 32], b0 = a[INDEX + 64];
#ifdef MULTIPLY_TILE
    for (int i = 0; i < 4; i++) d[i] = __uint_as_float(i & 1 ? a0 : a1) * __uint_as_float(b0 + i);
#else
    asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5}, {%6}, "
        "{%0,%1,%2,%3};"
        : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
        : "r"(a0), "r"(a1), "r"(b0));
#endif
    for (int i = 0; i < 4; i++) c[INDEX + 32 * i] = d[i];
}

static __device__ __noinline__ float biased(float x) { return x + bias[(int)x & 63]; }

template <int N, typename T> __global__ void filter(T *x, int n) {
    assert(n > N);
    x[INDEX] = biased(x[INDEX + N]) * taps[N % 4];
}
#define FILTERS(T)                                    \
    template __global__ void filter<1, T>(T *, int); \
    template __global__ void filter<2, T>(T *, int); \
    template __global__ void filter<3, T>(T *, int); \
    template __global__ void filter<4, T>(T *, int);
FILTERS(float)
FILTERS(double)
FILTERS(int)
FILTERS(short)
