/* The messages' format, as in _core/codec/format.h. */
#pragma once
#include "bf16.cuh"
#include "random.cuh"

[[maybe_unused]] constexpr int HEAD_BYTES = 2, CHANCE_BITS = 6, LEAST_CHANCE = 60, NO_CHANCE = 63;
[[maybe_unused]] constexpr int CERTAIN = 1 << 20, RANGE_BYTES = 4, SHAPE_BITS = 8;
[[maybe_unused]] constexpr int SCALE_SHIFT = 21, GRADE_SHIFT = 18, DRAW_SCALE = 0, DRAW_SIGNS = 1;
[[maybe_unused]] constexpr int MOVE_SHIFT = 22, MOVE_BASE = 2 * (127 - 40), MOVE_SIZES = 127;
constexpr uint32_t MAGNITUDE = 0x7fffffffu;

INLINE uint32_t load16(const uint8_t *bytes) { return bytes[0] | (uint32_t)bytes[1] << 8; }

INLINE void store16(uint32_t value, uint8_t *bytes)
{
    bytes[0] = (uint8_t)value;
    bytes[1] = (uint8_t)(value >> 8);
}

/* A forecast's column `j` plus a change, rounded to bf16 at random. */
INLINE uint16_t changed(uint16_t guess, float change, uint32_t dither, int j)
{
    float sum = exact_add(widened(guess), change);
    uint32_t noise = (dither + (uint32_t)j * 0x9e3779b9u) >> 16;
    return (uint16_t)(isnan(sum) ? narrowed(sum) : (__float_as_uint(sum) + noise) >> 16);
}

INLINE int grade_of(float score) { return (int)((__float_as_uint(score) & MAGNITUDE) >> GRADE_SHIFT); }

INLINE int chance_code(int grade, int bar, bool tracking)
{
    int code = ((bar - grade) * (tracking ? 32 : 1) + 7) >> 3;
    return grade ? min(max(code, 0), LEAST_CHANCE) : NO_CHANCE;
}

INLINE int chance(int code) { return code == NO_CHANCE ? 0 : (8 - (code & 3)) << (17 - (code >> 2)); }

INLINE uint32_t coded_move(float move)
{
    int size = (int)((((__float_as_uint(move) & MAGNITUDE) >> (MOVE_SHIFT - 1)) + 1) >> 1) - MOVE_BASE;
    return (uint32_t)(min(max(size, 0), MOVE_SIZES) | (move < 0) << 7);
}

INLINE float move_of(uint32_t code)
{
    uint32_t size = code & MOVE_SIZES;
    return size ? __uint_as_float((size + MOVE_BASE) << MOVE_SHIFT | code >> 7 << 31) : 0;
}

/* Value `j` among those of `bits` each, lowest bits first. */
INLINE int field(const uint8_t *bytes, int j, int bits)
{
    if (bits == 16)
        return (int)load16(bytes + 2 * j);
    return bytes[j * bits / 8] >> j * bits % 8 & ((1 << bits) - 1);
}

/* Each lane of a warp stores value `j`, which is 0 past the row's end, if its byte is before `end`. */
INLINE void store_field(int value, int j, int bits, uint8_t *bytes, int end)
{
    int at = j * bits / 8;
    value <<= j * bits % 8;
    for (int distance = 1; distance * bits < 8; distance *= 2)
        value |= __shfl_xor_sync(WHOLE_WARP, value, distance);
    if (at < end && bits == 16)
        store16((uint32_t)value, bytes + at);
    else if (at < end && j * bits % 8 == 0)
        bytes[at] = (uint8_t)value;
}
