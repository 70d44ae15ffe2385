/* Operations on each row by itself. */
#include "quad.cuh"
#include "random.cuh"

constexpr float NORM_EPSILON = 1e-5f;

/* Overwrites row `to[i]` of `out` with row `from[i]`; a null index stands for i itself. */
KERNEL move_rows(const void *rows, bool rows_bf16, const int32_t *from, void *out, bool out_bf16,
                 const int32_t *to, int64_t count, int width)
{
    Quad quad(width, rows_aligned(width, rows, out));
    if (quad.row < count)
        quad.store({out, out_bf16}, to ? to[quad.row] : quad.row,
                   quad.load({rows, rows_bf16}, from ? from[quad.row] : quad.row));
}

/* Overwrites `out`. */
KERNEL copy_present(const float *rows, const uint8_t *present, float *out, int64_t count, int width)
{
    Quad quad(width, rows_aligned(width, rows, out));
    if (quad.row < count)
        quad.store(out, quad.row, present[quad.row] ? quad.load(rows, quad.row) : Four{});
}

/* Overwrites `out`, which may be `x` or `y`. */
KERNEL combine(float a, const void *x, bool x_bf16, float b, const void *y, bool y_bf16, void *out,
               bool out_bf16, int64_t count, int width)
{
    Quad quad(width, rows_aligned(width, x, y, out));
    if (quad.row >= count)
        return;
    Four values = quad.load({x, x_bf16}, quad.row), others = quad.load({y, y_bf16}, quad.row);
    for (int k = 0; k < 4; k++)
        values.at[k] = a * values.at[k] + b * others.at[k];
    quad.store({out, out_bf16}, quad.row, values);
}

/* Adds to `out`. */
KERNEL add_row(const float *row, float *out, int64_t count, int width)
{
    Quad quad(width, rows_aligned(width, row, out));
    if (quad.row >= count)
        return;
    Four values = quad.load(out, quad.row), added = quad.load(row, 0);
    for (int k = 0; k < 4; k++)
        values.at[k] += added.at[k];
    quad.store(out, quad.row, values);
}

/* In place, by one warp: Gram-Schmidt, twice over, as once leaves rounding's share of a weak row. */
KERNEL orthonormalise(float *rows, int count, int width)
{
    for (int pass = 0; warp_number() == 0 && pass < 2 * count; pass++) {
        float *row = rows + pass / 2 * width;
        for (const float *other = rows; other <= row; other += width) {
            double product = 0;
            for (int j = lane_number(); j < width; j += WARP)
                product += (double)row[j] * other[j];
            product = warp_sum(product);
            double unit = product > 0 ? 1 / sqrt(product) : 0;
            for (int j = lane_number(); j < width; j += WARP)
                row[j] = (float)(other == row ? row[j] * unit : row[j] - product * other[j]);
        }
    }
}

/* A NaN stays one, to be seen in the loss. */
INLINE float relu(float value) { return value < 0 ? 0.0f : value; }

/* Bias, ReLU and dropout. Overwrites `out`, which may be `rows`. */
KERNEL activate(void *rows, bool rows_bf16, void *out, bool out_bf16, const float *bias, int64_t count,
                int width, uint64_t key, const int64_t *node_ids, int threshold, float scale)
{
    Quad quad(width, rows_aligned(width, rows, out, bias));
    if (quad.row >= count)
        return;
    Four values = quad.load({rows, rows_bf16}, quad.row), offsets = quad.load(bias, 0);
    Mask mask(key, node_ids, threshold, scale, quad.row);
    for (int k = 0; k < 4; k++)
        values.at[k] = relu(values.at[k] + offsets.at[k]) * mask.factor(quad.column(k));
    quad.store({out, out_bf16}, quad.row, values);
}

