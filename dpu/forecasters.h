/* The arithmetic behind history.h. Every forecast is a weighted sum of a history's blocks. */
#ifndef SNIMPI_FORECASTERS_H
#define SNIMPI_FORECASTERS_H

#include "history.h"

struct forecaster {
    uint32_t blocks;
    bool ring; /* the blocks are the latest pushes; otherwise block 0 is the newest value */
    /* Take in rows `gap` epochs after the newest; the header still describes the time before. */
    void (*record)(struct history *history, const float *rows, uint32_t gap, int threads);
    /* Set the weights, which arrive as zeros, of the blocks from the newest on. */
    void (*weigh)(const struct history *history, uint32_t ahead, double weights[RING]);
};

/* NULL if there is no such forecaster. */
const struct forecaster *forecaster_numbered(uint32_t number);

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

void copy_values(float *out, const float *values, size_t count, int threads);
void ring_record(struct history *history, const float *rows, uint32_t gap, int threads);

/* Add the weights of `scale` times the mean of the ring's newest `slopes` slopes. */
void add_slope(const struct history *history, uint32_t slopes, double scale, double weights[RING]);
void trend_weigh(const struct history *history, uint32_t ahead, double weights[RING]);

void blend_record(struct history *history, const float *rows, uint32_t gap, int threads);
void blend_weigh(const struct history *history, uint32_t ahead, double weights[RING]);

#endif
