// What every kernel starts with. It includes no header: NVRTC then compiles a kernel in a few hundredths of a second.

typedef long long i64;

struct half {
    unsigned short bits;
};

#ifdef __CUDACC__
__device__ inline float widen(half x) {
    float y;
    asm("cvt.f32.f16 %0, %1;" : "=f"(y) : "h"(x.bits));
    return y;
}
__device__ inline half to_half(float x) {
    half y;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(y.bits) : "f"(x));
    return y;
}
__device__ inline half to_half(double x) {
    half y;
    asm("cvt.rn.f16.f64 %0, %1;" : "=h"(y.bits) : "d"(x));
    return y;
}
#else  // The tests also compile these sources for the host.
inline float widen(half x) { return __builtin_bit_cast(_Float16, x); }
inline half to_half(double x) { return __builtin_bit_cast(half, (_Float16)x); }
#endif

// The upper half of a float. Only GPUs from Ampere on have an instruction to round to it.
struct bfloat16 {
    unsigned short bits;
};
__device__ inline float widen(bfloat16 x) { return __uint_as_float((unsigned)x.bits << 16); }
__device__ inline bfloat16 to_bfloat16(float x) {
    const unsigned bits = __float_as_uint(x);
    return {(unsigned short)(x != x ? bits >> 16 | 0x40 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16)};
}

// Arithmetic happens in the widened type, and `narrow` rounds its result once.
template <class A> __device__ inline A widen(A x) { return x; }

template <class To> struct Narrow {
    template <class A> __device__ static To from(A x) { return (To)x; }
};
template <> struct Narrow<half> {
    __device__ static half from(double x) { return to_half(x); }
    template <class A> __device__ static half from(A x) { return to_half((float)x); }
};
template <> struct Narrow<bfloat16> {
    template <class A> __device__ static bfloat16 from(A x) { return to_bfloat16((float)x); }
};
template <class To, class A> __device__ inline To narrow(A x) { return Narrow<To>::from(x); }

// Unlike fmax and fmin, these pass a NaN on.
template <class A> __device__ inline A larger(A a, A b) { return a > b || a != a ? a : b; }
template <class A> __device__ inline A smaller(A a, A b) { return a < b || a != a ? a : b; }
template <class A> __device__ inline A clamp(A x, A low, A high) {
    x = x < low ? low : x;
    return x > high ? high : x;
}
__device__ inline int saturate(float x, int low, int high) { return x != x ? 0 : (int)clamp<float>(x, low, high); }

template <class A> __device__ inline A sigmoid(A x) { return 1 / (1 + exp(-x)); }
template <class A> __device__ inline A softplus(A x) { return larger(x, A(0)) + log1p(exp(-fabs(x))); }
__device__ inline double infinity() { return __longlong_as_double(0x7ff0000000000000LL); }

// For kernels with a thread for each element.
__device__ inline i64 element_index() { return (i64)blockIdx.x * blockDim.x + threadIdx.x; }

// For kernels with a team of blockDim.x threads for each row: one thread, one warp, or the whole block.
__device__ inline i64 row_index() { return (i64)blockIdx.x * blockDim.y + threadIdx.y; }
#define FOR_ROW(j, length) for (i64 j = threadIdx.x; j < (length); j += blockDim.x)

// Combines one value from each thread of a team, and gives all of them the result.
template <class A, class Combine> __device__ inline A across_team(A x, Combine combine) {
    if (blockDim.x == 1) return x;
    for (int distance = 16; distance; distance /= 2) x = combine(x, __shfl_xor_sync(~0u, x, distance));
    if (blockDim.x == 32) return x;
    __shared__ A partial[32];
    __syncthreads();  // an earlier call may still be reading
    if (threadIdx.x % 32 == 0) partial[threadIdx.x / 32] = x;
    __syncthreads();
    x = partial[0];
    for (unsigned warp = 1; warp < blockDim.x / 32; ++warp) x = combine(x, partial[warp]);
    return x;
}
template <class A> __device__ inline A team_sum(A x) { return across_team(x, [](A a, A b) { return a + b; }); }
template <class A> __device__ inline A team_max(A x) { return across_team(x, [](A a, A b) { return larger(a, b); }); }
