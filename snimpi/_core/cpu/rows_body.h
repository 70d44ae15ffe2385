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

/* Overwrites `out`, which may be `rows`. */
static void LEVEL(activate_rows)(struct rows rows, struct rows out, int64_t first, int64_t last,
                                 const float *bias, struct norm norm, struct dropout dropout)
{
    int width = (int)rows.width;
    ROW_BUFFER(buffer, rows.bf16 ? rows : out);
    ROW_BUFFER(norm_buffer, norm.standardised);
    for (int64_t i = first; i < last; i++) {
        const float *row = load(rows, i, rows.width, buffer), *offset = bias;
        float *result = place_of(out, i, buffer);
        fetch(row_of(rows, i + ROWS_AHEAD), rows.width * size_of(rows));
        if (norm.gain) {
            float *standardised = place_of(norm.standardised, i, norm_buffer);
            norm.inverse_deviation[i] = LEVEL(standardise)(row, bias, width, standardised);
            store(norm.standardised, i, rows.width, standardised);
#pragma omp simd
            for (int j = 0; j < width; j++)
                result[j] = standardised[j] * norm.gain[j];
            row = result;
            offset = norm.shift;
        }
        /* Without dropout the threshold is 0, and every draw passes. */
        uint64_t draws = dropout.node_ids ? random_row(dropout.key, dropout.node_ids[i]) : 0;
#pragma omp simd
        for (int j = 0; j < width; j++) {
            float value = row[j] + offset[j]; /* a NaN stays one, to be seen in the loss */
            result[j] = (value < 0 ? 0.0f : value) * dropout_factor(dropout, draws, (uint32_t)j);
        }
        store(out, i, rows.width, result);
    }
}

/* In place. Adds to `sums` the gradients of the bias and, a row further on, of the gain. */
ALWAYS_INLINE void LEVEL(norm_backward)(float *gradient, const float *standardised,
                                        const float *gain, float factor, int width, float *sums)
{
    float sum = 0, along = 0;
#pragma omp simd reduction(+ : sum, along)
    for (int j = 0; j < width; j++) {
        sums[width + j] += gradient[j] * standardised[j];
        gradient[j] *= gain[j];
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

/* In place on `gradients`. Adds to `sums`: the gradients of bias, gain and shift, a row each. */
static void LEVEL(activate_backward_rows)(struct rows gradients, struct rows rows, int64_t first,
                                          int64_t last, float scale, struct norm norm, float *sums)
{
    int width = (int)rows.width;
    ROW_BUFFER(gradient_buffer, gradients);
    ROW_BUFFER(buffer, rows);
    ROW_BUFFER(norm_buffer, norm.standardised);
    float *offset_sums = norm.gain ? sums + 2 * width : sums;
    for (int64_t i = first; i < last; i++) {
        float *gradient = load(gradients, i, rows.width, gradient_buffer);
        const float *row = load(rows, i, rows.width, buffer);
        fetch(row_of(gradients, i + ROWS_AHEAD), rows.width * size_of(gradients));
        fetch(row_of(rows, i + ROWS_AHEAD), rows.width * size_of(rows));
        /* An output is positive just where it passed both ReLU and dropout: no mask is stored. */
#pragma omp simd
        for (int j = 0; j < width; j++) {
            gradient[j] *= row[j] > 0 ? scale : 0.0f;
            offset_sums[j] += gradient[j];
        }
        if (norm.gain)
            LEVEL(norm_backward)(gradient, load(norm.standardised, i, rows.width, norm_buffer),
                                 norm.gain, norm.inverse_deviation[i], width, sums);
        store(gradients, i, rows.width, gradient);
    }
}

/* The others overwrite `out`, and work on pieces of a row, since features can be very wide. */
#define EACH_PIECE                                                            \
    for (int64_t i = first; i < last; i++)                                    \
        for (size_t at = 0, count; (count = at_most(PIECE, out.width - at)); at += count)

static void LEVEL(dropout_rows)(struct rows rows, struct rows out, int64_t first, int64_t last,
                                struct dropout dropout)
{
    float buffer[PIECE];
    EACH_PIECE {
        uint64_t draws = random_row(dropout.key, dropout.node_ids[i]);
        const float *row = load(from_column(rows, at), i, count, buffer);
        float *result = place_of(from_column(out, at), i, buffer);
#pragma omp simd
        for (uint32_t j = 0; j < (uint32_t)count; j++)
            result[j] = row[j] * dropout_factor(dropout, draws, (uint32_t)at + j);
        store(from_column(out, at), i, count, result);
    }
}

static void LEVEL(combine_rows)(float a, struct rows xs, float b, struct rows ys, struct rows out,
                                int64_t first, int64_t last)
{
    float x_buffer[PIECE], y_buffer[PIECE];
    EACH_PIECE {
        const float *x = load(from_column(xs, at), i, count, x_buffer);
        const float *y = load(from_column(ys, at), i, count, y_buffer);
        float *result = place_of(from_column(out, at), i, x_buffer);
#pragma omp simd
        for (size_t j = 0; j < count; j++)
            result[j] = a * x[j] + b * y[j];
        store(from_column(out, at), i, count, result);
    }
}

/* Row `from[i]` goes to row `to[i]`. Either list may be NULL, for row i. */
static void LEVEL(copy_rows)(struct rows rows, const int32_t *from, struct rows out,
                             const int32_t *to, int64_t first, int64_t last)
{
    if (!from && !to && rows.stride == rows.width) /* as one long row, which has only one remainder */
        out.width *= (size_t)(last - first), last = first + 1;
    for (int64_t i = first; i < last; i++) {
        int64_t source = from ? from[i] : i, target = to ? to[i] : i;
        if (rows.bf16 == out.bf16)
            memcpy(row_of(out, target), row_of(rows, source), out.width * size_of(out));
        else if (rows.bf16)
            load(rows, source, out.width, row_of(out, target));
        else
            store(out, target, out.width, row_of(rows, source));
    }
}

#undef EACH_PIECE
