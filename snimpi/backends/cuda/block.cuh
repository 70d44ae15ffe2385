/* For kernels in which one block, of any number of warps, does a whole job. */
#pragma once
#define BLOCK 1024 /* at most */
#include "common.cuh"

INLINE int own_warp() { return (int)(threadIdx.x / WARP); }
INLINE int block_warps() { return (int)(blockDim.x / WARP); }

struct BlockSum {
    int64_t before, total; /* of the earlier warps' values, and of all */
};

/* All threads call it together. */
INLINE BlockSum block_sum(int64_t value)
{
    __shared__ int64_t sums[WARP];
    value = warp_sum(value);
    __syncthreads();
    if (lane_number() == 0)
        sums[own_warp()] = value;
    __syncthreads();
    value = lane_number() < block_warps() ? sums[lane_number()] : 0;
    return {warp_sum(lane_number() < own_warp() ? value : 0), warp_sum(value)};
}
