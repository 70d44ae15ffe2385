/* A row that is rounded at random to a few bits: its lowest level and its step, then its levels. */
#pragma once
#include "codec_format.cuh"

/* The nearest bfloat16 that is no smaller, or no larger. */
INLINE uint32_t bfloat_outward(float value, bool up)
{
    uint32_t bits = __float_as_uint(value);
    return (bits >> 16) + ((bits & 0xffff) && up == (value > 0));
}

/* A warp overwrites the record. */
INLINE void store_rounded(const float *row, int width, int bits, uint64_t draws, uint8_t *record)
{
    int lane = lane_number();
    float low = row[0], high = row[0], top = (float)((1 << bits) - 1);
    bool finite = true;
    for (int j = lane; j < width; j += WARP)
        low = fminf(low, row[j]), high = fmaxf(high, row[j]), finite &= isfinite(row[j]);
    uint32_t coded_low = bfloat_outward(warp_min(low), false);
    low = __uint_as_float(coded_low << 16);
    uint32_t coded_step = bfloat_outward(warp_max(high) / top - low / top, true);
    coded_step = __all_sync(WHOLE_WARP, finite) ? coded_step : MAGNITUDE >> 16;
    float step = __uint_as_float(coded_step << 16), per_step = step > 1e-37f ? 1 / step : 0;
    if (lane == 0)
        store16(coded_low, record), store16(coded_step, record + 2);

    for (int j = lane; j - lane < width; j += WARP) {
        float dither = (float)(random_bits(draws, (uint32_t)j) >> 8) / (1 << 24);
        int level = j < width ? (int)fminf((row[j] - low) * per_step + dither, top) : 0;
        store_field(level, j, bits, record + RANGE_BYTES, (width * bits + 7) / 8);
    }
}

struct Rounded {
    const uint8_t *levels;
    int bits;
    float low, step;

    INLINE Rounded(const uint8_t *record, int bits)
        : levels(record + RANGE_BYTES), bits(bits), low(__uint_as_float(load16(record) << 16)),
          step(__uint_as_float(load16(record + 2) << 16))
    {
    }

    INLINE float operator[](int j) const
    {
        return exact_add(low, exact_multiply(step, (float)field(levels, j, bits)));
    }
};
