/* The passes over a history's blocks in dpu/. All but `blend_record`'s sums match bit for bit. */
#include "quad.cuh"

constexpr int RING = 4, PRODUCTS = RING * (RING + 1) / 2;
constexpr float SLOPE_FADING = 0.5f, HOLT_LEVEL_GAIN = 0.5f, HOLT_SLOPE_GAIN = 0.3f;

/* In place on `newest` and `slope_sum`. */
KERNEL reuse_record(const float *__restrict__ rows, float *__restrict__ newest,
                    float *__restrict__ slope_sum, int64_t size, float gap)
{
    int64_t i = thread_number();
    if (i >= size)
        return;
    float slope = exact_multiply(exact_subtract(rows[i], newest[i]), exact_divide(1.0f, gap));
    slope_sum[i] = exact_add(exact_multiply(SLOPE_FADING, slope_sum[i]), slope);
    newest[i] = rows[i];
}

/* In place on `level` and `slope`. */
KERNEL holt_record(const float *__restrict__ rows, float *__restrict__ level,
                   float *__restrict__ slope, int64_t size, float gap)
{
    int64_t i = thread_number();
    if (i >= size)
        return;
    float slope_gain = exact_divide(HOLT_LEVEL_GAIN * HOLT_SLOPE_GAIN, gap);
    float expected = exact_add(level[i], exact_multiply(gap, slope[i]));
    float surprise = exact_subtract(rows[i], expected);
    level[i] = exact_add(expected, exact_multiply(HOLT_LEVEL_GAIN, surprise));
    slope[i] = exact_add(slope[i], exact_multiply(slope_gain, surprise));
}

/* Overwrites the ring's oldest block with `rows`, and a row of `partial` for each thread with its
 * sums of the products of the differences between `rows` and the `length` newest blocks. */
KERNEL blend_record(const float *__restrict__ rows, float *ring, int64_t size, int newest,
                    int length, float *__restrict__ partial, int64_t threads)
{
    if (thread_number() >= threads)
        return;
    float sums[PRODUCTS] = {};
    for (int64_t i = thread_number(); i < size; i += threads) {
        float differences[RING];
#pragma unroll
        for (int a = 0; a < RING; a++) {
            differences[a] = a < length ? rows[i] - ring[(newest + RING - a) % RING * size + i] : 0;
#pragma unroll
            for (int b = 0; b <= a; b++)
                sums[a * (a + 1) / 2 + b] += differences[a] * differences[b];
        }
        ring[(newest + 1) % RING * size + i] = rows[i];
    }
    for (int k = 0; k < PRODUCTS; k++)
        partial[thread_number() * PRODUCTS + k] = sums[k];
}

/* Overwrites `out`. Blocks after the first may be null. */
KERNEL weighted_sum(const float *first, float first_weight, const float *second,
                    float second_weight, const float *third, float third_weight,
                    const float *fourth, float fourth_weight, float *out, int64_t count, int width)
{
    Quad quad(width, rows_aligned(width, first, second, third, fourth, out));
    if (quad.row >= count)
        return;
    const float *blocks[RING] = {first, second, third, fourth};
    float weights[RING] = {first_weight, second_weight, third_weight, fourth_weight};
    Four sums = {};
#pragma unroll
    for (int term = 0; term < RING; term++) {
        if (!blocks[term])
            continue;
        Four values = quad.load(blocks[term], quad.row);
        for (int k = 0; k < 4; k++) {
            float product = exact_multiply(weights[term], values.at[k]);
            sums.at[k] = term ? exact_add(sums.at[k], product) : product;
        }
    }
    quad.store(out, quad.row, sums);
}
