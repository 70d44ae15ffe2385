/* An exponential that compilers vectorise, as they do not libm's. */
#ifndef SNIMPI_SIMD_EXP_H
#define SNIMPI_SIMD_EXP_H

#include "simd/rows.h"

/* e^x for x <= 0, within 2e-7 relative. Zero below -50, so that no gradient turns subnormal. */
ALWAYS_INLINE float exp_nonpositive(float x)
{
    /* A mask, since GCC would make a branch of a condition, and then not vectorise. A NaN passes. */
    uint32_t kept = -(uint32_t)!(x < -50.0f);
    x = (union float_bits){(union float_bits){.value = x}.bits & kept}.value;
    const float rounding = 0x1.8p23f; /* a sum with it holds the nearest whole number in its low bits */
    union float_bits sum = {.value = x * 1.44269504f + rounding};
    float twos = sum.value - rounding;
    float rest = (x - twos * 0.693359375f) + twos * 2.12194440e-4f; /* ln 2 in two parts, the first exact */
    float series = 1.0f / 720 + rest * (1.0f / 5040);
    series = 1.0f / 24 + rest * (1.0f / 120 + rest * series);
    series = 1.0f + rest * (1.0f + rest * (0.5f + rest * (1.0f / 6 + rest * series)));
    return series * (union float_bits){(sum.bits + 127) << 23 & kept}.value;
}

#endif
