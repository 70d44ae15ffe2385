/* Column sums in two steps of fixed order: each thread sums every `shares`-th row of one column
 * into `partial`, and then a warp sums a column of that. */
#include "bf16.cuh"

/* Overwrites `partial`. */
KERNEL share_sums(const void *rows, bool rows_bf16, int64_t size, float *__restrict__ partial,
                  int64_t partial_size)
{
    if (thread_number() >= partial_size)
        return;
    float sum = 0;
#pragma unroll 4
    for (int64_t at = thread_number(); at < size; at += partial_size)
        sum += Values(rows, rows_bf16)[at];
    partial[thread_number()] = sum;
}

/* Overwrites `out`. */
KERNEL join_shares(const float *__restrict__ partial, int shares, int width, float scale,
                   float *__restrict__ out)
{
    int64_t column = warp_number();
    if (column >= width)
        return;
    double sum = 0;
#pragma unroll 4
    for (int64_t share = lane_number(); share < shares; share += WARP)
        sum += partial[share * width + column];
    sum = warp_sum(sum);
    if (lane_number() == 0)
        out[column] = (float)(scale * sum);
}
