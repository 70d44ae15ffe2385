/* The clients of the DPU's server: their Comch connections, and sessions that can outlive them. */
#ifndef SNIMPI_DOCA_PEERS_H
#define SNIMPI_DOCA_PEERS_H

#include "common.h"

#include <doca_comch.h>

#include "../session.h"

/* Register the callbacks of a server that has not yet started. `most_clients` is 0 for no limit. */
bool peers_listen(struct doca_comch_server *server, uint32_t send_tasks, uint32_t most_clients);

/* Answer the requests that have come, and end the sessions of peers that were silent for `lease`
 * seconds. Returns whether any connected peer has a session. */
bool peers_serve(struct doca_comch_server *server, struct service *service, double lease);

/* The server has stopped, and its connections are gone. Sessions wait for their clients. */
void peers_lose_connections(void);

/* After that, free every session. */
void peers_forget(void);

#endif
