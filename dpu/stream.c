#include "stream.h"

#include <stdlib.h>
#include <string.h>

static size_t block_bytes(const struct stream *stream)
{
    return history_block_values(stream->history) * sizeof(float);
}

static size_t update_bytes(uint32_t count, uint32_t width)
{
    return (size_t)count * ((size_t)width * sizeof(float) + sizeof(int32_t));
}

enum status stream_open(struct stream *stream, uint32_t forecaster, uint32_t rows, uint32_t width,
                        const struct offer *offer)
{
    size_t state = history_bytes(forecaster, rows, width);
    if (!state)
        return STATUS_MALFORMED;
    size_t longest = update_bytes(rows, width), index = ((size_t)rows + 1) * sizeof(int32_t);
    if (longest < HISTORY_HEADER_BYTES)
        longest = HISTORY_HEADER_BYTES;
    if (offer->size < longest || offer->address > UINT64_MAX - offer->size)
        return STATUS_BAD_WINDOW;

    struct service *service = stream->service;
    size_t memory = state + index + (stream->link->staged ? longest : 0);
    if (memory > service->memory_cap - service->memory_used)
        return STATUS_NO_MEMORY;
    stream->history = calloc(1, state);
    stream->index = malloc(index);
    bool allocated = stream->history && stream->index;
    stream->window = allocated ? stream->link->attach(offer, longest) : NULL;
    if (!stream->window) {
        stream_close(stream);
        return allocated ? STATUS_BAD_WINDOW : STATUS_NO_MEMORY;
    }

    history_init(stream->history, forecaster, rows, width);
    stream->window_size = offer->size;
    stream->memory = memory;
    service->memory_used += memory;
    if (service->memory_used > service->memory_peak)
        service->memory_peak = service->memory_used;
    return STATUS_OK;
}

void stream_close(struct stream *stream)
{
    if (stream->window)
        stream->link->detach(stream->window);
    free(stream->history);
    free(stream->index);
    stream->service->memory_used -= stream->memory;
    *stream = (struct stream){0};
}

static bool in_window(const struct stream *stream, uint64_t offset, size_t size)
{
    return offset % sizeof(float) == 0 && offset <= stream->window_size &&
           size <= stream->window_size - offset;
}

static enum status fetch(struct stream *stream, uint64_t offset, size_t size, const void **bytes)
{
    if (!in_window(stream, offset, size))
        return STATUS_MALFORMED;
    *bytes = stream->link->fetch(stream->window, offset, size);
    stream->counters->bytes_in += size;
    return *bytes ? STATUS_OK : STATUS_COPY_FAILED;
}

static enum status deliver(struct stream *stream, uint64_t offset, size_t size)
{
    stream->counters->bytes_out += size;
    return stream->link->deliver(stream->window, offset, size) ? STATUS_OK : STATUS_COPY_FAILED;
}

enum status stream_push(struct stream *stream, uint32_t epoch, uint64_t offset)
{
    const void *rows;
    enum status status = fetch(stream, offset, block_bytes(stream), &rows);
    if (status != STATUS_OK)
        return status;
    history_push(stream->history, rows, epoch, stream->service->threads);
    stream->counters->pushes++;
    return STATUS_OK;
}

enum status stream_update(struct stream *stream, uint32_t count, uint64_t offset)
{
    if (count > stream->history->rows)
        return STATUS_MALFORMED;
    const void *changes;
    uint32_t width = stream->history->width;
    enum status status = fetch(stream, offset, update_bytes(count, width), &changes);
    if (status != STATUS_OK)
        return status;
    memcpy(stream->index, (const float *)changes + (size_t)count * width, count * sizeof(int32_t));
    if (!history_update(stream->history, stream->index, changes, count))
        return STATUS_MALFORMED;
    stream->counters->updates++;
    return STATUS_OK;
}

enum status stream_forecast(struct stream *stream, uint32_t epoch, uint64_t offset)
{
    if (!in_window(stream, offset, block_bytes(stream)))
        return STATUS_MALFORMED;
    float *out = stream->link->outbox(stream->window, offset);
    history_forecast(stream->history, epoch, out, stream->service->threads);
    stream->counters->forecasts++;
    return deliver(stream, offset, block_bytes(stream));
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
    const void *bytes = find_piece(stream, piece, &size);
    if (!bytes || !in_window(stream, offset, size))
        return STATUS_MALFORMED;
    memcpy(stream->link->outbox(stream->window, offset), bytes, size);
    return deliver(stream, offset, size);
}

enum status stream_load(struct stream *stream, uint32_t piece, uint64_t offset)
{
    size_t size;
    const void *bytes;
    void *place = find_piece(stream, piece, &size);
    enum status status = place ? fetch(stream, offset, size, &bytes) : STATUS_MALFORMED;
    if (status != STATUS_OK)
        return status;
    struct history header; /* checked as a copy, which the client cannot change */
    if (piece == 0) {
        bytes = memcpy(&header, bytes, sizeof header);
        if (history_refusal(stream->history, &header))
            return STATUS_BAD_STATE;
    }
    memcpy(place, bytes, size);
    return STATUS_OK;
}
