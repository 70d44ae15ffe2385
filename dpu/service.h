/* The daemon's threads, memory cap and counts of sessions. */
#ifndef SNIMPI_SERVICE_H
#define SNIMPI_SERVICE_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>

/* What all sessions share. */
struct service {
    int threads;
    size_t memory_cap, memory_used, memory_peak;
    unsigned long sessions_opened, sessions_closed;
    const atomic_bool *stop_requested; /* set by a signal */
};

/* Count memory against the cap; false if it would pass that. */
static inline bool service_reserve(struct service *service, size_t bytes)
{
    if (bytes > service->memory_cap - service->memory_used)
        return false;
    service->memory_used += bytes;
    if (service->memory_used > service->memory_peak)
        service->memory_peak = service->memory_used;
    return true;
}

#endif
