/* The common move's two shapes. The sample is small, so one block does it all in one launch. */
#include "block.cuh"
#include "codec_rounding.cuh"

/* Overwrites `out` with the sum of the rows, each times its weight. */
INLINE void weighted_sum(const float *weights, const float *rows, int count, int width, float *out)
{
    __shared__ float sums[WARP][WARP];
    __syncthreads();
    for (int lane = lane_number(), j = lane; j - lane < width; j += WARP) {
        float sum = 0;
#pragma unroll 8
        for (int i = own_warp(); i < (j < width ? count : 0); i += block_warps())
            sum += weights[i] * rows[(int64_t)i * width + j];
        sums[own_warp()][lane] = sum;
        __syncthreads();
        if (own_warp() == 0 && j < width) {
            for (int warp = 1; warp < block_warps(); warp++)
                sum += sums[warp][lane];
            out[j] = sum;
        }
        __syncthreads();
    }
}

INLINE void make_unit(float *row, int width)
{
    if (own_warp() == 0) {
        double square = 0;
        for (int j = lane_number(); j < width; j += WARP)
            square += (double)row[j] * row[j];
        square = warp_sum(square);
        double factor = square > 0 ? 1 / sqrt(square) : 0;
        for (int j = lane_number(); j < width; j += WARP)
            row[j] = (float)(row[j] * factor);
    }
    __syncthreads();
}

/* Overwrites each peer's shapes in the message. Spoils `rows`; `work` has two rows and a column. */
KERNEL fit_shapes(float *rows, const uint16_t *forecast, const int32_t *index, const float *fit,
                  const float *less_mass, const float *start, int count, int width, int iterations,
                  float *work, const int64_t *places, int shape_count, uint64_t key, uint8_t *message)
{
    float *mean = work, *direction = mean + width, *along = direction + width;
    for (int i = own_warp(); i < count; i += block_warps())
        for (int j = lane_number(); j < width; j += WARP)
            rows[(int64_t)i * width + j] -= widened(forecast[(int64_t)index[i] * width + j]);
    weighted_sum(fit, rows, count, width, mean);
    for (int iteration = 0; iteration < iterations; iteration++) {
        for (int i = own_warp(); i < count; i += block_warps()) {
            float *row = rows + (int64_t)i * width, product = 0;
            for (int j = lane_number(); j < width; j += WARP) {
                if (!iteration)
                    row[j] += less_mass[i] * mean[j];
                product += row[j] * (iteration ? direction : start)[j];
            }
            product = warp_sum(product);
            if (lane_number() == 0)
                along[i] = product;
        }
        weighted_sum(along, rows, count, width, direction);
        make_unit(direction, width);
    }
    for (int i = own_warp(); i < shape_count; i += block_warps())
        store_rounded(work + i % 2 * width, width, SHAPE_BITS, random_row(key, i), message + places[i]);
}
