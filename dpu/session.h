/* One client's histories, and the checking and answering of its messages. */
#ifndef SNIMPI_SESSION_H
#define SNIMPI_SESSION_H

#include "link.h"
#include "protocol.h"
#include "service.h"

struct session;

/* NULL if there is no memory for it. */
struct session *session_open(struct service *service, const struct link *link);

/* Carry out one message, which need not be aligned. `file` stays the caller's to close. */
struct reply session_answer(struct session *session, const uint8_t *message, size_t length,
                            int file);

/* Whether the client has said goodbye. */
bool session_is_over(const struct session *session);

/* Whether it has histories, and their client's memory has gone. Finding out takes a copy. */
bool session_is_orphaned(struct session *session);

/* Free what the client left, and log its counters. */
void session_close(struct session *session);

#endif
