/* What every kernel file builds on. Grids are one-dimensional, in blocks of BLOCK threads. */
#pragma once

/* NVRTC has no <stdint.h>. */
typedef signed char int8_t;
typedef unsigned char uint8_t;
typedef short int16_t;
typedef unsigned short uint16_t;
typedef int int32_t;
typedef unsigned uint32_t;
typedef long int64_t;
typedef unsigned long uint64_t;

#ifndef BLOCK
#define BLOCK 128
#endif

constexpr int WARP = 32;
constexpr unsigned WHOLE_WARP = 0xffffffffu;

#define KERNEL extern "C" __global__ void __launch_bounds__(BLOCK)
#define INLINE __device__ __forceinline__

INLINE int64_t thread_number() { return (int64_t)blockIdx.x * BLOCK + threadIdx.x; }
INLINE int64_t warp_number() { return thread_number() / WARP; }
INLINE int lane_number() { return (int)(threadIdx.x % WARP); }

/* All lanes of a warp call these together, and all get the result. */
template <typename Number> INLINE Number warp_sum(Number value)
{
    for (int distance = WARP / 2; distance; distance /= 2)
        value += __shfl_xor_sync(WHOLE_WARP, value, distance);
    return value;
}

INLINE float warp_max(float value)
{
    for (int distance = WARP / 2; distance; distance /= 2)
        value = fmaxf(value, __shfl_xor_sync(WHOLE_WARP, value, distance));
    return value;
}

INLINE float warp_min(float value) { return -warp_max(-value); }

/* Arithmetic that matches a CPU's bit for bit: never fused, and subnormal numbers are kept.
 * CuPy compiles with -ftz=true, under which even __fadd_rn and __fmul_rn flush those to zero. */
#ifdef __CUDA_ARCH__
#define EXACT(name, instruction, sign)                                    \
    INLINE float name(float a, float b)                                   \
    {                                                                     \
        float result;                                                     \
        asm(instruction " %0, %1, %2;" : "=f"(result) : "f"(a), "f"(b));  \
        return result;                                                    \
    }
#else
#define EXACT(name, instruction, sign) INLINE float name(float a, float b) { return a sign b; }
#endif
EXACT(exact_add, "add.rn.f32", +)
EXACT(exact_subtract, "sub.rn.f32", -)
EXACT(exact_multiply, "mul.rn.f32", *)
EXACT(exact_divide, "div.rn.f32", /)
#undef EXACT
