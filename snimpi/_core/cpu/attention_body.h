#define FLOATS LEVEL(vector)
#define VECTOR(pointer) (*(FLOATS *)(pointer))
#define ALL(value) ((value) - (FLOATS){0})

#include "cpu/attention_lanes.h"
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
    const float *scalars[BATCH];
    for (int e = 0; e < count; e++) {
        int64_t soon = e + PREFETCH_SCALARS < batch->readable ? e + PREFETCH_SCALARS : batch->readable;
        __builtin_prefetch(from->scalars + (size_t)batch->columns[soon] * stride);
        scalars[e] = from->scalars + (size_t)batch->columns[e] * stride;
    }
    size_t k = 0;
    for (; k + 4 <= taken; k += 4)
        for (int e = 0; e < count; e++)
            for (size_t i = 0; i < 4; i++)
                batch->scalars[k + i][e] = scalars[e][k + i];
    for (; k < taken; k++)
        for (int e = 0; e < count; e++)
            batch->scalars[k][e] = scalars[e][k];
    for (int e = count; e < batch->padded; e++)
        batch->values[e] = 0;
    return count > 0;
}

/* The choices keep a multiply-add from fusing, so that every pass rounds a logit alike. */
ALWAYS_INLINE FLOATS LEVEL(logit)(FLOATS score, FLOATS value)
{
    FLOATS leaky = LEVEL(choose)(score > 0, score, NEGATIVE_SLOPE * score);
    return LEVEL(choose)(value > 0, leaky, ALL(-FLT_MAX));
}

/* Merges the batch into one head's softmax and sets its shares. Returns the earlier edges' share. */
ALWAYS_INLINE float LEVEL(merge)(struct batch *batch, size_t head, float *softmax, size_t heads)
{
    float *shares = batch->shares[head], *values = batch->values;
    float target = softmax[TARGET_SCORE * heads], old_top = softmax[TOP * heads];
    int padded = batch->padded;
    FLOATS tops = ALL(old_top), totals = {0};
    for (int e = 0; e < padded; e += LANES) {
        FLOATS logit = LEVEL(logit)(target + VECTOR(batch->scalars[head] + e), VECTOR(values + e));
        VECTOR(shares + e) = logit;
        tops = LEVEL(choose)(logit > tops, logit, tops);
    }
    float top = LEVEL(fold)(tops, true), earlier = softmax[TOTAL * heads];
    for (int e = 0; e < padded; e += LANES)
        totals += VECTOR(shares + e) = VECTOR(values + e) * LEVEL(exp)(VECTOR(shares + e) - top);
    if (earlier != 0)
        earlier *= exp_nonpositive(old_top - top);
    float total = earlier + LEVEL(fold)(totals, false), inverse = total == 0 ? 0.0f : 1 / total;
    softmax[TOP * heads] = top, softmax[TOTAL * heads] = total;
    for (int e = 0; e < padded; e += LANES)
        VECTOR(shares + e) *= inverse;
    return earlier * inverse;
}

/* Sets the attention of a vector of edges again, from their targets' softmax. Returns it times the
 * slope less `base`; or nothing for an edge that has all the attention, whatever its score. */
ALWAYS_INLINE FLOATS LEVEL(reweigh)(struct batch *batch, size_t head, int e, FLOATS score,
                                    FLOATS top, FLOATS total, float base)
{
    FLOATS value = VECTOR(batch->values + e);
    FLOATS share = value * LEVEL(exp)(LEVEL(logit)(score, value) - top) / total;
    FLOATS slope = LEVEL(choose)(score > 0, ALL(1 - base), ALL(NEGATIVE_SLOPE - base));
    VECTOR(batch->shares[head] + e) = share = LEVEL(choose)(value > 0, share, ALL(0));
    return VECTOR(batch->sloped[head] + e) = LEVEL(choose)(share < 1, share * slope, ALL(0));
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
                float target = softmax[TARGET_SCORE * heads + h], top = softmax[TOP * heads + h];
                float total = softmax[TOTAL * heads + h], base = top > 0 ? 1.0f : NEGATIVE_SLOPE;
                FLOATS sum = {0};
                for (int e = 0; e < batch->padded; e += LANES) {
                    FLOATS score = target + VECTOR(batch->scalars[h] + e);
                    sum += LEVEL(reweigh)(batch, h, e, score, ALL(top), ALL(total), base);
                }
                mean_slope[h] += LEVEL(fold)(sum, false);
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
            FLOATS source = ALL(job->own_scores[as_source + h]), sum = {0};
#define FIELD(name) VECTOR(batch->scalars[name * heads + h] + e)
            for (int e = 0; e < batch->padded; e += LANES) {
                FLOATS score = FIELD(TARGET_SCORE) + source;
                FLOATS sloped = LEVEL(reweigh)(batch, h, e, score, FIELD(TOP), FIELD(TOTAL), 0);
                sum += LEVEL(choose)(sloped != 0, sloped * FIELD(MEAN_PULL), ALL(0));
            }
#undef FIELD
            sums.along_sloped[h] -= LEVEL(fold)(sum, false);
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

#undef FLOATS
#undef VECTOR
#undef ALL
