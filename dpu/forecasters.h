/* The arithmetic behind history.h. Every forecast is a weighted sum of a history's blocks. */
#ifndef SNIMPI_FORECASTERS_H
#define SNIMPI_FORECASTERS_H

#include "state.h"

struct forecaster {
    uint32_t blocks;
    bool ring; /* the blocks are the latest pushes; otherwise block 0 is the newest value */
    /* Take in some slabs of the rows. If NULL, they replace the oldest block. */
    void (*record)(struct push *push, const float *rows, int first, int end);
    /* Once all slabs are in, bring its own fields of the header up to date. May be NULL. */
    void (*conclude)(struct push *push);
    /* Set the weights, which arrive as zeros, of the blocks from the newest on. */
    void (*weigh)(const struct history *history, uint32_t ahead, double weights[RING]);
};

extern const struct forecaster HOLD, TREND, TREND_REUSE, HOLT, BLEND;

/* Below this many values, waking other threads costs more than it saves. */
enum { PARALLEL_VALUES = 1 << 16 };

static inline uint32_t ring_length(const struct history *history)
{
    return history->pushes < RING ? (uint32_t)history->pushes : RING;
}

/* The block pushed `age` pushes before the newest. Push n, from 1, lands in block n % RING. */
static inline float *ring_block(const struct history *history, uint32_t age)
{
    return history_block(history, (uint32_t)((history->pushes - age) % RING));
}

void copy_slabs(const struct history *history, float *out, const float *block, int first, int end,
                int threads);

/* Add the weights of `scale` times the mean of the ring's newest `slopes` slopes. */
void add_slope(const struct history *history, uint32_t slopes, double scale, double weights[RING]);
void trend_weigh(const struct history *history, uint32_t ahead, double weights[RING]);

#endif
