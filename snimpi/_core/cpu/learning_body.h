/* Each overwrites the logits with `scale` × their gradient, and returns the summed loss.
 * `weights` may be NULL. */

static double LEVEL(softmax_rows)(float *logits, int width, int64_t first, int64_t last,
                                  const int32_t *labels, const float *weights, float scale)
{
    /* Whole vectors, each lane with its own sum: a row is too short to repay a loop's remainder. */
    int padded = (width + LANES - 1) / LANES * LANES;
    float values[padded];
    double loss = 0;
    for (int64_t i = first; i < last; i++) {
        float *row = logits + i * width;
        if (labels[i] < 0) {
            memset(row, 0, sizeof *row * (size_t)width);
            continue;
        }
        float tops[LANES], sums[LANES], chosen = row[labels[i]];
        EACH_LANE values[padded - LANES + k] = tops[k] = -INFINITY, sums[k] = 0;
        memcpy(values, row, sizeof *row * (size_t)width);
        for (float *at = values; at < values + padded; at += LANES)
            EACH_LANE tops[k] = at[k] > tops[k] ? at[k] : tops[k];
        float top = tops[0], sum = 0;
        for (int k = 1; k < LANES; k++)
            top = tops[k] > top ? tops[k] : top;
        for (float *at = values; at < values + padded; at += LANES)
            EACH_LANE sums[k] += at[k] = exp_nonpositive(at[k] - top);
        for (int k = 0; k < LANES; k++)
            sum += sums[k];
        float weight = weights ? weights[labels[i]] : 1, factor = weight * scale / sum;
        for (float *at = values; at < values + padded; at += LANES)
            EACH_LANE at[k] *= factor;
        memcpy(row, values, sizeof *row * (size_t)width);
        row[labels[i]] -= weight * scale;
        loss += weight * (logf(sum) + (top - chosen));
    }
    return loss;
}

static double LEVEL(sigmoid_rows)(float *logits, int width, int64_t first, int64_t last,
                                  const uint8_t *labels, const uint8_t *counted,
                                  const float *weights, float scale)
{
    enum { RUN = 64 }; /* so many factors of at most 2 fit a float, and share one logarithm */
    double loss = 0;
    for (int64_t i = first; i < last; i++) {
        float *row = logits + i * width;
        const uint8_t *truth = labels + i * width;
        if (!counted[i]) {
            memset(row, 0, sizeof *row * (size_t)width);
            continue;
        }
        if (weights) {
            for (int j = 0; j < width; j++) {
                float logit = row[j], small = exp_nonpositive(-fabsf(logit));
                float weight = weights[truth[j] ? width + j : j];
                loss += weight * ((logit > 0 ? logit : 0.0f) - logit * truth[j] + log1pf(small));
                row[j] = weight * scale * ((logit > 0 ? 1.0f : small) / (1 + small) - truth[j]);
            }
            continue;
        }
        for (int start = 0; start < width; start += RUN) {
            int stop = start + RUN < width ? start + RUN : width;
            float linear = 0, product = 1;
#pragma omp simd reduction(+ : linear) reduction(* : product)
            for (int j = start; j < stop; j++) {
                float logit = row[j], small = exp_nonpositive(-fabsf(logit));
                linear += (logit > 0 ? logit : 0.0f) - logit * truth[j];
                product *= 1 + small;
                row[j] = scale * ((logit > 0 ? 1.0f : small) / (1 + small) - truth[j]);
            }
            loss += linear + logf(product);
        }
    }
    return loss;
}
