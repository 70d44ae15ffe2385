/* The generator of _core/cpu/random.h: a draw depends only on a key, a node's id and a column. */
#pragma once
#include "common.cuh"

INLINE uint64_t random_row(uint64_t key, int64_t node)
{
    uint64_t z = key + ((uint64_t)node + 1) * 0x9e3779b97f4a7c15ul;
    z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9ul;
    z = (z ^ (z >> 27)) * 0x94d049bb133111ebul;
    return z ^ (z >> 31);
}

INLINE uint32_t random_bits(uint64_t row, uint32_t column)
{
    uint32_t z = (uint32_t)row + column * 0x9e3779b9u;
    z = (z ^ (z >> 16)) * 0x85ebca6bu + (uint32_t)(row >> 32);
    z = (z ^ (z >> 13)) * 0xc2b2ae35u;
    return z ^ (z >> 16);
}

/* One row of a dropout mask, from the four arguments that `dropout_arguments` gives a kernel. */
struct Mask {
    uint64_t draws;
    int threshold; /* the rate times 2^24; with 0, every draw passes */
    float scale;

    INLINE Mask(uint64_t key, const int64_t *node_ids, int threshold, float scale, int64_t row)
        : draws(node_ids ? random_row(key, node_ids[row]) : 0), threshold(threshold), scale(scale)
    {
    }

    INLINE float factor(int column) const
    {
        return (int)(random_bits(draws, (uint32_t)column) >> 8) >= threshold ? scale : 0.0f;
    }
};
