/* Rows of float32 or of bf16, which is a float32's upper half. Kernels compute on floats. */
#ifndef SNIMPI_SIMD_ROWS_H
#define SNIMPI_SIMD_ROWS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "simd/level.h"

enum { LINE_BYTES = 64, ROWS_AHEAD = 16 };

struct rows {
    void *values;
    int64_t count;
    size_t width, stride; /* in values */
    bool bf16;
};

union float_bits {
    uint32_t bits;
    float value;
};

ALWAYS_INLINE float widened(uint16_t half) { return (union float_bits){(uint32_t)half << 16}.value; }

/* To the nearest, and a tie to the even one. The carry could turn a NaN into a zero. */
ALWAYS_INLINE uint16_t narrowed(float value)
{
    uint32_t bits = (union float_bits){.value = value}.bits;
    uint32_t rounded = bits + 0x7fff + (bits >> 16 & 1);
    return (uint16_t)(((bits & 0x7fffffff) > 0x7f800000 ? 0x7fc00000 : rounded) >> 16);
}

ALWAYS_INLINE size_t at_most(size_t limit, size_t size) { return size < limit ? size : limit; }
ALWAYS_INLINE size_t size_of(struct rows rows) { return rows.bf16 ? 2 : 4; }

ALWAYS_INLINE void *row_of(struct rows rows, int64_t i)
{
    return (char *)rows.values + (size_t)i * rows.stride * size_of(rows);
}

ALWAYS_INLINE struct rows from_column(struct rows rows, size_t column)
{
    rows.values = (char *)rows.values + column * size_of(rows);
    return rows;
}

/* Asks for the lines of so many bytes, which need not exist. They go to the L2 cache, which can keep
 * more misses in flight than L1. A Zen 5 is faster with prefetches to L1. */
ALWAYS_INLINE void fetch(const void *start, size_t bytes)
{
    if (is_zen5())
        for (size_t at = 0; at < bytes; at += LINE_BYTES)
            __builtin_prefetch((const char *)start + at, 0, 3);
    else
        for (size_t at = 0; at < bytes; at += LINE_BYTES)
            __builtin_prefetch((const char *)start + at, 0, 2);
}

/* Where to compute on the values from row `first` on: in place, or else in `buffer`. */
ALWAYS_INLINE float *place_of(struct rows rows, int64_t first, float *buffer)
{
    return rows.bf16 ? buffer : row_of(rows, first);
}

/* That place, holding `count` of them. */
ALWAYS_INLINE float *load(struct rows rows, int64_t first, size_t count, float *buffer)
{
    if (rows.bf16) {
        const uint16_t *halves = row_of(rows, first);
#pragma omp simd
        for (size_t j = 0; j < count; j++)
            buffer[j] = widened(halves[j]);
    }
    return place_of(rows, first, buffer);
}

/* Ends the work on that place. */
ALWAYS_INLINE void store(struct rows rows, int64_t first, size_t count, const float *place)
{
    if (rows.bf16) {
        uint16_t *halves = row_of(rows, first);
#pragma omp simd
        for (size_t j = 0; j < count; j++)
            halves[j] = narrowed(place[j]);
    }
}

#define ROW_BUFFER(name, rows) float name[(rows).bf16 ? (rows).width + 1 : 1]

#endif
