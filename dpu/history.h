/* One stream's recorded rows and the forecasts made from them (docs/forecasters.md).
 *
 * A history is one flat piece of memory, a header and then blocks of rows x width floats, so that
 * its bytes are also its exported state. Results are the same, bit for bit, at any thread count
 * and on any CPU, provided that the compiler fuses no multiply-add (-ffp-contract=off). */
#ifndef SNIMPI_HISTORY_H
#define SNIMPI_HISTORY_H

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

/* The size of a history, or 0 if the forecaster is unknown or the shape beyond the limits. */
size_t history_bytes(uint32_t forecaster, uint32_t rows, uint32_t width);

/* Set up `history_bytes` of zeroed memory. */
void history_init(struct history *history, uint32_t forecaster, uint32_t rows, uint32_t width);

/* Why the header `loaded` cannot replace `own`, or NULL if it can. */
const char *history_refusal(const struct history *own, const struct history *loaded);

/* Record all rows. An epoch that is not later than the newest starts the history afresh. */
void history_push(struct history *history, const float *rows, uint32_t epoch, int threads);

/* Overwrite `out` with the forecast of `epoch`. */
void history_forecast(const struct history *history, uint32_t epoch, float *out, int threads);

/* The same two in parts, so that rows can be copied meanwhile. A block is cut into slabs, and
 * a part is the slabs from `first` up to `end`. */
enum { SLABS = 64 };

struct push {
    struct history *history; /* its header describes the time before, until `push_end` */
    uint32_t epoch, gap;     /* the gap is the epochs since the newest push */
    int threads;
    float *verbatim;                    /* where the rows go if they are merely stored, or NULL */
    double products[SLABS][RING][RING]; /* auto: of the rows' differences from the ring */
};

void push_begin(struct push *push, struct history *history, uint32_t epoch, int threads);
void push_part(struct push *push, const float *rows, int first, int end);
void push_end(struct push *push);

struct forecast {
    const struct history *history;
    int threads, terms;
    float *blocks[RING], weights[RING];
    float *verbatim; /* the block that is the forecast as it stands, or NULL */
};

struct forecast forecast_begin(const struct history *history, uint32_t epoch, int threads);
void forecast_part(const struct forecast *forecast, float *out, int first, int end);

static inline size_t history_block_values(const struct history *history)
{
    return (size_t)history->rows * history->width;
}

static inline size_t slab_start(const struct history *history, int slab)
{
    return history_block_values(history) * (size_t)slab / SLABS;
}

uint32_t history_blocks(const struct history *history);

static inline float *history_block(const struct history *history, uint32_t block)
{
    return (float *)history->values + block * history_block_values(history);
}

#endif
