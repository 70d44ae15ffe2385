/* The Comch connections of the DPU's server, each with its session. */
#ifndef SNIMPI_DOCA_PEERS_H
#define SNIMPI_DOCA_PEERS_H

#include <doca_comch.h>

#include "../session.h"

/* Register the callbacks of a server that has not yet started. */
bool peers_listen(struct doca_comch_server *server, uint32_t send_tasks);

/* Answer the requests that have come, and dismiss peers that left or were silent for `lease`
 * seconds. Returns whether there was a request. */
bool peers_serve(struct doca_comch_server *server, struct service *service, double lease);

/* Free every peer's state, once the server has stopped. */
void peers_forget(void);

#endif
