/* The control messages between a rank and the daemon (docs/protocol.md). All are little-endian. */
#ifndef SNIMPI_PROTOCOL_H
#define SNIMPI_PROTOCOL_H

#include <stdint.h>
#include <string.h>

#define SERVICE_NAME "snimpi"

enum { PROTOCOL_MAGIC = 0x50494e53 /* "SNIP" */, PROTOCOL_VERSION = 1, MAX_MESSAGE_BYTES = 4080 };

enum operation {
    OP_HELLO = 1, /* also the heartbeat */
    OP_OPEN,
    OP_PUSH,
    OP_FORECAST = 5, /* 4 is not used */
    OP_EXPORT,
    OP_LOAD,
    OP_CLOSE,
    OP_GOODBYE,
    OP_JOIN,    /* over Comch only: `offset` is a key, and `number` says whether it is known */
    OP_WAITING, /* over Comch only, and not answered: its failure shows a dead connection */
};

enum status {
    STATUS_OK,
    STATUS_MALFORMED,
    STATUS_WRONG_VERSION,
    STATUS_NO_MEMORY,
    STATUS_BAD_WINDOW,
    STATUS_COPY_FAILED,
    STATUS_BAD_STATE,
    STATUS_NO_SESSION,
    STATUS_FULL,
};

/* The first three fields of both messages keep their places in every version. */
struct request {
    uint32_t magic, version, sequence;
    uint32_t operation;
    uint32_t history; /* a number that the client chose when it opened the history */
    uint32_t number;  /* an epoch, a piece of the state, or a forecaster */
    uint64_t offset;  /* of the rows in the history's window */
};

/* Follows the request of OP_OPEN, and is followed by the link's descriptor of the window. */
struct opening {
    uint32_t rows, width;
    uint64_t address, size; /* of the window, in the client's memory */
};

struct reply {
    uint32_t magic, version, sequence;
    uint32_t status;
};

_Static_assert(sizeof(struct request) == 32 && sizeof(struct opening) == 24, "no padding");

/* The start of a message, which may be unaligned. What is missing reads as zeros. */
static inline struct request request_in(const uint8_t *message, size_t length)
{
    struct request request = {0};
    memcpy(&request, message, length < sizeof request ? length : sizeof request);
    return request;
}

static inline struct reply reply_to(const struct request *request, enum status status)
{
    return (struct reply){PROTOCOL_MAGIC, PROTOCOL_VERSION, request->sequence, status};
}

#endif
