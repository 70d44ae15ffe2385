#include "stream.h"

#include <stdlib.h>
#include <string.h>

enum { CACHE_LINE = 64 };

static size_t whole_lines(size_t size)
{
    return size + -size % CACHE_LINE;
}

static size_t block_bytes(const struct stream *stream)
{
    return history_block_values(stream->history) * sizeof(float);
}

enum status stream_open(struct stream *stream, uint32_t forecaster, uint32_t rows, uint32_t width,
                        const struct offer *offer)
{
    size_t state = history_bytes(forecaster, rows, width);
    if (!state)
        return STATUS_MALFORMED;
    size_t longest = (size_t)rows * width * sizeof(float);
    if (longest < HISTORY_HEADER_BYTES)
        longest = HISTORY_HEADER_BYTES;
    if (offer->size < longest || offer->address > UINT64_MAX - offer->size)
        return STATUS_BAD_WINDOW;

    size_t own = whole_lines(state) + (stream->link->address ? 0 : whole_lines(longest));
    if (!service_reserve(stream->service, own))
        return STATUS_NO_MEMORY;
    stream->memory = own;
    stream->history = aligned_alloc(CACHE_LINE, own);
    bool allocated = stream->history != NULL;
    if (allocated)
        stream->window = stream->link->attach(offer, memset(stream->history, 0, own), own);
    if (!stream->window) {
        stream_close(stream);
        return allocated ? STATUS_BAD_WINDOW : STATUS_NO_MEMORY;
    }
    history_init(stream->history, forecaster, rows, width);
    stream->staging = (char *)stream->history + whole_lines(state);
    stream->window_size = offer->size;
    return STATUS_OK;
}

void stream_close(struct stream *stream)
{
    if (stream->window)
        stream->link->detach(stream->window);
    free(stream->history);
    stream->service->memory_used -= stream->memory;
    *stream = (struct stream){0};
}

static bool in_window(const struct stream *stream, uint64_t offset, size_t size)
{
    return offset % sizeof(float) == 0 && offset <= stream->window_size &&
           size <= stream->window_size - offset;
}

/* Where the daemon works on the bytes at `offset`: in a mapped window, or else in `own` or the
 * staging block. Copies of a mapped window have nothing to do. */
static void *place(const struct stream *stream, uint64_t offset, void *own)
{
    if (stream->link->address)
        return stream->link->address(stream->window, offset);
    return own ? own : stream->staging;
}

static void start(struct stream *stream, enum direction way, uint64_t offset, void *own,
                  size_t size)
{
    *(way == TO_CLIENT ? &stream->counters->bytes_out : &stream->counters->bytes_in) += size;
    if (stream->link->start)
        stream->link->start(stream->window, way, offset, own, size);
}

static bool finish(const struct stream *stream)
{
    return !stream->link->finish || stream->link->finish();
}

static int slabs_in_slice(const struct stream *stream)
{
    return stream->link->start ? SLABS / SLICES : SLABS;
}

static void start_slice(struct stream *stream, enum direction way, uint64_t offset, float *rows,
                        int first)
{
    size_t from = slab_start(stream->history, first);
    size_t count = slab_start(stream->history, first + slabs_in_slice(stream)) - from;
    start(stream, way, offset + from * sizeof(float), rows + from, count * sizeof(float));
}

static enum status fetch(struct stream *stream, uint64_t offset, size_t size, const void **bytes)
{
    if (!in_window(stream, offset, size))
        return STATUS_MALFORMED;
    void *own = place(stream, offset, NULL);
    start(stream, FROM_CLIENT, offset, own, size);
    *bytes = own;
    return finish(stream) ? STATUS_OK : STATUS_COPY_FAILED;
}

bool stream_is_reachable(struct stream *stream)
{
    const void *bytes;
    return fetch(stream, 0, sizeof(float), &bytes) == STATUS_OK;
}

enum status stream_push(struct stream *stream, uint32_t epoch, uint64_t offset)
{
    if (!in_window(stream, offset, block_bytes(stream)))
        return STATUS_MALFORMED;
    struct push push;
    push_begin(&push, stream->history, epoch, stream->service->threads);
    float *rows = place(stream, offset, push.verbatim);
    int step = slabs_in_slice(stream);
    for (int slab = 0; slab < SLABS; slab += step)
        start_slice(stream, FROM_CLIENT, offset, rows, slab);
    for (int slab = 0; slab < SLABS; slab += step) {
        if (!finish(stream))
            return STATUS_COPY_FAILED;
        if (rows != push.verbatim)
            push_part(&push, rows, slab, slab + step);
    }
    push_end(&push);
    stream->counters->pushes++;
    return STATUS_OK;
}

enum status stream_forecast(struct stream *stream, uint32_t epoch, uint64_t offset)
{
    if (!in_window(stream, offset, block_bytes(stream)))
        return STATUS_MALFORMED;
    struct forecast forecast = forecast_begin(stream->history, epoch, stream->service->threads);
    float *out = place(stream, offset, forecast.verbatim);
    int step = slabs_in_slice(stream);
    for (int slab = 0; slab < SLABS; slab += step) {
        if (out != forecast.verbatim)
            forecast_part(&forecast, out, slab, slab + step);
        start_slice(stream, TO_CLIENT, offset, out, slab);
    }
    for (int slab = 0; slab < SLABS; slab += step)
        if (!finish(stream))
            return STATUS_COPY_FAILED;
    stream->counters->forecasts++;
    return STATUS_OK;
}

/* NULL if the state has no such piece. */
static void *find_piece(const struct stream *stream, uint32_t piece, size_t *size)
{
    *size = piece ? block_bytes(stream) : HISTORY_HEADER_BYTES;
    if (piece > history_blocks(stream->history))
        return NULL;
    return piece ? (void *)history_block(stream->history, piece - 1) : stream->history;
}

enum status stream_export(struct stream *stream, uint32_t piece, uint64_t offset)
{
    size_t size;
    void *bytes = find_piece(stream, piece, &size);
    if (!bytes || !in_window(stream, offset, size))
        return STATUS_MALFORMED;
    void *out = place(stream, offset, bytes);
    if (out != bytes)
        memcpy(out, bytes, size);
    start(stream, TO_CLIENT, offset, out, size);
    return finish(stream) ? STATUS_OK : STATUS_COPY_FAILED;
}

enum status stream_load(struct stream *stream, uint32_t piece, uint64_t offset)
{
    size_t size;
    const void *bytes;
    void *target = find_piece(stream, piece, &size);
    enum status status = target ? fetch(stream, offset, size, &bytes) : STATUS_MALFORMED;
    if (status != STATUS_OK)
        return status;
    struct history header; /* checked as a copy, which the client cannot change */
    if (piece == 0) {
        bytes = memcpy(&header, bytes, sizeof header);
        if (history_refusal(stream->history, &header))
            return STATUS_BAD_STATE;
    }
    memcpy(target, bytes, size);
    return STATUS_OK;
}
