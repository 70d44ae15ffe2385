/* Scores, losses and ranks of pairs, a warp to a query. */
#include "common.cuh"

enum { SOFTMAX, BPR, BCE };

#define EACH(at, first, last) for (int64_t at = first + lane_number(); at < last; at += WARP)

INLINE float softplus(float x) { return (x > 0 ? x : 0.0f) + log1pf(expf(-fabsf(x))); }
INLINE float sigmoid(float x) { return 1 / (1 + expf(-x)); }

KERNEL multiply(const float *x, const float *y, float *out, int64_t size)
{
    if (thread_number() < size)
        out[thread_number()] = x[thread_number()] * y[thread_number()];
}

KERNEL score_pairs(const int64_t *starts, const int32_t *columns, float *scores,
                   const float *queries, int64_t count, int64_t width, const float *targets)
{
    int64_t i = warp_number();
    if (i >= count)
        return;
    for (int64_t e = starts[i]; e < starts[i + 1]; e++) {
        float sum = 0;
        EACH(j, 0, width) sum += queries[i * width + j] * targets[columns[e] * width + j];
        sum = warp_sum(sum);
        if (lane_number() == 0)
            scores[e] = sum;
    }
}

/* Overwrites `losses` with each query's, and the scores with `scale` times their gradient.
 * `pulls` is work space, as large as `drawn`. */
KERNEL pair_loss(const int64_t *starts, float *edges, float *drawn, int64_t count, int negatives,
                 int kind, float scale, float *pulls, float *losses)
{
    int64_t i = warp_number();
    if (i >= count)
        return;
    int64_t first = starts[i], last = starts[i + 1];
    float loss = 0, mean = 1.0f / negatives, weight = (last - first) * mean;
    drawn += i * negatives, pulls += i * negatives;
    if (kind == SOFTMAX) {
        float top = drawn[0], total = 0, pull = 0;
        EACH(n, 0, negatives) top = fmaxf(top, drawn[n]);
        top = warp_max(top);
        EACH(n, 0, negatives) total += expf(drawn[n] - top);
        top += logf(warp_sum(total));
        EACH(e, first, last) {
            loss += softplus(top - edges[e]);
            pull -= edges[e] = -scale * sigmoid(top - edges[e]);
        }
        pull = warp_sum(pull);
        EACH(n, 0, negatives) drawn[n] = pull * expf(drawn[n] - top);
    } else if (kind == BCE) {
        EACH(e, first, last) loss += softplus(-edges[e]), edges[e] = -scale * sigmoid(-edges[e]);
        EACH(n, 0, negatives) loss += weight * softplus(drawn[n]), drawn[n] = weight * scale * sigmoid(drawn[n]);
    } else {
        EACH(n, 0, negatives) pulls[n] = 0;
        for (int64_t e = first; e < last; e++) {
            float score = edges[e], pull = 0;
            EACH(n, 0, negatives) {
                float slope = mean * scale * sigmoid(drawn[n] - score);
                loss += mean * softplus(drawn[n] - score), pull += slope, pulls[n] += slope;
            }
            pull = warp_sum(pull);
            if (lane_number() == 0)
                edges[e] = -pull;
        }
        EACH(n, 0, negatives) drawn[n] = pulls[n];
    }
    loss = warp_sum(loss);
    if (lane_number() == 0)
        losses[i] = loss;
}

KERNEL count_above(const float *scores, int64_t width, const int32_t *rows, int64_t count,
                   const float *bounds, int64_t *halves)
{
    int64_t i = warp_number();
    if (i >= count)
        return;
    const float *row = scores + rows[i] * width;
    int passed = 0;
    EACH(j, 0, width) passed += (row[j] >= bounds[2 * i]) + (row[j] > bounds[2 * i + 1]);
    passed = warp_sum(passed);
    if (lane_number() == 0)
        halves[i] += passed;
}
