/* libFuzzer target for the daemon's handling of messages; `make -C dpu fuzz` builds it.
 *
 * An input is a series of steps. The link keeps windows in allocations of their exact
 * sizes, so that AddressSanitizer sees any range that the session failed to check. */
#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "session.h"

enum { LARGEST_WINDOW = 4096, MEMORY_CAP = 32768 };

static uint8_t contents[LARGEST_WINDOW]; /* what the client's memory holds at the next fetch */
static bool copies_fail;
static int under_way;

static void *attach(const struct offer *offer, void *own, size_t own_bytes)
{
    (void)own, (void)own_bytes;
    if (offer->size > LARGEST_WINDOW)
        return NULL;
    if (offer->descriptor_bytes && offer->descriptor[offer->descriptor_bytes - 1] == 0xff)
        return NULL;
    return malloc(offer->size);
}

static void start(void *window, enum direction way, uint64_t offset, void *own, size_t size)
{
    under_way++;
    assert(under_way <= SLICES);
    if (way == TO_CLIENT)
        memcpy(contents + offset, own, size); /* so that an export can be loaded */
    memcpy((uint8_t *)window + offset, contents + offset, size);
    memcpy(own, contents + offset, size);
}

static bool finish(void)
{
    assert(under_way);
    under_way = copies_fail ? 0 : under_way - 1;
    return !copies_fail;
}

static const struct link LINK = {attach, free, NULL, start, finish};

static void send_exactly(struct session *session, const void *bytes, size_t length)
{
    uint8_t *unaligned = (uint8_t *)malloc(1 + length) + 1;
    struct reply reply = session_answer(session, memcpy(unaligned, bytes, length), length, -1);
    assert(reply.magic == PROTOCOL_MAGIC && reply.status <= STATUS_BAD_STATE);
    free(unaligned - 1);
}

/* A nearly valid message from a few bytes, and then its bytes from `at` on overwritten. */
static void send_edited(struct session *session, const uint8_t *few, const uint8_t *edit,
                        size_t edited)
{
    struct {
        struct request request;
        struct opening opening;
    } message = {
        {PROTOCOL_MAGIC, PROTOCOL_VERSION, 0, few[0] % 11, few[0] / 128, few[1], 4u * few[2]},
        {few[2] % 16, few[2] / 16, 0, LARGEST_WINDOW / 2},
    };
    size_t at = few[3] % sizeof message, room = sizeof message - at;
    memcpy((uint8_t *)&message + at, edit, edited < room ? edited : room);
    bool opens = message.request.operation == OP_OPEN;
    send_exactly(session, &message, opens ? sizeof message : sizeof message.request);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct service service = {.threads = 1, .memory_cap = MEMORY_CAP};
    struct session *session = session_open(&service, &LINK);
    memset(contents, 0, sizeof contents);
    for (const uint8_t *end = data + size; end - data >= 5;) {
        const uint8_t kind = data[0] % 4, *few = data + 1, *rest = data + 5;
        size_t length = data[0] / 4 < end - rest ? data[0] / 4u : (size_t)(end - rest);
        copies_fail = few[3] == 0xff;
        if (kind == 0)
            send_exactly(session, rest, length);
        else if (kind == 1)
            memcpy(contents + few[0] + 4 * few[1], rest, length);
        else
            send_edited(session, few, rest, length = kind == 2 ? 0 : length % 9);
        assert(service.memory_used <= MEMORY_CAP && !under_way);
        data = rest + length;
    }
    session_close(session);
    assert(service.memory_used == 0);
    return 0;
}
