/* A history's memory: a header and then blocks of rows x width floats. It is one flat piece, so
 * that its bytes are also its exported state (docs/forecasters.md). */
#ifndef SNIMPI_STATE_H
#define SNIMPI_STATE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "states and messages are little-endian");

enum { HISTORY_VERSION = 1, HISTORY_HEADER_BYTES = 320, RING = 4, CANDIDATES = 5 };

struct history {
    char magic[8];
    uint32_t version, forecaster, rows, width;
    uint64_t pushes;
    uint32_t epochs[RING];                 /* of the latest pushes, newest first */
    double slope_weight;                   /* trend-reuse: the sum of its slopes' weights */
    double errors[CANDIDATES][CANDIDATES]; /* auto: fading products of its candidates' errors */
    uint8_t reserved[64];
    float values[];
};
_Static_assert(sizeof(struct history) == HISTORY_HEADER_BYTES, "the header is a stored format");

/* A block is cut into slabs, so that some can be copied while others are worked on. */
enum { SLABS = 64 };

/* A push that is under way. */
struct push {
    struct history *history; /* its header describes the time before, until `push_end` */
    uint32_t epoch, gap;     /* the gap is the epochs since the newest push */
    int threads;
    float *verbatim;                    /* where the rows go if they are merely stored, or NULL */
    double products[SLABS][RING][RING]; /* auto: of the rows' differences from the ring */
};

static inline size_t history_block_values(const struct history *history)
{
    return (size_t)history->rows * history->width;
}

static inline size_t slab_start(const struct history *history, int slab)
{
    return history_block_values(history) * (size_t)slab / SLABS;
}

static inline float *history_block(const struct history *history, uint32_t block)
{
    return (float *)history->values + block * history_block_values(history);
}

#endif
