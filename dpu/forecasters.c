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

void copy_values(float *out, const float *values, size_t count, int threads)
{
#pragma omp parallel for num_threads(threads) if (count > PARALLEL_VALUES)
    for (int share = 0; share < threads; share++) {
        size_t start = count * share / threads, stop = count * (share + 1) / threads;
        if (stop > start)
            memcpy(out + start, values + start, (stop - start) * sizeof(float));
    }
}

static void hold_record(struct history *history, const float *rows, uint32_t gap, int threads)
{
    (void)gap;
    copy_values(history_block(history, 0), rows, history_block_values(history), threads);
}

static void hold_weigh(const struct history *history, uint32_t ahead, double weights[RING])
{
    (void)history, (void)ahead;
    weights[0] = 1;
}

void ring_record(struct history *history, const float *rows, uint32_t gap, int threads)
{
    (void)gap;
    copy_values(ring_block(history, RING - 1), rows, history_block_values(history), threads);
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
static void start_level(struct history *history, const float *rows, int threads)
{
    hold_record(history, rows, 0, threads);
    memset(history_block(history, 1), 0, history_block_values(history) * sizeof(float));
}

static void reuse_record(struct history *history, const float *rows, uint32_t gap, int threads)
{
    if (!history->pushes) {
        start_level(history, rows, threads);
        return;
    }
    size_t count = history_block_values(history);
    float *newest = history_block(history, 0), *slope_sum = history_block(history, 1);
    float per_epoch = 1.0f / (float)gap;
#pragma omp parallel for simd num_threads(threads) if (parallel : count > PARALLEL_VALUES)
    for (size_t i = 0; i < count; i++) {
        slope_sum[i] = (float)SLOPE_FADING * slope_sum[i] + (rows[i] - newest[i]) * per_epoch;
        newest[i] = rows[i];
    }
    history->slope_weight = SLOPE_FADING * history->slope_weight + 1;
}

/* Feeding each forecast back adds the same step every epoch, so no forecast need be stored. */
static void reuse_weigh(const struct history *history, uint32_t ahead, double weights[RING])
{
    weights[0] = 1;
    if (history->slope_weight > 0)
        weights[1] = ahead * DAMPING / history->slope_weight;
}

static void holt_record(struct history *history, const float *rows, uint32_t gap, int threads)
{
    if (!history->pushes) {
        start_level(history, rows, threads);
        return;
    }
    size_t count = history_block_values(history);
    float *level = history_block(history, 0), *slope = history_block(history, 1);
    float epochs = (float)gap, slope_gain = HOLT_LEVEL_GAIN * HOLT_SLOPE_GAIN / epochs;
#pragma omp parallel for simd num_threads(threads) if (parallel : count > PARALLEL_VALUES)
    for (size_t i = 0; i < count; i++) {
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

/* A forecaster's place here is its number in states and messages: add new ones at the end. */
static const struct forecaster FORECASTERS[] = {
    {1, false, hold_record, hold_weigh},     /* hold */
    {RING, true, ring_record, trend_weigh},  /* trend */
    {2, false, reuse_record, reuse_weigh},   /* trend-reuse */
    {2, false, holt_record, holt_weigh},     /* holt */
    {RING, true, blend_record, blend_weigh}, /* auto */
};

const struct forecaster *forecaster_numbered(uint32_t number)
{
    return number < sizeof FORECASTERS / sizeof *FORECASTERS ? &FORECASTERS[number] : NULL;
}
