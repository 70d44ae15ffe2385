#include "forecasters.h"

#include <string.h>

static const double DAMPING = 0.8187307530779818; /* exp(-0.2), per epoch ahead */
static const double NEWEST_SHARE = 0.3;           /* of trend's base; the ring's mean is the rest */
static const double SLOPE_FADING = 0.5;           /* a slope's weight against the next newer one */
static const float HOLT_LEVEL_GAIN = 0.5f, HOLT_SLOPE_GAIN = 0.3f;

/* By squaring, since libm's exp may round differently on the host and the DPU. */
static double damping_after(uint32_t epochs)
{
    double result = 1;
    for (double factor = DAMPING; epochs; epochs >>= 1, factor *= factor)
        if (epochs & 1)
            result *= factor;
    return result;
}

void copy_slabs(const struct history *history, float *out, const float *block, int first, int end,
                int threads)
{
    size_t from = slab_start(history, first), count = slab_start(history, end) - from;
#pragma omp parallel for num_threads(threads) if (count > PARALLEL_VALUES)
    for (int share = 0; share < threads; share++) {
        size_t start = from + count * share / threads, stop = from + count * (share + 1) / threads;
        if (stop > start)
            memcpy(out + start, block + start, (stop - start) * sizeof(float));
    }
}

static void hold_weigh(const struct history *history, uint32_t ahead, double weights[RING])
{
    (void)history, (void)ahead;
    weights[0] = 1;
}

void add_slope(const struct history *history, uint32_t slopes, double scale, double weights[RING])
{
    if (slopes >= ring_length(history))
        slopes = ring_length(history) - 1;
    double total = 0, weight = 1;
    for (uint32_t age = 0; age < slopes; age++, weight *= SLOPE_FADING)
        total += weight;
    weight = 1;
    for (uint32_t age = 0; age < slopes; age++, weight *= SLOPE_FADING) {
        double share = scale * weight / total / (history->epochs[age] - history->epochs[age + 1]);
        weights[age] += share;
        weights[age + 1] -= share;
    }
}

void trend_weigh(const struct history *history, uint32_t ahead, double weights[RING])
{
    for (uint32_t age = 0; age < ring_length(history); age++)
        weights[age] = (1 - NEWEST_SHARE) / ring_length(history);
    weights[0] += NEWEST_SHARE;
    add_slope(history, RING - 1, ahead * damping_after(ahead), weights);
}

/* The first push of a forecaster that keeps a value and a slope. */
static void start_level(struct push *push, const float *rows, int first, int end)
{
    struct history *history = push->history;
    size_t start = slab_start(history, first), stop = slab_start(history, end);
    copy_slabs(history, history_block(history, 0), rows, first, end, push->threads);
    memset(history_block(history, 1) + start, 0, (stop - start) * sizeof(float));
}

static void reuse_record(struct push *push, const float *rows, int first, int end)
{
    struct history *history = push->history;
    if (!history->pushes) {
        start_level(push, rows, first, end);
        return;
    }
    size_t start = slab_start(history, first), stop = slab_start(history, end);
    float *newest = history_block(history, 0), *slope_sum = history_block(history, 1);
    float per_epoch = 1.0f / (float)push->gap;
#pragma omp parallel for simd num_threads(push->threads) \
    if (parallel : stop - start > PARALLEL_VALUES)
    for (size_t i = start; i < stop; i++) {
        slope_sum[i] = (float)SLOPE_FADING * slope_sum[i] + (rows[i] - newest[i]) * per_epoch;
        newest[i] = rows[i];
    }
}

static void reuse_conclude(struct push *push)
{
    if (push->history->pushes)
        push->history->slope_weight = SLOPE_FADING * push->history->slope_weight + 1;
}

/* Feeding each forecast back adds the same step every epoch, so no forecast need be stored. */
static void reuse_weigh(const struct history *history, uint32_t ahead, double weights[RING])
{
    weights[0] = 1;
    if (history->slope_weight > 0)
        weights[1] = ahead * DAMPING / history->slope_weight;
}

static void holt_record(struct push *push, const float *rows, int first, int end)
{
    struct history *history = push->history;
    if (!history->pushes) {
        start_level(push, rows, first, end);
        return;
    }
    size_t start = slab_start(history, first), stop = slab_start(history, end);
    float *level = history_block(history, 0), *slope = history_block(history, 1);
    float epochs = (float)push->gap, slope_gain = HOLT_LEVEL_GAIN * HOLT_SLOPE_GAIN / epochs;
#pragma omp parallel for simd num_threads(push->threads) \
    if (parallel : stop - start > PARALLEL_VALUES)
    for (size_t i = start; i < stop; i++) {
        float expected = level[i] + epochs * slope[i], surprise = rows[i] - expected;
        level[i] = expected + HOLT_LEVEL_GAIN * surprise;
        slope[i] += slope_gain * surprise;
    }
}

static void holt_weigh(const struct history *history, uint32_t ahead, double weights[RING])
{
    (void)history;
    weights[0] = 1;
    weights[1] = ahead;
}

const struct forecaster HOLD = {1, false, NULL, NULL, hold_weigh};
const struct forecaster TREND = {RING, true, NULL, NULL, trend_weigh};
const struct forecaster TREND_REUSE = {2, false, reuse_record, reuse_conclude, reuse_weigh};
const struct forecaster HOLT = {2, false, holt_record, NULL, holt_weigh};
