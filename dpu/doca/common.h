/* What the host's and the DPU's DOCA code share. One thread makes all calls on an object. */
#ifndef SNIMPI_DOCA_COMMON_H
#define SNIMPI_DOCA_COMMON_H

#include <stdbool.h>
#include <stddef.h>

/* The log's calls are experimental, and before DOCA 3.0 so are Comch's. This must precede every
 * header of DOCA's. */
#ifndef DOCA_ALLOW_EXPERIMENTAL_API
#define DOCA_ALLOW_EXPERIMENTAL_API
#endif

#include <doca_ctx.h>
#include <doca_dev.h>
#include <doca_error.h>
#include <doca_mmap.h>
#include <doca_pe.h>
#include <doca_version.h>

#if DOCA_VERSION_MAJOR * 100 + DOCA_VERSION_MINOR < 209
#error "snimpi needs DOCA 2.9 or later"
#endif

/* Why the last function to return false or NULL on this thread failed. */
const char *last_failure(void);

/* Record a failure, and return false. */
bool fail(const char *format, ...) __attribute__((format(printf, 1, 2)));

bool succeeded(doca_error_t result, const char *call);
#define OK(call) succeeded(call, #call)

/* Release an object, if there is one. A device can be busy for a moment, so this tries again. */
#define RELEASE(function, object)                                                                  \
    for (int tries = 0; (object) && tries < 3; tries++)                                            \
        if (function(object) == DOCA_SUCCESS)                                                      \
            (object) = NULL;                                                                       \
        else                                                                                       \
            nap(0.001)

double now(void);
void nap(double seconds);

/* Make progress or, if there is none, sleep: the longer, the further back `since` lies. Comch
 * signals no event to sleep on. Returns whether there was progress. */
bool progress_or_nap(struct doca_pe *engine, double since);

bool is_in_state(const struct doca_ctx *context, enum doca_ctx_states state);

/* Start a context and see it running. */
bool start_context(struct doca_ctx *context, struct doca_pe *engine, double seconds);

/* Bring a context to idle. Its tasks come back through their callbacks, which must free them. */
bool stop_context(struct doca_ctx *context, struct doca_pe *engine, double seconds);

/* Pin memory and map it for a device. Destroy the map even if this fails. */
bool map_memory(struct doca_dev *device, void *memory, size_t size, uint32_t access,
                struct doca_mmap **map);

typedef doca_error_t (*capability)(const struct doca_devinfo *);

/* Write the PCI addresses of the devices that are `able`, with commas between. */
bool list_devices(capability able, char *text, size_t capacity);

/* Open the device at `address` or, if that is NULL, the first that is `able`. */
bool open_device(const char *address, capability able, struct doca_dev **device);

bool open_representor(struct doca_dev *device, const char *address, struct doca_dev_rep **opened);

#endif
