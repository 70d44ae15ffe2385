#include "history.h"

#include <math.h>
#include <string.h>

static const char MAGIC[8] = "SNIHIST";
enum { MAX_WIDTH = 1 << 20, TILE_VALUES = 2048 };

/* A forecaster's place here is its number in states and messages: add new ones at the end. */
static const struct forecaster *const FORECASTERS[] = {&HOLD, &TREND, &TREND_REUSE, &HOLT, &BLEND};

const struct forecaster *forecaster_numbered(uint32_t number)
{
    return number < sizeof FORECASTERS / sizeof *FORECASTERS ? FORECASTERS[number] : NULL;
}

size_t history_bytes(uint32_t forecaster, uint32_t rows, uint32_t width)
{
    const struct forecaster *kind = forecaster_numbered(forecaster);
    if (!kind || rows > INT32_MAX || width > MAX_WIDTH)
        return 0;
    return sizeof(struct history) + (size_t)kind->blocks * rows * width * sizeof(float);
}

void history_init(struct history *history, uint32_t forecaster, uint32_t rows, uint32_t width)
{
    *history = (struct history){
        .version = HISTORY_VERSION, .forecaster = forecaster, .rows = rows, .width = width};
    memcpy(history->magic, MAGIC, sizeof MAGIC);
}

uint32_t history_blocks(const struct history *history)
{
    return forecaster_numbered(history->forecaster)->blocks;
}

static bool header_is_sound(const struct history *history)
{
    for (uint32_t age = 1; age < ring_length(history); age++)
        if (history->epochs[age] >= history->epochs[age - 1])
            return false;
    for (int i = 0; i < CANDIDATES; i++)
        for (int j = 0; j < CANDIDATES; j++)
            if (!isfinite(history->errors[i][j]))
                return false;
    double weight = history->slope_weight;
    return history->pushes <= (uint64_t)history->epochs[0] + 1 &&
           (weight == 0 || (weight >= 1 && weight <= 2));
}

const char *history_refusal(const struct history *own, const struct history *loaded)
{
    if (memcmp(loaded->magic, MAGIC, sizeof MAGIC) != 0)
        return "it is not a forecaster's state";
    if (loaded->version != HISTORY_VERSION)
        return "it has another format version";
    if (loaded->forecaster != own->forecaster)
        return "it belongs to another forecaster";
    if (loaded->rows != own->rows || loaded->width != own->width)
        return "its rows have another shape";
    return header_is_sound(loaded) ? NULL : "its header is damaged";
}

static float *block_aged(const struct history *history, uint32_t age)
{
    bool ring = forecaster_numbered(history->forecaster)->ring;
    return ring ? ring_block(history, age) : history_block(history, age);
}

void push_begin(struct push *push, struct history *history, uint32_t epoch, int threads)
{
    if (history->pushes && epoch <= history->epochs[0])
        history_init(history, history->forecaster, history->rows, history->width);
    *push = (struct push){
        .history = history, .epoch = epoch, .gap = epoch - history->epochs[0], .threads = threads};
    const struct forecaster *kind = forecaster_numbered(history->forecaster);
    if (!kind->record)
        push->verbatim = block_aged(history, kind->blocks - 1);
}

void push_part(struct push *push, const float *rows, int first, int end)
{
    if (push->verbatim)
        copy_slabs(push->history, push->verbatim, rows, first, end, push->threads);
    else
        forecaster_numbered(push->history->forecaster)->record(push, rows, first, end);
}

void push_end(struct push *push)
{
    struct history *history = push->history;
    const struct forecaster *kind = forecaster_numbered(history->forecaster);
    if (kind->conclude)
        kind->conclude(push);
    memmove(history->epochs + 1, history->epochs, (RING - 1) * sizeof *history->epochs);
    history->epochs[0] = push->epoch;
    history->pushes++;
}

void history_push(struct history *history, const float *rows, uint32_t epoch, int threads)
{
    struct push push;
    push_begin(&push, history, epoch, threads);
    push_part(&push, rows, 0, SLABS);
    push_end(&push);
}

struct forecast forecast_begin(const struct history *history, uint32_t epoch, int threads)
{
    double weights[RING] = {0};
    uint32_t ahead = epoch > history->epochs[0] ? epoch - history->epochs[0] : 0;
    if (history->pushes)
        forecaster_numbered(history->forecaster)->weigh(history, ahead, weights);
    else
        weights[0] = 1;

    struct forecast forecast = {.history = history, .threads = threads};
    for (uint32_t age = 0; age < RING; age++)
        if (age == 0 || weights[age] != 0) {
            forecast.blocks[forecast.terms] = block_aged(history, age);
            forecast.weights[forecast.terms++] = (float)weights[age];
        }
    if (forecast.terms == 1 && forecast.weights[0] == 1)
        forecast.verbatim = forecast.blocks[0];
    return forecast;
}

/* A tile of `out` stays in cache while the terms are added, so each block is read just once. */
static void weighted_sum(const struct forecast *forecast, float *out, size_t from, size_t to)
{
#pragma omp parallel for num_threads(forecast->threads) if (to - from > PARALLEL_VALUES)
    for (size_t start = from; start < to; start += TILE_VALUES) {
        size_t stop = to - start < TILE_VALUES ? to : start + TILE_VALUES;
        for (int term = 0; term < forecast->terms; term++) {
            const float *restrict block = forecast->blocks[term], weight = forecast->weights[term];
            for (size_t i = start; i < stop; i++)
                out[i] = term ? out[i] + weight * block[i] : weight * block[i];
        }
    }
}

void forecast_part(const struct forecast *forecast, float *out, int first, int end)
{
    const struct history *history = forecast->history;
    if (forecast->verbatim)
        copy_slabs(history, out, forecast->verbatim, first, end, forecast->threads);
    else
        weighted_sum(forecast, out, slab_start(history, first), slab_start(history, end));
}

void history_forecast(const struct history *history, uint32_t epoch, float *out, int threads)
{
    struct forecast forecast = forecast_begin(history, epoch, threads);
    forecast_part(&forecast, out, 0, SLABS);
}
