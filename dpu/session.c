#include "session.h"

#include <stdlib.h>
#include <string.h>

#include "log.h"
#include "stream.h"

struct session {
    struct service *service;
    const struct link *link;
    unsigned long number;
    bool over;
    struct counters counters;
    struct stream *streams; /* by their numbers; those with a history are open */
    size_t stream_count;
};

struct session *session_open(struct service *service, const struct link *link)
{
    struct session *session = calloc(1, sizeof *session);
    if (session) {
        session->service = service;
        session->link = link;
        session->number = ++service->sessions_opened;
    }
    return session;
}

static void close_streams(struct session *session)
{
    for (size_t i = 0; i < session->stream_count; i++)
        if (session->streams[i].history)
            stream_close(&session->streams[i]);
    free(session->streams);
    session->service->memory_used -= session->stream_count * sizeof(struct stream);
    session->streams = NULL;
    session->stream_count = 0;
}

/* The table counts against the cap, which is therefore the only limit on histories. */
static bool make_room(struct session *session, size_t number)
{
    if (number < session->stream_count)
        return true;
    size_t count = number + 1 + number / 2;
    size_t added = (count - session->stream_count) * sizeof(struct stream);
    if (!service_reserve(session->service, added))
        return false;
    struct stream *streams = realloc(session->streams, count * sizeof *streams);
    if (!streams) {
        session->service->memory_used -= added;
        return false;
    }
    memset(streams + session->stream_count, 0, added);
    session->streams = streams;
    session->stream_count = count;
    return true;
}

/* NULL unless it is open. */
static struct stream *find_stream(const struct session *session, size_t number)
{
    bool open = number < session->stream_count && session->streams[number].history;
    return open ? &session->streams[number] : NULL;
}

static enum status open_stream(struct session *session, const struct request *request,
                               const uint8_t *rest, size_t length, int file)
{
    struct opening opening;
    if (find_stream(session, request->history) || length < sizeof opening)
        return STATUS_MALFORMED;
    if (!make_room(session, request->history))
        return STATUS_NO_MEMORY;
    struct stream *stream = &session->streams[request->history];
    memcpy(&opening, rest, sizeof opening);
    struct offer offer = {opening.address, opening.size, rest + sizeof opening,
                          length - sizeof opening, file};
    *stream = (struct stream){
        .service = session->service, .link = session->link, .counters = &session->counters};
    return stream_open(stream, request->number, opening.rows, opening.width, &offer);
}

static enum status use_stream(struct stream *stream, const struct request *request)
{
    if (!stream)
        return STATUS_MALFORMED;
    switch (request->operation) {
    case OP_PUSH:
        return stream_push(stream, request->number, request->offset);
    case OP_FORECAST:
        return stream_forecast(stream, request->number, request->offset);
    case OP_EXPORT:
        return stream_export(stream, request->number, request->offset);
    case OP_LOAD:
        return stream_load(stream, request->number, request->offset);
    case OP_CLOSE:
        stream_close(stream);
        return STATUS_OK;
    default:
        return STATUS_MALFORMED;
    }
}

static enum status carry_out(struct session *session, const struct request *request,
                             const uint8_t *message, size_t length, int file)
{
    if (request->magic != PROTOCOL_MAGIC)
        return STATUS_MALFORMED;
    if (request->version != PROTOCOL_VERSION)
        return STATUS_WRONG_VERSION;
    if (length < sizeof *request || length > MAX_MESSAGE_BYTES)
        return STATUS_MALFORMED;
    length -= sizeof *request;
    if (request->operation == OP_OPEN)
        return open_stream(session, request, message + sizeof *request, length, file);
    if (length)
        return STATUS_MALFORMED;
    if (request->operation == OP_HELLO)
        return STATUS_OK;
    if (request->operation != OP_GOODBYE)
        return use_stream(find_stream(session, request->history), request);
    close_streams(session); /* before the reply, which lets the client free its windows */
    session->over = true;
    return STATUS_OK;
}

struct reply session_answer(struct session *session, const uint8_t *message, size_t length,
                            int file)
{
    struct request request = request_in(message, length);
    enum status status = carry_out(session, &request, message, length, file);
    session->counters.refusals += status != STATUS_OK;
    return reply_to(&request, status);
}

bool session_is_over(const struct session *session)
{
    return session->over;
}

bool session_is_orphaned(struct session *session)
{
    for (size_t i = 0; i < session->stream_count; i++)
        if (session->streams[i].history)
            return !stream_is_reachable(&session->streams[i]);
    return false;
}

void session_close(struct session *session)
{
    close_streams(session);
    const struct counters *counted = &session->counters;
    log_line("client %lu %s: pushes=%llu forecasts=%llu refusals=%llu bytes_in=%llu "
             "bytes_out=%llu memory_used=%zu memory_peak=%zu",
             session->number, session->over ? "left" : "vanished", counted->pushes,
             counted->forecasts, counted->refusals, counted->bytes_in, counted->bytes_out,
             session->service->memory_used, session->service->memory_peak);
    session->service->sessions_closed++;
    free(session);
}
