/* The forecaster `auto`: the mixture of a few candidates that would have erred least of late.
 *
 * Each candidate is a weighted sum of the ring, with weights that add up to 1. So the products of
 * the differences between a push and the ring give every mixture's error, in one pass. */
#include "forecasters.h"

#include <math.h>
#include <string.h>

static const double ERROR_FADING = 0.5; /* per push */

/* Sums are cut into slabs, which do not depend on the thread count, and then added in order. */
enum { RUN_VALUES = 1024, LANES = 4, MIXING_ROUNDS = 64 };
typedef float lanes __attribute__((vector_size(LANES * sizeof(float))));

static void weigh_candidates(const struct history *history, uint32_t ahead,
                             double weights[CANDIDATES][RING])
{
    memset(weights, 0, sizeof(double[CANDIDATES][RING]));
    weights[0][0] = weights[1][0] = weights[2][0] = 1;
    add_slope(history, 1, ahead, weights[1]);
    add_slope(history, RING - 1, ahead, weights[2]);
    trend_weigh(history, ahead, weights[3]);
    for (uint32_t age = 0; age < ring_length(history); age++)
        weights[4][age] = 1.0 / ring_length(history);
}

/* Add the products over `count` values, at most LANES, to the lower triangle of `sums`. */
static inline void add_products(const float *rows, const float *const ring[RING], size_t at,
                                size_t count, lanes sums[RING][RING])
{
    lanes pushed = {0}, differences[RING];
    memcpy(&pushed, rows + at, count * sizeof(float));
    for (int a = 0; a < RING; a++) {
        lanes old = {0};
        memcpy(&old, ring[a] + at, count * sizeof(float));
        differences[a] = pushed - old;
        for (int b = 0; b <= a; b++)
            sums[a][b] += differences[a] * differences[b];
    }
}

/* Add a slab's products to `products`, and copy its rows to `out` while they are in cache. */
static void record_slab(const float *rows, const float *const ring[RING], size_t start, size_t stop,
                        double products[RING][RING], float *out)
{
    for (size_t run = start; run < stop; run += RUN_VALUES) {
        size_t end = stop - run < RUN_VALUES ? stop : run + RUN_VALUES, at = run;
        lanes sums[RING][RING] = {0};
        for (; at + LANES <= end; at += LANES)
            add_products(rows, ring, at, LANES, sums);
        if (at < end)
            add_products(rows, ring, at, end - at, sums);
        for (int a = 0; a < RING; a++)
            for (int b = 0; b <= a; b++)
                for (int lane = 0; lane < LANES; lane++)
                    products[a][b] += sums[a][b][lane];
        memcpy(out + run, rows + run, (end - run) * sizeof(float));
    }
}

/* Errors count relative to `hold`'s, so that the large moves of early epochs fade as any other. */
static void score_candidates(struct history *history, uint32_t gap, double products[RING][RING])
{
    double weights[CANDIDATES][RING], errors[CANDIDATES][CANDIDATES] = {0};
    weigh_candidates(history, gap, weights);
    for (int i = 0; i < CANDIDATES; i++)
        for (int j = 0; j < CANDIDATES; j++) {
            for (int a = 0; a < RING; a++)
                for (int b = 0; b < RING; b++)
                    errors[i][j] += weights[i][a] * weights[j][b] * products[a][b];
            errors[i][j] = ERROR_FADING * history->errors[i][j] + errors[i][j] / products[0][0];
            if (!isfinite(errors[i][j]))
                return; /* rows that stood still or overflowed teach nothing */
        }
    memcpy(history->errors, errors, sizeof errors);
}

static void blend_record(struct push *push, const float *rows, int first, int end)
{
    struct history *history = push->history;
    float *oldest = ring_block(history, RING - 1);
    if (ring_length(history) < 2) { /* until then all candidates are the same */
        copy_slabs(history, oldest, rows, first, end, push->threads);
        return;
    }
    const float *ring[RING];
    for (uint32_t age = 0; age < RING; age++)
        ring[age] = age < ring_length(history) ? ring_block(history, age) : rows;

    size_t count = slab_start(history, end) - slab_start(history, first);
#pragma omp parallel for num_threads(push->threads) if (count > PARALLEL_VALUES)
    for (int slab = first; slab < end; slab++)
        record_slab(rows, ring, slab_start(history, slab), slab_start(history, slab + 1),
                    push->products[slab], oldest);
}

static void blend_conclude(struct push *push)
{
    if (ring_length(push->history) < 2)
        return;
    double products[RING][RING] = {0};
    for (int slab = 0; slab < SLABS; slab++)
        for (int a = 0; a < RING; a++)
            for (int b = 0; b <= a; b++)
                products[b][a] = products[a][b] += push->products[slab][a][b];
    score_candidates(push->history, push->gap, products);
}

/* Move between two candidates the share that lowers the error most, keeping both at least 0. */
static void trade(const double errors[CANDIDATES][CANDIDATES], int i, int j, double *shares)
{
    double curvature = errors[i][i] + errors[j][j] - 2 * errors[i][j], descent = 0;
    for (int k = 0; k < CANDIDATES; k++)
        descent += (errors[j][k] - errors[i][k]) * shares[k];
    double moved = descent / curvature;
    if (!(curvature > 1e-9) || !isfinite(moved))
        return;
    moved = moved > shares[j] ? shares[j] : moved < -shares[i] ? -shares[i] : moved;
    shares[i] += moved;
    shares[j] -= moved;
}

/* Shares are never negative: what cancels at the distance of an exchange would not at a shorter. */
static void blend_weigh(const struct history *history, uint32_t ahead, double weights[RING])
{
    double shares[CANDIDATES] = {1}, candidates[CANDIDATES][RING];
    for (int round = 0; round < MIXING_ROUNDS; round++)
        for (int i = 1; i < CANDIDATES; i++)
            for (int j = 0; j < i; j++)
                trade(history->errors, i, j, shares);
    weigh_candidates(history, ahead, candidates);
    for (int i = 0; i < CANDIDATES; i++)
        for (int age = 0; age < RING; age++)
            weights[age] += shares[i] * candidates[i][age];
}

const struct forecaster BLEND = {RING, true, blend_record, blend_conclude, blend_weigh};
