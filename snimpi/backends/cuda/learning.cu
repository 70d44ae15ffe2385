/* Losses, a warp to a row, and the optimiser's step.
 * A loss overwrites the logits with `scale` times their gradient, and `losses` with each row's.
 * `weights` may be null. */
#include "common.cuh"

KERNEL softmax_loss(float *logits, const int32_t *labels, const float *weights, int64_t count,
                    int width, float scale, float *losses)
{
    int64_t i = warp_number();
    if (i >= count)
        return;
    float *row = logits + i * width;
    int label = labels[i];
    if (label < 0) {
        for (int j = lane_number(); j < width; j += WARP)
            row[j] = 0;
        if (lane_number() == 0)
            losses[i] = 0;
        return;
    }
    float top = row[0], sum = 0, weight = weights ? weights[label] : 1.0f;
    scale *= weight;
    for (int j = lane_number(); j < width; j += WARP)
        top = fmaxf(top, row[j]);
    top = warp_max(top);
    for (int j = lane_number(); j < width; j += WARP)
        sum += expf(row[j] - top);
    sum = warp_sum(sum);
    __syncwarp(); /* every lane has read row[0] before it changes */
    for (int j = lane_number(); j < width; j += WARP) {
        if (j == label)
            losses[i] = weight * (logf(sum) + (top - row[j]));
        row[j] = expf(row[j] - top) * (scale / sum) - (j == label ? scale : 0.0f);
    }
}

KERNEL sigmoid_loss(float *logits, const uint8_t *labels, const uint8_t *counted,
                    const float *weights, int64_t count, int width, float scale, float *losses)
{
    int64_t i = warp_number();
    if (i >= count)
        return;
    float loss = 0;
    for (int64_t at = i * width + lane_number(); at < (i + 1) * width; at += WARP) {
        if (!counted[i]) {
            logits[at] = 0;
            continue;
        }
        float logit = logits[at], small = expf(-fabsf(logit)), truth = labels[at];
        float weight = weights ? weights[(labels[at] ? width : 0) + at - i * width] : 1.0f;
        loss += weight * ((logit > 0 ? logit : 0.0f) - logit * truth + log1pf(small));
        logits[at] = weight * scale * ((logit > 0 ? 1.0f : small) / (1 + small) - truth);
    }
    loss = warp_sum(loss);
    if (lane_number() == 0)
        losses[i] = loss;
}

KERNEL regression_loss(float *values, const float *targets, const uint8_t *counted, int64_t count,
                       int width, bool absolute, float scale, float *losses)
{
    int64_t i = warp_number();
    if (i >= count)
        return;
    float loss = 0;
    for (int64_t at = i * width + lane_number(); at < (i + 1) * width; at += WARP) {
        float error = counted[i] ? values[at] - targets[at] : 0.0f;
        loss += absolute ? fabsf(error) : error * error;
        values[at] = scale * (absolute ? (float)((error > 0) - (error < 0)) : 2 * error);
    }
    loss = warp_sum(loss);
    if (lane_number() == 0)
        losses[i] = loss;
}

/* In place on the weights and both moments. */
KERNEL adam(float *weights, const float *gradient, float *mean, float *square, int64_t size,
            float step, float correction, float weight_decay)
{
    int64_t i = thread_number();
    if (i >= size)
        return;
    float slope = gradient[i] + weight_decay * weights[i];
    mean[i] += 0.1f * (slope - mean[i]);
    square[i] += 0.001f * (slope * slope - square[i]);
    weights[i] -= step * mean[i] / (sqrtf(square[i]) * correction + 1e-8f);
}
