/* A history joined to the window of client memory through which its rows travel. */
#ifndef SNIMPI_STREAM_H
#define SNIMPI_STREAM_H

#include "history.h"
#include "link.h"
#include "protocol.h"
#include "service.h"

struct counters {
    unsigned long long pushes, forecasts, refusals, bytes_in, bytes_out;
};

struct stream {
    struct service *service;
    const struct link *link;
    struct counters *counters;
    struct history *history;
    void *staging; /* after the history, if the link copies */
    void *window;
    uint64_t window_size;
    size_t memory; /* counted against the cap */
};

/* Complete a stream whose first three fields are set. On failure it holds nothing. */
enum status stream_open(struct stream *stream, uint32_t forecaster, uint32_t rows, uint32_t width,
                        const struct offer *offer);
void stream_close(struct stream *stream);

/* Whether the window can still be read, which ends with its client's process. */
bool stream_is_reachable(struct stream *stream);

/* Each checks its numbers, which come straight from the client. */
enum status stream_push(struct stream *stream, uint32_t epoch, uint64_t offset);
enum status stream_forecast(struct stream *stream, uint32_t epoch, uint64_t offset);

/* A state travels in pieces: 0 is the header, and then come the blocks. */
enum status stream_export(struct stream *stream, uint32_t piece, uint64_t offset);
enum status stream_load(struct stream *stream, uint32_t piece, uint64_t offset);

#endif
