/* The daemon's two ways of serving. Each returns false, having logged why, if it cannot go on. */
#ifndef SNIMPI_SERVERS_H
#define SNIMPI_SERVERS_H

#include "session.h"

enum { MAX_CLIENTS = 1024 }; /* of a socket: the ranks of one job on one node */

/* Serve this user's processes on a listening Unix socket, until `clients` have come and gone. */
bool serve_socket(struct service *service, int listener, unsigned long clients);

struct doca_settings {
    const char *device, *representor; /* PCI addresses */
    double lease;                     /* seconds of silence after which a client is gone */
    double deadline;                  /* seconds that a copy, or a stop, may take */
};

bool serve_doca(struct service *service, const struct doca_settings *settings);

#endif
