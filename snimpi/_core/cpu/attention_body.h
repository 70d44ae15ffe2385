#include "cpu/attention_sums.h"

/* Multiplies the shares by their exponentials, in whole vectors. Backward, it multiplies the slopes by
 * the shares, or by nothing for an edge that has all the attention, whatever its score. */
ALWAYS_INLINE void LEVEL(exponentiate)(struct batch *batch, size_t heads, bool backward)
{
    for (size_t at = 0; at < (size_t)batch->count * heads; at += LANES)
#pragma omp simd
        for (size_t i = at; i < at + LANES; i++) {
            float share = batch->shares[i] *= exp_nonpositive(batch->exponents[i]);
            if (backward)
                batch->sloped[i] *= share < 1 ? share : 0.0f;
        }
}

static void LEVEL(attend)(const struct attention *job, int64_t row, struct batch *batch)
{
    size_t heads = job->heads, width = heads * job->head_width;
    float *softmax = job->softmax + (size_t)row * SOFTMAX_FIELDS * heads;
    ROW_BUFFER(buffer, job->out);
    struct sums sums = {.rows = job->near.rows, .add = job->add, .out = load(job->out, row, job->add * width, buffer),
                        .heads = heads, .head_width = job->head_width};
    for (size_t h = 0; h < heads && !job->add; h++) {
        const float *scores = job->near.scalars + (size_t)row * SCORE_FIELDS * heads;
        softmax[TARGET_SCORE * heads + h] = scores[AS_TARGET * heads + h];
        softmax[TOP * heads + h] = -FLT_MAX, softmax[TOTAL * heads + h] = 0;
    }
    int64_t next = job->near.starts[row], end = job->near.starts[row + 1];
    while (next_batch(batch, &job->near, &next, end)) {
        EACH_GROUP(raise_top, job->near.scalars, batch, softmax);
        LEVEL(exponentiate)(batch, heads, false);
        EACH_GROUP(add_up, batch, softmax);
        LEVEL(sum_forward)(batch, sums);
        sums.add = true;
    }
    if (!sums.add)
        memset(sums.out, 0, sizeof(float) * width);
    store(job->out, row, width, sums.out);
}

/* An edge's pull is gradient(target) · row(source). Its score's gradient is
 * attention × slope × (pull - the target's mean pull), summed here by target, below by source. */
static void LEVEL(targets_backward)(const struct attention *job, int64_t row, struct batch *batch)
{
    size_t heads = job->heads;
    float *softmax = job->softmax + (size_t)row * SOFTMAX_FIELDS * heads, mean_slope[MOST_HEADS];
    ROW_BUFFER(buffer, job->own_rows);
    struct sums sums = {
        .own = load(job->own_rows, row, job->own_rows.width, buffer),
        .along = softmax + MEAN_PULL * heads,
        .along_sloped = job->score_gradient + ((size_t)row * SCORE_FIELDS + AS_TARGET) * heads,
        .heads = heads, .head_width = job->head_width};
    for (size_t h = 0; h < heads; h++)
        sums.along[h] = sums.along_sloped[h] = mean_slope[h] = 0;
    for (int kind = 0; kind < (job->far.starts ? 2 : 1); kind++) {
        const struct neighbours *from = kind ? &job->far : &job->near;
        int64_t next = from->starts[row], end = from->starts[row + 1];
        while (next_batch(batch, from, &next, end)) {
            EACH_GROUP(reweigh, false, from->scalars, batch, softmax);
            LEVEL(exponentiate)(batch, heads, true);
            EACH_GROUP(add_sloped, batch, NULL, mean_slope);
            sums.rows = from->rows;
            LEVEL(sum_backward)(batch, sums);
        }
    }
    for (size_t h = 0; h < heads; h++)
        sums.along_sloped[h] -= mean_slope[h] * sums.along[h];
}

static void LEVEL(sources_backward)(const struct attention *job, int64_t row, struct batch *batch)
{
    size_t heads = job->heads, width = heads * job->head_width;
    size_t as_source = ((size_t)row * SCORE_FIELDS + AS_SOURCE) * heads;
    float sloped_mean[MOST_HEADS];
    ROW_BUFFER(own_buffer, job->own_rows);
    ROW_BUFFER(buffer, job->out);
    struct sums sums = {.rows = job->near.rows, .own = load(job->own_rows, row, width, own_buffer),
                        .out = place_of(job->out, row, buffer),
                        .along_sloped = job->score_gradient + as_source,
                        .heads = heads, .head_width = job->head_width};
    for (size_t h = 0; h < heads; h++)
        sums.along_sloped[h] = sloped_mean[h] = 0;
    int64_t next = job->near.starts[row];
    int64_t end = job->own_present && !job->own_present[row] ? next : job->near.starts[row + 1];
    while (next_batch(batch, &job->near, &next, end)) {
        EACH_GROUP(reweigh, true, job->near.scalars, batch, job->own_scores + as_source);
        LEVEL(exponentiate)(batch, heads, true);
        EACH_GROUP(add_sloped, batch, job->near.scalars, sloped_mean);
        LEVEL(sum_backward)(batch, sums);
        sums.add = true;
    }
    for (size_t h = 0; h < heads; h++)
        sums.along_sloped[h] -= sloped_mean[h];
    if (!sums.add)
        memset(sums.out, 0, sizeof(float) * width);
    store(job->out, row, width, sums.out);
}

static void LEVEL(attention_rows)(enum pass pass, const struct attention *given, int64_t first,
                                  int64_t last)
{
    struct batch batch;
    struct attention job = *given;
    /* A last vector's spare lanes read these. Garbage could be subnormal, and so slow. */
    size_t used = sizeof(float) * BATCH * job.heads;
    memset(batch.exponents, 0, used), memset(batch.shares, 0, used), memset(batch.sloped, 0, used);
    job.near.all_count = all_count(&job.near, first, last);
    job.far.all_count = all_count(&job.far, first, last);
    for (int64_t row = first; row < last; row++) {
        if (pass != ATTEND)
            fetch(row_of(job.own_rows, row + 2), job.own_rows.width * size_of(job.own_rows));
        if (pass != TARGETS_BACKWARD)
            fetch(row_of(job.out, row + 2), job.out.width * size_of(job.out));
        if (pass == ATTEND)
            LEVEL(attend)(&job, row, &batch);
        else if (pass == TARGETS_BACKWARD)
            LEVEL(targets_backward)(&job, row, &batch);
        else
            LEVEL(sources_backward)(&job, row, &batch);
    }
}
