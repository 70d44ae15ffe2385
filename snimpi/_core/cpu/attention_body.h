#include "cpu/attention_sums.h"

/* Fills the batch from entry `*next` on, with `taken` of each neighbour's `stride` scalars.
 * Returns false once no edge is left before `end`. */
static bool LEVEL(next_batch)(struct batch *batch, const struct neighbours *from, int64_t *next,
                              int64_t end, size_t taken, size_t stride)
{
    int count = 0;
    if (from->present) {
        for (; *next < end && count < BATCH; ++*next) {
            batch->present_columns[count] = from->columns[*next];
            batch->values[count] = from->values[*next];
            count += from->present[from->columns[*next]] != 0;
        }
        batch->columns = batch->present_columns, batch->readable = count - 1;
    } else {
        count = end - *next < BATCH ? (int)(end - *next) : BATCH;
        memcpy(batch->values, from->values + *next, sizeof(float) * (size_t)count);
        batch->columns = from->columns + *next, batch->readable = from->entries - 1 - *next;
        *next += count;
    }
    batch->count = count, batch->padded = (count + LANES - 1) / LANES * LANES;
    for (int e = 0; e < count; e++) {
        int64_t soon = e + PREFETCH_SCALARS < batch->readable ? e + PREFETCH_SCALARS : batch->readable;
        __builtin_prefetch(from->scalars + (size_t)batch->columns[soon] * stride);
        const float *scalars = from->scalars + (size_t)batch->columns[e] * stride;
        for (size_t k = 0; k < taken; k++)
            batch->scalars[k][e] = scalars[k];
    }
    for (int e = count; e < batch->padded; e++)
        batch->values[e] = 0;
    return count > 0;
}

ALWAYS_INLINE float LEVEL(slope)(float score)
{
    return score > 0 ? 1.0f : NEGATIVE_SLOPE;
}

/* The select keeps a multiply-add from fusing, so that every pass rounds a logit alike. */
ALWAYS_INLINE float LEVEL(logit)(float score, float value)
{
    float leaky = score > 0 ? score : NEGATIVE_SLOPE * score;
    return value > 0 ? leaky : -FLT_MAX;
}

/* Merges the batch into one head's softmax and sets its shares. Returns the earlier edges' share. */
ALWAYS_INLINE float LEVEL(merge)(struct batch *batch, size_t head, float *softmax, size_t heads)
{
    float *shares = batch->shares[head], target = softmax[TARGET_SCORE * heads];
    float top = softmax[TOP * heads], total = 0;
#pragma omp simd reduction(max : top)
    for (int e = 0; e < batch->padded; e++) {
        shares[e] = LEVEL(logit)(target + batch->scalars[head][e], batch->values[e]);
        top = shares[e] > top ? shares[e] : top;
    }
#pragma omp simd reduction(+ : total)
    for (int e = 0; e < batch->padded; e++) {
        shares[e] = batch->values[e] * exp_nonpositive(shares[e] - top);
        total += shares[e];
    }
    float earlier = softmax[TOTAL * heads] * exp_nonpositive(softmax[TOP * heads] - top);
    total += earlier;
    softmax[TOP * heads] = top, softmax[TOTAL * heads] = total;
    float inverse = total == 0 ? 0.0f : 1 / total;
#pragma omp simd
    for (int e = 0; e < batch->padded; e++)
        shares[e] *= inverse;
    return earlier * inverse;
}

/* Sets one edge's attention again, from its target's softmax. Returns it times the slope
 * less `base`; or nothing for an edge that has all the attention, whatever its score. */
ALWAYS_INLINE float LEVEL(reweigh)(struct batch *batch, size_t head, int e, float score, float top,
                                   float total, float base)
{
    float value = batch->values[e];
    float share = value * exp_nonpositive(LEVEL(logit)(score, value) - top) / total;
    batch->shares[head][e] = share = value > 0 ? share : 0.0f;
    return batch->sloped[head][e] = share < 1 ? share * (LEVEL(slope)(score) - base) : 0.0f;
}

static void LEVEL(attend)(const struct attention *job, int64_t row, struct batch *batch)
{
    size_t heads = job->heads, width = heads * job->head_width;
    float *softmax = job->softmax + (size_t)row * SOFTMAX_FIELDS * heads, kept[MOST_HEADS];
    struct sums sums = {.rows = job->near.rows, .kept = job->add ? kept : NULL,
                        .out = job->out + (size_t)row * width,
                        .heads = heads, .head_width = job->head_width};
    for (size_t h = 0; h < heads && !job->add; h++) {
        const float *scores = job->near.scalars + (size_t)row * SCORE_FIELDS * heads;
        softmax[TARGET_SCORE * heads + h] = scores[AS_TARGET * heads + h];
        softmax[TOP * heads + h] = -FLT_MAX, softmax[TOTAL * heads + h] = 0;
    }
    int64_t next = job->near.starts[row], end = job->near.starts[row + 1];
    while (LEVEL(next_batch)(batch, &job->near, &next, end, heads, SCORE_FIELDS * heads)) {
        for (size_t h = 0; h < heads; h++)
            kept[h] = LEVEL(merge)(batch, h, softmax + h, heads);
        LEVEL(sum_forward)(batch, sums);
        sums.kept = kept;
    }
    if (!sums.kept)
        memset(sums.out, 0, sizeof(float) * width);
}