/* The same with a LayerNorm, a warp to a row. Overwrites `standardised` and `inverse_deviation`. */
KERNEL activate_normed(void *rows, bool rows_bf16, void *out, bool out_bf16,
                       const float *__restrict__ bias, int64_t count, int width, uint64_t key,
                       const int64_t *node_ids, int threshold, float scale,
                       const float *__restrict__ gain, const float *__restrict__ shift,
                       void *standardised, bool standardised_bf16, float *inverse_deviation)
{
    int64_t i = warp_number();
    if (i >= count)
        return;
    Values row = Values(rows, rows_bf16).from(i * width);
    float sum = 0, squares = 0;
    for (int j = lane_number(); j < width; j += WARP)
        sum += row[j] + bias[j];
    float mean = warp_sum(sum) / (float)width;
    for (int j = lane_number(); j < width; j += WARP)
        squares += (row[j] + bias[j] - mean) * (row[j] + bias[j] - mean);
    float factor = 1.0f / sqrtf(warp_sum(squares) / (float)width + NORM_EPSILON);
    if (lane_number() == 0)
        inverse_deviation[i] = factor;

    Mask mask(key, node_ids, threshold, scale, i);
    for (int j = lane_number(); j < width; j += WARP) {
        float value = (row[j] + bias[j] - mean) * factor;
        Values(standardised, standardised_bf16).set(i * width + j, value);
        Values(out, out_bf16).set(i * width + j, relu(value * gain[j] + shift[j]) * mask.factor(j));
    }
}

/* Takes `gradient` back through dropout and ReLU in place. Overwrites the partial column sums
 * (see sums.cu) of the result and, under a LayerNorm, of the result times `standardised`. */
KERNEL relu_backward(void *__restrict__ gradients, bool gradients_bf16, const void *__restrict__ rows,
                     bool rows_bf16, int64_t size, float scale, float *sums, int64_t sums_size,
                     const void *__restrict__ standardised, bool standardised_bf16, float *gain_sums)
{
    if (thread_number() >= sums_size)
        return;
    Values gradient(gradients, gradients_bf16), kept(standardised, standardised_bf16);
    float sum = 0, gain_sum = 0;
#pragma unroll 4
    for (int64_t at = thread_number(); at < size; at += sums_size) {
        /* An output is positive just where it passed both ReLU and dropout: no mask is stored. */
        float passed = gradient[at] * (Values(rows, rows_bf16)[at] > 0 ? scale : 0.0f);
        gradient.set(at, passed);
        sum += passed;
        gain_sum += standardised ? passed * kept[at] : 0.0f;
    }
    sums[thread_number()] = sum;
    if (standardised)
        gain_sums[thread_number()] = gain_sum;
}

/* In place, a warp to a row. */
KERNEL norm_backward(void *gradients, bool gradients_bf16, int64_t count, int width,
                     const float *__restrict__ gain, const void *standardised, bool standardised_bf16,
                     const float *__restrict__ inverse_deviation)
{
    int64_t i = warp_number();
    if (i >= count)
        return;
    Values gradient = Values(gradients, gradients_bf16).from(i * width);
    Values row = Values(standardised, standardised_bf16).from(i * width);
    float sum = 0, along = 0;
    for (int j = lane_number(); j < width; j += WARP) {
        sum += gradient[j] * gain[j];
        along += gradient[j] * gain[j] * row[j];
    }
    float mean = warp_sum(sum) / (float)width, slope = warp_sum(along) / (float)width;
    for (int j = lane_number(); j < width; j += WARP)
        gradient.set(j, inverse_deviation[i] * (gradient[j] * gain[j] - mean - slope * row[j]));
}

/* Overwrites `out`. */
KERNEL dropout(const void *rows, bool rows_bf16, void *out, bool out_bf16, int64_t count, int width,
               uint64_t key, const int64_t *node_ids, int threshold, float scale)
{
    Quad quad(width, rows_aligned(width, rows, out));
    if (quad.row >= count)
        return;
    Four values = quad.load({rows, rows_bf16}, quad.row);
    Mask mask(key, node_ids, threshold, scale, quad.row);
    for (int k = 0; k < 4; k++)
        values.at[k] *= mask.factor(quad.column(k));
    quad.store({out, out_bf16}, quad.row, values);
}

/* Overwrites `out`, a warp to a row of the matrix. */
KERNEL sparse_dropout(const int64_t *starts, const int32_t *columns, const float *values,
                      float *out, int64_t count, bool transposed, uint64_t key,
                      const int64_t *node_ids, int threshold, float scale)
{
    int64_t i = warp_number();
    if (i >= count)
        return;
    for (int64_t e = starts[i] + lane_number(); e < starts[i + 1]; e += WARP) {
        Mask mask(key, node_ids, threshold, scale, transposed ? columns[e] : i);
        out[e] = values[e] * mask.factor(transposed ? (int)i : columns[e]);
    }
}
