/* The host's end of the DOCA link: Comch for messages, and memory exported for the DPU's DMA.
 * After a false or NULL result, `last_failure` says why. One thread makes all calls. */
#ifndef SNIMPI_DOCA_CLIENT_H
#define SNIMPI_DOCA_CLIENT_H

#include "common.h"

struct client;

bool client_list_devices(char *text, size_t capacity);

/* Connect through the device at `address`, or the first if NULL. `timeout` bounds each wait. */
struct client *client_connect(const char *address, double timeout);

/* Send a message and wait for the answer, which stays valid until the next call. A broken
 * connection is made again and the message repeated, so each needs a new sequence number. */
bool client_call(struct client *client, const void *message, size_t length, const void **answer,
                 size_t *answer_length);

/* Let the DPU read and write memory. The descriptor lives as long as the result. */
struct doca_mmap *client_share(struct client *client, void *memory, size_t size,
                               const void **descriptor, size_t *descriptor_bytes);

/* From here on, the DPU's copies to or from that memory fail. */
void client_unshare(struct doca_mmap *map);

/* After all memory is unshared. */
void client_close(struct client *client);

#endif
