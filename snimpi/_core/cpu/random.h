/* The counter-based generator: a draw depends only on a key, a node's id and a column. */
#ifndef SNIMPI_RANDOM_H
#define SNIMPI_RANDOM_H

#include <stdint.h>

#include "simd/level.h"

/* SplitMix64's output for the counter `node` (Steele, Lea and Flood 2014). */
ALWAYS_INLINE uint64_t random_row(uint64_t key, int64_t node)
{
    uint64_t z = key + ((uint64_t)node + 1) * 0x9e3779b97f4a7c15u;
    z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9u;
    z = (z ^ (z >> 27)) * 0x94d049bb133111ebu;
    return z ^ (z >> 31);
}

/* 32 bits for one column of that row: MurmurHash3's finaliser, which fits 32-bit vector lanes. */
ALWAYS_INLINE uint32_t random_bits(uint64_t row, uint32_t column)
{
    uint32_t z = (uint32_t)row + column * 0x9e3779b9u;
    z = (z ^ (z >> 16)) * 0x85ebca6bu + (uint32_t)(row >> 32);
    z = (z ^ (z >> 13)) * 0xc2b2ae35u;
    return z ^ (z >> 16);
}

struct dropout {
    uint64_t key;
    const int64_t *node_ids; /* NULL for no dropout */
    int32_t threshold;       /* the rate × 2^24 */
    float scale;             /* 1 / (1 - rate) */
};

ALWAYS_INLINE float dropout_factor(struct dropout dropout, uint64_t row, uint32_t column)
{
    return (int32_t)(random_bits(row, column) >> 8) >= dropout.threshold ? dropout.scale : 0.0f;
}

#endif
