/* One stream's recorded rows and the forecasts made from them (docs/forecasters.md).
 *
 * Results are the same, bit for bit, at any thread count and on any CPU, provided that the
 * compiler fuses no multiply-add (-ffp-contract=off). */
#ifndef SNIMPI_HISTORY_H
#define SNIMPI_HISTORY_H

#include "forecasters.h"

/* NULL if there is no such forecaster. */
const struct forecaster *forecaster_numbered(uint32_t number);

/* The size of a history, or 0 if the forecaster is unknown or the shape beyond the limits. */
size_t history_bytes(uint32_t forecaster, uint32_t rows, uint32_t width);

/* Set up `history_bytes` of zeroed memory. */
void history_init(struct history *history, uint32_t forecaster, uint32_t rows, uint32_t width);

uint32_t history_blocks(const struct history *history);

/* Why the header `loaded` cannot replace `own`, or NULL if it can. */
const char *history_refusal(const struct history *own, const struct history *loaded);

/* Record all rows. An epoch that is not later than the newest starts the history afresh. */
void history_push(struct history *history, const float *rows, uint32_t epoch, int threads);

/* Overwrite `out` with the forecast of `epoch`. */
void history_forecast(const struct history *history, uint32_t epoch, float *out, int threads);

/* Push and forecast in parts, so that rows can be copied meanwhile. A part is the slabs from
 * `first` up to `end`. */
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

#endif
