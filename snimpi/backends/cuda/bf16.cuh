/* Arrays of float32 or of bf16, which is a float32's upper half. Kernels compute on floats.
 *
 * A kernel declares such an array as `void *name, bool name_bf16`; kernels.py fills the flag in. */
#pragma once
#include "common.cuh"

INLINE float widened(unsigned half) { return __uint_as_float(half << 16); }

/* To the nearest, and a tie to the even one. The carry could turn a NaN into a zero. */
INLINE unsigned narrowed(float value)
{
    unsigned bits = __float_as_uint(value);
    return isnan(value) ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

struct Values {
    const void *start;
    bool bf16;

    INLINE Values(const void *start, bool bf16) : start(start), bf16(bf16) {}
    INLINE Values(const float *start) : Values(start, false) {}

    INLINE Values from(int64_t at) const { return {(const char *)start + at * (bf16 ? 2 : 4), bf16}; }

    INLINE float operator[](int64_t at) const
    {
        return bf16 ? widened(((const uint16_t *)start)[at]) : ((const float *)start)[at];
    }

    INLINE void set(int64_t at, float value) const
    {
        if (bf16)
            ((uint16_t *)start)[at] = (uint16_t)narrowed(value);
        else
            ((float *)start)[at] = value;
    }

    /* Four at once, from an address that is a multiple of their size. */
    INLINE float4 four(int64_t at) const
    {
        if (!bf16)
            return *(const float4 *)((const float *)start + at);
        uint2 pairs = *(const uint2 *)((const uint16_t *)start + at);
        return make_float4(widened(pairs.x), widened(pairs.x >> 16), widened(pairs.y), widened(pairs.y >> 16));
    }

    INLINE void set_four(int64_t at, float4 values) const
    {
        if (bf16)
            *(uint2 *)((uint16_t *)start + at) = {narrowed(values.x) | narrowed(values.y) << 16,
                                                  narrowed(values.z) | narrowed(values.w) << 16};
        else
            *(float4 *)((float *)start + at) = values;
    }
};
