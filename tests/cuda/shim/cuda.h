/* Enough of CUDA C++ for a kernel file to compile for the CPU. threads.cpp runs it.
 * Like NVRTC, it offers no standard headers. */
#pragma once

struct dim3 {
    unsigned x, y, z;
};
extern dim3 threadIdx, blockIdx, blockDim, gridDim;

/* Wait for the other lanes of `mask`, and return what lane `from` offered. */
unsigned long shim_exchange(unsigned mask, unsigned long offer, unsigned from);
unsigned __ballot_sync(unsigned mask, int vote);
void __syncthreads();

#define __global__
#define __device__
#define __constant__
#define __shared__ static /* blocks run one at a time */
#define __forceinline__ inline
#define __launch_bounds__(...)

struct alignas(8) float2 { float x, y; };
struct alignas(8) uint2 { unsigned x, y; };
struct alignas(16) float4 { float x, y, z, w; };
inline float4 make_float4(float x, float y, float z, float w) { return {x, y, z, w}; }

extern "C" {
float expf(float), logf(float), log1pf(float), sqrtf(float), fabsf(float), floorf(float);
float ceilf(float), rintf(float), truncf(float), fmaxf(float, float), fminf(float, float);
float copysignf(float, float), fmaf(float, float, float);
double sqrt(double), fabs(double), fmax(double, double), fmin(double, double), pow(double, double);
}
template <typename T> T min(T a, T b) { return b < a ? b : a; }
template <typename T> T max(T a, T b) { return a < b ? b : a; }
template <typename T> bool isfinite(T x) { return __builtin_isfinite(x); }
template <typename T> bool isnan(T x) { return __builtin_isnan(x); }
template <typename T> T __ldg(const T *at) { return *at; }

/* The shim is compiled with -ffp-contract=off. */
inline float __fadd_rn(float a, float b) { return a + b; }
inline float __fsub_rn(float a, float b) { return a - b; }
inline float __fmul_rn(float a, float b) { return a * b; }
inline float __fdiv_rn(float a, float b) { return a / b; }
inline double __dadd_rn(double a, double b) { return a + b; }
inline double __dmul_rn(double a, double b) { return a * b; }
inline unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
inline int __float_as_int(float x) { return __builtin_bit_cast(int, x); }
inline float __uint_as_float(unsigned x) { return __builtin_bit_cast(float, x); }
inline float __int_as_float(int x) { return __builtin_bit_cast(float, x); }
inline int atomicAdd(int *at, int value) { return (*at += value) - value; }
inline int __popc(unsigned x) { return __builtin_popcount(x); }

template <typename T> T shim_shuffle(unsigned mask, T value, unsigned from)
{
    unsigned long bits = 0;
    __builtin_memcpy(&bits, &value, sizeof value);
    bits = shim_exchange(mask, bits, from);
    __builtin_memcpy(&value, &bits, sizeof value);
    return value;
}
inline unsigned shim_lane() { return threadIdx.x % 32; }
inline void __syncwarp(unsigned mask = ~0u) { shim_exchange(mask, 0, shim_lane()); }
inline bool __any_sync(unsigned mask, int vote) { return __ballot_sync(mask, vote); }
inline bool __all_sync(unsigned mask, int vote) { return !__ballot_sync(mask, !vote); }
template <typename T> T __shfl_sync(unsigned mask, T value, int from, int width = 32)
{
    return shim_shuffle(mask, value, shim_lane() / width * width + (unsigned)from % width);
}
template <typename T> T __shfl_xor_sync(unsigned mask, T value, int flip, int width = 32)
{
    unsigned from = shim_lane() ^ flip;
    return shim_shuffle(mask, value, from / width > shim_lane() / width ? shim_lane() : from);
}
template <typename T> T __shfl_down_sync(unsigned mask, T value, unsigned by, int width = 32)
{
    return shim_shuffle(mask, value, shim_lane() + (shim_lane() % width + by < width ? by : 0));
}
template <typename T> T __shfl_up_sync(unsigned mask, T value, unsigned by, int width = 32)
{
    return shim_shuffle(mask, value, shim_lane() - (shim_lane() % width >= by ? by : 0));
}

/* Two letters for each parameter: read or written pointer, or NumPy's kind of number; its size. */
template <typename T>
constexpr char shim_kind = T(0.5) == 0.5 ? 'f' : T(2) == 1 ? 'b' : T(-1) < 0 ? 'i' : 'u';
template <typename T> constexpr char shim_kind<T *> = 'w';
template <typename T> constexpr char shim_kind<const T *> = 'r';

template <typename... P> const char *shim_describe(void (*)(P...))
{
    static const char letters[][2] = {{shim_kind<P>, '0' + sizeof(P)}..., {0, 0}};
    return letters[0];
}

template <typename... P> void shim_call(void (*kernel)(P...), const unsigned long *slot)
{
    struct Call { /* braces evaluate in order */
        Call(void (*kernel)(P...), P... arguments) { kernel(arguments...); }
    } call{kernel, *(const P *)slot++...};
}

#define SHIM_EXPORT(name)                                                            \
    extern "C" const char *describe_##name() { return shim_describe(name); }         \
    extern "C" void call_##name(const unsigned long *slots) { shim_call(name, slots); }
