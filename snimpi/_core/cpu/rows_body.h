/* Overwrites `standardised` with the row plus bias at mean 0, variance 1; returns the factor. */
ALWAYS_INLINE float LEVEL(standardise)(const float *row, const float *bias, int width,
                                       float *restrict standardised)
{
    float sum = 0, squares = 0;
#pragma omp simd reduction(+ : sum)
    for (int j = 0; j < width; j++)
        sum += row[j] + bias[j];
    float mean = sum / (float)width;
#pragma omp simd reduction(+ : squares)
    for (int j = 0; j < width; j++) {
        standardised[j] = row[j] + bias[j] - mean;
        squares += standardised[j] * standardised[j];
    }
    float factor = 1.0f / sqrtf(squares / (float)width + NORM_EPSILON);
#pragma omp simd
    for (int j = 0; j < width; j++)
        standardised[j] *= factor;
    return factor;
}

/* In place. */
static void LEVEL(activate_rows)(float *rows, int width, int64_t first, int64_t last,
                                 const float *bias, struct norm norm, struct dropout dropout)
{
    for (int64_t i = first; i < last; i++) {
        float *row = rows + i * width;
        const float *offset = bias;
        if (norm.gain) {
            float *standardised = norm.standardised + i * width;
            norm.inverse_deviation[i] = LEVEL(standardise)(row, bias, width, standardised);
#pragma omp simd
            for (int j = 0; j < width; j++)
                row[j] = standardised[j] * norm.gain[j];
            offset = norm.shift;
        }
        /* Without dropout the threshold is 0, and every draw passes. */
        uint64_t draws = dropout.node_ids ? random_row(dropout.key, dropout.node_ids[i]) : 0;
#pragma omp simd
        for (int j = 0; j < width; j++) {
            float value = row[j] + offset[j]; /* a NaN stays one, to be seen in the loss */
            row[j] = (value < 0 ? 0.0f : value) * dropout_factor(dropout, draws, (uint32_t)j);
        }
    }
}

/* In place on `gradients`. Adds to `sums`: the gradients of bias, gain and shift, a row each. */
static void LEVEL(activate_backward_rows)(float *gradients, const float *rows, int width,
                                          int64_t first, int64_t last, float scale,
                                          struct norm norm, float *sums)
{
    float *gain_sums = sums + width, *shift_sums = gain_sums + width;
    float *offset_sums = norm.gain ? shift_sums : sums;
    for (int64_t i = first; i < last; i++) {
        float *gradient = gradients + i * width;
        const float *row = rows + i * width;
        /* An output is positive just where it passed both ReLU and dropout: no mask is stored. */
#pragma omp simd
        for (int j = 0; j < width; j++) {
            gradient[j] *= row[j] > 0 ? scale : 0.0f;
            offset_sums[j] += gradient[j];
        }
        if (!norm.gain)
            continue;

        const float *standardised = norm.standardised + i * width;
        float sum = 0, along = 0, factor = norm.inverse_deviation[i];
#pragma omp simd reduction(+ : sum, along)
        for (int j = 0; j < width; j++) {
            gain_sums[j] += gradient[j] * standardised[j];
            gradient[j] *= norm.gain[j];
            sum += gradient[j];
            along += gradient[j] * standardised[j];
        }
        float mean = sum / (float)width, slope = along / (float)width;
#pragma omp simd
        for (int j = 0; j < width; j++) {
            gradient[j] = factor * (gradient[j] - mean - slope * standardised[j]);
            sums[j] += gradient[j];
        }
    }
}

/* Overwrites `out`. */
static void LEVEL(dropout_rows)(const float *rows, float *out, int width, int64_t first,
                                int64_t last, struct dropout dropout)
{
    for (int64_t i = first; i < last; i++) {
        uint64_t draws = random_row(dropout.key, dropout.node_ids[i]);
#pragma omp simd
        for (int j = 0; j < width; j++)
            out[i * width + j] = rows[i * width + j] * dropout_factor(dropout, draws, (uint32_t)j);
    }
}
