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
    struct stream streams[MAX_HISTORIES]; /* those with a history are open */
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
    for (int i = 0; i < MAX_HISTORIES; i++)
        if (session->streams[i].history)
            stream_close(&session->streams[i]);
}

static enum status open_stream(struct session *session, const struct request *request,
                               const uint8_t *rest, size_t length, int file)
{
    struct stream *stream = &session->streams[request->history];
    struct opening opening;
    if (stream->history || length < sizeof opening)
        return STATUS_MALFORMED;
    memcpy(&opening, rest, sizeof opening);
    struct offer offer = {opening.address, opening.size, rest + sizeof opening,
                          length - sizeof opening, file};
    *stream = (struct stream){
        .service = session->service, .link = session->link, .counters = &session->counters};
    return stream_open(stream, request->number, opening.rows, opening.width, &offer);
}

static enum status use_stream(struct stream *stream, const struct request *request)
{
    if (!stream->history)
        return STATUS_MALFORMED;
    switch (request->operation) {
    case OP_PUSH:
        return stream_push(stream, request->number, request->offset);
    case OP_UPDATE:
        return stream_update(stream, request->number, request->offset);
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
    if (length < sizeof *request || length > MAX_MESSAGE_BYTES || request->history >= MAX_HISTORIES)
        return STATUS_MALFORMED;
    length -= sizeof *request;
    if (request->operation == OP_OPEN)
        return open_stream(session, request, message + sizeof *request, length, file);
    if (length)
        return STATUS_MALFORMED;
    if (request->operation == OP_HELLO)
        return STATUS_OK;
    if (request->operation != OP_GOODBYE)
        return use_stream(&session->streams[request->history], request);
    close_streams(session); /* before the reply, which lets the client free its windows */
    session->over = true;
    return STATUS_OK;
}

struct reply session_answer(struct session *session, const uint8_t *message, size_t length,
                            int file)
{
    struct request request = {0};
    memcpy(&request, message, length < sizeof request ? length : sizeof request);
    enum status status = carry_out(session, &request, message, length, file);
    session->counters.refusals += status != STATUS_OK;
    return (struct reply){PROTOCOL_MAGIC, PROTOCOL_VERSION, request.sequence, status};
}

bool session_is_over(const struct session *session)
{
    return session->over;
}

void session_close(struct session *session)
{
    close_streams(session);
    const struct counters *counted = &session->counters;
    log_line("client %lu %s: pushes=%llu updates=%llu forecasts=%llu refusals=%llu bytes_in=%llu "
             "bytes_out=%llu memory_used=%zu memory_peak=%zu",
             session->number, session->over ? "left" : "vanished", counted->pushes,
             counted->updates, counted->forecasts, counted->refusals, counted->bytes_in,
             counted->bytes_out, session->service->memory_used, session->service->memory_peak);
    session->service->sessions_closed++;
    free(session);
}
