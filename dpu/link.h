/* How the daemon reaches a client's memory, whichever link carries the messages. */
#ifndef SNIMPI_LINK_H
#define SNIMPI_LINK_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* A client's memory as the client describes it: nothing here can be trusted. */
struct offer {
    uint64_t address, size;
    const uint8_t *descriptor;
    size_t descriptor_bytes;
    int file; /* that came with the message, or -1 */
};

/* A window is whatever `attach` returns. Callers keep each range inside the window, and no longer
 * than the `longest` that they attached it with. */
struct link {
    bool staged; /* each window takes `longest` bytes of the daemon's own memory */
    void *(*attach)(const struct offer *offer, size_t longest);
    void (*detach)(void *window);
    /* The range's bytes, valid until the window's next use; NULL if the copy failed. */
    const void *(*fetch)(void *window, uint64_t offset, size_t size);
    /* Where to put the bytes that `deliver` will then bring to `offset`. */
    void *(*outbox)(void *window, uint64_t offset);
    bool (*deliver)(void *window, uint64_t offset, size_t size);
};

#endif
