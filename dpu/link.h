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

enum direction { FROM_CLIENT, TO_CLIENT };

/* A block is copied in slices, so that one travels while the arithmetic works on another. */
enum { SLICES = 4 };

/* A window is whatever `attach` returns, and callers keep each range inside it. A link either maps
 * windows, and has `address`, or copies them, and has `start` and `finish`. */
struct link {
    /* The daemon's end of every copy will lie in `own`. */
    void *(*attach)(const struct offer *offer, void *own, size_t own_bytes);
    void (*detach)(void *window);
    void *(*address)(void *window, uint64_t offset);
    /* Begin a copy, which may be empty. At most SLICES are under way. */
    void (*start)(void *window, enum direction, uint64_t offset, void *own, size_t size);
    /* Wait for the oldest copy. After a failure, which is false, none is under way. */
    bool (*finish)(void);
};

#endif
