/* Each overwrites the logits with `scale` × their gradient, and returns the summed loss.
 * `weights` may be NULL. */

static double LEVEL(softmax_rows)(float *logits, int width, int64_t first, int64_t last,
                                  const int32_t *labels, const float *weights, float scale)
{
    double loss = 0;
    for (int64_t i = first; i < last; i++) {
        float *row = logits + i * width;
        if (labels[i] < 0) {
            memset(row, 0, sizeof *row * (size_t)width);
            continue;
        }
        float top = row[0], sum = 0, chosen = row[labels[i]];
#pragma omp simd reduction(max : top)
        for (int j = 0; j < width; j++)
            top = row[j] > top ? row[j] : top;
#pragma omp simd reduction(+ : sum)
        for (int j = 0; j < width; j++) {
            row[j] = exp_nonpositive(row[j] - top);
            sum += row[j];
        }
        float weight = weights ? weights[labels[i]] : 1, factor = weight * scale / sum;
#pragma omp simd
        for (int j = 0; j < width; j++)
            row[j] *= factor;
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
