/* The coded messages' format (docs/policies.md). backends/cuda/codec.cu reads and writes the same. */
#ifndef SNIMPI_CODEC_FORMAT_H
#define SNIMPI_CODEC_FORMAT_H

#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#include "cpu/random.h"

/* A correction's record begins with 16 bits: a scale (a float's exponent and two more bits) above
 * the code of the row's chance. Chances fall from 1 in four steps per halving. */
enum { HEAD_BYTES = 2, CHANCE_BITS = 6, LEAST_CHANCE = 60, NO_CHANCE = 63, CERTAIN = 1 << 20 };
enum { SCALE_SHIFT = 21 };

/* Scores are compared by their floats' leading bits, which give 32 grades per doubling. */
enum { GRADE_SHIFT = 18, GRADES = 1 << 14 };

/* What a record's random draws are for; the rotation's signs come after these. */
enum { DRAW_SCALE, DRAW_SIGNS };

/* A row's move along its owner's direction is a byte: a sign, and 7 bits of a float's exponent and
 * first digit, counted from 2^-40. Zero stands for zero. */
enum { MOVE_SHIFT = 22, MOVE_BASE = 2 * (127 - 40), MOVE_SIZES = 127 };

/* Forecasts are bf16. Column j of a sum is rounded up or down by the upper half of the row's own
 * random word plus j times this step, so both ends round alike, and without bias. */
#define DITHER_STEP 0x9e3779b9u

/* A quantized row begins with its lowest level and its step, as bfloat16. */
enum { RANGE_BYTES = 4 };

struct layout {
    const int64_t *rows, *slots; /* where each peer's begin, and the last one's end */
    const int64_t *marks;        /* the byte at which each peer's bitmap begins */
    const int64_t *places, *ids; /* each slot's first byte, and the counter of its draws */
};

struct moves {
    const int64_t *places; /* each row's byte */
    const int32_t *peers;  /* each row's, counted from 0 */
    const float *masses;
    const float *shapes;   /* two rows for each peer: the mean move, and the direction */
    const int64_t *starts; /* each shape's first byte */
    uint64_t key;
};

struct code {
    int width, padded, bits;
    int rounds, stages; /* of the rotation; a stage pairs whole vectors of 8 */
    float step;         /* between levels, in standard deviations */
    float gain, use;    /* the shares of a correction that join the forecast, and the estimate */
    bool tracking;      /* if not, the estimate is unbiased: `use` is divided by the row's chance */
    uint64_t key;
};

ALWAYS_INLINE uint32_t bits_of(float value)
{
    return (union { float value; uint32_t bits; }){value}.bits;
}

ALWAYS_INLINE float float_of(uint32_t bits)
{
    return (union { uint32_t bits; float value; }){bits}.value;
}

ALWAYS_INLINE uint32_t load16(const uint8_t *bytes)
{
    return bytes[0] | (uint32_t)bytes[1] << 8;
}

ALWAYS_INLINE void store16(uint32_t value, uint8_t *bytes)
{
    bytes[0] = (uint8_t)value;
    bytes[1] = (uint8_t)(value >> 8);
}

ALWAYS_INLINE float scale_of(const uint8_t *record)
{
    return float_of(load16(record) >> CHANCE_BITS << SCALE_SHIFT);
}

/* The code of a score's chance, if those of grade `bar` and above are certain. Below it chances
 * follow the scores; if `tracking`, they halve with each grade, which leaves only ties to luck. */
ALWAYS_INLINE int32_t chance_code(float score, int32_t bar, bool tracking)
{
    int32_t grade = (int32_t)((bits_of(score) & INT32_MAX) >> GRADE_SHIFT);
    int32_t code = ((bar - grade) * (tracking ? 32 : 1) + 7) >> 3;
    code = code < 0 ? 0 : code > LEAST_CHANCE ? LEAST_CHANCE : code;
    return grade ? code : NO_CHANCE;
}

/* In units of 1 / CERTAIN, so that sums of chances are exact. */
ALWAYS_INLINE int32_t chance(int32_t code)
{
    return code == NO_CHANCE ? 0 : (8 - (code & 3)) << (17 - (code >> 2));
}

ALWAYS_INLINE uint8_t coded_move(float move)
{
    int32_t size = (int32_t)((((bits_of(move) & INT32_MAX) >> (MOVE_SHIFT - 1)) + 1) >> 1) - MOVE_BASE;
    return (uint8_t)((size < 0 ? 0 : size > MOVE_SIZES ? MOVE_SIZES : size) | (move < 0) << 7);
}

ALWAYS_INLINE float move_of(uint32_t code)
{
    uint32_t size = code & MOVE_SIZES;
    return size ? float_of((size + MOVE_BASE) << MOVE_SHIFT | code >> 7 << 31) : 0;
}

#endif
