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

/* Overwrites `slopes` with `scale` times the scores' gradient, and `losses` with each query's. */
KERNEL pair_loss(const int64_t *starts, const float *scores, int64_t count, int negatives, int kind,
                 float scale, float *slopes, float *losses)
{
    int64_t i = warp_number();
    if (i >= count)
        return;
    int64_t first = starts[i], last = starts[i + 1], drawn = last - negatives;
    float loss = 0, mean = 1.0f / negatives, weight = (drawn - first) * mean;
    if (kind == SOFTMAX) {
        float top = scores[drawn], total = 0, pull = 0;
        EACH(n, drawn, last) top = fmaxf(top, scores[n]);
        top = warp_max(top);
        EACH(n, drawn, last) total += expf(scores[n] - top);
        top += logf(warp_sum(total));
        EACH(e, first, drawn) {
            loss += softplus(top - scores[e]);
            pull -= slopes[e] = -scale * sigmoid(top - scores[e]);
        }
        pull = warp_sum(pull);
        EACH(n, drawn, last) slopes[n] = pull * expf(scores[n] - top);
    } else if (kind == BCE) {
        EACH(e, first, last) {
            float sign = e < drawn ? -1.0f : 1.0f, share = e < drawn ? 1.0f : weight;
            loss += share * softplus(sign * scores[e]);
            slopes[e] = sign * share * scale * sigmoid(sign * scores[e]);
        }
    } else {
        EACH(e, first, last) { /* an edge meets every negative, and a negative every edge */
            float sign = e < drawn ? -1.0f : 1.0f, pull = 0;
            for (int64_t other = e < drawn ? drawn : first; other < (e < drawn ? last : drawn); other++) {
                pull += sigmoid(sign * (scores[e] - scores[other]));
                loss += e < drawn ? mean * softplus(scores[other] - scores[e]) : 0.0f;
            }
            slopes[e] = sign * mean * scale * pull;
        }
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
