/* An exponential that compilers vectorise, as they do not libm's. */
#ifndef SNIMPI_SIMD_EXP_H
#define SNIMPI_SIMD_EXP_H

#include <stdint.h>

#include "simd/level.h"

/* e^x for x <= 0, within 2e-7 relative. Zero below -50, so that no gradient turns subnormal. */
ALWAYS_INLINE float exp_nonpositive(float x)
{
    float bounded = x > -50.0f ? x : -50.0f;
    int32_t twos = (int32_t)(bounded * 1.44269504f - 0.5f);
    /* ln 2 in two parts, the first exact in few bits. NaN passes through `x`. */
    float rest = (x - (float)twos * 0.693359375f) + (float)twos * 2.12194440e-4f;
    float series = 1.0f / 720 + rest * (1.0f / 5040);
    series = 1.0f / 24 + rest * (1.0f / 120 + rest * series);
    series = 1.0f + rest * (1.0f + rest * (0.5f + rest * (1.0f / 6 + rest * series)));
    union { int32_t bits; float value; } power = {(twos + 127) << 23};
    return x < -50.0f ? 0.0f : series * power.value;
}

#endif