/* An edge's pull is gradient(target) · row(source). Its score's gradient is
 * attention × slope × (pull - the target's mean pull), summed here by target, below by source.
 * A slope common to a target's edges adds up to nothing. Taking the top edge's away makes that
 * exactly nothing, where Adam would blow rounding errors up into steps. */
static void LEVEL(targets_backward)(const struct attention *job, int64_t row, struct batch *batch)
{
    size_t heads = job->heads;
    float *softmax = job->softmax + (size_t)row * SOFTMAX_FIELDS * heads, mean_slope[MOST_HEADS];
    struct sums sums = {
        .own = job->own_rows + (size_t)row * heads * job->head_width,
        .along = softmax + MEAN_PULL * heads,
        .along_sloped = job->score_gradient + ((size_t)row * SCORE_FIELDS + AS_TARGET) * heads,
        .heads = heads, .head_width = job->head_width};
    for (size_t h = 0; h < heads; h++)
        sums.along[h] = sums.along_sloped[h] = mean_slope[h] = 0;
    for (int kind = 0; kind < (job->far.starts ? 2 : 1); kind++) {
        const struct neighbours *from = kind ? &job->far : &job->near;
        int64_t next = from->starts[row], end = from->starts[row + 1];
        while (LEVEL(next_batch)(batch, from, &next, end, heads, SCORE_FIELDS * heads)) {
            for (size_t h = 0; h < heads; h++) {
                float target = softmax[TARGET_SCORE * heads + h], sum = 0;
                float top = softmax[TOP * heads + h], total = softmax[TOTAL * heads + h];
                float base = LEVEL(slope)(top), *sources = batch->scalars[h];
#pragma omp simd reduction(+ : sum)
                for (int e = 0; e < batch->padded; e++)
                    sum += LEVEL(reweigh)(batch, h, e, target + sources[e], top, total, base);
                mean_slope[h] += sum;
            }
            sums.rows = from->rows;
            LEVEL(sum_backward)(batch, sums);
        }
    }
    for (size_t h = 0; h < heads; h++)
        sums.along_sloped[h] -= mean_slope[h] * sums.along[h];
}

static void LEVEL(sources_backward)(const struct attention *job, int64_t row, struct batch *batch)
{
    size_t heads = job->heads, width = heads * job->head_width, fields = SOFTMAX_FIELDS * heads;
    size_t as_source = ((size_t)row * SCORE_FIELDS + AS_SOURCE) * heads;
    float whole[MOST_HEADS];
    struct sums sums = {.rows = job->near.rows, .own = job->own_rows + (size_t)row * width,
                        .out = job->out + (size_t)row * width,
                        .along_sloped = job->score_gradient + as_source,
                        .heads = heads, .head_width = job->head_width};
    for (size_t h = 0; h < heads; h++)
        sums.along_sloped[h] = 0, whole[h] = 1;
    int64_t next = job->near.starts[row];
    int64_t end = job->own_present && !job->own_present[row] ? next : job->near.starts[row + 1];
    while (LEVEL(next_batch)(batch, &job->near, &next, end, fields, fields)) {
        for (size_t h = 0; h < heads; h++) {
            float source = job->own_scores[as_source + h], sum = 0;
#define FIELD(name) batch->scalars[name * heads + h][e]
#pragma omp simd reduction(+ : sum)
            for (int e = 0; e < batch->padded; e++) {
                float score = FIELD(TARGET_SCORE) + source;
                float term = LEVEL(reweigh)(batch, h, e, score, FIELD(TOP), FIELD(TOTAL), 0) *
                             FIELD(MEAN_PULL);
                sum += batch->values[e] > 0 ? term : 0.0f;
            }
#undef FIELD
            sums.along_sloped[h] -= sum;
        }
        LEVEL(sum_backward)(batch, sums);
        sums.kept = whole;
    }
    if (!sums.kept)
        memset(sums.out, 0, sizeof(float) * width);
}

static void LEVEL(attention_rows)(enum pass pass, const struct attention *job, int64_t first,
                                  int64_t last)
{
    struct batch batch;
    /* Padding lanes read these; garbage could be subnormal, and so slow. */
    size_t used = (pass == SOURCES_BACKWARD ? SOFTMAX_FIELDS : 1) * job->heads;
    memset(batch.scalars, 0, sizeof *batch.scalars * used);
    for (int64_t row = first; row < last; row++) {
        if (pass == ATTEND)
            LEVEL(attend)(job, row, &batch);
        else if (pass == TARGETS_BACKWARD)
            LEVEL(targets_backward)(job, row, &batch);
        else
            LEVEL(sources_backward)(job, row, &batch);
    }
}
