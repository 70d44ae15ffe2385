/* The rotation of _core/codec/rotation_body.h, sum for sum, by one warp on one row. */
#pragma once
#include "codec_format.cuh"

constexpr int WIDEST_SHARED = 512; /* 16 KiB a block, which leaves room for all that registers allow */

/* The warp's two padded rows: in shared memory, unless they are so wide that there is `work`. */
INLINE float *rotation_room(float *work, int padded)
{
    __shared__ float rooms[BLOCK / WARP][2 * WIDEST_SHARED];
    return work ? work + warp_number() * 2 * padded : rooms[threadIdx.x / WARP];
}

struct Rotation {
    int padded, rounds, stages;
    uint64_t draws;
    float *values, *spare;

    INLINE void forward()
    {
        for (int round = 0; round < rounds; round++) {
            mix_eights(round, true);
            for (int stage = 0; stage < stages; stage++)
                pair_vectors(true);
        }
        __syncwarp();
    }

    INLINE void backward()
    {
        for (int round = rounds - 1; round >= 0; round--) {
            for (int stage = 0; stage < stages; stage++)
                pair_vectors(false);
            mix_eights(round, false);
        }
        __syncwarp();
    }

    INLINE void mix_eights(int round, bool signs_first)
    {
        __syncwarp();
        int half = padded / 16, lane = lane_number();
        for (int j = lane; j - lane < padded; j += WARP) {
            bool upper = j / 8 >= half;
            uint32_t signs = random_bits(draws, (uint32_t)(DRAW_SIGNS + (round - upper) * half + j / 8));
            bool flipped = signs >> (j % 8 + 8 * upper) & 1;
            float x = j < padded ? values[j] : 0;
            x = flipped && signs_first ? -x : x;
            for (int distance = 1; distance < 8; distance *= 2) {
                float other = __shfl_xor_sync(WHOLE_WARP, x, distance);
                x = j & distance ? other - x : other + x;
            }
            if (j < padded)
                values[j] = flipped && !signs_first ? -x : x;
        }
    }

    INLINE void pair_vectors(bool interleave)
    {
        __syncwarp();
        for (int k = lane_number(); k < padded / 2; k += WARP) {
            int woven = k / 8 * 16 + k % 8, apart = k + padded / 2;
            float a = values[interleave ? k : woven], b = values[interleave ? apart : woven + 8];
            spare[interleave ? woven : k] = a + b;
            spare[interleave ? woven + 8 : apart] = a - b;
        }
        float *result = spare;
        spare = values, values = result;
    }
};
